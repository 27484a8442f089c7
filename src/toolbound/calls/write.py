"""Running a write at most once: claim it, attempt it, and record whatever comes of it."""

import asyncio
import time
from collections.abc import Callable, Sequence, Sized

from msgspec.structs import replace

from toolbound.calls.approvals import release_obsolete_approvals, with_edit_noted
from toolbound.calls.deferral import deferral_of, take_completion
from toolbound.calls.execute import (
    Attempt,
    Returned,
    outcome_of_error,
    outcome_of_value,
    pause_before_retry,
)
from toolbound.calls.hooks import run_hook
from toolbound.calls.logs import log_failure
from toolbound.calls.origin import origin_of
from toolbound.calls.progress import announce_start, reports_of
from toolbound.calls.results import Refused, duplicate, failure, finished, late_notice, settlement
from toolbound.calls.session import RunSession
from toolbound.calls.validated import ValidatedCall
from toolbound.core.background import start_task
from toolbound.core.call import CallState
from toolbound.core.errors import CallError, Code, Deferred, NotFound, OutcomeUnknown, ToolError
from toolbound.core.exit import wait_in_child_process
from toolbound.core.fact_parts import KeyEntry, Outcome
from toolbound.core.facts import CallFact, CallStarted
from toolbound.store.budgets import OverBudget
from toolbound.store.indexes import KeyTaken
from toolbound.store.journal import Journal, keep_trying
from toolbound.store.store import running_writes
from toolbound.tools.slots import Slot

_CHECK = "Do not repeat it: tell the user that a person has to check."
_UNKNOWN = f"This call was started, and it may or may not have taken effect. {_CHECK}"
_LATE = (
    "This call has not answered in time and may still be running, so it may or may not take "
    f"effect. {_CHECK}"
)
_PERHAPS_REPLAYED = (
    " It only confirmed an earlier attempt, and another write has come between. If it must be done "
    "anew, call it again, and a person will be asked."
)
NOT_KNOWN = failure(CallError(Code.OUTCOME_UNKNOWN, _UNKNOWN), applied="unknown")
NOT_ENDED = failure(CallError(Code.OUTCOME_UNKNOWN, _LATE), applied="unknown")
NOT_APPLIED = failure(
    CallError(Code.TOOL_FAILED, "The call failed and did not take effect.", True), applied="no"
)


def claim_of(
    call: ValidatedCall,
    session: RunSession,
    number: int,
    approval: str | None = None,
    key_entries: tuple[KeyEntry, ...] = (),
) -> CallStarted:
    options = call.tool.options
    return CallStarted(
        run=call.state.run.id,
        call=call.state.id,
        checked=call.checked,
        claim=number,
        worker=session.store.worker.id,
        revision=call.tool.revision,
        fingerprint=call.arguments.fingerprint(),
        idempotency_key=call.context.idempotency_key,
        key=key_entries[0].digest if key_entries else None,
        key_entries=key_entries,
        approval=approval,
        original=call.original,
        is_rewritten=call.proposed is not None,
        told_edit=None if call.proposed is None else call.told_edit,
        origin=origin_of(call, session),
        timeout=float(options.timeout),
        max_result=options.max_result,
        is_trusted=bool(options.trusted),
        has_result_hook="result" in call.tool.hooks,
    )


async def reconcile(call: ValidatedCall, session: RunSession) -> Outcome | None:
    """Return what the tool's own hook says became of the write, or None if it cannot say."""
    if "reconcile" not in call.tool.hooks:
        return None
    try:
        found = await run_hook("reconcile", call, session)
    except Refused:
        return None
    if isinstance(found, Sized) and not len(found):
        return None  # a search that found nothing, or a result with nothing in it?
    if found is None or found is False:
        return NOT_APPLIED
    return await outcome_of_value(found, call, session, "yes")


