import shutil
from contextlib import contextmanager
from pathlib import Path

import pytest
from anyio.from_thread import start_blocking_portal
from hypothesis import given
from hypothesis import strategies as st
from mcp import Client
from mcp.client import advertise
from mcp.server.apps import APP_MIME_TYPE, EXTENSION_ID
from mcp.server.mcpserver import MCPServer
from playwright.sync_api import expect, sync_playwright
from selectolax.lexbor import LexborHTMLParser

from docmcp_lab.core.records import Page, SetMetadata, TocEntry
from docmcp_lab.core.storage.store import Store
from docmcp_lab.serving.topic_view.render import render_markdown
from docmcp_lab.serving.topic_view.tool import create_topic_view
from docmcp_lab.serving.topic_view.topic import MAX_CHARACTERS, build_topic
from docmcp_lab.sources.formats.mdx import convert_mdx
from docmcp_lab.sources.formats.rst.parser import convert_rst
from docmcp_lab.sources.html.document import HtmlDocument
from docmcp_lab.sources.html.extract import extract_page, learn_template

GUIDE = """\
# Install

See [the limits](../limits.md#hard) and [the site](https://example.org/x).

> **Warning**
>
> Stop the workers first.

## Client {#client}

**Python**

```python
def connect(): return "queue"
```

**Shell**

```bash
echo connect
```

<details>
<summary>Why a client?</summary>

Because of *retries*.

</details>
"""
HOSTILE = """\
<script>parent.opened.push('script'); document.title = 'owned'</script>

<img src="/beacon" onerror="document.title = 'owned'"> ![pixel](/pixel.png) List<String>

<style>body { display: none }</style><iframe src="/frame"></iframe><form id="page"><input></form>

[click](javascript:document.title='owned') <a href="javascript:document.title='owned'">here</a>
<div id="status" class="tabs" style="position:fixed" onclick="document.title = 'owned'">layer</div>

=== "<img src=x onerror=document.title='owned'>"
    panel
"""
HOSTILE_TITLE = "<img src=x onerror=\"document.title='owned'\">"


def render_tree(markdown):
    return LexborHTMLParser(render_markdown(markdown, lambda href: {"href": href}))


def get_tabs(markdown):
    return {
        panel.attrs["data-tab"]: "".join(panel.text().split())
        for panel in render_tree(markdown).css("[data-tab]")
    }


def convert_html(body):
    document = HtmlDocument(path="p", url="", html=f"<main><h1>T</h1>{body}<p>after</p></main>")
    return extract_page(document, learn_template([])).markdown


@pytest.mark.parametrize(
    "markdown",
    [
        '=== "A"\n\n    ```py\n    one\n    ```\n\n=== "B"\n    two\n\nafter',
        "::::{tab-set}\n:::{tab-item} A\n:sync: a\none\n:::\n:::{tab-item} B\ntwo\n:::\n::::\nafter",
        "::: code-group\n```js [A]\none\n```\n```ts [B]\ntwo\n```\n:::\nafter",
        '<Tabs>\n  <TabItem label="A">\n    one\n  </TabItem>\n  <Tab title="B">two</Tab>\n</Tabs>\nafter',
        "1. Do\n\n   **A**\n\n   ```\n   one\n   ```\n\n   **B**\n\n   ```\n   two\n   ```\n\n   after",
        convert_mdx("<CodeGroup>\n```py A\none\n```\n```sh B\ntwo\n```\n</CodeGroup>\nafter"),
        convert_mdx('<Tab title="A">\n```\none\n```\n</Tab>\n<Tab title="B">\n```\ntwo\n```\n</Tab>\nafter'),
        convert_html(
            '<div role="tablist"><b role="tab">A</b><b role="tab">B</b></div>'
            '<div role="tabpanel"><pre>one</pre></div><div role="tabpanel"><pre>two</pre></div>'
        ),
    ],
)
def test_tab_syntaxes(markdown):
    assert get_tabs(markdown) == {"A": "one", "B": "two"}
    assert "after" in render_tree(markdown).text()


@pytest.mark.parametrize(
    "markdown",
    [
        "**Job**\n\nA unit of work.\n\n**Queue**\n\nA list of jobs.",
        "**Step 1**\n\n```\none\n```\n\n**Step 2**\n\n```\ntwo\n```",
        "**Run this:**\n\n```\none\n```\n\n**Then this:**\n\n```\ntwo\n```",
        '````md\n=== "A"\n    one\n````',
    ],
)
def test_other_labels_hide_nothing(markdown):
    assert get_tabs(markdown) == {}


@pytest.mark.parametrize(
    "markdown",
    [
        "> [!WARNING]\n> hot\n\nafter",
        "**Warning:** hot\n\nafter",
        "> **Warning:** hot\n\nafter",
        "!!! warning\n    hot\n\nafter",
        ":::caution[Warning]\nhot\n:::\nafter",
        "```{warning}\nhot\n```\nafter",
        convert_mdx("<Warning>\n  hot\n</Warning>\n\nafter"),
        convert_html('<div class="admonition warning"><p>hot</p></div>'),
    ],
)
def test_warning_syntaxes(markdown):
    (box,) = render_tree(markdown).css(".callout.warning")
    assert "".join(box.text().split()).replace(":", "") == "Warninghot"


