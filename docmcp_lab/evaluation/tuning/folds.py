"""Grouped cross-validation folds. Queries about one page have correlated scores, so they share a fold."""

import numpy as np

from docmcp_lab.core.errors import InputError
from docmcp_lab.core.storage.arrays import Array

FOLDS = 5


def assign_folds(groups: Array, seed: int) -> Array:
    """A fold number for each query. Folds are as equal in size as the groups allow."""
    sizes = np.bincount(groups)
    if len(sizes) < FOLDS:
        raise InputError(
            f"The labelled queries cover only {len(sizes)} different pages, so none can be held out. Label "
            f"queries for at least {FOLDS}; a hundred queries are usually needed to find a gain."
        )
    shuffled = np.random.default_rng(seed).permutation(len(sizes))
    fold_of_group, fold_sizes = np.empty(len(sizes), int), np.zeros(FOLDS, int)
    for group in shuffled[np.argsort(-sizes[shuffled], kind="stable")]:
        fold_of_group[group] = fold_sizes.argmin()
        fold_sizes[fold_of_group[group]] += sizes[group]
    folds: Array = fold_of_group[groups]
    return folds


def sum_by_group(values: Array, groups: Array) -> Array:
    """Sum `values` within each group along the last axis. The sums are the independent samples."""
    order = np.argsort(groups, kind="stable")
    return np.add.reduceat(values[..., order], np.unique(groups[order], return_index=True)[1], axis=-1)
