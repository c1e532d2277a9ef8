"""Groups blocks into tabs.

Pages read from HTML, MDX or reStructuredText hold their tabs as panels under bold labels, with nothing to
mark the last panel's end. Such a run becomes tabs again only where every panel has code.
"""

import re
from collections.abc import Sequence
from html import escape
from itertools import takewhile
from typing import Literal, NamedTuple

MAX_PANEL_BLOCKS = 12

# Short, and neither a sentence nor a numbered step.
_TAB_LABEL = re.compile(r"(?!(?:\w+ )?\d+[.:)]|step )(?:\S+ ){0,3}\S+(?<![.:?!])", re.IGNORECASE)


class Block(NamedTuple):
    kind: Literal["text", "heading", "code", "label", "tab"]
    html: str
    label: str = ""


_Panel = tuple[str, Sequence[Block]]


def render_blocks(blocks: Sequence[Block]) -> str:
    parts, position = [], 0
    while position < len(blocks):
        block = blocks[position]
        panels, end = (
            _collect_labelled_panels(blocks, position)
            if block.kind == "label"
            else _collect_titled_panels(blocks, position)
        )
        if len(panels) > 1 or block.kind == "tab":
            parts += ['<div class="tabs">', *map(_render_panel, panels), "</div>"]
            position = end
        else:
            has_title = block.kind == "code" and block.label
            parts.append(
                f'<p class="file">{escape(block.label)}</p>{block.html}' if has_title else block.html
            )
            position += 1
    return "".join(parts)


def _render_panel(panel: _Panel) -> str:
    label, blocks = panel
    return f'<div data-tab="{escape(label)}">{render_blocks(blocks) if blocks[1:] else blocks[0].html}</div>'


def _collect_titled_panels(blocks: Sequence[Block], position: int) -> tuple[list[_Panel], int]:
    """Return consecutive declared tabs or titled fences as panels, and the index after them."""
    end = position
    while end < len(blocks) and blocks[end].label and blocks[end].kind == blocks[position].kind:
        end += 1
    return [(block.label, [block]) for block in blocks[position:end]], end


def _collect_labelled_panels(blocks: Sequence[Block], position: int) -> tuple[list[_Panel], int]:
    panels: dict[str, Sequence[Block]] = {}
    while (
        position < len(blocks) and _is_panel_label(blocks[position]) and blocks[position].label not in panels
    ):
        following = blocks[position + 1 : position + 1 + MAX_PANEL_BLOCKS]
        body = list(takewhile(lambda block: block.kind in ("text", "code"), following))
        if not any(block.kind == "code" for block in body):
            break
        panels[blocks[position].label] = body
        position += 1 + len(body)
    if len(panels) > 1:
        # End the last panel after as many code blocks, and trailing text blocks, as the previous one has.
        (_, previous), (label, last) = list(panels.items())[-2:]
        previous_code, code = (_find_code_positions(body) for body in (previous, last))
        last_code_position = code[: len(previous_code)][-1]
        panels[label] = last[: last_code_position + len(previous) - previous_code[-1]]
        position -= len(last) - len(panels[label])
    return list(panels.items()), position


def _is_panel_label(block: Block) -> bool:
    return block.kind == "label" and len(block.label) <= 40 and bool(_TAB_LABEL.fullmatch(block.label))


def _find_code_positions(blocks: Sequence[Block]) -> list[int]:
    return [index for index, block in enumerate(blocks) if block.kind == "code"]
