"""Writes an operation as Markdown blocks: parameters, request body, responses and authentication."""

import json
from collections.abc import Iterator
from typing import Any

from docmcp_lab.core.text.markdown import format_code_block
from docmcp_lab.sources.documents.openapi.schemas import SchemaWriter
from docmcp_lab.sources.documents.openapi.spec import Node, Specification, to_dict, to_list, to_text
from docmcp_lab.sources.formats.writing import format_code_span

_MAX_EXAMPLE_CHARACTERS = 2000


class OperationWriter:
    def __init__(self, spec: Specification, schemas: SchemaWriter) -> None:
        self._spec, self._schemas = spec, schemas

    def iterate_blocks(self, operation: Node, path_item: Node) -> Iterator[str]:
        if operation.get("deprecated") is True:
            yield "**Deprecated.**"
        if operation_id := to_text(operation.get("operationId")):
            yield f"Operation id: {format_code_span(operation_id)}"
        yield to_text(operation.get("description") or path_item.get("description"))
        if requirements := to_list(operation.get("security", self._spec.root.get("security"))):
            yield f"Authentication: {' or '.join(map(_format_security, requirements))}"
        # An operation's parameter overrides the path's parameter of the same name and location.
        declared = map(
            self._spec.resolve, [*to_list(path_item.get("parameters")), *to_list(operation.get("parameters"))]
        )
        parameters = {
            (to_text(node.get("name") or node.get("$ref")), to_text(node.get("in"))): node
            for node in declared
        }
        body = self._spec.resolve(operation.get("requestBody"))
        items = []
        for (name, location), parameter in parameters.items():
            if location == "body":
                body = parameter
            else:
                items.append(self._format_parameter(name, parameter, f"in {location}" if location else ""))
        if items:
            yield from ("## Parameters", "\n".join(items))
        if body:
            yield from (
                "## Request body",
                "Required." * (body.get("required") is True),
                to_text(body.get("description")),
            )
            yield from self._iterate_content(body, self._list_media_types(operation, "consumes"), expand=True)
        yield from self._iterate_responses(operation)
        if callbacks := to_dict(operation.get("callbacks")):
            yield f"Callbacks: {', '.join(map(format_code_span, callbacks))}"
        for sample in map(
            to_dict, to_list(operation.get("x-codeSamples") or operation.get("x-code-samples"))
        ):
            yield format_code_block(
                to_text(sample.get("source")), "".join(to_text(sample.get("lang")).lower().split())
            )

    def _iterate_responses(self, operation: Node) -> Iterator[str]:
        responses = {
            status: node for status, node in to_dict(operation.get("responses")).items() if status[:2] != "x-"
        }
        if responses:
            yield "## Responses"
        for status, node in responses.items():
            response = self._spec.resolve(node)
            yield f"**{status}**: {to_text(response.get('description'))}"
            media_types = self._list_media_types(operation, "produces")
            yield from self._iterate_content(response, media_types, expand=status.startswith("2"))
            headers = to_dict(response.get("headers")).items()
            yield "\n".join(
                self._format_parameter(name, self._spec.resolve(header), "header") for name, header in headers
            )

    def _format_parameter(self, name: str, parameter: Node, location: str) -> str:
        """In OpenAPI 2 a parameter is its own schema."""
        media = to_dict(next(iter(to_dict(parameter.get("content")).values()), None))
        schema = to_dict(parameter.get("schema") or media.get("schema")) or parameter
        own_fields = {
            key: parameter[key] for key in ("description", "example", "deprecated") if key in parameter
        }
        labels = [location, "required" * (parameter.get("required") is True)]
        return self._schemas.format_field(
            format_code_span(name), schema | own_fields, list(filter(None, labels))
        )

    def _list_media_types(self, operation: Node, key: str) -> list[str]:
        return list(map(to_text, to_list(operation.get(key, self._spec.root.get(key)))))

    def _iterate_content(
        self, holder: Node, swagger_media_types: list[str], *, expand: bool
    ) -> Iterator[str]:
        """Media types that share a schema are written once."""
        content = to_dict(holder.get("content"))
        if "schema" in holder:
            content = dict.fromkeys(swagger_media_types or [""], holder)
        groups: dict[str, list[str]] = {}
        for media_type, media in content.items():
            groups.setdefault(repr(to_dict(media).get("schema")), []).append(media_type)
        for media_types in groups.values():
            media = to_dict(content[media_types[0]])
            schema, names = media.get("schema"), ", ".join(map(format_code_span, filter(None, media_types)))
            yield f"{names or 'Type'}: {self._schemas.format_type(schema)}"
            yield "\n".join(self._schemas.iterate_fields(schema, expand_named=expand))
            first_example = next(iter(to_dict(media.get("examples")).values()), None)
            if not self._spec.is_swagger:
                first_example = self._spec.resolve(first_example).get("value")
            yield _format_example(media.get("example", first_example))


def _format_security(requirement: Any) -> str:
    schemes = [
        format_code_span(name) + (f" ({', '.join(map(to_text, scopes))})" if to_list(scopes) else "")
        for name, scopes in to_dict(requirement).items()
    ]
    return " and ".join(schemes) or "none"


def _format_example(value: Any) -> str:
    if isinstance(value, str):
        text, language = value, ""
    else:
        text, language = json.dumps(value, indent=2, ensure_ascii=False, default=str, skipkeys=True), "json"
    return format_code_block(text, language) if value and len(text) <= _MAX_EXAMPLE_CHARACTERS else ""
