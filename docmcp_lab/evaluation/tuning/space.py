"""The search space of tuning: variations of a baseline, or the user's pipelines."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from math import prod
from typing import Any

from docmcp_lab.core.errors import InputError
from docmcp_lab.core.validation import validate_integer
from docmcp_lab.evaluation.learning import get_weights
from docmcp_lab.evaluation.tuning.fusion import find_fusion, replace_fusion, replace_inputs
from docmcp_lab.retrieval.pipeline import Pipeline
from docmcp_lab.retrieval.stages.combiners.fuse import fuse
from docmcp_lab.retrieval.stages.rerankers.prior import prior
from docmcp_lab.retrieval.stages.retrievers.bm25 import bm25
from docmcp_lab.retrieval.text.chunkers import Chunker

type Space = Sequence[Pipeline] | Mapping[str, Pipeline] | Callable[..., Pipeline]
type Grid = Mapping[str, Sequence[Any]]
MAX_TRIALS = 10_000
# Sampling stops after this many consecutive repeats, or ten per distinct point if that is more.
_MAX_REPEATS = 200
_DEFAULT = "default"


@dataclass(frozen=True)
class Trial:
    """A pipeline to score. If `fitted`, its fusion's weights are fitted first.

    `changes` counts its differences from the baseline. The stages after the fusion of `template` are omitted
    while trials are compared, and restored by `complete_pipeline`.
    """

    settings: Mapping[str, Any]
    pipeline: Pipeline
    fitted: bool = False
    changes: int = 0
    template: Pipeline | None = None

    def complete_pipeline(self, pipeline: Pipeline) -> Pipeline:
        return replace_fusion(self.template, pipeline) if self.template else pipeline


def build_default_trials(
    baseline: Pipeline,
    *,
    arms: Sequence[Pipeline] = (),
    chunkers: Sequence[Chunker] = (),
    models: Sequence[str] = (),
    rerankers: Sequence[Pipeline] = (),
    fit: bool = True,
    without_model: bool = False,
    refit_settings: bool = True,
) -> list[Trial]:
    """Return the baseline, then its variations by change count.

    `without_model` adds keyword-only ones. `refit_settings` fits the weights for each cheap setting's value.
    """
    fusion = find_fusion(baseline)
    template, start = (baseline, fusion) if fusion else (None, baseline)
    fusion = fusion or fuse(baseline)
    offered = (*_build_extra_inputs(fusion), *_validate_list("arms", arms, Pipeline))
    extra = [arm for arm in dict.fromkeys(offered) if arm not in fusion.inputs]
    cheap_axes: dict[str, Sequence[Any]] = {}
    for stage in fusion.walk():
        for name, values in stage.traits.tuning_values:
            cheap_axes.setdefault(name, (stage.settings[name], *values))
    # The first value of each axis changes nothing.
    axes: dict[str, Sequence[Any]] = {
        "weights": (_DEFAULT, "fitted", *(["fitted, more arms"] if extra else [])) if fit else (_DEFAULT,),
        **cheap_axes,
        "chunker": (None, *_validate_list("chunkers", chunkers, Chunker)),
        "model": (None, *_validate_list("models", models, str), *([False] if without_model else [])),
        "reranker": (None, *_validate_list("rerankers", rerankers, Pipeline)),
    }
    axes = {name: list(dict.fromkeys(values)) for name, values in axes.items()}
    cheap_weights = axes["weights"][-1 if refit_settings else 0]
    trials = []
    for point in _enumerate_grid(axes):
        changed = {name: value for name, value in point.items() if value != axes[name][0]}
        # To limit the grid, cheap settings combine with no costly axis, and with one weights value.
        costly = changed.keys() & {"chunker", "model", "reranker"} or point["weights"] != cheap_weights
        if costly and changed.keys() & cheap_axes.keys():
            continue
        added = extra if point["weights"] == "fitted, more arms" else []
        if varied := _apply_changes(fusion, added, changed) if changed else start:
            settings = {
                name: _format_axis_value(name, value) for name, value in point.items() if len(axes[name]) > 1
            }
            trials.append(Trial(settings, varied, "weights" in changed, len(changed), template))
    return sorted(trials, key=lambda trial: trial.changes)


def build_custom_trials(
    baseline: Pipeline, space: Space, grid: Grid | None, count: int, seed: int
) -> list[Trial]:
    """The baseline, then the pipelines of `space` as they are."""
    points: list[tuple[Mapping[str, Any], Pipeline]]
    if callable(space):
        points = list(
            _sample_pipelines(space, count, seed) if grid is None else _build_grid_pipelines(space, grid)
        )
    elif grid is not None:
        raise InputError("grid= needs space= to be a function that takes the grid's names as arguments.")
    elif isinstance(space, Mapping):
        points = [({"name": name}, pipeline) for name, pipeline in space.items()]
    else:
        points = [({}, pipeline) for pipeline in _validate_list("space", space, Pipeline)]
    distinct: dict[Pipeline, Trial] = {}
    for settings, pipeline in points:
        if not isinstance(pipeline, Pipeline):
            raise InputError(f"The space gave {pipeline!r} for {settings}. Give a pipeline, such as bm25().")
        distinct.setdefault(
            pipeline, Trial({name: _format_value(v) for name, v in settings.items()}, pipeline)
        )
    if not distinct:
        raise InputError("The space holds no pipeline. Give at least one.")
    return [distinct.pop(baseline, Trial({}, baseline)), *distinct.values()]


def _build_extra_inputs(fusion: Pipeline) -> Sequence[Pipeline]:
    # A prior orders its input's pages, and a supplementary input finds none for most queries.
    weighted = zip(fusion.inputs, get_weights(fusion), strict=True)
    heaviest = max(weighted, key=lambda pair: (not pair[0].traits.supplementary, pair[1]))[0]
    # One model under two settings gives two signals for one embedding of the query.
    variants = (
        stage.with_settings(**{name: values[-1] for name, values in stage.traits.tuning_values})
        for stage in fusion.inputs
        if stage.traits.model
    )
    return (
        *variants,
        heaviest >> prior(prefer="long pages"),
        heaviest >> prior(prefer="short paths"),
        bm25(over="pages", pairs=True),
        # With k1=0 a page scores the IDF of each query term that it has, however often.
        bm25(over="pages", k1=0),
        bm25(over="titles"),
        bm25(over="titles", pairs=True),
    )


def _apply_changes(
    fusion: Pipeline, added: Sequence[Pipeline], changed: Mapping[str, Any]
) -> Pipeline | None:
    def update_stage(stage: Pipeline, *, is_added: bool) -> Pipeline:
        traits = stage.traits
        settings = dict(stage.settings)
        if not is_added:
            settings |= {name: changed[name] for name, _ in traits.tuning_values if name in changed}
        if changed.get("model") and traits.model and traits.model.kind == "embedding":
            settings[traits.model_setting] = changed["model"]
            # The pinned revision belongs to the previous model.
            if "revision" in settings:
                settings["revision"] = ""
        chunker = stage.chunker if stage.inputs else changed.get("chunker", stage.chunker)
        inputs = tuple(update_stage(input_stage, is_added=is_added) for input_stage in stage.inputs)
        return replace(stage, settings=settings, inputs=inputs, chunker=chunker)

    weighted = [*zip(fusion.inputs, get_weights(fusion), strict=True), *((arm, 0.0) for arm in added)]
    if changed.get("model") is False:
        weighted = [pair for pair in weighted if not any(stage.traits.model for stage in pair[0].walk())]
    if not weighted:
        return None
    inputs = [update_stage(arm, is_added=arm in added) for arm, _ in weighted]
    varied = replace_inputs(fusion, inputs, [weight for _, weight in weighted])
    return varied >> changed["reranker"] if "reranker" in changed else varied


def _enumerate_grid(grid: Grid) -> Iterator[dict[str, Any]]:
    if (size := prod(map(len, grid.values()))) > MAX_TRIALS:
        raise InputError(f"The grid has {size:,} points. Try at most {MAX_TRIALS:,}, or sample with Optuna.")
    return (dict(zip(grid, values, strict=True)) for values in product(*grid.values()))


def _build_grid_pipelines(
    build_pipeline: Callable[..., Pipeline], grid: Grid
) -> Iterator[tuple[dict[str, Any], Pipeline]]:
    for name, values in grid.items():
        if isinstance(values, str) or not hasattr(values, "__len__"):
            raise InputError(f"The grid's {name}={values!r} is not a list. Write {name!r}: [{values!r}].")
    return ((point, build_pipeline(**point)) for point in _enumerate_grid(grid))


def _sample_pipelines(
    build_pipeline: Callable[..., Pipeline], count: int, seed: int
) -> Iterator[tuple[Any, Pipeline]]:
    import optuna

    validate_integer("trials", count, 1, MAX_TRIALS)
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    # A sampler that learns from scores would be steered by the queries that are held out.
    study = optuna.create_study(sampler=optuna.samplers.RandomSampler(seed))
    optuna.logging.set_verbosity(verbosity)
    keys: set[str] = set()
    repeats = 0
    while len(keys) < count and repeats < max(_MAX_REPEATS, 10 * len(keys)):
        trial, repeats = study.ask(), repeats + 1
        try:
            pipeline = build_pipeline(trial)
        except optuna.TrialPruned:
            continue
        if (key := getattr(pipeline, "key", "")) not in keys:
            keys.add(key)
            repeats = 0
            yield trial.params, pipeline


def _validate_list(name: str, values: Any, kind: type) -> Sequence[Any]:
    items = list(values) if isinstance(values, list | tuple) else [values]
    for value in items:
        if not isinstance(value, kind):
            examples: dict[type, str] = {Chunker: "by_heading(size=600)", str: "a model's name"}
            example = examples.get(kind, "a called stage")
            raise InputError(f"{name}= holds {value!r}. Give a list of which each item is {example}.")
    return items


def _format_axis_value(axis: str, value: object) -> object:
    if value is False or (value is None and axis == "reranker"):
        return "none"
    return _DEFAULT if value is None else _format_value(value)


def _format_value(value: object) -> object:
    return value if isinstance(value, str | int | float) else repr(value)
