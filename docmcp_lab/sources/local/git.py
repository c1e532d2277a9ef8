"""Git's ignore rules and commits. Without git or a repository, only .gitignore files apply."""

import os
import re
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from pathspec import GitIgnoreSpec
from pathspec.patterns.gitignore.spec import GitIgnoreSpecPattern

from docmcp_lab.core.text.decoding import decode_text

# Each directory whose ignore file applies, outermost first and with a trailing separator, and its patterns.
IgnoreRules = tuple[tuple[str, GitIgnoreSpec], ...]


def find_repository(path: Path) -> Path | None:
    return next((directory for directory in (path, *path.parents) if (directory / ".git").exists()), None)


def get_last_commit(roots: Sequence[Path], directory: Path) -> str:
    """Return the last commit that changed `roots`, or "" if they have uncommitted changes."""
    if find_repository(directory) is None or _run_git(
        directory, "status", "--porcelain", "--", *map(str, roots)
    ):
        return ""
    return _run_git(directory, "log", "-1", "--no-show-signature", "--format=%H", "--", *map(str, roots))[:12]


def list_tracked_ignored_paths(root: Path) -> set[Path]:
    """List the tracked files that match an ignore pattern, and their parent directories."""
    if find_repository(root) is None:
        return set()
    names = _run_git(root, "ls-files", "-z", "--cached", "--ignored", "--exclude-standard").split("\0")
    return {root / part for file in map(Path, names) for part in (file, *file.parents)}


def load_inherited_rules(root: Path) -> IgnoreRules:
    """Load the rules of the parents of `root`. There are none if they ignore `root` itself."""
    repository = find_repository(root)
    if repository is None:
        return ()
    rules: IgnoreRules = ()
    for file in _list_exclude_files(repository):
        rules = add_ignore_file(rules, repository, file)
    directory = repository
    for name in root.relative_to(repository).parts:
        rules = add_ignore_file(rules, directory, directory / ".gitignore")
        directory /= name
        if is_ignored(rules, str(directory), is_directory=True):
            return ()
    return rules


def add_ignore_file(rules: IgnoreRules, directory: Path, file: Path) -> IgnoreRules:
    try:
        lines = (decode_text(file.read_bytes()) or "").splitlines() if file.is_file() else []
    except OSError:
        return rules
    patterns: list[GitIgnoreSpecPattern] = []
    for line in lines:
        with suppress(ValueError, re.error):  # Git skips a malformed pattern too.
            patterns.append(GitIgnoreSpecPattern(line))
    prefix = str(directory).removesuffix(os.sep) + os.sep
    return (*rules, (prefix, GitIgnoreSpec(patterns))) if patterns else rules


def is_ignored(rules: IgnoreRules, path: str, *, is_directory: bool) -> bool:
    for prefix, patterns in reversed(rules):
        relative_path = path.removeprefix(prefix) + "/" * is_directory
        if (is_match := patterns.check_file(relative_path).include) is not None:
            return is_match
    return False


def _list_exclude_files(repository: Path) -> list[Path]:
    """List `core.excludesFile` and info/exclude, which a worktree shares with its main repository."""
    config_directory = os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config"
    excludes_file = _run_git(repository, "config", "--path", "core.excludesFile").strip()
    info_file = _run_git(repository, "rev-parse", "--git-path", "info/exclude").strip()
    return [
        repository / (excludes_file or Path(config_directory, "git/ignore")),
        repository / (info_file or ".git/info/exclude"),
    ]


def _run_git(directory: Path, *arguments: str) -> str:
    command = ["git", "--no-optional-locks", "--literal-pathspecs", "-c", "core.fsmonitor=false", *arguments]
    try:
        process = subprocess.run(
            command, cwd=directory, stdin=subprocess.DEVNULL, capture_output=True, timeout=20
        )
    except OSError, subprocess.TimeoutExpired:
        return ""
    return os.fsdecode(process.stdout)
