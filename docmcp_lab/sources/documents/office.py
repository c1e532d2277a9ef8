"""Converts word processor files, presentations, spreadsheets and EPUB books."""

import io
import re
import zipfile
from contextlib import suppress

import anydoc

from docmcp_lab.sources.conversion.document import Document
from docmcp_lab.sources.documents.pages import build_pages
from docmcp_lab.sources.documents.word_code import mark_code_paragraphs
from docmcp_lab.sources.formats.writing import format_pipe_table
from docmcp_lab.sources.limits import MAX_PAGE_CHARACTERS, UnreadableFileError
from docmcp_lab.sources.source import SourceContent

MAX_EXPANDED_BYTES = 300_000_000
# Real documents expand 5 to 50 times. The ratio of a small archive is not checked.
MAX_EXPANSION_RATIO = 200
_SMALL_ARCHIVE_BYTES = 5_000_000

_ANCHOR = re.compile(r'<a id="[^"<>]*"></a>')
_TABLE = re.compile(r"(?:^\|.*\n?)+", re.MULTILINE)


def convert_office_file(document: Document) -> SourceContent:
    # Word and Excel keep the name of whoever has a file open in a sibling whose name starts like this.
    if document.path.rpartition("/")[2].startswith("~$"):
        return SourceContent()
    _check_expanded_size(document.data)
    data = document.data
    file_format = anydoc.format_from_bytes(data) or anydoc.format_from_path(document.path)
    try:
        markdown = anydoc.to_markdown_bytes(
            mark_code_paragraphs(data) if file_format == "docx" else data, file_format
        )
    except anydoc.EncryptedError:
        raise UnreadableFileError("it is encrypted; save a copy without a password") from None
    except anydoc.ResourceLimitError as error:
        raise UnreadableFileError(f"it is over a limit of size or nesting ({error}); split it") from None
    except anydoc.ConvertError as error:
        raise UnreadableFileError(f"it is damaged or not in the format of its suffix ({error})") from None
    if len(markdown) > MAX_PAGE_CHARACTERS:
        raise UnreadableFileError(
            f"its text is over the limit of {MAX_PAGE_CHARACTERS:,} characters; split it"
        )
    if file_format in ("xlsx", "ods"):
        markdown = _TABLE.sub(_format_worksheet, markdown)
    return build_pages(document, _ANCHOR.sub("", markdown))


def _check_expanded_size(data: bytes) -> None:
    with (
        suppress(zipfile.BadZipFile, ValueError, NotImplementedError),
        zipfile.ZipFile(io.BytesIO(data)) as archive,
    ):
        size = sum(member.file_size for member in archive.infolist())
        if size > min(MAX_EXPANDED_BYTES, max(MAX_EXPANSION_RATIO * len(data), _SMALL_ARCHIVE_BYTES)):
            raise UnreadableFileError(
                f"it expands to {size / 1e6:,.0f} MB, over the limit of {MAX_EXPANSION_RATIO} times its size "
                f"or {MAX_EXPANDED_BYTES // 10**6} MB"
            )


def _format_worksheet(table: re.Match[str]) -> str:
    """Drop empty rows and columns, and put title rows above the table, so that its header is the real one."""
    lines = [line for line in table[0].split("\n") if line.strip("|- ")]
    rows = [[cell.strip().replace("\\|", "|") for cell in re.split(r"(?<!\\)\|", line)] for line in lines]
    title_count = next((index for index, row in enumerate(rows) if sum(map(bool, row)) > 1), 0)
    columns = sorted({index for row in rows[title_count:] for index, cell in enumerate(row) if cell})
    titles = ["".join(row) for row in rows[:title_count]]
    body = [[row[index] for index in columns if index < len(row)] for row in rows[title_count:]]
    return "\n\n".join([*titles, format_pipe_table(body)]) + "\n"
