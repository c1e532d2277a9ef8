"""The real SDK against a stand-in for Firecrawl's v2 API. The stand-in fetches nothing."""

import json

import pytest

from docmcp_lab.core.errors import InputError, SourceError
from docmcp_lab.sources.web.discover import discover_pages
from docmcp_lab.sources.web.firecrawl import reader as firecrawl


def build_response(code=200, headers=None, **data):
    return (
        code,
        {"Content-Type": "application/json", **(headers or {})},
        json.dumps({"success": code == 200} | data),
    )


def build_document(path, status=200):
    details = {"title": f"{path} | Acme", "sourceURL": f"ORIGIN/docs/{path}", "statusCode": status}
    return {"markdown": f"# Page {path}\n\nText.", "metadata": details}


def build_job(documents, status="completed", **more):
    return build_response(status=status, total=4, completed=4, creditsUsed=4, data=documents, **more)


def respond_in_sequence(*responses):
    remaining = list(responses)
    return lambda request: remaining.pop(0) if len(remaining) > 1 else remaining[0]


@pytest.fixture
def api(serve, monkeypatch):
    monkeypatch.setenv("FIRECRAWL_API_KEY", "fc-s3cret")
    monkeypatch.setattr(firecrawl, "POLL_SECONDS", 0)
    first = build_job([build_document("a"), build_document("#/b")], next="ORIGIN/v2/crawl/J?skip=2")
    return serve(
        {
            "/v2/crawl": build_response(id="J", url="ORIGIN/v2/crawl/J"),
            "/v2/crawl/J": respond_in_sequence(build_job([], "scraping"), first),
            "/v2/crawl/J?skip=2": build_job([build_document("c"), build_document("gone", 404)]),
            "/v2/crawl/J/errors": build_response(
                errors=[{"id": "1", "url": "ORIGIN/docs/slow", "error": "timed out"}], robotsBlocked=[]
            ),
        }
    )


@pytest.fixture
def read(api, crawl):
    return lambda **options: crawl(
        f"{api.origin}/docs/", crawler="firecrawl", firecrawl_url=api.origin, **options
    )


def test_every_page_of_results_is_read(api, read):
    content = read()
    assert {path: page.title for path, page in content.pages.items()} == {
        "a": "Page a",
        "b": "Page #/b",
        "c": "Page c",
    }
    assert {problem.path: problem.kind for problem in content.problems} == {
        "gone": "skipped",
        "slow": "failed",
    }
    assert json.loads(api.requests[0].body)["scrapeOptions"]["maxAge"] == 0
    assert api.requests[0].headers["Authorization"] == "Bearer fc-s3cret"


@pytest.mark.parametrize(
    "change",
    [
        {"/v2/crawl/J?skip=2": build_response(500, error="broken")},
        {"/v2/crawl/J?skip=2": build_response(402, error="no credits")},
        {"/v2/crawl/J?skip=2": build_job([])},
        {"/v2/crawl/J": build_job([build_document(name) for name in "abcd"], "failed")},
        {"/v2/crawl/J": build_job([build_document(name) for name in "abcd"], "cancelled")},
    ],
)
def test_partial_results_never_pass_as_complete(api, read, change):
    api.routes |= change
    content = read()
    assert "a" in content.pages
    assert "incomplete" in {problem.kind for problem in content.problems}


def test_reaching_the_page_limit_is_reported(read):
    assert any("limit of 4 pages" in problem.reason for problem in read(max_pages=4).problems)


def test_a_rate_limit_is_retried_after_its_delay(api, read):
    api.routes["/v2/crawl"] = respond_in_sequence(
        build_response(429, {"Retry-After": "0"}, error="slow down"), api.routes["/v2/crawl"]
    )
    assert len(read().pages) == 3


@pytest.mark.parametrize(
    ("status", "remedy"), [(401, "FIRECRAWL_API_KEY"), (402, "credits"), (429, "rate limit")]
)
def test_refusals_name_their_remedy_and_not_the_key(api, read, status, remedy):
    api.routes["/v2/crawl"] = build_response(status, {"Retry-After": "0"}, error="refused fc-s3cret")
    with pytest.raises(SourceError, match=remedy) as error:
        read()
    assert "fc-s3cret" not in str(error.value)


def test_an_interrupted_crawl_is_not_paid_for_twice(api, read, monkeypatch):
    def interrupt(api, job_id):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(firecrawl, "_wait_for_job", interrupt)
        read()
    assert len(read().pages) == 3
    assert api.paths().count("/v2/crawl") == 1


def test_a_key_alone_does_not_choose_firecrawl(api, page, crawl):
    api.routes["/docs/"] = page("Home")
    assert set(crawl(f"{api.origin}/docs/", firecrawl_url=api.origin).pages) == {"index"}
    assert not any(path.startswith("/v2") for path in api.paths())


def test_a_private_header_is_not_handed_to_firecrawl(api, read):
    with pytest.raises(InputError, match="header_env"):
        read(header_env="DOCS_HEADER")
    assert api.requests == []


def test_discovery_scrapes_the_mapped_links_most_like_the_query(api):
    api.routes["/v2/map"] = build_response(
        links=[{"url": f"ORIGIN/docs/{name}"} for name in ("intro", "billing", "retries")]
    )
    api.routes["/v2/scrape"] = lambda request: build_response(
        data=build_document(json.loads(request.body)["url"].split("/")[-1])
    )
    options = {"max_pages": 1, "crawler": "firecrawl", "firecrawl_url": api.origin}
    with pytest.raises(SourceError, match="not a public address"):
        discover_pages(f"{api.origin}/docs/", "retries", **options)
    assert api.requests == []
    content = discover_pages(f"{api.origin}/docs/", "retries", allowed_hosts=["127.0.0.1"], **options)
    assert [page.path for page in content.pages] == ["retries"]


def test_a_failed_status_poll_is_retried(api, read):
    api.routes["/v2/crawl/J"] = respond_in_sequence(
        build_response(503, error="busy"), build_job([build_document("a")] * 4)
    )
    assert set(read().pages) == {"a"}
    assert "DELETE" not in {request.method for request in api.requests}


def test_a_crawl_is_resumed_after_an_outage_of_the_api(api, read):
    working_route, api.routes["/v2/crawl/J"] = api.routes["/v2/crawl/J"], build_response(503, error="busy")
    with pytest.raises(SourceError, match="503"):
        read()
    api.routes["/v2/crawl/J"] = working_route
    assert len(read().pages) == 3
    assert [request.method for request in api.requests if request.method != "GET"] == ["POST"]


def test_the_limit_is_lowered_to_the_remaining_credits(api, read):
    accepted, refused = api.routes["/v2/crawl"], build_response(402, error="Insufficient credits")
    api.routes["/v2/crawl"] = lambda request: (
        accepted if json.loads(request.body)["limit"] <= 500 else refused
    )
    api.routes["/v2/team/credit-usage"] = build_response(data={"remainingCredits": 500})
    assert len(read().pages) == 3


def test_a_start_file_crawls_its_directory(api, crawl):
    crawl(f"{api.origin}/docs/index.html", crawler="firecrawl", firecrawl_url=api.origin)
    body = json.loads(api.requests[0].body)
    assert (body["crawlEntireDomain"], body["includePaths"]) == (True, ["^/docs/.*"])
