from dataclasses import replace
from pathlib import Path

import pytest
from click.testing import CliRunner

from docmcp_lab.cli import main
from docmcp_lab.core.errors import InputError
from docmcp_lab.deploy.agent_instructions import format_block, write_block


@pytest.fixture
def run_install(indexed_lab, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    arguments = ["--lab", str(indexed_lab.engine.settings.lab), "install", "--scope=project"]
    return lambda *words: CliRunner().invoke(main, [*arguments, *words]).output


def test_block_is_offered_then_updated_in_place_and_removed(run_install):
    path = Path("CLAUDE.md")
    assert "--instructions" in run_install("claude-code") and not path.exists()
    path.write_text("# Rules\n")
    run_install("claude-code", "--instructions")
    expected = path.read_text() + "\nMore rules.\n"
    assert "documentation of: `manual`." in expected
    path.write_text(expected.replace("`manual`", "`outdated`"))
    run_install("claude-code")
    assert path.read_text() == expected
    run_install("claude-code", "--remove-instructions")
    assert path.read_text() == "# Rules\n\nMore rules.\n"


def test_claude_file_that_imports_agents_file_is_not_edited(run_install):
    Path("CLAUDE.md").write_text("@AGENTS.md\n")
    run_install("claude-code", "--instructions")
    assert Path("CLAUDE.md").read_text() == "@AGENTS.md\n" and "search_docs" in Path("AGENTS.md").read_text()
    run_install("codex", "--remove-instructions")
    assert not Path("AGENTS.md").exists()


@pytest.mark.parametrize("content", [b"# Rules\n", b"a\r\nb\n", b"\xef\xbb\xbf# R\xc3\xa8gles\r\n\r\n"])
def test_adding_and_removing_restores_the_file(indexed_lab, tmp_path, content):
    (doc_set,) = indexed_lab.sets()
    block = format_block([replace(doc_set, about=replace(doc_set.about, version="2.7.4"))])
    (path := tmp_path / "AGENTS.md").write_bytes(content)
    assert [write_block(path, block) for _ in range(2)] == [True, False]
    assert path.read_bytes().startswith(content) and b"`manual` 2.7.4" in path.read_bytes()
    assert write_block(path, "") and path.read_bytes() == content


def test_unmatched_marker_is_rejected(tmp_path):
    (path := tmp_path / "AGENTS.md").write_text("<!-- docmcp:begin -->\nMy own rules.\n")
    with pytest.raises(InputError, match="docmcp:end"):
        write_block(path, format_block([]))
