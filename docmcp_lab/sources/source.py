"""A reader's input (`Source`) and output (`SourceContent`)."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields, replace
from functools import cache, cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from docmcp_lab.core.errors import InputError, SourceError, suggest_names
from docmcp_lab.core.records import Page, Problem, SetMetadata, TocEntry, convert_lists_to_tuples
from docmcp_lab.core.validation import validate_integer
from docmcp_lab.sources.credentials import find_query_credentials, remove_credentials
from docmcp_lab.sources.locations import (
    URL_START,
    GitLocation,
    validate_location,
    validate_path,
    validate_url,
)
from docmcp_lab.sources.relocation import infer_old_lab, relocate_path

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec

SKIPPED_TITLES = ("404 - Page Not Found", "Third party licenses")
CRAWLERS = ("builtin", "firecrawl")
EXCLUDED = "left out by the include and exclude patterns"
EMPTY = "it is empty"

_LANGUAGE_TAG = re.compile(r"([a-z]{2,3})(-[a-z]{4}\b)?(-(?:[a-z]{2}|\d{3})\b)?((?:-[a-z0-9]{1,8})*)")


@dataclass(frozen=True, kw_only=True)
class Source:
    """The location and options of a set. It is stored for `sync`, without passwords or headers."""

    # Absolute paths, one URL, "git+URL", "pkg:NAME" or "npm:NAME". Several paths form one set.
    locations: tuple[str, ...]
    # Patterns in .gitignore syntax, matched against a page's path.
    include: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    # Matching pages are stored, but default searches skip them.
    deprioritize: tuple[str, ...] = ()
    # Pages whose title starts with one of these are left out and counted.
    skip_titles: tuple[str, ...] = SKIPPED_TITLES
    # These override the source's own metadata.
    version: str = ""
    language: str = ""
    # Packages: the directories in which the package was found, and in which every sync looks for it.
    environment: tuple[str, ...] = ()
    # A DITAVAL file that filters a DITA map.
    ditaval: str = ""
    # Websites: "builtin" or "firecrawl".
    crawler: str = "builtin"
    firecrawl_url: str = ""
    max_pages: int = 5000
    # The name of an environment variable that holds "Header-Name: value".
    header_env: str = ""
    # Selects one of several sets at a location. A sync copies it from `SourceContent.suffix`.
    part: str = ""
    # The "user:password" of a git URL. It applies to one fetch, and is not stored.
    git_credentials: str = field(default="", repr=False, compare=False)

    @property
    def url(self) -> str:
        return self.locations[0] if URL_START.match(self.locations[0]) and not self.repository else ""

    @property
    def repository(self) -> str:
        return self.locations[0] if self.locations[0].startswith("git+") else ""

    @property
    def is_local(self) -> bool:
        return Path(self.locations[0]).is_absolute()

    @cached_property
    def query_credentials(self) -> tuple[str, ...]:
        return find_query_credentials(self.url)

    @property
    def package(self) -> str:
        return self.locations[0].partition(":")[2] if self.locations[0].startswith(("pkg:", "npm:")) else ""

    @property
    def is_npm(self) -> bool:
        return self.locations[0].startswith("npm:")

    def format_locations(self) -> str:
        return remove_credentials(", ".join(self.locations), self.query_credentials)

    def has_same_origin(self, other: Source) -> bool:
        """Whether the locations are equal, apart from credentials and a repository's ref."""
        if self.repository and other.repository:
            first, second = GitLocation.parse(self.repository), GitLocation.parse(other.repository)
            return (first.url, first.subdirectory) == (second.url, second.subdirectory)
        return self.format_locations() == other.format_locations()

    def matches_patterns(self, path: str) -> bool:
        """Whether `path` matches `include` and does not match `exclude`."""
        if not (self.include or self.exclude):
            return True
        is_included = not self.include or self._matches(self.include, path)
        return is_included and not self._matches(self.exclude, path)

    def is_deprioritized(self, path: str) -> bool:
        return self._matches(self.deprioritize, path)

    def _matches(self, patterns: tuple[str, ...], path: str) -> bool:
        """In a package, a pattern for a dotted name also covers its members, as for a directory."""
        if not patterns:
            return False
        spec = _compile_patterns(patterns)
        while (is_match := spec.check_file(path).include) is None and self.package and "." in path:
            path = path.rpartition(".")[0]
        return bool(is_match)

    def to_data(self, lab_directory: Path) -> dict[str, Any]:
        data = asdict(self) | {"lab_directory": str(lab_directory.absolute())}
        del data["git_credentials"]
        return data

    @classmethod
    def from_data(cls, data: Mapping[str, Any], lab_directory: Path) -> Source:
        """Load a stored source. Its paths follow the lab if their project was moved or copied."""
        if not data:
            raise SourceError("An exported set has no stored source. Sync the lab and export it again.")
        field_names = {option.name for option in fields(cls)}
        values = {name: value for name, value in convert_lists_to_tuples(data).items() if name in field_names}
        source = cls(**values)
        new_lab = lab_directory.absolute()
        old_lab = Path(data.get("lab_directory") or infer_old_lab(data, new_lab))
        relocate = partial(relocate_path, old_lab=old_lab, new_lab=new_lab)
        return replace(
            source,
            locations=tuple(map(relocate, source.locations)),
            environment=tuple(map(relocate, source.environment)),
            ditaval=relocate(source.ditaval),
        )

    @classmethod
    def list_options(cls) -> tuple[str, ...]:
        """List the fields that a user sets."""
        return tuple(
            option.name
            for option in fields(cls)
            if option.name not in ("locations", "part", "git_credentials")
        )


