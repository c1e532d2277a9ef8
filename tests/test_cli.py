import json
import logging
import re
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from docmcp_lab import Lab, bm25
from docmcp_lab.cli import main

# Not a valid name on the hub, so that no request is sent.
UNKNOWN_MODEL = "dense(model='no/such/model')"


@pytest.fixture
def docmcp(tmp_path, monkeypatch):
    """Runs a command on the directory of the `lab` fixture. A traceback fails the test."""
    monkeypatch.chdir(tmp_path)
    # The command line sends the package's log to the runner's stream, which is closed afterwards.
    for name, value in {"handlers": [], "propagate": True}.items():
        monkeypatch.setattr(logging.getLogger("docmcp_lab"), name, value)

    def run_command(*arguments, status=0, charset="utf-8"):
        command = ["--lab", "lab", *map(str, arguments)]
        result = CliRunner(charset=charset).invoke(main, command, catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    return run_command


@pytest.fixture
def docmcp_json(docmcp):
    return lambda *arguments: json.loads(docmcp(*arguments, "--json").stdout)


def test_add_sync_search_and_remove_as_json(docmcp_json, docs):
    assert docmcp_json("status")["sets"] == []
    assert docmcp_json("pipeline", "bm25") == docmcp_json("pipeline") == {"pipeline": repr(bm25())}
    (added,) = docmcp_json("add", "manual", "docs", "--exclude", "releases/", "--version", "2.0")
    assert (added["pages"], [item["path"] for item in added["skipped"]]) == (17, ["releases/2.0.md"])
    assert {"id": "manual/guide/retries.md", "title": Lab("lab").search("retries")[0].title} in docmcp_json(
        "list"
    )

    (docs / "guide" / "pets.md").write_text("# Pets\n\n## Feeding\n\nQuokkas eat leaves.\n")
    assert docmcp_json("sync")[0]["added"] == ["guide/pets.md"]
    (hit,) = docmcp_json("search", "quokkas", "--path", "guide/")
    assert (hit["page_id"], hit["headings"], hit["version"]) == ("manual/guide/pets.md", ["Feeding"], "2.0")
    assert docmcp_json("read", "guide/pets.md")["markdown"].endswith("leaves.\n")
    assert [(item["name"], item["pages"]) for item in docmcp_json("status")["sets"]] == [("manual", 18)]
    assert docmcp_json("audit")["findings"] == []
    assert docmcp_json("remove", "manual") == {"removed": "manual"}
    assert docmcp_json("status")["sets"] == []


def test_bench_tune_and_export_as_json(lab, docmcp_json, queries_file):
    keywords = ("--pipeline", "bm25()")
    assert docmcp_json("bench", queries_file, *keywords)["scored_queries"] > 0
    assert "bm25" in json.dumps(
        docmcp_json("tune", queries_file, "--baseline", "bm25().top(1)", *keywords)["pipeline"]
    )
    exported = docmcp_json("export", "server", *keywords, "--no-semantic")
    assert Path(exported["folder"], "server.py").is_file()
    assert exported["check"]["identical"] == exported["check"]["searches"] > 0


def test_devices_as_json(docmcp_json):
    assert {"auto", "torch", "faiss"} <= docmcp_json("devices").keys()


def test_every_command_that_reports_offers_json():
    commands_without_json = {
        name
        for name, command in main.commands.items()
        if "as_json" not in {param.name for param in command.params}
    }
    assert commands_without_json <= {"serve", "demo"}


def test_text_output(lab, docmcp, docs):
    assert re.match(r"1\. .*\n   manual/guide/kubernetes\.md  score", docmcp("search", "kubernetes").stdout)
    assert docmcp("read", "guide/retries.md").stdout_bytes == (docs / "guide" / "retries.md").read_bytes()
    assert docmcp("sync").stdout == "manual: 18 pages (18 unchanged)\n"
    assert re.search(r"manual +18 ", docmcp("status").stdout)


def test_text_hits_strip_link_targets_and_keep_code(docmcp):
    code = "`hooks[0](job)`\n\n```\nhooks[1](job)\n```"
    Path("a.md").write_text(f"# Hooks\n\nSee [`the list`](https://example.com/list) and {code}\n")
    docmcp("pipeline", "bm25")
    docmcp("add", "a", "a.md")
    (hit,) = Lab("lab").search("hooks")
    assert "example.com" in hit.snippet
    output = docmcp("search", "hooks").stdout
    assert "See `the list` and `hooks[0](job)`" in output
    assert "hooks[1](job)" in output


def test_a_second_path_adds_to_the_first(lab, docmcp_json):
    hits = docmcp_json("search", "job", "--path", "guide/retries", "--path", "releases/")
    assert {hit["page_id"] for hit in hits} == {"manual/guide/retries.md", "manual/releases/2.0.md"}


def test_a_query_needs_no_quotes(lab, docmcp_json):
    assert (
        docmcp_json("search", "retry", "a", "job")
        == docmcp_json("search", "retry a job")
        != docmcp_json("search", "retry")
    )


def test_a_misplaced_option_error_shows_the_correct_position(docmcp):
    assert "`docmcp --lab ... status`" in docmcp("status", "--lab", "other", status=2).stderr
    assert "No such option" in docmcp("status", "--fast", status=2).stderr


def test_output_survives_any_console_and_holds_no_control_codes(docmcp):
    Path("a.md").write_text("# 缓存 \x1b]0;title\x07\n\ncache \x9b2J text", "utf-8")
    docmcp("pipeline", "bm25")
    docmcp("add", "a", "a.md", "--language", "en")
    for command in (["search", "cache"], ["list"]):
        output = docmcp(*command, charset="cp1252").stdout
        assert r"\u7f13\u5b58" in output
        assert not set(output) & set("\x1b\x07\x9b")


BAD_INPUT = [
    (["add", "manual", "dosc"], "dosc does not exist.*Did you mean 'docs'"),
    (["add", "manual", "empty"], "Found no pages in .*empty"),
    (["add", "new", "picture.md"], "picture.md: it is binary"),
    (["add", "a/b", "docs"], "'a/b' cannot name a set"),
    (["add", "docs/", "manual"], "Give a short name first"),
    (["add", "new", "pkg:no_such_package"], "not installed"),
    (["add", "new", "docs", "--max-pages", "0"], "max_pages must be"),
    (["sync", "manuel"], "no set named 'manuel'.*Did you mean 'manual'"),
    (["remove", "manuel"], "no set named 'manuel'"),
    (["search", " "], "is empty"),
    (["search", "a " * 500_000], "1,000,000 characters. Shorten it to at most 10,000"),
    (["search", "job", "--limit", "0"], "limit must be"),
    (["search", "job", "--set", "\udcff"], "no set named"),
    (["search", "job", "--pipeline", "bm52()"], "no stage 'bm52'"),
    (["search", "job", "--pipeline", "gone.json"], "gone.json"),
    (["search", "job", "--pipeline", UNKNOWN_MODEL], "'no/such/model' is not a directory"),
    (["pipeline", UNKNOWN_MODEL], "'no/such/model' is not a directory"),
    (["read", "guide/retry.md"], "Near matches: manual/guide/retries.md"),
    (["read", "\udcff"], "There is no page"),
    (["bench", "gone.jsonl"], "gone.jsonl"),
    (["tune", "picture.md"], "picture.md"),
    (["export", "docs"], "is not an earlier export"),
    (["--device", "tpu", "status"], "device must be one of 'auto', 'cpu', 'cuda', got 'tpu'"),
    (["--lab", "picture.md", "status"], "is a file"),
    (["--lab", "picture.md/lab", "add", "new", "docs"], "picture.md"),
    (["--lab", "empty", "search", "job"], "holds no documentation.*docmcp add"),
]


def test_bad_input_is_explained_and_changes_nothing(lab, docmcp, subtests):
    Path("empty").mkdir()
    Path("picture.md").write_bytes(b"\x89PNG\r\n\x1a\n" + bytes(range(256)) * 4)

    def get_state():
        return lab.sets(), lab.pages(), lab.pipeline, lab.search("retry"), set(Path().iterdir())

    before = get_state()
    for arguments, message in BAD_INPUT:
        with subtests.test(message):
            result = docmcp(*arguments, status=1)
            assert re.search(f"Error: .*{message}", result.stderr)
            assert (result.stdout, get_state()) == ("", before)


@pytest.mark.parametrize("arguments", [["list"], ["read", "guide/cancelling.md"]])
def test_reading_and_listing_do_not_import_numpy_or_ssl(indexed_lab, arguments):
    command = [sys.executable, "-Ximporttime", "-mdocmcp_lab", "--lab", indexed_lab.engine.settings.lab]
    process = subprocess.run([*command, *arguments], capture_output=True, text=True, check=True)
    assert "cancel" in process.stdout.lower()
    assert "store_reader" in process.stderr and not re.search(
        r"\b(?:numpy|ssl)$", process.stderr, re.MULTILINE
    )


def test_a_search_with_torch_exits_quietly(indexed_lab):
    command = [
        sys.executable,
        "-m",
        "docmcp_lab",
        "--lab",
        indexed_lab.engine.settings.lab,
        "search",
        "retry",
    ]
    pipeline = 'bm25() >> rerank(candidates=2, runtime="torch")'
    result = subprocess.run([*command, "--pipeline", pipeline], capture_output=True, text=True, check=True)
    assert result.stdout.startswith("1. ")
    assert "leaked" not in result.stderr
