"""Finds a page's main content, and removes the controls and navigation that its markup identifies."""

import re
from functools import lru_cache

from selectolax.lexbor import LexborHTMLParser, LexborNode

from docmcp_lab.core.text.markdown import slugify
from docmcp_lab.sources.html.nodes import (
    CODE_BLOCKS,
    HEADING_TAGS,
    HEADINGS,
    detach_node,
    get_children,
    get_link_density,
    get_previous_sibling,
    get_text,
    iterate_following,
    remove_matches,
)
from docmcp_lab.sources.html.visibility import (
    ICONS,
    SCREEN_READER_TEXT,
    TOGGLES,
    apply_style_rules,
    get_icon_text,
    remove_buttons,
    remove_hidden_elements,
)

_NON_TEXT_TAGS = ("script", "style", "template", "noscript", "svg", "iframe", "select", "dialog", "canvas")
_CONTROLS = (
    "[role=search], [role=dialog], [role=alertdialog], [role=menu], [role=toolbar], [role=contentinfo],"
    f" {SCREEN_READER_TEXT}, .headerlink, .hash-link, a.copiable-anchor, a.copiable-link, .viewcode-link,"
    " .md-content__button, img[alt=logo], a.srclink, a.test-arrow, summary.hideme, a#toggle-all-docs"
)
_BLOCKS = "nav, header, footer, aside, form, div, ul, ol, table, details, section, a[class*=skip]"
# Blocks with these names are navigation if they are mostly links: manuals also have sidebars of prose.
_NAVIGATION_NAMES = re.compile(
    r"\b(?:(?:top|sub|side|site)?nav(?:bar|igation|links)?|(?:sphinx)?sidebar|menu|toc|related|pagination"
    r"|pager|prev|next|skip|edit|(?<!card )(?<!panel )(?<!accordion )header|social"
    r"|share|contents , (?:local|topic)|list of)\b"
)
_CONTROL_NAMES = re.compile(
    r"\b(?:nav(?:header|footer)|breadcrumbs?|(?<!card )(?<!table )footer|feedback|last updated?"
    r"|cookies? (?:banner|consent|notice|bar|popup)|consent (?:banner|manager)|toc (?:mobile|collapsible))\b"
)


def find_content_root(tree: LexborHTMLParser) -> LexborNode | None:
    """The element that the page marks as its content, or else its body; None for a frameset."""
    if tree.body is None:
        return None
    landmarks = []
    # One query, because each traversal of the tree costs more than its selectors do.
    for node in tree.css(f"main, [role=main], {ICONS}, {', '.join(_NON_TEXT_TAGS)}"):
        if node.parent is None:
            continue
        if node.tag == "main" or node.attrs.get("role") == "main":
            landmarks.append(node)
        elif node.tag == "style":
            apply_style_rules(tree, node.text())
            detach_node(node)
        elif text := _get_replacement_text(node):
            node.replace_with(text)
        elif node.tag in _NON_TEXT_TAGS:
            detach_node(node)
    if len(landmarks) > 1:
        sizes = [len(node.text(strip=True)) for node in landmarks]
        landmarks = [node for node, size in zip(landmarks, sizes, strict=True) if size >= 0.8 * max(sizes)]
    if landmarks and landmarks[-1].css_first(f"p, pre, li, td, div, {HEADINGS}"):
        return landmarks[-1]
    articles = tree.body.css("article")
    return articles[0] if len(articles) == 1 and articles[0].css_first("h1") else tree.body


def _get_replacement_text(node: LexborNode) -> str:
    if node.tag == "script":
        return f"${get_text(node)}$" if node.attrs.sget("type").startswith("math/") else ""
    return get_icon_text(node) if node.tag == "svg" or node.tag not in _NON_TEXT_TAGS else ""


def remove_controls(root: LexborNode) -> list[LexborNode]:
    """Remove controls. Returns the candidates: blocks that are named like navigation but may be content."""
    remove_matches(root, _CONTROLS)
    remove_hidden_elements(root)
    candidates = []
    for node in root.css(_BLOCKS):
        attributes = node.attributes
        kind = _classify_block(
            node.tag, attributes.get("class"), attributes.get("id"), attributes.get("role")
        )
        if not kind or node.mem_id == root.mem_id or _contains_content(node):
            continue
        if _is_titled_section(node, root):
            continue
        if kind == "control" or _is_control_wrapper(node):
            detach_node(node)
        else:
            candidates.append(node)
    remove_buttons(root)
    return candidates


