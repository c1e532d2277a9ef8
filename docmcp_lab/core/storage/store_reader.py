"""Reads sets and pages from the SQLite store of a lab or an export."""

import json
import sqlite3
import unicodedata
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from docmcp_lab.core.errors import NotFoundError, StoreError, suggest_names
from docmcp_lab.core.page_names import normalize_page_name
from docmcp_lab.core.records import DocSet, Page, SetMetadata, TocEntry, convert_lists_to_tuples
from docmcp_lab.core.storage.database import Database, encode_json_list
from docmcp_lab.core.storage.errors import is_corruption_error, translate_disk_full_errors
from docmcp_lab.core.version import STORE_FORMAT

STORE_FILE = "pages.sqlite"
SELECT_PAGES = "SELECT path, title, markdown, url, set_name, details FROM pages"
IN_SETS = "set_name IN (SELECT value FROM json_each(?))"
_HAS_PREFIX = f"{IN_SETS} AND (?2 = '' OR instr(id, ?2) = 1 OR instr(id, set_name || '/' || ?2) = 1)"


def parse_page_row(row: Sequence[Any]) -> Page:
    path, title, markdown, url, set_name, details = row
    if isinstance(markdown, bytes):  # See `Store.copy_to`.
        markdown = zlib.decompress(markdown).decode()
    return Page(path, title, markdown, url, set_name, **convert_lists_to_tuples(json.loads(details)))


class StoreReader:
    """Readers never block. A directory without a store reads as empty."""

    def __init__(self, directory: Path, *, frozen: bool = False) -> None:
        self.directory = directory
        self._database = Database(directory / STORE_FILE, frozen=frozen)
        if directory.is_file():
            raise StoreError(f"{directory} is a file, but a lab is a directory. Choose another path.")
        if self._database.path.exists() and self._database.is_truncated():
            raise self._make_corruption_error("it is truncated")
        for (version,) in self._execute("PRAGMA user_version"):
            if version != STORE_FORMAT:
                raise StoreError(
                    f"{directory} has format {version}, but this docmcp-lab reads format {STORE_FORMAT}. "
                    "Upgrade docmcp-lab; the lab is unchanged."
                )

    @contextmanager
    def begin_read(self) -> Iterator[None]:
        """A read transaction: this thread sees one snapshot of the store inside the block."""
        if not self._database.path.exists():
            yield
            return
        with self._translate_errors(), self._database.begin_transaction():
            yield

    def list_sets(self) -> list[DocSet]:
        rows = self._execute(
            "SELECT name, about, source, synced_at, pages, characters, fingerprint FROM sets ORDER BY name"
        )
        return [
            DocSet(name, SetMetadata(**convert_lists_to_tuples(json.loads(about))), json.loads(source), *rest)
            for name, about, source, *rest in rows
        ]

    def resolve_scope(self, names: str | Sequence[str] | None = None) -> dict[str, str]:
        """The fingerprint of each named set, or of every set. Unknown names and an empty lab are errors."""
        fingerprints: dict[str, str] = dict(self._execute("SELECT name, fingerprint FROM sets ORDER BY name"))
        if not fingerprints:
            raise NotFoundError(
                f"The lab {self.directory} holds no documentation. Add some with `docmcp add NAME SOURCE`."
            )
        requested_names = [names] if isinstance(names, str) else names or fingerprints
        for name in requested_names:
            if name not in fingerprints:
                raise NotFoundError(
                    f"There is no set named {name!r}. The sets are {', '.join(fingerprints)}."
                    + suggest_names(name, fingerprints)
                )
        return {name: fingerprints[name] for name in sorted(requested_names)}

    def get_toc(self, name: str) -> list[TocEntry]:
        return list(map(TocEntry.from_data, self.get_set_column(name, "toc")))

    def list_titles(
        self, sets: Iterable[str], prefix: str = "", offset: int = 0, limit: int = -1
    ) -> list[tuple[str, str]]:
        """The id and title of each page whose id or path starts with `prefix`, in order of id."""
        ids = f"SELECT id FROM pages WHERE {_HAS_PREFIX} ORDER BY id LIMIT ?3 OFFSET ?4"
        select = f"SELECT id, title FROM pages WHERE id IN ({ids}) ORDER BY id"
        return list(self._execute(select, encode_json_list(sets), prefix, limit, offset))

    def count_pages(self, sets: Iterable[str], prefix: str = "") -> int:
        select = f"SELECT count(*) FROM pages WHERE {_HAS_PREFIX}"
        return sum(count for (count,) in self._execute(select, encode_json_list(sets), prefix))

    def get_page(self, page_id: str) -> Page | None:
        return next(
            map(parse_page_row, self._execute(f"{SELECT_PAGES} WHERE id = ?", page_id).fetchall()), None
        )

    def find_page_ids(self, name: str, sets: Iterable[str]) -> list[str]:
        """The ids that `name` may mean: as an id, else as a path, else as a URL or alias."""
        sets = list(sets)
        nfc_name = unicodedata.normalize("NFC", name)
        # Try `name` with its anchor first, since two pages may differ only in the anchor.
        for candidate in dict.fromkeys((name, nfc_name, nfc_name.partition("#")[0])):
            paths = [f"{set_name}/{candidate}" for set_name in sets]
            for ids in ([candidate], paths, self._find_ids_by_alias(candidate)):
                rows = self._execute(
                    f"SELECT id FROM pages WHERE id IN (SELECT value FROM json_each(?)) AND +{IN_SETS}",
                    encode_json_list(ids),
                    encode_json_list(sets),
                )
                if page_ids := sorted(page_id for (page_id,) in rows):
                    return page_ids
        return []

    def _find_ids_by_alias(self, name: str) -> list[str]:
        return [
            row[0]
            for row in self._execute("SELECT page_id FROM names WHERE name = ?", normalize_page_name(name))
        ]

    def get_set_column(self, name: str, column: str) -> Any:
        with self.begin_read():
            self.resolve_scope(name)
            return json.loads(
                self._execute(f"SELECT {column} FROM sets WHERE name = ?", name).fetchall()[0][0]
            )

    def _execute(self, sql: str, *values: object) -> sqlite3.Cursor:
        if not self._database.path.exists():
            return sqlite3.connect(":memory:").execute("SELECT 1 WHERE 0")
        with self._translate_errors():
            return self._database.connection.execute(sql, values)

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            with translate_disk_full_errors(self.directory):
                yield
        except sqlite3.DatabaseError as error:
            if is_corruption_error(error):
                raise self._make_corruption_error(str(error)) from error
            raise StoreError(
                f"Cannot use the lab {self.directory}: {error}. Check that its directory is writable, "
                "is on a local disk and has free space."
            ) from error

    def _make_corruption_error(self, cause: str) -> StoreError:
        return StoreError(
            f"{self._database.path} is damaged: {cause}. Restore it from a backup, or delete it and add the "
            "sets again."
        )
