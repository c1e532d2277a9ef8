"""Finds boilerplate that has no identifying markup, from its repetition across a site's pages.

A block's *slot* is its class and the chain of tags that leads to it. A slot belongs to the template when, on
most pages, it holds almost only links and text that other pages have in the same slot.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from heapq import nsmallest
from itertools import takewhile

from selectolax.lexbor import LexborNode

from docmcp_lab.core.hashing import compute_digest
from docmcp_lab.sources.html.document import MAX_DEPTH
from docmcp_lab.sources.html.nodes import (
    CODE_BLOCKS,
    HEADING_TAGS,
    detach_node,
    get_children,
    get_link_density,
    iterate_ancestors,
)

SAMPLE_SIZE = 24
MIN_PAGES = 3
_MAX_LEVELS = 8
_PROSE_TAGS = HEADING_TAGS | {"p", "ul", "ol", "dl", "table", "blockquote", "details", "figure"}
_LEAF_TAGS = (_PROSE_TAGS - {"table"}) | {"a", "span"}
_INLINE_TAGS = frozenset({"a", "b", "br", "code", "em", "i", "span", "strong", "wbr"})


def sample_documents(paths: Iterable[str]) -> list[str]:
    """The pages to learn from. Chosen by path, so an edit never changes the choice and a new page rarely."""
    return nsmallest(SAMPLE_SIZE, paths, key=compute_digest)


@dataclass(frozen=True)
class Template:
    """For each slot of boilerplate, the text segments that repeat in it."""

    repeated: Mapping[str, frozenset[str]] = field(default_factory=dict)

    @classmethod
    def learn(cls, roots: list[LexborNode]) -> Template:
        # Copies of one page repeat everything, so they count once.
        roots = list({root.text(): root for root in roots}.values())
        levels = [list(_iterate_levels(root, lambda slot: True)) for root in roots]
        page_counts = Counter(slot for page in levels for slot in {level.slot for level in page})

        def get_min_pages(slot: str) -> float:
            # Counted among the pages of the same layout, as one site may join several generators' output.
            return max(MIN_PAGES, 0.6 * page_counts[slot.rpartition(">")[0]], len(roots) / 5)

        counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
        for page in levels:
            segments: defaultdict[str, set[str]] = defaultdict(set)
            for slot, block in (pair for level in page for pair in level.blocks):
                segments[slot].update(_get_text_segments(block))
            for slot, slot_segments in segments.items():
                counts[slot].update(slot_segments)
        repeated = {}
        for slot, count in counts.items():
            min_pages = get_min_pages(slot)
            repeated[slot] = frozenset(segment for segment, pages in count.items() if pages >= min_pages)
        candidate = cls({slot: segments for slot, segments in repeated.items() if segments})
        votes: Counter[str] = Counter()
        objections: Counter[str] = Counter()
        for page in levels:
            matched_slots = {slot for level in page for slot, _ in candidate._find_matches(level)}
            votes.update(matched_slots)
            objections.update(candidate._find_overridden_slots(page) - matched_slots)

        def is_boilerplate(slot: str) -> bool:
            # Outside a main landmark, a few pages, such as the home page, may have a footer of their own.
            max_objections = votes[slot] // 5 if slot.startswith("body") else 0
            return votes[slot] >= get_min_pages(slot) and objections[slot] <= max_objections

        return cls({slot: repeated[slot] for slot in votes if is_boilerplate(slot)})

    def remove_from(self, root: LexborNode) -> None:
        if not self.repeated:
            return

        def leads_to_boilerplate(slot: str) -> bool:
            return any(learned_slot.startswith(f"{slot}>") for learned_slot in self.repeated)

        for level in list(_iterate_levels(root, leads_to_boilerplate)):
            for _, block in self._find_matches(level):
                detach_node(block)

    def _find_overridden_slots(self, page: list[_Level]) -> set[str]:
        """The slots in which `page` has prose of its own. They are fields, with a frequent value."""
        return {
            slot
            for level in page
            for slot, block in level.blocks
            if slot in self.repeated
            and "." in slot.rpartition(">")[2]
            and self.repeated[slot].isdisjoint(_get_text_segments(block))
            and get_link_density(block) < 0.5
        }

    def _find_matches(self, level: _Level) -> list[tuple[str, LexborNode]]:
        def is_match(index: int) -> bool:
            slot, block = level.blocks[index]
            return slot in self.repeated and not level.is_content(index) and self._is_repeated(slot, block)

        indexes = range(len(level.blocks))
        if level.has_prose:
            # A sentence that many pages share is still content when it is surrounded by other content.
            matching_indexes = {*takewhile(is_match, indexes), *takewhile(is_match, reversed(indexes))}
        else:
            matching_indexes = set(filter(is_match, indexes))
        if not matching_indexes:
            return []
        # What lies between the page's title and its prose is content, unless it is mostly links.
        prose_indexes = (
            index for index in reversed(indexes) if index not in matching_indexes and level.is_prose(index)
        )
        content_indexes = range(level.after_title, next(prose_indexes, 0))
        return [
            level.blocks[index]
            for index in matching_indexes
            if index not in content_indexes or get_link_density(level.blocks[index][1]) >= 0.5
        ]

    def _is_repeated(self, slot: str, block: LexborNode) -> bool:
        if block.css_first(f"{CODE_BLOCKS}, .admonition"):
            return False
        repeated, segments = self.repeated[slot], _get_text_segments(block)
        titles = block.css("h1")
        # A site's name in an h1 comes without prose. A page's title may repeat, as in several versions.
        has_unique_title = any(not repeated.issuperset(_get_text_segments(title)) for title in titles)
        if has_unique_title or len(block.css("h1 ~ p")) > 1:
            return False
        unique_length = sum(len(segment) for segment in segments if segment not in repeated)
        linked = (segment for link in block.css("a[href]") for segment in _get_text_segments(link))
        linked_length = sum(len(segment) for segment in linked if segment not in repeated)
        total_length = sum(map(len, segments))
        return unique_length < total_length and unique_length - linked_length <= 0.15 * total_length


@dataclass(frozen=True)
class _Level:
    """The children of one container that hold text, each with its slot.

    `after_title` is the index of the first block that follows the page's title.
    """

    slot: str
    blocks: list[tuple[str, LexborNode]]
    has_prose: bool
    after_title: int

    def is_prose(self, index: int) -> bool:
        _, block = self.blocks[index]
        return block.css_first("p, dl, table") is not None and get_link_density(block) < 0.5

    def is_content(self, index: int) -> bool:
        slot, block = self.blocks[index]
        if block.tag in _PROSE_TAGS and not self.slot.startswith("body"):
            return True
        if block.tag in HEADING_TAGS or (index and self.blocks[index - 1][1].tag in HEADING_TAGS):
            return True
        # One of a run of like sections, such as "See also".
        neighbours = self.blocks[max(index - 1, 0) : index] + self.blocks[index + 1 : index + 2]
        in_run = "." in slot.rpartition(">")[2] and any(other == slot for other, _ in neighbours)
        return (in_run or block.tag == "section") and block.css_first("h2, h3") is not None


def _iterate_levels(root: LexborNode, should_enter: Callable[[str], bool]) -> Iterator[_Level]:
    title_path = _get_title_path(root)
    pending = [(root.tag or "", root, False)]
    while pending:
        slot, node, follows_title = pending.pop()
        if not should_enter(slot):
            continue
        blocks = [
            (f"{slot}>{_get_slot_name(child)}", child) for child in get_children(node) if child.first_child
        ]
        has_prose = any(block.tag in HEADING_TAGS or block.tag == "p" for _, block in blocks)
        title_indexes = (index for index, (_, block) in enumerate(blocks) if block.mem_id in title_path)
        after_title = 0 if follows_title else next(title_indexes, len(blocks)) + 1
        yield _Level(slot, blocks, has_prose, after_title)
        if slot.count(">") < _MAX_LEVELS:
            pending += [
                (f"{slot}>{block.tag}", block, index >= after_title)
                for index, (_, block) in enumerate(blocks)
                if _is_wrapper(block, among_prose=has_prose)
            ]


def _get_title_path(root: LexborNode) -> set[int]:
    """The `mem_id` of the last h1 and of its ancestors. An earlier h1 may be the site's name."""
    titles = root.css("h1")
    return {node.mem_id for title in titles[-1:] for node in (title, *iterate_ancestors(title, MAX_DEPTH))}


def _is_wrapper(block: LexborNode, *, among_prose: bool) -> bool:
    """A table, or a block among paragraphs, is part of the layout only if the page's title is inside it."""
    # A line of inline elements, such as a signature, is kept or removed as a whole.
    if block.tag in _LEAF_TAGS or all(child.tag in _INLINE_TAGS for child in block.iter()):
        return False
    return block.css_first("h1") is not None if among_prose or block.tag == "table" else True


def _get_slot_name(node: LexborNode) -> str:
    classes = node.attrs.sget("class").replace(">", " ").split()
    return f"{node.tag}.{classes[0]}" if classes else node.tag or ""


def _get_text_segments(node: LexborNode) -> list[str]:
    return [segment for segment in node.text(separator="\0", strip=True).split("\0") if segment]
