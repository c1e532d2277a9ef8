import asyncio
import errno
import json
import os
import shlex
import shutil
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from importlib import metadata
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from mcp.types import CallToolResult
from packaging.requirements import Requirement

from docmcp_lab import (
    DocmcpError,
    Lab,
    Query,
    ScoredChunks,
    StageResult,
    bm25,
    default_pipeline,
    dense,
    llm_filter,
    rerank,
    stage,
)
from docmcp_lab.cli import main
from docmcp_lab.core.errors import ExportError
from docmcp_lab.deploy import export_check
from docmcp_lab.deploy.export_directory import replace_export_directory
from docmcp_lab.deploy.runtime import find_runtime_modules
from docmcp_lab.retrieval.models.hub import compute_directory_revision
from docmcp_lab.retrieval.models.resolver import ENGLISH_MODEL
from docmcp_lab.serving.server import ALL_TOOLS, BASIC_TOOLS
from docmcp_lab.serving.tools import RANKING

QUERY = "how do I retry a failed job"


@pytest.fixture(scope="module")
def exported(indexed_lab, queries_file, tmp_path_factory):
    async def export_in_event_loop():
        return indexed_lab.export(tmp_path_factory.mktemp("export") / "my café", queries=queries_file)

    return asyncio.run(export_in_event_loop())


def read_files(directory):
    files = (path for path in directory.rglob("*") if path.is_file())
    return {path.relative_to(directory).as_posix(): path.read_bytes() for path in files}


def link_requirements(directory, target):
    """Create a site-packages directory that links only the export's transitive requirements."""
    pending, seen = list(map(Requirement, (directory / "requirements.txt").read_text().split())), set()
    target.mkdir()
    while pending:
        requirement = pending.pop()
        if (key := (requirement.name.lower(), *requirement.extras)) not in seen:
            seen.add(key)
            distribution = metadata.distribution(requirement.name)
            for top in {file.parts[0] for file in distribution.files} - {"..", "__pycache__"}:
                if not (target / top).exists():
                    (target / top).symlink_to(distribution.locate_file(top))
            environments = [{"extra": extra} for extra in ("", *requirement.extras)]
            for dependency in map(Requirement, distribution.requires or ()):
                if not dependency.marker or any(map(dependency.marker.evaluate, environments)):
                    pending.append(dependency)
    return target


def test_result_contains_the_claude_add_command(exported):
    assert shlex.split(exported.claude_add)[-2:] == [sys.executable, str(exported.folder / "server.py")]
    assert exported.claude_add in repr(exported)
    assert "claude mcp add" in exported._repr_html_()
    assert exported.check.identical == exported.check.searches > 20
    assert len((exported.folder / "server.py").read_text().splitlines()) < 60


def test_requirements_pin_transitive_dependencies(exported):
    requirements = (exported.folder / "requirements.txt").read_text().split()
    assert f"pydantic-core=={metadata.version('pydantic-core')}" in requirements
    assert all("==" in line for line in requirements)


def test_export_contains_no_local_path(exported, indexed_lab):
    settings = indexed_lab.engine.settings
    paths = (settings.lab, settings.models, exported.folder.parent, Path(__file__).parents[2])
    for name, data in read_files(exported.folder).items():
        assert not any(f"{path}/".encode() in data for path in paths), name


def test_export_contains_only_query_time_weights(exported):
    assert [file.name for file in exported.folder.rglob("embedding-*/*.bin")] == ["int8.bin"]


def test_default_export_contains_at_most_8000_lines_and_no_source_reader(exported):
    package = exported.folder / "runtime" / "docmcp_lab"
    lines = (line for path in exported.folder.rglob("*.py") for line in path.read_text().splitlines())
    assert len(list(lines)) <= 8000
    assert {path.name for path in package.glob("[a-z]*/")} == {"core", "retrieval", "serving"}
    unused_names = {"llm_filter", "topic_view", "pytorch", "endpoint", "hub", "user_code"}
    assert unused_names.isdisjoint(path.stem for path in package.rglob("*"))


def test_runtime_modules_follow_tools_and_the_imports_of_user_stages():
    @stage
    def uses_public_name(corpus):
        from docmcp_lab import llm_filter

        return llm_filter

    def find_names(pipeline, tools):
        return {part for path in find_runtime_modules([pipeline], tools) for part in path.parts[-2:]}

    assert {"web", "topic_view"}.isdisjoint(find_names(default_pipeline(), BASIC_TOOLS))
    assert {"web", "discovery", "topic_view"} <= find_names(bm25(), ALL_TOOLS)
    assert "pytorch.py" in find_names(dense(runtime="torch"), BASIC_TOOLS)
    assert "llm_filter.py" in find_names(uses_public_name(), BASIC_TOOLS)


