"""The SQLite store of sets and pages: the lab's only source of truth."""

import hashlib
import json
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from docmcp_lab.core.hashing import compute_digest
from docmcp_lab.core.page_names import get_page_names
from docmcp_lab.core.records import Page, Problem, SetMetadata, TocEntry
from docmcp_lab.core.storage.database import Database, encode_json_list
from docmcp_lab.core.storage.errors import translate_disk_full_errors
from docmcp_lab.core.storage.store_reader import (
    IN_SETS,
    SELECT_PAGES,
    STORE_FILE,
    StoreReader,
    parse_page_row,
)
from docmcp_lab.core.version import STORE_FORMAT

_SCHEMA = f"""
CREATE TABLE sets (
    name TEXT PRIMARY KEY, fingerprint TEXT, pages INTEGER, characters INTEGER, synced_at TEXT,
    about TEXT, source TEXT, problems TEXT, toc TEXT);
CREATE TABLE pages (
    id TEXT PRIMARY KEY, set_name TEXT, path TEXT, digest TEXT, characters INTEGER,
    title TEXT, url TEXT, details TEXT, markdown TEXT);
CREATE INDEX pages_by_set ON pages (set_name, id, digest, characters);
CREATE TABLE names (name TEXT, page_id TEXT, PRIMARY KEY (name, page_id)) WITHOUT ROWID;
CREATE INDEX names_by_page ON names (page_id);
CREATE TABLE choices (name TEXT PRIMARY KEY, value TEXT);
PRAGMA user_version = {STORE_FORMAT}
"""


def compute_page_digest(page: Page) -> str:
    """A hash of every stored field of `page`."""
    return compute_digest(page.path, page.title, page.url, page.get_details(), page.markdown)


def _get_fields(record: Any) -> dict[str, Any]:
    """The fields of a dataclass with slots, without the deep copy that `asdict` makes."""
    return {name: getattr(record, name) for name in record.__slots__}


