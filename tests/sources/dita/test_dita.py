import pytest

from docmcp_lab.core.errors import InputError, SourceError
from docmcp_lab.core.records import TocEntry
from docmcp_lab.core.text.markdown import parse_blocks
from docmcp_lab.sources.source import Source, make_source
from docmcp_lab.sources.sync import sync_set


def build_topic(title, body, name="t"):
    return f'<topic id="{name}"><title>{title}</title><body>{body}</body></topic>'


def build_project(body):
    return {"m.ditamap": '<map><topicref href="a.dita"/></map>', "a.dita": build_topic("A", body)}


PROJECT = {
    "book.ditamap": """<!DOCTYPE map PUBLIC "-//OASIS//DTD DITA Map//EN" "map.dtd">
        <map xml:lang="de-de"><title>Pump <keyword keyref="model"/></title>
          <mapref href="keys/keys.ditamap"/>
          <keydef keys="model"><topicmeta><keywords><keyword>P7</keyword></keywords></topicmeta></keydef>
          <topichead navtitle="Use"><topicref keyref="start"/><topicref href="gone.dita"/></topichead>
          <topicref href="t/stop.dita" audience="service"/>
        </map>""",
    "keys/keys.ditamap": """<map><keydef keys="lib" href="../lib.dita"/>
          <keydef keys="start" href="../t/start.dita"/>
          <keydef keys="model"><topicmeta><keywords><keyword>old</keyword></keywords></topicmeta></keydef>
        </map>""",
    "lib.dita": build_topic("Library", '<note id="n" type="warning">Hot <ph conref="#t/p"/>.</note>'
        '<p><ph id="p">oil</ph></p><ul><li id="a">A</li><li>B</li><li id="c">C</li><li>D</li></ul>'),
    "t/start.dita": """<!DOCTYPE task SYSTEM "task.dtd"><task id="s">
        <title>Start the <keyword keyref="model"/></title>
        <shortdesc>How to
          start.</shortdesc>
        <prolog><metadata><category>Use</category><keywords><keyword>boot</keyword></keywords></metadata></prolog>
        <taskbody><note conkeyref="lib/n"/><note conkeyref="lib/missing"/>
          <ul><li conref="../lib.dita#t/a" conrefend="../lib.dita#t/c"/></ul>
          <steps><step><cmd>Run <codeph>go</codeph>&nbsp;now, then <xref href="stop.dita"/>.</cmd>
            <info><codeblock outputclass="language-sh">go\n  --fast</codeblock></info></step></steps>
          <p audience="service">Open the case.</p></taskbody></task>""",
    "t/stop.dita": build_topic("Stop", "<p>Press it.</p>"),
    "user.ditaval": '<val><prop att="audience" val="service" action="exclude"/></val>',
    "README.md": "Not a topic",
}  # fmt: skip


@pytest.mark.parametrize("start", ["", "book.ditamap"])
def test_a_map_resolves_keys_and_reuse(write, read, store, start):
    pages = read(write(PROJECT) / start)
    page = pages["t/start.dita"]
    assert list(pages) == ["t/start.dita", "t/stop.dita"]
    assert page.markdown == (
        "# Start the P7\n\nHow to start.\n\n**Warning:** Hot oil.\n\n- A\n- B\n- C\n\n"
        "1. Run `go`\xa0now, then [Stop](stop.dita).\n\n"
        "   ```sh\n   go\n     --fast\n   ```\n\nOpen the case.\n"
    )
    assert (page.description, page.keywords, page.category, page.language) == (
        "How to start.",
        ("boot",),
        "Use",
        "de-DE",
    )
    assert store.list_sets()[0].about.title == "Pump P7"
    assert store.get_toc("docs")[0] == TocEntry("Use", "", (TocEntry("Start the P7", "t/start.dita"),))
    assert [problem.path for problem in store.get_problems("docs")] == ["gone.dita", "lib/missing"]


