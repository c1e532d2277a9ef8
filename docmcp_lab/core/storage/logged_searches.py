"""Reads the search log, for labelling."""

import json
import sqlite3
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from docmcp_lab.core.errors import StoreError
from docmcp_lab.core.storage.database import Database
from docmcp_lab.core.storage.search_log import LOG_FILE, check_format


@dataclass(frozen=True, slots=True)
class LoggedSearch:
    """`pages_read` are page ids, in the order in which they were first read."""

    query: str
    pages_read: tuple[str, ...]


def read_logged_searches(lab_directory: Path) -> list[LoggedSearch]:
    """Each distinct query, the most recent first, with every page read after it. Empty without a log."""
    path = lab_directory / LOG_FILE
    if not path.exists():
        return []
    pages: dict[str, list[str]] = {}
    try:
        with closing(Database(path)) as database:
            check_format(database)
            rows = database.connection.execute("SELECT query, pages_read FROM searches ORDER BY id DESC")
            for query, pages_read in rows:
                pages.setdefault(query, [])[:0] = json.loads(pages_read)
    except sqlite3.DatabaseError as error:
        raise StoreError(f"Cannot read the search log {path}: {error}. Delete the file.") from None
    return [LoggedSearch(query, tuple(dict.fromkeys(pages_read))) for query, pages_read in pages.items()]
