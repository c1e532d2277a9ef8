"""The title, version and language of a set."""

import json
import re
import tomllib
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from docmcp_lab.core.hashing import compute_digest
from docmcp_lab.core.records import DocSet, SetMetadata, TocEntry
from docmcp_lab.sources.limits import UnreadableFileError, read_text
from docmcp_lab.sources.source import Source, normalize_language_tag
from docmcp_lab.sources.toc import is_index_page

# The keys that lead to the table with "name" and "version", for each manifest.
_MANIFEST_TABLES = (
    ("pyproject.toml", ("project",)),
    ("pyproject.toml", ("tool", "poetry")),
    ("package.json", ()),
    ("Cargo.toml", ("package",)),
)
# A title made only of these words could head any manual.
_GENERIC_WORD = re.compile(
    r"about|index|readme|home(?:page)?|main|start(?:ed)?|getting|get|quick(?:start)?|intro(?:duction)?|overview|"
    r"welcome|preface|contents?|table|summary|docs?|documentation|guides?|manual|reference|api|user|developer|"
    r"page|project|install(?:ation)?|tutorials?|the|this|our|us|to|of|and",
    re.IGNORECASE,
)
_DOCS_DIRECTORY = re.compile(r"docs?|documentation|manual|guides?|website", re.IGNORECASE)


def read_project_metadata(docs_directory: Path) -> SetMetadata:
    """Read the name and version of the project that `docs_directory` documents.

    The manifest is beside an enclosing directory with a name such as docs, or else in `docs_directory`.
    """
    enclosing = [
        path for path in (docs_directory, *docs_directory.parents)[:3] if _DOCS_DIRECTORY.fullmatch(path.name)
    ]
    # A manifest inside docs/ usually belongs to the site generator, so it comes last.
    for directory in (*(path.parent for path in enclosing), docs_directory):
        for file_name, keys in _MANIFEST_TABLES:
            if metadata := _read_manifest(directory / file_name, keys):
                return metadata
    return SetMetadata()


def _read_manifest(file: Path, keys: tuple[str, ...]) -> SetMetadata | None:
    try:
        table: Any = (json.loads if file.suffix == ".json" else tomllib.loads)(read_text(file))
        for key in keys:
            table = table[key]
        name, version = table["name"], table.get("version")
    except UnreadableFileError, ValueError, KeyError, TypeError, RecursionError:
        return None
    # 0.0.0 is the placeholder of a package whose version is set at release time.
    has_version = isinstance(version, str) and not version.startswith("0.0.0")
    return SetMetadata(title=str(name)[:200], version=version[:100] if has_version else "")


def complete_metadata(
    metadata: SetMetadata, source: Source, name: str, toc: list[TocEntry], languages: Counter[str]
) -> SetMetadata:
    """Apply the options of `source`, and fill in what the reader left empty, except the version."""
    has_index_page = toc and is_index_page(toc[0]) and "/" not in toc[0].path and toc[0].title != toc[0].path
    index_title = toc[0].title if has_index_page else ""
    names_library = any(not _GENERIC_WORD.fullmatch(word) for word in re.findall(r"[^\W_]+", index_title))
    most_common_language = languages.most_common(1)[0][0] if languages else ""
    return replace(
        metadata,
        title=metadata.title or (index_title if names_library else name),
        version=source.version or metadata.version,
        language=normalize_language_tag(source.language or metadata.language) or most_common_language,
    )


def compute_content_version(page_digests: Mapping[str, str]) -> str:
    """The version of a set whose source states none."""
    return compute_digest(page_digests)[:12]


def get_previous_version(old_set: DocSet | None, old_digests: Mapping[str, str], version: str) -> str:
    """Return the stated version that the set had before `version`, or "" if there is none."""
    if old_set is None or not version:
        return ""
    if old_set.about.version == version:
        return str(old_set.source.get("previous_version", ""))
    return "" if old_set.about.version == compute_content_version(old_digests) else old_set.about.version
