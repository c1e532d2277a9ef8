import asyncio
import gzip
import threading
import time
from dataclasses import astuple

import pytest

from docmcp_lab.core.errors import InputError, SourceError
from docmcp_lab.sources.web import client, fetcher


def get_problem_kinds(content):
    return {problem.path: problem.kind for problem in content.problems}


def test_a_429_is_retried_after_its_delay(serve, page, crawl):
    times = []

    def respond_rate_limited(request):
        times.append(time.monotonic())
        return (429, {"Retry-After": "1"}, "") if len(times) == 1 else page("A")

    site = serve({"/": page("Home", "/a"), "/a": respond_rate_limited})
    assert set(crawl(site.origin).pages) == {"index", "a"}
    assert times[1] - times[0] >= 0.99


def test_a_pause_of_hours_is_reported_and_not_waited_for(serve, page, crawl):
    site = serve({"/": page("Home", "/a"), "/a": (429, {"Retry-After": "Fri, 01 Jan 2100 00:00:00 GMT"}, "")})
    assert get_problem_kinds(crawl(site.origin)) == {"a": "failed"}
    assert site.paths().count("/a") == 1


def test_an_endless_calendar_stops_at_the_limit_and_says_so(serve, page, crawl):
    def build_month_page(request):
        number = int(request.path.partition("=")[2] or 0)
        return page(f"Month {number}", f"/cal?m={number + 1}", f"/cal?m={number - 1}", "/real")

    site = serve({"/": page("Home", "/cal?m=0"), "/real": page("Real"), "*": build_month_page})
    content = crawl(site.origin, max_pages=15)
    assert len(content.pages) == 15
    assert "real" in content.pages
    assert [problem.kind for problem in content.problems if "limit of 15 pages" in problem.reason] == [
        "incomplete"
    ]


def test_a_site_of_exactly_max_pages_is_complete(serve, page, crawl):
    site = serve({"/": page("Home", "/a"), "/a": page("A", "/")})
    assert not crawl(site.origin, max_pages=2).problems


def test_a_site_that_goes_down_ends_the_crawl_early(serve, page, crawl):
    links = [f"/{number}" for number in range(200)]
    site = serve({"/": page("Home", *links)} | dict.fromkeys(links, (503, {}, "")))
    assert get_problem_kinds(crawl(site.origin))[""] == "incomplete"
    assert "/199" not in site.paths()


@pytest.mark.parametrize(
    "body",
    [
        '<div id="root"></div><noscript>Enable JavaScript.</noscript><script src="/app.js"></script>',
        '<h1>Docs</h1><p>Welcome.</p><a href="#/a">A</a> <a href="#/b">B</a> <a href="http://127.0.0.1:1/x">Code</a>'
        '<a href="http://127.0.0.1:1/y">Chat</a>',
    ],
)
def test_a_javascript_site_is_refused_with_a_pointer_to_firecrawl(serve, crawl, body):
    site = serve({"*": f"<!doctype html><html><head><title>Docs</title></head><body>{body}</body></html>"})
    with pytest.raises(SourceError, match=r"JavaScript.*Firecrawl"):
        crawl(site.origin)


def test_robots_txt_is_obeyed_also_behind_a_redirect(serve, page, crawl):
    site = serve(
        {
            "/robots.txt": "User-agent: *\nDisallow: /private*\n",
            "/": page("Home", "/private/a", "/door"),
            "/door": (302, {"Location": "/private/b"}, ""),
        }
    )
    assert get_problem_kinds(crawl(site.origin)) == {"private/a": "skipped", "door": "skipped"}
    assert not any("private" in path for path in site.paths())


def test_unreachable_robots_txt_stops_the_crawl(serve, page, crawl):
    site = serve({"/robots.txt": (500, {}, ""), "/": page("Home")})
    with pytest.raises(SourceError, match=r"500 for robots\.txt"):
        crawl(site.origin)


def test_requests_to_one_host_overlap_up_to_a_limit(serve, page, crawl):
    lock, open_requests, concurrency_samples = threading.Lock(), set(), []

    def respond_slowly(request):
        with lock:
            open_requests.add(request.path)
            concurrency_samples.append(len(open_requests))
        time.sleep(0.1)
        with lock:
            open_requests.remove(request.path)
        return page(request.path)

    links = [f"/{number}" for number in range(18)]
    crawl(serve({"/": page("Home", *links)} | dict.fromkeys(links, respond_slowly)).origin)
    assert 1 < max(concurrency_samples) <= client.CONNECTIONS_PER_HOST


def test_loops_bombs_and_deep_pages_fail_alone(serve, page, crawl):
    bomb = gzip.compress(b" " * (fetcher.MAX_BYTES["page"] + 1), 1)
    site = serve(
        {
            "/": page("Home", "/loop", "/bomb", "/packed", "/deep", "/file", "/data", "/fine"),
            "/loop": (302, {"Location": "/loop"}, ""),
            "/bomb": (200, {"Content-Encoding": "gzip"}, bomb),
            "/packed": (200, {}, bomb),
            "/deep": "<div>" * 200_000,
            "/file": (302, {"Location": "file:///notes"}, ""),
            "/data": (200, {"Content-Type": "text/csv"}, "a,b"),
            "/fine": page("Fine"),
        }
    )
    content = crawl(site.origin)
    reasons = {problem.path: problem.reason for problem in content.problems}
    assert set(content.pages) == {"index", "fine"}
    assert "more than 10 times" in reasons["loop"]
    assert "20 MB" in reasons["bomb"]
    assert "20 MB" in reasons["packed"]
    assert "nest" in reasons["deep"]
    assert get_problem_kinds(content)["file"] == get_problem_kinds(content)["data"] == "skipped"


