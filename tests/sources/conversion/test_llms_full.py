import pytest
from hypothesis import given
from hypothesis import strategies as st

from docmcp_lab.core.errors import SourceError
from docmcp_lab.sources.conversion.llms_full import is_llms_full, split_llms_full

DIALECTS = {
    "tags": "<page>\n---\ntitle: {title}\nsource_url:\n  html: {url}\n---\n\n{body}\n</page>\n\n",
    "url line": "# {title}\n\nURL: {url}\n\n{body}\n\n---\n\n",
    "source line": "# {title}\nSource: {url}\n\n{body}\n\n\n",
    "front matter": "---\nurl: {url}\n---\n\n# {title}\n\n{body}\n\n---\n\n",
    "linked heading": "---\n\n# [{title}]({url})\n\n# {title}\n\n{body}\n\n",
    "bare heading": "# {title}\n\n{body}\n\n",
}
PARAGRAPHS = ["Text.", "## Part", "---\n\n## Ruled", "```sh\n# comment\n```"]


def build_llms_full(dialect, bodies):
    return "".join(
        DIALECTS[dialect].format(title=f"Page {number}", url=f"https://docs.example/p/{number}/", body=body)
        for number, body in enumerate(bodies)
    )


@given(
    st.sampled_from(list(DIALECTS)),
    st.lists(st.lists(st.sampled_from([*PARAGRAPHS, None]), min_size=1, max_size=4), min_size=2, max_size=5),
    st.sampled_from(["\n", "\r\n"]),
)
def test_every_dialect_gives_back_its_pages(dialect, pages, newline):
    quoted = f"````md\n{build_llms_full(dialect, ['```sh', 'x'])}````"
    bodies = ["\n\n".join(part or quoted for part in parts) for parts in pages]
    split_pages = split_llms_full(build_llms_full(dialect, bodies).replace("\n", newline)).pages
    assert [page.title for page in split_pages] == [f"Page {number}" for number in range(len(bodies))]
    assert [page.markdown.removeprefix(f"# {page.title}").strip() for page in split_pages] == bodies


@pytest.mark.parametrize("dialect", DIALECTS)
def test_a_fence_left_open_swallows_no_page(dialect):
    assert (
        len(
            split_llms_full(build_llms_full(dialect, ["```js\nopen", "Text.", "```sh\n# comment\n```"])).pages
        )
        == 3
    )


def test_relative_addresses_are_resolved():
    text = "---\nurl: /guide/a.md\n---\nA\n\n---\n\n---\nurl: /b.md\n---\nB\n"
    first, _ = split_llms_full(text, base_url="https://docs.example/llms-full.txt").pages
    assert (first.path, first.url) == ("guide/a.md", "https://docs.example/guide/a.md")
    assert split_llms_full(text).pages[0].url == ""


def test_a_sibling_llms_txt_settles_which_headings_are_pages(write, read):
    text = "# Site\n\n> About.\n\nAll content is in a single document following the "
    text += "llmstxt.org standard.\n\n## One\n\nA\n\n---\n\n## Part\n\nB\n\n---\n\n## Two\n\nC\n"
    directory = write({"llms-full.txt": text, "llms.txt": "# Site\n\n- [One](/1)\n- [Two](/2): more"})
    assert list(read(directory / "llms-full.txt")) == ["one", "two"]


def test_a_file_with_page_markers_is_split_whatever_its_name(write, read):
    directory = write(
        {
            "saved.md": build_llms_full("source line", ["A", "B", "C"]),
            "notes.md": build_llms_full("bare heading", "ABC"),
        }
    )
    assert list(read(directory / "saved.md", exclude="p/1")) == ["p/0", "p/2"]
    assert list(read(directory)) == ["notes.md", "saved.md/p/0", "saved.md/p/1", "saved.md/p/2"]


def test_a_page_that_quotes_llms_full_is_not_one():
    assert not is_llms_full(f"# The format\n\n```\n{build_llms_full('source line', 'ABCD')}```\n")


def test_a_web_page_saved_as_text_is_refused(write, read):
    with pytest.raises(SourceError, match="web page"):
        read(write({"saved.txt": "<!DOCTYPE html><html><body>Not found</body></html>"}) / "saved.txt")


def split_sample(shared, name, **options):
    return split_llms_full((shared / f"samples/llms-full/{name}.txt").read_text("utf-8"), **options).pages


@pytest.mark.parametrize(
    ("name", "count", "with_url"),
    [
        ("cloudflare", 570, 570),
        ("cloudflare-older", 30, 30),
        ("mintlify", 48, 48),
        ("vitepress", 222, 222),
        ("docusaurus", 75, 0),
        ("svelte", 68, 0),
        ("pydantic", 25, 25),
        ("html-page", 0, 0),
    ],
)
def test_samples_give_their_pages(shared, name, count, with_url):
    pages = split_sample(shared, name, base_url="https://docs.example/")
    assert (len(pages), sum(bool(page.url) for page in pages)) == (count, with_url)
    assert is_llms_full((shared / f"samples/llms-full/{name}.txt").read_text("utf-8")) == bool(count)


def test_the_cloudflare_sample_keeps_its_metadata(shared):
    pages = split_sample(shared, "cloudflare")
    assert sum(page.deprioritized for page in pages) == 64
    assert sum(not page.markdown for page in pages) == 28
    assert sum(page.markdown.startswith("# ") for page in pages) == 13
    first = pages[0]
    assert (first.path, first.category, first.aliases) == (
        "api-shield",
        "api-shield",
        (f"{first.url}index.md",),
    )
    assert first.description.endswith("helping the Internet become more accessible and useful.")


def test_the_docusaurus_sample_follows_its_titles(shared):
    titles = (shared / "samples/llms-full/docusaurus.titles").read_text("utf-8").splitlines()
    assert [page.title for page in split_sample(shared, "docusaurus", titles=titles)] == titles


def test_the_older_cloudflare_sample_loses_its_imports(shared):
    assert not any(
        'from "~/components"' in page.markdown for page in split_sample(shared, "cloudflare-older")
    )
