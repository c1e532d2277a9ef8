"""The documentation that type annotations hold: `Annotated[..., Doc()]` texts and type aliases."""

import ast
import inspect
import re
from collections import deque
from collections.abc import Iterable
from contextlib import suppress

import griffe
from griffe import Attribute, Expr, ExprCall, ExprSubscript, Object

from docmcp_lab.sources.packages.python.public_names import get_top_package
from docmcp_lab.sources.packages.python.resolver import Resolver

MAX_ALIAS_CHARACTERS = 1500
_METADATA_PREFIXES = {"Doc": "", "deprecated": "**Deprecated.** "}


def split_annotation(annotation: str | Expr | None) -> tuple[str, str]:
    """Return the type, and the Markdown of its `Doc()` (PEP 727) and `deprecated()` metadata."""
    match annotation:
        case ExprSubscript(left=Expr(canonical_name="Annotated"), slice=griffe.ExprTuple(elements)):
            texts = {index: text for index, element in enumerate(elements) if (text := _read_text(element))}
            remaining = [str(element) for index, element in enumerate(elements) if index not in texts]
            if texts:
                type_text = f"Annotated[{', '.join(remaining)}]" if remaining[1:] else remaining[0]
                return type_text, "\n\n".join(texts.values())
    return str(annotation or ""), ""


def expand_aliases(resolver: Resolver, annotations: Iterable[object], package: str) -> list[str]:
    """Return `Name = definition` for the aliases of `package` in `annotations`, and those that they use."""
    definitions: dict[Object, str] = {}
    remaining_characters = MAX_ALIAS_CHARACTERS
    pending = deque(annotations)
    while pending:
        for expression in _list_names(pending.popleft()):
            target = resolver.resolve_name(expression)
            if target is None or target in definitions or get_top_package(target) != package:
                continue
            value = _get_alias_value(target)
            definition = f"{expression} = {value}"
            if value and len(definition) <= remaining_characters:
                definitions[target] = definition
                remaining_characters -= len(definition)
                pending.append(value)
    return list(definitions.values())


def _read_text(metadata: str | Expr) -> str:
    match metadata:
        case ExprCall(Expr(canonical_name=name), [str(literal), *_]) if name in _METADATA_PREFIXES:
            with suppress(ValueError, SyntaxError):
                return _METADATA_PREFIXES[name] + inspect.cleandoc(str(ast.literal_eval(literal)))
    return ""


def _list_names(expression: object) -> list[Expr]:
    if isinstance(expression, griffe.ExprName | griffe.ExprAttribute):
        return [expression]
    parts = expression.iterate(flat=False) if isinstance(expression, Expr) else ()
    return [name for part in parts if part is not expression for name in _list_names(part)]


def _get_alias_value(target: Object) -> str | Expr | None:
    if isinstance(target, griffe.TypeAlias):
        return target.value
    if not isinstance(target, Attribute) or "module-attribute" not in target.labels:
        return None
    if target.annotation:
        return target.value if re.search(r"\bTypeAlias$", str(target.annotation)) else None
    return target.value if isinstance(target.value, ExprSubscript | griffe.ExprBinOp) else None
