import re
from dataclasses import replace

import pytest
from mcp import MCPError

from docmcp_lab import Lab, ModelSpec, Traits, bm25, by_window, dense, fuse, llm_filter, prior, rerank, stage
from docmcp_lab.core.storage.logged_searches import read_logged_searches
from docmcp_lab.core.text.tokens import count_tokens
from docmcp_lab.retrieval.contracts import StageResult
from docmcp_lab.retrieval.hits import WEAK_MATCH
from docmcp_lab.retrieval.modes import derive_mode_pipeline
from docmcp_lab.retrieval.stages.retrievers.definitions import definitions
from docmcp_lab.serving.listing import build_instructions
from docmcp_lab.serving.server import ALL_TOOLS

QUERY = "how do I retry a failed job"


@pytest.fixture
def agent(serve, indexed_lab):
    return serve(indexed_lab)


def keyword_lab(folder, **sets):
    lab = Lab(folder / "lab")
    lab.pipeline = bm25()
    for name, files in sets.items():
        for path, text in files.items():
            (folder / name / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / name / path).write_text(text, "utf-8")
        lab.add(name, folder / name)
    return lab


def test_every_tool_is_described_read_only_and_small(agent):
    tools = agent.list_tools()
    assert tuple(tool.name for tool in tools) == ALL_TOOLS
    assert all(tool.description and tool.annotations.read_only_hint for tool in tools)
    assert sum(len(tool.model_dump_json(by_alias=True, exclude_none=True)) for tool in tools) < 6000


def test_a_search_ranks_as_the_lab_and_shows_each_field(agent, indexed_lab):
    hits, reply = indexed_lab.search(QUERY, 8, max_tokens=1120), agent.get_text("search_docs", query=QUERY)
    assert reply == hits.to_markdown()
    assert agent.search_page_ids(QUERY) == [hit.page_id for hit in hits]
    best = hits[0]
    assert reply.startswith(f"## {best.page_id}")
    assert all(text in reply for text in (*best.headings, best.version, best.snippet))
    assert all(reply.count(hit.page_id) == 1 for hit in hits)
    assert count_tokens(reply) <= 1120


def test_further_phrasings_find_what_the_question_misses(agent):
    arguments = {"query": "my thing keeps going forever", "mode": "keyword"}
    assert "manual/guide/cancelling.md" not in agent.search_page_ids(**arguments)[:1]
    also = ["cancel running job", "Call cancel() to stop a running job."]
    assert agent.search_page_ids(**arguments, also=also)[0] == "manual/guide/cancelling.md"
    assert "at most 4" in agent.get_error("search_docs", query="x", also=list("abcde"))


@pytest.mark.parametrize("mode", ["keyword", "semantic"])
def test_a_mode_uses_its_own_retrievers(serve, indexed_lab, mode):
    alone = {"keyword": bm25(over="titles"), "semantic": dense(over="pages")}
    expected = [hit.page_id for hit in indexed_lab.search(QUERY, 8, pipeline=alone[mode])]
    assert serve(indexed_lab, fuse(*alone.values())).search_page_ids(QUERY, mode=mode) == expected


def test_pruning_keeps_weights_and_chunkers_and_drops_what_may_need_a_model():
    @stage
    def mine(corpus):
        return lambda query: [1] * len(corpus.pages)

    windows = by_window() >> bm25()
    pipeline = fuse(dense(), windows, mine(), bm25(over="pages"), weights=[1, 2, 3, 4]) >> rerank()
    assert derive_mode_pipeline(pipeline, "keyword") == fuse(windows, bm25(over="pages"), weights=[2, 4])
    assert derive_mode_pipeline(pipeline, "semantic") == dense()
    assert (derive_mode_pipeline(mine(), "keyword"), derive_mode_pipeline(bm25(), "semantic")) == (
        bm25(),
        dense(),
    )


