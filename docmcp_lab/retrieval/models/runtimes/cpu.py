"""The runtimes for compiled models.

Queries run on ONNX Runtime, which starts quickly and gives a notebook and a server the same vector; an
embedding model uses int8 there if it stays accurate. Documents do too, unless `OpenVinoEncoder` is faster.
"""

import json
import math
import os
import threading
from abc import ABC, abstractmethod
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from docmcp_lab.core import telemetry
from docmcp_lab.core.storage.arrays import Array, open_arrays, release_pages
from docmcp_lab.retrieval.models.spec import TextInput, normalize_vectors

TOKENIZER_FILE, MANIFEST_FILE = "tokenizer.json", "model.json"
# Each graph is NAME.onnx, with its weights in NAME.bin.
FP32, INT8 = "fp32", "int8"
# An int8 graph may take its tokens' rows of this table as an input.
TOKEN_TABLE_DIRECTORY, TOKEN_CODES = "token_table", "token_codes"
MIN_COSINE = 0.998
# With fewer weights per thread, synchronisation costs more than the parallelism saves.
_WEIGHTS_PER_THREAD = 12_000_000
_MAX_SERIAL_TEXTS = 8
type Feed = dict[str, Array]


def are_vectors_close(first: Array, second: Array, min_cosine: float = MIN_COSINE) -> bool:
    return bool((np.vecdot(normalize_vectors(first), normalize_vectors(second)) >= min_cosine).all())


class CompiledEncoder(ABC):
    """Tokenizes texts for a compiled graph, which a subclass runs."""

    def __init__(self, directory: Path) -> None:
        telemetry.disable_telemetry()
        from tokenizers import Tokenizer

        self._manifest = json.loads((directory / MANIFEST_FILE).read_bytes())
        self.prompts: dict[str, str] = self._manifest["prompts"]
        self._tokenizer = Tokenizer.from_file(str(directory / TOKENIZER_FILE))

    def embed(self, texts: Sequence[str], role: str, prompt: str | None = None) -> Array:
        prompt = self.prompts[role] if prompt is None else prompt
        return np.stack(self._run_graph(self.build_feeds([prompt + text for text in texts])))

    def score(self, pairs: Sequence[tuple[str, str]]) -> Array:
        """The prompts are the text before the query and, in a chat template, that before the document."""
        prefix, separator = self.prompts["query"], self.prompts["document"]
        inputs = [
            prefix + query + separator + text if separator else (prefix + query, text)
            for query, text in pairs
        ]
        return np.stack(self._run_graph(self.build_feeds(inputs)))[:, -1]

    def detect_truncation(self, texts: Sequence[str]) -> list[bool]:
        """For each document, whether it exceeds the model's maximum sequence length."""
        encodings = self._tokenizer.encode_batch_fast([self.prompts["document"] + text for text in texts])
        return [bool(encoding.overflowing) for encoding in encodings]

    def build_feeds(self, items: Sequence[TextInput]) -> list[Feed]:
        # Batch encoding starts a thread pool, which costs more than it saves for a few queries.
        if len(items) <= _MAX_SERIAL_TEXTS and isinstance(items[0], str):
            rows = list(map(self._tokenizer.encode, items))
        else:
            rows = self._tokenizer.encode_batch_fast(items)
        names = self._manifest["inputs"]
        return [
            {name: np.array([row.ids if name == "input_ids" else row.type_ids], np.int64) for name in names}
            for row in rows
        ]

    @abstractmethod
    def _run_graph(self, feeds: list[Feed]) -> list[Array]: ...


def create_session(graph_path: Path, thread_count: int = 0) -> Any:
    """A `thread_count` of 0 means one thread per core."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    options.enable_mem_pattern = False  # It plans for one input shape, and texts differ in length.
    if graph_path.stem == INT8:  # The compiler has optimized it, which halves the time to load it.
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = min(thread_count, os.process_cpu_count() or 1)
    # Spinning threads would compete with the rest of the search for the cores.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return onnxruntime.InferenceSession(str(graph_path), options, providers=["CPUExecutionProvider"])


class OnnxEncoder(CompiledEncoder):
    def __init__(self, directory: Path, *, exact: bool = False) -> None:
        super().__init__(directory)
        int8_weight_count = 0 if exact else self._manifest["eight_bit_weights"]
        graph_path = directory / f"{INT8 if int8_weight_count else FP32}.onnx"
        thread_count = math.ceil(int8_weight_count / _WEIGHTS_PER_THREAD)
        self._session = create_session(graph_path, thread_count)
        self._input_names = [item.name for item in self._session.get_inputs()]
        self._token_table = None
        if TOKEN_CODES in self._input_names:
            self._token_table = open_arrays(directory / TOKEN_TABLE_DIRECTORY)[TOKEN_CODES]
        # The cores that one text leaves idle run other texts.
        core_count = os.process_cpu_count() or 1
        self._worker_count = core_count // (thread_count or core_count)

    def _run_graph(self, feeds: list[Feed]) -> list[Array]:
        """Each text runs alone and unpadded, so its output does not depend on the other texts."""
        # Once the main thread has ended, a pool accepts no work.
        if min(len(feeds), self._worker_count) < 2 or not threading.main_thread().is_alive():
            outputs = list(map(self._run_feed, feeds))
        else:
            with ThreadPoolExecutor(self._worker_count) as pool:
                outputs = list(pool.map(self._run_feed, feeds))
        if self._token_table is not None:
            release_pages(self._token_table)
        return outputs

    def _run_feed(self, feed: Feed) -> Any:
        if self._token_table is not None:
            feed = feed | {TOKEN_CODES: _copy_rows(self._token_table, feed["input_ids"][0].tolist())[None]}
        return self._session.run(None, {name: feed[name] for name in self._input_names})[0]


def _copy_rows(table: Array, indexes: list[int]) -> Array:
    """As `table[indexes]`, which would yield the GIL to the keyword stages just before the model starts."""
    data = b"".join([table[index].data for index in indexes])
    return np.frombuffer(data, table.dtype).reshape(len(indexes), -1)
