import json
import shlex
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from click.testing import CliRunner

from docmcp_lab import Lab, Pipeline, bm25, by_window, default_pipeline, dense, fuse, prior, rerank, stage
from docmcp_lab.cli import main
from docmcp_lab.core.errors import DocmcpError, InputError
from docmcp_lab.evaluation.metrics import compute_query_metrics
from docmcp_lab.evaluation.queries.qrels import resolve_qrels
from docmcp_lab.evaluation.queries.query_set import Label, LabelledQuery, QuerySet
from docmcp_lab.evaluation.tuning.scoring import Scorer, TuningDataset
from docmcp_lab.evaluation.tuning.space import build_default_trials

# Finds few of the manual's queries, so that twenty labels are enough to beat it.
WEAK = bm25(over="titles")


@pytest.fixture(scope="module")
def queries(indexed_lab, queries_file):
    return resolve_qrels(indexed_lab.queries(queries_file), indexed_lab.engine.store).queries


@stage
def scrambled(corpus, *, seed=0, pause=0.0, log_directory="", die_at=-1):
    import os
    import time
    import zlib
    from pathlib import Path

    import numpy as np

    if log_directory:
        with Path(log_directory, "log").open("a") as file:
            file.write(f"{seed} {os.getpid()}\n")
        if seed == die_at and not (died := Path(log_directory, "log.died")).exists():
            died.touch()
            os._exit(1)

    def rank(query):
        time.sleep(pause)
        return np.random.default_rng([seed, zlib.crc32(query.encode())]).random(len(corpus.pages))

    return rank


@stage
def unchanged(corpus):
    return lambda query, ranking: ranking


def score_by_search(lab, pipeline, queries, measure="nDCG@10"):
    run = [[hit.page_id for hit in lab.search(query.text, 100, pipeline=pipeline)] for query in queries]
    return compute_query_metrics(run, resolve_qrels(queries, lab.engine.store).grades, [measure])[measure]


def test_with_no_evidence_the_default_stays(lab, queries_file, queries):
    tuned = lab.tune(queries_file)
    assert tuned.pipeline == lab.pipeline == default_pipeline()
    assert tuned.verdict.startswith("Keep the default") and not tuned.significant
    assert tuned.default_score == pytest.approx(score_by_search(lab, default_pipeline(), queries).mean())
    assert tuned.interval[0] < tuned.score <= tuned.interval[1]
    assert tuned.trials["status"][0] == "chosen" and tuned.trials[["k1", "b"]].nunique().min() >= 3


def test_a_real_gain_is_taken_and_remembered(lab, queries):
    tuned = lab.tune(queries, baseline=fuse(WEAK, scrambled()) >> unchanged(), arms=[dense()])
    assert tuned.significant and tuned.more_labels == 0 and tuned.score > tuned.default_score + 0.2
    assert tuned.pipeline.name == "unchanged" and dense() in tuned.pipeline.walk()
    assert Lab(lab.engine.settings.lab).pipeline == tuned.pipeline


def test_the_held_out_score_has_no_selection_bias(indexed_lab, queries):
    # The baseline scores near 0, so every fold selects the random ranking that scored highest.
    space = [scrambled(seed=seed) for seed in range(60)]
    tuned = indexed_lab.tune(queries, space, baseline=scrambled(seed=99).top(1), remember=False)
    scores = tuned.trials["nDCG@10"].drop(0)
    assert tuned.pipeline in space
    assert tuned.score < (scores.mean() + scores.max()) / 2


def test_no_score_depends_on_the_labels_of_the_fold_that_it_tests(indexed_lab, queries):
    engine, folds = indexed_lab.engine, np.arange(len(queries)) % 5
    labels = resolve_qrels(queries, engine.store).get_grades_by_index(engine.get_retriever().corpus.snapshot)
    corrupted = [
        {row: 1} if fold == 2 else grades
        for row, (fold, grades) in enumerate(zip(folds, labels, strict=True))
    ]
    first, second = (
        Scorer(
            engine,
            TuningDataset(
                ["manual"],
                [query.search_query for query in queries],
                variant,
                folds.tolist(),
                "MRR",
                [{}] * len(queries),
                [],
            ),
        ).score_trial(fuse(dense(), WEAK, scrambled()), fitted=True)
        for variant in (labels, corrupted)
    )
    assert [fold for fold in range(6) if first.weights[fold] == second.weights[fold]] == [2]
    assert first.scores[2, folds != 2].tolist() == second.scores[2, folds != 2].tolist()


