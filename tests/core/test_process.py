import json
import os
from unittest.mock import patch

import pytest
from huggingface_hub import constants
from huggingface_hub.utils import build_hf_headers

from docmcp_lab import Lab, bm25, llm_filter, remote
from docmcp_lab.core.process import bypass_proxy_if_local
from docmcp_lab.core.telemetry import disable_telemetry
from tests.sources.web.conftest import serve  # noqa: F401  (a fixture)

JSON = {"Content-Type": "application/json"}
RESPONSES = {
    "site": (200, {"Content-Type": "text/html"}, "<h1>Valves</h1><p>Close the valves first.</p>"),
    "llm": (200, JSON, json.dumps({"choices": [{"message": {"content": '{"relevant": [1]}'}}]})),
    "search": (200, JSON, json.dumps({"results": [{"id": "manual/a.md"}]})),
}


@pytest.fixture
def proxy(serve):  # noqa: F811
    server = serve({})
    variables = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
    with patch.dict(os.environ, variables | {"HTTP_PROXY": server.origin}, clear=True):
        yield server


@pytest.mark.parametrize("client", RESPONSES)
def test_requests_to_this_machine_skip_the_proxy(client, proxy, serve, write, tmp_path):  # noqa: F811
    service = serve({"/" if client == "site" else "*": RESPONSES[client]})
    lab = Lab(tmp_path / "lab")
    lab.pipeline = bm25()
    lab.add("manual", service.origin if client == "site" else write({"a.md": "Valves"}), language="en")
    pipelines = {
        "llm": bm25() >> llm_filter(judge=service.origin, model="m"),
        "search": remote(url=service.origin),
    }
    assert len(lab.search("valves", pipeline=pipelines.get(client))) == 1
    assert service.requests and not proxy.requests


def test_other_hosts_keep_the_proxy_and_their_exemptions(proxy):
    os.environ["NO_PROXY"] = "intranet.example"
    for url in ("https://docs.example/", "http://localhost:1/v1", "http://[::1]:1", "http://localhost:2"):
        bypass_proxy_if_local(url)
    assert os.environ["no_proxy"] == "intranet.example,localhost,::1"


def test_telemetry_is_disabled_in_a_hub_library_that_was_imported_first(monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", False)
    user_agent = build_hf_headers(token=False)["user-agent"]
    disable_telemetry()
    assert "torch/" in user_agent
    assert "torch/" not in build_hf_headers(token=False)["user-agent"]
