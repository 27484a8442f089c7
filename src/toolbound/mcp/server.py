"""Serving tools to any MCP client. Given a `Client`, this is a gateway."""

import os
import sys
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager
from typing import TYPE_CHECKING, Any

from toolbound.blocking import wait_for
from toolbound.calls.middleware import Middleware
from toolbound.calls.session import CurrentScopes
from toolbound.core.errors import ConfigurationError
from toolbound.core.messages import JsonObject
from toolbound.core.principal import Principal
from toolbound.core.programs import Programs
from toolbound.mcp.policy import Policy
from toolbound.mcp.remote.readers import Readers
from toolbound.mcp.remote.tasks import give_up_orphans
from toolbound.mcp.selection import Selection
from toolbound.mcp.serving import conversations
from toolbound.mcp.serving.descriptors import take_stdio
from toolbound.store.store import Location
from toolbound.toolbox import AsyncToolbox
from toolbound.tools.sources import Tools, flattened

if TYPE_CHECKING:
    from toolbound.mcp.serving.access import Authenticate
    from toolbound.mcp.serving.handlers import Handlers
    from toolbound.mcp.serving.http import Application

LOCAL_USER = "local"
PORT = 8765
_ALL_MODES: JsonObject = {"form": {}, "url": {}}  # over HTTP, any client may come
START_SECONDS = 5.0  # how long a client waits for the servers behind a gateway


class Server:
    """An MCP server for these tools.

    `user` is who calls over stdio, and over HTTP where no tokens are set. `authenticate` turns
    a bearer token into a `Principal` or None, for tokens that the policy does not list.
    """

    def __init__(
        self,
        tools: Tools,
        *,
        policy: Policy | Mapping[str, Any] | str | os.PathLike[str] | None = None,
        store: Location = None,
        user: Principal | None = None,
        authenticate: "Authenticate | None" = None,
        name: str = "toolbound",
        instructions: str | None = None,
        deps: Any = None,
        deps_for: Callable[[Principal], Any] | None = None,
        current_scopes: CurrentScopes | None = None,
        notify: Callable[[Any], object] | None = None,
        middleware: Iterable[Middleware] | None = None,
        programs: Programs | bool = False,
    ) -> None:
        if isinstance(policy, str | os.PathLike):
            policy = Policy.read(policy)
        self.policy = policy = policy if isinstance(policy, Policy) else Policy(policy)
        self.user = user or policy.users.get(LOCAL_USER) or Principal(LOCAL_USER)
        given = list(flattened(tools))
        self._servers = list(Selection(given).upstreams())
        self._readers = Readers(self._servers, policy.rules, lambda: self.toolbox.registry.tools)
        self._tools = Selection(
            [*given, self._readers], policy.include, policy.exclude, policy.rules, policy.lock
        )
        for upstream in self._servers:
            upstream.clean_failures = (*upstream.clean_failures, *policy.clean_failures)
        self.toolbox = AsyncToolbox(
            self._tools,
            store=store,
            name=name,
            deps=deps,
            deps_for=deps_for,
            current_scopes=current_scopes,
            notify=notify or policy.webhook(),
            programs=programs or policy.programs,
            middleware=middleware,
            max_tools=sys.maxsize,
        )
        self._authenticate, self._instructions = authenticate, instructions

    def run_stdio(self) -> None:
        """Serve on standard input and output until the client closes them."""
        wait_for(self.serve_stdio)

    async def serve_stdio(self) -> None:
        take_stdio()
        from toolbound.mcp.serving import stdio

        await stdio.serve(self._handlers(), self.user, self._start)

    def app(self) -> "Application":
        """Return an ASGI application, to run or to mount."""
        from toolbound.mcp.serving.access import AccessControl
        from toolbound.mcp.serving.http import Application

        self._prepare(_ALL_MODES)
        return Application(
            self._handlers(), AccessControl(self.policy, self.user, self._authenticate)
        )

    @contextmanager
    def http(self, port: int = 0, host: str = "127.0.0.1") -> Iterator[str]:
        """Serve in the background for as long as the block lasts, and give the URL."""
        serving = self.serve_http(port, host)
        url = wait_for(serving.__aenter__)
        try:
            yield url
        finally:
            wait_for(lambda: serving.__aexit__(None, None, None))

    @asynccontextmanager
    async def serve_http(self, port: int = 0, host: str = "127.0.0.1") -> AsyncIterator[str]:
        from toolbound.mcp.serving import access, http

        if not access.is_loopback(host) and not self.policy.hosts:
            raise ConfigurationError(
                f"{host} is not loopback, so the policy needs users with tokens, and under "
                "hosts the names by which clients reach this server"
            )
        await self._start(_ALL_MODES)
        async with http.serving(self.app(), host, port) as url:
            yield url

    def reset(self, user: Principal | None = None) -> None:
        """End a user's trust and duplicate state, as when their chat has been closed."""
        wait_for(lambda: self.areset(user))

    async def areset(self, user: Principal | None = None) -> None:
        await conversations.reset(self.toolbox, user or self.user)

    def _handlers(self) -> "Handlers":
        from toolbound.mcp.serving.handlers import Handlers

        return Handlers(self.toolbox, self.policy, self._tools, self._readers, self._instructions)

    def _prepare(self, elicitation: JsonObject | None) -> None:
        for upstream in self._servers:
            upstream.serve_gateway(START_SECONDS, elicitation)

    async def _start(self, elicitation: JsonObject | None) -> None:
        """Raise any fault in the tools, the rules or the store before a client is answered."""
        self._prepare(elicitation)
        await self.toolbox.registry.refresh()
        await self.toolbox.runs(limit=1)
        if self._servers:
            await give_up_orphans(self.toolbox)
        self.toolbox.attend()  # an earlier process may have left notifications
