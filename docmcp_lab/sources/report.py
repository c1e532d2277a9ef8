"""The result of syncing one set."""

from dataclasses import dataclass

from docmcp_lab.core.display import render_html_table
from docmcp_lab.core.records import Problem
from docmcp_lab.sources.source import EXCLUDED

MAX_DISPLAYED_PROBLEMS = 5


@dataclass(frozen=True, kw_only=True, repr=False)
class SyncReport:
    """`added`, `changed` and `removed` hold page paths; `pages` is the set's size afterwards."""

    name: str
    pages: int
    added: tuple[str, ...] = ()
    changed: tuple[str, ...] = ()
    removed: tuple[str, ...] = ()
    unchanged: int = 0
    deprioritized: int = 0
    failed: tuple[Problem, ...] = ()
    skipped: tuple[Problem, ...] = ()
    incomplete: tuple[Problem, ...] = ()
    # The version that the source states, and the one before it if this sync changed it.
    version: str = ""
    previous_version: str = ""
    # The directories in which a package was found.
    environment: tuple[str, ...] = ()

    def __repr__(self) -> str:
        lines = [
            f"  {kind} {path}: {reason}".replace(" : ", ": ", 1) for kind, path, reason in self._get_rows()
        ]
        return "\n".join([self._format_summary(), *lines])

    def _repr_html_(self) -> str:
        rows = self._get_rows()
        return render_html_table(
            ("Problem", "Page", "Reason") if rows else (), rows, caption=self._format_summary()
        )

    def _format_summary(self) -> str:
        counts = {
            "added": len(self.added),
            "changed": len(self.changed),
            "removed": len(self.removed),
            "unchanged": self.unchanged,
            "deprioritized": self.deprioritized,
            "failed": len(self.failed),
            "skipped": len(self._get_unexpected_skips()),
            "left out by your patterns": len(self.skipped) - len(self._get_unexpected_skips()),
        }
        count_list = (
            ", ".join(f"{count:,} {label}" for label, count in counts.items() if count) or "no change"
        )
        origin = self._format_origin()
        partial = "; the sync is partial" if self.failed or self.incomplete else ""
        return f"{self.name}: {self.pages:,} page{'s' * (self.pages != 1)} ({count_list}){origin}{partial}"

    def _format_origin(self) -> str:
        version = " -> ".join(filter(None, (self.previous_version, self.version)))
        directories = f" from {', '.join(self.environment)}" if self.environment else ""
        return f", version {version}{directories}" if version else ""

    def _get_unexpected_skips(self) -> tuple[Problem, ...]:
        """The skipped pages, except those filtered by `include` and `exclude`."""
        return tuple(problem for problem in self.skipped if problem.reason != EXCLUDED)

    def _get_rows(self) -> list[tuple[str, str, str]]:
        rows: list[tuple[str, str, str]] = []
        for problems in (self.incomplete, self.failed, self._get_unexpected_skips()):
            rows += [
                (problem.kind, problem.path, problem.reason) for problem in problems[:MAX_DISPLAYED_PROBLEMS]
            ]
            if (hidden_count := len(problems) - MAX_DISPLAYED_PROBLEMS) > 0:
                rows.append((problems[0].kind, f"{hidden_count:,} more", "the audit lists them all"))
        return rows
