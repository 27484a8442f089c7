"""Telling listeners that a call has started, and how it is going."""

import asyncio
import itertools
from collections import deque
from collections.abc import Callable, Sequence
from decimal import Decimal
from numbers import Real

from msgspec.structs import replace

from toolbound.calls.session import RunSession
from toolbound.calls.validated import ValidatedCall
from toolbound.core.fact_parts import Progress
from toolbound.core.live import Piece, Running
from toolbound.core.narrator import Narrator
from toolbound.core.values import clean

REPORTS_KEPT = 100
LONGEST_REPORT = 2000


class _Reporter:
    """Stands behind `ctx.progress`, which any thread may call."""

    def __init__(self, began: Running, tell: Callable[[Piece], None]) -> None:
        self.pieces = deque([began], REPORTS_KEPT)
        self._began, self._tell = began, tell
        self._numbers = itertools.count(1)
        self._loop = asyncio.get_running_loop()

    def __call__(self, message: str, done: float | None, total: float | None) -> None:
        text = clean(message[:LONGEST_REPORT])
        progress = Progress(next(self._numbers), text, _number(done), _number(total))
        self.pieces.append(piece := replace(self._began, progress=progress))
        if asyncio._get_running_loop() is self._loop:
            self._tell(piece)
        elif not self._loop.is_closed():
            self._loop.call_soon_threadsafe(self._tell, piece)


def _number(value: object) -> float | None:
    if type(value) is int:
        return value
    return float(value) if isinstance(value, Real | Decimal) else None


def announce_start(call: ValidatedCall, session: RunSession) -> None:
    """Tell whoever listens that the call starts, and let it report its progress to them."""
    state, journal, events = call.state, session.journal, session.caller.events
    began = Running(state.run.id, state.id, call.tool.name, call.checked)
    tell = journal.tell
    if events and not session.lease:  # a Toolbox's caller hears only of its own call
        tell = Narrator(journal.state, state.run.root.id, events.emit).hear
    pieces: Sequence[Piece] = (began,)
    if call.tool.knows_call_id or call.tool.hooks:
        call.context.on_progress = reporter = _Reporter(began, tell)
        pieces = reporter.pieces
    journal.under_way[state.id] = pieces
    tell(began)


def reports_of(call: ValidatedCall) -> tuple[Progress, ...]:
    """Return a call's latest reports, which are kept with its result for later followers."""
    reporter = call.context.on_progress
    if not isinstance(reporter, _Reporter):
        return ()
    return tuple([piece.progress for piece in reporter.pieces.copy() if piece.progress])
