"""Static recognition of common idioms that build an API at import time."""

import ast
import inspect
from collections.abc import Iterable
from contextlib import suppress

import griffe
from griffe import Attribute, Class, ExprCall, Function, Object

from docmcp_lab.sources.packages.python.resolver import Resolver

_MAX_INDIRECTIONS = 12


def get_accessor_class(resolver: Resolver, member: Object) -> Class | None:
    """Return the class in `name = Descriptor("name", SomeClass)`, whose members `name` exposes."""
    descriptor = resolver.get_instance_class(member)
    if not (isinstance(member, Attribute) and descriptor and resolver.get_member(descriptor, "__get__")):
        return None
    return next(iter(resolver.resolve_names(_get_arguments([member.value]), Class)), None)


def get_delegated_members(resolver: Resolver, cls: Class) -> dict[str, Object]:
    """Return the members that a decorator such as `@delegates(Other, ["a", "b"])` copies into `cls`."""
    members = {}
    for decorator in cls.decorators:
        arguments = [argument for argument in _get_arguments([decorator.value]) if type(argument) is not str]
        for source in resolver.resolve_names(arguments, Class):
            for name in _evaluate_strings(resolver, arguments):
                if member := resolver.get_member(source, name):
                    members[name] = member
    return members


def get_docstring(resolver: Resolver, member: Object) -> str:
    """Return the docstring of `member`, including one set by `property(doc=...)` or `@wraps(other)`."""
    if member.docstring:
        return member.docstring.value
    if isinstance(member, Function):
        arguments = _get_arguments(decorator.value for decorator in member.decorators)
        wrapped = resolver.resolve_names(arguments, Function)
        return next((function.docstring.value for function in wrapped if function.docstring), "")
    texts = _evaluate_strings(resolver, _get_arguments([getattr(member, "value", None)]))
    return next((inspect.cleandoc(text) for text in texts if text.count(" ") > 3 and "\n" in text), "")


def _evaluate_strings(resolver: Resolver, expressions: Iterable[object], depth: int = 0) -> list[str]:
    """Return the string constants in `expressions`, which are built from literals, names, `+` and `*`."""
    texts = []
    for expression in expressions if depth <= _MAX_INDIRECTIONS else ():
        operands: Iterable[object] = ()
        if isinstance(expression, str):
            with suppress(ValueError, SyntaxError):
                if isinstance(value := ast.literal_eval(expression), str):
                    texts.append(value)
        elif isinstance(expression, griffe.ExprList | griffe.ExprTuple):
            operands = expression.elements
        elif isinstance(expression, griffe.ExprBinOp):
            operands = [expression.left, expression.right]
        elif isinstance(expression, griffe.ExprVarPositional):
            operands = [expression.value]
        else:
            operands = [attribute.value for attribute in resolver.resolve_names([expression], Attribute)]
        texts += _evaluate_strings(resolver, operands, depth + 1)
    return texts


def _get_arguments(calls: Iterable[object]) -> list[object]:
    arguments = [argument for call in calls if isinstance(call, ExprCall) for argument in call.arguments]
    return [value.value if isinstance(value, griffe.ExprKeyword) else value for value in arguments]
