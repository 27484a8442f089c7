"""The SDK's low-level server, with handlers that answer from a toolbox."""

import asyncio
import weakref
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from importlib.metadata import version
from typing import Any

from mcp import types
from mcp.server import Server
from mcp.server.context import CallNext, HandlerResult
from mcp.shared import inbound
from mcp.shared.exceptions import MCPError
from mcp.types.methods import validate_client_request
from mcp.types.version import MODERN_PROTOCOL_VERSIONS
from msgspec.structs import replace

from toolbound.core.messages import JsonObject
from toolbound.core.principal import Principal
from toolbound.mcp.policy import Policy
from toolbound.mcp.remote.faults import ServerUnavailable
from toolbound.mcp.remote.readers import Reader, Readers
from toolbound.mcp.remote.relay import TASKS
from toolbound.mcp.remote.upstream import CATALOGUES
from toolbound.mcp.selection import Selection
from toolbound.mcp.serving import replies
from toolbound.mcp.serving.calls import Calls
from toolbound.mcp.serving.changes import Changes
from toolbound.mcp.serving.request import Context, Peer, RawMessage, Request, sending_user
from toolbound.mcp.serving.resources import Resources
from toolbound.toolbox import AsyncToolbox
from toolbound.tools.tool import AnyTool

Handler = Callable[[Request], Awaitable[JsonObject]]
# A transport's part: who has sent a request, and the message as it was sent.
Sender = Callable[[Context], Awaitable[tuple[Principal, RawMessage | None]]]

PAGE = 1_000
_PASSED_ON = {
    "resources": {"listChanged": True, "subscribe": True},
    "prompts": {"listChanged": True},
    "completions": {},
}


