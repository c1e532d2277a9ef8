"""What a lab does while its vectors are being built, and when that is interrupted or distributed."""

import os
import signal
import subprocess
import sys

import numpy as np
import pytest
from click.testing import CliRunner

from docmcp_lab import Lab, bm25, dense
from docmcp_lab.cli import main
from docmcp_lab.core.errors import ModelError
from docmcp_lab.core.storage.cache import Cache
from docmcp_lab.retrieval.index import embeddings
from docmcp_lab.retrieval.models import cached_calls

QUERY = "how do I retry a failed job"
NOTE = "Fell back to keyword search: The vectors of notes are still being built"


@pytest.fixture
def notes(tmp_path):
    (directory := tmp_path / "notes").mkdir()
    for number in range(12):
        (directory / f"{number}.md").write_text(
            f"# Airship {number}\n\nA zeppelin floats at {number}00 metres."
        )
    return directory


@pytest.fixture
def before_each_batch(monkeypatch):
    """Calls a function with each batch of texts that is about to be encoded."""
    encode_documents = cached_calls._encode_documents

    def set_callback(callback):
        def encode_texts(models, spec, prompt, task):
            if texts := task.texts_by_key:
                callback(texts)
            return encode_documents(models, spec, prompt, task)

        monkeypatch.setattr(cached_calls, "_encode_documents", encode_texts)

    return set_callback


def load_chunk_vectors(lab):
    retriever = lab.engine.get_retriever(dense())
    embedding = embeddings.Embedding(*map(retriever.pipeline.settings.get, ("model", "revision")))
    return embeddings.load_vectors(retriever.corpus, embedding, "chunks")


def test_keywords_find_a_new_set_while_its_vectors_are_built(lab, notes, serve, before_each_batch):
    other, agent, seen = Lab(lab.engine.settings.lab), serve(lab), []

    def check_searches(texts):
        hits = other.search("zeppelin")
        assert hits.notes[0].startswith(NOTE)
        assert "zeppelin" in other.read(hits[0].page_id)
        assert agent.get_text("search_docs", query="zeppelin").startswith(f"Note: {NOTE}")
        assert agent.search_page_ids("zeppelin", mode="keyword", limit=10) == [hit.page_id for hit in hits]
        assert not other.search(QUERY, set="manual").fallbacks
        seen.append(texts)

    before_each_batch(check_searches)
    lab.add("notes", notes)
    assert len(seen) == 1
    assert not other.search("zeppelin").fallbacks
    assert agent.search_page_ids("dirigible")[0].startswith("notes/")


def test_a_sync_shows_nothing_until_its_vectors_are_built(lab, docs, before_each_batch):
    other, expected, seen = Lab(lab.engine.settings.lab), lab.search("zeppelin"), []
    (docs / "new.md").write_text("# Airships\n\nA zeppelin floats.")
    before_each_batch(lambda texts: seen.append(other.search("zeppelin")))
    lab.sync()
    assert seen == [expected]
    assert not seen[0].fallbacks
    assert other.search("zeppelin")[0].page_id == "manual/new.md"


@pytest.mark.parametrize("error_type", [KeyboardInterrupt, ModelError])
def test_a_failed_add_leaves_no_set_and_the_next_resumes(lab, notes, before_each_batch, error_type):
    lab, expected, sizes = Lab(lab.engine.settings.lab, batch_size=2), lab.search(QUERY), []

    def fail_once(texts):
        sizes.append(len(texts))
        if len(sizes) == 3:
            raise error_type

    before_each_batch(fail_once)
    with pytest.raises(error_type):
        lab.add("notes", notes)
    assert [docs.name for docs in lab.sets()] == ["manual"]
    assert lab.search(QUERY) == expected
    assert not lab.engine.get_unfinished_sets()
    lab.add("notes", notes)
    assert sizes == [4, 4, 4, 4]


def test_a_killed_add_stays_searchable_and_a_sync_finishes_it(tmp_path, notes, before_each_batch):
    script = (
        "import os, sys; from docmcp_lab import Lab; from docmcp_lab.retrieval.index import embeddings\n"
        "embeddings._average_by_page = lambda *given: os._exit(9)\n"
        "Lab(sys.argv[1]).add('notes', sys.argv[2])"
    )
    assert subprocess.run([sys.executable, "-c", script, tmp_path / "own", notes]).returncode == 9
    lab = Lab(tmp_path / "own")
    assert lab.search("zeppelin").notes[0].startswith(NOTE)
    before_each_batch(lambda texts: pytest.fail("vectors that were built are built again"))
    lab.sync()
    assert not lab.search("zeppelin").fallbacks


def test_a_cluster_that_loses_a_worker_embeds_as_one_process_does(tmp_path, docs, monkeypatch):
    distributed = pytest.importorskip("distributed")
    local, clustered = (Lab(tmp_path / name, batch_size=2) for name in ("local", "clustered"))
    local.add("manual", docs)
    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None, "silence_logs": 50}
    with distributed.Client(n_workers=2, local_directory=str(tmp_path), **options) as client:
        workers = list(client.run(os.getpid).values())
        put = Cache.put

        def kill_a_worker_after_one_batch(cache, entries, owner=""):
            if owner and len(workers) == 2 and len(entries) == 4:
                os.kill(workers.pop(), signal.SIGKILL)
            put(cache, entries, owner)

        monkeypatch.setattr(Cache, "put", kill_a_worker_after_one_batch)
        monkeypatch.setattr("docmcp_lab.retrieval.models.registry.ModelRegistry.load_document_encoder", None)
        clustered.add("manual", docs, cluster=client)
        assert len(workers) == 1
        assert np.array_equal(load_chunk_vectors(clustered), load_chunk_vectors(local))

        (docs / "new.md").write_text("# Airships\n\nA zeppelin floats.")
        command = ["--lab", str(tmp_path / "clustered"), "sync", "--cluster", client.scheduler.address]
        assert CliRunner().invoke(main, command, catch_exceptions=False).exit_code == 0
    assert clustered.search("dirigible")[0].page_id == "manual/new.md"


def test_a_waiting_sync_uses_the_source_that_the_previous_writer_stored(tmp_path, docs, monkeypatch):
    lab, other = Lab(tmp_path / "own"), Lab(tmp_path / "own")
    lab.pipeline = bm25()
    lab.add("manual", docs)
    begin_write = lab.engine.store.begin_write

    def begin_after_other_writer():
        monkeypatch.undo()
        other.add("manual", docs, exclude="reference/")
        return begin_write()

    monkeypatch.setattr(lab.engine.store, "begin_write", begin_after_other_writer)
    lab.sync()
    assert len(lab.pages()) == 15
