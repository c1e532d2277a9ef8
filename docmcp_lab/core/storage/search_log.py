"""The opt-in record of searches and the pages read after them. It stays in the lab's directory."""

import json
import logging
import sqlite3
import time
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from docmcp_lab.core.errors import StoreError
from docmcp_lab.core.storage.database import Database, encode_json_list

LOG_FILE = "searches.sqlite"
LOG_FORMAT = 1
MAX_SEARCHES = 5000
MAX_QUERY_CHARACTERS = 1000
MAX_PAGES = 20
# A page read later than this is not attributed to the search.
ATTRIBUTION_WINDOW_SECONDS = 600

_SCHEMA = f"""
CREATE TABLE searches (id INTEGER PRIMARY KEY, at REAL, writer TEXT, query TEXT, hits TEXT, pages_read TEXT);
CREATE INDEX searches_by_writer ON searches (writer, at);
PRAGMA user_version = {LOG_FORMAT}
"""


class SearchLog:
    """One server's writer. It does nothing unless `enabled`, and a failure to write never fails a search."""

    def __init__(self, lab_directory: Path, *, enabled: bool) -> None:
        self._database = Database(lab_directory / LOG_FILE)
        self._enabled = enabled
        self._writer = uuid.uuid4().hex

    def record_search(self, query: str, page_ids: Iterable[str]) -> None:
        """Record a search and the pages that it returned."""
        query = " ".join(query.encode(errors="replace").decode().split())
        if not self._enabled or not 0 < len(query) <= MAX_QUERY_CHARACTERS:
            return
        row = (time.time(), self._writer, query, encode_json_list(list(page_ids)[:MAX_PAGES]))
        with _log_write_errors(), self._begin_write() as connection:
            cursor = connection.execute("INSERT INTO searches VALUES (NULL, ?, ?, ?, ?, '[]')", row)
            connection.execute("DELETE FROM searches WHERE id <= ? - ?", (cursor.lastrowid, MAX_SEARCHES))

    def record_read(self, page_id: str) -> None:
        """Attribute the read to this server's latest search that returned the page, else its latest search.

        Agents search several times before they read, and several may share a server.
        """
        if not self._enabled:
            return
        with _log_write_errors(), self._begin_write() as connection:
            latest = connection.execute(
                "SELECT id, pages_read FROM searches WHERE writer = ? AND at > ? "
                "ORDER BY instr(hits, ?) > 0 DESC, id DESC LIMIT 1",
                (self._writer, time.time() - ATTRIBUTION_WINDOW_SECONDS, json.dumps(page_id)),
            )
            for search_id, pages_read in latest.fetchall():
                pages = list(dict.fromkeys([*json.loads(pages_read), page_id]))[:MAX_PAGES]
                update = "UPDATE searches SET pages_read = ? WHERE id = ?"
                connection.execute(update, (encode_json_list(pages), search_id))

    @contextmanager
    def _begin_write(self) -> Iterator[sqlite3.Connection]:
        self._database.create(_SCHEMA)
        check_format(self._database)
        self._database.connection.execute("PRAGMA synchronous = NORMAL")
        with self._database.begin_transaction("IMMEDIATE") as connection:
            yield connection


def check_format(database: Database) -> None:
    (version,) = database.connection.execute("PRAGMA user_version").fetchone()
    if version != LOG_FORMAT:
        raise StoreError(
            f"The search log {database.path} has format {version}, but this docmcp-lab reads format "
            f"{LOG_FORMAT}. Upgrade docmcp-lab or delete the log."
        )


@contextmanager
def _log_write_errors() -> Iterator[None]:
    try:
        yield
    except (OSError, sqlite3.Error, StoreError) as error:
        logging.getLogger(__name__).warning("The search log was not written: %s", error)
