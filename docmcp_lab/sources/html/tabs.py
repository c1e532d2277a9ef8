"""Replaces a tab group with its panels in order, each under its label."""

from itertools import islice

from selectolax.lexbor import LexborNode

from docmcp_lab.sources.html.nodes import (
    create_label,
    detach_node,
    get_children,
    get_text,
    iterate_ancestors,
    iterate_following,
)

_PANEL = "[role=tabpanel], .tab-pane, .tabbed-block"


def flatten_tabs(root: LexborNode) -> None:
    for tab_list in {node.mem_id: node for node in root.css("[role=tablist], .nav-tabs")}.values():
        tabs = tab_list.css("[role=tab]") or tab_list.css("a, button")
        if tabs and _label_panels(tabs, _find_panels(tab_list, len(tabs))) and not tab_list.css_first(_PANEL):
            detach_node(tab_list)
    # CSS-only tabs are the labels of radio buttons.
    radios = {radio.id for radio in root.css("input[type=radio][id]")}
    groups: dict[int, list[LexborNode]] = {}
    for tab in root.css("label[for]") if radios else ():
        if tab.parent and tab.attrs.get("for") in radios:
            groups.setdefault(tab.parent.mem_id, []).append(tab)
    for tabs in groups.values():
        siblings = (node for tab in tabs for node in islice(iterate_following(tab), 1))
        adjacent = [node for node in siblings if node.tag not in ("input", "label")]
        _label_panels(tabs, adjacent if len(adjacent) == len(tabs) else _find_panels(tabs[-1], len(tabs)))


def _find_panels(tab_list: LexborNode, count: int) -> list[LexborNode]:
    """The panels that follow a list of `count` tabs; either may be wrapped in further elements."""
    for node in (tab_list, *iterate_ancestors(tab_list, 3)):
        next_siblings = list(islice(iterate_following(node), count))
        panels = (sibling.css_first(_PANEL) for sibling in next_siblings[:2])
        if first_panel := next(filter(None, panels), None):
            siblings = [first_panel, *islice(iterate_following(first_panel), count - 1)]
            return [panel for panel in siblings if _is_panel(panel)]
        if any(sibling.text(strip=True) for sibling in next_siblings):
            return next_siblings if len(next_siblings) == count else get_children(next_siblings[0])[:count]
    return []


def _is_panel(node: LexborNode) -> bool:
    first = node.css_first(_PANEL)
    return first is not None and first.mem_id == node.mem_id


def _label_panels(tabs: list[LexborNode], panels: list[LexborNode]) -> bool:
    by_id = {panel.id: panel for panel in panels if panel.id}
    targets = [tab.attrs.get("aria-controls") or tab.attrs.sget("href").lstrip("#") for tab in tabs]
    pairs = [(tab, by_id[target]) for tab, target in zip(tabs, targets, strict=True) if target in by_id]
    if len(pairs) < len(panels):
        # A site that renders only the open panel marks its tab as selected.
        selected_tabs = [tab for tab in tabs if tab.attrs.get("aria-selected") == "true"]
        pairs = list(zip(tabs if len(tabs) == len(panels) else selected_tabs, panels, strict=False))
    # Tabs that share a panel are filters of its content, not labels.
    if len({panel.mem_id for _, panel in pairs}) == 1 < len(pairs):
        return True
    for tab, panel in pairs:
        panel.attrs["role"] = "tabpanel"
        for name in {"hidden", "aria-hidden", "style"} & panel.attributes.keys():
            del panel.attrs[name]
        text = get_text(tab)
        # Some labels are an icon with a tooltip.
        if text := text if any(map(str.isalnum, text)) else tab.attrs.sget("title") or text:
            panel.insert_before(create_label(panel, text), move=True)
        detach_node(tab)
    return bool(pairs)