def test_a_copy_starts_from_bytecode(exported, tmp_path):
    shutil.copytree(exported.folder / "runtime", tmp_path / "runtime", copy_function=shutil.copyfile)
    command = [sys.executable, "-B", "-v", "-c", "import docmcp_lab.retrieval.hits"]
    log = subprocess.run(command, cwd=tmp_path / "runtime", capture_output=True, text=True).stderr
    assert f"code object from '{tmp_path}/runtime/docmcp_lab/retrieval/__pycache__/hits." in log


def test_moved_export_serves_with_only_its_requirements(exported, indexed_lab, connect, tmp_path):
    moved = shutil.copytree(exported.folder, tmp_path / "moved")
    packages = link_requirements(moved, tmp_path / "packages")
    assert not any((packages / name).exists() for name in ("torch", "pandas", "openvino", "docmcp_lab"))
    (tmp_path / ".env").write_text("DOCMCP_BATCH_SIZE=the-project's-own\n")
    missing_paths = dict.fromkeys(("DOCMCP_LAB", "DOCMCP_MODELS", "HF_HOME"), str(tmp_path / "nothing"))
    env = {**missing_paths, "DOCMCP_DEVICE": "cuda", "DOCMCP_MODEL_WAIT": "600", "PYTHONPATH": str(packages)}
    agent = connect([sys.executable, "-S", "-B", moved / "server.py"], env=env, cwd=tmp_path)
    assert tuple(tool.name for tool in agent.list_tools()) == BASIC_TOOLS
    assert agent.search_page_ids(QUERY) == [hit.page_id for hit in indexed_lab.search(QUERY, 8)]
    assert agent.search_page_ids(QUERY, mode="semantic", set="manual")
    assert agent.get_text("read_doc", path="guide/retries.md", section="Retries")
    assert "Near matches" in agent.get_error("read_doc", path="guide/retry.md")
    # It wrote nothing, so its directory can be read-only.
    assert read_files(moved) == read_files(exported.folder)
    assert not (tmp_path / "nothing").exists()


def test_missing_model_falls_back_to_keyword_search_with_a_note(exported, connect, tmp_path):
    copy = shutil.copytree(exported.folder, tmp_path / "copy", ignore=shutil.ignore_patterns("*.onnx"))
    reply = connect([sys.executable, copy / "server.py"]).get_text("search_docs", query=QUERY)
    assert reply.startswith("Note: Fell back to keyword search: The model")
    assert "manual/guide/retries.md" in reply


@pytest.mark.parametrize("index_name", ["manifest", "chunks", "postings-*", "chunk_vectors-*"])
def test_damaged_index_is_reported_and_nothing_is_written(exported, connect, tmp_path, index_name):
    copy = shutil.copytree(exported.folder, tmp_path / "copy")
    for path in (copy / "indexes").rglob(f"{index_name}/*.json"):
        path.write_text("")
    files, agent = read_files(copy), connect([sys.executable, "-B", copy / "server.py"])
    get_reply = agent.get_text if index_name == "chunk_vectors-*" else agent.get_error
    assert "Export the server again" in get_reply("search_docs", query=QUERY)
    assert read_files(copy) == files


def test_export_with_user_stage_selected_sets_and_all_tools(lab, docs, connect, tmp_path):
    @stage
    def shortest_first(corpus):
        import scipy.special

        return lambda query, ranking: ranking.with_scores(
            [scipy.special.expit(-len(corpus.pages[page].markdown) / 1000) for page in ranking.pages]
        )

    lab.pipeline = bm25() >> shortest_first()
    lab.add("reference", docs / "reference")
    (tmp_path / "private.md").write_text("# Salaries\n\nquetzalcoatlus")
    lab.add("private", tmp_path / "private.md")
    options = ["--set=manual", "--set=reference", "--tool=all", "--no-semantic", "--containers", "--json"]
    result = CliRunner().invoke(
        main, [f"--lab={lab.engine.settings.lab}", "export", f"{tmp_path}/out", *options]
    )
    directory = Path(json.loads(result.stdout)["folder"])
    files = read_files(directory)
    assert b"scipy==" in files["requirements.txt"]
    assert b"onnxruntime" not in files["requirements.txt"]
    assert "Dockerfile" in files
    assert not any(b"quetzalcoatlus" in data for data in files.values())
    env = {"PYTHONPATH": str(link_requirements(directory, tmp_path / "packages"))}
    agent = connect([sys.executable, "-S", directory / "server.py"], env=env)
    assert {tool.name for tool in agent.list_tools()} == set(ALL_TOOLS)
    assert agent.search_page_ids("error", set="reference") == [
        hit.page_id for hit in lab.search("error", set="reference")
    ]
    assert "without semantic search" in agent.get_text("search_docs", query=QUERY, mode="semantic")
    assert agent.get_text("render_topic_ui", path="manual/index.md")