@dataclass(frozen=True, slots=True)
class PageInfo:
    """What a reader observed about a path, besides the page itself."""

    # The distinct words of the document, and how many of them the page lacks.
    word_count: int = 0
    lost_word_count: int = 0
    is_noindex: bool = False
    # For a URL that gave no page of its own: the path with the same content, or the redirect's target.
    copy_of: str = ""
    redirect_url: str = ""
    is_temporary_redirect: bool = False


@dataclass(kw_only=True)
class SourceContent:
    """The pages and metadata of one set.

    `pages` may be a generator, so the other fields are final only once it is exhausted. Without a `toc`,
    one is built from the page paths. `suffix` distinguishes several sets at one location.
    """

    pages: Iterable[Page] = ()
    metadata: SetMetadata = field(default_factory=SetMetadata)
    toc: list[TocEntry] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    suffix: str = ""
    page_info: dict[str, PageInfo] = field(default_factory=dict)
    # The stored pages at these paths are current, so `pages` has only a stub without text for each.
    unchanged_paths: set[str] = field(default_factory=set)
    # The reader caches nothing for single files, so a sync runs it only if some file has changed.
    is_converted_whole: bool = False


def make_source(locations: str | Path | Sequence[str | Path], **options: Any) -> Source:
    """Validate user input and build a `Source`. Options that are None keep their defaults."""
    raw_locations = [locations] if isinstance(locations, str | os.PathLike) else list(locations)
    if not raw_locations or not all(str(location).strip() for location in raw_locations):
        raise InputError("The source is empty. Give a directory, a file, a URL, git+URL or pkg:NAME.")
    valid_locations = tuple(dict.fromkeys(validate_location(str(location)) for location in raw_locations))
    if len(valid_locations) > 1 and not all(Path(location).is_absolute() for location in valid_locations):
        raise InputError(
            "Only directories and files can share a set. Add each URL or package as its own set."
        )
    option_names = Source.list_options()
    for name in options:
        if name not in option_names:
            raise InputError(
                f"There is no option {name!r}. The options are {', '.join(option_names)}."
                f"{suggest_names(name, option_names)}"
            )
    source = Source(
        locations=valid_locations,
        **{name: _validate_option(name, value) for name, value in options.items() if value is not None},
    )
    for patterns in (source.include, source.exclude, source.deprioritize):
        _compile_patterns(patterns)  # A malformed pattern fails before any work.
    if source.repository:
        credentials = GitLocation.parse(str(raw_locations[0]).strip()).credentials
        return replace(source, git_credentials=credentials)
    if source.is_npm and not source.environment:
        return replace(source, environment=(str(Path.cwd()),))
    if source.package and not source.environment:
        from docmcp_lab.sources.python_environment import select_directories

        return replace(source, environment=select_directories(source.package))
    return source


def normalize_language_tag(tag: str) -> str:
    """Convert `tag` to BCP 47 (`pt_br` gives `pt-BR`). Return "" if it is invalid."""
    parts = _LANGUAGE_TAG.fullmatch(tag.strip().lower().replace("_", "-").partition(".")[0])
    if parts is None:
        return ""
    language, script, region, rest = parts.groups("")
    return language + script.title() + region.upper() + rest


@cache
def _compile_patterns(patterns: tuple[str, ...]) -> GitIgnoreSpec:
    from pathspec import GitIgnoreSpec

    try:
        return GitIgnoreSpec.from_lines(patterns)
    except (ValueError, re.error) as error:
        raise InputError(f"Write include and exclude patterns as in .gitignore. {error}") from error


def _validate_option(name: str, value: Any) -> Any:
    if name == "environment":
        return tuple(map(validate_path, map(str, [value] if isinstance(value, str | os.PathLike) else value)))
    if name in ("include", "exclude", "deprioritize", "skip_titles"):
        return tuple(filter(None, map(str, [value] if isinstance(value, str | os.PathLike) else value)))
    if name == "max_pages":
        validate_integer("max_pages", value)
        return value
    if name == "crawler" and value not in CRAWLERS:
        raise InputError(f"There is no crawler {value!r}. Choose {' or '.join(CRAWLERS)}.")
    if not value:
        return ""
    if name == "language" and not normalize_language_tag(value):
        raise InputError(f"{value!r} is not a language tag. Write it as en, de or pt-BR.")
    if name == "header_env" and not re.fullmatch(r"\w+", value):
        # The value is not shown: it may be the secret itself.
        raise InputError("header_env must be the name of an environment variable, not the header itself.")
    if name == "ditaval":
        return validate_path(str(value))
    return validate_url(value) if name == "firecrawl_url" else str(value)
