import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx2
import pytest
from click.testing import CliRunner
from mcp.client.streamable_http import streamable_http_client

from docmcp_lab import DocmcpError, bm25, distinct, remote
from docmcp_lab.cli import main
from docmcp_lab.core.process import is_loopback
from docmcp_lab.retrieval.hits import WEAK_MATCH

QUERY = "how do I retry a failed job"
TOKEN = "a-test-token"
AUTHORISED = {"Authorization": f"Bearer {TOKEN}"}
LIST_TOOLS = {"jsonrpc": "2.0", "id": 1, "method": "tools/list"}


@pytest.fixture(scope="module")
def url(listen, indexed_lab):
    settings = {"DOCMCP_TOKEN": TOKEN, "DOCMCP_MODEL_WAIT": "600"}
    url = listen(indexed_lab, "--allowed-hosts", "docs.example", env=settings)
    httpx2.post(f"{url}/api/search", json={"query": "warm"}, headers=AUTHORISED, timeout=600)
    return url


@pytest.fixture
def service():
    """A faulty search service. Set its `reply` to a status and a body, or to None for no response."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            server.request_body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            if server.reply is None:
                stopped.wait()
                return
            self.send_response(server.reply[0])
            self.end_headers()
            self.wfile.write(server.reply[1].encode())

        def log_message(self, *_):
            pass

    stopped = threading.Event()
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        stopped.set()
        server.shutdown()


@pytest.mark.parametrize("protocol", ["auto", "legacy"])
def test_mcp_over_http(url, connect, indexed_lab, protocol):
    transport = streamable_http_client(f"{url}/mcp", http_client=httpx2.AsyncClient(headers=AUTHORISED))
    expected = [hit.page_id for hit in indexed_lab.search(QUERY, 8)]
    assert connect(transport, mode=protocol).search_page_ids(QUERY) == expected


@pytest.mark.parametrize(("route", "body"), [("/mcp", LIST_TOOLS), ("/api/search", {"query": "retry"})])
def test_every_route_with_data_is_protected(url, route, body):
    with httpx2.Client(headers={"Accept": "application/json, text/event-stream"}) as client:

        def get_status(headers):
            return client.post(url + route, json=body, headers=headers).status_code

        assert get_status(AUTHORISED) == 200
        assert get_status(AUTHORISED | {"Host": "docs.example:443", "Origin": "https://docs.example"}) == 200
        assert get_status({}) == get_status({"Authorization": "Bearer wrong"}) == 401
        assert get_status(AUTHORISED | {"Host": "other.example"}) == 421
        assert get_status(AUTHORISED | {"Origin": "http://other.example"}) == 403
        assert client.post(url + route, content=b" " * 300_000, headers=AUTHORISED).status_code == 413


def test_the_health_check_needs_no_token_and_returns_no_data(url):
    assert httpx2.get(f"{url}/healthz").json() == {"ok": True}


def test_another_address_needs_a_token(indexed_lab, monkeypatch):
    monkeypatch.setattr("socket.create_server", lambda *_, **__: pytest.fail("it tried to listen"))
    arguments = ["--lab", str(indexed_lab.engine.settings.lab), "serve", "--http", "--host", "0.0.0.0"]
    assert "Set DOCMCP_TOKEN" in CliRunner().invoke(main, arguments).output
    assert all(map(is_loopback, ("127.0.0.2", "::1", "localhost")))
    assert not any(map(is_loopback, ("", "::", "192.0.2.1", "localhost.example")))


@pytest.mark.parametrize(
    ("body", "status", "message"),
    [("{", 400, "JSON"), ('{"query": " "}', 400, "empty"), ('{"query": "a", "docId": "b"}', 404, "no set")],
)
def test_the_search_route_explains_bad_requests(url, body, status, message):
    reply = httpx2.post(f"{url}/api/search", content=body, headers=AUTHORISED)
    assert reply.status_code == status
    assert message in reply.json()["error"]


@pytest.mark.parametrize("filters", [{}, {"path": "reference"}])
def test_remote_gives_the_services_hits(url, indexed_lab, monkeypatch, filters):
    monkeypatch.setenv("RAG_SERVICE_TOKEN", TOKEN)
    remote_hits = indexed_lab.search(QUERY, pipeline=remote(url=url, timeout=60), **filters)
    local_hits = indexed_lab.search(QUERY, **filters)
    assert (remote_hits, remote_hits.confidence) == (local_hits, local_hits.confidence)


def test_a_server_asks_the_service_first(service, serve, indexed_lab, monkeypatch):
    results = [
        {"path": "guide/security.md", "score": 0.1},
        {"id": "unknown"},
        {"path": "index.md", "score": 2},
    ]
    service.reply = (200, json.dumps({"results": results}))
    monkeypatch.setenv("RAG_SERVICE_URL", service.url)
    assert serve(indexed_lab).search_page_ids(QUERY, limit=5) == [
        "manual/guide/security.md",
        "manual/index.md",
    ]
    assert service.request_body == {"query": QUERY, "docId": "manual", "lang": None, "topK": 5}


def test_a_measurement_bypasses_the_cache(service, indexed_lab):
    retriever = indexed_lab.engine.get_retriever(remote(url=service.url) >> distinct())
    for path in ("index.md", "guide/security.md"):
        service.reply = (200, json.dumps([{"path": path}]))
        assert retriever.get_page_ids(retriever.run([QUERY])[0]) == [f"manual/{path}"]


def test_service_confidence_is_forwarded(service, serve, indexed_lab, monkeypatch):
    service.reply = (200, json.dumps({"results": [{"path": "index.md"}], "confidence": 0.1}))
    monkeypatch.setenv("RAG_SERVICE_URL", service.url)
    assert WEAK_MATCH in serve(indexed_lab).get_text("search_docs", query=QUERY)


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        ((200, '{"results": []}'), "found nothing"),
        ((200, '[{"id": "unknown"}]'), "only pages that are not here"),
        ((200, "<html>"), "did not send JSON"),
        ((200, "[" * 100_000), "did not send JSON"),
        ((503, f"busy, {TOKEN}"), "503: busy, [token]"),
        ("closed", "unreachable"),
    ],
    ids=range(6),
)
def test_a_failing_service_gives_keyword_results(service, serve, indexed_lab, monkeypatch, reply, message):
    service.reply = reply
    if reply == "closed":
        service.shutdown()
        service.server_close()
    monkeypatch.setenv("RAG_SERVICE_URL", service.url)
    monkeypatch.setenv("RAG_SERVICE_TOKEN", TOKEN)
    note, hits = serve(indexed_lab, bm25()).get_text("search_docs", query=QUERY).split("\n", 1)
    assert note.startswith("Note: Fell back to keyword search")
    assert message in note
    assert "manual/guide/retries.md" in hits


def test_remote_times_out_and_rejects_url_credentials(service, indexed_lab):
    service.reply = None
    with pytest.raises(DocmcpError, match=r"within 0\.1 s"):
        indexed_lab.search(QUERY, pipeline=remote(url=service.url, timeout=0.1))
    with pytest.raises(DocmcpError, match="hold no credentials"):
        indexed_lab.search(QUERY, pipeline=remote(url=service.url.replace("//", "//me:secret@")))
