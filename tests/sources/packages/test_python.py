import sys
from importlib import metadata
from textwrap import dedent
from unittest.mock import patch

import pytest

from docmcp_lab.core.errors import SourceError
from docmcp_lab.sources.packages.ecosystems import read_package
from docmcp_lab.sources.readers import compute_watch_signature
from docmcp_lab.sources.source import make_source

PACKAGE = {
    "shop/__init__.py": '''
        """Sells things."""
        raise SystemExit("the package was run")
        from shop._core import Cart, GiftCart, open_cart
        from shop._native import Money
        from shop._loop import knot
        from shop._binary import Compiled
        from shop.helpers import *
        import json
        ''',
    "shop/_core.py": '''
        class _Base:
            def total(self, /, *, tax: float = 0.2) -> float:
                """Adds it up.

                Parameters
                ----------
                tax : float
                    See :func:`shop.rate`.
                """
            def _hidden(self): ...

        class Accessor:
            def __get__(self, instance, owner): ...

        class Clock:
            FIELDS = ["hour"]
            hour = field("h", """The hour of the day.
                It starts at 0.""")

        @forwards(Clock, [*Clock.FIELDS])
        class Times:
            """When things happened."""

        class Cart(_Base):
            """Holds items."""
            limit: int = 9
            at = Accessor("at", Times)
            def __init__(self, owner): ...
            def remove(self, item):
                """Takes one out.

                More.
                """
            drop = remove

        class GiftCart(Cart):
            def remove(self, item): ...

        async def open_cart(name, *more):
            """Opens one.

            Args:
                name: Its owner.
            """
        ''',
    "shop/_native.pyi": """
        from typing import overload
        class Money:
            @property
            def cents(self) -> int: ...
            @overload
            def round(self, to: int) -> Money: ...
            @overload
            def round(self, to: str) -> Money: ...
        """,
    "shop/__init__.pyi": "class Compiled: ...",
    "shop/_loop.py": "from shop import knot",
    "shop/helpers.py": "__all__ = ['rate']\ndef rate(): ...\ndef unlisted(): ...",
    "shop/extras.py": "from os import getcwd\ndef coupon(): ...",
    "shop/broken.py": "def (",
    "shop/tests/test_cart.py": "def test(): ...",
    "shop-1.2.dist-info/METADATA": "Name: shop\nVersion: 1.2",
}


@pytest.fixture
def shop(write, read, monkeypatch):
    monkeypatch.syspath_prepend(write({name: dedent(code) for name, code in PACKAGE.items()}, "site"))
    return read("pkg:shop")


def test_page_paths_are_the_public_import_names(shop, store):
    cart = ["Cart", "Cart.at", "Cart.at.hour", "Cart.drop", "Cart.remove", "Cart.total"]
    others = [
        "Compiled",
        "GiftCart",
        "Money",
        "Money.cents",
        "Money.round",
        "extras",
        "extras.coupon",
        "open_cart",
        "rate",
    ]
    assert list(shop) == ["shop", *(f"shop.{name}" for name in cart + others)]
    assert "shop" not in sys.modules
    assert store.list_sets()[0].about.version == "1.2"
    assert [problem.path for problem in store.get_problems("docs")] == ["shop.broken"]


@pytest.mark.parametrize(
    ("name", "path"),
    [
        ("shop._core._Base.total", "Cart.total"),
        ("shop.GiftCart.remove", "Cart.remove"),
        ("shop.helpers.rate", "rate"),
    ],
)
def test_aliases_resolve_to_the_page(shop, store, name, path):
    assert store.find_page_ids(name, ["docs"]) == [f"docs/shop.{path}"]


def test_pages_hold_signature_and_docstring(shop):
    assert shop["shop.Cart.total"].markdown == (
        "# shop.Cart.total\n\nAdds it up.\n\n```python\ndef total(*, tax: float = 0.2) -> float\n```\n\n"
        "## Parameters\n\n- tax : float\n  See `shop.rate`.\n"
    )
    assert (
        "async def open_cart(name, *more)\n```\n\n## Args\n\n- name: Its owner."
        in shop["shop.open_cart"].markdown
    )
    assert "class Cart(owner)\n    limit: int = 9" in shop["shop.Cart"].markdown
    assert shop["shop.Cart.drop"].markdown.endswith("Another name for `shop.Cart.remove`.\n")
    assert "The hour of the day." in shop["shop.Cart.at.hour"].markdown


def test_a_package_is_parsed_again_only_if_it_or_what_it_exports_has_changed(shop, write, sync, store):
    write(
        {"shop/extras.py": "from bank import pay\n__all__ = ['pay']", "bank.py": "def pay(): 'Old.'"}, "site"
    )
    first, toc = sync("pkg:shop"), store.get_toc("docs")
    with patch("griffe.visit", side_effect=AssertionError("parsed")):
        again = sync("pkg:shop")
    assert (again.unchanged, again.failed, store.get_toc("docs")) == (first.pages, first.failed, toc)
    write({"bank.py": "def pay(): 'New.'"}, "site")
    assert "shop.extras.pay" in sync("pkg:shop").changed


def test_an_edit_to_the_package_changes_the_watch_signature(shop, write):
    before = compute_watch_signature(make_source("pkg:shop"))
    write({"shop/extras.py": ""}, "site")
    assert compute_watch_signature(make_source("pkg:shop")) != before


@pytest.mark.parametrize(
    ("name", "message"), [("no_such_thing", "not installed"), ("json.nope", "no Python source")]
)
def test_a_missing_package_is_an_error(name, message, tmp_path):
    with pytest.raises(SourceError, match=message):
        read_package(make_source(f"pkg:{name}"), tmp_path)


def test_a_distribution_name_finds_its_package(read):
    assert "markdown_it.MarkdownIt.render" in read("pkg:markdown-it-py")


def test_pandas(tmp_path):
    content = read_package(make_source("pkg:pandas"), tmp_path)
    pages = {page.path.removeprefix("pandas."): page for page in content.pages}
    documented = ["read_csv", "DataFrame.merge", "DataFrame.head", "Series.str.contains", "Series.dt.year"]
    for name in [*documented, "api.types.is_bool_dtype", "io.formats.style.Styler.format"]:
        assert "## Examples" in pages[name].markdown
    assert {"Timestamp.floor", "api.typing.DataFrameGroupBy.agg"} <= pages.keys()
    assert not [name for name in pages if name.startswith(("_libs", "tests", "core.frame"))]
    assert sum(len(page.markdown) for page in pages.values()) < 5_000_000
    assert content.metadata.version == metadata.version("pandas")
