"""The expected content of a manual on disk, computed with lxml and markdown-it only."""

import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote, urljoin, urlsplit

import lxml.html
from markdown_it import MarkdownIt

MARKDOWN_PARSER = MarkdownIt("commonmark", {"html": False}).enable("table")
_BUTTONS = ".//*[contains(@class, 'viewcode-link') or @class='viewcode-back']"
NOT_CONTENT = re.compile(r"(genindex.*|py-modindex|bookindex|search)\.html")


@dataclass(frozen=True)
class Manual:
    directory: Path
    # An XPath to the content, and phrases that only the navigation around it holds.
    content: str
    navigation: tuple[str, ...]


@dataclass
class Findings:
    pages: int = 0
    missing: int = 0
    code_blocks: int = 0
    intact: int = 0
    words: int = 0
    words_kept: int = 0
    with_navigation: int = 0

    def check(self, manual: Manual, name: str, markdown: str | None) -> list[str]:
        """Count one page, and describe what is wrong with it."""
        self.pages += 1
        if markdown is None:
            self.missing += 1
            return [f"{name}: missing"]
        parts = _parse_html(manual.directory / name).xpath(manual.content)
        # Sphinx's "[source]" and "[docs]" buttons.
        for button in [node for part in parts for node in part.xpath(_BUTTONS)]:
            button.drop_tree()
        tokens = MARKDOWN_PARSER.parse(markdown)
        expected_blocks = Counter(
            normalize_code(pre.text_content()) for part in parts for pre in part.iter("pre")
        )
        del expected_blocks[""]
        broken = expected_blocks - Counter(
            normalize_code(token.content) for token in tokens if token.type == "fence"
        )
        self.code_blocks += expected_blocks.total()
        self.intact += expected_blocks.total() - broken.total()

        # Lists of contents are navigation, at any position.
        for toc in [toc for part in parts for toc in part.xpath(".//nav | .//div[@class='toc']")]:
            toc.drop_tree()
        original = " ".join(text for part in parts for text in part.xpath(".//text()[not(ancestor::script)]"))
        words = Counter(re.findall(r"[^\W_]{4,}", original))
        markdown_text = re.sub(r"\]\([^)]*\)", " ", markdown)
        lost = {word: count for word, count in words.items() if word not in markdown_text}
        self.words += words.total()
        self.words_kept += words.total() - sum(lost.values())

        prose = " ".join("".join(part.text_content() for part in parts).split())
        leaked = [text for text in manual.navigation if markdown.count(text) > prose.count(text.strip("[]"))]
        self.with_navigation += bool(leaked)
        faults = {"broken code": list(broken), "lost words": list(lost), "navigation": leaked}
        return [f"{name}: {kind} {str(values)[:200]}" for kind, values in faults.items() if values]


def find_reachable_pages(directory: Path) -> list[str]:
    """The HTML files that links lead to from index.html, except generated indexes and the search form."""
    paths = ["index.html"]
    seen = set(paths)
    for name in paths:
        for href in _parse_html(directory / name).xpath("//a/@href"):
            target = urlsplit(urljoin(f"http://site/{name}", href))
            path = re.sub(r"(^|/)$", r"\1index.html", unquote(target.path)[1:])
            is_page = target.netloc == "site" and path.endswith(".html")
            if is_page and path not in seen and (directory / path).is_file():
                seen.add(path)
                paths.append(path)
    return [name for name in paths if not NOT_CONTENT.fullmatch(name)]


def _parse_html(file: Path) -> lxml.html.HtmlElement:
    return lxml.html.document_fromstring(file.read_bytes(), lxml.html.HTMLParser(encoding="utf-8"))


def normalize_code(text: str) -> str:
    """Remove whitespace that is invisible: at the ends of lines and of the block."""
    return "\n".join(line.rstrip() for line in text.replace("\xa0", " ").splitlines()).strip("\n")
