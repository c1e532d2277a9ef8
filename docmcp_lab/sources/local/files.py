"""The files that belong to a local source."""

import os
import unicodedata
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from docmcp_lab.core.errors import SourceError
from docmcp_lab.core.hashing import compute_digest
from docmcp_lab.core.records import Problem, SetMetadata
from docmcp_lab.core.storage.store_reader import STORE_FILE
from docmcp_lab.sources.conversion.converters import get_document_suffix
from docmcp_lab.sources.local import git
from docmcp_lab.sources.metadata import read_project_metadata

MAP_SUFFIXES = (".ditamap", ".bookmap")

_TOOL_DIRECTORIES = {".git", ".hg", ".svn", ".docmcp", ".ipynb_checkpoints", "__pycache__", "node_modules"}
# A directory that holds one of these is a virtual environment, a conda environment or a lab.
_TOOL_MARKERS = {"pyvenv.cfg", "conda-meta", STORE_FILE}
# Sphinx copies every page's source beside the HTML that it builds.
_SPHINX_COPIES = {"_sources", "_static"}


class SourceFiles:
    """The files under `roots`, except git-ignored files, symlinks to other files and tool directories.

    A file's name is its path relative to `base_directory`, the common parent of the roots.
    `is_included` applies the source's patterns to the name of a symlink's target.
    """

    def __init__(self, roots: Iterable[str | Path], is_included: Callable[[str], bool] = bool) -> None:
        self._is_included = is_included
        self.roots = [Path(root) for root in roots]
        # A DITA map's topics are in its directory.
        self.roots += [root.parent for root in self.roots if root.suffix.lower() in MAP_SUFFIXES]
        for root in self.roots:
            if not root.exists():
                raise SourceError(f"{root} does not exist. Restore it, or add the set from its new location.")
        try:
            self.base_directory = Path(
                os.path.commonpath([root if root.is_dir() else root.parent for root in self.roots])
            )
        except ValueError as error:
            raise SourceError("Paths on different drives cannot share a set. Add them apart.") from error
        self.root_names = set(map(self.get_name, self.roots))
        self.problems: list[Problem] = []
        self._symlinks: list[Path] = []

    @cached_property
    def paths_by_name(self) -> dict[str, Path]:
        return {name: Path(location) for name, location in self.locations_by_name.items()}

    @cached_property
    def locations_by_name(self) -> dict[str, str]:
        """Paths as strings: parsing a `Path` would cost a sync more than the file's `stat` does."""
        files: list[tuple[str, str]] = []
        for root in self.roots:
            files += (
                self._walk_directory(root)
                if root.is_dir()
                else [(self.get_name(root), str(root))] * root.is_file()
            )
        # A symlink is included only if its target is, so it cannot add an external, ignored or excluded file.
        target_names = (
            {os.path.realpath(location): name for name, location in files} if self._symlinks else {}
        )
        for link in sorted(self._symlinks):
            name, target_name = self.get_name(link), target_names.get(os.path.realpath(link))
            if not self._is_included(name):
                continue
            if target_name and self._is_included(target_name):
                files.append((name, str(link)))
            else:
                reason = "it links to a directory, or to a file that is not part of the source"
                self.problems.append(Problem("skipped", name, reason))
        locations: dict[str, str] = {}
        for name, location in files:
            # Linux allows two names that differ only in Unicode normalization.
            while locations.setdefault(name, location) != location:
                locations[name], location = sorted((location, locations[name]), reverse=True)
                name = f"{name}~{Path(location).suffix}"
        return {name: locations[name] for name in sorted(locations)}

    def get_path(self, name: str) -> Path:
        return Path(self.locations_by_name.get(name) or self.base_directory / name)

    def get_stat(self, name: str) -> os.stat_result:
        return os.stat(self.locations_by_name.get(name) or self.get_path(name))  # noqa: PTH116

    @cached_property
    def document_suffixes(self) -> dict[str, str]:
        """The format of each document. A root of unknown format is read as text."""
        suffixes = ((name, get_document_suffix(name)) for name in self.locations_by_name)
        return {name: suffix or ".txt" for name, suffix in suffixes if suffix or name in self.root_names}

    def get_name(self, file: Path) -> str:
        """Names are in NFC, as people type them. macOS stores them in NFD."""
        return unicodedata.normalize("NFC", "/".join(file.parts[len(self.base_directory.parts) :]))

    def read_metadata(self) -> SetMetadata:
        """Return the project's name, and its version or else its last commit."""
        metadata = read_project_metadata(self.base_directory)
        return replace(
            metadata, version=metadata.version or git.get_last_commit(self.roots, self.base_directory)
        )

    def compute_signature(self) -> str:
        """Hash the files' names, sizes and timestamps."""
        return compute_digest(self.list_file_states(), read_project_metadata(self.base_directory).version)

    def list_file_states(self) -> list[tuple[str, int, int, int]]:
        """Each file's name, size, modification time and status change time."""
        file_states = []
        for name in self.locations_by_name:
            with suppress(OSError):
                stat = self.get_stat(name)
                file_states.append((name, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns))
        return file_states

    def _walk_directory(self, root: Path) -> list[tuple[str, str]]:
        """The name and location of each file."""
        files: list[tuple[str, str]] = []
        tracked_paths = git.list_tracked_ignored_paths(root)
        pending = [(root, git.load_inherited_rules(root), False)]
        while pending:
            directory, rules, is_parent_ignored = pending.pop()
            try:
                entries = {entry.name: entry for entry in os.scandir(directory)}
            except OSError as error:
                self.problems.append(Problem("incomplete", self.get_name(directory), f"{error.strerror}"))
                continue
            if directory != root and _TOOL_MARKERS & entries.keys():
                continue
            if ".git" in entries and directory != root:
                rules = (*rules, *git.load_inherited_rules(directory))
                tracked_paths |= git.list_tracked_ignored_paths(directory)
            if ".gitignore" in entries:
                rules = git.add_ignore_file(rules, directory, directory / ".gitignore")
            skipped_names = _TOOL_DIRECTORIES | (_SPHINX_COPIES if "searchindex.js" in entries else set())
            prefix = f"{self.get_name(directory)}/".lstrip("/")
            for name in entries.keys() - skipped_names:
                entry = entries[name]
                is_directory = entry.is_dir(follow_symlinks=False)
                is_ignored = is_parent_ignored or git.is_ignored(rules, entry.path, is_directory=is_directory)
                if is_ignored and directory / name not in tracked_paths:
                    continue
                if is_directory:
                    pending.append((directory / name, rules, is_ignored))
                elif entry.is_symlink():
                    self._symlinks.append(directory / name)
                elif entry.is_file():
                    files.append((unicodedata.normalize("NFC", prefix + name), entry.path))
        return files
