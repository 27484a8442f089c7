"""Work that the service takes on for later, and the callbacks with which it reports the end."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from benchmarks.simulation.ledger import Action, CalledBack, Effect, Note, OnRecord, Replied
from benchmarks.simulation.service import receipt_text
from toolbound import AlreadyDecided, AsyncRecords, Conflict, NotFound, ToolError

if TYPE_CHECKING:
    from benchmarks.simulation.world import World

DEADLINE = 3000.0  # for how long a tool waits for its job


def callback_text(callback: int) -> str:
    return f"callback-{callback}"


@dataclass
class Job:
    reference: str  # the id of the call to complete
    key: str = ""
    effect: Effect | None = None  # a read has none
    status: Literal["queued", "done", "failed"] = "queued"
    receipt: int | None = None
    is_acknowledged: bool = False
    since: int = 0  # the length of the ledger when it was queued
    was_looked_up: bool = False  # by a person, after it had ended


class Backlog:
    """A callback is sent again and again, until the application takes it or says that it has it."""

    def __init__(self, world: "World") -> None:
        self._world = world
        self.jobs: list[Job] = []
        self.hurry: Callable[[Job], None] | None = None  # ends the next job, and calls back

    async def take(self, reference: str, key: str = "", effect: Effect | None = None) -> None:
        self.jobs.append(job := Job(reference, key, effect, since=len(self._world.ledger)))
        self._world.record(Note(f"the service queues {effect.action if effect else 'a report'}"))
        hurry, self.hurry = self.hurry, None
        if hurry:
            self._world.faults.land("early-callback")
            hurry(job)
            await asyncio.sleep(0.05)

    def end(self, job: Job, *, fails: bool) -> None:
        if job.status == "queued":
            job.status = "failed" if fails else "done"
            if fails:
                self._world.faults.land("job-fails")
            elif job.effect:
                job.receipt = self._world.service.apply(job.effect, job.key)

    def unreported(self) -> list[Job]:
        return [job for job in self.jobs if not job.is_acknowledged]

    def queued(self) -> list[Action]:
        return [job.effect.action for job in self.jobs if job.effect and job.status == "queued"]

    def has_ended(self, key: str, *, calls_off: bool) -> bool:
        """Tell a person whether the work under a key is over. They can have it called off."""
        jobs = [job for job in self.jobs if job.key == key]
        for job in jobs:
            if calls_off:
                self.end(job, fails=True)
            job.was_looked_up = job.status != "queued"
        return all(job.was_looked_up for job in jobs)

    async def call_back(self, job: Job, records: AsyncRecords) -> None:
        """Each delivery has a text of its own, so that a reader shows which of them counted."""
        world, is_done = self._world, job.status == "done"
        callback = world.record(CalledBack(job.reference, job.effect is not None, is_done))
        text = callback_text(callback)
        if job.receipt is not None:
            world.service.disclose(job.receipt)
            text += f" {receipt_text(job.receipt)}"
        if job.is_acknowledged:
            world.faults.land("second-callback")
        try:
            if is_done:
                await records.complete(job.reference, text)
            else:
                await records.complete(job.reference, error=ToolError("DECLINED", text))
            reply = "taken"
        except AlreadyDecided:
            reply = "not needed"
        except Conflict:
            reply = "try later"
        except NotFound:
            # What has ended may have been pruned since.
            has_ended = job.is_acknowledged or job.was_looked_up or not job.effect
            reply = "forgotten" if has_ended and world.last_prune else "not needed"
        world.record(Replied(callback, reply))
        job.is_acknowledged |= reply != "try later"

    def awaited(self, last_loss: int) -> list[str]:
        """List the calls whose results matter. A read may have been lost with its caller."""
        lost = {job.reference for job in self.jobs if not job.effect and job.since < last_loss}
        return [job.reference for job in self.jobs if job.reference not in lost]

    async def read_the_record(self, records: AsyncRecords, last_loss: int) -> None:
        for reference in self.awaited(last_loss):
            try:
                self._world.record(OnRecord(reference, await records.result(reference)))
            except NotFound:
                if not self._world.last_prune:
                    self._world.record(OnRecord(reference, None))
