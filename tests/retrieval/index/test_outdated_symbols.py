import pytest

from docmcp_lab import Lab, bm25, definitions, fuse

CODE = """
from warnings import deprecated
from kiln import legacy

class Oven:
    def heat(self): "Raises the temperature."
    @deprecated("Use heat().")
    def warm(self): "Raises the temperature of the oven, to warm it."
    @deprecated("Use heat().")
    def pre_heat(self): "Raises the temperature early."

@deprecated("Use Oven.")
class Furnace:
    def stoke(self): "Adds fuel."
"""
LEGACY_CODE = """
class Oven:
    def heat(self): "Raises the temperature."
    def warm(self): "Raises the temperature."
"""


@pytest.fixture
def lab(write, tmp_path):
    site = write({"kiln/__init__.py": CODE, "kiln/legacy.py": LEGACY_CODE}, "site")
    lab = Lab(tmp_path / "lab")
    lab.pipeline = fuse(bm25(), definitions(), weights=[1, 2])
    lab.add("kiln", "pkg:kiln", environment=site)
    return lab


def test_an_exact_name_finds_an_outdated_symbol(lab):
    for query, expected_name in {
        "Oven.warm": "kiln.Oven.warm",
        "kiln.Oven.warm()": "kiln.Oven.warm",
        "my_oven.pre_heat": "kiln.Oven.pre_heat",
        "what replaces pre_heat?": "kiln.Oven.pre_heat",
        "stoke": "kiln.Furnace.stoke",
        "legacy.Oven.heat": "kiln.legacy.Oven.heat",
    }.items():
        hits = lab.search(query)
        assert hits[0].title == expected_name
        assert f"Deprecated or legacy: kiln/{expected_name}." in hits.notes
    assert "**Deprecated.** Use heat()." in lab.search("Oven.warm")[0].to_markdown()


def test_other_queries_find_only_the_current_api(lab):
    outdated_ids = {page.id for page in lab.pages("kiln") if page.deprioritized}
    for query in ("warm the oven", "Oven.heat", "Oven"):
        hits = lab.search(query, also=["pre_heat"] if " " in query else [])
        assert hits and outdated_ids.isdisjoint(hit.page_id for hit in hits)
    assert [hit.title for hit in lab.search("Oven.warm", path="kiln.Oven.heat")] == ["kiln.Oven.heat"]


def test_a_deprioritized_file_is_not_a_symbol(lab, write):
    files = {"old.md": "# max_heat\n\nA setting.", "new.md": "# Settings\n\nThere is no max_heat."}
    lab.add("guide", write(files), deprioritize="old.md")
    assert [hit.page_id for hit in lab.search("max_heat", set="guide")] == ["guide/new.md"]
