"""A site's outage never replaces or removes its stored pages."""

import uuid

import pytest

from docmcp_lab.core.errors import SourceError
from docmcp_lab.indexing.audit import audit_sets
from docmcp_lab.indexing.status import list_sync_warnings

TOPICS = ("valves", "seals", "motors", "filters", "wiring", "priming", "storage")
OUTAGES = {
    "unique error pages": lambda request: (
        f"<h1>Kurze Pause</h1><p>Gleich zurück. Code x1{uuid.uuid4().hex}</p>"
    ),
    "identical error pages": "<h1>Kurze Pause</h1><p>Gleich zurück.</p>",
    "empty pages": "",
    "server errors": (500, {}, ""),
    "external sign-in": (302, {"Location": "/accounts/login?next=1"}, ""),
    "internal redirect": (307, {"Location": "/docs/pause"}, ""),
}


@pytest.fixture
def site(serve, page, sync):
    routes = {f"/docs/{topic}": page(topic, text=f"Inspect {topic} before each season.") for topic in TOPICS}
    routes["/docs/valves"] = page("valves", "child", text="Inspect valves before each season.")
    site = serve(
        routes | {"/docs/": page("Home", *TOPICS), "/docs/child": page("Child"), "/docs/pause": page("Pause")}
    )
    assert sync(f"{site.origin}/docs/").pages == 9
    return site


@pytest.mark.parametrize("outage", OUTAGES)
def test_a_partial_outage_keeps_its_pages_and_their_children(site, sync, store, outage):
    digests = store.get_digests("docs")
    site.routes |= {f"/docs/{topic}": OUTAGES[outage] for topic in TOPICS[:2]}
    report = sync(f"{site.origin}/docs/")
    assert {problem.path for problem in report.failed} == set(TOPICS[:2])
    assert (report.pages, store.get_digests("docs")) == (9, digests)
    assert "was partial" in list_sync_warnings(store)[0]


@pytest.mark.parametrize("outage", OUTAGES)
def test_a_wide_outage_fails_the_sync_until_the_site_is_back(site, sync, store, outage):
    digests, working_routes = store.get_digests("docs"), dict(site.routes)
    site.routes |= {f"/docs/{topic}": OUTAGES[outage] for topic in TOPICS}
    with pytest.raises(SourceError, match="appears to be unavailable"):
        sync(f"{site.origin}/docs/")
    assert store.get_digests("docs") == digests
    assert "may be outdated" in list_sync_warnings(store)[0]
    assert audit_sets(store).findings[0].kind == "sync failed"
    site.routes = working_routes
    assert sync(f"{site.origin}/docs/").unchanged == 9
    assert list_sync_warnings(store) == ()


def test_a_challenge_on_the_start_page_changes_nothing_unless_forced(site, sync, store):
    digests = store.get_digests("docs")
    site.routes["/docs/"] = "<title>Just a moment...</title><p>Checking your browser.</p>"
    with pytest.raises(SourceError, match="Just a moment"):
        sync(f"{site.origin}/docs/")
    assert store.get_digests("docs") == digests
    assert sync(f"{site.origin}/docs/", force=True).pages == 1


def test_rewrites_and_moves_are_no_outage(site, sync, page):
    site.routes |= {f"/docs/{topic}": f"<h1>New {topic}</h1><p>Rewritten.</p>" for topic in TOPICS[1:4]}
    site.routes |= {f"/docs/{topic}": (301, {"Location": "/docs/child"}, "") for topic in TOPICS[4:6]}
    site.routes["/docs/storage"] = (307, {"Location": "/elsewhere"}, "")
    report = sync(f"{site.origin}/docs/")
    assert (set(report.changed), set(report.removed), report.failed) == (
        set(TOPICS[1:4]),
        set(TOPICS[4:]),
        (),
    )
