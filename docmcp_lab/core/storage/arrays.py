"""Directories of memory-mapped arrays: written in parts, published by rename, rebuilt when damaged."""

import json
import mmap
import os
import shutil
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Arrays = Mapping[str, Array]
MAX_MAPPED_BYTES = 8_000_000
_LAYOUT_FILE = "arrays.json"
# Every array file ends with this, so that a truncated or zeroed tail is detected without reading the file.
_FOOTER = b"\nend of array\n"
# Without `trackfd=False`, which Windows lacks, each mapping holds a file descriptor.
_MAPPING_OPTIONS: dict[str, Any] = {"trackfd": False} if os.name == "posix" else {}


class ArrayCache:
    """The array directories below `directory`. Each is built or opened once, by one thread."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self._arrays: dict[str, Arrays] = {}
        self._locks: dict[str, threading.Lock] = {}

    def load(self, name: str, build: Callable[[], Iterable[Arrays]]) -> Arrays:
        with self._locks.setdefault(name, threading.Lock()):
            if name not in self._arrays:
                self._arrays[name] = open_or_build(self.directory / name, build)
        return self._arrays[name]


def open_or_build(directory: Path, build: Callable[[], Iterable[Arrays]]) -> Arrays:
    """The arrays in `directory`. If it is missing or damaged, the parts from `build` are concatenated."""
    # Checked first, so that a directory that another process is publishing is not treated as corrupt.
    if exists := directory.exists():
        with suppress(FileNotFoundError, ValueError):
            return open_arrays(directory)
    from docmcp_lab.core.storage.files import create_directory_atomically

    if exists:
        shutil.rmtree(directory, ignore_errors=True)
    with create_directory_atomically(directory) as temporary_path, ExitStack() as stack:
        files, layout = {}, {}
        for part in build():
            for name, rows in part.items():
                if name not in files:
                    files[name] = stack.enter_context((temporary_path / f"{name}.bin").open("wb"))
                    layout[name] = (rows.dtype.str, [0, *rows.shape[1:]])
                files[name].write(np.ascontiguousarray(rows, layout[name][0]).data)
                layout[name][1][0] += len(rows)
        for file in files.values():
            file.write(_FOOTER)
        (temporary_path / _LAYOUT_FILE).write_text(json.dumps(layout), "utf-8")
    return open_arrays(directory)


def open_arrays(directory: Path) -> Arrays:
    """Raises FileNotFoundError or ValueError if `directory` is missing or damaged."""
    layout = json.loads((directory / _LAYOUT_FILE).read_bytes())
    return {name: _map_array(directory / f"{name}.bin", *description) for name, description in layout.items()}


class _MappedFile(mmap.mmap):
    path: Path


def _map_array(path: Path, dtype: str, shape: list[int]) -> Array:
    if np.dtype(dtype).hasobject:
        raise ValueError(f"{path} is damaged: its dtype would read the file as pointers.")
    with path.open("rb", buffering=0) as file:
        file.seek(np.dtype((dtype, tuple(shape[1:]))).itemsize * shape[0])
        if file.read(len(_FOOTER) + 1) != _FOOTER:
            raise ValueError(f"{path} is damaged: its footer is missing.")
        mapping = _MappedFile(file.fileno(), 0, access=mmap.ACCESS_READ, **_MAPPING_OPTIONS)
    mapping.path = path
    return np.ndarray(shape, dtype, mapping)


def pack_strings(**columns: Iterable[str | bytes]) -> dict[str, Array]:
    """Columns of strings as arrays that `Strings` reads."""
    packed: dict[str, Array] = {}
    for name, strings in columns.items():
        encoded = [item if isinstance(item, bytes) else item.encode(errors="replace") for item in strings]
        packed[name] = np.frombuffer(b"".join(encoded), np.uint8)
        packed[f"{name}.sizes"] = np.fromiter(map(len, encoded), np.int32, len(encoded))
    return packed


def open_random_access(array: Array) -> memoryview | _FileBytes:
    """A stored array's bytes, for random access.

    A large one is read from its file: a mapping would keep far more than each slice in the process.
    """
    if array.nbytes > MAX_MAPPED_BYTES and isinstance(array.base, _MappedFile):
        with suppress(FileNotFoundError):  # The mapping outlives a file that a sync has deleted.
            return _FileBytes(array.base.path)
    return array.reshape(-1).view(np.uint8).data


def release_pages(array: Array) -> None:
    """Remove a stored array's pages from this process. They return from the system's cache when read."""
    if isinstance(array.base, _MappedFile) and hasattr(mmap, "MADV_DONTNEED"):
        array.base.madvise(mmap.MADV_DONTNEED)


class _FileBytes:
    def __init__(self, path: Path) -> None:
        self._file = path.open("rb")
        self._lock = threading.Lock()
        weakref.finalize(self, self._file.close)

    def __getitem__(self, part: slice) -> bytes:
        # Forked processes share the file's position. Windows has neither fork nor pread.
        if hasattr(os, "pread"):
            return os.pread(self._file.fileno(), part.stop - part.start, part.start)
        with self._lock:
            self._file.seek(part.start)
            return self._file.read(part.stop - part.start)


class Strings:
    """A column of strings that are decoded on access."""

    def __init__(self, arrays: Arrays, name: str) -> None:
        self._bytes = open_random_access(arrays[name])
        # A memoryview gives plain integers, which slice faster than NumPy's.
        self._offsets = compute_offsets(arrays[f"{name}.sizes"]).data

    def __len__(self) -> int:
        return len(self._offsets) - 1

    def __getitem__(self, index: int) -> str:
        return str(self._bytes[self._offsets[index] : self._offsets[index + 1]], "utf-8")

    def __iter__(self) -> Iterator[str]:
        return map(self.__getitem__, range(len(self)))

    def get_bytes(self, index: int) -> bytes:
        return bytes(self._bytes[self._offsets[index] : self._offsets[index + 1]])

    def get_substring(self, index: int, byte_offset: int, byte_count: int) -> str:
        start = self._offsets[index] + byte_offset
        return str(self._bytes[start : start + byte_count], "utf-8")


def compute_offsets(sizes: Array | list[int]) -> Array:
    """The start offset of each consecutive run of `sizes`, followed by the end offset of the last."""
    return np.concatenate(([0], np.cumsum(sizes, dtype=np.int64)))


def expand_ranges(starts: Array, sizes: Array) -> Array:
    """The concatenation of `range(start, start + size)` for each start and size."""
    offsets = compute_offsets(sizes)
    values: Array = np.repeat(starts - offsets[:-1], sizes) + np.arange(offsets[-1])
    return values
