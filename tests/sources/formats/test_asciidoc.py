import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from docmcp_lab.sources.formats.asciidoc import convert_asciidoc
from docmcp_lab.sources.limits import UnreadableFileError

TABLE = "| A | B |\n| --- | --- |\n| `x` | one two |"


def convert(text, files=(), path="page.adoc"):
    return convert_asciidoc(text, path=path, include=dict(files).get).markdown.removesuffix("\n")


@pytest.mark.parametrize(
    ("asciidoc", "expected"),
    [
        ("= Top\n\n[[cfg]]\n== Set up ==\n\nUsage\n~~~~~\n", "# Top\n\n## Set up {#cfg}\n\n### Usage"),
        (
            "*a* _b_ `c_d_ *.c` **e**f snake_case_ 2^8^ \\*g*",
            "**a** *b* `c_d_ *.c` **e**f snake_case_ 2^8^ *g*",
        ),
        (":v: 2\n\n{v} `+{v}+` \\{v} {none} C{pp} [.line-through]#9#", "2 `{v}` {v} {none} C++ ~~9~~"),
        (
            "https://a.example/x_y_[A^] xref:b.adoc#c[B] <<_next_step>>\n\n== Next step",
            "[A](https://a.example/x_y_) [B](b.adoc#c) [Next step](#next-step)\n\n## Next step",
        ),
        ("kbd:[F1] menu:File[Save]footnote:[Twice.]", "`F1` **File > Save** (Twice.)"),
        (".Build\n[source,sh]\n----\n# {v} *x*\n:a: b\n----", "**Build**\n\n```sh\n# {v} *x*\n:a: b\n```"),
        (":v: 2\n\n[subs=+attributes]\n....\nv{v}\n....\n\n  literal", "```\nv2\n```\n\n```\nliteral\n```"),
        (
            "// no\n////\nno\n////\nTIP: One.\n\n[WARNING]\n====\nTwo.\n====",
            "**Tip:** One.\n\n**Warning:** Two.",
        ),
        (
            "[start=4]\n. a\n+\n----\nx\n----\n.. b\n\n. c\n* d\n\nEnd",
            "4. a\n\n   ```\n   x\n   ```\n   - a. b\n5. c\n   - d\n\nEnd",
        ),
        ("-q::\n--quiet::\n\tSay\n\tless.\n+\nMore.", "- **-q**\n- **--quiet**\n  Say\n  less.\n\n  More."),
        ("|===\n|A |B\n\n|`x`\n|one\ntwo\n|===", TABLE),
        ('[%header,cols="m,1"]\n,===\nA,B\nx,"one two"\n,===', TABLE),
        (
            "[cols=3*,options=header]\n|===\n|K|L|M\n.2+|a 2+|b\\|c\n|d |e\n|===",
            "| K | L | M |\n| --- | --- | --- |\n| a | b\\|c | b\\|c |\n| a | d | e |",
        ),
        (
            "|===\n|Tool |Use\n\n|make a|\n----\nmake\n----\n|===",
            "**Tool**\n\nmake\n\n**Use**\n\n```\nmake\n```",
        ),
    ],
)
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_markup(asciidoc, expected, newline):
    assert convert(asciidoc.replace("\n", newline)) == expected


@pytest.mark.parametrize(
    ("directive", "is_included"),
    [
        ("ifdef::pro[]", True),
        ("ifdef::old[]", False),
        ("ifdef::old,pro[]", True),
        ("ifdef::old+pro[]", False),
        ("ifndef::old[]", True),
        ("ifndef::old,pro[]", False),
        ("ifeval::[{level} > 9]", True),
        ('ifeval::["{level}" == "9"]', False),
        ("ifeval::[{old} > 1]", False),
    ],
)
def test_conditionals(directive, is_included):
    header = ":pro:\n:old:\n:old!:\n:level: 10\n\n"
    body = "\nifdef::pro[]\nInside\nendif::[]\nifdef::pro[Inline]\nendif::[]\nAfter"
    assert convert(header + directive + body) == ("Inside\nInline\nAfter" if is_included else "After")


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("tag=outer", "b\n  c"),
        ("tags=outer;!inner", "b"),
        ("tags=**;!outer", "a\nd"),
        ("tag=inner,indent=0", "c"),
        ("lines=1;8..-1", "a\nd"),
    ],
)
def test_an_include_selects_regions(options, expected):
    code = "a\n// tag::outer[]\nb\n// tag::inner[]\n  c\n// end::inner[]\n// end::outer[]\nd\n"
    assert convert(f"----\ninclude::a.c[{options}]\n----", {"/a.c": code}) == f"```\n{expected}\n```"


def test_includes_nest_share_attributes_and_shift_levels():
    files = {
        "/m/ROOT/partials/setup.adoc": ":tool: uv\n= Set up\n\ninclude::steps/{tool}.adoc[]\n",
        "/m/ROOT/partials/steps/uv.adoc": "Run it.\n",
    }
    text = "= Top\n\ninclude::partial$setup.adoc[leveloffset=+1]\n\n== After {tool}"
    assert convert(text, files, "m/ROOT/pages/a.adoc") == "# Top\n\n## Set up\n\nRun it.\n\n## After uv"


def test_includes_stay_inside_the_source_and_its_patterns(write, read, store):
    outside = write({"secret.adoc": "Secret"}, "outside") / "secret.adoc"
    targets = ["../outside/secret.adoc", outside.as_posix(), "private/key.txt", "public.inc"]
    page = "= A\n:description: About A\n\n" + "".join(f"include::{target}[]\n\n" for target in targets)
    pages = read(
        write({"a.adoc": page, "private/key.txt": "Secret", "public.inc": "Public"}), exclude="private/"
    )
    assert (pages["a.adoc"].title, pages["a.adoc"].description) == ("A", "About A")
    assert "Secret" not in pages["a.adoc"].markdown
    assert "Public" in pages["a.adoc"].markdown
    assert sum("includes it" in problem.reason for problem in store.get_problems("docs")) == 3


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("include::page.adoc[]", "100 levels"),
        (":a: " + "x" * 100 + "\n:a: {a}{a}{a}{a}" * 20, "attributes expand"),
        ("".join(f"{'=' * width}\n\n" for width in range(4, 200)), "100 levels"),
    ],
    ids=["include cycle", "doubling attribute", "deep blocks"],
)
def test_input_past_a_limit_is_refused(text, message):
    with pytest.raises(UnreadableFileError, match=message):
        convert(text, {"/page.adoc": text})


FRAGMENTS = [
    *"\n\n\n a*_`+|#[]{}.",
    "::",
    "----",
    "|===",
    "= ",
    "* ",
    ". ",
    "<<",
    ">>",
    "2+",
    "a|",
    "--",
    ":a: ",
]


@given(st.lists(st.sampled_from(FRAGMENTS), max_size=60).map("".join))
def test_any_text_converts_and_keeps_the_code_before_it(text):
    code = text.replace("-", "")
    markdown = convert(f"------\nstart{code}end\n------\n{text}")
    expected = "\n".join(line.rstrip() for line in f"start{code}end".split("\n"))
    assert MarkdownIt().parse(markdown)[0].content == f"{expected}\n"
