"""The application's processes and the requests under way in them. A dead process is replaced."""

import asyncio
import traceback
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

from benchmarks.simulation.faults import AT_COMMIT
from benchmarks.simulation.interfaces.base import Interface
from benchmarks.simulation.internals import connect
from benchmarks.simulation.ledger import Note, Raised
from benchmarks.simulation.process import Process
from benchmarks.simulation.world import World
from toolbound import AsyncRecords, StoreError

CONSOLE = 2  # the place of the process that has the store and no tools
PATIENCE = 180.0

_DATABASE_FAULTS = {fault for fault in AT_COMMIT if "crash" not in fault} | {"cut-during-write"}


class Request(NamedTuple):
    process: Process
    task: asyncio.Task[Any]
    about: object  # the message that it serves, if any

    @property
    def is_under_way(self) -> bool:
        return self.process.is_alive and not self.task.done()


class Machines:
    def __init__(self, world: World, interface: Interface) -> None:
        self._world, self._interface = world, interface
        self._places: dict[int, Process] = {}
        self._all: list[Process] = []
        self._requests: list[Request] = []
        self.last_loss = 0  # the length of the ledger at the last failure, death or prune

    def process(self, place: int) -> Process:
        """The process in this place, which is started if need be."""
        process = self._places.get(place)
        if not process or not process.is_alive:
            process = self._places[place] = Process(self._world, f"process {len(self._all)}")
            self._all.append(process)
            if place == CONSOLE:
                process.app = AsyncRecords(":memory:")
                connect(process, process.app)
            else:
                process.app = process.context.run(self._interface.boot, process)
        return process

    def kill(self, place: int) -> bool:
        """Kill the process in this place, and say whether there was one."""
        process = self._places.get(place)
        if not process or not process.is_alive:
            return False
        process.kill()
        return True

    def start(
        self, place: int, work: Callable[[], Awaitable[object]], about: object = None
    ) -> None:
        process = self.process(place)
        self._world.scheduler.note_activity()
        self._requests.append(Request(process, process.start(self._guarded(work)), about))

    async def _guarded(self, work: Callable[[], Awaitable[object]]) -> None:
        try:
            await work()
        except Exception as error:
            self.last_loss = len(self._world.ledger)
            self._world.show("an exception", error)
            if (
                isinstance(error, StoreError)
                and _DATABASE_FAULTS & self._world.faults.landed.keys()
            ):
                self._world.record(Note("the request fails with StoreError"))
            else:
                self._world.record(Note("".join(traceback.format_exception(error, -4))))
                self._world.record(Raised(f"{type(error).__name__}: {error}"))

    def under_way(self) -> list[Request]:
        self._requests = [request for request in self._requests if request.is_under_way]
        return self._requests

    def run(self, seconds: float, until: Callable[[], bool] = lambda: False) -> None:
        """Let time pass. A process that dies meanwhile is started again at once."""
        scheduler = self._world.scheduler
        deadline = scheduler.now + seconds
        while True:
            for place in self._dead():
                self.last_loss = len(self._world.ledger)
                self.process(place)
            scheduler.run(deadline - scheduler.now, lambda: until() or bool(self._dead()))
            if not self._dead():
                return

    def finish_requests(self) -> None:
        self.run(PATIENCE, until=lambda: not self.under_way())

    def _dead(self) -> list[int]:
        return [place for place, process in self._places.items() if not process.is_alive]

    def shut_down(self) -> None:
        for process in self._all:
            process.kill()
        for process in self._all:
            process.loop.unwind()
        self._world.scheduler.clear()
        self._world.database.close()
