"""Single HTTP requests: throttled for each host, retried, and limited in size."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from email.utils import mktime_tz, parsedate_tz

import aiohttp
from tenacity import AsyncRetrying, RetryCallState, retry_if_exception_type
from yarl import URL

from docmcp_lab.core.errors import SourceError
from docmcp_lab.core.process import bypass_proxy_if_local
from docmcp_lab.core.version import __version__
from docmcp_lab.sources.web.guard import create_public_socket, is_allowed
from docmcp_lab.sources.web.urls import get_origin

USER_AGENT = "docmcp-lab"
CONNECTIONS_PER_HOST = 6
MAX_ATTEMPTS = 4
INITIAL_BACKOFF_SECONDS = 0.25
MAX_WAIT_SECONDS = 120
MAX_TIMEOUT_ATTEMPTS = 2
READ_TIMEOUT_SECONDS = 30.0


class FetchError(SourceError):
    """A request failed, perhaps temporarily. The message is the cause, and is displayed after the URL."""


class ServerUnavailableError(FetchError):
    """The server is unreachable or overloaded."""

    def __init__(self, reason: str, wait_seconds: float = 0) -> None:
        super().__init__(reason)
        self.wait_seconds = wait_seconds


class RequestTimeoutError(ServerUnavailableError):
    """The server accepted no connection, or sent no data, within the timeout."""


@dataclass(frozen=True)
class Response:
    status: int
    headers: Mapping[str, str]
    content_type: str
    charset: str
    body: bytes = field(repr=False)


@dataclass
class HostThrottle:
    semaphore: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(CONNECTIONS_PER_HOST))
    crawl_delay: float = 0
    next_request_at: float = 0
    consecutive_timeouts: int = 0

    async def wait_for_slot(self) -> None:
        # Once every connection has timed out, each further request would cost a full timeout too.
        if self.consecutive_timeouts >= CONNECTIONS_PER_HOST:
            raise RequestTimeoutError("the server stopped responding")
        while (wait_seconds := self.next_request_at - time.monotonic()) > 0:
            if wait_seconds > MAX_WAIT_SECONDS:
                raise ServerUnavailableError(
                    f"the server asks for a pause of {wait_seconds:,.0f} s", wait_seconds
                )
            await asyncio.sleep(wait_seconds)
        self.next_request_at = time.monotonic() + self.crawl_delay


def parse_retry_after(value: str) -> float:
    """Convert a Retry-After header to seconds."""
    date = parsedate_tz(value)
    return max(mktime_tz(date) - time.time(), 0) if date else float(value[:9]) if value.isdecimal() else 0


def compute_backoff(state: RetryCallState) -> float:
    return float(INITIAL_BACKOFF_SECONDS * 2 ** (state.attempt_number - 1))


class Client:
    """`private_headers` are sent only to the origin of `start_url`.

    Unless `allowed_hosts` is None, every host that it does not name must have a public address.
    """

    def __init__(
        self, start_url: str, *, private_headers: Mapping[str, str], allowed_hosts: Sequence[str] | None
    ) -> None:
        self.hosts: defaultdict[str, HostThrottle] = defaultdict(HostThrottle)
        self.bytes_read = 0
        self._start_origins = {get_origin(start_url), get_origin(start_url).replace("http:", "https:", 1)}
        self._private_headers = private_headers
        self._allowed_hosts = allowed_hosts
        bypass_proxy_if_local(start_url)
        self._unrestricted_session = _create_session(aiohttp.TCPConnector(), use_proxy=allowed_hosts is None)
        # A proxy would hide the address that is really connected to.
        public_connector = aiohttp.TCPConnector(
            socket_factory=create_public_socket, happy_eyeballs_delay=None
        )
        self._public_session = _create_session(public_connector, use_proxy=False)

    async def close(self) -> None:
        await self._unrestricted_session.close()
        await self._public_session.close()

    async def get(
        self,
        url: str,
        headers: Mapping[str, str],
        get_size_limit: Callable[[str], int],
        *,
        truncate: bool = False,
    ) -> Response:
        """`get_size_limit` maps a content type to its maximum decompressed size; 0 skips the body.

        A larger body is an error, unless `truncate` is set.
        """
        retrying = AsyncRetrying(
            retry=retry_if_exception_type(ServerUnavailableError),
            stop=_should_stop_retrying,
            wait=compute_backoff,
            reraise=True,
        )
        return await retrying(self._send_request, url, headers, get_size_limit, truncate)

    async def _send_request(
        self, url: str, headers: Mapping[str, str], get_size_limit: Callable[[str], int], truncate: bool
    ) -> Response:
        origin = get_origin(url)
        host = self.hosts[origin]
        is_unrestricted = self._allowed_hosts is None or is_allowed(url, self._allowed_hosts)
        request_headers = {**headers, **(self._private_headers if origin in self._start_origins else {})}
        async with host.semaphore:
            await host.wait_for_slot()
            try:
                session = self._unrestricted_session if is_unrestricted else self._public_session
                async with session.get(
                    URL(url, encoded=True), headers=request_headers, allow_redirects=False
                ) as response:
                    if response.status in (429, 502, 503, 504):
                        wait_seconds = parse_retry_after(response.headers.get("Retry-After", ""))
                        host.next_request_at = max(host.next_request_at, time.monotonic() + wait_seconds)
                        raise ServerUnavailableError(f"the server answered {response.status}", wait_seconds)
                    limit = get_size_limit(response.content_type) if response.status == 200 else 0
                    body = await self._read_body(response, limit, truncate) if limit else b""
            except (aiohttp.ClientError, TimeoutError, UnicodeError) as error:
                host.consecutive_timeouts += isinstance(error, TimeoutError)
                raise _translate_error(error) from None
            host.consecutive_timeouts = 0
        return Response(
            response.status, response.headers, response.content_type, response.charset or "", body
        )

    async def _read_body(self, response: aiohttp.ClientResponse, limit: int, truncate: bool) -> bytes:
        body = bytearray()
        async for chunk in response.content.iter_chunked(1 << 18):
            body += chunk
            self.bytes_read += len(chunk)
            if truncate and len(body) > limit:
                return bytes(body[: body.rfind(b"\n", 0, limit) + 1])
            if not truncate and max(len(body), response.content_length or 0) > limit:
                raise FetchError(f"it is over the limit of {limit / 1e6:g} MB")
        return bytes(body)


def _translate_error(error: Exception) -> FetchError:
    if isinstance(error, aiohttp.ClientSSLError):
        return FetchError(f"its TLS connection failed ({error.os_error})")
    if isinstance(error, TimeoutError):
        return RequestTimeoutError("the request timed out")
    # The text of a ClientResponseError is safe, but its repr lists the request's headers.
    return ServerUnavailableError(f"it could not be fetched ({error})")


def _should_stop_retrying(state: RetryCallState) -> bool:
    error = state.outcome.exception() if state.outcome else None
    max_attempts = MAX_TIMEOUT_ATTEMPTS if isinstance(error, RequestTimeoutError) else MAX_ATTEMPTS
    is_wait_too_long = isinstance(error, ServerUnavailableError) and error.wait_seconds > MAX_WAIT_SECONDS
    return state.attempt_number >= max_attempts or is_wait_too_long


def _create_session(connector: aiohttp.TCPConnector, *, use_proxy: bool) -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        connector=connector,
        cookie_jar=aiohttp.DummyCookieJar(),
        headers={"User-Agent": f"{USER_AGENT}/{__version__}", "Accept": "text/html, */*;q=0.8"},
        timeout=aiohttp.ClientTimeout(total=300, sock_connect=10, sock_read=READ_TIMEOUT_SECONDS),
        trust_env=use_proxy,
    )
