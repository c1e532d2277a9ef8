"""Builds the index of `definitions`: the names in titles, headings and listed terms."""

import re
from collections.abc import Iterator
from itertools import batched

import numpy as np

from docmcp_lab.core.storage.arrays import Arrays
from docmcp_lab.retrieval.index.chunks import Chunk, ChunkedSegment
from docmcp_lab.retrieval.index.postings import hash_terms
from docmcp_lab.retrieval.text.language import ENGLISH_STOP_WORDS
from docmcp_lab.retrieval.text.tokenizer import (
    fold_name,
    list_qualified_names,
    split_phrase,
)

_TITLE_WEIGHT, _HEADING_WEIGHT, _TERM_WEIGHT = 2.0, 1.0, 0.4
_OTHER_CASE_WEIGHT = 0.6
_DEFINED_TERM = re.compile(
    r"^[ ]*(?:```|~~~).*?^[ ]*(?:```|~~~)"  # code only uses names
    r"|(?:\A|\n\n|^[ ]*(?:[-*+]|\|)[ ]+)"  # a paragraph, item or row that opens with a name set apart
    r"(?P<term>(?:[`*]+[^`*\n]{1,80}[`*]+(?:,[ ])?)+|[\w.-]{1,80}[ ]?(?=[:|=]|$))",
    re.DOTALL | re.MULTILINE,
)
_HEADING_PREFIX = re.compile(r"^(?:(?:\w\.)?(?:\d+\.)+\s+)?(?:The\s)?")


def _extract_names(chunk: Chunk, *, is_first_chunk: bool) -> Iterator[tuple[str, float]]:
    labels = [(chunk.title, _TITLE_WEIGHT)] if is_first_chunk else []
    labels += [(heading, _HEADING_WEIGHT) for heading in chunk.headings[-1:]]
    labels += [
        (match["term"], _TERM_WEIGHT) for match in _DEFINED_TERM.finditer(chunk.markdown) if match["term"]
    ]
    for label, strength in labels:
        # The parameters of a signature are not what it defines.
        words = split_phrase(re.split(r"(?<=\w)[(=]", _HEADING_PREFIX.sub("", label))[0])
        for position, word in enumerate(words, 1):
            # "The for statement" defines `for`, and "Support for hints" does not.
            if position > 1 and word.lower() in ENGLISH_STOP_WORDS:
                continue
            weight = strength / (position * len(words)) ** 0.5
            for name in list_qualified_names(word):
                yield f"={name}", weight
                yield fold_name(name), weight * _OTHER_CASE_WEIGHT


def build_name_index(segment: ChunkedSegment) -> Iterator[Arrays]:
    """An inverted index of names, whose `counts` are their strengths."""
    parts, row_dtype = [], np.min_scalar_type(len(segment.chunks))
    for batch in batched(enumerate(segment.chunks), 2000):
        entries = [
            (name, row, strength)
            for row, chunk in batch
            for name, strength in _extract_names(chunk, is_first_chunk=row == segment.first_chunk[chunk.page])
        ]
        names, rows, strengths = zip(*entries, strict=True) if entries else ((), (), ())
        parts.append((hash_terms(names), np.array(rows, row_dtype), np.array(strengths, np.float32)))
    keys, units, counts = map(np.concatenate, zip(*parts, strict=True))
    order = np.argsort(keys, kind="stable")
    distinct_keys, starts = np.unique(keys[order], return_index=True)
    starts = np.append(starts, len(keys)).astype(np.uint32)
    yield {"keys": distinct_keys, "starts": starts, "units": units[order], "counts": counts[order]}
