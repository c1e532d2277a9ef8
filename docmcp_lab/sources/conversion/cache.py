"""Results of earlier syncs, each valid for one input digest and one version of the converters."""

import hashlib
import json
import sys
import zlib
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from functools import cache
from pathlib import Path
from typing import Any

from docmcp_lab.core.storage.cache import Cache

# Entries are stored in shards, since reading a row per file would cost more than the file's `stat`.
_SHARD_COUNT = 256
# For a short value, this takes half the time of `json.loads`.
_decode_json = json.JSONDecoder().raw_decode


class ConversionCache:
    """JSON values by kind and name. With `directory=None`, nothing persists.

    Pages are not cached, since they are in the store: `stored_digests` maps each stored path to its digest.
    """

    def __init__(
        self, directory: Path | None = None, stored_digests: Mapping[str, str] | None = None
    ) -> None:
        self.stored_digests = stored_digests or {}
        self.is_discarded = False
        self._cache = Cache(directory / "conversions.sqlite" if directory else None)
        # By kind and name: the input digest, a newline, and the value's JSON.
        self._entries: defaultdict[str, dict[str, str]] = defaultdict(dict)
        self._live_names: dict[str, Collection[str]] = {}
        self._shards: dict[str, dict[str, str]] = {}
        self._modified_shards: dict[str, str] = {}

    def load(self, kind: str, names: Collection[str]) -> None:
        """Read the entries of `kind`. Those outside `names` are deleted when their shard is next written."""
        self._live_names[kind] = names
        if not self.stored_digests:
            return
        for key, data in self._cache.get([f"{kind}:{index}" for index in range(_SHARD_COUNT)]).items():
            version, shard = json.loads(data)
            if version == compute_converter_version():
                self._shards[key] = shard
                self._entries[kind] |= shard

    def get(self, kind: str, name: str, input_digest: str) -> Any:
        digest, _, value = self._entries[kind].get(name, "").rpartition("\n")
        return _decode_json(value)[0] if value and digest == input_digest else None

    def put(self, kind: str, name: str, input_digest: str, value: object) -> None:
        """`get` does not see the entry until it is saved and loaded."""
        entry = f"{input_digest}\n{json.dumps(value)}"
        if self._entries[kind].get(name) != entry:
            key = f"{kind}:{zlib.crc32(name.encode(errors='replace')) % _SHARD_COUNT}"
            self._shards.setdefault(key, {})[name] = entry
            self._modified_shards[key] = kind

    def get_or_compute(self, kind: str, name: str, input_digest: str, compute: Callable[[], Any]) -> Any:
        if (value := self.get(kind, name, input_digest)) is None:
            self.put(kind, name, input_digest, value := compute())
        return value

    def save(self) -> None:
        if self.is_discarded:
            return
        rows = {}
        for key, kind in self._modified_shards.items():
            shard = {
                name: entry for name, entry in self._shards[key].items() if name in self._live_names[kind]
            }
            rows[key] = json.dumps([compute_converter_version(), shard]).encode()
        self._cache.put(rows)


@cache
def compute_converter_version() -> str:
    """Hash the converters' code, and the names and versions of the installed distributions."""
    package_directory = Path(__file__).parents[2]
    digest = hashlib.sha256(sys.version.encode())
    for subpackage in ("sources", "core"):
        for file in sorted((package_directory / subpackage).rglob("*.py")):
            digest.update(file.read_bytes())
    distributions = {path.name for directory in sys.path for path in Path(directory).glob("*.dist-info")}
    digest.update(repr(sorted(distributions)).encode())
    return digest.hexdigest()[:12]