class Store(StoreReader):
    """Adds the writes, and the reads that serve a sync or an evaluation. The first write creates the file."""

    @contextmanager
    def begin_write(self) -> Iterator[None]:
        """An atomic write transaction under the writer lock. Blocks may nest."""
        with self._translate_errors():
            self._database.create(_SCHEMA)
            with self._database.begin_transaction("IMMEDIATE"):
                yield

    def get_problems(self, name: str) -> list[Problem]:
        return [Problem(**problem) for problem in self.get_set_column(name, "problems")]

    def iter_pages(self, sets: Iterable[str]) -> Iterator[Page]:
        """Streams the pages of `sets` in order of id."""
        for name in sorted(sets, key=lambda name: f"{name}/"):
            yield from map(
                parse_page_row, self._execute(f"{SELECT_PAGES} WHERE set_name = ? ORDER BY id", name)
            )

    def get_digests(self, name: str) -> dict[str, str]:
        """Each page's `compute_page_digest`, by path."""
        rows = self._execute("SELECT id, digest FROM pages WHERE set_name = ? ORDER BY id", name)
        return {page_id[len(name) + 1 :]: value for page_id, value in rows}

    def list_page_versions(self, name: str) -> list[tuple[str, str, int]]:
        """The id, digest and character count of each page of the set `name`, in order of id."""
        select = "SELECT id, digest, characters FROM pages WHERE set_name = ? ORDER BY id"
        return self._execute(select, name).fetchall()

    def find_identical_pages(self, page_ids: Iterable[str], sets: Iterable[str]) -> list[tuple[str, str]]:
        """Pairs of one of `page_ids` and another page of `sets` that has the same non-empty text."""
        sql = (
            "SELECT page.id, other.id FROM pages AS page JOIN pages AS other USING (characters) "
            f"WHERE page.id IN (SELECT value FROM json_each(?)) AND other.{IN_SETS} "
            "AND characters > 0 AND page.id != other.id AND +page.markdown = +other.markdown"
        )
        return list(self._execute(sql, encode_json_list(page_ids), encode_json_list(sets)))

    def get_choice(self, name: str) -> Any:
        """JSON data saved by `set_choice`, or None."""
        rows = self._execute("SELECT value FROM choices WHERE name = ?", name).fetchall()
        return json.loads(rows[0][0]) if rows else None

    def set_choice(self, name: str, value: object) -> None:
        with self.begin_write():
            self._execute("REPLACE INTO choices VALUES (?, ?)", name, json.dumps(value))

    def put_page(self, name: str, page: Page) -> None:
        """Insert or replace a page of the set `name`. Call `put_set` before the `begin_write` block ends."""
        page_id = f"{name}/{page.path}"
        self.delete_page(name, page.path)
        columns = (
            page_id,
            name,
            page.path,
            compute_page_digest(page),
            len(page.markdown),
            page.title,
            page.url,
        )
        self._execute(
            "INSERT INTO pages VALUES (?,?,?,?,?,?,?,?,?)",
            *columns,
            json.dumps(page.get_details()),
            page.markdown,
        )
        self._database.connection.executemany(
            "INSERT INTO names VALUES (?, ?)", [(key, page_id) for key in get_page_names(page)]
        )

    def delete_page(self, name: str, path: str) -> None:
        self._execute("DELETE FROM pages WHERE id = ?", f"{name}/{path}")
        self._execute("DELETE FROM names WHERE page_id = ?", f"{name}/{path}")

    def put_set(
        self,
        name: str,
        *,
        about: SetMetadata,
        source: Mapping[str, Any],
        toc: Sequence[TocEntry] = (),
        problems: Sequence[Problem] = (),
    ) -> None:
        """Record a finished sync of the pages that the set now holds."""
        rows = self._execute(
            "SELECT digest, characters FROM pages WHERE set_name = ? ORDER BY id", name
        ).fetchall()
        fingerprint = hashlib.sha256("".join(row[0] for row in rows).encode() + about.language.encode())
        now = datetime.now(UTC).isoformat(timespec="seconds")
        # Unlike REPLACE, an update rewrites only the database pages that differ. A large `toc` rarely does.
        self._execute(
            "INSERT INTO sets VALUES (?1,?2,?3,?4,?5,?6,?7,?8,?9) ON CONFLICT (name) DO UPDATE "
            "SET (fingerprint, pages, characters, synced_at, about, source, problems, toc) "
            "= (?2,?3,?4,?5,?6,?7,?8,?9)",
            *(name, fingerprint.hexdigest()[:32], len(rows), sum(row[1] for row in rows), now),
            *(json.dumps(record, default=_get_fields) for record in (about, source, problems, toc)),
        )

    def delete_set(self, name: str) -> None:
        self._execute("DELETE FROM names WHERE page_id IN (SELECT id FROM pages WHERE set_name = ?)", name)
        self._execute("DELETE FROM pages WHERE set_name = ?", name)
        self._execute("DELETE FROM sets WHERE name = ?", name)

    def copy_to(self, directory: Path, sets: Iterable[str]) -> None:
        """Write a store for opening as `frozen`. It holds `sets` with compressed text and no sources."""
        copy = Database(directory / STORE_FILE)
        # That index serves only deletions.
        copy.connection.executescript(f"{_SCHEMA}; DROP INDEX names_by_page")
        self._database.connection.create_function("compress", 1, lambda text: zlib.compress(text.encode()))
        tables = {
            "sets": "SELECT name, fingerprint, pages, characters, synced_at, about, '{}', '[]', toc "
            "FROM sets WHERE name IN (SELECT value FROM json_each(?))",
            "pages": "SELECT id, set_name, path, digest, characters, title, url, details, compress(markdown) "
            f"FROM pages WHERE {IN_SETS}",
            "names": f"SELECT * FROM names WHERE page_id IN (SELECT id FROM pages WHERE {IN_SETS})",
        }
        names = encode_json_list(sets)
        with self.begin_read(), translate_disk_full_errors(directory), copy.begin_transaction() as connection:
            for table, select in tables.items():
                rows = self._execute(select, names)
                connection.executemany(
                    f"INSERT INTO {table} VALUES ({','.join('?' * len(rows.description))})", rows
                )
        copy.connection.execute("VACUUM")
        copy.close()

    def vacuum(self) -> None:
        with self._translate_errors():
            self._database.vacuum()
