"""Files that were truncated, deleted, or written by a later release."""

import gc
import os
import shutil
import sqlite3
from contextlib import closing

import pytest

from docmcp_lab import DocmcpError, Lab, bm25, dense
from docmcp_lab.core.errors import ModelError, StoreError
from docmcp_lab.core.storage.cache import Cache

QUERY = "retry a failed job"
TRUNCATIONS = {
    "to nothing": lambda size: 0,
    "by half": lambda size: size // 2,
    "by a byte": lambda size: size - 1,
}
parametrize_truncations = pytest.mark.parametrize("get_new_size", TRUNCATIONS.values(), ids=TRUNCATIONS)


@pytest.fixture
def closed_lab(lab, tmp_path):
    """The directory of a lab with no open connections."""
    for name in ("pages.sqlite", "cache.sqlite"):
        with closing(sqlite3.connect(lab.engine.settings.lab / name)) as connection:
            connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    return shutil.copytree(
        lab.engine.settings.lab,
        tmp_path / "copy",
        ignore=lambda _, names: [name for name in names if name.endswith(("-wal", "-shm"))],
    )


def truncate_file(file, get_new_size):
    os.truncate(file, max(0, get_new_size(file.stat().st_size)))


@pytest.mark.parametrize(
    ("pattern", "get_new_size"), [("*.bin", TRUNCATIONS["by a byte"]), ("*.json", TRUNCATIONS["by half"])]
)
def test_truncated_indexes_are_rebuilt(lab, closed_lab, pattern, get_new_size):
    files = list((closed_lab / "indexes").rglob(pattern))
    for file in files:
        truncate_file(file, get_new_size)
    assert files
    assert Lab(closed_lab).search(QUERY) == lab.search(QUERY)


@parametrize_truncations
def test_a_truncated_cache_never_gives_a_wrong_value(tmp_path, get_new_size):
    entries = {str(number): bytes([number]) * 3000 for number in range(1, 30)}
    Cache(tmp_path / "cache.sqlite").put(entries)
    gc.collect()  # Closes it.
    truncate_file(tmp_path / "cache.sqlite", get_new_size)
    cache = Cache(tmp_path / "cache.sqlite")
    assert cache.get(entries) == {}
    cache.put(entries)
    assert cache.get(entries) == entries


def test_the_pages_are_enough_to_rebuild_everything(lab, closed_lab):
    shutil.rmtree(closed_lab / "indexes")
    truncate_file(closed_lab / "cache.sqlite", TRUNCATIONS["by half"])
    assert Lab(closed_lab).search(QUERY)[0].page_id == lab.search(QUERY)[0].page_id


@parametrize_truncations
def test_truncated_pages_are_refused_and_the_remedy_works(closed_lab, docs, get_new_size):
    truncate_file(closed_lab / "pages.sqlite", get_new_size)
    with pytest.raises(StoreError, match=r"pages\.sqlite is damaged.*delete it and add the sets again"):
        Lab(closed_lab).pages()
    gc.collect()
    (closed_lab / "pages.sqlite").unlink()
    assert Lab(closed_lab).add("manual", docs)[0].pages == 18


@pytest.mark.skipif(os.name == "nt", reason="Windows does not delete open files")
def test_a_lab_that_was_deleted_under_a_notebook_starts_again(lab, docs):
    shutil.rmtree(lab.engine.settings.lab)
    lab.pipeline = bm25()
    lab.add("again", docs)
    assert [doc_set.name for doc_set in Lab(lab.engine.settings.lab).sets()] == ["again"]


@pytest.mark.parametrize(
    "name", ["int8.bin", "int8.onnx", "tokenizer.json", "model.json", "token_table/token_codes.bin"]
)
def test_a_truncated_model_names_the_directory_to_delete(indexed_lab, tmp_path, name):
    settings = indexed_lab.engine.settings
    pinned = indexed_lab.engine.get_retriever(dense()).prepare().pipeline
    revision = pinned.settings["revision"]
    copy = shutil.copytree(settings.models / revision, tmp_path / revision)
    file = copy / pinned.traits.model.format_name / name
    truncate_file(file, TRUNCATIONS["by half"])
    with pytest.raises(ModelError, match="to recompile it") as error:
        Lab(settings.lab, models=tmp_path).search(QUERY, pipeline=pinned)
    assert f"Delete {copy / pinned.traits.model.format_name} " in str(error.value)


def test_a_lab_of_a_newer_format_is_left_as_it_is(closed_lab, docs):
    with closing(sqlite3.connect(closed_lab / "pages.sqlite")) as connection:
        connection.execute("PRAGMA user_version = 2")

    def read_files():
        gc.collect()
        return {path: path.read_bytes() for path in closed_lab.rglob("*") if path.is_file()}

    before = read_files()
    with pytest.raises(StoreError, match=r"format 2.*Upgrade"):
        Lab(closed_lab).add("more", docs)
    assert read_files() == before


def test_a_pipeline_or_query_set_of_a_newer_format_is_refused(lab, tmp_path):
    lab.engine.store.set_choice("pipeline", bm25().to_data() | {"format": 2})
    with pytest.raises(DocmcpError, match="format 2"):
        lab.search(QUERY)
    (tmp_path / "q.jsonl").write_text('{"format": 2, "query": "a", "labels": []}')
    with pytest.raises(DocmcpError, match=r"format.*2"):
        lab.queries(tmp_path / "q.jsonl")
