"""Resolves a page's id, path, URL or alias to the stored page."""

from collections.abc import Sequence

from docmcp_lab.core.errors import InputError, NotFoundError
from docmcp_lab.core.records import Page
from docmcp_lab.core.storage.store_reader import StoreReader

_MAX_NAME_CHARACTERS = 2000


def find_page(store: StoreReader, name: str, sets: str | Sequence[str] | None = None) -> Page:
    """The page with this id, path, URL or alias. Otherwise an error that offers near matches."""
    if not isinstance(name, str):
        raise InputError(f"{name!r:.200} is not the name of a page. Give its id, path or URL as text.")
    name = name[:_MAX_NAME_CHARACTERS].encode(errors="replace").decode()
    with store.begin_read():
        scope = store.resolve_scope(sets)
        page_ids = store.find_page_ids(name, scope)
        if len(page_ids) > 1:
            raise NotFoundError(f"{name!r} may mean {', '.join(page_ids[:8])}. Give one of these ids.")
        if page_ids and (page := store.get_page(page_ids[0])):
            return page
        from rapidfuzz import fuzz, process

        all_ids = [page_id for page_id, _ in store.list_titles(scope)]
    matches = process.extract(
        name[-200:], all_ids, scorer=fuzz.WRatio, processor=str.lower, limit=5, score_cutoff=60
    )
    remedy = (
        f"Near matches: {', '.join(match[0] for match in matches)}."
        if matches
        else "Search to find a page's id."
    )
    raise NotFoundError(f"There is no page {name[:200]!r}. {remedy}")
