"""Every notebook runs on a user's own lab, and is committed with clean outputs."""

import json
import re
import shutil
from itertools import pairwise
from pathlib import Path

import nbformat
import pytest

from docmcp_lab import Lab, QuerySet
from docmcp_lab.evaluation.queries.files import load_queries
from notebooks.run import execute

ROOT = Path(__file__).parents[1]
NOTEBOOKS = sorted(path.name for path in ROOT.glob("notebooks/*.ipynb"))
QUICKSTART, OWN_DOCS, QUERY_SET, *LATER_NOTEBOOKS = NOTEBOOKS


def copy_notebooks(directory):
    shutil.copytree(ROOT / "notebooks", directory / "notebooks", ignore=shutil.ignore_patterns(".*"))
    shutil.copytree(ROOT / "docs", directory / "docs")


def run_notebook(checkout, name, **settings):
    """Edit the `settings` as a user would, run the notebook, and return its outputs as JSON."""
    path = checkout / "notebooks" / name
    notebook = nbformat.read(path, as_version=4)
    cells = [cell for cell in notebook.cells if cell.cell_type == "code"]
    for setting, value in settings.items():
        (cell,) = (cell for cell in cells if re.search(f"(?m)^{setting} = ", cell.source))
        cell.source = re.sub(f"(?m)^{setting} = .*", f"{setting} = {value!r}", cell.source)
    nbformat.write(notebook, path)
    execute(path)
    outputs = json.dumps([cell.get("outputs") for cell in nbformat.read(path, as_version=4).cells])
    assert str(checkout) not in outputs
    return outputs


@pytest.fixture(scope="module")
def checkout(tmp_path_factory, queries_file):
    """A checkout whose user gave notebook 02 their documentation, and notebook 03 their queries."""
    directory = tmp_path_factory.mktemp("checkout")
    copy_notebooks(directory)
    run_notebook(directory, OWN_DOCS, SOURCES={"manual": str(queries_file.parent / "docs")})
    run_notebook(directory, QUERY_SET, QUERY_FILE=str(queries_file))
    return directory


def test_the_quickstart_runs_on_a_few_pages_of_pandas(tmp_path):
    copy_notebooks(tmp_path)
    Lab(tmp_path / "demo" / "lab").add("pandas", "pkg:pandas", include="pandas.DataFrame.drop*")
    queries = load_queries(ROOT / "eval_sets" / "pandas-api")
    subset = QuerySet(query for query in queries if any(".drop" in label.page for label in query.labels))
    subset.save(tmp_path / "eval_sets" / "pandas-api" / "queries.jsonl")
    assert "ranked as in the lab" in run_notebook(tmp_path, QUICKSTART)


@pytest.mark.parametrize("name", LATER_NOTEBOOKS)
def test_a_later_notebook_uses_the_lab_chosen_earlier(name, checkout, indexed_lab):
    outputs = run_notebook(checkout, name)
    assert "manual (" in outputs
    assert [page.id for page in Lab(checkout / ".docmcp").pages()] == [
        page.id for page in indexed_lab.pages()
    ]
    assert not (checkout / "demo").exists()


def test_the_saved_query_set_keeps_the_users_queries(checkout, queries_file):
    assert set(load_queries(queries_file)) <= set(load_queries(checkout / "docmcp-output" / "queries.jsonl"))


@pytest.mark.parametrize(("name", "next_name"), list(pairwise(NOTEBOOKS)))
def test_a_notebook_leads_to_the_next(name, next_name):
    assert f"]({next_name})" in nbformat.read(ROOT / "notebooks" / name, as_version=4).cells[-1].source


@pytest.mark.parametrize("name", NOTEBOOKS)
def test_notebook_is_committed_with_clean_outputs(name):
    path = ROOT / "notebooks" / name
    notebook = nbformat.read(path, as_version=4)
    cells = [cell for cell in notebook.cells if cell.cell_type == "code"]
    outputs = [output for cell in cells for output in cell.outputs]
    assert [cell.execution_count for cell in cells] == list(range(1, len(cells) + 1))
    assert outputs
    assert [
        output for output in outputs if output.output_type == "error" or output.get("name") == "stderr"
    ] == []
    assert not re.findall(r"(?<![\w./])/(?:home|Users|root|tmp|work)/\S*", json.dumps(outputs))
    assert "widgets" not in notebook.metadata
    assert path.stat().st_size < 400_000
