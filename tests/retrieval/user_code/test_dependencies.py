import os
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from docmcp_lab import Lab, bm25, chunker, fuse, stage
from docmcp_lab.retrieval.models.resolver import get_directory_stamp

PAGES = {"one": "red apple", "two": "red cherry"}


@stage
def read_when_prepared(corpus, *, directory):
    title = Path(directory, "title.txt").read_text()
    return lambda query: [float(page.title == title) for page in corpus.pages]


@stage
def read_when_ranking(corpus, *, directory):
    return lambda query: [
        float(page.title == Path(directory, "title.txt").read_text()) for page in corpus.pages
    ]


@stage
def read_database(corpus, *, directory):
    with closing(sqlite3.connect(Path(directory, "title.sqlite"))) as connection:
        (title,) = connection.execute("SELECT title FROM preference").fetchone()
    return lambda query: [float(page.title == title) for page in corpus.pages]


@stage
def import_module_in_body(corpus, *, directory):
    import local_preferences

    return lambda query: [float(page.title == local_preferences.TITLE) for page in corpus.pages]


def write_preference(directory, title):
    (directory / "title.txt").write_text(title)
    (directory / "local_preferences.py").write_text("from local_titles import TITLE")
    (directory / "local_titles.py").write_text(f"TITLE = {title!r}")
    with closing(sqlite3.connect(directory / "title.sqlite")) as connection:
        connection.executescript(
            f"DROP TABLE IF EXISTS preference; CREATE TABLE preference AS SELECT '{title}' title"
        )


def get_top_page(lab, pipeline):
    retriever = lab.engine.get_retriever(pipeline)
    return retriever.get_page_ids(retriever.run(["red"])[0])[0]


@pytest.mark.parametrize(
    "user_stage", [read_when_prepared, read_when_ranking, read_database, import_module_in_body]
)
def test_a_changed_file_changes_the_measured_ranking(make_lab, tmp_path, monkeypatch, user_stage):
    lab = make_lab(PAGES)
    directory = tmp_path / "data"
    directory.mkdir()
    monkeypatch.syspath_prepend(directory)
    pipeline = fuse(bm25(), user_stage(directory=directory), weights=[0.1, 1])
    for title in ("one", "two", "one"):
        write_preference(directory, title)
        assert get_top_page(lab, pipeline) == f"t/{title}"
        assert get_top_page(Lab(lab.engine.settings.lab), pipeline) == f"t/{title}"


@chunker
def append_title(page, *, directory):
    is_preferred = page.title == Path(directory, "title.txt").read_text()
    return [page.markdown + " red" * 5 * is_preferred]


def test_a_changed_file_changes_the_chunks_and_an_export_keeps_them(make_lab, tmp_path):
    lab = make_lab(PAGES)
    (directory := tmp_path / "data").mkdir()
    pipeline = append_title(directory=directory) >> bm25()
    for title in ("one", "two"):
        write_preference(directory, title)
        assert get_top_page(lab, pipeline) == f"t/{title}"
        assert get_top_page(Lab(lab.engine.settings.lab), pipeline) == f"t/{title}"
    server = lab.export(tmp_path / "server", pipeline, semantic=False, queries=["red"])
    assert server.check.identical == server.check.searches


def test_a_stage_that_reads_no_file_is_cached(make_lab):
    @stage
    def count_words(corpus):
        import json

        return lambda query: [len(json.dumps(chunk.text).split()) for chunk in corpus.chunks]

    retriever = make_lab(PAGES).engine.get_retriever(count_words())
    retriever.run(["red"])
    assert retriever.cacheable


def test_a_change_in_a_models_subdirectory_changes_its_stamp(tmp_path):
    config = tmp_path / "1_Pooling" / "config.json"
    config.parent.mkdir()
    config.write_text("{}")
    stamp = get_directory_stamp(str(tmp_path))
    os.utime(config, ns=(0, 0))
    assert get_directory_stamp(str(tmp_path)) != stamp
