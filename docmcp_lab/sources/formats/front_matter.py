"""Page metadata from YAML or TOML front matter and the first heading."""

import re
import tomllib
from pathlib import PurePosixPath
from typing import Any

import yaml

from docmcp_lab.core.records import Page
from docmcp_lab.core.text.markdown import FRONT_MATTER, parse_headings
from docmcp_lab.sources.formats.fences import normalize_newlines
from docmcp_lab.sources.limits import MAX_FRONT_MATTER_CHARACTERS, MAX_NESTING
from docmcp_lab.sources.toc import INDEX_PAGE_NAMES

# This loader keeps every value a string, so that `lang: no` and `title: 1.10` are not coerced.
_LOADER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_UNLISTED_FIELDS = ("draft", "unlisted", "noindex", "nosearch", "search_exclude", "exclude_search")
_LISTED_FIELDS = ("published", "search", "searchable", "pagefind")
_TRUE, _FALSE = (True, "true", "True", "yes"), (False, "false", "False", "no")
_TITLE_SEARCH_CHARACTERS = (400, 8000)
_URL_PATH = re.compile(r"^\.*/|^\w+://|/$|\.html?$|^[a-z0-9_.-]+(?:/[a-z0-9_.-]+)+$")
_SIMPLE_FIELD = re.compile(r"^(\w+):[ \t]+(\S[^\r\n]{0,2000})\r?$", re.MULTILINE)


def split_front_matter(markdown: str) -> tuple[dict[str, Any], str]:
    """The fields, with names in lower case, and the text after them."""
    match = FRONT_MATTER.match(markdown, 0, MAX_FRONT_MATTER_CHARACTERS)
    if match is None:
        return {}, markdown
    source = match["fields"]
    fields: Any
    try:
        if match["toml"]:
            fields = tomllib.loads(source)
        else:
            fields = yaml.load(source, _LOADER) if _is_within_nesting_limit(source) else None
    except yaml.YAMLError, ValueError, RecursionError:
        # Site generators accept `title: Setup: step one`, which YAML does not.
        fields = {name: value.strip("\"' ") for name, value in _SIMPLE_FIELD.findall(source)}
    lowercase_fields = (
        {name.lower(): value for name, value in fields.items()} if isinstance(fields, dict) else {}
    )
    return lowercase_fields, markdown[match.end() :]


def _is_within_nesting_limit(source: str) -> bool:
    depth = 0
    for event in yaml.parse(source, _LOADER):
        depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
        if depth > MAX_NESTING:
            return False
    return True


def get_text_field(fields: Any, *names: str) -> str:
    """The first of `names` that holds text. Nested values are never followed, so aliases cannot multiply."""
    values = (fields.get(name) for name in names) if isinstance(fields, dict) else ()
    return next((" ".join(value.split()) for value in values if isinstance(value, str) and value.strip()), "")


def get_list_field(fields: dict[str, Any], *names: str) -> tuple[str, ...]:
    """The distinct items of `names`, each a list or a comma-separated string."""
    entries: list[str] = []
    for value in map(fields.get, names):
        items = value.split(",") if isinstance(value, str) else value if isinstance(value, list) else []
        entries += dict.fromkeys(item for item in items if isinstance(item, str))
    return tuple(dict.fromkeys(filter(None, (" ".join(item.split()) for item in entries))))


def find_first_heading(markdown: str) -> str:
    """The first H1 near the top, else a heading that opens the page."""
    for length in _TITLE_SEARCH_CHARACTERS:
        prefix = markdown if len(markdown) <= length else markdown[: markdown.rfind("\n", 0, length) + 1]
        headings = [heading for heading in parse_headings(prefix) if heading.title]
        if title := next((heading.title for heading in headings if heading.level == 1), ""):
            return title
    return headings[0].title if headings and not markdown[: headings[0].start].strip() else ""


def build_markdown_page(path: str, markdown: str) -> Page:
    """A page that holds `markdown` exactly as given."""
    fields, body = split_front_matter(normalize_newlines(markdown))
    url = get_text_field(fields, "canonical_url", "canonical", "url")
    # An alias is another name of the page, as in Obsidian, unless it is an old URL path, as in Hugo.
    alias_names = [
        alias for alias in get_list_field(fields, "aliases", "alias") if not _URL_PATH.search(alias)
    ]
    return Page(
        path,
        get_text_field(fields, "title") or find_first_heading(body) or _derive_title(path),
        markdown,
        url if url.startswith(("http://", "https://")) else "",
        description=get_text_field(fields, "description", "summary"),
        keywords=tuple(dict.fromkeys((*get_list_field(fields, "keywords", "tags"), *alias_names))),
        category=get_text_field(fields, "category"),
        language=get_text_field(fields, "lang", "language", "locale"),
        deprioritized=_is_unlisted(fields),
    )


def _is_unlisted(fields: dict[str, Any]) -> bool:
    """Whether the page is a draft, or its site generator leaves it out of the site's search."""
    search = fields.get("search")
    opt_outs = [
        *map(fields.get, _UNLISTED_FIELDS),
        search.get("exclude") if isinstance(search, dict) else None,
    ]
    opt_ins = [*map(fields.get, _LISTED_FIELDS)]
    return any(value in _TRUE for value in opt_outs) or any(value in _FALSE for value in opt_ins)


def _derive_title(path: str) -> str:
    file = PurePosixPath(path)
    return file.parent.name if file.stem.lower() in INDEX_PAGE_NAMES and file.parent.name else file.stem
