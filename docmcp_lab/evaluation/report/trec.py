"""A report's runs, topics and qrels as TREC files, for other tools."""

import re
from pathlib import Path
from urllib.parse import quote

from docmcp_lab.core.errors import InputError
from docmcp_lab.core.storage.files import write_atomically
from docmcp_lab.evaluation.metrics import NO_RESULT
from docmcp_lab.evaluation.report.comparison import Comparison

_LABEL_FILES = ("topics.tsv", "qrels.txt")


def check_trec_directory(output_directory: Path, queries_path: Path | None) -> None:
    """Refuse to overwrite labels: the files written have only the scored queries, under full page ids."""
    existing_paths = [path for name in _LABEL_FILES if (path := output_directory / name).exists()]
    source_paths = (output_directory, *existing_paths)
    is_source = queries_path and queries_path.resolve() in map(Path.resolve, source_paths)
    is_earlier_output = any(output_directory.glob("1-*.run"))
    if is_source or (existing_paths and not is_earlier_output):
        raise InputError(
            f"{output_directory} holds your own labels, which the TREC files would replace. "
            f"Give another directory, such as {output_directory / 'runs'}."
        )


def save_trec(report: Comparison, output_directory: Path) -> None:
    check_trec_directory(output_directory, report.queries.path)
    query_ids = [_escape_field(query.id) for query in report.scored]
    runs = {name: result.run for name, result in report.results.items() if result.run is not None}
    files = {}
    for number, (name, run) in enumerate(runs.items(), 1):
        tag = re.sub(r"[^\w+-]+", "_", name)[:60]
        # The number separates names that a file system would consider equal.
        files[f"{number}-{tag}.run"] = [
            f"{query_id} Q0 {_escape_field(page)} {rank} {len(ranking) + 1 - rank} {tag or number}"
            for query_id, ranking in zip(query_ids, run, strict=True)
            for rank, page in enumerate(ranking or [NO_RESULT], 1)
        ]
    files["topics.tsv"] = [
        f"{_escape_field(query.id)}\t{' '.join(query.text.split())}" for query in report.scored
    ]
    files["qrels.txt"] = [
        f"{_escape_field(query_id)} 0 {_escape_field(page)} {grade}"
        for query_id, grades in report.grades.items()
        for page, grade in grades.items()
    ]
    for name, lines in files.items():
        write_atomically(
            output_directory / name, "".join(f"{line}\n" for line in lines).encode(errors="replace")
        )


def _escape_field(text: str) -> str:
    """Whitespace separates TREC's fields, so inside one it is percent-encoded."""
    return re.sub(r"\s", lambda space: quote(space[0]), text)
