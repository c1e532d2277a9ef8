"""No network at all, and services that are down, silent or limiting requests."""

import json
import shutil
import threading

import pytest
from huggingface_hub import ModelInfo

from docmcp_lab import bm25, llm_filter
from docmcp_lab.core.errors import ModelError, SourceError
from docmcp_lab.retrieval.models import endpoint
from docmcp_lab.retrieval.models.hub import download_model
from docmcp_lab.serving.tools import RANKING
from docmcp_lab.sources.web.firecrawl.api import FirecrawlApi

COMMIT = "c" * 40


def abort_connection(request):
    raise ConnectionAbortedError


@pytest.fixture
def never_respond():
    finished = threading.Event()
    yield lambda request: finished.wait() and abort_connection(request)
    finished.set()


def test_indexing_comparing_and_serving_attempt_no_connection(
    python, indexed_lab, docs, queries_file, tmp_path
):
    # As on a machine that was given only the compiled models: their downloads are not there.
    shared_models, models = indexed_lab.engine.settings.models, tmp_path / "models"
    for name_file in shutil.copytree(
        shared_models / "names", models / "names", ignore=shutil.ignore_patterns(".*")
    ).iterdir():
        revision = json.loads(name_file.read_text()).rpartition("/")[2]
        name_file.write_text(json.dumps(f"{tmp_path}/gone/{revision}"))
        if not (models / revision).is_symlink():
            (models / revision).symlink_to(shared_models / revision)
    env = {"DOCMCP_MODELS": str(models), "HF_ENDPOINT": "http://127.0.0.1:1"}
    outcome = json.loads(python("work_offline.py", docs, queries_file, env=env, unshare=["--net"]))
    assert outcome["attempts"] == 0
    assert outcome["control"] > 0
    assert sorted(outcome["compared"]) == ["bm25", "default"]
    assert "manual/guide/kubernetes.md" in outcome["reply"]
    assert not outcome["meta"][RANKING]["fallbacks"]


def test_a_failing_hub_is_explained_and_an_earlier_download_is_used(python, serve, never_respond, tmp_path):
    faults = {
        "down": (abort_connection, "disconnected"),
        "silent": (never_respond, "timed out"),
        "limiting": ((429, {"Retry-After": "3600"}, ""), "limiting your requests"),
        "broken": ((503, {}, ""), "503"),
        "unknown": ((401, {}, ""), "no such model"),
    }
    routes = {f"/api/models/test/{name}": response for name, (response, _) in faults.items()}
    hub = serve(routes | {"/api/models/test/downloaded": abort_connection})
    cached_model = tmp_path / "hub" / "models--test--downloaded"
    for name, text in {"refs/main": COMMIT, f"snapshots/{COMMIT}/model.safetensors": "weights"}.items():
        (cached_model / name).parent.mkdir(parents=True)
        (cached_model / name).write_text(text)
    env = {"HF_ENDPOINT": hub.origin, "HF_HUB_CACHE": str(tmp_path / "hub")}
    names = [f"test/{name}" for name in (*faults, "downloaded")]
    *messages, weights = json.loads(python("fetch_models.py", *names, env=env))
    assert weights == "weights"
    for message, (name, (_, cause)) in zip(messages, faults.items(), strict=True):
        assert all(part in message for part in (f"test/{name}", cause, "docmcp pipeline bm25")), message


def test_a_download_shows_only_the_bytes_received(tmp_path, capsys, monkeypatch):
    def snapshot_download(name, tqdm_class, **_):
        for label in ("Downloading bytes", "Reconstructing", "Fetching 6 files"):
            tqdm_class(desc=label, total=2_000_000, bar_format="{desc}").update(1)
        (tmp_path / "model.safetensors").touch()
        return tmp_path

    monkeypatch.setattr("huggingface_hub.model_info", lambda name, **_: ModelInfo(id=name))
    monkeypatch.setattr("huggingface_hub.snapshot_download", snapshot_download)
    assert download_model("test/model") == tmp_path
    output = capsys.readouterr().err
    assert output.count("Downloading test/model") == output.count("2.00M") == 1


def test_an_llm_that_fails_is_named_and_asked_again_later(lab, serve, never_respond, monkeypatch):
    monkeypatch.setattr(endpoint, "RETRIES", 0)
    monkeypatch.setattr(endpoint, "TIMEOUT_SECONDS", 2)
    llm = serve({})
    pipeline = bm25() >> llm_filter(judge=llm.origin, model="judge")
    for llm.routes["*"] in (abort_connection, never_respond, (429, {}, "")):
        with pytest.raises(ModelError, match=f"judge at {llm.origin} did not answer"):
            lab.search("retry", pipeline=pipeline)
    reply = {"choices": [{"message": {"content": '{"relevant": [1]}'}}]}
    llm.routes["*"] = (200, {"Content-Type": "application/json"}, json.dumps(reply))
    assert len(lab.search("retry", pipeline=pipeline)) == 1


def test_a_firecrawl_that_is_down_or_silent_is_named(serve, never_respond, monkeypatch):
    monkeypatch.setenv("FIRECRAWL_API_KEY", "fc-test")
    for fault in (abort_connection, never_respond):
        firecrawl = serve({"*": fault})
        with pytest.raises(SourceError, match=f"Firecrawl at {firecrawl.origin} failed.*running"):
            FirecrawlApi(firecrawl.origin, timeout=0.2).start_crawl(f"{firecrawl.origin}/docs", 5)
