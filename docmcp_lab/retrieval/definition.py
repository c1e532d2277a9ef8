"""The function behind a stage or a chunker, with its source and the validation of its settings."""

import inspect
import json
from annotationlib import Format
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from docmcp_lab.core.errors import StageError, suggest_names
from docmcp_lab.retrieval.contracts import Traits, create_rewrite_result
from docmcp_lab.retrieval.index.corpus import Corpus

type Settings = Mapping[str, Any]
type Prepare = Callable[..., object]
type TraitsDeclaration = Traits | Callable[[Settings], Traits]
type Pin = Callable[[Corpus, Settings], Settings]
DEFAULT_TRAITS = Traits()


@dataclass(frozen=True)
class StageDefinition:
    """A stage's code. A user's stage has its `source`, or the error that prevented capturing it."""

    name: str
    prepare: Prepare = field(repr=False)
    traits: TraitsDeclaration = DEFAULT_TRAITS
    pin: Pin | None = None
    source: str = ""
    serialization_error: str = ""
    # `prepare` is the function of a `@rewriter`, which takes a query in place of a corpus.
    is_rewriter: bool = False

    @property
    def built_in(self) -> bool:
        return not (self.source or self.serialization_error)

    def create(self, corpus: Corpus, settings: Settings) -> object:
        """The stage's `rank` function or `Ranker`."""
        if self.is_rewriter:
            return lambda query: create_rewrite_result(self.prepare(query, **settings))
        return self.prepare(corpus, **settings)


def capture_definition(definition: StageDefinition) -> StageDefinition:
    from docmcp_lab.retrieval.user_code.capture import capture_source

    traits = None if definition.traits is DEFAULT_TRAITS else definition.traits
    try:
        source = capture_source(
            definition.prepare,
            __traits__=traits,
            __pin__=definition.pin,
            __rewriter__=definition.is_rewriter or None,
        )
        return load_definition(definition.name, source.splitlines())
    except StageError as error:
        return replace(definition, serialization_error=str(error))


def load_definition(name: str, source_lines: Sequence[str]) -> StageDefinition:
    from docmcp_lab.retrieval.user_code.capture import load_source

    source, namespace = load_source("\n".join(source_lines) + "\n", name)
    traits, pin = namespace.get("__traits__", DEFAULT_TRAITS), namespace.get("__pin__")
    return StageDefinition(
        name, namespace[name], traits, pin, source, is_rewriter="__rewriter__" in namespace
    )


def _convert_to_json(value: object) -> Any:
    def convert_object(item: Any) -> Any:
        if hasattr(item, "tolist"):
            return item.tolist()
        if hasattr(item, "__fspath__"):
            return str(item)
        raise TypeError(f"{item!r} is not a number, text, list or dictionary")

    return json.loads(json.dumps(value, default=convert_object, allow_nan=False))


def bind_settings(definition: StageDefinition, settings: Settings) -> Settings:
    """Validate `settings` against the stage's signature, and add its defaults."""
    signature = inspect.signature(definition.prepare, annotation_format=Format.STRING)
    names = list(signature.parameters)[1:]
    try:
        bound = signature.bind(None, **settings)
        bound.apply_defaults()
        return {name: _convert_to_json(bound.arguments[name]) for name in names}
    except (TypeError, ValueError) as error:
        hints = "".join(suggest_names(name, names) for name in settings if name not in names)
        raise StageError(
            f"{definition.name}(): {error}. Its settings are plain data: {', '.join(names) or 'none'}.{hints}"
        ) from None


def format_changed_settings(definition: StageDefinition, settings: Settings) -> list[str]:
    """`name=value` for each setting that differs from its default. A pinned revision is left out."""
    defaults = definition.prepare.__kwdefaults__ or {}
    return [
        f"{name}={value!r}"
        for name, value in settings.items()
        if name != "revision" and (name not in defaults or value != _convert_to_json(defaults[name]))
    ]
