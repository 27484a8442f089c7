"""One server as a source of tools: its lists, kept up to date."""

import asyncio
import logging
import os
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from importlib import import_module
from typing import Any

from toolbound.core.background import in_thread, on_shared_loop, shared_loop
from toolbound.core.backoff import backoff
from toolbound.core.errors import Code, ToolError
from toolbound.core.ids import digest
from toolbound.core.messages import JsonObject
from toolbound.mcp.remote import faults
from toolbound.mcp.remote.address import Endpoint, ServerConfig, checked_headers
from toolbound.mcp.remote.faults import HttpReply, ServerUnavailable, explanation, http_reply
from toolbound.mcp.remote.pool import Identity, Pool, ServerState
from toolbound.mcp.remote.tool import tool_from
from toolbound.tools import callables
from toolbound.tools.context import Context
from toolbound.tools.sources import ToolSource
from toolbound.tools.tool import AnyTool

UserHeaders = Callable[[Context], Mapping[str, str] | Awaitable[Mapping[str, str]]]

MAX_PAGES = 10_000
MAX_TOOLS = 100_000
LIST_SECONDS = 60.0  # how long a list is believed when the server sends no word
LONGEST_RETRY_SECONDS = 300.0
PATIENCE_SECONDS = 2.0  # how long a step waits for a newer list than the one at hand
CATALOGUE_SECONDS = 20.0
MAX_LINKS = 10_000
CATALOGUES = {
    "resources/list": "resources",
    "resources/templates/list": "resourceTemplates",
    "prompts/list": "prompts",
}

log = logging.getLogger("toolbound.mcp")


