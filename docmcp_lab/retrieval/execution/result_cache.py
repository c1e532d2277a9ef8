"""Stage results of query sets in the lab's cache, so that pipelines share their common stages."""

import json
from collections.abc import Sequence
from itertools import accumulate, pairwise

import numpy as np

from docmcp_lab.core.hashing import compute_digest
from docmcp_lab.core.version import __version__
from docmcp_lab.retrieval.contracts import ScoredChunks, StageResult
from docmcp_lab.retrieval.index.corpus import Corpus
from docmcp_lab.retrieval.query import Query
from docmcp_lab.retrieval.ranking import Ranking

_RESULT_FORMAT = 4


class ResultCache:
    """The results of the pipeline with `pipeline_key` on `corpus`."""

    def __init__(self, corpus: Corpus, pipeline_key: str) -> None:
        self._corpus = corpus
        self._prefix = compute_digest(__version__, _RESULT_FORMAT, corpus.snapshot.name, pipeline_key)

    def load(self, queries: Sequence[Query]) -> list[StageResult | None]:
        keys = list(map(self._get_key, queries))
        entries = self._corpus.cache.get(keys)
        return [_deserialize(entries[key]) if key in entries else None for key in keys]

    def save(self, queries: Sequence[Query], results: Sequence[StageResult]) -> None:
        entries = dict(zip(map(self._get_key, queries), map(_serialize, results), strict=True))
        self._corpus.cache.put(entries, self._corpus.snapshot.name)

    def _get_key(self, query: Query) -> str:
        return f"{self._prefix}:{query.text!r}{query.phrasings}{query.filters}"


def _serialize(result: StageResult) -> bytes:
    """A line of JSON with each array's length, the weights and the features, then the arrays as float64."""
    arrays = [*result.ranking, *(array for signal in result.passages for array in signal[:2])]
    header = json.dumps(
        [list(map(len, arrays)), [signal.weight for signal in result.passages], dict(result.features)],
        default=float,
    )
    return f"{header}\n".encode() + np.concatenate(arrays, dtype=np.float64).tobytes()


def _deserialize(entry: bytes) -> StageResult:
    header, _, data = entry.partition(b"\n")
    lengths, weights, features = json.loads(header)
    values, offsets = np.frombuffer(data, np.float64), accumulate(lengths, initial=0)
    pages, scores, chunks, *signals = (values[start:end] for start, end in pairwise(offsets))
    passages = map(
        ScoredChunks, (array.astype(np.intp) for array in signals[::2]), signals[1::2], weights, strict=True
    )
    return StageResult(
        Ranking(pages.astype(np.intp), scores, chunks.astype(np.intp)), tuple(passages), features
    )
