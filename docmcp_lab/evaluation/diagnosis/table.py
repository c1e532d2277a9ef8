"""A DataFrame of explanations. Importing this module loads pandas."""

from html import escape
from textwrap import fill
from typing import Any

import pandas as pd

from docmcp_lab.core.display import disable_mathjax

_MAX_DISPLAYED_ROWS = 20


class ExplanationTable(pd.DataFrame):
    """Displays its text in full, where pandas cuts it at 50 characters, under `attrs["caption"]`."""

    @property
    def _constructor(self) -> type[ExplanationTable]:
        return ExplanationTable

    def _format_records(self) -> list[tuple[str, str, str]] | None:
        """Return each row's heading, other cells and explanation, or None if those columns are gone."""
        if not {"id", "query", "cause", "explanation"} <= set(self.columns):
            return None
        records = []
        for row in self.head(_MAX_DISPLAYED_ROWS).to_dict("records"):
            heading, explanation = f"{row.pop('id')}: {row.pop('query')}", row.pop("explanation")
            cause = str(row.pop("cause")).capitalize()
            details = (
                f"{name}: {_format_value(value)}"
                for name, value in row.items()
                if pd.notna(value) and value != ""
            )
            records.append((heading, " · ".join(details), f"{cause}. {explanation}"))
        return records

    def _format_caption(self) -> str:
        shown = f", of which {_MAX_DISPLAYED_ROWS} are shown" if len(self) > _MAX_DISPLAYED_ROWS else ""
        return f"{self.attrs.get('caption', 'Explanations')} (rows: {len(self):,}{shown})"

    def __repr__(self) -> str:
        if (records := self._format_records()) is None:
            return super().__repr__()
        blocks = (
            "\n".join(
                (heading, *(fill(line, 110, initial_indent="  ", subsequent_indent="  ") for line in lines))
            )
            for heading, *lines in records
        )
        return "\n\n".join((self._format_caption(), *blocks))

    def _repr_html_(self) -> str:
        if (records := self._format_records()) is None:
            with pd.option_context("display.max_colwidth", None):
                return str(super()._repr_html_())  # type: ignore[misc]
        blocks = "".join(
            f'<p style="overflow-wrap:anywhere;margin:0 0 .8em"><b>{escape(heading)}</b><br>'
            f"<small>{escape(details)}</small><br>{escape(explanation)}</p>"
            for heading, details, explanation in records
        )
        return disable_mathjax(f"<p>{escape(self._format_caption())}</p>{blocks}")


def _format_value(value: Any) -> str:
    return f"{value:.2f}" if isinstance(value, float) else str(value)


def create_table(rows: Any, columns: Any, caption: str) -> ExplanationTable:
    table = ExplanationTable(pd.DataFrame(rows, columns=columns).astype({"rank": "Int64"}))
    table.attrs["caption"] = caption
    return table
