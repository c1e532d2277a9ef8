import pytest

from docmcp_lab.core.storage.store import Store
from docmcp_lab.sources.source import make_source
from docmcp_lab.sources.sync import sync_set
from docmcp_lab.sources.web.crawler import Crawler


@pytest.fixture
def site(serve, page):
    links = [f"/p{number}" for number in range(22)]
    routes = {"/": page("Home", *links), "/child": page("Child")} | {link: page(link) for link in links}
    return serve(routes | {"/p0": page("/p0", "/child")})


@pytest.fixture
def sync(site, tmp_path):
    store = Store(tmp_path / "lab")
    return lambda: (sync_set(store, "docs", make_source(site.origin))[0], store)


def test_failing_pages_keep_their_copies_and_their_children(site, sync):
    assert sync()[0].pages == 24
    site.routes |= {f"/p{number}": (403 if number % 2 else 500, {}, "") for number in range(5)}
    report, store = sync()
    assert {problem.path for problem in report.failed} == {"p0", "p1", "p2", "p3", "p4"}
    assert (report.pages, report.removed) == (24, ())
    assert "All about /p3" in store.get_page("docs/p3").markdown


def test_pages_that_are_gone_are_removed(site, sync):
    sync()
    site.routes |= {"/p1": (404, {}, ""), "/p2": (410, {}, "")}
    assert set(sync()[0].removed) == {"p1", "p2"}


def test_error_pages_and_licence_lists_are_left_out_and_counted(site, sync, page):
    site.routes["/p1"] = "<title>404 - Page Not Found | Acme</title><h1>Oops</h1><p>Nothing here.</p>"
    site.routes["/p2"] = page("Third party licenses")
    report, _ = sync()
    assert report.pages == 22
    assert {problem.path for problem in report.skipped} == {"p1", "p2"}


def test_an_unchanged_site_costs_only_conditional_requests(site, sync, page, converted_paths):
    sync()
    site.requests.clear()
    converted_paths.clear()
    assert sync()[0].unchanged == 24
    assert {request.status for request in site.requests} == {304, 404}
    assert converted_paths == []

    site.routes["/p7"] = page("/p7", text="Now with more.")
    assert list(sync()[0].changed) == converted_paths == ["p7"]


def test_last_modified_is_used_without_an_etag(serve, page, crawl):
    date = "Mon, 01 Jan 2024 00:00:00 GMT"
    site = serve({"/": (200, {"ETag": "", "Last-Modified": date}, page("Home"))})
    crawl(site.origin)
    crawl(site.origin)
    assert [request.headers.get("If-Modified-Since") for request in site.requests if request.path == "/"] == [
        None,
        date,
    ]


def test_an_interrupted_crawl_resumes(site, crawl, monkeypatch):
    finish, done = Crawler._await_request, []

    class Interrupted(Exception):
        pass

    async def interrupt(self, path):
        if len(done) == 10:
            raise Interrupted
        await finish(self, path)
        done.append(f"/{path}")

    with monkeypatch.context() as patch, pytest.raises(Interrupted):
        patch.setattr(Crawler, "_await_request", interrupt)
        crawl(site.origin)
    site.requests.clear()
    assert len(crawl(site.origin).pages) == 24
    assert not set(done) & set(site.paths())
    crawl(site.origin)
    assert set(done) <= set(site.paths())


@pytest.mark.parametrize("kept_bytes", [0, 10, 5000])
def test_a_damaged_cache_is_rebuilt(site, crawl, tmp_path, kept_bytes):
    first = crawl(site.origin)
    file = tmp_path / "work" / "crawl.sqlite"
    file.write_bytes(file.read_bytes()[:kept_bytes])
    assert crawl(site.origin).pages == first.pages
