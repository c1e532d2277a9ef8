"""Extracts the signature, JSDoc comment, members and type names of a declaration."""

from collections.abc import Iterator

from tree_sitter import Node

from docmcp_lab.sources.packages.npm.jsdoc import JsDoc, parse_jsdoc
from docmcp_lab.sources.packages.npm.parsing import Declaration

CLASS_TYPES = ("class_declaration", "abstract_class_declaration", "class")
_TYPE_NAMES = ("type_identifier", "nested_type_identifier")
_HERITAGE_TYPES = ("class_heritage", "extends_clause", "extends_type_clause")


def format_signature(declaration: Declaration, *, include_body: bool = False) -> str:
    """Omit an implementation, and the members of a class, interface or namespace."""
    node, file = declaration.node, declaration.scope.file
    body = None if include_body or node.type == "enum_declaration" else node.child_by_field_name("body")
    if node.type == "variable_declarator" and (value := node.child_by_field_name("value")):
        body = value.child_by_field_name("body")
    text = file.content[node.start_byte : body.start_byte if body else node.end_byte].decode()
    if node.type == "variable_declarator" and node.parent:
        text = f"{file.get_text(node.parent.children[0])} {text}"
    # The first line lost its indentation, which the others still have.
    indent = " " * declaration.statement.start_point[1]
    return text.strip().removesuffix(";").replace(f"\n{indent}", "\n")


def read_jsdoc(declaration: Declaration) -> JsDoc:
    comment = declaration.statement.prev_named_sibling
    while comment and comment.type == "comment":
        if (text := declaration.scope.file.get_text(comment)).startswith("/**"):
            return parse_jsdoc(text)
        comment = comment.prev_named_sibling  # A linter's directive may stand between the two.
    return JsDoc()


def list_members(declaration: Declaration) -> Iterator[tuple[str, Declaration]]:
    """Yield the public members of a class or interface. Call and index signatures have the name ""."""
    if declaration.node.type not in (*CLASS_TYPES, "interface_declaration"):
        return
    body, file = declaration.node.child_by_field_name("body"), declaration.scope.file
    for node in body.named_children if body else ():
        name = "" if node.type == "index_signature" else file.get_text(node.child_by_field_name("name"))
        is_private = name.startswith(("#", "_")) or file.get_text(node).startswith("private ")
        if node.type != "comment" and not is_private:
            yield name.strip("'\""), Declaration(node, node, declaration.scope)


def is_method(member: Declaration) -> bool:
    annotation = member.node.child_by_field_name("type")
    has_function_type = annotation is not None and annotation.children[-1].type == "function_type"
    return "method" in member.node.type or has_function_type


def list_base_names(declaration: Declaration) -> list[str]:
    names, pending = [], [node for node in declaration.node.named_children if node.type in _HERITAGE_TYPES]
    for node in pending:
        if node.type in _HERITAGE_TYPES:
            pending += node.named_children
        elif node.type not in ("type_arguments", "implements_clause"):
            names.append(declaration.scope.file.get_text(node.child_by_field_name("name") or node))
    return names


def list_type_names(declaration: Declaration) -> list[str]:
    names = []
    pending: list[Node] = [declaration.node]
    for node in pending:
        if node.type in _TYPE_NAMES:
            names.append(declaration.scope.file.get_text(node))
        elif node.type not in ("statement_block", "class_body", *_HERITAGE_TYPES):
            pending += node.named_children
    return list(dict.fromkeys(names))