@pytest.mark.parametrize("measure", ["nDCG@10", "MRR", "R@2"])
def test_a_sweep_scores_each_fusion_as_a_search_ranks_it(indexed_lab, queries, measure):
    def build_pipeline(method, share, depth):
        return fuse(dense(), bm25(), WEAK, method=method, weights=[1 - share, share, 0.2]).top(depth)

    grid = {"method": ["score", "rrf"], "share": [0.0, 0.9], "depth": [1, 100]}
    trials = indexed_lab.tune(
        queries, build_pipeline, grid=grid, measure=measure, remember=False
    ).trials.drop(0)
    assert len(trials) == 8
    for _, trial in trials.iloc[::3].iterrows():
        pipeline = build_pipeline(trial["method"], trial["share"], int(trial["depth"]))
        assert trial[measure] == pytest.approx(
            score_by_search(indexed_lab, pipeline, queries, measure).mean()
        )


def test_an_optuna_space_is_sampled_alike_each_time_and_plots(indexed_lab, queries):
    import optuna

    def space(trial):
        over = trial.suggest_categorical("$over^$", ["chunks", "pages", "titles"])
        if over == "titles":
            raise optuna.TrialPruned
        return bm25(over=over, k1=trial.suggest_float("k1", 0.1, 3))

    first, second = (indexed_lab.tune(queries, space, baseline=WEAK, remember=False) for _ in range(2))
    assert first.pipeline == second.pipeline != WEAK
    assert set(first.trials["$over^$"].dropna()) == {"chunks", "pages"}
    chart = first.plot_heatmap("k1", "$over^$")
    cells = [text.get_text() for text in chart.axes[0].texts]
    assert len(cells) == 12 and sum("chosen" in cell for cell in cells) == 1
    assert any(cell.startswith(f"{first.trials['nDCG@10'].max():.3f}") for cell in cells)
    assert chart.render_png().startswith(b"\x89PNG")
    with pytest.raises(InputError, match="Did you mean 'k1'"):
        first.plot_heatmap("k1_", "$over^$")


def test_chunkers_models_and_rerankers_are_tried(lab, queries):
    model, chunker = "sentence-transformers/all-MiniLM-L6-v2", by_window(size=2000)
    options = {"chunkers": [chunker], "models": [model], "rerankers": [rerank(candidates=2)]}
    trials = lab.tune(queries[:5], baseline=fuse(dense(), bm25()), **options).trials
    combined = trials[
        (trials["chunker"] != "default") & (trials["model"] == model) & (trials["reranker"] != "none")
    ]
    assert len(combined) == 3 and trials["nDCG@10"].notna().all()
    assert all(
        f"{chunker} >> dense(model={model!r})" in description and "rerank(" in description
        for description in map(repr, combined["pipeline"])
    )


def test_the_latency_budget_rules_out_slow_pipelines_and_even_the_baseline(indexed_lab, queries):
    slow = fuse(bm25(), scrambled(pause=0.03), weights=[1, 0])
    tuned = indexed_lab.tune(queries[:6], [WEAK], baseline=slow, max_latency_ms=29, remember=False)
    assert tuned.pipeline == WEAK and tuned.score < tuned.default_score
    assert tuned.trials["status"][0] == "too slow" and "latency budget" in tuned.verdict
    with pytest.raises(InputError, match="the fastest takes"):
        indexed_lab.tune(queries, [bm25()], baseline=WEAK, max_latency_ms=1e-6)


def test_under_a_latency_budget_trials_without_a_model_are_offered():
    keyword_trials = [
        trial
        for trial in build_default_trials(default_pipeline(), without_model=True)
        if trial.settings["model"] == "none"
    ]
    assert keyword_trials and all("bm25" in repr(trial.pipeline) for trial in keyword_trials)
    assert not any("dense" in repr(trial.pipeline) for trial in keyword_trials)