def test_local_model_is_exported_without_its_path(lab, tmp_path):
    model = shutil.copytree(
        lab.engine.models.resolver.get_source_directory(ENGLISH_MODEL), tmp_path / "my-model"
    )
    # The same weights have been compiled already, and doing it again takes long.
    compiled = lab.engine.settings.models / lab.engine.models.resolver.resolve_revision(ENGLISH_MODEL)
    shutil.copytree(compiled, tmp_path / "models" / compute_directory_revision(model))
    local_lab = Lab(lab.engine.settings.lab, models=tmp_path / "models")
    result = local_lab.export(tmp_path / "out", dense(model=model), queries=[QUERY])
    assert json.loads((result.folder / "pipeline.json").read_text())["settings"]["model"].startswith(
        "my-model@"
    )
    assert not any(str(tmp_path).encode() in data for data in read_files(result.folder).values())


def test_a_different_ranking_fails_and_leaves_the_earlier_export(lab, tmp_path):
    @stage
    def reverse_in_server(corpus, *, key_env=""):
        """Only its traits can exempt a stage from the check, not the name of a setting."""
        import sys

        sign = -1 if sys.argv[0].endswith("server.py") else 1
        return lambda query, ranking: ranking.with_scores(sign * ranking.scores)

    directory = tmp_path / "servers" / "out"
    write_export(directory, "earlier")
    before = read_files(directory)
    with pytest.raises(DocmcpError, match=f"for '{QUERY}' in hybrid mode: at rank 1 the lab has manual/"):
        lab.export(directory, bm25() >> reverse_in_server(), queries=[QUERY], semantic=False, reset=True)
    assert read_files(directory) == before
    assert list(directory.parent.iterdir()) == [directory]


def test_llm_key_is_passed_only_through_the_environment(lab, tmp_path, monkeypatch):
    keys = []

    class Endpoint(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            keys.append(self.headers["Authorization"])
            answer = json.dumps({"relevant": [1 + len(keys) % 2]})
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps({"choices": [{"message": {"content": answer}}]}).encode())

    monkeypatch.chdir(tmp_path)
    Path(".env").write_text("JUDGE_KEY=sk-very-secret")
    with HTTPServer(("127.0.0.1", 0), Endpoint) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        judge = llm_filter(judge=f"http://127.0.0.1:{server.server_port}/v1", model="m", key_env="JUDGE_KEY")
        result = lab.export("out", bm25() >> judge, queries=[f"job {n}" for n in range(50)], semantic=False)
        server.shutdown()
    assert keys == ["Bearer sk-very-secret"] * 6
    assert result.check.identical < result.check.searches
    assert "JUDGE_KEY" in repr(result)
    assert not any(b"sk-very-secret" in data for data in read_files(result.folder).values())


@pytest.mark.parametrize(
    ("served", "fallbacks", "error"),
    [("acb", [], None), ("bac", [], r"nDCG@10 differs by -0\.369"), ("abc", ["No model."], "No model")],
)
def test_check_limits_ndcg_drift_after_gpu_ranking(monkeypatch, served, fallbacks, error):
    reply = CallToolResult(content=[], meta={RANKING: {"pages": list(served), "fallbacks": fallbacks}})
    monkeypatch.setattr(export_check, "call_tools", lambda *_: [reply])
    expected = [export_check.ExpectedSearch(Query("query"), "hybrid", "", list("abc"), "close", {"a": 1}, "")]
    if error:
        with pytest.raises(DocmcpError, match=error):
            export_check.check_export(Path(), expected, {})
    else:
        assert export_check.check_export(Path(), expected, {}) == export_check.CheckResult(1, 0, 0.0)


