from textwrap import dedent
from unittest.mock import patch

import pytest

from docmcp_lab.sources.packages.python.resolver import Resolver


@pytest.fixture
def read_code(write, read):
    """Reads the package `kiln`, given as the code of its `__init__.py` and other files."""

    def read_package(code, other_files=None, **options):
        files = {"kiln/__init__.py": code, "kiln-3.0.dist-info/METADATA": "Name: kiln\nVersion: 3.0"}
        site = write({name: dedent(text) for name, text in (files | (other_files or {})).items()}, "site")
        return read("pkg:kiln", environment=site, **options)

    return read_package


def test_an_export_assigned_from_another_package_has_its_docstring_and_members(read_code):
    core = "class Cracked(OSError):\n 'The pot broke.'\n def shards(self): 'Lists them.'"
    pages = read_code("import clay\nCracked = clay.Cracked\n__all__ = ['Cracked']", {"clay.py": core})
    assert "The pot broke." in pages["kiln.Cracked"].markdown
    assert "# subclass of OSError" in pages["kiln.Cracked"].markdown
    assert pages["kiln.Cracked.shards"].url == "clay.py:3"


DEPRECATIONS = """
    import warnings
    class Oven:
        @warnings.deprecated("Use heat().")
        def warm(self): "Warms."
        @property
        @deprecated(version="2.0", reason="Use celsius.")
        def degrees(self): ...
        def vent(self):
            warnings.warn("Use cool().", DeprecationWarning)
        def stoke(self):
            '''Stokes.

            .. deprecated:: 2.1
                Use feed().
            '''
        @deprecate_kwarg("hot")
        def heat(self, hot=None):
            if hot:
                warnings.warn("hot is deprecated", DeprecationWarning)
    @deprecated("")
    class Pit:
        def dig(self): ...
    """


def test_deprecated_symbols_are_marked_deprioritized_and_listed_by_their_parent(read_code):
    pages = read_code(DEPRECATIONS)
    assert [path for path in pages if not pages[path].deprioritized] == [
        "kiln",
        "kiln.Oven",
        "kiln.Oven.heat",
    ]
    assert pages["kiln.Oven.warm"].markdown.startswith(
        "# kiln.Oven.warm\n\n**Deprecated.** Use heat().\nWarms."
    )
    assert pages["kiln.Oven"].markdown.endswith(
        "`heat`\n\n## Deprecated members\n\n"
        "- `degrees`: Use celsius.\n- `stoke`: Use feed().\n- `vent`: Use cool().\n- `warm`: Use heat().\n"
    )


@pytest.mark.parametrize(
    ("namespace", "function", "is_deprioritized"),
    [("v2", "fire", True), ("legacy", "glaze", True), ("v4", "fire", False), ("v1", "list_orders", False)],
)
def test_only_a_superseded_namespace_is_deprioritized(read_code, namespace, function, is_deprioritized):
    pages = read_code("def fire(): ...", {f"kiln/{namespace}.py": f"def {function}(): ..."})
    assert pages[f"kiln.{namespace}.{function}"].deprioritized is is_deprioritized
    assert not pages["kiln.fire"].deprioritized


def test_a_pattern_covers_a_whole_namespace(read_code):
    modules = {f"kiln/{name}.py": "def fire(): ...\ndef cool(): ..." for name in ("gas", "gasket", "wood")}
    pages = read_code("", modules, exclude=["kiln.gas", "!kiln.gas.cool"], deprioritize="kiln.wood")
    assert [path for path in pages if "gas" in path and "gasket" not in path] == ["kiln.gas.cool"]
    assert "kiln.gasket.fire" in pages
    assert [path for path in pages if pages[path].deprioritized] == [
        "kiln.wood",
        "kiln.wood.cool",
        "kiln.wood.fire",
    ]


def test_deprioritize_applies_to_a_directory_source(write, read):
    pages = read(write({"old/a.md": "# A", "new/a.md": "# B"}), deprioritize="old/")
    assert [path for path in pages if pages[path].deprioritized] == ["old/a.md"]


OVERLOADS = """
    from typing import overload
    @overload
    def fire(cone: int) -> int: ...
    @overload
    def fire(cone: str, hold: float) -> str: ...
    """


@pytest.mark.parametrize("code", ["", "def fire(*args): ...", "fire = make_function('fire')"])
def test_all_overloads_of_a_stub_are_shown(read_code, code):
    markdown = read_code(code, {"kiln/__init__.pyi": OVERLOADS})["kiln.fire"].markdown
    assert "def fire(cone: int) -> int\ndef fire(cone: str, hold: float) -> str" in markdown


