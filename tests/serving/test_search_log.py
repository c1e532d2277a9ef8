import sqlite3
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from docmcp_lab.core.errors import StoreError
from docmcp_lab.core.settings import Settings
from docmcp_lab.core.storage import search_log
from docmcp_lab.core.storage.logged_searches import LoggedSearch, read_logged_searches
from docmcp_lab.core.storage.search_log import LOG_FILE, SearchLog


def test_nothing_is_written_unless_asked(tmp_path, monkeypatch):
    log = SearchLog(tmp_path, enabled=Settings.load(tmp_path).log_searches)
    log.record_search("secret", ["a"])
    log.record_read("a")
    assert read_logged_searches(tmp_path) == [] and not any(tmp_path.iterdir())
    for word, expected in (("false", False), ("True", True), ("0", False)):
        monkeypatch.setenv("DOCMCP_LOG_SEARCHES", word)
        assert Settings.load(tmp_path).log_searches is expected


def test_a_read_goes_to_the_search_that_found_it_or_else_the_latest(tmp_path, monkeypatch):
    log = SearchLog(tmp_path, enabled=True)
    log.record_search("retry", ["s/retries", "s/é"])
    log.record_search("cancel", ["s/cancelling"])
    for page in ("s/é", "s/linked", "s/é"):
        log.record_read(page)
    SearchLog(tmp_path, enabled=True).record_read("s/read-on-another-server")
    log.record_search(" retry ", ["s/retries"])
    log.record_read("s/retries")
    later = time.time() + search_log.ATTRIBUTION_WINDOW_SECONDS + 1
    monkeypatch.setattr(time, "time", lambda: later)
    log.record_read("s/cancelling")
    assert read_logged_searches(tmp_path) == [
        LoggedSearch("retry", ("s/é", "s/retries")),
        LoggedSearch("cancel", ("s/linked",)),
    ]


def test_the_oldest_searches_are_dropped(tmp_path, monkeypatch):
    monkeypatch.setattr(search_log, "MAX_SEARCHES", 3)
    log = SearchLog(tmp_path, enabled=True)
    for query in [*"abcde", "long" * 1000]:
        log.record_search(query, [])
    assert [search.query for search in read_logged_searches(tmp_path)] == ["e", "d", "c"]


def test_threads_and_processes_lose_nothing(tmp_path):
    script = (
        "import pathlib, sys; from docmcp_lab.core.storage.search_log import SearchLog\n"
        "log = SearchLog(pathlib.Path(sys.argv[1]), enabled=True)\n"
        "for n in range(100):\n"
        "    log.record_search(f'{sys.argv[2]}{n}', []); log.record_read(f'{sys.argv[2]}{n}')"
    )
    processes = [subprocess.Popen([sys.executable, "-c", script, tmp_path, prefix]) for prefix in "ab"]
    log = SearchLog(tmp_path, enabled=True)

    def log_search_and_read(number):
        log.record_search(f"t{number}", [f"t{number}"])
        log.record_read(f"t{number}")

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(log_search_and_read, range(100)))
    assert [process.wait() for process in processes] == [0, 0]
    searches = read_logged_searches(tmp_path)
    assert len(searches) == 300 and all(search.pages_read == (search.query,) for search in searches)


@pytest.mark.parametrize("fault", ["damaged", "newer"])
def test_an_unusable_log_is_reported_and_fails_no_search(tmp_path, caplog, fault):
    path = tmp_path / LOG_FILE
    if fault == "damaged":
        path.write_text("not a database" * 100)
    else:
        with closing(sqlite3.connect(path)) as connection:
            connection.execute("PRAGMA user_version = 99")
    before = path.read_bytes()
    SearchLog(tmp_path, enabled=True).record_search("retry", [])
    assert "not written" in caplog.text and path.read_bytes() == before
    with pytest.raises(StoreError, match=LOG_FILE):
        read_logged_searches(tmp_path)