def test_a_lab_with_a_gpu_exports_for_the_cpu_and_reports_agreement(lab, queries_file, tmp_path, monkeypatch):
    monkeypatch.setattr(lab.engine.models, "searches_on_gpu", lambda spec: spec.kind == "reranker")
    result = lab.export(
        tmp_path / "out", bm25() >> rerank(candidates=5), queries=queries_file, semantic=False
    )
    assert "ranked as in the lab; nDCG@10 differs by +0.0000" in repr(result)
    assert 'DEVICE = "cpu"' in (result.folder / "server.py").read_text()


def write_export(directory, text):
    preserved_files = []
    with replace_export_directory(directory, preserved_files, {}) as temporary_directory:
        (temporary_directory / "indexes" / text).mkdir(parents=True)
        for name in ("server.py", "pipeline.json", f"indexes/{text}/a.bin"):
            (temporary_directory / name).write_text(text)
    return preserved_files


def test_reexport_preserves_added_and_edited_files(tmp_path):
    directory = tmp_path / "out"
    write_export(directory, "old")
    (directory / ".git" / "refs").mkdir(parents=True)
    for name in (".env", "indexes/notes.txt", "server.py"):
        (directory / name).write_text("mine")
    assert "server.py.yours" in write_export(directory, "new")
    write_export(directory, "newest")
    files = read_files(directory)
    del files["export.json"]
    exported_files = dict.fromkeys(("server.py", "pipeline.json", "indexes/newest/a.bin"), b"newest")
    assert files == exported_files | dict.fromkeys((".env", "indexes/notes.txt", "server.py.yours"), b"mine")
    assert (directory / ".git" / "refs").is_dir()


@pytest.mark.parametrize("name", ["server.py", "export.json"])
def test_non_export_directory_is_rejected(indexed_lab, tmp_path, name):
    (tmp_path / name).write_text("{}")
    for target in (tmp_path, tmp_path / name):
        with pytest.raises(DocmcpError, match="not an earlier export"):
            indexed_lab.export(target)
    assert read_files(tmp_path) == {name: b"{}"}


def test_the_next_export_recovers_from_a_kill_between_the_renames(tmp_path):
    directory = tmp_path / "out"
    write_export(directory, "old")
    (directory / "notes.txt").write_text("mine")
    (tmp_path / ".draft-out" / "new").mkdir(parents=True)
    directory.rename(tmp_path / ".draft-out" / "previous")
    assert write_export(directory, "new") == ["notes.txt"]
    assert list(tmp_path.iterdir()) == [directory]


@pytest.mark.parametrize("options", [{"tools": ["get_tock"]}, {"name": "two words"}, {"set": "other"}])
def test_bad_options_write_nothing(indexed_lab, tmp_path, options):
    with pytest.raises(DocmcpError, match=r"get_toc'\?|Invalid server name|no set"):
        indexed_lab.export(tmp_path / "out", **options)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("function", ["shutil.copytree", "docmcp_lab.deploy.variants.copy_requested_models"])
def test_full_disk_error_names_the_export_and_not_the_lab(lab, tmp_path, monkeypatch, function):
    def raise_disk_full(*_, **__):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(function, raise_disk_full)
    with pytest.raises(DocmcpError, match=f"disk that holds {tmp_path}/servers is full"):
        lab.export(tmp_path / "servers" / "out", bm25(), semantic=False)


def test_the_check_compares_the_passages_too(tmp_path):
    sections = (f"## Job {number}\n\n" + f"Job {number} runs at night. " * 20 for number in range(60))
    (tmp_path / "docs").mkdir()
    (tmp_path / "docs" / "jobs.md").write_text("\n\n".join(sections))
    lab = Lab(tmp_path / "long-lab")
    lab.pipeline = bm25()
    lab.add("jobs", tmp_path / "docs")

    @stage
    def prefer_by_process(corpus):
        """Ranks the pages alike everywhere, but scores their chunks differently in the server."""
        import sys

        direction = 1 if sys.argv[0].endswith("server.py") else -1
        chunk_scores = direction * np.arange(len(corpus.chunks), dtype=float)
        signal = ScoredChunks(np.arange(len(corpus.chunks)), chunk_scores, 100.0)
        return lambda query, ranking: StageResult(ranking, passages=(signal,))

    with pytest.raises(ExportError, match="selects other passages"):
        lab.export(tmp_path / "server", bm25() >> prefer_by_process(), queries=["job"], semantic=False)
