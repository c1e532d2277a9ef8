import json

import pytest

from docmcp_lab import Lab, bm25


@pytest.fixture
def make_lab(tmp_path):
    """A lab of the given {title: text} pages, whose ids are "t/TITLE". It embeds only when asked to."""

    def make(pages, **options):
        (tmp_path / "corpus").mkdir(exist_ok=True)
        rows = (json.dumps({"_id": title, "title": title, "text": text}) for title, text in pages.items())
        (tmp_path / "corpus" / "corpus.jsonl").write_text("\n".join(rows))
        made = Lab(tmp_path / "made")
        made.pipeline = bm25()
        made.add("t", tmp_path / "corpus", **options)
        return made

    return make
