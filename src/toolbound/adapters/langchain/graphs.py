"""Where a LangChain agent stands: by itself, as a node of a graph, or inside another's tool."""

import asyncio
import threading
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import NamedTuple

from langgraph.config import get_config
from langgraph.runtime import get_runtime

from toolbound.adapters.bridge import Place

MAX_GRAPH_RUNS = 10_000  # nothing says when one has ended


class _Opened(NamedTuple):
    message: str
    run_id: Future[str | None]  # None if it got no run


# By the `control` of a graph's run, the one object that all its nodes share.
_opened: dict[tuple[object, Place], _Opened] = {}
_lock = threading.Lock()
# The places of the agents whose tools are running, each with the depth of its tool.
_callers = ContextVar[tuple[tuple[Place, int], ...]]("toolbound_callers", default=())


@contextmanager
def calling_tool(place: Place) -> Iterator[None]:
    token = _callers.set((*_callers.get(), (place, _depth())))
    try:
        yield
    finally:
        _callers.reset(token)


def is_inside_a_tool() -> bool:
    """Tell whether another agent has called this one, so that a model wrote its prompt."""
    return bool(_depth() or _callers.get())


def is_called_from(place: Place) -> bool:
    """Tell whether the agent that called this one directly has its calls in that place too."""
    return (place, _depth()) in _callers.get()


async def run_in_graph(
    place: Place, message: str, open_run: Callable[[], Awaitable[str | None]]
) -> str | None:
    """Open one run for all the agents that a graph starts, since the user has spoken once.

    An agent that is given another message than the first belongs to no run. The graph may have
    written that message, or have got it from the user.
    """
    if not is_in_a_graph():
        return await open_run()
    while True:
        own = _Opened(message, Future())
        own.run_id.set_running_or_notify_cancel()  # so that no waiter can cancel it
        if (first := _claim(place, own)) is own:
            break
        if run_id := await asyncio.wrap_future(first.run_id):
            return run_id if first.message == message else None
    run_id = None
    try:
        run_id = await open_run()
    finally:
        if run_id is None:  # the next agent may try
            with _lock, suppress(KeyError):
                del _opened[get_runtime().control, place]
        own.run_id.set_result(run_id)
    return run_id


def note_run(place: Place, message: str, run_id: str | None) -> None:
    """Note the run in which a resumed agent goes on, for the agents that come after it."""
    if run_id and is_in_a_graph():
        known = _Opened(message, Future())
        known.run_id.set_result(run_id)
        _claim(place, known)


def _claim(place: Place, own: _Opened) -> _Opened:
    with _lock:
        if len(_opened) >= MAX_GRAPH_RUNS:
            del _opened[next(iter(_opened))]
        return _opened.setdefault((get_runtime().control, place), own)


def _steps() -> list[str]:
    return str(get_config()["configurable"].get("checkpoint_ns", "")).split("|")


def is_in_a_graph() -> bool:
    return len(_steps()) > 1


def _depth() -> int:
    return sum(step.startswith("tools:") for step in _steps())
