"""Ending a run before its time, with a result for every call, so that its history stays valid."""

from collections.abc import Iterator

from toolbound.calls.approvals import Approval, denial
from toolbound.calls.results import failure, finished
from toolbound.core.call import CallState
from toolbound.core.errors import CallError, Code
from toolbound.core.facts import CallFinished, Ending, Fact, RunEnded
from toolbound.core.run import RunState
from toolbound.store.journal import Journal
from toolbound.store.store import Store
from toolbound.store.worker import Lease

CANCELLED = "it was cancelled"
OVERTAKEN = "a new message came first"

_INTERRUPTED = CallError(
    Code.OUTCOME_UNKNOWN,
    "This call was interrupted, and it may or may not have taken effect. It was not run again.",
)


async def close_run(
    store: Store,
    journal: Journal,
    run: RunState,
    lease: Lease | None,
    reason: str,
    status: Ending = "cancelled",
) -> None:
    """End a run and its children in one commit, so that a crash leaves none half ended."""
    reads = await _reads_under_way(store, run)

    def endings(run: RunState, status: Ending) -> Iterator[Fact]:
        for call in run.turn_calls:
            if call.child and not call.child.ended:
                yield from endings(call.child, "cancelled")
            if not call.finished:
                yield cut_short(call, reason, call.id in reads)
        yield RunEnded(run=run.id, status=status, reason=reason, totals=run.totals)

    await journal.commit(lambda: list(endings(run, status)), lease)


async def _reads_under_way(store: Store, run: RunState) -> set[str]:
    """Reads start with no claim, so in a running run any of them may have been under way."""
    found = set()
    for each in {call.run for call in run.open_calls() if call.run.status == "running"}:
        declared = await store.load_toolset(each.history.toolset)
        reads = {spec.name for spec in declared if spec.effect == "read"}
        found |= {call.id for call in each.turn_calls if call.tool in reads}
    return found


def cut_short(call: CallState, reason: str, is_read: bool = False) -> CallFinished:
    """Make the result of a call that its run's end has left unfinished."""
    is_write, approval = call.is_started_write, Approval.of(call)
    if is_write or call.child or (is_read and call.status in ("proposed", "started")):
        outcome = failure(_INTERRUPTED, applied="unknown" if is_write else None)
    else:
        not_run = CallError(Code.DENIED, f"This call was not run: {reason}.")
        outcome = failure((approval and denial(approval, 0)) or not_run)
    return finished(call, outcome, claim=call.claim, attempts=call.claim, may_be_running=is_write)
