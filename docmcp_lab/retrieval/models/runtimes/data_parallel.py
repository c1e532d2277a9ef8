"""One embedding model on several GPUs."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from docmcp_lab.core.storage.arrays import Array
from docmcp_lab.retrieval.models.spec import Encoder, TextInput


class DataParallelEncoder:
    """Shards texts round-robin in order of length, so that each replica gets a similar token count."""

    def __init__(self, replicas: Sequence[Encoder]) -> None:
        self._replicas = replicas

    def embed(self, texts: Sequence[str], role: str, prompt: str | None = None) -> Array:
        return self._run_sharded(texts, lambda replica, shard: replica.embed(shard, role, prompt))

    def score(self, pairs: Sequence[tuple[str, str]]) -> Array:
        return self._run_sharded(pairs, lambda replica, shard: replica.score(shard))

    def _run_sharded[T: TextInput](
        self, texts: Sequence[T], run_shard: Callable[[Encoder, list[T]], Array]
    ) -> Array:
        order = np.argsort(list(map(len, texts)))
        shard_count = min(len(self._replicas), len(texts))
        shards = [order[start::shard_count] for start in range(shard_count)]
        with ThreadPoolExecutor(shard_count) as pool:
            results = pool.map(run_shard, self._replicas, ([texts[i] for i in shard] for shard in shards))
            outputs: Array = np.concatenate(list(results))
        return outputs[np.argsort(np.concatenate(shards))]
