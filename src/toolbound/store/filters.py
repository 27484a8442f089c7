"""Narrowing a list or a count by tenant, user, tool and time."""

import time
from collections.abc import Mapping
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any, NamedTuple, TypedDict

from toolbound.core.errors import ConfigurationError, refuse_unknown

if TYPE_CHECKING:
    from toolbound.tools.tool import AnyTool

# Seconds since the epoch, a point in time, or a length of time before now.
Moment = float | datetime | timedelta | None


class Filters(TypedDict, total=False):
    """The options that an application gives."""

    tenant: str | None  # "" stands for users who have none
    user_id: str | None
    tool: "str | AnyTool | None"
    since: Moment
    until: Moment


class Filter(NamedTuple):
    """What a list is narrowed to. The tenant "" stands for users who have none."""

    tenant: str | None = None
    user_id: str | None = None
    tool: str | None = None
    since: float | None = None
    until: float | None = None

    def conditions(self, table: str = "") -> dict[str, Any]:
        """Return those on the owner and the time, for `where`."""
        return {**self.on_owner(table), **self.on_time(table)}

    def on_owner(self, table: str = "") -> dict[str, Any]:
        return {f"{table}tenant = ?": self.tenant, f"{table}user_id = ?": self.user_id}

    def on_time(self, table: str = "") -> dict[str, Any]:
        return {f"{table}created >= ?": self.since, f"{table}created < ?": self.until}


def filter_of(given: Mapping[str, Any], known: type = Filters) -> Filter:
    """Read an application's options. Raises `ConfigurationError` for one that makes no sense."""
    refuse_unknown(given, known)
    tool = given.get("tool")
    names = given.get("tenant"), given.get("user_id"), getattr(tool, "name", tool)
    for option, name in zip(Filter._fields, names, strict=False):
        if not isinstance(name, str | None):
            raise ConfigurationError(f"{option} is a string, not {name!r:.60}")
    return Filter(*names, timestamp(given.get("since")), timestamp(given.get("until")))


def timestamp(moment: Moment) -> float | None:
    """Read a time: as it is, or as an age."""
    if isinstance(moment, timedelta):
        return time.time() - moment.total_seconds()
    if isinstance(moment, datetime):
        return moment.timestamp()
    if moment is not None and not isinstance(moment, int | float):
        raise ConfigurationError(f"a time is a datetime, an age or seconds, not {moment!r:.60}")
    return moment
