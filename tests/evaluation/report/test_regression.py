import json
from dataclasses import replace

import pytest
from click.testing import CliRunner

from docmcp_lab import Lab, Label, LabelledQuery, QuerySet, bm25
from docmcp_lab.cli import main


@pytest.fixture
def lab(tmp_path):
    """A set of 20 pages and one of 5, with a query for each page. The answer is the page's last line."""
    lab, queries = Lab(tmp_path / "lab"), []
    lab.pipeline = bm25()
    for name, count in (("large", 20), ("small", 5)):
        (tmp_path / name).mkdir()
        for number in range(count):
            word, quote = f"{name}word{chr(97 + number)}", f"Set the dial of {name} to {number} degrees"
            (tmp_path / name / f"{number}.md").write_text(f"# Page\n\nAbout {word} here.\n\n{quote}.\n")
            queries.append(LabelledQuery(word, word, (Label(f"{name}/{number}.md", quote=quote),)))
        (tmp_path / name / "index.md").write_text("# Index\n\nNothing.\n")
        lab.add(name, tmp_path / name)
    QuerySet(queries).save(tmp_path / "queries.jsonl")
    return lab


@pytest.fixture
def bench(lab, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run_bench(*arguments):
        command = ["--lab", "lab", "bench", "queries.jsonl", *arguments]
        return CliRunner().invoke(main, command, catch_exceptions=False)

    assert run_bench("--pipeline", "k=bm25()", "--save", "old.json").exit_code == 0
    return run_bench


def test_one_set_of_an_unchanged_lab_is_unchanged(bench):
    result = bench("--against", "old.json", "--set", "small")
    assert result.exit_code == 0 and "1.000 to 1.000 on 5 queries" in result.stdout


def test_one_set_is_tested_against_the_pages_that_the_saved_report_searched(lab, bench, tmp_path):
    (tmp_path / "large" / "rival.md").write_text("# Page\n\nsmallworda smallworda smallworda\n")
    lab.sync()
    bench("--pipeline", "k=bm25()", "--save", "old.json")
    assert "nDCG@10 0.926 to 0.926 on 5 queries" in bench("--against", "old.json", "--set", "small").stdout


@pytest.mark.parametrize("replacement", [None, "# Page\n\nUnder maintenance.\n"])
def test_the_collapse_of_a_small_set_is_a_regression_that_names_it(lab, bench, tmp_path, replacement):
    for page in (tmp_path / "small").glob("[0-9].md"):
        page.write_text(replacement + page.stem) if replacement else page.unlink()
    lab.sync(force=True)
    result = bench("--against", "old.json")
    assert result.exit_code == 3
    assert "set small: 1.000 to 0.000 on 5 queries" in result.stdout and "set large" not in result.stdout
    assert "smallworda 'smallworda': 1.00 to 0.00" in result.stdout
    assert bench("--against", "old.json", "--set", "large").exit_code == 0


def test_a_worse_pipeline_of_the_lab_is_a_regression(lab, bench):
    lab.pipeline = bm25(k1=2)
    assert bench("--against", "old.json").exit_code == 0
    lab.pipeline = bm25(over="titles")
    result = bench("--against", "old.json", "--json")
    regressed = {change["pipeline"] for change in json.loads(result.stdout)["against"] if change["regressed"]}
    assert (result.exit_code, regressed) == (3, {"chosen (the lab's pipeline, against k)"})


def test_relabelled_queries_are_not_compared(lab, tmp_path):
    queries = lab.queries(tmp_path / "queries.jsonl")
    relabelled = [replace(query, labels=(Label("large/index.md"),)) for query in queries[:20]]
    changes = lab.compare({"k": bm25()}, [*relabelled, *queries[20:]]).compare_with(
        lab.compare({"k": bm25()}, queries)
    )
    assert not changes.regressed and {change.queries for change in changes} == {5}
