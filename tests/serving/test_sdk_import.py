"""Each test runs in a new interpreter, since it depends on what has been imported."""

import subprocess
import sys
from textwrap import dedent

import pytest


def run_after_import(code, *, http=False):
    prologue = f"import sys, docmcp_lab.serving.sdk_import as module; module.import_mcp_sdk(http={http})\n"
    result = subprocess.run([sys.executable, "-c", prologue + dedent(code)], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout.split()


@pytest.mark.parametrize(("http", "expected"), [(False, []), (True, ["uvicorn"])])
def test_a_server_imports_no_client(http, expected):
    code = """
        import docmcp_lab.serving.server
        print(*{"mcp.client", "httpx2._client", "uvicorn"} & sys.modules.keys())
    """
    assert run_after_import(code, http=http) == expected


def test_deferred_packages_load_at_their_first_use_in_any_thread():
    code = """
        from concurrent.futures import ThreadPoolExecutor
        import httpx2, uvicorn.main
        from mcp import Client
        with ThreadPoolExecutor(8) as pool:
            print(*set(pool.map(lambda url: httpx2.URL(url).path, ["http://localhost/a"] * 8)))
        print(Client.__name__, hasattr(httpx2, "missing_name"))
    """
    assert run_after_import(code) == ["/a", "Client", "False"]


def test_only_the_validators_of_the_sdk_are_deferred():
    code = """
        from mcp_types import jsonrpc_message_adapter
        from pydantic import TypeAdapter, create_model
        print(jsonrpc_message_adapter.pydantic_complete, TypeAdapter(int).pydantic_complete)
        print(create_model("Model", size=int).__pydantic_complete__)
    """
    assert run_after_import(code) == ["False", "True", "True"]
