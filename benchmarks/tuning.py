"""Does tuning find real gains, resist false ones, and sweep quickly? Prints the figures of docs/tuning.md."""

import time
from collections.abc import Sequence

import numpy as np
from labelled_sets import CORE, LabelledSet, create_parser, drop_cached_rankings, print_row

from docmcp_lab import Pipeline, QuerySet, bm25, default_pipeline, dense, fuse, rerank
from docmcp_lab.evaluation.tuning.fusion import replace_weights, require_fusion

SAMPLES = (20, 50, 100)

SWEPT = 200
SECOND_MODEL = "intfloat/e5-small-v2"
MORE_MODELS = (
    dense(model=SECOND_MODEL, whiten=0.1),
    dense(model=SECOND_MODEL, over="pages", whiten=0.1),
    fuse(bm25(), dense()).top(20) >> rerank(candidates=20, blend=1),
)


def tune_on_all_labels(
    dataset: LabelledSet, arms: Sequence[Pipeline], split_count: int
) -> tuple[float, float]:
    lab, queries = dataset.lab, dataset.queries
    started = time.perf_counter()
    splits = [lab.tune(queries, arms=arms, remember=False)]
    seconds = time.perf_counter() - started
    splits += [lab.tune(queries, arms=arms, remember=False, seed=seed) for seed in range(1, split_count)]
    scores = [split.score for split in splits]
    significant_count = sum(split.significant for split in splits)
    remark = f"{min(scores):.3f} to {max(scores):.3f}; {significant_count} of {split_count} significant"
    remark += f"; {seconds:.0f} s"
    name = f"`{dataset.name}`" + ", more models" * bool(arms)
    print_row(name, "its held-out folds", splits[0].default_score, np.mean(scores), remark)
    return splits[0].default_score, float(np.mean(scores))


def tune_on_samples(ray: LabelledSet, size: int, seeds: int) -> None:
    lab, queries, results = ray.lab, ray.queries, []
    for seed in range(seeds):
        order = np.random.default_rng(seed).permutation(len(queries))
        train, test = (QuerySet(queries[int(i)] for i in part) for part in np.split(order, [size]))
        selected = lab.tune(train, remember=False).pipeline
        scores = [ray.compute_scores(pipeline, test).mean() for pipeline in (default_pipeline(), selected)]
        results.append((*scores, selected != default_pipeline()))
    default, tuned, changed = np.array(results).T
    remark = f"left the default {changed.sum():.0f} of {seeds} times; mean {(tuned - default).mean():+.4f}"
    print_row(f"{size} `ray` queries", "the other `ray` queries", default.mean(), tuned.mean(), remark)


def tune_on_generated_labels(ray: LabelledSet, generated: QuerySet) -> None:
    for allow_copied in (False, True):
        selected = ray.lab.tune(generated, remember=False, allow_copied=allow_copied).pipeline
        remark = (
            "with `allow_copied=True`" if allow_copied else "default kept" * (selected == default_pipeline())
        )
        print_row(
            "`ray-synthetic`",
            "`ray`",
            ray.compute_scores(default_pipeline()).mean(),
            ray.compute_scores(selected).mean(),
            remark,
        )


def time_sweep(ray: LabelledSet) -> None:
    """Both sides start with no cached ranking or query vector. Each time is the best of three."""
    fusion = require_fusion(default_pipeline())
    weightings = np.random.default_rng(0).dirichlet(np.ones(len(fusion.inputs)), SWEPT)
    space = [replace_weights(fusion, weights.tolist()) for weights in weightings]
    jobs = (
        lambda: ray.compute_scores(fusion),
        lambda: ray.lab.tune(ray.queries, space, baseline=fusion, remember=False),
    )
    seconds = []
    for job in jobs * 3:
        drop_cached_rankings(ray.lab)
        started = time.perf_counter()
        job()
        seconds.append(time.perf_counter() - started)
    single_seconds, sweep_seconds = min(seconds[::2]), min(seconds[1::2])
    print_row(
        f"{SWEPT} fusions on `ray`",
        "seconds, against one uncached run",
        f"{single_seconds:.1f}",
        f"{sweep_seconds:.1f}",
        f"{sweep_seconds / single_seconds:.1f}×",
    )


def main() -> None:
    options = create_parser(__doc__)
    options.add_argument("--splits", type=int, default=4, help="random splits of each set into folds")
    options.add_argument("--seeds", type=int, default=20, help="samples of each size")
    options.add_argument(
        "--more-models", action="store_true", help="also offer MORE_MODELS; takes long on a CPU"
    )
    options.add_argument("--only-sweep", action="store_true")
    arguments = options.parse_args()
    sets = {name: LabelledSet(name, arguments.sets, arguments.labs) for name in (*CORE, "conala")}
    ray = sets["ray"]
    print_row("Tuned on", "Scored on", "Default", "Tuned", "")
    print_row(*["---"] * 5)
    if not arguments.only_sweep:
        for arms in ((), MORE_MODELS) if arguments.more_models else ((),):
            means = np.mean([tune_on_all_labels(sets[name], arms, arguments.splits) for name in CORE], axis=0)
            print_row("mean of those four", "", *means, "")
        tune_on_all_labels(sets["conala"], (), arguments.splits)
        for size in SAMPLES:
            tune_on_samples(ray, size, arguments.seeds)
        tune_on_generated_labels(ray, ray.lab.queries(arguments.sets / "ray-synthetic"))
    time_sweep(ray)


if __name__ == "__main__":
    main()
