"""The summary of a lab that `docmcp status` prints."""

import html
from dataclasses import dataclass
from pathlib import Path

from docmcp_lab.core.display import render_html_table
from docmcp_lab.core.records import DocSet
from docmcp_lab.core.storage.store import Store
from docmcp_lab.core.storage.sync_errors import load_sync_errors

_COLUMNS = ("set", "pages", "text", "version", "language", "synced", "source")


@dataclass(frozen=True, repr=False)
class Status:
    folder: str
    disk_bytes: int
    device: str
    pipeline: str
    models: tuple[str, ...]
    sets: tuple[DocSet, ...]
    warnings: tuple[str, ...] = ()

    def _format_summary(self) -> str:
        return (
            f"{self.folder}: {self.disk_bytes / 1e6:.1f} MB on disk, device {self.device}, "
            f"models {', '.join(self.models) or 'none'}"
        )

    def _get_rows(self) -> list[tuple[str, ...]]:
        return [_format_row(doc_set, Path(self.folder)) for doc_set in self.sets]

    def __repr__(self) -> str:
        if not self.sets:
            return f"The lab {self.folder} is empty. Add documentation with `docmcp add NAME SOURCE`."
        rows = [_COLUMNS, *self._get_rows()]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = ["  ".join(map(str.ljust, row, widths, strict=False)).rstrip() for row in rows]
        return "\n".join((*lines, *self.warnings, "", self._format_summary(), f"Pipeline: {self.pipeline}"))

    def _repr_html_(self) -> str:
        table = render_html_table(_COLUMNS, self._get_rows(), self._format_summary())
        return table + "".join(f"<p>{html.escape(warning)}</p>" for warning in self.warnings)


def list_sync_warnings(store: Store) -> tuple[str, ...]:
    """Describe each set whose last sync failed or was partial."""
    names = [doc_set.name for doc_set in store.list_sets()]
    warnings = load_sync_errors(store.directory, names)
    for name in names:
        problems = [
            problem for problem in store.get_problems(name) if problem.kind in ("failed", "incomplete")
        ]
        if problems and name not in warnings:
            example = f"{problems[0].path}: {problems[0].reason}".removeprefix(": ")
            warnings[name] = (
                f"The last sync of {name} was partial ({example}). Run `docmcp audit` for details."
            )
    return tuple(warnings.values())


def _format_row(doc_set: DocSet, lab_directory: Path) -> tuple[str, ...]:
    from docmcp_lab.sources.source import Source

    previous_version = doc_set.source.get("previous_version")
    return (
        doc_set.name,
        f"{doc_set.pages:,}",
        f"{doc_set.characters / 1e6:.2f} MB",
        doc_set.about.version + (f" (was {previous_version})" if previous_version else ""),
        doc_set.about.language,
        doc_set.synced_at,
        Source.from_data(doc_set.source, lab_directory).format_locations() if doc_set.source else "",
    )
