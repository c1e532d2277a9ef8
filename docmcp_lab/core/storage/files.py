"""Atomic creation of files and directories."""

import os
import shutil
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from docmcp_lab.core.storage.errors import translate_disk_full_errors

TEMPORARY_PREFIX = ".draft-"
# A temporary path that is unmodified for this long was left by a killed process.
STALE_AGE_SECONDS = 24 * 3600


@contextmanager
def _reserve_temporary_path(target: Path) -> Iterator[Path]:
    """Yield an unused path beside `target`, and delete whatever is there on exit."""
    temporary_path = target.with_name(f"{TEMPORARY_PREFIX}{uuid.uuid4().hex[:12]}")
    try:
        with translate_disk_full_errors(target):
            target.parent.mkdir(parents=True, exist_ok=True)
            _delete_stale_temporaries(target.parent)
            yield temporary_path
    finally:
        _delete_path(temporary_path)


def _delete_stale_temporaries(directory: Path) -> None:
    for temporary_path in directory.glob(TEMPORARY_PREFIX + "[0-9a-f]" * 12):
        with suppress(OSError):
            modified_at = max(path.stat().st_mtime for path in (temporary_path, *temporary_path.rglob("*")))
            if modified_at < time.time() - STALE_AGE_SECONDS:
                _delete_path(temporary_path)


def _delete_path(path: Path) -> None:
    shutil.rmtree(path, ignore_errors=True)
    with suppress(OSError):
        path.unlink()


@contextmanager
def create_directory_atomically(target: Path) -> Iterator[Path]:
    """Yield a temporary directory that becomes `target` on success, unless `target` exists by then."""
    with _reserve_temporary_path(target) as temporary_path:
        temporary_path.mkdir()
        yield temporary_path
        # Without fsync, a power failure could leave files of the right size with the wrong content.
        for path in filter(Path.is_file, temporary_path.rglob("*")):
            with path.open("r+b") as file:
                os.fsync(file.fileno())
        try:
            temporary_path.rename(target)
        except OSError:
            if not target.is_dir():
                raise


def write_atomically(target: Path, content: str | bytes) -> None:
    """Replace `target`, keeping its permissions and any symbolic link to it."""
    target = target.resolve()
    with _reserve_temporary_path(target) as temporary_path:
        with temporary_path.open("wb") as file:
            if target.exists():
                shutil.copymode(target, temporary_path)
            file.write(content.encode() if isinstance(content, str) else content)
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(target)


def get_directory_size(directory: Path) -> int:
    size = 0
    for parent, _, names in os.walk(directory):
        for name in names:
            with suppress(FileNotFoundError):  # A sync may be deleting old indexes.
                size += Path(parent, name).stat().st_size
    return size
