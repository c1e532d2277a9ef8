import os
import signal
import subprocess
import sys
from itertools import count, islice

import pytest

from docmcp_lab import Lab, bm25
from docmcp_lab.core import parallel
from docmcp_lab.core.errors import DocmcpError, InputError
from docmcp_lab.core.parallel import ProcessPool, map_in_batches, map_on_cores


@pytest.fixture(scope="module")
def pool():
    pool = ProcessPool(worker_count=2, idle_timeout_seconds=10)
    yield pool
    pool.executor.shutdown()


@pytest.fixture
def use_workers(pool, monkeypatch):
    def use():
        monkeypatch.setattr(parallel, "MAX_SERIAL_SECONDS", 0)
        monkeypatch.setattr(parallel, "_cpu_pool", pool)

    return use


def test_short_work_stays_in_this_process():
    assert set(map_on_cores(lambda _: os.getpid(), range(20))) == {os.getpid()}


def test_long_work_moves_to_workers_in_order_and_reads_few_items_ahead(use_workers):
    use_workers()
    items = count()
    results = list(islice(map_on_cores(lambda item: (item, os.getpid()), items), 20))
    assert [item for item, _ in results] == list(range(20))
    assert [pid == os.getpid() for _, pid in results] == [True] + [False] * 19
    assert next(items) < 30


def test_batches_keep_their_order_across_processes(use_workers):
    use_workers()
    results = list(map_in_batches(lambda item: (item, os.getpid()), range(10), batch_size=3))
    assert [item for item, _ in results] == list(range(10))
    assert [pid == os.getpid() for _, pid in results] == [True] * 3 + [False] * 7


def test_an_audit_and_mined_queries_are_equal_on_workers(tmp_path, use_workers):
    for index in range(120):
        words = " ".join(f"word{index // 2}x{position}" for position in range(100))
        text = f"# Page {index}\n\n## How do I rotate signing key{index}?\n\n{words}\n\nEdit this page."
        (tmp_path / f"{index}.md").write_text(text)
    lab = Lab(tmp_path / ".lab")
    lab.pipeline = bm25()
    lab.add("docs", tmp_path)
    findings, queries = lab.audit().findings, list(lab.mine_queries(120))
    assert {finding.kind for finding in findings} == {"near-duplicate", "boilerplate"}
    assert len(queries) == 120
    use_workers()
    assert (lab.audit().findings, list(lab.mine_queries(120))) == (findings, queries)


def test_an_error_in_a_worker_reaches_the_caller(pool):
    def fail(item):
        raise InputError(f"{item} is invalid.")

    with pytest.raises(InputError, match="7 is invalid"):
        list(pool.map(fail, [7]))


def test_a_killed_worker_is_an_error_and_is_replaced(pool):
    with pytest.raises(DocmcpError, match="worker process was killed"):
        list(pool.map(lambda _: os.kill(os.getpid(), signal.SIGKILL), [0]))
    assert list(pool.map(abs, [-1, -2])) == [1, 2]


def test_an_interrupt_ends_the_running_tasks():
    script = (
        "import os, signal, time; from docmcp_lab.core.parallel import ProcessPool\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "def interrupt_parent(pid): time.sleep(0.2); os.kill(pid, signal.SIGINT); time.sleep(600)\n"
        "try: list(ProcessPool(1, 10).map(interrupt_parent, [os.getpid()]))\n"
        "except KeyboardInterrupt: print('interrupted')\n"
    )
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=60)
    assert (process.stdout, process.stderr) == ("interrupted\n", "")


def test_workers_exit_when_their_parent_is_killed():
    script = (
        "import os, signal, time; from docmcp_lab.core.parallel import ProcessPool\n"
        "def kill_parent(pid): os.kill(pid, signal.SIGKILL); time.sleep(90)\n"
        "list(ProcessPool(2, 90).map(kill_parent, [os.getpid()]))\n"
    )
    # Workers inherit the output pipes, so these close only when every worker has exited.
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=60)
    assert process.returncode == -signal.SIGKILL


def test_workers_neither_rerun_the_script_nor_import_from_the_current_directory(tmp_path):
    (directory := tmp_path / "cloned").mkdir()
    for name in ("loky", "multiprocessing", "pickle"):
        (directory / f"{name}.py").write_text("open('imported', 'w').close()")
    (script := tmp_path / "script.py").write_text(
        "from docmcp_lab.core.parallel import ProcessPool\n"
        "print('started', flush=True)\n"
        "print(*ProcessPool(2, 10).map(abs, [-1, -2]))\n"
    )
    output = subprocess.check_output([sys.executable, script], cwd=directory, text=True, timeout=60)
    assert output == "started\n1 2\n"
    assert not (directory / "imported").exists()


def test_workers_give_the_same_pages_problems_and_chunks(tmp_path, use_workers):
    (site := tmp_path / "site").mkdir()
    for index in range(120):
        body = f"<div>Shared banner of the site</div><h1>Task {index}</h1><p>Step {index} copies a file.</p>"
        suffix, text = ("html", body) if index % 7 else ("md", f"# Note {index}\n\nText {index}.")
        (site / f"page{index:03}.{suffix}").write_text(text)
    (site / "page050.html").write_bytes(bytes(range(256)))

    def index_site(name):
        lab = Lab(tmp_path / name)
        lab.pipeline = bm25()
        report = lab.add("site", site)
        chunk_texts = [chunk.text for chunk in lab.engine.get_retriever().corpus.chunks]
        return repr(report), list(lab.pages()), chunk_texts

    expected = index_site("serial")
    use_workers()
    assert index_site("parallel") == expected
    assert "page050.html" in expected[0]
    assert len(expected[1]) == 119
