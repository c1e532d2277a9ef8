"""`sparse` and `late_interaction` against sentence-transformers' own scores, with tiny random models."""

import pytest

from docmcp_lab import Lab, bm25, late_interaction, sparse
from docmcp_lab.core.errors import InputError, ModelError
from docmcp_lab.retrieval.models.runtimes.pytorch import load_torch_model

QUERY = "stop a job?"
PAGES = {
    "cancel": "Call job.cancel() to stop a job, then wait.",
    "retry": "A job is retried after a timeout. " * 20,
    "sizes": "Größe und 缓存",
    "queue": "Put the job in a queue.",
}


@pytest.fixture(scope="module")
def directories(save_tiny_model):
    from sentence_transformers import MultiVectorEncoder, SparseEncoder

    splade, colbert = save_tiny_model("BertForMaskedLM"), save_tiny_model("BertModel")
    SparseEncoder(str(splade), max_active_dims=40).save(str(splade), create_model_card=False)
    model = MultiVectorEncoder(str(colbert), prompts={"query": "Q ", "document": "D "})
    model[0].document_length = 100
    model[0].query_expansion = {"strategy": "fixed", "length": 32, "attend": False, "token": None}
    model[2].skiplist_words = [".", ",", "("]
    model.save(str(colbert), create_model_card=False)
    return {"splade": splade, "colbert": colbert, "plain": save_tiny_model("BertModel")}


@pytest.fixture
def lab(make_lab, tmp_path, tmp_path_factory):
    make_lab(PAGES | {"deleted": "This page is removed by the second sync."})
    lab = make_lab(PAGES | {"added": "The second sync puts this job in another segment."})
    return Lab(lab.engine.settings.lab, models=tmp_path_factory.getbasetemp() / "tiny-models")


@pytest.mark.parametrize("runtime", ["compiled", "torch"])
@pytest.mark.parametrize(
    ("stage", "name"), [(sparse, "splade"), (late_interaction, "colbert"), (late_interaction, "plain")]
)
def test_scores_equal_the_librarys_as_a_retriever_and_over_candidates(lab, directories, stage, name, runtime):
    pipeline = stage(model=str(directories[name]), runtime=runtime)
    model = load_torch_model(pipeline.name, name, directories[name], "cpu")
    chunks = list(lab.engine.get_retriever(bm25()).corpus.chunks)
    documents = model.encode_document([chunk.text for chunk in chunks])
    scores = model.similarity(model.encode_query([QUERY]), documents)[0].tolist()
    expected = dict(zip((chunk.page_id for chunk in chunks), scores, strict=True))

    def search(pipeline):
        return {hit.page_id: hit.score for hit in lab.search(QUERY, pipeline=pipeline)}

    assert search(pipeline) == pytest.approx(expected, rel=1e-3)
    candidates = search(bm25().top(2))
    assert search(bm25().top(2) >> pipeline) == pytest.approx(
        {id_: expected[id_] for id_ in candidates}, rel=1e-3
    )


def test_an_export_needs_no_torch(lab, directories, tmp_path):
    pipeline = sparse(model=str(directories["splade"])).top(3) >> late_interaction(
        model=str(directories["colbert"])
    )
    export = lab.export(tmp_path / "server", pipeline, queries=[QUERY, "timeout"])
    assert "torch" not in (export.folder / "requirements.txt").read_text()
    assert not list(export.folder.rglob("*.safetensors"))


def test_sparse_refuses_a_missing_or_dense_model(lab, directories):
    with pytest.raises(InputError, match="no default model"):
        lab.search(QUERY, pipeline=sparse())
    with pytest.raises(ModelError, match="not a sparse encoder"):
        lab.search(QUERY, pipeline=sparse(model=str(directories["plain"])))
