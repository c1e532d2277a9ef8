"""Fine-tuning the embedding model on a corpus's own headings, and on labelled queries if there are any."""

import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from docmcp_lab.core.errors import InputError, ModelError
from docmcp_lab.core.progress import track_progress
from docmcp_lab.core.storage.files import create_directory_atomically
from docmcp_lab.core.validation import validate_range
from docmcp_lab.evaluation.held_out import get_held_out_engine
from docmcp_lab.evaluation.queries.groups import group_by_page
from docmcp_lab.evaluation.queries.qrels import resolve_qrels
from docmcp_lab.evaluation.queries.query_set import QuerySet
from docmcp_lab.evaluation.tuning.folds import assign_folds
from docmcp_lab.retrieval.defaults import default_pipeline
from docmcp_lab.retrieval.engine import Engine
from docmcp_lab.retrieval.index.corpus import Corpus
from docmcp_lab.retrieval.models.prompts import get_model_prompts
from docmcp_lab.retrieval.models.runtimes.pytorch import load_torch_model
from docmcp_lab.retrieval.passages.matching import find_best_chunks
from docmcp_lab.retrieval.pipeline import Pipeline
from docmcp_lab.retrieval.query import Query, SearchContext
from docmcp_lab.retrieval.retriever import Retriever
from docmcp_lab.retrieval.search_engine import Sets
from docmcp_lab.retrieval.stages.retrievers.dense import dense

_HELD_OUT_FOLDS = 2
_BATCH_SIZE = 32
_TRAINING_TOKENS = 256
_MIN_SECTION_CHARACTERS = 80
_LEARNING_RATE = 2e-5


class TrainingPair(NamedTuple):
    query: str
    passage: str
    page: int


@dataclass(frozen=True, repr=False)
class FineTuned:
    """`model` is the new model's directory. Evaluate it only on `held_out`, which was not trained on."""

    model: str
    held_out: QuerySet
    pairs: int

    @property
    def pipeline(self) -> Pipeline:
        """The default pipeline with the new model."""
        return default_pipeline(model=self.model)

    def __repr__(self) -> str:
        return (
            f"Trained {self.model} on {self.pairs:,} pairs, holding out {len(self.held_out):,} queries. "
            "Compare its pipeline with the default on queries that it has not seen."
        )


def fine_tune(
    engine: Engine,
    output_directory: Path,
    queries: QuerySet | None = None,
    *,
    sets: Sets = None,
    model: str = "",
    sections: int = 1000,
    epochs: int = 1,
    seed: int = 0,
) -> FineTuned:
    """Train on up to `sections` heading and section pairs, and on three fifths of `queries`."""
    validate_range("sections", sections, 0, 10_000_000)
    validate_range("epochs", epochs, 1, 100)
    if (output_directory := output_directory.expanduser().resolve()).exists():
        raise InputError(f"{output_directory} exists already. Give a new directory for the model.")
    engine = get_held_out_engine(engine, queries or (), sets)
    retriever, rng = engine.get_retriever(dense(model=model), sets), random.Random(seed)
    labelled, held_out = (
        _build_labelled_pairs(engine, retriever, queries, sets, seed) if queries else ([], QuerySet(()))
    )
    pairs = labelled + _sample_section_pairs(retriever.corpus, int(sections), rng)
    if len({pair.page for pair in pairs}) < 2:
        raise InputError(
            "There is too little to train on. It takes sections or labels of at least two pages."
        )
    assert retriever.pipeline.traits.model
    name, revision = retriever.pipeline.traits.model.name, retriever.pipeline.traits.model.revision
    device = "cuda" if engine.models.has_cuda() else "cpu"
    encoder = load_torch_model(
        "embedding", name, engine.models.resolver.get_source_directory(name, revision), device
    )
    # Save the prompts with the model, since they may have been derived from its old name.
    encoder.prompts |= get_model_prompts(encoder, name)
    epoch_pairs = [rng.sample(pairs, len(pairs)) for _ in range(int(epochs))]
    _train_model(encoder, [batch for shuffled in epoch_pairs for batch in _build_batches(shuffled)], seed)
    with create_directory_atomically(output_directory) as temporary_path:
        encoder.save(str(temporary_path), create_model_card=False)
    return FineTuned(str(output_directory), held_out, len(pairs))


