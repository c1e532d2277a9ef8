"""The traits and pinned settings of a stage that calls an LLM. `service` is "local" or an endpoint."""

from docmcp_lab.retrieval.contracts import Traits
from docmcp_lab.retrieval.definition import Settings
from docmcp_lab.retrieval.index.corpus import Corpus
from docmcp_lab.retrieval.models.endpoint import Endpoint, get_concurrency
from docmcp_lab.retrieval.models.resolver import LOCAL_LLM
from docmcp_lab.retrieval.models.spec import ModelSpec
from docmcp_lab.retrieval.stages.model_settings import TORCH_REQUIREMENTS, pin_model


def pin_llm(corpus: Corpus, service: str, settings: Settings) -> Settings:
    if service == "local":
        return pin_model(corpus.models, {**settings, "model": settings["model"] or LOCAL_LLM})
    endpoint = Endpoint.of(service, settings["model"], settings["key_env"])
    return {"model": endpoint.model, "key_env": endpoint.key_env}


def get_llm_traits(service: str, settings: Settings) -> Traits:
    if service == "local":
        model = ModelSpec("llm", settings["model"], settings["revision"], "torch")
        return Traits(expensive=True, model=model, requirements=TORCH_REQUIREMENTS)
    return Traits(
        expensive=True,
        needs_service=True,
        key_variables=(settings["key_env"],) if settings["key_env"] else (),
        requirements=("openai",),
        concurrency=get_concurrency(service),
    )
