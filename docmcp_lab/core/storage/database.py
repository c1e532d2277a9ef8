"""SQLite connections that threads and processes can share safely."""

import json
import logging
import sqlite3
import threading
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from urllib.parse import quote

BUSY_TIMEOUT_SECONDS = 60
_PAGE_BYTES = 4096


def encode_json_list(values: Iterable[str]) -> str:
    """Any number of values as one parameter, for `IN (SELECT value FROM json_each(?))`."""
    return json.dumps(list(values))


class _ConnectionOwner:
    """Closes `connection` when its thread or `Database` ends. It is in a cycle, so `del` would not."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection

    def __del__(self) -> None:
        self._connection.close()


class Database:
    """One connection per thread to a file in WAL mode, or to a `frozen` file that never changes."""

    def __init__(self, path: Path, *, frozen: bool = False) -> None:
        self.path = path
        self._frozen = frozen
        self._local = threading.local()

    @property
    def connection(self) -> sqlite3.Connection:
        """Reopened between transactions if the file was replaced, as when a lab is deleted and rebuilt."""
        connection: sqlite3.Connection | None = getattr(self._local, "connection", None)
        if connection and (self._frozen or connection.in_transaction):
            return connection
        inode = self._get_inode()
        if connection is None or inode != self._local.inode:
            self.close()
            # `Path.as_uri` would import an HTTP client, which slows every command's start.
            uri = f"file:{quote(bytes(self.path.resolve()))}" + ("?immutable=1" if self._frozen else "")
            connection = sqlite3.connect(
                uri, uri=True, timeout=BUSY_TIMEOUT_SECONDS, isolation_level=None, check_same_thread=False
            )
            self._local.connection, self._local.owner = connection, _ConnectionOwner(connection)
            self._local.inode = self._get_inode() if inode is None else inode
        return connection

    def create(self, schema: str) -> None:
        """Create the file with `schema` unless it exists."""
        if self.path.exists():
            return
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with self._acquire_writer_lock():
            if not self.path.exists():
                # Build under a temporary name, so that no other process sees a file without its tables.
                temporary = Database(self.path.with_suffix(".new"))
                temporary.delete()
                # The WAL of a manually deleted database would be replayed into the new one.
                self.delete()
                temporary.connection.executescript(
                    f"PRAGMA page_size={_PAGE_BYTES}; PRAGMA auto_vacuum=INCREMENTAL; {schema}; "
                    "PRAGMA journal_mode=WAL"
                )
                temporary.close()
                temporary.path.replace(self.path)

    @contextmanager
    def begin_transaction(self, mode: str = "DEFERRED") -> Iterator[sqlite3.Connection]:
        """Commit on success and roll back on any error. Inside another transaction, join it.

        Writers use mode "IMMEDIATE", which holds the writer lock.
        """
        if self.connection.in_transaction:
            yield self.connection
            return
        with self._acquire_writer_lock() if mode == "IMMEDIATE" else nullcontext():
            connection = self.connection
            connection.execute(f"BEGIN {mode}")
            with connection:
                yield connection

    def vacuum(self) -> None:
        """Release the space of deleted rows. Beside an open reader, a later checkpoint releases it."""
        with self._acquire_writer_lock():
            connection = self.connection
            connection.executescript("PRAGMA incremental_vacuum; PRAGMA busy_timeout = 0")
            try:
                connection.executescript("PRAGMA wal_checkpoint(TRUNCATE)")
            finally:
                connection.execute(f"PRAGMA busy_timeout = {BUSY_TIMEOUT_SECONDS * 1000}")

    def delete(self) -> None:
        self.close()
        for suffix in ("-wal", "-shm", "-journal", ""):
            Path(f"{self.path}{suffix}").unlink(missing_ok=True)

    def is_truncated(self) -> bool:
        """SQLite does not detect truncation: it treats an empty file as new, and zero-fills a short page."""
        size = self.path.stat().st_size
        # A page that a full disk truncated is still complete in the WAL.
        return size == 0 or (size % _PAGE_BYTES != 0 and not Path(f"{self.path}-wal").exists())

    def close(self) -> None:
        if hasattr(self._local, "connection"):
            self._local.connection.close()
            del self._local.connection

    def _get_inode(self) -> int | None:
        try:
            return self.path.stat().st_ino
        except FileNotFoundError:
            return None

    def _acquire_writer_lock(self) -> AbstractContextManager[object]:
        """Unlike SQLite's write lock, this one has no timeout and covers checkpoints too.

        SQLite before 3.51.3 can corrupt a database whose checkpoint overlaps another connection's write.
        """
        from filelock import FileLock, Timeout

        lock = FileLock(self.path.with_suffix(".lock"))
        try:
            return lock.acquire(timeout=1, poll_interval=0.005)
        except Timeout:
            logging.getLogger(__name__).warning("Waiting for another process that writes to %s", self.path)
            return lock.acquire()
