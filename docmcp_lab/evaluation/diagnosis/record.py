"""The result of a diagnosis, and its display."""

from collections.abc import Iterator
from dataclasses import dataclass
from html import escape
from textwrap import fill
from typing import Literal

from docmcp_lab.core.display import disable_mathjax, render_html_table

Cause = Literal[
    "found",
    "never ingested",
    "lost in extraction",
    "filtered out",
    "not retrieved",
    "outranked",
    "dropped",
    "not in reply",
]
_HEADER = ("stage", "the page's rank", "first there")


@dataclass(frozen=True)
class Step:
    """The page's `rank` among the `result_count` pages of one stage, of which `top_page` is first.

    `cutoff` is the stage's depth if that limited its result; `input_limit` is how many input pages it reads.
    """

    stage: str
    rank: int | None
    result_count: int
    top_page: str
    cutoff: int | None
    input_limit: int | None
    inputs: tuple[Step, ...]

    def walk(self) -> Iterator[Step]:
        """Every stage, inputs first."""
        for input_step in self.inputs:
            yield from input_step.walk()
        yield self

    def format_rows(self, level: int = 0) -> Iterator[tuple[str, str, str]]:
        for input_step in self.inputs:
            yield from input_step.format_rows(level + (len(self.inputs) > 1))
        absent = f"not among {self.result_count}" if self.result_count else "no results"
        position = f"{self.rank} of {self.result_count}" if self.rank else absent
        yield "│ " * level + ">> " * (len(self.inputs) == 1) + self.stage, position, self.top_page


@dataclass(frozen=True, repr=False)
class Diagnosis:
    """`last` is the last stage of `pipeline`, or None if the page was lost before the search."""

    query: str
    page: str
    cause: Cause
    explanation: str
    last: Step | None = None
    pipeline: str = ""

    @property
    def rank(self) -> int | None:
        return self.last.rank if self.last else None

    @property
    def stages(self) -> list[Step]:
        """The page's `rank` at each `stage`, inputs first."""
        return list(self.last.walk()) if self.last else []

    def __repr__(self) -> str:
        lines = [f"{self.cause.capitalize()}: {self.page} for {self.query!r}", fill(self.explanation, 100)]
        if self.last:
            lines.append(fill(f"Examined: {self.pipeline}", 100))
            rows = [_HEADER, *self.last.format_rows()]
            widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
            lines += ["", *("  ".join(map(str.ljust, row, widths, strict=False)).rstrip() for row in rows)]
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        return disable_mathjax(
            f"<p><b>{self.cause.capitalize()}:</b> <code>{escape(self.page)}</code> for "
            f"“{escape(self.query)}”</p><p>{escape(self.explanation)}</p>"
            + (
                render_html_table(_HEADER, self.last.format_rows(), f"Examined: {self.pipeline}")
                if self.last
                else ""
            )
        )
