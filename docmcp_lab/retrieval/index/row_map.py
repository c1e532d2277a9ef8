"""Maps the live pages or chunks of a snapshot, which are in order of id, to the rows of its segments."""

import operator
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Protocol, overload

import numpy as np

from docmcp_lab.core.storage.arrays import Array, compute_offsets

DELETED = -1


class _Column[T](Protocol):
    def __getitem__(self, row: int, /) -> T: ...


class Rows[T](Sequence[T]):
    """A read-only list whose items are created on demand."""

    def __init__(self, length: int, get_item: Callable[[int], T]) -> None:
        self._indexes = range(length)
        self._get_item = get_item

    def __len__(self) -> int:
        return len(self._indexes)

    def __iter__(self) -> Iterator[T]:
        return map(self._get_item, self._indexes)

    @overload
    def __getitem__(self, index: int) -> T: ...
    @overload
    def __getitem__(self, index: slice) -> list[T]: ...
    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return list(map(self._get_item, self._indexes[index]))
        return self._get_item(self._indexes[operator.index(index)])


class RowMap:
    """An item's *index* counts live items. Its *position* counts the rows of all segments, concatenated.

    A `columns` argument has one array for each segment, with one entry for each row.
    """

    def __init__(self, row_counts: list[int], positions: Array) -> None:
        self.offsets = compute_offsets(row_counts)
        self.positions = positions
        # The index of each position, or DELETED. This is the segments' deletion mask.
        self.indexes = np.full(self.offsets[-1], DELETED)
        self.indexes[positions] = np.arange(len(positions))
        self.has_deletions = len(positions) < len(self.indexes)
        self.is_identity = np.array_equal(positions, np.arange(len(self.indexes)))
        self._offset_list: list[int] = self.offsets.tolist()

    def __len__(self) -> int:
        return len(self.positions)

    def locate(self, index: int) -> tuple[int, int]:
        """The segment and the row of one item."""
        position = self.positions.item(index)
        segment = bisect_right(self._offset_list, position) - 1
        return segment, position - self._offset_list[segment]

    def find_segments(self, indexes: Array) -> Array:
        return self.offsets[1:].searchsorted(self.positions[indexes], "right")

    def get_live_mask(self, segment: int) -> Array:
        mask: Array = self.indexes[self.offsets[segment] : self.offsets[segment + 1]] != DELETED
        return mask

    def gather(self, columns: Sequence[Array]) -> Array:
        """The entry of every live item."""
        return np.concatenate(columns).take(self.positions, 0)

    def take(self, columns: Sequence[Array], indexes: Array) -> Array:
        """`gather(columns)[indexes]`, without reading the other entries."""
        positions = self.positions[indexes]
        if len(columns) == 1:
            return columns[0].take(positions, 0)
        order = positions.argsort(kind="stable")
        positions = positions[order]
        bounds = positions.searchsorted(self.offsets).tolist()
        entries = np.empty((len(indexes), *columns[0].shape[1:]), columns[0].dtype)
        for column, offset, start, end in zip(columns, self._offset_list, bounds, bounds[1:], strict=False):
            if start < end:
                entries[order[start:end]] = column.take(positions[start:end] - offset, 0)
        return entries

    def view[T](self, columns: Sequence[_Column[T]]) -> Rows[T]:
        """As `gather`, for items that are created on demand."""

        def get_item(index: int) -> T:
            segment, row = self.locate(index)
            return columns[segment][row]

        return Rows(len(self), columns[0].__getitem__ if self.is_identity and len(columns) == 1 else get_item)
