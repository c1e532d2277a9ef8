"""The markers of AsciiDoc's unordered, ordered, callout and description lists."""

import re
from dataclasses import dataclass

from docmcp_lab.sources.formats.writing import format_item_label

_ITEM = re.compile(
    r"[ \t]*+(-|\*{1,5}+|\.{1,5}+|[0-9]{1,9}+\.|[a-zA-Z]\.|[ivx]++\)|<(?:[0-9]{1,3}|\.)>)[ \t]++(.*)"
)
_TERM = re.compile(r"[ \t]*+(?!//)(\S.{0,500}?)(:{2,4}+|;;)(?:[ \t]++(.*))?")
_LIST_TYPES = {"loweralpha": "a", "upperalpha": "A", "lowerroman": "i", "upperroman": "I"}
# The default numbering of nested ordered lists, by the length of the marker.
_NESTED_TYPES = {".": "1", "..": "a", "...": "i", "....": "A", ".....": "I", "a.": "a", "A.": "A", "i)": "i"}


@dataclass(frozen=True, slots=True)
class ListItem:
    """Items of one list have the same `kind`. `term` is set in a description list."""

    kind: str
    marker: str
    text: str
    term: str = ""


def parse_list_item(line: str) -> ListItem | None:
    if item := _ITEM.fullmatch(line):
        kind = re.sub(r"^[a-z]\.", "a.", re.sub(r"^[A-Z]\.", "A.", re.sub(r"^[ivx]+\)", "i)", item[1])))
        return ListItem("<1>" if kind[0] == "<" else re.sub("[0-9]+", "1", kind), item[1], item[2])
    term = _TERM.fullmatch(line) if "::" in line or ";;" in line else None
    return ListItem(term[2], term[2], term[3] or "", term[1]) if term else None


def format_marker(item: ListItem, index: int, attributes: dict[str, str]) -> tuple[str, str]:
    """The Markdown marker of the item at `index`, and the label that Markdown has no marker for."""
    if item.term or item.kind[0] in "-*":
        return "-", ""
    start = attributes.get("start", "")[:9]
    stated_number = re.search("[0-9]+", item.marker)
    number = index + (int(start) if start.isdecimal() else 1)
    # Authors also write "1." before every item.
    number = int(stated_number[0]) if stated_number and int(stated_number[0]) > 1 else number
    list_type = _LIST_TYPES.get(attributes.get("1", "")) or _NESTED_TYPES.get(item.kind, "1")
    return (f"{number}.", "") if list_type == "1" else ("-", f"{format_item_label(number, list_type)}. ")
