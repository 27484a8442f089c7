"""Letting running writes finish when the process, or its event loop, is about to end.

A write that is cut off halfway may have debited one account and not credited the other.
"""

import asyncio
import os
import sys
import threading
import time
import weakref
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any, TypeVar

from toolbound.core.errors import ConfigurationError

T = TypeVar("T")

GRACE_VARIABLE = "TOOLBOUND_EXIT_SECONDS"
USUAL_GRACE = 30.0

_is_waived = False
_tasks: "weakref.WeakSet[WriteTask[Any]]" = weakref.WeakSet()


def waive_grace() -> None:
    """Exit without waiting, as a worker does that has waited out a grace of its own."""
    global _is_waived
    _is_waived = True


def grace_seconds() -> float:
    text = os.environ.get(GRACE_VARIABLE) or str(USUAL_GRACE)
    with suppress(ValueError):
        if 0 <= float(text) < float("inf"):
            return 0.0 if _is_waived else float(text)
    raise ConfigurationError(f"{GRACE_VARIABLE} is a number of seconds, not {text!r}")


def _announce(count: int, seconds: float) -> None:
    writes = "1 running write" if count == 1 else f"{count} running writes"
    print(
        f"toolbound: waiting up to {seconds:g} s for {writes} to finish; Ctrl-C ends the wait",
        file=sys.stderr,
        flush=True,
    )


def wait_for_writes(count_running: Callable[[], int]) -> None:
    """Block until no write is running, the grace has passed, or Ctrl-C is pressed."""
    # An async write whose loop has stopped cannot end, however long it is given.
    stranded = sum(not task.done() and not task.get_loop().is_running() for task in list(_tasks))
    if (count := count_running() - stranded) <= 0 or not (seconds := grace_seconds()):
        return
    waive_grace()  # one grace is all, whoever else asks
    with suppress(KeyboardInterrupt):
        _announce(count, seconds)
        deadline = time.monotonic() + seconds
        while count_running() > stranded and time.monotonic() < deadline:
            time.sleep(0.01)


def wait_in_child_process(count_running: Callable[[], int]) -> None:
    """See that a child of `multiprocessing` waits too. It joins threads, but skips `atexit`."""

    def wait_at_its_end() -> None:
        while count_running() and threading.main_thread().is_alive():
            time.sleep(0.05)
        wait_for_writes(count_running)

    processes = sys.modules.get("multiprocessing")
    if processes and processes.parent_process():
        threading.Thread(target=wait_at_its_end, name="toolbound-exit", daemon=False).start()


class WriteTask(asyncio.Task[T]):
    """The body of an async write. `asyncio.run` waits for it, and does not cancel it."""

    def __init__(self, body: Coroutine[Any, Any, T], loop: asyncio.AbstractEventLoop) -> None:
        super().__init__(body, loop=loop)
        _tasks.add(self)

    def cancel(self, msg: Any = None) -> bool:
        loop = self.get_loop()
        # Only a runner that is closing its loop cancels a task while the loop stands still.
        if loop.is_running() or self.done() or not (seconds := grace_seconds()):
            return super().cancel(msg)
        _announce(1, seconds)
        loop.call_later(seconds, super().cancel, msg)
        return True
