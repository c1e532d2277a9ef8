import gzip

import pytest

from docmcp_lab.core.records import TocEntry


def build_llms_full(*paths, origin="ORIGIN"):
    return "".join(f"# Full {path}\nSource: {origin}{path}\n\nFrom the dump.\n\n" for path in paths)


def build_sitemap(*paths, tag="urlset"):
    return f"<{tag}>" + "".join(f"<url><loc>ORIGIN{path}</loc></url>" for path in paths) + f"</{tag}>"


def test_llms_txt_is_followed_through_a_redirect_and_its_dead_link_reported(serve, page, crawl):
    site = serve(
        {
            "/": page("Home", "/a", "/b.html"),
            "/llms.txt": (301, {"Location": "/meta/llms.txt"}, ""),
            "/meta/llms.txt": "# Acme\n\n> Tools.\n\n## Guides\n"
            "- [A](/a.md)\n- [B](/b.md): more\n- [Dead](/dead.md)\n",
            "/a.md": "# A\n\nSee [b](b.md#x), not `[c](d)`.\n",
            "/b.md": "---\ntitle: Bee\n---\nText.\n",
        }
    )
    content = crawl(site.origin)
    assert set(content.pages) == {"index", "a", "b"}
    assert content.pages["a"].markdown == f"# A\n\nSee [b]({site.origin}/b.md#x), not `[c](d)`.\n"
    assert [(problem.kind, problem.path) for problem in content.problems] == [("skipped", "dead")]
    assert not {"/a", "/b.html"} & set(site.paths())
    assert (content.metadata.title, content.metadata.description) == ("Acme", "Tools.")
    assert [entry.path for entry in content.toc[0].children][:2] == ["a", "b"]


@pytest.mark.parametrize("start", ["/", "/llms.txt", "/llms-full.txt"])
def test_lists_that_are_really_html_are_ignored(serve, page, crawl, start):
    shell = page("Not found", text="[x](/x)")
    site = serve({"/": page("Home", "/a"), "/a": page("A"), "/llms.txt": shell, "/llms-full.txt": shell})
    assert set(crawl(site.origin + start).pages) == {"index", "a"}


def test_html_stands_in_for_a_dead_markdown_version(serve, page, crawl):
    site = serve({"/": page("Home", "/a"), "/a": page("A"), "/llms.txt": "- [A](/a.md)"})
    assert crawl(site.origin).pages["a"].title == "A"


def test_llms_full_is_preferred_and_what_it_omits_is_crawled(serve, page, crawl):
    site = serve(
        {
            "/docs/": page("Home", "a", "b", "extra"),
            "/docs/extra": page("Extra"),
            "/llms-full.txt": build_llms_full("/docs/a", "/docs/b", "/blog/x"),
        }
    )
    pages = crawl(f"{site.origin}/docs/").pages
    assert set(pages) == {"index", "a", "b", "extra"}
    assert "From the dump." in pages["a"].markdown
    assert "/docs/a" not in site.paths()


@pytest.mark.parametrize("text", [build_llms_full("/v2/a", "/v2/b"), "# One\n\nText.\n\n# Two\n\nText.\n"])
def test_llms_full_of_another_tree_is_ignored(serve, page, crawl, text):
    site = serve({"/v1/": page("Home", "a"), "/v1/a": page("Old A"), "/llms-full.txt": text})
    assert {crawled_page.title for crawled_page in crawl(f"{site.origin}/v1/").pages.values()} == {
        "Home",
        "Old A",
    }


def test_llms_full_without_addresses_serves_only_if_it_is_as_large_as_the_site(serve, page, crawl):
    text = "# One\n\nText.\n\n# Two\n\nText.\n"
    site = serve({"/": page("Home", "/one", "/two"), "/llms-full.txt": text})
    assert set(crawl(site.origin).pages) == {"one", "two"}
    links = [f"/{name}" for name in "abcde"]
    site.routes |= {"/": page("Home", *links)} | {link: page(link) for link in links}
    assert set(crawl(site.origin).pages) == {"index", *"abcde"}


