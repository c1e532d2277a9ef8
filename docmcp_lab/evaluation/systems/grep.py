"""The baseline of an agent that has the Markdown files but no search server."""

import heapq
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from docmcp_lab.core.progress import track_progress
from docmcp_lab.core.storage.store import Store
from docmcp_lab.core.text.tokens import count_tokens
from docmcp_lab.core.validation import validate_integer
from docmcp_lab.evaluation.overlap import extract_terms
from docmcp_lab.evaluation.queries.query_set import LabelledQuery
from docmcp_lab.evaluation.systems.base import ExternalSystem, SystemOutput

_MAX_MATCHES = 200
_MAX_LINE_CHARACTERS = 1000


def grep(*, context: int = 2) -> ExternalSystem:
    """Like `grep -rinF -C context` for the query's words, with the lines that match most words first."""
    validate_integer("context", context, 0, 100)
    return _Grep(context)


@dataclass(frozen=True, repr=False)
class _Grep(ExternalSystem):
    context: int

    def __repr__(self) -> str:
        return f"grep(context={self.context})"

    def run_queries(
        self, queries: Sequence[LabelledQuery], store: Store, sets: Sequence[str], budgets: Sequence[int]
    ) -> SystemOutput:
        lines = [
            (page.id, number, line)
            for page in store.iter_pages(sets)
            for number, line in enumerate(page.markdown.split("\n"), 1)
        ]
        folded_lines = [line.casefold() for *_, line in lines]
        run, replies, seconds = [], [], []
        for query in track_progress(queries, "grep", unit="queries"):
            start_time = time.perf_counter()
            match_counts = Counter(
                index
                for keyword in _extract_keywords(query)
                for index, line in enumerate(folded_lines)
                if keyword in line
            )
            matches = heapq.nsmallest(_MAX_MATCHES, match_counts, key=lambda i: (-match_counts[i], i))
            blocks = list(self._format_blocks(lines, matches, budgets[-1]))
            seconds.append(time.perf_counter() - start_time)
            run.append([page_id for page_id, _ in blocks])
            replies.append("\n".join(text for _, text in blocks))
        return SystemOutput(run, dict.fromkeys(budgets, replies), seconds)

    def _format_blocks(
        self, lines: Sequence[tuple[str, int, str]], matches: Sequence[int], max_tokens: int
    ) -> Iterator[tuple[str, str]]:
        """Yield each match's page id and text, until `max_tokens` are spent. No line appears twice."""
        printed: set[int] = set()
        for match in matches:
            if match in printed or max_tokens <= 0:
                continue
            page_id, number, _ = lines[match]
            window = range(match - min(self.context, number - 1), min(match + self.context + 1, len(lines)))
            indexes = [index for index in window if lines[index][0] == page_id and index not in printed]
            printed.update(indexes)
            body = "\n".join(lines[index][2][:_MAX_LINE_CHARACTERS] for index in indexes)
            text = f"{page_id}:{number}\n{body}"
            max_tokens -= count_tokens(text)
            yield page_id, text


def _extract_keywords(query: LabelledQuery) -> set[str]:
    """Return the words of the query and its phrasings, without stop words unless there is nothing else."""
    words = {word.strip(".,;:?\"'`()") for word in " ".join((query.text, *query.also)).casefold().split()}
    return {word for word in words if len(word) > 1 and extract_terms(word)} or {query.text.casefold()}
