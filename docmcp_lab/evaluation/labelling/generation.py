"""Labelled queries written by an LLM, without those that merely copy their page."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import islice
from typing import NamedTuple

from docmcp_lab.core.errors import InputError, ModelError
from docmcp_lab.core.validation import validate_choice, validate_range
from docmcp_lab.evaluation.labelling.author import Author, Draft, concurrently
from docmcp_lab.evaluation.labelling.drafts import (
    ANSWERS,
    REWORDED,
    SyntheticQuerySet,
    account,
    check_count,
    query_id,
    spread,
)
from docmcp_lab.evaluation.overlap import IdfWeights
from docmcp_lab.evaluation.queries.query_set import Label, LabelledQuery
from docmcp_lab.retrieval.engine import Engine, Sets
from docmcp_lab.retrieval.index.corpus import Chunk, Corpus
from docmcp_lab.retrieval.models.endpoint import Endpoint
from docmcp_lab.retrieval.stages.retrievers.bm25 import bm25

# Above this, the shared words alone are enough to single out one page of the corpus.
MAX_OVERLAP = 1.0
MIN_PASSAGE = 80
# Dropped questions are made up for by further rounds, with at most this many passages for each query.
PASSAGES_PER_QUERY = 3


class _Checked(NamedTuple):
    draft: Draft
    fault: str = ""
    reworded: bool = False


def generate_queries(
    engine: Engine,
    n: int,
    endpoint: Endpoint,
    *,
    generator: str = "builtin",
    max_overlap: float = MAX_OVERLAP,
    sets: Sets = None,
    seed: int = 0,
) -> SyntheticQuerySet:
    """Up to `n` queries. One whose IDF overlap exceeds `max_overlap` is reworded, or else dropped."""
    check_count(n)
    validate_choice("generator", generator, "builtin", "ragas")
    validate_range("max_overlap", max_overlap, 0, float("inf"))
    endpoint.get_client_options()
    author, corpus = Author(endpoint, engine.cache), engine.retriever(bm25(), sets).corpus
    write = _writer(generator, author, corpus)
    rarity = IdfWeights((f"{page.title}\n{page.markdown}" for page in corpus.pages), corpus.language)
    check = partial(_check, author, corpus, rarity, max_overlap)
    passages = islice(_passages(corpus, seed), n * PASSAGES_PER_QUERY)
    queries: dict[str, LabelledQuery] = {}
    dropped: Counter[str] = Counter()
    while batch := list(islice(passages, n - len(queries))):
        drafts = [draft for draft in write(batch) if draft.question.strip()]
        dropped += Counter({"passages with nothing to ask": len(batch) - len(drafts)})
        for draft, fault, reworded in concurrently(check, drafts, "Checking"):
            if fault or draft.question.casefold() in queries:
                dropped[fault or "repeated questions"] += 1
            elif len(queries) < n:
                queries[draft.question.casefold()] = _labelled(draft, (REWORDED,) * reworded)
    if not queries and dropped:
        raise ModelError(
            f"{endpoint.model} wrote no usable question ({account(dropped)}). Use another model."
        )
    if not queries:
        raise InputError(f"No passage has {MIN_PASSAGE} characters to ask about. Add fuller documentation.")
    return SyntheticQuerySet(queries.values(), dropped)


def _writer(generator: str, author: Author, corpus: Corpus) -> Callable[[Sequence[Chunk]], list[Draft]]:
    if generator == "builtin":
        return lambda passages: concurrently(author.write, passages, "Writing")
    from docmcp_lab.evaluation.labelling.ragas_writer import write_with_ragas

    return partial(write_with_ragas, author, corpus)


def _passages(corpus: Corpus, seed: int) -> Iterator[Chunk]:
    allowed = corpus.snapshot.get_filter_mask()
    for index in spread(range(len(corpus.chunks)), corpus.page_of_chunk.tolist().__getitem__, seed):
        chunk = corpus.chunks[index]
        if len(chunk.body) >= MIN_PASSAGE and (allowed is None or allowed[chunk.page]):
            yield chunk


def _check(author: Author, corpus: Corpus, rarity: IdfWeights, max_overlap: float, draft: Draft) -> _Checked:
    pages = [corpus.pages[passage.page] for passage in draft.passages]
    text = "\n".join(f"{page.title}\n{page.markdown}" for page in pages)
    question = " ".join(draft.question.split())
    if copy := rarity.compute_overlap(question, text) > max_overlap:
        question = " ".join(author.reword(question, rarity.find_shared_words(question, text)).split())
        if not question or rarity.compute_overlap(question, text) > max_overlap:
            return _Checked(draft, "copies of their page")
    return _Checked(draft._replace(question=question), reworded=copy)


def _labelled(draft: Draft, tags: tuple[str, ...]) -> LabelledQuery:
    quote = draft.quote.strip()
    labels = {
        passage.page_id: Label(passage.page_id, ANSWERS, "model", quote if quote in passage.markdown else "")
        for passage in draft.passages
    }
    return LabelledQuery(
        query_id(draft.question), draft.question, tuple(labels.values()), ("generated", *tags), draft.answer
    )
