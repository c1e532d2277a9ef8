"""Pipelines, which are immutable trees of plain data, and the `stage` decorator that makes their nodes."""

import importlib
import uuid
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial, update_wrapper
from typing import Any, overload

from docmcp_lab.core.errors import StageError
from docmcp_lab.core.hashing import compute_digest
from docmcp_lab.core.public_names import STAGE_MODULES
from docmcp_lab.core.validation import validate_integer
from docmcp_lab.core.version import PIPELINE_FORMAT
from docmcp_lab.retrieval.contracts import Traits
from docmcp_lab.retrieval.definition import (
    DEFAULT_TRAITS,
    Pin,
    Prepare,
    Settings,
    StageDefinition,
    TraitsDeclaration,
    bind_settings,
    capture_definition,
    format_changed_settings,
    load_definition,
)
from docmcp_lab.retrieval.ranking import DEFAULT_DEPTH
from docmcp_lab.retrieval.text.chunkers import Chunker, SizeChunker, by_heading


@dataclass(frozen=True, eq=False, repr=False)
class Pipeline:
    """A stage with its settings and inputs. Make one by calling a stage; combine with `>>` and `top`."""

    definition: StageDefinition
    settings: Settings
    inputs: tuple[Pipeline, ...] = ()
    depth: int = DEFAULT_DEPTH
    # None: that of the first input, or for a retriever the default.
    chunker: Chunker | None = None

    @property
    def name(self) -> str:
        return self.definition.name

    @cached_property
    def traits(self) -> Traits:
        declaration = self.definition.traits
        return declaration(self.settings) if callable(declaration) else declaration

    def top(self, depth: int) -> Pipeline:
        """Keep only the best `depth` pages of this stage."""
        validate_integer("depth", depth)
        return replace(self, depth=depth)

    @property
    def _is_incomplete(self) -> bool:
        """Whether it consists of rewriters that have no pipeline to precede yet."""
        return all(stage.traits.rewrites_query for stage in self.walk())

    def __rshift__(self, successor: Pipeline | Chunker) -> Pipeline:
        if self._is_incomplete and isinstance(successor, Chunker):
            return successor >> self
        if not isinstance(successor, Pipeline):
            raise StageError(f"Only a called stage, such as rerank(), can follow >>, not {successor!r}.")
        if self._is_incomplete:
            input_pipeline = self.inputs[0] >> successor if self.inputs else successor
            return replace(
                self,
                inputs=(self.chunker >> input_pipeline if self.chunker else input_pipeline,),
                chunker=None,
            )
        if successor.traits.rewrites_query:
            raise StageError(
                f"The rewriter {successor.name} must come first: `{successor.name}() >> {self!r}`."
            )
        first, *others = successor.inputs or (None,)
        return replace(successor, inputs=(self >> first if first else self, *others))

    def __rrshift__(self, chunker: Chunker) -> Pipeline:
        """`chunker >> pipeline` sets the chunker of each retriever that has none."""
        if not isinstance(chunker, Chunker):
            raise StageError(f"Only a called stage or chunker can precede >>, not {chunker!r}.")
        if self.inputs:
            return replace(self, inputs=tuple(chunker >> pipeline for pipeline in self.inputs))
        return replace(self, chunker=self.chunker or chunker)

    @property
    def sources(self) -> list[str]:
        """The captured source of this stage and of its chunker, where they are a user's."""
        return [source for source in (self.definition.source, self.chunker and self.chunker.source) if source]

    def with_settings(self, **settings: Any) -> Pipeline:
        return replace(self, settings={**self.settings, **settings})

    def walk(self) -> Iterator[Pipeline]:
        """Every stage, inputs first."""
        for pipeline in self.inputs:
            yield from pipeline.walk()
        yield self

    @cached_property
    def models(self) -> tuple[str, ...]:
        """The names of the models that its stages run."""
        uses = (stage.traits.model for stage in self.walk())
        return tuple(dict.fromkeys(use.name for use in uses if use and use.name))

    @cached_property
    def cacheable(self) -> bool:
        """Whether its description and the pages decide its results."""
        return all(
            stage.traits.deterministic and not stage.definition.serialization_error for stage in self.walk()
        )

    @cached_property
    def key(self) -> str:
        """Equal for pipelines with equal descriptions."""
        code = self.definition.source or (uuid.uuid4().hex if self.definition.serialization_error else "")
        chunker_key = self.chunker.key if self.chunker else "None"
        input_keys = [pipeline.key for pipeline in self.inputs]
        return compute_digest(self.name, code, self.settings, input_keys, self.depth, chunker_key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Pipeline) and self.key == other.key

    def __hash__(self) -> int:
        return hash(self.key)

    def __repr__(self) -> str:
        arguments = list(map(repr, self.inputs)) if len(self.inputs) > 1 else []
        arguments += format_changed_settings(self.definition, self.settings)
        chunker = None if self.chunker == by_heading() else self.chunker
        predecessor = self.inputs[0] if len(self.inputs) == 1 else chunker
        prefix = f"{predecessor!r} >> " if predecessor else ""
        suffix = f".top({self.depth})" if self.depth != DEFAULT_DEPTH else ""
        call = f"{self.name}({', '.join(arguments)})"
        if self.traits.rewrites_query and self.inputs:
            is_chain = len(self.inputs[0].inputs) == 1 and not self.inputs[0].traits.rewrites_query
            call = f"{call} >> ({predecessor!r})" if is_chain else f"{call} >> {predecessor!r}"
            return f"({call}){suffix}" if suffix else call
        return f"{prefix}{call}{suffix}"

    def to_data(self) -> dict[str, Any]:
        """JSON data with every default spelled out, and the source of each of the user's stages."""
        return {"format": PIPELINE_FORMAT, **self._serialize()}

    def _serialize(self) -> dict[str, Any]:
        if self.definition.serialization_error:
            raise StageError(self.definition.serialization_error)
        required = {"stage": self.name, "settings": dict(self.settings), "depth": self.depth}
        optional = {
            "chunker": self.chunker and self.chunker.to_data(),
            "source": self.definition.source.splitlines(),
            "inputs": [pipeline._serialize() for pipeline in self.inputs],
        }
        return required | {name: value for name, value in optional.items() if value}

    @classmethod
    def from_data(cls, data: Mapping[str, Any]) -> Pipeline:
        """The inverse of `to_data`. It runs the source of users' stages, so load only what you trust."""
        if data.get("format", PIPELINE_FORMAT) != PIPELINE_FORMAT:
            raise StageError(f"The pipeline has format {data['format']}, which needs a newer docmcp-lab.")
        name = data["stage"]
        if "source" in data:
            definition = load_definition(name, data["source"])
        else:
            try:
                definition = getattr(importlib.import_module(STAGE_MODULES[name]), name).definition
            except (KeyError, ModuleNotFoundError) as error:
                raise StageError(f"The pipeline's stage {name!r} cannot be loaded: {error}.") from None
        inputs = tuple(map(cls.from_data, data.get("inputs", ())))
        chunker = _load_chunker(data["chunker"]) if "chunker" in data else None
        return cls(definition, bind_settings(definition, data["settings"]), inputs, data["depth"], chunker)


