"""The plain records that every package shares."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal


@dataclass(frozen=True, slots=True)
class Page:
    """One page of documentation. Sources leave `set` empty; the store fills it in."""

    path: str
    title: str
    markdown: str = field(repr=False)
    url: str = ""
    set: str = ""
    description: str = field(default="", repr=False)
    keywords: tuple[str, ...] = field(default=(), repr=False)
    category: str = field(default="", repr=False)
    language: str = field(default="", repr=False)
    deprioritized: bool = field(default=False, repr=False)
    # Other URLs, paths or names by which labels and agents may refer to the page.
    aliases: tuple[str, ...] = field(default=(), repr=False)

    @property
    def id(self) -> str:
        return f"{self.set}/{self.path}"

    def get_details(self) -> dict[str, Any]:
        """The optional fields that are set, as JSON data."""
        names = ("description", "keywords", "category", "language", "deprioritized", "aliases")
        return {name: value for name in names if (value := getattr(self, name))}


@dataclass(frozen=True, slots=True)
class TocEntry:
    """A node of a table of contents. An entry that only groups others has no `path`."""

    title: str
    path: str = ""
    children: tuple[TocEntry, ...] = ()

    @classmethod
    def from_data(cls, data: Mapping[str, Any]) -> TocEntry:
        return cls(data["title"], data["path"], tuple(map(cls.from_data, data["children"])))


@dataclass(frozen=True, slots=True)
class SetMetadata:
    """The metadata that a source declares for a set."""

    title: str = ""
    description: str = ""
    keywords: tuple[str, ...] = ()
    category: str = ""
    language: str = ""
    version: str = ""


@dataclass(frozen=True, slots=True)
class Problem:
    """Something that the last sync did not store as a page.

    A `failed` page keeps its stored copy, a `skipped` one was left out on purpose, and `incomplete`
    means that the source was not read to its end, so that unseen pages may still exist.
    A page with `text loss` was stored, but lacks an unusual share of its document's words.
    """

    kind: Literal["failed", "skipped", "incomplete", "text loss"]
    path: str
    reason: str


@dataclass(frozen=True, slots=True)
class DocSet:
    """A named set of pages, as the store holds it."""

    name: str
    about: SetMetadata
    source: Mapping[str, Any]
    synced_at: str
    pages: int
    characters: int
    fingerprint: str = field(repr=False)


def convert_lists_to_tuples(data: Mapping[str, Any]) -> dict[str, Any]:
    """JSON data with its lists turned back into the tuples that frozen records hold."""
    return {name: tuple(value) if isinstance(value, list) else value for name, value in data.items()}
