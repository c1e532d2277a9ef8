"""The records in a query file, whether it is JSON, delimited text or a workbook."""

import csv
import json
import re
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from io import StringIO
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple
from zipfile import ZipFile

from docmcp_lab.core.errors import InputError
from docmcp_lab.core.text.decoding import decode_text
from docmcp_lab.evaluation.queries.fields import UncalculatedFormula, get_field_name

MAX_BYTES = 50_000_000
MAX_CELLS = 2_000_000
_MAX_HEADER_ROW = 30
_MERGED_RANGE = re.compile(rb"""<(?:\w+:)?mergeCell\s+ref=["']([A-Z]+\d+:[A-Z]+\d+)""")
_NEXT_VALUE = re.compile(r"[^\s,\ufeff]")
# A row's location in its file, and its cells.
Row = tuple[str, Sequence[Any]]


class Record(NamedTuple):
    location: str
    values: Any
    in_table: bool = False


def read_text(path: Path) -> str:
    _check_size(path, path.stat().st_size)
    if (text := decode_text(path.read_bytes())) is None:
        raise InputError(f"{path} is not text. Save it as JSONL, CSV or XLSX.")
    text = re.sub(r"\r+\n?", "\n", text)
    # A file copied from a chat with an LLM often keeps its code fence. Line numbers stay the same.
    return fenced[1] if (fenced := re.fullmatch(r"```\w*(\n.*)\n```\s*", text, re.DOTALL)) else text


def parse_json_records(path: Path, text: str) -> Iterator[Record]:
    """One object a line, indented objects one after another, or a list, also under the key "queries"."""
    decoder, position, line = json.JSONDecoder(object_pairs_hook=_build_object), 0, 1
    while start := _NEXT_VALUE.search(text, position):
        line += text.count("\n", position, start.start())
        try:
            value, position = decoder.raw_decode(text, start.start())
        except (ValueError, RecursionError) as error:
            cause = "it is nested too deeply" if isinstance(error, RecursionError) else error
            raise InputError(f"{path}, line {line} is not valid JSON: {cause}. Correct it.") from None
        if isinstance(value := value.get("queries", value) if isinstance(value, dict) else value, list):
            yield from (Record(f"{path}, item {number}", item) for number, item in enumerate(value, 1))
        else:
            yield Record(f"{path}, line {line}", value)
        line += text.count("\n", start.start(), position)


def _build_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(mapping := dict(pairs)) < len(pairs):
        raise ValueError("an object has the same key twice")
    return mapping


def parse_delimited_records(path: Path, text: str) -> list[Record]:
    """Parse with the separator that yields the most known header columns."""

    # The default limit of 131,072 characters is below that of a file.
    csv.field_size_limit(max(csv.field_size_limit(), MAX_BYTES))

    def parse_rows(separator: str) -> Iterator[Row]:
        reader, line = csv.reader(StringIO(text), delimiter=separator, skipinitialspace=True, strict=True), 1
        try:
            for cells in reader:
                yield f"{path}, line {line}", cells
                line = reader.line_num + 1
        except csv.Error as error:
            raise InputError(
                f"{path}, line {line} cannot be read: {error}. Put quotation marks around the whole cell, "
                "and double those inside it."
            ) from None

    def score_separator(separator: str) -> int:
        best = 0
        with suppress(InputError):
            for _, cells in islice(parse_rows(separator), _MAX_HEADER_ROW):
                best = max(best, _count_known_columns(cells))
        return best

    return _build_records(path, list(parse_rows(max(",;\t|", key=score_separator))))


def read_workbook_records(path: Path) -> list[Record]:
    """From the one visible sheet that has a header. Formulas give the values that were saved with them."""
    from openpyxl import load_workbook

    try:
        with (
            ZipFile(path) as archive,
            warnings.catch_warnings(action="ignore"),  # about styles and extensions
        ):
            _check_size(path, sum(member.file_size for member in archive.infolist()))
            # In read-only mode openpyxl creates no cell objects for merged or unused ranges.
            with (
                closing(load_workbook(path, read_only=True, data_only=True)) as values,
                closing(load_workbook(path, read_only=True)) as formulas,
            ):
                sheets = {
                    sheet.title: _read_sheet_rows(path, sheet, formulas[sheet.title])
                    for sheet in values.worksheets
                    if sheet.sheet_state == "visible"
                }
    except InputError, OSError:
        raise
    except Exception as error:  # openpyxl has no error type of its own
        raise InputError(f"{path} is not a readable workbook ({error}). Save it again as XLSX.") from None
    column_counts = {
        title: max((_count_known_columns(cells) for _, cells in rows[:_MAX_HEADER_ROW]), default=0)
        for title, rows in sheets.items()
    }
    # Prefer sheets with several known columns: a sheet of notes may have a "Question" heading.
    titles = [title for title, count in column_counts.items() if count > 1]
    if len(titles) > 1:
        raise InputError(
            f"{path} has queries on the sheets {', '.join(titles)}. Hide all but one, or join them."
        )
    return _build_records(path, sheets[max(column_counts, key=column_counts.__getitem__)])