def remove_link_lists(candidates: list[LexborNode]) -> None:
    for node in candidates:
        # A heading that links to itself and an accordion's label are content, despite their link density.
        is_header = "header" in node.attrs.sget("class")
        label = node.css_first(f"h2, h3, h4, h5, h6, {TOGGLES}" + ', a[href^="#"]' * is_header)
        if get_link_density(node) >= 0.6 and not (label and get_text(label) == get_text(node)):
            detach_node(node)


@lru_cache(maxsize=4096)
def _classify_block(tag: str, classes: str | None, identifier: str | None, role: str | None) -> str:
    if tag in ("nav", "footer") or role == "navigation":
        return "control"
    # A section's id repeats its heading, which may be "Navigation".
    is_section = tag == "section" or "sect" in (classes or "")
    names = f"{classes or ''} , {'' if is_section else identifier or ''}"
    # Utility classes ("mt-[var(--footer-height)]") and states ("has-sidebar") describe other elements.
    names = " , ".join(name for name in names.split() if not re.search(r"[\[(:]|^(?:has|with|no)-", name))
    words = re.sub(r"[-_]+|(?<=[a-z])(?=[A-Z])", " ", names).lower()
    if "footnote" in words or "admonition" in words:
        return ""
    if _CONTROL_NAMES.search(words):
        return "control"
    is_candidate = tag in ("header", "aside", "form") or role == "banner" or _NAVIGATION_NAMES.search(words)
    return "candidate" if is_candidate else ""


def _contains_content(node: LexborNode) -> bool:
    is_attribution = node.parent is not None and node.parent.tag in ("blockquote", "figure")
    if is_attribution or node.css_first(CODE_BLOCKS) or any(map(_is_page_title, node.css("h1"))):
        return True
    return sum(len(paragraph.text()) for paragraph in node.css("p")) > 1500 and get_link_density(node) < 0.3


def _is_titled_section(node: LexborNode, root: LexborNode) -> bool:
    """Whether `node` is prose under a heading, and so is named after its topic rather than its function."""
    if node.tag not in ("div", "section") or node.css_first("button, input, nav"):
        return False
    neighbors = [*get_children(node)[:1], get_previous_sibling(node)]
    heading = next((neighbor for neighbor in neighbors if neighbor and neighbor.tag in HEADING_TAGS), None)
    blocks = node.css("p, li, td, dd") or [node]
    if heading is None or not any(get_link_density(block) < 0.5 for block in blocks):
        return False
    title = get_text(heading).lower()
    is_named_after_title = _CONTROL_NAMES.search(title) or slugify(title) == node.id
    # Outside a main landmark, a site's footer has headings and prose too.
    has_own_heading = heading.parent and heading.parent.mem_id == node.mem_id
    return bool(is_named_after_title or (has_own_heading and root.tag != "body" and not title.endswith("?")))


def _is_control_wrapper(node: LexborNode) -> bool:
    """A form without prose, or navigation with only a few words around it."""
    if node.tag == "form":
        label_length = sum(len(label.text(strip=True)) for label in node.css("label, button, legend"))
        prose_length = len(node.text(strip=True)) - label_length
        # Some frameworks wrap the whole page in a form.
        is_page = prose_length > 100 or (prose_length > 0 and _is_sole_content(node))
        return not is_page and node.css_first(f"p, table, {HEADINGS}") is None
    menus = [len(menu.text(strip=True)) for menu in node.css("nav, [role=navigation]")]
    return bool(menus) and len(node.text(strip=True)) - sum(menus) < 100 and not node.css_first("h2")


def _is_sole_content(node: LexborNode) -> bool:
    """Whether `node` has no text beside it, and no visible input."""
    siblings = (get_previous_sibling(node), next(iterate_following(node), None))
    has_neighbor = any(sibling and sibling.text(strip=True) for sibling in siblings)
    return not has_neighbor and node.css_first("input:not([type=hidden])") is None


def _is_page_title(heading: LexborNode) -> bool:
    """A site's name, unlike a page's title, links to another page."""
    linked_length = sum(len(get_text(link)) for link in heading.css('a[href]:not([href*="#"])'))
    return linked_length < len(get_text(heading))
