import json

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from docmcp_lab.sources.conversion.document import Document
from docmcp_lab.sources.documents.data_files import convert_data_file
from docmcp_lab.sources.limits import UnreadableFileError
from tests.sources.web import conftest as web_fixtures

serve = web_fixtures.serve
SPEC = """
openapi: 3.1.0
info: {title: Pump API, version: 1.10}
servers: [{url: "https://pump.example/v1"}]
security: [{key: []}]
paths:
  /pumps/{id}:
    parameters:
      - {name: id, in: path, required: true, schema: {type: integer, minimum: 1}}
    put:
      operationId: replacePump
      summary: Replace a pump
      parameters: [$ref: "#/components/parameters/Power"]
      requestBody:
        content:
          application/json: {schema: {$ref: "#/components/schemas/Pump"}, example: {name: P10}}
      responses:
        204: {description: Replaced}
webhooks:
  leak: {post: {summary: A leak was found}}
components:
  securitySchemes:
    key: {type: apiKey, in: header, name: X-Key}
  parameters:
    Power: {name: power, in: query, description: The state, schema: {type: string, enum: [on, off]}}
  schemas:
    Part:
      properties:
        name: {type: [string, "null"]}
    Pump:
      required: [name]
      allOf:
        - $ref: "#/components/schemas/Part"
        - properties:
            backup: {$ref: "#/components/schemas/Pump", description: Takes over.}
            seals: {type: array, items: {properties: {size: {type: number, default: 1.5}}}}
"""
FIELDS = """- `name` (string or null, required)
- `backup` ([`Pump`](../schemas/Pump)): Takes over.
- `seals` (array of object)
  - `size` (number): default: `1.5`.
"""
OPERATION = f"""# PUT /pumps/{{id}}: Replace a pump

Operation id: `replacePump`

Authentication: `key`

## Parameters

- `id` (integer, in path, required): minimum: `1`.
- `power` (string, in query): The state. One of `on`, `off`.

## Request body

`application/json`: [`Pump`](../schemas/Pump)

{FIELDS}
```json
{{
  "name": "P10"
}}
```

## Responses

**204**: Replaced
"""


def convert_to_pages(spec):
    text = spec if isinstance(spec, str) else json.dumps(spec)
    return {page.path: page.markdown for page in convert_data_file(Document("api", text.encode())).pages}


def test_each_operation_and_schema_is_a_page(read, write, store):
    pages = read(write({"api.yaml": SPEC}) / "api.yaml")
    assert list(pages) == [
        "index",
        "operations/replacePump",
        "schemas/Part",
        "schemas/Pump",
        "webhooks/post-leak",
    ]
    assert pages["operations/replacePump"].markdown == OPERATION
    assert pages["schemas/Pump"].markdown.endswith(FIELDS)
    assert "https://pump.example/v1" in pages["index"].markdown and "X-Key" in pages["index"].markdown
    assert store.list_sets()[0].about.version == "1.10"


def test_swagger_2_has_body_and_plain_parameters():
    parameters = [
        {"name": "dry", "in": "query", "type": "boolean", "default": False},
        {"name": "pump", "in": "body", "schema": {"$ref": "#/definitions/Pump"}},
    ]
    spec = {
        "swagger": "2.0",
        "consumes": ["text/xml"],
        "paths": {"/pumps": {"post": {"parameters": parameters}}},
        "definitions": {"Pump": {"properties": {"name": {"type": "string"}}}},
    }
    assert convert_to_pages(spec)["operations/post-pumps"].endswith(
        "- `dry` (boolean, in query): default: `false`.\n\n## Request body\n\n"
        "`text/xml`: [`Pump`](../schemas/Pump)\n\n- `name` (string)\n"
    )


def test_references_reach_only_files_of_the_source(read, write, serve, tmp_path):
    site = serve({"/schema.yaml": "description: quokka"})
    (outside := tmp_path / "outside.yaml").write_text("description: quokka")
    references = [
        "parts/seal.yaml",
        "../outside.yaml",
        str(outside),
        outside.as_uri(),
        f"{site.origin}/schema.yaml",
        "private.yaml",
    ]
    schemas = {f"S{index}": {"$ref": reference} for index, reference in enumerate(references)}
    files = {
        "api.json": {"openapi": "3.0.3", "components": {"schemas": schemas}},
        "parts/seal.yaml": "properties: {size: {$ref: 'units.yaml#/Length'}}",
        "parts/units.yaml": "Length: {type: number, description: Millimetres}",
        "private.yaml": "description: quokka",
        "package.json": {"dependencies": {"swagger": "2.0.0"}},
    }
    pages = read(write(files), exclude="private.yaml")
    assert list(pages) == ["api.json/index", *(f"api.json/schemas/{name}" for name in schemas)]
    assert "- `size` (number): Millimetres" in pages["api.json/schemas/S0"].markdown
    assert "which was not read" in pages["api.json/schemas/S1"].markdown
    assert not site.requests and not any("quokka" in page.markdown for page in pages.values())


def test_a_specification_on_a_website_is_read(read, serve):
    site = serve({"/openapi.yaml": (200, {"Content-Type": "application/yaml"}, SPEC)})
    assert OPERATION in [page.markdown for page in read(f"{site.origin}/openapi.yaml").values()]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a: " + "[" * 500 + "]" * 500, "100 levels"),
        (
            "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 200}]\n" for n in range(9)),
            "2,000,000",
        ),
        ("a: &a [*a]", "100 levels"),
        ("a: b: c", "not valid YAML"),
    ],
    ids=["nesting", "aliases", "cycle", "syntax"],
)
def test_input_past_a_limit_or_invalid_is_refused(text, cause):
    with pytest.raises(UnreadableFileError, match=cause):
        convert_to_pages(f"openapi: 3.0.0\n{text}")


def test_nested_merge_keys_do_not_multiply():
    merges = "".join(f"a{n + 1}: &a{n + 1} {{<<: [*a{n}, *a{n}]}}\n" for n in range(60))
    pages = convert_to_pages(f"openapi: 3.0.0\na0: &a0 {{title: Merged}}\n{merges}info: *a60")
    assert pages == {"index": "# Merged\n"}


KEYS = st.sampled_from(
    ["$ref", "type", "items", "allOf", "oneOf", "properties", "schema", "enum", "content", "get"]
)
SCALARS = st.sampled_from([None, True, 1, "", "#", "#/components/schemas/Pump", "#/paths", "#/servers/0"])


@given(
    st.data(),
    st.recursive(SCALARS, lambda inner: st.lists(inner) | st.dictionaries(KEYS, inner), max_leaves=6),
)
def test_a_value_of_any_type_anywhere_leaves_the_other_pages(data, value):
    spec = yaml.load(SPEC, yaml.CSafeLoader)
    parent, key = (
        spec,
        data.draw(st.sampled_from(["info", "paths", "paths", "components", "servers", "security"])),
    )
    while isinstance(child := parent[key], dict | list) and child and data.draw(st.integers(0, 4)):
        parent, key = (
            child,
            data.draw(st.sampled_from(list(child) if isinstance(child, dict) else range(len(child)))),
        )
    parent[key] = value
    assert "A leak was found" in convert_to_pages(spec)["webhooks/post-leak"]