def test_a_run_that_is_out_of_time_says_so_and_keeps_earlier_trials(lab, queries):
    space = [bm25(), bm25(over="pages")]
    timed_out = lab.tune(queries, space, baseline=WEAK, max_seconds=1e-9)
    assert timed_out.pipeline == WEAK and "2 of 3 trials not run" in repr(timed_out)
    complete = lab.tune(queries, space, baseline=WEAK)
    assert lab.tune(queries, space, baseline=WEAK, max_seconds=1e-9).pipeline == complete.pipeline != WEAK


def test_a_killed_run_resumes(lab, queries, queries_file, tmp_path):
    saved = []
    space = [scrambled(seed=seed, log_directory=str(tmp_path), die_at=2) for seed in range(3)] + [bm25()]
    for number, pipeline in enumerate(space):
        saved += ["--pipeline", str(path := tmp_path / f"{number}.json")]
        path.write_text(json.dumps(pipeline.to_data()))
    command = [
        "--lab",
        str(lab.engine.settings.lab),
        "tune",
        str(queries_file),
        "--baseline",
        repr(WEAK),
        *saved,
    ]
    assert subprocess.run([sys.executable, "-m", "docmcp_lab", *command], capture_output=True).returncode == 1
    assert lab.pipeline == default_pipeline()

    stopped = json.loads(CliRunner().invoke(main, [*command, "--max-seconds", "1e-9", "--json"]).stdout)
    assert [trial["nDCG@10"] is not None for trial in stopped["trials"]] == [True] * 3 + [False] * 2
    assert "Pipeline: bm25()" in CliRunner().invoke(main, command).stdout
    assert lab.pipeline == bm25()


def test_a_cluster_that_loses_a_worker_gives_the_same_result(lab, queries, tmp_path):
    distributed = pytest.importorskip("distributed")
    log = tmp_path / "log"
    arms = [bm25(), scrambled(seed=5, log_directory=str(tmp_path), die_at=5)]
    options = {"baseline": fuse(WEAK, scrambled()), "arms": arms, "remember": False}
    settings = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None, "silence_logs": 50}
    with distributed.LocalCluster(n_workers=2, local_directory=str(tmp_path), **settings) as cluster:
        remote = lab.tune(queries, cluster=cluster.scheduler_address, **options)
    assert (tmp_path / "log.died").exists() and len(set(log.read_text().splitlines())) >= 2

    lab.engine.cache.delete_by_owner([lab.engine.get_retriever().corpus.snapshot.name])
    local = lab.tune(queries, **options)
    assert remote.pipeline == local.pipeline != options["baseline"]
    assert remote.per_query.equals(local.per_query)
    assert remote.trials.drop(columns="p50 ms").equals(local.trials.drop(columns="p50 ms"))


def test_a_stage_that_cannot_be_saved_still_wins_and_is_returned(lab, queries):
    answers = {query.text: query.relevant[0].page for query in queries}

    @stage
    def oracle(corpus):
        return lambda query: np.array([page.id == answers[query] for page in corpus.pages])

    tuned = lab.tune(queries, baseline=WEAK, arms=[oracle()])
    assert tuned.score > 0.8 and lab.pipeline == default_pipeline()
    assert "uses 'answers'" in tuned.notes[-1]
    assert lab.search(queries[0].text, pipeline=tuned.pipeline)[0].page_id == answers[queries[0].text]


@pytest.fixture(scope="module")
def copied(indexed_lab):
    """Questions that repeat the longest line of their page."""
    return QuerySet(
        LabelledQuery(page.id, f"What about {max(page.markdown.splitlines(), key=len)}?", (Label(page.id),))
        for page in indexed_lab.pages()
    )


def test_copied_questions_fit_no_weights_unless_allowed(indexed_lab, copied):
    options = {"baseline": fuse(WEAK, scrambled()), "arms": [bm25()], "remember": False}
    guarded = indexed_lab.tune(copied, **options)
    assert guarded.pipeline == options["baseline"] and "look generated" in guarded.notes[0]
    unguarded = indexed_lab.tune(copied, allow_copied=True, **options)
    assert bm25() in unguarded.pipeline.walk() and not unguarded.notes