def test_a_mode_keeps_the_cheap_stages_that_it_can_run():
    hybrid = fuse(bm25(), dense())
    pipeline = hybrid >> rerank() >> prior() >> llm_filter() >> prior(prefer="short paths").top(5)
    for mode, retriever in (("keyword", bm25()), ("semantic", dense())):
        assert derive_mode_pipeline(pipeline, mode) == retriever >> prior() >> prior(
            prefer="short paths"
        ).top(5)
        assert derive_mode_pipeline(fuse(hybrid, hybrid >> prior()), mode).inputs == (
            retriever,
            retriever >> prior(),
        )
    with_a_model = replace(
        prior(), definition=replace(prior.definition, traits=Traits(model=ModelSpec("embedding", "", "")))
    )
    assert derive_mode_pipeline(hybrid >> with_a_model, "keyword") == bm25()
    assert derive_mode_pipeline(hybrid >> with_a_model, "semantic") == dense() >> with_a_model


def test_keyword_mode_always_searches_the_text():
    assert derive_mode_pipeline(fuse(dense(), definitions()), "keyword") == bm25()


def test_a_weak_match_is_told(serve, indexed_lab):
    @stage
    def sure_of_retries(corpus):
        def rank(query, ranking):
            return StageResult(ranking, features={"confidence": float("retry" in query)})

        return rank

    agent = serve(indexed_lab, bm25() >> sure_of_retries())
    assert agent.get_text("search_docs", query="job").startswith(f"Note: {WEAK_MATCH}\n\n## manual/")
    assert agent.get_text("search_docs", query=QUERY).startswith("## manual/")


def test_the_whole_reply_keeps_its_budget(serve, tmp_path):
    name = "a-long-name-" * 6
    files = {f"{name}/{n}.md": f"# {'Long title ' * 40}\n\n{'Rotate the keys. ' * 200}" for n in range(12)}
    agent = serve(keyword_lab(tmp_path, docs=files))
    assert count_tokens(agent.get_text("search_docs", query="rotate keys")) < 1200
    small = agent.get_text("search_docs", query="rotate keys", max_tokens=300)
    assert count_tokens(small) <= 300
    assert "Rotate the keys." in small
    assert len(agent.search_page_ids("rotate keys", limit=12, max_tokens=5000)) == 12


def test_filters(serve, tmp_path):
    german = "---\nlang: de\n---\n# Cache\n\ncache"
    files = {"api/a.md": "# A\n\ncache", "de.md": german}
    agent = serve(keyword_lab(tmp_path, one=files, two={"b.md": "# B\n\ncache"}))
    assert agent.search_page_ids("cache", set="two") == ["two/b.md"]
    assert agent.search_page_ids("cache", path="api") == ["one/api/a.md"]
    assert agent.search_page_ids("cache", lang="de") == ["one/de.md"]
    assert set(agent.search_page_ids("cache", lang="en")) == {"one/api/a.md", "two/b.md"}
    reply = agent.get_text("search_docs", query="cache", path="nowhere")
    assert reply == "No page found with path='nowhere'. Try without."
    assert "one, two" in agent.get_error("get_toc")


