"""DITA XML: each root map is a set, whose topics are the pages and whose outline is the table of contents."""

import posixpath
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from docmcp_lab.core.errors import SourceError
from docmcp_lab.core.records import Page, Problem, SetMetadata, TocEntry
from docmcp_lab.sources.dita.filters import Filter, Filters, SubjectScheme
from docmcp_lab.sources.dita.lightweight import LIGHTWEIGHT_SUFFIXES, convert_lightweight_topic
from docmcp_lab.sources.dita.outline import Reference, expand_map, is_map_reference
from docmcp_lab.sources.dita.project import (
    XML_LANG,
    Element,
    KeyScope,
    Location,
    Project,
    parse_xml,
    resolve_link,
)
from docmcp_lab.sources.dita.push import Pushes, find_pushes
from docmcp_lab.sources.dita.topics import Resolver
from docmcp_lab.sources.limits import UnreadableFileError
from docmcp_lab.sources.local.directory import list_documents
from docmcp_lab.sources.local.files import MAP_SUFFIXES, SourceFiles
from docmcp_lab.sources.source import Source, SourceContent

_XML_SUFFIXES = (".dita", ".xml", ".xdita")
_MISSING_REASON = (
    "the map refers to it, but it is not in the source; if it lies outside, add their common directory"
)


def read_sets(source: Source, files: SourceFiles) -> list[SourceContent]:
    maps = [name for name in files.locations_by_name if name.lower().endswith(MAP_SUFFIXES)]
    topics = [name for name in files.locations_by_name if name.lower().endswith(".dita")]
    if not maps and not topics:
        if source.ditaval:
            raise SourceError(f"Cannot filter by {source.ditaval}: the source has no DITA map or topic.")
        return []
    # `include` selects pages, which still need their shared content. `exclude` keeps a file's content out.
    project = Project(files, replace(source, include=()).matches_patterns)
    links = {name: _list_linked_files(project, name) for name in maps}
    linked_files = set().union(*links.values())
    explicit_maps = [name for name in maps if str(files.paths_by_name[name]) in source.locations]
    dita_files = {*maps, *topics, *linked_files} & files.paths_by_name.keys()
    if not (explicit_maps or source.ditaval) and len(dita_files) <= len(
        set(list_documents(files)) - dita_files
    ):
        return []
    try:
        ditaval = parse_xml(Path(source.ditaval)) if source.ditaval else None
    except UnreadableFileError as error:
        raise SourceError(f"Cannot filter by {source.ditaval}: {error}.") from error
    root_maps = explicit_maps or [name for name in maps if name not in linked_files] or maps[:1]
    publications = [_Publication(project, name, ditaval, links) for name in root_maps]
    if not explicit_maps and any(publication.topics for publication in publications):
        publications = [publication for publication in publications if publication.topics]
    elif not explicit_maps and linked_files.isdisjoint(topics) and topics:
        publications = [_Publication(project, "", ditaval, links)]
        publications[0].add_topics(topics)
    return [publication.content for publication in publications]


def _list_linked_files(project: Project, name: str) -> set[str]:
    with suppress(UnreadableFileError):  # A broken map is reported when it is read.
        if root := project.find(name):
            locations = map(root.move_to, root.element.iterfind(".//*"))
            pairs = (("keyref", "href"), ("conkeyref", "conref"))
            return {resolve_link(location, *pair).file for location in locations for pair in pairs} - {name}
    return set()


def _read_subject_scheme(project: Project, name: str, links: dict[str, set[str]]) -> SubjectScheme:
    """The schemes of all the maps that `name` reaches. They apply to every branch."""
    scheme, reached_maps = SubjectScheme(), [name]
    for map_name in reached_maps:
        reached_maps += sorted(links.get(map_name, set()) & links.keys() - set(reached_maps))
        with suppress(UnreadableFileError):
            if root := project.find(map_name):
                scheme.add_definitions(root.element)
    return scheme


