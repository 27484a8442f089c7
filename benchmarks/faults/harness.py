"""Kill, pause and cut off real workers while they pay orders, then check the promises.

python -m benchmarks.faults.harness --faults 1000 [--store PATH_OR_URL] [--seed N]
"""

import argparse
import asyncio
import json
import random
import tempfile
import time
import uuid
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass

from benchmarks.cluster.relay import Relay
from benchmarks.faults import worker
from benchmarks.faults.callbacks import Callbacks
from benchmarks.faults.checks import CHECKS, Aftermath
from benchmarks.faults.jobs import Job, jobs
from benchmarks.faults.payments import Service
from benchmarks.faults.receiver import Receiver
from benchmarks.faults.shop import SABOTAGE, Settings, prompt_of
from benchmarks.faults.storm import Slot, Storm, processes
from toolbound.store import outbox
from toolbound.store.store import open_store

OPEN_JOBS = 8
DRAIN_SECONDS = 60

processes.set_forkserver_preload(["benchmarks.faults.worker"])


@dataclass
class Report:
    faults: dict[str, int]  # those that found their process at work, by what it was doing
    cut_lengths: dict[str, int]
    figures: dict[str, int]
    violations: dict[str, list[str]]


class Board:
    """Hands out open jobs, often the same one to several workers at once."""

    def __init__(self, chance: random.Random) -> None:
        self.all: dict[str, Job] = {}
        self.open: list[str] = []
        self.is_closing = False
        self.idle: set[int] = set()  # the processes for which there has been no more work
        self._taken: dict[int, str] = {}  # by process id
        self._urgent = ""
        self._chance, self._supply, self._last = chance, jobs(random.Random(chance.random())), ""

    def next(self, pid: int) -> str | None:
        while not self.is_closing and len(self.open) < OPEN_JOBS:
            job = next(self._supply)
            self.all[job.id] = job
            self.open.append(job.id)
        if not self.open:
            self.idle.add(pid)
            return None
        if self._urgent in self.open:
            self._last, self._urgent = self._urgent, ""
        elif self._last not in self.open or self._chance.random() < 0.7:
            self._last = self._chance.choice(self.open)
        self._taken[pid] = self._last
        return prompt_of(self.all[self._last])

    def share_job_of(self, pid: int) -> None:
        """Give this worker's job to the next one that asks, too."""
        self._urgent = self._taken[pid]

    def done(self, job: str) -> None:
        if job in self.open:
            self.open.remove(job)

    async def drain(self, least_jobs: int) -> None:
        """Open no more jobs once there have been this many, and wait for the open ones."""
        deadline = time.monotonic() + DRAIN_SECONDS
        while (self.open or not self.is_closing) and time.monotonic() < deadline:
            self.is_closing = len(self.all) >= least_jobs
            await asyncio.sleep(0.05)


async def _wait_for_quiet(board: Board, slots: list[Slot], service: Service, store: str) -> None:
    """Wait until no worker has a job, and no callback or notification is left to send."""
    deadline, database = time.monotonic() + DRAIN_SECONDS, open_store(store).database
    while not board.open and time.monotonic() < deadline:
        if all(slot.pid in board.idle for slot in slots) and not service.callbacks.open:
            due = [await outbox.seconds_until_due(database, name) for name in worker.SENDERS]
            if all(seconds is None for seconds in due):
                return
        await asyncio.sleep(0.05)


@contextmanager
def _places(store: str, workers: int) -> Iterator[list[tuple[str, Relay | None]]]:
    """Give each worker a temporary folder, which stands for its machine, and a relay.

    On PostgreSQL half of them share a machine, and each of the others has its own.
    """
    with ExitStack() as stack:

        def machine() -> str:
            return stack.enter_context(tempfile.TemporaryDirectory())

        shared = machine()
        if not store.startswith(("postgresql://", "postgres://")):
            yield [(shared, None)] * workers
            return
        yield [
            (machine() if number % 2 else shared, stack.enter_context(Relay(store)))
            for number in range(workers)
        ]


