"""The XML files of a DITA project: safe parsing, references and keys."""

import posixpath
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from urllib.parse import unquote

from lxml import etree

from docmcp_lab.sources.limits import UnreadableFileError, check_elements, check_nesting, read_bytes
from docmcp_lab.sources.local.files import SourceFiles

Element = etree._Element
XML_LANG = "{http://www.w3.org/XML/1998/namespace}lang"

_TOPICS = {"topic", "concept", "task", "reference", "glossentry", "glossgroup", "troubleshooting"}
# The attributes that an element with a conref does not pass on to its target.
_UNINHERITED_ATTRIBUTES = ("conref", "conkeyref", "conrefend", "class", "href")
_MAX_SCOPED_NAMES = 100
_CACHED_FILES = 256


def parse_xml(file: Path) -> Element:
    """No DTD is read, no entity expanded and no connection opened."""
    parser = etree.XMLParser(resolve_entities=False, no_network=True, remove_comments=True, remove_pis=True)
    data = read_bytes(file).lstrip(b" \t\r\n")
    check_elements(data.count(b"<"), "tags")
    try:
        root = etree.fromstring(data, parser)
    except etree.XMLSyntaxError as error:
        raise UnreadableFileError(f"it is not well-formed XML within the limits ({error.msg})") from error
    declarations = root.getroottree().docinfo.internalDTD
    if declarations is not None and declarations.entities():  # type: ignore[union-attr]
        raise UnreadableFileError(
            "it declares XML entities, which are never expanded; use keys or conref instead"
        )
    level, depth = [root], 0
    while level:
        check_nesting(depth := depth + 1)
        level = [child for element in level for child in element]
    return root


def is_topic(element: Element) -> bool:
    has_body = any(str(child.tag).endswith("body") for child in element) and element.tag != "tgroup"
    return element.tag in _TOPICS or " topic/topic " in element.get("class", "") or has_body


def _find_enclosing_topic(element: Element) -> Element | None:
    return next(filter(is_topic, element.iterancestors()), None)


@dataclass(eq=False)
class KeyScope:
    """A key space. Its keys are also visible in `parent`, as `name.key` for each of `names`."""

    parent: KeyScope | None = None
    names: list[str] = field(default_factory=list)
    definitions: dict[str, Location] = field(default_factory=dict)

    def define(self, key: str, definition: Location) -> None:
        keys = [key]
        for scope in self._list_lineage():
            for key in keys:
                scope.definitions.setdefault(key, definition)
            keys = [f"{name}.{key}" for name in scope.names for key in keys][:_MAX_SCOPED_NAMES]

    def resolve(self, key: str) -> Location | None:
        """An outer scope's definition overrides an inner one's."""
        lineage = self._list_lineage()
        for scope in reversed(lineage):
            if definition := scope.definitions.get(key):
                # Content that an enclosing scope defines is shared, so it takes this scope's keys.
                return replace(definition, scope=self) if definition.scope in lineage else definition
        return None

    def _list_lineage(self) -> list[KeyScope]:
        return [self, *self.parent._list_lineage()] if self.parent else [self]


@dataclass(frozen=True)
class Location:
    """An element, with the file and key scope in which its references resolve.

    `overrides` holds the attributes of the element that reuses this one.
    """

    element: Element
    file: str
    scope: KeyScope = field(default_factory=KeyScope)
    overrides: Mapping[str, str] = field(default_factory=dict)

    def get(self, name: str) -> str:
        return self.overrides[name] if name in self.overrides else self.element.get(name, "")

    def get_attributes(self) -> dict[str, str]:
        return {str(name): str(value) for name, value in self.element.items()} | dict(self.overrides)

    def move_to(self, element: Element) -> Location:
        return Location(element, self.file, self.scope)


@dataclass(frozen=True)
class Link:
    """`file` is a path in the source or an external URL. `scope` applies to the target's content."""

    file: str
    fragment: str
    scope: KeyScope


