"""Detects the devices that can run models."""

import ctypes
import logging
import sys
from functools import cache
from typing import Any

from docmcp_lab.core import telemetry
from docmcp_lab.core.errors import ModelError

NO_DRIVER = "no NVIDIA driver is installed"
NO_DEVICE = "the NVIDIA driver shows no GPU; check CUDA_VISIBLE_DEVICES, or a container's --gpus option"
_RESTART = "restart the machine, or reinstall the driver"
_MISMATCH = (
    f"the NVIDIA driver's library and kernel module differ in version, as after an upgrade; {_RESTART}"
)
# The keys are CUresult codes. 34 is the CUDA toolkit's stub library.
_ERROR_BY_STATUS = {0: "", 34: NO_DRIVER, 100: NO_DEVICE, 803: _MISMATCH, 804: _MISMATCH}
_logger = logging.getLogger(__name__)


@cache
def load_driver() -> Any:
    """NVIDIA's driver library, or None. Loading it does not initialize a GPU."""
    try:
        return ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return None


def get_driver_error() -> str:
    """The cause and remedy if the driver is unusable, or an empty string. Needs no torch or GPU memory."""
    if (driver := load_driver()) is None:
        return NO_DRIVER
    status = driver.cuInit(0)
    return _ERROR_BY_STATUS.get(status, f"the NVIDIA driver failed with CUDA error {status}; {_RESTART}")


@cache
def get_cuda_error() -> str:
    """The cause and remedy if torch cannot use a GPU, or an empty string."""
    if driver_error := get_driver_error():
        return driver_error
    try:
        import torch
    except ImportError:
        return "torch is not installed"
    if torch.version.cuda is None:
        return f"torch {torch.__version__} is a CPU build; install a CUDA build, as environment.yml does"
    version = ctypes.c_int()
    load_driver().cuDriverGetVersion(ctypes.pointer(version))
    if (supported_major := version.value // 1000) < int(torch.version.cuda.partition(".")[0]):
        return (
            f"torch is built for CUDA {torch.version.cuda}, but the NVIDIA driver supports only CUDA "
            f"{supported_major}; install driver 580 or later, or a build of torch for CUDA {supported_major}"
        )
    try:
        torch.ones(1, device="cuda").add_(1).item()
    except Exception as error:
        cause = str(error).partition("\n")[0]
        return f"torch cannot run on the GPU ({cause}); check its memory and compute mode with nvidia-smi"
    return ""


@cache
def report_cuda_error(device: str, error: str) -> None:
    """Raises if `device` is "cuda". Otherwise warns once, unless the machine simply has no GPU."""
    if device == "cuda":
        raise ModelError(
            f"device='cuda' is unusable: {error}. To work without it, use device='cpu' or 'auto'."
        )
    if error not in (NO_DRIVER, NO_DEVICE):
        _logger.warning("Using the CPU, because %s.", error)


def list_cuda_devices() -> list[str]:
    """The torch device name of each GPU in CUDA_VISIBLE_DEVICES."""
    import torch

    return [f"cuda:{index}" for index in range(torch.cuda.device_count())]


def count_faiss_gpus() -> int:
    """0 unless torch can use a GPU too: FAISS aborts the process on most driver errors."""
    import faiss

    return faiss.get_num_gpus() if hasattr(faiss, "GpuIndexFlatIP") and not get_cuda_error() else 0


def describe_devices() -> dict[str, Any]:
    """The version and devices of torch, FAISS and the CPU runtimes."""
    telemetry.disable_telemetry()
    import faiss
    import onnxruntime
    import openvino
    import torch

    from docmcp_lab.retrieval.models.runtimes.openvino_encoder import has_bf16

    core = openvino.Core()
    gpus = [] if get_cuda_error() else list(map(torch.cuda.get_device_name, list_cuda_devices()))
    return {
        "auto": "cuda" if gpus else f"cpu, because {get_cuda_error()}",
        "torch": {"version": torch.__version__, "gpus": gpus},
        "faiss": {"version": faiss.__version__, "gpus": count_faiss_gpus()},
        "onnxruntime": {
            "version": onnxruntime.__version__,
            "precision": "int8 if the model keeps its vectors, or fp32",
        },
        "openvino": {
            "version": openvino.__version__.partition("-")[0],
            "processor": core.get_property("CPU", "FULL_DEVICE_NAME").strip(),
            "precision": "bf16" if has_bf16() else "fp32",
        },
    }
