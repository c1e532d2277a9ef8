"""The error of each set's last sync. It is kept outside the store, where a failed sync is rolled back."""

import os
from collections.abc import Container
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from docmcp_lab.core.errors import DocmcpError
from docmcp_lab.core.storage.files import write_atomically

_DIRECTORY_NAME = "sync-errors"
_MAX_CHARACTERS = 1000


def _get_directory(lab_directory: Path) -> Path:
    directory = lab_directory / _DIRECTORY_NAME
    # In a cloned lab, a symlink could expose or overwrite the user's files.
    if directory.is_symlink():
        raise NotADirectoryError(directory)
    return directory


def save_sync_error(lab_directory: Path, name: str, message: str) -> None:
    failed_at = datetime.now(UTC).strftime("%Y-%m-%d %H:%M UTC")
    text = f"The sync of {name} at {failed_at} failed, so its pages may be outdated. {message}"
    with suppress(DocmcpError, OSError):  # The sync's own error is the one to report.
        delete_sync_error(lab_directory, name)
        write_atomically(
            _get_directory(lab_directory) / name, text[:_MAX_CHARACTERS].encode(errors="replace")
        )


def delete_sync_error(lab_directory: Path, name: str) -> None:
    with suppress(FileNotFoundError, NotADirectoryError):
        (_get_directory(lab_directory) / name).unlink()


def load_sync_errors(lab_directory: Path, names: Container[str]) -> dict[str, str]:
    """Return the message of each set in `names` whose last sync failed."""
    messages = {}
    with suppress(OSError), os.scandir(_get_directory(lab_directory)) as entries:
        for entry in entries:
            if entry.name in names and entry.is_file(follow_symlinks=False):
                messages[entry.name] = Path(entry).read_text("utf-8", "replace")[:_MAX_CHARACTERS]
    return dict(sorted(messages.items()))
