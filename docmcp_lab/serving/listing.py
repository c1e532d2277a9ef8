"""Formats the server's instructions and its lists of pages, sets and tables of contents."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import starmap
from typing import Any

from docmcp_lab.core.errors import InputError
from docmcp_lab.core.records import DocSet
from docmcp_lab.core.storage.store_reader import StoreReader
from docmcp_lab.core.text.tokens import count_tokens, truncate_text
from docmcp_lab.serving.reading import PART_TOKENS

# Claude Code truncates instructions at 2 KB.
_MAX_SET_LIST_BYTES = 1400


def build_instructions(sets: Sequence[DocSet]) -> str:
    entries, byte_count = [], 0
    for doc_set in sets:
        title = (
            f"{truncate_text(doc_set.about.title, 80)}, "
            if doc_set.about.title not in ("", doc_set.name)
            else ""
        )
        about = f": {truncate_text(doc_set.about.description, 160)}" if doc_set.about.description else ""
        entry = f"- {doc_set.name} ({title}{doc_set.pages:,} pages){about if len(sets) < 5 else ''}"
        if (byte_count := byte_count + len(entry.encode()) + 1) <= _MAX_SET_LIST_BYTES:
            entries.append(entry)
    omitted = [f"- and {len(sets) - len(entries)} more"] if len(entries) < len(sets) else []
    indexed = "\n".join((*entries, *omitted)) or "- nothing yet"
    return (
        f"Searches this documentation:\n{indexed}\nBefore you answer a question or write code that it "
        "covers, call search_docs, then read_doc on the best hit. Prefer it to memory, and cite pages."
    )


def build_task_prompt(sets: Sequence[DocSet], task: str) -> str:
    """Claude Code passes only the first word of `task`, but shows the model the whole command."""
    if len(task.split()) == 1:
        task = f"The task is the whole text that I typed after the command, starting with {task.strip()!r}."
    return f"{build_instructions(sets)}\n\n{task}".rstrip()


def list_pages(store: StoreReader, set: str, path: str, offset: int, limit: int) -> str:
    prefix = path.strip().lstrip("/").encode(errors="replace").decode()
    with store.begin_read():
        scope = store.resolve_scope(set or None)
        if not (total := store.count_pages(scope, prefix)):
            return f"No page's path starts with {truncate_text(prefix, 200)!r}. Leave path out to list all."
        rows = store.list_titles(scope, prefix, min(offset, total), limit)
    lines = [f"- {page_id}: {truncate_text(title, 120)}" for page_id, title in rows]
    return _paginate_lines("Pages", lines, offset, total)


def describe_sets(store: StoreReader, offset: int) -> str:
    def describe_set(doc_set: DocSet) -> str:
        about = doc_set.about
        fields = {
            "pages": f"{doc_set.pages:,}",
            "version": about.version,
            "language": about.language,
            "category": about.category,
            "keywords": truncate_text(", ".join(about.keywords), 200),
            "synced": doc_set.synced_at,
        }
        line = " | ".join(f"{name}: {value}" for name, value in fields.items() if value)
        title, description = truncate_text(about.title, 120), truncate_text(about.description, 400)
        return f"## {title}\nset: {doc_set.name} | {line}\n{description}"

    with store.begin_read():
        store.resolve_scope()
        entries = [f"{describe_set(doc_set).rstrip()}\n" for doc_set in store.list_sets()]
    return _paginate_lines("Sets", entries[offset:], offset, len(entries))


def format_toc(store: StoreReader, set: str, depth: int, offset: int) -> str:
    def flatten_entries(entries: Sequence[Any], level: int) -> Iterator[tuple[int, Any]]:
        for entry in entries:
            yield level, entry
            if entry["children"] and level + 1 < depth:
                yield from flatten_entries(entry["children"], level + 1)

    def format_entry(level: int, entry: Any) -> str:
        page = f": {name}/{entry['path']}" if entry["path"] else ""
        below = f" (+{len(entry['children'])} below)" if entry["children"] and level + 1 == depth else ""
        return f"{'  ' * level}- {truncate_text(entry['title'], 120)}{page}{below}"

    with store.begin_read():
        name, *other_names = store.resolve_scope(set or None)
        if other_names:
            raise InputError(f"There are several sets. Give one as set: {', '.join((name, *other_names))}.")
        # The stored JSON, since creating every `TocEntry` of a large set takes twice as long as parsing it.
        rows = list(flatten_entries(store.get_set_column(name, "toc"), 0))
    text = _paginate_lines("Entries", starmap(format_entry, rows[offset:]), offset, len(rows))
    has_hidden_entries = any(level + 1 == depth and entry["children"] for level, entry in rows)
    return text + " For what is below, raise depth or give list_docs a path." * has_hidden_entries


def _paginate_lines(item_name: str, lines: Iterable[str], offset: int, total: int) -> str:
    if offset >= total:
        raise InputError(f"offset={offset} is past the end. There are {total:,} {item_name.lower()}.")
    page_lines, token_count = list[str](), 0
    for line in lines:
        if (token_count := token_count + count_tokens(line) + 1) > PART_TOKENS and page_lines:
            break
        page_lines.append(line)
    end = offset + len(page_lines)
    continuation = f" Call again with offset={end} for more." if end < total else ""
    return "\n".join(page_lines).rstrip() + f"\n\n{item_name} {offset + 1} to {end} of {total}.{continuation}"
