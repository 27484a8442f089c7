"""What a client's settings forbid outside a server's own entry: its allow and deny lists."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from toolbound.core.errors import ConfigurationError
from toolbound.files import read_data
from toolbound.mcp.settings import matches, object_at, value_at

Settings = Mapping[str, Any]

# Of Claude Code, Gemini CLI and Cursor. A dot leads into an object.
_SERVERS_ALLOWED = ("mcp.allowed", "allowMCPServers", "allowedMcpServers")
_SERVERS_DENIED = ("mcp.excluded", "excludeMCPServers", "deniedMcpServers", "disabledMcpServers")
_SHARED_APPROVED, _SHARED_DENIED = "enabledMcpjsonServers", "disabledMcpjsonServers"
_TOOLS_DENIED = ("tools.exclude", "excludeTools", "disabledTools", "disallowedTools")
_UNDERSTOOD = {*_SERVERS_ALLOWED, *_SERVERS_DENIED, _SHARED_APPROVED, _SHARED_DENIED}
_RESTRICTS = re.compile(r"(?=.*mcp).*(allow|den[yi]|block|disabl|exclu|includ|only)", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class Restrictions:
    is_off: bool
    denied: frozenset[str]  # globs of the server's own names for its tools
    asked: frozenset[str]


def restrictions_on(
    name: str, command: list[str], url: str, settings: Iterable[Settings]
) -> Restrictions:
    """Gather what any of the settings says about one server. The strictest holds."""

    def is_named(item: Any) -> bool:
        match item:
            case str(pattern) | {"serverName": str(pattern)}:
                return matches(name, [pattern])
            case {"serverCommand": list(words)}:
                return words == command
            case {"serverUrl": str(pattern)}:
                return bool(url) and fnmatchcase(url.lower(), pattern.lower())
        raise ConfigurationError(f"a list of servers has {item!r:.80}, which is not understood")

    settings = list(settings)
    is_off, denied, asked = False, set[str](), set[str]()
    for each in settings:
        for key, value in each.items():
            if key not in _UNDERSTOOD and _RESTRICTS.match(key) and value not in (None, False):
                raise ConfigurationError(f"the setting {key!r} restricts servers in an unknown way")
        for key in _SERVERS_ALLOWED:
            has_list = value_at(each, *key.split(".")) is not None
            is_off |= has_list and not any(map(is_named, _list(each, key)))
        for key in (*_SERVERS_DENIED, _SHARED_DENIED):
            is_off |= any(map(is_named, _list(each, key)))
        for key in (*_TOOLS_DENIED, "permissions.deny"):
            denied.update(_tools(name, each, key))
        asked.update(_tools(name, each, "permissions.ask"))
    approved = [item for each in settings for item in _list(each, _SHARED_APPROVED)]
    if approved and not any(each.get("enableAllProjectMcpServers") for each in settings):
        is_off |= not any(map(is_named, approved))
    return Restrictions(is_off or "*" in denied, frozenset(denied), frozenset(asked))


def _list(settings: Settings, key: str) -> list[Any]:
    if not isinstance(found := value_at(settings, *key.split(".")), list | None):
        raise ConfigurationError(f"{key} must be a list")
    return found or []


def _tools(server: str, settings: Settings, key: str) -> Iterator[str]:
    """Yield the globs in a list of rules that mean tools of this server."""
    spellings = {server, re.sub(r"[^\w-]", "_", server, flags=re.ASCII)}
    for rule in _list(settings, key):
        if not isinstance(rule, str):
            raise ConfigurationError(f"{key} has {rule!r:.80}, which is not a tool's name")
        if cursors := re.fullmatch(r"Mcp\(([^:]*):?(.*)\)", rule.strip()):
            rule = f"mcp__{cursors[1]}__{cursors[2] or '*'}"
        rule = rule.partition("(")[0].strip()  # a rule on some arguments is taken for all
        if key in _TOOLS_DENIED:
            yield rule
            for start in (f"{server}__", f"mcp_{server}_"):
                yield rule.removeprefix(start)
        rest = rule.removeprefix("mcp__")
        if rest == rule and not rule.startswith("*"):
            continue
        if rest.startswith("*"):
            yield rest
        for gap in re.finditer(r"(?=__)|$", rest):
            if any(fnmatchcase(each, rest[: gap.start()]) for each in spellings):
                yield rest[gap.start() + 2 :] or "*"


def settings_beside(path: Path, projects: Iterable[str]) -> list[Settings]:
    """Read the other files in which a client restricts the servers of this one."""
    home = Path.home()
    if path.parent.name == ".cursor":
        return _read([path.with_name("cli.json"), home / ".cursor" / "cli-config.json"])
    if path.parent.name == ".gemini":
        return _read([home / ".gemini" / "settings.json"])
    if path.name not in (".mcp.json", ".claude.json"):
        return []
    found = _read([home / ".claude" / "settings.json"])
    state = _read([path if path.name == ".claude.json" else home / ".claude.json"])
    for project in projects:
        folder = Path(project, ".claude")
        found += _read([folder / "settings.json", folder / "settings.local.json"])
        found += [object_at(each, "projects", Path(project).as_posix()) for each in state]
    if path.name == ".mcp.json":
        return found
    of_shared = (_SHARED_APPROVED, _SHARED_DENIED)  # these speak of .mcp.json alone
    return [{k: v for k, v in each.items() if k not in of_shared} for each in found]


def _read(paths: Iterable[Path]) -> list[Settings]:
    found = [read_data(path) for path in paths if os.path.isfile(path) and path.stat().st_size]
    return [each for each in found if isinstance(each, Mapping)]
