"""Decides which hidden elements, buttons and icons are content."""

import re
from functools import lru_cache

from selectolax.lexbor import LexborHTMLParser, LexborNode

from docmcp_lab.sources.html.nodes import (
    HEADING_TAGS,
    HEADINGS,
    detach_node,
    get_previous_sibling,
    get_text,
    iterate_ancestors,
)

TOGGLES = "[aria-controls], [aria-expanded], [data-toggle=collapse], [data-bs-toggle=collapse]"
SCREEN_READER_TEXT = ".sr-only, .visually-hidden, .screen-reader-text"
ICONS = f"svg, i:empty, td span:empty, td input[type=checkbox], td :is({SCREEN_READER_TEXT})"

_HIDDEN = '[hidden], [style*="none"], [style*="hidden"], [class*="hid"], [class*="-none"], .invisible'
_HIDDEN_STYLE = re.compile(r"display\s*:\s*none|visibility\s*:\s*hidden", re.IGNORECASE)
_HIDDEN_CLASS = re.compile(
    r"(?:^|\s)(?:(?:is-|u-|js-|tw-)?(?:hidden|invisible)|hide|d(?:isplay)?-none)(?:\s|$)"
)
# `hidden md:block` and `d-none d-lg-flex` hide an element on small screens only.
_RESPONSIVE_CLASS = re.compile(r"\b(?:d-)?(?:sm|md|lg|\w?xl)[:-](?:block|flex|inline|table|grid|contents)")
_COLLAPSIBLE_CLASS = re.compile(r"accordion|collaps|answer|faq|panel|spoiler|expand", re.IGNORECASE)
_TARGET_ATTRIBUTES = ("aria-controls", "data-target", "data-bs-target", "href")
_SIMPLE_SELECTOR = re.compile(r"[a-z]*[.#][a-zA-Z][\w-]*")
_INLINE_TAGS = frozenset({"b", "code", "em", "i", "kbd", "samp", "span", "strong"})
_LABEL_TAGS = HEADING_TAGS | {"dt", "summary", "td", "th"}
_ICON_SYMBOLS = {
    "✗": re.compile(r"\b(?:times|x|xmark|cross|close)\b"),
    "✓": re.compile(r"\b(?:check|checkmark|tick)\b"),
}


def apply_style_rules(tree: LexborHTMLParser, css: str) -> None:
    """Translate the rules in `css` that hide or strike out text to utility classes."""
    for selector, class_name in _parse_style_rules(css):
        for node in tree.css(selector):
            node.attrs["class"] = f"{node.attrs.sget('class')} {class_name}"


@lru_cache(maxsize=32)
def _parse_style_rules(css: str) -> list[tuple[str, str]]:
    """Only unconditional rules with a simple selector, whose element no other rule displays."""
    rules: dict[str, str] = {}
    displayed_names: set[str] = set()
    depth = 0
    for rule in re.sub(r"(?s)/\*.*?(?:\*/|\Z)", "", css).split("}"):
        *preludes, declarations = rule.split("{")
        depth += len(preludes)
        selectors = preludes[-1] if preludes else ""
        class_name = "line-through" if "line-through" in declarations else ""
        if _HIDDEN_STYLE.search(declarations):
            class_name = "hidden"
        elif "display" in declarations or "visibility" in declarations:
            displayed_names.update(re.findall(r"[.#]([\w-]+)", selectors))
        if class_name and depth == 1:
            simple_selectors = filter(_SIMPLE_SELECTOR.fullmatch, map(str.strip, selectors.split(",")))
            rules |= dict.fromkeys(simple_selectors, class_name)
        depth = max(depth - 1, 0)
    applicable = [rule for rule in rules.items() if re.split("[.#]", rule[0])[1] not in displayed_names]
    return applicable[:100]


def get_icon_text(icon: LexborNode) -> str:
    """The label of an icon that is a table cell's whole value or a word of a sentence, else nothing."""
    if not (label := _get_icon_label(icon)):
        return ""
    ancestors = list(iterate_ancestors(icon, 4))
    cell = next((node for node in ancestors if node.tag == "td"), None)
    is_decoration = icon.attrs.get("aria-hidden") == "true" or label in _ICON_SYMBOLS
    is_word = icon.tag in ("svg", "i") and not is_decoration and _is_in_sentence(icon)
    if is_word and all(node.tag != "a" for node in ancestors):
        return label
    return label if cell is not None and get_text(cell) == get_text(icon) else ""


