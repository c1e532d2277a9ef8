"""The CPU runtime for documents in bf16, which doubles the throughput, or in fp32 if int8 is inaccurate."""

import threading
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from docmcp_lab.core import telemetry
from docmcp_lab.core.storage.arrays import Array
from docmcp_lab.retrieval.models.runtimes.cpu import (
    FP32,
    CompiledEncoder,
    Feed,
    are_vectors_close,
    create_session,
)


@cache
def has_bf16() -> bool:
    telemetry.disable_telemetry()
    import openvino

    return "BF16" in openvino.Core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")


class OpenVinoEncoder(CompiledEncoder):
    def __init__(self, directory: Path) -> None:
        super().__init__(directory)
        import openvino

        self._core = openvino.Core()
        self._graph_path = directory / f"{FP32}.onnx"
        self._lock = threading.Lock()
        self._needs_bf16_check = has_bf16()
        self._queue = self._create_queue("bf16" if self._needs_bf16_check else "f32")

    def _create_queue(self, precision: str) -> Any:
        import openvino

        stream_count = self._core.get_property("CPU", "RANGE_FOR_STREAMS")[1]
        config = {"NUM_STREAMS": str(stream_count), "INFERENCE_PRECISION_HINT": precision}
        model = self._core.compile_model(self._graph_path, "CPU", config)
        # More requests than streams, so that no stream waits for Python.
        return openvino.AsyncInferQueue(model, 3 * stream_count)

    def _run_graph(self, feeds: list[Feed]) -> list[Array]:
        with self._lock:
            # Some models are inaccurate in bf16, so the first real texts are compared with fp32.
            if self._needs_bf16_check:
                session = create_session(self._graph_path)
                expected = np.stack([session.run(None, feed)[0] for feed in feeds[:4]])
                if not are_vectors_close(np.stack(self._run_queue(feeds[:4])), expected):
                    self._queue = self._create_queue("f32")
                self._needs_bf16_check = False
            return self._run_queue(feeds)

    def _run_queue(self, feeds: list[Feed]) -> list[Array]:
        outputs: dict[int, Array] = {}

        def store_output(request: Any, index: int) -> None:
            outputs[index] = request.get_output_tensor(0).data.copy()

        self._queue.set_callback(store_output)
        # In order of length, so that kernels built for one shape are reused for the next text.
        for index in sorted(range(len(feeds)), key=lambda index: -feeds[index]["input_ids"].size):
            self._queue.start_async(feeds[index], index)
        self._queue.wait_all()
        return [outputs[index] for index in range(len(feeds))]
