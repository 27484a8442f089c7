"""One server as a source of tools: its connections, its list, and calls to it."""

import asyncio
import atexit
import dataclasses
import logging
import time
import weakref
from collections.abc import Awaitable, Callable, Coroutine, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any, TypeVar

from toolbound.core.background import shared_loop, start_task
from toolbound.core.errors import Code, OutcomeUnknown, ToolError
from toolbound.core.messages import JsonObject
from toolbound.mcp import answers
from toolbound.mcp.config import Endpoint, Listed, checked_headers
from toolbound.mcp.connection import (
    Connection,
    Exchange,
    News,
    OnProgress,
    ServerUnavailable,
    exchange,
    explanation,
)
from toolbound.schema.standalone import compiles, modern
from toolbound.tools import callables
from toolbound.tools.context import Context
from toolbound.tools.sources import ToolSource
from toolbound.tools.tool import AnyTool, Tool

T = TypeVar("T")
UserHeaders = Callable[[Context], Mapping[str, str] | Awaitable[Mapping[str, str]]]
Identity = tuple[tuple[str, str], ...]  # a user's own headers

MAX_PAGES = 10_000
MAX_TOOLS = 100_000
MAX_ROUNDS = 100
IDLE_CONNECTIONS = 64
LIST_SECONDS = 60.0  # how long a list is believed when the server sends no word
LONGEST_RETRY_SECONDS = 300.0
PATIENCE_SECONDS = 2.0  # how long a step waits for a newer list than the one at hand

log = logging.getLogger("toolbound.mcp")


async def on_shared_loop(work: Coroutine[Any, Any, T]) -> T:
    if asyncio.get_running_loop() is shared_loop():
        return await work
    return await asyncio.wrap_future(start_task(work))


