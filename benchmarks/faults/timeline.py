"""When each write began and ended, as positions in its conversation's journal."""

import math
from dataclasses import dataclass
from typing import Any

from toolbound import Run
from toolbound.core.facts import CallFinished, CallSettled, CallStarted
from toolbound.store.reading import read_fact, run_facts
from toolbound.store.store import open_store


@dataclass
class Write:
    call: str
    job: str
    order: str
    proposed: float = math.inf
    started: float = math.inf
    known: float = math.inf  # from here on, the journal says whether it took effect
    has_applied: bool = False


async def read_writes(store: str, runs: list[Run[Any]]) -> dict[str, Write]:
    """Return the writes that these runs have started, by the id of their call."""
    database = open_store(store).database
    writes = {
        call.id: Write(call.id, run.conversation, call.arguments["order"])
        for run in runs
        for call in run.calls
        if "order" in call.arguments
    }
    for run in runs:
        for row in await database.read(lambda sql, root=run.id: run_facts(sql, root)):
            fact = read_fact(row.body, row.root)
            if not (write := writes.get(getattr(fact, "call", ""))):
                continue
            write.proposed = min(write.proposed, row.seq)
            if isinstance(fact, CallStarted):
                write.started = min(write.started, row.seq)
            elif isinstance(fact, CallFinished | CallSettled) and fact.outcome.applied != "unknown":
                write.known = min(write.known, row.seq)
                write.has_applied = fact.outcome.applied == "yes"
    return {call: write for call, write in writes.items() if write.started < math.inf}
