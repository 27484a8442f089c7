"""The SDK's streamable HTTP transport behind our access control, as an ASGI application."""

import asyncio
import contextvars
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, nullcontext
from typing import Any

import uvicorn
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from mcp.types.version import MODERN_PROTOCOL_VERSIONS
from starlette.datastructures import Headers
from starlette.types import Message, Receive, Scope, Send

from toolbound.core.errors import ConfigurationError
from toolbound.core.principal import Principal
from toolbound.mcp.serving.access import AccessControl
from toolbound.mcp.serving.handlers import Handlers
from toolbound.mcp.serving.request import Context, RawMessage, raw_message, sending_user

PATH = "/mcp"
MAX_BODY_BYTES = 20_000_000
QUICK_SECONDS = 30.0
SESSION_IDLE_SECONDS = 24 * 3600.0


class Application:
    """An ASGI application that answers at whatever path it is mounted."""

    def __init__(self, handlers: Handlers, access: AccessControl) -> None:
        self.handlers, self._access = handlers, access
        self._server, self._guarded = handlers.server(self._sender), access.around(self._serve)
        self._running: asyncio.Task[None] | None = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            await self._guarded(scope, receive, send)
        elif scope["type"] == "lifespan":
            await receive()
            await send({"type": "lifespan.startup.complete"})
            await receive()
            await self.close()
            await send({"type": "lifespan.shutdown.complete"})

    async def close(self) -> None:
        """End the open streams and sessions, once the writes under way have ended."""
        self.handlers.closing.set()
        await self.handlers.calls.drain()
        if self._running:
            self._running.cancel()
            await asyncio.wait([self._running])

    async def _serve(self, scope: Scope, receive: Receive, send: Send) -> None:
        # Started by the first request, because a mounted application is told of no lifespan.
        if not self._running or self._running.done():
            self._sessions = asyncio.Future[list[StreamableHTTPSessionManager]]()
            self._running = asyncio.create_task(self._run(), context=contextvars.Context())
        sending_user.set(self._access.user_of(scope))
        streaming, plain = await asyncio.shield(self._sessions)
        unread = [await receive()] if self._is_quick_call(Headers(scope=scope)) else []

        async def receive_all() -> Message:
            return unread.pop() if unread else await receive()

        # An answer that needs no stream costs the SDK much less.
        is_whole = bool(unread) and not unread[0].get("more_body")
        is_plain = is_whole and b"progressToken" not in unread[0].get("body", b"")
        await (plain if is_plain else streaming).handle_request(scope, receive_all, send)

    def _is_quick_call(self, headers: Headers) -> bool:
        """Tell whether a request has no session, and will end before a proxy takes it for dead."""
        is_modern = headers.get("mcp-protocol-version") in MODERN_PROTOCOL_VERSIONS
        if not is_modern or headers.get("mcp-method") != "tools/call":
            return False
        tool = self.handlers.tool_named(headers.get("mcp-name", ""))
        return tool is not None and not tool.is_builtin and tool.options.timeout <= QUICK_SECONDS

    async def _run(self) -> None:
        streaming, plain = (
            StreamableHTTPSessionManager(
                self._server,
                json_response=is_plain,
                json_cancel_on_disconnect=is_plain,
                security_settings=self._access.security,
                session_idle_timeout=SESSION_IDLE_SECONDS,
                max_request_body_size=MAX_BODY_BYTES,
            )
            for is_plain in (False, True)
        )
        async with streaming.run(), plain.run():
            self._sessions.set_result([streaming, plain])
            await asyncio.Event().wait()

    async def _sender(self, context: Context) -> tuple[Principal, RawMessage | None]:
        assert context.request
        body = await context.request.body()
        return self._access.user_of(context.request.scope), raw_message(body)


class _Embedded(uvicorn.Server):
    def capture_signals(self) -> Any:
        return nullcontext()  # they belong to the program that this runs in


@asynccontextmanager
async def serving(app: "Application", host: str, port: int) -> AsyncIterator[str]:
    config = uvicorn.Config(
        app,
        interface="asgi3",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        ws="none",
        server_header=False,
        timeout_keep_alive=120,  # longer than clients keep theirs, so no write meets a closing one
        timeout_graceful_shutdown=2,
    )
    server = _Embedded(config)
    with _listen(host, port) as listener:
        running = asyncio.create_task(server.serve([listener]))
        try:
            yield f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}{PATH}"
        finally:
            while not server.started and not running.done():
                await asyncio.sleep(0.01)
            await app.close()
            server.should_exit = True
            await running


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except (OSError, OverflowError) as error:
        raise ConfigurationError(f"cannot listen on {host}:{port}: {error}") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # accepted ones inherit it
    return listener
