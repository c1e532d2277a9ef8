"""Formats the declaration of a class, function or attribute as Python code."""

import griffe
from griffe import Class, Function, Object, Parameter, ParameterKind

from docmcp_lab.sources.packages.python.annotations import split_annotation
from docmcp_lab.sources.packages.python.parsing import is_overload

MAX_VALUE_CHARACTERS = 120
# Overloads that only add types to an implementation are shown if they fit in this many characters.
MAX_OPTIONAL_OVERLOAD_CHARACTERS = 600
_VARIADIC_PREFIXES = {ParameterKind.var_positional: "*", ParameterKind.var_keyword: "**"}


def select_variants(function: Function) -> list[Function]:
    """Return the implementation, its overloads or both, whichever describe how to call `function`."""
    overloads = function.overloads or []
    if is_overload(function):
        return overloads
    parameters = [parameter for parameter in _list_parameters(function) if not _is_variadic(parameter)]
    if any(parameter.annotation and str(parameter.annotation) != "Any" for parameter in parameters):
        return [function]
    length = sum(len(format_parameters(overload)) for overload in overloads)
    return [function] if parameters and length > MAX_OPTIONAL_OVERLOAD_CHARACTERS else [function, *overloads]


def format_function(name: str, function: Function) -> str:
    labels: list[str] = [label for label in ("classmethod", "staticmethod") if label in function.labels]
    if is_overload(function) and "deprecation" in function.extra["docmcp"]:
        labels.append("deprecated")
    decorators = "".join(f"@{label}\n" for label in labels)
    keyword = "async def" if "async" in function.labels else "def"
    returns = f" -> {split_annotation(function.returns)[0]}" if function.returns else ""
    return f"{decorators}{keyword} {name}({format_parameters(function)}){returns}"


def format_declaration(name: str, member: Object) -> str:
    annotation = split_annotation(getattr(member, "annotation", None))[0]
    value = str(getattr(member, "value", None) or "...")
    is_shown = value != "..." and len(value) <= MAX_VALUE_CHARACTERS and "\\n" not in value
    keyword = "type " if isinstance(member, griffe.TypeAlias) else ""
    return keyword + name + (f": {annotation}" if annotation else "") + (f" = {value}" if is_shown else "")


def format_parameters(function: Function) -> str:
    parts: list[str] = []
    previous_kind = None
    for parameter in _list_parameters(function):
        kind = parameter.kind
        if previous_kind is ParameterKind.positional_only and kind is not previous_kind:
            parts.append("/")
        if kind is ParameterKind.keyword_only and previous_kind not in (kind, ParameterKind.var_positional):
            parts.append("*")
        annotation = split_annotation(parameter.annotation)[0]
        text = (_VARIADIC_PREFIXES.get(kind, "") if kind else "") + parameter.name
        text += f": {annotation}" if annotation else ""
        if parameter.default is not None and not _is_variadic(parameter):
            text += f"{' = ' if annotation else '='}{parameter.default}"
        parts.append(text)
        previous_kind = kind
    return ", ".join(parts + ["/"] * (previous_kind is ParameterKind.positional_only))


def _list_parameters(function: Function) -> list[Parameter]:
    """Omit `self` and `cls`."""
    is_bound = isinstance(function.parent, Class) and "staticmethod" not in function.labels
    parameters = list(function.parameters)
    return parameters[1:] if is_bound and parameters and not _is_variadic(parameters[0]) else parameters


def _is_variadic(parameter: Parameter) -> bool:
    return parameter.kind in _VARIADIC_PREFIXES
