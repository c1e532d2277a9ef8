"""Firecrawl API calls, with retries and error messages that name a remedy."""

import re
from collections.abc import Callable
from typing import Any
from urllib.parse import urlsplit

from firecrawl.v2 import FirecrawlClient
from firecrawl.v2.types import PaginationConfig, ScrapeOptions
from firecrawl.v2.utils.error_handler import RateLimitError
from tenacity import RetryCallState, Retrying, retry_if_exception_type, stop_after_attempt

from docmcp_lab.core.errors import SourceError
from docmcp_lab.core.process import bypass_proxy_if_local
from docmcp_lab.core.variables import get_variable
from docmcp_lab.sources.web.client import MAX_ATTEMPTS, MAX_WAIT_SECONDS, parse_retry_after
from docmcp_lab.sources.web.urls import to_directory_url

HOSTED_API_URL = "https://api.firecrawl.dev"
_REMEDIES = {
    401: "Set FIRECRAWL_API_KEY to a valid key.",
    402: "The account is out of credits; add some, or lower max_pages.",
    429: "Its rate limit was reached; try again later.",
}


class FirecrawlRequestError(SourceError):
    """`status` is the HTTP status, or None if there was no response."""

    def __init__(self, message: str, status: int | None) -> None:
        super().__init__(message)
        self.status = status

    @property
    def is_transient(self) -> bool:
        return self.status is None or self.status in (408, 429) or self.status >= 500


class FirecrawlApi:
    def __init__(self, url: str, *, timeout: float = 120) -> None:
        self._url = url or HOSTED_API_URL
        bypass_proxy_if_local(self._url)
        self._key = get_variable("FIRECRAWL_API_KEY")
        self._timeout = timeout
        self._client = FirecrawlClient(
            api_key=self._key, api_url=self._url, timeout=timeout, origin="python-sdk"
        )

    def start_crawl(self, url: str, limit: int) -> str:
        # Without max_age=0, Firecrawl returns cached pages up to four hours old.
        options: dict[str, Any] = {
            "scrape_options": ScrapeOptions(formats=["markdown"], only_main_content=True, max_age=0)
        }
        directory_path = urlsplit(to_directory_url(url)).path
        if urlsplit(url).path.rstrip("/") != directory_path.rstrip("/"):
            # By default only URLs below the start URL are followed, and a file has none.
            options |= {"crawl_entire_domain": True, "include_paths": [f"^{re.escape(directory_path)}.*"]}
        return str(self._call_with_retries(self._client.start_crawl, url, limit=limit, **options).id)

    def get_remaining_credits(self) -> int:
        return int(self._call_with_retries(self._client.get_credit_usage).remaining_credits)

    def get_status(self, job_id: str) -> Any:
        return self._call_with_retries(
            self._client.get_crawl_status, job_id, PaginationConfig(auto_paginate=False)
        )

    def get_next_page(self, url: str) -> Any:
        return self._call_with_retries(self._client.get_crawl_status_page, url)

    def get_errors(self, job_id: str) -> Any:
        return self._call_with_retries(self._client.get_crawl_errors, job_id)

    def cancel_crawl(self, job_id: str) -> None:
        self._call_with_retries(self._client.cancel_crawl, job_id)

    def map_site(self, url: str, limit: int) -> Any:
        return self._call_with_retries(self._client.map, url, limit=limit).links

    def scrape_url(self, url: str) -> Any:
        return self._call_with_retries(self._client.scrape, url, formats=["markdown"], only_main_content=True)

    def _call_with_retries(self, method: Callable[..., Any], *arguments: object, **options: object) -> Any:
        retrying = Retrying(
            retry=retry_if_exception_type(RateLimitError),
            stop=lambda state: (
                stop_after_attempt(MAX_ATTEMPTS)(state)
                or state.idle_for + _get_retry_delay(state) > min(self._timeout, MAX_WAIT_SECONDS)
            ),
            wait=_get_retry_delay,
            reraise=True,
        )
        try:
            return retrying(method, *arguments, **options)
        except Exception as error:  # The SDK raises bare Exceptions, beside its own and those of requests.
            status = getattr(error, "status_code", None)
            cause = str(error).replace(self._key, "[key]") if self._key else str(error)
            remedy = _REMEDIES.get(status or 0, "Check that it is running and try again.")
            outcome = f"answered {status}" if status else "failed"
            message = f"Firecrawl at {self._url} {outcome} ({cause[:300]}). {remedy}"
            raise FirecrawlRequestError(message, status) from None


def _get_retry_delay(state: RetryCallState) -> float:
    response = getattr(state.outcome.exception() if state.outcome else None, "response", None)
    header = response.headers.get("Retry-After", "") if response is not None else ""
    return parse_retry_after(header) if header else 5.0 * state.attempt_number
