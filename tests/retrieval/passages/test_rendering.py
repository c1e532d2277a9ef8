from hypothesis import given
from hypothesis import strategies as st
from selectolax.lexbor import LexborHTMLParser

from docmcp_lab import bm25
from docmcp_lab.retrieval.passages.rendering import render_passage

PAGE = """\
Fire the **kiln** with [`fire()`](https://example.com/fire):

```python
hooks[0](kiln) < 2
```

| Kiln | Cone |
|---|---|
| gas | 10 |

3. Cool the kiln.
"""
FRAGMENTS = [
    *("<script>x</script>", "<img src=x onerror=x>", "[a](javascript:x)", "![a](https://example.com/a.png)"),
    *("<https://example.com>", '```" onclick="x', "&lt;b&gt;", "| a |\n|:-:|\n", "[a]: https://example.com"),
    *("[a]", "\n", "\n\n", "  \n", "    ", "> ", "- ", "7. ", "# ", "`", "**", "~~", "---", "\\<", "text"),
]


def test_a_hit_shows_formatted_markdown(make_lab):
    tree = LexborHTMLParser(make_lab({"firing": PAGE}).search("kiln", pipeline=bm25())._repr_html_())
    assert tree.css_first("li p").text() == "Fire the kiln with fire():"
    assert tree.css_first("strong").text() == "kiln"
    assert tree.css_first("pre").text() == "hooks[0](kiln) < 2"
    assert [cell.text() for cell in tree.css("td")] == ["gas", "10"]
    assert tree.css_first("ol[start='3']").text() == "Cool the kiln."


def test_only_a_term_keeps_its_line_break():
    html = render_passage("- cone : int\n  How hot the\n  kiln gets.")
    assert "cone : int<br>How hot the\nkiln gets." in html


@given(st.lists(st.sampled_from(FRAGMENTS), max_size=20).map("".join))
def test_a_passage_loads_and_runs_nothing(markdown):
    tree = LexborHTMLParser(render_passage(markdown))
    assert not tree.css("script, img, a, b")
    assert {name for node in tree.css("*") for name in node.attributes} <= {"style", "start"}
