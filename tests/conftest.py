import os
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from hypothesis import settings

from docmcp_lab import Lab

pytest_plugins = ["tests.fixtures.servers", "tests.fixtures.sources"]

MANUAL = Path(__file__).parent / "manual"

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")

# The developer's own settings must not affect the tests.
for name in [name for name in os.environ if name.startswith("DOCMCP_") and name != "DOCMCP_MODELS"]:
    del os.environ[name]


@pytest.fixture(scope="session", autouse=True)
def user_directory(tmp_path_factory):
    """Keeps approvals and the user's `.env` apart from the developer's, in subprocesses too."""
    os.environ["DOCMCP_CONFIG_DIR"] = str(tmp_path_factory.mktemp("user"))


@pytest.fixture(scope="session")
def shared():
    """Public samples and labelled sets, kept beside the checkout because they are not ours to ship."""
    directory = Path(__file__).parents[2] / "shared"
    if not directory.is_dir():
        pytest.skip("no shared/ directory beside the checkout")
    return directory


@pytest.fixture
def docs(tmp_path):
    """A small manual that a test may edit."""
    return shutil.copytree(MANUAL / "docs", tmp_path / "docs")


@pytest.fixture(scope="session")
def queries_file():
    """Model-labelled queries for that manual."""
    return MANUAL / "queries.jsonl"


@pytest.fixture(scope="session")
def indexed_lab(tmp_path_factory):
    directory = tmp_path_factory.mktemp("indexed") / "lab"
    lab = Lab(directory)
    lab.add("manual", MANUAL / "docs")
    return lab


@pytest.fixture
def lab(indexed_lab, docs, tmp_path):
    """A lab of the test's own, with `docs` as the set "manual". Its vectors come from a shared cache."""
    (tmp_path / "lab").mkdir()
    with (
        closing(sqlite3.connect(indexed_lab.engine.settings.lab / "cache.sqlite")) as cache,
        closing(sqlite3.connect(tmp_path / "lab" / "cache.sqlite")) as copy,
    ):
        cache.backup(copy)
    own_lab = Lab(tmp_path / "lab")
    own_lab.add("manual", docs)
    return own_lab
