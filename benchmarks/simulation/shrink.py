"""Cuts a history down to what its violation needs."""

from collections.abc import Iterator
from dataclasses import fields, replace

from benchmarks.simulation.history import History, Step
from benchmarks.simulation.simulate import Outcome, simulate


def shrink(outcome: Outcome) -> Outcome:
    """Simplify for as long as the same rule is still broken, about the same thing."""
    assert outcome.violation
    while True:
        for history in _simpler(outcome.history):
            tried = simulate(history)
            if tried.violation and tried.violation[:2] == outcome.violation[:2]:
                outcome = tried
                break
        else:
            return outcome


def _simpler(history: History) -> Iterator[History]:
    steps = history.steps
    size = len(steps) // 2
    while size:
        for start in reversed(range(0, len(steps), size)):
            yield replace(history, steps=steps[:start] + steps[start + size :])
        size //= 2
    for place, step in enumerate(steps):
        for plainer in _plainer(step):
            yield replace(history, steps=(*steps[:place], plainer, *steps[place + 1 :]))
    for option in sorted(history.options):
        yield replace(history, options=history.options - {option})
    if any(step.chat != "main" for step in steps):
        yield replace(history, steps=tuple(replace(step, chat="main") for step in steps))
    if history.timing:
        yield replace(history, timing=0)


def _plainer(step: Step) -> Iterator[Step]:
    optional = fields(step)[
        1 if step.kind in ("answer", "resume", "resolve", "complete", "work", "hurry") else 2 :
    ]
    for field in optional:
        if getattr(step, field.name) != field.default:
            yield replace(step, **{field.name: field.default})
