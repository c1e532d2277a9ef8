"""The command that shows the whole loop, on the API reference of pandas."""

import sys
from pathlib import Path

import click

from docmcp_lab.cli.app import json_option, main, open_lab, print_result

SET, SOURCE = "pandas", "pkg:pandas"
_PACKAGE_DIRECTORY = Path(__file__).parents[1]
# A wheel holds the query sets inside the package, and a checkout beside it.
_ROOT = _PACKAGE_DIRECTORY if (_PACKAGE_DIRECTORY / "eval_sets").is_dir() else _PACKAGE_DIRECTORY.parent
QUERIES = _ROOT / "eval_sets" / "pandas-api"


@main.command("demo")
@click.argument(
    "directory", metavar="[DIR]", default="demo", type=click.Path(file_okay=False, path_type=Path)
)
@click.option(
    "--ask",
    "question",
    default="read a JSON file with one object per line",
    metavar="QUESTION",
    help="What to ask the exported server.",
)
@json_option
@click.pass_obj
def run_demo(group_options: dict[str, str | None], /, directory: Path, question: str, as_json: bool) -> None:
    """Index pandas, compare retrievers, export the winner and ask it a question. Writes to DIR, or ./demo."""
    from docmcp_lab.evaluation.baselines import get_baseline_pipelines

    def print_heading(heading: str) -> None:
        click.secho(heading, bold=True, err=as_json)

    def print_step_result(value: object) -> None:
        if not as_json:
            click.echo(f"{value}\n")

    # Not $DOCMCP_LAB, so that pandas does not join the user's own documentation unasked.
    lab = open_lab(directory=group_options["directory"] or directory / "lab")
    queries = lab.queries(QUERIES)
    print_heading("1/4 Indexing the API reference of pandas")
    print_step_result(lab.add(SET, SOURCE, environment=sys.prefix))
    print_heading(f"2/4 Comparing retrievers on {len(queries)} queries")
    print_step_result(report := lab.compare(get_baseline_pipelines(), queries, set=SET))
    # The highest of several close scores may be luck, so only a significant lead replaces the default.
    winner = report.best if "default" in report.beaten else "default"
    reason = "" if winner == report.best else f", since the lead of {report.best} may be chance"
    print_heading(f"3/4 Exporting {winner} as an MCP server{reason}")
    server = lab.export(directory / "server", report.pipelines[winner], set=SET)
    print_step_result(server)
    print_heading(f"4/4 Asking it through MCP: {question}")
    answer = server.ask(question, limit=3, max_tokens=500)
    data = {"report": report.summarize(), "export": server, "question": question, "answer": answer}
    print_result(as_json, data, answer)
