"""Fits the default pipeline's weights and whitening, and scores each set under a fit on the other sets alone.

Prints the fit for docmcp_lab/retrieval/defaults.py and writes the scores to docs/ranking.csv.
"""

import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
from labelled_sets import ALL, CORE, LabelledSet, create_parser, print_row

from docmcp_lab import Pipeline, bm25, by_window, default_pipeline, definitions, dense, fuse
from docmcp_lab.evaluation.learning import FusionFeatures, fit_weights
from docmcp_lab.evaluation.statistics import compute_margin
from docmcp_lab.evaluation.tuning.fusion import (
    replace_weights,
    require_fusion,
    select_candidates,
)
from docmcp_lab.retrieval.models.registry import ModelRegistry
from docmcp_lab.retrieval.models.runtimes.cpu import OnnxEncoder

TABLE = Path(__file__).parents[1] / "docs" / "ranking.csv"
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
EQUAL_WEIGHT = 0.25
SHRINKAGE = 300
WHITENINGS = (0.0, 0.1, 0.2, 0.3, 0.4)
Fitter = Callable[[Sequence[LabelledSet]], Pipeline]


def create_fitter(pipeline: Pipeline, sets: Sequence[LabelledSet]) -> Fitter:
    """A function that gives `pipeline` with weights fitted on some of `sets`."""
    # The shipped weights must leak into nothing. Lone names are too few for labels to move their weight.
    arms = require_fusion(pipeline).inputs
    start = [EQUAL_WEIGHT * (2 if arm == definitions() else 1) for arm in arms]
    fusion, features = require_fusion(replace_weights(pipeline, start)), {}
    for dataset in sets:
        retriever = dataset.lab.engine.get_retriever(fusion)
        runs = [arm.run([query.text for query in dataset.qrels.queries]) for arm in retriever.inputs]
        labels = dataset.qrels.get_grades_by_index(retriever.corpus.snapshot)
        features[dataset.name] = select_candidates(fusion, FusionFeatures.from_runs(fusion, runs, labels))

    def fit(training_sets: Sequence[LabelledSet]) -> Pipeline:
        weights = fit_weights(
            [features[dataset.name] for dataset in training_sets], start, shrinkage=SHRINKAGE
        )
        return replace_weights(pipeline, weights.round(2).tolist())

    return fit


def combine_fitters(fitters: Sequence[Fitter]) -> Fitter:
    """The choice, too, depends only on the sets that are seen."""
    return lambda training_sets: max(
        (fit(training_sets) for fit in fitters),
        key=lambda pipeline: np.mean([dataset.compute_scores(pipeline).mean() for dataset in training_sets]),
    )


def score_held_out(fit: Fitter, sets: Sequence[LabelledSet]) -> dict[str, np.ndarray]:
    """Each set's scores under a fit on the others."""
    return {
        dataset.name: dataset.compute_scores(fit([other for other in sets if other is not dataset]))
        for dataset in sets
    }


def replace_whitening(pipeline: Pipeline, strength: float) -> Pipeline:
    settings = {**pipeline.settings, "whiten": strength} if pipeline.name == "dense" else pipeline.settings
    return replace(
        pipeline, settings=settings, inputs=tuple(replace_whitening(arm, strength) for arm in pipeline.inputs)
    )


def build_ablations(pipeline: Pipeline) -> dict[str, Pipeline]:
    """`pipeline` less each arm of its fusion, less each stage that reorders one input, and less whitening."""
    fusion = require_fusion(pipeline)
    varied = {
        f"without {arm}": replace_stage(
            pipeline, fusion, fuse(*(stage for stage in fusion.inputs if stage != arm))
        )
        for arm in fusion.inputs
    }
    inert_names = ("confidence", "balance_sets")  # Neither reorders the pages of one set.
    following = (
        stage for stage in pipeline.walk() if len(stage.inputs) == 1 and stage.name not in inert_names
    )
    varied |= {
        f"without {stage.name}()": replace_stage(pipeline, stage, stage.inputs[0]) for stage in following
    }
    return varied | {"without whitening": replace_whitening(pipeline, 0.0)}


def replace_stage(pipeline: Pipeline, old: Pipeline, new: Pipeline) -> Pipeline:
    inputs = tuple(replace_stage(arm, old, new) for arm in pipeline.inputs)
    return new if pipeline == old else replace(pipeline, inputs=inputs)


def summarize_scores(name: str, scores: dict[str, np.ndarray]) -> list[dict[str, object]]:
    """Each set's mean with half its 95% interval, and likewise for the mean of the core sets."""
    cells = {set_name: (values.mean(), float(compute_margin(values))) for set_name, values in scores.items()}
    means, margins = np.transpose([cells[set_name] for set_name in CORE])
    cells["core mean"] = (means.mean(), np.linalg.norm(margins) / len(CORE))
    print_row(name, *(f"{mean:.3f} ± {margin:.3f}" for mean, margin in cells.values()))
    return [{"system": name, "set": key, "nDCG@10": v[0], "margin": v[1]} for key, v in cells.items()]


def main() -> None:
    options = create_parser(__doc__).parse_args()
    sets = [LabelledSet(name, options.sets, options.labs) for name in ALL]
    fit = combine_fitters(
        [create_fitter(replace_whitening(default_pipeline(), strength), sets) for strength in WHITENINGS]
    )
    print("Fitted on all sets:", fit(sets))
    print_row("nDCG@10", *ALL, "core mean")
    rows = summarize_scores("default", score_held_out(fit, sets))
    baselines = {"bm25()": bm25(), "dense()": dense(), "fuse(bm25(), dense())": fuse(bm25(), dense())}
    for name, pipeline in baselines.items():
        rows += summarize_scores(name, {dataset.name: dataset.compute_scores(pipeline) for dataset in sets})
    varied = {"whole": default_pipeline(), **build_ablations(default_pipeline())}
    results = {name: score_held_out(create_fitter(pipeline, sets), sets) for name, pipeline in varied.items()}
    with patch("docmcp_lab.retrieval.index.chunks._get_directory_words", return_value=()):
        plain = [LabelledSet(name, options.sets, options.labs / "without-directories") for name in ALL]
        results["without directories in chunks"] = score_held_out(
            create_fitter(default_pipeline(), plain), plain
        )
    exact_runtime = partial(OnnxEncoder, exact=True)
    with (
        patch.object(ModelRegistry.load_compiled_encoder, "__defaults__", (exact_runtime,)),
        patch("docmcp_lab.retrieval.index.vector_index.MAX_EXACT_ROWS", sys.maxsize),
    ):
        exact = [LabelledSet(name, options.sets, options.labs) for name in ALL]
        results["without quantising"] = score_held_out(create_fitter(default_pipeline(), exact), exact)
    full_scores = results.pop("whole")
    for name, scores in results.items():
        rows += summarize_scores(name, {dataset: scores[dataset] - full_scores[dataset] for dataset in ALL})
    pd.DataFrame(rows).round(4).to_csv(TABLE, index=False)

    scifact = sets[ALL.index("scifact")]
    good_hybrid = fuse(bm25(over="pages"), by_window() >> dense(model=MINILM), method="rrf")
    for pipeline in (dense(model=MINILM), good_hybrid):
        print_row("scifact", pipeline, scifact.compute_scores(pipeline).mean())


if __name__ == "__main__":
    main()
