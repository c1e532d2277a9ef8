"""Five operations that modify a small lab, and its observable state.

Pipelines are keyword ones, so that a process can be forked. Vectors are stored by the same code.
"""

import json
import shutil
from dataclasses import replace
from pathlib import Path

from docmcp_lab import Lab, Label, LabelledQuery, bm25, by_heading, by_window
from docmcp_lab.core.settings import Settings
from docmcp_lab.evaluation.labelling.label_file import LabelFile
from docmcp_lab.retrieval.search_engine import open_export_engine

MANUAL = Path(__file__).parents[1] / "tests" / "manual"
QUERY = "retry a failed job"
# Poor enough that tuning replaces it.
BEFORE_TUNING = by_window(size=400) >> bm25(over="titles").top(1)


def add_set(directory: Path) -> None:
    Lab(directory / "lab").add("guide", MANUAL / "docs" / "guide", language="en")


def sync_sets(directory: Path) -> None:
    Lab(directory / "lab").sync()


def tune_pipeline(directory: Path) -> None:
    Lab(directory / "lab").tune(MANUAL / "queries.jsonl", [by_heading(size=150) >> bm25()])


def export_server(directory: Path, depth: int = 3) -> None:
    Lab(directory / "lab").export(directory / "server", bm25().top(depth), queries=[QUERY], semantic=False)


def save_label(directory: Path) -> None:
    judgments = (Label("guide/retries.md", 2, "program"),)
    labels = LabelFile(directory / "labels.jsonl")
    labels.update_query(LabelledQuery("new", QUERY), lambda query: replace(query, labels=judgments))


OPERATIONS = (add_set, sync_sets, tune_pipeline, export_server, save_label)


def create_template(temporary_directory: Path) -> Path:
    """Create a directory with a lab, its export and labels. The lab's source has been edited since."""
    directory, docs = (
        temporary_directory / "template",
        shutil.copytree(MANUAL / "docs", temporary_directory / "docs"),
    )
    lab = Lab(directory / "lab")
    lab.pipeline = BEFORE_TUNING
    lab.add("manual", docs, language="en")
    lab.queries(MANUAL / "queries.jsonl").save(directory / "labels.jsonl")
    export_server(directory, depth=2)
    (directory / "server" / "notes.txt").write_text("The user's own file.", "utf-8")
    (docs / "guide" / "retries.md").unlink()
    for page in docs.rglob("*.md"):
        page.write_text(page.read_text("utf-8") + "\nSee how to retry.\n", "utf-8")
    (docs / "new.md").write_text("# Failed jobs\n\nRetry a failed job by hand.\n", "utf-8")
    return directory


def read_state(directory: Path) -> dict[str, object]:
    lab, server = Lab(directory / "lab"), directory / "server"
    # An export that is killed between its two renames leaves the old one here, for the next to restore.
    server = server if server.exists() else directory / ".draft-server" / "previous"
    exported = open_export_engine(Settings.load(server))
    file_hashes = json.loads((server / "export.json").read_bytes())["files"]
    return {
        "sets": [(docs.name, docs.pages, docs.fingerprint) for docs in lab.sets()],
        "pages": lab.pages(),
        "hits": list(lab.search(QUERY, pipeline=BEFORE_TUNING)),
        "tuned": lab.pipeline != BEFORE_TUNING,
        "answers": bool(lab.search(QUERY)),
        "labels": (directory / "labels.jsonl").read_bytes(),
        "export's hits": list(exported.search(QUERY, pipeline=bm25())),
        "export's files": [(server / name).read_bytes() for name in ("pipeline.json", "notes.txt")],
        "export's gaps": [name for name in file_hashes if not (server / name).exists()],
    }
