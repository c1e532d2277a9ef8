"""A marked block in AGENTS.md or CLAUDE.md that tells an agent when to search, and in which libraries."""

import re
from collections.abc import Sequence
from pathlib import Path

from docmcp_lab.core.errors import InputError
from docmcp_lab.core.records import DocSet
from docmcp_lab.deploy.config_files import read_user_file, write_user_file
from docmcp_lab.indexing.projects.record import load_projects
from docmcp_lab.indexing.projects.scan import OWN_DOCUMENTATION
from docmcp_lab.indexing.publish import SyncReports, sync_stored_sources
from docmcp_lab.retrieval.engine import Engine

_BEGIN, _END = "<!-- docmcp:begin -->", "<!-- docmcp:end -->"
# With the blank line that separates it from the text above.
_BLOCK = re.compile(rf"(?ms)(?P<separator>^\r?\n)?^{_BEGIN}.*?^{_END}[ \t]*(?:\r?\n)?")
# A source without a release number has a hash of its content, which would tell an agent nothing.
_RELEASE = re.compile(r"(?![0-9a-f]{7,}$)v?\d[\w.+-]{0,30}")
# A formatter may have wrapped the list.
_SET_LIST = re.compile(r"(?s)documentation\s+of:\s+(`.*?)\.(?:\s|\Z)")
_MAX_SETS = 60


def get_instructions_path(file_name: str) -> Path:
    """A CLAUDE.md that imports AGENTS.md defers to it, so that the block exists once."""
    path = Path.cwd() / file_name
    imports_agents_file = path.is_file() and b"@AGENTS.md" in path.read_bytes() and not has_block(path)
    return path.with_name("AGENTS.md") if imports_agents_file else path


def format_block(sets: Sequence[DocSet]) -> str:
    """The server's name is omitted, since it differs between the checkouts that share this file."""
    return (
        f"{_BEGIN}\n## Documentation search\n\n"
        f"The MCP tool `search_docs` searches the documentation of: {_format_set_list(sets)}.\n\n"
        "Call it before you write or change code that uses one of these, or explain one of their errors.\n"
        "Your memory may be of another version. Pass a name as `set` to search only that one, and call\n"
        f"`read_doc` if a passage is not enough.\n{_END}\n"
    )


def has_block(path: Path) -> bool:
    return path.is_file() and _BEGIN.encode() in path.read_bytes()


def write_block(path: Path, block: str) -> bool:
    """Append `block`, or replace the existing one. An empty `block` removes it. True if `path` changed."""
    text = read_user_file(path)
    match = _BLOCK.search(text)
    if {text.count(_BEGIN), text.count(_END)} != {1 if match else 0}:
        raise InputError(f"{path} must have one {_BEGIN} line followed by one {_END} line, or neither.")
    if match:
        if match[0].replace("\r", "").strip() == block.strip():
            return False
        separator = (match["separator"] or "") if block else ""
        text = text[: match.start()] + separator + block + text[match.end() :]
    elif block:
        text += ("" if not text else "\n" if text.endswith("\n") else "\n\n") + block
    else:
        return False
    if text or path.is_symlink():
        write_user_file(path, text)
    else:
        path.unlink()
    return True


def refresh_blocks(engine: Engine, reports: SyncReports) -> None:
    """Update the list of sets in the existing blocks of the lab's projects, and add a note to `reports`."""
    lab = engine.settings.lab
    own_sets = {lab.parent: ""} if lab.name == ".docmcp" else {}
    for project in load_projects(engine.store):
        own_sets[Path(project.directory)] = project.set_names.get(OWN_DOCUMENTATION, "")
    for directory, own_set in own_sets.items():
        local_lab = directory / ".docmcp"
        if local_lab.is_dir() and not local_lab.samefile(lab):
            continue  # The block describes that lab.
        for path in (directory / "AGENTS.md", directory / "CLAUDE.md"):
            try:
                if not has_block(path) or not _replace_set_list(path, engine.store.list_sets()):
                    continue
            except (InputError, OSError) as error:
                reports.notes.append(f"Did not update the search instructions in {path}: {error}")
                continue
            reports.notes.append(f"Updated the search instructions in {path}.")
            # The file is a page of `own_set`, which would otherwise be stale right after its sync.
            if any(report.name == own_set for report in reports):
                sync_stored_sources(engine, own_set)


def _replace_set_list(path: Path, sets: Sequence[DocSet]) -> bool:
    """The user's edits to the rest of the block are kept. True if `path` changed."""
    block, set_list = _BLOCK.search(read_user_file(path)), _format_set_list(sets)
    match = _SET_LIST.search(text := block[0].lstrip() if block else "")
    if not match or match[1].split() == set_list.split():
        return False
    return write_block(path, text[: match.start(1)] + set_list + text[match.end(1) :])


def _format_set_list(sets: Sequence[DocSet]) -> str:
    entries = []
    for doc_set in sets[:_MAX_SETS]:
        version = doc_set.about.version
        entries.append(f"`{doc_set.name}` {version}" if _RELEASE.fullmatch(version) else f"`{doc_set.name}`")
    if len(sets) > _MAX_SETS:
        entries.append(f"and {len(sets) - _MAX_SETS} more")
    return ", ".join(entries)
