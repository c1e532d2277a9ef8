"""Compare the stored Markdown with the text that Chromium renders, on manuals of six generators.

apt-get install chromium python-django-doc postgresql-doc-15 libjsoncpp-doc libcommons-lang3-java-doc \\
    rust-doc m4-doc
pip install trafilatura
python benchmarks/extraction_visible_text.py [MANUAL ...] [--pages 150] [--seed 0]
"""

import argparse
import random
import re
import shutil
import sys
import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from extraction_checks import MARKDOWN_PARSER, NOT_CONTENT, normalize_code
from playwright.sync_api import sync_playwright

from docmcp_lab.core.records import Page
from docmcp_lab.core.text.markdown import EXPLICIT_ANCHOR
from docmcp_lab.sources.html import HtmlDocument, convert_html_pages

DOCS = Path("/usr/share/doc")
MIN_WORD_SURVIVAL = 0.995
MIN_SPEEDUP = 5


@dataclass(frozen=True)
class Manual:
    """`content` selects the main content, and `controls` the navigation and buttons inside it."""

    directory: Path
    content: str
    controls: str


MANUALS = {
    "sphinx": Manual(
        DOCS / "python-django-doc/html", "#yui-main", ".headerlink, .viewcode-link, .viewcode-back"
    ),
    "docbook": Manual(DOCS / "postgresql-doc-15/html", "body", ".navheader, .navfooter, .toc"),
    "doxygen": Manual(DOCS / "libjsoncpp-doc", ".headertitle, .contents", ".lineno, .permalink, .levels"),
    "javadoc": Manual(DOCS / "libcommons-lang3-java/api", "main", ".table-tabs, .source-line-no"),
    "rustdoc": Manual(
        DOCS / "rust-doc/html/std",
        "#main-content",
        ".srclink, #toggle-all-docs, #copy-path, .test-arrow, summary.hideme, .notable-traits",
    ),
    "texinfo": Manual(DOCS / "m4", "body", "div.header, .section-toc, .copiable-anchor"),
}

READ_RENDERED_PAGE = """({content, controls}) => {
    const select = (selector) => [...document.querySelectorAll(selector)];
    for (const details of select("details")) details.open = true;
    for (const control of select(controls)) control.remove();
    // innerText would join 2<sup>16</sup> to 216.
    for (const script of select(":is(sup, sub):not(pre *)")) { script.before("|"); script.after("|"); }
    const roots = select(content);
    const blocks = roots.flatMap((root) => [...root.querySelectorAll("pre, div.fragment")]);
    const getCode = (block) => block.matches("div")
        ? [...block.querySelectorAll(".line")].map((line) => line.textContent).join("\\n")
        : block.innerText;
    const hasBlocks = (block) => block.matches("pre:has(div, .where)");
    return {
        text: roots.map((root) => root.innerText).join("\\n"),
        code: blocks.filter((block) => block.checkVisibility())
            .map((block) => [getCode(block), hasBlocks(block)]),
    };
}"""


def sample_pages(manual: Manual, page_count: int, seed: int) -> list[HtmlDocument]:
    """A random sample, without generated indexes and redirect stubs, which are skipped on purpose."""
    paths = sorted(path for path in manual.directory.rglob("*.html") if not NOT_CONTENT.fullmatch(path.name))
    random.Random(seed).shuffle(paths)
    documents = []
    for path in paths:
        html = path.read_text("utf-8", errors="replace")
        if len(documents) < page_count and 'http-equiv="refresh"' not in html.lower():
            documents.append(HtmlDocument(path.relative_to(manual.directory).as_posix(), html))
        if len(documents) == page_count:
            break
    return documents


def render_pages(manual: Manual, documents: list[HtmlDocument]) -> list[dict]:
    """The visible text and code blocks of each document, with its style sheets and without its scripts."""
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        tab = browser.new_page(java_script_enabled=False, offline=True)
        selectors = {"content": manual.content, "controls": manual.controls}
        rendered_pages = []
        for document in documents:
            tab.goto((manual.directory / document.path).as_uri())
            rendered_pages.append(tab.evaluate(READ_RENDERED_PAGE, selectors))
        return rendered_pages


def count_words(text: str) -> Counter[str]:
    return Counter(re.findall(r"[^\W_]+", text.casefold()))


