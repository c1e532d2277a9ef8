"""Reads the files that a page includes, within the limits for one page."""

from collections.abc import Callable

from docmcp_lab.sources.limits import MAX_PAGE_CHARACTERS, UnreadableFileError

MAX_INCLUDES = 1000

# Returns the text of a file, or None if it is missing, excluded or outside the source. The path is relative
# to the page's directory or, if it starts with "/", to the source's.
ReadInclude = Callable[[str], str | None]


def limit_includes(read_include: ReadInclude | None) -> ReadInclude:
    """Wrap `read_include` so that it raises once the page has included too much. None includes nothing."""
    file_count = character_count = 0

    def read_within_limits(path: str) -> str | None:
        nonlocal file_count, character_count
        text = read_include(path) if read_include else None
        file_count += text is not None
        character_count += len(text or "")
        if file_count > MAX_INCLUDES or character_count > MAX_PAGE_CHARACTERS:
            raise UnreadableFileError(
                f"it includes over {MAX_INCLUDES:,} files or {MAX_PAGE_CHARACTERS:,} characters"
            )
        return text

    return read_within_limits
