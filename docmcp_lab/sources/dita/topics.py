"""A DITA topic as a page, with its reused content and keys resolved."""

import html
import posixpath
import re
from contextlib import suppress
from dataclasses import replace

from docmcp_lab.core.records import Page
from docmcp_lab.sources.dita.elements import (
    build_syntax_node,
    get_cell_properties,
    get_label,
    get_node_tag,
    prepend_label,
)
from docmcp_lab.sources.dita.filters import Filters, is_excluded
from docmcp_lab.sources.dita.project import (
    XML_LANG,
    Element,
    Location,
    Project,
    is_topic,
    list_key_definitions,
    resolve_link,
)
from docmcp_lab.sources.dita.push import Pushes, apply_pushes
from docmcp_lab.sources.dita.tree import Node, render_markdown
from docmcp_lab.sources.limits import MAX_PAGE_CHARACTERS, UnreadableFileError, check_nesting, read_text

_AFFIXES = {"xmlatt": ("@", ""), "xmlelement": ("<", ">"), "q": ("“", "”")}
_LANGUAGE = re.compile(r"\b(?:language|syntax)-([\w+#-]+)")
_KEY_TEXT = ("topicmeta/keytext", "topicmeta/keywords/keyword", "topicmeta/linktext", "topicmeta/navtitle")
_SHORT_FORMS = ("glossBody//glossAcronym", "glossBody//glossAbbreviation", "glossBody//glossShortForm")
# The size that an element counts against the size limit, so that references cannot multiply empty elements.
_ELEMENT_COST = 40


