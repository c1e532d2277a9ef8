"""Any OpenAI-compatible endpoint."""

import json
import logging
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from docmcp_lab.core.errors import InputError, ModelError
from docmcp_lab.core.process import bypass_proxy_if_local
from docmcp_lab.core.text.tokens import count_tokens
from docmcp_lab.core.variables import Variables, get_active_variables, get_variable

if TYPE_CHECKING:
    from openai import OpenAI
    from pydantic import BaseModel


_GEMINI_URL = "https://generativelanguage.googleapis.com/v1beta/openai/"
# Fixed model names: behind a moving alias, the cache would mix the replies of several models.
PRESETS = {"gemini": (_GEMINI_URL, "gemini-3.8-flash", "GOOGLE_API_KEY"), "ollama": ("", "llama3.2", "")}
RETRIES = 4
TIMEOUT_SECONDS = 120
_OLLAMA_PORT = 11434
# Ollama thinks first unless told not to, and has no limit of its own. Gemini has deprecated `temperature`.
_CHAT_OPTIONS: dict[str, dict[str, Any]] = {
    "": {"temperature": 0},
    "gemini": {},
    "ollama": {"temperature": 0, "reasoning_effort": "none", "max_tokens": 1024},
}


def _get_ollama_url() -> str:
    """OLLAMA_HOST as Ollama reads it. `.env` is not read, since a foreign one could redirect queries."""
    host = os.environ.get("OLLAMA_HOST", "").strip().rstrip("/")
    if "://" not in host:
        host = f"http://{host}" if re.search(r":\d+(/|$)", host) else f"http://{host}:{_OLLAMA_PORT}"
    return re.sub(r"//(0\.0\.0\.0|\[::\])?(?=:)", "//localhost", host) + "/v1"


def _detect_provider(service: str) -> str:
    """The name of the preset that `service` is or points to, or an empty string."""
    if service in ("ollama", _get_ollama_url()) or f":{_OLLAMA_PORT}/" in service:
        return "ollama"
    return "gemini" if service.rstrip("/") in ("gemini", PRESETS["gemini"][0].rstrip("/")) else ""


def get_concurrency(service: str) -> int:
    """Ollama serves one request at a time, so a queued request's wait would count as its latency."""
    return 1 if _detect_provider(service) == "ollama" else 8


