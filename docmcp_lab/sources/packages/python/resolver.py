"""Static name resolution in source files and stubs, which griffe parses on demand."""

import sys
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import TypeGuard, cast

import griffe
from griffe import (
    Alias,
    Attribute,
    Class,
    ExprAttribute,
    ExprCall,
    ExprName,
    ExprSubscript,
    Module,
    Object,
)

from docmcp_lab.sources.packages.python.parsing import get_deprecation, parse_file
from docmcp_lab.sources.python_environment import PythonEnvironment


class Resolver:
    """Parses only the modules that a lookup visits, which skips tests and unused internals."""

    def __init__(self, environment: PythonEnvironment, package: str) -> None:
        self._environment = environment
        self._reads_stdlib = package.partition(".")[0] in sys.stdlib_module_names
        self._modules: dict[str, Module | None] = {}
        self._stubs: dict[str, Module] = {}
        self._directories: dict[str, list[Path]] = {}
        self._listings: dict[str, dict[str, None]] = {}
        self._star_indexes: dict[str, dict[str, list[Module]]] = {}
        self._mro_cache: dict[str, list[Class]] = {}
        self._resolving: set[tuple[str, str]] = set()
        self.parse_errors: dict[str, str] = {}

    def load_module(self, path: str) -> Module | None:
        if path not in self._modules:
            self._modules[path] = self._find_module(path)
        return self._modules[path]

    def list_visited_packages(self) -> list[str]:
        """Return the top-level packages that lookups have visited, installed or not."""
        packages = {path.partition(".")[0] for path in self._modules}
        return sorted(name for name in packages if name not in sys.stdlib_module_names or self._modules[name])

    def list_submodules(self, module: Module) -> Collection[str]:
        if module.path not in self._listings:
            entries = [entry for directory in self._directories[module.path] for entry in directory.iterdir()]
            names = {entry.stem for entry in entries if entry.suffix in (".py", ".pyi") or entry.is_dir()}
            self._listings[module.path] = dict.fromkeys(sorted(filter(str.isidentifier, names)))
        return self._listings[module.path]

    def get_star_imports(self, module: Module) -> list[Module]:
        paths = (member.wildcard for member in module.members.values() if isinstance(member, Alias))
        return [source for path in paths if path and (source := self.load_module(path))]

    def resolve_path(self, path: str) -> Object | None:
        top_package, *names = path.split(".")
        target: Object | None = self.load_module(top_package)
        for index, name in enumerate(names):
            # In `from a.b import c`, b is a module even if a.b is also a function.
            submodule = self.load_module(f"{target.path}.{name}") if target and names[index + 1 :] else None
            target = submodule or (target and self.get_member(target, name))
        return target

    def get_member(self, owner: Object, name: str) -> Object | None:
        """Resolve `owner.name` through imports, inheritance and plain assignments."""
        if (key := (owner.path, name)) in self._resolving:
            return self.load_module(".".join(key))
        self._resolving.add(key)
        try:
            target = next(filter(None, self._iterate_definitions(owner, name)), None)
            if owner.path in self._stubs and (target is None or _is_opaque(target)):
                # The stub describes what compiled code or a factory call defines.
                declared = self._follow_member(self._stubs[owner.path], name)
                return declared if declared and not (target and declared.is_attribute) else target
            return target
        finally:
            self._resolving.discard(key)

    def resolve_name(self, expression: object) -> Object | None:
        """Return the object that a name or dotted name refers to."""
        if isinstance(expression, ExprSubscript):
            return self.resolve_name(expression.left)
        if not is_name(expression):
            return None
        path = expression.canonical_path
        first = cast(ExprName, expression.first) if isinstance(expression, ExprAttribute) else expression
        scope = first.parent
        if isinstance(scope, Object) and first.canonical_path == first.name not in scope.module.members:
            # griffe does not see the names of star imports and of `from . import submodule`.
            path = f"{scope.module.path}.{path}"
        # Another package is parsed only for what this one re-exports from it.
        return self.resolve_path(path) if path.partition(".")[0] in self._modules else None

    def get_instance_class(self, member: Object) -> Class | None:
        """Return the class in `name = SomeClass(...)` or `name: SomeClass`."""
        if not isinstance(member, Attribute):
            return None
        expression = member.value.function if isinstance(member.value, ExprCall) else member.annotation
        target = self.resolve_name(expression)
        return target if isinstance(target, Class) else None

    def resolve_names[T](self, expressions: Iterable[object], kind: type[T]) -> list[T]:
        return [target for target in map(self.resolve_name, expressions) if isinstance(target, kind)]

    def get_mro(self, cls: Class) -> list[Class]:
        """Return `cls` and its bases in method resolution order."""
        if cls.path not in self._mro_cache:
            self._mro_cache[cls.path] = [cls]
            bases = self.resolve_names(cls.bases, Class)
            ancestors = [ancestor for base in bases for ancestor in self.get_mro(base) if ancestor is not cls]
            self._mro_cache[cls.path] = [cls, *reversed(dict.fromkeys(reversed(ancestors)))]
        return self._mro_cache[cls.path]

    def _iterate_definitions(self, owner: Object, name: str) -> Iterator[Object | None]:
        cls = self.get_instance_class(owner) or owner
        for scope in self.get_mro(cls) if isinstance(cls, Class) else [owner]:
            yield self._follow_member(scope, name)
        if isinstance(owner, Module):
            yield self.load_module(f"{owner.path}.{name}")
            yield from (self.get_member(source, name) for source in self._get_star_index(owner).get(name, ()))

    def _follow_member(self, scope: Object, name: str) -> Object | None:
        member = scope.members.get(name)
        if isinstance(member, Alias):
            return self.resolve_path(member.target_path)
        if not (isinstance(member, Attribute) and is_name(member.value)) or member.docstring:
            return member
        target = self.resolve_name(member.value)
        if target is None and isinstance(scope, Module) and name in (scope.exports or ()):
            target = self.resolve_path(member.value.canonical_path)
        return target if target and not _is_opaque(target) else member

    def _get_star_index(self, module: Module) -> dict[str, list[Module]]:
        """Map each name to the modules that provide it through star imports, the last import first."""
        if module.path not in self._star_indexes:
            index = self._star_indexes[module.path] = {}
            pending, visited = self.get_star_imports(module), {module.path}
            while pending:
                if (source := pending.pop()).path not in visited:
                    visited.add(source.path)
                    for name in {*source.members, *self.list_submodules(source)}:
                        index.setdefault(name, []).append(source)
                    pending += self.get_star_imports(source)
        return self._star_indexes[module.path]

    def _find_module(self, path: str) -> Module | None:
        parent_path, _, name = path.rpartition(".")
        parent = self.load_module(parent_path) if parent_path else None
        if parent is not None:
            # The listing keeps `Index` from finding index.py where file names ignore letter case.
            is_listed = name in self.list_submodules(parent)
            stems = [directory / name for directory in self._directories[parent_path] if is_listed]
        elif parent_path or (name in sys.stdlib_module_names and not self._reads_stdlib):
            return None
        else:
            stems = [root.with_name(name) for root in self._environment.find_roots(name)]
        directories = [stem for stem in stems if stem.is_dir()]
        for stem in [*(directory / "__init__" for directory in directories), *stems]:
            candidates = [stem.with_name(stem.name + suffix) for suffix in (".py", ".pyi")]
            if files := list(filter(Path.is_file, candidates)):
                self._directories[path] = directories if stem.name == "__init__" else []
                return self._parse_module(name, files, parent)
        self._directories[path] = directories
        return Module(name, filepath=directories, parent=parent) if directories else None

    def _parse_module(self, name: str, files: list[Path], parent: Module | None) -> Module:
        module = Module(name, filepath=files[0], parent=parent)
        try:
            version = self._environment.python_version
            module, *stubs = [parse_file(name, file, parent, version) for file in files]
        except (SyntaxError, ValueError, OSError, RecursionError, MemoryError, griffe.GriffeError) as error:
            self.parse_errors[module.path] = f"it cannot be parsed ({error})"
            return module
        for stub in stubs:
            _merge_stub(stub, module)
            self._stubs[module.path] = stub
            module.members = stub.members | module.members
            module.exports = [*(module.exports or []), *(stub.exports or [])] or None
        return module


def _is_opaque(target: Object) -> bool:
    return target.is_attribute and not target.docstring


def is_name(expression: object) -> TypeGuard[ExprName | ExprAttribute]:
    if isinstance(expression, ExprAttribute):
        return all(isinstance(part, ExprName) for part in expression.values)
    return isinstance(expression, ExprName)


def _merge_stub(stub: Object, implementation: Object) -> None:
    """Copy the overloads and deprecations that only `stub` declares."""
    for name, declared in stub.members.items():
        defined = implementation.members.get(name)
        if isinstance(declared, Object) and isinstance(defined, Object):
            if (message := get_deprecation(declared)) is not None:
                defined.extra["docmcp"].setdefault("deprecation", message)
            if isinstance(declared, griffe.Function) and isinstance(defined, griffe.Function):
                defined.overloads = defined.overloads or declared.overloads
            _merge_stub(declared, defined)
