import json
import shutil
import sys

import pytest

from docmcp_lab.core.errors import SourceError
from docmcp_lab.sources.source import Source
from docmcp_lab.sources.sync import sync_set

SITE = "lib/python3.12/site-packages"


@pytest.fixture(autouse=True)
def inactive_shell(monkeypatch, tmp_path):
    for name in ("VIRTUAL_ENV", "CONDA_PREFIX", "CONDA_DEFAULT_ENV", "PYTHONPATH", "UV_PROJECT_ENVIRONMENT"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def install(write):
    """Writes a package named like one that this program also has, and returns the environment's directory."""

    def install_httpx(directory, version, site=SITE):
        files = {"httpx/__init__.py": f"def get():\n    'Release {version}.'"}
        files[f"httpx-{version}.dist-info/METADATA"] = f"Name: httpx\nVersion: {version}"
        write(files, f"{directory}/{site}")
        return write({"pyvenv.cfg": "version = 3.12.1"} if site else {}, directory)

    return install_httpx


@pytest.fixture
def resync(store):
    return lambda: sync_set(store, "docs", Source.from_data(store.list_sets()[0].source, store.directory))[0]


@pytest.mark.parametrize("variable", ["VIRTUAL_ENV", "CONDA_PREFIX", "PYTHONPATH"])
def test_the_active_environment_is_read_named_and_remembered(install, sync, resync, monkeypatch, variable):
    directory = install("elsewhere", "0.1", site="" if variable == "PYTHONPATH" else SITE)
    monkeypatch.setenv(variable, str(directory))
    assert f"version 0.1 from {directory}" in repr(sync("pkg:httpx"))
    monkeypatch.delenv(variable)
    report = resync()
    assert (report.version, report.changed) == ("0.1", ())


def test_the_project_environment_precedes_the_one_that_runs_docmcp(install, read, write, monkeypatch):
    install("project/.venv", "0.2")
    monkeypatch.chdir(write({"main.py": ""}, "project/src"))
    monkeypatch.setenv("VIRTUAL_ENV", sys.prefix)
    assert "Release 0.2." in read("pkg:httpx")["httpx.get"].markdown
    with pytest.raises(SourceError, match=r"'click' is not installed in .*project.\.venv"):
        read("pkg:click")


def test_an_upgrade_is_named_and_a_deleted_environment_is_an_error(install, sync, resync):
    directory = install(".venv", "0.2")
    sync("pkg:httpx")
    shutil.rmtree(directory)
    with pytest.raises(SourceError, match="does not exist"):
        resync()
    install(".venv", "0.3", site="lib/python3.13/site-packages")
    assert "version 0.2 -> 0.3" in repr(resync())


@pytest.mark.parametrize("mechanism", ["path file", "import hook"])
def test_editable_installs_are_found_without_running_path_files(install, write, read, store, mechanism):
    install(".venv", "0.2")
    checkout = write({"src/kiln/__init__.py": "def fire(): ..."}, "my checkout")
    files = {"kiln.pth": "import sys; sys.exit()\n", "kiln-2.dist-info/METADATA": "Name: kiln\nVersion: 2"}
    if mechanism == "path file":
        files["kiln.pth"] += str(checkout / "src")
    else:
        origin = {"url": checkout.as_uri(), "dir_info": {"editable": True}}
        files["kiln-2.dist-info/direct_url.json"] = json.dumps(origin)
    write(files, f".venv/{SITE}")
    assert "kiln.fire" in read("pkg:kiln") and store.list_sets()[0].about.version == "2"


def test_a_distribution_is_read_without_the_others_in_its_namespace(install, write, read):
    install(".venv", "0.2")
    own_files = {
        "acme/store/__init__.py": "def put(): ...",
        "acme/store/blob.py": "",
        "acme_cli.py": "'Runs.'",
    }
    metadata = {"METADATA": "Name: Acme-Store\nVersion: 1", "RECORD": ",,\n".join([*own_files, ""])}
    write(own_files | {"acme/mail/__init__.py": "def send(): ..."}, f".venv/{SITE}")
    write(metadata, f".venv/{SITE}/acme_store-1.dist-info")
    assert list(read("pkg:acme-store")) == ["acme.store", "acme.store.put", "acme_cli"]


def test_version_branches_follow_the_python_of_the_environment(install, write, read):
    install(".venv", "0.2")
    code = "import sys\nif sys.version_info < (3, 13):\n def run(old): ...\nelse:\n def run(new): ..."
    write({"branches.py": code}, f".venv/{SITE}")
    assert "def run(old)" in read("pkg:branches")["branches.run"].markdown
