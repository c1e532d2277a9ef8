"""Timers for both environments, so this module imports only the standard library."""

import statistics
import time

WARM_UP_COUNT = 20
PASS_COUNT = 7


def measure_seconds(function, *arguments, **keywords):
    started = time.perf_counter()
    function(*arguments, **keywords)
    return time.perf_counter() - started


def compute_percentiles(times):
    quantiles = statistics.quantiles(times, n=20)
    return {"p50": quantiles[9] * 1000, "p95": quantiles[18] * 1000}


def measure_latencies(search, queries):
    """Latency percentiles in milliseconds."""
    return compute_percentiles([measure_seconds(search, query) for query in queries][WARM_UP_COUNT:])


def make_timed_pass(search, queries):
    """A function that runs every query and returns the p50."""
    return lambda: measure_latencies(search, queries)["p50"]


def measure_interleaved(*sides):
    """Each side's best pass. Passes are interleaved, since other load on the machine comes in bursts."""
    return list(map(min, zip(*([side() for side in sides] for _ in range(PASS_COUNT)), strict=True)))
