"""Expands a map: its submaps, reused branches, branch filters, cascading attributes and key scopes."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from docmcp_lab.sources.dita.filters import Filter, Filters, SubjectScheme, is_excluded
from docmcp_lab.sources.dita.project import KeyScope, Location, Project, resolve_link
from docmcp_lab.sources.limits import UnreadableFileError, check_nesting
from docmcp_lab.sources.local.files import MAP_SUFFIXES

MAX_MAP_ENTRIES = 200_000

_NOT_OUTLINE = ("reltable", "topicmeta", "bookmeta", "title", "booktitle", "ditavalref")
_CASCADING_ATTRIBUTES = ("processing-role", "scope", "format")


@dataclass(frozen=True)
class Reference:
    """An element of the expanded map. `attributes` holds the effective values of those that cascade."""

    location: Location
    filters: Filters
    attributes: dict[str, str] = field(default_factory=dict)
    children: list[Reference] = field(default_factory=list)
    # The files and fragments of the submaps that lead to the element.
    map_stack: tuple[tuple[str, str], ...] = ()

    def iterate_tree(self) -> Iterator[Reference]:
        yield self
        for child in self.children:
            yield from child.iterate_tree()


def is_map_reference(location: Location, file: str) -> bool:
    is_declared = location.element.tag == "mapref" or location.get("format") == "ditamap"
    return is_declared or file.lower().endswith(MAP_SUFFIXES)


def expand_map(project: Project, root: Location, filters: Filters, scheme: SubjectScheme) -> Reference:
    """The tree of the references that the filters include, with its keys defined in their scopes."""
    # A submap or reused branch may be named by a key, which only a first pass can define.
    first_pass = _Expander(project, scheme, KeyScope())
    tree = first_pass.expand(root, filters)
    if first_pass.has_key_reference:
        tree = _Expander(project, scheme, tree.location.scope).expand(root, filters)
    return tree


class _Expander:
    def __init__(self, project: Project, scheme: SubjectScheme, previous_scope: KeyScope) -> None:
        self._project, self._scheme, self._previous_scope = project, scheme, previous_scope
        self._entry_count = 0
        self.has_key_reference = False

    def expand(self, root: Location, filters: Filters) -> Reference:
        tree = Reference(replace(root, scope=KeyScope()), filters, map_stack=((root.file, ""),))
        tree.children.extend(self._expand_element(tree.location, tree, 0))
        # The first definition of a key wins, in breadth-first order of the maps.
        references = (reference for child in tree.children for reference in child.iterate_tree())
        for reference in sorted(references, key=lambda reference: len(reference.map_stack)):
            for name in reference.location.get("keys").split():
                reference.location.scope.define(name, reference.location)
        return tree

    def _expand_element(self, location: Location, parent: Reference, depth: int) -> Iterator[Reference]:
        check_nesting(depth)
        self._count_entries(1)
        if location.element.tag in (*_NOT_OUTLINE, "subjectScheme"):
            return
        self.has_key_reference |= bool(location.get("keyref") or location.get("conkeyref"))
        if targets := self._project.find_reused(replace(location, scope=self._previous_scope)):
            for target in targets:
                yield from self._expand_element(replace(target, scope=location.scope), parent, depth + 1)
            return
        for filters in self._get_branch_filters(location, parent.filters):
            if not is_excluded(location, filters):
                reference = self._build_reference(location, parent, filters)
                reference.children.extend(self._expand_children(reference, depth + 1))
                yield reference

    def _build_reference(self, location: Location, parent: Reference, filters: Filters) -> Reference:
        if names := location.get("keyscope").split():
            # A map reference and its map's root element declare one scope, which has the names of both.
            is_map_root = location.element.getparent() is None
            if (
                is_map_root
                and parent.location.get("keyscope")
                and parent.location.element is not location.element
            ):
                location.scope.names.extend(names)
            else:
                location = replace(location, scope=KeyScope(location.scope, names))
        attributes = {"processing-role": "resource-only"} if location.element.tag == "keydef" else {}
        attributes |= {name: value for name in _CASCADING_ATTRIBUTES if (value := location.get(name))}
        inherited = {name: value for name, value in parent.attributes.items() if value != "ditamap"}
        # A map reference overrides the attributes of its map's root element.
        attributes = (
            attributes | inherited if location.element.getparent() is None else inherited | attributes
        )
        return Reference(location, filters, attributes, [], parent.map_stack)

    def _expand_children(self, reference: Reference, depth: int) -> Iterator[Reference]:
        location = reference.location
        link = resolve_link(replace(location, scope=self._previous_scope))
        is_local = reference.attributes.get("scope", "local") == "local"
        is_cycle = (link.file, link.fragment) in reference.map_stack
        is_submap = is_local and is_map_reference(location, link.file) and not is_cycle
        if is_submap and (submap := self._find(link.file, link.fragment)):
            parent = replace(reference, map_stack=(*reference.map_stack, (link.file, link.fragment)))
            yield from self._expand_submap(replace(submap, scope=location.scope), parent, depth)
        for child in location.element.iterfind("*"):
            yield from self._expand_element(location.move_to(child), reference, depth)

    def _expand_submap(self, submap: Location, parent: Reference, depth: int) -> Iterator[Reference]:
        """A branch inherits the conditions and attributes of its ancestors in its own map."""
        parents = [parent]
        for element in reversed(list(submap.element.iterancestors())):
            ancestor = submap.move_to(element)
            parents = [
                replace(self._build_reference(ancestor, parent, filters), location=submap)
                for parent in parents
                for filters in self._get_branch_filters(ancestor, parent.filters)
                if not is_excluded(ancestor, filters)
            ]
            self._count_entries(len(parents))
        for parent in parents:
            yield from self._expand_element(submap, parent, depth)

    def _get_branch_filters(self, location: Location, filters: Filters) -> list[Filters]:
        """A branch appears once for each of its `ditavalref` filters."""
        branches = []
        for element in location.element.iterfind("ditavalref"):
            file = resolve_link(replace(location.move_to(element), scope=self._previous_scope)).file
            self.has_key_reference |= "keyref" in element.attrib
            ditaval = self._find(file)
            if file and ditaval is None:
                raise UnreadableFileError(f"its filter {file} is not in the source")
            branches.append((*filters, Filter.parse(ditaval.element, self._scheme)) if ditaval else filters)
        return branches or [filters]

    def _count_entries(self, count: int) -> None:
        self._entry_count += count
        if self._entry_count > MAX_MAP_ENTRIES:
            raise UnreadableFileError(f"it expands to over {MAX_MAP_ENTRIES:,} entries")

    def _find(self, file: str, fragment: str = "") -> Location | None:
        try:
            return self._project.find(file, fragment)
        except UnreadableFileError as error:
            raise UnreadableFileError(f"it includes {file}, but {error}") from error
