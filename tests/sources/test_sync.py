import shutil
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from docmcp_lab.core.errors import InputError, NotFoundError, SourceError
from docmcp_lab.core.records import Page, Problem, TocEntry
from docmcp_lab.core.storage.store import Store
from docmcp_lab.core.storage.sync_errors import load_sync_errors
from docmcp_lab.sources.readers import compute_watch_signature
from docmcp_lab.sources.source import Source, SourceContent, make_source, normalize_language_tag
from docmcp_lab.sources.sync import delete_set_data, make_updated_source, sync_set
from docmcp_lab.sources.toc import complete_toc

TEN_FILES = {f"p{number}.md": f"# Page {number}\n\nText {number}." for number in range(10)}


@pytest.fixture
def sync_content(monkeypatch, sync):
    """Syncs from a reader that hands back the given pages and problems."""

    def sync_content(pages, problems=(), **options):
        content = SourceContent(pages=iter(pages), problems=list(problems))
        monkeypatch.setattr("docmcp_lab.sources.sync.read_source", lambda *arguments: [content])
        return sync("https://docs.example/", **options)

    return sync_content


def build_pages(*paths):
    return [Page(path, path.upper(), f"About {path}") for path in paths]


def test_only_changes_are_written_and_reported(write, sync, store, monkeypatch):
    directory = write(TEN_FILES)
    assert len(sync(directory).added) == 10
    first = store.list_sets()[0]
    written, put_page = [], store.put_page
    monkeypatch.setattr(
        store, "put_page", lambda name, page: written.append(page.path) or put_page(name, page)
    )
    assert (sync(write(TEN_FILES)).unchanged, written) == (10, [])
    assert (store.list_sets()[0].fingerprint, store.list_sets()[0].about) == (first.fingerprint, first.about)

    write({"p0.md": "# Changed\n\nText.", "new.md": "New."})
    (directory / "p1.md").unlink()
    report = sync(directory)
    assert (report.added, report.changed, report.removed) == (("new.md",), ("p0.md",), ("p1.md",))
    assert sorted(written) == ["new.md", "p0.md"]
    assert str(report) == "docs: 10 pages (1 added, 1 changed, 1 removed, 8 unchanged)"
    assert store.list_sets()[0].about.version != first.about.version


def test_a_failed_page_keeps_its_stored_copy_and_toc_entry(sync_content, store):
    sync_content(build_pages("a", "b", "c"))
    report = sync_content(build_pages("a"), [Problem("failed", "b", "<b>500</b>")])
    assert report.removed == ("c",)
    assert [entry.title for entry in store.get_toc("docs")] == ["A", "B"]
    assert "partial" in str(report)
    assert "&lt;b&gt;500" in report._repr_html_()


def test_an_incomplete_read_removes_only_what_is_known_to_be_gone(sync_content):
    sync_content(build_pages("a", "b", "c", "d"))
    problems = [Problem("incomplete", "", "page limit"), Problem("skipped", "c", "404")]
    report = sync_content(build_pages("a"), problems, exclude="d")
    assert (report.removed, report.pages) == (("c", "d"), 2)


@pytest.mark.parametrize(
    "survivors", [build_pages("a"), [*build_pages("a"), *(Page(p, p, "") for p in "bcdefgh")]]
)
def test_a_large_loss_stops_and_changes_nothing(sync_content, store, survivors):
    sync_content(build_pages(*"abcdefgh"))
    before = store.get_digests("docs")
    with pytest.raises(SourceError, match=r"lose 7 of the 8 pages.*--force"):
        sync_content([*survivors, *build_pages("new")])
    assert store.get_digests("docs") == before
    sync_content(survivors, force=True)
    assert store.get_digests("docs") != before


def test_pages_excluded_on_purpose_are_no_loss(write, sync):
    sync(write(TEN_FILES))
    report = sync(write(TEN_FILES), include=["p1.md", "p2.md"], exclude="p2.*")
    assert (report.pages, len(report.skipped), len(report.removed)) == (1, 9, 9)


def test_skipped_titles_are_counted_and_can_be_changed(write, sync):
    directory = write(
        {"a.md": "# 404 - Page Not Found · Site", "b.md": "# Third Party Licenses", "c.md": "# C"}
    )
    assert [problem.path for problem in sync(directory).skipped] == ["a.md", "b.md"]
    assert sync(directory, skip_titles=[]).pages == 3


def test_pages_that_share_a_path_are_numbered_unless_equal(sync_content, store):
    report = sync_content([Page("a", "A", text) for text in ("1", "2", "1", "3")] + [Page("a-2", "A", "4")])
    assert [page.markdown for page in store.iter_pages(["docs"])] == ["1", "2", "4", "3"]
    assert len(report.skipped) == 1


