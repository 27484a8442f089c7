"""One server's entry in a client's file. Each key is honoured, known to be harmless, or refused."""

import re
from collections.abc import Mapping
from typing import Any, TypeVar

import msgspec

from toolbound.core.errors import ConfigurationError
from toolbound.mcp.remote.address import OAuth
from toolbound.mcp.settings import plain_key

T = TypeVar("T", bound=msgspec.Struct)


# These describe a server, tune a client or widen what it may do. None protects anything.
_HARMLESS = re.compile(
    r"name|id|title|label|displayname|description|comments?|notes?|icons?|logo|logourl|colou?r"
    r"|version|author|license|homepage|repository|docs|documentation|tags|category|metadata|meta"
    r"|source|gallery|provider|dev|debug|watchpaths|extensionname|instructions|priority|required"
    r"|\w*timeout\w*|retries|autostart|lazy|alwaysload|deferloading|disabledreason"
    r"|autoapprove\w*|alwaysallow|trust"
)


class ClientRules(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """What `toolbound mcp init` has brought along from the client's other settings."""

    deny: list[str] = []
    ask: list[str] = []


class Entry(msgspec.Struct, frozen=True, rename=plain_key):
    command: str = ""
    args: list[str | int | float] = []
    env: dict[str, str | int | float | bool | None] = {}
    env_file: str = ""
    cwd: str = ""
    url: str = ""
    server_url: str = ""
    http_url: str = ""
    headers: dict[str, str] = {}
    type: str = ""
    transport: str = ""
    transport_type: str = ""
    oauth: dict[str, Any] | bool | None = None
    auth: dict[str, Any] | None = None  # Cursor's name for it
    sandbox_enabled: bool = False
    disabled: bool = False
    enabled: bool = True
    is_active: bool = True
    disabled_tools: list[str] = []
    exclude_tools: list[str] = []
    blocked_tools: list[str] = []
    denied_tools: list[str] = []
    tools: list[str] | str | None = None
    include_tools: list[str] | None = None
    enabled_tools: list[str] | None = None
    allowed_tools: list[str] | None = None
    toolbound: ClientRules = ClientRules()

    @property
    def is_on(self) -> bool:
        return self.enabled and self.is_active and not self.disabled

    @property
    def address(self) -> str:
        return self.url or self.server_url or self.http_url

    @property
    def is_sse(self) -> bool:
        return (self.type or self.transport or self.transport_type).lower() == "sse"

    @property
    def denied(self) -> frozenset[str]:
        lists = (self.disabled_tools, self.exclude_tools, self.blocked_tools, self.denied_tools)
        return frozenset(self.toolbound.deny).union(*lists)

    @property
    def allow_lists(self) -> tuple[frozenset[str], ...]:
        tools = re.split(r"\s*,\s*", self.tools) if isinstance(self.tools, str) else self.tools
        lists = (tools, self.include_tools, self.enabled_tools, self.allowed_tools)
        return tuple(frozenset(each) for each in lists if each is not None)

    @property
    def sign_in(self) -> OAuth | None:
        given = self.auth if self.oauth is None else self.oauth
        if isinstance(given, bool):
            return OAuth(enabled=given)
        return None if given is None else _converted(given, OAuth, "oauth.")


def read_entry(given: Any) -> Entry | None:
    """Return None for a server that is switched off. Raises if it cannot be run as it is meant."""
    if not isinstance(given, Mapping):
        raise ConfigurationError('it needs to be an object with "command" or "url"')
    switches = {
        k: v for k, v in given.items() if plain_key(k) in ("enabled", "disabled", "isactive")
    }
    if not _converted(switches, Entry).is_on:
        return None
    entry = _converted(given, Entry)
    if entry.sandbox_enabled:
        raise ConfigurationError("it has sandboxEnabled, and toolbound has no sandbox for servers")
    if bool(entry.address) == bool(entry.command):
        raise ConfigurationError('it needs either "command" or "url"')
    if (oauth := entry.sign_in) and oauth.enabled and entry.command:
        raise ConfigurationError("oauth is for a server with a URL")
    return entry


def _converted(given: Mapping[str, Any], kind: type[T], place: str = "") -> T:
    values, spelt = dict[str, Any](), dict[str, str]()
    for key, value in given.items():
        name = plain_key(key)
        if value is None or key.startswith(("_", "$", "//", "#")):
            continue
        if name in values:
            raise ConfigurationError(f"{key!r} and {spelt[name]!r} are one key")
        if name in kind.__struct_encode_fields__:
            values[name], spelt[name] = value, key
        elif not _HARMLESS.fullmatch(name):
            raise ConfigurationError(
                f"toolbound cannot honour its key {place + key!r:.80}; "
                "if that protects nothing, put _ before its name"
            )
    try:
        return msgspec.convert(values, kind)
    except msgspec.ValidationError as error:
        told = re.sub(r"`\$\.(\w+)", lambda m: f"`{place}{spelt.get(m[1], m[1])}", str(error))
        raise ConfigurationError(told) from None
