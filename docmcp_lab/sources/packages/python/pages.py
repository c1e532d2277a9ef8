"""Renders an entry of the API reference as a page: summary, signature, docstring and members."""

import re
from pathlib import Path

from griffe import Attribute, Class, ExprAttribute, ExprCall, ExprName, Function, Object

from docmcp_lab.sources.packages.python import signatures
from docmcp_lab.sources.packages.python.annotations import expand_aliases, split_annotation
from docmcp_lab.sources.packages.python.constructors import find_constructors
from docmcp_lab.sources.packages.python.docstrings import convert_docstring
from docmcp_lab.sources.packages.python.entries import Entry, Reference
from docmcp_lab.sources.packages.python.idioms import get_accessor_class
from docmcp_lab.sources.packages.python.parsing import get_deprecation
from docmcp_lab.sources.packages.python.public_names import get_top_package
from docmcp_lab.sources.packages.python.resolver import Resolver
from docmcp_lab.sources.packages.python.standard_library import find_function
from docmcp_lab.sources.packages.symbols import Symbol

_UNINFORMATIVE_BASES = ("object", "Generic", "ABC")
# Other `deprecated` directives concern a parameter or one behaviour, not the whole object.
_DEPRECATION_NOTICE = re.compile(
    r"\A\W*deprecated\b(?! \w)|^\.\. deprecated::.*\s+(Use .*)", re.IGNORECASE | re.MULTILINE
)


def build_symbol(entry: Entry, reference: Reference) -> Symbol:
    target, docstring = entry.target, entry.docstring
    functions = _list_functions(reference.resolver, target)
    variants = [variant for function in functions for variant in signatures.select_variants(function)]
    constructor = functions[0] if functions and target.is_class else None
    if constructor and constructor.docstring and constructor.docstring.value != docstring:
        docstring = f"{docstring}\n\n{constructor.docstring.value}"
    fields = _list_fields(entry, variants, reference)
    annotations = [(name, getattr(field, "annotation", None)) for name, field in fields.items()]
    for variant in variants:
        annotations += [(parameter.name, parameter.annotation) for parameter in variant.parameters]
        annotations.append(("Returns", variant.returns))
    if not variants and not target.is_class:
        annotations.append(("Returns", getattr(target, "annotation", None) or getattr(target, "value", None)))
    # A numpydoc docstring already describes these types in words.
    described = set(re.findall(r"\w+", " ".join(re.findall(r"(?m)^([\w*, ]+)(?: :|\n---)", docstring))))
    undescribed = [annotation for name, annotation in annotations if name not in described]
    parameter_docs = {name: text for name, hint in annotations if (text := split_annotation(hint)[1])}
    return Symbol(
        name=entry.name,
        language="python",
        signatures=_format_signatures(entry, variants, fields, reference),
        text=convert_docstring(docstring),
        parameters=parameter_docs,
        type_aliases=expand_aliases(reference.resolver, undescribed, get_top_package(target)),
        synonym_of=entry.synonym_of,
        deprecation=_find_deprecation(entry, constructor),
        aliases=entry.aliases,
        source_location=_get_source_location(target),
    )


def _list_functions(resolver: Resolver, target: Object | None) -> list[Function]:
    """Return what a call of `target` runs. `IntList = SomeClass[int]` is called like the class."""
    visited = set()
    while isinstance(target, Attribute) and "module-attribute" in target.labels and target not in visited:
        if function := _find_bound_method(resolver, target.value) or find_function(target.value):
            return [function]
        visited.add(target)
        target = resolver.resolve_name(target.value)
    if isinstance(target, Class):
        return find_constructors(resolver, target)
    return [target] if isinstance(target, Function) and not visited else []


def _find_bound_method(resolver: Resolver, value: object) -> Function | None:
    """Return the method in `name = SomeClass(...).method`."""
    match value:
        case ExprAttribute(values=[ExprCall() as call, ExprName() as method_name]):
            cls = resolver.resolve_name(call.function)
            method = resolver.get_member(cls, method_name.name) if isinstance(cls, Class) else None
            return method if isinstance(method, Function) else None
    return None


def _list_fields(entry: Entry, constructors: list[Function], reference: Reference) -> dict[str, Object]:
    """Return the attributes of a class that neither a page nor a generated constructor shows."""
    if not isinstance(cls := entry.target, Class):
        return {}
    generated = [constructor.parameters for constructor in constructors if constructor.parent is None]
    return {
        name: member
        for name, member in reference.get_members(cls).items()
        if isinstance(member, Attribute) and member.parent is cls
        if "class-attribute" in member.labels or member.annotation
        if f"{entry.name}.{name}" not in reference.entries
        if not any(name in parameters and not isinstance(member.value, ExprCall) for parameters in generated)
    }


def _format_signatures(
    entry: Entry, variants: list[Function], fields: dict[str, Object], reference: Reference
) -> list[str]:
    target, name = entry.target, entry.name.rpartition(".")[2]
    is_class_alias = target.is_attribute and any(item.name in ("__init__", "__new__") for item in variants)
    if isinstance(target, Class) or is_class_alias:
        calls = [f"({signatures.format_parameters(variant)})" for variant in variants] or [""]
        first, *others = [f"class {name}{call}" for call in calls]
        if isinstance(target, Attribute):
            first += f"  # alias of {target.value}"
        elif isinstance(target, Class) and (base := _get_base_name(target, reference)):
            first += f"  # subclass of {base}"
        declarations = [signatures.format_declaration(*field) for field in fields.items()]
        return ["\n    ".join([first, *declarations]), *others]
    if variants or target.is_module or get_accessor_class(reference.resolver, target):
        return [signatures.format_function(name, variant) for variant in variants]
    declaration = signatures.format_declaration(name, target)
    return [] if declaration == name else [declaration]


def _get_base_name(cls: Class, reference: Reference) -> str:
    """Return the nearest base that has a page, or else the first one from another package."""
    mro = reference.resolver.get_mro(cls)
    names = [reference.names[base][0] for base in mro[1:] if base in reference.names]
    paths = [base.canonical_path for owner in mro for base in owner.bases if not isinstance(base, str)]
    own_package = cls.path.partition(".")[0]
    names += [path for path in paths if path.partition(".")[0] != own_package]
    return next((name for name in names if name.rpartition(".")[2] not in _UNINFORMATIVE_BASES), "")


def _find_deprecation(entry: Entry, constructor: Function | None) -> str | None:
    """A class is also deprecated by its own constructor."""
    owners = (
        [entry.target, constructor] if constructor and constructor.parent is entry.target else [entry.target]
    )
    messages = [message for message in map(get_deprecation, owners) if message is not None]
    if notice := _DEPRECATION_NOTICE.search(entry.docstring):
        messages.append(convert_docstring(notice[1] or ""))
    return next(filter(None, messages), "") if messages else None


def _get_source_location(target: Object) -> str:
    """Return `package/module.py:LINE`, which is the same on every machine."""
    file = target.module.filepath
    if not isinstance(file, Path):
        return ""
    depth = target.module.path.count(".") + 1 + (file.stem == "__init__")
    return "/".join(file.parts[-depth:]) + (f":{target.lineno}" if target.lineno else "")
