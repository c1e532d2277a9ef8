"""Keys and service addresses: from the process environment, the lab's project and the user's `.env`."""

import json
import os
from contextvars import ContextVar
from dataclasses import dataclass
from io import StringIO
from pathlib import Path

_active: ContextVar[Variables | None] = ContextVar("variables", default=None)


def read_text(path: Path) -> str:
    """UTF-8, or the UTF-16 that PowerShell writes. An export lacks the library behind `decode_text`."""
    data = path.read_bytes()
    return data.decode(json.detect_encoding(data), errors="replace")


def parse_env_file(text: str) -> dict[str, str | None]:
    from dotenv import dotenv_values

    # Without interpolation, a file cannot copy a key from the environment into a URL.
    return dotenv_values(stream=StringIO(text), interpolate=False)


@dataclass(frozen=True)
class Variables:
    """The variables of the lab in `directory`. An export has only its own `.env`, which needs no approval."""

    directory: Path
    exported: bool = False

    def activate(self) -> None:
        """Make `get_variable` read these in the current thread or task."""
        _active.set(self)

    def list_project_files(self) -> list[Path]:
        """The `.env` of the lab's directory and of the project directory that contains it."""
        directories = (self.directory, self.directory.parent)
        return [path for directory in directories if (path := directory / ".env").is_file()]

    def get(self, name: str) -> str | None:
        if name in os.environ:
            return os.environ[name] or None
        if self.exported:
            return _read_variable(self.directory / ".env", name)
        from docmcp_lab.core.storage.trust import Trust, get_user_directory, warn_once

        trust = Trust(self.directory)
        for path in self.list_project_files():
            text = read_text(path)
            if name in text and (value := parse_env_file(text).get(name)):
                if trust.allows_file(path, text):
                    return value
                warn_once(trust.format_notice(f"{path} was ignored"))
        return _read_variable(get_user_directory() / ".env", name)


def _read_variable(path: Path, name: str) -> str | None:
    return (parse_env_file(read_text(path)).get(name) or None) if path.is_file() else None


def get_active_variables() -> Variables | None:
    return _active.get()


def get_variable(name: str, variables: Variables | None = None) -> str | None:
    """One of `variables`, or else of the lab that this thread used last. Never from the working directory."""
    variables = variables or _active.get()
    return variables.get(name) if variables else os.environ.get(name) or None
