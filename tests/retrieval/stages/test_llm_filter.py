import json
import socket
import subprocess
import sys
import threading
import time
import urllib.request
from functools import partialmethod
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from openai.resources.chat import Completions
from pydantic import create_model

from docmcp_lab import bm25, llm_filter, rewrite
from docmcp_lab.core.errors import InputError, ModelError
from docmcp_lab.retrieval.models.endpoint import Endpoint

PAGES = {"a": "queue queue queue", "b": "queue queue", "c": "queue of work"}


class ChatHandler(BaseHTTPRequestHandler):
    """Chat completions as OpenAI documents them. Each reply is a message's content or an HTTP status."""

    def do_POST(self):
        self.server.requests.append(
            (self.headers, json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        )
        self.server.on_request()
        reply = self.server.replies.pop(0) if len(self.server.replies) > 1 else self.server.replies[0]
        body = {
            "object": "chat.completion",
            "choices": [
                {"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": reply}}
            ],
            "usage": {"prompt_tokens": 40, "completion_tokens": 2, "total_tokens": 42},
        }
        failed = isinstance(reply, int)
        self.send_response(reply if failed else 200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Retry-After-Ms", "1")
        self.end_headers()
        error = {"error": {"message": f"refused {self.headers['Authorization']}", "param": self.server.fault}}
        self.wfile.write(json.dumps(error if failed else body).encode())

    def log_message(self, *arguments):
        pass


@pytest.fixture
def chat():
    with ThreadingHTTPServer(("127.0.0.1", 0), ChatHandler) as server:
        server.requests, server.replies, server.on_request = [], ['{"relevant": [3, 1]}'], lambda: None
        server.fault = None
        url = f"http://127.0.0.1:{server.server_port}/v1"
        server.pipeline = lambda **settings: bm25() >> llm_filter(judge=url, model="judge", **settings)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        ('{"relevant": [3, 1, 3]}', ["t/c", "t/a"]),
        ('<think>{hm}</think>```json\n{"relevant": [2]}\n```', ["t/b"]),
        ('{"relevant": []}', []),
    ],
)
def test_the_judge_keeps_and_orders_candidates_or_none(make_lab, chat, reply, expected):
    chat.replies = [reply]
    assert [hit.page_id for hit in make_lab(PAGES).search("queue", pipeline=chat.pipeline())] == expected


@pytest.mark.parametrize(
    "reply", ["None of them.", "", None, "{}", '{"relevant": [4]}', '{"relevant": ["t/x"]}']
)
def test_a_malformed_reply_is_an_error_and_is_not_cached(make_lab, chat, reply):
    lab = make_lab(PAGES)
    chat.replies.insert(0, reply)
    with pytest.raises(ModelError, match="malformed reply"):
        lab.search("queue", pipeline=chat.pipeline())
    assert len(lab.search("queue", pipeline=chat.pipeline())) == 2


def test_calls_are_retried_cached_and_counted(make_lab, chat):
    chat.replies[:0] = [429, 503]
    retriever = make_lab(PAGES).engine.get_retriever(chat.pipeline())
    retriever.run(["queue"])
    assert retriever.measure_cost("queue").llm_tokens == 42
    assert len(chat.requests) == 3


def test_a_query_sets_calls_are_concurrent(make_lab, chat):
    chat.on_request = threading.Barrier(4, timeout=30).wait
    rankings = make_lab(PAGES).engine.get_retriever(chat.pipeline()).run([f"queue {n}" for n in range(4)])
    assert [len(ranking.pages) for ranking in rankings] == [2] * 4
    assert len(chat.requests) == 4


def test_only_the_named_key_is_sent_and_it_is_never_stored_or_shown(make_lab, chat, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "other-secret")
    monkeypatch.setenv("OPENAI_ORG_ID", "other-account")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "authorization: Bearer other-secret\nApi-Key: other-secret")
    monkeypatch.setenv("JUDGE_KEY", "own-secret")
    lab = make_lab(PAGES)
    lab.search("queue", pipeline=chat.pipeline())
    lab.pipeline = chat.pipeline(key_env="JUDGE_KEY")
    lab.search("queue work")
    assert [headers["Authorization"] for headers, _ in chat.requests] == ["Bearer none", "Bearer own-secret"]
    assert not any("other-" in str(headers) for headers, _ in chat.requests)
    chat.replies = [401]
    with pytest.raises(ModelError, match=r"refused Bearer \[key\]"):
        lab.search("another queue")
    assert not any(
        b"secret" in path.read_bytes() for path in lab.engine.settings.lab.rglob("*") if path.is_file()
    )


