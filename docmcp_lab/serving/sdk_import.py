"""Imports the MCP SDK for a server, and defers the work that its first answer does not need."""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from importlib import import_module
from importlib.util import find_spec, module_from_spec
from typing import Any


def import_mcp_sdk(*, http: bool) -> None:
    """Call before anything else imports `mcp`."""
    # Looking for plugins reads the metadata of every installed distribution.
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "__all__")
    # Their `__init__.py` files import the MCP client and the HTTP client.
    _defer_package("mcp")
    _defer_package("httpx2")
    # sse-starlette imports uvicorn if it can, to close its streams when an HTTP server stops.
    with _defer_validators(), nullcontext() if http else _hide_module("uvicorn.main"):
        import_module("mcp.server")


def _defer_package(name: str) -> None:
    """Run the package's `__init__.py` only when one of its names is read.

    importlib's LazyLoader would run it at the next `import` of the package or of a submodule.
    """
    if name in sys.modules or not (spec := find_spec(name)) or not spec.loader:
        return
    package = sys.modules[name] = module_from_spec(spec)
    pending_loaders, lock = [spec.loader], threading.RLock()

    def load_attribute(attribute: str) -> Any:
        with lock:
            if pending_loaders:
                pending_loaders.pop().exec_module(package)
        return object.__getattribute__(package, attribute)

    vars(package)["__getattr__"] = load_attribute


@contextmanager
def _defer_validators() -> Iterator[None]:
    """Otherwise pydantic builds a validator for each message of each revision of the protocol."""
    from pydantic import BaseModel, TypeAdapter

    # An adapter has no public default for `defer_build`. If this name changes, nothing is deferred.
    original = getattr(TypeAdapter, "_defer_build", None)
    TypeAdapter._defer_build = True  # type: ignore[method-assign, assignment]
    BaseModel.model_config["defer_build"] = True
    try:
        yield
    finally:
        TypeAdapter._defer_build = original  # type: ignore[method-assign, assignment]
        del BaseModel.model_config["defer_build"]


@contextmanager
def _hide_module(name: str) -> Iterator[None]:
    """Inside the block, importing `name` fails unless it is already imported."""
    sys.modules.setdefault(name, None)  # type: ignore[arg-type]
    try:
        yield
    finally:
        if sys.modules.get(name) is None:
            sys.modules.pop(name, None)
