"""What every engine does with a run id: advance the run, a bounded number at a time."""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any

from toolbound.agent import AsyncAgent
from toolbound.core.backoff import backoff
from toolbound.core.errors import NeedsCaller, NotFound, StoreError
from toolbound.runs.batch import cancel_all
from toolbound.store import due
from toolbound.store.worker import Worker

LONGEST_PAUSE = 300.0
REMEMBERED_FAILURES = 10_000

log = logging.getLogger("toolbound.worker")

_draining: Counter[Worker] = Counter()  # several runners may share a store


class Runner:
    def __init__(self, agent: AsyncAgent[Any], concurrency: int) -> None:
        self.agent = agent
        self.database = agent.store.database
        self.concurrency = concurrency
        self._worker = agent.store.worker
        self._slots = asyncio.Semaphore(concurrency)
        self._tasks: set[asyncio.Task[float | None]] = set()
        self._failures: dict[str, int] = {}  # in a row, by run

    @property
    def room(self) -> int:
        """Return how many more runs could start at once."""
        return max(0, self.concurrency - len(self._tasks))

    def start(self, run_id: str) -> "asyncio.Task[float | None]":
        """Advance a run in a task. Never cancel that: outside a drain, it cancels the run.

        The task gives None once the run rests, or else the seconds until it is worth a retry.
        """
        task = asyncio.create_task(self._advance(run_id))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    async def _advance(self, run_id: str) -> float | None:
        async with self._slots:
            if self._worker.is_draining:
                return 0.0
            try:
                run = await self.agent.resume(run_id)
            except NotFound:
                return None  # it has been deleted
            except NeedsCaller as error:
                log.warning("This worker leaves a run to its application: %s", error)
                with suppress(StoreError):
                    await due.leave(self.database, run_id)
                return None
            except Exception as error:
                return await self._back_off(run_id, error)
        self._failures.pop(run_id, None)
        if run.status in ("queued", "running"):
            log.info("%s is left for another worker", run_id)
            return 0.0
        log.info("%s is %s", run_id, run.status)
        return None

    async def _back_off(self, run_id: str, error: Exception) -> float:
        if isinstance(error, StoreError):
            log.warning("%s is held up: %s", run_id, error)
            pause = due.CLAIM_SECONDS
        else:
            log.error("%s raised %s", run_id, type(error).__name__, exc_info=error)
            failures = self._failures[run_id] = self._failures.pop(run_id, 0) + 1
            pause = backoff(failures, due.CLAIM_SECONDS, LONGEST_PAUSE)
            if len(self._failures) > REMEMBERED_FAILURES:
                del self._failures[next(iter(self._failures))]
        with suppress(StoreError):
            await due.put_off(self.database, run_id, pause)
        return pause

    @asynccontextmanager
    async def draining(self, grace: float) -> AsyncIterator[None]:
        """Let each run go after its current step, from here on. Leaving waits for that."""
        deadline = time.monotonic() + grace
        _draining[self._worker] += 1
        self._worker.is_draining = True
        try:
            yield
        finally:
            try:
                # A write that outlasted its timeout has no task, but its result is still wanted.
                while (self._tasks or self._worker.attempts) and time.monotonic() < deadline:
                    await asyncio.sleep(0.02)
            finally:
                await self._interrupt()

    async def _interrupt(self) -> None:
        if self._tasks:
            log.warning("Interrupting %d runs, for another worker to take over", len(self._tasks))
        try:
            await cancel_all(self._tasks)
        finally:
            _draining[self._worker] -= 1
            if not _draining[self._worker]:
                del _draining[self._worker]
                self._worker.is_draining = False
