"""Runs trials within their budgets. Each outcome is cached as it ends, so an interrupted run resumes."""

import time
from collections.abc import Callable, Iterator, Sequence
from itertools import chain

from docmcp_lab.core.cluster import Cluster, map_on_cluster
from docmcp_lab.core.progress import track_progress
from docmcp_lab.evaluation.tuning.remote import RemoteScorer
from docmcp_lab.evaluation.tuning.scoring import Outcome, Scorer
from docmcp_lab.evaluation.tuning.space import Trial


def _is_serializable(trial: Trial) -> bool:
    return not any(stage.definition.serialization_error for stage in trial.pipeline.walk())


def run_trials(
    scorer: Scorer,
    trials: Sequence[Trial],
    *,
    is_admitted: Callable[[Trial], bool],
    deadline: float,
    cluster: Cluster,
) -> dict[int, Outcome]:
    """Return outcomes by trial index. Trial 0 always runs; no other starts after `deadline`."""
    cache, outcomes = scorer.engine.cache, {}
    keys = [scorer.compute_cache_key(trial.pipeline, trial.fitted) for trial in trials]
    cached_outcomes = cache.get(keys)

    def filter_runnable(indexes: Sequence[int]) -> Iterator[int]:
        for index in indexes:
            in_time = keys[index] in cached_outcomes or time.monotonic() < deadline
            if index == 0 or (in_time and is_admitted(trials[index])):
                yield index

    def run_locally(index: int) -> tuple[int, bytes]:
        trial = trials[index]
        return index, cached_outcomes.get(keys[index]) or scorer.score_trial(
            trial.pipeline, trial.fitted
        ).serialize()

    # A stage that cannot be serialized runs locally.
    remote_indexes = [
        index
        for index, trial in enumerate(trials)
        if cluster and index and keys[index] not in cached_outcomes and _is_serializable(trial)
    ]
    finished: Iterator[tuple[int, bytes]] = map(
        run_locally, filter_runnable(sorted(set(range(len(trials))) - set(remote_indexes)))
    )
    if remote_indexes:
        jobs = (
            (index, scorer.get_retriever(trials[index].pipeline).pipeline.to_data(), trials[index].fitted)
            for index in filter_runnable(remote_indexes)
        )
        finished = chain(finished, map_on_cluster(cluster, RemoteScorer(scorer, trials[0].pipeline), jobs))
    for index, serialized in track_progress(finished, "Tuning", total=len(trials), unit="trials"):
        outcomes[index] = Outcome.deserialize(serialized)
        if keys[index] not in cached_outcomes and scorer.get_retriever(trials[index].pipeline).cacheable:
            cache.put({keys[index]: serialized}, scorer.snapshot.name)
    return dict(sorted(outcomes.items()))
