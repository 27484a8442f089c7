"""Giving a run's events to a listener: the caller's own, or one that follows from elsewhere."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial

from toolbound.calls.session import EventSink, OnEvent
from toolbound.core.conversation import Conversation, Rested
from toolbound.core.errors import NotFound
from toolbound.core.events import Event
from toolbound.core.facts import Fact, RunResumed
from toolbound.core.live import position_after
from toolbound.core.narrator import Narrator
from toolbound.runs.batch import cancel_all
from toolbound.store import reading
from toolbound.store.journal import Journal, pauses, restore
from toolbound.store.relay import INTERVAL_SECONDS, Subscription
from toolbound.store.store import RunRow, Store


@contextmanager
def reporting(journal: Journal, root: str, sink: EventSink | None) -> Iterator[None]:
    """Emit the events of one run and its children. The journal's redactor must be loaded."""
    if sink is None:
        yield
    else:
        with _attached(Narrator(journal.state, root, sink.emit), journal, sink):
            yield


@contextmanager
def _attached(narrator: Narrator, journal: Journal, sink: EventSink) -> Iterator[None]:
    narrator.state, narrator.seq = journal.state, journal.seq
    read, hear = narrator.read, narrator.hear
    journal.watchers += (read,)
    journal.listeners += (hear,)
    try:
        yield
    finally:
        sink.position = position_after(journal.seq)
        journal.watchers = tuple(each for each in journal.watchers if each is not read)
        journal.listeners = tuple(each for each in journal.listeners if each is not hear)


async def follow(store: Store, row: RunRow, sink: EventSink | None, after: int = 0) -> Rested:
    """Watch a run, wherever it is advanced, until it ends or has to wait."""
    journal = await store.journal(row.conversation)
    await journal.redactor()
    live = journal.state.runs.get(row.root) if row.kind == "agent" else None
    if sink is None:
        for pause in pauses(0.25) if live else ():
            if live and live.is_at_rest():
                return live, journal.state
            await asyncio.sleep(pause)
            await journal.refresh()
        return await store.load_run(row.root)
    narrator = await _replay(store, row, journal, sink, after)
    replayed = narrator.state.runs[row.root], narrator.state
    with _attached(narrator, journal, sink):
        if live is None:
            return replayed
        for piece in journal.pieces_so_far():
            narrator.hear(piece)
        elsewhere = Subscription(store.database, journal.id)
        while not live.is_at_rest():
            await _next_fact(journal)
            if not (journal.lease or live.is_at_rest()):
                pieces = await elsewhere.new_pieces()
                await journal.refresh()  # after the pieces, so that the facts are never behind
                for piece in () if journal.lease else pieces:
                    narrator.hear(piece)
    return live, journal.state


async def _replay(
    store: Store, row: RunRow, journal: Journal, sink: EventSink, after: int
) -> Narrator:
    """Tell of a run as far as the journal has come, which may be further with each look."""
    state = Conversation(row.conversation_name, forgets=False)
    state.redactor = journal.state.redactor
    found: list[tuple[int, Fact]] = []
    seq = 0
    while seq < (until := journal.seq):
        look = partial(reading.run_facts, root=row.root, after=seq, until=until)
        rows, seq = await store.database.read(look), until
        found += zip([each.seq for each in rows], restore(state, rows), strict=True)
    if row.root not in state.runs:
        raise NotFound(f"there is no run {row.root}")
    narrator, has_started = Narrator(state, row.root, sink.emit, after), False
    for seq, fact in found:
        is_start = isinstance(fact, RunResumed) and fact.run == row.root
        if not (is_start and has_started):
            narrator.read(seq, fact)
        has_started |= is_start and position_after(seq) > after
    return narrator


async def _next_fact(journal: Journal) -> None:
    """Wait for a fact from this process, but only until it is time to look for another's."""
    has_come = asyncio.Event()

    def watch(seq: int, fact: Fact) -> None:
        has_come.set()

    journal.watchers += (watch,)
    try:
        with suppress(TimeoutError):
            await asyncio.wait_for(has_come.wait(), INTERVAL_SECONDS)
    finally:
        journal.watchers = tuple(each for each in journal.watchers if each is not watch)


async def streamed(work: Callable[[OnEvent], Awaitable[object]]) -> AsyncIterator[Event]:
    """Yield the events that some work emits. Leaving the stream early cancels the work."""
    # A queue would cost more than all else that a streamed chunk goes through.
    waiting: deque[Event] = deque()
    has_more = asyncio.Event()

    def emit(event: Event) -> None:
        if not waiting:
            has_more.set()
        waiting.append(event)

    task = asyncio.ensure_future(work(emit))
    task.add_done_callback(lambda _: has_more.set())
    try:
        while not task.done() or waiting:
            await has_more.wait()
            has_more.clear()
            while waiting:
                yield waiting.popleft()
        await task
    finally:
        await cancel_all([task])
