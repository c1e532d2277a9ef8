"""Models on a server: OpenAI's `/embeddings`, and `/rerank` as vLLM and llama.cpp implement it."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import batched, groupby
from operator import itemgetter
from typing import Any

import numpy as np

from docmcp_lab.core.errors import ModelError
from docmcp_lab.core.storage.arrays import Array
from docmcp_lab.retrieval.models.endpoint import Endpoint
from docmcp_lab.retrieval.models.prompts import infer_family_prompts

# The default limit of text-embeddings-inference, which is the lowest among the common servers.
_TEXTS_PER_REQUEST = 32


class RemoteEncoder:
    def __init__(self, endpoint: Endpoint) -> None:
        endpoint.get_client_options()
        self._endpoint = endpoint
        self._prompts = infer_family_prompts(endpoint.model)

    def embed(self, texts: Sequence[str], role: str, prompt: str | None = None) -> Array:
        prompt = self._prompts.get(role, "") if prompt is None else prompt
        bodies = [
            {"input": batch, "encoding_format": "float"}
            for batch in batched((prompt + text for text in texts), _TEXTS_PER_REQUEST)
        ]
        return self._send_requests("/embeddings", bodies, "input", "data", "embedding")

    def score(self, pairs: Sequence[tuple[str, str]]) -> Array:
        bodies = [
            {"query": query, "documents": batch, "top_n": len(batch)}
            for query, group in groupby(pairs, itemgetter(0))
            for batch in batched(map(itemgetter(1), group), _TEXTS_PER_REQUEST)
        ]
        return self._send_requests("/rerank", bodies, "documents", "results", "relevance_score")

    def _send_requests(self, path: str, bodies: list[dict[str, Any]], *keys: str) -> Array:
        send_request = partial(self._send_request, path, keys)
        if len(bodies) == 1:
            return send_request(bodies[0])
        with ThreadPoolExecutor(self._endpoint.concurrency) as pool:
            return np.concatenate(list(pool.map(send_request, bodies)))

    def _send_request(self, path: str, keys: Sequence[str], body: Any) -> Array:
        """`response[list_key][i][value_key]` for each of `body[input_key]`, in the order of the inputs."""
        input_key, list_key, value_key = keys
        endpoint = self._endpoint
        with endpoint.translate_errors():
            response: Any = endpoint.client.post(path, body={"model": endpoint.model, **body}, cast_to=object)
        try:
            # Gemini omits an index of 0.
            values = {item.get("index") or 0: item[value_key] for item in response[list_key]}
            return np.asarray_chkfinite([values[index] for index in range(len(body[input_key]))], np.float32)
        except AttributeError, LookupError, TypeError, ValueError:
            raise ModelError(
                f"{endpoint.model} at {endpoint.url} did not return one {value_key} for each text: "
                f"{str(response)[:200]!r}. Check that it serves {path}."
            ) from None
