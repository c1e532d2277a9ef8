"""The lab that the notebooks share, its query set and its output files."""

import sys
from pathlib import Path

from docmcp_lab import InputError, Lab, QuerySet

_ROOT = Path(__file__).resolve().parents[1]
_EXAMPLE_LAB = _ROOT / "demo" / "lab"
_SELECTION_FILE = _ROOT / "notebooks" / ".selected-lab"


def open_lab(directory: str | Path | None = None, *, allow_example: bool = True) -> Lab:
    """Open the lab in `directory` and select it for the other notebooks. None opens the selected lab.

    Until a lab is selected, that is the pandas example, or the checkout's .docmcp if not `allow_example`.
    """
    selected = _SELECTION_FILE.read_text("utf-8") if _SELECTION_FILE.exists() else _EXAMPLE_LAB
    path = Path(directory or selected).expanduser().resolve()
    if path == _EXAMPLE_LAB and not allow_example:
        path = _ROOT / ".docmcp"
    lab = Lab(path)
    if path == _EXAMPLE_LAB:
        _SELECTION_FILE.unlink(missing_ok=True)
        _prepare_example(lab)
    else:
        _SELECTION_FILE.write_text(str(path), "utf-8")
    sets = ", ".join(f"{doc_set.name} ({doc_set.pages:,} pages)" for doc_set in lab.sets())
    print(f"Lab {path}: {sets or 'empty. Notebook 02 adds documentation.'}")
    return lab


def get_output_path(lab: Lab, name: str) -> Path:
    """A path in a directory next to the lab, so that deleting the lab deletes no labels or reports."""
    lab_directory = lab.engine.settings.lab
    output_directory = lab_directory.with_name(f"{lab_directory.name.lstrip('.')}-output")
    output_directory.mkdir(parents=True, exist_ok=True)
    return output_directory / name


def load_queries(lab: Lab) -> QuerySet:
    """The query set that notebook 03 saved for `lab`."""
    path = get_output_path(lab, "queries.jsonl")
    if not path.exists():
        raise InputError(f"{path} does not exist. Create the lab's query set in notebook 03.")
    queries = lab.queries(path)
    print(queries.summarize())
    return queries


def has_quotes(queries: QuerySet) -> bool:
    """The answer measures, such as answer@2000, need labels with a quote."""
    return any(label.quote for query in queries for label in query.relevant)


def _prepare_example(lab: Lab) -> None:
    if not lab.sets():
        lab.add("pandas", "pkg:pandas", environment=sys.prefix)
    if not (path := get_output_path(lab, "queries.jsonl")).exists():
        lab.queries(_ROOT / "eval_sets" / "pandas-api").save(path)
