import json
import os
import shlex
import shutil
import subprocess
import sys
import tomllib

import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

from docmcp_lab.cli import main
from docmcp_lab.core.errors import InputError
from docmcp_lab.deploy.config_files import read_jsonc, set_in_jsonc
from docmcp_lab.deploy.installation import (
    CLIENTS,
    format_claude_add_command,
    generate_server_name,
    get_config_path,
    install_server,
)

COMMAND = ["C:\\Program Files\\python.exe", "/srv/café docs/server.py"]
JSONC = """\
// My servers
{
\t"inputs": [{"id": "key", "description": "not // a comment, ]"},],
\t"servers": { /* work */
\t\t"other": {"url": "http://localhost/mcp"}, // keep me
\t},
}
"""
TOML = """\
# My settings
model = "x"   # aligned

[mcp_servers.other]
command = 'npx' # keep me

[profiles.fast]
model = "y"
"""


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    for name in ("APPDATA", "LOCALAPPDATA", "XDG_CONFIG_HOME", "CLAUDE_CONFIG_DIR", "CODEX_HOME"):
        monkeypatch.delenv(name, raising=False)
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    return tmp_path / "home"


@pytest.fixture
def run_install(indexed_lab):
    lab = str(indexed_lab.engine.settings.lab)
    return lambda *words: CliRunner().invoke(main, ["--lab", lab, "install", *words])


def is_subsequence(before, after):
    remaining = iter(after)
    return all(character in remaining for character in before)


def test_names_come_from_the_docs_and_differ_between_projects(tmp_path):
    assert generate_server_name(["Ray 2.9"], tmp_path).startswith("ray-2-9-docs-")
    assert generate_server_name(["docs"], tmp_path / "a") != generate_server_name(["docs"], tmp_path / "b")
    assert generate_server_name(["pydantic", "sentence-transformers"], tmp_path).startswith(
        "pydantic-sentence-docs-"
    )
    assert generate_server_name(["b", "a"], tmp_path) == generate_server_name(["a", "b"], tmp_path)


@given(st.lists(st.text()))
def test_any_sets_give_a_short_name_that_clients_accept(tmp_path_factory, sets):
    name = generate_server_name(sets, tmp_path_factory.getbasetemp())
    assert name.isascii() and name.replace("-", "").isalnum() and name[0] != "-" and len(name) <= 30


def test_the_add_line_is_quoted_for_the_platform():
    command = ["/my env/python", "/it's/$(here); x/server.py"]
    line = format_claude_add_command("d", command, platform="linux")
    assert shlex.split(line) == ["claude", "mcp", "add", "d", "--", *command]
    line = format_claude_add_command("d", ["C:\\py\\python.exe", "C:\\R&D docs\\server.py"], platform="win32")
    assert line == 'claude mcp add d -- C:\\py\\python.exe "C:\\R&D docs\\server.py"'


@pytest.mark.parametrize(
    ("client", "platform", "expected"),
    [
        ("claude-code", "linux", ".claude.json"),
        ("claude-desktop", "darwin", "Library/Application Support/Claude/claude_desktop_config.json"),
        ("claude-desktop", "win32", "AppData/Roaming/Claude/claude_desktop_config.json"),
        ("vscode", "linux", ".config/Code/User/mcp.json"),
        ("vscode", "win32", "AppData/Roaming/Code/User/mcp.json"),
        ("cursor", "win32", ".cursor/mcp.json"),
        ("codex", "darwin", ".codex/config.toml"),
        ("windsurf", "darwin", ".config/devin/mcp_config.json"),
        ("devin", "win32", "AppData/Roaming/devin/mcp_config.json"),
    ],
)
def test_user_config_paths(home, client, platform, expected):
    assert get_config_path(client, "user", platform=platform) == home / expected


def test_relocated_config_directories_are_used(home, tmp_path, monkeypatch):
    packaged = home / "AppData/Local/Packages/Claude_abc/LocalCache/Roaming/Claude"
    packaged.mkdir(parents=True)
    assert get_config_path("claude-desktop", "user", platform="win32").parent == packaged
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", str(tmp_path / "elsewhere"))
    assert get_config_path("claude-code", "user") == tmp_path / "elsewhere/.claude.json"


@pytest.mark.parametrize("client", CLIENTS)
def test_each_client_gets_the_live_command_once(run_install, indexed_lab, client):
    first, second = (json.loads(run_install(client, "--json").stdout) for _ in range(2))
    assert (first["changed"], second["changed"]) == (True, False)
    text = get_config_path(client, "user").read_text()
    config = tomllib.loads(text) if client == "codex" else json.loads(text)
    section = {"codex": "mcp_servers", "vscode": "servers"}.get(client, "mcpServers")
    ((name, entry),) = config[section].items()
    assert name.startswith("manual-docs-") and entry["command"] == sys.executable
    assert entry["args"] == ["-P", "-m", "docmcp_lab", "--lab", str(indexed_lab.engine.settings.lab), "serve"]


def test_an_export_is_listed_under_its_own_name(run_install, tmp_path):
    (tmp_path / "server.py").write_text('NAME = "ray"\n')
    result = json.loads(run_install("codex", "--export", ".", "--json").stdout)
    assert (result["name"], result["command"]) == ("ray", [sys.executable, str(tmp_path / "server.py")])


def test_project_scope_print_and_errors(run_install, home, tmp_path):
    assert "mine" in json.loads(run_install("cursor", "--print", "--name", "mine").stdout)["mcpServers"]
    assert run_install("claude-code", "--scope", "project").exit_code == 0
    assert (tmp_path / ".mcp.json").is_file()
    assert "--scope user" in run_install("claude-desktop", "--scope", "project").stderr
    assert "Invalid server name" in run_install("cursor", "--name", "my docs").stderr
    assert "is not an export" in run_install("cursor", "--export", str(tmp_path)).stderr
    assert not home.exists()