class Handlers:
    def __init__(
        self,
        toolbox: AsyncToolbox,
        policy: Policy,
        selection: Selection,
        readers: Readers,
        instructions: str | None,
    ) -> None:
        servers, can_change = list(selection.upstreams()), selection.can_change
        self.calls = Calls(toolbox, policy)
        self._resources = Resources(toolbox, servers, readers, self.calls)
        self._changes = Changes(toolbox.registry, servers, self._resources, can_change)
        self.closing = self._changes.closing
        self._toolbox, self._registry, self._policy = toolbox, toolbox.registry, policy
        self._servers, self._selection, self._instructions = servers, selection, instructions
        self._definitions = weakref.WeakKeyDictionary[AnyTool, JsonObject | None]()
        self._has_marks = weakref.WeakKeyDictionary[AnyTool, bool]()
        self._peers: dict[int, Peer] = {}

    def server(self, sender: Sender) -> Server[Any]:
        """Make the SDK's server for one transport."""
        self._sender, resources, deferred = sender, self._resources, self.calls.tasks
        server = Server[Any](
            self._toolbox.name,
            version=version("toolbound"),
            get_tool_input_schema=self._mirrored_schema,
        )
        server.middleware = [self._finish]  # in place of the SDK's tracing: calls have ours
        handlers: dict[str, Handler] = {
            "tools/list": self._list,
            "tools/call": self._call,
            "logging/setLevel": self._set_level,
            "subscriptions/listen": self._changes.listen,
            "tasks/get": deferred.get,
            "tasks/update": deferred.update,
            "tasks/result": deferred.result,
            "tasks/cancel": deferred.cancel,
        }
        if self._servers:
            handlers |= dict.fromkeys(CATALOGUES, resources.list) | {
                "resources/read": resources.read,
                "resources/subscribe": resources.subscribe,
                "resources/unsubscribe": resources.unsubscribe,
                "prompts/get": resources.get_prompt,
                "completion/complete": resources.complete,
            }
        for method, handler in handlers.items():
            server.add_request_handler(method, types.RequestParams, partial(self._handle, handler))
        server.add_notification_handler(
            "notifications/initialized", types.NotificationParams, self._initialized
        )
        return server

    async def _handle(self, handler: Handler, context: Context, _: Any = None) -> JsonObject:
        request = await self._request(context)
        # The SDK cancels again at every await, so work that has to record its end gets a task.
        task = asyncio.ensure_future(handler(request))
        try:
            result = await asyncio.shield(task)
        except ServerUnavailable as error:
            raise MCPError(types.INTERNAL_ERROR, str(error)) from None
        finally:
            task.cancel()
        return {"resultType": "complete", **result} if request.is_modern else result

    async def _request(self, context: Context) -> Request:
        user, raw = await self._sender(context)
        request = Request(context, user, Peer(), raw.arguments if raw else None)
        if raw is None and request.params.get("arguments"):
            raise MCPError(types.INVALID_PARAMS, "The arguments are not valid JSON.")
        # The SDK keeps a handshake's parameters for just as long as its connection lasts.
        if not request.is_modern and (handshake := context.session.client_params):
            if id(handshake) not in self._peers:
                weakref.finalize(handshake, self._peers.pop, id(handshake))
            request.peer = self._peers.setdefault(id(handshake), request.peer)
        return request

    async def _initialized(self, context: Context, _: Any) -> None:
        await self._changes.push(await self._request(context))

    async def _finish(self, ctx: Context, call_next: CallNext) -> HandlerResult:
        """Fill in what the SDK's own answers cannot know."""
        is_modern = ctx.protocol_version in MODERN_PROTOCOL_VERSIONS
        if ctx.method == "tools/call" and not is_modern and ctx.request_id is not None:
            # Its result may be a task, which the SDK would refuse on these revisions.
            validate_client_request(ctx.method, ctx.protocol_version, ctx.params)
            if ctx.session.client_params is None:
                raise MCPError(types.INVALID_PARAMS, "A call has to follow the handshake.")
            return await self._handle(self._call, ctx)
        result = await call_next(ctx)
        assert isinstance(result, dict | None)
        if result and ctx.method in ("initialize", "server/discover"):
            with suppress(ServerUnavailable):
                await self._registry.refresh()
            result["capabilities"] = self._capabilities(ctx.method == "initialize")
            if instructions := await self._instructions_for((await self._sender(ctx))[0]):
                result["instructions"] = instructions
        return result

    def _capabilities(self, is_handshake: bool) -> JsonObject:
        found: JsonObject = {"tools": {"listChanged": self._selection.can_change}}
        for name, options in _PASSED_ON.items():  # a server that has yet to answer may have any
            if any(name in s.state.capabilities or not s.has_listed for s in self._servers):
                found[name] = options
        if is_handshake:
            takes_tasks: JsonObject = {"cancel": {}, "requests": {"tools": {"call": {}}}}
            return found | {"logging": {}, "tasks": takes_tasks}
        return found | {"extensions": {TASKS: {}}}

    async def _instructions_for(self, user: Principal) -> str:
        parts = [self._instructions] if self._instructions else []
        told = [server for server in self._servers if server.state.instructions]
        if told := list(filter(self._selection.accepts_instructions, told)):
            tools = self._registry.offered(await self._toolbox.current_user(user))
            in_reach = {tool.server for tool in tools.values()}
            for server in (server for server in told if server.key in in_reach):
                heading = f"About the tools and prompts whose names start with {server.prefix}\n\n"
                parts.append(heading * bool(server.prefix) + server.state.instructions)
        return "\n\n".join(parts)

    def tool_named(self, name: str) -> AnyTool | None:
        return self._registry.by_name.get(name)

    def _mirrored_schema(self, name: str) -> JsonObject | None:
        """Return a tool's schema if it has arguments that must agree with headers."""
        if not (tool := self.tool_named(name)):
            return None
        if tool not in self._has_marks:
            self._has_marks[tool] = bool(inbound.x_mcp_header_map(tool.schema))
        is_shown = self._has_marks[tool] and tool.allows(sending_user.get())
        return tool.schema if is_shown else None

    async def _set_level(self, request: Request) -> JsonObject:
        request.peer.wants_logs = request.params.get("level") in ("debug", "info")
        return {}

    async def _call(self, request: Request) -> JsonObject:
        name: str = request.params["name"]
        if name not in self._registry.by_name:  # a host may know a tool from an earlier start
            await asyncio.gather(*(s.started() for s in self._servers if name.startswith(s.prefix)))
        return await self.calls.call_tool(request)

    async def _list(self, request: Request) -> JsonObject:
        cursor: str = request.params.get("cursor") or "0"
        if not cursor.isdecimal() or len(cursor) > 9:
            raise MCPError(types.INVALID_PARAMS, "This cursor is not one of ours.")
        registry, end = await self._registry.refresh(), int(cursor) + PAGE
        request.peer.listed = registry.tools
        # Deferred tools too: a host can call only what it was shown, and does its own searching.
        offered = registry.offered(await self._toolbox.current_user(request.user))
        tools = [tool for tool in offered.values() if not isinstance(tool, Reader)]
        if tools and (runner := registry.program_runner):
            about = runner.description_with([tool.name for tool in tools], has_search=False)
            tools.append(registry.declared_as(replace(runner.spec, description=about)))
        tools += [registry.by_name[registry.reader]] if tools else []
        page = tools[end - PAGE : end]
        for tool in page:
            if tool not in self._definitions:
                self._definitions[tool] = replies.definition(tool, self._policy.mark_untrusted)
        reply: JsonObject = {"tools": [each for tool in page if (each := self._definitions[tool])]}
        if end < len(tools):
            reply["nextCursor"] = str(end)
        return reply | replies.UNCACHED
