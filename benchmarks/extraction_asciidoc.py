"""Compare the AsciiDoc reader with Asciidoctor's HTML, on a sample of the sources of Git's manual.

apt-get install asciidoctor git-doc
python benchmarks/extraction_asciidoc.py [--pages 40] [--seed 0]
"""

import argparse
import random
import re
import subprocess
import tempfile
from collections import Counter
from pathlib import Path

import lxml.html
from extraction_visible_text import count_words, parse_stored_page

from docmcp_lab.core.records import Page
from docmcp_lab.core.text.markdown import parse_headings
from docmcp_lab.sources.formats.asciidoc import convert_asciidoc

DIRECTORY = Path("/usr/share/doc/git-doc")


def read_include(target: str) -> str | None:
    path = DIRECTORY / target.lstrip("/")
    return path.read_text("utf-8") if path.is_file() else None


def normalize_code(code: str) -> str:
    """Ignore indentation, which Asciidoctor counts in characters, and the notation of callouts."""
    return "\n".join(line.strip() for line in re.sub(r"<(\d+)>", r"(\1)", code).strip().splitlines())


def extract_expected(html_path: Path) -> dict[str, Counter[str]]:
    root = lxml.html.fragment_fromstring(html_path.read_text("utf-8"), create_parent="div")
    # Git's own build generates some included files, which the package lacks.
    for message in root.xpath(".//p[starts-with(., 'Unresolved directive')]"):
        message.drop_tree()
    # A verse block is prose, in which Asciidoctor replaces "..." and "--" with typographic characters.
    code_blocks = root.xpath(".//pre[not(parent::*[contains(@class, 'verseblock')])]")
    headings = root.iter("h1", "h2", "h3", "h4", "h5", "h6")
    return {
        "headings": Counter(" ".join(count_words(heading.text_content())) for heading in headings),
        "code blocks": Counter(normalize_code(pre.text_content()) for pre in code_blocks),
        "words": count_words(root.text_content()),
    }


def extract_actual(source_path: Path) -> dict[str, Counter[str]]:
    markdown = convert_asciidoc(
        source_path.read_text("utf-8"), path=source_path.name, include=read_include
    ).markdown
    text, code_blocks = parse_stored_page(Page(source_path.name, "", markdown))
    return {
        "headings": Counter(" ".join(count_words(heading.title)) for heading in parse_headings(markdown)),
        "code blocks": Counter(map(normalize_code, code_blocks)),
        "words": count_words(text),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--pages", type=int, default=40)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    paths = random.Random(options.seed).sample(sorted(DIRECTORY.glob("git*.txt")), options.pages)
    totals, misses = Counter(), Counter()
    with tempfile.TemporaryDirectory() as output_directory:
        # Two-line titles switch Asciidoctor to its legacy syntax unless compat-mode is unset.
        command = ["asciidoctor", "-q", "-s", "-a", "showtitle", "-a", "compat-mode!", "-D", output_directory]
        subprocess.run([*command, *paths], check=True)
        for path in paths:
            actual = extract_actual(path)
            for kind, expected in extract_expected(Path(output_directory, f"{path.stem}.html")).items():
                missing = expected - actual[kind]
                totals[kind] += expected.total()
                misses[kind] += missing.total()
                if missing:
                    print(f"    {path.name}: missing {kind} {str(list(missing))[:150]}")
    for kind, total in totals.items():
        print(f"{kind}: {total - misses[kind]:,} of {total:,} ({1 - misses[kind] / total:.2%})")


if __name__ == "__main__":
    main()
