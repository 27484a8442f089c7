"""What the servers behind a gateway offer besides tools: resources, prompts and completion."""

import asyncio
import logging
from collections.abc import Sequence
from contextlib import suppress

from mcp import types
from mcp.shared.exceptions import ConnectionClosedError, MCPError
from mcp.shared.uri_template import UriTemplate

from toolbound.calls.session import RunSession
from toolbound.core.background import on_shared_loop
from toolbound.core.call import CallState
from toolbound.core.messages import JsonObject
from toolbound.mcp.remote import readers
from toolbound.mcp.remote.readers import PROMPT, READ, Readers
from toolbound.mcp.remote.relay import Relay
from toolbound.mcp.remote.upstream import CATALOGUES, Upstream
from toolbound.mcp.serving import replies
from toolbound.mcp.serving.calls import Calls
from toolbound.mcp.serving.request import Peer, Request
from toolbound.runs import direct
from toolbound.toolbox import AsyncToolbox

MAX_SUBSCRIPTIONS = 10_000  # of one client
OLD_NOT_FOUND = -32002

log = logging.getLogger("toolbound.mcp")


class Resources:
    """Their handlers. Prompts get a prefix, but URIs stay as they are, so that links hold."""

    def __init__(
        self, toolbox: AsyncToolbox, servers: Sequence[Upstream], readers: Readers, calls: Calls
    ) -> None:
        self._toolbox, self._servers, self._readers, self._calls = toolbox, servers, readers, calls

    async def list(self, request: Request) -> JsonObject:
        method = request.context.method
        key, action = CATALOGUES[method], PROMPT if method == "prompts/list" else READ
        servers, listed = await self._open_to(request, action), []
        catalogues = await asyncio.gather(*(server.catalogue(method) for server in servers))
        for server, entries in zip(servers, catalogues, strict=True):
            for entry in entries:
                if fault := replies.fault_in(method, {key: [entry]}):  # it would spoil the list
                    log.warning("Not listing one of the %s of %s: %s", key, server.label, fault)
                else:
                    name = server.prefix + entry["name"] if action == PROMPT else entry["name"]
                    listed.append(entry | {"name": name})
        return {key: listed, **replies.UNCACHED}

    async def read(self, request: Request) -> JsonObject:
        uri = request.params["uri"]
        server = await self._owner_of_resource(uri, request)
        name = readers.reader_name(server, await readers.action_for(server, uri))
        reply = await self._calls.answer(request, name, {"uri": uri}, _as_given)
        return reply if "inputRequests" in reply else reply | replies.UNCACHED

    async def get_prompt(self, request: Request) -> JsonObject:
        server, name = await self._owner_of_prompt(request.params["name"], request)
        given = {"name": name, "arguments": request.params.get("arguments") or {}}
        return await self._calls.answer(
            request, readers.reader_name(server, PROMPT), given, _as_given
        )

    async def complete(self, request: Request) -> JsonObject:
        params = {k: v for k, v in request.params.items() if k in ("ref", "argument", "context")}
        if params["ref"].get("type") == "ref/prompt":
            server, name = await self._owner_of_prompt(params["ref"]["name"], request)
            params["ref"] = params["ref"] | {"name": name}
        else:
            server = await self._owner_of_resource(params["ref"]["uri"], request)
        if "completions" not in server.state.capabilities:
            return {"completion": {"values": []}}
        async with asyncio.timeout(server.timeout):
            found = await on_shared_loop(server.pool.request((), "completion/complete", params))
        return {"completion": found.get("completion")}

    async def subscribe(self, request: Request, uri: str | None = None) -> JsonObject:
        uri, subscribed = uri or request.params["uri"], request.peer.subscribed
        server = await self._owner_of_resource(uri, request)
        if len(subscribed) >= MAX_SUBSCRIPTIONS:
            raise MCPError(types.INVALID_PARAMS, f"At most {MAX_SUBSCRIPTIONS:,} subscriptions.")
        if uri not in subscribed:
            subscribed[uri] = server
            request.peer.heard[uri] = server.state.changes[uri]
            await server.subscribe(uri, 1)
        return {}

    async def unsubscribe(self, request: Request) -> JsonObject:
        if server := request.peer.subscribed.pop(uri := request.params["uri"], None):
            await server.subscribe(uri, -1)
        return {}

    async def forget(self, peer: Peer) -> None:
        while peer.subscribed:
            uri, server = peer.subscribed.popitem()
            await server.subscribe(uri, -1)

    async def _open_to(self, request: Request, action: str) -> Sequence[Upstream]:
        await self._toolbox.registry.refresh()
        user = await self._toolbox.current_user(request.user)
        return [server for server in self._servers if self._readers.is_open(server, action, user)]

    async def _owner_of_prompt(self, name: str, request: Request) -> tuple[Upstream, str]:
        for server in await self._open_to(request, PROMPT):
            for entry in await server.catalogue("prompts/list"):
                if f"{server.prefix}{entry.get('name')}" == name:
                    return server, entry["name"]
        raise MCPError(types.INVALID_PARAMS, f"There is no prompt {name!r:.200}.")

    async def _owner_of_resource(self, uri: str, request: Request) -> Upstream:
        """Find the server with the best match for a URI. Trying each would show it to all."""
        servers = await self._open_to(request, READ)
        if len(servers) == 1 == sum("resources" in s.state.capabilities for s in self._servers):
            return servers[0]
        ranks = [await _match(server, uri) for server in servers]
        if not any(ranks):
            code = types.INVALID_PARAMS if request.is_modern else OLD_NOT_FOUND
            raise MCPError(code, "Resource not found", {"uri": uri})
        return servers[ranks.index(max(ranks))]


async def _match(server: Upstream, uri: str) -> int:
    """Rank a server for a URI: listed, in a template, linked to, of a known scheme, or 0."""
    listed = [str(each.get("uri")) for each in await server.catalogue("resources/list")]
    templates = [
        str(each.get("uriTemplate")) for each in await server.catalogue("resources/templates/list")
    ]
    if uri in listed or uri in templates:
        return 4
    for template in templates:
        with suppress(ValueError):
            if UriTemplate.parse(template).match(uri) is not None:
                return 3
    if uri in server.linked:
        return 2
    scheme = uri.partition(":")[0] + ":"
    return int(any(each.startswith(scheme) for each in (*listed, *templates)))


async def _as_given(call: CallState, session: RunSession, relay: Relay) -> JsonObject:
    """Return the server's own answer. Only a tool's result has a place for an error."""
    error = (await direct.answer(call, session.journal)).outcome.error
    if not error:
        return replies.without_envelope(relay.results[call.id])
    if isinstance(said := relay.refusal, MCPError) and not isinstance(said, ConnectionClosedError):
        raise MCPError.from_error_data(said.error)
    raise MCPError(types.INTERNAL_ERROR, f"{error.code}: {error.message}")