def test_a_ditaval_filters_topics_and_elements(write, read):
    pages = read(write(PROJECT), ditaval=write(PROJECT) / "user.ditaval")
    assert list(pages) == ["t/start.dita"]
    assert "Open the case" not in pages["t/start.dita"].markdown


def test_a_broken_reuse_source_keeps_the_stored_pages(write, sync, store):
    sync(write(PROJECT))
    report = sync(write({"lib.dita": "<topic"}))
    assert "lib.dita" in report.failed[0].reason
    assert "Hot oil" in store.get_page("docs/t/start.dita").markdown


def test_spanning_cells_stay_in_their_columns(write, read):
    table = """<table><tgroup><thead><row><entry>K</entry><entry>V</entry></row></thead><tbody>
        <row><entry morerows="1">a</entry><entry>1|2</entry></row>
        <row><entry>3</entry></row></tbody></tgroup></table>"""
    markdown = read(write(build_project(table)))["a.dita"].markdown
    assert markdown == "# A\n\n| K | V |\n| --- | --- |\n| a | 1\\|2 |\n| a | 3 |\n"


def test_topics_without_a_map_are_read(write, read):
    assert list(read(write({"a.dita": build_topic("A", ""), "b.dita": build_topic("B", "")}))) == [
        "a.dita",
        "b.dita",
    ]


def test_nothing_outside_the_source_is_read(write, read):
    write({"s.dita": build_topic("S", '<p id="p">Secret</p>'), "s.txt": "Secret"}, "outside")
    body = '<p conref="../outside/s.dita#t/p"/><codeblock><coderef href="../outside/s.txt"/></codeblock>'
    assert read(write(build_project(body)))["a.dita"].markdown == "# A\n"


def test_an_excluded_file_is_not_reused(write, read):
    body = '<p conref="private/s.dita#t/p"/><codeblock><coderef href="private/s.txt"/></codeblock>'
    files = {"private/s.dita": build_topic("S", '<p id="p">Secret</p>'), "private/s.txt": "Secret"}
    assert read(write(build_project(body) | files), exclude="private/")["a.dita"].markdown == "# A\n"


def test_reference_cycles_terminate(write, read):
    files = build_project('<p id="p">x<ph conref="#t/p"/><keyword keyref="k"/><xref href="a.dita"/></p>')
    files[
        "m.ditamap"
    ] = """<map><mapref href="m.ditamap"/><topicref href="a.dita"/><keydef keys="k" keyref="k">
        <topicmeta><keywords><keyword keyref="k"/></keywords></topicmeta></keydef></map>"""
    assert read(write(files))["a.dita"].markdown == "# A\n\nx[A](a.dita)\n"


DOUBLING = "".join(
    f'<p id="p{n}"><ph conref="#t/p{n + 1}"/><ph conref="#t/p{n + 1}"/></p>' for n in range(30)
)


@pytest.mark.parametrize(
    ("xml", "message"),
    [
        ('<!DOCTYPE topic [<!ENTITY e SYSTEM "m.ditamap">]>' + build_topic("A", "&e;"), "entities"),
        ('<!DOCTYPE topic [<!ENTITY a "aa"><!ENTITY e "&a;&a;">]>' + build_topic("A", "&e;"), "entities"),
        (build_topic("A", "<p>" * 150 + "</p>" * 150), "100 levels"),
        (build_topic("A", "<p>" * 50_000 + "</p>" * 50_000), "within the limits"),
        (build_topic("A", f'{DOUBLING}<p id="p30">{"x" * 5000}</p>'), "expand"),
    ],
    ids=["external entity", "nested entities", "deep", "very deep", "doubling conref"],
)
def test_xml_past_a_limit_is_refused(write, read, xml, message):
    with pytest.raises(SourceError, match=message):
        read(write({**build_project(""), "a.dita": xml}))


