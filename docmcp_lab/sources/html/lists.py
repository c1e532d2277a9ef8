"""Keeps the item labels that a browser displays, and unwraps lists that only lay out sections."""

import re

from selectolax.lexbor import LexborNode

from docmcp_lab.sources.formats.writing import format_item_label
from docmcp_lab.sources.html.nodes import HEADINGS, get_children, replace_tag

# Delimits the number that replaces the one that the converter writes.
_NUMBER_DELIMITER = "\U0010fffc"
_NUMBERED_ITEM = re.compile(rf"(?:(?<!\d)\d{{1,9}}([.)]) +)?{_NUMBER_DELIMITER}(\d+){_NUMBER_DELIMITER} ?")
_STYLE = re.compile(r"(lower|upper)-?(alpha|latin|roman)")


def simplify_lists(root: LexborNode) -> None:
    for node in root.css(f"ol, ul:has({HEADINGS})"):
        items = get_children(node)
        if node.tag == "ol":
            _label_items(node)
        elif 2 * sum(item.css_first(HEADINGS) is not None for item in items) > len(items):
            # A heading inside a Markdown list would start no section.
            for block in (*items, node):
                replace_tag(block, "div")


def restore_item_numbers(markdown: str) -> str:
    if _NUMBER_DELIMITER not in markdown:
        return markdown
    return _NUMBERED_ITEM.sub(lambda match: f"{match[2]}{match[1] or '.'} ", markdown)


def _label_items(ordered_list: LexborNode) -> None:
    """The converter numbers items consecutively, in decimal."""
    attributes = ordered_list.attributes
    items = [item for item in get_children(ordered_list) if item.tag == "li"]
    list_type = attributes.get("type") or "1"
    if style := _STYLE.search(f"{attributes.get('style')} {attributes.get('class')}"):
        letter = "i" if style[2] == "roman" else "a"
        list_type = letter.upper() if style[1] == "upper" else letter
    step = -1 if "reversed" in attributes else 1
    number = _parse_integer(attributes.get("start"), len(items) if step < 0 else 1) - step
    numbers = [number := _parse_integer(item.attrs.get("value"), number + step) for item in items]
    is_decimal = list_type.lower() not in ("a", "i") and min(numbers, default=0) >= 0
    if is_decimal and step > 0 and not any("value" in item.attrs for item in items):
        return
    for item, number in zip(items, numbers, strict=True):
        label = format_item_label(number, list_type)
        _prepend_text(item, f"{_NUMBER_DELIMITER}{label}{_NUMBER_DELIMITER}" if is_decimal else f"{label}. ")
    if is_decimal:
        # Continuation lines are indented by the width of the converter's number.
        ordered_list.attrs["start"] = str(max(numbers, default=1))
    else:
        replace_tag(ordered_list, "ul")


def _parse_integer(value: str | None, default: int) -> int:
    match = re.match(r"\s*-?[0-9]{1,8}", value or "")
    return int(match[0]) if match else default


def _prepend_text(item: LexborNode, text: str) -> None:
    first = next((child for child in item.iter(include_text=True) if child.text(strip=True)), None)
    while first and first.tag in ("p", "div") and "data-code-block" not in first.attrs:
        first = next((child for child in first.iter(include_text=True) if child.text(strip=True)), None)
    if first is None:
        item.insert_child(text)
    else:
        first.insert_before(text)