async def run(
    store: str,
    faults: int,
    *,
    seconds: float = 3600,
    least_jobs: int = 0,
    seed: int = 0,
    workers: int = 6,
    lease_seconds: float = 0.4,
    sabotage: tuple[str, ...] = (),
    unreliability: float = 0.06,
) -> Report:
    """The seed fixes the jobs. Where each fault lands is up to the scheduler as well."""
    chance, tenant = random.Random(seed), f"storm-{uuid.uuid4().hex[:8]}"
    board, receiver = Board(chance), Receiver(chance, slow_seconds=4 * lease_seconds)
    service = Service(chance, Callbacks(chance, late_seconds=4 * lease_seconds), unreliability)
    service.routes |= {"next": board.next, "done": board.done}
    async with await service.start() as server, receiver.listening() as webhook:
        port = server.sockets[0].getsockname()[1]
        settings = Settings(port, webhook, store, tenant, lease_seconds, sabotage)
        with _places(store, workers) as places:
            slots = [Slot(settings, machine, relay, chance) for machine, relay in places]
            storm = Storm(slots, settings, chance, board.share_job_of)
            try:
                await storm.rage(faults, seconds)
                await board.drain(least_jobs)
                await _wait_for_quiet(board, slots, service, store)
            finally:
                await asyncio.gather(*(slot.kill() for slot in slots))
        await asyncio.sleep(lease_seconds * 1.5)  # until the store knows that they are gone
    after = await Aftermath.read(service, receiver, board.all, board.open, store, tenant)
    violations = {check.__name__: list(check(after)) for check in CHECKS}
    hits = dict(sorted(storm.hits.items()))
    return Report(hits, dict(storm.cut_lengths), _figures(after), violations)


def _figures(after: Aftermath) -> dict[str, int]:
    calls = after.calls.values()
    told = Counter(call.error.code for call in calls if call.error)
    return {
        "jobs": len(after.jobs),
        "runs cancelled or overtaken": sum(run.status == "cancelled" for run in after.runs),
        "calls": len(calls),
        "programs": sum(run.agent == "(program)" for run in after.runs),
        "programs that failed": sum(run.status == "failed" for run in after.runs),
        "orders": len({order.id for job in after.jobs.values() for order in job.orders}),
        "orders paid": len({effect.order for effect in after.service.effects}),
        "payments": sum(not effect.is_mark for effect in after.service.effects),
        "marks": sum(effect.is_mark for effect in after.service.effects),
        "marks replayed by key": len(after.service.replays),
        "refunds": len(after.refunds()),
        "budgets": len(after.budgets_left),
        "deferred calls called back": len(after.service.callbacks.all),
        "callbacks": sum(len(callback.replies) for callback in after.service.callbacks.all),
        "results left behind by a dead toolbox": after.left_behind,
        "runs that told of a background call": sum(bool(run.follows) for run in after.runs),
        "calls withdrawn": len(after.withdrawn),
        "events heard": len(after.receiver.events),
        "deliveries that failed": after.receiver.answers.total() - after.receiver.answers["taken"],
        "model requests": len(after.notes("history")),
        "decisions won": len(after.notes("won")),
        "decisions lost to a racer": len(after.notes("lost")),
        **{f"answered {code}": times for code, times in sorted(told.items())},
        "settled later": sum(call.status == "settled" for call in calls),
        "left for a person": len(after.unresolved),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--faults", type=int, default=1000)
    parser.add_argument("--seconds", type=float, default=3600, help="stop the faults by then")
    parser.add_argument("--store", help="a path or a PostgreSQL URL (default: a temporary file)")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--workers", type=int, default=6)
    parser.add_argument("--lease-seconds", type=float, default=0.4)
    parser.add_argument("--sabotage", action="append", choices=SABOTAGE, default=[])
    options = vars(parser.parse_args())
    with tempfile.TemporaryDirectory() as folder:
        options["store"] = options["store"] or f"{folder}/store.db"
        report = asyncio.run(run(**options))
    print(json.dumps(asdict(report), indent=2))
    raise SystemExit(any(report.violations.values()))


if __name__ == "__main__":
    main()