class Resolver:
    """Converts the elements of one page to nodes. `unresolved` lists missing reused content."""

    def __init__(
        self, project: Project, filters: Filters, path: str = "", pushes: Pushes | None = None
    ) -> None:
        self.project, self.filters, self.path = project, filters, path
        self.unresolved: list[str] = []
        self._element_stack: list[Element] = []
        self._reusing_elements: set[Element] = set()
        self._pushes = pushes or {}
        self._expanded_terms: set[Element] = set()
        self._size = self._level = 0

    def build_page(self, topic: Location) -> Page:
        root = topic.element[0] if topic.element.tag == "dita" and len(topic.element) else topic.element
        first = topic.move_to(root)
        markdown = render_markdown(self._convert_element(topic))
        return Page(
            self.path,
            self.find_text(first, "title", "glossterm"),
            markdown and f"{markdown}\n",
            description=self.find_text(first, "shortdesc", "abstract/shortdesc", "abstract"),
            keywords=self.find_keywords(first, "prolog"),
            category=self.find_text(first, "prolog//category"),
            language=root.get(XML_LANG, ""),
        )

    def find_text(self, parent: Location, *paths: str) -> str:
        """The text of the first of `paths` that has any."""
        matches = (target for path in paths for target in parent.element.iterfind(path))
        return next(filter(None, (self._get_line(parent.move_to(target)) for target in matches)), "")

    def find_keywords(self, parent: Location, container: str) -> tuple[str, ...]:
        paths = (f"{container}//keywords/keyword", f"{container}//indexterm")
        matches = (parent.move_to(target) for path in paths for target in parent.element.iterfind(path))
        return tuple(dict.fromkeys(filter(None, map(self._get_line, matches))))

    def _get_line(self, location: Location) -> str:
        return Node("span", self._convert_element(location, as_text=True)).get_normalized_text()

    def _add_size(self, size: int) -> None:
        self._size += size
        if self._size > MAX_PAGE_CHARACTERS:
            raise UnreadableFileError(f"its references expand to over {MAX_PAGE_CHARACTERS:,} characters")

    def _convert_element(self, location: Location, *, as_text: bool = False) -> list[Node | str]:
        element = location.element
        self._add_size(_ELEMENT_COST)
        if not isinstance(element.tag, str):  # An entity such as &nbsp;, which the unread DTD would define.
            return [html.unescape(element.text or "")]
        is_hidden = location.get("conaction") or is_excluded(location, self.filters)
        if is_hidden or element in self._element_stack or (get_node_tag(element) == "" and not as_text):
            # An excluded table cell leaves its column empty.
            return [Node("td", [])] if element.tag in ("entry", "stentry") else []
        self._element_stack.append(element)
        check_nesting(len(self._element_stack))
        if reused := self.project.find_reused(location):
            # The target takes the place of the referring element, so its parent is that element's.
            self._reusing_elements.add(element)
            nodes = [node for target in reused for node in self._convert_element(target, as_text=as_text)]
        else:
            self.unresolved += filter(None, [location.get("conkeyref") or location.get("conref")])
            nodes = self._convert_content(location) if as_text else [self._build_node(location)]
        self._reusing_elements.discard(element)
        self._element_stack.pop()
        return nodes

    def _convert_content(self, location: Location) -> list[Node | str]:
        element = location.element
        nodes: list[Node | str] = [element.text or ""]
        for child in element:
            follows_control = element.tag == "menucascade" and child.getprevious() is not None
            nodes.append(" > " * follows_control)
            for target in apply_pushes(self._pushes, location.move_to(child)):
                nodes += self._convert_element(target)
            nodes.append(child.tail or "")
        self._add_size(sum(len(node) for node in nodes if isinstance(node, str)))
        if len(element) or (element.text or "").strip():
            return nodes
        if element.tag in ("state", "boolean"):
            return [location.get("state") or f"{location.get('name')}={location.get('value')}"]
        return [self._get_key_text(location)] if location.get("keyref") else nodes

    def _get_key_text(self, reference: Location) -> str:
        """The text that a key's definition states, or else the term or title of the topic that it names."""
        definitions = list_key_definitions(reference)
        is_phrase = get_node_tag(reference.element) != "a" and reference.element.tag not in (
            "coderef",
            "image",
        )
        if is_phrase and not definitions:
            self.unresolved.append(reference.get("keyref"))
        texts = (self.find_text(key, *_KEY_TEXT) or key.get("navtitle") for key in definitions)
        text = next(filter(None, texts), "")
        is_abbreviation = reference.element.tag == "abbreviated-form"
        topic = self._find_target(reference) if is_phrase and (is_abbreviation or not text) else None
        if topic is None:
            return text
        paths = ["glossterm", "title"]
        if is_abbreviation:
            # The first use on a page shows the full form.
            is_repeated = topic.element in self._expanded_terms
            paths[:0] = _SHORT_FORMS if is_repeated else ["glossBody/glossSurfaceForm"]
            self._expanded_terms.add(topic.element)
        return self.find_text(topic, *paths) or text

    def _find_target(self, reference: Location) -> Location | None:
        link = resolve_link(reference)
        with suppress(UnreadableFileError):  # The target's own page reports what is wrong with it.
            if target := self.project.find(link.file, link.fragment):
                return replace(target, scope=link.scope)
        return None

    def _build_node(self, location: Location) -> Node:
        element, name, tag = location.element, str(location.element.tag), get_node_tag(location.element)
        self._level += (opens_level := is_topic(element))
        prefix, suffix = _AFFIXES.get(name, ("", ""))
        children = [prefix, *self._convert_content(location), suffix]
        self._level -= opens_level
        ancestors = [
            ancestor for ancestor in self._element_stack[:-1] if ancestor not in self._reusing_elements
        ]
        parent = ancestors[-1] if ancestors else element
        if name in ("title", "glossterm") and (is_topic(parent) or parent.tag in ("section", "example")):
            level = min(max(self._level, 1) + (not is_topic(parent)), 6)
            return Node(f"h{level}", children, {"id": parent.get("id", "") if level > 1 else ""})
        if name == "title" and parent.tag == "table":
            return Node("caption", children)
        if name == "fn":
            return Node("span", [" (", " ".join(render_markdown(children).split()), ")"])
        if syntax_node := build_syntax_node(location, children):
            return syntax_node
        if (
            (label := get_label(location))
            and tag in ("div", "span")
            and Node(tag, children).get_normalized_text()
        ):
            children = prepend_label(children, label)
        if name in ("coderef", "include"):
            return Node("span", [self._read_include(location)])
        if name == "image":
            return Node("span", [Node("span", children).get_normalized_text() or location.get("alt")])
        if tag == "a":
            return self._build_link(location, children)
        if get_node_tag(parent) == "tr" and len(ancestors) > 1:
            is_header = any(str(ancestor.tag).endswith("head") for ancestor in ancestors[-2:])
            return Node("th" if is_header else "td", children, get_cell_properties(location, ancestors))
        language = _LANGUAGE.search(location.get("outputclass"))
        return Node(tag, children, {"language": language[1]} if language else {})

    def _read_include(self, location: Location) -> str:
        name = resolve_link(location).file
        if name not in self.project.files.paths_by_name or not self.project.is_reusable(name):
            self.unresolved.append(name)
            return ""
        text = read_text(self.project.files.paths_by_name[name]).replace("\r\n", "\n")
        self._add_size(len(text))
        return text

    def _build_link(self, location: Location, children: list[Node | str]) -> Node:
        link = resolve_link(location)
        file, fragment = link.file, link.fragment
        label = Node("span", children).get_normalized_text()
        if file in self.project.files.paths_by_name:
            target = None if label else self._find_target(location)
            label = self.find_text(target, "title", "glossterm") if target else label
            path = posixpath.relpath(f"/{file}", posixpath.dirname(f"/{self.path}"))
            href = path + f"#{fragment.rpartition('/')[2]}" * bool(fragment)
        else:
            href = file if ":" in file else ""
        if not Node("span", children).get_normalized_text():
            children = [label or href or location.element.get("keyref") or file]
        node = Node("a", children, {"href": href})
        return Node("p", [node]) if location.element.tag == "link" else node