def test_the_xml_sample(shared, read, store):
    pages = read(shared / "samples/dita-xml")
    assert len(pages) == 4
    assert store.list_sets()[0].about.title == "Installing DITA Open Toolkit 4.4"
    build = pages["topics/using-dita-command.dita"]
    assert build.title == "First build with the dita command"
    assert "cd dita-ot-dir/docsrc/samples" in build.markdown
    assert "see Publishing with the `dita` command." in build.markdown
    assert "--input" not in build.markdown
    assert "DITA-OT 4.4 is designed to run on Java" in pages["topics/prerequisite-software.dita"].markdown


def build_published_set(directory, title):
    tabs = [
        "TabContainer",
        ["Nav", ["NavLink", {"eventKey": "1"}, "pip"], ["NavLink", {"eventKey": "2"}, "uv"]],
        ["TabPane", {"eventKey": "2"}, ["pre", ["code", {"className": "language-sh"}, "uv ", "add"]]],
    ]
    files = {
        "toc.json": {
            "title": "Set",
            "lang": "en",
            "toc": [["TocEntry", {"title": "All"}, ["TocEntry", {"href": "a.json"}]]],
        },
        "index.json": {"meta": {"title": title, "keywords": ["k"], "category": "Tools"}, "content": []},
        "a.json": {
            "meta": {"title": "A", "shortdesc": "One\n  two"},
            "content": [["Card", ["p", "x", "y"]], tabs],
        },
        "search-index.json": {"meta": {}},
    }
    return {f"{directory}/{name}": content for name, content in files.items()}


def test_a_published_set(write, read, store):
    pages = read(write(build_published_set("guide", "Guide")))
    assert list(pages) == ["a.json", "index.json"]
    assert pages["a.json"].markdown == "# A\n\nOne two\n\nxy\n\n**uv**\n\n```sh\nuv add\n```\n"
    about = store.list_sets()[0].about
    assert (about.title, about.keywords, about.category, about.language) == ("Guide", ("k",), "Tools", "en")
    assert store.get_toc("docs") == [
        TocEntry("All", "", (TocEntry("A", "a.json"),)),
        TocEntry("Guide", "index.json"),
    ]


def test_several_sets_in_a_directory_sync_one_by_one(write, store):
    directory = write(
        {**build_published_set("user guide", "U"), **build_published_set("api/v1", "V"), "chrome.json": {}}
    )
    assert [report.name for report in sync_set(store, "x", make_source(directory))] == [
        "x-api-v1",
        "x-user-guide",
    ]
    write(build_published_set("api/v1", "Changed"))
    (report,) = sync_set(store, "x-api-v1", Source.from_data(store.list_sets()[0].source, store.directory))
    assert (report.name, report.changed, len(store.list_sets())) == ("x-api-v1", ("index.json",), 2)


def test_a_set_in_a_directory_never_replaces_another(write, store):
    sync_set(store, "x-a", make_source(write({"mine.md": "Mine"}, "other")))
    with pytest.raises(InputError, match="already holds"):
        sync_set(
            store, "x", make_source(write({**build_published_set("a", "A"), **build_published_set("b", "B")}))
        )


def test_another_generators_toc_json_is_not_dita(write, read):
    assert list(read(write({"toc.json": {"items": []}, "a.md": "A"}))) == ["a.md"]


def test_the_published_sample(shared, read, store):
    (page,) = read(shared / "samples/dita-ast").values()
    kinds = [(block.kind, block.level) for block in parse_blocks(page.markdown)]
    assert (page.title, kinds.count(("heading", 2)), kinds.count(("fence", 0))) == ("Collapse", 3, 4)
    assert "**Specialization**\n\n```\n<p>\n  <button" in page.markdown
    assert "otherprops" in page.keywords
    assert len(store.get_problems("docs")) == 9
    assert store.get_toc("docs") == [TocEntry("Collapse", "collapse.json")]
