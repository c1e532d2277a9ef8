"""Finds ingestion faults: pages that are missing, empty, duplicated, lossy or contain boilerplate."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import astuple, dataclass
from typing import TYPE_CHECKING, NamedTuple

from docmcp_lab.core.display import render_html_table
from docmcp_lab.core.parallel import map_in_batches
from docmcp_lab.core.progress import track_progress
from docmcp_lab.core.records import Page
from docmcp_lab.core.storage.store import Store
from docmcp_lab.core.storage.sync_errors import load_sync_errors
from docmcp_lab.core.text.markdown import FRONT_MATTER
from docmcp_lab.core.text.near_duplicates import WORD, NearDuplicates, compute_sketch
from docmcp_lab.sources.formats.fences import mask_code_blocks
from docmcp_lab.sources.source import EXCLUDED

if TYPE_CHECKING:
    import pandas as pd

MAX_DISPLAYED_PER_KIND = 10
# A line of prose is boilerplate when it is on this share of a set's pages, and on at least this many.
BOILERPLATE_SHARE = 0.4
BOILERPLATE_PAGES = 5


@dataclass(frozen=True, slots=True)
class Finding:
    kind: str
    page_id: str
    detail: str


@dataclass(frozen=True, repr=False)
class Audit:
    pages: int
    findings: tuple[Finding, ...]

    @property
    def table(self) -> pd.DataFrame:
        """Every finding; the printed audit shows only the first of each kind."""
        import pandas as pd

        return pd.DataFrame(map(astuple, self.findings), columns=["kind", "page_id", "detail"])

    def __repr__(self) -> str:
        return "\n".join(
            [
                self._format_summary(),
                *(f"  {kind}  {page}: {detail}" for kind, page, detail in self._get_rows()),
            ]
        )

    def _repr_html_(self) -> str:
        return render_html_table(
            ("Kind", "Page", "Detail") if self.findings else (), self._get_rows(), self._format_summary()
        )

    def _format_summary(self) -> str:
        counts = Counter(finding.kind for finding in self.findings)
        listed = ", ".join(f"{count:,} {kind}" for kind, count in counts.items())
        return f"Audited {self.pages:,} page{'s' * (self.pages != 1)}: {listed or 'nothing to report'}"

    def _get_rows(self) -> Iterator[tuple[str, str, str]]:
        for kind in dict.fromkeys(finding.kind for finding in self.findings):
            matches = [finding for finding in self.findings if finding.kind == kind]
            yield from (
                (kind, finding.page_id, finding.detail) for finding in matches[:MAX_DISPLAYED_PER_KIND]
            )
            if (hidden_count := len(matches) - MAX_DISPLAYED_PER_KIND) > 0:
                yield kind, f"{hidden_count:,} more", "see .table or --json"


def audit_sets(
    store: Store, sets: str | Iterable[str] | None = None, *, extra: Iterable[Finding] = ()
) -> Audit:
    """Examine `sets` (by default, all) in one pass over their pages. `extra` findings are appended."""
    findings: list[Finding] = []
    total = 0
    with store.begin_read():
        for name in store.resolve_scope(sets if sets is None or isinstance(sets, str) else list(sets)):
            sync_errors = load_sync_errors(store.directory, [name])
            findings += [Finding("sync failed", name, message) for message in sync_errors.values()]
            problems = [problem for problem in store.get_problems(name) if problem.reason != EXCLUDED]
            findings += [
                Finding(problem.kind, f"{name}/{problem.path}", problem.reason) for problem in problems
            ]
            duplicates, lines = NearDuplicates[str](), _RepeatedLines()
            summaries = map_in_batches(_summarize_page, store.iter_pages([name]))
            for page in track_progress(summaries, f"Auditing {name}", total=store.count_pages([name])):
                findings += page.findings
                if repeated := duplicates.add(page.id, page.sketch):
                    detail = f"about {repeated[1]:.0%} the same as {repeated[0]}"
                    findings.append(Finding("near-duplicate", page.id, detail))
                lines.add(page.id, page.prose_lines)
            findings += lines.iterate_findings()
            total += lines.page_count
    return Audit(total, (*findings, *extra))


class _PageSummary(NamedTuple):
    id: str
    findings: list[Finding]
    sketch: list[int]
    prose_lines: list[str]


def _summarize_page(page: Page) -> _PageSummary:
    front_matter = FRONT_MATTER.match(page.markdown)
    body = page.markdown[front_matter.end() :] if front_matter else page.markdown
    findings = []
    if page.deprioritized:
        detail = "searches skip it unless include_deprioritized is set"
        findings.append(Finding("deprioritized", page.id, detail))
    if not re.search(r"^(?!#{1,6} ).*?\w", body, re.MULTILINE):
        findings.append(Finding("empty", page.id, "it has no text below its headings"))
    lines = dict.fromkeys(map(str.strip, mask_code_blocks(body).split("\n")))
    return _PageSummary(page.id, findings, compute_sketch(body), list(filter(_is_prose, lines)))


def _is_prose(line: str) -> bool:
    """Headings, table rows and short labels repeat in any manual."""
    return not line.startswith(("#", "|")) and len(line) >= 12 and len(WORD.findall(line, 0, 200)) >= 3


class _RepeatedLines:
    def __init__(self) -> None:
        self.page_count = 0
        self._counts: Counter[int] = Counter()
        self._examples: dict[str, str] = {}

    def add(self, page_id: str, lines: Iterable[str]) -> None:
        self.page_count += 1
        for line in lines:
            self._counts[hash(line)] += 1
            if self._counts[hash(line)] == BOILERPLATE_PAGES:
                self._examples[line] = page_id

    def iterate_findings(self) -> Iterator[Finding]:
        for line, page_id in self._examples.items():
            if (count := self._counts[hash(line)]) >= BOILERPLATE_SHARE * self.page_count:
                yield Finding(
                    "boilerplate", page_id, f"on {count:,} of {self.page_count:,} pages: {line[:120]}"
                )
