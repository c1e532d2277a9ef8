import pytest

from docmcp_lab.sources.packages.python.docstrings import convert_docstring

CODE = "Kiln(900)  # 900 degrees.\n           # Slowly.\n\nwith Kiln(*shelves) as kiln:\n    kiln.fire()"


def test_markdown_without_a_fence_is_kept():
    docstring = "**Parameters:**\n\n* **heat** - In\n        degrees.\n* **hours** - How\nlong."
    assert convert_docstring(docstring) == docstring


@pytest.mark.parametrize("introduction", ["Usage:", "See [the guide](https://example.org)."])
def test_unmarked_code_is_fenced(introduction):
    expected = f"{introduction}\n\n```python\n{CODE}\n```\n\nThen wait."
    assert convert_docstring(f"{introduction}\n\n{CODE}\n\nThen wait.") == expected


def test_an_indented_example_is_fenced():
    assert convert_docstring("Example:\n\n    pot = Pot()\n    pot.dry()").endswith(
        "```python\npot = Pot()\npot.dry()\n```"
    )


@pytest.mark.parametrize("docstring", ["size : tuple(int)", "int (optional)", "- fire(pot)", "# fire(pot)"])
def test_prose_that_parses_as_python_is_not_fenced(docstring):
    assert "```" not in convert_docstring(docstring)


@pytest.mark.parametrize(
    "docstring",
    ["Run::\n\n    fire(1)\n\n    fire(2)", "Run:\n\n```\nfire(1)\n\nfire(2)\n```", "```\nfire(1)"],
)
def test_marked_code_has_one_pair_of_fences(docstring):
    assert convert_docstring(docstring).count("```") == 2


def test_a_stray_closing_fence_is_dropped():
    assert convert_docstring("Fires.\n\n```\nfire()\n```\n\nDone.\n```").endswith("```\n\nDone.")
