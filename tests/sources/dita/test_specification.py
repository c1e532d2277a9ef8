"""Behaviour that DITA 1.3 specifies."""

import pytest

from docmcp_lab.core.errors import SourceError

EXCLUDE_STAFF = '<val><prop att="audience" val="staff" action="exclude"/></val>'


def build_topic(body, title="T", attributes=""):
    return f'<topic id="t" {attributes}><title>{title}</title><body>{body}</body></topic>'


def define_key(name, text, attributes=""):
    return (
        f'<keydef keys="{name}" {attributes}><topicmeta><keywords><keyword>{text}</keyword></keywords>'
        "</topicmeta></keydef>"
    )


@pytest.fixture
def publish(write, read):
    """The body of each page of a map that holds `references`. `a.dita` and `b.dita` exist by default."""

    def publish_map(references, files=(), ditaval=None):
        defaults = {"a.dita": build_topic("<p>A</p>"), "b.dita": build_topic("<p>B</p>")}
        directory = write({**defaults, "m.ditamap": f"<map>{references}</map>", **dict(files)})
        options = {"ditaval": write({"f.ditaval": ditaval}, "filters") / "f.ditaval"} if ditaval else {}
        pages = read(directory, **options)
        return {path: page.markdown.removeprefix("# T\n\n").rstrip() for path, page in pages.items()}

    return publish_map


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("<p>H<sub>2</sub>O, <codeph>2<sup>8</sup></codeph></p>", "H~2~O, `2^8^`"),
        ("<p><line-through>5</line-through> 6 <state name='fan' value='on'/></p>", "~~5~~ 6 fan=on"),
        (
            '<steps><step importance="required"><cmd>Stop.</cmd></step><stepsection>Later:</stepsection>'
            "<step><cmd>Go.</cmd></step></steps>",
            "1. **Required:** Stop.\n\nLater:\n\n2. Go.",
        ),
        (
            '<hazardstatement type="danger"><messagepanel>Live.</messagepanel></hazardstatement>',
            "**Danger:** Live.",
        ),
        (
            "<syntaxdiagram><groupseq><kwd>cp</kwd><groupchoice><kwd>-a</kwd><kwd>-r</kwd></groupchoice>"
            "<groupseq><repsep>,</repsep><var>file</var></groupseq>"
            '<fragref importance="optional">mode</fragref>'
            "</groupseq><fragment><title>mode</title><groupcomp><oper>+</oper><var>x</var></groupcomp>"
            "</fragment></syntaxdiagram>",
            "```\ncp {-a | -r} file,... [<mode>]\nmode: +x\n```",
        ),
        (
            '<table><tgroup><colspec colname="a"/><colspec colname="b"/><colspec colname="d" colnum="4"/>'
            '<thead><row><entry namest="a" nameend="b">Size</entry><entry colname="d">Cost</entry></row>'
            "<row><entry>W</entry><entry>H</entry></row></thead>"
            '<tbody><row><entry colname="b">2</entry><entry colname="d">4</entry></row>'
            "</tbody></tgroup></table>",
            "| Size: W | Size: H |  | Cost |\n| --- | --- | --- | --- |\n|  | 2 |  | 4 |",
        ),
        (
            "<properties><prophead><proptypehd>T</proptypehd><propdeschd>D</propdeschd></prophead>"
            "<property><propdesc>d</propdesc></property></properties>",
            "| T | D |\n| --- | --- |\n|  | d |",
        ),
        (
            '<note id="n" type="tip">Hot.</note><note conref="#./n" type="danger"/>'
            '<note conref="#./n" type="-dita-use-conref-target"/>',
            "**Tip:** Hot.\n\n**Danger:** Hot.\n\n**Tip:** Hot.",
        ),
    ],
)
def test_elements_keep_their_meaning(publish, body, expected):
    assert publish('<topicref href="a.dita"/>', {"a.dita": build_topic(body)}) == {"a.dita": expected}


def test_glossary_keys_give_the_full_form_and_then_the_acronym(publish):
    files = {
        "a.dita": build_topic(f"<p>{'<abbreviated-form keyref="k"/>, ' * 2}<term keyref='k'/></p>"),
        "g.dita": '<glossentry id="g"><glossterm>solid-state drive</glossterm><glossBody><glossSurfaceForm>'
        "drive (SSD)</glossSurfaceForm><glossAlt><glossAcronym>SSD</glossAcronym></glossAlt></glossBody>"
        "</glossentry>",
    }
    pages = publish('<keydef keys="k" href="g.dita"/><topicref href="a.dita"/>', files)
    assert pages == {"a.dita": "drive (SSD), SSD, solid-state drive"}


