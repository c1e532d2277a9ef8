import hashlib
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from docmcp_lab.sources.source import make_source
from docmcp_lab.sources.web import client, read_website


@dataclass
class Request:
    method: str
    path: str
    headers: dict
    body: bytes
    status: int = 0


@dataclass
class Site:
    """A server on loopback. A route is a text, `(status, headers, body)` or a function of the request."""

    routes: dict
    requests: list = field(default_factory=list)
    origin: str = ""

    def paths(self):
        return [request.path for request in self.requests]

    def build_response(self, request):
        route = self.routes.get(request.path, self.routes.get("*", (404, {}, "")))
        route = route(request) if callable(route) else route
        status, headers, body = route if isinstance(route, tuple) else (200, {}, route)
        body = body if isinstance(body, bytes) else body.replace("ORIGIN", self.origin).encode()
        is_text = request.path.endswith((".txt", ".md", ".xml", ".gz"))
        tag = f'"{hashlib.sha256(body).hexdigest()}"'
        headers = {"Content-Type": "text/plain" if is_text else "text/html", "ETag": tag} | headers
        if status == 200 and request.headers.get("If-None-Match") == headers["ETag"]:
            return 304, headers, b""
        return status, headers, body


@pytest.fixture
def serve(monkeypatch):
    monkeypatch.setattr(client, "INITIAL_BACKOFF_SECONDS", 0.001)
    servers = []

    def start_server(routes):
        site = Site(routes)

        class Handler(BaseHTTPRequestHandler):
            def respond(self):
                body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                site.requests.append(request := Request(self.command, self.path, dict(self.headers), body))
                request.status, headers, body = site.build_response(request)
                self.send_response(request.status)
                for name, value in (headers | {"Content-Length": len(body)}).items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(body)

            do_GET = do_POST = do_DELETE = respond

            def log_message(self, *arguments):
                pass

        class Server(ThreadingHTTPServer):
            request_queue_size = 64

            def handle_error(self, request, client_address):
                """A client that hangs up on an oversized reply is what some tests ask for."""

        servers.append(server := Server(("127.0.0.1", 0), Handler))
        site.origin = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
        return site

    yield start_server
    for server in servers:
        server.shutdown()
        server.server_close()


@pytest.fixture
def page():
    def build_html(title, *links, head="", text=""):
        anchors = " ".join(f'<a href="{link}">{link}</a>' for link in links)
        return (
            f"<!doctype html><html><head><title>{title}</title>{head}</head><body><nav>{anchors}</nav>"
            f"<main><h1>{title}</h1><p>All about {title}. {text}</p></main></body></html>"
        )

    return build_html


@pytest.fixture
def crawl(tmp_path):
    """The content of a URL, with `pages` turned into a dict by path."""

    def crawl_url(url, **options):
        content = read_website(make_source(url, **options), tmp_path / "work")
        pages = list(content.pages)
        content.pages = {page.path: page for page in pages}
        assert len(content.pages) == len(pages)
        return content

    return crawl_url
