"""Opening the SDK's transport to an address, and its dispatcher on top of that."""

import sys
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any

import httpx2
from mcp.client.sse import sse_client
from mcp.client.stdio import StdioServerParameters, stdio_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.jsonrpc_dispatcher import JSONRPCDispatcher

from toolbound.mcp.remote.address import Address, Program
from toolbound.mcp.remote.faults import http_reply

MAX_EVENT_BYTES = 100_000_000


class Dispatcher(JSONRPCDispatcher[Any]):
    """The SDK's dispatcher, which also reports that its server has hung up."""

    on_end: Callable[[], None]

    async def run(self, *handlers: Any, **options: Any) -> None:
        try:
            await super().run(*handlers, **options)
        finally:
            self.on_end()


@asynccontextmanager
async def dispatcher_for(at: Address, timeout: float) -> AsyncIterator[Dispatcher]:
    if isinstance(at, Program):
        program = StdioServerParameters(
            command=at.command, args=list(at.args), env=dict(at.env), cwd=at.cwd
        )
        # A notebook's own stderr has no descriptor to hand to a child.
        async with stdio_client(program, sys.__stderr__ or sys.stderr) as streams:
            yield Dispatcher(*streams)
    elif at.is_sse:
        async with sse_client(
            at.url, dict(at.headers), timeout, auth=at.auth, max_sse_event_size=MAX_EVENT_BYTES
        ) as streams:
            yield Dispatcher(*streams)
    else:
        http = httpx2.AsyncClient(
            headers=at.headers,
            auth=at.auth,
            timeout=httpx2.Timeout(timeout, read=None),  # each tool has a timeout of its own
            event_hooks={"response": [_note_response]},
        )
        transport = streamable_http_client(
            at.url,
            http_client=http,
            max_sse_event_size=MAX_EVENT_BYTES,
            keep_open_on_network_error=True,
        )
        async with http, transport as streams:
            yield Dispatcher(*streams)


async def _note_response(response: httpx2.Response) -> None:
    if (current := http_reply.get()) and response.request.method == "POST":
        current.status = response.status_code
        current.had_session = "mcp-session-id" in response.request.headers
        current.retry_after = response.headers.get("retry-after", "")
