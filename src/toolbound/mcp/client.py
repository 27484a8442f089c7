"""The tools of MCP servers, for an agent or a toolbox."""

import asyncio
import logging
import os
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, Self

from toolbound.blocking import wait_for
from toolbound.core.background import start_task
from toolbound.core.errors import ConfigurationError
from toolbound.core.principal import Principal, names
from toolbound.mcp.config.servers import read_servers
from toolbound.mcp.remote.address import Address, Endpoint, Program, ServerConfig, namespace_of
from toolbound.mcp.remote.upstream import Upstream, UserHeaders
from toolbound.mcp.selection import Rules, Selection
from toolbound.tools.tool import AnyTool

log = logging.getLogger("toolbound.mcp")


class Client(Selection):
    """The tools that `connect` or `load` gives. It connects on first use, and after a loss."""

    def __iter__(self) -> Iterator[AnyTool]:
        """Yield the tools as they are now. Hand over the client itself to follow changes."""
        return iter(wait_for(self.tools))

    def __enter__(self) -> Self:
        return wait_for(self.__aenter__)

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        for server in self.upstreams():
            server.pool.is_closed = False
        try:
            await self.tools()
        except BaseException:
            await self.aclose()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    def close(self) -> None:
        """End every connection and child process. Safe from any thread or task, and twice."""
        wait_for(self.aclose)

    async def aclose(self) -> None:
        closings = [start_task(each.pool.close()) for each in self.upstreams()]
        await asyncio.shield(asyncio.gather(*map(asyncio.wrap_future, closings)))


def connect(
    server: str | Sequence[str | os.PathLike[str]],
    *,
    namespace: str | None = None,
    include: Iterable[str] | None = None,
    exclude: Iterable[str] = (),
    rules: Rules | None = None,
    clean_failures: Iterable[str] = (),
    env: Mapping[str, str] | None = None,
    cwd: str | os.PathLike[str] | None = None,
    headers: Mapping[str, str] | None = None,
    user_headers: UserHeaders | None = None,
    auth: Any = None,
    timeout: float = 60.0,
    lock: str | os.PathLike[str] | None = None,
) -> Client:
    """Return the tools of one server, given as a URL or as a command, which no shell sees.

    `clean_failures` names the writes whose errors mean that nothing happened. `timeout` is for
    connecting and listing; a call has its tool's own.
    """
    address: Address
    if isinstance(server, str) and re.match(r"\w+://", server):
        if env or cwd:
            raise ConfigurationError("env and cwd are for a command, and this is a URL")
        address = Endpoint(server, dict(headers or {}), auth)
    else:
        if headers or user_headers or auth:
            raise ConfigurationError("headers and auth are for a URL; give a command env=")
        words = shlex.split(server) if isinstance(server, str) else [str(word) for word in server]
        if not words:
            raise ConfigurationError("a server is a URL, or a command with its arguments")
        variables = {name: str(value) for name, value in (env or {}).items()}
        address = Program(words[0], tuple(words[1:]), variables, os.fspath(cwd) if cwd else None)
    clean = tuple(names(clean_failures))
    source = Upstream(ServerConfig(address), namespace, timeout, user_headers, clean)
    return Client(source, include, exclude, rules, lock)


def load(
    servers: str | os.PathLike[str] | Mapping[str, Any],
    *,
    namespaces: bool = True,
    include: Iterable[str] | None = None,
    exclude: Iterable[str] = (),
    rules: Rules | None = None,
    clean_failures: Iterable[str] = (),
    user_headers: Mapping[str, UserHeaders] | None = None,
    timeout: float = 60.0,
    lock: str | os.PathLike[str] | None = None,
    user: Principal | None = None,
) -> Client:
    """Return the tools of all servers in an `mcpServers` file or dict, named `server__tool`.

    A server whose entry cannot be honoured is logged and left out. Tools are listed under the
    saved sign-ins of `user`, by default the user `local`.
    """
    found = read_servers(servers)
    listed, left_out = found.usable, [*found.off, *found.faults]
    for fault in found.faults.values():
        log.warning("Going on without a server: %s", fault)
    user_headers, clean = user_headers or {}, tuple(names(clean_failures))
    for name in user_headers.keys() - left_out:
        if name not in listed or not isinstance(listed[name].address, Endpoint):
            raise ConfigurationError(f"user_headers names {name!r}, which is no server with a URL")
    sources = []
    for name, server in listed.items():
        own_headers = user_headers.get(name)
        if login := getattr(server.address, "auth", None):
            login.name, login.owner = name, user or login.owner
            own_headers = partial(login.headers_of, given=own_headers)
        namespace = namespace_of(name) if namespaces else None
        sources.append(Upstream(server, namespace, timeout, own_headers, clean))
        sources[-1].label = name
    prefixes = [f"{namespace_of(name)}__" if namespaces else "" for name in left_out]
    return Client(sources, include, exclude, rules, lock, prefixes)