class Upstream(ToolSource):
    def __init__(
        self,
        server: ServerConfig,
        namespace: str | None,
        timeout: float,
        user_headers: UserHeaders | None = None,
        clean_failures: Sequence[str] = (),
    ) -> None:
        self.label = namespace or server.address.label
        self.prefix = f"{namespace}__" if namespace else ""
        self.clean_failures = clean_failures
        self.timeout, self.is_http = timeout, isinstance(server.address, Endpoint)
        self.state = ServerState()
        self.pool = Pool(server.address, timeout, self.state)
        self.fault: ServerUnavailable | None = None  # why it has never given a list
        self.is_reported = False  # the log has been told of that
        self.is_needed = True  # nothing can go on before its list, so that is waited for
        self.linked: dict[str, None] = {}  # the URIs that its latest results have linked to
        self._server, self._user_headers = server, user_headers
        self._patience: float | None = None  # how long a gateway waits for its first list
        self._catalogues: dict[str, tuple[int, float, list[JsonObject]]] = {}
        self._failures, self._fresh_until = 0, 0.0
        self._listing: asyncio.Task[None] | None = None
        self._definitions: list[Any] | None = None
        self._tools: Sequence[AnyTool] = ()

    @cached_property
    def key(self) -> str:
        """Name it so that no other server has the name. Two can have one label, such as `npx`."""
        at = self._server.address
        if self.prefix or self.label != at.label:
            return self.label
        return f"{at.label}#{digest(at.url if isinstance(at, Endpoint) else at.args)[:8]}"

    @cached_property
    def target(self) -> str:
        """Return a digest of all that may decide which system its tools act on."""
        at = self._server.address
        if isinstance(at, Endpoint):
            return digest(at.url, sorted(at.headers.items()))
        return digest(at.command, at.args, os.path.abspath(at.cwd or ""), sorted(at.env.items()))

    @property
    def has_listed(self) -> bool:
        return self._definitions is not None

    @property
    def has_tools(self) -> bool:
        return bool(self._definitions)

    @property
    def is_stale(self) -> bool:
        return not self.pool.is_closed and (
            self.is_needed or self.state.tools_changed or time.monotonic() >= self._fresh_until
        )

    async def tools(self) -> Sequence[AnyTool]:
        """Return the last list that the server gave, brought up to date if need be."""
        if self.is_stale:
            await on_shared_loop(self._refresh())
        return self._tools

    async def _refresh(self) -> None:
        listing = self._listing
        if not listing or listing.done() or listing.get_loop() is not shared_loop():
            listing = self._listing = asyncio.create_task(self._list())
        patience = 0 if self._failures or not self.has_listed else PATIENCE_SECONDS
        await asyncio.wait([listing], timeout=self._patience if self.is_needed else patience)
        if not listing.done():
            self.is_needed, self._fresh_until = False, time.monotonic() + self.timeout

    async def started(self) -> None:
        """Wait for its first list, if that is on its way."""
        if self._listing and not self.has_listed:
            await on_shared_loop(asyncio.wait([self._listing]))

    def serve_gateway(self, patience: float, modes: JsonObject | None) -> None:
        """Bound the wait for its first list, and let it ask users in these modes of elicitation."""
        self.is_needed |= modes != self.pool.modes  # a handshake that did not say so is made anew
        self._patience, self.pool.modes = patience, modes

    async def catalogue(self, method: str) -> list[JsonObject]:
        """Return its resources, templates or prompts: the last list, if it gives none now."""
        changes, now = self.state.changes[method.partition("/")[0]], time.monotonic()
        seen, until, entries = self._catalogues.get(method, (-1, 0.0, []))
        if seen != changes or now >= until:
            try:
                async with asyncio.timeout(min(self.timeout, CATALOGUE_SECONDS)):
                    listed = await on_shared_loop(self._pages(method, CATALOGUES[method]))
                entries, pause = [each for each in listed if isinstance(each, dict)], LIST_SECONDS
            except Exception as error:
                why, pause = explanation(error, HttpReply()), PATIENCE_SECONDS
                log.warning("%s did not answer %s: %s", self.label, method, why)
            self._catalogues[method] = changes, time.monotonic() + pause, entries
        return entries

    def note_link(self, uri: str) -> None:
        self.linked[uri] = None
        if len(self.linked) > MAX_LINKS:
            del self.linked[next(iter(self.linked))]

    async def subscribe(self, uri: str, more: int) -> None:
        """Count one client more, or fewer, that wants to hear when a resource changes."""

        async def change() -> None:
            self.state.subscribers += Counter({uri: more})
            with suppress(ServerUnavailable):  # the next connection subscribes by itself
                await (connection := self.pool.connection()).opened()
                await connection.subscribe()

        await on_shared_loop(change())

    async def _list(self) -> None:
        self._fresh_until, http = 0.0, HttpReply()
        try:
            # Importing the SDK takes a second, in which other runs go on.
            await in_thread(lambda: import_module("toolbound.mcp.remote.connection"))
            connection = self.pool.connection()
            self.state.tools_changed = False
            await connection.opened()
            http_reply.set(http)
            self.state.tools_changed = False
            async with asyncio.timeout(self.timeout):
                definitions = await self._pages("tools/list", "tools")
        except Exception as error:
            fault = f"the MCP server {self.label} is unavailable: {explanation(error, http)}"
            if self._definitions is None:
                self._tools = self._tools if self.fault else []  # a new list, so that this is seen
                self.fault = ServerUnavailable(fault, http.status)
            elif not self.pool.is_closed and not self._failures:
                log.warning("Keeping the last list of tools, since %s", fault)
            self.state.tools_changed, self._failures = False, self._failures + 1
            pause = backoff(self._failures, 2.0, LONGEST_RETRY_SECONDS)
        else:
            if definitions != self._definitions:
                self._definitions, self._tools = definitions, self._tools_from(definitions)
            self.fault, self._failures, pause = None, 0, LIST_SECONDS
        self.is_needed, self._fresh_until = False, time.monotonic() + pause

    async def _pages(self, method: str, key: str) -> list[Any]:
        definitions: list[Any] = []
        params: JsonObject = {}
        seen: set[str] = set()
        while len(seen) < MAX_PAGES and len(definitions) <= MAX_TOOLS:
            try:
                page = await self.pool.request((), method, params)
            except Exception as error:
                if faults.code_of(error) == faults.METHOD_NOT_FOUND and not seen:
                    return []
                raise
            definitions += page.get(key) or ()
            cursor = page.get("nextCursor")
            if cursor is None:  # an empty string is a cursor like any other
                return definitions
            if repr(cursor) in seen:
                log.warning("%s gave the same cursor twice; its list may be incomplete", self.label)
                return definitions
            seen.add(repr(cursor))
            params = {"cursor": cursor}
        raise ValueError(f"its list has over {MAX_PAGES:,} pages or {MAX_TOOLS:,} entries")

    def _tools_from(self, definitions: list[Any]) -> list[AnyTool]:
        tools: dict[str, AnyTool] = {}
        server = self._server
        for definition in definitions:
            name = definition.get("name") if isinstance(definition, dict) else None
            try:
                if not isinstance(name, str) or not name.strip():
                    raise ValueError("it has no name")
                if server.offers(name) and name not in tools:
                    tools[name] = tool_from(self, name, definition)
                    if server.asks_about(name):
                        tools[name] = tools[name].with_options(approval="always")
            except Exception as error:
                log.warning("Skipping the tool %.200r of %s: %s", name, self.label, error)
        return list(tools.values())

    async def identity(self, ctx: Context) -> Identity:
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
