"""Fake time, and event loops that share it.

Each simulated process has an event loop of its own, and one scheduler runs the callbacks of them
all on the calling thread. Time moves only when every loop is idle, straight to the next timer.
"""

import asyncio
import contextvars
import heapq
import itertools
from collections import deque
from collections.abc import Callable, Coroutine
from typing import Any

EPOCH = 1_800_000_000.0
MAX_CALLBACKS = 2_000_000


class Spinning(Exception):
    """The code under test keeps busy and never gets anywhere."""


class Callback:
    """What `call_soon` and `call_at` return."""

    __slots__ = ("arguments", "context", "function", "is_cancelled", "loop")

    def __init__(
        self, loop: "Loop", function: Any, arguments: Any, context: contextvars.Context | None
    ) -> None:
        self.loop, self.function, self.arguments = loop, function, arguments
        self.context = contextvars.copy_context() if context is None else context
        self.is_cancelled = False

    def cancel(self) -> None:
        self.is_cancelled = True

    def cancelled(self) -> bool:
        return self.is_cancelled


class Scheduler:
    def __init__(self) -> None:
        self.now = 0.0
        self.last_activity = 0.0
        self.ready: deque[Callback] = deque()
        self._timers: list[tuple[float, int, Callback]] = []
        self._order = itertools.count()
        self._wall_clock = EPOCH
        self._callbacks = 0

    def wall_clock(self) -> float:
        """Seconds since 1970. As with a real clock, no two readings are the same."""
        self._wall_clock = max(self._wall_clock + 1e-6, EPOCH + self.now)
        return self._wall_clock

    def clear(self) -> None:
        self._timers.clear()
        self.ready.clear()

    def note_activity(self) -> None:
        self.last_activity = self.now

    def add_timer(self, when: float, callback: Callback) -> None:
        # Polling through a long wait would take most of the simulation's time. So once nothing
        # has happened for a while, short sleeps oversleep, as they may on any busy machine.
        if 0.02 < when - self.now < 0.2:
            when = max(when, self.now + min((self.now - self.last_activity) / 2, 1.0))
        heapq.heappush(self._timers, (when, next(self._order), callback))

    def run(self, seconds: float, until: Callable[[], bool] = lambda: False) -> None:
        """Let this much time pass, or less if the condition comes true."""
        deadline = self.now + seconds
        while True:
            self.run_ready()
            if until():
                return
            if not self._timers or self._timers[0][0] > deadline:
                self.now = deadline
                return
            when, _, callback = heapq.heappop(self._timers)
            if not callback.is_cancelled and not callback.loop.is_frozen:
                self.now = max(self.now, when)
                self.ready.append(callback)

    def run_ready(self) -> None:
        """Run all that needs no time to pass."""
        outer = asyncio._get_running_loop()
        try:
            while self.ready:
                callback = self.ready.popleft()
                if callback.is_cancelled:
                    continue
                if callback.loop.is_frozen:
                    callback.loop.left_undone.append(callback)
                    continue
                self._callbacks += 1
                if self._callbacks > MAX_CALLBACKS:
                    self._callbacks = 0
                    raise Spinning
                asyncio._set_running_loop(callback.loop)
                try:
                    callback.context.run(callback.function, *callback.arguments)
                except Exception as error:
                    callback.loop.call_exception_handler({"exception": error})
        finally:
            asyncio._set_running_loop(outer)


class Loop(asyncio.AbstractEventLoop):
    """An event loop with no sockets and no threads. Freezing it is what a kill does to a process:
    nothing more runs, not even a `finally`."""

    def __init__(self, scheduler: Scheduler, on_error: Callable[[BaseException], None]) -> None:
        self.is_frozen = False
        self.process: Any = None
        self.left_undone: list[Callback] = []
        self._scheduler, self._on_error = scheduler, on_error
        self._frozen_tasks: set[asyncio.Task[Any]] = set()

    def freeze(self) -> None:
        self.is_frozen = True
        # They are held, since collecting one would run its `finally` blocks.
        self._frozen_tasks |= asyncio.all_tasks(self)

    def unwind(self) -> None:
        """Cancel every task, once the history is over, so that none is left to the collector."""
        self.is_frozen = False
        self._scheduler.ready.extend(self.left_undone)
        for _ in range(50):
            self._scheduler.run_ready()
            if not (tasks := asyncio.all_tasks(self)):
                break
            for task in tasks:
                task.cancel()
        self.is_frozen = True

    def time(self) -> float:
        return self._scheduler.now

    def call_soon(self, function: Any, *arguments: Any, context: Any = None) -> Any:
        self._scheduler.ready.append(callback := Callback(self, function, arguments, context))
        return callback

    call_soon_threadsafe = call_soon

    def call_at(self, when: float, function: Any, *arguments: Any, context: Any = None) -> Any:
        self._scheduler.add_timer(when, callback := Callback(self, function, arguments, context))
        return callback

    def call_later(self, delay: float, function: Any, *arguments: Any, context: Any = None) -> Any:
        return self.call_at(self.time() + delay, function, *arguments, context=context)

    def create_future(self) -> asyncio.Future[Any]:
        return asyncio.Future(loop=self)

    def create_task(self, coroutine: Coroutine[Any, Any, Any], **options: Any) -> asyncio.Task[Any]:
        return asyncio.Task(coroutine, loop=self, **options)

    def run_in_executor(self, executor: Any, function: Any, *arguments: Any) -> Any:
        async def run() -> Any:
            return function(*arguments)

        return self.create_task(run())

    def call_exception_handler(self, context: dict[str, Any]) -> None:
        if "exception" in context and not self.is_frozen:
            self._on_error(context["exception"])

    def get_task_factory(self) -> None:
        return None

    def get_debug(self) -> bool:
        return False

    def is_running(self) -> bool:
        return True

    def is_closed(self) -> bool:
        return False
