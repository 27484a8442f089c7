"""The protocol's requests, answered from a toolbox."""

import asyncio
import weakref
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import suppress
from importlib.metadata import version
from typing import Any

import msgspec
from mcp import types
from mcp.shared import inbound
from mcp.shared.subscriptions import SUBSCRIPTION_ID_META_KEY
from mcp.types.version import (
    HANDSHAKE_PROTOCOL_VERSIONS,
    LATEST_HANDSHAKE_VERSION,
    MODERN_PROTOCOL_VERSIONS,
)

from toolbound.core.messages import JsonObject
from toolbound.mcp import replies
from toolbound.mcp.calls import Calls
from toolbound.mcp.policy import Policy
from toolbound.mcp.protocol import Fault, Peer, Request, Send, encode
from toolbound.toolbox import AsyncToolbox
from toolbound.tools.tool import AnyTool

Handler = Callable[[Request], Awaitable[JsonObject]]

PAGE = 1_000
WATCH_SECONDS = 0.5
_CHANGED = "notifications/tools/list_changed"
_UNCACHED = {"ttlMs": 0, "cacheScope": "private"}


class Handlers:
    def __init__(
        self, toolbox: AsyncToolbox, policy: Policy, can_change: bool, instructions: str | None
    ) -> None:
        self.calls = Calls(toolbox, policy)
        self.closing = asyncio.Event()  # ends the streams that would otherwise stay open
        self._registry, self._can_change = toolbox.registry, can_change
        self._about = {"name": toolbox.name, "version": version("toolbound")}
        self._instructions = {"instructions": instructions} if instructions else {}
        self._definitions = weakref.WeakKeyDictionary[AnyTool, JsonObject | None]()
        self._has_marks = weakref.WeakKeyDictionary[AnyTool, bool]()
        both: dict[str, Handler] = {"tools/list": self._list, "tools/call": self.calls.answer}
        self._modern = both | {
            "server/discover": self._discover,
            "subscriptions/listen": self._listen,
        }
        self._handshake = both | {
            "initialize": self._initialize,
            "ping": self._ping,
            "logging/setLevel": self._set_level,
        }

    def start(self, request: Request) -> asyncio.Task[None]:
        if request.method not in (self._modern if request.is_modern else self._handshake):
            raise Fault(types.METHOD_NOT_FOUND, "Method not found", request.method)
        if request.method == "initialize":  # at once, since the next line may depend on it
            asked = request.params.get("protocolVersion")
            is_known = isinstance(asked, str) and asked in HANDSHAKE_PROTOCOL_VERSIONS
            request.peer.version = str(asked) if is_known else LATEST_HANDSHAKE_VERSION
            request.peer.capabilities = request.params.get("capabilities")
        return request.start(
            self._stamped if request.is_modern else self._handshake[request.method]
        )

    async def _stamped(self, request: Request) -> JsonObject:
        result = await self._modern[request.method](request)
        meta = {**result.get("_meta", {}), types.SERVER_INFO_META_KEY: self._about}
        return {"resultType": "complete", **result, "_meta": meta}

    async def check_headers(self, request: Request, headers: Mapping[str, str]) -> None:
        """Arguments that are mirrored in headers, for proxies to route on, must agree with them."""
        name = request.params.get("name")
        if request.method != "tools/call" or not isinstance(name, str):
            return
        tool = (await self._registry.refresh()).by_name.get(name)
        if not tool or not tool.allows(request.user):
            return
        if tool not in self._has_marks:
            self._has_marks[tool] = bool(inbound.x_mcp_header_map(tool.schema))
        if self._has_marks[tool]:
            try:
                arguments = msgspec.json.decode(request.params.get("arguments", "{}")) or {}
            except (ValueError, RecursionError):
                raise Fault(types.INVALID_PARAMS, "The arguments are unreadable.") from None
            if rejection := inbound.validate_mcp_param_headers(tool.schema, arguments, headers):
                raise Fault.of(rejection)

    async def _discover(self, _: Request) -> JsonObject:
        return {
            "supportedVersions": list(MODERN_PROTOCOL_VERSIONS),
            "capabilities": {"tools": {"listChanged": self._can_change}},
            **self._instructions,
            **_UNCACHED,
        }

    async def _initialize(self, request: Request) -> JsonObject:
        return {
            "protocolVersion": request.peer.version,
            "capabilities": {"tools": {"listChanged": self._can_change}, "logging": {}},
            "serverInfo": self._about,
            **self._instructions,
        }

    async def _ping(self, _: Request) -> JsonObject:
        return {}

    async def _set_level(self, request: Request) -> JsonObject:
        request.peer.wants_logs = request.params.get("level") in ("debug", "info")
        return {}

    async def _list(self, request: Request) -> JsonObject:
        registry = await self._registry.refresh()
        cursor: Any = request.params.get("cursor") or "0"
        if not isinstance(cursor, str) or not cursor.isdecimal() or len(cursor) > 9:
            raise Fault(types.INVALID_PARAMS, "This cursor is not one of ours.")
        # Deferred tools too: a host can call only what it was shown, and does its own searching.
        tools = list(registry.offered(await self.calls.current(request.user)).values())
        tools = [*tools, registry.by_name[registry.reader]] if tools else []
        listed, end = registry.tools, int(cursor) + PAGE
        page = tools[end - PAGE : end]
        for tool in page:
            if tool not in self._definitions:
                self._definitions[tool] = replies.definition(tool)
        reply: JsonObject = {"tools": [each for tool in page if (each := self._definitions[tool])]}
        if end < len(tools):
            reply["nextCursor"] = str(end)
        if request.is_modern:
            return reply | _UNCACHED
        request.peer.listed = listed
        return reply

    async def _listen(self, request: Request) -> JsonObject:
        wanted, seen = request.params.get("notifications"), (await self._registry.refresh()).tools
        is_wanted = isinstance(wanted, dict) and wanted.get("toolsListChanged") is True
        honoured = {"toolsListChanged": True} if is_wanted else {}
        stamp = {"_meta": {SUBSCRIPTION_ID_META_KEY: request.id}}
        request.notify(
            "notifications/subscriptions/acknowledged", {"notifications": honoured, **stamp}
        )
        async for tools in self._tool_lists():
            if is_wanted and tools is not seen:
                seen = tools
                request.notify(_CHANGED, stamp)
        return stamp

    async def push_changes(self, peer: Peer, send: Send) -> None:
        """After a handshake, a client hears of changes without having asked."""
        async for tools in self._tool_lists():
            if peer.listed is not None and peer.listed is not tools:
                peer.listed = tools
                send(encode(method=_CHANGED))

    async def _tool_lists(self) -> AsyncIterator[list[AnyTool]]:
        while not self.closing.is_set():
            with suppress(TimeoutError):
                async with asyncio.timeout(WATCH_SECONDS if self._can_change else None):
                    await self.closing.wait()
                return
            with suppress(Exception):  # the next request will meet the same fault, and report it
                await self._registry.refresh()
            yield self._registry.tools
