"""Wrote project.tar.xz, with release 0.1.0 on the import path: `python write_project.py DIRECTORY ARCHIVE`.

It is kept to show what the archive holds. The archive is the release's output, less Python's bytecode.
"""

import ast
import gc
import os
import sys
import tarfile
from pathlib import Path

import numpy as np
from docmcp_lab.retrieval.corpus import derived

from docmcp_lab import Lab, Label, LabelledQuery, QuerySet, bm25, stage
from docmcp_lab.retrieval.ranking import Ranking

PAGES = {
    "guide/priming.md": "# Priming\n\nFill the housing with water before the first run.\n",
    "guide/seals.md": "# Seals\n\n## Replacing\n\nDrain the housing, then replace the seals every year.\n",
    "reference/parts.md": "# Parts\n\nThe housing, the housing cover, the housing seals and the impeller.\n",
    "drafts/motor.md": "# Motor\n\nNot published.\n",
}
QUERIES = QuerySet(
    [
        LabelledQuery(
            "q1", "housing", (Label("guide/priming.md", 2, "model", "Fill the housing"),), ("care",)
        ),
        LabelledQuery("q2", "replace seals", (Label("guide/seals.md", 1, "model"),)),
        LabelledQuery("q3", "impeller", (Label("reference/parts.md", 1, "model"),)),
    ]
)


@derived
def find_guides(corpus):
    yield {"is_guide": np.array([page.path.startswith("guide/") for page in corpus.pages], np.float32)}


@stage
def boost_guides(corpus, *, boost=2.0):
    is_guide = find_guides(corpus)["is_guide"]

    def rank(query, ranking):
        return Ranking(ranking.pages, ranking.scores * (1 + boost * is_guide[ranking.pages]), ranking.chunks)

    return rank


def exclude_bytecode(member):
    return None if "__pycache__" in member.name else member


def write_project():
    for name, text in PAGES.items():
        Path("docs", name).parent.mkdir(parents=True, exist_ok=True)
        Path("docs", name).write_text(text, "utf-8")
    lab = Lab()
    lab.pipeline = bm25() >> boost_guides(boost=3)
    lab.add("pump", "docs", exclude="drafts/", version="2.1", language="en")
    QUERIES.save("queries.jsonl")
    lab.compare({"bm25": bm25(), "boosted": lab.pipeline}, QUERIES).save("report.json")
    lab.export("server", queries=QUERIES, name="pump-docs", semantic=False)


if __name__ == "__main__":
    directory, archive_path = (Path(argument).resolve() for argument in sys.argv[1:])
    directory.mkdir()
    os.chdir(directory)
    # The release calls ir_measures.parse_measure, which uses aliases that Python 3.14 has removed.
    ast.Num, ast.Constant.n = ast.Constant, property(lambda node: node.value)
    write_project()
    gc.collect()  # Closes the databases.
    with tarfile.open(archive_path, "w:xz", preset=9) as archive:
        archive.add(directory, ".", filter=exclude_bytecode)