@pytest.mark.parametrize(
    ("encoding", "content_type", "head"),
    [
        ("shift_jis", "text/html; charset=Shift_JIS", ""),
        ("euc_jp", "text/html", '<meta charset="euc-jp">'),
        ("utf-16", "text/html", ""),
        ("utf-8-sig", "text/html; charset=nonsense", ""),
    ],
)
def test_pages_in_other_encodings(serve, page, crawl, encoding, content_type, head):
    site = serve({"/": (200, {"Content-Type": content_type}, page("設定の方法", head=head).encode(encoding))})
    assert crawl(site.origin).pages["index"].title == "設定の方法"


def test_the_private_header_stays_with_its_origin_and_off_the_disk(serve, page, crawl, monkeypatch, tmp_path):
    monkeypatch.setenv("DOCS_HEADER", "X-Token: s3cret")
    other = serve({"/b.md": "# B\n"})
    site = serve(
        {
            "/llms.txt": f"# Docs\n- [A](/a.md)\n- [B]({other.origin}/b.md)\n- [C](/c.md)",
            "/a.md": "# A\n",
            "/c.md": (302, {"Location": f"{other.origin}/c.md"}, ""),
        }
    )
    content = crawl(f"{site.origin}/llms.txt", header_env="DOCS_HEADER")
    assert all(request.headers["X-Token"] == "s3cret" for request in site.requests)
    assert {"/b.md", "/c.md"} <= set(other.paths())
    assert not any("X-Token" in request.headers for request in other.requests)
    assert "s3cret" not in repr(content)
    assert not any(b"s3cret" in file.read_bytes() for file in tmp_path.rglob("*") if file.is_file())


def test_a_malformed_header_is_refused_without_showing_it(serve, crawl, monkeypatch):
    monkeypatch.setenv("DOCS_HEADER", "s3cret")
    with pytest.raises(InputError, match="DOCS_HEADER does not hold a header") as error:
        crawl(serve({}).origin, header_env="DOCS_HEADER")
    assert "s3cret" not in str(error.value)


@pytest.mark.parametrize("response", [(401, {}, ""), (302, {"Location": "/login"}, "")])
def test_a_private_site_names_the_remedy(serve, page, crawl, response):
    site = serve({"/docs/": response, "/login": page("Sign in", text='<input type="password">')})
    with pytest.raises(SourceError, match="header_env"):
        crawl(f"{site.origin}/docs/")


def test_it_works_inside_a_running_event_loop(serve, page, crawl):
    site = serve({"/": page("Home", "/a"), "/a": page("A")})

    async def run_notebook_cell():
        return crawl(site.origin)

    assert set(asyncio.run(run_notebook_cell()).pages) == {"index", "a"}


@pytest.mark.parametrize(
    ("robots_txt", "paths"),
    [
        ("User-agent: DOC\nDisallow: /\n\nUser-agent: *\nDisallow: /a\n", {"index", "b"}),
        ("User-agent: *\nDisallow: /\n\nUser-agent: DocMCP-Lab/1.0\nDisallow: /b\n", {"index", "a"}),
        ("User-agent: *\nDisallow: /a\nPADDING", {"index", "b"}),
    ],
)
def test_robots_txt_matches_the_whole_token_at_any_size(serve, page, crawl, robots_txt, paths):
    robots_txt = robots_txt.replace("PADDING", f"#{'x' * 999}\n" * 6000)
    site = serve({"/robots.txt": robots_txt, "/": page("Home", "/a", "/b"), "/a": page("A"), "/b": page("B")})
    assert set(crawl(site.origin).pages) == paths


def test_a_stalled_site_is_given_up_after_one_round_of_timeouts(serve, page, crawl, monkeypatch):
    monkeypatch.setattr(client, "READ_TIMEOUT_SECONDS", 1)
    links, released = [f"/{number}" for number in range(25)], threading.Event()
    site = serve({"/": page("Home", *links)} | dict.fromkeys(links, lambda request: released.wait() and ""))
    content = crawl(site.origin)
    released.set()
    assert get_problem_kinds(content)[""] == "incomplete"
    assert sum(path in links for path in site.paths()) < 2 * client.CONNECTIONS_PER_HOST


@pytest.mark.parametrize("pair", ["access_token=s3cret", "t=9f8e7d6c5b4a39281716abcd"])
def test_a_token_in_the_start_url_reaches_no_page(serve, page, sync, store, pair):
    secret = pair.partition("=")[2]
    links = f'<a href="/a?{pair}">A</a> <a href="/v?{pair}&n=2">V</a> <a href="/dead?{pair}">D</a>'
    site = serve(
        {f"/?{pair}": page("Home", text=links), f"/a?{pair}": page("A"), f"/v?{pair}&n=2": page("V")}
    )
    report = sync(f"{site.origin}/?{pair}")
    pages = list(store.iter_pages(["docs"]))
    assert [page.url.removeprefix(site.origin) for page in pages] == ["/a", "/", "/v?n=2"]
    assert secret not in repr([report, store.get_toc("docs"), *map(astuple, pages)])
    site.routes.clear()
    with pytest.raises(SourceError) as error:
        sync(f"{site.origin}/?{pair}")
    assert secret not in str(error.value)
