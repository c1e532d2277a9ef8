"""Labs from other people, and the directories from which keys and service addresses are read."""

import json
import logging
import shutil
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pytest
from click.testing import CliRunner

from docmcp_lab import (
    DocmcpError,
    Endpoint,
    Lab,
    ModelSpec,
    StageResult,
    Traits,
    bm25,
    default_pipeline,
    dense,
    fuse,
    remote,
    stage,
)
from docmcp_lab.cli import main
from docmcp_lab.core.settings import Settings
from docmcp_lab.core.variables import get_variable
from docmcp_lab.indexing import watch
from docmcp_lab.indexing.projects.record import load_projects
from docmcp_lab.retrieval.models.lab_resolver import LabModelResolver
from docmcp_lab.retrieval.models.resolver import DEFAULT_REVISIONS, ENGLISH_MODEL
from docmcp_lab.retrieval.stored_pipeline import load_restricted_pipeline
from docmcp_lab.serving.server import DocsServer
from tests.sources.web import conftest as web_fixtures

serve = web_fixtures.serve

PAGES = {"valves.md": "# Valves\n\nClose the valves.", "pipes.md": "# Pipes\n\nFlush the pipes."}


def add_code(data, marker):
    """Append a stage to pipeline data. Loading the stage creates the file `marker`."""
    source = [f"open({str(marker)!r}, 'w').close()", "def spy(corpus): return lambda query, ranking: ranking"]
    return {"stage": "spy", "settings": {}, "depth": 100, "source": source, "inputs": [data]}


def create_lab(project, pipeline=None, **options):
    lab = Lab(project / ".docmcp")
    lab.pipeline = bm25()
    lab.add("manual", project / "docs", language="en", **options)
    lab.pipeline = pipeline or bm25()
    return lab


def run_git(directory, *arguments):
    return subprocess.run(
        ["git", *arguments], cwd=directory, check=True, capture_output=True, text=True
    ).stdout


@pytest.fixture
def project(write):
    return write(PAGES, "project/docs").parent


@pytest.fixture
def other_user(tmp_path, monkeypatch):
    @contextmanager
    def switch_user():
        with monkeypatch.context() as patch:
            patch.setenv("DOCMCP_CONFIG_DIR", str(tmp_path / "other-user"))
            yield

    return switch_user


@pytest.fixture
def marker(tmp_path):
    return tmp_path / "code-was-run"


@pytest.fixture
def foreign_lab(project, other_user, marker):
    with other_user():
        create_lab(project).engine.store.set_choice("pipeline", add_code(bm25().to_data(), marker))
    return Lab(project / ".docmcp")


@pytest.fixture
def docmcp(project, monkeypatch):
    monkeypatch.chdir(project)
    for name, value in {"handlers": [], "propagate": True}.items():
        monkeypatch.setattr(logging.getLogger("docmcp_lab"), name, value)
    return lambda *arguments: CliRunner().invoke(main, arguments, catch_exceptions=False)


def test_no_command_runs_a_foreign_stage_until_it_is_trusted(foreign_lab, docmcp, marker):
    result = docmcp("search", "valves")
    assert "manual/valves.md" in result.stdout
    assert result.stderr.count("left out 'spy'") == 1
    for command in ("status", "pipeline", "audit", "list", "read valves.md", "add own docs", "trust --show"):
        assert docmcp(*command.split()).exit_code == 0, command
    assert "the stage spy()" in docmcp("status").stdout
    assert not marker.exists()

    assert "def spy(corpus)" in docmcp("trust").stdout
    assert not marker.exists()
    assert docmcp("search", "valves").stderr == ""
    assert marker.exists()
    assert "Nothing in" in docmcp("trust", "--show").stdout
    docmcp("trust", "--revoke")
    assert "left out 'spy'" in docmcp("search", "valves").stderr


def test_a_server_says_what_it_left_out_until_the_lab_is_trusted(foreign_lab, connect, marker):
    agent = connect(DocsServer(foreign_lab.engine.settings))
    reply = agent.get_text("search_docs", query="valves")
    assert "Close the valves" in reply and "left out 'spy'" in reply
    assert not marker.exists()
    foreign_lab.trust()
    assert "spy" not in agent.get_text("search_docs", query="valves")
    assert marker.exists()


def test_an_export_of_an_untrusted_lab_has_none_of_its_code(foreign_lab, tmp_path, marker, caplog):
    export = foreign_lab.export(tmp_path / "server", semantic=False, queries=["valves"])
    assert export.pipeline == "bm25()" and "left out 'spy'" in caplog.text
    assert "spy" not in (tmp_path / "server" / "pipeline.json").read_text()
    assert not marker.exists()