class Upstream(ToolSource):
    def __init__(
        self,
        server: Listed,
        namespace: str | None,
        timeout: float,
        user_headers: UserHeaders | None = None,
        clean_failures: Sequence[str] = (),
    ) -> None:
        self.label = namespace or server.address.label
        self.prefix = f"{namespace}__" if namespace else ""
        self.clean_failures = clean_failures
        self.is_closed = False
        self.fault: ServerUnavailable | None = None  # why it has never given a list
        self.is_reported = False  # the log has been told of that
        self.is_needed = True  # nothing can go on before its list, so that is waited for
        self._failures = 0
        self._server, self._timeout, self._user_headers = server, timeout, user_headers
        self._connections: dict[Identity, Connection] = {}
        self._news, self._fresh_until = News(), 0.0
        self._listing: asyncio.Task[None] | None = None
        self._definitions: list[Any] | None = None
        self._tools: Sequence[AnyTool] = ()
        weakref.finalize(self, _abandon, self._connections).atexit = False
        _all.add(self)

    @property
    def is_stale(self) -> bool:
        return not self.is_closed and (
            self.is_needed or self._news.tools_changed or time.monotonic() >= self._fresh_until
        )

    async def tools(self) -> Sequence[AnyTool]:
        """The last list that the server gave, brought up to date if need be."""
        if self.is_stale:
            await on_shared_loop(self._refresh())
        return self._tools

    async def _refresh(self) -> None:
        listing = self._listing
        if not listing or listing.done() or listing.get_loop() is not shared_loop():
            listing = self._listing = asyncio.create_task(self._list())
        patience = None if self.is_needed else 0 if self._failures else PATIENCE_SECONDS
        await asyncio.wait([listing], timeout=patience)
        if not listing.done():
            self._fresh_until = time.monotonic() + self._timeout

    async def _list(self) -> None:
        self._fresh_until, http = 0.0, Exchange()
        try:
            connection = self._connection(())
            self._news.tools_changed = False
            await connection.opened()
            exchange.set(http)
            self._news.tools_changed = False
            async with asyncio.timeout(self._timeout):
                definitions = await self._pages()
        except Exception as error:
            fault = f"the MCP server {self.label} is unavailable: {explanation(error, http)}"
            if self._definitions is None:
                self.fault = ServerUnavailable(fault, http.status)
            elif not self.is_closed and not self._failures:
                log.warning("Keeping the last list of tools, since %s", fault)
            self._news.tools_changed, self._failures = False, min(self._failures + 1, 20)
            pause = min(2.0**self._failures, LONGEST_RETRY_SECONDS)
        else:
            if definitions != self._definitions:
                self._definitions, self._tools = definitions, self._adopt(definitions)
            self.fault, self._failures, pause = None, 0, LIST_SECONDS
        self.is_needed, self._fresh_until = False, time.monotonic() + pause

    async def _pages(self) -> list[Any]:
        definitions: list[Any] = []
        params: JsonObject = {}
        seen: set[str] = set()
        while len(seen) < MAX_PAGES and len(definitions) <= MAX_TOOLS:
            try:
                page = await self._request((), "tools/list", params)
            except Exception as error:
                if answers.offers_no_tools(error) and not seen:
                    return []
                raise
            definitions += page.get("tools") or ()
            cursor = page.get("nextCursor")
            if cursor is None:  # an empty string is a cursor like any other
                return definitions
            if repr(cursor) in seen:
                log.warning("%s gave the same cursor twice; its list may be incomplete", self.label)
                return definitions
            seen.add(repr(cursor))
            params = {"cursor": cursor}
        raise ValueError(f"its list has over {MAX_PAGES:,} pages or {MAX_TOOLS:,} tools")

    def _adopt(self, definitions: list[Any]) -> list[AnyTool]:
        tools: dict[str, AnyTool] = {}
        server = self._server
        for definition in definitions:
            name = definition.get("name") if isinstance(definition, dict) else None
            try:
                if not isinstance(name, str) or not name.strip():
                    raise ValueError("it has no name")
                if server.offers(name) and name not in tools:
                    tools[name] = self._tool(name, definition)
                    if server.asks_about(name):
                        tools[name] = tools[name].with_options(approval="always")
            except Exception as error:
                log.warning("Skipping the tool %.200r of %s: %s", name, self.label, error)
        return list(tools.values())

    def _tool(self, name: str, definition: JsonObject) -> AnyTool:
        from mcp.shared import inbound

        schema, hints = definition.get("inputSchema") or {}, definition.get("annotations")
        is_http = isinstance(self._server.address, Endpoint)
        if is_http and (fault := inbound.find_invalid_x_mcp_header(schema)):
            raise ValueError(fault)
        mirrored = inbound.x_mcp_header_map(schema) if is_http else {}
        if isinstance(schema, dict) and not compiles(schema):
            schema, lost = modern(schema)
            if lost:
                told = "; ".join(lost)
                log.warning("The tool %r of %s is checked without: %.2000s", name, self.label, told)

        async def handler(ctx: Context, /, **arguments: Any) -> Any:
            headers = inbound.mcp_param_headers(mirrored, arguments)
            headers[inbound.MCP_NAME_HEADER] = inbound.encode_header_value(name)
            params = {"name": name, "arguments": arguments}
            identity = await self._identity(ctx)
            result = await on_shared_loop(self._call(identity, params, headers, _reporter(ctx)))
            is_clean = any(fnmatchcase(self.prefix + name, p) for p in self.clean_failures)
            return answers.value_of(result, is_clean)

        description = definition.get("description") or definition.get("title")
        tool = Tool.from_schema(
            {"name": self.prefix + name, "description": description, "inputSchema": schema},
            handler,
            "read" if isinstance(hints, dict) and hints.get("readOnlyHint") is True else "write",
        )
        _ = tool.contract.validator  # a schema that cannot be enforced shows now
        return tool

    async def _identity(self, ctx: Context) -> Identity:
        if not (supply := self._user_headers):
            return ()
        try:
            found = await callables.run(lambda: supply(ctx), callables.is_async(supply))
            return tuple(sorted((k.lower(), v) for k, v in checked_headers(found).items()))
        except ToolError:
            raise
        except Exception:
            log.exception("user_headers raised for %s", self.label)
            raise ToolError(Code.FORBIDDEN, "There are no credentials for this user.") from None

    async def _call(
        self,
        identity: Identity,
        params: JsonObject,
        headers: Mapping[str, str],
        on_progress: OnProgress | None,
    ) -> JsonObject:
        for rounds in range(MAX_ROUNDS):
            exchange.set(http := Exchange())
            try:
                result = await self._request(identity, "tools/call", params, headers, on_progress)
            except Exception as error:
                self._news.tools_changed |= answers.hints_at_a_change(error)
                log.info("A call to %s failed: %s", self.label, explanation(error, http))
                fault = answers.fault_of(error, http)
                # A later round cannot speak for what the earlier ones did.
                is_late = rounds and isinstance(fault, ToolError)
                raise (OutcomeUnknown(str(fault)) if is_late else fault) from None
            if result.get("resultType") != "input_required":
                return result
            if result.get("inputRequests") or "requestState" not in result:
                raise OutcomeUnknown("The server stopped to ask a question that nobody can answer.")
            params = {**params, "requestState": result["requestState"]}
            await asyncio.sleep(min(0.02 * 2**rounds, 0.5))
        raise OutcomeUnknown("The server kept putting off its answer.")

    async def _request(self, identity: Identity, method: str, *details: Any) -> JsonObject:
        """Sent a second time only if the server had forgotten the session, and so refused it."""
        try:
            return await self._send(self._connection(identity), method, *details)
        except Exception as error:
            if not answers.has_lost_session(error):
                raise
        return await self._send(self._connection(identity), method, *details)

    async def _send(self, connection: Connection, method: str, *details: Any) -> JsonObject:
        connection.requests += 1
        try:
            await connection.opened()
            return await connection.request(method, *details)
        except Exception as error:
            connection.is_retired |= answers.has_lost_session(error)
            raise
        finally:
            connection.requests -= 1
            if not connection.requests and connection.is_retired:
                connection.leave()

    def _connection(self, identity: Identity) -> Connection:
        """One for each set of credentials: a server may tie its session to them."""
        if self.is_closed:
            raise ServerUnavailable("the client was closed")
        connections = self._connections
        found = connections.pop(identity, None)
        if not found or found.is_over or found.is_retired or found.loop is not shared_loop():
            address = self._server.address
            if isinstance(address, Endpoint):
                usual = {name.lower(): value for name, value in address.headers.items()}
                address = dataclasses.replace(address, headers=usual | dict(identity))
            # A server that has started afresh may have other tools.
            self._news.tools_changed |= not identity
            found = Connection(address, self._timeout, None if identity else self._news)
            idle = [key for key, other in connections.items() if key and not other.requests]
            for key in idle[:-IDLE_CONNECTIONS]:
                connections.pop(key).leave()
        connections[identity] = found
        return found

    async def close(self) -> None:
        """To be run on the shared loop."""
        self.is_closed = True
        ours = [each for each in self._connections.values() if each.loop is shared_loop()]
        await asyncio.gather(*(each.close() for each in ours))


def _reporter(ctx: Context) -> OnProgress | None:
    async def report(done: float, total: float | None, message: str | None) -> None:
        ctx.progress(message or "", done, total)

    return report if ctx.on_progress else None


def _abandon(connections: dict[Identity, Connection]) -> None:
    for connection in connections.values():
        connection.loop.call_soon_threadsafe(connection.leave)


_all: "weakref.WeakSet[Upstream]" = weakref.WeakSet()


@atexit.register
def _close_all() -> None:
    for closing in [start_task(each.close()) for each in list(_all) if each._connections]:
        closing.result()
