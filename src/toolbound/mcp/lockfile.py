"""Holding servers to a lock file, so that they cannot change what a model reads unseen."""

import logging
import os
from collections.abc import Iterable
from typing import Any

import msgspec

from toolbound.core.errors import ConfigurationError
from toolbound.core.messages import JsonObject
from toolbound.core.results import to_json
from toolbound.files import read_data
from toolbound.mcp.remote.readers import Reader
from toolbound.mcp.remote.tool import RemoteTool
from toolbound.mcp.remote.upstream import Upstream
from toolbound.tools.tool import AnyTool

log = logging.getLogger("toolbound.mcp")


class _LockedTool(msgspec.Struct):
    effect: str
    description: str
    schema: dict[str, Any]


class _Section(msgspec.Struct):
    """The part of a lock file for an agent, or for one server behind a gateway."""

    tools: dict[str, _LockedTool] = {}
    instructions: str = ""
    output: dict[str, Any] | None = None  # for a server, the `extras_of` each tool


class _Contents(msgspec.Struct):
    agents: dict[str, _Section]


def section_of(server: Upstream) -> str:
    return f"server {server.key}"


def extras_of(tool: RemoteTool) -> JsonObject:
    """Return what a gateway shows of a tool besides its description and its arguments."""
    return {key: tool.listed[key] for key in ("title", "outputSchema") if tool.listed.get(key)}


class LockFile:
    """What `toolbound lock` or `toolbound mcp lock` has written, read again when it changes."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._path = os.path.abspath(os.path.expanduser(path))
        self._stamp = self._stamp_now()
        if self._stamp is None:
            raise ConfigurationError(f"there is no {self._path}; 'toolbound mcp lock' writes it")
        self._sections = self._read()
        self._reported: set[str] = set()

    def refresh(self) -> bool:
        """Tell whether the file says something new. While it is unreadable, the old one holds."""
        before, self._stamp = self._stamp, self._stamp_now()
        if before == self._stamp:
            return False
        try:
            self._sections = self._read()
        except ConfigurationError as error:
            log.warning("Keeping the last lock, since %s", error)
        return True

    def accepted(self, tools: Iterable[AnyTool], exempt: set[str]) -> list[AnyTool]:
        """Leave out each tool that is new or differs. A new name could carry any description."""
        return [t for t in tools if t.name in exempt or self._reporting(repr(t.name), self._has(t))]

    def accepts_instructions(self, server: Upstream) -> bool:
        is_same = self._section(server).instructions == server.state.instructions
        return self._reporting(f"the instructions of {server.label}", is_same)

    def _has(self, tool: AnyTool) -> bool:
        if isinstance(tool, Reader):  # its description is our own
            return True
        if isinstance(tool, RemoteTool):
            extras = self._section(tool.upstream).output or {}
            if tool.name in extras and extras[tool.name] != extras_of(tool):
                return False
        schema = msgspec.json.decode(to_json(tool.spec.as_locked().parameters))
        now = _LockedTool(tool.effect, tool.spec.description, schema)
        return any(section.tools.get(tool.name) == now for section in self._sections.values())

    def _section(self, server: Upstream) -> _Section:
        return self._sections.get(section_of(server), _Section())

    def _reporting(self, subject: str, is_accepted: bool) -> bool:
        """Return the verdict, and log a refusal the first time."""
        if is_accepted:
            self._reported.discard(subject)
        elif subject not in self._reported:
            self._reported.add(subject)
            told = "Withholding %.200s until 'toolbound mcp lock' has accepted a change into %s"
            log.warning(told, subject, self._path)
        return is_accepted

    def _stamp_now(self) -> tuple[int, int, int] | None:
        try:
            status = os.stat(self._path)
        except OSError:
            return None
        return status.st_mtime_ns, status.st_size, status.st_ino

    def _read(self) -> dict[str, _Section]:
        try:
            return msgspec.convert(read_data(self._path), _Contents).agents
        except msgspec.ValidationError as error:
            raise ConfigurationError(f"{self._path} is not a lock file: {error}") from None
