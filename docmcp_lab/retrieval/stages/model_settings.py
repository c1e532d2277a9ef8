"""Translates the settings `model`, `revision`, `runtime`, `endpoint` and `key_env`, which stages share."""

from collections.abc import Mapping
from typing import Any

from docmcp_lab.core.errors import InputError
from docmcp_lab.retrieval.contracts import Traits
from docmcp_lab.retrieval.models.registry import ModelRegistry
from docmcp_lab.retrieval.models.spec import ModelSpec

TORCH_REQUIREMENTS = ("sentence-transformers", "torch", "transformers")
_REQUIREMENTS_BY_RUNTIME = {
    "compiled": ("onnxruntime", "tokenizers"),
    "torch": TORCH_REQUIREMENTS,
    "remote": ("openai",),
}


def pin_model(models: ModelRegistry, settings: Mapping[str, Any]) -> dict[str, str]:
    """The settings that fix a stage's model."""
    name, revision = settings["model"], settings["revision"]
    if not (service := settings.get("endpoint")):
        return {"model": name, "revision": models.resolver.resolve_revision(name, revision)}
    if not name:
        raise InputError(f"endpoint={service!r} needs the name of one of its models. Give it as model=.")
    from docmcp_lab.retrieval.models.endpoint import Endpoint

    endpoint = Endpoint.of(service, name, settings["key_env"])
    return {"model": name, "key_env": endpoint.key_env}


def build_model_traits(kind: str, settings: Mapping[str, Any], *requirements: str) -> Traits:
    spec = ModelSpec.from_settings(kind, settings)
    return Traits(
        model=spec,
        needs_service=bool(spec.endpoint),
        key_variables=(spec.key_env,) if spec.key_env else (),
        requirements=(*requirements, *_REQUIREMENTS_BY_RUNTIME.get(spec.runtime, ())),
    )
