import shutil
import sqlite3
import sys
from contextlib import closing

import pytest
from filelock import FileLock, Timeout

from docmcp_lab import Lab, bm25
from docmcp_lab.core.storage.cache import Cache
from docmcp_lab.core.storage.database import Database


def create_keyword_lab(directory, source):
    lab = Lab(directory)
    lab.pipeline = bm25()
    lab.add("notes", source, language="en")
    return lab


@pytest.mark.skipif(sys.platform == "win32", reason="Windows does not delete open files")
def test_a_server_reads_a_lab_that_was_deleted_and_rebuilt(tmp_path, write, serve):
    lab = create_keyword_lab(tmp_path / "lab", write({"a.md": "# Valves\n\nFirst edition."}))
    agent = serve(lab)
    assert "First edition" in agent.get_text("read_doc", path="a.md")
    assert "First edition" in agent.get_text("search_docs", query="valves")
    assert "First edition" in lab.read("a.md")
    shutil.rmtree(tmp_path / "lab")
    create_keyword_lab(tmp_path / "lab", write({"a.md": "# Valves\n\nSecond edition."}))
    assert "Second edition" in lab.read("a.md")
    assert "Second edition" in agent.get_text("read_doc", path="a.md")
    assert "Second edition" in agent.get_text("search_docs", query="valves")
    # Closing the connections to the deleted file must leave the new file's WAL alone.
    assert "Second edition" in Lab(tmp_path / "lab").read("a.md")


def test_every_write_and_checkpoint_holds_the_writer_lock(tmp_path):
    cache, statements = Cache(tmp_path / "cache.sqlite"), []

    def record_statement(statement):
        try:
            FileLock(tmp_path / "cache.lock").acquire(timeout=0).lock.release()
        except Timeout:
            statements.append(statement.strip())

    cache.get(["key"])
    cache._database.connection.set_trace_callback(record_statement)
    cache.put({"key": b"1"}, owner="a")
    cache.delete_by_owner(["a"])
    assert statements.count("COMMIT") == 2
    assert "PRAGMA wal_checkpoint(TRUNCATE)" in statements


@pytest.mark.timeout(30)
def test_vacuum_does_not_wait_for_a_reader(tmp_path):
    database = Database(tmp_path / "rows.sqlite")
    database.create("CREATE TABLE rows (value); INSERT INTO rows VALUES (zeroblob(100000))")
    with closing(sqlite3.connect(database.path, isolation_level=None)) as reader:
        reader.executescript("BEGIN; SELECT count(*) FROM rows")
        database.connection.execute("DELETE FROM rows")
        database.vacuum()
        assert reader.execute("SELECT count(*) FROM rows").fetchall() == [(1,)]
    database.close()
    assert database.path.stat().st_size < 50_000
