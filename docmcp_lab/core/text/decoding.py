"""Decodes bytes for every file reader."""

import re

_ANSI_ESCAPE = r"\x1b\[[0-9;?]*[A-Za-z]"
# NUL and other control characters mark binary data or UTF-16. ESC $ starts ISO-2022 text.
_NOT_UTF8_TEXT = re.compile(rb"[\x00-\x06\x0e-\x19]|\x1b\$")
_INVALID_BYTES = re.compile("[\udc80-\udcff]+")


def decode_text(data: bytes) -> str | None:
    """Return the text in `data` without a byte-order mark and ANSI colour codes, or None if it is binary."""
    if not _NOT_UTF8_TEXT.search(data) and (text := _decode_mostly_utf8(data)) is not None:
        return re.sub(_ANSI_ESCAPE, "", text)
    import chardet

    sample = re.sub(_ANSI_ESCAPE.encode(), b"", data)
    # HZ is written in ASCII, and templates with `~{` and `~}` would pass for it.
    result = chardet.detect(
        sample, max_bytes=max(len(sample), 1), prefer_superset=True, exclude_encodings=["hz"]
    )
    encoding = result["encoding"]
    return None if encoding is None else re.sub(_ANSI_ESCAPE, "", data.decode(encoding, errors="replace"))


def _decode_mostly_utf8(data: bytes) -> str | None:
    """A detector picks one encoding, so one pasted Windows-1252 byte would garble all valid UTF-8."""
    valid_text = data.decode("utf-8-sig", "ignore")
    text = data.decode("utf-8-sig", "surrogateescape")
    if not (invalid_count := len(text) - len(valid_text)):
        return text
    if invalid_count > len(valid_text) - len(valid_text.encode("ascii", "ignore")):
        return None
    return _INVALID_BYTES.sub(
        lambda run: run[0].encode(errors="surrogateescape").decode("cp1252", "replace"), text
    )
