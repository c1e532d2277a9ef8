"""Lists what a lab would run, read or contact once it is trusted, and approves exactly that."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from textwrap import indent

from docmcp_lab.core.settings import CONFIG_FILE
from docmcp_lab.core.storage.store import Store
from docmcp_lab.core.storage.trust import ContentKind, Trust
from docmcp_lab.core.variables import Variables, parse_env_file, read_text
from docmcp_lab.indexing.projects.record import PROJECTS_KEY
from docmcp_lab.retrieval.engine import PIPELINE_KEY
from docmcp_lab.retrieval.stored_pipeline import find_source_lines, load_restricted_pipeline
from docmcp_lab.sources.credentials import remove_source_credentials


@dataclass(frozen=True, repr=False)
class UnapprovedItem:
    """`summary` is one line. `details` is the code or the settings to review, without any key's value."""

    summary: str
    details: str = ""

    def __repr__(self) -> str:
        return f"{self.summary}\n{indent(self.details, '    ')}".rstrip()


class TrustReview:
    """The unapproved content of the lab in `directory`, as it is now."""

    def __init__(self, directory: Path) -> None:
        self._trust = Trust(directory)
        self._contents: list[tuple[ContentKind, object]] = []
        store = Store(directory)
        self.items = [*self._review_pipeline(store), *self._review_sources(store), *self._review_files()]

    def __repr__(self) -> str:
        return "\n".join(map(repr, self.items)) or f"Nothing in {self._trust.directory} needs approval."

    def list_notices(self) -> list[str]:
        """One notice that names every item, or none."""
        summaries = "; ".join(item.summary for item in self.items)
        return [self._trust.format_notice(summaries)] if summaries else []

    def approve(self) -> None:
        """Approve the content that was reviewed, even if the lab has changed since."""
        self._trust.adopt()
        for kind, content in self._contents:
            self._trust.approve(kind, content)

    def _review_pipeline(self, store: Store) -> Iterator[UnapprovedItem]:
        data = store.get_choice(PIPELINE_KEY)
        if data and not self._trust.is_approved("pipeline", data):
            self._contents.append(("pipeline", data))
            for stage in load_restricted_pipeline(data)[1]:
                settings = ", ".join(f"{name}={value!r}" for name, value in stage["settings"].items())
                code = "\n".join(find_source_lines(stage))
                yield UnapprovedItem(f"the stage {stage['stage']}({settings})", code)

    def _review_sources(self, store: Store) -> Iterator[UnapprovedItem]:
        data = store.get_choice(PROJECTS_KEY)
        if data and not self._trust.is_approved("source", data):
            self._contents.append(("source", data))
            yield UnapprovedItem("the projects whose dependencies are synced", json.dumps(data, indent=2))
        for doc_set in store.list_sets():
            if doc_set.source and not self._trust.is_approved("source", doc_set.source):
                self._contents.append(("source", doc_set.source))
                source = remove_source_credentials(doc_set).source
                options = (f"{name}: {json.dumps(value)}" for name, value in source.items() if value)
                yield UnapprovedItem(f"the source of the set {doc_set.name}", "\n".join(options))

    def _review_files(self) -> Iterator[UnapprovedItem]:
        directory = self._trust.directory
        for path in filter(
            Path.is_file, [directory / CONFIG_FILE, *Variables(directory).list_project_files()]
        ):
            if not self._trust.allows_file(path, text := read_text(path)):
                self._contents.append(("file", (path.name, text)))
                yield UnapprovedItem(
                    f"the file {path}", text if path.name == CONFIG_FILE else _mask_keys(text)
                )
        for link, target in self._trust.find_unapproved_links().items():
            self._contents.append(("file", (link.name, target)))
            yield UnapprovedItem(f"the symbolic link {link}", target)


def _mask_keys(env_text: str) -> str:
    """Only settings and service addresses are shown in full."""
    lines = []
    for name, value in parse_env_file(env_text).items():
        is_setting = name == "RAG_SERVICE_URL" or (name.startswith("DOCMCP_") and name != "DOCMCP_TOKEN")
        lines.append(f"{name}={value if is_setting else '...'}")
    return "\n".join(lines)
