"""Conditional processing: DITAVAL actions, extended by a subject scheme's hierarchy of values."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from docmcp_lab.sources.dita.project import Element, Location

_CONDITIONAL_ATTRIBUTES = ("audience", "platform", "product", "props", "otherprops", "deliveryTarget")
_GROUP = re.compile(r"([^\s()]{1,100})\(([^()]*)\)")
# A specialization of `props`, as `domains` declares it in DITA 1.3 and `specializations` in DITA 2.0.
_PROPS_SPECIALIZATION = re.compile(r"a\(props ([^()]*)\)|@props/(\S+)")


@dataclass(frozen=True)
class SubjectScheme:
    """`parents` maps a value to the broader one above it. `attributes` are bound to the scheme's values."""

    parents: dict[str, str] = field(default_factory=dict)
    attributes: set[str] = field(default_factory=set)

    def add_definitions(self, root: Element) -> None:
        self.attributes.update(element.get("name", "") for element in root.iter("attributedef"))
        for subject in root.iter("subjectdef"):
            parent = next(subject.iterancestors("subjectdef"), None)
            if parent is not None and (parent_names := _get_subject_names(parent)):
                self.parents.update(dict.fromkeys(_get_subject_names(subject), parent_names[0]))

    def iterate_broader_values(self, value: str) -> Iterator[str]:
        """`value` and then its ancestors."""
        seen = set()
        while value and value not in seen:
            yield value
            seen.add(value)
            value = self.parents.get(value, "")


def _get_subject_names(subject: Element) -> list[str]:
    return (subject.get("keys") or subject.get("keyref", "")).split()


@dataclass(frozen=True)
class Filter:
    """A DITAVAL file's actions by attribute and value. An empty attribute or value sets a default."""

    actions: Mapping[tuple[str, str], str]
    scheme: SubjectScheme

    @classmethod
    def parse(cls, root: Element, scheme: SubjectScheme) -> Filter:
        rules = root.iter("prop")
        return cls(
            {(rule.get("att", ""), rule.get("val", "")): rule.get("action", "") for rule in rules}, scheme
        )

    def excludes(self, location: Location) -> bool:
        """True if every value of some conditional attribute, or of some group in it, is excluded."""
        for name, value in location.get_attributes().items():
            if self._is_conditional(name, location.element):
                for group, values in [*_GROUP.findall(value), (name, _GROUP.sub(" ", value))]:
                    if {self._get_action(name, group, value) for value in values.split()} == {"exclude"}:
                        return True
        return False

    def _is_conditional(self, name: str, element: Element) -> bool:
        if name in _CONDITIONAL_ATTRIBUTES or any(name == attribute for attribute, _ in self.actions):
            return True
        if ("", "") not in self.actions:
            return False
        root = element.getroottree().getroot()
        declarations = _PROPS_SPECIALIZATION.findall(f"{root.get('domains')} {root.get('specializations')}")
        is_declared = any(name in re.split("[ /]", "".join(names)) for names in declarations)
        return is_declared or name in self.scheme.attributes - {"outputclass", "type"}

    def _get_action(self, name: str, group: str, value: str) -> str:
        values = self.scheme.iterate_broader_values(value)
        keys = [(attribute, value) for value in values for attribute in (group, name)]
        keys += [(name, group), (group, ""), (name, ""), ("", "")]
        return next((self.actions[key] for key in keys if key in self.actions), "include")


Filters = tuple[Filter, ...]


def is_excluded(location: Location, filters: Filters) -> bool:
    return any(ditaval.excludes(location) for ditaval in filters)
