"""Limits on input size and nesting, and readers that enforce them."""

import json
from pathlib import Path
from typing import Any

from docmcp_lab.core.errors import SourceError
from docmcp_lab.core.text.decoding import decode_text

MAX_FILE_BYTES = 100_000_000
MAX_PAGE_CHARACTERS = 10_000_000
MAX_PAGE_LINES = 200_000
# HTML or XML tags, table cells or JSON containers. A parsed element takes 100 times its source size.
MAX_ELEMENTS = 2_000_000
MAX_FRONT_MATTER_CHARACTERS = 65_536
MAX_NESTING = 100


class UnreadableFileError(SourceError):
    """One file cannot be read. The message is the cause, and is displayed after the file's name."""


class BinaryFileError(UnreadableFileError):
    """The file is binary."""


def read_bytes(file: Path) -> bytes:
    try:
        if file.stat().st_size > MAX_FILE_BYTES:
            raise UnreadableFileError(f"it is over the limit of {MAX_FILE_BYTES // 10**6} MB; split it")
        return file.read_bytes()
    except OSError as error:
        raise UnreadableFileError(f"it cannot be opened ({error.strerror})") from error


def read_text(file: Path) -> str:
    return decode_file(read_bytes(file))


def decode_file(data: bytes) -> str:
    if (text := decode_text(data)) is None:
        raise BinaryFileError("it is binary, not text")
    return text


def check_page_size(text: str) -> None:
    if len(text) > MAX_PAGE_CHARACTERS:
        raise UnreadableFileError(
            f"it is over the limit of {MAX_PAGE_CHARACTERS:,} characters for a page; split it"
        )
    if max(text.count("\n"), text.count("\r")) > MAX_PAGE_LINES:
        raise UnreadableFileError(f"it is over the limit of {MAX_PAGE_LINES:,} lines for a page; split it")


def check_elements(count: int, kind: str) -> None:
    if count > MAX_ELEMENTS:
        raise UnreadableFileError(f"it is over the limit of {MAX_ELEMENTS:,} {kind}; split it")


def check_nesting(depth: int) -> None:
    if depth > MAX_NESTING:
        raise UnreadableFileError(f"it is nested more than {MAX_NESTING} levels deep")


def parse_json(text: str) -> Any:
    check_elements(text.count("[") + text.count("{"), "brackets")
    try:
        data = json.loads(text)
    except RecursionError:
        raise UnreadableFileError(f"it is nested more than {MAX_NESTING} levels deep") from None
    except ValueError as error:
        raise UnreadableFileError(f"it is not valid JSON ({error})") from error
    nodes, depth = [data], 0
    while nodes := [node for node in nodes if isinstance(node, list | dict)]:
        check_nesting(depth := depth + 1)
        nodes = [child for node in nodes for child in (node.values() if isinstance(node, dict) else node)]
    return data
