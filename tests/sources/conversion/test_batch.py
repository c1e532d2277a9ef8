"""A sync converts only what changed, and stores the same pages as a first sync."""

import itertools
import os

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from docmcp_lab.core.storage.store import Store
from docmcp_lab.sources.source import make_source
from docmcp_lab.sources.sync import sync_set


def build_html(title, banner="Call our sales team today for a quote", head=""):
    main = f"<div><h1>{title}</h1><p>{title} text.</p></div>"
    return f"<head>{head}</head><body><div class=top>{banner}</div>{main}"


NOINDEX = '<meta name="robots" content="noindex, follow">'
# The contents that each file can have. None deletes it.
VARIANTS = {
    "a.rst": ["A\n===\n\n:ref:`setup`\n\n.. include:: part.inc\n", "A\n===\n"],
    "b.rst": [".. _setup:\n\nSetup\n=====\n", ".. _setup:\n\nInstall\n=======\n", None],
    "0.md": ["(setup)=\n# Earlier\n", "---\ndraft: true\n---\n# Draft\n", "", None],
    "part.inc": ["One.", "Two.", None],
    "bad.ipynb": ["", {"cells": [{"cell_type": "markdown", "source": "Good"}]}, None],
    **{
        f"{name}.html": [
            build_html(name),
            build_html(name, f"Only {name}"),
            build_html(name, head=NOINDEX),
            None,
        ]
        for name in ("w", "x", "y", "z")
    },
}
FIRST_FILES = {name: variants[0] for name, variants in VARIANTS.items()}
EDITS = [(name, variant) for name, variants in VARIANTS.items() for variant in variants]
_example_numbers = itertools.count()


def read_state(store):
    pages = list(store.iter_pages(["docs"]))
    return pages, store.get_toc("docs"), store.get_problems("docs"), store.list_sets()[0].about


@settings(max_examples=15, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.lists(st.sampled_from(EDITS), min_size=1, max_size=4), min_size=2, max_size=5))
def test_any_sequence_of_edits_gives_the_result_of_a_first_sync(write, tmp_path, steps):
    name = f"example{next(_example_numbers)}"
    source = make_source(directory := write(FIRST_FILES, f"{name}/docs"))
    store, fresh_store = Store(tmp_path / name / "lab"), Store(tmp_path / name / "fresh")
    for edits in [[], *steps]:
        for file_name, variant in edits:
            (directory / file_name).unlink(missing_ok=True)
            write({} if variant is None else {file_name: variant}, f"{name}/docs")
        sync_set(store, "docs", source, force=True)
    sync_set(fresh_store, "docs", source)
    assert read_state(store) == read_state(fresh_store)


@pytest.mark.parametrize(
    ("edits", "expected_paths"),
    [
        ({}, []),
        ({"part.inc": "Two."}, ["a.rst"]),
        ({"0.md": "(setup)=\n# Earlier\n\nMore."}, ["0.md"]),
        ({"0.md": "(setup)=\n# Renamed\n"}, ["0.md", "a.rst"]),
        ({"w.html": build_html("New")}, ["w.html"]),
        (
            {"w.html": build_html("w", "1"), "x.html": build_html("x", "2")},
            [f"{name}.html" for name in "wxyz"],
        ),
    ],
)
def test_only_changed_files_and_their_dependents_are_converted(
    write, sync, converted_paths, edits, expected_paths
):
    sync(write(FIRST_FILES))
    converted_paths.clear()
    sync(write(FIRST_FILES | edits))
    assert converted_paths == expected_paths


def test_an_edit_that_keeps_size_and_modification_time_is_seen(write, sync, monkeypatch):
    monkeypatch.setattr("docmcp_lab.sources.local.directory.TIMESTAMP_RESOLUTION_NS", 0)
    sync(directory := write({"a.md": "One", "b.md": "B"}))
    stat = (directory / "a.md").stat()
    write({"a.md": "Two"})
    os.utime(directory / "a.md", ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert sync(directory).changed == ("a.md",)


def test_another_converter_version_converts_again(write, sync, converted_paths, monkeypatch):
    sync(write({"a.md": "A", "b.md": "B"}))
    monkeypatch.setattr("docmcp_lab.sources.conversion.cache.compute_converter_version", lambda: "next")
    sync(write({}))
    assert converted_paths == ["a.md", "b.md"] * 2


def test_an_edit_is_stored_after_a_sync_that_was_rolled_back(write, sync, store):
    sync(write({"a.md": "One", "b.md": "B"}))
    with pytest.raises(KeyboardInterrupt), store.begin_write():
        sync(write({"a.md": "Two"}))
        raise KeyboardInterrupt
    assert sync(write({})).changed == ("a.md",)


def test_noindex_deprioritizes_a_page_only_while_most_pages_lack_it(write, read):
    def list_deprioritized(marked_names):
        files = {f"{name}.html": build_html(name, head=NOINDEX * (name in marked_names)) for name in "abc"}
        return [path for path, page in read(write(files)).items() if page.deprioritized]

    assert [list_deprioritized(names) for names in ("a", "ab", "a")] == [["a.html"], [], ["a.html"]]