def _get_icon_label(icon: LexborNode) -> str:
    if icon.tag == "input":
        return "✓" if "checked" in icon.attrs else "✗"
    attributes = icon.attributes
    text_element = icon.css_first("title") if icon.tag == "svg" else icon
    if (
        label := attributes.get("aria-label")
        or attributes.get("title")
        or (get_text(text_element) if text_element else "")
    ):
        return label
    if icon.parent and (label := icon.parent.attrs.sget("aria-label") or icon.parent.attrs.sget("title")):
        return label
    names = f"{attributes.get('class')} {attributes.get('data-icon')}"
    return next((symbol for symbol, pattern in _ICON_SYMBOLS.items() if pattern.search(names)), "")


def remove_hidden_elements(root: LexborNode) -> None:
    """Collapsed content, which a reader can expand, is kept."""
    target_ids: set[str] | None = None
    for node in root.css(_HIDDEN):
        attributes = node.attributes
        classes = attributes.get("class") or ""
        is_hidden_inline = "hidden" in attributes or _HIDDEN_STYLE.search(attributes.get("style") or "")
        is_hidden_by_class = _HIDDEN_CLASS.search(classes) and not _RESPONSIVE_CLASS.search(classes)
        if node.mem_id == root.mem_id or not (is_hidden_inline or is_hidden_by_class):
            continue
        if node.id and target_ids is None:
            target_ids = _find_target_ids(root)
        # Scripts usually toggle the attribute or the style, so one paragraph is enough evidence for those.
        blocks = node.css(f"p, li, tr, {HEADINGS}")
        has_content = len(blocks) > (0 if is_hidden_inline else 1) or node.css_first("[data-code-block]")
        if has_content or node.id in (target_ids or ()) or _is_collapsible(node):
            for name in {"hidden", "style"} & attributes.keys():
                del node.attrs[name]
        else:
            detach_node(node)


def _find_target_ids(root: LexborNode) -> set[str]:
    controls = root.css('[aria-controls], [data-target], [data-bs-target], a[href^="#"]')
    values = (control.attrs.sget(name) for control in controls for name in _TARGET_ATTRIBUTES)
    return {target.lstrip("#") for value in values for target in value.split()}


def _is_collapsible(node: LexborNode) -> bool:
    attributes = node.attributes
    if attributes.get("hidden") == "until-found" or attributes.get("role") in ("region", "tabpanel"):
        return True
    if node.tag in _INLINE_TAGS:
        return False
    previous = get_previous_sibling(node)
    follows_toggle = previous and previous.css_first("button, [aria-expanded], [onclick], [role=button]")
    return bool(follows_toggle or node.tag == "dd" or _COLLAPSIBLE_CLASS.search(node.attrs.sget("class")))


def remove_buttons(root: LexborNode) -> None:
    """A button that is a word of a sentence, a cell's value or the label of collapsed content is kept."""
    for button in root.css("button, input[type=button], input[type=submit]"):
        classes = button.attrs.sget("class")
        if _is_in_sentence(button) and "copy" not in classes.lower():
            if button.tag == "input":
                button.replace_with(button.attrs.sget("value"))
            continue
        is_toggle = button.css_matches(TOGGLES) and button.attrs.get("role") != "tab"
        can_be_label = button.parent and button.parent.tag in _LABEL_TAGS
        is_label = can_be_label and button.parent and get_text(button.parent) == get_text(button)
        if "aria-haspopup" in button.attrs or not (
            is_toggle or is_label or _COLLAPSIBLE_CLASS.search(classes)
        ):
            detach_node(button)


def _is_in_sentence(node: LexborNode) -> bool:
    while node.parent and node.parent.tag in _INLINE_TAGS and not node.prev and not node.next:
        node = node.parent
    if node.parent is None or node.parent.tag in HEADING_TAGS:
        return False
    return any(
        sibling and sibling.is_text_node and sibling.text().strip() for sibling in (node.prev, node.next)
    )
