"""Writes a JSON Schema as a type and a nested list of fields. Named schemas become links."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from docmcp_lab.sources.documents.openapi.spec import Node, Specification, to_dict, to_list, to_text
from docmcp_lab.sources.formats.writing import format_code_span, format_list_item
from docmcp_lab.sources.limits import UnreadableFileError

MAX_SCHEMA_DEPTH = 12
MAX_SCHEMA_VISITS = 1_000_000
_FLAGS = {
    "nullable": "nullable",
    "readOnly": "read-only",
    "writeOnly": "write-only",
    "deprecated": "deprecated",
}
_CONSTRAINTS = (
    *(
        "const",
        "default",
        "minimum",
        "exclusiveMinimum",
        "maximum",
        "exclusiveMaximum",
        "multipleOf",
        "minLength",
    ),
    *("maxLength", "pattern", "minItems", "maxItems", "uniqueItems", "discriminator", "example", "examples"),
)


def format_value(value: Any) -> str:
    return format_code_span(
        value
        if isinstance(value, str) and value
        else json.dumps(value, ensure_ascii=False, default=str, skipkeys=True)
    )


class SchemaWriter:
    """`links` maps the reference of each named schema to a Markdown link."""

    def __init__(self, spec: Specification, links: Mapping[str, str]) -> None:
        self._spec, self._links = spec, links
        self._visit_count = 0

    def format_type(self, value: Any, depth: int = 0) -> str:
        if link := self._get_link(value):
            return link
        schema = self._resolve(value)
        if reference := to_text(schema.get("$ref")):
            return f"{format_code_span(reference.strip('/#'))}, which was not read"
        if depth > 3:
            return "any"
        for keyword, separator in (("oneOf", " or "), ("anyOf", " or "), ("allOf", " and ")):
            if variants := to_list(schema.get(keyword)):
                return separator.join(
                    dict.fromkeys(self.format_type(variant, depth + 1) for variant in variants)
                )
        default_type = "object" if "properties" in schema else "any"
        names = [to_text(name) or "null" for name in to_list(schema.get("type"))] or [
            to_text(schema.get("type")) or default_type
        ]
        if tuple_items := to_list(schema.get("prefixItems")):
            names[0] = f"array of ({', '.join(self.format_type(item, depth + 1) for item in tuple_items)})"
        elif "items" in schema:
            names = [
                f"array of {self.format_type(schema['items'], depth + 1)}",
                *(name for name in names if name not in ("array", "any")),
            ]
        elif to_dict(values := schema.get("additionalProperties")) and "properties" not in schema:
            names = [f"map of {self.format_type(values, depth + 1)}"]
        return " or ".join(names) + (f" in {text} format" if (text := to_text(schema.get("format"))) else "")

    def format_field(self, name: str, value: Any, labels: list[str], ancestors: tuple[str, ...] = ()) -> str:
        """A list item with the field's type, description, constraints and own fields."""
        schema = to_dict(value) if self._get_link(value) else self._resolve(value)
        labels = [
            self.format_type(value),
            *labels,
            *(label for key, label in _FLAGS.items() if schema.get(key) is True),
        ]
        # A named enumeration is short, and its values are what a reader of the field needs.
        text = self.format_description({"enum": self._resolve(value).get("enum")} | schema)
        heading = f"{name} ({', '.join(labels)})" + (f": {text}" if text else "")
        fields = () if self._get_link(value) else self.iterate_fields(value, ancestors, expand_named=False)
        return format_list_item("-", "\n".join([self._spec.count_output(heading), *fields]))

    def format_description(self, schema: Node) -> str:
        sentences = [to_text(schema.get("description"))]
        if values := to_list(schema.get("enum")) or to_list(to_dict(schema.get("items")).get("enum")):
            sentences.append(f"One of {', '.join(map(format_value, values))}.")
        sentences += [f"{key}: {format_value(schema[key])}." for key in _CONSTRAINTS if key in schema]
        if sentences[1:] and sentences[0][-1:].isalnum():
            sentences[0] += "."
        # Text after a closing fence would leave the code block open.
        return ("\n" if "\n" in sentences[0] else " ").join(filter(None, sentences))

    def iterate_fields(
        self,
        value: Any,
        ancestors: tuple[str, ...] = (),
        *,
        expand_named: bool = True,
        required: tuple[Any, ...] = (),
    ) -> Iterator[str]:
        """`ancestors` has the reference, or "", of each enclosing schema, which ends a cycle."""
        reference = to_text(to_dict(value).get("$ref"))
        if (reference and reference in ancestors) or (self._get_link(value) and not expand_named):
            return
        if len(ancestors := (*ancestors, reference)) > MAX_SCHEMA_DEPTH:
            return
        schema = self._resolve(value)
        parts = to_list(schema.get("allOf"))
        required = (
            *required,
            *(name for part in (schema, *parts) for name in to_list(to_dict(part).get("required"))),
        )
        for part in parts:
            yield from self.iterate_fields(part, ancestors, expand_named=expand_named, required=required)
        for name, field in to_dict(schema.get("properties")).items():
            yield self.format_field(
                format_code_span(name), field, ["required"] * (name in required), ancestors
            )
        for keyword in ("items", "additionalProperties"):
            if to_dict(schema.get(keyword)):
                yield from self.iterate_fields(
                    schema[keyword], ancestors, expand_named=expand_named and keyword == "items"
                )
        for number, variant in enumerate([*to_list(schema.get("oneOf")), *to_list(schema.get("anyOf"))], 1):
            if not self._get_link(variant) and self._resolve(variant).keys() - {"type", "format", "items"}:
                yield self.format_field(
                    to_text(to_dict(variant).get("title")) or f"Option {number}", variant, [], ancestors
                )

    def _get_link(self, value: Any) -> str:
        return self._links.get(to_text(to_dict(value).get("$ref")), "")

    def _resolve(self, value: Any) -> Node:
        self._visit_count += 1
        if self._visit_count > MAX_SCHEMA_VISITS:
            raise UnreadableFileError(
                f"its references expand past the limit of {MAX_SCHEMA_VISITS:,} schemas"
            )
        return self._spec.resolve(value)
