"""A cache of bytes by key, for recomputable results: model calls and stage results."""

import sqlite3
from collections.abc import Callable, Collection, Mapping
from pathlib import Path

from docmcp_lab.core.storage.database import Database, encode_json_list
from docmcp_lab.core.storage.errors import is_corruption_error, translate_disk_full_errors
from docmcp_lab.core.version import INDEX_FORMAT

_SCHEMA = f"""
CREATE TABLE entries (key TEXT PRIMARY KEY, owner TEXT, value BLOB);
CREATE INDEX entries_by_owner ON entries (owner);
PRAGMA user_version = {INDEX_FORMAT}
"""
_EXPIRED_SUFFIX = "/expired"


class Cache:
    """With `path=None` it stores nothing. A corrupt file is recreated. `owner` groups entries to delete."""

    def __init__(self, path: Path | None) -> None:
        self._database = Database(path) if path else None

    def get(self, keys: Collection[str]) -> dict[str, bytes]:
        """The entries that exist among `keys`."""
        select = "SELECT key, value FROM entries WHERE key IN (SELECT value FROM json_each(?))"
        return (
            self._run(lambda database: dict(database.connection.execute(select, [encode_json_list(keys)])))
            or {}
        )

    def put(self, entries: Mapping[str, bytes], owner: str = "") -> None:
        def write_entries(database: Database) -> None:
            database.connection.execute("PRAGMA synchronous = NORMAL")
            with database.begin_transaction("IMMEDIATE") as connection:
                rows = ((key, owner, value) for key, value in entries.items())
                connection.executemany("REPLACE INTO entries VALUES (?, ?, ?)", rows)

        if entries:
            self._run(write_entries)

    def expire(self, keys: Collection[str], owner: str, max_count: int) -> None:
        """Marks `owner`'s entries among `keys` as unused. Only the newest `max_count` unused ones stay."""

        def expire_entries(database: Database) -> None:
            with database.begin_transaction("IMMEDIATE") as connection:
                connection.execute(
                    "UPDATE entries SET owner = ? "
                    "WHERE key IN (SELECT value FROM json_each(?)) AND +owner = ?",
                    [owner + _EXPIRED_SUFFIX, encode_json_list(keys), owner],
                )
                connection.execute(
                    "DELETE FROM entries WHERE rowid IN "
                    "(SELECT rowid FROM entries WHERE owner = ? ORDER BY rowid DESC LIMIT -1 OFFSET ?)",
                    [owner + _EXPIRED_SUFFIX, max_count],
                )

        if keys:
            self._run(expire_entries)

    def delete_by_owner(self, owners: Collection[str]) -> None:
        all_owners = [*owners, *(owner + _EXPIRED_SUFFIX for owner in owners)]

        def delete_entries(database: Database) -> None:
            statement = "DELETE FROM entries WHERE owner IN (SELECT value FROM json_each(?))"
            with database.begin_transaction("IMMEDIATE") as connection:
                deleted_count = connection.execute(statement, [encode_json_list(all_owners)]).rowcount
            if deleted_count:
                database.vacuum()

        self._run(delete_entries)

    def _run[T](self, action: Callable[[Database], T]) -> T | None:
        if (database := self._database) is None:
            return None
        with translate_disk_full_errors(database.path.parent):
            database.create(_SCHEMA)
            try:
                if not database.is_truncated():
                    return action(database)
            except sqlite3.DatabaseError as error:
                if not is_corruption_error(error):
                    raise
            database.delete()
            database.create(_SCHEMA)
            return action(database)
