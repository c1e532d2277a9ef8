import sqlite3
from contextlib import closing

import pytest

from docmcp_lab.core.errors import NotFoundError, StoreError
from docmcp_lab.core.records import Page, SetMetadata
from docmcp_lab.core.storage.cache import Cache
from docmcp_lab.core.storage.lookup import find_page
from docmcp_lab.core.storage.store import Store
from docmcp_lab.core.storage.store_reader import STORE_FILE


def put_pages(store, name, *pages):
    with store.begin_write():
        for page in pages:
            store.put_page(name, page)
        store.put_set(name, about=SetMetadata(), source={"locations": ["/private/docs"]})


@pytest.fixture
def store(tmp_path):
    store = Store(tmp_path / "lab")
    put_pages(
        store,
        "a",
        Page("guide/x.md", "X", "text", "https://example.org/guide/x/", aliases=("docs/guide/x.md",)),
    )
    return store


def test_reading_creates_nothing(tmp_path):
    assert Store(tmp_path / "lab").list_sets() == []
    assert not (tmp_path / "lab").exists()


@pytest.mark.parametrize(
    "name",
    ["a/guide/x.md", "guide/x.md", "docs/guide/x.md", "http://example.org/guide/x", "guide/x.md#part"],
)
def test_a_page_is_found_by_any_of_its_names(store, name):
    assert find_page(store, name).id == "a/guide/x.md"


def test_unknown_and_ambiguous_pages_are_explained(store):
    with pytest.raises(NotFoundError, match=r"Near matches: a/guide/x\.md"):
        find_page(store, "guide/y.md")
    put_pages(store, "b", Page("guide/x.md", "X", "other"))
    with pytest.raises(NotFoundError, match=r"a/guide/x\.md, b/guide/x\.md"):
        find_page(store, "guide/x.md")
    assert find_page(store, "guide/x.md", "b").markdown == "other"


def test_a_failed_write_changes_nothing(store):
    before = store.list_sets()
    with pytest.raises(KeyboardInterrupt), store.begin_write():
        put_pages(store, "a", Page("new.md", "New", ""))
        raise KeyboardInterrupt
    assert store.list_sets() == before
    assert store.get_page("a/new.md") is None


def test_a_reader_keeps_its_view_while_another_writes(store):
    with store.begin_read():
        scope = store.resolve_scope()
        put_pages(Store(store.directory), "a", Page("guide/x.md", "X", "changed"))
        assert (store.resolve_scope(), store.get_page("a/guide/x.md").markdown) == (scope, "text")
    assert store.resolve_scope() != scope


def test_a_newer_format_is_refused_untouched(store):
    with closing(sqlite3.connect(store.directory / STORE_FILE)) as connection:
        connection.executescript("PRAGMA user_version = 99; PRAGMA wal_checkpoint(TRUNCATE)")
    before = (store.directory / STORE_FILE).read_bytes()
    with pytest.raises(StoreError, match="format 99"):
        Store(store.directory)
    assert (store.directory / STORE_FILE).read_bytes() == before


def test_a_copy_holds_the_chosen_sets_without_their_sources(store, tmp_path):
    put_pages(store, "b", Page("y.md", "Y", "unrelated"))
    store.copy_to(tmp_path, ["a"])
    assert Store(tmp_path, frozen=True).resolve_scope() == store.resolve_scope("a")
    assert b"/private/docs" not in (tmp_path / STORE_FILE).read_bytes()
    assert b"unrelated" not in (tmp_path / STORE_FILE).read_bytes()


def test_a_damaged_cache_is_recreated(tmp_path):
    (tmp_path / "cache.sqlite").write_bytes(b"not a database" * 100)
    cache = Cache(tmp_path / "cache.sqlite")
    assert cache.get(["key"]) == {}
    cache.put({"key": b"1"}, owner="a")
    cache.put({"other": b"2"}, owner="b")
    cache.delete_by_owner(["a"])
    assert cache.get(["key", "other"]) == {"other": b"2"}
