"""Registers a server in the configuration files of MCP clients."""

import os
import re
import shlex
import sys
import textwrap
import tomllib
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from docmcp_lab.core.errors import InputError
from docmcp_lab.core.hashing import compute_digest
from docmcp_lab.core.settings import DOCMCP_COMMAND
from docmcp_lab.deploy.config_files import (
    read_jsonc,
    read_user_file,
    set_in_jsonc,
    set_in_toml,
    write_user_file,
)

_SERVER_NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_-]{0,63}")
# The executable of Claude Desktop on macOS, Windows and Linux. Claude Code's is also named "claude".
_CLAUDE_DESKTOP_PATH = re.compile(
    r"(?i)(?:Claude\.app/Contents/MacOS/Claude|/claude-desktop)$|(?:AnthropicClaude|WindowsApps.Claude_).*claude\.exe$"
)


@dataclass(frozen=True)
class Client:
    title: str
    # The key under which its configuration lists servers.
    section: str = "mcpServers"
    project_file: str = ""
    declares_transport: bool = False
    instructions_file: str = "AGENTS.md"


CLIENTS = {
    "claude-code": Client(
        "Claude Code", project_file=".mcp.json", declares_transport=True, instructions_file="CLAUDE.md"
    ),
    "claude-desktop": Client("Claude Desktop", instructions_file=""),
    "cursor": Client("Cursor", project_file=".cursor/mcp.json", declares_transport=True),
    "vscode": Client("VS Code", "servers", ".mcp.json", declares_transport=True),
    "codex": Client("Codex", "mcp_servers", ".codex/config.toml"),
    "devin": Client("Devin Desktop", project_file=".devin/mcp_config.json"),
    "windsurf": Client("Windsurf", project_file=".devin/mcp_config.json"),
}


def generate_server_name(sets: Iterable[str], directory: Path) -> str:
    """For example "ray-docs-3f2a". The suffix hashes `directory`, as projects often share set names."""
    ascii_text = unicodedata.normalize("NFKD", " ".join(sorted(sets))).encode("ascii", "ignore").decode()
    words = dict.fromkeys(word for word in re.findall("[a-z0-9]+", ascii_text.lower()) if word != "docs")
    # Short, because some clients allow 60 characters for the names of a server and a tool together.
    prefix = textwrap.shorten(" ".join(word for word in words if len(word) <= 20), 20, placeholder="")
    return "-".join([*prefix.split(), "docs", compute_digest(str(directory.resolve()))[:4]])


def read_export_name(directory: Path) -> str:
    """Return the server name of the export in `directory`."""
    script = directory / "server.py"
    if script.is_file() and (match := re.search(rb'(?m)^NAME = "([\w-]+)"', script.read_bytes())):
        return match[1].decode()
    raise InputError(f"{directory} is not an export. Write one with `docmcp export`.")


def build_live_command(lab_directory: Path) -> list[str]:
    return [*DOCMCP_COMMAND, "--lab", str(lab_directory.resolve()), "serve"]


def build_export_command(directory: Path) -> list[str]:
    return [sys.executable, str(directory.resolve() / "server.py")]


def format_claude_add_command(
    name: str, command: Sequence[str | Path], *, platform: str = sys.platform
) -> str:
    """Return the command that registers `command` with Claude Code, quoted for `platform`'s shell."""
    words = ["claude", "mcp", "add", name, "--", *map(str, command)]
    if platform != "win32":
        return shlex.join(words)
    # Double quotes work in both cmd and PowerShell, and a Windows path cannot contain one.
    return " ".join(word if re.fullmatch(r"[\w.:/\\-]+", word) else f'"{word}"' for word in words)