def test_text_that_sqlite_refuses_is_stored(sync_content, store):
    sync_content([Page("a\udcff", "\ud800", "x\ud800y", aliases=("\ud800",))])
    assert store.get_page("docs/a\ufffd").markdown == "x\ufffdy"


def test_the_set_takes_the_language_of_most_pages_unless_told(write, sync, store):
    directory = write(
        {"a.md": "---\nlang: pt_br\n---\nOlá", "b.md": "---\nlang: pt-BR\n---\nOi", "c.md": "Hi"}
    )
    sync(directory)
    assert store.list_sets()[0].about.language == "pt-BR"
    sync(directory, language="DE", version="2.0")
    assert (store.list_sets()[0].about.language, store.list_sets()[0].about.version) == ("de", "2.0")


@pytest.mark.parametrize(
    ("raw_tag", "tag"),
    [("zh_hant_tw", "zh-Hant-TW"), ("en_US.UTF-8", "en-US"), ("es-419", "es-419"), ("python", "")],
)
def test_language_tags(raw_tag, tag):
    assert normalize_language_tag(raw_tag) == tag


@pytest.mark.parametrize("name", ["", "a/b", "..", "a b", "a\\b", "x" * 101, "a.", "DOCS"])
def test_unusable_set_names_are_refused(write, sync, store, name):
    sync(write(TEN_FILES))
    with pytest.raises(InputError):
        sync_set(store, name, make_source(write(TEN_FILES)))


@pytest.mark.parametrize(
    ("files", "message"),
    [({"a.png": b"\x89PNG"}, "Point at Markdown"), ({"a.md": bytes(range(256))}, "binary")],
)
def test_a_source_without_pages_is_an_error_and_leaves_no_set(write, sync, store, files, message):
    with pytest.raises(SourceError, match=message):
        sync(write(files))
    assert store.list_sets() == []


def test_a_source_that_vanished_keeps_its_set(write, sync, store):
    directory = write(TEN_FILES)
    sync(directory)
    directory.rename(directory.with_name("moved"))
    with pytest.raises(SourceError, match="does not exist"):
        sync_set(store, "docs", Source.from_data(store.list_sets()[0].source, store.directory))
    assert store.list_sets()[0].pages == 10


def test_deleting_removes_the_set_and_its_cache_directory(write, sync, store):
    sync(write(TEN_FILES))
    cache_directory = write({"state": "x"}, "lab/reader-caches/docs")
    delete_set_data(store, "docs")
    assert (store.list_sets(), cache_directory.exists()) == ([], False)
    with pytest.raises(NotFoundError):
        delete_set_data(store, "..")


def test_sources_are_absolute_and_survive_storage(write, sync, store, monkeypatch):
    monkeypatch.chdir(write(TEN_FILES))
    sync(".", include="*.md", version=None)
    assert Source.from_data(store.list_sets()[0].source, store.directory) == Source(
        locations=(str(write({})),), include=("*.md",)
    )


@pytest.mark.parametrize(
    ("locations", "options", "message"),
    [
        ("", {}, "empty"),
        ("no/such/folder", {}, "does not exist"),
        ("https://me:hunter2@docs.example/", {}, "user name or password"),
        ("ftp://docs.example/", {}, "http"),
        ("pkg:", {}, "does not name a package"),
        (["pkg:a", "pkg:b"], {}, "own set"),
        ("pkg:a", {"exclued": "x"}, "Did you mean 'exclude'"),
        ("pkg:a", {"exclude": "x\\"}, "gitignore"),
        ("pkg:a", {"language": "German"}, "language tag"),
        ("pkg:a", {"max_pages": 0}, ">= 1"),
        ("pkg:a", {"crawler": "other"}, "firecrawl"),
        ("pkg:a", {"header_env": "Authorization: hunter2"}, "name of an environment variable"),
    ],
)
def test_bad_sources_are_refused_without_showing_secrets(locations, options, message):
    with pytest.raises((InputError, SourceError), match=message) as error:
        make_source(locations, **options)
    assert "hunter2" not in str(error.value)


def test_the_watch_signature_follows_files_that_count(write):
    source = make_source(write({**TEN_FILES, ".gitignore": "*.log"}))
    before = compute_watch_signature(source)
    write({"build.log": "noise"})
    assert compute_watch_signature(source) == before
    write({"p0.md": "Longer than it was before."})
    assert compute_watch_signature(source) != before
    assert compute_watch_signature(make_source("https://docs.example/")) is None


def test_the_table_of_contents_follows_directories():
    titles = {"a.md": "A", "guide/b.md": "B", "guide/index.md": "Guide", "index.md": "Home", "x/y/c.md": "C"}
    assert complete_toc([], titles) == [
        TocEntry("Home", "index.md"),
        TocEntry("A", "a.md"),
        TocEntry("Guide", "guide/index.md", (TocEntry("B", "guide/b.md"),)),
        TocEntry("x/y", "", (TocEntry("C", "x/y/c.md"),)),
    ]