@pytest.mark.parametrize(
    ("tool", "arguments", "said"),
    [
        ("search_docs", {"query": " "}, "empty"),
        ("search_docs", {"query": "x" * 1_000_000}, "at most 10,000"),
        ("search_docs", {"query": "x", "set": "manul"}, "Did you mean 'manual'"),
        ("search_docs", {"query": "x", "limit": 0}, "limit: Input should be greater"),
        ("search_docs", {"query": "x", "sets": ["manual"]}, "no argument 'sets'. Its arguments are query,"),
        ("search_docs", {"query": None}, "query: Field required"),
        ("read_doc", {"path": "guide/retry.md"}, "manual/guide/retries.md"),
        ("read_doc", {"path": "../queries.jsonl"}, "There is no page"),
        ("read_doc", {"path": __file__}, "There is no page"),
        ("list_docs", {"offset": 99}, "There are 18 pages"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_errors_reach_the_model(agent, tool, arguments, said):
    assert said in agent.get_error(tool, **arguments)


def test_an_empty_lab_is_served_and_says_what_to_do(serve, tmp_path):
    assert "docmcp add" in serve(Lab(tmp_path / "none")).get_error("search_docs", query="x")
    assert not (tmp_path / "none").exists()


def test_a_page_is_read_exactly_by_any_of_its_names(serve, tmp_path):
    lab = keyword_lab(tmp_path, docs={"my guide/é 1.md": "# Café\r\n\r\nText  \n"})
    agent, stored = serve(lab), lab.read("my guide/é 1.md")
    uri = "docs://page/docs/my%20guide/%C3%A9%201.md"
    for name in ("docs/my guide/é 1.md", "my guide/é 1.md", uri):
        assert agent.get_text("read_doc", path=name) == stored
    assert agent.portal.call(agent.client.read_resource, uri).contents[0].text == stored
    with pytest.raises(MCPError, match="There is no page"):
        agent.portal.call(agent.client.read_resource, "docs://page/docs/other.md")


def test_a_60000_token_page_comes_in_parts_with_an_outline(serve, tmp_path):
    text = "# Big\n\n" + "".join(f"## Topic {n}\n\n{f'Fact {n} holds. ' * 125}\n\n" for n in range(120))
    assert count_tokens(text) > 60_000
    agent = serve(keyword_lab(tmp_path, docs={"big.md": text}))
    first = agent.get_text("read_doc", path="big.md")
    assert count_tokens(first) < 10_000
    assert "part=2" in first
    last = int(re.search(r"Topic 119 \(part (\d+)\)", first)[1])
    rest = [agent.get_text("read_doc", path="big.md", part=part) for part in range(2, last + 1)]
    assert all(part.startswith("## Topic") for part in rest)
    assert "".join(part.partition("\n\n---\nPart")[0] for part in (first, *rest)) == text
    assert agent.get_text("read_doc", path="big.md", section="Topic 77").count("Fact") == 125


def test_listing_is_paged(agent, indexed_lab):
    first, rest = agent.get_text("list_docs", limit=10), agent.get_text("list_docs", offset=10)
    assert "offset=10" in first
    assert "offset" not in rest
    assert re.findall(r"^- (\S+):", f"{first}\n{rest}", re.MULTILINE) == [it.id for it in indexed_lab.pages()]
    assert agent.get_text("list_docs", path="reference").count("manual/") == 3


def test_sets_contents_instructions_and_prompt(agent, indexed_lab):
    (docs,) = indexed_lab.sets()
    described = agent.get_text("list_documentation_sets")
    assert all(fact in described for fact in ("manual", "pages: 18", docs.about.version, docs.synced_at))
    assert "manual/guide/retries.md" in agent.get_text("get_toc", set="manual", depth=5)
    assert "manual/guide/retries.md" not in agent.get_text("get_toc", depth=1)
    assert "manual (Conveyor, 18 pages)" in agent.client.instructions
    assert len(build_instructions([docs] * 500).encode()) < 2048
    prompt = agent.portal.call(agent.client.get_prompt, "use-docs-first", {"task": "Add retries."})
    assert re.search(r"(?s)search_docs.*Add retries", prompt.messages[0].content.text)


def test_searches_are_logged_only_on_request(serve, tmp_path):
    lab = keyword_lab(tmp_path, docs={"a.md": "# A\n\ncache"})
    for query, logged in (("cache one", False), ("cache two", True)):
        agent = serve(lab, log_searches=logged)
        agent.get_text("read_doc", path=agent.search_page_ids(query)[0])
    (search,) = read_logged_searches(lab.engine.settings.lab)
    assert (search.query, search.pages_read) == ("cache two", ("docs/a.md",))
