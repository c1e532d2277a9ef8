"""Markup in documents, file names and queries, as each result shows it in a notebook."""

from io import BytesIO

from selectolax.lexbor import LexborHTMLParser

from docmcp_lab import Lab, Label, LabelledQuery, QuerySet, bm25, by_window

# No slash or quote, so that it can be a file's name. The formula is one that matplotlib cannot typeset.
MARKUP = r"<blink onclick=x> $\nonsense{$ =1+1 &amp;"


def test_no_result_turns_text_into_elements_or_formulas(tmp_path):
    docs = tmp_path / "docs"
    docs.mkdir()
    for number in range(6):
        text = f"---\ntitle: 'topic{number} {MARKUP}'\n---\n## {MARKUP}\n\ntopic{number} {MARKUP}\n"
        (docs / f"{number}.md").write_text(text)
    (docs / "broken.md").write_text(f"---\ntitle: '404 - Page Not Found {MARKUP}'\n---\ntext")
    lab = Lab(tmp_path / "lab")
    lab.pipeline = bm25()
    added = lab.add("docs", docs, version=MARKUP, language="en")
    queries = QuerySet(
        LabelledQuery(f"{n} {MARKUP}", f"topic{n} {MARKUP}", (Label(f"{n}.md"), Label(MARKUP)), (MARKUP,))
        for n in range(6)
    )
    other = by_window() >> bm25()
    report = lab.compare({MARKUP: bm25(), "other": other}, queries)
    results = {
        "add": added,
        "status": lab.status(),
        "audit": lab.audit(),
        "search": lab.search(queries[0].text),
        "queries": queries,
        "report": report,
        "diagnose": lab.diagnose(queries[0].text, "1.md"),
        "side by side": lab.side_by_side(queries[0], bm25(), other),
    }
    for name, result in results.items():
        tree = LexborHTMLParser(result._repr_html_())
        assert not tree.css("blink, [onclick]"), name
        assert "<blink onclick=x>" in tree.text(), name
        for inert in tree.css(".mathjax_ignore .mathjax_ignore"):
            inert.unwrap()
        for inert in tree.css(".mathjax_ignore"):
            inert.decompose()
        assert "$" not in tree.text(), name
    image = BytesIO()
    report.plot().savefig(image, format="svg")
    assert b"<blink" not in image.getvalue()
