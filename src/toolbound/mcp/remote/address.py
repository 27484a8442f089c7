"""Where a server is, and which of its tools may be used."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any
from urllib.parse import urlsplit

from toolbound.core.errors import ConfigurationError

MAX_FILE_BYTES = 10_000_000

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
        """Without the parts of a URL in which people keep keys."""
        return urlsplit(self.url).netloc.rpartition("@")[2]


Address = Program | Endpoint


def checked_headers(headers: Mapping[str, str]) -> Mapping[str, str]:
    for name, value in headers.items():
        is_text = isinstance(value, str) and value.isascii() and value.isprintable()
        if not _HEADER_NAME.fullmatch(name) or not is_text or value != value.strip():
            raise ConfigurationError(f"the header {name!r} must be one trimmed line of ASCII")
    return headers


@dataclass(frozen=True, slots=True)
class Listed:
    """A server in a file, and what the file says of its tools, by their names or by globs."""

    address: Address
    without: frozenset[str] = frozenset()
    allow_lists: tuple[frozenset[str], ...] = ()  # a tool must be in each
    asked: frozenset[str] = frozenset()

    def offers(self, tool: str) -> bool:
        is_allowed = all(_is_among(tool, allowed) for allowed in self.allow_lists)
        return is_allowed and not _is_among(tool, self.without)

    def asks_about(self, tool: str) -> bool:
        return _is_among(tool, self.asked)


def _is_among(name: str, patterns: frozenset[str]) -> bool:
    return name in patterns or any(fnmatchcase(name, each.strip()) for each in patterns)