class _Publication:
    def __init__(
        self, project: Project, name: str, ditaval: Element | None, links: dict[str, set[str]]
    ) -> None:
        self.content = SourceContent(pages=self._iterate_pages(), suffix=posixpath.splitext(name)[0])
        # Each page's path, with its file and the filters and key scope that apply to it.
        self.topics: dict[str, tuple[str, Filters, KeyScope]] = {}
        self._project = project
        self._pushes: Pushes = {}
        scheme = _read_subject_scheme(project, name, links)
        self._filters = () if ditaval is None else (Filter.parse(ditaval, scheme),)
        try:
            if root := project.find(name):
                tree = expand_map(project, root, self._filters, scheme)
                self._pushes = find_pushes(project, tree)
                for reference in tree.children[:1]:
                    self.content.metadata = self._read_metadata(reference.location, reference.filters)
                self.content.toc = self._build_outline(tree.children)
        except UnreadableFileError as error:
            raise SourceError(f"Cannot read the map {project.files.paths_by_name[name]}: {error}.") from error

    def add_topics(self, files: list[str]) -> None:
        self.topics |= {file: (file, self._filters, KeyScope()) for file in files}

    def _read_metadata(self, root: Location, filters: Filters) -> SetMetadata:
        resolver = Resolver(self._project, filters)
        release = root.element.find("*//vrm")
        parts = ("version", "release", "modification")
        numbers = [] if release is None else [release.get(part) for part in parts]
        return SetMetadata(
            title=resolver.find_text(root, "title", "booktitle/mainbooktitle") or root.get("title"),
            description=resolver.find_text(root, "topicmeta/shortdesc", "bookmeta/shortdesc"),
            keywords=resolver.find_keywords(root, "topicmeta") + resolver.find_keywords(root, "bookmeta"),
            category=resolver.find_text(root, "topicmeta//category", "bookmeta//category"),
            language=root.get(XML_LANG),
            version=".".join(filter(None, numbers)) or self._project.files.read_metadata().version,
        )

    def _build_outline(self, references: list[Reference]) -> list[TocEntry]:
        entries: list[TocEntry] = []
        for reference in references:
            location, path, title = reference.location, "", ""
            file = resolve_link(location).file
            if reference.attributes.get("processing-role") != "resource-only":
                path = self._register_topic(file, reference)
                if location.element.getparent() is not None and not is_map_reference(location, file):
                    title = Resolver(self._project, reference.filters).find_text(
                        location, "topicmeta/navtitle"
                    )
                    title = title or location.get("navtitle")
            children = self._build_outline(reference.children)
            entries += [TocEntry(title, path, tuple(children))] if path or title else children
        return entries

    def _register_topic(self, file: str, reference: Reference) -> str:
        """The page's path: `file`, numbered if it is already used with other filters or keys."""
        is_topic = file.lower().endswith(_XML_SUFFIXES + LIGHTWEIGHT_SUFFIXES)
        is_topic = is_topic or reference.attributes.get("format") == "dita"
        is_local = file and ":" not in file and reference.attributes.get("scope", "local") == "local"
        if not is_local or not (is_topic or is_map_reference(reference.location, file)):
            return ""
        if file not in self._project.files.paths_by_name:
            self.content.problems.append(Problem("skipped", file, _MISSING_REASON))
            return ""
        if is_map_reference(reference.location, file):
            return ""
        path, copy_number = file, 1
        topic = file, reference.filters, reference.location.scope
        while self.topics.setdefault(path, topic) != topic:
            path = f"{file}-{(copy_number := copy_number + 1)}"
        return path

    def _iterate_pages(self) -> Iterator[Page]:
        for path, (file, filters, scope) in self.topics.items():
            resolver = Resolver(self._project, filters, path, self._pushes)
            try:
                if file.lower().endswith(LIGHTWEIGHT_SUFFIXES):
                    page = convert_lightweight_topic(file, resolver, scope)
                elif topic := self._project.find(file):
                    page = resolver.build_page(replace(topic, scope=scope))
            except SourceError as error:
                self.content.problems.append(Problem("failed", path, str(error)))
                continue
            for reference in dict.fromkeys(resolver.unresolved):
                self.content.problems.append(
                    Problem("skipped", reference, f"{path} reuses it, but it is missing")
                )
            if page.markdown:
                yield replace(page, language=page.language or self.content.metadata.language)