def _load_chunker(data: Mapping[str, Any]) -> Chunker:
    """The inverse of `Chunker.to_data`."""
    if "source" not in data:
        return SizeChunker(**data)
    from docmcp_lab.retrieval.user_chunker import FunctionChunker

    return FunctionChunker(
        load_definition(data["name"], data["source"]), data["settings"], data.get("revision", "")
    )


class Stage:
    """Calling it, with pipelines as inputs and keyword settings, describes work and does none."""

    def __init__(self, prepare: Prepare, **fields: Any) -> None:
        self.definition = StageDefinition(prepare.__name__, prepare, **fields)
        update_wrapper(self, prepare)

    def __repr__(self) -> str:
        return f"<stage {self.definition.name}>"

    def __call__(self, *inputs: Pipeline, **settings: Any) -> Pipeline:
        definition = self.definition
        for pipeline in inputs:
            if not isinstance(pipeline, Pipeline):
                raise StageError(
                    f"{definition.name}() was given {pipeline!r} as an input. Inputs are called stages, such "
                    "as bm25(); settings go by keyword."
                )
        if definition.prepare.__module__ != STAGE_MODULES.get(definition.name):
            definition = capture_definition(definition)
        return Pipeline(definition, bind_settings(definition, settings), inputs)


@overload
def stage(prepare: Prepare, /) -> Stage: ...
@overload
def stage(*, traits: TraitsDeclaration = ..., pin: Pin | None = ...) -> Callable[[Prepare], Stage]: ...
def stage(
    prepare: Prepare | None = None, /, *, traits: TraitsDeclaration = DEFAULT_TRAITS, pin: Pin | None = None
) -> Stage | Callable[[Prepare], Stage]:
    """Make a stage of `prepare(corpus, *, settings...)`, which returns `rank(query, *inputs)` or a `Ranker`.

    `prepare` runs once per corpus. `rank` returns a score for every chunk or every page, where 0 means
    no match, or a `Ranking`. `traits` are `Traits`, or a function of the settings that returns them.
    `pin(corpus, settings)` returns the settings that depend on the corpus or the machine, such as a revision.
    """
    create_stage = partial(Stage, traits=traits, pin=pin)
    return create_stage(prepare) if prepare else create_stage


def rewriter(rewrite: Callable[..., object], /) -> Stage:
    """Make a stage of `rewrite(query, *, settings...)`, which returns further phrasings of the query.

    `my_rewriter() >> pipeline` searches for the query and up to four of them, and fuses the results.
    """
    return Stage(rewrite, traits=Traits(rewrites_query=True), is_rewriter=True)
