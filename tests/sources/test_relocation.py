import shutil

import pytest

from docmcp_lab.core.storage.store import Store
from docmcp_lab.sources.source import Source, make_source
from docmcp_lab.sources.sync import sync_set


def add_without_lab_directory(project, location, lab=".docmcp"):
    """Stores the source as a lab that predates `lab_directory` holds it."""
    store = Store(project / lab)
    sync_set(store, "docs", make_source(location))
    (doc_set,) = store.list_sets()
    source_data = {name: value for name, value in doc_set.source.items() if name != "lab_directory"}
    with store.begin_write():
        store.put_set("docs", about=doc_set.about, source=source_data)


def load_location(project, lab=".docmcp"):
    store = Store(project / lab)
    return Source.from_data(store.list_sets()[0].source, store.directory).locations[0]


@pytest.mark.parametrize("transfer", [shutil.copytree, shutil.move])
@pytest.mark.parametrize("path", [".", "site/docs", "site/docs/a.md"])
@pytest.mark.parametrize("lab", [".docmcp", "my-lab", "labs/main"])
def test_an_older_lab_follows_its_project(write, tmp_path, transfer, path, lab):
    project = write({"site/docs/a.md": "# A"}, "old")
    add_without_lab_directory(project, project / path, lab)
    transfer(project, tmp_path / "new")
    assert load_location(tmp_path / "new", lab) == str(tmp_path / "new" / path)


def test_a_source_outside_the_project_keeps_its_path(write):
    project, other = write({"docs/own.md": "# Own"}, "project"), write({"docs/a.md": "# A"}, "other")
    add_without_lab_directory(project, other / "docs")
    add_without_lab_directory(other, other / "docs")
    assert load_location(project) == str(other / "docs")
    (other / "docs").rename(other / "manual")
    assert load_location(project) == str(other / "docs")
