"""A segment: an immutable, memory-mapped copy of some pages of one set, and the indexes built from them."""

import json
import zlib
from pathlib import Path

from docmcp_lab.core.records import Page, convert_lists_to_tuples
from docmcp_lab.core.storage.arrays import (
    ArrayCache,
    Strings,
    open_arrays,
)
from docmcp_lab.retrieval.index.row_map import Rows

# The stored form of a chunk: its anchor and headings are one string, and its body has no zlib header.
LABEL_SEPARATOR = "\0"
RAW_DEFLATE = -zlib.MAX_WBITS


class Segment:
    """Rows are in order of page id. `keys` identify the pages' contents, and `size` is their total size."""

    def __init__(self, directory: Path) -> None:
        self.indexes = ArrayCache(directory)
        self.name = directory.name
        self.pages_directory = directory / "pages"
        arrays = open_arrays(self.pages_directory)
        self.ids, self.titles, self.urls, self.languages, self.markdown, self._details = (
            Strings(arrays, name) for name in ("id", "title", "url", "language", "markdown", "details")
        )
        self.keys, self.deprioritized = arrays["keys"], arrays["deprioritized"]
        self.size = int(arrays["size"][0])
        self.set_name = self.ids[0].partition("/")[0]

    @property
    def pages(self) -> Rows[Page]:
        return Rows(len(self.keys), self._get_page)

    def _get_page(self, row: int) -> Page:
        path = self.ids[row].partition("/")[2]
        details = convert_lists_to_tuples(json.loads(self._details[row]))
        return Page(path, self.titles[row], self.markdown[row], self.urls[row], self.set_name, **details)