@pytest.mark.parametrize(("start", "newline"), [("", "\n"), ("\ufeff", "\r\n")])
@pytest.mark.parametrize(
    ("client", "text", "parse_config"),
    [
        ("vscode", JSONC, read_jsonc),
        ("vscode", "// nothing yet", read_jsonc),
        ("vscode", '{"servers":{}}\n', read_jsonc),
        ("codex", TOML, tomllib.loads),
        ("codex", 'mcp_servers = { other = { command = "x" } }\n', tomllib.loads),
        ("codex", 'mcp_servers.other.command = "x"\nmodel = "y"\n', tomllib.loads),
        ("codex", '[mcp_servers.a]\ncommand = "x"\n[tui]\n[mcp_servers.b]\ncommand = "x"', tomllib.loads),
    ],
)
def test_merging_only_adds(tmp_path, client, text, parse_config, start, newline):
    path, before = tmp_path / "config", start + text.replace("\n", newline)
    path.write_bytes(before.encode())
    install_server(client, path, "docs", COMMAND)
    after = path.read_bytes().decode()
    assert is_subsequence(before, after)
    assert "\r" not in before or after.count("\n") == after.count("\r\n")
    config, section = parse_config(after.removeprefix(start)), CLIENTS[client].section
    assert config[section].pop("docs")["args"] == COMMAND[1:]
    assert config == {section: {}} | parse_config(text)


def test_older_config_files_are_used_where_they_exist(run_install, home, tmp_path):
    run_install("vscode", "--scope", "project")
    assert list(json.loads((tmp_path / ".mcp.json").read_text())) == ["mcpServers"]
    for directory in (tmp_path / ".vscode", home / ".codeium/windsurf"):
        directory.mkdir(parents=True)
    (tmp_path / ".vscode/mcp.json").write_text("{}")
    run_install("vscode", "--scope", "project")
    assert list(json.loads((tmp_path / ".vscode/mcp.json").read_text())) == ["servers"]
    assert get_config_path("windsurf", "user").parent == home / ".codeium/windsurf"


@pytest.mark.skipif(sys.platform != "linux", reason="copies a Linux executable")
def test_running_claude_desktop_is_detected(tmp_path):
    (directory := tmp_path / "Claude.app/Contents/MacOS").mkdir(parents=True)
    executable = shutil.copy(shutil.which("sh"), directory / "Claude")
    with subprocess.Popen([executable], stdin=subprocess.PIPE), pytest.raises(InputError, match="Quit it"):
        install_server("claude-desktop", tmp_path / "config", "docs", COMMAND)
    assert install_server("claude-desktop", tmp_path / "config", "docs", COMMAND) == ("docs", True)


@pytest.mark.skipif(not hasattr(os, "geteuid") or os.geteuid(), reason="needs root")
def test_root_leaves_the_config_to_its_owner(home):
    home.mkdir()
    os.chown(home, 1234, 1235)
    path = home / ".cursor/mcp.json"
    for name in ("created", "updated"):
        install_server("cursor", path, name, ["python", name])
        assert {(item.stat().st_uid, item.stat().st_gid) for item in (path, path.parent)} == {(1234, 1235)}


def test_a_listed_server_keeps_its_name_and_settings(tmp_path):
    entry = {"command": "old-python", "args": COMMAND[1:], "env": {"KEY": "secret"}}
    path = tmp_path / "config"
    path.write_text(json.dumps({"mcpServers": {"renamed": entry}}))
    path.chmod(0o600)
    mode = path.stat().st_mode
    assert install_server("cursor", path, "docs", COMMAND) == ("renamed", True)
    assert json.loads(path.read_text()) == {"mcpServers": {"renamed": entry | {"command": COMMAND[0]}}}
    assert path.stat().st_mode == mode


@pytest.mark.parametrize(
    ("client", "content", "cause"),
    [
        ("cursor", b'{\n"mcpServers": {', "line 2"),
        ("cursor", b"{} /* never closed", "Cannot read"),
        ("cursor", b"[]", "should be an object"),
        ("cursor", b'{"mcpServers": []}', "should be an object"),
        pytest.param("cursor", b"[" * 5000, "Cannot read", id="deep"),
        ("cursor", "{}".encode("utf-16"), "UTF-8"),
        ("cursor", b'{"mcpServers": {"docs": {"command": "theirs"}}}', "another server"),
        ("codex", b"model = ", "Cannot read"),
    ],
)
def test_invalid_config_is_not_modified(tmp_path, client, content, cause):
    path = tmp_path / "config"
    path.write_bytes(content)
    with pytest.raises(InputError, match=cause):
        install_server(client, path, "docs", COMMAND)
    assert path.read_bytes() == content


TEXT = st.text('ab"\\/*,]}é\n ', max_size=6)
DATA = st.recursive(
    TEXT | st.integers() | st.none(),
    lambda inner: st.lists(inner) | st.dictionaries(TEXT, inner),
    max_leaves=8,
)


@given(st.dictionaries(TEXT, DATA), TEXT, DATA, st.sampled_from([None, 2, "\t"]))
def test_setting_a_value_agrees_with_json(data, key, value, indent):
    edited = set_in_jsonc(json.dumps(data, indent=indent, ensure_ascii=False), [key], value)
    assert json.loads(edited) == read_jsonc(edited) == data | {key: value}
