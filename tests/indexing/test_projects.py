import shutil
import subprocess

import pytest
from click.testing import CliRunner

from docmcp_lab import Lab, bm25
from docmcp_lab.cli import main
from docmcp_lab.core.errors import SourceError
from docmcp_lab.deploy.agent_instructions import format_block
from docmcp_lab.retrieval.models import cached_calls
from docmcp_lab.sources.locations import GitLocation
from docmcp_lab.sources.packages.manuals import find_manual
from docmcp_lab.sources.source import make_source
from tests.fixtures.sources import run_git

SITE = "shop/.venv/lib/python3.13/site-packages"


@pytest.fixture
def install(write, tmp_path):
    def install_package(name, version, code="", metadata=""):
        for directory in (tmp_path / SITE).glob(f"{name}*"):
            shutil.rmtree(directory)
        if version:
            files = {f"{name}/__init__.py": f"raise SystemExit\n{code}"}
            files[f"{name}-{version}.dist-info/METADATA"] = f"Name: {name}\nVersion: {version}\n{metadata}"
            write(files, SITE)

    return install_package


@pytest.fixture
def project(write, install, monkeypatch):
    for name in ("VIRTUAL_ENV", "CONDA_PREFIX"):
        monkeypatch.delenv(name, raising=False)
    install("httpx", "0.1", "\n".join(f"def call{index}(): 'Sends request {index}.'" for index in range(9)))
    files = {
        "README.md": "# Shop\n\nSells pots.",
        "docs/deploy.md": "# Deploying\n\nRun it.",
        "requirements.txt": "httpx\nclick\n",
        "package.json": {"dependencies": {"@clay/pot": "1", "empty": "1"}},
        "node_modules/@clay/pot/package.json": {"version": "1.4.0"},
        "node_modules/@clay/pot/index.d.ts": "/** Dips a pot in glaze. */ export function dip(): void;",
        "node_modules/empty/package.json": {"version": "1.0.0"},
    }
    monkeypatch.chdir(directory := write(files, "shop"))
    return directory


@pytest.fixture
def lab(project):
    lab = Lab(project / ".docmcp")
    lab.pipeline = bm25()
    return lab


def get_versions(lab):
    return {doc_set.name: doc_set.about.version for doc_set in lab.sets() if doc_set.name != "shop"}


def test_init_indexes_what_is_installed_and_explains_the_rest(lab):
    output = CliRunner().invoke(main, ["init"], catch_exceptions=False).output
    assert get_versions(lab) == {"clay-pot": "1.4.0", "httpx": "0.1"}
    assert [page.path for page in lab.pages("shop")] == ["README.md", "docs/deploy.md"]
    assert "Skipped click: The package 'click' is not installed" in output
    assert "Skipped empty: 'empty' has no Markdown files" in output
    assert output.endswith("docmcp install claude-code --scope project\n")
    assert lab.search("glaze")[0].page_id == "clay-pot/@clay/pot.dip"
    assert not lab.status().warnings


def test_a_second_init_keeps_options_and_removals(lab):
    lab.add_project()
    lab.add("httpx", "pkg:httpx", exclude="httpx.call0")
    lab.remove("clay-pot")
    fingerprints = [doc_set.fingerprint for doc_set in lab.sets()]
    assert "removed" in lab.add_project().skipped["clay-pot"]
    lab.sync()
    assert [doc_set.fingerprint for doc_set in lab.sets()] == fingerprints


def test_an_unrelated_set_keeps_its_name(lab, write):
    lab.add("httpx", write({"a.md": "# My notes"}, "notes"))
    lab.add_project()
    assert get_versions(lab)["httpx-2"] == "0.1" and len(lab.pages("httpx")) == 1