SIGNATURES = """
    from dataclasses import KW_ONLY, dataclass, field
    from typing import Annotated, ClassVar, Literal
    Clay = Literal["red", "white"]
    type Load = list[Clay] | None
    @dataclass
    class Base:
        cone: int
    @dataclass
    class Plan(Base):
        LIMIT: ClassVar[int] = 9
        _: KW_ONLY
        steps: list = field(default_factory=list)
    class Oven[T]:
        def __init__(self, size): ...
        def light(self, fuel): ...
    SmallOven = Oven[int]
    _oven = Oven(1)
    light = _oven.light
    def fire(load: Load, hold: Annotated[int, Doc('''
        Minutes at the peak.
        ''')] = 5): ...
    __all__ = ["Plan", "SmallOven", "light", "fire"]
    """


def test_signatures_are_those_that_callers_use(read_code):
    pages = read_code(SIGNATURES)
    assert "class Plan(cone: int, *, steps: list = list())" in pages["kiln.Plan"].markdown
    assert "class SmallOven(size)  # alias of Oven[int]" in pages["kiln.SmallOven"].markdown
    assert "def light(fuel)" in pages["kiln.light"].markdown
    assert pages["kiln.fire"].markdown == (
        "# kiln.fire\n\n```python\ndef fire(load: Load, hold: int = 5)\n```\n\n"
        "## Parameters\n\n- `hold`: Minutes at the peak.\n\n"
        "## Type aliases\n\n```python\nLoad = list[Clay] | None\nClay = Literal['red', 'white']\n```\n"
    )


def test_the_readme_and_the_guide_in_a_private_module_are_pages(read_code):
    files = {
        "kiln/_gas.py": "'To fire with propane, open the valve and then call light.'\ndef light(): ...",
        "kiln-3.0.dist-info/METADATA": "Name: kiln\nVersion: 3.0\n\nUsage\n=====\n\nCall ``light``.",
    }
    pages = read_code("from kiln._gas import light", files)
    assert "open the valve" in pages["kiln._gas"].markdown and "`kiln.light`" in pages["kiln._gas"].markdown
    assert "# Usage\n\nCall `light`." in pages["README"].markdown


def test_a_moved_definition_changes_its_url_and_not_its_text(read_code):
    before, after = (
        read_code(f"{prefix}def fire(): 'Fires.'")["kiln.fire"] for prefix in ("", "import os\n")
    )
    assert (before.url, after.url) == ("kiln/__init__.py:1", "kiln/__init__.py:2")
    assert before.markdown == after.markdown


def test_lookups_grow_linearly_with_star_imports(read_code):
    count = 100
    modules = {f"kiln/_part{index}.py": f"def step{index}(): ..." for index in range(count)}
    code = "\n".join(f"from kiln._part{index} import *" for index in range(count))
    with patch.object(
        Resolver, "load_module", autospec=True, side_effect=Resolver.load_module
    ) as load_module:
        assert len(read_code(code, modules)) == count + 1
    assert load_module.call_count < 10 * count


def test_a_markdown_docstring_keeps_its_headings(read_code):
    docstring = "Fires.\n\n## Example\n\n```python\nfire()\n```"
    markdown = read_code(f"def fire(): {docstring!r}")["kiln.fire"].markdown
    assert docstring.removeprefix("Fires.") in markdown


def test_signatures_come_from_the_standard_library_and_from_bound_methods(read_code):
    pages = read_code(
        """
        import enum, fractions, re, textwrap
        class Ratio(fractions.Fraction): "A share of clay."
        class Cone(float, enum.Enum): "A temperature."
        class _Oven:
            def fire(self, hours=2): "Fires."
        fire = _Oven().fire
        "Fires the default oven."
        indent = textwrap.indent
        "Indents a label."
        NAME = re.compile("x")
        "Matches a name."
        """
    )
    assert "class Ratio(numerator=0, denominator=None)" in pages["kiln.Ratio"].markdown
    assert "class Cone  # subclass of" in pages["kiln.Cone"].markdown
    assert "def fire(hours=2)" in pages["kiln.fire"].markdown
    assert "def indent(text, prefix, predicate=None)" in pages["kiln.indent"].markdown
    assert "def NAME" not in pages["kiln.NAME"].markdown
