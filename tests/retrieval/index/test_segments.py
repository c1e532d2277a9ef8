"""Incremental indexes: results do not depend on history, and a change costs what it changed."""

import os
import sqlite3
import subprocess
import sys
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from docmcp_lab import Lab, bm25, default_pipeline, dense, derived, prior, stage
from docmcp_lab.core.records import Page, SetMetadata
from docmcp_lab.core.storage.files import get_directory_size
from docmcp_lab.retrieval.engine import Engine
from docmcp_lab.retrieval.index import cleanup, vector_index
from docmcp_lab.retrieval.models import cached_calls

TEXTS = [
    "A kiln fires the clay slowly.",
    "Glaze the bowl, then fire the kiln again. " * 3,
    "## fire_kiln\n\nCall `fire_kiln` when the clay is dry.\n\n## Cooling\n\nWait for the kiln.",
    "Wheels spin and a potter shapes wet clay into a bowl with both hands every day.",
    "Porcelain needs a hotter kiln than stoneware: größer, heißer.",
    "",
]
TITLES = ["Kiln", "Kiln 2", "Release notes", "Glazing"]
PAGE_IDS = [f"{name}/{path}" for name in ("a", "a-b") for path in ("0", "1", "2", "d/0", "d/1", "e", "f")]
QUERIES = ["kiln", "fire_kiln", "fire the kiln", "wet clay bowl", "porcelian", "stonewear glaze"]
PIPELINES = [default_pipeline(), bm25(), bm25(over="titles") >> prior(), dense(), dense(over="pages")]

contents = st.tuples(st.sampled_from(TITLES), st.sampled_from(TEXTS))
page_ids = st.sampled_from(PAGE_IDS)
# A page id with new content (an add or an edit), with None (a delete) or with another id (a move).
changes = st.tuples(page_ids, contents | st.none() | page_ids)


def write_pages(engine, pages):
    """Makes the store hold `pages`, a dictionary of page id to title and text."""
    with engine.store.begin_write():
        for name in ("a", "a-b"):
            for path in engine.store.get_digests(name):
                engine.store.delete_page(name, path)
            engine.store.put_page(name, Page("index", "Pottery", "How to make things out of clay."))
            for page_id, content in pages.items():
                if page_id.startswith(f"{name}/"):
                    engine.store.put_page(name, Page(page_id.partition("/")[2], *content))
            engine.store.put_set(name, about=SetMetadata(), source={})
    engine.delete_stale_indexes()


def search_all(engine, sets):
    results = [
        engine.search(query, pipeline=pipeline, sets=sets, limit=20)
        for pipeline in PIPELINES
        for query in QUERIES
    ]
    return list(engine.get_retriever(bm25(), sets).corpus.chunks), [
        (hits, hits.confidence) for hits in results
    ]


@pytest.fixture(scope="module")
def create_engine(indexed_lab, tmp_path_factory):
    """The engines share a model and its cached vectors, which can depend on the texts' batch."""
    shared = Engine(replace(indexed_lab.engine.settings, lab=tmp_path_factory.mktemp("shared")))

    def create():
        engine_settings = replace(shared.settings, lab=tmp_path_factory.mktemp("lab"))
        return Engine(engine_settings, cache=shared.cache, models=indexed_lab.engine.models)

    return create


@settings(max_examples=6)
@given(st.lists(contents, min_size=14, max_size=14), st.lists(changes, min_size=3, max_size=7), st.booleans())
def test_results_after_any_changes_equal_those_of_a_fresh_build(create_engine, initial, history, one_set):
    pages, engine, fresh_engine = dict(zip(PAGE_IDS, initial, strict=True)), create_engine(), create_engine()
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr("docmcp_lab.retrieval.index.building.segments.MIN_SEGMENT_SIZE", 0)
        write_pages(engine, pages)
        engine.get_retriever(dense()).prepare()
        for page_id, change in history:
            content = pages.pop(page_id, None)
            if isinstance(change, tuple):
                pages[page_id] = change
            elif change and content:
                pages[change] = content
            write_pages(engine, pages)
    write_pages(fresh_engine, pages)
    sets = "a" if one_set else None
    assert search_all(engine, sets) == search_all(fresh_engine, sets)