def _build_labelled_pairs(
    engine: Engine, retriever: Retriever, queries: QuerySet, sets: Sets, seed: int
) -> tuple[list[TrainingPair], QuerySet]:
    """Pair each training query with the nearest chunk of each relevant page. Also return the test queries."""
    corpus, qrels = retriever.corpus, resolve_qrels(queries, engine.store, sets)
    labels = qrels.get_grades_by_index(corpus.snapshot)
    pairs, held_out = [], []
    for query, grades, fold in zip(
        qrels.queries, labels, assign_folds(group_by_page(labels), seed), strict=True
    ):
        if fold < _HELD_OUT_FOLDS:
            held_out.append(query)
            continue
        allowed = np.isin(range(len(corpus.pages)), [page for page in grades if grades[page] > 0])
        ranking = retriever.rank(SearchContext(Query(query.text), allowed)).ranking
        chunks = (corpus.chunks[chunk] for chunk in find_best_chunks(corpus, query.text, ranking))
        pairs += [TrainingPair(query.text, chunk.text, chunk.page) for chunk in chunks]
    return pairs, QuerySet(held_out)


def _sample_section_pairs(corpus: Corpus, count: int, rng: random.Random) -> list[TrainingPair]:
    """Use a chunk's title and last heading as the query, and its body as the passage."""
    chunks = (corpus.chunks[index] for index in rng.sample(range(len(corpus.chunks)), len(corpus.chunks)))
    usable = (chunk for chunk in chunks if len(chunk.body) >= _MIN_SECTION_CHARACTERS)
    return [
        TrainingPair(" ".join((chunk.title, *chunk.headings[-1:])), chunk.body, chunk.page)
        for chunk in islice(usable, count)
    ]


def _build_batches(pairs: Sequence[TrainingPair]) -> Iterator[list[TrainingPair]]:
    """The loss uses in-batch negatives, so no batch may contain a page or a query twice."""
    open_batches: list[tuple[set[str | int], list[TrainingPair]]] = []
    for pair in pairs:
        keys: set[str | int] = {pair.page, pair.query}
        if all(batch_keys & keys for batch_keys, _ in open_batches):
            open_batches.append((set(), []))
        batch_keys, batch = next(entry for entry in open_batches if not entry[0] & keys)
        batch_keys.update(keys)
        batch.append(pair)
        if len(batch) == _BATCH_SIZE:
            open_batches.remove((batch_keys, batch))
            yield batch
    yield from (batch for _, batch in open_batches if len(batch) > 1)


def _train_model(model: Any, batches: list[list[TrainingPair]], seed: int) -> None:
    import torch
    from sentence_transformers.sentence_transformer.losses import MultipleNegativesRankingLoss
    from sentence_transformers.util import batch_to_device
    from transformers import get_linear_schedule_with_warmup

    def tokenize_texts(texts: list[str], role: str) -> Any:
        tokens = model.preprocess(texts, prompt=model.prompts[role] or None, task=role)
        return batch_to_device(tokens, model.device)

    on_gpu = model.device.type == "cuda"
    has_bf16 = (
        torch.cuda.is_bf16_supported(including_emulation=False)
        if on_gpu
        else torch.cpu.get_capabilities().get("avx512_bf16")
    )
    torch.manual_seed(seed)
    loss = MultipleNegativesRankingLoss(model)
    optimizer = torch.optim.AdamW(model.parameters(), _LEARNING_RATE)
    schedule = get_linear_schedule_with_warmup(optimizer, len(batches) // 10, len(batches))
    original_length, model.max_seq_length = model.max_seq_length, min(model.max_seq_length, _TRAINING_TOKENS)
    model.train()
    try:
        for batch in track_progress(batches, "Fine-tuning", unit="batches"):
            query_texts, passages = [pair.query for pair in batch], [pair.passage for pair in batch]
            with torch.autocast(model.device.type, torch.bfloat16, enabled=bool(has_bf16)):
                value = loss(
                    [tokenize_texts(query_texts, "query"), tokenize_texts(passages, "document")], None
                )
            value.backward()
            optimizer.step()
            schedule.step()
            optimizer.zero_grad()
    except torch.OutOfMemoryError:
        raise ModelError(
            "The GPU has too little free memory to train. Free some, or use device='cpu'."
        ) from None
    model.max_seq_length = original_length
