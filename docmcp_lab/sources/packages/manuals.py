"""Finds a package's manual in its git repository, at the tag of the installed version."""

import os
import re
import subprocess
import tempfile
from dataclasses import replace
from pathlib import Path

from docmcp_lab.core.errors import SourceError
from docmcp_lab.sources.local.repository import Checkout
from docmcp_lab.sources.locations import GitLocation
from docmcp_lab.sources.packages.ecosystems import find_installed_package
from docmcp_lab.sources.packages.npm.node_modules import NpmPackage
from docmcp_lab.sources.source import Source, make_source

TIMEOUT_SECONDS = 60
_MANUAL_DIRECTORIES = ("docs/en", "docs", "doc", "documentation", "website/docs", "packages/docs")
_REPOSITORY_LABELS = ("repository", "source", "source code", "code", "github")
_HOSTED_REPOSITORY = re.compile(
    r"https?://(?:www\.)?(?:github\.com|codeberg\.org|bitbucket\.org)/[\w.-]+/[\w.-]+"
)
_SHORTHAND_HOSTS = {"github": "github.com", "gitlab": "gitlab.com", "bitbucket": "bitbucket.org"}
_SHORTHAND = re.compile(r"(?:(github|gitlab|bitbucket):|(?=[\w-]+/[^/]+$))([\w.-]+(?:/[\w.-]+)+)")
# SSH, the git protocol or no scheme. An SSH port does not apply to HTTPS.
_OTHER_TRANSPORT = re.compile(r"^(?:git://|ssh://)?(?:[\w.-]+@)?([\w-]+(?:\.[\w-]+)+)(?::\d+/|:/?|/)")
_DIRECTORY_LINK = re.compile(r"(https?://[^/]+/[^/]+/.+?)(?:/-)?/(?:tree|blob)/[^/]+(?:/(.*))?")


def find_manual(package_source: Source) -> Source:
    """Contacts the repository that the package's metadata names. Raises SourceError without a manual."""
    package = find_installed_package(package_source)
    if isinstance(package, NpmPackage):
        url, package_path = _read_npm_repository(package.manifest.get("repository"))
    else:
        metadata = package.distribution.metadata.json if package.distribution else {}
        links = [*metadata.get("project_url", []), f"Homepage, {metadata.get('home_page', '')}"]
        url, package_path = _select_repository_url(links), ""
    if not re.match(r"(?:https?|file)://", url):
        raise SourceError("its metadata names no repository")
    location = GitLocation.parse(f"git+{url}")
    tag = _select_tag(_list_tags(location.url), package_source.package, package.version)
    location = replace(location, ref=tag, subdirectory="docs")
    with tempfile.TemporaryDirectory() as cache_directory:
        directories = Checkout(make_source(str(location)), Path(cache_directory)).list_directories()
    for directory in (f"{package_path}/docs", *_MANUAL_DIRECTORIES):
        if directory in directories:
            return make_source(str(replace(location, subdirectory=directory)), version=package.version)
    raise SourceError(f"{location.url} has no documentation directory at {tag}")


def _read_npm_repository(repository: object) -> tuple[str, str]:
    """Return the URL, as HTTPS in place of SSH or a shorthand, and the package's directory in it."""
    fields = repository if isinstance(repository, dict) else {"url": repository or ""}
    url = str(fields.get("url", "")).strip().removeprefix("git+").partition("#")[0].rstrip("/")
    if shorthand := _SHORTHAND.fullmatch(url):
        url = f"https://{_SHORTHAND_HOSTS[shorthand[1] or 'github']}/{shorthand[2]}"
    url = _OTHER_TRANSPORT.sub(r"https://\1/", url)
    linked_directory = ""
    if link := _DIRECTORY_LINK.fullmatch(url):
        url, linked_directory = link.groups("")
    return url, str(fields.get("directory") or linked_directory).removeprefix("./").strip("/")


def _select_repository_url(links: list[str]) -> str:
    """`links` have the form "Label, URL". Any link into a well-known host also reveals the repository."""
    urls = {label.lower(): url.strip() for label, _, url in (link.partition(",") for link in links)}
    labelled_urls = [urls[label] for label in _REPOSITORY_LABELS if label in urls]
    for url in (*labelled_urls, *urls.values()):
        if (hosted := _HOSTED_REPOSITORY.match(url)) and "/sponsors/" not in url:
            return hosted[0]
        if url in labelled_urls:
            return url.removeprefix("git+")
    return ""


def _list_tags(url: str) -> list[str]:
    try:
        process = subprocess.run(
            ["git", "ls-remote", "--tags", "--refs", "--", url],
            env=os.environ | {"GIT_TERMINAL_PROMPT": "0"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=TIMEOUT_SECONDS,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise SourceError(f"git cannot list the tags of {url}: {error}") from error
    if process.returncode:
        cause = process.stderr.decode(errors="replace").strip().partition("\n")[0]
        raise SourceError(f"git cannot list the tags of {url}: {cause}")
    return re.findall(r"refs/tags/(\S+)", process.stdout.decode(errors="replace"))


def _select_tag(tags: list[str], package_name: str, version: str) -> str:
    """Accept `1.2.3`, `v1.2.3` and `rel_1_2_3`, but prefer a monorepo's `name@1.2.3`."""
    name_pattern, version_pattern = (
        "[-_.]".join(map(re.escape, re.split(r"[-_.]", text))) for text in (package_name, version)
    )
    for prefix in (rf"{name_pattern}[-_@/=]+v?", r"(?:v|(?:rel|release|version)[-_/]v?)?"):
        for tag in tags:
            if re.fullmatch(prefix + version_pattern, tag, re.IGNORECASE):
                return tag
    raise SourceError(f"its repository has no tag for version {version}")
