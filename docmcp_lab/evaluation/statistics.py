"""Confidence intervals and paired tests over per-query scores. The last axis of every array is the query."""

import numpy as np
from numpy.typing import ArrayLike

from docmcp_lab.core.storage.arrays import Array

ALPHA = 0.05
# Scores that differ by less are a tie.
TIE_TOLERANCE = 1e-9


def compute_margin(values: ArrayLike, alpha: float = ALPHA) -> Array:
    """Return the half-width of Student's t interval for the mean, or infinity for a single query."""
    from scipy.special import stdtrit

    sample = np.asarray(values, float)
    if (count := sample.shape[-1]) < 2:
        return np.full(sample.shape[:-1], np.inf)
    return np.asarray(stdtrit(count - 1, 1 - alpha / 2) * sample.std(axis=-1, ddof=1) / count**0.5)


def compute_interval(scores: ArrayLike) -> tuple[float, float]:
    """Return a 95% interval for the mean of scores in [0, 1].

    A 0 and a 1 are appended, as Agresti and Coull (1998) do for proportions, to keep the coverage for small
    samples and near the bounds.
    """
    padded = np.append(scores, [0.0, 1.0])
    center, margin = float(padded.mean()), float(compute_margin(padded))
    return max(center - margin, 0.0), min(center + margin, 1.0)


def compute_paired_p(differences: ArrayLike) -> Array:
    """Return the two-sided p-value of the paired t-test, bounded below by that of an exact sign-flip test."""
    from scipy.special import stdtr

    sample = np.asarray(differences, float)
    if (count := sample.shape[-1]) < 2:
        return np.ones(sample.shape[:-1])
    t = np.abs(sample.mean(axis=-1)) * count**0.5 / np.maximum(sample.std(axis=-1, ddof=1), TIE_TOLERANCE)
    untied = (np.abs(sample) > TIE_TOLERANCE).sum(axis=-1)
    return np.asarray(np.clip(2 * stdtr(count - 1, -t), np.minimum(2.0 ** (1 - untied), 1), 1))


def adjust_holm(p_values: ArrayLike) -> Array:
    """Adjust p-values to control the family-wise error rate (Holm 1979)."""
    raw = np.asarray(p_values, float)
    order = np.argsort(raw)
    corrected = np.empty(len(raw))
    corrected[order] = np.minimum(np.maximum.accumulate(raw[order] * np.arange(len(raw), 0, -1)), 1)
    return corrected


def compute_pairwise_p(scores: ArrayLike) -> Array:
    """Return the matrix of adjusted p-values for `scores`, which has one row per system.

    All pairs form one family, so the test stays valid for a system selected by its score.
    """
    rows = np.asarray(scores, float)
    p_values = np.concatenate([compute_paired_p(rows[index + 1 :] - row) for index, row in enumerate(rows)])
    matrix = np.ones((len(rows), len(rows)))
    matrix[np.triu_indices(len(rows), 1)] = adjust_holm(p_values)
    return np.minimum(matrix, matrix.T)


def count_wins_ties_losses(differences: ArrayLike) -> tuple[int, int, int]:
    sample = np.asarray(differences, float)
    wins, losses = int((sample > TIE_TOLERANCE).sum()), int((sample < -TIE_TOLERANCE).sum())
    return wins, len(sample) - wins - losses, losses
