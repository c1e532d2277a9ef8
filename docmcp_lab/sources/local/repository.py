"""Git repositories, read from a shallow and sparse checkout in the reader's cache."""

import base64
import os
import re
import shutil
import subprocess
import time
from dataclasses import replace
from pathlib import Path
from urllib.parse import quote, unquote, urlsplit

from tqdm import tqdm

from docmcp_lab.core.errors import SourceError
from docmcp_lab.core.progress import track_progress
from docmcp_lab.sources.credentials import load_private_headers
from docmcp_lab.sources.locations import GitLocation
from docmcp_lab.sources.source import Source

TIMEOUT_SECONDS = 600

# The path between a repository's URL and a commit, on hosts that differ from GitHub and GitLab.
_FILE_VIEW_PATHS = {"bitbucket.org": "src", "codeberg.org": "src/commit", "git.sr.ht": "tree"}
# A sync that runs in a git hook inherits these, which would point git at the user's repository.
_REPOSITORY_VARIABLES = (
    "GIT_DIR",
    "GIT_WORK_TREE",
    "GIT_INDEX_FILE",
    "GIT_COMMON_DIR",
    "GIT_OBJECT_DIRECTORY",
)


class Checkout:
    """The files of `source.repository` at its ref. A branch is fetched again; a tag or a commit is not."""

    def __init__(self, source: Source, cache_directory: Path) -> None:
        self.location = replace(GitLocation.parse(source.repository), credentials=source.git_credentials)
        self.directory = cache_directory / "checkout"
        self._header_env = source.header_env
        # Written last, so that an interrupted fetch is never taken for a complete one.
        pin_file = self.directory / ".git" / "pinned-location"
        self.is_pinned = pin_file.is_file() and pin_file.read_text("utf-8") == source.repository
        if not self.is_pinned:
            self.is_pinned = self._fetch()
            if self.is_pinned:
                pin_file.write_text(source.repository, "utf-8")
        self.commit = self._run_git("rev-parse", "HEAD").strip()

    def get_root(self) -> Path:
        root = self.directory / self.location.subdirectory
        if not root.exists() or not root.resolve().is_relative_to(self.directory.resolve()):
            names = self._run_git("ls-tree", "-d", "--name-only", "HEAD").splitlines()
            raise SourceError(
                f"{self.location.url} has no subdirectory {self.location.subdirectory!r} at "
                f"{self.location.ref or 'HEAD'}. Its directories are {', '.join(names[:30]) or 'none'}."
            )
        return root

    def list_directories(self) -> list[str]:
        """List the commit's directories, including those outside the sparse checkout."""
        return self._run_git("ls-tree", "-d", "-r", "--name-only", "HEAD").splitlines()

    def format_version(self) -> str:
        ref = self.location.ref
        if ref in ("", self.commit):
            return self.commit[:12]
        return ref.removeprefix("refs/tags/") if self.is_pinned else f"{ref}@{self.commit[:12]}"

    def format_url(self, directory: Path) -> str:
        """Return the URL prefix of the files in `directory` at this commit."""
        url = urlsplit(self.location.url)
        path = "".join(f"{quote(part)}/" for part in directory.relative_to(self.directory).parts)
        if url.scheme == "file":
            return f"git+{self.location.url}@{self.commit}/{path}"
        origin = (
            f"{url.scheme}://{url.netloc}" if url.scheme.startswith("http") else f"https://{url.hostname}"
        )
        view = _FILE_VIEW_PATHS.get(url.hostname or "", "blob")
        return f"{origin}{url.path.rstrip('/').removesuffix('.git')}/{view}/{self.commit}/{path}"

    def _fetch(self) -> bool:
        """Check out the ref, and return whether it is a tag or a commit."""
        location, git_directory = self.location, self.directory / ".git"
        location_file = git_directory / "fetched-location"
        if not location_file.is_file() or location_file.read_text("utf-8") != str(location):
            shutil.rmtree(self.directory, ignore_errors=True)
            self.directory.mkdir(parents=True, exist_ok=True)
            self._run_git("init", "--quiet", "--template=")
            self._run_git("remote", "add", "origin", location.url)
            if location.subdirectory:
                # Cone mode also checks out the files of each parent directory, such as package.json.
                self._run_git(
                    "sparse-checkout", "set", "--cone", "--skip-checks", "--", location.subdirectory
                )
        # A fetch that is killed leaves lock files, so the next one starts from an empty directory.
        location_file.unlink(missing_ok=True)
        ref = location.ref or "HEAD"
        blob_filter = ["--filter=blob:none"] if location.subdirectory else []
        self._run_git("fetch", "--quiet", "--depth=1", "--no-tags", *blob_filter, "origin", ref)
        description = (git_directory / "FETCH_HEAD").read_text("utf-8", "replace").split("\t")[-1]
        self._run_git("checkout", "--quiet", "--force", "--detach", "FETCH_HEAD")
        location_file.write_text(str(location), "utf-8")
        return description.startswith("tag ") or bool(re.fullmatch(r"[0-9a-f]{40,64}", ref))

    def _build_environment(self) -> dict[str, str]:
        """Settings are passed as variables, so that no secret is in a file or on a command line."""
        settings = {"core.hooksPath": os.devnull, "core.fsmonitor": "false", "core.autocrlf": "false"}
        settings |= {"gc.auto": "0", "maintenance.auto": "false", "fetch.recurseSubmodules": "no"}
        settings |= {"http.lowSpeedLimit": "1", "http.lowSpeedTime": "30"}
        headers = load_private_headers(self._header_env)
        if self.location.credentials:
            user, _, password = map(unquote, self.location.credentials.partition(":"))
            headers = {"Authorization": "Basic " + base64.b64encode(f"{user}:{password}".encode()).decode()}
        for name, value in headers.items():
            # Git would send the header to the target of a redirect.
            settings |= {"http.extraHeader": f"{name}: {value}", "http.followRedirects": "false"}
        environment = {name: value for name, value in os.environ.items() if name not in _REPOSITORY_VARIABLES}
        first_index = int(environment.get("GIT_CONFIG_COUNT") or 0)
        for index, (key, value) in enumerate(settings.items(), first_index):
            environment |= {f"GIT_CONFIG_KEY_{index}": key, f"GIT_CONFIG_VALUE_{index}": value}
        environment["GIT_CONFIG_COUNT"] = str(first_index + len(settings))
        return environment | {"GIT_TERMINAL_PROMPT": "0", "GIT_LFS_SKIP_SMUDGE": "1", "LC_ALL": "C"}

    def _run_git(self, *arguments: str) -> str:
        if shutil.which("git") is None:
            raise SourceError(f"Reading {self.location} needs git, which is not on PATH. Install it.")
        environment = self._build_environment()
        # Without it, a damaged checkout would make git use an enclosing repository.
        environment["GIT_CEILING_DIRECTORIES"] = str(self.directory.parent.resolve())
        progress_bar: tqdm[None] = track_progress(None, f"Fetching {self.location.url}", unit="s")
        with (
            progress_bar,
            subprocess.Popen(
                ["git", *arguments],
                cwd=self.directory,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
            ) as process,
        ):
            try:
                output, error_output = _wait_for_process(process, progress_bar)
            except subprocess.TimeoutExpired:
                raise SourceError(
                    f"Fetching {self.location} took over {TIMEOUT_SECONDS} s. Name a subdirectory."
                ) from None
            finally:
                process.kill()
        if process.returncode:
            lines = error_output.decode(errors="replace").strip().splitlines()
            cause = next((line for line in lines if line.startswith("fatal: ")), " ".join(lines[-1:]))
            cause = cause.removeprefix("fatal: ").rstrip(".")[:300]
            raise SourceError(
                f"Cannot fetch {self.location}: {cause}. Check the URL and the ref. "
                "A private repository needs a git credential helper, SSH or header_env."
            )
        return os.fsdecode(output)


def _wait_for_process(process: subprocess.Popen[bytes], progress_bar: tqdm[None]) -> tuple[bytes, bytes]:
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while True:
        try:
            return process.communicate(timeout=1)
        except subprocess.TimeoutExpired:
            if time.monotonic() > deadline:
                raise
            progress_bar.update()