@pytest.fixture
def notes(tmp_path):
    """Forty pages, which together exceed the size below which segments always merge."""
    (directory := tmp_path / "notes").mkdir()
    for number in range(40):
        words = " ".join(f"term{number}x{position}" for position in range(5))
        (directory / f"{number}.md").write_text(
            f"# Note {number}\n\nIt has {words}\n\n<!-- {'pad ' * 200}-->"
        )
    return directory


@pytest.fixture
def keyword_lab(tmp_path, notes):
    lab = Lab(tmp_path / "keyword-lab")
    lab.pipeline = bm25()
    lab.add("notes", notes)
    return lab


def list_index_files(lab):
    files = filter(Path.is_file, (lab.engine.settings.lab / "indexes").rglob("*"))
    return {(path, path.stat().st_mtime_ns): path.stat().st_size for path in files}


def list_segments(lab):
    return list((lab.engine.settings.lab / "indexes" / "segments").iterdir())


def test_an_edit_writes_only_its_own_page(keyword_lab, notes):
    before = list_index_files(keyword_lab)
    (notes / "7.md").write_text("# Airships\n\nA zeppelin floats.")
    keyword_lab.sync()
    assert [hit.page_id for hit in keyword_lab.search("zeppelin term7x0")] == ["notes/7.md"]
    assert not keyword_lab.search("term7x0")
    written = [size for file, size in list_index_files(keyword_lab).items() if file not in before]
    assert sum(written) < sum(before.values()) / 20


def test_every_combination_of_sets_uses_the_same_segments(keyword_lab, docs, notes):
    keyword_lab.add("manual", docs)
    keyword_lab.add("copy", notes)
    before = list_index_files(keyword_lab)
    assert len(keyword_lab.search("term7x0", set=["notes", "copy"])) == 2
    new_files = list_index_files(keyword_lab).keys() - before.keys()
    assert {path.parent.name for path, _ in new_files} == {"language"}


def test_segments_and_disk_use_stay_bounded_over_many_syncs(keyword_lab, notes, monkeypatch):
    monkeypatch.setattr("docmcp_lab.retrieval.index.building.segments.MIN_SEGMENT_SIZE", 0)
    initial_size = sum(list_index_files(keyword_lab).values())
    for number in range(24):
        page = notes / f"{number}.md"
        page.write_text(page.read_text().replace("Note", "Memo"))
        keyword_lab.sync()
        assert len(list_segments(keyword_lab)) <= 5
        assert sum(list_index_files(keyword_lab).values()) < 1.7 * initial_size
    assert len(keyword_lab.search("memo", limit=40)) == 24


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_reader_holds_no_index_of_an_earlier_sync(keyword_lab, notes, docs):
    keyword_lab.add("manual", docs)
    reader, descriptor_counts = Lab(keyword_lab.engine.settings.lab), []
    reader.search("term7x0", set="notes")
    for number in range(4):
        (notes / "7.md").write_text(f"# Airships\n\nzeppelin{number}")
        keyword_lab.sync()
        assert reader.search(f"zeppelin{number}")
        descriptor_counts.append(len(list(Path("/proc/self/fd").iterdir())))
    assert descriptor_counts[-1] <= descriptor_counts[0]
    mappings = Path("/proc/self/maps").read_text().splitlines()
    assert not [line for line in mappings if str(notes.parent) in line and line.endswith("(deleted)")]


@pytest.mark.skipif(os.name == "nt", reason="sets a POSIX resource limit")
def test_sixty_sets_work_with_few_file_descriptors(tmp_path):
    lab = Lab(tmp_path / "lab")
    with lab.engine.store.begin_write():
        for number in range(60):
            lab.engine.store.put_page(f"set{number}", Page("page", "Kiln", f"The kiln has code{number}."))
            lab.engine.store.put_set(f"set{number}", about=SetMetadata(), source={})
    script = (
        "import resource, sys; from docmcp_lab import Lab, bm25\n"
        "resource.setrlimit(resource.RLIMIT_NOFILE, (32, 32)); lab = Lab(sys.argv[1])\n"
        "print(len(lab.search('kiln', pipeline=bm25(), limit=99)))\n"
        "print(sum(len(lab.search('kiln', pipeline=bm25(), set=f'set{n}')) for n in range(60)))"
    )
    output = subprocess.check_output([sys.executable, "-c", script, tmp_path / "lab"], text=True)
    assert output.split() == ["60", "60"]