def test_copied_questions_are_set_aside_when_there_are_enough_others(indexed_lab, queries, copied):
    human_queries = queries + [
        replace(query, id=f"{query.id}b", text=f"how to {query.text}") for query in queries
    ]
    tuned = indexed_lab.tune(human_queries + copied, [bm25()], baseline=WEAK, remember=False)
    assert list(tuned.per_query.index) == [query.id for query in human_queries]


@pytest.mark.parametrize("method", ["score", "rrf"])
def test_fit_learns_which_arm_to_trust_and_gives_plain_data(indexed_lab, queries, method):
    equal = fuse(dense(), scrambled(), method=method, weights=[50, 50], k=5) >> unchanged()
    fitted = indexed_lab.fit(equal, queries[::2])
    useful, noise = fitted.inputs[0].settings["weights"]
    assert useful > noise and useful + noise == pytest.approx(100, abs=0.5)
    assert (
        score_by_search(indexed_lab, fitted, queries[1::2]).mean()
        > score_by_search(indexed_lab, equal, queries[1::2]).mean()
    )
    assert Pipeline.from_data(json.loads(json.dumps(fitted.to_data()))) == fitted
    with pytest.raises(InputError, match="no weights to fit"):
        indexed_lab.fit(bm25(), queries)


def test_tuning_on_held_out_text_scores_without_it_and_tunes_the_lab_itself(lab, queries):
    held_out = QuerySet(replace(query, held_out=((query.labels[0].page, query.text),)) for query in queries)
    plain = lab.tune(queries, [bm25()], baseline=WEAK, remember=False)
    tuned = lab.tune(held_out, [bm25()], baseline=scrambled().top(1))
    assert plain.per_query["tuned"]["q15"] == 1 > tuned.per_query["tuned"]["q15"]
    assert lab.pipeline == bm25()


@pytest.mark.parametrize(
    ("prefer", "key"),
    [("long pages", lambda page: -len(page.markdown)), ("short paths", lambda page: len(page.path))],
)
def test_a_prior_reorders_only_the_pages_of_its_input(indexed_lab, prefer, key):
    pages = {page.id: page for page in indexed_lab.pages()}
    retrieved, ordered = (
        [pages[hit.page_id] for hit in indexed_lab.search("job", pipeline=pipeline)]
        for pipeline in (bm25().top(6), bm25().top(6) >> prior(prefer=prefer))
    )
    assert ordered == sorted(retrieved, key=key) != retrieved


def test_stale_labels_are_named_and_stay_text(indexed_lab, queries):
    stale_query = LabelledQuery("gone", "anything", (Label("<script>x</script>"),))
    html = indexed_lab.tune([*queries, stale_query], [bm25()], baseline=WEAK, remember=False)._repr_html_()
    assert "&lt;script&gt;x" in html and "<script" not in html


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"space": []}, "holds no pipeline"),
        ({"space": [bm25]}, "a called stage"),
        ({"space": lambda trial: None}, "The space gave None"),
        ({"grid": {"k1": [1]}}, "needs space="),
        ({"space": bm25, "grid": {"k1": 1}}, "not a list"),
        ({"space": bm25, "grid": {"kl": [1]}}, "bm25"),
        ({"space": bm25, "grid": {"k1": range(999), "b": range(999)}}, "998,001 points"),
        ({"space": [bm25()], "arms": [dense()]}, "replaces the built-in"),
        ({"chunkers": [600]}, "by_heading"),
        ({"max_seconds": 0}, "above 0"),
        ({"measure": "goodness"}, "no measure"),
    ],
)
def test_bad_options_are_named(indexed_lab, queries, options, message):
    with pytest.raises(DocmcpError, match=message):
        indexed_lab.tune(queries, remember=False, **options)


def test_a_chunker_to_try_replaces_the_baselines_own():
    own, other = by_window(size=300), by_window(size=600)
    trials = build_default_trials(own >> fuse(bm25(), dense()), chunkers=[other])
    used = {
        (trial.settings["chunker"], stage.chunker)
        for trial in trials
        for stage in trial.pipeline.walk()
        if stage.name == "dense"
    }
    assert used == {("default", own), (repr(other), other)}


def test_every_prior_that_tuning_adds_returns_pages_for_a_question(lab):
    widest = max(
        build_default_trials(default_pipeline()), key=lambda trial: len(trial.pipeline.inputs)
    ).pipeline
    priors = [arm for arm in widest.inputs if arm.name == "prior"]
    assert priors and all(lab.search("how do I stop a job?", pipeline=arm) for arm in priors)


