import json
from textwrap import dedent

import pytest

from docmcp_lab.core.text.markdown import parse_blocks, parse_headings
from docmcp_lab.sources.formats.front_matter import build_markdown_page
from docmcp_lab.sources.formats.mdx import convert_mdx
from docmcp_lab.sources.formats.notebook import convert_notebook
from docmcp_lab.sources.formats.rst import convert_rst
from docmcp_lab.sources.html.extract import convert_html_fragment

TABLE = "| A | B |\n| --- | --- |\n| `x` | one two |"


@pytest.mark.parametrize(
    ("rst", "markdown"),
    [
        (
            ":orphan:\n\n===\nTop\n===\n\nC#\n--\n\nSub\n~~~\n\n----\n\nNext\n----",
            "# Top\n\n## C#\n\n### Sub\n\n## Next",
        ),
        (
            "Run::\n\n    # comment\n      x\n\nDone ::\n\n  y",
            "Run:\n\n```\n# comment\n  x\n```\n\nDone\n\n```\ny\n```",
        ),
        (".. code-block:: py\n   :linenos:\n\n   a = ``1``\n\n   :b:", "```py\na = ``1``\n\n:b:\n```"),
        (">>> f(\n...   1)\n  2", "```pycon\n>>> f(\n...   1)\n  2\n```"),
        (
            "``a_`` :py:meth:`~m.C.f` :ref:`the guide <g>` :doc:`x` :pep:`8`",
            "`a_` `m.C.f` the guide [x](x.rst) PEP 8",
        ),
        (
            "`A <http://a>`__ `b c`_ d_ e_\n\n.. _b c: http://b\n.. _d: http://d",
            "[A](http://a) [b c](http://b) [d](http://d) e_",
        ),
        (
            ".. |v| replace:: *4*\n\nIt is |v|, not |x|.\n\n.. a comment\n   in two lines",
            "It is *4*, not |x|.",
        ),
        ("* a\n  b\n* c::\n\n    d\n\n#. e", "- a\n  b\n- c:\n\n  ```\n  d\n  ```\n\n1. e"),
        (
            "n : int\n    Rows.\n\n:param x: The\n   value.",
            "- n : int\n  Rows.\n- **param x:** The\n  value.",
        ),
        (
            ".. note:: Mind\n   this.\n\n.. deprecated:: 2.0 Gone.",
            "**Note:** Mind\nthis.\n\n*Deprecated since version 2.0.* Gone.",
        ),
        (".. tab-set::\n\n  .. tab-item:: pip\n    :sync: p\n\n    Use pip.", "**pip**\n\nUse pip."),
        (".. raw:: html\n\n   <b>x</b>\n\n.. image:: a.png\n   :width: 1\n\nText", "Text"),
        (
            ".. image:: https://ci.example/badge.svg\n   :alt: Build\n\n.. image:: a.png\n   :alt: Kiln",
            "Kiln",
        ),
        (".. currentmodule:: m\n\n.. autosummary::\n   :toctree: d\n\n   ~C.f\n   m.g", "- `m.C.f`\n- `m.g`"),
        (
            ".. autoclass:: m.C\n   :members:\n\n.. py:function:: f(x)\n\n   Does it.",
            "`m.C`\n\n`f(x)`\n\nDoes it.",
        ),
        (".. click:: m:start\n   :prog: m start", "`m start`\n\n`m:start`"),
        (
            "+-------+-----+\n| A     | B   |\n+=======+=====+\n"
            "| ``x`` | one |\n|       | two |\n+-------+-----+",
            TABLE,
        ),
        ("=====  ===\nA      B\n=====  ===\n``x``  one\n       two\n=====  ===", TABLE),
        (".. list-table::\n\n   * - A\n     - B\n   * - ``x``\n     - one\n       two", TABLE),
        ('.. csv-table::\n   :header: "A", "B"\n\n   ``x``, "one\n   two"', TABLE),
        ("====  ===\n名前  B\n====  ===\nx     y\n====  ===", "| 名前 | B |\n| --- | --- |\n| x | y |"),
    ],
)
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_rst(rst, markdown, newline):
    assert convert_rst(rst.replace("\n", newline)) == f"{markdown}\n"


def test_mdx_keeps_prose_code_and_labels():
    mdx = """\
        ---
        title: Install
        ---
        import Tabs from '@theme/Tabs';
        import {
          Note,
        } from "~/components";
        export const meta = {
          a: 1,
        };

        {/* hidden */}
        import the data first, with `<Tabs>` or a List<String>.

        <Tabs items={[{a: "}"}].map(x => x)}>
          <TabItem value="p" label="pip">
            Run:

            ```js
            import x from "y";
              <App />
            ```
          </TabItem>
        </Tabs>

        <ParamField path="limit" type="int">At most.</ParamField>
        <Image src="a.png" />
        """
    markdown = """\
        ---
        title: Install
        ---

        import the data first, with `<Tabs>` or a List<String>.

        **pip**

        Run:

        ```js
        import x from "y";
          <App />
        ```

        **limit** (int) At most.
        """
    assert convert_mdx(dedent(mdx)) == dedent(markdown)


