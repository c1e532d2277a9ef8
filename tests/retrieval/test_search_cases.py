"""Searches that other documentation servers get wrong, each with pages that tempt a ranker to."""

import pytest

from docmcp_lab import Lab, bm25, definitions, distinct, guides_first, proximity

USES = "\n\n".join(
    f"Step {step}: call flush_write_buffer after pd.read_csv, try it with --dry-run, and watch for ERR-0042 "
    "as 23.501 describes."
    for step in range(4)
)
RETRIES = """A failed job is tried again after a pause that doubles each time, up to the ceiling in its
settings. The pause has some jitter, so that many jobs do not wake together. A job that runs out of attempts
moves to the dead-letter queue, where an operator can read its last error, repair the cause and send it back
for another try."""
PAGES = {
    "api/buffers.md": "# Buffers\n\n## flush_write_buffer(force=False)\n\nWrites pending bytes to the disk.",
    "api/read_csv.md": "# pandas.read_csv\n\nReads a file of comma-separated values into a table.",
    "errors.md": "# Errors\n\n| Code | Meaning |\n|-|-|\n| ERR-0041 | Busy |\n| ERR-0042 | Disk full |",
    "options.md": "# Options\n\n- `-v`, `--verbose`: say more.\n- `-n`, `--dry-run`: change nothing.",
    "specs/architecture.md": "# TS 23.501 System architecture\n\nThe functions of the core network.",
    "specs/procedures.md": "# TS 23.502 Procedures\n\nThese build on 23.501; see 23.501 for the terms.",
    "tutorial.md": f"# Tutorial\n\n{USES}",
    "prose.md": "# Advice\n\nFlush the write buffer often. Do a dry run before you read a CSV file.",
    "c.md": "# C\n\nThe C client. Link the C library into your C program.",
    "cpp.md": "# C++\n\nThe C++ client wraps the C library.",
    "csharp.md": "# C#\n\nThe C# client comes from NuGet.",
    "hooks/a.md": "# useLayoutEffect\n\nFires before the browser repaints the screen.",
    "hooks/b.md": "# useState\n\nKeeps a value between renders.",
    "language/1.md": "# The with statement\n\nWraps a block in a context manager.",
    "language/2.md": "# The for statement\n\nIterates over the items in a sequence, with one name for each.",
    "language/3.md": "# The in operator\n\nTests for membership.",
    "syntax-tree.md": "# Nodes\n\n## tree.For\n\nA loop.\n\n## Support for comments\n\nKept for tools.",
    "flags.md": "# Flags\n\n--force\n\nOverwrite what is there.",
    "limits.md": "# Limits\n\nThe limit is roughly a thousand requests a minute.",
    "zh.md": "# 常见问题\n\n当缓存过期之后系统会自动重新加载数据。",
    "de.md": "# Dateien\n\nDie Größe einer Datei steht im Kopf.",
    "signing-in.md": "# Signing in\n\nAuthentication uses a bearer token.",
    "deploying.md": "# Deploying\n\nRun the workers on Kubernetes.",
    "guide/mirrors.md": f"# Keeping a second copy\n\nTurn on smart sync to mirror a folder. {RETRIES[:200]}",
    **{f"releases/1.{n}.md": f"# Release 1.{n}\n\n## Smart sync\n\nSmart sync fix {n}." for n in range(10)},
    **{f"v{n}/retries.md": f"# Retries (v{n})\n\n{RETRIES} It is in version {n}." for n in (1, 2, 3)},
    "cli/retries.md": "# Retries\n\nPass a number of attempts to have a failed job run again.",
}


