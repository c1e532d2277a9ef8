"""A page for an agent to read: whole if it is short, otherwise by section or in parts."""

import re
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import compress, pairwise

from docmcp_lab.core.errors import InputError, NotFoundError, suggest_names
from docmcp_lab.core.records import Page
from docmcp_lab.core.text.markdown import LINE, Block, extend_heading_path, parse_blocks, slugify
from docmcp_lab.core.text.tokens import count_tokens, truncate_text

# With its outline, a part stays below the 10,000 tokens at which Claude Code warns.
PART_TOKENS = 7000
OUTLINE_TOKENS = 1500


def format_page_reply(page: Page, *, section: str = "", part: int = 1, anchor: str = "") -> str:
    """`anchor` is from a link. It stands for `section` only if the page is too long to give whole."""
    text = page.markdown
    is_short = not section and part == 1 and count_tokens(text) <= PART_TOKENS
    if is_short and not anchor:
        return text
    blocks = parse_blocks(text)
    headings = [block for block in blocks if block.kind == "heading"]
    if is_short:
        is_known = _locate_section(page, headings, anchor)
        return (
            text if is_known else f"Note: {page.id} has no anchor {truncate_text(anchor, 200)!r}.\n\n{text}"
        )
    section = section or anchor
    start, end = _find_section(page, headings, section) if section else (0, len(text))
    part_bounds = [
        start,
        *_find_part_starts(text, [block for block in blocks if start <= block.start < end]),
        end,
    ]
    count, description = len(part_bounds) - 1, f"this section of {page.id}" if section else page.id
    if not 1 <= part <= count:
        raise InputError(f"There is no part {part} of {description}. Give a part from 1 to {count}.")
    body = text[part_bounds[part - 1] : part_bounds[part]]
    if count == 1:
        return body
    section_argument = f"section={section!r} and " if section else ""
    continuation = f" Call read_doc with {section_argument}part={part + 1} to go on." if part < count else ""
    section_headings = [heading for heading in headings if start <= heading.start < end]
    outline = _format_outline(section_headings, part_bounds) if part == 1 else ""
    return f"{body}\n\n---\nPart {part} of {count} of {description}.{continuation}{outline}"


def _find_section(page: Page, headings: Sequence[Block], name: str) -> tuple[int, int]:
    if span := _locate_section(page, headings, name):
        return span
    hint = suggest_names(name.rpartition(" > ")[2][:200], (heading.title for heading in headings[:2000]))
    remedy = _format_outline(headings, [0]) or " It has no headings; give a query instead."
    raise NotFoundError(f"{page.id} has no section {truncate_text(name, 200)!r}.{hint}{remedy}")


def _locate_section(page: Page, headings: Sequence[Block], name: str) -> tuple[int, int] | None:
    """`name` is an anchor, a heading, headings joined by " > ", or a term that opens a paragraph or row."""
    requested = name.strip().lstrip("#").strip()
    paths, heading_path = [], list[Block]()
    for heading in headings:
        heading_path = extend_heading_path(heading_path, heading)
        paths.append(" > ".join(("", page.title, *(parent.title for parent in heading_path))).casefold())
    last = requested.rpartition(" > ")[2]
    for matches in (
        (heading.anchor == requested for heading in headings),
        (path.endswith(f" > {requested.casefold()}") for path in paths),
        (slugify(heading.title) == slugify(last) != "" for heading in headings),
    ):
        if heading_match := next(compress(headings, matches), None):
            return _get_heading_span(page, headings, heading_match)
    term = re.escape(last[:200])
    patterns = (
        rf"""^.*(?:<\w+ [^<>]*?(?:id|name)=["']{term}["']|\{{#{term}\}}).*|^\({term}\)=$""",
        rf"^(?:#+ .*|(?:[ >|*+-]*(?:<a [^<>]*>)?[`*]+|[ >]*[|*+-] +)){term}(?![\w-]).*",
    )
    match = next(
        filter(
            None, (re.search(pattern, page.markdown, re.MULTILINE | re.IGNORECASE) for pattern in patterns)
        ),
        None,
    )
    if not match or not last:
        return None
    following = next((heading for heading in headings if heading.start >= match.start()), None)
    if following and not page.markdown[match.end() : following.start].strip():
        return _get_heading_span(page, headings, following)
    return match.start(), following.start if following else len(page.markdown)


def _get_heading_span(page: Page, headings: Sequence[Block], heading: Block) -> tuple[int, int]:
    later_starts = (
        other.start for other in headings if other.start > heading.start and other.level <= heading.level
    )
    return heading.start, next(later_starts, len(page.markdown))


def _find_part_starts(text: str, blocks: Sequence[Block]) -> Iterator[int]:
    """Where each part after the first starts: at a heading if the part before is then half full."""
    token_count, heading = 0, (0, 0)
    for block in blocks:
        for start, end in pairwise(_find_piece_bounds(text, block)):
            if block.kind == "heading" and start == block.start:
                heading = (start, token_count)
            cost = count_tokens(text[start:end])
            if token_count + cost > PART_TOKENS:
                whole_section = (
                    heading[1] >= PART_TOKENS // 2 and token_count - heading[1] + cost <= PART_TOKENS
                )
                cut, before = heading if whole_section else (start, token_count)
                yield cut
                token_count, heading = token_count - before, (0, 0)
            token_count += cost


def _find_piece_bounds(text: str, block: Block) -> Iterator[int]:
    """The bounds of pieces that each fit in a part: the block, or else its lines, or else parts of those."""
    if count_tokens(text[block.start : block.end]) <= PART_TOKENS:
        yield block.start
    else:
        for line in LINE.finditer(text, block.start, block.end):
            yield from range(line.start(), line.end(), PART_TOKENS // 4)
    yield block.end


def _format_outline(headings: Sequence[Block], part_bounds: Sequence[int]) -> str:
    """As many levels of headings as fit, each with its part if there are several."""
    lines: list[str] = []
    levels = sorted({heading.level for heading in headings})
    # The headings on one page of a PDF share an anchor.
    anchor_counts = Counter(heading.anchor for heading in headings)

    def format_line(heading: Block) -> str:
        title = truncate_text(heading.title, 80)
        # The anchor is worth its tokens only where the title would not lead to this heading.
        is_useful = heading.anchor != slugify(title) and anchor_counts[heading.anchor] == 1
        details = [f"#{heading.anchor}"] if is_useful else []
        details += [f"part {bisect_right(part_bounds, heading.start)}"] if len(part_bounds) > 2 else []
        return f"{'  ' * levels.index(heading.level)}- {title}" + (
            f" ({', '.join(details)})" if details else ""
        )

    for deepest in levels:
        deeper_lines = [format_line(item) for item in headings if item.level <= deepest]
        cost = count_tokens("\n".join(deeper_lines))
        if cost > OUTLINE_TOKENS and len(lines) > 3:
            break
        # Too many even at the first useful level: an even sample still shows where things are.
        step = cost // OUTLINE_TOKENS + 1
        lines = [*deeper_lines[::step], *([f"(one heading in {step} is shown)"] if step > 1 else [])]
    return "\nOutline; give a heading or its anchor as section:\n" + "\n".join(lines) if lines else ""
