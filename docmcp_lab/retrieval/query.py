"""What is searched for, and the state of one search."""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from typing import TYPE_CHECKING, Any

from docmcp_lab.core.errors import InputError

# A server creates a query before it has imported NumPy.
if TYPE_CHECKING:
    from docmcp_lab.core.storage.arrays import Array

MAX_QUERY_CHARACTERS = 10_000
MAX_PHRASINGS = 4
# The defaults of an agent's search: the size of its reply, and the pages whose passages compete.
DEFAULT_REPLY_TOKENS = 1120
REPLY_PAGES = 8
_PHRASING_CONTEXTS = "phrasing contexts"


@dataclass(frozen=True, slots=True)
class Filters:
    """`path` is one or several prefixes of a page's id or path. `page_id` selects one page."""

    path: str | tuple[str, ...] = ""
    lang: str = ""
    include_deprioritized: bool = False
    page_id: str = ""

    def __post_init__(self) -> None:
        if isinstance(self.path, list):
            object.__setattr__(self, "path", tuple(self.path))


@dataclass(frozen=True, slots=True)
class Query:
    """`phrasings` are further wordings of `text`."""

    text: str
    phrasings: tuple[str, ...] = ()
    filters: Filters = field(default_factory=Filters)

    def __post_init__(self) -> None:
        object.__setattr__(self, "text", normalize_query_text(self.text))
        phrasings = [self.phrasings] if isinstance(self.phrasings, str) else self.phrasings or ()
        texts = [
            normalize_query_text(text) for text in phrasings if not isinstance(text, str) or text.strip()
        ]
        distinct_texts = tuple(dict.fromkeys(text for text in texts if text != self.text))
        if len(distinct_texts) > MAX_PHRASINGS:
            raise InputError(f"`also` has {len(distinct_texts)} phrasings. Give at most {MAX_PHRASINGS}.")
        object.__setattr__(self, "phrasings", distinct_texts)

    @property
    def texts(self) -> tuple[str, ...]:
        return self.text, *self.phrasings

    def add_phrasings(self, phrasings: Iterable[str]) -> Query:
        """This query with as many of `phrasings` as MAX_PHRASINGS permits, after its own."""
        texts = dict.fromkeys((*self.texts, *filter(None, map(str.strip, phrasings))))
        return replace(self, phrasings=tuple(texts)[1 : MAX_PHRASINGS + 1])


def normalize_query_text(text: object) -> str:
    if not isinstance(text, str) or not text.strip():
        raise InputError(f"The query {text!r} is empty or not text. Give some words to search for.")
    if len(text) > MAX_QUERY_CHARACTERS:
        raise InputError(
            f"The query has {len(text):,} characters. Shorten it to at most {MAX_QUERY_CHARACTERS:,}."
        )
    return text.strip().encode(errors="replace").decode()


class CachePolicy(Enum):
    # A timed search: reranker scores are computed again.
    BYPASS = auto()
    # A search: only the calls of rerankers and LLMs are cached.
    MODEL_CALLS = auto()
    # A query set: stage results are also read from the cache, and with WRITE_RESULTS added to it.
    READ_RESULTS = auto()
    WRITE_RESULTS = auto()


@dataclass(slots=True)
class LlmUsage:
    """`replayed_seconds` is the original duration of the calls that the cache answered."""

    tokens: int = 0
    replayed_seconds: float = 0.0


@dataclass(frozen=True, slots=True, eq=False)
class SearchContext:
    """One search for `query`. `allowed` masks the pages that may be returned; None allows all."""

    query: Query
    allowed: Array | None = None
    cache_policy: CachePolicy = CachePolicy.MODEL_CALLS
    llm_usage: LlmUsage = field(default_factory=LlmUsage)
    # Values that depend only on the query's text. A copy made with `dataclasses.replace` shares them.
    memo: dict[Hashable, Any] = field(default_factory=dict)
    # The result of each stage that has run. A copy starts with none.
    results: dict[Hashable, Any] = field(default_factory=dict, init=False)

    def get_or_compute[T](self, key: Hashable, compute: Callable[[], T]) -> T:
        """Share work, such as encoding the query, between the stages of one search."""
        if key not in self.memo:
            self.memo[key] = compute()
        value: T = self.memo[key]
        return value

    def split_phrasings(self) -> list[SearchContext]:
        """A context for each text of the query. Every stage of this search gets the same ones."""
        if _PHRASING_CONTEXTS not in self.results:
            memos = [self.memo, *(self.memo.setdefault((Query, text), {}) for text in self.query.phrasings)]
            self.results[_PHRASING_CONTEXTS] = [
                replace(self, query=Query(text, filters=self.query.filters), memo=memo)
                for text, memo in zip(self.query.texts, memos, strict=True)
            ]
        contexts: list[SearchContext] = self.results[_PHRASING_CONTEXTS]
        return contexts