@pytest.mark.parametrize(
    "markdown",
    [
        '??? note "Why"\n    inside\n\nafter',
        ":::{dropdown} Why\ninside\n:::\nafter",
        '<Accordion title="Why">\ninside\n</Accordion>\nafter',
        "<details>\n<summary>Why</summary>\n\ninside\n\n</details>\n\nafter",
    ],
)
def test_collapsible_syntaxes(markdown):
    assert "".join(render_tree(markdown).css_first("details").text().split()) == "Whyinside"


@pytest.mark.parametrize(
    "markdown",
    [
        convert_rst(".. danger:: Hot oven\n\n   one\n\n   two::\n\n      code\n\nafter"),
        convert_rst(".. admonition:: Hot oven\n   :class: danger\n\n   one\n\n   two\n\nafter"),
        convert_html(
            '<div class="admonition danger"><p class="title">Hot oven</p><p>one</p><p>two</p></div>'
        ),
        convert_mdx('<Danger title="Hot oven">\none two\n</Danger>\n\nafter'),
        "```{admonition} Hot oven\n:class: dropdown danger\none\n\ntwo\n```\nafter",
        '<Callout type="danger" title="Hot oven">\none\n\ntwo\n</Callout>\nafter',
    ],
)
def test_titled_danger_keeps_its_kind_and_all_its_blocks(markdown):
    (box,) = render_tree(markdown).css(".callout.danger")
    assert all(word in box.text() for word in ("Hot oven", "one", "two")) and "after" not in box.text()


def test_footnotes_and_task_lists():
    page = render_tree("Cap[^limit], not [^a-z].\n\n- [x] Install\n- [ ] Run\n\n[^limit]: Ten *jobs*.\n")
    footnote = page.css_first(".footnote")
    assert page.css_first("sup a").attrs["data-to"] == footnote.attrs["data-anchor"]
    assert (page.css_first("p").text(), footnote.text()) == ("Cap1, not [^a-z].", "1Ten jobs.")
    assert [(item.attrs["class"], item.text()) for item in page.css("li")] == [
        ("task done", "Install"),
        ("task", "Run"),
    ]


def test_a_myst_target_is_an_anchor_and_not_text():
    page = render_tree("(set-up)=\n# Install")
    assert page.css_first("span").attrs["data-anchor"] == "set-up" and page.text() == "Install"


PIECES = [
    *HOSTILE.split(),
    *GUIDE.splitlines(),
    "\n",
    "\n\n",
    "    ",
    "> ",
    "- ",
    ":::tip\n",
    "<Tab>\n",
    "|-|\n",
    "[^a]",
    "[^a]: ",
    "[ ] ",
]


@given(st.lists(st.sampled_from(PIECES), max_size=40))
def test_any_mixture_renders_to_inert_markup(pieces):
    for node in render_tree("".join(pieces)).css("body *"):
        assert node.tag not in ("script", "style", "img", "iframe", "form", "input")
        assert not any(name.startswith(("on", "style", "id", "src")) for name in node.attributes)
        assert not node.attrs.sget("href").startswith("javascript")


def test_deep_boxes_keep_their_text():
    assert "core" in render_tree(":::note\n" * 2000 + "core").text()


def create_store(directory, pages, toc):
    store = Store(directory)
    with store.begin_write():
        for page in pages:
            store.put_page("q", page)
        store.put_set("q", about=SetMetadata(title="Queue manual"), source={}, toc=toc)
    return store


def test_a_huge_page_and_contents_are_truncated_around_the_page(tmp_path):
    toc = [TocEntry(f"Part {a}", "", tuple(TocEntry("P", f"{a}/{b}") for b in range(900))) for a in range(3)]
    store = create_store(tmp_path, [Page("1/700", "P", "x" * (MAX_CHARACTERS + 1))], toc)
    data = build_topic(store, store.get_page("q/1/700"))
    first, current, _ = data["contents"]
    assert data["truncated"] and first["id"] == "q/0/0" and not first["children"]
    assert len(current["children"]) == 100 and "q/1/700" in [entry["id"] for entry in current["children"]]


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    pages = [
        Page("guide/install.md", "Install", GUIDE),
        Page("limits.md", "Limits", "# Limits\n\n" + "Text.\n\n" * 80 + "## Hard\n\nTen jobs."),
        Page("hostile.md", HOSTILE_TITLE, HOSTILE, url="javascript:document.title='owned'"),
    ]
    entries = [TocEntry(page.title, page.path) for page in pages]
    return create_store(
        tmp_path_factory.mktemp("view"), pages, [TocEntry("Guide", "", (entries[0],)), *entries[1:]]
    )


