"""Work that happens beside the caller's thread: daemon threads and one shared event loop."""

import asyncio
import contextvars
import os
import queue
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from typing import Any, TypeVar

T = TypeVar("T")

IDLE_SECONDS = 10.0


class _Background:
    # The standard executors are joined at exit, so one hung tool would keep the process alive.

    def __init__(self) -> None:
        self.jobs: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self.idle = threading.Semaphore(0)
        self.loop: asyncio.AbstractEventLoop | None = None
        self.starting = threading.Lock()

    def submit(self, job: Callable[[], None]) -> None:
        if not self.idle.acquire(blocking=False):
            threading.Thread(target=self.work, name="toolbound-worker", daemon=True).start()
        self.jobs.put(job)

    def work(self) -> None:
        while True:
            try:
                self.jobs.get(timeout=IDLE_SECONDS)()
            except queue.Empty:
                if self.idle.acquire(blocking=False):
                    return
            else:
                self.idle.release()


_shared = _Background()


def _forget_threads() -> None:
    global _shared
    _shared = _Background()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_threads)


def start_thread(function: Callable[[], T]) -> Future[T]:
    """Run a blocking function in a daemon thread, in a copy of the caller's context."""
    future: Future[T] = Future()
    context = contextvars.copy_context()

    def job() -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(context.run(function))
            except BaseException as error:
                future.set_exception(error)

    _shared.submit(job)
    return future


async def in_thread(function: Callable[[], T]) -> T:
    return await asyncio.wrap_future(start_thread(function))


def shared_loop() -> asyncio.AbstractEventLoop:
    """The loop behind the blocking interfaces, and for work that outlives a caller's loop."""
    with _shared.starting:
        if _shared.loop is None:
            _shared.loop = asyncio.new_event_loop()
            threading.Thread(
                target=_shared.loop.run_forever, name="toolbound-loop", daemon=True
            ).start()
        return _shared.loop


async def on_shared_loop(work: Coroutine[Any, Any, T]) -> T:
    if asyncio.get_running_loop() is shared_loop():
        return await work
    return await asyncio.wrap_future(start_task(work))


def start_task(coroutine: Coroutine[Any, Any, T]) -> Future[T]:
    """Run a coroutine on the shared loop, in a copy of the caller's context."""
    return asyncio.run_coroutine_threadsafe(coroutine, shared_loop())
