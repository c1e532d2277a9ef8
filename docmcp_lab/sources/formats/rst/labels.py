"""Sphinx's labels, which pages use to refer to each other's sections."""

import posixpath
import re
from collections.abc import Callable

from docmcp_lab.core.text.markdown import slugify
from docmcp_lab.sources.formats.fences import normalize_newlines

_LABEL = re.compile(
    r"^\.\. _([^:\n]++):[ \t]*+$(?=(?:\s++\.\. _[^:\n]++:){0,5}\s++"
    r"(?:(?:[^\w\s]{3,}+ *\n)? *+([^\n]{1,200}+)\n[^\w\s]{3,}+ *$)?)"
    r"|^\(([^()\s]++)\)=\s++(?:#++ ([^\n]{1,200}))?",  # The same in MyST Markdown.
    re.MULTILINE,
)


def find_labels(text: str) -> list[tuple[str, str]]:
    """List the lowercase name of each label that `text` defines, with the title of its section."""
    matches = _LABEL.findall(normalize_newlines(text)) if ".. _" in text or ")=" in text else []
    return [
        ((name or myst_name).lower(), (title or myst_title).replace("`", "").strip())
        for name, title, myst_name, myst_title in matches
    ]


class Labels:
    """`get_target` returns the path and the title for a lowercase label, or None."""

    def __init__(self, get_target: Callable[[str], tuple[str, str] | None] = lambda label: None) -> None:
        self._get_target = get_target

    def format_link(self, name: str, label: str, origin: str) -> str:
        """A link from the page `origin` to the label `name`, or its bare text if that is unknown."""
        if (target := self._get_target(name.lower())) is None:
            return label or name
        path, title = target
        href = posixpath.relpath(f"/{path}", posixpath.dirname(f"/{origin}")).replace(" ", "%20")
        return f"[{label or title or name}]({href}{f'#{slugify(title)}' if title else ''})"
