"""Holding tools to a lock file, so that a server cannot change them unseen."""

import logging
import os
from collections.abc import Iterable
from typing import Any

import msgspec

from toolbound.core.errors import ConfigurationError
from toolbound.core.results import to_json
from toolbound.files import read_data
from toolbound.tools.tool import AnyTool

log = logging.getLogger("toolbound.mcp")


class _Pin(msgspec.Struct):
    effect: str
    description: str
    schema: dict[str, Any]


class _Agent(msgspec.Struct):
    tools: dict[str, _Pin]


class _Lock(msgspec.Struct):
    agents: dict[str, _Agent]


class Pins:
    """What `toolbound lock` or `toolbound mcp lock` has written, read again when it changes."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._path = os.path.abspath(os.path.expanduser(path))
        self._stamp = self._stamp_now()
        if self._stamp is None:
            raise ConfigurationError(f"there is no {self._path}; 'toolbound mcp lock' writes it")
        self._agents = self._read()
        self._reported: set[str] = set()

    def refresh(self) -> bool:
        """Tell whether the file says something new. While it is unreadable, the old pins hold."""
        before, self._stamp = self._stamp, self._stamp_now()
        if before == self._stamp:
            return False
        try:
            self._agents = self._read()
        except ConfigurationError as error:
            log.warning("Keeping the last lock, since %s", error)
        return True

    def unchanged(self, tools: Iterable[AnyTool], exempt: set[str]) -> list[AnyTool]:
        """Leave out each tool that is new or differs. A new name could carry any description."""
        kept, withheld = [], set()
        for tool in tools:
            pins = [agent.tools[tool.name] for agent in self._agents if tool.name in agent.tools]
            schema = msgspec.json.decode(to_json(tool.spec.as_locked().parameters))
            if tool.name in exempt or _Pin(tool.effect, tool.spec.description, schema) in pins:
                kept.append(tool)
                continue
            withheld.add(tool.name)
            if tool.name not in self._reported:
                log.warning(
                    "Withholding %.200r: it %s %s. 'toolbound mcp lock' shows it and accepts it",
                    *(tool.name, "differs from" if pins else "is not in", self._path),
                )
        self._reported = withheld
        return kept

    def _stamp_now(self) -> tuple[int, int, int] | None:
        try:
            status = os.stat(self._path)
        except OSError:
            return None
        return status.st_mtime_ns, status.st_size, status.st_ino

    def _read(self) -> list[_Agent]:
        try:
            return list(msgspec.convert(read_data(self._path), _Lock).agents.values())
        except msgspec.ValidationError as error:
            raise ConfigurationError(f"{self._path} is not a lock file: {error}") from None
