"""Where a server is, how to sign in to it, and which of its tools may be used."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit

import msgspec

from toolbound.core.errors import ConfigurationError
from toolbound.mcp.settings import matches, plain_key

_HEADER_NAME = re.compile(r"[!#$%&'*+.^_`|~\w-]+", re.ASCII)


@dataclass(frozen=True, slots=True)
class Program:
    command: str
    args: tuple[str, ...] = field(default=(), repr=False)
    env: Mapping[str, str] = field(default_factory=dict, repr=False)
    cwd: str | None = None

    @property
    def label(self) -> str:
        return os.path.basename(self.command)


@dataclass(frozen=True, slots=True)
class Endpoint:
    url: str = field(repr=False)
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    auth: Any = field(default=None, repr=False)
    is_sse: bool = False  # the transport that streamable HTTP replaced

    def __post_init__(self) -> None:
        if not re.match(r"https?://[^\s/?#\[]|https?://\[[0-9a-f:.]+\]", self.url, re.IGNORECASE):
            raise ConfigurationError("a server's URL starts with http:// or https:// and a host")
        checked_headers(self.headers)

    @property
    def label(self) -> str:
        """Return its host, without the parts of a URL in which people keep keys."""
        return urlsplit(self.url).netloc.rpartition("@")[2]


Address = Program | Endpoint


def namespace_of(server: str) -> str:
    return re.sub(r"[^\w-]+", "_", server.strip())


def checked_headers(headers: Mapping[str, str]) -> Mapping[str, str]:
    for name, value in headers.items():
        is_text = isinstance(value, str) and value.isascii() and value.isprintable()
        if not _HEADER_NAME.fullmatch(name) or not is_text or value != value.strip():
            raise ConfigurationError(f"the header {name!r} must be one trimmed line of ASCII")
    return headers


class OAuth(msgspec.Struct, frozen=True, rename=plain_key):
    enabled: bool = True
    client_id: str = ""
    client_secret: str = ""
    client_metadata_url: str = ""
    issuer: str = ""
    scopes: list[str] | str | None = None
    scope: str | None = None
    callback_port: int = 0
    redirect_uri: str = ""


@dataclass(frozen=True, slots=True)
class ServerConfig:
    """A server in a file, and what the file says of its tools, by their names or by globs."""

    address: Address
    denied: frozenset[str] = frozenset()
    allow_lists: tuple[frozenset[str], ...] = ()  # a tool must be in each
    asked: frozenset[str] = frozenset()

    def offers(self, tool: str) -> bool:
        is_allowed = all(_is_listed(tool, allowed) for allowed in self.allow_lists)
        return is_allowed and not _is_listed(tool, self.denied)

    def asks_about(self, tool: str) -> bool:
        return _is_listed(tool, self.asked)


def _is_listed(tool: str, patterns: frozenset[str]) -> bool:
    return tool in patterns or matches(tool, map(str.strip, patterns))
