"""Signatures from the standard library, much of which has no source to parse."""

import importlib
import inspect
import sys
from abc import ABCMeta

from griffe import Expr, Function, Parameter, ParameterKind, Parameters

from docmcp_lab.sources.packages.python.resolver import is_name

# Importing one of these prints text or opens a browser.
_MODULES_WITH_SIDE_EFFECTS = {"antigravity", "this"}
_LITERAL_TYPES = (bool, int, float, str, bytes, tuple, type(None))
_KINDS = {
    inspect.Parameter.POSITIONAL_ONLY: ParameterKind.positional_only,
    inspect.Parameter.POSITIONAL_OR_KEYWORD: ParameterKind.positional_or_keyword,
    inspect.Parameter.VAR_POSITIONAL: ParameterKind.var_positional,
    inspect.Parameter.KEYWORD_ONLY: ParameterKind.keyword_only,
    inspect.Parameter.VAR_KEYWORD: ParameterKind.var_keyword,
}


def find_inherited_constructor(bases: list[str | Expr]) -> Function | None:
    """The constructor of the first of `bases` that has one. None unless all are plain standard classes."""
    classes = list(map(_import_object, bases))
    # Another metaclass, such as that of an enumeration, changes what a call of the class means.
    if not all(type(cls) in (type, ABCMeta) for cls in classes):
        return None
    for cls in classes:
        constructor = _describe_callable("__init__", cls)
        if constructor is None or len(constructor.parameters):
            return constructor
    return None


def find_function(expression: str | Expr | None) -> Function | None:
    """The standard function that `expression` names."""
    target = _import_object(expression) if is_name(expression) else None
    return _describe_callable("function", target) if inspect.isroutine(target) else None


def _import_object(expression: str | Expr | None) -> object:
    """Only top-level modules are imported, since a submodule such as `__main__` may run a program."""
    path = expression.canonical_path if isinstance(expression, Expr) else ""
    module_name, _, name = path.rpartition(".")
    module_name = module_name or "builtins"
    is_standard = module_name in sys.stdlib_module_names and not module_name.startswith("__")
    if not is_standard or module_name in _MODULES_WITH_SIDE_EFFECTS:
        return None
    try:
        return getattr(importlib.import_module(module_name), name, None)
    except ImportError:
        return None


def _describe_callable(name: str, target: object) -> Function | None:
    try:
        signature = inspect.signature(target)  # type: ignore[arg-type]
    except ValueError:
        return None
    parameters = [
        Parameter(parameter.name, kind=_KINDS[parameter.kind], default=_format_default(parameter.default))
        for parameter in signature.parameters.values()
    ]
    return Function(name, parameters=Parameters(*parameters))


def _format_default(value: object) -> str | None:
    if value is inspect.Parameter.empty:
        return None
    return repr(value) if type(value) in _LITERAL_TYPES else "..."
