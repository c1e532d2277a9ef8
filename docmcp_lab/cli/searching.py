"""Commands that search and read."""

import sys
from textwrap import indent
from typing import Any

import click

from docmcp_lab.cli.app import (
    json_option,
    main,
    open_lab,
    open_store,
    pipeline_option,
    print_result,
    set_option,
)
from docmcp_lab.core.process import skip_final_collection

_TOKENS_PER_HIT = 112
_MIN_TOKENS = 400


@main.command("search")
@click.argument("words", metavar="QUERY...", nargs=-1, required=True)
@click.option("--limit", "-n", default=10, show_default=True)
@click.option("--also", multiple=True, metavar="TEXT", help="A further phrasing; up to four.")
@set_option
@click.option("--path", multiple=True, metavar="PREFIX", help="Only this directory or prefix; repeatable.")
@click.option("--lang", default="", metavar="TAG", help="Only pages in this language.")
@click.option("--include-deprioritized", is_flag=True, help="Also pages that their site marks as outdated.")
@pipeline_option
@json_option
def search_lab(
    words: tuple[str, ...],
    limit: int,
    sets: tuple[str, ...],
    pipeline: str | None,
    as_json: bool,
    **filters: Any,
) -> None:
    """Search the lab. Put -- before a query that starts with a dash."""
    from docmcp_lab.cli.expressions import parse_pipeline
    from docmcp_lab.retrieval.models.registry import loaded_models

    skip_final_collection(loaded_models)
    max_tokens = None if as_json else max(limit * _TOKENS_PER_HIT, _MIN_TOKENS)
    parsed_pipeline = parse_pipeline(pipeline) if pipeline else None
    hits = open_lab().search(
        " ".join(words), limit, pipeline=parsed_pipeline, set=sets, max_tokens=max_tokens, **filters
    )
    for note in hits.notes:
        click.echo(note, err=True)
    entries = (
        f"{rank}. {hit.title}\n"
        + f"   {hit.page_id}  score {hit.score:.3g}  {hit.link}".rstrip()
        + indent(f"\n{hit.format_passages()}", "   ").rstrip()
        for rank, hit in enumerate(hits, 1)
    )
    print_result(as_json, hits, "\n\n".join(entries))


@main.command("read")
@click.argument("name", metavar="PAGE")
@set_option
@json_option
def read_page(name: str, sets: tuple[str, ...], as_json: bool) -> None:
    """Print a page's Markdown, given its id, path or URL."""
    from docmcp_lab.core.storage.lookup import find_page

    page = find_page(open_store(), name, sets)
    if as_json:
        print_result(
            as_json, {"id": page.id, "title": page.title, "url": page.url, "markdown": page.markdown}
        )
    elif sys.stdout.isatty():
        print_result(as_json, page.markdown)
    else:
        click.echo(page.markdown.encode(), nl=False)


@main.command("list")
@set_option
@json_option
def list_pages(sets: tuple[str, ...], as_json: bool) -> None:
    """List the pages' ids and titles."""
    store = open_store()
    titles = store.list_titles(store.resolve_scope(sets))
    rows = [{"id": page_id, "title": title} for page_id, title in titles]
    print_result(as_json, rows, "\n".join(map("\t".join, titles)))


@main.command("pipeline")
@click.argument("expression", required=False)
@json_option
def choose_pipeline(expression: str | None, as_json: bool) -> None:
    """Show the lab's pipeline, or make it EXPRESSION, such as 'bm25' (no model) or 'default'."""
    from docmcp_lab.cli.expressions import parse_pipeline
    from docmcp_lab.retrieval.defaults import default_pipeline

    lab = open_lab()
    if expression:
        parsed_pipeline = parse_pipeline(expression)
        if lab.sets():
            lab.engine.get_retriever(parsed_pipeline).prepare()
        lab.pipeline = None if parsed_pipeline == default_pipeline() else parsed_pipeline
    print_result(as_json, {"pipeline": repr(lab.pipeline)}, repr(lab.pipeline))
