"""Saves a model for one of sentence-transformers' backends and times it. It runs in a peers' environment.

python backends.py BACKEND ORIGINAL_MODEL SAVED_MODEL SAMPLE.json
"""

import json
import sys
from pathlib import Path

from sentence_transformers import SentenceTransformer, export_dynamic_quantized_onnx_model
from timing import measure_latencies, measure_seconds

BATCH_SIZES = (1, 4, 16)
OPTIONS = {
    "torch-bf16": {"model_kwargs": {"dtype": "bfloat16"}},
    "torch-fp32": {"model_kwargs": {"dtype": "float32"}},
    "onnx": {"backend": "onnx", "model_kwargs": {"file_name": "onnx/model.onnx"}},
    "onnx-int8": {"backend": "onnx", "model_kwargs": {"file_name": "onnx/model_int8.onnx"}},
    "openvino": {"backend": "openvino"},
}


def load_model(backend, directory):
    return SentenceTransformer(str(directory), device="cpu", **OPTIONS[backend])


def save_model(backend, original_directory, directory):
    model = SentenceTransformer(original_directory, device="cpu", model_kwargs={"dtype": "float32"})
    model.save(directory, create_model_card=False)
    if "backend" in OPTIONS[backend]:
        model = SentenceTransformer(directory, device="cpu", backend="onnx")
        model.save(directory, create_model_card=False)
    if backend == "onnx-int8":
        export_dynamic_quantized_onnx_model(model, "avx2", directory, file_suffix="int8")
    elif backend == "openvino":
        convert_to_openvino(directory)


def convert_to_openvino(directory):
    """From ONNX, since the backend's own export needs `torch.jit.trace`, which PyTorch has removed."""
    import openvino

    model = openvino.convert_model(Path(directory, "onnx/model.onnx"))
    openvino.save_model(model, Path(directory, "openvino/openvino_model.xml"), compress_to_fp16=False)


def main(backend, original_directory, directory, sample_file):
    if not Path(directory).exists():
        save_model(backend, original_directory, directory)
    model, sample = load_model(backend, directory), json.loads(Path(sample_file).read_bytes())
    query_ms = measure_latencies(lambda query: model.encode([query]), sample["queries"])["p50"]
    seconds = {size: measure_seconds(model.encode, sample["chunks"], batch_size=size) for size in BATCH_SIZES}
    batch_size = min(seconds, key=seconds.get)
    chunk_ms = 1000 * seconds[batch_size] / len(sample["chunks"])
    print(json.dumps({"query_ms": query_ms, "chunk_ms": chunk_ms, "batch_size": batch_size}))


if __name__ == "__main__":
    main(*sys.argv[1:])
