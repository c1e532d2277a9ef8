"""DITA published as AST JSON: a directory with `toc.json` and one file for each topic."""

import posixpath
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from docmcp_lab.core.errors import SourceError
from docmcp_lab.core.records import Page, Problem, SetMetadata, TocEntry
from docmcp_lab.sources.dita.tree import Node, render_markdown
from docmcp_lab.sources.formats.front_matter import get_list_field, get_text_field
from docmcp_lab.sources.limits import UnreadableFileError, parse_json, read_text
from docmcp_lab.sources.local.directory import list_documents
from docmcp_lab.sources.local.files import SourceFiles
from docmcp_lab.sources.source import Source, SourceContent
from docmcp_lab.sources.toc import iterate_toc_paths

_NOT_TOPICS = ("toc.json", "search-index.json", "chrome.json")
_IGNORED_COMPONENTS = {"Icon", "Favicon", "Breadcrumb", "script", "style", "svg"}
_COMPONENTS = {
    **dict.fromkeys(("AccordionHeader", "AlertHeading", "CardHeader", "CardTitle", "OffcanvasTitle"), "dt"),
    **dict.fromkeys(("Badge", "Button", "Link", "OverlayTrigger", "ToggleButton"), "span"),
    "Table": "table",
    "ListGroup": "ul",
    "Image": "img",
    "CardImg": "img",
}
_LANGUAGE = re.compile(r"\b(?:language|syntax)-([\w+#-]+)")


def read_sets(source: Source, files: SourceFiles) -> list[SourceContent]:
    names = [name for name in files.locations_by_name if name.lower().endswith(".json")]
    sets: dict[str, list[str]] = {
        posixpath.dirname(name): [] for name in names if posixpath.basename(name) == "toc.json"
    }
    for name in names:
        owners = [directory for directory in sets if not directory or name.startswith(f"{directory}/")]
        if owners and posixpath.basename(name) not in _NOT_TOPICS:
            sets[max(owners, key=len)].append(name)
    # Other site generators write a toc.json too, and a repository may hold a set as test data.
    if not sets or sum(map(len, sets.values())) < len(list_documents(files)) - len(sets):
        return []
    contents = [_read_set(files, directory, topics) for directory, topics in sets.items()]
    return [set_content for set_content in contents if set_content]


def _read_set(files: SourceFiles, directory: str, topics: list[str]) -> SourceContent | None:
    toc_file = files.paths_by_name[posixpath.join(directory, "toc.json")]
    try:
        toc = parse_json(read_text(toc_file))
    except UnreadableFileError as error:
        raise SourceError(f"Cannot read {toc_file}: {error}. Publish the set again.") from error
    if not isinstance(toc, dict) or not isinstance(toc.get("toc"), list):
        return None
    set_content = SourceContent(
        metadata=_parse_metadata(toc, SetMetadata()),
        toc=_parse_toc(toc["toc"]),
        suffix=directory or files.base_directory.name,
    )
    set_content.pages = _iterate_pages(files, directory, topics, set_content)
    return set_content


def _iterate_pages(
    files: SourceFiles, directory: str, topics: list[str], set_content: SourceContent
) -> Iterator[Page]:
    paths = {name.removeprefix(f"{directory}/"): name for name in topics}
    for path, name in paths.items():
        try:
            topic = parse_json(read_text(files.paths_by_name[name]))
        except UnreadableFileError as error:
            set_content.problems.append(Problem("failed", path, str(error)))
            continue
        if not isinstance(topic, dict) or not isinstance(meta := topic.get("meta"), dict):
            set_content.problems.append(Problem("skipped", path, 'it has no "meta", so it is not a topic'))
            continue
        if path == "index.json":
            set_content.metadata = _parse_metadata(meta, set_content.metadata)
        metadata = _parse_metadata(meta, SetMetadata(title=path.removesuffix(".json")))
        content = topic.get("content")
        body = _convert_children(content if isinstance(content, list) else [], {})
        head: list[Node | str] = [Node("h1", [metadata.title]), Node("p", [metadata.description])]
        yield Page(
            path,
            metadata.title,
            render_markdown(head + body) + "\n",
            description=metadata.description,
            keywords=metadata.keywords,
            category=metadata.category,
            language=metadata.language,
            aliases=(path.removesuffix(".json"),),
        )
    for path in dict.fromkeys(link.partition("#")[0] for link in iterate_toc_paths(set_content.toc)):
        if path and path not in paths and "://" not in path:
            set_content.problems.append(
                Problem("skipped", path, "toc.json lists it, but there is no such file")
            )


def _parse_metadata(meta: dict[str, Any], fallback: SetMetadata) -> SetMetadata:
    fields: dict[str, Any] = {
        "title": get_text_field(meta, "title"),
        "description": get_text_field(meta, "shortdesc", "description"),
        "keywords": get_list_field(meta, "keywords"),
        "category": get_text_field(meta, "category"),
        "language": get_text_field(meta, "lang"),
        "version": get_text_field(meta, "version"),
    }
    return replace(fallback, **{name: value for name, value in fields.items() if value})


def _unpack_node(node: list[Any]) -> tuple[str, dict[str, Any], list[Any]]:
    """A node's type, props and children. Empty props are left out of the JSON."""
    kind, *rest = node or [""]
    return (str(kind), rest[0], rest[1:]) if rest and isinstance(rest[0], dict) else (str(kind), {}, rest)


def _parse_toc(nodes: list[Any]) -> list[TocEntry]:
    parts = [_unpack_node(node) for node in nodes if isinstance(node, list)]
    return [
        TocEntry(
            get_text_field(props, "title"),
            get_text_field(props, "href").removeprefix("./"),
            tuple(_parse_toc(children)),
        )
        for _, props, children in parts
    ]


def _convert_children(nodes: list[Any], tab_labels: dict[str, list[Node | str]]) -> list[Node | str]:
    return [
        _convert_node(node, tab_labels) if isinstance(node, list) else str(node)
        for node in nodes
        if isinstance(node, list | str) or type(node) in (int, float)
    ]


def _convert_node(node: list[Any], tab_labels: dict[str, list[Node | str]]) -> Node | str:
    kind, props, nodes = _unpack_node(node)
    if kind in _IGNORED_COMPONENTS:
        return ""
    children = _convert_children(nodes, {} if kind == "TabContainer" else tab_labels)
    tab = get_text_field(props, "eventKey")
    if kind == "NavLink" and tab:
        tab_labels[tab] = children
        return ""
    attributes = {
        name.lower(): str(props.get(name) or "") for name in ("href", "alt", "id", "colSpan", "rowSpan")
    }
    if language := _LANGUAGE.search(get_text_field(props, "className")):
        attributes["language"] = language[1]
    first = next((child for child in children if isinstance(child, Node)), None)
    if kind == "pre" and first and not language:
        attributes["language"] = first.props.get("language", "")
    if kind == "section" and first and first.tag.startswith("h") and not first.props.get("id"):
        first.props["id"] = attributes["id"]
    if kind == "TabPane" or (kind[:1].isupper() and kind not in _COMPONENTS):
        children.insert(0, Node("dt", tab_labels.pop(tab, []) or [get_text_field(props, "title", "header")]))
    return Node(_COMPONENTS.get(kind, kind), children, attributes)
