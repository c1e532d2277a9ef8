import math
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st
from rank_bm25 import BM25Okapi

from docmcp_lab import bm25
from docmcp_lab.retrieval.text.language import detect_language
from docmcp_lab.retrieval.text.tokenizer import Tokenizer, split_words


def test_scores_equal_rank_bm25s_apart_from_the_form_of_idf(make_lab):
    choose = random.Random(0)
    vocabulary = [f"w{number}" for number in range(60)]
    pages = {f"p{n:02}": " ".join(choose.choices(vocabulary, k=choose.randint(3, 30))) for n in range(40)}
    documents = [[title, *text.split()] for title, text in pages.items()]
    oracle = BM25Okapi(documents, k1=1.4, b=0.6)
    for word in vocabulary:
        holders = sum(word in document for document in documents)
        oracle.idf[word] = math.log(1 + (len(documents) - holders + 0.5) / (holders + 0.5))
    lab = make_lab(pages)
    for query in (choose.sample(vocabulary, 3) for _ in range(20)):
        expected = {f"t/{title}": s for title, s in zip(pages, oracle.get_scores(query), strict=True) if s}
        hits = lab.search(" ".join(query), limit=100, pipeline=bm25(k1=1.4, b=0.6))
        assert {hit.page_id: hit.score for hit in hits} == pytest.approx(expected, rel=1e-5)


def test_pairs_need_the_words_side_by_side(make_lab):
    lab = make_lab({"a": "the write buffers are full", "b": "buffer what you write"})
    assert [hit.page_id for hit in lab.search("write buffer", pipeline=bm25(pairs=True))] == ["t/a"]


@pytest.mark.parametrize(
    ("word", "terms"),
    [
        ("useLayoutEffect", {"use", "layout", "effect", "uselayouteffect"}),
        ("pd.read_csv", {"pd", "read", "csv", "readcsv", "pd.readcsv"}),
        ("HTTPServer", {"http", "server", "httpserver"}),
        ("C++", {"c++"}),
        ("Größe", {"gross"}),
        ("缓存过期", {"缓存", "存过", "过期"}),
    ],
)
def test_terms_of_a_word(word, terms):
    assert split_words(f"({word}).") == [word]
    found = Tokenizer().get_terms(word)
    assert {*found.parts, *found.wholes} == terms


@given(st.text())
def test_any_text_gives_non_empty_terms(text):
    tokenizer = Tokenizer()
    assert all(term for word in split_words(text) for kind in tokenizer.get_terms(word) for term in kind)


@pytest.mark.parametrize(
    ("sample", "language"),
    [
        ("The package is installed in the folder that you choose, and it can be removed later. ", "en"),
        ("read_csv to_json merge_asof DataFrame groupby rolling_window parse_dates ", "en"),
        ("Das Paket wird in den gewählten Ordner installiert und kann später wieder entfernt werden. ", "de"),
        ("Le paquet est installé dans le dossier choisi et peut être supprimé plus tard. ", "fr"),
        ("パッケージは選択したフォルダーに install され、後で削除できます。", "ja"),
        ("软件包会安装到所选的 folder 中，之后可以随时删除。", "zh"),
    ],
)
def test_language_detection(sample, language):
    assert detect_language(sample * 10) == language
