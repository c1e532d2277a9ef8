"""Executes notebooks in place, and leaves their outputs fit to commit.

python notebooks/run.py [NOTEBOOK ...]

They use the selected lab: delete notebooks/.selected-lab first, to commit outputs for the pandas example.
"""

import os
import sys
import time
from pathlib import Path

import nbformat
from nbclient import NotebookClient
from traitlets.config import Config

NOTEBOOK_DIRECTORY = Path(__file__).resolve().parent
_WIDGET_MIME_TYPE = "application/vnd.jupyter.widget-view+json"


def execute(path: Path) -> None:
    """Run the notebook in its own directory. A failing cell raises, and leaves the file as it was."""
    notebook = nbformat.read(path, as_version=4)
    client = NotebookClient(
        notebook,
        resources={"metadata": {"path": path.parent}},
        record_timing=False,
        store_widget_state=False,
        coalesce_streams=True,
        config=Config({"KernelManager": {"transport_encryption": "auto"}}),
    )
    client.execute(env=os.environ | {"TQDM_DISABLE": "1", "HF_HUB_DISABLE_PROGRESS_BARS": "1"})
    for output in (output for cell in notebook.cells for output in cell.get("outputs", ())):
        output.get("data", {}).pop(_WIDGET_MIME_TYPE, None)
    text = nbformat.writes(notebook)
    for real_path, placeholder in (
        (sys.prefix, "/path/to/.venv"),
        (path.resolve().parents[1], "/path/to/docmcp-lab"),
    ):
        text = text.replace(str(real_path), placeholder)
    path.write_text(text + "\n", "utf-8")


if __name__ == "__main__":
    for notebook_path in map(Path, sys.argv[1:] or sorted(NOTEBOOK_DIRECTORY.glob("*.ipynb"))):
        print(notebook_path.name, end=" ", flush=True)
        start_time = time.monotonic()
        execute(notebook_path)
        print(f"{time.monotonic() - start_time:.0f} s")
