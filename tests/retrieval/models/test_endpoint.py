"""Stand-ins for Gemini, Ollama and vLLM, each with the behaviour that its documentation describes."""

import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from docmcp_lab import bm25, dense, llm_filter, rerank
from docmcp_lab.core.errors import InputError, ModelError
from docmcp_lab.core.text.tokens import count_tokens
from docmcp_lab.retrieval.models.endpoint import PRESETS, Endpoint

PAGES = {"a": "queue queue queue", "b": "queue queue kiln", "c": "queue of work"}


class JsonHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append((self.path, self.headers["Authorization"], body))
        status, response = self.server.respond(body)
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(response).encode())

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), JsonHandler) as server:
        server.requests, server.url = [], f"http://127.0.0.1:{server.server_port}/v1"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def build_completion(content, prompt_tokens=40):
    usage = {"prompt_tokens": prompt_tokens, "total_tokens": prompt_tokens + 2}
    return 200, {"choices": [{"message": {"role": "assistant", "content": content}}], "usage": usage}


def build_gemini_error(status, message, **details):
    return status, [{"error": {"code": status, "message": message, "details": [details]}}]


@pytest.fixture
def search_with_gemini(server, make_lab, monkeypatch):
    monkeypatch.setitem(PRESETS, "gemini", (server.url, *PRESETS["gemini"][1:]))
    monkeypatch.setenv("GOOGLE_API_KEY", "secret")
    return lambda: make_lab(PAGES).search("queue", pipeline=bm25() >> llm_filter(judge="gemini"))


def test_geminis_retry_delay_is_obeyed_and_it_gets_no_temperature(server, search_with_gemini, monkeypatch):
    delays = []
    monkeypatch.setattr("openai._base_client.time.sleep", delays.append)
    server.respond = lambda body: (
        build_completion('{"relevant": [1]}')
        if sum(delays) > 41
        else build_gemini_error(429, "You exceeded your quota.", retryDelay="42s")
    )
    assert len(search_with_gemini()) == 1
    assert len(server.requests) == 2
    assert "temperature" not in server.requests[0][2]
    assert "latest" not in server.requests[0][2]["model"]


@pytest.mark.parametrize(
    "response",
    [
        build_gemini_error(400, "API key not valid."),
        build_gemini_error(429, "Quota exceeded.", quotaId="GenerateRequestsPerDay", retryDelay="42s"),
    ],
)
def test_geminis_final_errors_show_their_cause_at_once(server, search_with_gemini, response):
    server.respond = lambda body: response
    with pytest.raises(ModelError, match=f"HTTP {response[0]}: {response[1][0]['error']['message']}"):
        search_with_gemini()
    assert len(server.requests) == 1


@pytest.mark.parametrize(
    ("host", "expected"),
    [
        ("", "http://localhost:11434"),
        ("0.0.0.0", "http://localhost:11434"),
        (":8000", "http://localhost:8000"),
        ("gpu.example", "http://gpu.example:11434"),
        ("[::1]", "http://[::1]:11434"),
        ("https://gpu.example/", "https://gpu.example"),
    ],
)
def test_ollama_host_is_read_as_ollama_reads_it(monkeypatch, host, expected):
    monkeypatch.setenv("OLLAMA_HOST", host)
    assert Endpoint.of("ollama").url == f"{expected}/v1"


@pytest.fixture
def ollama(server, monkeypatch):
    slot = threading.Lock()

    def respond(body):
        if not slot.acquire(blocking=False):
            return 400, {"error": "this request would have waited in the queue"}
        time.sleep(0.02)
        slot.release()
        token_count = count_tokens(body["messages"][0]["content"])
        is_thinking = body.get("reasoning_effort") != "none" or "max_tokens" not in body
        return build_completion(
            "" if is_thinking else '{"relevant": [1]}', 2048 if token_count > 4096 else 40
        )

    server.respond = respond
    monkeypatch.setenv("OLLAMA_HOST", f"127.0.0.1:{server.server_port}")


@pytest.mark.parametrize("text", ["queue of work " * 80, "queue " + "工作队列" * 240])
def test_ollama_gets_one_request_at_a_time_that_fits_its_window(make_lab, ollama, text):
    lab = make_lab({f"p{number}": text for number in range(20)})
    retriever = lab.engine.get_retriever(bm25() >> llm_filter(judge="ollama"))
    assert [len(ranking.pages) for ranking in retriever.run(["queue", "a queue", "the queue"])] == [1] * 3
    with pytest.raises(ModelError, match="OLLAMA_CONTEXT_LENGTH"):
        lab.search("queue", pipeline=bm25() >> llm_filter(judge="ollama", characters=1000))


def embed_or_rerank(body):
    """Results are in reverse order, since only `index` identifies them."""
    if "input" in body:
        rows = [{"embedding": [text.count("kiln") + text.count("oven"), 1.0]} for text in body["input"]]
    else:
        rows = [{"relevance_score": float("work" in text)} for text in body["documents"]]
    rows = [row | {"index": index} for index, row in enumerate(rows)][::-1]
    return 200, {"data" if "input" in body else "results": rows}


def test_dense_and_rerank_run_on_an_endpoint_in_the_lab_and_in_an_export(
    make_lab, server, monkeypatch, tmp_path
):
    server.respond = embed_or_rerank
    monkeypatch.setenv("MODEL_KEY", "secret")
    lab = make_lab(PAGES | {f"p{number}": f"filler {number}" for number in range(40)})
    retriever = dense(model="nomic-embed-text", endpoint=server.url, key_env="MODEL_KEY")
    assert lab.search("oven", pipeline=retriever)[0].page_id == "t/b"
    assert {(path, key) for path, key, _ in server.requests} == {("/v1/embeddings", "Bearer secret")}
    assert server.requests[-1][2]["input"] == ["search_query: oven"]
    reranked = bm25() >> rerank(model="judge", endpoint=server.url, blend=1)
    assert lab.search("queue", pipeline=reranked)[0].page_id == "t/c"

    server.requests.clear()
    lab.search("oven", pipeline=retriever.with_settings(model="another"))
    assert sum(len(body["input"]) for *_, body in server.requests) > 43
    export = lab.export(tmp_path / "server", retriever, queries=["oven"])
    assert export.keys == ("MODEL_KEY",)
    assert "onnxruntime" not in (export.folder / "requirements.txt").read_text()


def test_a_wrong_endpoint_is_explained(make_lab, server):
    lab, server.respond = make_lab(PAGES), lambda body: (200, {"data": []})
    with pytest.raises(InputError, match="Give it as model="):
        lab.search("queue", pipeline=dense(endpoint=server.url))
    with pytest.raises(ModelError, match="did not return one embedding for each text"):
        lab.search("queue", pipeline=dense(model="chat", endpoint=server.url))
