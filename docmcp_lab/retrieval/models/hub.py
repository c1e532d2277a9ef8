"""Finds a model's files: a local directory, or a download from the Hugging Face hub."""

import hashlib
import logging
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path, PurePosixPath
from typing import Any

from docmcp_lab.core import telemetry
from docmcp_lab.core.errors import DiskFullError, ModelError
from docmcp_lab.core.hashing import compute_digest
from docmcp_lab.core.progress import get_bar_options
from docmcp_lab.core.storage.errors import translate_disk_full_errors

TIMEOUT_SECONDS = 15

_CAUSE_BY_STATUS = {
    **dict.fromkeys(
        (401, 403, 404), "the hub has no such model or revision, or requires a token in HF_TOKEN"
    ),
    429: "the hub is limiting your requests; try again later, or set HF_TOKEN",
}
_CONFIG_PATTERNS = ["*.json", "*.txt", "*.model", "*.jinja", "artifact.metadata"]
_PICKLED_WEIGHTS = "pytorch_model*.bin"
_WEIGHT_PATTERNS = ["*.safetensors", f"*{_PICKLED_WEIGHTS}"]
_IGNORED_PATTERNS = ["onnx/*", "openvino/*"]


def compute_directory_revision(directory: Path) -> str:
    """A hash of the files, so that a retrained model never reuses the previous version's cached vectors."""
    files = sorted(path for path in directory.rglob("*") if path.is_file() and ".git" not in path.parts)
    if not any(path.name in ("config.json", "modules.json") and path.parent == directory for path in files):
        raise ModelError(
            f"{directory} contains no config.json or modules.json. Give the directory of a saved model."
        )
    hashes = {}
    for path in files:
        with path.open("rb") as file:
            hashes[path.relative_to(directory).as_posix()] = hashlib.file_digest(file, "sha256").hexdigest()
    return compute_digest(hashes)


def download_model(name: str, revision: str = "") -> Path:
    """The snapshot directory, named after its commit. If the hub is unreachable, a cached snapshot."""
    telemetry.disable_telemetry()
    from huggingface_hub import constants, model_info

    logging.getLogger(__name__).info("Fetching the model %s from the Hugging Face hub.", name)
    try:
        try:
            # The first request of snapshot_download has no timeout.
            info = model_info(name, revision=revision or None, timeout=TIMEOUT_SECONDS)
        except Exception:
            with suppress(OSError):
                return _download_snapshot(name, revision, None)
            raise
        with translate_disk_full_errors(Path(constants.HF_HUB_CACHE)):
            return _download_snapshot(name, revision, [file.rfilename for file in info.siblings or ()])
    except DiskFullError:
        raise
    except Exception as error:
        status = getattr(getattr(error, "response", None), "status_code", 0)
        cause = _CAUSE_BY_STATUS.get(status) or str(error).strip().partition("\n")[0] or type(error).__name__
        raise ModelError(
            f"The model {name!r} is not a directory and cannot be downloaded: {cause.rstrip('.')}. "
            "Check its name and your connection, or give the path of a local copy. "
            "To work without a model, run `docmcp pipeline bm25` or set lab.pipeline = bm25()."
        ) from None


def _download_snapshot(name: str, revision: str, files: Sequence[str] | None) -> Path:
    """`files` lists the repository; None selects a cached snapshot."""
    from huggingface_hub import snapshot_download

    # Each module has its own weights. Pickled ones are needed only by a module without safetensors.
    directories = {PurePosixPath(file).parent for file in files or () if file.endswith(".safetensors")}
    duplicates = [str(directory / _PICKLED_WEIGHTS) for directory in directories]
    with _create_single_progress_bar(name) as bar:
        snapshot_path = snapshot_download(
            name,
            revision=revision or None,
            allow_patterns=[*_CONFIG_PATTERNS, *([] if files is None else _WEIGHT_PATTERNS)],
            ignore_patterns=[*_IGNORED_PATTERNS, *duplicates],
            local_files_only=files is None,
            tqdm_class=bar,
        )
    if not any(any(Path(snapshot_path).rglob(pattern)) for pattern in _WEIGHT_PATTERNS):
        raise FileNotFoundError("it has no PyTorch weights")
    return Path(snapshot_path)


@contextmanager
def _create_single_progress_bar(name: str) -> Iterator[Any]:
    """huggingface_hub opens several progress bars and never closes them. Show only the byte count."""
    from tqdm import tqdm

    class Bar(tqdm):  # type: ignore[type-arg]
        def __init__(self, items: Any = None, desc: str = "", total: int | None = None, **_: Any) -> None:
            options: dict[str, Any] = get_bar_options() | {"total": total, "unit": "B", "unit_scale": True}
            hidden = not desc.startswith("Downloading")
            super().__init__(items, desc=f"Downloading {name}", disable=hidden, **options)
            exit_stack.callback(self.close)

    with ExitStack() as exit_stack:
        yield Bar