def get_config_path(client: str, scope: str, *, platform: str = sys.platform) -> Path:
    """`scope` is "user", or "project" for the project in the working directory."""
    if scope == "project":
        if not CLIENTS[client].project_file:
            raise InputError(f"{CLIENTS[client].title} has no settings per project. Use --scope user.")
        older_path = Path.cwd() / ".vscode/mcp.json"
        uses_older_path = client == "vscode" and older_path.exists()
        return older_path if uses_older_path else Path.cwd() / CLIENTS[client].project_file
    home = Path.home()
    config_home = _get_directory_variable("XDG_CONFIG_HOME", home / ".config")
    if platform == "win32":
        config_home = _get_directory_variable("APPDATA", home / "AppData/Roaming")
    applications = home / "Library/Application Support" if platform == "darwin" else config_home
    # Windsurf was renamed Devin Desktop. Only releases from before that read the .codeium directory.
    devin, codeium = config_home / "devin", home / ".codeium/windsurf"
    windsurf = codeium if codeium.exists() and not devin.exists() else devin
    # Installed as a Windows package, Claude Desktop reads a private copy of its directory.
    packages = _get_directory_variable("LOCALAPPDATA", home / "AppData/Local") / "Packages"
    desktop = min(packages.glob("Claude_*/LocalCache/Roaming/Claude"), default=applications / "Claude")
    return {
        "claude-code": _get_directory_variable("CLAUDE_CONFIG_DIR", home) / ".claude.json",
        "claude-desktop": desktop / "claude_desktop_config.json",
        "cursor": home / ".cursor/mcp.json",
        "vscode": applications / "Code/User/mcp.json",
        "codex": _get_directory_variable("CODEX_HOME", home / ".codex") / "config.toml",
        "devin": devin / "mcp_config.json",
        "windsurf": windsurf / "mcp_config.json",
    }[client]


def format_config(client: str, path: Path, name: str, command: Sequence[str]) -> str:
    """Return a configuration that contains only this server."""
    set_value = set_in_toml if client == "codex" else set_in_jsonc
    return set_value(
        "", [_get_section(client, path), validate_server_name(name)], _build_entry(client, command)
    )


def install_server(
    client: str, path: Path, name: str, command: Sequence[str], *, force_name: bool = False
) -> tuple[str, bool]:
    """Add the server to the file at `path`. Returns its name there, and whether the file changed.

    An existing entry with the same arguments keeps its other settings and, unless `force_name`, its name.
    """
    parse_config, set_value = (
        (tomllib.loads, set_in_toml) if client == "codex" else (read_jsonc, set_in_jsonc)
    )
    section, entry = _get_section(client, path), _build_entry(client, command)
    text = read_user_file(path)
    try:
        config = parse_config(text)
        servers = config.setdefault(section, {}) if isinstance(config, dict) else None
        if not isinstance(servers, dict):
            raise ValueError(f"it should be an object that lists servers by name under {section!r}")
    except (ValueError, RecursionError) as error:
        raise InputError(f"Cannot read {path}: {error}. It was not changed. Correct it and retry.") from None

    entries = {key: server for key, server in servers.items() if isinstance(server, dict)}
    matching_names = [key for key, server in entries.items() if server.get("args") == entry["args"]]
    keeps_listed_name = matching_names and not force_name and name not in matching_names
    name = matching_names[0] if keeps_listed_name else validate_server_name(name)
    if name in matching_names:
        if servers[name].get("command") == command[0]:
            return name, False
        servers[name]["command"] = command[0]
        text = set_value(text, [section, name, "command"], command[0])
    elif name in servers:
        raise InputError(f"{path} already has another server named {name!r}. Choose a name with --name.")
    else:
        servers[name] = entry
        text = set_value(text, [section, name], entry)
    if parse_config(text) != config:
        raise InputError(f"{path} cannot be edited without changing other settings. Paste --print's output.")
    if client == "claude-desktop" and _is_claude_desktop_running():
        raise InputError(f"Claude Desktop is running and would overwrite {path}. Quit it, then retry.")
    write_user_file(path, text)
    return name, True


def _is_claude_desktop_running() -> bool:
    import psutil

    executables = (process.info["exe"] or "" for process in psutil.process_iter(["exe"]))
    return any(map(_CLAUDE_DESKTOP_PATH.search, executables))


def _get_section(client: str, path: Path) -> str:
    """Several clients share .mcp.json, which always has Claude Code's format."""
    return CLIENTS["claude-code" if path.name == ".mcp.json" else client].section


def _build_entry(client: str, command: Sequence[str]) -> dict[str, Any]:
    transport = {"type": "stdio"} if CLIENTS[client].declares_transport else {}
    return {**transport, "command": command[0], "args": list(command[1:])}


def validate_server_name(name: str) -> str:
    if not _SERVER_NAME.fullmatch(name):
        raise InputError(f"Invalid server name {name!r}. Use up to 64 ASCII letters, digits, '-' and '_'.")
    return name


def _get_directory_variable(variable: str, default: Path) -> Path:
    return Path(os.environ.get(variable) or default)
