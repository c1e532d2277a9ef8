"""The contract between a comparison and an external system."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from docmcp_lab.core.errors import DocmcpError
from docmcp_lab.core.storage.store import Store
from docmcp_lab.evaluation.queries.query_set import LabelledQuery


class ExternalSystemError(DocmcpError):
    """A system that crashed, hung or gave nothing to score. A comparison reports it as failed."""


class SystemOutput(NamedTuple):
    """`run`, and `replies` for each token budget, have an entry per query. Either may be missing."""

    run: Sequence[Sequence[str]] | None
    replies: Mapping[int, Sequence[str]]
    seconds: Sequence[float] = ()
    notes: Sequence[str] = ()


class ExternalSystem(ABC):
    @abstractmethod
    def run_queries(
        self, queries: Sequence[LabelledQuery], store: Store, sets: Sequence[str], budgets: Sequence[int]
    ) -> SystemOutput:
        """Answer `queries`. `store` has the pages of `sets`, and `budgets` is ascending and not empty."""
