"""Finds the chunks that an embedding model truncates."""

from collections import Counter
from collections.abc import Iterator
from itertools import batched

from docmcp_lab.core.progress import track_progress
from docmcp_lab.retrieval.retriever import Retriever


def find_truncated_chunks(retriever: Retriever) -> Iterator[tuple[str, str]]:
    """Yield the id of each page that has truncated chunks, with a description."""
    model_uses = {
        (step.corpus, model): None
        for step in retriever.walk()
        if (model := step.pipeline.traits.model) and (model.kind, model.runtime) == ("embedding", "compiled")
    }
    for corpus, model in model_uses:
        encoder = corpus.models.load_compiled_encoder(model)
        truncated_counts: Counter[str] = Counter()
        for chunks in batched(track_progress(corpus.chunks, "Tokenizing", unit="chunks"), 1000):
            truncation_flags = encoder.detect_truncation([chunk.text for chunk in chunks])
            truncated_counts.update(
                chunk.page_id
                for chunk, is_truncated in zip(chunks, truncation_flags, strict=True)
                if is_truncated
            )
        for page_id, count in truncated_counts.items():
            yield (
                page_id,
                f"{count} of its chunks are longer than {model.name} reads; a smaller size would fit",
            )
