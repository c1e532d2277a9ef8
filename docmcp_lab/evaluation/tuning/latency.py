"""How long a trial's search takes on this machine."""

from collections.abc import Hashable
from statistics import median

from docmcp_lab.evaluation.tuning.scoring import Scorer
from docmcp_lab.evaluation.tuning.space import Trial
from docmcp_lab.retrieval.pipeline import Pipeline

_QUERIES_TIMED = 7


class LatencyCache:
    """Trials that differ only in settings with no effect on latency share one measurement."""

    def __init__(self, scorer: Scorer) -> None:
        self._scorer = scorer
        self._latencies: dict[Hashable, float] = {}

    def measure_latency(self, trial: Trial) -> float:
        """Return the median milliseconds of an uncached search, taking the minimum of two runs per query."""
        if (key := _get_latency_key(trial.pipeline)) not in self._latencies:
            retriever = self._scorer.get_retriever(trial.complete_pipeline(trial.pipeline))
            queries = self._scorer.dataset.queries
            sample = queries[:: max(len(queries) // _QUERIES_TIMED, 1)][:_QUERIES_TIMED]
            seconds = [min(retriever.measure_cost(query).seconds for _ in range(2)) for query in sample]
            self._latencies[key] = 1000 * median(seconds)
        return self._latencies[key]

    def get_cached(self, trial: Trial) -> float | None:
        return self._latencies.get(_get_latency_key(trial.pipeline))


def _get_latency_key(stage: Pipeline) -> Hashable:
    free = stage.traits.cost_free_settings
    settings = repr([setting for setting in stage.settings.items() if setting[0] not in free])
    return stage.definition, settings, stage.depth, stage.chunker, tuple(map(_get_latency_key, stage.inputs))