@pytest.mark.parametrize(
    ("references", "submap"),
    [
        ('<topicref href="b.dita" audience="staff"/>', ""),
        ('<mapref href="s.ditamap"/>', '<map audience="staff"><topicref href="b.dita"/></map>'),
        (
            '<mapref href="s.ditamap"/>',
            '<map processing-role="resource-only"><topicref href="b.dita"/></map>',
        ),
        ('<mapref href="s.ditamap#x"/>', '<map><topicref id="x" href="b.dita" audience="staff"/></map>'),
        ('<mapref href="s.ditamap#x"/>', '<map audience="staff"><topicref id="x" href="b.dita"/></map>'),
        (
            '<mapref href="s.ditamap"/><topicref href="b.dita" audience="temp"/>',
            '<subjectScheme><subjectdef keys="staff"><subjectdef keys="temp"/></subjectdef></subjectScheme>',
        ),
    ],
)
@pytest.mark.parametrize("in_map", [False, True])
def test_exclusion_reaches_every_reference(publish, references, submap, in_map):
    files = {"s.ditamap": submap or "<map/>", "x.ditaval": EXCLUDE_STAFF}
    references += '<topicref href="a.dita"/>' + '<ditavalref href="x.ditaval"/>' * in_map
    assert publish(references, files, None if in_map else EXCLUDE_STAFF) == {"a.dita": "A"}


def test_a_filter_that_excludes_everything_gives_no_pages(publish):
    with pytest.raises(SourceError, match="no pages"):
        publish('<topicref href="a.dita" audience="staff"/>', ditaval=EXCLUDE_STAFF)


def test_a_filter_applies_among_many_markdown_files(publish):
    files = {f"{number}.md": "Text" for number in range(9)}
    references = '<topicref href="0.md"/><topicref href="1.md" audience="staff"/>'
    assert list(publish(references, files, EXCLUDE_STAFF)) == ["0.md"]


def test_a_default_exclusion_covers_specialised_attributes(publish):
    topic = build_topic('<p os="bsd">No</p><p outputclass="wide">Yes</p>', attributes='domains="a(props os)"')
    pages = publish('<topicref href="a.dita"/>', {"a.dita": topic}, '<val><prop action="exclude"/></val>')
    assert pages == {"a.dita": "Yes"}


def test_an_excluded_definition_does_not_win_its_key(publish):
    files = {
        "s.ditamap": f'<map audience="staff">{define_key("k", "internal")}</map>',
        "u.ditamap": f"<map>{define_key('k', 'public')}</map>",
        "a.dita": build_topic('<p><ph keyref="k"/></p>'),
    }
    references = '<mapref href="s.ditamap"/><mapref href="u.ditamap"/><topicref href="a.dita"/>'
    assert publish(references, files, EXCLUDE_STAFF) == {"a.dita": "public"}


def test_each_key_scope_has_its_own_values(publish):
    def build_scope(name, plug):
        keys = define_key("plug", plug) + define_key("brand", "overridden")
        return f'<topicgroup keyscope="{name}">{keys}<topicref href="a.dita"/></topicgroup>'

    files = {"a.dita": build_topic('<p><ph keyref="brand"/> <ph keyref="plug"/> <ph keyref="uk.plug"/></p>')}
    references = build_scope("us", "B") + build_scope("uk", "G") + define_key("brand", "Acme")
    assert publish(references, files) == {"a.dita": "Acme B G", "a.dita-2": "Acme G G"}


def test_pushed_content_replaces_and_surrounds_its_target(publish):
    pushes = (
        '<p conaction="pushreplace" conref="a.dita#t/x">New</p><p conaction="pushbefore">Before</p>'
        '<p conaction="mark" conref="a.dita#t/y"/><p conaction="pushafter">After</p>'
    )
    files = {"a.dita": build_topic('<p id="x">Old</p><p id="y">Y</p>'), "b.dita": build_topic(pushes)}
    pages = publish(
        '<topicref href="a.dita"/><topicref href="b.dita" processing-role="resource-only"/>', files
    )
    assert pages["a.dita"].split() == ["New", "Before", "Y", "After"]


def test_a_same_topic_reference_resolves_in_the_enclosing_topic(publish):
    inner = '<topic id="u"><title>U</title><body><p id="v">inner</p><p conref="#./v"/></body></topic>'
    topic = build_topic('<p id="v">outer</p>').replace("</topic>", f"{inner}</topic>")
    assert publish('<topicref href="a.dita"/>', {"a.dita": topic})["a.dita"].endswith("inner\n\ninner")


@pytest.mark.parametrize(
    "reference",
    ['<topicref conref="s.ditamap#x"/>', '<mapref href="s.ditamap#x"/>', '<mapref keyref="part"/>'],
)
def test_a_reused_branch_has_its_top_topic_and_children(publish, reference):
    submap = '<map><topicref id="x" href="a.dita"><topicref href="b.dita"/></topicref></map>'
    key = '<keydef keys="part" href="s.ditamap" format="ditamap"/>'
    assert list(publish(key + reference, {"s.ditamap": submap})) == ["a.dita", "b.dita"]


def test_markdown_and_html_topics_are_pages(publish):
    files = {
        "c.markdown": "# T\n\nC",
        "d.html": '<article><h1>T</h1><p><span data-keyref="k"></span></p><p data-props="x">No</p></article>',
    }
    references = '<topicref href="c.markdown"/><topicref href="d.html" format="hdita"/>' + define_key(
        "k", "D"
    )
    ditaval = '<val><prop att="props" val="x" action="exclude"/></val>'
    assert publish(references, files, ditaval) == {"c.markdown": "C", "d.html": "D"}