def test_status_reports_changes_and_sync_follows_them(lab, project, install, write, monkeypatch):
    lab.add_project()
    monkeypatch.chdir(project.parent)
    install("httpx", "1.0", "def send(): ...")
    install("kiln", "3", "def fire(): ...")
    write({"requirements.txt": "httpx\nkiln", "package.json": {}, "AGENTS.md": "# Rules"}, "shop")
    shutil.rmtree(project / "node_modules")
    status = repr(lab.status())
    assert "httpx 1.0 is installed, but 0.1 is indexed" in status and f"New in {project}: kiln" in status
    output = repr(lab.sync())
    assert "version 0.1 -> 1.0" in output and "Removed clay-pot" in output
    assert get_versions(lab) == {"httpx": "1.0", "kiln": "3"} and "Rules" in lab.read("shop/AGENTS.md")
    assert not lab.status().warnings


def test_a_copied_project_follows_its_own_environment(lab, project, install):
    lab.add_project()
    copy = Lab(shutil.copytree(project, project.with_name("copy")) / ".docmcp")
    install("httpx", "0.2")
    copy.sync()
    assert get_versions(copy) == {"clay-pot": "1.4.0", "httpx": "0.1"}


def test_without_a_project_environment_our_own_packages_are_not_used(lab, write):
    with pytest.raises(SourceError, match=r"Skipped httpx: the project has no Python environment"):
        lab.add_project(write({"requirements.txt": "httpx"}, "bare"))


def test_a_conda_name_finds_the_distribution_that_it_installs(lab, write):
    record = {"files": ["lib/python3.13/site-packages/httpx-0.1.dist-info/METADATA"]}
    write(
        {".venv/conda-meta/py-http-0.1-0.json": record, "environment.yml": "dependencies: [py-http]"}, "shop"
    )
    write({"requirements.txt": ""}, "shop")
    lab.add_project()
    assert get_versions(lab)["py-http"] == "0.1"


@pytest.fixture
def repository(write):
    """A manual that differs between two tagged releases."""
    for tag in ("v0.1", "rel_0_2"):
        directory = write({"doc/retries.md": f"# Retries\n\nAs of {tag}.", "setup.py": ""}, "repository")
        for command in ("init -q", "add .", f"commit -qm {tag}", f"tag {tag}"):
            git = ["git", "-c", "user.name=Test", "-c", "user.email=test@example.org"]
            subprocess.run([*git, *command.split()], cwd=directory, check=True)
    return directory


def test_manuals_are_fetched_only_on_request_and_at_the_installed_tag(lab, install, repository):
    metadata = f"Project-URL: Source, {repository.as_uri()}"
    install("httpx", "0.1", metadata=metadata)
    lab.add_project()
    assert "httpx-docs" not in get_versions(lab)
    assert "names no repository" in lab.add_project(fetch=True).skipped["clay-pot-docs"]
    assert "As of v0.1." in lab.read("httpx-docs/retries.md")
    install("httpx", "0.2", metadata=metadata)
    lab.sync()
    assert "As of rel_0_2." in lab.read("httpx-docs/retries.md")
    install("httpx", "0.3", metadata=metadata)
    assert "Skipped httpx-docs: its repository has no tag for version 0.3" in repr(lab.sync())


def test_a_lab_from_elsewhere_follows_no_project_until_it_is_trusted(lab, install, write):
    lab.add_project()
    lab.engine.trust.revoke()
    install("kiln", "3", "def fire(): ...")
    write({"requirements.txt": "httpx\nkiln"}, "shop")
    assert "kiln" not in repr(lab.status())
    with pytest.raises(SourceError, match="Not trusted"):
        lab.sync()
    lab.trust()
    lab.sync()
    assert "kiln" in get_versions(lab)


def test_damaged_metadata_stops_only_its_own_dependency(lab, install, write):
    install("click", "8")
    write({"click-8.dist-info/METADATA": b"Name: \xff", "click-8.dist-info/direct_url.json": "{"}, SITE)
    assert "Cannot read the package 'click'" in lab.add_project().skipped["click"]
    assert "httpx" in get_versions(lab)


