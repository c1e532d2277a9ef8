import json

import pytest

from docmcp_lab.sources import sync as sync_module
from docmcp_lab.sources.source import Source

TOPIC = '<topic id="t"><title>A</title><body><p audience="staff">Old</p><p>Kept</p></body></topic>'
RECORD = json.dumps({"_id": "a", "title": "A", "text": "Old"})


@pytest.fixture
def read_sources(monkeypatch):
    """Each source that a sync reads."""
    sources, read_source = [], sync_module.read_source
    monkeypatch.setattr(
        sync_module, "read_source", lambda source, *rest: sources.append(source) or read_source(source, *rest)
    )
    return sources


@pytest.fixture
def exact_timestamps(monkeypatch):
    monkeypatch.setattr("docmcp_lab.sources.local.directory.TIMESTAMP_RESOLUTION_NS", 0)


@pytest.mark.usefixtures("exact_timestamps")
@pytest.mark.parametrize(("name", "text"), [("a.dita", TOPIC), ("corpus.jsonl", RECORD)])
def test_an_unchanged_source_is_not_read_again(write, sync, store, read_sources, name, text):
    directory = write({name: text, ".gitignore": "*.jsonl"})
    sync(directory)
    source = Source.from_data(store.list_sets()[0].source, store.directory)
    (report,) = sync_module.sync_set(store, "docs", source)
    assert (report.pages, report.unchanged, len(read_sources)) == (1, 1, 1)
    write({name: text.replace("Old", "Newer")})
    assert sync_module.sync_set(store, "docs", source)[0].changed
    sync_module.sync_set(store, "docs", source, force=True)
    assert len(read_sources) == 3


@pytest.mark.usefixtures("exact_timestamps")
def test_a_changed_filter_or_option_is_applied(write, sync):
    directory, ditaval = write({"a.dita": TOPIC}), write({"x.ditaval": "<val/>"}, "filters") / "x.ditaval"
    sync(directory, ditaval=ditaval)
    ditaval.write_text('<val><prop att="audience" val="staff" action="exclude"/></val>')
    assert sync(directory, ditaval=ditaval).changed
    assert sync(directory).changed


def test_a_file_that_was_just_written_is_read_again(write, sync, read_sources, monkeypatch):
    monkeypatch.setattr("docmcp_lab.sources.local.directory.TIMESTAMP_RESOLUTION_NS", 10**12)
    directory = write({"corpus.jsonl": RECORD})
    sync(directory)
    sync(directory)
    assert len(read_sources) == 2
