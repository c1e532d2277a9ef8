"""Renders the symbols of a package, in any language, as pages and a table of contents."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from docmcp_lab.core.records import Page, TocEntry
from docmcp_lab.core.text.markdown import format_code_block
from docmcp_lab.sources.formats.writing import format_list_item
from docmcp_lab.sources.source import SourceContent

# Overloads past this length move to the end of the page, so that they do not displace the description.
MAX_LEAD_SIGNATURE_CHARACTERS = 800
# An older major version's namespace is legacy if the rest of the package has this share of its names.
MIN_SHADOWED_SHARE = 0.1
_LEGACY_NAMESPACE = re.compile(r"legacy|deprecated|obsolete")


@dataclass(kw_only=True)
class Symbol:
    """`name` is the dotted path. `text` and the values of `parameters` are Markdown."""

    name: str
    language: str
    signatures: Sequence[str] = ()
    text: str = ""
    parameters: Mapping[str, str] = field(default_factory=dict)
    type_aliases: Sequence[str] = ()
    synonym_of: str = ""
    # None unless the symbol is deprecated. The message may be empty.
    deprecation: str | None = None
    aliases: Sequence[str] = ()
    # It becomes the page's URL: in the text, each moved line would cause the page to be embedded again.
    source_location: str = ""


def render_symbols(symbols: Iterable[Symbol], version: str) -> SourceContent:
    """Deprecated symbols, legacy namespaces and their members are deprioritized."""
    symbols_by_name = {symbol.name: symbol for symbol in sorted(symbols, key=lambda symbol: symbol.name)}
    children: defaultdict[str, list[Symbol]] = defaultdict(list)
    for name, symbol in symbols_by_name.items():
        parent = name.rpartition(".")[0]
        children[parent if parent in symbols_by_name else ""].append(symbol)
    pages = []

    def add_pages(symbol: Symbol, *, is_outdated: bool) -> TocEntry:
        pages.append(_render_page(symbol, children[symbol.name], is_outdated))
        entries = [
            add_pages(child, is_outdated=is_outdated or is_superseded(child))
            for child in children[symbol.name]
        ]
        return TocEntry(symbol.name, symbol.name, tuple(entries))

    def is_superseded(symbol: Symbol) -> bool:
        is_namespace = children[symbol.name] and not symbol.signatures
        is_legacy = is_namespace and _is_legacy_namespace(symbol.name, symbols_by_name, version)
        return bool(is_legacy) or symbol.deprecation is not None

    # The first root is what the user asked for, even if all of it is deprecated.
    roots = children[""]
    toc = [add_pages(root, is_outdated=root is not roots[0] and is_superseded(root)) for root in roots]
    return SourceContent(pages=sorted(pages, key=lambda page: page.path), toc=toc)


def _is_legacy_namespace(namespace: str, all_names: Iterable[str], version: str) -> bool:
    last_part = re.split(r"[./]", namespace)[-1]
    namespace_version, major_version = re.fullmatch(r"v(\d+)", last_part), re.match(r"\d+", version)
    if not (namespace_version and major_version and int(namespace_version[1]) < int(major_version[0])):
        return bool(_LEGACY_NAMESPACE.fullmatch(last_part))
    # A client for version 1 of a web service has no counterpart elsewhere in the package.
    inside: set[str] = set()
    outside: set[str] = set()
    for name in all_names:
        (inside if name.startswith(f"{namespace}.") else outside).add(name.rpartition(".")[2])
    return len(inside & outside) >= MIN_SHADOWED_SHARE * len(inside)


def _render_page(symbol: Symbol, children: list[Symbol], is_outdated: bool) -> Page:
    # The summary goes first, where a long signature cannot push it out of the page's first chunk.
    has_summary = not symbol.text.startswith(("#", "```", "- "))
    summary, _, details = symbol.text.partition("\n\n") if has_summary else ("", "", symbol.text)
    if symbol.deprecation is not None:
        summary = f"**Deprecated.** {symbol.deprecation}".strip() + (f"\n{summary}" if summary else "")
    signatures = list(dict.fromkeys(symbol.signatures))
    lead_count = len(signatures)
    while lead_count > 1 and sum(map(len, signatures[:lead_count])) > MAX_LEAD_SIGNATURE_CHARACTERS:
        lead_count -= 1
    members = {child.name.rpartition(".")[2]: child.deprecation for child in children}

    def format_code(lines: Sequence[str]) -> str:
        return format_code_block("\n".join(lines), symbol.language) if lines else ""

    sections = {
        "Parameters": _format_items(symbol.parameters),
        "More overloads": format_code(signatures[lead_count:]),
        "Type aliases": format_code(symbol.type_aliases),
        "Members": ", ".join(f"`{name}`" for name, message in members.items() if message is None),
        # Only an exact name finds the pages of these, so this list leads other queries to the replacement.
        "Deprecated members": _format_items(
            {name: text for name, text in members.items() if text is not None}
        ),
    }
    parts = [f"# {symbol.name}", summary, format_code(signatures[:lead_count])]
    if symbol.synonym_of:
        parts.append(f"Another name for `{symbol.synonym_of}`.")
    else:
        parts += [details, *(f"## {title}\n\n{body}" for title, body in sections.items() if body)]
    markdown = "\n\n".join(filter(None, parts)) + "\n"
    aliases = tuple(alias for alias in dict.fromkeys(symbol.aliases) if alias != symbol.name)
    url = symbol.source_location
    return Page(symbol.name, symbol.name, markdown, url, deprioritized=is_outdated, aliases=aliases)


def _format_items(texts: Mapping[str, str]) -> str:
    items = (f"`{name}`: {text}" if text else f"`{name}`" for name, text in texts.items())
    return "\n".join(format_list_item("-", item) for item in items)
