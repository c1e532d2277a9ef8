"""Content that one topic pushes into another with `conaction`."""

from contextlib import suppress
from dataclasses import replace

from docmcp_lab.sources.dita.filters import Filters, is_excluded
from docmcp_lab.sources.dita.outline import Reference
from docmcp_lab.sources.dita.project import Location, Project, resolve_link
from docmcp_lab.sources.limits import UnreadableFileError, read_bytes

# By the target's file, and then by the action and the target's XPath.
Pushes = dict[str, dict[tuple[str, str], list[Location]]]

_PUSH_ATTRIBUTES = {"conaction": "", "conref": "", "conkeyref": ""}


def find_pushes(project: Project, tree: Reference) -> Pushes:
    """The pushes of every topic that the map refers to, resource-only ones too."""
    pushes: Pushes = {}
    references = {resolve_link(reference.location).file: reference for reference in tree.iterate_tree()}
    for file, reference in references.items():
        path = project.files.paths_by_name.get(file)
        with suppress(UnreadableFileError):  # The topic's own page reports what is wrong with it.
            # Parsing every topic twice would be slow. Removing NUL bytes makes the test work for UTF-16.
            may_push = (
                path
                and path.suffix.lower() in (".dita", ".xml")
                and b"conaction" in read_bytes(path).replace(b"\0", b"")
            )
            if may_push and project.is_reusable(file) and (topic := project.find(file)):
                _add_pushes(
                    pushes, project, replace(topic, scope=reference.location.scope), reference.filters
                )
    return pushes


def apply_pushes(pushes: Pushes, target: Location) -> list[Location]:
    """`target` or its replacement, between the elements that are pushed before and after it."""
    if target.file not in pushes or not target.element.get("id"):
        return [target]
    actions, xpath = pushes[target.file], _get_xpath(target)
    replacement = actions.get(("pushreplace", xpath), [])[:1]
    # A replacement keeps those attributes of the target that it does not state itself.
    replacement = [
        replace(new, overrides=target.get_attributes() | new.get_attributes()) for new in replacement
    ]
    return [
        *actions.get(("pushbefore", xpath), []),
        *(replacement or [target]),
        *actions.get(("pushafter", xpath), []),
    ]


def _add_pushes(pushes: Pushes, project: Project, topic: Location, filters: Filters) -> None:
    for element in topic.element.iterfind(".//*[@conaction]"):
        action = element.get("conaction", "")
        # pushbefore and pushafter take their target from the adjacent element with conaction="mark".
        siblings = element.itersiblings(preceding=action == "pushafter")
        marks = (sibling for sibling in siblings if sibling.get("conaction") == "mark")
        reference = element if action == "pushreplace" else next(marks, None)
        lineage = map(topic.move_to, [element, *element.iterancestors()])
        if action == "mark" or reference is None or any(is_excluded(node, filters) for node in lineage):
            continue
        link = resolve_link(topic.move_to(reference), "conkeyref", "conref")
        if target := project.find(link.file, link.fragment):
            pushed = replace(topic.move_to(element), overrides=_PUSH_ATTRIBUTES)
            pushes.setdefault(link.file, {}).setdefault((action, _get_xpath(target)), []).append(pushed)


def _get_xpath(location: Location) -> str:
    return location.element.getroottree().getpath(location.element)
