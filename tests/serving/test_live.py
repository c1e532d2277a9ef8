import re
import shutil
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest.mock import Mock

import pytest

from docmcp_lab import Lab, bm25, by_window, dense, fuse, stage
from docmcp_lab.deploy.installation import build_live_command
from docmcp_lab.indexing.watch import watch_local_sources
from docmcp_lab.retrieval.index import chunks, embeddings
from docmcp_lab.retrieval.models import registry as library
from docmcp_lab.serving.tools import RANKING

QUERY = "how do I retry a failed job"


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def write_edition(directory, edition):
    directory.mkdir(exist_ok=True)
    for number in range(6):
        (directory / f"{number}.md").write_text(
            f"# Page {number} of edition{edition}\n\nThe widget is in edition{edition}.\n"
        )


@pytest.fixture
def editions(tmp_path):
    lab = Lab(tmp_path / "editions")
    lab.pipeline = bm25()
    write_edition(tmp_path / "pages", 0)
    lab.add("docs", tmp_path / "pages")
    return lab


def test_making_the_server_loads_nothing_heavy(indexed_lab):
    script = (
        "import sys, docmcp_lab.cli; from docmcp_lab.core.settings import Settings;"
        "from docmcp_lab.serving.server import DocsServer; DocsServer(Settings.load(sys.argv[1]));"
        "print(*{'numpy', 'markdown_it', 'faiss', 'onnxruntime', 'torch', 'pandas'} & sys.modules.keys())"
    )
    command = [sys.executable, "-c", script, indexed_lab.engine.settings.lab]
    assert subprocess.check_output(command, text=True).strip() == ""


def test_stdio_survives_writes_to_descriptor_1_and_edits_are_picked_up(connect, editions, tmp_path):
    @stage
    def write_to_stdout(corpus):
        import os

        os.write(1, b"loading\n")

        def rank(query, ranking):
            os.write(1, b'{"half a line": ')
            return ranking

        return rank

    editions.pipeline = bm25() >> write_to_stdout()
    # A client starts the server in the user's project, whose modules must not replace ours.
    (tmp_path / "click.py").write_text("raise SystemExit(1)")
    agent = connect(build_live_command(editions.engine.settings.lab), cwd=tmp_path, mode="legacy")
    assert len(agent.search_page_ids("widget")) == len(agent.search_page_ids("edition0")) == 6
    (tmp_path / "pages" / "new.md").write_text("# Zeppelins\n\nThey float.")
    wait_until(lambda: agent.search_page_ids("zeppelins") == ["docs/new.md"])


def test_a_later_server_syncs_only_if_files_have_changed(editions, tmp_path, monkeypatch):
    def count_syncs_in_one_poll():
        with monkeypatch.context() as patch:
            patch.setattr(subprocess, "run", run := Mock(wraps=subprocess.run))
            stopped = Mock(wait=Mock(side_effect=[False, True]))
            watch_local_sources(editions.engine.store, editions.engine.settings, stopped)
        return sum("sync" in call.args[0] for call in run.call_args_list)

    assert (count_syncs_in_one_poll(), count_syncs_in_one_poll()) == (1, 0)
    write_edition(tmp_path / "pages", 1)
    assert count_syncs_in_one_poll() == 1
    assert "edition1" in editions.read("0.md")


def test_a_slow_model_gives_keyword_results_with_a_note(serve, lab, monkeypatch):
    loaded, load = threading.Event(), library.ModelRegistry.load_compiled_encoder
    expected = {
        pipeline.name: [hit.page_id for hit in lab.search(QUERY, 8, pipeline=pipeline)]
        for pipeline in (bm25(), dense())
    }
    monkeypatch.setattr(
        library.ModelRegistry,
        "load_compiled_encoder",
        lambda *arguments: loaded.wait(120) and load(*arguments),
    )
    agent = serve(lab, dense(), model_wait=0)
    result = agent.call_tool("search_docs", query=QUERY)
    loaded.set()
    assert result.content[0].text.startswith(
        "Note: Fell back to keyword search: The model or its index is still loading"
    )
    assert result.meta[RANKING]["pages"] == expected["bm25"]
    wait_until(lambda: "Fell back" not in agent.get_text("search_docs", query=QUERY))
    assert agent.search_page_ids(QUERY) == expected["dense"]


