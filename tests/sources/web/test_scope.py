import pytest
from hypothesis import given
from hypothesis import strategies as st

from docmcp_lab.sources.web.urls import Scope, resolve_url


def build_redirect(location):
    return 301, {"Location": location}, ""


def test_siblings_of_the_start_page_are_crawled_and_the_blog_is_not(serve, page, crawl):
    site = serve(
        {
            "/guide/intro": page("Intro", "/guide/auth", "/blog/x", "/guidelines"),
            "/guide/auth": page("Auth"),
            "/blog/x": page("Blog"),
        }
    )
    assert set(crawl(f"{site.origin}/guide/intro").pages) == {"intro", "auth"}
    assert not {"/blog/x", "/guidelines"} & set(site.paths())


@pytest.mark.parametrize(
    ("landing", "children", "expected"),
    [
        ("/docs/v3/", ["/docs/v3/a", "/docs/v2/a"], {"index", "a"}),
        ("/docs/v3/intro", ["/docs/v3/a", "/docs/v2/a"], {"intro", "a"}),
        ("/docs-home", ["/docs/a", "/pricing"], {"docs-home", "a"}),
        ("/docs.html", ["/docs/a", "/pricing"], {"docs.html", "a"}),
        (
            "/docs/start/install",
            ["/docs/start/next", "/docs/api/a"],
            {"start/install", "start/next", "api/a"},
        ),
        ("/manual/", ["/manual/a", "/pricing"], {"index", "a"}),
    ],
)
def test_children_are_crawled_when_the_start_redirects(serve, page, crawl, landing, children, expected):
    site = serve(
        {"/docs": build_redirect(landing), landing: page("Home", *children)}
        | {url_path: page(url_path) for url_path in children}
    )
    assert set(crawl(f"{site.origin}/docs").pages) == expected


def test_a_start_that_forwards_with_a_meta_refresh_is_followed(serve, page, crawl):
    stub = '<html><head><meta http-equiv="refresh" content="0; url=latest/"></head></html>'
    site = serve(
        {"/": stub, "/latest/": page("Home", "a", "../v1/"), "/latest/a": page("A"), "/v1/": page("Old")}
    )
    assert set(crawl(site.origin).pages) == {"index", "a"}


def test_links_resolve_as_in_a_browser(serve, page, crawl):
    site = serve(
        {
            "/a/": page("A", "b/"),
            "/a/b/": page("B", "../c/"),
            "/a/c/": page("C", "e", head='<base href="/a/d/">', text='<a href="e#part">more</a>'),
            "/a/d/e": page("E", " größe x "),
            "/a/d/gr%C3%B6%C3%9Fe%20x": page("Größe"),
        }
    )
    pages = crawl(f"{site.origin}/a/").pages
    assert set(pages) == {"index", "b", "c", "d/e", "d/größe x"}
    assert f"[more]({site.origin}/a/d/e#part)" in pages["c"].markdown


def test_five_equivalent_urls_are_one_page_and_one_request(serve, page, crawl):
    spellings = ["/p", "/p/", "/p/index.html", "/p?utm_source=x", "/p#top"]
    site = serve(
        {"/": page("Home", *spellings)} | {url_path: page("P", text=url_path) for url_path in spellings}
    )
    assert set(crawl(site.origin).pages) == {"index", "p"}
    assert sum(path.startswith("/p") for path in site.paths()) == 1


def test_an_equivalent_url_is_tried_when_the_first_is_dead(serve, page, crawl):
    site = serve({"/": page("Home", "/p", "/p/index.html"), "/p/index.html": page("P")})
    content = crawl(site.origin)
    assert set(content.pages) == {"index", "p"}
    assert not content.problems


def test_a_copy_becomes_an_alias_and_a_query_can_name_a_page(serve, page, crawl):
    variant = page("A", head='<link rel="canonical" href="/a">', text="sorted")
    site = serve(
        {"/": page("Home", "/a", "/copy", "/a?sort=1", "/a?page=2")}
        | {"/a": page("A"), "/copy": page("A"), "/a?sort=1": variant, "/a?page=2": page("A2")}
    )
    pages = crawl(site.origin).pages
    assert set(pages) == {"index", "a", "a?page=2"}
    assert pages["a"].aliases == (f"{site.origin}/copy",)


