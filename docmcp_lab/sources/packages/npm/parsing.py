"""Parses a TypeScript file into scopes of declarations, imports and exports."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import tree_sitter_typescript
from tree_sitter import Language, Node, Parser

from docmcp_lab.sources.formats.fences import normalize_newlines
from docmcp_lab.sources.limits import check_page_size, read_text
from docmcp_lab.sources.packages.npm.node_modules import NpmPackage

_LANGUAGE = Language(tree_sitter_typescript.language_typescript())
# Syntax that the grammar lacks. Each replacement keeps the length, so offsets fit the original text.
_UNSUPPORTED_SYNTAX = re.compile(
    rb"(?<=[<,\s/])(?:in out|in|out)(?= [A-Z]\w*\s*(?:[,>=]|extends\b))|(?<=export )type(?= \*)"
)
_ANONYMOUS_FUNCTION = re.compile(rb"export default function(?= ?[(<])")
_WRAPPERS = ("ambient_declaration", "expression_statement", "lexical_declaration", "variable_declaration")


class Reference(NamedTuple):
    """A dotted name in the module `specifier`, or in `scope` if `specifier` is empty."""

    scope: Scope
    specifier: str
    names: tuple[str, ...]


@dataclass(eq=False)
class SourceFile:
    path: Path
    package: NpmPackage
    content: bytes

    def get_text(self, node: Node | None) -> str:
        return self.content[node.start_byte : node.end_byte].decode() if node else ""


class Declaration(NamedTuple):
    """`statement` is the outermost node, before which the JSDoc comment stands."""

    node: Node
    statement: Node
    scope: Scope


@dataclass(eq=False)
class Entity:
    """All declarations of one name, which TypeScript merges. A module or namespace also has `scopes`."""

    name: str
    declarations: list[Declaration] = field(default_factory=list)
    scopes: list[Scope] = field(default_factory=list)


class Scope:
    """The top level of a file, or the body of a namespace or of a `declare module` block."""

    def __init__(self, file: SourceFile, body: Node, parent: Scope | None = None) -> None:
        self.file, self.parent = file, parent
        self.entities: dict[str, Entity] = {}
        self.imports: dict[str, Reference] = {}
        self.exports: dict[str, Reference] = {}
        self.star_exports: list[Reference] = []
        # The target of `export =`.
        self.assignment: Reference | None = None
        self.module_blocks: list[tuple[str, Declaration]] = []
        self.is_module = any(node.type in ("import_statement", "export_statement") for node in body.children)
        # Without an export list, a declaration file exports all that it declares.
        self._exports_everything = ".d." in file.path.name
        for statement in body.named_children:
            if statement.type == "export_statement":
                self._add_export(statement)
            elif statement.type == "import_statement":
                self._add_import(statement)
            else:
                self._add_declaration(statement, statement)
        if self._exports_everything:
            self.exports = {name: self.make_reference(name) for name in self.entities} | self.exports

    def make_reference(self, dotted_name: str, specifier: str = "") -> Reference:
        return Reference(self, specifier, tuple(filter(None, dotted_name.split("."))))

    def _add_declaration(self, node: Node, statement: Node) -> list[str]:
        """Return the names that `node` declares."""
        if node.type in _WRAPPERS:
            return [name for child in node.named_children for name in self._add_declaration(child, statement)]
        if node.type == "import_alias":
            alias, target = map(_get_name, node.named_children[:2])
            self.imports[alias] = self.make_reference(target)
            return [alias]
        name_node, declaration = node.child_by_field_name("name"), Declaration(node, statement, self)
        if name_node is None:
            return []
        if name_node.type == "string":
            self.module_blocks.append((_get_name(name_node), declaration))
            return []
        name = _get_name(name_node).partition(".")[0]
        entity = self.entities.setdefault(name, Entity(name))
        entity.declarations.append(declaration)
        if node.type in ("internal_module", "module") and (body := node.child_by_field_name("body")):
            entity.scopes.append(Scope(self.file, body, self))
        return [name]

    def _add_import(self, statement: Node) -> None:
        specifier = _get_name(statement.child_by_field_name("source"))
        for clause in statement.named_children:
            if clause.type == "import_require_clause":
                specifier = _get_name(clause.child_by_field_name("source"))
                self.imports[_get_name(clause.named_children[0])] = self.make_reference("", specifier)
            for part in clause.named_children if clause.type == "import_clause" else ():
                if part.type == "identifier":
                    self.imports[_get_name(part)] = self.make_reference("default", specifier)
                elif part.type == "namespace_import":
                    self.imports[_get_name(part.named_children[0])] = self.make_reference("", specifier)
                else:
                    self.imports |= self._read_specifiers(part, specifier)

    def _add_export(self, statement: Node) -> None:
        children = {child.type: child for child in statement.children}
        specifier = _get_name(statement.child_by_field_name("source"))
        if declaration := statement.child_by_field_name("declaration"):
            for name in self._add_declaration(declaration, statement):
                self.exports["default" if "default" in children else name] = self.make_reference(name)
            return
        if "namespace" in children:  # `export as namespace` only names a browser global.
            return
        self._exports_everything = False
        if clause := children.get("export_clause"):
            self.exports |= self._read_specifiers(clause, specifier)
        elif clause := children.get("namespace_export"):
            self.exports[_get_name(clause.children[-1])] = self.make_reference("", specifier)
        elif "*" in children:
            self.star_exports.append(self.make_reference("", specifier))
        elif target := children.get("identifier") or children.get("member_expression"):
            self.exports["default"] = self.make_reference(_get_name(target))
            self.assignment = self.exports["default"] if "=" in children else None
        elif value := statement.child_by_field_name("value"):
            self.entities["default"] = Entity("default", [Declaration(value, statement, self)])
            self.exports["default"] = self.make_reference("default")

    def _read_specifiers(self, clause: Node, specifier: str) -> dict[str, Reference]:
        """Read `{ a, b as c }`."""
        references = {}
        for item in clause.named_children:
            if name := _get_name(item.child_by_field_name("name")):
                alias = _get_name(item.child_by_field_name("alias"))
                references[alias or name] = Reference(self, specifier, (name,))
        return references


def parse_file(path: Path, package: NpmPackage) -> Scope:
    text = normalize_newlines(read_text(path))
    check_page_size(text)
    file = SourceFile(path, package, text.encode())
    supported = _UNSUPPORTED_SYNTAX.sub(lambda match: b" " * len(match[0]), file.content)
    supported = _ANONYMOUS_FUNCTION.sub(b"export function default", supported)
    return Scope(file, Parser(_LANGUAGE).parse(supported).root_node)


def _get_name(node: Node | None) -> str:
    return (node.text or b"").decode().strip("'\"") if node else ""
