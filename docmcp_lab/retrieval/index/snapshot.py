"""One state of some sets' pages, as a view of their segments, so that a search never sees a partial sync."""

from bisect import bisect_left
from collections.abc import Mapping
from functools import cached_property

import numpy as np

from docmcp_lab.core.errors import NotFoundError
from docmcp_lab.core.storage.arrays import Array, compute_offsets
from docmcp_lab.retrieval.index.manifest import SegmentIndex, compute_snapshot_name
from docmcp_lab.retrieval.index.row_map import RowMap

_LAST_CHARACTER = "\U0010ffff"


class Snapshot:
    """Pages are in order of id. Create it inside a transaction, with the `scope` that was read there."""

    def __init__(self, index: SegmentIndex, scope: Mapping[str, str]) -> None:
        self.scope = scope
        self.name = compute_snapshot_name(scope)
        self.directory = index.directory / self.name
        self.shared_directory = index.shared_directory
        self.about = {docs.name: docs.about for docs in index.store.list_sets() if docs.name in scope}
        manifests = [index.load_manifest(name, scope[name]) for name in sorted(scope, key="{}/".format)]
        self.segments = [segment for manifest in manifests for segment in manifest.segments]
        if not self.segments:
            raise NotFoundError(f"There are no pages in {', '.join(scope)}. Add files and run `docmcp sync`.")
        self.page_directories = {manifest.directory for manifest in manifests}
        self.page_directories.update(segment.pages_directory for segment in self.segments)

        offsets = compute_offsets([manifest.row_count for manifest in manifests])
        positions = [
            manifest.positions + offset for manifest, offset in zip(manifests, offsets, strict=False)
        ]
        self.page_map = RowMap([len(segment.keys) for segment in self.segments], np.concatenate(positions))
        self.pages = self.page_map.view([segment.pages for segment in self.segments])
        self.ids = self.page_map.view([segment.ids for segment in self.segments])
        self.titles = self.page_map.view([segment.titles for segment in self.segments])
        self.urls = self.page_map.view([segment.urls for segment in self.segments])
        self.deprioritized = self.page_map.gather([segment.deprioritized for segment in self.segments])
        self._prioritized = ~self.deprioritized if self.deprioritized.any() else None

    @cached_property
    def set_ranges(self) -> dict[str, slice]:
        """The page indexes of each set that has pages, in ascending order."""
        ranges = {name: self._find_prefix(f"{name}/") for name in sorted(self.scope, key="{}/".format)}
        return {name: pages for name, pages in ranges.items() if pages.start < pages.stop}

    @cached_property
    def language_tags(self) -> tuple[list[str], Array]:
        """The distinct lowercase language tags, and each page's index among them. "" is no tag."""
        tag_indexes: dict[str, int] = {}
        columns = []
        for segment in self.segments:
            tags = (tag.lower() or self.about[segment.set_name].language.lower() for tag in segment.languages)
            columns.append(np.array([tag_indexes.setdefault(tag, len(tag_indexes)) for tag in tags]))
        return list(tag_indexes), self.page_map.gather(columns)

    def get_filter_mask(
        self,
        *,
        path: str = "",
        lang: str = "",
        include_deprioritized: bool = False,
        default_language: str = "",
    ) -> Array | None:
        """Which pages a search may return, or None for all.

        `default_language` is the language of the pages without a language tag.
        """
        masks = [] if include_deprioritized or self._prioritized is None else [self._prioritized]
        if path := path.strip().lstrip("/"):
            masks.append(self._match_path(path))
        if lang:
            tags, tag_of_page = self.language_tags
            tag_prefix = f"{lang.lower().replace('_', '-')}-"
            tag_mask = np.array([f"{tag or default_language}-".startswith(tag_prefix) for tag in tags])
            masks.append(tag_mask[tag_of_page])
        return np.logical_and.reduce(masks) if masks else None

    def _match_path(self, path: str) -> Array:
        """A `path` that names a directory or a page selects it with its children; any other is a prefix."""
        named_mask, prefix_mask = np.zeros((2, len(self.ids)), bool)
        for page_id in (path, *(f"{name}/{path}" for name in self.scope)):
            matches = self._find_prefix(page_id)
            if matches.start == matches.stop:
                continue
            prefix_mask[matches] = True
            named_mask[self._find_prefix(f"{page_id.removesuffix('/')}/")] = True
            if self.ids[matches.start] == page_id:
                named_mask[matches.start] = True
                # The children of a page are the members of a package's class or module, and its sections.
                for separator in ".#":
                    named_mask[self._find_prefix(page_id + separator)] = True
        return np.asarray(named_mask if named_mask.any() else prefix_mask)

    def _find_prefix(self, prefix: str) -> slice:
        return slice(bisect_left(self.ids, prefix), bisect_left(self.ids, prefix + _LAST_CHARACTER))