def test_presets_and_their_keys(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("GOOGLE_API_KEY", raising=False)
    with pytest.raises(ModelError, match="GOOGLE_API_KEY is not set"):
        Endpoint.of("gemini").get_client_options()
    with pytest.raises(InputError, match="seems to hold a key"):
        Endpoint.of("gemini", key_env="sk-123")


def test_the_local_judge_needs_no_key(lab):
    pipeline = bm25().top(4) >> llm_filter()
    question = "How do I cancel a running job?"
    kept = [hit.page_id for hit in lab.search(question, pipeline=pipeline)]
    assert kept[0] == "manual/guide/cancelling.md"
    assert set(kept) < {hit.page_id for hit in lab.search(question, limit=4, pipeline=bm25())}
    assert lab.search("Which job pays a baker of sourdough bread best?", pipeline=pipeline) == []
    assert lab.engine.get_retriever(pipeline).measure_cost(question).llm_tokens > 100


@pytest.fixture
def transformers_server(indexed_lab, tmp_path):
    model = str(
        indexed_lab.engine.models.resolver.get_source_directory("HuggingFaceTB/SmolLM2-135M-Instruct")
    )
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [
        Path(sys.executable).with_name("transformers"),
        "serve",
        model,
        "--host=127.0.0.1",
        f"--port={port}",
    ]
    with (tmp_path / "log").open("w") as log, subprocess.Popen(command, stdout=log, stderr=log) as process:
        try:
            while process.poll() is None:
                try:
                    urllib.request.urlopen(f"http://127.0.0.1:{port}/health").close()
                    break
                except OSError:
                    time.sleep(0.3)
            assert process.poll() is None, (tmp_path / "log").read_text()
            yield f"http://127.0.0.1:{port}/v1", model
        finally:
            process.kill()


def test_a_real_server_that_ignores_the_schema(make_lab, transformers_server, monkeypatch):
    # Left alone, this model rambles for 1,024 tokens.
    monkeypatch.setattr(Completions, "create", partialmethod(Completions.create, max_tokens=24))
    url, model = transformers_server
    form = create_model("Relevant", relevant=(list[int], ...))
    reply, tokens = Endpoint.of(url, model).ask('Repeat this JSON exactly: {"relevant": [2, 1]}', form)
    assert reply.relevant == [2, 1]
    assert tokens > 20
    # A model this small cannot judge, and that must not pass for "nothing relevant".
    with pytest.raises(ModelError, match="malformed reply"):
        make_lab(PAGES).search("queue", pipeline=bm25() >> llm_filter(judge=url, model=model))


def test_a_model_that_refuses_a_temperature_is_asked_without(make_lab, chat):
    chat.replies, chat.fault = [400, '{"relevant": [2]}'], "temperature"
    assert [hit.page_id for hit in make_lab(PAGES).search("queue", pipeline=chat.pipeline())] == ["t/b"]
    assert ["temperature" in body for _, body in chat.requests] == [True, False]


def test_rewrite_adds_an_endpoints_phrasings_once_and_reports_their_cost(make_lab, chat):
    chat.replies = ['{"keywords": "work", "passage": "A queue holds work."}']
    lab = make_lab(PAGES)
    pipeline = rewrite(llm=chat.pipeline().settings["judge"], model="writer") >> bm25()
    hits = lab.search("backlog", pipeline=pipeline)
    assert hits == lab.search("backlog", also=["work", "A queue holds work."], pipeline=bm25())
    assert lab.engine.get_retriever(pipeline).measure_cost("backlog").llm_tokens == 42
    assert len(chat.requests) == 1


def test_rewrite_runs_a_local_model(make_lab):
    retriever = make_lab(PAGES).engine.get_retriever(rewrite(model="google/flan-t5-small") >> bm25())
    assert retriever.measure_cost("How does the queue of work grow?").llm_tokens > 40
    assert retriever.get_page_ids(retriever.run(["How does the queue of work grow?"])[0])[0] == "t/c"