class Write:
    """One claim on a write. However it ends, the journal hears of it, late if need be."""

    def __init__(
        self,
        call: ValidatedCall,
        session: RunSession,
        claim: CallStarted,
        *,
        in_doubt: bool = False,
    ) -> None:
        self._call, self._session, self._claim = call, session, claim
        self._worker = session.store.worker
        self._in_doubt = in_doubt  # an earlier attempt may have taken effect
        self._known = NOT_KNOWN if in_doubt else NOT_APPLIED
        self._running_attempt: Attempt | None = None  # until its end has been taken in
        self._deferred: Deferred | None = None
        self._attempts = 0
        self._began = 0.0

    async def perform(
        self, still_valid: Callable[[], bool], slot: Slot, also: Sequence[CallFact] = ()
    ) -> bool:
        """Claim the write, together with the facts in `also`, and run it.

        Returns False if the claim was lost to another call, and nothing ran.
        """
        call_id = self._call.state.id
        if call_id in self._worker.attempts:
            await asyncio.sleep(0.002)
            return False
        self._worker.attempts.add(call_id)
        self._session.caller.running_writes.add(call_id)
        is_recorded = False
        try:
            if not await self._take_claim(still_valid, also):
                is_recorded = True
                return False
            self._session.caller.claimed_writes.add(call_id)
            self._known = await self._attempt()
            await self._record(self._session.journal, self._known, is_late=False)
            is_recorded = self._running_attempt is None
            return True
        except asyncio.CancelledError:
            if self._running_attempt and self._call.tool.options.idempotent:
                await self._running_attempt.interrupt()
            raise
        finally:
            if is_recorded:
                self._let_go()
            else:
                self._report_when_ended(slot)

    def _let_go(self) -> None:
        self._worker.attempts.discard(self._call.state.id)
        self._session.caller.running_writes.discard(self._call.state.id)

    def _report_when_ended(self, slot: Slot) -> None:
        wait_in_child_process(running_writes)
        if attempt := self._running_attempt:
            attempt.when_ended(slot.hand_over())
            attempt.when_ended(lambda: start_task(self._report_late()))
        else:
            start_task(self._report_late())

    async def _take_claim(self, still_valid: Callable[[], bool], also: Sequence[CallFact]) -> bool:
        session, new = self._session, [*also, self._claim]
        await self._worker.wake()
        await session.store.database.announce(self._worker.id)
        try:
            claimed = await session.journal.commit(
                lambda: new if still_valid() else (), session.lease, durable=True
            )
        except (KeyTaken, OverBudget):
            return False
        return bool(claimed)

    async def _attempt(self) -> Outcome:
        call = self._call
        while await self._is_still_ours():
            if not self._attempts:
                self._began = time.monotonic()
                announce_start(call, self._session)
            self._attempts += 1
            call.context.in_doubt = self._in_doubt
            attempt = self._running_attempt = Attempt(call)
            returned = await attempt.wait()
            # Any other write is left to finish: its late result is worth more than a cancellation.
            if returned is None and call.tool.options.idempotent:
                returned = await attempt.interrupt()
            if returned is None:
                found = await reconcile(call, self._session)
                return found if found and found.applied == "yes" else NOT_ENDED
            self._known, self._running_attempt = await self._outcome_of(returned), None
            if self._deferred or not await self._should_try_again(returned.error):
                break
        return self._known

    async def _is_still_ours(self) -> bool:
        """Check just before the body: this process may have been paused and given up on."""
        state = self._call.state
        if not self._worker.is_fresh() or self._attempts:
            await self._worker.wake()
            await self._session.journal.refresh()
        is_done_elsewhere = state.completion and self._attempts
        return (
            state.status == "started" and state.claim == self._claim.claim and not is_done_elsewhere
        )

    async def _outcome_of(self, returned: Returned) -> Outcome:
        call, error = self._call, returned.error
        if error is None:
            return await outcome_of_value(returned.value, call, self._session, "yes")
        if isinstance(error, Deferred):
            self._deferred = error
            error.handed_on(self._session.store)
            return NOT_KNOWN
        call.tool.renew(call.arguments)
        if isinstance(error, ToolError):
            # It speaks for its own attempt only.
            return NOT_KNOWN if self._in_doubt else outcome_of_error(error, call, "no")
        self._in_doubt = True
        if isinstance(error, OutcomeUnknown):
            told = ToolError(Code.OUTCOME_UNKNOWN, f"{_UNKNOWN} What is known: {error}")
            return outcome_of_error(told, call, "unknown")
        if not isinstance(error, asyncio.CancelledError):
            await log_failure(call.tool.name, call.state.id, call.checked, error, self._session)
        return NOT_KNOWN

    async def _should_try_again(self, error: BaseException | None) -> bool:
        call = self._call
        if self._known.applied == "unknown" and (found := await reconcile(call, self._session)):
            self._known, self._in_doubt = found, False
        if self._known.applied == "yes":
            return False
        if isinstance(error, ToolError):
            is_safe, after_ms = error.retryable, error.retry_after_ms
        else:
            is_safe, after_ms = not self._in_doubt or call.tool.options.idempotent, None
        return is_safe and await pause_before_retry(call, self._attempts, after_ms)

    async def _record(self, journal: Journal, outcome: Outcome, *, is_late: bool) -> None:
        """Record with no lease: what happened in the world is true whoever holds the run now."""
        call, claim = self._call, self._claim
        if claim.may_be_replayed and outcome.applied == "yes":
            # The service may have answered from memory, so this must not pass for a new effect.
            outcome = replace(duplicate(outcome, None, _PERHAPS_REPLAYED), applied="yes")
        outcome = with_edit_noted(call, outcome)
        may_be_running = self._running_attempt is not None and not is_late
        state = await journal.find_call(call.state.id)

        def is_completed(state: CallState) -> bool:
            """Tell whether a result has come from elsewhere that says more than the body's own."""
            given = state.completion
            return bool(given and outcome.applied != "yes" and not (given.error and may_be_running))

        def propose() -> list[CallFact]:
            if not state or not state.started:
                return []
            is_ours = state.claim == claim.claim and state.started.worker == claim.worker
            if not is_ours and outcome.applied != "yes":
                return []
            if self._deferred:
                return [
                    deferral_of(call, self._deferred, self._session, claim.claim, self._attempts)
                ]
            if is_completed(state):
                return []
            if state.status != "started":
                return [] if may_be_running else [settlement(state, outcome, "late result")]
            has_no_listener = is_late and state.top.is_direct and self._session.caller.model_in_loop
            ended = finished(
                state,
                outcome,
                call.checked,
                claim=claim.claim,
                attempts=self._attempts,
                seconds=round(time.monotonic() - self._began, 6) if self._began else 0.0,
                may_be_running=may_be_running,
                late_notice=late_notice(state, outcome) if has_no_listener else "",
                progress=reports_of(call),
            )
            return [ended]

        # Others may act on a deferral at once, so it must outlast a crash as the claim does.
        await journal.commit(propose, durable=self._deferred is not None)
        if state and is_completed(state):
            session = self._session if journal is self._session.journal else None
            await take_completion(self._session.store, journal, state, session)
        if state and (is_late or state.settlement):
            await release_obsolete_approvals(self._session.store, journal, state)

    async def _report_late(self) -> None:
        """Record an outcome from the shared loop, which outlives the caller's task and its loop."""
        session = self._session

        async def record() -> None:
            await self._record(
                await session.store.journal(session.journal.id), outcome, is_late=True
            )

        try:
            returned = self._running_attempt and self._running_attempt.returned
            outcome = await self._outcome_of(returned) if returned else self._known
            if returned and outcome.applied == "unknown" and not self._deferred:
                outcome = await reconcile(self._call, session) or outcome
            await keep_trying(record)
        except NotFound:
            pass  # the conversation has been deleted
        finally:
            self._let_go()