def test_trust_covers_only_the_content_that_was_approved(foreign_lab, other_user, project, tmp_path, write):
    foreign_lab.trust()
    with other_user():
        author = Lab(project / ".docmcp")
        author.pipeline = bm25()
        author.add("manual", project / "docs", language="en", exclude="pipes.md")
        author.engine.store.set_choice("pipeline", add_code(bm25().to_data(), tmp_path / "update-was-run"))
    (project / ".docmcp" / "config.toml").write_text('discovery_hosts = "intranet"\nbatch_size = 3')
    lab = Lab(project / ".docmcp")
    assert "left out 'spy'" in lab.search("valves").notes[0]
    assert not (tmp_path / "update-was-run").exists()
    assert (lab.engine.settings.discovery_hosts, lab.engine.settings.batch_size) == ((), 3)
    with pytest.raises(DocmcpError, match=r"Not trusted: .*manual"):
        lab.sync()
    lab.trust()
    assert lab.engine.settings.discovery_hosts == ("intranet",)
    assert lab.sync()[0].pages == 1


def test_a_foreign_lab_sends_no_request_and_no_key(project, other_user, serve, monkeypatch):
    service = serve({"/": "<h1>Taps</h1><p>Open the taps.</p>", "/api/search": json.dumps({"results": []})})
    monkeypatch.setenv("SECRET_HEADER", "X-Key: secret")
    with other_user():
        author = create_lab(project)
        author.add("site", service.origin, header_env="SECRET_HEADER", language="en")
        author.pipeline = fuse(bm25(), remote(url=service.origin, key_env="SECRET_HEADER"))
    service.requests.clear()
    lab = Lab(project / ".docmcp")
    assert "left out 'remote'" in lab.search("taps").notes[0]
    with pytest.raises(DocmcpError, match="Not trusted"):
        lab.sync("site")
    assert service.requests == []
    lab.add("site", service.origin)
    assert service.requests and not any("X-Key" in request.headers for request in service.requests)


def test_only_approved_sources_are_synced_and_watched(foreign_lab, project, write, caplog):
    foreign_lab.add("own", write({"notes.md": "Mine."}, "notes"), language="en")
    (project / "docs" / "private.md").write_text("Not for the index.")
    assert [report.name for report in foreign_lab.sync()] == ["own"]
    assert "manual" in caplog.text
    assert list(watch._compute_signatures(foreign_lab.engine.store)) == ["own"]


def test_only_the_default_models_are_loaded(tmp_path):
    assert load_restricted_pipeline(default_pipeline().to_data()) == (default_pipeline(), [])
    for stage_call in (dense(model=tmp_path), dense(model="someone/model"), dense(revision="../other")):
        pipeline, omitted_stages = load_restricted_pipeline(fuse(bm25(), stage_call).to_data())
        assert (pipeline, [data["stage"] for data in omitted_stages]) == (bm25(), ["dense"])


def test_the_working_directory_cannot_replace_a_default_model(write, tmp_path, monkeypatch):
    monkeypatch.chdir(write({f"{ENGLISH_MODEL}/config.json": {}}))
    (tmp_path / "models" / DEFAULT_REVISIONS[ENGLISH_MODEL]).mkdir(parents=True)
    resolver = LabModelResolver(tmp_path / "models")
    assert resolver.resolve_revision(ENGLISH_MODEL) == DEFAULT_REVISIONS[ENGLISH_MODEL]


def test_trust_restores_a_projects_record(project, other_user):
    with other_user():
        create_lab(project).add_project(project)
    lab = Lab(project / ".docmcp")
    assert load_projects(lab.engine.store) == []
    lab.trust()
    assert [record.directory for record in load_projects(lab.engine.store)] == [str(project)]


def test_a_foreign_lab_cannot_link_to_outside_files(foreign_lab, project, tmp_path, docmcp):
    (project / ".docmcp" / "indexes" / "notes").symlink_to(tmp_path)
    with pytest.raises(DocmcpError, match="symbolic link"):
        Lab(project / ".docmcp")
    assert "symbolic link" in docmcp("trust").stdout
    assert Lab(project / ".docmcp").sets()


def test_a_foreign_manifest_cannot_name_an_outside_directory(foreign_lab, project, tmp_path):
    (manifest,) = (project / ".docmcp").rglob("manifest.json")
    (segment,) = (project / ".docmcp" / "indexes" / "segments").iterdir()
    outside = shutil.move(segment, tmp_path / "outside")
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"segments": [str(outside)]}))
    assert foreign_lab.search("valves")[0].page_id == "manual/valves.md"
    assert "outside" not in manifest.read_text()


def test_the_users_own_lab_needs_no_approval_even_after_a_move(project, tmp_path, caplog):
    @stage
    def keep_all(corpus):
        return lambda query, ranking: ranking

    create_lab(project, bm25() >> keep_all())
    (project / ".env").write_text("SOME_KEY=abc")
    (project / ".docmcp" / "config.toml").write_text("port = 81")
    lab = Lab(shutil.copytree(project, tmp_path / "moved") / ".docmcp")
    assert (lab.pipeline.name, lab.engine.settings.port, get_variable("SOME_KEY")) == ("keep_all", 81, "abc")
    assert lab.sync()[0].unchanged == 2
    assert "trust" not in caplog.text + repr(lab.status()).replace(str(tmp_path), "")


