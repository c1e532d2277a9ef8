"""The trial selection rule. It depends only on the scores passed in, so it can be cross-validated."""

from collections.abc import Callable, Sequence

import numpy as np

from docmcp_lab.core.storage.arrays import Array
from docmcp_lab.evaluation.statistics import TIE_TOLERANCE
from docmcp_lab.evaluation.tuning.folds import sum_by_group

# The significance level, interpolated by query count. It rises with the count, because a false positive
# on many queries scores almost as well as the baseline.
ALPHA_BY_QUERY_COUNT = {40: 0.005, 120: 0.2}
# Timings are noisy, so a trial counts as slower only beyond this tolerance.
LATENCY_TOLERANCE_FACTOR = 2.0
LATENCY_TOLERANCE_MS = 2.0
_PERMUTATIONS = 2000


def select_trial(
    scores: Array,
    groups: Array,
    *,
    changes: Sequence[int],
    get_latency_ms: Callable[[int], float],
    min_effect_size: float = 0.0,
    has_baseline: bool = True,
) -> int:
    """Return the index of the selected row of `scores[trial, query]`.

    With `has_baseline`, row 0 stays unless another exceeds it significantly by over `min_effect_size`.
    Rows within one standard error of the best tie (Breiman et al. 1984); latency, then `changes`, decide.
    """
    rows = np.arange(len(scores))
    if has_baseline:
        alpha = np.interp(len(groups), list(ALPHA_BY_QUERY_COUNT), list(ALPHA_BY_QUERY_COUNT.values()))
        gains = sum_by_group(scores - scores[0] - min_effect_size, groups)
        rows = rows[_test_significance(gains, np.array(changes), float(alpha))]
        if not len(rows):
            return 0
    means = scores.mean(axis=1)
    deficits = sum_by_group(scores[rows[means[rows].argmax()]] - scores[rows], groups)
    standard_errors = deficits.std(axis=1) / deficits.shape[1] ** 0.5
    tied: list[int] = rows[deficits.mean(axis=1) <= standard_errors + TIE_TOLERANCE].tolist()
    if len(tied) > 1:
        max_latency_ms = min(map(get_latency_ms, tied)) * LATENCY_TOLERANCE_FACTOR + LATENCY_TOLERANCE_MS
        tied = [row for row in tied if get_latency_ms(row) <= max_latency_ms]
    return min(tied, key=lambda row: (changes[row], -means[row]))


def _test_significance(gains: Array, changes: Array, alpha: float) -> Array:
    """Return a mask of the rows that pass a max-statistic sign-flip test (Westfall and Young 1993).

    A row's family is the rows with no more `changes`, so a wide search keeps its power for simple gains.
    """
    scaled = gains / np.maximum(np.linalg.norm(gains, axis=1, keepdims=True), TIE_TOLERANCE)
    null_statistics = scaled @ np.random.default_rng(0).choice((-1.0, 1.0), (gains.shape[1], _PERMUTATIONS))
    critical_values = {
        count: np.quantile(null_statistics[changes <= count].max(axis=0), 1 - alpha) for count in set(changes)
    }
    return np.asarray(scaled.sum(axis=1) - TIE_TOLERANCE > [critical_values[count] for count in changes])
