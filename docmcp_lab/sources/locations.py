"""Parses and validates the locations of a source."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import parse_qs

from docmcp_lab.core.errors import InputError, SourceError, suggest_names

URL_START = re.compile(r"(?P<scheme>[a-z][a-z0-9+.-]+)://(?P<host>[^/?#]*)", re.IGNORECASE)

_GIT_LOCATION = re.compile(
    r"git\+(?P<scheme>https?|ssh|git|file)://(?:(?P<user>[^/]*)@)?(?P<host>(?!-)[^/@\s]*)(?P<path>/[^@#?]+)"
    r"(?:@(?P<ref>[\w@][\w./+@-]*))?(?:#(?P<fragment>.*))?"
)


@dataclass(frozen=True)
class GitLocation:
    """A parsed `git+URL@REF#subdirectory=PATH`. `url` never contains `credentials`."""

    url: str
    ref: str = ""
    subdirectory: str = ""
    credentials: str = field(default="", repr=False)

    @classmethod
    def parse(cls, location: str) -> GitLocation:
        # The location is not quoted in errors, since it may contain a password.
        match = _GIT_LOCATION.fullmatch(location)
        options = parse_qs(match["fragment"] or "") if match else {}
        if not match or (match["fragment"] and list(options) != ["subdirectory"]):
            raise InputError(
                "Write a repository as git+https://HOST/PATH@REF#subdirectory=docs, where the ref and the "
                "subdirectory are optional. The scheme may also be http, ssh, git or file."
            )
        subdirectory = options.get("subdirectory", [""])[0].replace("\\", "/").strip("/").removeprefix("./")
        if ".." in subdirectory.split("/") or not subdirectory.isprintable():
            raise InputError(f"subdirectory must be a path inside the repository, got {subdirectory!r}.")
        user = match["user"] or ""
        # An SSH user name is not a secret, and is needed to connect.
        ssh_user = user.partition(":")[0].lstrip("-") if match["scheme"] == "ssh" else ""
        url = f"{match['scheme']}://{ssh_user and ssh_user + '@'}{match['host']}{match['path']}"
        credentials = user if match["scheme"].startswith("http") else ""
        return cls(url, match["ref"] or "", "" if subdirectory == "." else subdirectory, credentials)

    def __str__(self) -> str:
        fragment = self.subdirectory and f"#subdirectory={self.subdirectory}"
        return f"git+{self.url}{self.ref and '@' + self.ref}{fragment}"


def validate_location(location: str) -> str:
    """Return `location` as it is stored."""
    if location.strip().startswith("git+") and not Path(location).exists(follow_symlinks=False):
        return str(GitLocation.parse(location.strip()))
    if URL_START.match(location.strip()):
        return validate_url(location.strip())
    if not location.startswith(("pkg:", "npm:")):
        return validate_path(location)
    if not re.fullmatch(r"(?:pkg:|npm:(?:@\w[\w.-]*/)?)\w[\w.-]*", location):
        raise InputError(f"{location!r} does not name a package. Write it as in pkg:pandas or npm:zod.")
    return location


def validate_url(url: str) -> str:
    parts = URL_START.match(url)
    if parts and "@" in parts["host"]:
        raise InputError(
            f"The URL for {parts['host'].rpartition('@')[2]} holds a user name or password, which would be "
            "stored. Put an Authorization header in an environment variable and name it with header_env."
        )
    if not parts or parts["scheme"].lower() not in ("http", "https") or not parts["host"]:
        raise InputError(f"Cannot read {url!r}. A URL must start with http:// or https:// and a host.")
    return url


def validate_path(location: str) -> str:
    # Symlinks are not resolved, so that page paths match the names that the user sees.
    path = Path(os.path.normpath(Path(location).expanduser().absolute()))
    if not path.exists():
        siblings = [sibling.name for sibling in path.parent.glob("*")]
        raise SourceError(
            f"{path} does not exist. Give a directory, a file, a URL with its https://, or pkg:NAME."
            + suggest_names(path.name, siblings)
        )
    return str(path)
