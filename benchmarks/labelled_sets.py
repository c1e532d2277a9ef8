"""The labelled sets that the ranking benchmarks share: six public ones, and the two in eval_sets/."""

import argparse
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from docmcp_lab import Lab, Pipeline, QuerySet
from docmcp_lab.evaluation.metrics import PRIMARY_METRIC, compute_query_metrics
from docmcp_lab.evaluation.queries.files import load_queries
from docmcp_lab.evaluation.queries.qrels import Qrels, resolve_qrels

CORE = ("ray", "anthropic-docs", "ordqa", "emanual-tv")
ALL = (*CORE, "conala", "scifact", "pandas-api", "django-guides")
SHIPPED = Path(__file__).parents[1] / "eval_sets"
_SOURCES = {
    "pandas-api": {"source": "pkg:pandas"},
    "django-guides": {
        "source": "/usr/share/doc/python-django-doc/html",
        "include": ["topics/", "howto/", "intro/", "faq/"],
    },
}


def create_parser(description: str) -> argparse.ArgumentParser:
    options = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    options.add_argument(
        "sets", type=Path, help="holds the public sets, each as a BEIR directory of its name"
    )
    options.add_argument("labs", type=Path, help="gets a lab for each set; one that exists is reused")
    return options


@dataclass
class LabelledSet:
    name: str
    sets: Path
    labs: Path

    @cached_property
    def lab(self) -> Lab:
        lab = Lab(self.labs / self.name)
        if not lab.sets():
            lab.add(self.name, **_SOURCES.get(self.name, {"source": self.sets / self.name}))
        drop_cached_rankings(lab)
        return lab

    @cached_property
    def queries(self) -> QuerySet:
        shipped = SHIPPED / self.name / "queries.jsonl"
        return load_queries(shipped if self.name in _SOURCES else self.sets / self.name)

    @cached_property
    def qrels(self) -> Qrels:
        return resolve_qrels(self.queries, self.lab.engine.store)

    def compute_scores(self, pipeline: Pipeline, queries: QuerySet | None = None) -> np.ndarray:
        """nDCG@10 of each query that has an answer."""
        qrels = self.qrels if queries is None else resolve_qrels(queries, self.lab.engine.store)
        retriever = self.lab.engine.get_retriever(pipeline)
        run = retriever.run([query.text for query in qrels.queries])
        top_pages = [ranking.pages[:10].tolist() for ranking in run]
        return compute_query_metrics(
            top_pages, qrels.get_grades_by_index(retriever.corpus.snapshot), [PRIMARY_METRIC]
        )[PRIMARY_METRIC]


def drop_cached_rankings(lab: Lab) -> None:
    """Drop the cached rankings."""
    lab.engine.cache.delete_by_owner([lab.engine.get_retriever().corpus.snapshot.name])


def print_row(*cells: object) -> None:
    print("|", " | ".join(f"{c:.3f}" if isinstance(c, float) else str(c) for c in cells), "|", flush=True)
