"""Questions from ragas's TestsetGenerator, run on our endpoint, our cache and our embedding model."""

import asyncio
import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from pydantic import BaseModel

from docmcp_lab.core import telemetry
from docmcp_lab.core.errors import ModelError
from docmcp_lab.evaluation.labelling.query_generator import GeneratedQuery, QueryGenerator
from docmcp_lab.retrieval.index.chunks import Chunk
from docmcp_lab.retrieval.index.corpus import Corpus
from docmcp_lab.retrieval.index.embeddings import Embedding
from docmcp_lab.retrieval.models.cached_calls import call_llm_cached
from docmcp_lab.retrieval.models.spec import normalize_vectors
from docmcp_lab.retrieval.stages.retrievers.dense import pin_embedding_model

telemetry.disable_telemetry()

from ragas.embeddings.base import BaseRagasEmbedding  # noqa: E402
from ragas.llms.base import InstructorBaseRagasLLM  # noqa: E402
from ragas.run_config import RunConfig  # noqa: E402
from ragas.testset import TestsetGenerator  # noqa: E402
from ragas.testset.transforms import CustomNodeFilter, default_transforms_for_prechunked  # noqa: E402


def generate_with_ragas(
    generator: QueryGenerator, corpus: Corpus, passages: Sequence[Chunk]
) -> list[GeneratedQuery]:
    """Generate about one question per passage. A multi-hop question has several source passages."""
    passages_by_text = {passage.text: passage for passage in passages}
    texts = list(passages_by_text)
    # ragas chooses its prompts at random and has no seed, so a repeated run would miss the cache of replies.
    request = ("ragas", generator.endpoint.url, generator.endpoint.model, texts)
    samples = call_llm_cached(generator.cache, request, lambda: (_run_ragas(generator, corpus, texts), 0))
    # ragas returns texts, not ids, and puts "<1-hop>" before each one of a multi-hop question.
    queries = []
    for question, contexts, answer in samples:
        source_passages = tuple(passages_by_text[re.sub(r"^<\d+-hop>\n\n", "", text)] for text in contexts)
        queries.append(GeneratedQuery(question, source_passages, answer))
    return queries


def _run_ragas(
    generator: QueryGenerator, corpus: Corpus, texts: list[str]
) -> list[tuple[str, list[str], str]]:
    llm, embedding = _LLM(generator), _Embedding(corpus)
    defaults = default_transforms_for_prechunked(llm, embedding)
    # The filter needs whole documents. Given chunks, it only logs a warning for each.
    transforms = [transform for transform in defaults if not isinstance(transform, CustomNodeFilter)]
    for transform in transforms:
        for step in getattr(transform, "transformations", [transform]):
            step.tokenizer = _IdentityTokenizer
    generate = TestsetGenerator(llm, embedding).generate_with_chunks
    try:
        # A separate thread keeps ragas from patching a notebook's running event loop.
        with ThreadPoolExecutor(1) as thread:
            settings = RunConfig(max_workers=generator.endpoint.concurrency)
            testset = thread.submit(generate, texts, len(texts), transforms, run_config=settings).result()
    except (ValueError, KeyError) as error:
        raise ModelError(
            f"ragas could not process the replies of {generator.endpoint.model}: {error!r}. "
            'Use a stronger model, or generator="builtin".'
        ) from error
    samples = (row.eval_sample for row in testset.samples)
    return [(sample.user_input, sample.reference_contexts, sample.reference) for sample in samples]


class _IdentityTokenizer:
    """Replaces ragas's tokenizer, which needs a download and only truncates far longer texts."""

    encode = decode = str


class _LLM(InstructorBaseRagasLLM):  # type: ignore[misc]
    is_async = True

    def __init__(self, generator: QueryGenerator) -> None:
        self._generator = generator

    def generate[Reply: BaseModel](self, prompt: str, response_model: type[Reply]) -> Reply:
        return self._generator.request_reply(prompt, response_model, strict=False)

    async def agenerate[Reply: BaseModel](self, prompt: str, response_model: type[Reply]) -> Reply:
        return await asyncio.to_thread(self.generate, prompt, response_model)


class _Embedding(BaseRagasEmbedding):  # type: ignore[misc]
    is_async = True

    def __init__(self, corpus: Corpus) -> None:
        super().__init__()
        embedding = Embedding(**pin_embedding_model(corpus, {"model": "", "revision": ""}))
        self._encoder = corpus.models.load_encoder(embedding.spec)

    def embed_text(self, text: str, **_: Any) -> Any:
        return normalize_vectors(self._encoder.embed([text], "document")[0]).tolist()

    async def aembed_text(self, text: str, **_: Any) -> Any:
        return self.embed_text(text)