@pytest.mark.parametrize("start", ["/", "/llms-full.txt"])
def test_llms_full_without_addresses_takes_those_of_llms_txt(serve, page, crawl, start):
    titles = {"guide/setup": "Set up", "a/overview": "Overview", "b/overview": "Overview"}
    site = serve(
        {
            "/": page("Home"),
            "/llms.txt": "".join(f"- [{title}](/{path}.md)\n" for path, title in titles.items()),
            "/llms-full.txt": "# Set up\n\nText.\n\n# Overview\n\nText.\n\n# Unlisted\n\nText.\n",
        }
    )
    pages = crawl(site.origin + start).pages
    assert set(pages) == {"guide/setup", "overview", "unlisted"}
    assert pages["guide/setup"].url == f"{site.origin}/guide/setup.md"
    assert not pages["overview"].url


def test_a_named_llms_full_is_read_whole_and_alone(serve, crawl):
    site = serve({"/files/llms-full.txt": build_llms_full("/a", "/b/c", origin="http://127.0.0.1:1")})
    assert set(crawl(f"{site.origin}/files/llms-full.txt").pages) == {"a", "b/c"}
    assert all(path.endswith(".txt") for path in site.paths())


def test_a_list_that_fails_during_a_sync_loses_no_page(serve, page, crawl):
    site = serve({"/": page("Home"), "/llms-full.txt": build_llms_full("/a", "/b")})
    first = crawl(site.origin)
    site.routes["/llms-full.txt"] = (500, {}, "")
    second = crawl(site.origin)
    assert second.pages == first.pages
    assert [problem.kind for problem in second.problems] == ["failed"]


def test_a_declared_markdown_version_is_preferred(serve, page, crawl):
    head = '<link rel="alternate" type="text/markdown" href="/a.md">'
    site = serve(
        {"/": page("Home", "/a"), "/a": page("A", "/b", head=head), "/a.md": "# Source\n", "/b": page("B")}
    )
    pages = crawl(site.origin).pages
    assert (pages["a"].markdown, pages["a"].url) == ("# Source\n", f"{site.origin}/a")
    assert "b" in pages


def test_sitemaps_reveal_pages_that_nothing_links_to(serve, page, crawl):
    site = serve(
        {"/docs/": page("Home"), "/docs/orphan": page("Orphan"), "/robots.txt": "Sitemap: ORIGIN/all.xml"}
    )
    site.routes["/all.xml"] = build_sitemap("/all.xml", "/part.xml.gz", tag="sitemapindex")
    part = '<!DOCTYPE x [<!ENTITY a "&a;&a;">]>' + build_sitemap("/docs/orphan", "/blog/x", "/&a;")
    site.routes["/part.xml.gz"] = gzip.compress(part.replace("ORIGIN", site.origin).encode())
    assert set(crawl(f"{site.origin}/docs/").pages) == {"index", "orphan"}


def test_the_toc_follows_the_sidebar(serve, page, crawl):
    sidebar = (
        '<nav><a href="/">Acme</a></nav><aside><ul><li><span>Basics</span><ul><li><a href="/b">B</a></li>'
        '<li><a href="/a">A</a><ul><li><a href="/a#part">Part</a></li><li><a href="/c">C</a></li></ul></li>'
        "</ul></li></ul></aside><main><h1>Home</h1></main>"
    )
    site = serve({"/": sidebar, "/a": page("A"), "/b": page("B"), "/c": page("C")})
    assert crawl(site.origin).toc == [
        TocEntry("Basics", "", (TocEntry("B", "b"), TocEntry("A", "a", (TocEntry("C", "c"),))))
    ]


def test_the_toc_follows_links_to_parents(serve, page, crawl):
    def build_child_page(title, parent, *links):
        return page(title, *links, head=f'<link rel="up" href="{parent}">')

    site = serve({"/": page("Home", "/a", "/part"), "/part": build_child_page("Part", "/", "/b", "/a")})
    site.routes |= {"/a": build_child_page("A", "/part"), "/b": build_child_page("B", "/part")}
    part = TocEntry("Part", "part", (TocEntry("B", "b"), TocEntry("A", "a")))
    assert crawl(site.origin).toc == [TocEntry("Home", "index", (part,))]


