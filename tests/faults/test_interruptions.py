import os
import re
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from docmcp_lab import Lab, bm25
from docmcp_lab.core.storage.files import STALE_AGE_SECONDS, create_directory_atomically, write_atomically

FAULTS = "../../benchmarks/faults.py"
OPERATIONS = {"add_set", "sync_sets", "tune_pipeline", "export_server", "save_label"}


def parse_recovered_operations(output):
    return {name for name, _ in re.findall(r"(?m)^(\w+) +(old|new) ", output)}


@pytest.mark.skipif(not hasattr(os, "fork"), reason="the runs that are killed are forked")
def test_a_kill_leaves_all_old_or_all_new_and_the_next_run_finishes(python):
    assert parse_recovered_operations(python(FAULTS, "kills", "--kills", 12)) == OPERATIONS


def test_a_full_disk_leaves_all_old_or_all_new(python):
    output = python(FAULTS, "full-disk", unshare=["--mount"])
    assert parse_recovered_operations(output) == OPERATIONS


def test_a_set_can_be_removed_from_a_full_disk(python):
    assert python("remove_on_full_disk.py", unshare=["--mount"]).splitlines()[-1] == "third/page.md"


def test_only_stale_temporary_directories_are_deleted(tmp_path):
    stale, active, user_owned = (
        tmp_path / f".draft-{suffix}" for suffix in ("a" * 12, "b" * 12, "of-my-novel")
    )
    for directory in (stale, active, user_owned):
        with create_directory_atomically(directory) as temporary_directory:
            (temporary_directory / "vectors.bin").touch()
    old_time = active.stat().st_mtime - STALE_AGE_SECONDS - 60
    for path in (stale, stale / "vectors.bin", active, user_owned, user_owned / "vectors.bin"):
        os.utime(path, (old_time, old_time))
    write_atomically(tmp_path / "labels.jsonl", "")
    assert set(tmp_path.glob(".draft-*")) == {active, user_owned}


def test_writers_that_start_concurrently_on_a_new_lab_all_succeed(tmp_path, docs):
    names, barrier = ["a", "b", "c", "d"], threading.Barrier(4, timeout=60)

    def add_set(name):
        lab = Lab(tmp_path / "lab")
        barrier.wait()
        lab.pipeline = bm25()
        lab.add(name, docs, language="en")

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(add_set, names))
    hits = Lab(tmp_path / "lab").search("kubernetes", 4)
    assert [hit.page_id for hit in hits] == [f"{name}/guide/kubernetes.md" for name in names]
