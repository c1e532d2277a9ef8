"""Errors that a user can act on. Each message names the value, the cause and the remedy."""

from collections.abc import Iterable
from difflib import get_close_matches

DAMAGED_EXPORT = "An index of this export is missing or damaged. Export the server again."


class DocmcpError(Exception):
    """Base of every error that the command line and the server show without a traceback."""

    def _render_traceback_(self) -> list[str]:
        """What a notebook shows instead of the traceback. `%debug` still works."""
        return [f"{type(self).__name__}: {self}"]


class InputError(DocmcpError, ValueError):
    """An argument, setting or file that cannot be used."""


class NotFoundError(DocmcpError, LookupError):
    """A page or set that the lab does not hold."""


class SourceError(DocmcpError):
    """Documentation that cannot be read."""


class StoreError(DocmcpError):
    """A lab or export that cannot be opened or written."""


class DiskFullError(StoreError, OSError):
    """A write that found no space. The previous content is intact."""


class ModelError(DocmcpError):
    """A model, device or service that is missing or gave an unusable answer."""


class StageError(DocmcpError):
    """A stage or pipeline that breaks the stage contract."""


class ExportError(DocmcpError):
    """An export that could not be written or does not rank as the lab does."""


def suggest_names(name: str, candidates: Iterable[str]) -> str:
    """A sentence to append to a message, or "" if none of `candidates` is close to `name`."""
    matches = get_close_matches(str(name), list(candidates), n=3)
    return f" Did you mean {', '.join(map(repr, matches))}?" if matches else ""