@contextmanager
def connect_client(store, *, default_theme="auto", with_apps=True):
    apps = create_topic_view(store, default_theme)
    extensions = [advertise(EXTENSION_ID, {"mimeTypes": [APP_MIME_TYPE]})] * with_apps
    client = Client(MCPServer("docs", extensions=[apps]), extensions=extensions)
    with start_blocking_portal() as portal, portal.wrap_async_context_manager(client):
        yield lambda method, *arguments: portal.call(getattr(client, method), *arguments)


def test_a_client_without_apps_gets_markdown(store):
    with connect_client(store, with_apps=False) as call_client:
        result = call_client("call_tool", "render_topic_ui", {"path": "guide/install"})
    assert GUIDE in result.content[0].text and result.structured_content is None
    assert "docmcp/topic" not in (result.meta or {})


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("no chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def show(browser, store):
    @contextmanager
    def open_view(arguments, *, default_theme="auto", drops_meta=False):
        with connect_client(store, default_theme=default_theme) as call_client, browser.new_page() as host:

            def call_tool(name, arguments):
                return call_client("call_tool", name, arguments).model_dump(by_alias=True, exclude_none=True)

            (tool,) = call_client("list_tools").tools
            (view,) = call_client("read_resource", tool.meta["ui"]["resourceUri"]).contents
            assert view.mime_type == APP_MIME_TYPE
            errors = []
            host.expose_function("callTool", call_tool)
            host.goto(Path(__file__).with_name("topic_host.html").as_uri())
            host.on("request", errors.append)
            host.on("pageerror", errors.append)
            # The view's content security policy reports here whatever it blocks.
            host.on("console", lambda message: errors.append(message.text))
            result = call_tool(tool.name, arguments) | ({"_meta": {}} if drops_meta else {})
            host.evaluate(
                "startHost", {"html": view.text, "input": arguments, "result": result, "theme": "dark"}
            )
            yield host, host.frame_locator("iframe")
            assert errors == []

    return open_view


def test_tabs_collapsibles_links_and_contents_work(show):
    with show({"path": "guide/install.md"}) as (host, view):
        expect(view.locator("pre .k").first).to_have_css("color", "rgb(255, 143, 143)")
        expect(view.get_by_text("echo connect")).to_be_hidden()
        view.get_by_role("tab", name="Shell").click()
        expect(view.get_by_text("echo connect")).to_be_visible()
        view.get_by_role("tab", name="Shell").press("ArrowRight")
        expect(view.get_by_text("def connect")).to_be_visible()
        expect(view.get_by_text("Because of")).to_be_hidden()
        view.get_by_text("Why a client?").click()
        expect(view.get_by_text("Because of")).to_be_visible()
        view.get_by_role("heading", name="Client", exact=True).click()
        expect(view.get_by_role("tablist")).to_be_hidden()
        view.get_by_role("navigation").get_by_text("Client").click()
        expect(view.get_by_role("tablist")).to_be_visible()

        view.get_by_text("the site").click()
        host.wait_for_function("opened[0] === 'https://example.org/x'")
        view.get_by_text("the limits").click()
        expect(view.get_by_text("Ten jobs.")).to_be_in_viewport()
        expect(view.locator("[aria-current]")).to_have_text("Limits")
        view.get_by_text("Back").click()
        expect(view.locator("h1")).to_have_text("Install")


@pytest.mark.parametrize(
    ("default", "arguments", "background"),
    [("auto", {}, "22, 24, 29"), ("light", {}, "255, 255, 255"), ("light", {"theme": "dark"}, "22, 24, 29")],
)
def test_the_theme_is_the_calls_or_the_owners_or_the_hosts(show, default, arguments, background):
    with show({"path": "limits.md", **arguments}, default_theme=default, drops_meta=True) as (_, view):
        expect(view.locator("h1")).to_have_text("Limits")
        expect(view.locator("body")).to_have_css("background-color", f"rgb({background})")


def test_hostile_markup_stays_text(show):
    with show({"path": "hostile.md"}) as (host, view):
        expect(view.locator("h1")).to_have_text(HOSTILE_TITLE)
        expect(view.locator("[aria-current]")).to_have_text(HOSTILE_TITLE)
        for text in ("<script>parent.opened", "<style>body", "List<String>", "<img src=x onerror=document"):
            expect(view.locator("main")).to_contain_text(text)
        for text in ("[click]", "here", "layer"):
            view.get_by_text(text).click()
        expect(view.get_by_text("Open original")).to_be_hidden()
        assert view.locator("img, iframe, form, main [style], main [id], main a[href]").count() == 0
        assert host.frames[1].title() == "Documentation" and host.evaluate("opened") == []


@pytest.mark.parametrize("written", ["{#install}", "{: #install }", "{/* #install */}"])
def test_a_heading_has_the_anchor_that_search_links_to(written):
    assert render_markdown(f"## Setup {written}\n", dict) == '<h2 data-anchor="install">Setup </h2>'
