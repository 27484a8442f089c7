"""Advancing runs apart from the requests that began them, so that a client can leave."""

import asyncio
import logging
from collections.abc import Coroutine, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from toolbound import events
from toolbound.agent import AsyncAgent
from toolbound.blocking import Agent
from toolbound.core.background import start_task
from toolbound.core.principal import Principal
from toolbound.runs.children import AgentTool
from toolbound.runs.handoffs import Handoff

T = TypeVar("T")

log = logging.getLogger("toolbound")


@dataclass(frozen=True, slots=True)
class Attempt:
    """One try of this process to advance a run."""

    task: "asyncio.Task[bool]"  # false if it raised
    started: "asyncio.Future[str]"  # the id of the run that has gone on, once one has


class Runner:
    def __init__(self, agent: Agent[Any] | AsyncAgent[Any], advances: bool) -> None:
        self.agent = agent.aio if isinstance(agent, Agent) else agent
        self._is_blocking, self._advances = isinstance(agent, Agent), advances
        self._tasks: set[asyncio.Task[Any]] = set()
        self._attempts: dict[str, Attempt] = {}  # the latest, by run

    async def on_own_loop(self, work: Coroutine[Any, Any, T]) -> T:
        """Do some work on the agent's loop, since a blocking agent's connections live there."""
        return await (asyncio.wrap_future(start_task(work)) if self._is_blocking else work)

    async def external_tools(self) -> frozenset[str]:
        """Name the tools that a page may run: those of child agents and of hand-offs too."""
        # The others' sources are not asked, so that none of them starts or fails for this.
        registries = [await self.agent.config.tools.refresh()]
        for registry in registries:
            for tool in registry.tools:
                if isinstance(tool, AgentTool | Handoff) and tool.config.tools not in registries:
                    registries.append(tool.config.tools)
        return frozenset(t.name for each in registries for t in each.tools if t.is_external)

    def spawn(self, work: Coroutine[Any, Any, T]) -> "asyncio.Task[T]":
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    async def drain(self) -> None:
        while self._tasks:
            await asyncio.wait(self._tasks)

    def attend(self, run_id: str, user: Principal) -> Attempt | None:
        """See that a run goes on, in case its process has died or nobody has resumed it."""
        return self._attempts.get(run_id) or self.advance([run_id], user)

    def advance(self, run_ids: Sequence[str], user: Principal) -> Attempt | None:
        """Resume these runs in order. Return the attempt, unless that is left to workers."""
        if not (self._advances and run_ids):
            return None
        started: asyncio.Future[str] = asyncio.get_running_loop().create_future()

        def watch(event: events.Event) -> None:
            if isinstance(event, events.RunStarted) and not started.done():
                started.set_result(event.run_id)

        async def resume_all() -> bool:
            try:
                for run_id in run_ids:
                    await self.agent.resume(run_id, user=user, on_event=watch)
            except Exception:
                log.exception("A chat could not advance run %s", run_id)
                return False
            finally:
                if self._attempts.get(run_ids[0]) is attempt:
                    del self._attempts[run_ids[0]]
            return True

        attempt = self._attempts[run_ids[0]] = Attempt(self.spawn(resume_all()), started)
        return attempt
