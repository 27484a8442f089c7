"""Earlier writes that are not over: waiting for those that run, and recovering the abandoned."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress

from msgspec.structs import replace

from toolbound.calls.approvals import release_obsolete_approvals
from toolbound.calls.binding import changed_bindings, with_idempotency_key
from toolbound.calls.budgets import may_start_again
from toolbound.calls.deferral import end_if_due, take_completion
from toolbound.calls.hooks import guarded
from toolbound.calls.keys import KeyUses, WriteKey, key_of, uses_of
from toolbound.calls.origin import is_other_target, origin_of
from toolbound.calls.results import Refused, finished, settlement, success, told_edit_of
from toolbound.calls.session import RunSession
from toolbound.calls.validate import as_asked, unvalidated, validate
from toolbound.calls.validated import ValidatedCall
from toolbound.calls.write import NOT_ENDED, NOT_KNOWN, Write, claim_of, reconcile
from toolbound.core.call import CallState
from toolbound.core.errors import DamagedRecord
from toolbound.core.fact_parts import KeyEntry
from toolbound.core.precedents import EarlierWrite, EarlierWrites, bindings_of, format_1_alias
from toolbound.store.journal import pauses
from toolbound.store.worker import AttemptStatus
from toolbound.tools.slots import Slot

MAX_CLAIMS = 4  # a write that kills each worker that tries it is not tried for ever
LONGEST_WAIT_FOR_CERTAINTY = 90.0


async def earlier_writes(call: ValidatedCall, session: RunSession) -> EarlierWrites:
    journal, state = session.journal, call.state
    guards, identity = journal.state.guards, call.identity
    alias = None if call.proposed is None else call.proposed_identity
    if not (guards.may_have_precedent(identity) or (alias and guards.may_have_precedent(alias))):
        return EarlierWrites()
    if guards.is_from_format_1 and state.top.is_direct and not alias:
        alias = format_1_alias(state.tool, call.arguments.fingerprint())
    scope = state.run.root.scope
    writes = await journal.lookups.earlier_writes(scope, state.tool, identity, alias)
    if call.tool.options.idempotent and writes.identical and not writes.written_since:
        # "Off" may have reached the service after an "on" that ended later.
        overlap = await journal.lookups.was_overlapped(scope, writes.identical)
        return writes._replace(written_since=overlap)
    return writes


async def recover_unfinished_writes(
    writes: EarlierWrites, call: ValidatedCall, session: RunSession, *, may_repeat: bool
) -> str | None:
    """Learn what can be learnt of the tool's earlier writes, before a new one is judged.

    In a Toolbox, making the identical call again is how a crashed one is resumed. Returns the id
    of that one, if this has finished it.
    """
    resumed = None
    if writes.identical and writes.identical.status == "deferred":
        with suppress(DamagedRecord):
            if twin := await session.journal.find_call(writes.identical.call):
                await end_if_due(session.store, session.journal, twin, session)
    for write in writes.in_doubt:
        is_twin = write.identity == call.identity and not call.tool.options.repeatable
        if write.call == call.state.id or not await _needs_attention(write, is_twin, call, session):
            continue
        try:
            earlier = await session.journal.find_call(write.call)
        except DamagedRecord:
            continue  # it stays in doubt, and a person is asked
        can_ask = earlier is not None and _has_its_deps(earlier, is_twin, call, session)
        if earlier and earlier.status == "unknown" and can_ask:
            await _reconcile_late(earlier, session)
        elif earlier and earlier.status == "started":
            resumes = may_repeat and is_twin and earlier.is_direct and call.state.is_direct
            resumes = resumes and can_ask
            if await recover_write(earlier, session, resumes, can_ask) and resumes:
                resumed = earlier.id
    return resumed


def _has_its_deps(
    earlier: CallState, is_twin: bool, call: ValidatedCall, session: RunSession
) -> bool:
    """Tell whether a hook that is run for this call would look where the earlier one wrote."""
    here, there = origin_of(call, session), earlier.started and earlier.started.origin
    is_same_run = earlier.run.root is call.state.run.root and not earlier.top.is_direct
    if is_other_target(here, there or None, is_same_run=is_same_run):
        return False
    return here.extent != "some" or is_twin or is_same_run


async def _needs_attention(
    write: EarlierWrite, is_twin: bool, call: ValidatedCall, session: RunSession
) -> bool:
    if write.status == "unknown":
        return "reconcile" in call.tool.hooks
    worker = session.store.worker
    return is_twin or (
        await worker.attempt_status(write.worker, write.call, write.details.timeout) != "reporting"
    )


async def recover_write(
    state: CallState, session: RunSession, may_repeat: bool = True, has_its_deps: bool = True
) -> bool:
    """Take a started write to its result: the one reported, one found out, or "unknown".

    Returns False if its own worker, or another, got there first.
    """
    claim = state.claim
    status = await _wait_while("reporting", state, session, _patience(state.tool, session))
    if state.status != "started" or state.claim != claim:
        return False
    if state.completion and (status == "over" or not state.completion.error):
        await take_completion(session.store, session.journal, state, session)
        return True
    call = await _validate_again(state, session) if has_its_deps else None
    # In this order: only of an attempt that is over does "not found" mean "did not happen".
    found = await reconcile(call, session) if call else None
    # Nobody can have seen the call of an external tool before it was deferred.
    can_repeat = call is not None and (call.tool.options.idempotent or call.tool.is_external)
    is_safe = found.applied == "no" if found else can_repeat
    may_repeat = may_repeat and claim < MAX_CLAIMS
    if call and is_safe and may_repeat and await may_start_again(state, session.store.database):
        if status == "uncertain":
            waited = await _wait_while("uncertain", state, session, LONGEST_WAIT_FOR_CERTAINTY)
            if waited != "uncertain" or state.status != "started":
                return await recover_write(state, session)
        elif status == "over" and (entries := await _free_key(call, session)) is not None:
            return await _take_over(call, session, claim, entries, in_doubt=not found)
    is_running = status != "over"
    outcome = found if found and (found.applied == "yes" or not is_running) else None
    ended = finished(
        state,
        outcome or (NOT_ENDED if is_running else NOT_KNOWN),
        claim=claim,
        attempts=claim,
        may_be_running=is_running,
    )
    is_ours = bool(await session.journal.append([ended], session.lease))
    await release_obsolete_approvals(session.store, session.journal, state)
    return is_ours


async def _take_over(
    call: ValidatedCall, session: RunSession, claim: int, key: tuple[KeyEntry, ...], in_doubt: bool
) -> bool:
    first = call.state.started
    assert first
    again = replace(
        claim_of(call, session, claim + 1, None, key),
        may_be_replayed=first.may_be_replayed,
        charges=first.charges,
        frees=first.frees,
    )
    write = Write(call, session, again, in_doubt=in_doubt)
    slot = await call.tool.take_slot() or Slot()  # stuck calls must not keep this one in doubt
    try:
        has_run = await write.perform(lambda: call.state.status == "started", slot)
    finally:
        slot.release()
    await release_obsolete_approvals(session.store, session.journal, call.state)
    return has_run


async def _reconcile_late(state: CallState, session: RunSession) -> None:
    # Work that was handed on may only be waiting in a queue, where the hook cannot find it.
    is_elsewhere = state.deferral is not None and time.time() < state.deferral.expires
    is_over = not is_elsewhere and await _status_of(state, session) == "over"
    call = await _validate_again(state, session)
    found = await reconcile(call, session) if call else None
    if found and (found.applied == "yes" or is_over):
        await session.journal.append([settlement(state, found, "reconciled")])
        await release_obsolete_approvals(session.store, session.journal, state)


async def settle_by_retry(call_id: str, retry: CallState, session: RunSession) -> None:
    """Settle an idempotent write in doubt, now that a retry under its key has succeeded."""
    journal, state = session.journal, await session.journal.find_call(call_id)
    if state and state.status == "unknown":
        done = success({"done_by": retry.id}, "neutral", 1000, "", state.id, "yes")
        await journal.append([settlement(state, done, "reconciled", is_by_retry=True)])
        await release_obsolete_approvals(session.store, journal, state)


async def _validate_again(state: CallState, session: RunSession) -> ValidatedCall | None:
    """Return a started write as it was, if the same tool is still there for this user.

    Its check is not asked again, since the first attempt's own effect could make it refuse.
    """
    started = state.started
    assert started
    try:
        call = await validate(state, session)
        call = replace(call, original=started.original, told_edit=told_edit_of(started))
        if started.is_rewritten:
            call = replace(call, proposed=unvalidated(state.raw_arguments, []).arguments)
        call = as_asked(call, state.question)
        keyed = with_idempotency_key(call, started.idempotency_key)
        call = await guarded("binding", keyed, call, session)
    except Refused:
        return None
    # With other deps, a hook would look for the write in another place.
    lacks_deps = started.checked.own_deps and not call.checked.own_deps
    is_changed = lacks_deps or changed_bindings(bindings_of(started.checked), call)
    return call if call.tool.revision == started.revision and not is_changed else None


async def _free_key(call: ValidatedCall, session: RunSession) -> tuple[KeyEntry, ...] | None:
    """Return the entries for another use of the call's key, or None if a rival has it."""
    if not call.tool.options.key:
        return ()
    try:
        uses = await uses_of(await key_of(call, session), call, session)
    except Refused:
        return None
    return None if uses.same else uses.entries


