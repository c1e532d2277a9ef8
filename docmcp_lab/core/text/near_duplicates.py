"""Finds texts that are nearly the same, by bottom-k sketches of word shingles (Broder 1997)."""

import heapq
import re
import zlib
from collections import defaultdict
from collections.abc import Sequence

MIN_SIMILARITY = 0.85

WORD = re.compile(r"[\u3040-\u9fff]|\w+")
_SHINGLE_WORDS = 4
_SKETCH_SIZE = 128
_BUCKETS_PER_TEXT = 6
_BUCKET_SIZE = 8


def compute_sketch(text: str) -> list[int]:
    """The smallest hashes of the shingles of `text`, ascending."""
    words = " ".join(WORD.findall(text.lower())).encode().split()
    shingles = zip(*(words[start:] for start in range(_SHINGLE_WORDS)), strict=False)
    return heapq.nsmallest(_SKETCH_SIZE, set(map(zlib.crc32, map(b" ".join, shingles))))


class NearDuplicates[Key]:
    """A text is compared only with the few that share one of its smallest hashes, so time stays linear."""

    def __init__(self) -> None:
        self._buckets: defaultdict[int, list[tuple[Key, Sequence[int]]]] = defaultdict(list)

    def add(self, key: Key, sketch: Sequence[int]) -> tuple[Key, float] | None:
        """The earlier text that the text of `sketch` repeats, and how similar the two are."""
        if len(sketch) < _BUCKETS_PER_TEXT:
            return None
        buckets = [self._buckets[value] for value in sketch[:_BUCKETS_PER_TEXT]]
        hashes = set(sketch)
        for other_key, other_sketch in dict(candidate for bucket in buckets for candidate in bucket).items():
            shared = hashes.intersection(other_sketch)
            # The sample is at least as long as `sketch`, so this bounds the similarity without a sort.
            if len(shared) < MIN_SIMILARITY * len(sketch):
                continue
            sample = sorted(hashes.union(other_sketch))[:_SKETCH_SIZE]
            if (similarity := len(shared.intersection(sample)) / len(sample)) >= MIN_SIMILARITY:
                return other_key, similarity
        for bucket in buckets:
            if len(bucket) < _BUCKET_SIZE:
                bucket.append((key, sketch))
        return None
