"""Records which content of a lab this user wrote or approved. Everything else in a lab is only data.

An approval is an empty file in the user's configuration directory, named by the hash of the content, so
changed content is unapproved. Approvals are grouped by the lab's random id, which moves with the lab.
"""

import logging
import os
import shutil
import subprocess
import uuid
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Literal

from docmcp_lab.core.errors import StoreError
from docmcp_lab.core.hashing import compute_digest
from docmcp_lab.core.storage.errors import translate_disk_full_errors
from docmcp_lab.core.storage.files import write_atomically
from docmcp_lab.core.storage.store_reader import STORE_FILE

type ContentKind = Literal["pipeline", "source", "file", "created", "adopted"]
ID_FILE = "lab-id"
_REMEDY = "Set DOCMCP_CONFIG_DIR to a writable directory, then run `docmcp trust`."


def get_user_directory() -> Path:
    """Holds the user's `.env` and the approvals. Only the process environment can move it."""
    if directory := os.environ.get("DOCMCP_CONFIG_DIR"):
        return Path(directory).expanduser().resolve()
    from platformdirs import user_config_path

    return user_config_path("docmcp-lab")


@cache
def warn_once(message: str) -> None:
    logging.getLogger(__name__).warning("%s", message)


class Trust:
    """The approvals of the lab in `directory`."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory

    def format_notice(self, consequence: str) -> str:
        return (
            f"Not trusted: {consequence}. To review and approve the lab, the user can run "
            f'`docmcp --lab "{self.directory}" trust`.'
        )

    def is_approved(self, kind: ContentKind, content: object = None) -> bool:
        return (self._get_records_directory() / compute_digest(kind, content)).is_file()

    def approve(self, kind: ContentKind, content: object = None) -> None:
        """Call before storing `content`, so that an interruption never leaves it unapproved."""
        try:
            self._write_record(kind, content)
        except OSError as error:
            # A sandbox that hides the home directory must not prevent indexing.
            warn_once(f"Cannot record that you trust {self.directory}: {error.strerror}. {_REMEDY}")

    def revoke(self) -> None:
        with suppress(FileNotFoundError):
            shutil.rmtree(self._get_records_directory())

    def claim_if_new(self) -> None:
        """Call before the first write: record this user as the creator of a lab that has no store yet."""
        if not self._is_new():
            return
        from filelock import FileLock

        with translate_disk_full_errors(self.directory), FileLock(self.directory / f"{ID_FILE}.lock"):
            if self._is_new() and not self.is_approved("created"):
                self._assign_id()
                self.approve("created")

    def adopt(self) -> None:
        """Record that the user approved a lab that exists. A read-only one is identified by its path."""
        if not (self.directory / ID_FILE).exists():
            with suppress(OSError):
                self._assign_id()
        try:
            self._write_record("adopted", None)
        except OSError as error:
            raise StoreError(f"Cannot record that you trust {self.directory}: {error}. {_REMEDY}") from None

    def allows_file(self, path: Path, content: str) -> bool:
        """Whether a file that people edit by hand, such as `.env`, is approved or is the user's own.

        A file that git tracks may come from anyone. Outside git, an adopted lab's file may too.
        """
        if self.is_approved("file", (path.name, content)):
            return True
        if self._is_new() or self.is_approved("created"):
            return _is_tracked_by_git(path, content) is not True
        return self.is_approved("adopted") and _is_tracked_by_git(path, content) is False

    def find_unapproved_links(self) -> dict[Path, str]:
        """The targets of symbolic links through which a foreign lab could read or delete outside files."""
        if self.is_approved("created"):
            return {}
        patterns = ("*", "*/*", "indexes/**/*", "reader-caches/**/*")
        links = (path for pattern in patterns for path in self.directory.glob(pattern) if path.is_symlink())
        targets = {link: str(link.resolve()) for link in links}
        return {
            link: target
            for link, target in targets.items()
            if not Path(target).is_relative_to(self.directory) and not self.allows_file(link, target)
        }

    def refuse_unapproved_links(self) -> None:
        for link, target in self.find_unapproved_links().items():
            raise StoreError(self.format_notice(f"{link} is a symbolic link to {target}, outside the lab"))

    def _is_new(self) -> bool:
        return not os.path.lexists(self.directory / STORE_FILE)

    def _assign_id(self) -> None:
        # A lab may share its directory with a project, whose files git must not ignore.
        other_files = {path.stem for path in self.directory.iterdir()} - {ID_FILE, "config", ".env"}
        ignore_file = self.directory / ".gitignore"
        if (self.directory.name == ".docmcp" or not other_files) and not os.path.lexists(ignore_file):
            write_atomically(ignore_file, "*\n")
        previous_records = self._get_records_directory()
        (self.directory / ID_FILE).unlink(missing_ok=True)
        write_atomically(self.directory / ID_FILE, f"{uuid.uuid4().hex}\n")
        with suppress(OSError):
            shutil.copytree(previous_records, self._get_records_directory())

    def _write_record(self, kind: ContentKind, content: object) -> None:
        directory = self._get_records_directory()
        directory.mkdir(parents=True, exist_ok=True)
        (directory / compute_digest(kind, content)).touch()

    def _get_records_directory(self) -> Path:
        id_file = self.directory / ID_FILE
        identity = ("id", id_file.read_bytes().strip().hex()) if id_file.is_file() else str(self.directory)
        return get_user_directory() / "trusted" / compute_digest(identity)


@cache
def _is_tracked_by_git(path: Path, content: str) -> bool | None:
    """None outside a repository or without git. `content` is only part of the cache key."""
    # A repository's own configuration could name a program as its file system monitor.
    command = ["git", "-c", "core.fsmonitor=false", "-C", str(path.parent), "ls-files", "--error-unmatch"]
    with suppress(OSError):
        process = subprocess.run(
            [*command, f":(icase,literal){path.name}"], stdin=subprocess.DEVNULL, capture_output=True
        )
        return {0: True, 1: False}.get(process.returncode)
    return None
