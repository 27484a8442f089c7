"""Moving a client's servers behind a gateway: what would move, and the files that say so."""

import itertools
import json
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from toolbound.core.errors import ConfigurationError
from toolbound.core.ids import digest
from toolbound.files import parse_data, read_data
from toolbound.mcp.config import jsonedit
from toolbound.mcp.config.discovery import ServerList
from toolbound.mcp.config.entries import read_entry
from toolbound.mcp.config.restrictions import Settings, restrictions_on, settings_beside
from toolbound.mcp.config.servers import inherited_variables
from toolbound.mcp.settings import VARIABLE, editor_variables, input_variable, object_at, own_folder

_WORKSPACE = "TOOLBOUND_WORKSPACE"


@dataclass(frozen=True, slots=True)
class Wrapping:
    place: ServerList
    original: bytes
    moved: dict[str, Any]  # each entry, with what the client's other settings forbid of it
    staying: dict[str, str]  # with the reason
    has_gateway: bool

    @property
    def folder(self) -> Path:
        """Return a folder outside the project, where tools cannot change their own policy."""
        place = self.place
        name = re.sub(r"\W+", "-", Path(place.workspace or place.path.parent).name).strip("-")
        return own_folder() / "gateways" / f"{name}-{digest(str(place.path), place.keys)[:8]}"


def plan_wrapping(place: ServerList) -> Wrapping:
    original = place.path.read_bytes()
    data = parse_data(original, str(place.path), keep_spelling=True)
    # A user's servers run in every project, so the lists of each project go along.
    projects = [place.workspace] if place.workspace else list(object_at(data, "projects"))
    settings = [data, *settings_beside(place.path, projects)]
    entries = object_at(data, *place.keys)
    moved, staying = {}, {}
    for name, given in entries.items():
        try:
            if not _is_gateway(given):
                moved[name] = _with_client_rules(name, given, settings)
        except ConfigurationError as error:
            staying[name] = str(error)
    plan = Wrapping(place, original, moved, staying, place.gateway in entries)
    if plan.has_gateway and str(plan.folder / "servers.json") not in _words(entries[place.gateway]):
        raise ConfigurationError(
            f"{place.path} has a server named {place.gateway} that init did not write here; "
            "rename it first"
        )
    return plan


def _words(given: Any) -> list[str]:
    command, arguments = (object_at(given).get(key) for key in ("command", "args"))
    return [str(word) for word in (command, *(arguments if type(arguments) is list else ()))]


def _is_gateway(given: Any) -> bool:
    words = _words(given)
    pairs = itertools.pairwise(words)
    return "--config" in words and any(Path(a).stem == "toolbound" and b == "mcp" for a, b in pairs)


def _with_client_rules(name: str, given: Any, settings: list[Settings]) -> dict[str, Any]:
    """Return an entry that keeps the client's rules, which will no longer fit the tools' names."""
    entry = read_entry(given)
    found = entry and restrictions_on(name, _words(given), entry.address, settings)
    if not entry or not found or found.is_off:
        raise ConfigurationError("it is switched off")
    if entry.address and not re.match(r"https?://|\$\{", entry.address.strip(), re.IGNORECASE):
        raise ConfigurationError("toolbound reaches servers at http:// and https:// only")
    for variable in VARIABLE.finditer(json.dumps(given)):
        is_known = re.fullmatch(r"(?:env:)?\w+|input:.+|/", variable[1])
        if not is_known:
            raise ConfigurationError(f"only its client can fill in {variable[0]}")
    rules = {"deny": sorted(found.denied), "ask": sorted(found.asked)}
    return {**given, "toolbound": rules} if any(rules.values()) else dict(given)