def parse_stored_page(page: Page) -> tuple[str, list[str]]:
    """The text of the page without link targets and anchors, and its code blocks."""
    texts, code_blocks = [], []
    for token in MARKDOWN_PARSER.parse(page.markdown):
        if token.type == "fence":
            code_blocks.append(token.content)
        parts = (
            "\n" if child.type.endswith("break") else child.content for child in token.children or [token]
        )
        texts.append(EXPLICIT_ANCHOR.sub("", "".join(parts)).replace("<br>", "\n"))
    return "\n".join(texts), code_blocks


def find_broken_code(
    rendered_blocks: list[tuple[str, bool]], stored_blocks: list[str]
) -> tuple[int, list[str]]:
    """The number of rendered blocks, and those that are not stored character for character.

    innerText adds blank lines around a block element inside `<pre>`, so blank lines are ignored there.
    """
    stored = Counter(map(normalize_code, stored_blocks))
    stored_compact = {re.sub(r"\n+", "\n", code) for code in stored}
    expected = [(normalize_code(code), has_blocks) for code, has_blocks in rendered_blocks if code.strip()]
    broken = list((Counter(code for code, has_blocks in expected if not has_blocks) - stored).elements())
    compact = (re.sub(r"\n+", "\n", code) for code, has_blocks in expected if has_blocks)
    return len(expected), broken + [code for code in compact if code not in stored_compact]


def compare_pages(
    documents: list[HtmlDocument], rendered_pages: list[dict], listed_count: int
) -> Counter[str]:
    """The totals of a manual. Prints the `listed_count` pages that lose, and that invent, the most words."""
    totals: Counter[str] = Counter()
    differences = {"lost": [], "invented": []}
    for result, rendered in zip(convert_html_pages(documents), rendered_pages, strict=True):
        text, code_blocks = parse_stored_page(result) if isinstance(result, Page) else ("", [])
        visible_words, stored_words = count_words(rendered["text"]), count_words(text)
        expected_code, broken_code = find_broken_code(rendered["code"], code_blocks)
        totals.update(words=visible_words.total(), code=expected_code, broken=len(broken_code))
        for kind, words in (
            ("lost", visible_words - stored_words),
            ("invented", stored_words - visible_words),
        ):
            totals[kind] += words.total()
            differences[kind].append((words.total(), result.path, words.most_common(10)))
        for code in broken_code:
            print(f"    {result.path}: broken code {code[:100]!r}")
    for kind, pages in differences.items():
        for word_count, path, words in sorted(pages, reverse=True)[:listed_count]:
            if word_count:
                print(f"    {path}: {kind} {word_count}:", *(f"{word}×{count}" for word, count in words))
    return totals


def measure_cpu_seconds(documents: list[HtmlDocument]) -> tuple[float, float]:
    """Our CPU time, with learning the template, and trafilatura's for its default Markdown output."""
    import trafilatura

    trafilatura.extract(documents[0].html)  # Its first call loads stop lists.
    start = time.process_time()
    list(convert_html_pages(documents))
    middle = time.process_time()
    for document in documents:
        trafilatura.extract(document.html, output_format="markdown")
    return middle - start, time.process_time() - middle


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("manuals", nargs="*", default=list(MANUALS), help=", ".join(MANUALS))
    parser.add_argument("--pages", type=int, default=150, help="pages sampled from each manual")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--list", type=int, default=3, help="worst pages listed for each manual")
    options = parser.parse_args()
    missed, our_total, their_total = [], 0.0, 0.0
    for name in options.manuals:
        documents = sample_pages(MANUALS[name], options.pages, options.seed)
        totals = compare_pages(documents, render_pages(MANUALS[name], documents), options.list)
        survival = 1 - totals["lost"] / totals["words"]
        our_seconds, their_seconds = measure_cpu_seconds(documents)
        our_total, their_total = our_total + our_seconds, their_total + their_seconds
        print(
            f"{name}: {len(documents)} pages, {totals['words']:,} words, {survival:.2%} survive,"
            f" {totals['invented'] / totals['words']:.2%} added;"
            f" {totals['code'] - totals['broken']} of {totals['code']} code blocks intact;"
            f" {their_seconds / our_seconds:.1f} times trafilatura's speed"
        )
        if survival < MIN_WORD_SURVIVAL or totals["broken"]:
            missed.append(name)
    print(f"All: {their_total / our_total:.1f} times trafilatura's speed")
    if their_total < MIN_SPEEDUP * our_total:
        missed.append("speed")
    sys.exit(f"Missed a target for {', '.join(missed)}." if missed else 0)


if __name__ == "__main__":
    main()
