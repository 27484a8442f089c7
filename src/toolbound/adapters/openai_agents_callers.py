"""Knowing that an openai-agents run was started by a tool of another agent.

A tool that calls `Runner.run` hands its own context to nobody. But both runs are in one trace,
also when tracing is turned off.
"""

from collections import Counter
from weakref import WeakKeyDictionary

from agents import Trace, get_current_trace

from toolbound.adapters.bridge import Place

_running = WeakKeyDictionary[Trace, Counter[Place]]()


def count_tool(place: Place, change: int) -> None:
    """Note that one of the SDK's own tools has started or ended, for an agent with a toolbox."""
    if trace := get_current_trace():
        _running.setdefault(trace, Counter())[place] += change


def calling_places() -> set[Place]:
    """Return the places of the agents in this trace that wait for such a tool."""
    trace = get_current_trace()
    return set(+_running.get(trace, Counter())) if trace else set()
