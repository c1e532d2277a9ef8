"""Parses an OpenAPI document, and resolves its references within the source."""

import posixpath
import re
from typing import Any, ClassVar
from urllib.parse import unquote

import yaml

from docmcp_lab.sources.conversion.document import Document
from docmcp_lab.sources.limits import (
    MAX_NESTING,
    UnreadableFileError,
    check_elements,
    check_nesting,
    parse_json,
)

MAX_OUTPUT_CHARACTERS = 100_000_000
type Node = dict[str, Any]


def to_dict(value: Any) -> Node:
    """Real documents break the specification, so a value of the wrong type counts as absent."""
    return {str(key): item for key, item in value.items()} if isinstance(value, dict) else {}


def to_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def to_text(value: Any) -> str:
    return str(value).strip() if isinstance(value, str | int | float) else ""


class Specification:
    """Every `$ref` is rewritten as "/FILE#POINTER", where FILE is relative to the source."""

    def __init__(self, document: Document) -> None:
        self._document = document
        self._file_name = f"/{document.path}"
        self._files: dict[str, Any] = {}
        self._output_length = 0
        self.root = to_dict(self._parse_file(self._file_name, document.text))
        self.is_swagger = "swagger" in self.root

    def count_output(self, text: str) -> str:
        """Return `text`. References and aliases can repeat a small file's text without bound."""
        self._output_length += len(text)
        if self._output_length > MAX_OUTPUT_CHARACTERS:
            raise UnreadableFileError(f"it expands past the limit of {MAX_OUTPUT_CHARACTERS:,} characters")
        return text

    def get_schemas(self) -> dict[str, tuple[str, Any]]:
        """Map the reference of each named schema to its name and its definition."""
        pointer = "/definitions" if self.is_swagger else "/components/schemas"
        schemas = (
            self.root.get("definitions")
            if self.is_swagger
            else self.resolve(self.root.get("components")).get("schemas")
        )
        base = to_text(to_dict(schemas).get("$ref")) or f"{self._file_name}#{pointer}"
        return {
            f"{base}/{name.replace('~', '~0').replace('/', '~1')}": (name, schema)
            for name, schema in self.resolve(schemas).items()
            if name != "$ref"
        }

    def resolve(self, value: Any) -> Node:
        """Follow references; their sibling keys take precedence. An unresolved one keeps its `$ref`."""
        node = to_dict(value)
        for _ in range(MAX_NESTING):
            if not (target := self.get_target(to_text(node.get("$ref")))):
                break
            del node["$ref"]
            node = target | node
        return node

    def get_target(self, reference: str) -> Node:
        """A URL, or a file outside the source, has no target."""
        file_name, _, pointer = reference.partition("#")
        if not file_name.startswith("/"):
            return {}
        if file_name not in self._files:
            self._parse_file(file_name, self._document.read_include(file_name) or "")
        target = self._files[file_name]
        for token in pointer.split("/")[1:]:
            key = token.replace("~1", "/").replace("~0", "~")
            if isinstance(target, list):
                target = dict(enumerate(target))
            if not isinstance(target, dict):
                return {}
            target = target.get(int(key) if key not in target and key.isdecimal() and len(key) < 10 else key)
        return to_dict(target)

    def _parse_file(self, file_name: str, text: str) -> Any:
        data = self._files[file_name] = (
            parse_json(text) if text.lstrip().startswith("{") else _parse_yaml(text)
        )
        # Nodes are counted with YAML's aliases expanded, so a small file cannot stand for a huge one.
        nodes, node_count, depth, rewritten_ids = [data], 0, 0, set()
        while nodes := [node for node in nodes if isinstance(node, list | dict)]:
            check_nesting(depth := depth + 1)
            check_elements(node_count := node_count + sum(map(len, nodes)), "values")
            for node in nodes:
                if (
                    isinstance(node, dict)
                    and isinstance(node.get("$ref"), str)
                    and id(node) not in rewritten_ids
                ):
                    rewritten_ids.add(id(node))
                    node["$ref"] = _make_absolute(node["$ref"], file_name)
            nodes = [child for node in nodes for child in (node.values() if isinstance(node, dict) else node)]
            node_count += sum(len(node) for node in nodes if isinstance(node, str)) // 50
        return data


def _make_absolute(reference: str, file_name: str) -> str:
    if re.match(r"[a-zA-Z][\w+.-]*:|/", reference):
        return reference.lstrip("/")
    path, _, pointer = unquote(reference).partition("#")
    if path:
        file_name = "/" + posixpath.normpath(posixpath.join(posixpath.dirname(file_name[1:]), path))
    return f"{file_name}#{pointer}"


class _Loader(yaml.CSafeLoader):
    """Reads scalars as JSON does, so that `on`, `no`, `1.10` and dates stay text."""

    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {}  # type: ignore[misc]

    def flatten_mapping(self, node: yaml.MappingNode) -> None:
        """Merge keys copy entries, and nested merges would double them at every level."""
        super().flatten_mapping(node)
        node.value = list(
            {
                key.value if isinstance(key.value, str) else key: (key, value) for key, value in node.value
            }.values()
        )


for _tag, _pattern in {
    "bool": "true|false|True|False",
    "null": "null|~|",
    "int": r"-?(?:0|[1-9]\d{0,30})",
    "float": r"-?(?:0|[1-9]\d*)\.(?:0|\d*[1-9])",
    "merge": "<<",
}.items():
    _Loader.add_implicit_resolver(f"tag:yaml.org,2002:{_tag}", re.compile(rf"(?:{_pattern})\Z"), None)


def _parse_yaml(text: str) -> Any:
    try:
        depth = 0
        # The C parser's recursion has no limit of its own.
        for event_count, event in enumerate(yaml.parse(text, _Loader)):
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            check_nesting(depth)
            check_elements(event_count, "values")
        return yaml.load(text, _Loader)
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise UnreadableFileError(f"it is not valid YAML ({' '.join(str(error).split())})") from None
