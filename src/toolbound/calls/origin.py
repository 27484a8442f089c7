"""Telling whether two calls with equal arguments act on the same thing.

A tool finds its target in its deps too, and two agents or MCP servers may have different tools of
one name.
"""

import dataclasses
import enum
import itertools
import uuid
from collections.abc import Iterable, Mapping
from decimal import Decimal
from pathlib import PurePath
from typing import Any, Literal

from toolbound.calls.session import RunSession
from toolbound.calls.validated import ValidatedCall
from toolbound.core.fact_parts import Origin
from toolbound.core.ids import digest

MOST_FIELDS = 100

_PLAIN = (str, int, float, Decimal, uuid.UUID, enum.Enum, PurePath, type(None))


def origin_of(call: ValidatedCall, session: RunSession) -> Origin:
    caller, run = session.caller, call.state.run
    objects = hash((session.store.worker.id, id(call.tool.function), id(caller.deps)))
    agents = tuple([each.served.tool for each in run.lineage() if each.served])
    if call.state.agent not in ("", run.submitted.agent):  # it has been handed the conversation
        agents += (call.state.agent,)
    deps, extent = _digest_of(caller.deps) if caller.has_own_deps else ("", "value")
    return Origin(objects, agents, deps, extent, call.tool.target)


def _digest_of(deps: Any) -> tuple[str, Literal["value", "all", "some"]]:
    if isinstance(deps, _PLAIN):
        return digest(ascii(deps)), "value"
    fields = list(itertools.islice(_fields_of(deps), MOST_FIELDS))
    plain = [ascii(field) for field in fields if isinstance(field[1], _PLAIN)]
    is_all = 0 < len(plain) == len(fields) < MOST_FIELDS
    return digest(type(deps).__name__, plain), "all" if is_all else "some"


def _fields_of(deps: Any) -> Iterable[tuple[Any, Any]]:
    if isinstance(deps, Mapping):
        return deps.items()
    if isinstance(deps, tuple):
        return enumerate(deps)
    if dataclasses.is_dataclass(deps):
        return ((each.name, getattr(deps, each.name, None)) for each in dataclasses.fields(deps))
    fields: dict[str, Any] = getattr(deps, "__dict__", {})
    return fields.items()


def is_other_target(here: Origin, there: Origin | None, *, is_same_run: bool) -> bool:
    """Tell whether anything shows that an earlier call may have acted on something else."""
    if there is None:  # format 1 did not record it
        return False
    if here.agents != there.agents:
        return here.objects != there.objects or here.deps != there.deps
    return (here.deps, here.target) != (there.deps, there.target) and not is_same_run
