"""Crawl Debian's Python, PostgreSQL, Django and Git manuals on loopback, and check the result.

apt-get install python3.11-doc postgresql-doc-15 python-django-doc git-doc
python benchmarks/extraction.py [fidelity] [sync]
"""

import argparse
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

from extraction_checks import Findings, Manual, find_reachable_pages

from docmcp_lab import Lab
from docmcp_lab.core.page_names import get_page_names, normalize_page_name
from docmcp_lab.core.storage.files import write_atomically
from docmcp_lab.retrieval.models.runtimes.cpu import CompiledEncoder
from docmcp_lab.sources.source import make_source
from docmcp_lab.sources.web import read_website

DOCS = Path("/usr/share/doc")
SPHINX = ("Previous topic", "Next topic", "This Page", "Show Source", "Quick search", "Last update", "¶")
MANUALS = {
    "python": Manual(
        DOCS / "python3.11/html",
        "//div[@role='main']",
        (*SPHINX, "Report a Bug", "Please donate", "Table of Contents", "[next]", "[modules]"),
    ),
    "postgresql": Manual(
        DOCS / "postgresql-doc-15/html",
        "//body/*[not(@class='navheader' or @class='navfooter')]",
        ("[Prev]", "[Up]", "[Home]", "[Next]"),
    ),
    "django": Manual(
        DOCS / "python-django-doc/html",
        "//div[@id='yui-main']",
        (*SPHINX, "[Home]", "[Modules]", "[previous]", "[up]", "[next]", "3.2.25 documentation"),
    ),
    "git": Manual(DOCS / "git-doc", "//body/*[not(@id='footer')]", ("Last updated",)),
}


@contextmanager
def serve_directory(directory: Path) -> Iterator[str]:
    command = [
        sys.executable,
        "-u",
        "-m",
        "http.server",
        "0",
        "--bind",
        "127.0.0.1",
        "--directory",
        directory,
    ]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as server:
        try:
            yield re.search(r"http://[\d.:]+/", server.stdout.readline())[0]
        finally:
            server.terminate()


def measure_time(function: Callable, *arguments):
    start = time.perf_counter()
    result = function(*arguments)
    return result, time.perf_counter() - start


def measure_fidelity(options: argparse.Namespace) -> bool:
    print("manual      pages missing  code intact      words kept  navigation")
    passed = True
    for name, manual in MANUALS.items():
        with serve_directory(manual.directory) as url, tempfile.TemporaryDirectory() as workdir:
            pages = list(read_website(make_source(url), Path(workdir)).pages)
        for page in pages if options.keep else ():
            write_atomically(options.keep / name / f"{page.path}.md", page.markdown)
        markdown = {key: page.markdown for page in pages for key in get_page_names(page)}
        findings = Findings()
        for path in find_reachable_pages(manual.directory):
            for fault in findings.check(manual, path, markdown.get(normalize_page_name(url + path))):
                if options.verbose:
                    print("   ", fault)
        print(
            f"{name:11} {findings.pages:5} {findings.missing:7}"
            f"  {findings.intact:5}/{findings.code_blocks:<10}"
            f" {findings.words_kept / findings.words:10.3%} {findings.with_navigation:11}"
        )
        passed &= not findings.missing and not findings.with_navigation
        passed &= findings.intact >= 0.995 * findings.code_blocks
    return passed


def measure_sync(options: argparse.Namespace) -> bool:
    embedded = []

    def record_embedded_texts(encoder):
        def embed(self, texts, role, *arguments, **options):
            # Not the query with which a sync warms up the model.
            embedded.extend(texts if role == "document" else ())
            return original(self, texts, role, *arguments, **options)

        original = encoder.embed
        return patch.object(encoder, "embed", embed)

    with tempfile.TemporaryDirectory() as directory, record_embedded_texts(CompiledEncoder):
        site = shutil.copytree(
            MANUALS["git"].directory, Path(directory, "site"), ignore_dangling_symlinks=True
        )
        lab = Lab(Path(directory, "lab"), device="cpu")
        with serve_directory(site) as url:

            def run_step(label, function, *arguments):
                embedded.clear()
                _, seconds = measure_time(function, *arguments)
                print(f"{label:20} {seconds:7.2f} s {len(embedded):6} chunks embedded")
                return seconds, list(embedded)

            first, initial_texts = run_step("first add", lab.add, "git", url)
            unchanged, unchanged_texts = run_step("sync, no change", lab.sync)
            edited = site / "git-rebase.html"
            sentence = "Some quokkas rebase every day. "
            edited.write_text(edited.read_text("utf-8").replace("In case of conflict", sentence, 1), "utf-8")
            _, edited_texts = run_step("sync, one sentence", lab.sync)
    print(f"A sync with no change costs {unchanged / first:.1%} of the first add.")
    # An edit can move the next chunk boundary, which changes the next chunk too.
    only_new = not set(edited_texts) & set(initial_texts) and len(edited_texts) <= 2
    return (
        unchanged < 0.05 * first
        and not unchanged_texts
        and only_new
        and sentence.strip() in "".join(edited_texts)
    )


if __name__ == "__main__":
    parts = {"fidelity": measure_fidelity, "sync": measure_sync}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", default=list(parts), help=", ".join(parts))
    parser.add_argument("--verbose", action="store_true", help="list every fault")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="write the pages here, to read them")
    options = parser.parse_args()
    missed = [name for name in options.parts if not parts[name](options)]
    sys.exit(f"Missed the target for {', '.join(missed)}." if missed else 0)
