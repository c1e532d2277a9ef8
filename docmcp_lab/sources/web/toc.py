"""A site's own table of contents: its pages' links to their parents, its sidebar, or its llms.txt."""

from collections import defaultdict
from itertools import groupby

from selectolax.lexbor import LexborNode

from docmcp_lab.core.records import TocEntry
from docmcp_lab.sources.html.document import get_base_url, parse_html
from docmcp_lab.sources.html.nodes import get_children, get_text
from docmcp_lab.sources.toc import MAX_LEVELS, iterate_toc_paths
from docmcp_lab.sources.web.cache import CrawlCache
from docmcp_lab.sources.web.site import Site
from docmcp_lab.sources.web.urls import Scope, resolve_url


def build_site_toc(site: Site, titles: dict[str, str], cache: CrawlCache) -> list[TocEntry]:
    """Return the nested candidate that covers the most pages."""
    candidates = [_build_from_parent_links(site, titles), _build_from_llms_txt(site)]
    if site.start and site.start.kind == "html":
        candidates.insert(1, _build_from_sidebar(cache.get_text(site.start.url), site.start.url, site.scope))
    nested_candidates = [toc for toc in candidates if any(entry.children for entry in toc)]
    return max(
        nested_candidates, key=lambda toc: len(titles.keys() & set(iterate_toc_paths(toc))), default=[]
    )


def _build_from_llms_txt(site: Site) -> list[TocEntry]:
    toc = []
    for section, entries in groupby(site.list_entries, key=lambda entry: entry.section):
        pages = [TocEntry(entry.title, site.scope.get_path(entry.url)) for entry in entries]
        toc += [TocEntry(section, children=tuple(pages))] if section else pages
    return toc


def _build_from_parent_links(site: Site, titles: dict[str, str]) -> list[TocEntry]:
    children_by_parent: defaultdict[str, list[str]] = defaultdict(list)
    for path, page in site.crawled.items():
        parent = page.resource.outline.parent and site.scope.get_path(page.resource.outline.parent)
        children_by_parent[parent if parent in site.crawled and parent != path else ""].append(path)

    def build_entries(parent: str, level: int) -> list[TocEntry]:
        if level > MAX_LEVELS or parent not in children_by_parent:
            return []
        links = site.crawled[parent].resource.outline.links if parent else {}
        order = {path: index for index, path in enumerate(dict.fromkeys(map(site.scope.get_path, links)))}
        paths = sorted(children_by_parent[parent], key=lambda path: order.get(path, len(order)))
        return [TocEntry(titles.get(path, ""), path, tuple(build_entries(path, level + 1))) for path in paths]

    return build_entries("", 0) if len(children_by_parent[""]) < len(site.crawled) / 2 else []


def _build_from_sidebar(html: str, url: str, scope: Scope) -> list[TocEntry]:
    tree = parse_html(html)
    base = get_base_url(tree, url)

    def collect_entries(node: LexborNode, depth: int) -> list[TocEntry]:
        entries: list[TocEntry] = []
        for child in get_children(node) if depth < 40 else ():
            if child.tag == "a":
                href = child.attrs.sget("href")
                target = resolve_url(base, href) if not href.partition("#")[2] else ""
                entries += [TocEntry(get_text(child), scope.get_path(target))] if target in scope else []
            elif child_entries := collect_entries(child, depth + 1):
                entries += (
                    [_build_item(child, child_entries)] if child.tag in ("li", "section") else child_entries
                )
        return entries

    menus = [
        collect_entries(node, 0)
        for node in tree.css("nav, aside, [role=navigation], .sidebar, #sidebar")[:50]
    ]
    return max(
        menus or [collect_entries(node, 0) for node in tree.css("ul, ol")[:50]],
        key=lambda toc: len(set(iterate_toc_paths(toc))),
        default=[],
    )


def _build_item(node: LexborNode, child_entries: list[TocEntry]) -> TocEntry:
    """A list item is headed by its first link if its text starts with that link, and else by its label."""
    first = child_entries[0]
    label = node.text(separator="\0", strip=True).strip("\0").partition("\0")[0]
    if first.path and not first.children and first.title.startswith(" ".join(label.split())):
        return TocEntry(first.title, first.path, tuple(child_entries[1:]))
    return TocEntry(label, children=tuple(child_entries))
