"""Turns a function from a notebook or script into source code that stands alone, and loads such source."""

import ast
import builtins
import inspect
import linecache
import re
import symtable
import sys
import textwrap
from collections.abc import Callable, Iterator
from functools import cache
from importlib.metadata import packages_distributions
from typing import Any

from docmcp_lab.core.errors import StageError
from docmcp_lab.core.hashing import compute_digest
from docmcp_lab.core.public_names import PUBLIC_MODULES
from docmcp_lab.retrieval.contracts import Traits
from docmcp_lab.retrieval.models.spec import ModelSpec

_PACKAGE = "docmcp_lab"
_INTERNAL_IMPORT = re.compile(rf"\bfrom {_PACKAGE}\.[\w.]+ import (\([^)]*\)|[\w ,]+)")
_INTERNAL_MODULE_IMPORT = re.compile(rf"\bimport {_PACKAGE}\.[\w.]+")
# The public names of the internal functions that stages stored in format 1 may import under another name.
_PUBLIC_NAMES = {
    "best_chunks": "find_best_chunks",
    "fold": "fold_word",
    "plain_text": "extract_plain_text",
    "standardised": "standardize_scores",
    "words": "split_words",
}


def capture_source(function: Callable[..., Any], **constants: object) -> str:
    """`function` without its decorators, after the imports and helper functions that it uses.

    Each of `constants` that is not None is defined too: a function by its source, a record by its repr.
    """
    imports: set[str] = set()
    definitions: dict[str, str] = {}

    def add_definition(name: str, source: str, visible: dict[str, Any]) -> None:
        definitions[name] = source
        for used_name in sorted(set(_find_global_names(symtable.symtable(source, name, "exec")))):
            if used_name not in definitions and (used_name in visible or not hasattr(builtins, used_name)):
                add_dependency(used_name, visible.get(used_name))

    def add_function(name: str, helper: Callable[..., Any], source: str) -> None:
        alias = f"\n{name} = {helper.__name__}\n" if name != helper.__name__ else ""
        add_definition(
            name, source + alias, {**helper.__globals__, **inspect.getclosurevars(helper).nonlocals}
        )

    def add_dependency(name: str, value: object) -> None:
        helper = inspect.unwrap(value) if callable(value) else None
        if statement := _format_import(name, value):
            imports.add(statement)
        elif inspect.isfunction(helper) and not helper.__module__.startswith(_PACKAGE):
            add_function(name, helper, _read_source(helper, name))
        else:
            raise StageError(
                f"The stage {function.__name__} uses {name!r}, which lives outside it and so cannot be "
                f"saved or exported. Define {name} inside the stage, or make it a keyword setting."
            )

    source = _read_source(function, function.__name__)
    def_line = ast.parse(source).body[0].lineno - 1
    add_function(function.__name__, function, "".join(source.splitlines(keepends=True)[def_line:]))
    for name, value in constants.items():
        if callable(value):
            add_dependency(name, value)
        elif value is not None:
            records = {"ModelSpec": ModelSpec, "Traits": Traits}
            add_definition(name, f"{name} = {value!r}\n", records)
    return "\n".join((*sorted(imports), "", *reversed(definitions.values()))).lstrip()


@cache
def load_source(source: str, name: str) -> tuple[str, dict[str, Any]]:
    """Execute captured source, so that a lab and its export run the same code.

    Returns the source with only public imports, and its namespace.
    """
    source = _INTERNAL_IMPORT.sub(_migrate_import, source)
    source = _INTERNAL_MODULE_IMPORT.sub(f"import {_PACKAGE}", source)
    filename = f"<stage {name} {compute_digest(source)[:8]}>"
    linecache.cache[filename] = (len(source), None, source.splitlines(keepends=True), filename)
    namespace: dict[str, Any] = {"__name__": filename}
    exec(compile(source, filename, "exec"), namespace)
    return source, namespace


def find_imported_distributions(source: str) -> set[str]:
    """The installed distributions that captured source imports."""
    modules = set()
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            modules |= {alias.name.partition(".")[0] for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            modules.add((node.module or "").partition(".")[0])
    for module in modules:
        if not is_installed(module):
            raise StageError(
                f"A stage imports {module!r}, which is not an installed package, so an export would lack it. "
                "Import the functions that you need by name outside the stage, or install the module."
            )
    return {name for module in modules - {_PACKAGE} for name in _get_distributions().get(module, ())}


def is_installed(module: str) -> bool:
    top_level = module.partition(".")[0]
    return top_level in sys.stdlib_module_names or top_level == _PACKAGE or top_level in _get_distributions()


def _migrate_import(statement: re.Match[str]) -> str:
    """Import from the top-level package, because internal modules move between releases."""
    aliases = []
    for item in filter(str.strip, statement[1].strip("()").split(",")):
        name, *_, local_name = item.split() * 2
        public_name = _PUBLIC_NAMES.get(name, name)
        if public_name not in PUBLIC_MODULES:
            raise StageError(
                f"A stage imports the internal name {name!r} ({statement[0]}), which cannot be saved or "
                f"loaded. Define the stage again, with names from {_PACKAGE} itself."
            )
        aliases.append(public_name if public_name == local_name else f"{public_name} as {local_name}")
    return f"from {_PACKAGE} import {', '.join(aliases)}"


def _read_source(function: Callable[..., Any], name: str) -> str:
    try:
        if function.__name__ == "<lambda>":
            raise OSError("it is a lambda")
        source = textwrap.dedent(inspect.getsource(function))
        ast.parse(source)
    except (OSError, SyntaxError) as error:
        raise StageError(
            f"The source of {name!r} cannot be read ({error}), so it cannot be saved or exported. "
            "Define it with `def` at the top level of a notebook cell or a file."
        ) from None
    return source


def _find_global_names(table: symtable.SymbolTable) -> Iterator[str]:
    """Annotations are never evaluated, so their names are left out."""
    yield from (name.get_name() for name in table.get_symbols() if name.is_global() and name.is_referenced())
    for child in table.get_children():
        if child.get_type() != symtable.SymbolTableType.ANNOTATION:
            yield from _find_global_names(child)


def _format_import(name: str, value: object) -> str | None:
    if inspect.ismodule(value):
        alias = f" as {name}" if name != value.__name__ else ""
        return f"import {value.__name__}{alias}" if is_installed(value.__name__) else None
    if name in PUBLIC_MODULES and getattr(sys.modules[_PACKAGE], name) is value:
        return f"from {_PACKAGE} import {name}"
    module, original = getattr(value, "__module__", None) or "", getattr(value, "__name__", name)
    if is_installed(module) and getattr(sys.modules.get(module), original, None) is value:
        return f"from {module} import {original}" + (f" as {name}" if name != original else "")
    return None


_get_distributions = cache(packages_distributions)
