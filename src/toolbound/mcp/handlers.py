"""The SDK's low-level server, with handlers that answer from a toolbox."""

import asyncio
import weakref
from collections.abc import Awaitable, Callable
from contextlib import suppress
from importlib.metadata import version
from typing import Any

from mcp import types
from mcp.server import Server
from mcp.server.context import CallNext, HandlerResult
from mcp.server.subscriptions import InMemorySubscriptionBus, ListenHandler
from mcp.shared import inbound
from mcp.shared.exceptions import MCPError
from mcp.shared.subscriptions import ServerEvent, ToolsListChanged, event_to_notification

from toolbound.core.messages import JsonObject
from toolbound.core.principal import Principal
from toolbound.mcp import replies
from toolbound.mcp.calls import Calls
from toolbound.mcp.policy import Policy
from toolbound.mcp.request import Context, Outline, Peer, Request, sending_user
from toolbound.toolbox import AsyncToolbox
from toolbound.tools.tool import AnyTool

Handler = Callable[[Request], Awaitable[JsonObject]]
# A transport's part: who has sent a request, and its outline.
Sender = Callable[[Context], Awaitable[tuple[Principal, Outline | None]]]

PAGE = 1_000
WATCH_SECONDS = 0.5
UNCACHED = {"ttlMs": 0, "cacheScope": "private"}


class Handlers:
    def __init__(
        self, toolbox: AsyncToolbox, policy: Policy, can_change: bool, instructions: str | None
    ) -> None:
        self.calls = Calls(toolbox, policy)
        self.closing = asyncio.Event()  # ends the streams that would otherwise stay open
        self._toolbox, self._registry = toolbox, toolbox.registry
        self._can_change, self._instructions = can_change, instructions
        self._definitions = weakref.WeakKeyDictionary[AnyTool, JsonObject | None]()
        self._has_marks = weakref.WeakKeyDictionary[AnyTool, bool]()
        self._peers: dict[int, Peer] = {}

    def server(self, sender: Sender) -> Server[Any]:
        """Make the SDK's server for one transport."""
        self._sender = sender
        server = Server[Any](
            self._toolbox.name,
            version=version("toolbound"),
            get_tool_input_schema=self._mirrored_schema,
            on_subscriptions_listen=self._listen,
        )
        server.middleware = [self._introduce]  # in place of the SDK's tracing: calls have ours
        handlers: dict[str, Handler] = {
            "tools/list": self._list,
            "tools/call": self.calls.answer,
            "logging/setLevel": self._set_level,
        }
        for method, handler in handlers.items():
            server.add_request_handler(method, types.RequestParams, self._adapted(handler))
        server.add_notification_handler(
            "notifications/initialized", types.NotificationParams, self._push_changes
        )
        return server

    def _adapted(self, handler: Handler) -> Callable[[Context, Any], Awaitable[JsonObject]]:
        async def handle(context: Context, _: Any) -> JsonObject:
            request = await self._request(context)
            # The SDK cancels again at every await, so work that has to record its end gets a task.
            task = asyncio.ensure_future(handler(request))
            try:
                result = await asyncio.shield(task)
            finally:
                task.cancel()
            return {"resultType": "complete", **result} if request.is_modern else result

        return handle

    async def _request(self, context: Context) -> Request:
        user, outline = await self._sender(context)
        request = Request(context, user, Peer(), outline.arguments if outline else None)
        if outline is None and request.params.get("arguments"):
            raise MCPError(types.INVALID_PARAMS, "The arguments are not valid JSON.")
        # The SDK keeps a handshake's parameters for just as long as its connection lasts.
        if not request.is_modern and (handshake := context.session.client_params):
            if id(handshake) not in self._peers:
                weakref.finalize(handshake, self._peers.pop, id(handshake))
            request.peer = self._peers.setdefault(id(handshake), request.peer)
        return request

    async def _introduce(self, ctx: Context, call_next: CallNext) -> HandlerResult:
        result = await call_next(ctx)
        if ctx.method in ("initialize", "server/discover") and isinstance(result, dict):
            result["capabilities"] = {"tools": {"listChanged": self._can_change}}
            result["capabilities"] |= {"logging": {}} if ctx.method == "initialize" else {}
            result |= {"instructions": self._instructions} if self._instructions else {}
        return result

    def _mirrored_schema(self, name: str) -> JsonObject | None:
        """Return a tool's schema if it has arguments that must agree with headers."""
        if not (tool := self._registry.by_name.get(name)):
            return None
        if tool not in self._has_marks:
            self._has_marks[tool] = bool(inbound.x_mcp_header_map(tool.schema))
        is_shown = self._has_marks[tool] and tool.allows(sending_user.get())
        return tool.schema if is_shown else None

    async def _set_level(self, request: Request) -> JsonObject:
        request.peer.wants_logs = request.params.get("level") in ("debug", "info")
        return {}

    async def _list(self, request: Request) -> JsonObject:
        registry = await self._registry.refresh()
        cursor: str = request.params.get("cursor") or "0"
        if not cursor.isdecimal() or len(cursor) > 9:
            raise MCPError(types.INVALID_PARAMS, "This cursor is not one of ours.")
        # Deferred tools too: a host can call only what it was shown, and does its own searching.
        tools = list(registry.offered(await self._toolbox.current_user(request.user)).values())
        tools = [*tools, registry.by_name[registry.reader]] if tools else []
        request.peer.listed, end = registry.tools, int(cursor) + PAGE
        page = tools[end - PAGE : end]
        for tool in page:
            if tool not in self._definitions:
                self._definitions[tool] = replies.definition(tool)
        reply: JsonObject = {"tools": [each for tool in page if (each := self._definitions[tool])]}
        if end < len(tools):
            reply["nextCursor"] = str(end)
        return reply | UNCACHED

    async def _listen(
        self, context: Context, params: types.SubscriptionsListenRequestParams
    ) -> types.SubscriptionsListenResult:
        bus, peer = InMemorySubscriptionBus(), Peer(listed=self._registry.tools)
        stream = ListenHandler(bus)
        watching = asyncio.create_task(self._watch(peer, bus.publish))
        watching.add_done_callback(lambda _: stream.close())
        try:
            return await stream(context, params)
        finally:
            watching.cancel()

    async def _push_changes(self, context: Context, _: Any) -> None:
        """Tell a client of changes from its handshake on. The SDK ends this with the connection."""

        async def push(event: ServerEvent) -> None:
            await context.session.send_notification(event_to_notification(event, {}))

        await self._watch((await self._request(context)).peer, push)

    async def _watch(self, peer: Peer, tell: Callable[[ServerEvent], Awaitable[None]]) -> None:
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(WATCH_SECONDS if self._can_change else None):
                    await self.closing.wait()
                return
            with suppress(Exception):  # the next request will meet the same fault, and report it
                await self._registry.refresh()
            if peer.listed is not None and peer.listed is not self._registry.tools:
                peer.listed = self._registry.tools
                await tell(ToolsListChanged())
