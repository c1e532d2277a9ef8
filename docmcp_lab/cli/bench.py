"""The command that compares retrievers."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import click

from docmcp_lab.cli.app import json_option, main, open_lab, print_result, set_option
from docmcp_lab.core.errors import InputError

if TYPE_CHECKING:
    from docmcp_lab.evaluation.compare import Systems
    from docmcp_lab.evaluation.report.report import Report
    from docmcp_lab.retrieval.pipeline import Pipeline

# Distinct from 1 (an error) and 2 (wrong usage).
REGRESSION_EXIT_STATUS = 3
_FILE = click.Path(dir_okay=False, path_type=Path)


@main.command("bench")
@click.argument("queries")
@click.option(
    "--pipeline",
    "expressions",
    multiple=True,
    metavar="NAME=EXPRESSION",
    help="Such as 'hybrid=fuse(bm25(), dense())'; repeatable. Default: the baselines, or --against's.",
)
@set_option
@click.option("--baseline", metavar="NAME", help="What the others are tested against. Default: the first.")
@click.option("--measure", "measures", multiple=True, metavar="NAME", help="Another column, such as P@5.")
@click.option("--rank-by", "measure", metavar="NAME", help="What decides the winner, such as answer@2000.")
@click.option("--ragas", is_flag=True, help="Add ragas's context precision and recall.")
@click.option("--ragas-llm", metavar="SERVICE", help="Also as judged by gemini, ollama or a base URL.")
@click.option("--ragas-model", default="", metavar="NAME", help="That service's model.")
@click.option("--ragas-key-env", default="", metavar="VARIABLE", help="The variable that holds its key.")
@click.option("--save", type=_FILE, help="Write the report as a .json file.")
@click.option("--html", type=_FILE, help="Write one self-contained page.")
@click.option("--plot", type=_FILE, help="Write the leaderboard as a .png, .svg or .pdf file.")
@click.option("--trec", type=click.Path(file_okay=False, path_type=Path), help="Write TREC runs and qrels.")
@click.option(
    "--against", type=_FILE, help="A saved report. Exit with 3 on a significant regression from it."
)
@json_option
def compare_pipelines(
    queries: str,
    expressions: tuple[str, ...],
    sets: tuple[str, ...],
    baseline: str | None,
    measures: tuple[str, ...],
    measure: str | None,
    ragas: bool,
    ragas_llm: str | None,
    ragas_model: str,
    ragas_key_env: str,
    against: Path | None,
    as_json: bool,
    **outputs: Path | None,
) -> None:
    """Compare retrievers on QUERIES: a JSONL, CSV or XLSX file, or a BEIR or TREC directory."""
    from docmcp_lab.evaluation.report.regression import Changes, compute_changes
    from docmcp_lab.evaluation.report.report import Report
    from docmcp_lab.retrieval.models.endpoint import Endpoint

    if (ragas_model or ragas_key_env) and not ragas_llm:
        raise InputError("--ragas-model and --ragas-key-env describe a service. Name it with --ragas-llm.")
    saved = Report.load(against) if against else None
    lab = open_lab()
    query_set = lab.queries(queries)
    _validate_outputs(outputs, Path(queries), query_set.path)
    systems, searched_sets = _parse_named_systems(expressions) or None, sets
    if saved:
        systems = systems or _get_systems_to_rerun(saved, lab.pipeline)
        measure, measures = measure or saved.measure, (*saved.measures, *measures)
        # Scores are comparable only over the same pages, so --set then selects the queries to test.
        searched_sets = tuple(saved.sets) if set(sets) <= set(saved.sets) else sets
    report = lab.compare(
        systems,
        query_set,
        set=searched_sets,
        baseline=baseline,
        measure=measure,
        measures=measures,
        ragas=Endpoint.of(ragas_llm, ragas_model, ragas_key_env) if ragas_llm else ragas,
    )
    changes = compute_changes(saved, report, sets) if saved else Changes()
    scope = f", on the queries about {', '.join(sets)}" if sets else ""
    lines = [report, f"\nAgainst {against}{scope}:", changes] if saved else [report]
    print_result(as_json, report.summarize() | {"against": changes}, "\n".join(map(str, lines)))
    if changes.regressed and against and outputs["save"] and outputs["save"].resolve() == against.resolve():
        click.echo(f"{against} was kept, so that the next run still sees the regression.", err=True)
        outputs["save"] = None
    writers = {"save": report.save, "html": report.save_html, "trec": report.save_trec}
    for option, write in writers.items():
        if path := outputs[option]:
            write(path)
    if path := outputs["plot"]:
        from docmcp_lab.evaluation.report.plots import save_leaderboard

        save_leaderboard(report, path)
    if changes.regressed:
        raise SystemExit(REGRESSION_EXIT_STATUS)
    if report.failures:
        raise SystemExit(1)


def _validate_outputs(outputs: Mapping[str, Path | None], argument: Path, queries_path: Path | None) -> None:
    from docmcp_lab.evaluation.report.trec import check_trec_directory

    for option, suffixes in (("save", (".json",)), ("plot", (".png", ".svg", ".pdf"))):
        if (path := outputs[option]) and path.suffix.lower() not in suffixes:
            raise InputError(f"--{option} {path} must end in {' or '.join(suffixes)}.")
    if directory := outputs["trec"]:
        check_trec_directory(directory, queries_path)
    for option, path in outputs.items():
        if path and path.resolve() in (argument.resolve(), queries_path and queries_path.resolve()):
            raise InputError(f"--{option} {path} would replace the queries. Give another path.")


def _get_systems_to_rerun(saved: Report, lab_pipeline: Pipeline) -> Systems:
    """Return the saved pipelines, and the lab's current one if the report had it or it has changed since."""
    from docmcp_lab.evaluation.report.regression import find_lab_pipeline

    saved_name = find_lab_pipeline(saved)
    if saved.lab_pipeline in ("", repr(lab_pipeline)):
        return saved.pipelines | ({saved_name: lab_pipeline} if saved_name else {})
    return saved.pipelines | {"chosen": lab_pipeline}


def _parse_named_systems(expressions: tuple[str, ...]) -> Systems:
    """An expression without a name is its own name."""
    from docmcp_lab.cli.expressions import parse_system

    systems = {}
    for text in expressions:
        name, equals, expression = text.partition("=")
        name, expression = (name.strip(), expression) if equals and "(" not in name else (text, text)
        if not name or name in systems:
            raise InputError(f"--pipeline {text!r} needs a unique name. Write NAME=EXPRESSION.")
        systems[name] = parse_system(expression)
    return systems
