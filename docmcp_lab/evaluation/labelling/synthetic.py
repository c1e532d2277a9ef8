"""Sampling, query ids and drop counts, shared by mining and generation."""

import random
from collections import Counter
from collections.abc import Callable, Hashable, Iterable
from itertools import zip_longest

from docmcp_lab.core.hashing import compute_digest
from docmcp_lab.core.validation import validate_integer
from docmcp_lab.evaluation.overlap import extract_terms
from docmcp_lab.evaluation.queries.query_set import LabelledQuery, QuerySet

REWORDED_TAG = "reworded"
# The grade that the panel gives a page that answers a query.
ANSWER_GRADE = 2
_NAVIGATION_WORDS = """above also article back below chapter check click complete continue detail
    detailed doc docs documentation example find following full further get go guide home info information
    learn link main more next one out overview own page previous read refer reference related section see
    tutorial user view"""


class SyntheticQuerySet(QuerySet):
    """`dropped` counts the rejected candidates by reason. `empty_sets` yielded no candidate."""

    def __init__(
        self, queries: Iterable[LabelledQuery], dropped: Counter[str], empty_sets: Iterable[str] = ()
    ) -> None:
        super().__init__(queries)
        self.dropped = dropped
        self.empty_sets = sorted(empty_sets)

    def summarize(self) -> str:
        reworded = f"{self.tags[REWORDED_TAG]:,} reworded" if REWORDED_TAG in self.tags else ""
        empty_sets = ", ".join(self.empty_sets)
        missing = empty_sets and f"no queries for {empty_sets} (no descriptive links or question headings)"
        return "; ".join(
            filter(None, (super().summarize(), missing, reworded, format_drop_counts(self.dropped)))
        )


def format_drop_counts(dropped: Counter[str]) -> str:
    reasons = ", ".join(f"{reason} ({count:,})" for reason, count in dropped.most_common())
    return reasons and f"dropped: {reasons}"


def make_query_id(text: str) -> str:
    """Derive the id from `text` alone, so that independently built query sets can be merged."""
    return f"q-{compute_digest(text)[:10]}"


def extract_subject_terms(text: str, language: str) -> frozenset[str]:
    """Return the terms of `text` without navigation words, such as those of "see the full guide"."""
    return extract_terms(text, language) - extract_terms(_NAVIGATION_WORDS, language)


def validate_query_count(n: int) -> None:
    validate_integer("n", n)


def sample_stratified[T](items: Iterable[T], get_page: Callable[[T], Hashable], seed: int) -> list[T]:
    """Shuffle `items` so that each page appears once before any page appears twice."""
    random_generator = random.Random(seed)
    items_by_page: dict[Hashable, list[T]] = {}
    for item in items:
        items_by_page.setdefault(get_page(item), []).append(item)
    groups = random_generator.sample([*items_by_page.values()], len(items_by_page))
    groups = [random_generator.sample(group, len(group)) for group in groups]
    return [item for row in zip_longest(*groups) for item in row if item is not None]
