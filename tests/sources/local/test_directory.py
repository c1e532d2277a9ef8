import json

import pytest

from docmcp_lab.core.errors import SourceError
from docmcp_lab.sources import limits
from tests.fixtures.sources import run_git


def test_markdown_is_stored_as_written_with_its_front_matter(write, read):
    text = "---\r\nTitle: 1.10\r\ndescription: >\r\n  Two\r\n  lines\r\ntags: [a, b]\r\nkeywords: c, a\r\n"
    text += "lang: no\r\ncanonical_url: https://docs.example/a\r\n---\r\n# Other  \r\n\r\n\r\nText"
    page = read(write({"a.md": text}))["a.md"]
    assert (page.markdown, page.title, page.description) == (text, "1.10", "Two lines")
    assert (page.keywords, page.language, page.url) == (("c", "a", "b"), "no", "https://docs.example/a")


@pytest.mark.parametrize(
    ("text", "title"),
    [
        ("```sh\n# comment\n```\n\nReal\n====\n", "Real"),
        ("---\ntitle: Setup: step one\n---\n", "Setup: step one"),
        ("## Opening\n\nText", "Opening"),
        ("Text\n\n## Later", "guide"),
        ("badge\n\n" * 200 + "# Late", "Late"),
    ],
)
def test_titles(write, read, text, title):
    assert read(write({"guide/README.md": text}))["guide/README.md"].title == title


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_encodings_and_odd_names(write, read, encoding):
    text = "# Größe ändern\n\nDie Größe lässt sich für jedes Fenster ändern – außer im Vollbild.\n"
    assert read(write({"é è/A B.MD": text.encode(encoding)}))["é è/A B.MD"].markdown == text


@pytest.mark.parametrize("line_end", ["\r", "\r\n", "  \n"])
def test_line_ends_change_no_title_or_link(write, read, line_end):
    files = {"a.md": "---\ntitle: A\n---\nText\n", "b.rst": ".. _b:\n\nBee\n===\n\n:ref:`b`\n"}
    pages = read(write({name: text.replace("\n", line_end) for name, text in files.items()}))
    assert (pages["a.md"].title, pages["b.rst"].markdown) == ("A", "# Bee\n\n[Bee](b.rst#bee)\n")


@pytest.mark.parametrize(
    ("heading", "title"), [("Pump manual", "Pump manual"), ("About", "docs"), ("Getting started", "docs")]
)
def test_the_index_page_titles_the_set_only_if_it_is_not_generic(write, sync, store, heading, title):
    sync(write({"a.md": "# A", "index.md": f"# {heading}"}))
    assert store.list_sets()[0].about.title == title


@pytest.mark.parametrize(
    ("manifest", "template"),
    [
        ("package.json", '{"name": "pump", "version": "VERSION"}'),
        ("pyproject.toml", '[project]\nname = "pump"\nversion = "VERSION"'),
        ("pyproject.toml", '[tool.poetry]\nname = "pump"\nversion = "VERSION"'),
    ],
)
def test_the_manifest_beside_the_docs_gives_title_and_version(write, sync, store, manifest, template):
    files = {"docs/source/index.md": "# About", "docs/package.json": {"name": "site", "version": "0.0.1"}}
    project = write(files | {manifest: template.replace("VERSION", "1.4.0"), "vendor/a.md": "A"}, "project")
    assert str(sync(project / "docs/source")) == "docs: 1 page (1 added), version 1.4.0"
    write({manifest: template.replace("VERSION", "2.0.0")}, "project")
    assert str(sync(project / "docs/source")) == "docs: 1 page (1 unchanged), version 1.4.0 -> 2.0.0"
    assert str(sync(project / "docs/source")).endswith("version 2.0.0")
    assert store.list_sets()[0].about.title == "pump"
    assert sync(project / "vendor", force=True).version == ""


def test_documents_without_a_converter_are_reported(write, sync):
    files = {
        "a.md": "A",
        "b.tex": "% comment",
        "c.DjVu": b"AT&T",
        "logo.png": b"\x89PNG",
        "data.json": {"a": 1},
    }
    directory = write(files | {"book.xml": '<book xmlns="http://docbook.org/ns/docbook"/>', "run.py": ""})
    report = sync(directory)
    assert report.added == ("a.md",)
    assert {problem.path for problem in report.skipped} == {"b.tex", "c.DjVu", "book.xml"}
    with pytest.raises(SourceError, match=r"no reader for \.tex files"):
        sync(directory / "b.tex")
    assert sync([directory / "run.py", directory / "data.json"], force=True).added == ("data.json",)