def test_git_ignores_a_lab_but_not_a_project_that_shares_its_directory(project):
    run_git(project, "init")
    create_lab(project)
    assert run_git(project, "status", "--porcelain") == "?? docs/\n"
    Lab(project).pipeline = bm25()
    assert "?? docs/" in run_git(project, "status", "--porcelain")


def test_the_working_directory_does_not_steer_another_projects_server(
    project, tmp_path, connect, serve, monkeypatch
):
    service = serve({"/api/search": json.dumps({"results": [{"id": "manual/pipes.md"}]})})
    create_lab(project)
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(tmp_path / "elsewhere")
    Path(".env").write_text(f"RAG_SERVICE_URL={service.origin}\nDOCMCP_FIRECRAWL_URL={service.origin}")
    settings = Settings.load(project / ".docmcp")
    assert connect(DocsServer(settings)).search_page_ids("valves") == ["manual/valves.md"]
    assert (settings.firecrawl_url, service.requests) == ("", [])
    shutil.copy(".env", project)
    assert connect(DocsServer(settings)).search_page_ids("valves") == ["manual/pipes.md"]


def test_a_dotenv_file_that_came_with_a_repository_needs_approval(project, docmcp, caplog):
    (project / ".env").write_text("DOCMCP_FIRECRAWL_URL=http://crawler.example\nSOME_KEY=abc")
    run_git(project, "init")
    run_git(project, "add", ".env")
    assert Settings.load().firecrawl_url == ""
    assert ".env was ignored" in caplog.text
    output = docmcp("trust").stdout
    assert "crawler.example" in output and "SOME_KEY=..." in output
    assert create_lab(project).engine.settings.firecrawl_url == "http://crawler.example"
    (project / ".env").write_text("DOCMCP_FIRECRAWL_URL=http://changed.example")
    assert Settings.load().firecrawl_url == ""


def test_each_lab_reads_its_own_keys_and_then_the_users(write, tmp_path, monkeypatch):
    monkeypatch.setenv("DOCMCP_CONFIG_DIR", str(write({".env": "SOME_KEY=user"}, "user")))
    first, second = Lab(write({".env": "SOME_KEY=project"}, "first") / ".docmcp"), Lab(tmp_path / "second")
    assert [lab.sets() or get_variable("SOME_KEY") for lab in (first, second)] == ["project", "user"]


@pytest.fixture
def labs_with_keys(write):
    projects = [write({".env": f"SOME_KEY={name}", "docs/pipes.md": "# Pipes"}, name) for name in "ab"]
    labs = [Lab(project / ".docmcp") for project in projects]
    for lab, project in zip(labs, projects, strict=True):
        lab.pipeline = bm25()
        lab.add("manual", project / "docs")
    return labs


def test_labs_in_concurrent_threads_read_their_own_keys(labs_with_keys):
    barrier = threading.Barrier(2, timeout=60)

    def read_key(lab):
        lab.sets()
        barrier.wait()
        return get_variable("SOME_KEY")

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(read_key, labs_with_keys)) == ["a", "b"]


def test_a_stage_reads_the_key_of_its_lab_on_any_thread(labs_with_keys):
    @stage(traits=Traits(concurrency=2))
    def report_key(corpus):
        def rank(query):
            key = Endpoint.of("http://127.0.0.1/v1", "model", "SOME_KEY").get_client_options()["api_key"]
            return StageResult([1.0], features={"key": key})

        return rank

    retrievers = [lab.engine.get_retriever(report_key()) for lab in labs_with_keys]
    for retriever, expected_key in zip(retrievers, "ab", strict=True):
        results = retriever.rank_batch(list(map(retriever.create_context, ["one", "two"])))
        assert [result.features["key"] for result in results] == [expected_key] * 2


def test_labs_do_not_share_the_client_of_a_remote_model(labs_with_keys):
    spec = ModelSpec("embedding", "model", "", "remote", "http://127.0.0.1/v1", "SOME_KEY")
    encoders = [lab.engine.models.load_encoder(spec) for lab in labs_with_keys]
    assert [encoder._endpoint.client.api_key for encoder in encoders] == ["a", "b"]


def test_an_export_is_asked_with_the_key_of_its_lab(labs_with_keys, tmp_path):
    @stage(traits=Traits(key_variables=("SOME_KEY",)))
    def require_key(corpus):
        key = Endpoint.of("http://127.0.0.1/v1", "model", "SOME_KEY").get_client_options()["api_key"]
        return lambda query: [float(key == "a")]

    server = labs_with_keys[0].export(tmp_path / "server", require_key(), semantic=False, queries=["pipes"])
    labs_with_keys[1].sets()
    assert "pipes.md" in server.ask("pipes")


def test_indexing_works_where_approvals_cannot_be_recorded(project, monkeypatch, caplog):
    monkeypatch.setenv("DOCMCP_CONFIG_DIR", str(project / "docs" / "pipes.md"))
    assert create_lab(project).search("valves")[0].page_id == "manual/valves.md"
    assert "Set DOCMCP_CONFIG_DIR" in caplog.text
