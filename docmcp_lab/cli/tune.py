"""The command that tunes the lab's pipeline."""

from typing import Any

import click

from docmcp_lab.cli.app import json_option, main, open_lab, print_result, set_option


@main.command("tune")
@click.argument("queries")
@set_option
@click.option("--chunk-size", "sizes", type=int, multiple=True, metavar="N", help="Also try it; re-embeds.")
@click.option("--model", "models", multiple=True, metavar="NAME", help="Also try this embedding model.")
@click.option("--reranker", "rerankers", multiple=True, metavar="EXPRESSION", help="Such as 'rerank()'.")
@click.option("--arm", "arms", multiple=True, metavar="EXPRESSION", help="Offer this input to the fusion.")
@click.option("--pipeline", "space", multiple=True, metavar="EXPRESSION", help="Try only these; repeatable.")
@click.option("--baseline", metavar="EXPRESSION", help="What to vary and to beat, if not the lab's own.")
@click.option(
    "--measure", default="nDCG@10", show_default=True, help="What to maximize, such as answer@2000."
)
@click.option("--max-latency-ms", type=float, help="Leave out pipelines whose median search is slower.")
@click.option("--max-seconds", type=float, help="Start no trial after this; run again to continue.")
@click.option("--allow-copied", is_flag=True, help="Trust queries that copy their page's words.")
@click.option("--remember/--no-remember", default=True, help="Make the winner the lab's pipeline.")
@click.option("--cluster", metavar="ADDRESS", help="A Dask scheduler to run the trials on.")
@json_option
def tune_pipeline(
    queries: str,
    sets: tuple[str, ...],
    sizes: tuple[int, ...],
    baseline: str | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Find a better pipeline for the labelled QUERIES, and say how sure that is. Resumes if interrupted."""
    from docmcp_lab.cli.expressions import parse_pipeline
    from docmcp_lab.retrieval.text.chunkers import by_heading

    for name in ("space", "arms", "rerankers"):
        options[name] = list(map(parse_pipeline, options[name]))
    tuning = open_lab().tune(
        queries,
        options.pop("space") or None,
        set=sets,
        chunkers=[by_heading(size=size) for size in sizes],
        baseline=parse_pipeline(baseline) if baseline else None,
        **options,
    )
    print_result(as_json, tuning.to_data(), repr(tuning))
