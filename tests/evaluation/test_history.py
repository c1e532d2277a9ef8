import pytest
from pandas.testing import assert_frame_equal

from docmcp_lab import DocmcpError, Lab, bm25, stage


def test_comparisons_and_tunings_are_listed_reopened_and_rerun(lab, docs, queries_file):
    assert lab.history().empty
    report = lab.compare({"titles": bm25(over="titles"), "bm25": bm25()}, queries_file)
    tuning = lab.tune(queries_file, [bm25()], baseline=bm25(over="titles"))
    (docs / "guide" / "retries.md").write_text("# Rewritten\n\nNothing.\n")
    lab.sync()
    lab.compare({"bm25": bm25()}, queries_file)

    lab = Lab(lab.engine.settings.lab)
    history = lab.history()
    assert history["name"].tolist() == ["titles", "bm25", "baseline", "tuned", "bm25"]
    assert history["nDCG@10"].tolist()[:4] == [*report.table["nDCG@10"], tuning.default_score, tuning.score]
    assert history[["run", "corpus_version", "query_version"]].nunique().tolist() == [3, 2, 1]
    earlier = lab.reopen(history["run"][0])
    assert_frame_equal(earlier.table, report.table)
    assert repr(lab.reopen(1)) == repr(tuning)
    assert_frame_equal(lab.reopen(1).trials, tuning.trials)
    changes = lab.compare(earlier.pipelines, earlier.queries).compare_with(earlier)
    assert any(change.fallen for change in changes)
    with pytest.raises(DocmcpError, match="no run 'other'"):
        lab.reopen("other")


def test_a_stage_that_cannot_be_saved_is_recorded_without_its_pipeline(lab, queries_file):
    unsavable = object()

    @stage
    def keep_all(corpus):
        return lambda query, ranking: unsavable and ranking

    lab.compare({"mine": bm25() >> keep_all(), "bm25": bm25()}, queries_file)
    assert lab.history()["pipeline"].tolist() == ["bm25() >> keep_all()", "bm25()"]
    assert list(lab.reopen().pipelines) == ["bm25"]


@stage
def pass_through(corpus):
    return lambda query, ranking: ranking


def test_a_history_from_elsewhere_loads_no_stored_code(lab, queries_file, tmp_path, monkeypatch):
    own = bm25() >> pass_through()
    lab.compare({"own": own, "bm25": bm25()}, queries_file)
    lab.tune(queries_file, [bm25()], baseline=own, remember=False)
    assert list(lab.reopen(0).pipelines) == ["own", "bm25"] and lab.reopen(1).baseline == own
    monkeypatch.setenv("DOCMCP_CONFIG_DIR", str(tmp_path / "other user"))
    lab = Lab(lab.engine.settings.lab)
    assert list(lab.reopen(0).pipelines) == ["bm25"] and lab.reopen(1).baseline == repr(own)