def test_the_labs_pipeline_is_the_baseline_and_stays_unless_it_is_beaten(lab, queries):
    lab.pipeline = own = bm25(k1=1.7)
    tuned = lab.tune(queries, [WEAK])
    assert lab.pipeline == tuned.pipeline == own and tuned.verdict.startswith("Keep the lab's pipeline")
    assert tuned.default_score == pytest.approx(score_by_search(lab, own, queries).mean())
    tuned = lab.tune(queries, [WEAK], baseline=scrambled().top(1))
    assert lab.pipeline == own and "The lab keeps its pipeline" in tuned.notes[-1]


def test_a_replaced_pipeline_can_be_restored(lab, queries):
    lab.pipeline = WEAK
    tuned = lab.tune(queries, [bm25()])
    assert lab.pipeline == bm25() and tuned.baseline == WEAK
    assert "earlier tuning" in lab.tune(queries, [WEAK]).notes[0]
    _, *arguments = shlex.split(tuned.notes[-1].split("`")[1])
    CliRunner().invoke(main, ["--lab", str(lab.engine.settings.lab), *arguments])
    assert lab.pipeline == WEAK


def test_a_gain_that_later_stages_undo_is_not_taken(indexed_lab, queries):
    @stage
    def reverse(corpus):
        return lambda query, ranking: ranking.with_scores(-ranking.scores)

    baseline = fuse(bm25() >> reverse()) >> reverse()
    assert indexed_lab.tune(queries, baseline=baseline, arms=[dense()], remember=False).pipeline == baseline


def test_sampling_repeats_until_it_has_the_requested_number_of_trials(indexed_lab, queries):
    def build_pipeline(trial):
        return bm25(k1=trial.suggest_int("k1", 1, 6))

    for count in (6, 50):
        trials = indexed_lab.tune(queries, build_pipeline, trials=count, baseline=WEAK, remember=False).trials
        assert sorted(trials["k1"].dropna()) == [1, 2, 3, 4, 5, 6]


def test_trials_hold_complete_pipelines_with_their_fitted_weights(indexed_lab, queries):
    tuned = indexed_lab.tune(queries, baseline=fuse(bm25(), scrambled()) >> unchanged(), remember=False)
    trials = tuned.trials
    assert trials["pipeline"][trials["status"] == "chosen"].item() == tuned.pipeline
    fitted = trials["pipeline"][trials["weights"] == "fitted"].item()
    assert fitted.name == "unchanged" and fitted.inputs[0].settings["weights"][0] > 1


def test_tuning_by_answers_scores_as_a_comparison_does(indexed_lab, queries):
    options = {"measure": "answer@400"}
    tuned = indexed_lab.tune(queries, [bm25()], baseline=scrambled().top(1), remember=False, **options)
    report = indexed_lab.compare(tuned.pipelines, queries, **options)
    assert tuned.pipeline == bm25()
    assert tuned.trials["answer@400"].sort_index().tolist() == report.table["answer@400"].tolist()


def test_phrasings_are_searched_in_a_sweep_a_comparison_and_a_diagnosis(indexed_lab, queries):
    queries = QuerySet(replace(query, also=(query.relevant[0].quote, "job")) for query in queries)
    pipeline = fuse(bm25(), WEAK, scrambled(), weights=[1, 0.5, 0.5])
    run = [
        [hit.page_id for hit in indexed_lab.search(query.text, also=query.also, pipeline=pipeline)]
        for query in queries
    ]
    expected = compute_query_metrics(run, resolve_qrels(queries, indexed_lab.engine.store).grades)["nDCG@10"]
    trials = indexed_lab.tune(queries, [pipeline], baseline=WEAK, remember=False).trials
    assert trials["nDCG@10"][1] == pytest.approx(expected.mean())
    assert indexed_lab.compare({"k": pipeline}, queries).per_query["k"].tolist() == expected.tolist()
    diagnosis = indexed_lab.diagnose(queries[0], pipeline=pipeline)
    assert len(diagnosis.stages) == 4 and diagnosis.rank == run[0].index(diagnosis.page) + 1
