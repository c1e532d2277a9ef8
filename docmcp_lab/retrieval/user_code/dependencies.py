"""The files outside the lab that a user's stage reads, on which its results depend."""

import ast
import importlib.util
import os
import sys
import sysconfig
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from contextvars import ContextVar
from functools import cache
from itertools import islice
from pathlib import Path

_READ_EVENTS = frozenset({"open", "sqlite3.connect", "os.listdir", "os.scandir"})
_SYSTEM_DIRECTORIES = ("/dev", "/etc", "/proc", "/sys", "/usr/lib", "/usr/share/zoneinfo")
_active: ContextVar[FileDependencies | None] = ContextVar("file_dependencies", default=None)


class FileDependencies:
    """`stamps` has each file and directory that was read, and `modules` the local modules among them."""

    def __init__(self, source: str, settings: Iterable[object], ignored_directories: Iterable[Path]) -> None:
        self.stamps: dict[Path, object] = {}
        self.modules: dict[str, Path] = {}
        # What an export must contain. A relative constant such as "README.md" counts only if opened.
        self.data_paths: set[Path] = set()
        self._ignored = (*_get_library_directories(), *ignored_directories)
        tree = ast.parse(source)
        self._add_modules(tree)
        # Native code opens files without an audit event, so a string that names a file counts as a read.
        constants = (node.value for node in ast.walk(tree) if isinstance(node, ast.Constant))
        settings = list(settings)
        for value in (*settings, *constants):
            with suppress(OSError, ValueError):
                if isinstance(value, str) and (path := Path(value).expanduser()).is_file():
                    self.add_path(path, is_data=path.is_absolute() or value in settings)

    def record[T](self, function: Callable[[], T]) -> T:
        """Call `function`, and add the files that it opens for reading on this thread."""
        _install_audit_hook()
        token = _active.set(self)
        try:
            return function()
        finally:
            _active.reset(token)

    def record_iteration[T](self, function: Callable[[], Iterable[T]]) -> Iterator[T]:
        """As `record`, for a function that computes each item on demand."""
        iterator = iter(self.record(function))
        while items := self.record(lambda: list(islice(iterator, 1))):
            yield items[0]

    def add_path(self, path: Path, *, is_data: bool = False) -> bool:
        """Whether `path` is a dependency: installed packages and the lab's own files are not."""
        path = path.resolve()
        if path.suffix == ".pyc" or any(map(path.is_relative_to, self._ignored)):
            return False
        self.stamps.setdefault(path, _read_stamp(path))
        if is_data:
            self.data_paths.add(path)
        return True

    def has_changed(self) -> bool:
        return any(_read_stamp(path) != stamp for path, stamp in list(self.stamps.items()))

    def unload_modules(self) -> None:
        """Make the next import of each local module execute its current source."""
        for name, path in self.modules.items():
            sys.modules.pop(name, None)
            # Bytecode is validated by whole seconds, which can miss an edit.
            with suppress(OSError):
                Path(importlib.util.cache_from_source(str(path))).unlink()

    def _add_modules(self, tree: ast.AST, package: str | None = None) -> None:
        """A module that is already loaded is not opened again, so imports are read from the source."""
        for name in _iterate_imports(tree, package):
            with suppress(ImportError, ValueError, OSError, SyntaxError):
                top_level = importlib.util.find_spec(name.partition(".")[0])
                if not top_level or (top_level.origin and not self._is_local(top_level.origin)):
                    continue
                spec = importlib.util.find_spec(name)
                if (
                    spec
                    and spec.has_location
                    and name not in self.modules
                    and self.add_path(Path(str(spec.origin)))
                ):
                    self.modules[name] = Path(str(spec.origin))
                    self._add_modules(ast.parse(self.modules[name].read_bytes()), spec.parent)

    def _is_local(self, origin: str) -> bool:
        path = Path(origin)
        return path.is_absolute() and not any(map(path.resolve().is_relative_to, self._ignored))


def _iterate_imports(tree: ast.AST, package: str | None) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and (package or not node.level):
            module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from (module, *(f"{module}.{alias.name}" for alias in node.names))


def _read_stamp(path: Path) -> object:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino


@cache
def _get_library_directories() -> tuple[Path, ...]:
    site_directories = [entry for entry in sys.path if Path(entry).name in ("site-packages", "dist-packages")]
    directories = (*_SYSTEM_DIRECTORIES, sysconfig.get_path("stdlib"), *site_directories)
    return (Path(__file__).resolve().parents[2], *(Path(directory).resolve() for directory in directories))


@cache
def _install_audit_hook() -> None:
    sys.addaudithook(_handle_audit_event)


def _handle_audit_event(event: str, arguments: tuple[object, ...]) -> None:
    if event not in _READ_EVENTS or (dependencies := _active.get()) is None:
        return
    path = arguments[0]
    is_write = event == "open" and isinstance(arguments[2], int) and arguments[2] & os.O_WRONLY
    # The import system lists the directories of sys.path.
    is_import_scan = event == "os.listdir" and (path in sys.path or path == str(Path.cwd()))
    if (
        isinstance(path, str | bytes | os.PathLike)
        and path != ":memory:"
        and not (is_write or is_import_scan)
    ):
        dependencies.add_path(Path(os.fsdecode(path)), is_data=True)