@pytest.mark.parametrize(
    "repository_field",
    [
        "clay/pot",
        "github:clay/pot#main",
        "github.com/clay/pot",
        "git://github.com/clay/pot.git",
        "git@github.com:clay/pot.git",
        "git+ssh://git@github.com:clay/pot.git",
        "git+ssh://git@github.com:22/clay/pot.git",
        "git+https://git@github.com/clay/pot.git",
        "https://github.com/clay/pot/tree/main/packages/pot",
        {"url": "git+https://github.com/clay/pot.git", "directory": "./packages/pot/"},
    ],
)
def test_each_form_of_an_npm_repository_leads_to_the_manual(write, tmp_path, monkeypatch, repository_field):
    directory = write({"docs/a.md": "# All", "packages/pot/docs/a.md": "# Pot"}, "host/clay/pot.git")
    for command in ("init -q", "add .", "commit -qm first", "tag @clay/pot@1.4.0", "tag v1.4.0"):
        run_git(directory, *command.split())
    # Git reads the local repository in place of the host, and refuses any other protocol.
    write({"gitconfig": f'[url "{(tmp_path / "host").as_uri()}/"]\ninsteadOf = https://github.com/'}, "home")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "home/gitconfig"))
    monkeypatch.setenv("GIT_ALLOW_PROTOCOL", "file")
    manifest = {"version": "1.4.0", "repository": repository_field}
    project = write({"node_modules/@clay/pot/package.json": manifest}, "shop")
    manual = find_manual(make_source("npm:@clay/pot", environment=project))
    expected_directory = "packages/pot/docs" if "packages" in str(repository_field) else "docs"
    assert GitLocation.parse(manual.repository).subdirectory == expected_directory


def test_an_interrupted_init_keeps_its_sets_and_a_sync_resumes_in_order(project, write, monkeypatch):
    files = {"requirements.txt": "httpx", "package.json": {"devDependencies": {"@clay/pot": "1"}}}
    lab, encode_documents = Lab(write(files, "shop") / ".docmcp"), cached_calls._encode_documents

    def interrupt_at_httpx(models, spec, prompt, task):
        if any("Sends request" in text for text in task.texts_by_key.values()):
            raise KeyboardInterrupt
        return encode_documents(models, spec, prompt, task)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(cached_calls, "_encode_documents", interrupt_at_httpx)
        lab.add_project()
    assert lab.engine.get_unfinished_sets() == ["httpx", "clay-pot"]
    assert not lab.search("pottery", set="shop").fallbacks
    assert lab.search("glaze")[0].page_id == "clay-pot/@clay/pot.dip"
    assert "httpx, clay-pot are still being built" in repr(lab.status())
    lab.sync()
    assert not lab.search("glaze").fallbacks and not lab.status().warnings


def test_sync_and_init_refresh_an_existing_block_and_create_none(lab, project, install):
    lab.add_project()
    block = format_block(lab.sets()).replace("Call it", "Always call it").replace(", `httpx`", ",\n`httpx`")
    (path := project / "AGENTS.md").write_text(text := f"# Rules\n\n{block}\nMore rules.\n")
    assert not lab.sync().notes and path.read_text() == text
    install("click", "8.0", "def echo(): 'Prints.'")
    assert f"Updated the search instructions in {path}." in lab.sync().notes
    assert path.read_text() == text.replace(",\n`httpx`", ", `click` 8.0, `httpx`")
    install("click", "8.1", "def echo(): 'Prints.'")
    lab.add_project()
    assert "`click` 8.1" in path.read_text() and "`click` 8.1" in lab.read("shop/AGENTS.md")
    assert not lab.status().warnings and not (project / "CLAUDE.md").exists()


def test_sync_leaves_the_block_of_another_lab_and_survives_an_unreadable_one(lab, project, tmp_path):
    lab.add_project()
    (path := project / "CLAUDE.md").write_text(block := format_block(lab.sets()[:1]))
    other_lab = Lab(tmp_path / "other")
    other_lab.pipeline = bm25()
    other_lab.add_project()
    assert path.read_text() == block
    path.write_bytes(b"R\xe8gles\n" + block.encode())
    assert "not saved as UTF-8" in lab.sync("httpx").notes[0]


def test_the_projects_own_set_has_the_name_in_its_manifest(lab, project):
    (project / "pyproject.toml").write_text('[project]\nname = "pot-store"\n')
    lab.add_project()
    assert lab.search("sells pots")[0].page_id == "pot-store/README.md"
