"""Ranking by a separate search service, such as `docmcp serve --http` on a machine with a GPU."""

import json
import math
import time
from collections.abc import Iterator
from functools import cache
from itertools import pairwise
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

import numpy as np

from docmcp_lab.core.errors import InputError, ModelError
from docmcp_lab.core.page_names import normalize_page_name
from docmcp_lab.core.process import bypass_proxy_if_local
from docmcp_lab.core.validation import validate_range
from docmcp_lab.core.variables import get_variable
from docmcp_lab.retrieval.contracts import FunctionRanker, Ranker, RankRequest, StageResult, Traits
from docmcp_lab.retrieval.definition import Settings
from docmcp_lab.retrieval.index.corpus import Corpus
from docmcp_lab.retrieval.pipeline import stage
from docmcp_lab.retrieval.ranking import NO_CHUNK, Ranking

if TYPE_CHECKING:
    import httpx2

ROUTE = "/api/search"
MAX_TOP_K = 1000
_MAX_REPLY_BYTES = 16 << 20


def _get_traits(settings: Settings) -> Traits:
    return Traits(
        needs_service=True, key_variables=(settings["key_env"],), deterministic=False, concurrency=4
    )


@stage(traits=_get_traits)
def remote(corpus: Corpus, *, url: str, key_env: str = "RAG_SERVICE_TOKEN", timeout: float = 5) -> Ranker:
    """The service's ranking of the pages that this lab holds too, from POST `url`/api/search.

    If the variable that `key_env` names is set, it is sent as a bearer token. `timeout` is in seconds.
    """
    validate_range("timeout", timeout, 0.01, 600)
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.username or parts.query:
        raise InputError(
            "The search service's URL must start with http:// or https:// and hold no credentials or query. "
            f"Put a token in {key_env}."
        )
    search_url = url.rstrip("/").removesuffix(ROUTE) + ROUTE
    first_set, *other_sets = corpus.snapshot.scope
    pages_by_name = dict(_iterate_page_names(corpus))

    @FunctionRanker
    def rank(request: RankRequest) -> StageResult:
        filters = request.context.query.filters
        payload: dict[str, object] = {
            "query": request.text,
            "docId": None if other_sets else first_set,
            "lang": filters.lang or None,
            "topK": min(request.depth, MAX_TOP_K),
        }
        optional = {"path": filters.path, "includeDeprioritized": filters.include_deprioritized}
        payload |= {field: value for field, value in optional.items() if value}
        results, fallbacks, confidence = _post_search(search_url, payload, get_variable(key_env), timeout)
        pages, scores, chunks = [], [], []
        for result in results:
            names = (str(result.get(field) or "") for field in ("id", "path", "url"))
            keys = (
                key for name in names for key in (name, *map(normalize_page_name, (name, name.split("#")[0])))
            )
            if (
                page := next((pages_by_name[key] for key in keys if key and key in pages_by_name), None)
            ) is not None:
                page_chunks = range(*corpus.first_chunk[page : page + 2])
                matches = (
                    index for index in page_chunks if corpus.chunks[index].markdown == result.get("snippet")
                )
                pages.append(page)
                scores.append(result.get("score"))
                chunks.append(next(matches, NO_CHUNK))
        if results and not pages:
            raise ModelError(f"{search_url} returned only pages that are not here. Give both the same docs.")
        ranking = Ranking(
            np.array(pages, np.intp), np.array(_ensure_descending(scores)), np.array(chunks, np.intp)
        )
        features = {} if confidence is None else {"confidence": confidence}
        notes = tuple(f"The search service said: {note}" for note in fallbacks)
        return StageResult(ranking, features=features, notes=notes)

    return rank


def _iterate_page_names(corpus: Corpus) -> Iterator[tuple[str, int]]:
    """Later names replace earlier ones, so that an id wins over a path and a path over a URL."""
    ids = list(corpus.snapshot.ids)
    paths = [page_id.partition("/")[2] for page_id in ids]
    for names in (
        map(normalize_page_name, corpus.snapshot.urls),
        map(normalize_page_name, paths),
        paths,
        ids,
    ):
        yield from ((name, page) for page, name in enumerate(names))


def _ensure_descending(scores: list[Any]) -> list[float]:
    """Keep the service's order: reciprocal ranks replace scores that are missing or ascending."""
    are_numbers = all(isinstance(score, int | float) and math.isfinite(score) for score in scores)
    if are_numbers and all(first >= second for first, second in pairwise(scores)):
        return list(map(float, scores))
    return [1 / rank for rank in range(1, len(scores) + 1)]


@cache
def _get_client(url: str) -> httpx2.Client:
    import httpx2

    bypass_proxy_if_local(url)
    # Uncompressed, so that the limit on a reply's size bounds memory too.
    return httpx2.Client(headers={"Accept-Encoding": "identity"})


def _post_search(
    search_url: str, payload: object, token: str | None, timeout: float
) -> tuple[list[dict[str, Any]], list[str], float | None]:
    """The service's results, and its fallbacks and confidence if it is one of ours."""
    import httpx2

    client, body = _get_client(search_url), bytearray()
    headers = {"Authorization": f"Bearer {token.strip()}"} if token else {}
    deadline = time.monotonic() + timeout
    try:
        with client.stream("POST", search_url, json=payload, headers=headers, timeout=timeout) as response:
            for part in response.iter_raw():
                body += part
                if len(body) > _MAX_REPLY_BYTES:
                    raise ModelError(f"{search_url} sent more than {_MAX_REPLY_BYTES >> 20} MB.")
                if time.monotonic() > deadline:
                    raise httpx2.ReadTimeout("")
    except httpx2.TimeoutException:
        raise ModelError(f"The search service {search_url} did not answer within {timeout:g} s.") from None
    except (httpx2.HTTPError, httpx2.InvalidURL, UnicodeError) as error:
        # Only the kind of error, since its text may quote the token.
        raise ModelError(
            f"The search service {search_url} is unreachable ({type(error).__name__})."
        ) from None
    if not response.is_success:
        detail = body[:1000].decode(errors="replace").replace(token or "\0", "[token]")[:200]
        raise ModelError(f"The search service {search_url} answered {response.status_code}: {detail}")
    try:
        reply = json.loads(body)
        reply = {"results": reply} if isinstance(reply, list) else reply
        results, confidence = list(map(dict, reply["results"][:MAX_TOP_K])), reply.get("confidence")
        fallbacks = list(map(str, reply.get("fallbacks", [])[:3]))
        return results, fallbacks, confidence if isinstance(confidence, float) else None
    except ValueError, TypeError, KeyError, RecursionError:
        raise ModelError(
            f'The search service {search_url} did not send JSON with a list of "results".'
        ) from None
