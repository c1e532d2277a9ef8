"""What fine-tuning with the default settings gains, on the queries that it held out."""

from tempfile import TemporaryDirectory
from time import perf_counter

from labelled_sets import LabelledSet, create_parser, print_row

from docmcp_lab import default_pipeline, dense
from docmcp_lab.evaluation.statistics import compute_margin


def main() -> None:
    options = create_parser(__doc__).parse_args()
    print_row("Set", "Held-out queries", "Training", "`dense()`", "Change", "Default", "Change")
    for name in ("emanual-tv", "ray"):
        dataset = LabelledSet(name, options.sets, options.labs)
        with TemporaryDirectory() as directory:
            started = perf_counter()
            tuned = dataset.lab.fine_tune(f"{directory}/model", dataset.queries)
            cells: list[object] = [f"`{name}`", len(tuned.held_out), f"{perf_counter() - started:.0f} s"]
            for build_pipeline in (dense, default_pipeline):
                before, after = (
                    dataset.compute_scores(build_pipeline(model=model), tuned.held_out)
                    for model in ("", tuned.model)
                )
                cells += [
                    before.mean(),
                    f"{(after - before).mean():+.3f} ± {compute_margin(after - before):.3f}",
                ]
            print_row(*cells)


if __name__ == "__main__":
    main()
