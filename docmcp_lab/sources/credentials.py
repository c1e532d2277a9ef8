"""A source's credentials, which must not reach pages, messages or exports."""

import re
from dataclasses import replace
from urllib.parse import quote, unquote

from docmcp_lab.core.errors import InputError
from docmcp_lab.core.records import DocSet
from docmcp_lab.core.variables import get_variable
from docmcp_lab.sources.locations import URL_START

_HEADER = re.compile(r"([\w-]+):[ \t]*([ -~]+)", re.ASCII)
_CREDENTIAL_NAME = re.compile(
    r"token|secret|passw|pwd|auth|credential|signature|session|jwt|bypass|key$|^sig$|^sid$|^x-(?:amz|goog)-",
    re.IGNORECASE,
)
_IDENTIFIER_NAME = re.compile(r"(?:id|page|doc|ref|title|path|file|name|topic|version)$", re.IGNORECASE)
_RANDOM_VALUE = re.compile(r"(?=.*\d)(?=.*[A-Za-z]).{16,}")
# A shorter value could be an ordinary word of a page, so it is removed only together with its name.
_MIN_SECRET_LENGTH = 12


def find_query_credentials(url: str) -> tuple[str, ...]:
    """Return the `name=value` pairs of `url` that have a credential's name or a random value."""
    credentials = []
    for pair in url.partition("#")[0].partition("?")[2].split("&"):
        name, _, value = pair.partition("=")
        is_random = _RANDOM_VALUE.fullmatch(value) and not _IDENTIFIER_NAME.search(name)
        if value and (_CREDENTIAL_NAME.search(name) or is_random):
            credentials.append(pair)
    return tuple(credentials)


def remove_credentials(text: str, credentials: tuple[str, ...]) -> str:
    """Remove `credentials` from every URL in `text`, and mask long values elsewhere."""
    for pair in credentials:
        name, _, value = pair.partition("=")
        decoded = unquote(value)
        encodings = sorted({value, decoded, quote(decoded), quote(decoded, safe="")}, key=len, reverse=True)
        value_pattern = "|".join(map(re.escape, encodings))
        pair_pattern = rf"{re.escape(name)}=(?:{value_pattern})(?![\w%-])"
        text = re.sub(rf"(?<=[?&]){pair_pattern}&", "", text)
        text = re.sub(rf"[?&]{pair_pattern}", "", text)
        if len(decoded) >= _MIN_SECRET_LENGTH:
            text = re.sub(value_pattern, "REDACTED", text)
    return text


def remove_source_credentials(doc_set: DocSet) -> DocSet:
    """`doc_set` for display. A sync needs the stored source instead."""
    locations = doc_set.source.get("locations", ())
    if not locations or not URL_START.match(url := locations[0]):
        return doc_set
    public_url = remove_credentials(url, find_query_credentials(url))
    return replace(doc_set, source={**doc_set.source, "locations": [public_url]})


def load_private_headers(variable: str) -> dict[str, str]:
    """Read "Header-Name: value" from the environment variable that `header_env` names."""
    if not variable:
        return {}
    value = get_variable(variable)
    if header := _HEADER.fullmatch((value or "").strip()):
        return {header[1]: header[2]}
    # The value is a secret, so it is not shown.
    state = "does not hold a header" if value else "is not set"
    raise InputError(
        f"The environment variable {variable} {state}. Set it as in 'Authorization: Bearer TOKEN'."
    )