def _read_sheet_rows(path: Path, sheet: Any, formulas: Any) -> list[Row]:
    from openpyxl.utils import range_boundaries

    # Without the declared dimensions, each row ends at its own last cell.
    sheet.reset_dimensions()
    formulas.reset_dimensions()
    grid, cell_count = [], 0
    for row, formula_row in zip(sheet.iter_rows(), formulas.iter_rows(), strict=True):
        if (cell_count := cell_count + len(row)) > MAX_CELLS:
            raise InputError(
                f"{path} has a sheet of over {MAX_CELLS:,} cells. Delete its unused rows and columns."
            )
        grid.append(list(map(_get_cell_value, row, formula_row, strict=True)))
    # Read-only sheets do not expose their merged ranges.
    with sheet._get_source() as source:
        merged_ranges = _MERGED_RANGE.findall(source.read())
    for merged_range in merged_ranges:
        column, first_row, _, last_row = map(int, range_boundaries(merged_range.decode()))  # type: ignore[arg-type]
        rows = [cells for cells in grid[first_row - 1 : last_row] if cells]
        if rows and len(rows[0]) >= column:
            for cells in rows[1:]:
                cells += [None] * (column - len(cells))
                cells[column - 1] = rows[0][column - 1]
    return [(f"{path}, row {number}", cells) for number, cells in enumerate(grid, 1) if cells]


def _get_cell_value(cell: Any, formula: Any) -> Any:
    # A formula that gave empty text has no value either, but it has the type of text.
    is_uncalculated = formula.data_type == "f" and cell.value is None and cell.data_type == "n"
    return UncalculatedFormula(formula.value) if is_uncalculated else cell.value


def _count_known_columns(cells: Sequence[Any]) -> int:
    fields = {get_field_name(cell) for cell in cells if isinstance(cell, str)} - {""}
    return len(fields) if "query" in fields else 0


def _build_records(path: Path, rows: Sequence[Row]) -> list[Record]:
    """Map cells to header names, skipping title rows, empty rows and repeated headers."""
    non_empty = [(location, cells) for location, cells in rows if any(map(_has_value, cells))]
    scores = [_count_known_columns(cells) for _, cells in non_empty[:_MAX_HEADER_ROW]]
    if not any(scores):
        first = f"; it begins {str(list(non_empty[0][1]))[:120]}" if non_empty else ", or is empty"
        raise InputError(
            f"{path} has no column named query or question{first}. Add a header such as query,page."
        )
    (header_location, header), *body = non_empty[scores.index(max(scores)) :]
    names = {index: str(name).strip() for index, name in enumerate(header) if _has_value(name)}
    stems = Counter(name.casefold().rstrip("0123456789 ._") for name in names.values())
    if duplicates := [name for name, count in stems.items() if count > 1 and get_field_name(name)]:
        raise InputError(
            f"{header_location} has the column {duplicates[0]!r} twice. Keep one, with a row for each label."
        )
    records = []
    for location, cells in body:
        if extra := [cell for cell in cells[max(names) + 1 :] if _has_value(cell)]:
            raise InputError(
                f"{location} has {extra[0]!r} beyond the last column. Name that column, or put quotation "
                "marks around the cell that holds a separator."
            )
        if cells != header:
            values = {name: cells[index] if index < len(cells) else None for index, name in names.items()}
            records.append(Record(location, values, in_table=True))
    return records


def _has_value(cell: object) -> bool:
    return cell is not None and bool(str(cell).strip())


def _check_size(path: Path, size: int) -> None:
    if size > MAX_BYTES:
        raise InputError(f"{path} holds more than the limit of {MAX_BYTES // 10**6} MB. Split it.")
