"""Groups of queries about the same page. Their scores are correlated, so a split keeps them together."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from docmcp_lab.core.storage.arrays import Array

_MIN_GROUP_COUNT = 5


def group_by_page[Page: (int, str)](labels: Sequence[Mapping[Page, int]]) -> Array:
    """Return a group number per query: the connected components of queries that share a relevant page.

    If a component would exceed a third of the queries, only each query's main page counts: the one with the
    highest grade, and then the most queries.
    """
    relevant = [[page for page, grade in grades.items() if grade] for grades in labels]
    groups = _find_components(relevant)
    if np.bincount(groups).max() <= len(labels) / 3 and groups.max() + 1 >= _MIN_GROUP_COUNT:
        return groups
    counts = Counter(page for pages in relevant for page in pages)
    main_pages = [max(grades, key=lambda page: (grades[page], counts[page], page)) for grades in labels]
    return _find_components([[page] for page in main_pages])


def _find_components(pages_by_query: Sequence[Sequence[object]]) -> Array:
    components = DisjointSet(page for pages in pages_by_query for page in pages)
    for first, *others in pages_by_query:
        for other in others:
            components.merge(first, other)
    return np.unique([components[pages[0]] for pages in pages_by_query], return_inverse=True)[1]
