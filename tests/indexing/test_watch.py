from types import SimpleNamespace

from docmcp_lab.core.settings import Settings
from docmcp_lab.core.storage.store import Store
from docmcp_lab.indexing import watch


def test_only_repeatedly_slow_scans_lengthen_the_poll_interval(tmp_path, monkeypatch):
    scan_seconds, intervals = [2.0, 0.001, 9.0, 0.1, 0.1, 0.1, 5.0, 5.0, 5.0], []
    clock = iter(reading for seconds in scan_seconds for reading in (0, seconds))
    monkeypatch.setattr(watch, "time", SimpleNamespace(monotonic=clock.__next__))

    def record_wait(interval):
        intervals.append(interval)
        return len(intervals) > len(scan_seconds)

    watch.watch_local_sources(Store(tmp_path), Settings.load(tmp_path), SimpleNamespace(wait=record_wait))
    assert intervals == [1.5, 1.5, 1.5, 1.5, 1.5, 5, 5, 5, 5, 30]
