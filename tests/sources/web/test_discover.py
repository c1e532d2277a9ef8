import pytest

from docmcp_lab.core.errors import DocmcpError, SourceError
from docmcp_lab.sources.web import discover as discovery
from docmcp_lab.sources.web.discover import discover_pages
from docmcp_lab.sources.web.guard import is_allowed, is_public


@pytest.mark.parametrize(
    "address",
    [
        *("127.0.0.1", "0.0.0.0", "10.1.2.3", "172.16.0.1", "192.168.1.1", "169.254.1.1", "100.64.0.1"),
        *("224.0.0.1", "255.255.255.255", "::1", "::", "fe80::1%eth0", "fc00::1", "fec0::1", "ff0e::1"),
        *(
            "::ffff:127.0.0.1",
            "::127.0.0.1",
            "64:ff9b::10.0.0.1",
            "2002:7f00:1::",
            "2130706433",
            "localhost",
            "",
        ),
    ],
)
def test_addresses_that_are_not_public(address):
    assert not is_public(address)


@pytest.mark.parametrize("address", ["93.184.216.34", "2606:2800:220:1::1", "64:ff9b::93.184.216.34"])
def test_public_addresses(address):
    assert is_public(address)


def test_an_allowed_host_is_matched_whole():
    assert is_allowed("http://wiki.example/a", ["Wiki.example"])
    assert is_allowed("http://[::1]:81/", ["[::1]:81"])
    assert not is_allowed("http://wiki.example:81/", ["wiki.example:80"])
    assert not is_allowed("http://wiki.example.other.example/", ["wiki.example"])


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
def test_loopback_is_refused_before_any_request(serve, page, host):
    site = serve({"/": page("Home")})
    with pytest.raises(SourceError, match="not a public address"):
        discover_pages(site.origin.replace("127.0.0.1", host), "x", max_pages=5)
    assert site.requests == []


@pytest.mark.parametrize("hop", ["/", "/robots.txt", "/llms.txt", "/sitemap.xml"])
def test_a_redirect_to_a_host_that_is_not_allowed_is_not_followed(serve, page, hop):
    inner = serve({"*": page("Inner")})
    site = serve({"/": page("Home"), hop: (302, {"Location": f"{inner.origin}/x"}, "")})
    try:
        titles = [
            found_page.title
            for found_page in discover_pages(
                site.origin, "x", max_pages=5, allowed_hosts=[site.origin[7:]]
            ).pages
        ]
    except SourceError as error:
        assert "not a public address" in str(error)
    else:
        assert titles == ["Home"]
    assert hop in site.paths()
    assert inner.requests == []


@pytest.mark.parametrize("url", ["file:///notes", "notes", "http://", "http://user:pass@127.0.0.1/"])
def test_only_plain_web_addresses_are_accepted(url):
    with pytest.raises(DocmcpError, match="not a usable URL"):
        discover_pages(url, "x", max_pages=5)


def test_the_budget_goes_to_links_like_the_query(serve, page):
    filler = [f"/topic{number}" for number in range(60)]
    site = serve(
        {link: page(link) for link in filler}
        | {
            "/": page("Home", *filler, text='<a href="/g7">Caching</a>'),
            "/g7": page("Caching", *filler, "/g7/cacheExpiry"),
            "/g7/cacheExpiry": page("Expiry"),
        }
    )
    progress_calls = []
    content = discover_pages(
        site.origin,
        "how do I set the expiry of a cache",
        max_pages=4,
        allowed_hosts=["127.0.0.1"],
        on_progress=lambda done, total: progress_calls.append((done, total)),
    )
    assert [found_page.title for found_page in content.pages][:3] == ["Home", "Caching", "Expiry"]
    assert len(content.pages) == 4
    assert sum(path in filler for path in site.paths()) == 1
    assert progress_calls[-1] == (4, 4)


def test_a_slow_site_gives_what_came_in_time(serve, page, monkeypatch):
    monkeypatch.setattr(discovery, "TIMEOUT_SECONDS", 1)
    site = serve({"/": page("Home", "/a"), "/a": (429, {"Retry-After": "30"}, "")})
    content = discover_pages(site.origin, "x", max_pages=5, allowed_hosts=["127.0.0.1"])
    assert [found_page.title for found_page in content.pages] == ["Home"]
    assert [problem.kind for problem in content.problems] == ["incomplete"]
