"""Reading the file in which another MCP client keeps its servers."""

import io
import json
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

from toolbound.core.errors import ConfigurationError
from toolbound.files import read_data
from toolbound.mcp.config.entries import Entry, read_entry
from toolbound.mcp.config.restrictions import Settings, restrictions_on, settings_beside
from toolbound.mcp.remote.address import Address, Endpoint, Program, ServerConfig
from toolbound.mcp.settings import (
    MAX_FILE_BYTES,
    editor_variables,
    expanded,
    object_at,
    value_at,
)

# Where clients keep the object of servers. The last is VS Code's settings.json.
SECTIONS = (("mcpServers",), ("servers",), ("mcp", "servers"))
_CLIENT_FOLDERS = (".vscode", ".cursor", ".gemini", ".roo")


@dataclass(frozen=True, slots=True)
class Servers:
    usable: dict[str, ServerConfig] = field(default_factory=dict)
    off: list[str] = field(default_factory=list)
    faults: dict[str, str] = field(default_factory=dict)  # each names the file and the server


def read_servers(source: str | os.PathLike[str] | Mapping[str, Any]) -> Servers:
    """Read a file or its dict. Raises only if no server in it can be used."""
    if isinstance(source, Mapping):
        return _servers(source, "the configuration", None, [])
    data = read_data(source, max_bytes=MAX_FILE_BYTES, keep_spelling=True)
    path = Path(os.path.abspath(os.path.expanduser(source)))
    workspace = workspace_of(path)
    beside = settings_beside(path, [workspace or os.getcwd()])
    return _servers(data, os.fspath(source), workspace, beside)


def workspace_of(path: Path) -> str | None:
    """Return the project's folder, if this is a project's own file."""
    if path.name == ".mcp.json":
        return str(path.parent)
    is_projects = path.parent.name in _CLIENT_FOLDERS and path.parent.parent != Path.home()
    return str(path.parent.parent) if is_projects else None


def section_for(project: Path) -> tuple[str, ...]:
    """Return where Claude Code's own file has the servers that are for one project alone."""
    return "projects", project.as_posix(), "mcpServers"


def _input_defaults(data: Settings) -> dict[str, str]:
    """Return the defaults of what VS Code asks its user for."""
    given = data.get("inputs") or value_at(data, "mcp", "inputs")
    inputs = map(object_at, given) if isinstance(given, list) else ()
    return {f"input:{each.get('id')}": str(each["default"]) for each in inputs if "default" in each}


def _servers(data: Any, source: str, workspace: str | None, beside: list[Settings]) -> Servers:
    data = data if isinstance(data, Mapping) else {}
    sections = [value_at(data, *keys) for keys in (section_for(Path.cwd()), *SECTIONS)]
    if not (sections := [each for each in sections if isinstance(each, Mapping)]):
        raise ConfigurationError(f'{source} needs an object "mcpServers" with one entry a server')
    entries: dict[str, Any] = {}
    for section in sections:
        entries |= {name: given for name, given in section.items() if name not in entries}
    if isinstance(data.get("workspaceFolder"), str):
        workspace = os.path.abspath(expanded(data["workspaceFolder"]))
    known = editor_variables(workspace or os.getcwd())
    known |= _input_defaults(data)
    found = Servers()
    for name, given in entries.items():
        try:
            entry = read_entry(given)
            listed = entry and _listed(name, entry, [data, *beside], known, workspace)
        except ConfigurationError as error:
            found.faults[name] = f"{source}, server {name!r}: {error}"
            continue
        if listed and not _is_gateway_of(source, listed.address):  # it would start itself for ever
            found.usable[name] = listed
        else:
            found.off.append(name)
    if not found.usable:
        faults = "; ".join(found.faults.values())
        raise ConfigurationError(faults or f"{source} names no server that is switched on")
    return found


def _is_gateway_of(source: str, address: Address) -> bool:
    """Tell whether a server is `toolbound mcp --config` with the very file that lists it."""
    if not isinstance(address, Program) or "mcp" not in address.args:
        return False
    words = [part for word in address.args for part in word.split("=", 1)]
    files = (os.path.expanduser(word) for flag, word in pairwise(words) if flag == "--config")
    own = os.path.realpath(os.path.expanduser(source))
    is_ours = any("toolbound" in os.path.basename(word) for word in (address.command, *words))
    return is_ours and any(os.path.realpath(Path(address.cwd or "", each)) == own for each in files)


def _listed(
    name: str, entry: Entry, settings: list[Settings], known: dict[str, str], workspace: str | None
) -> ServerConfig | None:
    address = _address(entry, known, workspace)
    command = [address.command, *address.args] if isinstance(address, Program) else []
    found = restrictions_on(name, command, getattr(address, "url", ""), settings)
    asked = found.asked.union(entry.toolbound.ask)
    listed = ServerConfig(address, entry.denied | found.denied, entry.allow_lists, asked)
    return None if found.is_off else listed


def _address(entry: Entry, known: dict[str, str], workspace: str | None) -> Address:
    fill = partial(expanded, known=known)

    def located(path: str) -> str:
        return os.path.join(workspace or "", os.path.expanduser(fill(path)))

    if entry.address:
        url, oauth = fill(entry.address).strip(), entry.sign_in
        headers = {name: fill(value).strip() for name, value in entry.headers.items()}
        has_own_key = "authorization" in map(str.lower, headers) or re.match(r"\w+://[^/]*@", url)
        if not (oauth.enabled if oauth else not has_own_key):
            return Endpoint(url, headers, is_sse=entry.is_sse)
        from toolbound.mcp.remote.logins import Login

        return Endpoint(url, headers, Login(url, oauth, fill), entry.is_sse)
    env = _env_file(located(entry.env_file)) if entry.env_file else {}
    for name, value in entry.env.items():
        if value is not None:
            env[name] = fill(value) if isinstance(value, str) else str(value).lower()
        elif name in inherited_variables():
            env[name] = ""  # the SDK hands these few on, and can only be told another value
        else:
            env.pop(name, None)
    command = os.path.expanduser(fill(entry.command))
    # A program such as mcp-remote fills in the variables of its own `env` by itself.
    own = {name: f"${{{name}}}" for name in env if name not in os.environ}
    arguments = tuple(expanded(str(argument), own | known) for argument in entry.args)
    return Program(command, arguments, env, located(entry.cwd) if entry.cwd else workspace)


def inherited_variables() -> Mapping[str, str]:
    """Return the few variables that clients hand on to every server."""
    from mcp.client.stdio import get_default_environment

    return get_default_environment()


def _env_file(path: str) -> dict[str, str]:
    from dotenv import dotenv_values

    try:
        with open(path, "rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
        if len(data) > MAX_FILE_BYTES:
            raise ConfigurationError(f"its envFile is larger than {MAX_FILE_BYTES:,} bytes")
        text = data.decode(json.detect_encoding(data))
    except OSError as error:
        raise ConfigurationError(f"cannot read its envFile {path}: {error.strerror}") from None
    except ValueError:
        raise ConfigurationError(f"its envFile {path} is not UTF-8") from None
    found = dotenv_values(stream=io.StringIO(text, newline=None), interpolate=False)
    return {name: value for name, value in found.items() if value is not None}
