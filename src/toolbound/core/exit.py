"""Letting running writes finish when the process, or its event loop, is about to end.

A write that is cut off halfway may have debited one account and not credited the other.
"""

import asyncio
import os
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

from toolbound.core.errors import ConfigurationError

T = TypeVar("T")

GRACE_VARIABLE = "TOOLBOUND_EXIT_SECONDS"
USUAL_GRACE = 30.0

_is_waived = False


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
    if not (count := count_running()) or not (seconds := grace_seconds()):
        return
    with suppress(KeyboardInterrupt):
        _announce(count, seconds)
        deadline = time.monotonic() + seconds
        while count_running() and time.monotonic() < deadline:
            time.sleep(0.01)


class WriteTask(asyncio.Task[T]):
    """The body of an async write. `asyncio.run` waits for it, and does not cancel it."""

    def cancel(self, msg: Any = None) -> bool:
        loop = self.get_loop()
        # Only a runner that is closing its loop cancels a task while the loop stands still.
        if loop.is_running() or self.done() or not (seconds := grace_seconds()):
            return super().cancel(msg)
        _announce(1, seconds)
        loop.call_later(seconds, super().cancel, msg)
        return True
