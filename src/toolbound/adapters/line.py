"""Keeping a turn's writes in line, in a framework that starts all its calls at once."""

import asyncio
import threading
from concurrent.futures import Future

from toolbound.adapters.turn import Turn

# A write that other middleware answers never reaches the toolbox, and nothing says so. The next
# one waits this long for it to arrive, and is then skipped.
ARRIVAL_SECONDS = 10.0
MAX_LINES = 10_000  # a line is left behind if its last write never arrives


class Line:
    """The writes of one turn, during one pass of the framework over them."""

    def __init__(self, key: tuple[str | None, str, int], turn: Turn, owner: object) -> None:
        self._key, self._owner = key, owner  # the owner is kept so that its id is not used again
        self._last = next(filter(turn.is_write, reversed(range(len(turn.calls)))), None)
        self._arrived: set[int] = set()
        self._left: list[Future[bool]] = [Future() for _ in turn.calls]
        for future in self._left:
            future.set_running_or_notify_cancel()  # so that no waiter can cancel it

    def arrive(self, index: int) -> None:
        self._arrived.add(index)

    def step_out(self, index: int) -> None:
        """Note that the framework has the write again, and may not bring it back."""
        self._arrived.discard(index)

    def leave(self, index: int, *, is_paused: bool) -> None:
        with _lock:
            if not self._left[index].done():
                self._left[index].set_result(is_paused)
            if index == self._last:
                _lines.pop(self._key, None)

    async def is_paused(self, index: int) -> bool:
        """Wait until a write has left, and tell whether it paused the framework."""
        left = asyncio.wrap_future(self._left[index])
        try:
            while not left.done():
                was_here = index in self._arrived
                await asyncio.wait([left], timeout=ARRIVAL_SECONDS)
                if not (left.done() or was_here or index in self._arrived):
                    return False
            return left.result()
        finally:
            left.cancel()


_lines: dict[tuple[str | None, str, int], Line] = {}
_lock = threading.Lock()


def line_of(turn: Turn, index: int, owner: object) -> Line:
    """Return the line of a call. `owner` is an object that lasts for one run of the framework."""
    key = (turn.run_id, turn.key, id(owner))
    if not turn.is_write(index):
        return Line((None, "", 0), turn, owner)  # nothing waits for a read
    with _lock:
        if key not in _lines:
            if len(_lines) >= MAX_LINES:
                del _lines[next(iter(_lines))]
            _lines[key] = Line(key, turn, owner)
        return _lines[key]
