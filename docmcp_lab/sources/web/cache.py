"""The crawl cache, which persists between syncs: responses and their validators."""

import json
import sqlite3
import time
import zlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from docmcp_lab.core.storage.database import Database
from docmcp_lab.sources.web.outline import Outline

# Increment it when the schema or the fields of `Resource` or `Outline` change.
FORMAT = 3
# A crawl that resumes within this time reuses the interrupted crawl's responses without revalidation.
RESUME_SECONDS = 3600

_SCHEMA = f"""
PRAGMA user_version={FORMAT};
CREATE TABLE resources (url TEXT PRIMARY KEY, checked_at REAL NOT NULL, record BLOB NOT NULL);
CREATE TABLE bodies (url TEXT PRIMARY KEY, body BLOB NOT NULL);
CREATE TABLE state (name TEXT PRIMARY KEY, value BLOB NOT NULL)
"""


@dataclass(frozen=True, kw_only=True)
class Resource:
    """The response for one URL. A redirect has a `location`, and a document the `suffix` of its format."""

    url: str
    kind: Literal["html", "text", "document", "redirect"]
    location: str = ""
    is_temporary: bool = False
    suffix: str = ""
    digest: str = ""
    validators: dict[str, str] = field(default_factory=dict)
    outline: Outline = field(default_factory=Outline, repr=False)


class CrawlCache:
    """All entries can be fetched again, so a corrupt file or one of another format is replaced."""

    def __init__(self, directory: Path) -> None:
        self._database = Database(directory / "crawl.sqlite")
        self._database.create(_SCHEMA)
        if self._database.is_truncated() or not self._is_usable():
            self._database.delete()
            self._database.create(_SCHEMA)
        self._started_at = time.time()
        interrupted_at = self.get_state("unfinished_since")
        if interrupted_at and 0 <= self._started_at - interrupted_at < RESUME_SECONDS:
            self._started_at = interrupted_at

    def _is_usable(self) -> bool:
        try:
            checks = [
                self._execute(f"PRAGMA {name}").fetchone()[0] for name in ("user_version", "quick_check")
            ]
        except sqlite3.OperationalError:
            raise
        except sqlite3.DatabaseError:
            return False
        return checks == [FORMAT, "ok"]

    def _execute(self, statement: str, *values: object) -> sqlite3.Cursor:
        return self._database.connection.execute(statement, values)

    def begin(self) -> None:
        self._execute("PRAGMA synchronous=NORMAL")
        self.put_state("unfinished_since", self._started_at)

    def finish(self, *, delete_unvisited: bool) -> None:
        self.put_state("unfinished_since", None)
        statement = "DELETE FROM resources WHERE checked_at < ?"
        if delete_unvisited and self._execute(statement, self._started_at).rowcount:
            self._execute("DELETE FROM bodies WHERE url NOT IN (SELECT url FROM resources)")
            self._database.vacuum()

    def close(self) -> None:
        """Close this thread's connection. Using the cache again reopens it."""
        self._database.close()

    def get_resource(self, url: str) -> tuple[Resource | None, bool]:
        """Return the last response for `url`, and whether this crawl or the one it resumes fetched it."""
        row = self._execute("SELECT record, checked_at FROM resources WHERE url = ?", url).fetchone()
        if row is None:
            return None, False
        record = _deserialize(row[0])
        return Resource(**record | {"outline": Outline(**record["outline"])}), row[1] >= self._started_at

    def put(self, resource: Resource, body: bytes = b"") -> None:
        """`body` is UTF-8, unless the resource is a document."""
        record = _serialize(vars(resource) | {"outline": vars(resource.outline)})
        compressed_body = zlib.compress(body, 1)
        with self._database.begin_transaction("IMMEDIATE"):
            self._execute("REPLACE INTO resources VALUES (?, ?, ?)", resource.url, time.time(), record)
            self._execute("REPLACE INTO bodies VALUES (?, ?)", resource.url, compressed_body)

    def mark_revalidated(self, url: str) -> None:
        self._execute("UPDATE resources SET checked_at = ? WHERE url = ?", time.time(), url)

    def get_body(self, url: str) -> bytes:
        return zlib.decompress(self._execute("SELECT body FROM bodies WHERE url = ?", url).fetchone()[0])

    def get_text(self, url: str) -> str:
        return self.get_body(url).decode()

    def get_state(self, name: str) -> Any:
        row = self._execute("SELECT value FROM state WHERE name = ?", name).fetchone()
        return row and _deserialize(row[0])

    def put_state(self, name: str, value: object) -> None:
        self._execute("REPLACE INTO state VALUES (?, ?)", name, _serialize(value))


def _serialize(data: object) -> bytes:
    return zlib.compress(json.dumps(data).encode(), 1)


def _deserialize(blob: bytes) -> Any:
    return json.loads(zlib.decompress(blob))
