from dataclasses import replace
from functools import partial

import pytest
from mcp import MCPError

from docmcp_lab import bm25, stage
from docmcp_lab.core.storage.store_reader import StoreReader


@pytest.fixture
def agent(serve, indexed_lab):
    return serve(indexed_lab, bm25())


def test_null_for_an_optional_argument_is_omitted(agent):
    nulls = dict.fromkeys(("set", "path", "limit", "mode", "library"))
    assert agent.search_page_ids("jitter", **nulls) == agent.search_page_ids("jitter") != []
    assert agent.get_text("read_doc", path="index.md", section=None, part=None)


def test_unknown_tool_and_cursor_are_invalid_params(agent):
    client = agent.client
    list_methods = (
        client.list_tools,
        client.list_prompts,
        client.list_resources,
        client.list_resource_templates,
    )
    requests = [partial(method, cursor="page-2") for method in list_methods]
    for request in (partial(client.call_tool, "search", {}), *requests):
        with pytest.raises(MCPError) as raised:
            agent.portal.call(request)
        assert raised.value.code == -32602


def test_tools_have_titles_and_no_notification_is_advertised(agent):
    assert all(tool.title for tool in agent.list_tools())
    capabilities = agent.client.server_capabilities
    assert not capabilities.resources.subscribe
    assert not any(
        item.list_changed for item in (capabilities.tools, capabilities.prompts, capabilities.resources)
    )


def test_error_of_a_crashing_stage_names_its_cause(serve, indexed_lab):
    @stage
    def divide_by_zero(corpus):
        return lambda query: 1 / 0

    assert "division by zero" in serve(indexed_lab, divide_by_zero()).get_error("search_docs", query="job")


def test_prompt_does_not_present_a_first_word_as_the_task(agent):
    prompt = agent.portal.call(agent.client.get_prompt, "use-docs-first", {"task": "add"})
    assert prompt.messages[0].content.text.endswith("after the command, starting with 'add'.")


def test_a_long_set_list_is_paginated(agent, indexed_lab, monkeypatch):
    (doc_set,) = indexed_lab.sets()
    sets = [replace(doc_set, name=f"library-{number}") for number in range(1000)]
    monkeypatch.setattr(StoreReader, "list_sets", lambda _: sets)
    first = agent.get_text("list_documentation_sets")
    assert len(first) < 50_000 and "Call again with offset=" in first
    assert "set: library-999 " in agent.get_text("list_documentation_sets", offset=999)