@given(st.lists(st.lists(st.sampled_from(["a", "b", "index", ""]), min_size=1).map("/".join).filter(bool)))
def test_the_table_of_contents_lists_each_page_once(paths):
    def list_paths(entries):
        return [path for entry in entries for path in (entry.path, *list_paths(entry.children)) if path]

    assert sorted(list_paths(complete_toc([TocEntry("Gone", "gone")], dict.fromkeys(paths, "T")))) == sorted(
        set(paths)
    )


def test_importing_sync_loads_no_reader():
    check = "import sys, docmcp_lab.sources.sync; print({'griffe', 'lxml', 'yaml'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", check], text=True).strip() == "set()"


def test_an_llms_full_that_fails_among_other_files_keeps_its_pages(sync, tmp_path):
    (directory := tmp_path / "mixed").mkdir()
    for name, text in TEN_FILES.items():
        (directory / name).write_text(text)
    dump = "".join(f"# {name}\nSource: https://docs.example/{name}\n\nText.\n\n" for name in ("one", "two"))
    (directory / "llms-full.txt").write_text(dump)
    assert sync(directory).pages == 12
    (directory / "llms-full.txt").write_text("<!doctype html><html><body>Please sign in</body></html>")
    report = sync(directory)
    assert (report.pages, report.removed, len(report.failed)) == (12, (), 1)


def test_a_renamed_directory_is_no_loss(write, sync):
    directory = write({f"old/{name}": text for name, text in TEN_FILES.items()})
    sync(directory)
    (directory / "old").rename(directory / "new")
    write({"new/p0.md": TEN_FILES["p0.md"] + " Edited."})
    report = sync(directory)
    assert (len(report.added), len(report.removed)) == (10, 10)


@pytest.mark.parametrize("other_name", ["notes.md", "other.md"])
def test_an_unrelated_source_replaces_a_small_set_only_by_force(write, sync, store, other_name):
    sync(write({"notes.md": "# Notes\n\nDescale the boiler monthly."}))
    other = write({other_name: "# Notes\n\nRotate signing keys."}, "other")
    with pytest.raises(SourceError, match=r"was read from .*docs.*--force"):
        sync(other)
    assert "boiler" in store.get_page("docs/notes.md").markdown
    assert load_sync_errors(store.directory, ["docs"]) == {}
    assert sync(other, force=True).pages == 1


@pytest.mark.parametrize("transfer", [shutil.copytree, shutil.move])
def test_a_copied_or_moved_project_syncs_its_own_files(write, tmp_path, transfer):
    project = write({"docs/a.md": "Original", "docs/private.md": "Secret"}, "project")
    sync_set(Store(project / ".docmcp"), "docs", make_source(project / "docs", exclude="private.md"))
    transfer(project, tmp_path / "second")
    write({"docs/a.md": "Edited"}, "second")
    store = Store(tmp_path / "second/.docmcp")
    sync_set(store, "docs", Source.from_data(store.list_sets()[0].source, store.directory))
    assert [page.markdown for page in store.iter_pages(["docs"])] == ["Edited"]


def test_a_lab_that_moves_alone_keeps_its_sources(write, sync, store, tmp_path):
    sync(directory := write(TEN_FILES))
    source = Source.from_data(store.list_sets()[0].source, tmp_path / "elsewhere/lab")
    assert source.locations == (str(directory),)


def test_adding_again_keeps_the_options_that_are_not_given(write, sync, store):
    sync(directory := write(TEN_FILES), exclude="p1.md", language="de")
    moved = directory.rename(directory.with_name("moved"))
    source = make_updated_source(store, "docs", moved, force=False, language="fr", exclude=None)
    assert (source.exclude, source.language) == (("p1.md",), "fr")
    assert sync_set(store, "docs", source)[0].pages == 9
    assert make_updated_source(store, "docs", moved, force=False, exclude=[]).exclude == ()


def test_a_private_header_is_not_inherited_by_another_site(sync_content, store):
    sync_content(build_pages("a"), header_env="DOCS_HEADER")
    assert make_updated_source(store, "docs", "https://docs.example/", force=False).header_env
    assert not make_updated_source(store, "docs", "https://other.example/", force=False).header_env


def test_the_last_page_is_removed_by_force(write, sync, store):
    sync(directory := write({"a.md": "A"}))
    (directory / "a.md").unlink()
    with pytest.raises(SourceError, match="--force"):
        sync(directory)
    assert str(sync(directory, force=True)) == "docs: 0 pages (1 removed)"
    assert sync(write({"b.md": "B"})).added == ("b.md",)