@pytest.mark.parametrize("patterns", [{"exclude": "private/"}, {"include": "public/"}])
def test_excluded_files_enter_neither_through_includes_nor_symlinks(write, read, patterns):
    rst = ".. include:: ../private/a.rst\n\n.. literalinclude:: /private/key.py\n\n.. include:: note.inc\n"
    files = {"private/a.rst": "Secret", "private/key.py": "Secret", "public/note.inc": "Shown"}
    directory = write(files | {"public/page.rst": rst})
    (directory / "public/link.rst").symlink_to("../private/a.rst")
    pages = read(directory, **patterns)
    assert list(pages) == ["public/page.rst"]
    assert "Shown" in pages["public/page.rst"].markdown
    assert "Secret" not in pages["public/page.rst"].markdown


def test_a_worktree_and_a_nested_repository_use_their_exclude_files(write, read, tmp_path):
    project = write({"a.md": "A", "ignore-list": "configured.md"}, "all/project")
    run_git(project, "init", "-q")
    run_git(project, "add", ".")
    run_git(project, "commit", "-qm", "Add docs")
    run_git(project, "config", "core.excludesFile", "ignore-list")
    write({".git/info/exclude": "personal.md"}, "all/project")
    run_git(project, "worktree", "add", "-q", "../worktree")
    worktree = write({"personal.md": "Secret", "configured.md": "Secret"}, "all/worktree")
    assert list(read(worktree)) == ["a.md"]
    assert list(read(tmp_path / "all")) == ["project/a.md", "worktree/a.md"]


@pytest.mark.parametrize(
    ("data", "text"),
    [
        ("Später größer. ".encode() + b"Caf\xe9", "Später größer. Café"),
        (b"\x1b[1;31mError\x1b[0m: \x1b[32mok\x1b[0m\n" * 20, "Error: ok\n" * 20),
        (
            b"![Plot](data:image/png;base64," + b"Ab+/" * 5000 + b") End",
            "![Plot](data:image/png;base64,...) End",
        ),
    ],
    ids=["stray byte", "ANSI codes", "base64 image"],
)
def test_noise_in_a_file_does_not_reach_its_page(write, read, data, text):
    assert read(write({"a.md": data}))["a.md"].markdown == text


def test_a_decomposed_file_name_is_found_in_either_form(write, read, store):
    pages = read(write({"cafe\u0301.md": "A", "re\u0301sume\u0301.md": "B"}), exclude="r\xe9sum\xe9.md")
    assert list(pages) == ["caf\xe9.md"]
    assert store.find_page_ids("docs/cafe\u0301.md", ["docs"]) == ["docs/caf\xe9.md"]


def test_drafts_and_pages_excluded_from_search_are_deprioritized(write, sync, store):
    fields = [
        "draft: true",
        "search:\n  exclude: true",
        "published: false",
        "draft: false",
        "search:\n  boost: 2",
    ]
    report = sync(write({f"{index}.md": f"---\n{field}\n---\nText" for index, field in enumerate(fields)}))
    assert [page.deprioritized for page in store.iter_pages(["docs"])] == [True, True, True, False, False]
    assert "3 deprioritized" in str(report)


def test_several_roots_form_one_set_without_machine_paths(write, read, tmp_path):
    project = write(
        {"docs/a.md": "A", ".claude/rules/b.md": "B", "CLAUDE.md": "C", "other.md": "D"}, "project"
    )
    pages = read([project / "docs", project / ".claude/rules", project / "CLAUDE.md"])
    assert list(pages) == [".claude/rules/b.md", "CLAUDE.md", "docs/a.md"]
    assert all(str(tmp_path) not in f"{page}{page.get_details()}" for page in pages.values())


def test_ignored_files_and_tool_directories_stay_out(write, read):
    files = [
        "a.md",
        "secret.md",
        "build/b.md",
        "sub/c.md",
        "sub/keep.txt",
        "sub/d.txt",
        "node_modules/e.md",
        "env/f.md",
    ]
    ignores = {
        ".gitignore": "secret.md\nbuild/\n*.txt\nbad\\",
        "sub/.gitignore": "!keep.txt",
        "env/pyvenv.cfg": "",
    }
    assert list(read(write(dict.fromkeys(files, "Text") | ignores))) == ["a.md", "sub/c.md", "sub/keep.txt"]


def test_a_repository_gives_its_rules_version_and_paths(write, read, store):
    names = ["docs/a.md", "docs/draft.md", "docs/mine.md", "docs/out/kept.md", "docs/out/b.md"]
    project = write(dict.fromkeys(names, "Text") | {".gitignore": "draft.md\nout/"}, "project")
    run_git(project, "init", "-q")
    write({".git/info/exclude": "mine.md"}, "project")
    run_git(project, "add", "-f", "docs/a.md", "docs/out/kept.md")
    run_git(project, "commit", "-qm", "Add docs")
    pages = read(project / "docs")
    assert {path: page.aliases for path, page in pages.items()} == {
        "a.md": ("docs/a.md",),
        "out/kept.md": ("docs/out/kept.md",),
    }
    commit = run_git(project, "rev-parse", "HEAD")[:12]
    assert store.list_sets()[0].about.version == commit
    read(write({"docs/a.md": "Edited"}, "project") / "docs")
    assert store.list_sets()[0].about.version != commit
    assert list(read(project / "docs/out", force=True)) == ["b.md", "kept.md"]


