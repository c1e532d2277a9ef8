"""sentence-transformers on torch: the runtime for CUDA, and for models that do not compile."""

import logging
import re
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from docmcp_lab.core import telemetry
from docmcp_lab.core.errors import ModelError
from docmcp_lab.core.storage.arrays import Array
from docmcp_lab.retrieval.models.prompts import get_model_prompts
from docmcp_lab.retrieval.models.runtimes.unpadded import UnpaddedBatcher, can_run_unpadded
from docmcp_lab.retrieval.models.spec import ModelSpec, TextInput

# A batch has `batch_size` texts of this many characters, and proportionally fewer of longer texts.
_TYPICAL_TEXT_LENGTH = 1000
_MIN_TEXT_LENGTH = 250
_CLASS_BY_KIND = {
    "embedding": "SentenceTransformer",
    "reranker": "CrossEncoder",
    "sparse": "SparseEncoder",
    "late_interaction": "MultiVectorEncoder",
}
_TYPE_NAME = r'"(?:architectures|model_type|type)":\s*\[?\s*"([^"]+)"'
_LATE_INTERACTION_PATTERN = "ColBERT|ForRetrieval|MultiVector|pylate"
_logger = logging.getLogger(__name__)


@contextmanager
def translate_load_errors(name: str) -> Iterator[None]:
    """Hide progress bars while a model loads, and raise a ModelError with `name` on any failure."""
    telemetry.disable_telemetry()
    try:
        import transformers

        transformers.utils.logging.disable_progress_bar()
        yield
    except Exception as error:
        remedy = "Check that it is a model of the right kind."
        if "out of memory" in str(error):
            remedy = "Free GPU memory, choose a smaller model, or use device='cpu'."
        raise ModelError(f"The model {name!r} cannot be loaded: {error} {remedy}") from error


def load_torch_model(kind: str, name: str, directory: Path, device: str, dtype: str = "float32") -> Any:
    """A sentence-transformers model. Its weights are converted to `dtype` before they reach `device`."""
    with translate_load_errors(name):
        import sentence_transformers

        model_class = getattr(sentence_transformers, _CLASS_BY_KIND[kind])
        # Given a model of another kind, the library would add an untrained layer with random weights.
        if kind == "sparse" and not _matches_configuration(directory, "ForMaskedLM|(?i:sparse|splade)"):
            raise ValueError("it is not a sparse encoder.")
        if kind == "late_interaction" and not _matches_configuration(directory, _LATE_INTERACTION_PATTERN):
            return model_class(modules=_build_token_modules(directory, dtype), device=device).eval()
        model = model_class(
            str(directory), device=device, local_files_only=True, model_kwargs={"dtype": dtype}
        )
        if kind == "reranker":
            architectures = " ".join(model.config.architectures or ())
            if "Classification" not in architectures and "CausalLM" not in architectures:
                raise ValueError("it is not a cross-encoder.")
        return model.eval()


def _matches_configuration(directory: Path, pattern: str) -> bool:
    paths = [
        directory / name for name in ("config.json", "config_sentence_transformers.json", "modules.json")
    ]
    type_names = (re.findall(_TYPE_NAME, path.read_text("utf-8")) for path in paths if path.is_file())
    return any(re.search(pattern, " ".join(names)) for names in type_names)


def _build_token_modules(directory: Path, dtype: str) -> list[Any]:
    """An ordinary embedding model without its pooling, so that late interaction uses its token vectors."""
    from sentence_transformers.base.modules import Normalize, Transformer
    from sentence_transformers.multi_vector_encoder.modules import MultiVectorMask

    transformer = Transformer(str(directory), model_kwargs={"dtype": dtype})
    return [transformer, MultiVectorMask(), Normalize(module_input_name="token_embeddings")]


