"""Converts a PDF to Markdown whose headings have the anchors `page=N`."""

import math
import re
import threading
import zlib
from collections.abc import Iterator
from contextlib import closing
from itertools import islice
from typing import Any
from urllib.parse import quote

import pypdfium2

from docmcp_lab.sources.conversion.document import Document
from docmcp_lab.sources.documents.pages import build_pages
from docmcp_lab.sources.documents.pdf.blocks import BlockWriter
from docmcp_lab.sources.documents.pdf.headings import Heading, OutlineEntry, find_headings
from docmcp_lab.sources.documents.pdf.lines import Font, Line, LineExtractor, get_body_size
from docmcp_lab.sources.documents.pdf.margins import find_pagination_lines
from docmcp_lab.sources.limits import MAX_ELEMENTS, UnreadableFileError, check_elements
from docmcp_lab.sources.source import SourceContent

MAX_PDF_PAGES = 5000
MAX_STREAM_BYTES = 30_000_000
MAX_EXPANDED_BYTES = 500_000_000
MAX_OUTLINE_ENTRIES = 50_000

_DEFLATED_STREAM = re.compile(rb"stream\r?\n(?=[\x08\x18\x28\x38\x48\x58\x68\x78])")
# The index of the top coordinate in a destination's parameters, by view mode: XYZ, FitH, FitR and FitBH.
_TOP_INDEXES = {1: 1, 3: 0, 5: 3, 7: 0}
_PLACEHOLDER_TITLE = re.compile(
    r"^\W*(?:untitled|unspecified|anonymous|$)|\.(?:docx?|odt|dvi|tex|ps|pdf|html?|indd)$", re.IGNORECASE
)
# PDFium is not thread-safe.
_PDFIUM_LOCK = threading.Lock()


def convert_pdf_file(document: Document) -> SourceContent:
    title, markdown = convert_pdf(document.data)
    if _PLACEHOLDER_TITLE.search(title):
        title = ""
    return build_pages(
        document, markdown, title=title, url=document.url or quote(document.path, errors="replace")
    )


def convert_pdf(data: bytes) -> tuple[str, str]:
    """Return the title in the PDF's metadata, and its text as Markdown."""
    _check_expanded_size(data)
    try:
        with _PDFIUM_LOCK, closing(pypdfium2.PdfDocument(data)) as pdf:
            pages, scanned_count = _extract_pages(pdf)
            title, outline = pdf.get_metadata_value("Title"), list(_iterate_outline(pdf))
    except pypdfium2.PdfiumError as error:
        if error.err_code in (pypdfium2.raw.FPDF_ERR_PASSWORD, pypdfium2.raw.FPDF_ERR_SECURITY):
            raise UnreadableFileError("it is an encrypted PDF; save a copy without a password") from None
        raise UnreadableFileError("it is damaged or not a PDF") from None
    lines = [line for page in pages for line in page]
    if lines:
        body_size = get_body_size(lines)
        pagination_lines = find_pagination_lines(pages, body_size)
        lines = [line for line in lines if line not in pagination_lines]
    if scanned_count > len(pages) / 2:
        raise UnreadableFileError(
            f"it is a scanned PDF: {scanned_count} of its {len(pages)} pages are images without text; "
            "add a text layer with an OCR tool"
        )
    return title, "\n\n".join(_write_markdown(lines, outline, body_size)) + "\n" if lines else ""


def _write_markdown(lines: list[Line], outline: list[OutlineEntry], body_size: float) -> Iterator[str]:
    writer, position = BlockWriter(lines, body_size), 0
    headings_by_index = find_headings(lines, outline, body_size) or _number_pages(lines)
    for index, headings in sorted(headings_by_index.items()):
        yield from writer.write_blocks(lines[position:index])
        for heading in headings:
            yield f"{'#' * min(heading.level, 6)} {heading.title} {{#page={lines[index].page_number}}}"
            position = max(position, index + heading.line_count)
    yield from writer.write_blocks(lines[position:])


def _number_pages(lines: list[Line]) -> dict[int, list[Heading]]:
    """A PDF of several pages without headings gets one for each page, so that hits can link to it."""
    first_indexes = {line.page_number: index for index, line in reversed(list(enumerate(lines)))}
    headings = {index: [Heading(2, f"Page {number}", 0)] for number, index in first_indexes.items()}
    return headings if len(headings) > 1 else {}


def _extract_pages(pdf: Any) -> tuple[list[list[Line]], int]:
    """Return each page's lines, and the number of pages that have an image and at most a stamp of text."""
    if len(pdf) > MAX_PDF_PAGES:
        raise UnreadableFileError(f"it is over the limit of {MAX_PDF_PAGES:,} pages for a PDF; split it")
    fonts: dict[str, Font] = {}
    pages, scanned_count, word_count = [], 0, 0
    for number, page in enumerate(pdf, 1):
        with closing(page):
            pages.append(lines := LineExtractor(page.get_textpage(), fonts).extract_lines(number))
            scanned_count += len(lines) <= 1 and _has_full_page_image(page)
        word_count += sum(len(line.words) for line in lines)
        check_elements(word_count, "words")
    return pages, scanned_count


def _has_full_page_image(page: Any) -> bool:
    images = islice(page.get_objects([pypdfium2.raw.FPDF_PAGEOBJ_IMAGE]), MAX_ELEMENTS)
    bounds = (image.get_bounds() for image in images)
    image_area = sum((right - left) * (top - bottom) for left, bottom, right, top in bounds)
    return bool(
        image_area > math.prod(page.get_size()) / 2 or (image_area and not page.get_textpage().count_chars())
    )


def _iterate_outline(pdf: Any) -> Iterator[OutlineEntry]:
    for bookmark in islice(pdf.get_toc(), MAX_OUTLINE_ENTRIES):
        destination = bookmark.get_dest()
        if destination and (page_index := destination.get_index()) is not None:
            mode, parameters = destination.get_view()
            top = parameters[_TOP_INDEXES[mode]] if _TOP_INDEXES.get(mode, 4) < len(parameters) else 0
            title = " ".join(bookmark.get_title().split())
            yield OutlineEntry(bookmark.level + 1, title, page_index + 1, top or math.inf)


def _check_expanded_size(data: bytes) -> None:
    """PDFium inflates a stream without a limit. It never inflates images to extract text."""
    total_size, view = 0, memoryview(data)
    end = 0
    while (match := _DEFLATED_STREAM.search(data, end)) and (end := data.find(b"endstream", match.end())) > 0:
        dictionary = data[max(match.start() - 500, 0) : match.start()].rpartition(b" obj")[2]
        if re.search(rb"/Subtype\s*/Image|/EmbeddedFile", dictionary):
            continue
        content: bytes | memoryview = view[match.end() : end]
        for _ in range(max(dictionary.count(b"/Fl"), 1)):
            try:
                content = zlib.decompressobj().decompress(content, MAX_STREAM_BYTES + 1)
            except zlib.error:
                break
            total_size += len(content)
            if len(content) > MAX_STREAM_BYTES or total_size > MAX_EXPANDED_BYTES:
                raise UnreadableFileError(
                    f"it expands past the limit of {MAX_STREAM_BYTES // 10**6} MB for a PDF stream, "
                    f"or {MAX_EXPANDED_BYTES // 10**6} MB in all"
                )
