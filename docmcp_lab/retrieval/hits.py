"""Search results, and the reply that an agent receives for them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import accumulate, groupby

from docmcp_lab.core.text.tokens import convert_tokens_to_bytes, truncate_text
from docmcp_lab.retrieval.contracts import StageResult
from docmcp_lab.retrieval.passages.layout import MORE_PAGES, format_heading_path, format_page_label
from docmcp_lab.retrieval.passages.selection import Passage, select_passages
from docmcp_lab.retrieval.query import SearchContext
from docmcp_lab.retrieval.retriever import Retriever
from docmcp_lab.retrieval.stages.rerankers.confidence import estimate_confidence

WEAK_MATCH = "Nothing matches this query well; the documentation may not cover it."
_MAX_NOTE_CHARACTERS = 400
_MAX_UNKNOWN_WORDS = 4


@dataclass(frozen=True, slots=True)
class Hit:
    """A page with its selected `passages`, best first. `headings`, `snippet` and `anchor` are the best one's.

    `url` is the page's, and `link` leads to the best passage.
    """

    page_id: str
    title: str
    url: str
    headings: tuple[str, ...]
    snippet: str = field(repr=False)
    score: float
    anchor: str = field(default="", repr=False)
    version: str = field(default="", repr=False)
    passages: tuple[Passage, ...] = field(default=(), repr=False, compare=False)

    @property
    def link(self) -> str:
        if self.url and self.anchor.startswith("page="):  # A PDF's own URL names its section's first page.
            return f"{self.url.partition('#')[0]}#{self.anchor}"
        accepts_anchor = "://" in self.url and "#" not in self.url
        return f"{self.url}#{self.anchor}" if self.anchor and accepts_anchor else self.url

    def group_passages(self) -> list[tuple[str, str]]:
        """The heading path and text of each section that has passages, in document order."""
        passages = sorted(self.passages, key=lambda passage: passage.start)
        sections = [
            (headings, "\n".join(passage.text for passage in section))
            for headings, section in groupby(passages, lambda passage: passage.headings)
        ]
        paths = [headings for headings, _ in sections]
        return [
            (format_heading_path(headings, *paths[:index]), text)
            for index, (headings, text) in enumerate(sections)
        ]

    def format_passages(self) -> str:
        return "\n".join(f"### {path}\n{text}" if path else text for path, text in self.group_passages())

    def to_markdown(self) -> str:
        """The page's part of a reply."""
        header, text = f"## {format_page_label(self.page_id, self.title)}", self.format_passages()
        has_headings = self.passages and min(self.passages, key=lambda passage: passage.start).headings
        return f"{header} > {text.removeprefix('### ')}" if has_headings else f"{header}\n{text}"

    def _repr_html_(self) -> str:
        from docmcp_lab.retrieval.passages.rendering import render_hit

        return render_hit(self.title, self.link, self.page_id, self.score, self.group_passages())


class Hits(list[Hit]):
    """Hits, best first. `confidence` is None unless the pipeline has an embedding model or estimates one.

    `unknown_words` are the query's words that no searched page contains.
    """

    def __init__(self, result: StageResult, unknown_words: Sequence[str], max_tokens: int | None) -> None:
        super().__init__()
        self.confidence = result.features.get("confidence")
        self.fallbacks = result.notes
        self.weak = result.is_weak
        self.unknown_words = tuple(unknown_words)
        self.max_tokens = max_tokens
        self.outdated_page_ids: tuple[str, ...] = ()

    @property
    def notes(self) -> tuple[str, ...]:
        """What a reader must know before trusting these hits."""
        notes = [*self.fallbacks, *([WEAK_MATCH] if self.weak else [])]
        if self.outdated_page_ids:
            notes.append(f"Deprecated or legacy: {', '.join(self.outdated_page_ids)}.")
        if words := self.unknown_words[:_MAX_UNKNOWN_WORDS]:
            notes.append(f"Nowhere in the documentation: {', '.join(words)}.")
        return tuple(notes)

    def to_markdown(self) -> str:
        """The reply of `search_docs`: notes, passages by page, the further pages that fit, and versions."""
        parts = [*_format_notes(self.notes), *(hit.to_markdown() for hit in self if hit.passages)]
        versions = {hit.page_id.partition("/")[0]: hit.version for hit in self}
        footer = _format_versions(versions)
        labels = [format_page_label(hit.page_id, hit.title) for hit in self if not hit.passages]
        if self.max_tokens is not None:
            size = len("\n\n".join((*parts, MORE_PAGES, *footer)).encode())
            sizes = accumulate((len(label.encode()) + 3 for label in labels), initial=size)
            labels = labels[
                : max(0, sum(size <= convert_tokens_to_bytes(self.max_tokens) for size in sizes) - 1)
            ]
        listing = ["\n- ".join((MORE_PAGES, *labels))] if labels else []
        return "\n\n".join((*parts, *listing, *footer))

    def _repr_html_(self) -> str:
        from docmcp_lab.retrieval.passages.rendering import render_hit_list

        return render_hit_list(self.notes, (hit._repr_html_() for hit in self))


def build_hits(
    retriever: Retriever,
    context: SearchContext,
    result: StageResult,
    limit: int,
    max_tokens: int | None = None,
) -> Hits:
    """The best `limit` pages of `result`. Their reply, `to_markdown()`, fits in `max_tokens`."""
    snapshot, analyzed = retriever.corpus.snapshot, retriever.analyzer(context)
    if "confidence" not in result.features:
        features = estimate_confidence(context.query.text, analyzed, result.features)
        result = result._replace(features={**result.features, **features})
    hits = Hits(result, analyzed.unknown_words, max_tokens)
    pages = result.ranking.pages[:limit].tolist()
    page_ids = [snapshot.ids[page] for page in pages]
    if not (context.query.filters.include_deprioritized or context.query.filters.page_id):
        hits.outdated_page_ids = tuple(snapshot.ids[page] for page in pages if snapshot.deprioritized[page])
    set_names = [page_id.partition("/")[0] for page_id in page_ids]
    versions = {name: snapshot.about[name].version for name in set_names}
    max_bytes = None
    if max_tokens is not None:
        frame = "\n\n".join((*_format_notes(hits.notes), MORE_PAGES, *_format_versions(versions), ""))
        max_bytes = convert_tokens_to_bytes(max_tokens) - len(frame.encode())
    passages_by_page = select_passages(result, retriever.corpus, context.query, limit, max_bytes)
    for page, page_id, name, score in zip(
        pages, page_ids, set_names, result.ranking.scores.tolist(), strict=False
    ):
        passages = tuple(passages_by_page.get(page, ()))
        best = passages[0] if passages else Passage("", (), 0.0)
        title, url = snapshot.titles[page], snapshot.urls[page]
        hits.append(
            Hit(page_id, title, url, best.headings, best.text, score, best.anchor, versions[name], passages)
        )
    return hits


def _format_notes(notes: Sequence[str]) -> list[str]:
    return [f"Note: {truncate_text(note, _MAX_NOTE_CHARACTERS)}" for note in notes]


def _format_versions(versions: dict[str, str]) -> list[str]:
    labels = [f"{name} {version}" for name, version in versions.items() if version]
    return [f"Version: {', '.join(labels)}."] if labels else []