def test_links_count_only_if_their_target_does(write, read, store):
    outside = write({"secret.md": "Secret"}, "outside")
    directory = write({"a.md": "A", "private.md": "Secret", ".gitignore": "private.md"})
    targets = {
        "in.md": "a.md",
        "out.md": outside / "secret.md",
        "dir": outside,
        "loop": ".",
        "ignored.md": "private.md",
    }
    for name, target in {**targets, "self.md": "self.md"}.items():
        (directory / name).symlink_to(target)
    assert list(read(directory)) == ["a.md", "in.md"]
    assert len(store.get_problems("docs")) == 5


def test_bad_files_are_counted_and_a_broken_one_keeps_its_copy(write, sync, store, monkeypatch):
    notebook = {"cells": [{"cell_type": "markdown", "source": "Good"}]}
    sync(write({"a.md": "A", "n.ipynb": notebook}))
    monkeypatch.setattr(limits, "MAX_FILE_BYTES", 1000)
    report = sync(
        write({"n.ipynb": '{"cells": [', "b.md": bytes(range(256)), "c.md": " \n", "d.md": "x" * 1001})
    )
    assert [problem.path for problem in report.skipped] == ["b.md", "c.md"]
    assert [problem.path for problem in report.failed] == ["d.md", "n.ipynb"]
    assert store.get_page("docs/n.ipynb").markdown == "Good\n"


def test_html_is_converted_and_a_built_site_is_read_once(write, read):
    html = "<title>Guide</title><main><h1>Guide</h1><p>Run <code>x</code> first.</p></main>"
    copies = {"_sources/a.rst.txt": "Guide", "searchindex.js": "", "llms-full.txt": "# Guide\n\nRun x first."}
    pages = read(write({"a.html": html} | copies))
    assert list(pages) == ["a.html"]
    assert "Run `x` first." in pages["a.html"].markdown


def test_rst_pages_link_to_each_other_and_include_only_files_of_the_source(write, read):
    write({"secret.py": "KEY = 1"}, "outside")
    page = (
        "See :ref:`Setup`.\n\n"
        ".. literalinclude:: ../code.py\n   :language: python\n   :start-after: begin\n"
        "   :end-before: end\n\n"
        ".. literalinclude:: ../../outside/secret.py\n\n.. include:: /note.inc\n"
    )
    files = {"code.py": "a\n# begin\n    run()\n# end\nb", "note.inc": "A *note*."}
    pages = read(write({"g/a.rst": page, "z.rst": ".. _setup:\n\nSet it up\n=========\n"} | files))
    assert pages["g/a.rst"].markdown == (
        "See [Set it up](../z.rst#set-it-up).\n\n```python\nrun()\n```\n\n"
        "See `../../outside/secret.py`.\n\nA *note*.\n"
    )


def test_beir_converts_only_rst_and_survives_a_bad_line(write, read, store):
    records = [
        {"_id": "a.rst", "title": "A", "text": "A\n===\n\n:ref:`b`", "url": "https://docs.example/a"},
        {"_id": 7, "text": "(b)=\n# B\u2028 ``x``\r\n"},
    ]
    lines = [json.dumps(record, ensure_ascii=False) for record in records]
    pages = read(write({"corpus.jsonl": "\r\n\r\n".join(lines), "SOURCE.md": "Not a page"}))
    assert (pages["a.rst"].url, pages["7"].markdown) == ("https://docs.example/a", records[1]["text"])
    assert pages["a.rst"].markdown.startswith("# A\n\n[B")
    assert list(read(write({"corpus.jsonl": f"{lines[0]}\n{lines[1][:9]}"}))) == ["7", "a.rst"]
    assert store.get_problems("docs")[0].path == "corpus.jsonl, line 2"


def test_a_corpus_over_the_file_limit_is_streamed(write, read, monkeypatch):
    monkeypatch.setattr("docmcp_lab.sources.local.beir.MAX_FILE_BYTES", 100)
    monkeypatch.setattr(limits, "MAX_FILE_BYTES", 100)
    lines = [json.dumps({"_id": number, "text": "Text"}) for number in range(50)]
    assert len(read(write({"corpus.jsonl": "\n".join(lines)}))) == 50


def test_other_json_lines_are_refused_with_the_cause(write, read):
    with pytest.raises(SourceError, match='"_id" and a "text"'):
        read(write({"q.jsonl": '{"query": "x"}'}) / "q.jsonl")


def test_the_ray_set(shared, read):
    pages = read(shared / "eval-sets/ray")
    assert len(pages) == 504
    assert "`ray start`" in pages["cluster/cli.rst"].markdown
    assert "`ray.data.Dataset.map_batches`" in pages["data/api/dataset.rst"].markdown
