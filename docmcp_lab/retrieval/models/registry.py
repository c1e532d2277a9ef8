"""Chooses the runtime and device for a model, and loads it once per process."""

import logging
import threading
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from docmcp_lab.core.errors import ModelError
from docmcp_lab.core.process import avoid_openmp_conflict
from docmcp_lab.core.settings import Settings
from docmcp_lab.retrieval.models.resolver import ModelResolver
from docmcp_lab.retrieval.models.runtimes.cpu import FP32, INT8, CompiledEncoder, OnnxEncoder
from docmcp_lab.retrieval.models.spec import Encoder, ModelSpec, RaggedEncoder

if TYPE_CHECKING:
    from docmcp_lab.core.cluster import Cluster
    from docmcp_lab.retrieval.models.local_llm import LocalLlm
    from docmcp_lab.retrieval.models.runtimes.pytorch import TorchEncoder

# Documents times bytes of weights: about 500 documents for the default model.
_MIN_GPU_WORK = 40 * 10**9

_logger = logging.getLogger(__name__)
loaded_models: dict[tuple[object, ...], Any] = {}
_locks: dict[tuple[object, ...], threading.Lock] = {}


class ModelRegistry:
    """A `frozen` registry serves an export and compiles nothing. Documents are embedded on `cluster`."""

    def __init__(self, settings: Settings, *, frozen: bool = False, cluster: Cluster = None) -> None:
        avoid_openmp_conflict()
        self.settings = settings
        self.device = settings.device
        self.directory = settings.models
        self.variables = settings.variables
        self.cluster = cluster
        if frozen:
            self.resolver = ModelResolver(settings.models)
        else:
            from docmcp_lab.retrieval.models.lab_resolver import LabModelResolver

            self.resolver = LabModelResolver(settings.models)
        self.requested_specs: set[ModelSpec] = set()
        self._frozen = frozen
        if self.device == "cuda" and not frozen:
            from docmcp_lab.retrieval.models.devices import get_driver_error, report_cuda_error

            if error := get_driver_error():
                report_cuda_error(self.device, error)

    def has_cuda(self) -> bool:
        """Whether models can run on a GPU. On a machine with an NVIDIA driver, this imports torch."""
        if self.device == "cpu":
            return False
        from docmcp_lab.retrieval.models.devices import get_cuda_error, report_cuda_error

        if error := get_cuda_error():
            report_cuda_error(self.device, error)
        return not error

    def searches_on_gpu(self, spec: ModelSpec) -> bool:
        """A compiled embedding model stays on the CPU, so its query vectors equal those of an export."""
        # An export does not contain the original files of a compiled model.
        is_reranker = (spec.kind, spec.runtime) == ("reranker", "compiled") and not self._frozen
        return (is_reranker or spec.runtime == "torch") and self.has_cuda()

    def may_use_gpu(self) -> bool:
        """Whether bulk work might run on a GPU. Unlike `has_cuda`, this costs nothing."""
        if self._frozen or self.device == "cpu":
            return False
        from docmcp_lab.retrieval.models.devices import load_driver

        return load_driver() is not None

    def get_text_batch_size(self) -> int:
        """Documents per encoder call: enough to fill its batches, and few enough to report progress."""
        return (16 if self.may_use_gpu() else 2) * self.settings.batch_size

    def load_encoder(self, spec: ModelSpec) -> Encoder:
        """The encoder for searches."""
        if spec.endpoint:
            from docmcp_lab.retrieval.models.endpoint import Endpoint
            from docmcp_lab.retrieval.models.runtimes.remote import RemoteEncoder

            endpoint = Endpoint.of(spec.endpoint, spec.name, spec.key_env)
            return _get_or_load((spec, endpoint.variables), lambda: RemoteEncoder(endpoint))
        self.requested_specs.add(spec)
        if spec.runtime == "torch" or self.searches_on_gpu(spec):
            return self._load_torch_encoder(spec, self._list_torch_devices()[0])
        return self.load_compiled_encoder(spec)

    def load_document_encoder(self, spec: ModelSpec, document_count: int) -> Encoder:
        """The encoder for indexing. It uses the GPUs only if `document_count` repays starting torch."""
        if self._frozen or spec.endpoint:
            return self.load_encoder(spec)
        if not self._should_use_torch(spec, document_count):
            from docmcp_lab.retrieval.models.runtimes.openvino_encoder import OpenVinoEncoder, has_bf16

            uses_int8 = (self._compile_model(spec) / f"{INT8}.onnx").exists() and not has_bf16()
            return self.load_compiled_encoder(spec, OnnxEncoder if uses_int8 else OpenVinoEncoder)
        from docmcp_lab.retrieval.models.runtimes.data_parallel import DataParallelEncoder

        replicas = [self._load_torch_encoder(spec, device) for device in self._list_torch_devices()]
        return DataParallelEncoder(replicas) if len(replicas) > 1 else replicas[0]

    def load_ragged_encoder(self, spec: ModelSpec, document_count: int = 0) -> RaggedEncoder:
        """A sparse or late-interaction model, for queries or else for `document_count` documents."""
        from docmcp_lab.retrieval.models.runtimes.ragged import OnnxRaggedEncoder, TorchRaggedEncoder

        self.requested_specs.add(spec)
        if not self._should_use_torch(spec, document_count):
            return self._load_compiled(spec, OnnxRaggedEncoder)
        return self._load_original(TorchRaggedEncoder, spec, self._list_torch_devices()[0])

    def load_compiled_encoder(
        self, spec: ModelSpec, runtime: type[CompiledEncoder] = OnnxEncoder
    ) -> CompiledEncoder:
        return self._load_compiled(spec, runtime)

    def _should_use_torch(self, spec: ModelSpec, document_count: int) -> bool:
        if spec.runtime == "torch" or self._frozen or not document_count:
            return spec.runtime == "torch"
        # Queries need the compiled model, so a failure to compile must precede any embedding.
        weight_bytes = (self._compile_model(spec) / f"{FP32}.bin").stat().st_size
        return document_count * weight_bytes >= _MIN_GPU_WORK and self.has_cuda()

    def _load_compiled[T](self, spec: ModelSpec, runtime: Callable[[Path], T]) -> T:
        directory = self.directory / spec.relative_path

        def load_model() -> T:
            self._compile_model(spec)
            try:
                return runtime(directory)
            except Exception as error:
                remedy = "Export the server again" if self._frozen else f"Delete {directory} to recompile it"
                raise ModelError(f"The model {spec.name!r} cannot be loaded: {error}. {remedy}.") from error

        return _get_or_load((directory, runtime), load_model)

    def _compile_model(self, spec: ModelSpec) -> Path:
        directory = self.directory / spec.relative_path
        with _locks.setdefault((directory,), threading.Lock()):
            if not self._frozen and not directory.is_dir():
                from docmcp_lab.core.storage.files import create_directory_atomically
                from docmcp_lab.retrieval.models.runtimes.compiler import compile_model

                source_directory = self.resolver.get_source_directory(spec.name, spec.revision)
                _logger.info("Compiling %s for the CPU; this happens once.", spec.name)
                with create_directory_atomically(directory) as temporary_directory:
                    compile_model(spec, source_directory, temporary_directory)
        return directory

    def _load_torch_encoder(self, spec: ModelSpec, device: str) -> TorchEncoder:
        from docmcp_lab.retrieval.models.runtimes.pytorch import TorchEncoder

        if device == "cpu":
            return self._load_original(
                TorchEncoder, spec, device, min(self.settings.batch_size, 16), "float32"
            )
        return self._load_original(TorchEncoder, spec, device, self.settings.batch_size, "float16")

    def load_llm(self, name: str, revision: str) -> LocalLlm:
        from docmcp_lab.retrieval.models.local_llm import LocalLlm

        self.requested_specs.add(spec := ModelSpec("llm", name, revision, "torch"))
        return self._load_original(LocalLlm, spec, self._list_torch_devices()[0])

    def _list_torch_devices(self) -> list[str]:
        from docmcp_lab.retrieval.models.devices import list_cuda_devices

        return list_cuda_devices() if self.has_cuda() else ["cpu"]

    def _load_original[T](self, runtime: Callable[..., T], spec: ModelSpec, *options: object) -> T:
        def load_model() -> T:
            return runtime(spec, self.resolver.get_source_directory(spec.name, spec.revision), *options)

        return _get_or_load((spec, *options), load_model)


def _get_or_load[T](key: tuple[object, ...], load_model: Callable[[], T]) -> T:
    with _locks.setdefault(key, threading.Lock()):
        if key not in loaded_models:
            loaded_models[key] = load_model()
    model: T = loaded_models[key]
    return model