@pytest.mark.parametrize("start", ["/v2/", "/v2", "/v2/x", "/latest/x", "/en/", "/ja/x"])
def test_only_the_version_or_language_asked_for_is_read(serve, page, crawl, start):
    everything = [
        f"/{tree}{name}" for tree in ("v1", "v2", "latest", "en", "ja") for name in ("", "/", "/x", "/y")
    ]
    sitemap = "".join(f"<url><loc>ORIGIN{url_path}</loc></url>" for url_path in everything)
    site = serve(
        {url_path: page(url_path, *everything) for url_path in everything}
        | {"/sitemap.xml": f"<urlset>{sitemap}</urlset>"}
    )
    pages = crawl(site.origin + start).pages
    assert set(pages) == {"index", "x", "y"}
    assert {page.title.split("/")[1] for page in pages.values()} == {start.split("/")[1]}


def test_translations_below_the_default_language_are_left_out(serve, page, crawl):
    head = '<link rel="alternate" hreflang="ja" href="/ja/"><link rel="alternate" hreflang="en" href="/">'
    site = serve({"/": page("Home", "/a", "/ja/", head=head), "/a": page("A", "/ja/a"), "/ja/": page("家")})
    assert set(crawl(site.origin).pages) == {"index", "a"}
    assert not any(path.startswith("/ja") for path in site.paths())


def test_excluded_pages_are_not_fetched(serve, page, crawl):
    site = serve({"/": page("Home", "/a", "/blog/", "/blog/x"), "/a": page("A"), "*": (404, {}, "")})
    content = crawl(site.origin, exclude="blog/")
    assert set(content.pages) == {"index", "a"}
    assert not any(path.startswith("/blog") for path in site.paths())


def test_pages_outside_include_are_fetched_only_to_find_those_inside(serve, page, crawl):
    site = serve(
        {
            "/": page("Home", "/ref/", "/news/1", "/news/2"),
            "/ref/": page("Reference", "/ref/api/a"),
            "/ref/api/a": page("A", "/ref/api/b"),
            "/ref/api/b": page("B"),
        }
    )
    assert set(crawl(site.origin, include="ref/api/**").pages) == {"ref/api/a", "ref/api/b"}
    assert not any(path.startswith("/news") for path in site.paths())


def test_a_flat_site_is_read_through_the_page_that_heads_the_included_names(serve, page, crawl):
    site = serve(
        {
            "/": page("Home", "/lang_a.html", "/lang.html", "/news.html"),
            "/lang.html": page("Language", "/lang_a.html", "/lang_b.html"),
            "/lang_a.html": page("A"),
            "/lang_b.html": page("B"),
        }
    )
    assert set(crawl(site.origin, include="lang_*").pages) == {"lang_a.html", "lang_b.html"}
    assert "/news.html" not in site.paths()


def test_included_pages_are_found_behind_a_page_of_another_name(serve, page, crawl):
    site = serve({"/": page("Home", "/all"), "/all": page("All", "/api/a"), "/api/a": page("A")})
    assert set(crawl(site.origin, include="api/").pages) == {"api/a"}


@given(
    st.lists(st.sampled_from([*"/.?#&=%:@\\[] é\n\0a", "..", "//", "http:", "%2e", "index.html"])).map(
        "".join
    )
)
def test_any_link_resolves_to_nothing_or_to_a_settled_url(href):
    if url := resolve_url("http://127.0.0.1/docs/a?b=1", href):
        assert url.isascii()
        assert url.startswith("http://")
        assert resolve_url(url, url) == url
        assert Scope("http://127.0.0.1/docs/").get_path(url)


def test_a_ref_parameter_can_name_a_page(serve, page, crawl):
    site = serve(
        {"/": page("Home", "/view?ref=a", "/view?ref=b"), "/view?ref=a": page("A"), "/view?ref=b": page("B")}
    )
    assert set(crawl(site.origin).pages) == {"index", "view?ref=a", "view?ref=b"}
