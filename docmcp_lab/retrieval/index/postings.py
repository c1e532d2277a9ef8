"""Builds a segment's keyword indexes: each chunk's terms, and how often each term or pair is in each unit."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from itertools import batched, chain, pairwise

import numpy as np

from docmcp_lab.core.progress import track_progress
from docmcp_lab.core.storage.arrays import (
    Array,
    Arrays,
    Strings,
    compute_offsets,
    expand_ranges,
    pack_strings,
)
from docmcp_lab.retrieval.index.chunks import ChunkedSegment
from docmcp_lab.retrieval.index.corpus import derived
from docmcp_lab.retrieval.text.tokenizer import Tokenizer, fold_word, split_words

PART, WHOLE, STOP_WORD = range(3)
TEXT_BATCH_SIZE = 2000
# Term sequences store the low bits of each key, which are enough to tell apart the terms of a few chunks.
SEQUENCE_DTYPE = np.dtype("<u4")


def hash_terms(terms: Iterable[str]) -> Array:
    """64-bit hashes, which let a server look terms up without loading a vocabulary."""
    hashes = b"".join(hashlib.blake2b(term.encode(), digest_size=8).digest() for term in terms)
    return np.frombuffer(hashes, "<u8")


def hash_pairs(keys: Array) -> Array:
    """The keys of each term with the one after it."""
    pairs: Array = keys[:-1] * np.uint64(0x9E3779B97F4A7C15) + keys[1:]
    return pairs


@derived
def load_token_stream(segment: ChunkedSegment, language: str, *, titles: bool) -> Iterator[Arrays]:
    """The words of each chunk, or of each page's title and path, as ids, and each word's terms."""
    if titles:
        texts: Iterable[str] = map(_get_title_text, segment.segment.ids, segment.segment.titles, strict=True)
    else:
        texts = track_progress(
            _iterate_chunk_texts(segment), "Tokenizing", total=len(segment.chunks), unit="chunks"
        )
    word_ids: dict[str, int] = {}
    for batch in batched(map(split_words, texts), TEXT_BATCH_SIZE):
        words = list(chain.from_iterable(batch))
        for word in dict.fromkeys(words):
            word_ids.setdefault(word, len(word_ids))
        yield {
            "words": np.fromiter(map(word_ids.__getitem__, words), np.int32, len(words)),
            "words_per_text": np.fromiter(map(len, batch), np.int32),
        }
    word_terms = list(map(Tokenizer(language).get_terms, word_ids))
    yield pack_strings(vocabulary=word_ids) | {
        "keys": hash_terms(term for terms in word_terms for group in terms for term in group),
        "kinds": np.array([kind for terms in word_terms for kind in range(3) for _ in terms[kind]], np.int8),
        "terms_per_word": np.array([sum(map(len, terms)) for terms in word_terms], np.int32),
    }


@derived
def load_postings(segment: ChunkedSegment, language: str, *, over: str, pairs: bool) -> Iterator[Arrays]:
    """For each of the sorted `keys`, a run of `units` that hold it with their `counts`."""
    from docmcp_lab.retrieval.index.building.inversion import build_inverted_index

    stream = load_token_stream(segment, language, titles=over == "titles")
    unit_count = len(segment.chunks if over == "chunks" else segment.pages)
    unit_of_text = segment.page_of_chunk if over == "pages" else np.arange(unit_count)
    lengths = np.zeros(unit_count, np.int32)

    def iterate_blocks() -> Iterator[tuple[Array, Array]]:
        block_starts = np.unique(unit_of_text.searchsorted(unit_of_text[::TEXT_BATCH_SIZE]))
        for keys, kinds, texts in _iterate_occurrences(stream, [*block_starts, len(unit_of_text)]):
            units, is_part = unit_of_text[texts], kinds == PART
            np.add.at(lengths, units[is_part], np.int32(1))
            if pairs:
                same_text = np.diff(texts[is_part]) == 0
                keys, units = hash_pairs(keys[is_part])[same_text], units[is_part][1:][same_text]
            yield keys, units

    yield from build_inverted_index(iterate_blocks(), segment.directory)
    yield {"lengths": lengths}


@derived
def load_term_sequences(segment: ChunkedSegment, language: str) -> Iterator[Arrays]:
    """Each chunk's `terms` in reading order, without stop words, as indexes into `keys`."""
    stream = load_token_stream(segment, language, titles=False)
    keys, term_ids = np.unique(stream["keys"].astype(SEQUENCE_DTYPE), return_inverse=True)
    yield {"keys": keys}
    bounds = [*range(0, len(segment.chunks), TEXT_BATCH_SIZE), len(segment.chunks)]
    blocks = _iterate_occurrences({**stream, "keys": term_ids.astype(np.min_scalar_type(len(keys)))}, bounds)
    for (first, end), (terms, kinds, texts) in zip(pairwise(bounds), blocks, strict=True):
        keep_mask = kinds != STOP_WORD
        sizes = np.bincount(texts[keep_mask] - first, minlength=end - first)
        yield {"terms": terms[keep_mask], "sizes": sizes.astype(np.int32)}


@derived
def load_spellings(segment: ChunkedSegment, language: str) -> Iterator[Arrays]:
    """The folded alphabetic words of the chunks, with each one's id in the token stream and its count."""
    stream = load_token_stream(segment, language, titles=False)
    spellings = {
        index: fold_word(word) for index, word in enumerate(Strings(stream, "vocabulary")) if word.isalpha()
    }
    word_ids = np.array(list(spellings), np.int32)
    counts = np.zeros(len(stream["terms_per_word"]), np.int32)
    np.add.at(counts, stream["words"], np.int32(1))
    yield pack_strings(spellings=[" ".join(spellings.values())]) | {
        "word_ids": word_ids,
        "counts": counts[word_ids],
    }


def _iterate_chunk_texts(segment: ChunkedSegment) -> Iterator[str]:
    """A page's keywords, which its first chunk holds, count twice, so they outweigh a passing mention."""
    for row, chunk in enumerate(segment.chunks):
        is_first_chunk = row == segment.first_chunk.item(chunk.page)
        yield "\n".join((chunk.text, *segment.pages[chunk.page].keywords)) if is_first_chunk else chunk.text


def _get_title_text(page_id: str, title: str) -> str:
    path = page_id.partition("/")[2]
    stem = path.removesuffix(".html").removesuffix(".md").removesuffix(".rst")
    return title if path == title else f"{title} {stem}"


def _iterate_occurrences(stream: Arrays, bounds: Sequence[int]) -> Iterator[tuple[Array, Array, Array]]:
    """Every term's key in reading order with its kind and text, for the texts from each bound to the next."""
    text_starts = compute_offsets(stream["words_per_text"])
    word_starts = compute_offsets(stream["terms_per_word"])
    for first, end in pairwise(bounds):
        word_ids = stream["words"][text_starts[first] : text_starts[end]]
        term_counts = stream["terms_per_word"][word_ids]
        positions = expand_ranges(word_starts[word_ids], term_counts)
        text_of_word = np.repeat(np.arange(first, end), stream["words_per_text"][first:end])
        yield stream["keys"][positions], stream["kinds"][positions], np.repeat(text_of_word, term_counts)
