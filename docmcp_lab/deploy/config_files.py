"""Edits users' configuration files, preserving their formatting. A syntax error raises ValueError."""

import json
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from docmcp_lab.core.errors import InputError
from docmcp_lab.core.storage.files import write_atomically

_BOM = "\ufeff"
_DECODER = json.JSONDecoder()
_SEPARATORS = re.compile(r"[\s,:]*")
_STRING_OR_TRAILING_COMMA = re.compile(r'("(?:[^"\\]|\\.)*+"?)|,(?=\s*+[}\]])')


def read_user_file(path: Path) -> str:
    """Return the text without its byte order mark, or an empty string if `path` does not exist."""
    try:
        return path.read_bytes().decode("utf-8-sig") if path.exists() else ""
    except UnicodeError:
        raise InputError(f"Cannot read {path}: it is not saved as UTF-8. It was not changed.") from None


def write_user_file(path: Path, text: str) -> None:
    """Keep the file's byte order mark, line endings and owner. A new file gets its directory's owner."""
    path = path.resolve()
    original_text = path.read_bytes().decode() if path.exists() else ""
    if original_text.count("\r\n") == original_text.count("\n") > 0:
        text = re.sub(r"(?<!\r)\n", "\r\n", text)
    new_paths = [candidate for candidate in (path, *path.parents) if not candidate.exists()]
    owner = (new_paths[-1].parent if new_paths else path).stat()
    write_atomically(path, _BOM * original_text.startswith(_BOM) + text)
    if hasattr(os, "chown") and os.geteuid() == 0:
        for written_path in new_paths or [path]:
            os.chown(written_path, owner.st_uid, owner.st_gid, follow_symlinks=False)


def set_in_toml(text: str, keys: Sequence[str], value: object) -> str:
    import tomlkit

    document = tomlkit.parse(text)
    if isinstance(value, dict) and not isinstance(document.get(keys[0]), tomlkit.items.InlineTable):
        # Append a new table: anywhere else, the keys that follow would become its members.
        separator = "" if not text else "\n" if text.endswith("\n") else "\n\n"
        return text + separator + tomlkit.dumps(_nest_value(keys, value))
    table: Any = document
    for key in keys[:-1]:
        table = table[key]
    table[keys[-1]] = value
    return tomlkit.dumps(document)


def read_jsonc(text: str) -> Any:
    json_text = _strip_jsonc_syntax(text)
    return json.loads(json_text) if json_text.strip() else {}


def set_in_jsonc(text: str, keys: Sequence[str], value: object) -> str:
    """A new member is inserted first in its object, so that no existing comma or comment changes."""
    json_text = _strip_jsonc_syntax(text)
    if not json_text.strip():
        return f"{text.rstrip()}\n".lstrip() + set_in_jsonc("{}\n", keys, value)
    indent = match[1] if (match := re.search(r'^([ \t]+)"', json_text, re.MULTILINE)) else "  "

    def serialize_value(data: object, depth: int) -> str:
        return json.dumps(data, indent=indent).replace("\n", "\n" + indent * depth)

    start = end = json_text.index("{")
    for depth, key in enumerate(keys):
        members = dict(_iterate_members(json_text, start))
        if key not in members:
            value = _nest_value(keys[depth + 1 :], value)
            member = f"\n{indent * (depth + 1)}{json.dumps(key)}: {serialize_value(value, depth + 1)}"
            suffix = "," if members else "\n" + indent * depth
            return text[: start + 1] + member + suffix + text[start + 1 :]
        start, end = members[key]
    return text[:start] + serialize_value(value, len(keys)) + text[end:]


def _nest_value(keys: Sequence[str], value: object) -> Any:
    return {keys[0]: _nest_value(keys[1:], value)} if keys else value


def _strip_jsonc_syntax(text: str) -> str:
    """Replace comments and trailing commas with spaces, which preserves offsets."""
    from pygments.lexers.data import JsonLexer
    from pygments.token import Comment

    tokens = JsonLexer().get_tokens_unprocessed(text)  # type: ignore[no-untyped-call]
    uncommented = "".join(re.sub(".", " ", part) if kind in Comment else part for _, kind, part in tokens)
    return _STRING_OR_TRAILING_COMMA.sub(lambda match: match[1] or " ", uncommented)


def _iterate_members(json_text: str, object_start: int) -> Iterator[tuple[str, tuple[int, int]]]:
    """Yield each key of the object at offset `object_start`, with its value's start and end offsets."""

    def skip_separators(position: int) -> int:
        separator = _SEPARATORS.match(json_text, position)
        return separator.end() if separator else position

    end = object_start + 1
    while json_text[position := skip_separators(end)] != "}":
        key, end = _DECODER.raw_decode(json_text, position)
        start = skip_separators(end)
        _, end = _DECODER.raw_decode(json_text, start)
        yield key, (start, end)
