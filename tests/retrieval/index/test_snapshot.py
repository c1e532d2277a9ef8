import pytest

from docmcp_lab import bm25

PATHS = ["job/run", "job/stop", "job-queue/run", "jobs", "lib.Job", "lib.Job.run", "lib.JobError"]


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("job", ["job/run", "job/stop"]),
        ("t/job/", ["job/run", "job/stop"]),
        ("job-", ["job-queue/run"]),
        ("jo", PATHS[:4]),
        ("lib.Job", ["lib.Job", "lib.Job.run"]),
        ("t", PATHS),
        ("none", []),
    ],
)
def test_a_path_filter_that_names_a_directory_or_page_excludes_its_siblings(make_lab, path, expected):
    hits = make_lab(dict.fromkeys(PATHS, "limit")).search("limit", path=path, pipeline=bm25())
    assert {hit.title for hit in hits} == set(expected)
