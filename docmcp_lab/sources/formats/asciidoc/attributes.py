"""Document attributes, and the attribute lists of blocks and macros."""

import posixpath
import re

from docmcp_lab.sources.limits import MAX_PAGE_CHARACTERS, UnreadableFileError

ATTRIBUTE_ENTRY = re.compile(
    r":(?P<unset>!)?(?P<name>\w[\w-]*+)(?P<unset_after>!)?:(?:[ \t]++(?P<value>.*))?"
)
PASSTHROUGH = (
    r"(?P<delimiter>\+\+\+?|\$\$)(?P<unconstrained>[^\n]{1,500}?)(?P=delimiter)"
    r"|(?<![\w+])\+(?P<constrained>[^\s+][^+\n]*+)(?<!\s)\+(?![\w+])"
    r"|pass:[a-z,]*+\[(?P<macro>(?:[^\[\]\\]|\\.|(?<!pass:)\[){0,500}+)\]"
)
# These are substituted after inline formatting, so that they can stand for its delimiters.
CHARACTER_ATTRIBUTES = {
    "empty": "",
    "blank": "",
    "sp": " ",
    "nbsp": "\xa0",
    "zwsp": "",
    "wj": "",
    "apos": "'",
    "quot": '"',
    "lsquo": "‘",
    "rsquo": "’",
    "ldquo": "“",
    "rdquo": "”",
    "deg": "°",
    "plus": "+",
    "brvbar": "¦",
    "vbar": "|",
    "amp": "&",
    "lt": "<",
    "gt": ">",
    "startsb": "[",
    "endsb": "]",
    "caret": "^",
    "asterisk": "*",
    "tilde": "~",
    "backslash": "\\",
    "backtick": "`",
    "two-colons": "::",
    "two-semicolons": ";;",
    "cpp": "C++",
    "cxx": "C++",
    "pp": "++",
}

_REFERENCE = re.compile(r"(?P<escape>\\)?\{(?P<counter>counter:)?(?P<name>\w[\w-]*+)\}")
_REFERENCE_OR_PASSTHROUGH = re.compile(f"{_REFERENCE.pattern}|{PASSTHROUGH}")
_LIST_ITEM = re.compile(
    r"""\s*+(?:([\w-]++)\s*+=\s*+)?(?:"((?:[^"\\]|\\.)*+)"|'([^']*+)'(?=,|$)|([^,]*+))\s*+,?"""
)


class Attributes:
    """The attributes in effect at one position of the page `path`."""

    def __init__(self, path: str) -> None:
        directory, name = posixpath.split(path)
        self.values = {
            **dict.fromkeys(("backend-html5", "basebackend-html", "doctype-article", "asciidoctor"), ""),
            "backend": "html5",
            "doctype": "article",
            "outfilesuffix": ".adoc",
            "docdir": f"/{directory}",
            "docname": posixpath.splitext(name)[0],
            "partialsdir": "partial$",
            "examplesdir": "example$",
        }
        self._substituted_characters = 0

    def apply_entry(self, entry: re.Match[str]) -> None:
        """`entry` is a match of `ATTRIBUTE_ENTRY`."""
        name = entry["name"].lower()
        if entry["unset"] or entry["unset_after"]:
            self.values.pop(name, None)
        else:
            self.values[name] = self.substitute(entry["value"] or "")

    def substitute(self, text: str, *, skip_passthroughs: bool = False) -> str:
        """Replace each `{name}`. A reference to an undefined attribute stays as written."""
        if "{" not in text:
            return text
        return (_REFERENCE_OR_PASSTHROUGH if skip_passthroughs else _REFERENCE).sub(self._get_value, text)

    def _get_value(self, reference: re.Match[str]) -> str:
        if not (name := reference["name"]):
            return reference[0]
        if reference["escape"]:
            return reference[0] if name in CHARACTER_ATTRIBUTES else reference[0][1:]
        if reference["counter"]:
            count = self.values.get(name.lower(), "")[:9]
            self.values[name.lower()] = str(int(count) + 1 if count.isdecimal() else 1)
        value = self.values.get(name.lower(), reference[0])
        self._substituted_characters += len(value)
        if self._substituted_characters > MAX_PAGE_CHARACTERS:
            raise UnreadableFileError(f"its attributes expand to over {MAX_PAGE_CHARACTERS:,} characters")
        return value


def parse_attribute_list(text: str) -> dict[str, str]:
    """Parse the text between brackets. Positional attributes are named "1", "2" and so on."""
    attributes = {}
    for position, (name, *values) in enumerate(_LIST_ITEM.findall(text), 1):
        if (value := "".join(values).strip()) or name:
            attributes[name or str(position)] = value
    return attributes
