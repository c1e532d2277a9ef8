"""Caches a package's pages until one of the source files that produced them changes."""

import hashlib
import json
import sys
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict
from importlib import metadata
from pathlib import Path

from docmcp_lab.core.hashing import compute_digest
from docmcp_lab.core.records import Page, Problem, TocEntry, convert_lists_to_tuples
from docmcp_lab.core.storage.files import write_atomically
from docmcp_lab.sources.packages.python.distributions import InstalledPackage
from docmcp_lab.sources.python_environment import PythonEnvironment
from docmcp_lab.sources.source import SourceContent


class ParseCache:
    """Create it before parsing, so that `save` can detect files edited during the parse."""

    def __init__(self, directory: Path, package: InstalledPackage, environment: PythonEnvironment) -> None:
        self._file = directory / "package.json"
        self._environment = environment
        versions = (package.version, environment.python_version, sys.version, metadata.version("griffelib"))
        self._key = (package.import_names, versions)
        self._start_time = time.time()

    def load(self) -> SourceContent | None:
        try:
            cached = json.loads(self._file.read_bytes())
            if cached["signature"] != self._compute_signature(self._list_code_files(cached["packages"])):
                return None
        except OSError, ValueError:
            return None
        return SourceContent(
            pages=[Page(**convert_lists_to_tuples(page)) for page in cached["pages"]],
            toc=list(map(TocEntry.from_data, cached["toc"])),
            problems=[Problem(**problem) for problem in cached["problems"]],
        )

    def save(self, content: SourceContent, packages: list[str]) -> None:
        """`packages` are all that the resolver visited. Nothing is saved if a file cannot be read."""
        files = self._list_code_files(packages)
        with suppress(OSError):
            data = {"signature": self._compute_signature(files), "packages": packages}
            parts = {"pages": content.pages, "toc": content.toc, "problems": content.problems}
            if all(file.stat().st_mtime <= self._start_time for file in files):
                write_atomically(self._file, json.dumps(data | parts, default=asdict))

    def _compute_signature(self, files: list[Path]) -> str:
        contents = [(str(file), hashlib.sha256(file.read_bytes()).hexdigest()) for file in files]
        return compute_digest(self._key, contents)

    def _list_code_files(self, packages: Iterable[str]) -> list[Path]:
        """Include this program's readers, since another release may render different pages."""
        files: list[Path] = []
        sources_directory = Path(__file__).parents[2]
        package_roots = [root for name in packages for root in self._environment.find_roots(name)]
        for root in (sources_directory, sources_directory.with_name("core"), *package_roots):
            matches = root.rglob("*.py*") if root.is_dir() else root.parent.glob(f"{root.stem}.py*")
            files += sorted(file for file in matches if file.suffix in (".py", ".pyi"))
        return files
