"""How often the reply of search_docs holds the answer, beside plain hybrid search over whole chunks.

ANSWERS holds ray.jsonl, django.jsonl and pandas.jsonl. A row has a `query`, its `keywords`,
a guessed `sentence`, and `evidence`, a list of {"text": ...}.
Each set is scored with block weights fitted on the other two.
"""

import json
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import batched
from pathlib import Path
from unittest.mock import patch

import numpy as np
from labelled_sets import LabelledSet, create_parser, print_row
from scipy.optimize import minimize
from scipy.special import softmax

from docmcp_lab import Lab, Query, bm25, dense, fuse
from docmcp_lab.core.text.markdown import parse_blocks, strip_link_targets
from docmcp_lab.core.text.tokens import count_tokens
from docmcp_lab.evaluation.answers import collect_trigrams, holds_answer, render_replies
from docmcp_lab.retrieval.passages import scoring
from docmcp_lab.retrieval.query import REPLY_PAGES, SearchContext
from docmcp_lab.retrieval.retriever import Retriever

SETS = {"ray": "ray", "django": "django-guides", "pandas": "pandas-api"}
BUDGETS = (1120, 2000)
FORMS: dict[str, Callable[[dict], Query]] = {
    "question": lambda row: Query(row["query"]),
    "keywords": lambda row: Query(row["keywords"]),
    "all three": lambda row: Query(row["query"], (row["keywords"], row["sentence"])),
}
FITTED_CHUNKS = 40
L2_PENALTY = 1e-3
PAGES_PER_DOCUMENT = 12


