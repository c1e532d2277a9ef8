"""The summary and signature that open the page of an API symbol."""

import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice

from docmcp_lab.retrieval.index.corpus import Corpus
from docmcp_lab.retrieval.passages.blocks import ELLIPSIS, split_blocks
from docmcp_lab.retrieval.passages.candidates import Candidate

_MAX_SIGNATURE_CHARACTERS = 200
_MAX_LEAD_BLOCKS = 3
_SYMBOL = re.compile(r"(?:[\w@$/-]+(?:\.|::|#| ))*?([\w$]+)(?:\(\))?")
_PARAMETER_NAME = re.compile(r"[*.]*[\w$]+\??|[*/]")
_SHORT_DEFAULT = re.compile(r"=(?!>)\s*([^\s=]{1,12})$")
_TOKEN = re.compile(r"""'[^'\n]*'|"[^"\n]*"|=>|->|[(\[{<)\]}>,]""")


def find_declaration(corpus: Corpus, page: int) -> list[Candidate]:
    """The summary and the shortened signature of the symbol that `page` documents, if it documents one."""
    title = corpus.snapshot.titles[page]
    symbol = _SYMBOL.fullmatch(title) if title.count(" ") < 2 else None
    if not symbol:
        return []
    first_blocks = list(islice(_iterate_lead_blocks(corpus, page), _MAX_LEAD_BLOCKS))
    code = next((candidate for candidate in first_blocks if candidate.block.is_code), None)
    text = _shorten_signature(symbol[1], code.block.text) if code else ""
    if not code or not text:
        return []
    summary = [candidate for candidate in first_blocks if not candidate.block.is_code][:1]
    return [*summary, code._replace(block=code.block._replace(text=text, size=len(text.encode())))]


def _iterate_lead_blocks(corpus: Corpus, page: int) -> Iterator[Candidate]:
    """The blocks above the page's first heading. A long signature is in a chunk of its own."""
    for index in range(*corpus.first_chunk[page : page + 2].tolist()):
        chunk = corpus.chunks[index]
        if chunk.headings:
            return
        for position, block in enumerate(split_blocks(chunk.markdown)):
            yield Candidate(index, chunk, position, block)


@lru_cache(1024)
def _shorten_signature(name: str, code_block: str) -> str:
    """`code_block`, without annotations if it is long. Empty unless it declares `name`."""
    opening, _, code = code_block.partition("\n")
    declaration = re.search(rf"(?m)^[\w @.]*?(?<![\w$]){re.escape(name)}\??(?:<[^()\n]*>)?\(", code)
    if not declaration or len(code) <= _MAX_SIGNATURE_CHARACTERS:
        return code_block if declaration else ""
    parameters = list(_iterate_parameters(code[declaration.end() :]))
    names = ", ".join(name + default for name, default in parameters)
    if len(names) > _MAX_SIGNATURE_CHARACTERS:
        names = ", ".join(name for name, _ in parameters)
    if len(names) > _MAX_SIGNATURE_CHARACTERS:
        names = f"{names[:_MAX_SIGNATURE_CHARACTERS].rpartition(', ')[0]}, {ELLIPSIS}"
    return f"{opening}\n{declaration[0]}{names}) {ELLIPSIS}\n{code.rpartition('\n')[2]}"


def _iterate_parameters(code: str) -> Iterator[tuple[str, str]]:
    """Each name, and its default if that is short. `code` starts after the opening parenthesis."""
    depth = start = 0
    for token in _TOKEN.finditer(code):
        depth += (token[0] in ("(", "[", "{", "<")) - (token[0] in (")", "]", "}", ">"))
        if depth < 0 or (depth == 0 and token[0] == ","):
            if parameter := code[start : token.start()].strip():
                name = _PARAMETER_NAME.match(parameter)
                default = _SHORT_DEFAULT.search(parameter)
                yield name[0] if name else ELLIPSIS, f"={default[1]}" if default else ""
            start = token.end()
        if depth < 0:
            return
    yield ELLIPSIS, ""  # The list continues in the next chunk.