def apply(plan: Wrapping) -> Path:
    """Write the gateway's file of servers, and then the client's. Return the backup."""
    place, servers_file = plan.place, plan.folder / "servers.json"
    # Without a gateway in the client's file, an older file of servers has been given up.
    is_kept = plan.has_gateway and servers_file.exists()
    servers = read_data(servers_file, keep_spelling=True) if is_kept else {}
    servers["mcpServers"] = {**servers.get("mcpServers", {}), **plan.moved}
    passed = _passed_variables(servers["mcpServers"], place)
    if place.workspace or _WORKSPACE in passed:
        servers["workspaceFolder"] = place.workspace or f"${{{_WORKSPACE}:-.}}"
    changed = _client_file(plan, passed)
    if place.path.read_bytes() != plan.original:
        raise ConfigurationError(f"{place.path} has changed meanwhile; run this again")
    backup = _backup(place.path, plan.folder)
    if servers_file.exists():
        _backup(servers_file, plan.folder)
    write_privately(servers_file, json.dumps(servers, indent=2).encode() + b"\n")
    write_privately(Path(os.path.realpath(place.path)), changed)
    return backup


def _passed_variables(entries: Mapping[str, Any], place: ServerList) -> dict[str, str]:
    """Have the client go on filling in what only it knows, and hand that to the gateway."""
    passed, inherited = {}, inherited_variables()
    for variable in VARIABLE.finditer(json.dumps(entries, ensure_ascii=False)):
        kind, _, name = variable[1].partition(":")
        if kind == "input":
            passed[input_variable(name)] = variable[0]
        elif kind.startswith("workspace") and not place.workspace:
            passed[_WORKSPACE] = "${workspaceFolder}"
        elif kind == "env":
            passed[name] = variable[0]
        # Claude Desktop fills in nothing, and "${PATH}" as it stands would stop every server.
        elif kind not in editor_variables("") and kind not in inherited:
            passed[kind] = f"${{{kind}:-}}" if variable[2] is not None else variable[0]
    return passed


def _client_file(plan: Wrapping, passed: dict[str, str]) -> bytes:
    place, folder, name = plan.place, plan.folder, str(plan.place.path)
    expected = parse_data(plan.original, name)
    entries: Any = object_at(expected, *place.keys)
    files = {"--config": folder / "servers.json", "--policy": folder / "policy.yaml"}
    files["--store"] = own_folder() / "store.db"  # shared, so that untrusted text counts in all
    words = [str(word) for pair in files.items() for word in pair]
    words += ["--name", folder.name]  # or a yes for one project's `db` would hold for another's
    # -P, or the project's own modules would stand in for ours.
    fresh = {"type": "stdio", "command": sys.executable, "args": ["-P", "-m", "toolbound", "mcp"]}
    gateway = entries.get(place.gateway) or {**fresh, "args": [*fresh["args"], *words]}
    if passed:
        gateway["env"] = {**passed, **(gateway.get("env") or {})}
    for old in plan.moved:
        del entries[old]
    entries[place.gateway] = gateway

    # The byte-order mark stays in the text, and so is written back.
    encoding = json.detect_encoding(plan.original).removesuffix("-sig")
    first, *others = [place.gateway, *plan.moved] if plan.has_gateway else plan.moved
    try:
        text = plan.original.decode(encoding)
        text = jsonedit.replaced(text, place.keys, first, place.gateway, gateway)
        for old in others:
            text = jsonedit.removed(text, place.keys, old)
        if parse_data(changed := text.encode(encoding), name) == expected:
            return changed
    except (LookupError, ValueError, ConfigurationError):
        pass
    raise ConfigurationError(f"{name} is not JSON that can be changed safely, so it is as it was")


def _backup(path: Path, folder: Path) -> Path:
    """Copy a file to a new name in a folder. In a project, its keys might get committed."""
    names = (f"{path.name}.toolbound-backup-{number}" for number in itertools.count(1))
    backup = next(each for each in map(folder.joinpath, names) if not os.path.lexists(each))
    write_privately(backup, path.read_bytes())
    return backup


def write_privately(path: Path, data: bytes) -> None:
    """Write a file whole or not at all. A new one is its owner's alone, since it may hold keys."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".toolbound-") as folder:
        draft = Path(folder, "draft")
        draft.touch(0o600)
        with draft.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        if path.exists():
            shutil.copymode(path, draft)
        draft.replace(path)