@dataclass
class AnswerSet:
    lab: Lab
    rows: list[dict]

    def __post_init__(self) -> None:
        self.retriever = self.lab.engine.get_retriever().prepare()
        self.quotes = [[evidence["text"] for evidence in row["evidence"]] for row in self.rows]
        self.contexts = {
            name: [self.retriever.create_context(build_query(row)) for row in self.rows]
            for name, build_query in FORMS.items()
        }

    def score_replies(self, replies: Sequence[str]) -> float:
        return float(np.mean(list(map(holds_answer, replies, self.quotes, strict=True))))

    def score_selector(self, form: str) -> list[float]:
        return [
            self.score_replies(render_replies(self.retriever, self.contexts[form], budget))
            for budget in BUDGETS
        ]

    def score_plain_hybrid(self, form: str) -> list[float]:
        retriever = self.lab.engine.get_retriever(fuse(dense(), bm25()))
        return [
            self.score_replies(render_whole_chunks(retriever, self.contexts[form], budget))
            for budget in BUDGETS
        ]

    def collect_examples(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """For each query with an answer among its candidate blocks: their features, and which hold it."""
        examples, corpus = [], self.retriever.corpus
        for contexts in self.contexts.values():
            results = self.retriever.run_query_set(contexts)
            for context, result, quotes in zip(contexts, results, self.quotes, strict=True):
                chunks, features = scoring.score_chunks(result, corpus, context.query, REPLY_PAGES)
                blocks = scoring.score_blocks(
                    corpus, context.query, chunks[:FITTED_CHUNKS], features[:FITTED_CHUNKS]
                )
                labels = np.array(
                    [is_evidence(candidate.block.text, quotes) for candidate in blocks.candidates]
                )
                if labels.any():
                    examples.append((blocks.features, labels))
        return examples


def is_evidence(text: str, quotes: Sequence[str]) -> bool:
    """Whether a block holds a short quote, or is a part of a long one."""
    return holds_answer(text, quotes) or (
        len(collect_trigrams(text)) >= 6 and holds_answer(" ".join(quotes), [text])
    )


def render_whole_chunks(
    retriever: Retriever, contexts: Sequence[SearchContext], max_tokens: int
) -> list[str]:
    """Chunks by standardised cosine plus standardised BM25, without link targets, while they fit."""
    replies, corpus = [], retriever.corpus
    for context, result in zip(contexts, retriever.run_query_set(contexts), strict=True):
        indexes, features = scoring.score_chunks(result, corpus, context.query, len(result.ranking.pages))
        reply = ""
        for index in indexes[(-features[:, 0]).argsort(kind="stable")[:FITTED_CHUNKS]].tolist():
            chunk = corpus.chunks[index]
            header = " > ".join((chunk.page_id, *chunk.headings[-1:]))
            entry = f"## {header}\n{strip_link_targets(chunk.markdown)}\n\n"
            reply += entry if count_tokens(reply + entry) <= max_tokens else ""
        replies.append(reply)
    return replies


def fit_weights(example_sets: Sequence[list[tuple[np.ndarray, np.ndarray]]]) -> dict[str, float]:
    """Maximise the softmax probability of the blocks that hold the answer. Each set counts equally."""

    def compute_loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        loss, gradient = L2_PENALTY * weights @ weights, 2 * L2_PENALTY * weights
        for examples in example_sets:
            share = 1 / len(examples) / len(example_sets)
            for features, labels in examples:
                probabilities = softmax(features @ weights)
                total = probabilities[labels].sum()
                loss -= share * np.log(total)
                gradient += share * (probabilities - probabilities * labels / total) @ features
        return loss, gradient

    fitted = minimize(compute_loss, np.zeros(len(scoring.WEIGHTS)), jac=True, method="L-BFGS-B").x
    return dict(zip(scoring.WEIGHTS, fitted.round(2).tolist(), strict=True))


def build_lab_without_headings(source: Lab, directory: Path) -> Lab:
    """The pages of `source` without their headings, joined into a few long documents."""
    lab = Lab(directory / "lab")
    if not lab.sets():
        (directory / "docs").mkdir(parents=True, exist_ok=True)
        for number, pages in enumerate(batched(source.pages(), PAGES_PER_DOCUMENT)):
            text = "\n\n".join(
                re.sub(r"\n+$", "", page.markdown[block.start : block.end])
                for page in pages
                for block in parse_blocks(page.markdown)
                if block.kind != "heading"
            )
            (directory / "docs" / f"part-{number}.md").write_text(text, "utf-8")
        lab.add("long", directory / "docs")
    return lab


def print_scores(label: str, scores: Sequence[Sequence[float]]) -> None:
    cells = [*scores, np.mean(scores, axis=0)]
    print_row(label, *(" / ".join(f"{value:.3f}" for value in cell) for cell in cells))


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("answers", type=Path)
    parser.add_argument("--without-headings", action="store_true", help="also score django as long documents")
    arguments = parser.parse_args()
    answer_sets = {}
    for name, set_name in SETS.items():
        rows = list(map(json.loads, (arguments.answers / f"{name}.jsonl").read_text("utf-8").splitlines()))
        answer_sets[name] = AnswerSet(LabelledSet(set_name, arguments.sets, arguments.labs).lab, rows)
    examples = {name: answer_set.collect_examples() for name, answer_set in answer_sets.items()}
    print("Weights fitted on all sets:", fit_weights(list(examples.values())))
    held_out_weights = {
        name: fit_weights([examples[other] for other in SETS if other != name]) for name in SETS
    }

    def score_held_out(answer_set: AnswerSet, name: str, form: str) -> list[float]:
        with patch.dict(scoring.WEIGHTS, held_out_weights[name]):
            return answer_set.score_selector(form)

    print_row("Within 1,120 / 2,000 tokens", *SETS, "mean")
    for form in FORMS:
        print_scores(form, [score_held_out(answer_sets[name], name, form) for name in SETS])
        print_scores(
            f"{form}, plain hybrid chunks", [answer_sets[name].score_plain_hybrid(form) for name in SETS]
        )
    if arguments.without_headings:
        django = answer_sets["django"]
        documents = AnswerSet(build_lab_without_headings(django.lab, arguments.labs / "long"), django.rows)
        for form in FORMS:
            print_scores(f"{form}, no headings", [score_held_out(documents, "django", form)])
            print_scores(f"{form}, no headings, plain hybrid chunks", [documents.score_plain_hybrid(form)])


if __name__ == "__main__":
    main()
