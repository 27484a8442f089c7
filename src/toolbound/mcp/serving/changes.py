"""Telling a client what has changed: the lists, and the resources that it has subscribed to."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any

from mcp import types
from mcp.server.subscriptions import InMemorySubscriptionBus, ListenHandler
from mcp.shared import subscriptions as events
from mcp.shared.exceptions import MCPError

from toolbound.core.background import start_task
from toolbound.core.messages import JsonObject
from toolbound.mcp.remote.upstream import Upstream
from toolbound.mcp.serving.request import Peer, Request
from toolbound.mcp.serving.resources import Resources
from toolbound.runs.registry import ToolRegistry

Tell = Callable[[events.ServerEvent], Awaitable[Any]]

WATCH_SECONDS = 0.25
_LISTS: dict[str, events.ServerEvent] = {
    "resources": events.ResourcesListChanged(),
    "prompts": events.PromptsListChanged(),
}


class Changes:
    def __init__(
        self,
        registry: ToolRegistry,
        servers: Sequence[Upstream],
        resources: Resources,
        can_change: bool,
    ) -> None:
        self.closing = asyncio.Event()  # ends the streams that would otherwise stay open
        self._registry, self._servers, self._resources = registry, servers, resources
        self._pause = WATCH_SECONDS if can_change else None

    async def listen(self, request: Request) -> JsonObject:
        """Serve `subscriptions/listen`, by which the current revision asks for changes."""
        params = types.SubscriptionsListenRequestParams.model_validate(request.params)
        bus, wanted = InMemorySubscriptionBus(), params.notifications
        stream, request.peer.listed = ListenHandler(bus), self._registry.tools
        watching = asyncio.create_task(self._watch(request.peer, bus.publish))
        watching.add_done_callback(lambda _: stream.close())
        try:
            for uri in wanted.resource_subscriptions or ():
                with suppress(MCPError):
                    await self._resources.subscribe(request, uri)
            wanted.resource_subscriptions = list(request.peer.subscribed)
            ended = await stream(request.context, params)
        finally:
            watching.cancel()
        return ended.model_dump(by_alias=True, exclude_none=True)

    async def push(self, request: Request) -> None:
        """Tell a client of changes from its handshake on. The SDK ends this with the connection."""
        send = request.context.session.send_notification
        await self._watch(request.peer, lambda event: send(events.event_to_notification(event, {})))

    async def _watch(self, peer: Peer, tell: Tell) -> None:
        peer.heard |= {kind: self._changes_of(kind) for kind in _LISTS}
        try:
            while True:
                with suppress(TimeoutError):
                    async with asyncio.timeout(self._pause):
                        await self.closing.wait()
                    return
                with suppress(Exception):  # the next request meets the same fault, and reports it
                    await self._registry.refresh()
                for event in list(self._events(peer)):
                    await tell(event)
        finally:
            if peer.subscribed:
                start_task(self._resources.forget(peer))

    def _events(self, peer: Peer) -> Iterator[events.ServerEvent]:
        if peer.listed is not None and peer.listed is not self._registry.tools:
            peer.listed = self._registry.tools
            yield events.ToolsListChanged()
        counts = {kind: self._changes_of(kind) for kind in _LISTS}
        counts |= {uri: server.state.changes[uri] for uri, server in peer.subscribed.items()}
        for subject, count in counts.items():
            if peer.heard.get(subject) != count:
                yield _LISTS.get(subject) or events.ResourceUpdated(subject)
        peer.heard = counts

    def _changes_of(self, kind: str) -> int:
        return sum(server.state.changes[kind] for server in self._servers)
