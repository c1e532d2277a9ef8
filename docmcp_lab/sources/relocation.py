"""Makes a source's paths follow a lab that was moved or copied."""

import os
from collections.abc import Mapping
from itertools import product
from pathlib import Path
from typing import Any

from docmcp_lab.core.storage.store import Store
from docmcp_lab.core.storage.store_reader import STORE_FILE

_PROJECT_LAB = ".docmcp"
# A lab may be in a subdirectory of its project, as in "labs/main".
_MAX_LAB_DEPTH = 2
_MAX_SAMPLED_PAGES = 50


def relocate_path(location: str, old_lab: Path, new_lab: Path) -> str:
    """Return where the path `location` is, after its lab was moved or copied from `old_lab` to `new_lab`."""
    path = Path(location)
    if old_lab == new_lab or not path.is_absolute() or path.anchor != old_lab.anchor:
        return location
    relocated = os.path.normpath(new_lab / os.path.relpath(path, old_lab))
    # A project's lab moves with the project. Any other lab may have moved without its sources.
    is_in_project = old_lab.name == new_lab.name == _PROJECT_LAB and path.is_relative_to(old_lab.parent)
    return relocated if is_in_project or Path(relocated).exists() else location


def infer_old_lab(source_data: Mapping[str, Any], lab: Path) -> Path:
    """Return where `lab` was when it stored a source without `lab_directory`.

    The old project is an ancestor of the source that has such a lab (a copy), or any ancestor of a source
    that is missing (a move). The same relative path in the new project must hold most of the set's pages.
    """
    paths = list(map(Path, source_data["locations"]))
    if not paths[0].is_absolute():
        return lab
    projects = [path for path in lab.parents[:_MAX_LAB_DEPTH] if not paths[0].is_relative_to(path)]
    for project, old_project in product(projects, reversed((paths[0], *paths[0].parents))):
        old_lab = old_project / lab.relative_to(project)
        if os.path.lexists(old_lab / STORE_FILE) or not os.path.lexists(paths[0]):
            new_paths = [Path(relocate_path(str(path), old_lab, lab)) for path in paths]
            if all(map(os.path.lexists, new_paths)) and _holds_pages(new_paths, source_data, Store(lab)):
                return old_lab
    return lab


def _holds_pages(roots: list[Path], source_data: Mapping[str, Any], store: Store) -> bool:
    base_directory = Path(os.path.commonpath([root if root.is_dir() else root.parent for root in roots]))
    names = [doc_set.name for doc_set in store.list_sets() if doc_set.source == source_data]
    page_paths = [path for name in names for path in store.get_digests(name)][:_MAX_SAMPLED_PAGES]
    return sum(os.path.lexists(base_directory / path) for path in page_paths) > len(page_paths) / 2
