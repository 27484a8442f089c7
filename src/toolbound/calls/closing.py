"""Ending a run before its time, with a result for every call, so that its history stays valid."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial

from toolbound.calls.approvals import Approval, denial
from toolbound.calls.deferral import has_unused_result, take_completion, without_value
from toolbound.calls.program_writes import writes_in_words
from toolbound.calls.results import failure, finished, refusal
from toolbound.core.call import CallState
from toolbound.core.errors import CallError, Code
from toolbound.core.fact_parts import Ending
from toolbound.core.facts import CallFinished, Fact, RunEnded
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
        for call in (*run.turn_calls, *run.calls_outside_the_turn()):
            if call.child and not (call.child.ended or call.detached):
                yield from endings(call.child, "cancelled")
            if not call.is_answered:
                yield cut_short(call, reason, call.id in reads)
        yield RunEnded(run=run.id, status=status, reason=reason, totals=run.totals)

    await commit_endings(store, journal, run.open_calls, lambda: list(endings(run, status)), lease)


async def commit_endings(
    store: Store,
    journal: Journal,
    calls: Callable[[], Iterable[CallState]],
    endings: Callable[[], Sequence[Fact]],
    lease: Lease | None,
) -> None:
    """Cut calls short, but first give each its result if that has come, however late."""
    tried: set[str] = set()

    def completed() -> list[CallState]:
        return [call for call in calls() if call.id not in tried and has_unused_result(call)]

    while not await journal.commit(lambda: [] if completed() else endings(), lease):
        if not (found := completed()):
            return
        for call in found:
            tried.add(call.id)
            await take_completion(store, journal, call, None)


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
    if call.completion and not call.completion.error:
        outcome = without_value(call)
    elif call.deferral and not is_write:
        outcome = refusal(Code.TIMEOUT, f"No result had come when {reason}.", retryable=True)
    elif call.child and call.child.program:
        is_shown = not call.child.program.untrusted_at
        done = writes_in_words(call.child, with_arguments=is_shown, is_mendable=False)
        message = f"The program was stopped, because {reason}. {done}"
        outcome = refusal(Code.OUTCOME_UNKNOWN, message.strip())
    elif is_write or call.child or (is_read and call.status in ("proposed", "started")):
        outcome = failure(_INTERRUPTED, applied="unknown" if is_write else None)
    else:
        not_run = CallError(Code.DENIED, f"This call was not run: {reason}.")
        outcome = failure((approval and denial(approval, 0)) or not_run)
    attempts = call.deferral.attempts if call.deferral else call.claim
    may_be_running = is_write and not call.deferral
    return finished(
        call,
        outcome,
        claim=call.claim,
        attempts=attempts,
        may_be_running=may_be_running,
        is_cancelled=bool(reason) and call.status != "denied" and not call.completion,
    )


async def close_background_calls(
    store: Store, journal: Journal, calls: Sequence[CallState], lease: Lease | None, reason: str
) -> None:
    """End calls that went on beside their conversation. The model hears of it at its next turn."""
    for call in list(calls):
        if call.child and not call.child.ended:
            await close_run(store, journal, call.child, lease, reason)
        ending = partial(_unless_finished, call, reason)
        await commit_endings(store, journal, call.with_inner_calls, ending, lease)


def _unless_finished(call: CallState, reason: str) -> list[CallFinished]:
    return [] if call.finished else [cut_short(call, reason)]
