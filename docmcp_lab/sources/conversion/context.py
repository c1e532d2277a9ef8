"""What a conversion depends on besides its document: included files, labels and the site's template."""

from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, NamedTuple

from docmcp_lab.core.hashing import compute_digest
from docmcp_lab.sources.conversion.cache import ConversionCache
from docmcp_lab.sources.conversion.converters import HTML_SUFFIXES, RST_SUFFIXES
from docmcp_lab.sources.conversion.document import DocumentContext
from docmcp_lab.sources.limits import UnreadableFileError, decode_file

if TYPE_CHECKING:
    from docmcp_lab.sources.html.template import Template


class DocumentInput(NamedTuple):
    """A file or response that has not been read yet. Both functions may raise `UnreadableFileError`."""

    name: str
    suffix: str
    get_digest: Callable[[], str]
    read_bytes: Callable[[], bytes]
    url: str = ""
    aliases: tuple[str, ...] = ()
    # The pages of a set's only document are not stored below its name.
    is_only: bool = False
    # Whether the user named this file, and not only its directory.
    is_root: bool = False


class SetContext:
    """The data that the documents of one set share. Each part is computed on first use, and cached."""

    def __init__(
        self,
        documents: list[DocumentInput],
        cache: ConversionCache,
        find_file: Callable[[str], DocumentInput | None] = lambda name: None,
    ) -> None:
        self.documents, self.cache, self.find_file = documents, cache, find_file

    def is_current(self, dependencies: dict[str, Any]) -> bool:
        """Whether every value that a `RecordingContext` recorded is still the same."""
        for name, digest in dependencies.get("files", {}).items():
            if self.get_file_digest(name) != digest:
                return False
        for label, target in dependencies.get("labels", {}).items():
            if self.label_targets.get(label) != target:
                return False
        return "template" not in dependencies or dependencies["template"] == self.template_digest

    def get_file_digest(self, name: str) -> str:
        file = self.find_file(name)
        return _get_digest_or_empty(file) if file else ""

    @cached_property
    def label_targets(self) -> dict[str, list[str]]:
        """The path and section title of each Sphinx label. The first definition wins."""
        documents = [document for document in self.documents if document.suffix in (*RST_SUFFIXES, ".md")]
        self.cache.load("labels", {document.name for document in documents})
        targets: dict[str, list[str]] = {}
        for document in documents:
            digest, find_labels = _get_digest_or_empty(document), partial(_find_labels, document)
            for label, title in self.cache.get_or_compute("labels", document.name, digest, find_labels):
                targets.setdefault(label, [document.name, title])
        return targets

    @cached_property
    def template(self) -> Template:
        from docmcp_lab.sources.html.template import Template

        return Template({slot: frozenset(segments) for slot, segments in self._template_data.items()})

    @cached_property
    def template_digest(self) -> str:
        return compute_digest(self._template_data)

    @cached_property
    def _template_data(self) -> dict[str, list[str]]:
        from docmcp_lab.sources.html.extract import learn_template
        from docmcp_lab.sources.html.template import sample_documents

        documents = {
            document.name: document for document in self.documents if document.suffix in HTML_SUFFIXES
        }
        self.cache.load("site", ("sample", "template"))
        names_digest = compute_digest(sorted(documents))
        names = self.cache.get_or_compute(
            "site", "sample", names_digest, partial(sample_documents, documents)
        )
        sample = [documents[name] for name in names]

        def learn_template_data() -> dict[str, list[str]]:
            template = learn_template(list(map(_read_text_or_empty, sample)))
            return {slot: sorted(segments) for slot, segments in template.repeated.items()}

        sample_digest = compute_digest(list(map(_get_digest_or_empty, sample)))
        return dict(self.cache.get_or_compute("site", "template", sample_digest, learn_template_data))


class RecordingContext(DocumentContext):
    """The context of one conversion. `dependencies` is the JSON record of everything that it used."""

    def __init__(self, set_context: SetContext) -> None:
        self.dependencies: dict[str, Any] = {}
        self._set_context = set_context

    def read_file(self, name: str) -> bytes | None:
        # A missing file is recorded too, since creating it changes the page.
        self.dependencies.setdefault("files", {})[name] = self._set_context.get_file_digest(name)
        with suppress(UnreadableFileError):
            file = self._set_context.find_file(name)
            return file.read_bytes() if file else None
        return None

    def get_label_target(self, label: str) -> tuple[str, str] | None:
        target = self._set_context.label_targets.get(label)
        self.dependencies.setdefault("labels", {})[label] = target
        return (target[0], target[1]) if target else None

    def get_template(self) -> Template:
        self.dependencies["template"] = self._set_context.template_digest
        return self._set_context.template


def _find_labels(document: DocumentInput) -> list[tuple[str, str]]:
    from docmcp_lab.sources.formats.rst.labels import find_labels

    return find_labels(_read_text_or_empty(document))


def _get_digest_or_empty(document: DocumentInput) -> str:
    with suppress(UnreadableFileError):
        return document.get_digest()
    return ""


def _read_text_or_empty(document: DocumentInput) -> str:
    with suppress(UnreadableFileError):
        return decode_file(document.read_bytes())
    return ""
