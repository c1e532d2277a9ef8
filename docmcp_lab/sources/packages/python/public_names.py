"""The public modules and names of a package, and the import path of each."""

import re
from collections import defaultdict, deque
from collections.abc import Iterator

from griffe import Alias, Attribute, Module, Object

from docmcp_lab.sources.packages.python.resolver import Resolver

_NON_API_MODULE = re.compile(r"tests?|conftest|setup|vendor(ed)?|extern(als)?|internal")
# If `__all__` lists this many submodules, the unlisted ones are private.
_MIN_LISTED_SUBMODULES = 3


def is_public(name: str) -> bool:
    return name.isidentifier() and not name.startswith("_")


def get_top_package(target: Object) -> str:
    """Return the top-level package's name. `_name` counts as `name`."""
    return target.path.partition(".")[0].lstrip("_")


def collect_public_names(resolver: Resolver, package: Module) -> dict[Object, list[str]]:
    """Return all names of each public module and top-level object, the canonical name first."""
    sort_keys: defaultdict[Object, list[tuple[object, ...]]] = defaultdict(list)
    sort_keys[package].append((package.path,))
    pending = deque([(package.path, package)])
    while pending:
        path, module = pending.popleft()
        for name, target, is_exported in _list_public_members(resolver, module):
            if target is package:
                continue
            if isinstance(target, Module) and target not in sort_keys:
                pending.append((f"{path}.{name}", target))
            is_renamed, is_imported = name != target.name, not is_exported and target.parent is not module
            sort_keys[target].append((is_renamed, is_imported, path.count("."), len(path), f"{path}.{name}"))
    return {
        # A module keeps the name under which its members were listed.
        target: [str(key[-1]) for key in (keys if isinstance(target, Module) else sorted(keys))]
        for target, keys in sort_keys.items()
    }


def _list_public_members(resolver: Resolver, module: Module) -> Iterator[tuple[str, Object, bool]]:
    """Yield (name, object, whether it is explicitly exported)."""
    exports = dict.fromkeys(_get_exports(resolver, module, set()))
    names = [*exports, *_list_undeclared_names(resolver, module, set())]
    for name in filter(is_public, dict.fromkeys(names)):
        target = resolver.get_member(module, name)
        if isinstance(target, Module):
            is_own = get_top_package(target) == get_top_package(module)
            if is_own and name in exports and not _NON_API_MODULE.fullmatch(name):
                yield name, target, True
        elif target and (name in exports or not _is_plain_variable(resolver, target)):
            yield name, target, name in exports or module.is_init_module

    submodules = resolver.list_submodules(module)
    listed = [resolver.get_member(module, name) for name in submodules if name in exports]
    listed_count = sum(isinstance(target, Module) for target in listed)
    is_closed = listed_count >= min(_MIN_LISTED_SUBMODULES, len(exports) or 1)
    for name in filter(is_public, submodules):
        if name not in exports and not _NON_API_MODULE.fullmatch(name) and not name.startswith("test_"):
            submodule = resolver.load_module(f"{module.path}.{name}")
            if submodule and (not is_closed or (submodule.exports and not submodule.is_init_module)):
                yield name, submodule, False


def _declares_exports(module: Module) -> bool:
    """Also False when `__all__` cannot be evaluated statically."""
    declaration = module.members.get("__all__")
    if module.exports:
        return all(isinstance(export, str) or export.name == "__all__" for export in module.exports)
    return isinstance(declaration, Attribute) and str(declaration.value) in ("[]", "()")


def _is_plain_variable(resolver: Resolver, target: Object) -> bool:
    """Whether `target` is a variable with no docstring, nor a documented class in its package."""
    if not target.is_attribute or target.docstring:
        return False
    cls = resolver.get_instance_class(target)
    return not (cls and cls.docstring and get_top_package(cls) == get_top_package(target))


def _get_exports(resolver: Resolver, module: Module, visited: set[str]) -> list[str]:
    """Evaluate `__all__`, including the lists that it takes from other modules."""
    visited.add(module.path)
    names = []
    for export in module.exports or []:
        if isinstance(export, str):
            names.append(export)
            continue
        source = resolver.load_module(export.canonical_path.rpartition(".")[0])
        if source and source.path not in visited:
            names += _get_exports(resolver, source, visited)
    return names


def _list_undeclared_names(resolver: Resolver, module: Module, visited: set[str]) -> Iterator[str]:
    """Yield star imports from the same package and, without `__all__`, definitions and re-exports."""
    visited.add(module.path)
    package = get_top_package(module)
    for name, member in module.members.items() if not _declares_exports(module) else ():
        origin = member.target_path.partition(".")[0].lstrip("_") if isinstance(member, Alias) else None
        if origin is None or (module.is_init_module and origin == package):
            yield name
    for source in resolver.get_star_imports(module):
        if source.path not in visited and get_top_package(source) == package:
            yield from _get_exports(resolver, source, set())
            if not _declares_exports(source):
                yield from _list_undeclared_names(resolver, source, visited)