async def wait_for_key(key: WriteKey, call: ValidatedCall, session: RunSession) -> KeyUses:
    """Wait while a live worker has a write under this key in hand, in any conversation."""

    async def is_under_way() -> bool:
        worker, uses = session.store.worker, await uses_of(key, call, session)
        started = [use for use in uses.same if use.status == "started"]
        return "reporting" in [
            await worker.attempt_status(u.worker, u.call, u.timeout) for u in started
        ]

    await _poll(is_under_way, _patience(call.tool.name, session))
    return await uses_of(key, call, session)


async def _wait_while(
    status: AttemptStatus, state: CallState, session: RunSession, seconds: float
) -> AttemptStatus:
    """Wait while a started write's attempt has this status, and return the one it has then."""

    async def lasts() -> bool:
        await session.journal.refresh()
        return state.status == "started" and await _status_of(state, session) == status

    await _poll(lasts, seconds)
    now = await _status_of(state, session)
    await session.journal.refresh()  # it may have reported just before it was found to be over
    return now


async def _poll(lasts: Callable[[], Awaitable[bool]], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    for pause in pauses():
        if not await lasts() or time.monotonic() > deadline:
            return
        await asyncio.sleep(pause)


async def _status_of(state: CallState, session: RunSession) -> AttemptStatus:
    assert state.started
    return await session.store.worker.attempt_status(state.worker, state.id, state.started.timeout)


def _patience(tool_name: str, session: RunSession) -> float:
    """Return how long all of a tool's attempts can take, or a silent worker can look alive."""
    tool = session.tools.by_name.get(tool_name)
    attempts = tool.options.seconds_for_all_attempts if tool else 0
    return 1 + max(attempts, session.store.worker.lease_seconds)