@pytest.mark.parametrize(
    ("mdx", "markdown"),
    [
        ("You can\nexport variables, or\nexport default settings.", None),
        (
            "export const a = 1\nexport default function Page() {\n  return 1\n}\nexport default A\n\nText",
            "Text",
        ),
        ("<details><summary>More</summary>text</details>", "More text"),
        ("<Row><Cell>one</Cell><Cell>two</Cell></Row>, <Term>API</Term>s", "one two, APIs"),
    ],
)
def test_mdx_neither_drops_nor_joins_words(mdx, markdown):
    assert convert_mdx(mdx) == f"{markdown or mdx}\n"


def test_an_anchor_in_an_mdx_comment_is_kept():
    (heading,) = parse_headings(convert_mdx("## Set up {/* #setup */}\n"))
    assert (heading.title, heading.anchor) == ("Set up", "setup")


@pytest.mark.parametrize(
    "front",
    [
        "+++\n# A comment\ntitle = 'Install'\ntags = ['setup']\n+++\n",
        "---\n# A comment\n\ntitle: Install\ntags: [setup]\n---\n",
        "---\n\ntitle: Install\ntags: setup\n---\n",
    ],
)
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_front_matter_as_site_generators_write_it(front, newline):
    page = build_markdown_page("guide/_index.md", f"{front}Text\n".replace("\n", newline))
    assert (page.title, page.keywords) == ("Install", ("setup",))
    assert [block.kind for block in parse_blocks(page.markdown)] == ["front_matter", "text"]


@pytest.mark.parametrize(
    ("markdown", "title"),
    [
        ("# The `<img>` element", "The <img> element"),
        ('# useData <Badge type="tip" text="new" />', "useData"),
        ("---\n\n# Between rules\n\nSome text: more\n\n---\n", "Between rules"),
        ("+++\nnot TOML\n+++\nText", "guide"),
    ],
)
def test_titles(markdown, title):
    assert build_markdown_page("guide/_index.md", markdown).title == title


def test_notebooks_keep_prose_code_and_short_text_outputs():
    outputs = [
        {"output_type": "stream", "name": "stdout", "text": ["\x1b[1m10%\r100%\n", "QUJD" * 100]},
        {"output_type": "stream", "name": "stderr", "text": "a warning"},
        {"output_type": "display_data", "data": {"image/png": "QUJD" * 100, "text/plain": "<Figure>"}},
    ]
    cells = [
        {"cell_type": "markdown", "source": ["# Plot\n", "![a](data:image/png;base64,QUJD)"]},
        {"cell_type": "code", "source": "plot(x)", "outputs": outputs},
        {"cell_type": "code", "source": ""},
    ]
    notebook = {"cells": cells, "metadata": {"kernelspec": {"language": "julia"}}}
    expected = "# Plot\n![a]()\n\n```julia\nplot(x)\n```\n\n```text\n100%\n```\n"
    assert convert_notebook(json.dumps(notebook)) == expected


def test_long_outputs_are_truncated():
    cell = {"cell_type": "code", "source": "x", "outputs": [{"text": "row\n" * 500}]}
    assert convert_notebook(json.dumps({"cells": [cell]})).count("row") == 20


def test_raw_cells_and_rich_outputs_are_kept():
    bundles = [
        {"text/markdown": ["**3** jobs"], "text/plain": "<IPython.core.display.Markdown object>"},
        {"text/plain": "<Status.OK: 1>"},
        {"text/plain": "<pool.Pool at 0x7f>"},
        {"text/html": "<style>a{}</style><p>Ready</p>", "text/plain": "<IPython.core.display.HTML object>"},
    ]
    cells = [
        {"cell_type": "raw", "source": "---\ntitle: Jobs\n---"},
        {"cell_type": "raw", "source": "Use ``run``.", "metadata": {"raw_mimetype": "text/restructuredtext"}},
        {"cell_type": "code", "source": "", "outputs": [{"data": bundle} for bundle in bundles]},
    ]
    page = build_markdown_page(
        "a.ipynb", convert_notebook(json.dumps({"cells": cells}), convert_html_fragment)
    )
    assert page.title == "Jobs"
    assert page.markdown.endswith("Use `run`.\n\n**3** jobs\n\n```text\n<Status.OK: 1>\n```\n\nReady\n")
