"""Do mined and generated queries order retrievers as real ones do? Prints the figures of docs/labelling.md.

    python benchmarks/labels.py LAB REAL [GENERATED]

LAB holds the documentation; REAL and GENERATED are query sets for it.
"""

import sys

from docmcp_lab import Lab, bm25, dense, fuse
from docmcp_lab.evaluation.held_out import get_held_out_engine
from docmcp_lab.evaluation.labelling.generation import MAX_OVERLAP
from docmcp_lab.evaluation.metrics import PRIMARY_METRIC, compute_query_metrics
from docmcp_lab.evaluation.overlap import IdfWeights
from docmcp_lab.evaluation.queries.qrels import resolve_qrels
from docmcp_lab.evaluation.queries.query_set import QuerySet


def print_row(lab: Lab, name: str, queries: QuerySet) -> None:
    engine = get_held_out_engine(lab.engine, queries)
    qrels, scores = resolve_qrels(queries, engine.store), []
    for pipeline in (bm25(), dense(), fuse(bm25(), dense())):
        retriever = engine.get_retriever(pipeline)
        run = list(map(retriever.get_page_ids, retriever.run([query.text for query in qrels.queries])))
        scores.append(f"{compute_query_metrics(run, qrels.grades)[PRIMARY_METRIC].mean():.3f}")
    print(f"| {name} | {len(qrels.queries)} | {' | '.join(scores)} |")


def filter_by_overlap(lab: Lab, queries: QuerySet, limit: float) -> QuerySet:
    texts = {page.id: f"{page.title}\n{page.markdown}" for page in lab.pages()}
    idf = IdfWeights(texts.values())
    return QuerySet(
        query
        for query in resolve_qrels(queries, lab.engine.store).queries
        if all(idf.compute_overlap(query.text, texts[label.page]) <= limit for label in query.relevant)
    )


def main(lab_directory: str, real: str, generated: str = "") -> None:
    lab = Lab(lab_directory)
    print("| Queries | Count | bm25 | dense | hybrid |")
    print_row(lab, "mined", lab.mine_queries())
    for name, path in {"real": real, "generated": generated}.items():
        if path:
            print_row(lab, name, queries := lab.queries(path))
            for limit in (1.5, MAX_OVERLAP):
                print_row(lab, f"{name}, overlap at most {limit:g}", filter_by_overlap(lab, queries, limit))


if __name__ == "__main__":
    main(*sys.argv[1:])
