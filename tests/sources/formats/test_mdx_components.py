import pytest

from docmcp_lab.sources.formats.mdx import convert_mdx
from docmcp_lab.sources.limits import UnreadableFileError


@pytest.mark.parametrize(
    ("mdx", "expected"),
    [
        (
            '<CodeBlock language="js">\n{`import a from "b";\n\n\n<App on={\\`}\\`} />`}\n</CodeBlock>',
            '```js\nimport a from "b";\n\n\n<App on={`}`} />\n```',
        ),
        ('<pre><code className="language-sh">{"a\\n# b"}</code></pre>', "```sh\na\n# b\n```"),
        ('<Code lang="c" title="m.c" code={`if (a) {\n  <B>`} />', "**m.c**\n\n```c\nif (a) {\n  <B>\n```"),
        ("Pass <code>{'<T>'}</code> or {'{'}.", "Pass `<T>` or {."),
        ("```\n<Code code={`x`} />\n```", "```\n<Code code={`x`} />\n```"),
        (
            '<Param name="n" type="int" default={5} min={1} required deprecated={false}>Count.</Param>',
            "**n** (int, default: 5, min: 1, required) Count.",
        ),
        ("<Tabs items={['a', 'b']}>\n<Tab>x</Tab>\n<Tab>y</Tab>\n</Tabs>", "**a** x\n**b** y"),
        ('export const v = "4.2";\n\nUse {v} at /{id}.', "Use 4.2 at /{id}."),
        ('<Callout type="warning">Hot.</Callout>', "**Warning** Hot."),
        ('<TabItem label="pip" default>Run.</TabItem>', "**pip** Run."),
        ("<TypeTable type={{size: {type: 'int'}}} />", "```js\n{size: {type: 'int'}}\n```"),
    ],
)
def test_code_and_facts_in_components_are_kept(mdx, expected):
    assert convert_mdx(mdx) == f"{expected}\n"


def test_imported_partials_and_code_are_inlined():
    files = {
        "parts/_a.mdx": "---\ntitle: x\n---\nimport B from './b.md'\n\nInstall {props.tool}.\n\n<B />",
        "parts/b.md": "import A from './_a.mdx'\n\nRestart.\n\n<A />",
        "/src/demo.py": "print(1)\n",
    }
    mdx = (
        "import A from './parts/_a.mdx';\nimport Gone from './gone.mdx';\n"
        "import demo from '!!raw-loader!@site/docs/src/demo.py';\n\n"
        '<A tool="uv" />\n<Gone />\n<CodeBlock language="py">{demo}</CodeBlock>'
    )
    assert convert_mdx(mdx, include=files.get) == "Install uv.\n\nRestart.\n\n```py\nprint(1)\n```\n"


def test_partials_that_multiply_are_refused():
    def read_partial(path):
        return f"import P from './x{path}'\n\n<P /><P />" if len(path) < 30 else "Text"

    with pytest.raises(UnreadableFileError, match="includes over"):
        convert_mdx(read_partial("a.mdx"), include=read_partial)