def test_a_derived_index_is_rebuilt_whole_after_an_edit(keyword_lab, notes):
    @derived
    def load_title_lengths(corpus):
        yield {"lengths": np.array([len(page.title) for page in corpus.pages])}

    @stage
    def longest_title(corpus):
        return lambda query: load_title_lengths(corpus)["lengths"]

    assert keyword_lab.search("any", pipeline=longest_title())[0].title == "Note 10"
    (notes / "7.md").write_text("# The longest title\n\nText.")
    keyword_lab.sync()
    assert keyword_lab.search("any", pipeline=longest_title())[0].page_id == "notes/7.md"


def test_an_export_holds_no_deleted_text(keyword_lab, notes, tmp_path):
    (notes / "7.md").write_text("# Airships\n\nA zeppelin floats.")
    keyword_lab.sync()
    keyword_lab.export(tmp_path / "export", semantic=False)
    data = b"".join(path.read_bytes() for path in (tmp_path / "export").rglob("*") if path.is_file())
    assert b"zeppelin" in data
    assert b"term7x0" not in data


@pytest.fixture
def embedded_texts(monkeypatch):
    texts, encode_documents = [], cached_calls._encode_documents

    def record_texts(*arguments):
        texts.extend(arguments[-1].texts_by_key.values())
        return encode_documents(*arguments)

    monkeypatch.setattr(cached_calls, "_encode_documents", record_texts)
    return texts


def test_only_live_and_new_text_is_embedded(keyword_lab, notes, embedded_texts, monkeypatch):
    monkeypatch.setattr(vector_index, "MAX_EXACT_ROWS", 2)
    monkeypatch.setattr(cleanup, "MAX_EXPIRED_VECTORS", 1)
    original = (notes / "7.md").read_text()
    (notes / "7.md").unlink()
    keyword_lab.sync()
    keyword_lab.pipeline = dense().top(1)
    assert keyword_lab.search("Note 8")[0].page_id == "notes/8.md"
    assert len(embedded_texts) == 39

    # The restored page revives a row that was not embedded. The renamed one has a cached vector.
    (notes / "7.md").write_text(original)
    (notes / "8.md").rename(notes / "eight.md")
    keyword_lab.sync()
    assert [keyword_lab.search(f"Note {n}")[0].page_id for n in (7, 8)] == ["notes/7.md", "notes/eight.md"]
    assert len(embedded_texts) == 40

    entry_counts = []
    for vehicle in ("zeppelin", "submarine", "tractor", "bicycle"):
        (notes / "new.md").write_text(f"# Vehicle\n\nA {vehicle}.")
        keyword_lab.sync()
        assert keyword_lab.search(vehicle)[0].page_id == "notes/new.md"
        with closing(sqlite3.connect(keyword_lab.engine.settings.lab / "cache.sqlite")) as connection:
            entry_counts += connection.execute("SELECT count(*) FROM entries").fetchone()
    assert len(embedded_texts) == 44
    assert entry_counts == [41, 42, 42, 42]


def test_an_index_file_with_a_zeroed_tail_is_rebuilt(keyword_lab):
    directory, expected = keyword_lab.engine.settings.lab, keyword_lab.search("note term39x4", limit=40)
    for pattern in ("units.bin", "body.bin", "title.bin", "manifest.json"):
        (path,) = directory.rglob(pattern)
        data = path.read_bytes()
        path.write_bytes(data[: len(data) // 2].ljust(len(data), b"\0"))
        assert Lab(directory).search("note term39x4", limit=40) == expected
        keyword_lab.engine.delete_stale_indexes()


def test_a_forced_sync_rebuilds_the_indexes(keyword_lab):
    directory, expected = keyword_lab.engine.settings.lab, keyword_lab.search("term39x4")
    size = get_directory_size(directory / "indexes")
    (path,) = directory.rglob("units.bin")
    with path.open("r+b") as file:
        file.write(bytes(path.stat().st_size - 20))
    assert keyword_lab.search("term39x4") != expected
    keyword_lab.sync(force=True)
    assert get_directory_size(directory / "indexes") == size
    assert keyword_lab.search("term39x4") == Lab(directory).search("term39x4") == expected
