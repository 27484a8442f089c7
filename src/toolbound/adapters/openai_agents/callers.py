"""Knowing that an openai-agents run was started from inside another agent's run.

A tool that calls `Runner.run` hands its own context to nobody. But the spans of the two runs are
nested. With tracing turned off a span forgets its parent, so parents are noted here.
"""

from collections.abc import Iterable, Iterator
from typing import Any
from weakref import WeakKeyDictionary, WeakSet

from agents import AgentSpanData, FunctionSpanData, GuardrailSpanData, Span, get_current_span
from agents.tracing import TraceProvider, get_trace_provider

from toolbound.adapters.bridge import Place

_parents = WeakKeyDictionary[Span[Any], Span[Any]]()
_places = WeakKeyDictionary[Span[Any], set[Place]]()
_watched = WeakSet[TraceProvider]()


def watch_spans() -> None:
    """Note the parent of each span from now on. What is traced and exported stays as it is."""
    provider = get_trace_provider()
    if provider in _watched:
        return
    create_span = provider.create_span

    def create_and_note(*arguments: Any, **options: Any) -> Span[Any]:
        span = create_span(*arguments, **options)
        if parent := get_current_span():
            _parents[span] = parent
        return span

    _watched.add(provider)
    provider.create_span = create_and_note  # type: ignore[method-assign]


def note_tool(places: Iterable[Place]) -> None:
    """Note the toolboxes of the agent whose tool is about to start."""
    if (span := get_current_span()) and isinstance(span.span_data, FunctionSpanData):
        _places[span] = set(places)


def calling_places() -> set[Place] | None:
    """Return the toolboxes of the agent that has started this run, or None if no agent has."""
    kinds = (AgentSpanData, FunctionSpanData, GuardrailSpanData)
    spans = [span for span in _ancestry() if isinstance(span.span_data, kinds)]
    return _places.get(spans[1], set()) if spans[1:] else None  # the first is its own agent's


def _ancestry() -> Iterator[Span[Any]]:
    span = get_current_span()
    while span:
        yield span
        span = _parents.get(span)
