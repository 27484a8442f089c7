"""The store, the agents and the toolboxes behind a console."""

import asyncio
import logging
import os
import time
from collections.abc import AsyncIterator, Iterable, Sequence
from concurrent.futures import Future
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from typing import Any

from toolbound.agent import AsyncAgent
from toolbound.blocking import Records
from toolbound.calls.session import RunSession
from toolbound.console.access import Viewer
from toolbound.console.cards import Card, read_cards
from toolbound.console.editor import Editor
from toolbound.console.figures import PATIENCE_SECONDS, FigureCache
from toolbound.core.background import start_task
from toolbound.core.call import CallState
from toolbound.core.errors import ConfigurationError, NotFound, ToolboundError
from toolbound.core.facts import RunSubmitted
from toolbound.core.messages import JsonObject
from toolbound.records import AsyncRecords
from toolbound.store import search_index
from toolbound.store.journal import Journal
from toolbound.store.store import Location, RunRow, Store

Source = Location | Records | AsyncRecords | Sequence[Records | AsyncRecords]

CURRENT_SECONDS = 2.0  # an index may be as old as a page is before its refresh
REMEMBERED = 200  # toolsets, and runs that could not be resumed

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
        self._sides: list[AsyncRecords] = sides
        self._blocking = [one.aio for one in given if isinstance(one, Records)]
        self.store: Store = self.records.store
        self.figures = FigureCache(self.records)
        self.troubles: dict[str, str] = {}  # why a run could not be resumed, by its id
        self._schemas: dict[str, dict[str, JsonObject]] = {}  # by toolset and tool
        self._indexing: Future[None] | None = None
        self._indexed_as_of = float("-inf")

    async def cards(
        self, viewer: Viewer, ids: Iterable[str], *, editable: bool = True
    ) -> list[Card]:
        cards = await self.store.database.scan(partial(read_cards, viewer=viewer, ids=list(ids)))
        for card in cards:
            call = card.call
            card.is_ours = not call.top.is_direct and call.run.root.submitted.agent in self.agents
            if card.kind == "approval" and editable and call.checked:
                mask = card.redactor.for_approver().value
                card.editor = Editor(call.checked, await self._schema_of(call), mask)
            elif card.kind == "unknown_outcome" and call.started:
                worker = self.store.worker
                status = await worker.attempt_status(call.worker, call.id, call.started.timeout)
                card.may_yet_land = status != "over"
        return cards

    async def card(self, viewer: Viewer, call_id: str) -> Card:
        """Return a call's card. One beyond the viewer's reach is reported as not existing."""
        for card in await self.cards(viewer, [call_id]):
            return card
        raise NotFound(f"there is no call {call_id}")

    async def _schema_of(self, call: CallState) -> JsonObject:
        """Return the schema of the tool at hand, or else the one that the call's model was sent."""
        root = call.run.root.submitted
        ours = self.holder_of(root).tools_for(root)
        is_roots_own = call.run is call.run.root and call.agent in ("", root.agent)
        if ours and is_roots_own and (tool := ours[0].by_name.get(call.tool)):
            return tool.schema
        for run in call.run.lineage():  # a program calls the tools of the run that it is in
            toolset = run.history.toolset or await self.store.toolset_of(run.id)
            if toolset not in self._schemas:
                specs = await self.store.load_toolset(toolset)
                _remember(self._schemas, toolset, {spec.name: spec.parameters for spec in specs})
            found = [s for c in run.calls.values() if c.outcome for s in c.outcome.tools]
            schemas = {spec.name: spec.parameters for spec in found} | self._schemas[toolset]
            if call.tool in schemas:
                return schemas[call.tool]
        tool = ours[0].by_name.get(call.tool) if ours else None
        return tool.schema if tool else {}

    def holder_of(self, root: RunSubmitted) -> AsyncRecords:
        """Return the agent or the toolbox of a run if it is at hand, or else plain records."""
        return next((side for side in self._sides if side.tools_for(root)), self.records)

    @asynccontextmanager
    async def session_of(
        self, call: CallState, journal: Journal
    ) -> AsyncIterator[RunSession | None]:
        async with AsyncExitStack() as stack:
            yield await self.holder_of(call.run.root.submitted).session_of(call, journal, stack)

    async def readable_run(self, viewer: Viewer, run_id: str) -> RunRow:
        """Return a run's row. One beyond the viewer's reach is reported as not existing."""
        row = await self.store.find_run(run_id)
        if row is None or not viewer.may_read(row.owner):
            raise NotFound(f"there is no run {run_id}")
        return row

    async def index_is_current(self) -> bool:
        """Bring the index of words up to date. If that takes long, it goes on in the background."""
        if self._indexing is None or self._indexing.done():
            self._indexing = indexing = start_task(self._catch_up())
            await asyncio.wait([asyncio.wrap_future(indexing)], timeout=PATIENCE_SECONDS)
            if indexing.done():
                indexing.result()
        return time.monotonic() - self._indexed_as_of < CURRENT_SECONDS

    async def _catch_up(self) -> None:
        began = time.monotonic()
        await search_index.catch_up(self.store.database)
        self._indexed_as_of = began

    async def resume(self, *roots: str) -> None:
        """Let those of these runs go on whose agents are at hand."""
        await asyncio.gather(*map(self._resume, dict.fromkeys(roots)))

    async def _resume(self, root: str) -> None:
        self.troubles.pop(root, None)
        try:
            row = await self.store.run_row(root)
            agent = self.agents.get(row.agent) if row.kind == "agent" else None
            if agent is None or await self.store.needs_of(root):
                return
            if agent in self._blocking:  # its async tools belong to the loop that it always uses
                await asyncio.wrap_future(start_task(agent.resume(root)))
            else:
                await agent.resume(root)
        except Exception as error:
            log.exception("The console could not resume run %s", root)
            is_ours = isinstance(error, ToolboundError)  # any other text may quote anything
            _remember(self.troubles, root, str(error) if is_ours else "the log says why")


def _remember(kept: dict[str, Any], key: str, value: Any) -> None:
    if len(kept) >= REMEMBERED:
        del kept[next(iter(kept))]
    kept[key] = value
