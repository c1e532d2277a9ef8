"""Parses one source file with griffe, and records the deprecations that griffe leaves out."""

import ast
import operator
import re
import tokenize
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import griffe
from griffe import Class, Function, Module, Object

_DEPRECATION_DECORATOR = re.compile(r"(.*\.)?_?deprecated?(_(api|class|func|function|method))?")
_COMPARISONS = {ast.Lt: operator.lt, ast.LtE: operator.le, ast.Gt: operator.gt, ast.GtE: operator.ge}


def parse_file(name: str, file: Path, parent: Module | None, python_version: str) -> Module:
    extensions = griffe.Extensions(_Extension(tuple(map(int, python_version.split(".")))))
    with tokenize.open(file) as source, warnings.catch_warnings(action="ignore"):
        module = griffe.visit(name, file, source.read(), parent=parent, extensions=extensions)
    _register_overloads(module)
    if isinstance(imported := module.members.get("__all__"), griffe.Alias):
        module.exports = [griffe.ExprName("__all__", parent=imported.target_path.rpartition(".")[0])]
    return module


def get_deprecation(target: Object) -> str | None:
    """Return the message, possibly empty, with which the code deprecates `target`. None if it does not."""
    if isinstance(target, Function) and is_overload(target) and target.overloads:
        messages = [overload.extra["docmcp"].get("deprecation") for overload in target.overloads]
        return None if None in messages else messages[0]
    return target.extra["docmcp"].get("deprecation")


def is_overload(function: Function) -> bool:
    return any(decorator.callable_path.endswith(".overload") for decorator in function.decorators)


class _Extension(griffe.Extension):
    def __init__(self, python_version: tuple[int, ...]) -> None:
        self._python_version = python_version

    def on_node(self, *, node: Any, **_: Any) -> None:
        """Remove the branches for other Python versions, since griffe keeps the last definition."""
        if isinstance(node, ast.Module | ast.ClassDef):
            node.body = list(self._select_branches(node.body))

    def on_instance(self, *, node: Any, obj: Object, **_: Any) -> None:
        for decorator in getattr(node, "decorator_list", ()):
            function = decorator.func if isinstance(decorator, ast.Call) else decorator
            if _DEPRECATION_DECORATOR.fullmatch(ast.unparse(function)):
                obj.extra["docmcp"]["deprecation"] = _get_message(decorator)
        if warning := _find_deprecation_warning(getattr(node, "body", [])):
            obj.extra["docmcp"].setdefault("deprecation", _get_message(warning))

    def _select_branches(self, statements: list[ast.stmt]) -> Iterator[ast.stmt]:
        for statement in statements:
            match statement:
                case ast.If(test=ast.Compare(ast.Attribute(attr="version_info"), [op], [ast.Tuple(parts)])):
                    version = tuple(getattr(part, "value", None) for part in parts)
                    if type(op) in _COMPARISONS and all(isinstance(part, int) for part in version):
                        is_true = _COMPARISONS[type(op)](self._python_version, version)
                        yield from self._select_branches(statement.body if is_true else statement.orelse)
                        continue
            yield statement


def _find_deprecation_warning(body: list[ast.stmt]) -> ast.Call | None:
    """Only a warning before any branch counts. A conditional one concerns an argument, not the object."""
    for statement in body:
        match statement:
            case ast.Expr(ast.Call(ast.Attribute(attr="warn") | ast.Name("warn")) as call):
                return call if "deprecat" in ast.unparse(call).lower() else None
            case ast.Expr() | ast.Assign() | ast.Import() | ast.ImportFrom():
                continue
        break
    return None


def _get_message(call: ast.expr) -> str:
    """Return the longest literal argument, which tells a message from a version number."""
    arguments = [*call.args, *(keyword.value for keyword in call.keywords)] if type(call) is ast.Call else []
    values = [argument.value for argument in arguments if isinstance(argument, ast.Constant)]
    return " ".join(max((value for value in values if isinstance(value, str)), key=len, default="").split())


def _register_overloads(scope: Module | Class) -> None:
    """Let the first overload represent a function that has no implementation, as in a stub."""
    for name, overloads in scope.overloads.items():
        if overloads:
            overloads[0].overloads = overloads
            scope.members.setdefault(name, overloads[0])
    for member in scope.members.values():
        if isinstance(member, Class):
            _register_overloads(member)
