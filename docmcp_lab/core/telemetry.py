"""Turns off our dependencies' telemetry."""

import os
import sys


def disable_telemetry() -> None:
    """Call before using a model runtime, Hugging Face libraries or ragas."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    os.environ["RAGAS_DO_NOT_TRACK"] = "true"  # "1" is not understood
    # These libraries read their variable once, and a notebook may have imported them already.
    if hub_constants := sys.modules.get("huggingface_hub.constants"):
        vars(hub_constants)["HF_HUB_DISABLE_TELEMETRY"] = True
    if ragas_analytics := sys.modules.get("ragas._analytics"):
        ragas_analytics.do_not_track.cache_clear()
    if onnxruntime := sys.modules.get("onnxruntime"):
        onnxruntime.disable_telemetry_events()
    # OpenVINO has no switch, but stays silent when this module cannot be imported.
    sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]