@dataclass(frozen=True)
class Endpoint:
    """`key_env` is the name of the environment variable with the API key, never the key itself."""

    url: str
    model: str
    key_env: str = ""
    # Bound at creation, because a pool's thread may be the first to need the key.
    variables: Variables | None = field(default_factory=get_active_variables, repr=False, compare=False)

    @classmethod
    def of(cls, service: str, model: str = "", key_env: str = "") -> Endpoint:
        """`service` is "gemini", "ollama" or a base URL."""
        url, default_model, default_key_env = PRESETS.get(service, (service, "", ""))
        if service == "ollama":
            url = _get_ollama_url()
        parts = urlsplit(url)
        if (
            "@" in parts.netloc
            or parts.query
            or (key_env and not (key_env.isidentifier() and key_env.isupper()))
        ):
            raise InputError(
                "The endpoint's URL or key_env seems to hold a key, which would be saved with the pipeline. "
                "Put the key in an environment variable, and give its upper-case name as key_env."
            )
        if parts.scheme not in ("http", "https"):
            raise InputError(f"{service!r} is not a model service. Use {', '.join(PRESETS)} or a base URL.")
        if not (model or default_model):
            raise InputError(f"The endpoint {url} needs a model. Give its name as model=.")
        return cls(url, model or default_model, key_env or default_key_env)

    @property
    def provider(self) -> str:
        return _detect_provider(self.url)

    @property
    def concurrency(self) -> int:
        return get_concurrency(self.url)

    def get_client_options(self) -> dict[str, Any]:
        """Arguments for `OpenAI`. `api_key` is always set, so OPENAI_API_KEY never reaches another host."""
        key = get_variable(self.key_env, self.variables) if self.key_env else "none"
        if not key:
            raise ModelError(
                f"{self.url} needs a key, but {self.key_env} is not set. Set it, or put it in .env."
            )
        bypass_proxy_if_local(self.url)
        # With a quota of a few requests per minute, a request can be refused several times in a row.
        retries = RETRIES * (3 if self.provider == "gemini" else 1)
        return {"base_url": self.url, "api_key": key, "max_retries": retries, "timeout": TIMEOUT_SECONDS}

    @cached_property
    def client(self) -> OpenAI:
        from openai import DefaultHttpxClient, OpenAI, omit

        options = self.get_client_options()
        if self.key_env != "OPENAI_API_KEY":
            # By default the client sends OpenAI's account and custom headers to every endpoint.
            custom = re.findall(r"(?m)^\s*([^:\s]+)\s*:", os.environ.get("OPENAI_CUSTOM_HEADERS", ""))
            omitted_headers = dict.fromkeys(("OpenAI-Organization", "OpenAI-Project", *custom), omit)
            options["default_headers"] = {**omitted_headers, "Authorization": f"Bearer {options['api_key']}"}
        return OpenAI(
            **options, http_client=DefaultHttpxClient(event_hooks={"response": [_copy_retry_delay]})
        )

    @contextmanager
    def translate_errors(self) -> Iterator[None]:
        """Raise a ModelError with the server's own explanation, and without the key."""
        import openai

        try:
            yield
        except (openai.OpenAIError, ValueError) as error:
            cause = _describe_error(error)
            cause = cause.replace(self.client.api_key, "[key]") if self.key_env else cause
            raise ModelError(
                f"{self.model} at {self.url} did not answer: {cause[:500].rstrip('.')}. "
                "Check the URL, model and key."
            ) from None

    def ask[Reply: BaseModel](
        self, prompt: str, schema: type[Reply], *, strict: bool = True
    ) -> tuple[Reply, int]:
        """The validated reply and its token count. Some servers ignore `schema`: describe it in `prompt`.

        OpenAI rejects a `strict` schema that contains a dictionary or an optional field.
        """
        import openai

        json_schema = {**schema.model_json_schema(), "additionalProperties": False}
        request: dict[str, Any] = {
            "model": self.model,
            "messages": [{"role": "user", "content": prompt}],
            "response_format": {
                "type": "json_schema",
                "json_schema": {"name": schema.__name__, "schema": json_schema, "strict": strict},
            },
        }
        with self.translate_errors():
            try:
                completion = self.client.chat.completions.create(**request, **_CHAT_OPTIONS[self.provider])
            except openai.BadRequestError as error:
                # Reasoning models accept only their default temperature.
                if error.param != "temperature" and "temperature" not in _describe_error(error):
                    raise
                completion = self.client.chat.completions.create(**request)
        usage = getattr(completion, "usage", None)
        # Ollama reads only the last half window of a prompt that exceeds its context window.
        if self.provider == "ollama" and usage and 1000 < usage.prompt_tokens < 0.55 * count_tokens(prompt):
            raise ModelError(
                f"Ollama read only {usage.prompt_tokens:,} of about {count_tokens(prompt):,} prompt tokens. "
                "Raise OLLAMA_CONTEXT_LENGTH for its server, or send less text."
            )
        choices = getattr(completion, "choices", None)
        text = (choices[0].message.content if choices else None) or ""
        # The JSON may be in a code fence, or follow a reasoning block.
        answer = text.rpartition("</think>")[2]
        try:
            reply = schema.model_validate_json(answer[answer.find("{") : answer.rfind("}") + 1], strict=True)
        except ValueError:
            raise self.build_malformed_reply_error(text) from None
        return reply, usage.total_tokens if usage else 0

    def build_malformed_reply_error(self, reply: object) -> ModelError:
        return ModelError(
            f"{self.model} at {self.url} gave a malformed reply: {str(reply)[:200]!r}. "
            "Use a model that can follow a JSON schema."
        )


def _describe_error(error: Exception) -> str:
    """The status and message of an error response. Gemini wraps the error object in a list."""
    if (response := getattr(error, "response", None)) is not None:
        with suppress(ValueError, LookupError, TypeError):
            body = json.loads(response.content)
            details = (body[0] if isinstance(body, list) else body)["error"]
            return (
                f"HTTP {response.status_code}: {details if isinstance(details, str) else details['message']}"
            )
    return str(error)


def _copy_retry_delay(response: Any) -> None:
    """Gemini gives the delay of a 429 response in its body, but the client reads only headers."""
    if response.status_code != 429:
        return
    body = response.read()
    if b"PerDay" in body:
        response.headers["x-should-retry"] = "false"
    elif match := re.search(rb'"retryDelay":\s*"([\d.]+)s"', body):
        response.headers["Retry-After"] = seconds = match[1].decode()
        logging.getLogger(__name__).warning("%s limits requests; waiting %s s.", response.url.host, seconds)
