"""A cap on concurrent calls that holds across the threads and event loops of a process."""

import asyncio
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future


class Slots:
    def __init__(self, count: int) -> None:
        self._free = count
        self._waiting: deque[Future[None]] = deque()
        self._lock = threading.Lock()
        self._last_taken = 0.0

    async def acquire(self, patience: float) -> bool:
        """Wait in line. Give up once the line has not moved for `patience` seconds."""
        with self._lock:
            if self._free:
                self._free -= 1
                self._last_taken = time.monotonic()
                return True
            turn: Future[None] = Future()
            self._waiting.append(turn)
        granted = asyncio.wrap_future(turn)
        try:
            while (
                not granted.done() and (left := self._last_taken + patience - time.monotonic()) > 0
            ):
                await asyncio.wait([granted], timeout=left)
        except BaseException:
            if not turn.cancel():
                self.release()
            raise
        return not turn.cancel()

    def release(self) -> None:
        with self._lock:
            while self._waiting:
                turn = self._waiting.popleft()
                if turn.set_running_or_notify_cancel():
                    self._last_taken = time.monotonic()
                    turn.set_result(None)
                    return
            self._free += 1


class Slot:
    """One taken place among a tool's slots. Made with no slots, it stands for no limit."""

    __slots__ = ("_slots",)

    def __init__(self, slots: Slots | None = None) -> None:
        self._slots = slots

    def release(self) -> None:
        slots, self._slots = self._slots, None
        if slots:
            slots.release()

    def hand_over(self) -> Callable[[], None]:
        """Give up the slot to a body that is still running, which calls the result at its end."""
        taken, self._slots = Slot(self._slots), None
        return taken.release
