"""How well a PDF's headings and code blocks agree with its HTML edition.

python benchmarks/pdf.py MANUAL.pdf HTML_FILE... [--misses]

A heading agrees if its letters and digits are equal, apart from its number. A code block agrees if its text
is inside one fenced block, apart from white space and the style of quotation marks.
"""

import argparse
import gzip
import re
import time
import unicodedata
from collections import Counter
from pathlib import Path

from selectolax.lexbor import LexborHTMLParser

from docmcp_lab.core.text.markdown import parse_blocks
from docmcp_lab.sources.documents.pdf.reader import convert_pdf

NUMBER = re.compile(r"^(?:(?:Chapter|Appendix|Part) )?(?:\d+|[A-Z](?=\.)|(?<= )[A-Z])(?:\.\d+)*\.? ")
QUOTES = str.maketrans("‘’`“”−", "'''\"\"-")


def normalize_heading(title):
    title = NUMBER.sub("", " ".join(unicodedata.normalize("NFKC", title).split()))
    return "".join(filter(str.isalnum, title.casefold()))


def normalize_code(code):
    return "".join(unicodedata.normalize("NFKC", code).translate(QUOTES).split())


def print_agreement(label, count, misses, show_misses):
    print(f"{label}: {count - len(misses)} of {count} ({1 - len(misses) / count:.1%})")
    for miss in misses if show_misses else ():
        print(f"    {miss[:200]!r}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pdf", type=Path, help="it may be gzipped, as Debian ships manuals")
    parser.add_argument("html", type=Path, nargs="+")
    parser.add_argument("--misses", action="store_true", help="list what does not agree")
    arguments = parser.parse_args()
    data = arguments.pdf.read_bytes()
    started = time.process_time()
    _, markdown = convert_pdf(gzip.decompress(data) if arguments.pdf.suffix == ".gz" else data)
    print(f"Converted in {time.process_time() - started:.1f} CPU seconds")
    blocks = parse_blocks(markdown)
    titles = [block.title for block in blocks if block.kind == "heading"]
    fences = [normalize_code(markdown[block.start : block.end]) for block in blocks if block.kind == "fence"]

    trees = [LexborHTMLParser(path.read_bytes(), encoding=True) for path in arguments.html]
    expected_titles = [node.text() for tree in trees for node in tree.css("h1, h2, h3, h4, h5, h6")]
    expected_code = [text for tree in trees for node in tree.css("pre") if (text := node.text().strip())]
    for label, searched, candidates in (
        ("HTML headings in the PDF's Markdown", expected_titles, titles),
        ("Markdown headings in the HTML", titles, expected_titles),
    ):
        counts, misses = Counter(map(normalize_heading, candidates)), []
        for title in searched:
            counts[key := normalize_heading(title)] -= 1
            misses += [title] if counts[key] < 0 else []
        print_agreement(label, len(searched), misses, arguments.misses)
    all_fences = "\n".join(fences)
    misses = [code for code in expected_code if normalize_code(code) not in all_fences]
    print_agreement("Code blocks", len(expected_code), misses, arguments.misses)


if __name__ == "__main__":
    main()