def test_every_sitemap_of_a_large_index_is_read(serve, page, crawl):
    site = serve(
        {"/": page("Home"), "*": lambda request: (404, {}, "") if "." in request.path else page(request.path)}
    )
    site.routes |= {f"/map{number}.xml": build_sitemap(f"/p{number}") for number in range(30)}
    site.routes["/sitemap.xml"] = build_sitemap(
        *(f"/map{number}.xml" for number in range(30)), tag="sitemapindex"
    )
    assert len(crawl(site.origin).pages) == 31


@pytest.mark.parametrize(
    "template",
    [
        "SITE/orphan\r\n",
        "<rss><item><link>SITE/orphan</link></item></rss>",
        "<urlset><url><loc>SITE/orphan</loc></url>PADDING</urlset>",
    ],
)
def test_sitemaps_of_any_format_are_read_where_robots_txt_points(serve, page, crawl, template):
    site = serve({"/": page("Home"), "/orphan": page("Orphan")})
    storage = serve({"/map.txt": template.replace("SITE", site.origin).replace("PADDING", " " * 21_000_000)})
    site.routes["/robots.txt"] = f"Sitemap: {storage.origin}/map.txt"
    assert set(crawl(site.origin).pages) == {"index", "orphan"}


@pytest.mark.parametrize(("status", "kinds"), [(500, ["incomplete"]), (403, [])])
def test_a_failing_sitemap_makes_the_crawl_incomplete(serve, page, crawl, status, kinds):
    site = serve({"/": page("Home"), "/sitemap.xml": (status, {}, "")})
    assert [problem.kind for problem in crawl(site.origin).problems] == kinds


def test_llms_txt_is_found_in_a_parent_directory(serve, page, crawl):
    site = serve(
        {"/docs/v2/": page("Home"), "/docs/llms.txt": "- [A](/docs/v2/a.md)", "/docs/v2/a.md": "# A"}
    )
    assert set(crawl(f"{site.origin}/docs/v2/").pages) == {"index", "a"}


def test_an_llms_txt_that_lists_only_multi_page_files_gives_the_full_one(serve, crawl):
    site = serve(
        {
            "/llms.txt": "# Acme\n- [Short](/llms-small.txt)\n- [All](/files/llms-full.txt)",
            "/llms-small.txt": build_llms_full("/a"),
            "/files/llms-full.txt": build_llms_full("/a", "/b"),
        }
    )
    assert set(crawl(f"{site.origin}/llms.txt").pages) == {"a", "b"}


def test_nested_lists_are_all_read_or_reported(serve, crawl, monkeypatch):
    site = serve({"/llms.txt": "".join(f"- [Part](/{number}/llms.txt)\n" for number in range(30))})
    for number in range(30):
        site.routes |= {f"/{number}/llms.txt": "- [A](a.md)", f"/{number}/a.md": f"# Page {number}"}
    assert len(crawl(f"{site.origin}/llms.txt").pages) == 30
    monkeypatch.setattr("docmcp_lab.sources.web.site_files.listings.MAX_LISTING_FILES", 2)
    assert "28 llms.txt files were not read" in crawl(f"{site.origin}/llms.txt").problems[0].reason


@pytest.mark.parametrize(
    ("head", "title"), [("About — Pump 2 manual", "Pump 2 manual"), ("Pump: About", "Pump"), ("About", "")]
)
def test_the_site_name_and_not_its_first_page_titles_the_set(serve, crawl, head, title):
    site = serve({"/": f"<html><head><title>{head}</title></head><main><h1>About</h1><p>Text.</p></main>"})
    assert crawl(site.origin).metadata.title == title


def test_linked_documents_use_the_converter_table(serve, page, crawl):
    site = serve({"/": page("Home", "/spec.rst", "/paper.djvu", "/data.json")})
    site.routes["/spec.rst"] = (200, {"Content-Type": "application/octet-stream"}, "Spec\n====\n\nUse ``x``.")
    site.routes["/paper.djvu"] = (200, {"Content-Type": "image/vnd.djvu"}, b"AT&T")
    site.routes["/data.json"] = (200, {"Content-Type": "application/json"}, "{}")
    content = crawl(site.origin)
    assert content.pages["spec.rst"].markdown == "# Spec\n\nUse `x`.\n"
    assert set(content.pages) == {"index", "spec.rst"}
    assert [problem.reason[:31] for problem in content.problems] == ["there is no reader for .djvu fi"]
    assert set(crawl(f"{site.origin}/spec.rst").pages) == {"spec.rst"}
