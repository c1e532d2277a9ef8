"""Builds a symbol for each export of a package's modules, and for their documented methods."""

from collections.abc import Iterator, Mapping

from docmcp_lab.core.text.markdown import format_code_block
from docmcp_lab.sources.formats.fences import mask_code_blocks
from docmcp_lab.sources.formats.writing import format_code_span, format_list_item
from docmcp_lab.sources.packages.npm import declarations as syntax
from docmcp_lab.sources.packages.npm.parsing import Declaration, Entity
from docmcp_lab.sources.packages.npm.resolver import Resolver
from docmcp_lab.sources.packages.symbols import MAX_LEAD_SIGNATURE_CHARACTERS, Symbol

MAX_TYPE_CHARACTERS = 3000


class ApiReference:
    """`modules` maps each import specifier to its module, the main one first."""

    def __init__(self, resolver: Resolver, modules: Mapping[str, Entity]) -> None:
        self._resolver = resolver
        self._names: dict[Entity, list[str]] = {}
        self._default_exports: dict[Entity, str] = {}
        for specifier, module in modules.items():
            self._names.setdefault(resolver.follow_assignment(module), []).append(specifier)
        # Breadth first, so that an export's canonical name is its shortest in the earliest module.
        namespaces = list(self._names)
        for namespace in namespaces:
            namespaces += self._name_exports(namespace)

    def build_symbols(self) -> Iterator[Symbol]:
        for entity, (name, *aliases) in self._names.items():
            symbol = self._build_symbol(name, entity.declarations)
            symbol.aliases = aliases
            # The notes concern the whole symbol, so they precede sections such as "Examples".
            section_start = f"\n{mask_code_blocks(symbol.text)}\n## ".index("\n## ")
            notes = [symbol.text[:section_start].rstrip()]
            if entity in self._default_exports:
                notes.append(f"Default export of `{self._default_exports[entity]}`.")
            elif entity.name not in ("", name.rpartition(".")[2]) and symbol.signatures:
                notes.append(f"Declared as `{entity.name}`.")
            if bases := [self._names[base][0] for base in self._list_bases(entity) if base in self._names]:
                notes.append(f"Inherits from {', '.join(map(format_code_span, bases))}.")
            notes.append(symbol.text[section_start:])
            items: list[str] = []
            for member_name, overloads in self._collect_members(entity).items():
                if self._has_page(member_name, overloads):
                    yield self._build_symbol(f"{name}.{member_name}", overloads)
                else:
                    items += map(_format_member, overloads)
            notes += ["## Properties and methods", "\n".join(dict.fromkeys(items))] if items else []
            symbol.text = "\n\n".join(filter(None, notes))
            yield symbol

    def _name_exports(self, namespace: Entity) -> Iterator[Entity]:
        """Record the names of the exports of `namespace`, and yield those that are new namespaces."""
        exports = self._resolver.get_exports(namespace)
        first, *others = self._names[namespace]
        prefixes = [first, *(other for other in others if not other.endswith(".default"))]
        for name in sorted(exports, key=lambda name: name == "default"):
            entity = self._resolver.resolve_reference(exports[name])
            if entity is None:
                continue
            names = [f"{prefix}.{name}" for prefix in prefixes]
            if entity not in self._names:
                if name == "default" and entity.name and entity.name not in exports:
                    names.insert(0, f"{prefixes[0]}.{entity.name}")
                yield from [entity] if entity.scopes else []
            if name == "default":
                self._default_exports.setdefault(entity, prefixes[0])
            self._names.setdefault(entity, []).extend(names)

    def _build_symbol(self, name: str, declarations: list[Declaration]) -> Symbol:
        comments = list(map(syntax.read_jsdoc, declarations))
        texts = list(dict.fromkeys(comment.text for comment in comments if comment.text))
        signatures = []
        for declaration, comment in zip(declarations, comments, strict=True):
            signature = syntax.format_signature(declaration)
            if declaration.node.type in ("internal_module", "module"):
                continue
            if len(signature) > MAX_LEAD_SIGNATURE_CHARACTERS and "\n" in signature:
                texts.append(f"## Declaration\n\n{format_code_block(signature, 'ts')}")
                signature = signature.partition("\n")[0] + " …"
            is_deprecated_overload = comment.deprecation is not None and declarations[1:]
            signatures.append(f"/** @deprecated */ {signature}" if is_deprecated_overload else signature)
        deprecations = [comment.deprecation for comment in comments]
        return Symbol(
            name=name,
            language="ts",
            signatures=signatures,
            text="\n\n".join(texts),
            type_aliases=self._expand_types(declarations),
            deprecation=None if None in deprecations else next(iter(deprecations), None),
            source_location=_get_source_location(declarations[0]) if declarations else "",
        )

    def _has_page(self, name: str, overloads: list[Declaration]) -> bool:
        """A documented member of a class, or a documented method of an interface, has its own page."""
        is_in_class = any(
            member.node.parent and member.node.parent.type == "class_body" for member in overloads
        )
        is_documented = any(syntax.read_jsdoc(member).text for member in overloads)
        is_plain_name = name.replace("$", "").isidentifier() and name != "constructor"
        return is_documented and is_plain_name and (is_in_class or syntax.is_method(overloads[0]))

    def _list_bases(self, entity: Entity) -> list[Entity]:
        references = [
            declaration.scope.make_reference(name)
            for declaration in entity.declarations
            for name in syntax.list_base_names(declaration)
        ]
        return list(filter(None, map(self._resolver.resolve_reference, references)))

    def _collect_members(self, entity: Entity) -> dict[str, list[Declaration]]:
        """Include the members of bases without a page, and of another package's type that is only renamed."""
        members: dict[str, list[Declaration]] = {}
        owners = [entity]
        for owner in owners:
            own_members: dict[str, list[Declaration]] = {}
            for declaration in owner.declarations:
                for name, member in syntax.list_members(declaration):
                    own_members.setdefault(name, []).append(member)
            members |= {name: overloads for name, overloads in own_members.items() if name not in members}
            for base in self._list_bases(owner):
                is_included = not own_members or _share_package(base, owner.declarations[0])
                owners += [base] if is_included and base not in self._names and base not in owners else []
        return members

    def _expand_types(self, declarations: list[Declaration]) -> list[str]:
        """Return the definitions of the types that `declarations` use but that have no page."""
        definitions: dict[Entity, str] = {}
        remaining_characters = MAX_TYPE_CHARACTERS
        pending = list(declarations)
        for declaration in pending:
            for name in syntax.list_type_names(declaration):
                entity = self._resolver.resolve_reference(declaration.scope.make_reference(name))
                if not entity or entity in self._names or entity in definitions:
                    continue
                text = "\n".join(
                    syntax.format_signature(part, include_body=True) for part in entity.declarations
                )
                if _share_package(entity, declaration) and len(text) <= remaining_characters:
                    definitions[entity] = text
                    remaining_characters -= len(text)
                    pending += entity.declarations
        return list(definitions.values())


def _share_package(entity: Entity, declaration: Declaration) -> bool:
    return any(part.scope.file.package == declaration.scope.file.package for part in entity.declarations)


def _format_member(member: Declaration) -> str:
    text, deprecation = syntax.read_jsdoc(member)
    notice = "" if deprecation is None else f"**Deprecated.** {deprecation}"
    description = "\n".join(filter(None, (notice, text.replace("\n## ", "\n").removeprefix("## "))))
    signature = format_code_span(" ".join(syntax.format_signature(member).split()))
    return format_list_item("-", f"{signature}: {description}" if description else signature)


def _get_source_location(declaration: Declaration) -> str:
    file = declaration.scope.file
    path = file.path.relative_to(file.package.directory).as_posix()
    return f"{file.package.manifest.get('name', '')}/{path}:{declaration.node.start_point[0] + 1}"