@pytest.fixture(scope="module")
def tricky(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tricky")
    for path, text in PAGES.items():
        (folder / "docs" / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / "docs" / path).write_text(text, "utf-8")
    lab = Lab(folder / "lab")
    lab.add("docs", folder / "docs")
    return lab


def found(lab, query, **options):
    return [hit.page_id.removeprefix("docs/") for hit in lab.search(query, **options)]


@pytest.mark.parametrize(
    ("query", "page"),
    [
        ("flush_write_buffer", "api/buffers.md"),
        ("`flush_write_buffer()`", "api/buffers.md"),
        ("ERR-0042", "errors.md"),
        ("--dry-run", "options.md"),
        ("pd.read_csv", "api/read_csv.md"),
        ("23.501", "specs/architecture.md"),
        ("C#", "csharp.md"),
        ("C++", "cpp.md"),
        ("C", "c.md"),
        ("layout effect", "hooks/a.md"),
        ("with", "language/1.md"),
        ("for", "language/2.md"),
        ("in", "language/3.md"),
        ("what's \"the limit, roughly? (AND NOT", "limits.md"),
        ("缓存过期", "zh.md"),
        ("Grosse", "de.md"),
        ("authentification", "signing-in.md"),
        ("kubernets", "deploying.md"),
        ("smart sync", "guide/mirrors.md"),
        ("how do I use smart sync?", "guide/mirrors.md"),
        ("smart sync in 1.7", "releases/1.7.md"),
    ],
)
def test_the_right_page_comes_first_and_is_not_called_weak(tricky, query, page):
    assert found(tricky, query)[0] == page
    assert not tricky.search(query).weak


@pytest.mark.parametrize("query", ["how long should sourdough rise?", "symptoms of a vitamin D deficiency"])
def test_a_question_that_the_docs_do_not_cover_is_flagged(tricky, query):
    hits = tricky.search(query)
    assert hits.confidence < 0.5 and "Nothing matches" in hits.notes[0]


def test_release_notes_would_win_without_their_stage(tricky):
    assert found(tricky, "smart sync", pipeline=bm25())[0].startswith("releases/")
    assert found(tricky, "smart sync", pipeline=bm25() >> guides_first())[0] == "guide/mirrors.md"


def test_a_feature_that_only_a_release_note_names_is_found_there(tricky):
    assert found(tricky, "sync fix")[0].startswith("releases/")


def test_versions_of_a_page_collapse_but_a_namesake_stays(tricky):
    query = "failed job attempts"
    assert sum("retries" in page for page in found(tricky, query, pipeline=bm25())) == 4
    kept = [page for page in found(tricky, query, pipeline=bm25() >> distinct()) if "retries" in page]
    assert len(kept) == 2 and "cli/retries.md" in kept


def test_a_filter_reaches_a_duplicate(tricky):
    assert found(tricky, "failed job", path="v3/") == ["v3/retries.md"]


def test_only_a_lone_name_is_looked_up(tricky):
    assert found(tricky, "--dry-run", pipeline=definitions()) == ["options.md"]
    assert found(tricky, "--force", pipeline=definitions()) == ["flags.md"]
    assert found(tricky, "for", pipeline=definitions()) == ["language/2.md", "syntax-tree.md"]
    assert found(tricky, "use --dry-run first", pipeline=definitions()) == []


def test_proximity_prefers_terms_that_stand_together_in_either_order(tmp_path):
    filler = " ".join(f"filler{number}" for number in range(12))
    texts = {"apart": f"lock lock {filler} timeout timeout", "near": f"{filler} timeout of the lock {filler}"}
    (tmp_path / "docs").mkdir()
    for name, text in texts.items():
        (tmp_path / "docs" / f"{name}.md").write_text(f"# Page\n\n{text}")
    lab = Lab(tmp_path / "lab")
    lab.pipeline = bm25()
    lab.add("docs", tmp_path / "docs")
    assert found(lab, "lock timeout") == ["apart.md", "near.md"]
    assert found(lab, "lock timeout", pipeline=bm25() >> proximity()) == ["near.md", "apart.md"]
    assert found(lab, "lock timeout", pipeline=bm25() >> proximity(window=50)) == ["apart.md", "near.md"]
