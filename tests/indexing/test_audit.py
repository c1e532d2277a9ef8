import random

from docmcp_lab.indexing.audit import Finding, audit_sets


def generate_prose(seed):
    generator = random.Random(seed)
    return " ".join(f"word{generator.randrange(5000)}" for _ in range(300))


def test_each_kind_of_fault_is_found(write, sync, store):
    files = {f"p{n}.md": f"# Page\n\n{generate_prose(n)}\n\nWas this page helpful?" for n in range(6)}
    files |= {
        "q.md": f"{generate_prose(0)} and more",
        "title.md": "---\ntitle: T\n---\n# Only a title\n",
        "bad.ipynb": "{",
    }
    sync(write(files))
    result = audit_sets(store, ["docs"], extra=[Finding("cut off", "docs/p1.md", "<b>long</b>")])
    assert result.table[["kind", "page_id"]].values.tolist() == [
        ["failed", "docs/bad.ipynb"],
        ["near-duplicate", "docs/q.md"],
        ["empty", "docs/title.md"],
        ["boilerplate", "docs/p4.md"],
        ["cut off", "docs/p1.md"],
    ]
    assert "the same as docs/p0.md" in str(result)
    assert "on 6 of 8 pages: Was this page helpful?" in str(result)
    assert "&lt;b&gt;long" in result._repr_html_()


def test_shared_headings_code_and_half_a_page_are_no_fault(write, sync, store):
    shared = "## How to use this\n\n```\nfrom the_library import all_of it\n```\n"
    sync(
        write({f"p{n}.md": f"{shared}{generate_prose(n // 2)}\n{generate_prose(100 + n)}" for n in range(20)})
    )
    assert str(audit_sets(store)) == "Audited 20 pages: nothing to report"
    assert list(audit_sets(store).table.columns) == ["kind", "page_id", "detail"]


def test_many_copies_give_one_finding_each(write, sync, store):
    sync(write({f"p{n}.md": generate_prose(0).replace("word", "\nw") for n in range(40)}))
    assert [finding.kind for finding in audit_sets(store).findings] == ["near-duplicate"] * 39
    assert "29 more" in str(audit_sets(store))


def test_pages_outside_the_patterns_are_not_findings(write, sync, store):
    sync(write({"a.md": generate_prose(0), "b.md": generate_prose(1)}), include="a.md")
    assert audit_sets(store).findings == ()


def test_a_page_that_lost_unusually_much_text_is_listed_on_every_sync(write, sync, store):
    sidebar = f"<aside>{generate_prose(99)}</aside>"
    files = {
        f"p{n}.html": f"{sidebar}<main><h1>Page {n}</h1><p>{generate_prose(n)}</p></main>" for n in range(5)
    }
    files["p3.html"] += f"<div>{generate_prose(50)}</div>"
    for _ in range(2):
        sync(write(files))
        assert [(finding.kind, finding.page_id) for finding in audit_sets(store).findings] == [
            ("text loss", "docs/p3.html")
        ]
