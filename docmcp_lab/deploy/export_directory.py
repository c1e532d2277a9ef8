"""Replaces an export directory atomically, preserving the files that the user added or edited."""

import hashlib
import json
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from docmcp_lab.core.errors import ExportError
from docmcp_lab.core.storage.files import TEMPORARY_PREFIX
from docmcp_lab.core.version import __version__

MANIFEST_FILE = "export.json"
EXPORT_FORMAT = 1
_IGNORED_NAMES = ("__pycache__", ".DS_Store", "Thumbs.db", ".ipynb_checkpoints")
_UNHASHED_SUFFIXES = (".bin", ".onnx", ".safetensors", ".sqlite")


@contextmanager
def replace_export_directory(
    target: Path, preserved_files: list[str], options: Mapping[str, Any]
) -> Iterator[Path]:
    """Yield an empty directory that becomes `target` on success. Appends to `preserved_files`.

    `options` is read after the block, and saved in the manifest.
    """
    from filelock import FileLock, Timeout

    if Path.cwd().resolve().is_relative_to(target):
        raise ExportError(
            f"Cannot replace {target}: it contains the working directory. Export to another directory."
        )
    work_directory = target.with_name(f"{TEMPORARY_PREFIX}{target.name}")
    temporary_directory, backup = work_directory / "new", work_directory / "previous"
    read_manifest(target)
    try:
        lock = FileLock(work_directory / "lock").acquire(timeout=0)
    except Timeout:
        raise ExportError(f"Another export is writing {target}. Try again when it has finished.") from None
    with lock:
        try:
            _clean_up(target, temporary_directory, backup)
            temporary_directory.mkdir()
            yield temporary_directory
            files = {
                name: _hash_file(temporary_directory / name) for name in _list_files(temporary_directory)
            }
            manifest = {
                "format": EXPORT_FORMAT,
                "docmcp_lab": __version__,
                "options": options,
                "files": files,
            }
            (temporary_directory / MANIFEST_FILE).write_text(json.dumps(manifest, indent=1), "utf-8")
            if target.exists():
                preserved_files += _copy_user_files(
                    target, temporary_directory, read_manifest(target).get("files", {})
                )
                target.rename(backup)
            temporary_directory.rename(target)
        finally:
            _clean_up(target, temporary_directory, backup)
            shutil.rmtree(work_directory, ignore_errors=True)


def _clean_up(target: Path, temporary_directory: Path, backup: Path) -> None:
    """Delete temporary directories. Restores `backup` if an export was killed between its two renames."""
    if backup.exists() and not target.exists():
        backup.rename(target)
    for directory in (temporary_directory, backup):
        shutil.rmtree(directory, ignore_errors=True)


def read_manifest(target: Path) -> dict[str, Any]:
    """Return the manifest of the export in `target`, which must be an export, empty or absent."""
    if not target.exists() or (
        target.is_dir() and all(path.name in _IGNORED_NAMES for path in target.iterdir())
    ):
        return {}
    try:
        manifest = json.loads((target / MANIFEST_FILE).read_bytes())
        export_format, version, files = manifest["format"], manifest["docmcp_lab"], dict(manifest["files"])
    except OSError, ValueError, KeyError, TypeError:
        raise ExportError(
            f"{target} is not an earlier export, and is not empty. Export to a new or empty directory."
        ) from None
    if export_format != EXPORT_FORMAT:
        raise ExportError(
            f"{target} was exported by docmcp-lab {version}. Upgrade, or use another directory."
        )
    return {**manifest, "files": files}


def _copy_user_files(old: Path, new: Path, file_hashes: dict[str, str]) -> list[str]:
    """Copy the files that the user added or edited. On a name conflict, append ".yours"."""
    preserved_files = []
    for name in _list_files(old):
        if name == MANIFEST_FILE or (name in file_hashes and file_hashes[name] == _hash_file(old / name)):
            continue
        destination = name
        while (new / destination).exists() or (destination != name and (old / destination).exists()):
            destination += ".yours"
        (new / destination).parent.mkdir(parents=True, exist_ok=True)
        if (old / name).is_dir() and not (old / name).is_symlink():
            (new / destination).mkdir()
        else:
            shutil.copy2(old / name, new / destination, follow_symlinks=False)
        preserved_files.append(destination if destination != name else destination.partition("/")[0])
    return list(dict.fromkeys(preserved_files))


def _list_files(directory: Path, prefix: str = "") -> Iterator[str]:
    """Yield the relative paths of files, symbolic links and empty directories."""
    for path in sorted(directory.iterdir()):
        if path.name == "__pycache__":
            continue
        if path.is_dir() and not path.is_symlink() and any(path.iterdir()):
            yield from _list_files(path, f"{prefix}{path.name}/")
        else:
            yield prefix + path.name


def _hash_file(path: Path) -> str:
    """Empty for indexes and model weights, which are large and not edited by hand."""
    return (
        ""
        if path.suffix in _UNHASHED_SUFFIXES or not path.is_file()
        else hashlib.sha256(path.read_bytes()).hexdigest()
    )
