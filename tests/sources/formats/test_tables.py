from hypothesis import given
from hypothesis import strategies as st

from docmcp_lab.sources.formats.tables import Cell, build_grid

SPANS = st.tuples(st.integers(1, 3), st.integers(1, 3))


@given(st.lists(st.lists(SPANS, max_size=4), max_size=5))
def test_each_cell_stays_in_its_row_and_order(spans):
    rows = [
        [Cell(f"{row}.{column}", "text", False, *span) for column, span in enumerate(row_spans)]
        for row, row_spans in enumerate(spans)
    ]
    body = build_grid(rows).body
    assert len(set(map(len, body))) <= 1
    for cells, contents in zip(rows, body, strict=True):
        columns = [contents.index(cell.content) for cell in cells]
        assert columns == sorted(columns)
