"""The store and the agents behind a console."""

import asyncio
import logging
import os
import time
from collections.abc import Sequence
from functools import partial
from typing import Any

from toolbound.agent import AsyncAgent
from toolbound.blocking import Records
from toolbound.calls.decisions import find_call
from toolbound.console.access import Viewer
from toolbound.console.figures import FigureCache
from toolbound.core.background import start_task
from toolbound.core.errors import ConfigurationError, NotFound
from toolbound.core.views import Pending, pending_view
from toolbound.records import AsyncRecords
from toolbound.store.store import Location, RunRow, Store
from toolbound.store.waiting import question_as_of_now

Source = Location | Records | AsyncRecords | Sequence[Records | AsyncRecords]

log = logging.getLogger("toolbound")


class Desk:
    def __init__(self, source: Source) -> None:
        given: Sequence[Any]
        if source is None or isinstance(source, str | os.PathLike):
            given = [AsyncRecords(source)]
        else:
            given = source if isinstance(source, Sequence) else [source]
        sides: list[Any] = [getattr(one, "aio", one) for one in given]
        if not sides or not all(isinstance(side, AsyncRecords) for side in sides):
            raise ConfigurationError("a console takes a store's location, agents or a toolbox")
        self.records: AsyncRecords = sides[0]
        if any(side.store is not self.records.store for side in sides):
            raise ConfigurationError("the agents of one console must share one store")
        agents = [side for side in sides if isinstance(side, AsyncAgent)]
        self.agents = {agent.config.name: agent for agent in agents}
        if len(self.agents) < len(agents):
            raise ConfigurationError("the agents of one console need different names: give name=")
        self._blocking = [one.aio for one in given if isinstance(one, Records)]
        self.store: Store = self.records.store
        self.figures = FigureCache(self.records)

    async def inbox(self, viewer: Viewer, limit: int) -> list[Pending]:
        """Approvals, unknown outcomes and deferred calls together, oldest first."""
        waiting = await self.records.pending(user=viewer.user, limit=limit)
        unknown = await self.records.unresolved(user=viewer.user, limit=limit)
        deferred = await self.records.deferred(user=viewer.user, limit=limit)
        return sorted([*waiting, *unknown, *deferred], key=lambda call: call.at)[:limit]

    async def waiting_call(self, viewer: Viewer, call_id: str) -> Pending | None:
        """Return a call as the inbox shows it, or None if it waits no more."""
        journal, call = await find_call(self.store, call_id, None, viewer.user)
        has_lapsed = time.time() > (call.waits_until or 0) and not call.is_started_write
        if has_lapsed or call.status not in ("waiting", "deferred", "unknown"):
            return None
        shown = pending_view(call, await journal.redactor())
        if call.status != "waiting" or call.question is None:
            return shown
        read = partial(
            question_as_of_now,
            question=shown,
            record=call.question,
            redactor=journal.state.redactor,
        )
        return await self.store.database.read(read)

    async def readable_run(self, viewer: Viewer, run_id: str) -> RunRow:
        """A run beyond the viewer's reach is reported exactly as one that does not exist."""
        row = await self.store.find_run(run_id)
        if row is None or not viewer.may_read(row.owner):
            raise NotFound(f"there is no run {run_id}")
        return row

    async def is_being_advanced(self, row: RunRow) -> bool:
        """False for a run whose process has died, though its status is still "running"."""
        return await self.store.is_being_advanced(row.conversation)

    async def agent_of(self, root: str) -> AsyncAgent[Any] | None:
        return self.agents.get((await self.store.run_row(root)).agent)

    async def resume(self, agent: AsyncAgent[Any], root: str) -> None:
        try:
            if agent in self._blocking:  # its async tools belong to the loop that it always uses
                await asyncio.wrap_future(start_task(agent.resume(root)))
            else:
                await agent.resume(root)
        except Exception:
            log.exception("The console could not resume run %s", root)
