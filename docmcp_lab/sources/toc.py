"""A table of contents that lists exactly the pages of a set."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from docmcp_lab.core.records import TocEntry

MAX_LEVELS = 12
INDEX_PAGE_NAMES = ("index", "_index", "readme")

_PathEntry = tuple[list[str], TocEntry]


def complete_toc(source_toc: Sequence[TocEntry], titles: Mapping[str, str]) -> list[TocEntry]:
    """Remove dead links from `source_toc`, and append the pages that it omits, grouped by directory."""
    toc = _remove_dead_links(source_toc, titles)
    listed_paths = set(iterate_toc_paths(toc))
    unlisted_entries = [
        (path.strip("/").split("/", MAX_LEVELS), TocEntry(title, path))
        for path, title in titles.items()
        if path not in listed_paths
    ]
    return toc + _group_by_directory(unlisted_entries)


def _remove_dead_links(entries: Sequence[TocEntry], titles: Mapping[str, str]) -> list[TocEntry]:
    valid_entries = []
    for entry in entries:
        children = tuple(_remove_dead_links(entry.children, titles))
        page = _find_page_path(entry.path, titles)
        if page or children:
            valid_entries.append(TocEntry(entry.title or titles.get(page, ""), page, children))
    return valid_entries


def _find_page_path(path: str, titles: Mapping[str, str]) -> str:
    return next((page for page in (path, path.partition("#")[0]) if page in titles), "")


def iterate_toc_paths(entries: Sequence[TocEntry]) -> Iterator[str]:
    for entry in entries:
        yield entry.path
        yield from iterate_toc_paths(entry.children)


def is_index_page(entry: TocEntry) -> bool:
    return not entry.children and entry.path.rpartition("/")[2].partition(".")[0].lower() in INDEX_PAGE_NAMES


def _group_by_directory(path_entries: list[_PathEntry], level: int = 0) -> list[TocEntry]:
    """Nest the entries by their names from `level` on.

    A directory's entry is the page with its name, or else its index page.
    """
    groups: defaultdict[str, list[_PathEntry]] = defaultdict(list)
    for path_entry in path_entries:
        groups[path_entry[0][level]].append(path_entry)
    toc, depth = [], level + 1
    for name, members in groups.items():
        head_entries = [entry for names, entry in members if len(names) == depth]
        if len(head_entries) == len(members):
            toc += head_entries
            continue
        children = _group_by_directory([member for member in members if len(member[0]) > depth], depth)
        if not head_entries and is_index_page(children[0]):
            head_entries = [children.pop(0)]
        head = head_entries[0] if head_entries else TocEntry(name)
        if not head_entries and len(children) == 1 and not children[0].path:
            head, children = TocEntry(f"{name}/{children[0].title}".lstrip("/")), list(children[0].children)
        toc += [TocEntry(head.title, head.path, tuple(children)), *head_entries[1:]]
    return sorted(toc, key=is_index_page, reverse=True)