def test_a_missing_model_gives_keyword_results_with_a_note(serve, indexed_lab, tmp_path):
    agent = serve(indexed_lab, fuse(bm25(), dense(model=tmp_path)))
    reply = agent.get_text("search_docs", query=QUERY)
    assert re.match(r"Note: Fell back to keyword search: .*config\.json", reply)
    assert "manual/guide/retries.md" in reply


def test_a_changed_embedding_model_rebuilds_every_vector(serve, lab, docs, tmp_path):
    other = dense(model="sentence-transformers/all-MiniLM-L6-v2")
    agent = serve(lab, model_wait=600)
    before = agent.search_page_ids(QUERY, limit=18, mode="semantic")
    lab.pipeline = other
    (docs / "new.md").write_text("# Giving up\n\nA job that keeps failing is abandoned.")
    lab.sync()
    clean = Lab(tmp_path / "clean")
    clean.pipeline = other
    clean.add("manual", docs)

    def get_vectors(source_lab):
        retriever = source_lab.engine.get_retriever()
        model = embeddings.Embedding(*map(retriever.pipeline.settings.get, ("model", "revision")))
        return embeddings.load_vectors(retriever.corpus, model, "chunks")

    assert (get_vectors(lab) * get_vectors(clean)).sum(axis=1).min() > 0.999
    after = agent.search_page_ids(QUERY, limit=18, mode="semantic")
    assert after == [hit.page_id for hit in lab.search(QUERY, 18)] != before


def test_three_servers_search_during_syncs(connect, editions, tmp_path):
    agents = [connect(build_live_command(editions.engine.settings.lab)) for _ in range(3)]
    last_edition, start_barrier = 8, threading.Barrier(4)

    def search_until_last_edition(agent):
        seen_editions = []
        start_barrier.wait()
        while str(last_edition) not in seen_editions:
            reply = agent.get_text("search_docs", query="widget")
            reply_editions = re.findall(r"edition(\d+)", reply)
            assert len(reply_editions) >= 6
            assert len(set(reply_editions)) == len(set(re.findall(r"Version: docs (\w+)", reply))) == 1
            seen_editions.append(reply_editions[0])
        return seen_editions

    with ThreadPoolExecutor(3) as pool:
        searches = [pool.submit(search_until_last_edition, agent) for agent in agents]
        start_barrier.wait()
        for edition in range(1, last_edition + 1):
            # Hold the writer lock, or a server's own sync could store a half-written edition.
            with editions.engine.store.begin_write():
                write_edition(tmp_path / "pages", edition)
            editions.sync()
        for future in searches:
            assert future.result() == sorted(future.result())


def test_a_search_outlives_the_deletion_of_indexes_that_it_is_building(serve, editions, monkeypatch):
    agent, cut = serve(editions), chunks.ChunkedSegment._build_chunks
    assert agent.search_page_ids("widget")
    deletions = []

    def build_chunks_and_delete_directory(self):
        yield from cut(self)
        if not deletions:
            deletions.append(shutil.rmtree(self.segment.indexes.directory))

    monkeypatch.setattr(chunks.ChunkedSegment, "_build_chunks", build_chunks_and_delete_directory)
    editions.pipeline = by_window() >> bm25()
    assert len(agent.search_page_ids("widget")) == 6
    assert deletions


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_live_server_releases_the_indexes_of_earlier_syncs(serve, editions, tmp_path):
    agent, descriptor_counts = serve(editions), []
    for edition in range(1, 6):
        write_edition(tmp_path / "pages", edition)
        editions.sync()
        assert len(agent.search_page_ids(f"edition{edition}")) == 6
        descriptor_counts.append(len(list(Path("/proc/self/fd").iterdir())))
    # A worker thread may open its own connection to the store.
    assert descriptor_counts[-1] <= descriptor_counts[0] + 4
    mappings = Path("/proc/self/maps").read_text().splitlines()
    assert not [line for line in mappings if str(tmp_path) in line and line.endswith("(deleted)")]
