"""A server's connections. There is one for each set of credentials, which a session is tied to."""

import asyncio
import atexit
import weakref
from collections import Counter
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from toolbound.core.background import shared_loop, start_task
from toolbound.core.messages import JsonObject
from toolbound.mcp.remote.address import Address, Endpoint
from toolbound.mcp.remote.faults import ServerUnavailable, has_lost_session

if TYPE_CHECKING:
    from toolbound.mcp.remote.connection import Connection

Identity = tuple[tuple[str, str], ...]  # a user's own headers; the main connection has none

IDLE_CONNECTIONS = 64

_in_use: "weakref.WeakSet[Pool]" = weakref.WeakSet()


@dataclass(slots=True)
class ServerState:
    """What a server's main connection has heard, and should listen for. It outlasts a restart."""

    tools_changed: bool = True  # lowered by whoever lists the tools again
    capabilities: JsonObject = field(default_factory=dict)
    instructions: str = ""
    changes: Counter[str] = field(default_factory=Counter)  # of "resources", "prompts", each URI
    subscribers: Counter[str] = field(default_factory=Counter)  # of each URI


class Pool:
    """To be used on the shared loop."""

    def __init__(self, address: Address, timeout: float, state: ServerState) -> None:
        self.is_closed = False
        self.modes: JsonObject | None = None  # of elicitation, if the server may ask
        self._address, self._timeout, self._state = address, timeout, state
        self._connections: dict[Identity, Connection] = {}  # the least recently used first
        weakref.finalize(self, _abandon, self._connections).atexit = False

    async def request(self, identity: Identity, method: str, *details: Any) -> JsonObject:
        """Send a request, and again only if the server refused it for a forgotten session."""
        try:
            return await self.connection(identity).request(method, *details)
        except Exception as error:
            if not has_lost_session(error):
                raise
        return await self.connection(identity).request(method, *details)

    def connection(self, identity: Identity = ()) -> "Connection":
        if self.is_closed:
            raise ServerUnavailable("the client was closed")
        found = self._connections.pop(identity, None)
        if found and found.modes != self.modes and not found.is_modern:
            found.retire()
        if not found or not found.is_usable or found.loop is not shared_loop():
            found = self._connect(identity)
        self._connections[identity] = found
        return found

    def _connect(self, identity: Identity) -> "Connection":
        from toolbound.mcp.remote.connection import Connection

        idle = [key for key, other in self._connections.items() if key and not other.requests]
        for key in idle[:-IDLE_CONNECTIONS]:
            self._connections.pop(key).close_soon()
        address = self._address
        if isinstance(address, Endpoint):
            usual = {name.lower(): value for name, value in address.headers.items()}
            address = replace(address, headers=usual | dict(identity))
        self._state.tools_changed |= not identity  # a restarted server may have other tools
        _in_use.add(self)
        return Connection(address, self._timeout, None if identity else self._state, self.modes)

    async def close(self) -> None:
        self.is_closed = True
        ours = [each for each in self._connections.values() if each.loop is shared_loop()]
        await asyncio.gather(*(each.close() for each in ours))


def _abandon(connections: "dict[Identity, Connection]") -> None:
    for connection in connections.values():
        connection.loop.call_soon_threadsafe(connection.close_soon)


@atexit.register
def _close_all() -> None:
    for closing in [start_task(pool.close()) for pool in list(_in_use)]:
        closing.result()
