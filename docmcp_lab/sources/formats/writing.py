"""Formats Markdown elements."""

import re
from collections.abc import Sequence
from string import ascii_lowercase

_ROMAN_NUMERALS = {
    "m": 1000,
    "cm": 900,
    "d": 500,
    "cd": 400,
    "c": 100,
    "xc": 90,
    "l": 50,
    "xl": 40,
    "x": 10,
    "ix": 9,
    "v": 5,
    "iv": 4,
    "i": 1,
}


def format_code_span(code: str) -> str:
    code = code.replace("\n", " ")
    return f"`` {code} ``" if "`" in code else f"`{code}`"


def format_pipe_table(rows: Sequence[Sequence[str]]) -> str:
    """`rows` as a table whose first row is the header. Each cell is put on one line."""
    width = max(map(len, rows), default=0)
    if not width:
        return ""
    header, *body = [[" ".join(cell.split()).replace("|", "\\|") for cell in row] for row in rows]
    header += [""] * (width - len(header))
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * width, *body])


def format_list_item(marker: str, content: str) -> str:
    """`content` after `marker`, with its continuation lines indented."""
    first, *rest = content.split("\n")
    indent = " " * (len(marker) + 1)
    return "\n".join([f"{marker} {first}".rstrip(), *(line and indent + line for line in rest)])


def format_item_label(number: int, list_type: str) -> str:
    """`list_type` is a value of the `type` attribute of `<ol>`."""
    label = ""
    if list_type in ("i", "I") and 0 < number < 4000:
        for numeral, value in _ROMAN_NUMERALS.items():
            count, number = divmod(number, value)
            label += numeral * count
    elif list_type in ("a", "A") and number > 0:
        while number:
            number, index = divmod(number - 1, 26)
            label = ascii_lowercase[index] + label
    return (label.upper() if list_type.isupper() else label) or str(number)


def join_blocks(*parts: str) -> str:
    return "\n\n".join(filter(None, parts))


def prepend_label(label: str, markdown: str) -> str:
    starts_with_block = markdown.startswith(("```", "- ", "1. ", "| ", "#"))
    return f"{label}\n\n{markdown}" if starts_with_block else f"{label} {markdown}".rstrip()


def escape_block_syntax(text: str) -> str:
    """Keep a line of prose from being parsed as a heading or a fence."""
    return re.sub(r"^(?=#+ |```|~~~|[-=]+$)", r"\\", text, flags=re.MULTILINE)
