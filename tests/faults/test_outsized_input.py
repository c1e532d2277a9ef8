import json
import sys

import pytest

STORED = ("plain.dita", "aliases.md", "title.md", "heading.md", "tables.md", "attributes.md", "anchor.md")
EXPECTED = dict.fromkeys((*STORED, "backticks.md"), "stored") | {
    "huge.md": "100 MB",
    "long.md": "10,000,000 characters",
    "lines.md": "200,000 lines",
    "tags.html": "2,000,000 tags",
    "deep.html": "500 deep",
    "styles.html": "2,000,000 elements",
    "spans.html": "2,000,000 table cells",
    "ragged.html": "2,000,000 table cells",
    "brackets.ipynb": "2,000,000 brackets",
    "deep.ipynb": "100 levels",
    "tags.dita": "2,000,000 tags",
    "deep.dita": "within the limits",
    "entities.dita": "entit",
}


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the limit")
def test_each_file_is_stored_or_refused_within_a_memory_limit(python):
    outcomes = json.loads(python("read_outsized.py"))
    assert outcomes.keys() == EXPECTED.keys()
    assert {name: outcome for name, outcome in outcomes.items() if EXPECTED[name] not in outcome} == {}
