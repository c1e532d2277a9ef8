import numpy as np
import pytest

from docmcp_lab import DocmcpError, dense
from docmcp_lab.evaluation.fine_tuning import TrainingPair, _build_batches


def test_a_fine_tuned_model_learns_its_queries_and_is_compared_and_exported(lab, queries_file, tmp_path):
    queries = lab.queries(queries_file)
    tuned = lab.fine_tune(tmp_path / "model", queries, sections=4, epochs=2)
    held_pages = {label.page for query in tuned.held_out for label in query.relevant}
    held_texts = {query.text for query in tuned.held_out}
    training_queries = [query for query in queries if query.relevant and query.text not in held_texts]
    assert training_queries and held_pages
    assert not held_pages & {f"manual/{label.page}" for query in training_queries for label in query.relevant}

    def compute_score_margin(pipeline, query):
        scores = {hit.page_id: hit.score for hit in lab.search(query.text, 100, pipeline=pipeline)}
        return scores[f"manual/{query.relevant[0].page}"] - np.mean(list(scores.values()))

    assert (
        np.mean(
            [
                compute_score_margin(dense(model=tuned.model), query) - compute_score_margin(dense(), query)
                for query in training_queries
            ]
        )
        > 0.002
    )
    assert lab.compare({"mine": tuned.pipeline}, tuned.held_out).table["nDCG@10"]["mine"] > 0.7
    lab.export(tmp_path / "server", tuned.pipeline)
    assert str(tmp_path) not in (tmp_path / "server" / "pipeline.json").read_text()


def test_an_existing_directory_is_never_overwritten(lab, docs):
    with pytest.raises(DocmcpError, match="exists already"):
        lab.fine_tune(docs)


def test_no_batch_uses_a_positive_as_a_negative():
    pairs = [TrainingPair(f"query {number % 70}", f"passage {number}", number % 45) for number in range(400)]
    batches = list(_build_batches(pairs))
    assert sum(map(len, batches)) > 390
    for batch in batches:
        assert len({pair.page for pair in batch}) == len({pair.query for pair in batch}) == len(batch)
