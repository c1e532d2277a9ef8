"""Distinguishes a full disk from a corrupt file, so that the error offers the right remedy."""

import errno
import os
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from docmcp_lab.core.errors import DiskFullError

# Matched by message, because shutil.copytree drops errno and SQLite has none.
_DISK_FULL_MESSAGES = (os.strerror(errno.ENOSPC), os.strerror(errno.EDQUOT), "database or disk is full")


def is_corruption_error(error: sqlite3.Error) -> bool:
    return getattr(error, "sqlite_errorname", "").startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB"))


@contextmanager
def translate_disk_full_errors(path: Path) -> Iterator[None]:
    """Raise `DiskFullError` for any out-of-space error from a write to `path`."""
    try:
        yield
    except (OSError, sqlite3.OperationalError) as error:
        # Even a reader must extend SQLite's shared-memory (-shm) file.
        is_shared_memory_error = getattr(error, "sqlite_errorcode", 0) == sqlite3.SQLITE_IOERR_SHMSIZE
        if not is_shared_memory_error and not any(message in str(error) for message in _DISK_FULL_MESSAGES):
            raise
        raise DiskFullError(
            f"The disk that holds {path} is full. Free some space and try again; nothing was lost."
        ) from error