class _PaddedBatcher:
    def __init__(self, model: Any) -> None:
        self._model = model
        # A transformers tokenizer changes its own padding and truncation settings in each call.
        self._lock = threading.Lock()

    def split_batches(self, lengths: Sequence[int], max_characters: int) -> Iterator[slice]:
        """`lengths` is in descending order, so the first text sets a batch's padded length."""
        start = 0
        while start < len(lengths):
            size = max(1, max_characters // lengths[start])
            yield slice(start, start + size)
            start += size

    def tokenize_batch(self, inputs: Sequence[TextInput], prompt: str, role: str | None) -> Any:
        with self._lock:
            return self._model.preprocess(inputs, prompt=prompt or None, **({"task": role} if role else {}))

    def run_batch(self, features: dict[str, Any], role: str | None) -> Any:
        return self._model(features, task=role)


class TorchEncoder:
    """Threads tokenize ahead of the device, and the host waits for results only once per call."""

    def __init__(self, spec: ModelSpec, directory: Path, device: str, batch_size: int, dtype: str) -> None:
        self._name = spec.name
        self._load_model = partial(load_torch_model, spec.kind, spec.name, directory, device)
        self.batch_size = batch_size
        self._lock = threading.Lock()
        self._set_dtype(dtype)
        self._prompts = get_model_prompts(self._model, spec.name)

    def _set_dtype(self, dtype: str) -> None:
        self.dtype = dtype
        self._model = model = self._load_model(dtype)
        self._batcher = UnpaddedBatcher(model) if can_run_unpadded(model) else _PaddedBatcher(model)

    def embed(self, texts: Sequence[str], role: str, prompt: str | None = None) -> Array:
        prompt = self._prompts[role] if prompt is None else prompt
        return self._run_model(texts, prompt, role, "sentence_embedding")[:, : self._model.truncate_dim]

    def score(self, pairs: Sequence[tuple[str, str]]) -> Array:
        prompt = self._model.prompts.get(self._model.default_prompt_name) or ""
        return self._run_model(pairs, prompt, None, "scores").reshape(len(pairs), -1)[:, -1]

    def _run_model(self, inputs: Sequence[TextInput], *options: Any) -> Array:
        import torch

        with self._lock:
            while True:
                try:
                    outputs = self._run_batches(inputs, *options)
                except torch.OutOfMemoryError:
                    self._halve_batch_size()
                    continue
                if np.isfinite(outputs).all():
                    return outputs
                if self.dtype != "float16":
                    raise ModelError(
                        f"The model {self._name!r} returns NaN in {self.dtype}. Use another model."
                    )
                # fp16 has three more bits of precision than bf16, but Gemma and Qwen can exceed its range.
                _logger.info("%s overflows in float16, so it now runs in bfloat16.", self._name)
                del self._model, self._batcher
                self._set_dtype("bfloat16")

    def _run_batches(self, inputs: Sequence[TextInput], prompt: str, role: str | None, output: str) -> Array:
        import torch

        lengths = np.array([len(text) if isinstance(text, str) else sum(map(len, text)) for text in inputs])
        order = np.argsort(-lengths, kind="stable")
        sorted_inputs = [inputs[index] for index in order]
        max_characters = self.batch_size * _TYPICAL_TEXT_LENGTH if self.batch_size > 1 else 0
        slices = self._batcher.split_batches(lengths[order].clip(_MIN_TEXT_LENGTH).tolist(), max_characters)
        tokenize = partial(self._batcher.tokenize_batch, prompt=prompt, role=role)
        device, outputs = self._model.device, []
        with torch.inference_mode(), ThreadPoolExecutor(2) as pool:
            for batch in pool.map(tokenize, (sorted_inputs[bounds] for bounds in slices), buffersize=4):
                features = {
                    name: value.to(device, non_blocking=True) if torch.is_tensor(value) else value
                    for name, value in batch.items()
                }
                # The copy releases the token embeddings, of which the output may be a view.
                outputs.append(self._batcher.run_batch(features, role)[output].to(torch.float32, copy=True))
            sorted_outputs: Array = torch.cat(outputs).cpu().numpy()
        return sorted_outputs[np.argsort(order)]

    def _halve_batch_size(self) -> None:
        if self.batch_size == 1:
            raise ModelError(
                f"The GPU has too little free memory to run {self._name!r} on even one text. "
                "Free some, choose a smaller model, or use device='cpu'."
            ) from None
        self.batch_size //= 2
        _logger.warning("Out of GPU memory; the batch size is now %d.", self.batch_size)
