"""BEIR corpora: `corpus.jsonl`, with one `{"_id", "title", "text"}` object a line."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from docmcp_lab.core.errors import SourceError
from docmcp_lab.core.records import Page, Problem
from docmcp_lab.sources.formats.fences import normalize_newlines
from docmcp_lab.sources.formats.rst import convert_rst
from docmcp_lab.sources.formats.rst.labels import Labels, find_labels
from docmcp_lab.sources.limits import (
    MAX_FILE_BYTES,
    UnreadableFileError,
    check_page_size,
    parse_json,
    read_text,
)
from docmcp_lab.sources.local.files import SourceFiles
from docmcp_lab.sources.source import Source, SourceContent

CORPUS_FILE = "corpus.jsonl"


def read_sets(source: Source, files: SourceFiles) -> list[SourceContent]:
    root = files.roots[0]
    corpus = root if root.suffix.lower() == ".jsonl" else root / CORPUS_FILE
    if len(files.roots) > 1 or not corpus.is_file():
        return []
    content = SourceContent()
    content.pages = _read_pages(corpus, content.problems)
    return [content]


def _read_pages(corpus: Path, problems: list[Problem]) -> Iterator[Page]:
    label_targets: dict[str, tuple[str, str]] = {}
    labels = Labels(label_targets.get)
    first_lines: dict[str, tuple[int, int]] = {}
    rst_pages = []  # reStructuredText may refer to labels in later pages.
    for line_number, line in enumerate(_read_lines(corpus), start=1):
        if not line.strip():
            continue
        try:
            page = _parse_record(line)
        except UnreadableFileError as error:
            # The line's id is unknown, so any stored page may be the one that it held.
            problems.append(Problem("incomplete", f"{corpus.name}, line {line_number}", str(error)))
            continue
        for label, title in find_labels(page.markdown):
            label_targets.setdefault(label, (page.path, title))
        first_line, text_hash = first_lines.setdefault(page.path, (line_number, hash(page.markdown)))
        if text_hash != hash(page.markdown):
            reason = f"line {line_number} gives this id another text than line {first_line}, which was kept"
            problems.append(Problem("skipped", page.path, reason))
            continue
        if page.path.endswith(".rst"):
            rst_pages.append(page)
        else:
            yield page
    for page in rst_pages:
        try:
            yield replace(page, markdown=convert_rst(page.markdown, path=page.path, labels=labels))
        except UnreadableFileError as error:
            problems.append(Problem("failed", page.path, str(error)))


def _read_lines(corpus: Path) -> Iterator[str]:
    try:
        if corpus.stat().st_size <= MAX_FILE_BYTES:
            yield from normalize_newlines(read_text(corpus)).split("\n")
            return
        # A corpus too large to hold in memory is streamed, and must be UTF-8 as JSON Lines requires.
        with corpus.open(encoding="utf-8-sig") as file:
            yield from iter(lambda: file.readline(MAX_FILE_BYTES), "")
    except (UnreadableFileError, OSError, UnicodeDecodeError) as error:
        raise SourceError(f"Cannot read {corpus}: {error}. It should be JSON Lines in UTF-8.") from error


def _parse_record(line: str) -> Page:
    record = parse_json(line)
    if not isinstance(record, dict) or record.get("_id") in (None, "") or "text" not in record:
        raise UnreadableFileError('it is not an object with an "_id" and a "text"')
    path, text = str(record["_id"]), str(record["text"] or "")
    check_page_size(text)
    metadata = record.get("metadata")
    url = record.get("url") or (metadata.get("url") if isinstance(metadata, dict) else "")
    return Page(path, str(record.get("title") or ""), text, str(url or ""))
