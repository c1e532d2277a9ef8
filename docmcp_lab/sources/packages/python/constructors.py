"""Finds a class's constructor, including one that a dataclass or a similar library generates."""

from collections.abc import Iterator

import griffe
from griffe import Attribute, Class, Expr, ExprCall, Function, Parameter, ParameterKind

from docmcp_lab.sources.packages.python.resolver import Resolver
from docmcp_lab.sources.packages.python.standard_library import find_inherited_constructor

_DATACLASS_DECORATORS = {"dataclass", "define", "frozen", "mutable"}
_FIELD_FUNCTIONS = {"field", "Field", "ib"}


def find_constructors(resolver: Resolver, cls: Class) -> list[Function]:
    for ancestor in resolver.get_mro(cls):
        methods = [ancestor.members.get(name) for name in ("__init__", "__new__")]
        if functions := [method for method in methods if isinstance(method, Function)]:
            # One of the two often only forwards `*args, **kwargs`.
            return list(filter(_has_named_parameters, functions)) or functions[:1]
        if (options := _get_dataclass_options(resolver, ancestor)) and options.get("init") != "False":
            fields = {field.name: field for field in _list_fields(resolver, ancestor)}
            parameters = sorted(fields.values(), key=lambda field: field.kind is ParameterKind.keyword_only)
            return [Function("__init__", parameters=griffe.Parameters(*parameters))]
    bases = [base for ancestor in resolver.get_mro(cls) for base in ancestor.bases]
    constructor = find_inherited_constructor([base for base in bases if not resolver.resolve_name(base)])
    return [constructor] if constructor else []


def _has_named_parameters(method: Function) -> bool:
    variadic_kinds = (ParameterKind.var_positional, ParameterKind.var_keyword)
    return any(parameter.kind not in variadic_kinds for parameter in list(method.parameters)[1:])


def _get_dataclass_options(resolver: Resolver, cls: Class) -> dict[str, str] | None:
    """Return options such as `kw_only` if the constructor of `cls` is generated from its fields."""
    for decorator in cls.decorators:
        if decorator.callable_path.rpartition(".")[2] in _DATACLASS_DECORATORS:
            return {"init": "True"} | _get_keywords(decorator.value)
    if any(isinstance(base, Expr) and base.canonical_name == "NamedTuple" for base in cls.bases):
        return {"init": "True"}
    # PEP 681, by which pydantic and others declare the same behaviour.
    bases = resolver.get_mro(cls)[1:]
    metaclasses = resolver.resolve_names([base.keywords.get("metaclass") for base in bases], Class)
    for decorator in (decorator for owner in (*bases, *metaclasses) for decorator in owner.decorators):
        if decorator.callable_path.endswith(".dataclass_transform"):
            return {"kw_only": _get_keywords(decorator.value).get("kw_only_default", "False")}
    return None


def _list_fields(resolver: Resolver, cls: Class) -> Iterator[Parameter]:
    for ancestor in reversed(resolver.get_mro(cls)):
        if not (options := _get_dataclass_options(resolver, ancestor)):
            continue
        for name, member in ancestor.members.items():
            # griffe does not give a ClassVar this label.
            if not (isinstance(member, Attribute) and "instance-attribute" in member.labels):
                continue
            default, keywords = _parse_default(member.value)
            if str(member.annotation).endswith("KW_ONLY"):
                options["kw_only"] = "True"
            elif member.annotation and keywords.get("init") != "False":
                is_keyword = (options | keywords).get("kw_only") == "True"
                kind = ParameterKind.keyword_only if is_keyword else ParameterKind.positional_or_keyword
                yield Parameter(name, annotation=member.annotation, kind=kind, default=default)


def _parse_default(value: str | Expr | None) -> tuple[str | Expr | None, dict[str, str]]:
    """Return a field's default, and the keyword arguments of its `field(...)` call."""
    if not (isinstance(value, ExprCall) and value.canonical_name in _FIELD_FUNCTIONS):
        return value, {}
    keywords = _get_keywords(value)
    if factory := keywords.get("default_factory") or keywords.get("factory"):
        return f"({factory})()" if factory.startswith("lambda") else f"{factory}()", keywords
    positional = [str(argument) for argument in value.arguments if type(argument) is not griffe.ExprKeyword]
    default = keywords.get("default") or next(iter(positional), "...")
    return None if default == "..." else default, keywords


def _get_keywords(call: object) -> dict[str, str]:
    arguments = call.arguments if isinstance(call, ExprCall) else []
    return {keyword.name: str(keyword.value) for keyword in arguments if type(keyword) is griffe.ExprKeyword}
