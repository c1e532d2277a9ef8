"""The manual's examples run, and its links resolve."""

import ast
import re
import runpy
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path
from urllib.parse import unquote, urlsplit

import nbformat
import pytest
from markdown_it import MarkdownIt

from docmcp_lab import Lab

ROOT = Path(__file__).parents[1]
MANUAL = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
PAGES_WITH_LINKS = [*MANUAL, *sorted(ROOT.glob("eval_sets/**/*.md")), *sorted(ROOT.glob("notebooks/*.ipynb"))]


def get_relative_path(page):
    return page.relative_to(ROOT).as_posix()


def parse_tokens(page):
    text = page.read_text("utf-8")
    if page.suffix == ".ipynb":
        cells = nbformat.reads(text, as_version=4).cells
        text = "\n\n".join(cell.source for cell in cells if cell.cell_type == "markdown")
    return MarkdownIt().enable("table").parse(text)


def find_examples(page):
    """A block that is marked as not run in CI has more than the language after its fence."""
    return [token for token in parse_tokens(page) if token.type == "fence" and token.info.strip() == "python"]


def get_anchors(page):
    """The headings' ids, as GitHub makes them."""
    parsed = parse_tokens(page)
    headings = (parsed[i + 1].content for i, token in enumerate(parsed) if token.type == "heading_open")
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.fixture
def cached_vectors(indexed_lab, monkeypatch):
    """Each new lab starts with the manual's vectors in its cache."""
    original_init = Lab.__init__

    def init_with_cache(lab, *arguments, **settings):
        original_init(lab, *arguments, **settings)
        if not (file := lab.engine.settings.lab / "cache.sqlite").exists():
            file.parent.mkdir(parents=True, exist_ok=True)
            with (
                closing(sqlite3.connect(indexed_lab.engine.settings.lab / "cache.sqlite")) as cache,
                closing(sqlite3.connect(file)) as copy,
            ):
                cache.backup(copy)

    monkeypatch.setattr(Lab, "__init__", init_with_cache)


@pytest.mark.parametrize("page", list(filter(find_examples, MANUAL)), ids=get_relative_path)
def test_the_examples_run(page, docs, queries_file, cached_vectors, tmp_path, monkeypatch):
    shutil.copy(queries_file, tmp_path)
    # A script, so that a stage's source can be read. Each line keeps the number that it has in the page.
    lines = []
    for block in find_examples(page):
        lines += [""] * (block.map[0] + 1 - len(lines)) + block.content.splitlines()
    script = tmp_path / f"{page.name}.py"
    script.write_text("\n".join(lines) + "\n", "utf-8")
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(script), run_name="__main__")


@pytest.mark.parametrize("page", MANUAL, ids=get_relative_path)
def test_the_examples_that_are_not_run_are_marked_and_compile(page):
    for block in parse_tokens(page):
        if block.type == "fence" and block.info.startswith("py") and block.info.strip() != "python":
            assert block.info == 'python title="not run in CI"'
            compile(
                block.content,
                f"{get_relative_path(page)}, block at line {block.map[0] + 1}",
                "exec",
                ast.PyCF_ALLOW_TOP_LEVEL_AWAIT,
            )


@pytest.mark.parametrize("page", PAGES_WITH_LINKS, ids=get_relative_path)
def test_relative_links_resolve(page):
    inline = (child for token in parse_tokens(page) for child in token.children or ())
    broken = []
    for link in filter(None, (child.attrGet("href") or child.attrGet("src") for child in inline)):
        parts = urlsplit(link)
        target = page.parent / unquote(parts.path) if parts.path else page
        if not parts.scheme and (
            not target.exists()
            or (
                parts.fragment
                and target.suffix == ".md"
                and unquote(parts.fragment) not in get_anchors(target)
            )
        ):
            broken.append(link)
    assert not broken
