"""Converts an OpenAPI document to an overview, and a page for each operation and each schema."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from docmcp_lab.core.records import Page, SetMetadata
from docmcp_lab.sources.conversion.document import Document
from docmcp_lab.sources.documents.openapi.operations import OperationWriter
from docmcp_lab.sources.documents.openapi.schemas import SchemaWriter, format_value
from docmcp_lab.sources.documents.openapi.spec import Specification, to_dict, to_list, to_text
from docmcp_lab.sources.documents.pages import reserve_path
from docmcp_lab.sources.formats.writing import format_code_span, format_list_item
from docmcp_lab.sources.source import SourceContent

_METHODS = ("get", "put", "post", "delete", "options", "head", "patch", "trace", "query")


def convert_openapi(document: Document) -> SourceContent:
    """Returns no pages unless the version key is at the top level."""
    spec = Specification(document)
    if not to_text(spec.root.get("openapi") or spec.root.get("swagger")).startswith(("2", "3")):
        return SourceContent()
    info = spec.resolve(spec.root.get("info"))
    metadata = SetMetadata(
        title=" ".join(to_text(info.get("title")).split()), version=to_text(info.get("version"))
    )
    overview = _build_page("index", metadata.title or document.path, _iterate_overview(spec, info))
    return SourceContent(pages=[overview, *_iterate_pages(spec)], metadata=metadata)


def _iterate_pages(spec: Specification) -> Iterator[Page]:
    used_paths: set[str] = set()
    schemas, schema_paths, links = spec.get_schemas(), {}, {}
    for reference, (name, _) in schemas.items():
        schema_paths[reference] = path = reserve_path(f"schemas/{_make_slug(name)}", used_paths)
        links[reference] = f"[{format_code_span(name)}](../{path})"
    for reference, (_, schema) in schemas.items():
        # A schema that is defined in another file is also referred to by that file's name.
        if spec.get_target(target := to_text(to_dict(schema).get("$ref"))) and target not in schemas:
            links.setdefault(target, links[reference])
    writer = SchemaWriter(spec, links)
    yield from _iterate_operation_pages(spec, OperationWriter(spec, writer), used_paths)
    for reference, (name, definition) in schemas.items():
        schema = spec.resolve(definition)
        blocks = [
            "**Deprecated.**" * (schema.get("deprecated") is True),
            f"Schema of type {writer.format_type(schema)}.",
            writer.format_description(schema),
            "\n".join(writer.iterate_fields(schema, (reference,))),
        ]
        yield _build_page(schema_paths[reference], name, map(spec.count_output, blocks))


def _iterate_operation_pages(
    spec: Specification, writer: OperationWriter, used_paths: set[str]
) -> Iterator[Page]:
    for section, directory in (("paths", "operations"), ("webhooks", "webhooks")):
        for url_path, node in spec.resolve(spec.root.get(section)).items():
            path_item = spec.resolve(node)
            for method in (key for key in path_item if key in _METHODS):
                operation = spec.resolve(path_item[method])
                signature = f"{method.upper()} {url_path}" + " (webhook)" * (section == "webhooks")
                operation_id = to_text(operation.get("operationId"))
                summary = " ".join(to_text(operation.get("summary") or path_item.get("summary")).split())
                tags = tuple(filter(None, map(to_text, to_list(operation.get("tags")))))
                yield _build_page(
                    reserve_path(
                        f"{directory}/{_make_slug(operation_id or f'{method} {url_path}')}", used_paths
                    ),
                    f"{signature}: {summary}" if summary else signature,
                    map(spec.count_output, writer.iterate_blocks(operation, path_item)),
                    keywords=tags,
                    category=tags[0] if tags else "",
                    aliases=tuple(filter(None, (signature, operation_id))),
                )


def _iterate_overview(spec: Specification, info: dict[str, Any]) -> Iterator[str]:
    root = spec.root
    yield f"Version {version}." if (version := to_text(info.get("version"))) else ""
    yield to_text(info.get("description"))
    servers = [(to_text(server.get("url")), server) for server in map(to_dict, to_list(root.get("servers")))]
    if address := to_text(root.get("host")) + to_text(root.get("basePath")):
        servers = [
            (f"{to_text(scheme)}://{address}", {})
            for scheme in to_list(root.get("schemes"))
            if "host" in root
        ] or [(address, {})]
    schemes = root.get("securityDefinitions") or spec.resolve(root.get("components")).get("securitySchemes")
    sections = {
        "Servers": servers,
        "Authentication": [(name, spec.resolve(scheme)) for name, scheme in to_dict(schemes).items()],
        "Tags": [
            (to_text(tag.get("name")), {"description": tag.get("description")})
            for tag in map(to_dict, to_list(root.get("tags")))
        ],
    }
    for heading, entries in sections.items():
        items = []
        for name, fields in entries:
            details = [
                f"{key}: {format_value(value)}."
                for key, value in fields.items()
                if key not in ("url", "description")
            ]
            text = " ".join([*details, to_text(fields.get("description"))]).strip()
            items.append(format_list_item("-", format_code_span(name) + f": {text}" * bool(text)))
        yield f"## {heading}\n\n" + "\n".join(items) if items else ""


def _build_page(path: str, title: str, blocks: Iterable[str], **fields: Any) -> Page:
    title = " ".join(title.split())
    return Page(path, title, "\n\n".join([f"# {title}", *filter(None, blocks)]) + "\n", **fields)


def _make_slug(name: str) -> str:
    return re.sub(r"[^\w.]+", "-", name)[:150].strip("-.") or "unnamed"