def list_key_definitions(reference: Location, attribute: str = "keyref") -> list[Location]:
    """The definition of the key that `reference` names, then those of the keys that it refers to in turn."""
    definitions: dict[str, Location] = {}
    key = reference.get(attribute).partition("/")[0]
    while key not in definitions and (definition := reference.scope.resolve(key)):
        definitions[key] = reference = definition
        key = definition.get("keyref")
    return list(definitions.values())


def resolve_link(reference: Location, key_attribute: str = "keyref", attribute: str = "href") -> Link:
    """What `reference` points at, through a key or else directly."""
    definitions = list_key_definitions(reference, key_attribute)
    element_id = reference.get(key_attribute).partition("/")[2] if definitions else ""
    if definitions:
        reference, attribute = definitions[-1], "href"
    href = reference.get(attribute)
    is_external = attribute == "href" and reference.get("scope") in ("external", "peer")
    if not href or is_external or re.match(r"[a-zA-Z][\w+.-]+:", href):
        return Link(href, "", reference.scope)
    path, _, fragment = unquote(href).replace("\\", "/").partition("#")
    file = (
        posixpath.normpath(posixpath.join(posixpath.dirname(reference.file), path))
        if path
        else reference.file
    )
    if element_id:
        fragment = f"{fragment.partition('/')[0]}/{element_id}"
    elif (
        not path
        and fragment.startswith("./")
        and (topic := _find_enclosing_topic(reference.element)) is not None
    ):
        fragment = topic.get("id", ".") + fragment[1:]
    return Link(file, fragment, reference.scope)


class Project:
    """Only files that are part of the source can be reached, and content only from `is_reusable` ones."""

    def __init__(self, files: SourceFiles, is_reusable: Callable[[str], bool]) -> None:
        self.files, self.is_reusable = files, is_reusable
        self._parse_cached = lru_cache(_CACHED_FILES)(self._parse)

    def find(self, file: str, fragment: str = "") -> Location | None:
        """The element at `file#topic/element`, or None if there is none."""
        if file not in self.files.paths_by_name:
            return None
        root, by_id = self._parse_cached(file)
        topic_id, _, element_id = fragment.partition("/")
        element = root if topic_id in ("", ".") else next(iter(by_id.get(topic_id, [])), None)
        if element is not None and element_id:
            # An id is unique within its topic only, and a nested topic follows its parent's body.
            element = next(
                (match for match in by_id.get(element_id, []) if element in match.iterancestors()), None
            )
        return None if element is None else Location(element, file)

    def find_reused(self, reference: Location) -> list[Location]:
        """The targets of `reference`'s conref or conkeyref: several for a range, none if missing."""
        if not reference.get("conkeyref") and not reference.get("conref"):
            return []
        link = resolve_link(reference, "conkeyref", "conref")
        try:
            first = self.find(link.file, link.fragment)
        except UnreadableFileError as error:
            raise UnreadableFileError(f"it reuses content from {link.file}, but {error}") from error
        if first is None or not self.is_reusable(link.file):
            return []
        last_id = re.split("[/#]", reference.get("conrefend"))[-1]
        siblings = list(first.element.itersiblings()) if last_id else []
        count = next((count for count, sibling in enumerate(siblings, 1) if sibling.get("id") == last_id), 0)
        overrides = {
            name: value
            for name, value in reference.get_attributes().items()
            if name not in _UNINHERITED_ATTRIBUTES and value != "-dita-use-conref-target"
        }
        return [
            Location(element, link.file, link.scope, overrides)
            for element in [first.element, *siblings[:count]]
        ]

    def _parse(self, file: str) -> tuple[Element, dict[str, list[Element]]]:
        root = parse_xml(self.files.paths_by_name[file])
        by_id: dict[str, list[Element]] = {}
        for element in root.iterfind(".//*[@id]"):
            by_id.setdefault(element.get("id", ""), []).append(element)
        by_id.setdefault(root.get("id", ""), []).insert(0, root)
        return root, by_id
