import json
import os
import re
import shutil
import threading
import time
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
from anyio.from_thread import start_blocking_portal
from mcp import Client

from docmcp_lab import bm25, dense, llm_filter
from docmcp_lab.core.settings import Settings
from docmcp_lab.retrieval.engine import Engine
from docmcp_lab.retrieval.search_engine import open_export_engine
from docmcp_lab.serving.discovery import cache as discovery_cache
from docmcp_lab.serving.searcher import PIPELINE_FILE, VARIANTS_FILE
from docmcp_lab.serving.server import DocsServer

TOPICS = {
    "billing": "Invoices are sent monthly, and a refund takes five days.",
    "backups": "A snapshot of the disk is taken every night.",
    "logging": "Log lines go to standard error.",
    "networks": "Open port 443 in the firewall.",
    "themes": "Colours and fonts are set in a stylesheet.",
    "webhooks": "Each delivery carries a signature header.",
}
LINKS = "".join(f'<li><a href="{name}.html">{name}</a></li>' for name in TOPICS)


class Site(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        name = self.path.rpartition("/")[2].removesuffix(".html")
        if self.path.startswith("/moved"):
            self.send_reply(302, "", {"Location": f"http://localhost:{self.server.server_port}/docs/"})
        elif name in TOPICS or not name:
            body = f"<h1>{name.title() or 'Welcome'}</h1><p>{TOPICS.get(name, 'Start here.')}</p>"
            self.send_reply(
                200, f"<nav><ul>{LINKS}</ul></nav><main>{body}</main>", {"Content-Type": "text/html"}
            )
        else:
            self.send_reply(404, "", {})

    def do_POST(self):
        """An OpenAI-compatible endpoint whose model finds nothing relevant."""
        self.server.requests.append(self.rfile.read(int(self.headers["Content-Length"])).decode())
        message = {"role": "assistant", "content": '{"relevant": []}'}
        answer = {"choices": [{"index": 0, "finish_reason": "stop", "message": message}]}
        self.send_reply(
            200 if "/v1/" in self.path else 401, json.dumps(answer), {"Content-Type": "application/json"}
        )

    def send_reply(self, status, body, headers):
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def site():
    with ThreadingHTTPServer(("127.0.0.1", 0), Site) as server:
        server.requests, server.url = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


@pytest.fixture
def engine(tmp_path, site):
    engine = Engine(Settings.load(tmp_path / "own", discovery_hosts=f"127.0.0.1:{site.server_port}"))
    engine.set_pipeline(bm25())
    return engine


@contextmanager
def start_server(engine, site, frozen=False):
    server = DocsServer(engine.settings, frozen=frozen)
    with start_blocking_portal() as portal, portal.wrap_async_context_manager(Client(server)) as client:

        def find_pages(query, budget=20, path="/docs/", **options):
            arguments = {"root_url": site.url + path, "query": query, "max_pages_to_discover": budget}
            result = portal.call(partial(client.call_tool, "find_relevant_doc_pages", arguments, **options))
            return "ERROR " * result.is_error + result.content[0].text

        def read_page(path):
            result = portal.call(client.call_tool, "read_doc", {"path": path})
            return None if result.is_error else result.content[0].text

        yield find_pages, read_page


def get_first_title(reply):
    return re.search(r"^1\. (.*)", reply, re.MULTILINE)[1]


def test_pages_are_ranked_by_content_cached_and_readable(engine, site):
    steps = []

    async def record_progress(done, total, message):
        steps.append(done)

    with start_server(engine, site) as (find_pages, read_page):
        assert read_page(f"{site.url}/docs/billing.html") is None
        first = find_pages("refund", progress_callback=record_progress)
        assert (
            get_first_title(first) == "Billing"
            and f"{site.url}/docs/billing.html" in first
            and "just now" in first
        )
        assert "five days" in read_page(f"{site.url}/docs/billing.html#top")
        assert read_page("billing.html") is None
    assert len(steps) > 3 and steps == sorted(set(steps))
    site.requests.clear()
    with start_server(engine, site) as (find_pages, _):
        second = find_pages("firewall")
    assert get_first_title(second) == "Networks" and "from the cache" in second and not site.requests
    assert engine.store.list_sets() == []


def test_cancelling_stops_the_crawl(engine, site, connect, monkeypatch):
    page_requested, cancelled, crawl_ended = threading.Event(), threading.Event(), threading.Event()
    send_reply, search = Site.send_reply, discovery_cache.DiscoveryCache.search

    def send_after_cancellation(handler, *arguments):
        if handler.path.endswith(".html"):
            page_requested.set()
            cancelled.wait(60)
        send_reply(handler, *arguments)

    def search_and_signal(*arguments):
        try:
            return search(*arguments)
        finally:
            crawl_ended.set()

    monkeypatch.setattr(Site, "send_reply", send_after_cancellation)
    monkeypatch.setattr(discovery_cache.DiscoveryCache, "search", search_and_signal)
    agent = connect(DocsServer(engine.settings), mode="legacy")
    arguments = {"root_url": f"{site.url}/docs/", "query": "refund", "max_pages_to_discover": 7}
    call = agent.portal.start_task_soon(agent.client.call_tool, "find_relevant_doc_pages", arguments)
    assert page_requested.wait(60)
    call.cancel()
    # Messages are handled in order, so these round trips follow the cancellation.
    for _ in range(3):
        agent.get_error("list_docs")
    cancelled.set()
    assert crawl_ended.wait(60)
    assert sum(path.endswith(".html") for path in site.requests) == 1


def test_a_new_query_or_a_larger_budget_crawls_again(engine, site):
    with start_server(engine, site) as (find_pages, read_page):
        assert get_first_title(find_pages("webhooks", 2)) == "Webhooks"
        assert read_page(f"{site.url}/docs/themes.html") is None
        assert get_first_title(find_pages("themes", 2)) == "Themes"
        again = find_pages(" Webhooks", 2)
        assert get_first_title(again) == "Webhooks" and "from the cache" in again
        assert "just now" in find_pages("webhooks", 3)


def test_pages_expire_after_a_day(engine, site, monkeypatch):
    with start_server(engine, site) as (find_pages, read_page):
        find_pages("refund")
        monkeypatch.setattr(discovery_cache, "time", clock := Mock(wraps=time))
        clock.time = lambda: time.time() + 23 * 3600
        assert "from the cache" in find_pages("refund")
        clock.time = lambda: time.time() + 25 * 3600
        assert read_page(f"{site.url}/docs/billing.html") is None
        assert "Ranked 2 pages (crawled just now)" in find_pages("billing", 2)


def test_the_oldest_site_is_dropped_with_its_indexes(engine, site, monkeypatch):
    monkeypatch.setattr(discovery_cache, "MAX_SITES", 2)
    with start_server(engine, site) as (find_pages, read_page):
        for directory in "abc":
            find_pages("billing", 2, f"/{directory}/")
        assert [bool(read_page(f"{site.url}/{directory}/billing.html")) for directory in "abc"] == [
            False,
            True,
            True,
        ]
    assert len(list(engine.settings.lab.glob("discovered/indexes/segments/*"))) == 2


def test_a_private_address_requires_permission_on_every_redirect(engine, site):
    with start_server(Engine(replace(engine.settings, discovery_hosts=())), site) as (find_pages, _):
        assert re.match("ERROR .*not a public address", find_pages("refund"))
    assert site.requests == []
    with start_server(engine, site) as (find_pages, _):
        assert re.match("ERROR .*not a public address", find_pages("refund", path="/moved/"))
    assert "/docs/" not in site.requests


def test_bad_arguments_are_refused_before_any_request(engine, site):
    with start_server(engine, site) as (find_pages, _):
        assert all(
            reply.startswith("ERROR") for reply in (find_pages("x", 0), find_pages("x", 51), find_pages(" "))
        )
    assert site.requests == []


def test_a_configured_llm_filter_is_applied_and_its_failure_is_reported(engine, site):
    with start_server(engine, site) as (find_pages, _):
        engine.set_pipeline(bm25() >> llm_filter(judge=f"{site.url}/v1", model="m"))
        reply = find_pages("refund")
        assert "An LLM chose" in reply and "Billing" not in reply and "five days" in site.requests[-1]
        engine.set_pipeline(bm25() >> llm_filter(judge=f"{site.url}/refusing", model="m"))
        reply = find_pages("refund")
        assert "Fell back to keyword search" in reply and get_first_title(reply) == "Billing"


@pytest.mark.parametrize("has_home", [True, False])
def test_an_export_ranks_semantically_and_is_not_written_to(indexed_lab, engine, site, monkeypatch, has_home):
    export = engine.settings.lab.with_name("export")
    export.mkdir()
    indexed_lab.engine.store.copy_to(export, ["manual"])
    pinned = indexed_lab.engine.get_retriever(dense()).pipeline
    (export / PIPELINE_FILE).write_text(json.dumps(pinned.to_data()))
    shutil.copytree(indexed_lab.engine.settings.lab / "indexes", export / "indexes")
    settings = replace(engine.settings, lab=export)
    open_export_engine(settings).get_retriever(pinned).prepare()
    (export / VARIANTS_FILE).write_text("{}")
    before = set(export.rglob("*"))
    cache = export.with_name("cache")
    monkeypatch.setattr("platformdirs.user_cache_path", lambda name: cache)
    monkeypatch.setattr(os, "access", lambda *_, **__: has_home)
    with start_server(SimpleNamespace(settings=settings), site, frozen=True) as (find_pages, _):
        assert get_first_title(find_pages("get my money back")) == "Billing"
        assert "from the cache" in find_pages("get my money back")
    assert set(export.rglob("*")) == before and cache.exists() == has_home
