"""Streamable HTTP at /mcp, plus /healthz and /api/search, behind one security middleware."""

import hmac
import socket
import sys
from collections.abc import Sequence

import uvicorn
from mcp.server.mcpserver import MCPServer
from mcp.server.transport_security import (
    RequestBodyLimitMiddleware,
    TransportSecurityMiddleware,
    TransportSecuritySettings,
)
from pydantic import BaseModel, Field, ValidationError
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from docmcp_lab.core.errors import DocmcpError, InputError, NotFoundError
from docmcp_lab.core.process import is_loopback
from docmcp_lab.retrieval.query import Filters, Query
from docmcp_lab.serving.arguments import format_validation_error
from docmcp_lab.serving.searcher import Searcher

TOKEN_VARIABLE = "DOCMCP_TOKEN"
MAX_REQUEST_BYTES = 256 << 10
_HEALTH_PATH = "/healthz"
_LOOPBACK_NAMES = ("127.0.0.1", "localhost", "[::1]")


def serve_http(server: MCPServer, searcher: Searcher) -> None:
    host, port = searcher.settings.host.strip("[]"), searcher.settings.port
    token, is_local = (searcher.settings.variables.get(TOKEN_VARIABLE) or "").strip(), is_loopback(host)
    if not is_local and not token:
        raise InputError(
            f"On {host!r} other machines could read these docs. Set {TOKEN_VARIABLE} to a long random "
            "secret, which clients send as a bearer token, or listen on 127.0.0.1."
        )
    url_host = f"[{host}]" if ":" in host else host
    host_names = [
        *_LOOPBACK_NAMES,
        url_host,
        *searcher.settings.allowed_hosts,
        *([] if is_local else [socket.gethostname()]),
    ]
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=1024)
    except OSError as error:
        raise InputError(
            f"Cannot listen on {url_host}:{port}: {error}. Choose another host or --port."
        ) from None
    # Accepted sockets inherit this. Without it, a reply sent in two writes waits 40 ms for a delayed ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    print(f"Serving MCP at http://{url_host}:{listener.getsockname()[1]}/mcp", file=sys.stderr, flush=True)
    app = _SecurityMiddleware(_build_app(server, searcher), host_names, token)
    # Clients keep idle connections for 5 s; closing ours at the same moment would lose their requests.
    config = uvicorn.Config(
        app, log_config=None, ws="none", timeout_keep_alive=75, timeout_graceful_shutdown=3
    )
    uvicorn.Server(config).run([listener])


class _SearchRequest(BaseModel):
    query: str
    set: str | None = Field(None, alias="docId")
    lang: str | None = None
    limit: int = Field(10, alias="topK", ge=1, le=1000)
    path: str = ""
    include_deprioritized: bool = Field(False, alias="includeDeprioritized")


def _build_app(server: MCPServer, searcher: Searcher) -> ASGIApp:
    async def handle_health(_: Request) -> Response:
        return JSONResponse({"ok": True})

    async def handle_search(request: Request) -> Response:
        try:
            body = _SearchRequest.model_validate_json(await request.body())
            query = Query(body.query, filters=Filters(body.path, body.lang or "", body.include_deprioritized))
            # Never delegate: the configured search service might be this server.
            hits = await run_in_threadpool(
                searcher.search, query, body.limit, set_name=body.set or "", delegate=False
            )
        except ValidationError as error:
            return JSONResponse({"error": format_validation_error(error)}, 400)
        except DocmcpError as error:
            status = {InputError: 400, NotFoundError: 404}.get(type(error), 500)
            return JSONResponse({"error": str(error)}, status)
        results = [
            {"id": hit.page_id, "docId": hit.page_id.partition("/")[0], "title": hit.title, "url": hit.link}
            | {"headings": hit.headings, "snippet": hit.snippet, "score": hit.score, "version": hit.version}
            for hit in hits
        ]
        return JSONResponse({"results": results, "confidence": hits.confidence, "fallbacks": hits.fallbacks})

    server.custom_route(_HEALTH_PATH, methods=["GET"])(handle_health)
    server.custom_route("/api/search", methods=["POST"])(handle_search)
    sdk_security = TransportSecuritySettings(enable_dns_rebinding_protection=False)
    app = server.streamable_http_app(stateless_http=True, transport_security=sdk_security)
    return RequestBodyLimitMiddleware(app, MAX_REQUEST_BYTES)


class _SecurityMiddleware:
    """Checks Host, Origin and token on every route but the health check. The SDK checks only its own."""

    def __init__(self, app: ASGIApp, host_names: Sequence[str], token: str) -> None:
        hosts = [host for name in host_names for host in (name, f"{name}:*")]
        origins = [f"{scheme}://{host}" for scheme in ("http", "https") for host in hosts]
        security = TransportSecuritySettings(allowed_hosts=hosts, allowed_origins=origins)
        self._app, self._token, self._header_validator = app, token, TransportSecurityMiddleware(security)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        is_protected = scope["type"] == "http" and scope["path"] != _HEALTH_PATH
        rejection = await self._check_request(Request(scope)) if is_protected else None
        await (rejection or self._app)(scope, receive, send)

    async def _check_request(self, request: Request) -> Response | None:
        if rejection := await self._header_validator.validate_request(request):
            text = f"{bytes(rejection.body).decode()}. If it is this server's name, add it to allowed_hosts."
            return Response(text, rejection.status_code)
        scheme, _, credential = request.headers.get("authorization", "").partition(" ")
        token_matches = hmac.compare_digest(credential.strip().encode("latin-1"), self._token.encode())
        if self._token and not (token_matches and scheme.lower() == "bearer"):
            return Response("Send the server's token as a bearer token.", 401, {"WWW-Authenticate": "Bearer"})
        return None
