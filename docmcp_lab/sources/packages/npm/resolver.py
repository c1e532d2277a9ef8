"""Resolves imports, exports and type names across declaration files, which are parsed on demand."""

import re
from pathlib import Path

from docmcp_lab.sources.limits import MAX_NESTING, UnreadableFileError
from docmcp_lab.sources.packages.npm.node_modules import NpmPackage, find_typed_package
from docmcp_lab.sources.packages.npm.parsing import Entity, Reference, Scope, parse_file

_REFERENCED_FILE = re.compile(rb"""^/// *<reference +path=["'](.+?)["']""", re.MULTILINE)
_BARE_SPECIFIER = re.compile(r"((?:@[\w.-]+/)?\w[\w.-]*)(/.*)?")


class Resolver:
    def __init__(self) -> None:
        # The modules that `declare module "name"` blocks define, as in @types/node.
        self.ambient_modules: dict[str, Entity] = {}
        self.parse_errors: dict[Path, str] = {}
        self._modules: dict[Path, Entity] = {}
        self._imports: dict[tuple[Path, str], Entity | None] = {}
        self._exports: dict[Entity, dict[str, Reference]] = {}

    def load_module(self, path: Path, package: NpmPackage) -> Entity:
        if path not in self._modules:
            module = self._modules[path] = Entity("")
            try:
                module.scopes.append(scope := parse_file(path, package))
            except UnreadableFileError as error:
                self.parse_errors[path] = str(error)
                return module
            for name in _REFERENCED_FILE.findall(scope.file.content):
                if file := package.find_file(path.parent / name.decode()):
                    self.load_module(file, package)
            self._add_module_blocks(scope)
        return self._modules[path]

    def get_exports(self, module: Entity) -> dict[str, Reference]:
        """Return the exports of a module or namespace, with those of `export *` and `export =`."""
        if module not in self._exports:
            exports: dict[str, Reference] = {}
            pending, visited = [(module, True)], {module}
            for source, has_default in pending:
                for scope in source.scopes:
                    names = [name for name in scope.exports if has_default or name != "default"]
                    exports = {name: scope.exports[name] for name in names} | exports
                    # Until the loop ends, a cyclic import sees the names that are known so far.
                    self._exports[module] = exports
                    for target in map(self.resolve_reference, (*scope.star_exports, scope.assignment)):
                        if target and target not in visited:
                            visited.add(target)
                            pending.append((target, False))
            self._exports[module] = exports
        return self._exports[module]

    def follow_assignment(self, module: Entity) -> Entity:
        """After `export = name`, that function, class or namespace is the module."""
        targets = (self.resolve_reference(scope.assignment) for scope in module.scopes)
        return next(filter(None, targets), module)

    def resolve_reference(self, reference: Reference | None, depth: int = 0) -> Entity | None:
        if reference is None or depth > MAX_NESTING:
            return None
        scope, specifier, names = reference
        if specifier:
            target = self._import_module(specifier, scope)
        else:
            target, names = self._find_in_scope(names[0], scope, depth) if names else None, names[1:]
        for name in names:
            target = target and self.resolve_reference(self.get_exports(target).get(name), depth + 1)
        return target

    def _find_in_scope(self, name: str, scope: Scope | None, depth: int) -> Entity | None:
        while scope and name not in scope.entities and name not in scope.imports:
            scope = scope.parent
        if scope is None:
            return None
        return scope.entities.get(name) or self.resolve_reference(scope.imports[name], depth + 1)

    def _import_module(self, specifier: str, scope: Scope) -> Entity | None:
        if specifier in self.ambient_modules:
            return self.ambient_modules[specifier]
        directory, package = scope.file.path.parent, scope.file.package
        if (directory, specifier) not in self._imports:
            file = None
            if specifier.startswith("."):
                file = package.find_file(directory / specifier)
            elif (parts := _BARE_SPECIFIER.fullmatch(specifier)) and (
                dependency := find_typed_package(parts[1], package.directory)
            ):
                package, subpath = dependency, parts[2] or ""
                file = package.entry_points.get(subpath) or package.find_file(package.directory / subpath[1:])
            self._imports[directory, specifier] = self.load_module(file, package) if file else None
        return self._imports[directory, specifier]

    def _add_module_blocks(self, file_scope: Scope) -> None:
        """A block defines an ambient module in a script, and augments a relative one in a module."""
        for specifier, declaration in file_scope.module_blocks:
            if not (body := declaration.node.child_by_field_name("body")):
                continue
            scope = Scope(file_scope.file, body, file_scope)
            if not file_scope.is_module:
                module = self.ambient_modules.setdefault(specifier, Entity(""))
                module.declarations.append(declaration)
                module.scopes.append(scope)
            elif specifier.startswith(".") and (augmented := self._import_module(specifier, file_scope)):
                self._merge_scope(scope, self.follow_assignment(augmented))

    def _merge_scope(self, scope: Scope, module: Entity) -> None:
        exports = self.get_exports(module)
        for name, entity in scope.entities.items():
            if existing := self.resolve_reference(exports.get(name)):
                existing.declarations += entity.declarations
                scope.entities[name] = existing
            else:
                exports[name] = scope.make_reference(name)
