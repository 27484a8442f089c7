"""One life of one process of the application, from its start until it is killed."""

import asyncio
import contextvars
from collections.abc import Coroutine
from typing import TYPE_CHECKING, Any, NoReturn

from benchmarks.simulation.scheduler import Loop

if TYPE_CHECKING:
    from benchmarks.simulation.world import World

_current: contextvars.ContextVar["Process"] = contextvars.ContextVar("process")


def current_process() -> "Process":
    """The process whose code is running."""
    return _current.get(None) or asyncio.get_running_loop().process


class Process:
    def __init__(self, world: "World", name: str) -> None:
        self.world, self.name = world, name
        self.loop = Loop(world.scheduler, world.note_stray_error)
        self.loop.process = self  # for work that is started in an empty context
        self.context = contextvars.Context()
        self.context.run(_current.set, self)
        self.is_alive = True
        self.cut_off_until = -1.0
        self.app: Any = None  # whatever the interface keeps in this process's memory

    @property
    def is_cut_off(self) -> bool:
        """Whether it cannot reach the database, though it lives."""
        return self.world.scheduler.now < self.cut_off_until

    def cut_off(self, seconds: float) -> None:
        self.cut_off_until = self.world.scheduler.now + seconds

    def start(self, work: Coroutine[Any, Any, Any]) -> asyncio.Task[Any]:
        return self.loop.create_task(work, context=self.context.copy())

    def kill(self) -> None:
        self.is_alive = False
        self.loop.freeze()

    async def die(self) -> NoReturn:
        """Be killed at this very line."""
        self.kill()
        await self.loop.create_future()
        raise AssertionError("a dead process went on")
