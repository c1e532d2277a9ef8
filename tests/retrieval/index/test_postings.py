import numpy as np
import pytest

from docmcp_lab import Lab, bm25
from docmcp_lab.core.storage import arrays
from docmcp_lab.retrieval.index.building import inversion


@pytest.mark.parametrize("buffer_size", [1, 1000])
def test_inversion_lists_the_units_and_counts_of_each_key(tmp_path, monkeypatch, buffer_size):
    monkeypatch.setattr(inversion, "MERGE_BUFFER_SIZE", buffer_size)
    low, high = 5, 2**63
    blocks = [([high, low, high, low], [0, 0, 0, 1]), ([low, low], [2, 2])]
    blocks = [(np.array(keys, np.uint64), np.array(units)) for keys, units in blocks]
    index = arrays.open_or_build(tmp_path / "index", lambda: inversion.build_inverted_index(blocks, tmp_path))
    assert {name: values.tolist() for name, values in index.items()} == {
        "keys": [low, high],
        "starts": [0, 3, 4],
        "units": [0, 1, 2, 0],
        "counts": [1, 1, 2, 2],
    }


def test_a_corpus_without_a_word_has_empty_postings(make_lab):
    assert make_lab({"?": "..."}).search("anything", pipeline=bm25(pairs=True)) == []


@pytest.mark.parametrize("has_pread", [True, False])
def test_arrays_that_are_read_without_mapping_give_the_same_hits(lab, monkeypatch, has_pread):
    if not has_pread:
        monkeypatch.delattr("os.pread", raising=False)
    expected = lab.search("retry a failed job")
    monkeypatch.setattr(arrays, "MAX_MAPPED_BYTES", 0)
    assert Lab(lab.engine.settings.lab).search("retry a failed job") == expected
