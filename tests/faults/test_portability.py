"""Windows encodings, unusual paths and POSIX-only calls."""

import ast
import os
from pathlib import Path

import pytest

import docmcp_lab
from docmcp_lab import Lab, bm25
from docmcp_lab.core.settings import Settings

TEXT = "# Größe ändern\n\nDie Größe der Warteschlange lässt sich später über die Oberfläche ändern.\n"
POSIX_ONLY = {
    *("fcntl", "grp", "pty", "pwd", "resource", "syslog", "termios", "tty", "socket.AF_UNIX"),
    *("os.chown", "os.fork", "os.geteuid", "os.getuid", "os.killpg", "os.mkfifo", "os.sched_getaffinity"),
    *("os.setsid", "os.statvfs", "os.symlink", "os.sysconf", "os.uname", "os.O_DIRECTORY", "os.O_NOFOLLOW"),
    *("signal.alarm", "signal.setitimer", "signal.SIGHUP", "signal.SIGKILL", "signal.SIGPIPE"),
}


def test_odd_paths_and_encodings_from_end_to_end(tmp_path):
    home = tmp_path / "Zoë's #1 docs, 100% [été] 文档"
    (docs := home / "my docs").mkdir(parents=True)
    encodings = ["utf-8", "utf-8-sig", "utf-16", "cp1252"]
    for encoding in encodings:
        (docs / f"né {encoding}.md").write_text(TEXT, encoding, newline="\r\n")
    lab = Lab(home / "the lab")
    lab.pipeline = bm25()
    lab.add("größe", docs)
    hits = lab.search("Grosse")
    assert {hit.page_id for hit in hits} == {f"größe/né {encoding}.md" for encoding in encodings}
    assert {(hit.title, lab.read(hit.page_id)) for hit in hits} == {
        ("Größe ändern", TEXT.replace("\n", "\r\n"))
    }
    check = lab.export(home / "the server", queries=["Größe"], semantic=False).check
    assert check.identical == check.searches > 0


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_settings_files_as_windows_saves_them(tmp_path, monkeypatch, encoding):
    monkeypatch.chdir(tmp_path)
    Path(".env").write_text("SOME_KEY=abc\n# clé\n", encoding, newline="\r\n")
    Path("config.toml").write_text("port = 81\n# clé\n", encoding, newline="\r\n")
    settings = Settings.load(".")
    assert (settings.variables.get("SOME_KEY"), settings.port) == ("abc", 81)


def test_a_dotenv_file_cannot_copy_a_key_into_another_setting(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SOME_KEY", "secret")
    Path(".env").write_text("DOCMCP_FIRECRAWL_URL=http://127.0.0.1/${SOME_KEY}")
    assert "secret" not in Settings.load().firecrawl_url


def test_a_lab_in_a_projects_own_directory_deletes_none_of_its_files(tmp_path):
    files = [tmp_path / "sources" / "docs" / "page.md", tmp_path / "indexes" / "mine" / "data.bin"]
    for file in files:
        file.parent.mkdir(parents=True)
        file.write_text(TEXT, "utf-8")
    lab = Lab(tmp_path)
    lab.pipeline = bm25()
    lab.add("docs", files[0].parent, language="de")
    lab.remove("docs")
    assert all(map(os.path.exists, files))


def find_unportable_calls(source):
    class GuardRemover(ast.NodeTransformer):
        def visit_If(self, node):
            return None if ast.unparse(node.test).startswith("hasattr(os, ") else self.generic_visit(node)

    for node in ast.walk(GuardRemover().visit(ast.parse(source))):
        match node:
            case ast.Import(names):
                yield from POSIX_ONLY & {alias.name for alias in names}
            case ast.ImportFrom(module, names):
                yield from POSIX_ONLY & {module, *(f"{module}.{alias.name}" for alias in names)}
            case ast.Attribute(ast.Name(module), name) if f"{module}.{name}" in POSIX_ONLY:
                yield f"{module}.{name}"
            # Windows would use its own code page.
            case ast.Call(ast.Attribute(_, "read_text"), [], []):
                yield "read_text()"
            case ast.Call(ast.Attribute(_, "write_text"), [_], []):
                yield "write_text()"


def test_no_code_needs_posix_or_a_utf_8_locale():
    assert (
        len(
            list(find_unportable_calls("import fcntl, os\nos.fork()\nfrom os import uname\nfile.read_text()"))
        )
        == 4
    )
    files = Path(docmcp_lab.__file__).parent.rglob("*.py")
    assert [(file.name, call) for file in files for call in find_unportable_calls(file.read_bytes())] == []
