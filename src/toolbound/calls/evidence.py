"""Gathering all that `decide` needs to know about a call. The hooks and the look-ups are here."""

import time
from collections.abc import Collection
from typing import Literal

from msgspec import Struct

from toolbound.calls.approvals import Approval
from toolbound.calls.budgets import budgets_of
from toolbound.calls.hooks import run_hook
from toolbound.calls.keys import KeyUses, key_of, superseded_by, undone_by, uses_of
from toolbound.calls.order import Predecessor
from toolbound.calls.origin import origin_of
from toolbound.calls.program_writes import write_to_mend
from toolbound.calls.recover import earlier_writes, recover_unfinished_writes, wait_for_key
from toolbound.calls.session import RunSession
from toolbound.calls.trust import untrusted_reason
from toolbound.calls.validated import ValidatedCall
from toolbound.core.fact_parts import BudgetState, Origin
from toolbound.core.ids import digest
from toolbound.core.precedents import (
    EarlierWrites,
    FailedProgramsWrite,
    LastAnswer,
    Placement,
    placement_of,
)
from toolbound.core.reasons import REMEMBERABLE, Reason, ReasonKind

# "ask" puts any question but runs nothing. "early" runs a read while its turn still streams.
Mode = Literal["run", "ask", "early"]


class Evidence(Struct, frozen=True, gc=False):
    now: float
    predecessor: Predecessor  # how the earlier writes of its turn stand
    approval: Approval | None  # its own question, or that of an identical call
    declared: Reason | None  # the tool asks for approval
    untrusted: Reason | None  # planted text could do harm through it
    remembered: Collection[ReasonKind] = ()
    origin: Origin | None = None  # of a write, and of a read that has a question
    twin_in_background: str | None = None  # an identical call that has not ended
    refused_edit: Reason | None = None
    # Of a write alone:
    writes: EarlierWrites = EarlierWrites()
    key: KeyUses | None = None
    budgets: tuple[BudgetState, ...] = ()  # in the order of the tool's own
    frees: tuple[tuple[str, str], ...] = ()  # as in `CallStarted`
    undoes_something: bool = False  # a key that its `frees` names is in use
    recovered: str | None = None  # an identical write that had crashed, and was just finished
    mended: FailedProgramsWrite | None = None  # in a program, the write that this stands for
    is_twin_running: bool = False  # an earlier attempt at this very write may still be running
    can_ask: bool = False
    is_repeat_harmless: bool = False
    marks_in_history: Collection[str] = ()
    earlier_words: Collection[str] = ()  # digests of messages that an adapter has had before
    last_answer: LastAnswer = LastAnswer()  # as to an identical write that came through an adapter


async def gather_evidence(
    call: ValidatedCall,
    session: RunSession,
    approval: Approval | None,
    predecessor: Predecessor,
    mode: Mode,
) -> Evidence:
    """Run the tool's hooks and ask the store. Raises `Refused` if a hook refuses the call."""
    state, journal = call.state, session.journal
    # A person who approved these very arguments did so whatever the model has read since.
    is_seen = approval is not None and approval.is_given
    position = approval.call.position if approval and is_seen else state.position
    declared = Reason("always") if call.tool.options.approval == "always" else None
    if "approval" in call.tool.hooks and await run_hook("approval", call, session):
        declared = Reason("rule")
    # A policy's conditions on the arguments say "allow", "ask" or nothing, or refuse the call.
    ruling = "conditions" in call.tool.hooks and await run_hook("conditions", call, session)
    if ruling == "ask":
        declared = declared or Reason("rule")
    is_early, untrusted = mode == "early", None
    if ruling != "allow" and (is_early or journal.state.guards.taint or state.run.program):
        untrusted = await untrusted_reason(call, session, position, assume_taint=is_early)
    remembered = _remembered(call, session) if journal.state.guards.remembered else ()
    origin = origin_of(call, session) if approval or call.is_write else None
    twin = _twin_in_background(call, session) if journal.state.background else None
    if not call.is_write or predecessor == "failed":
        now = time.time()
        return Evidence(now, predecessor, approval, declared, untrusted, remembered, origin, twin)

    key = await key_of(call, session) if call.tool.options.key else None
    writes, recovered = await earlier_writes(call, session), None
    if writes.in_doubt or (writes.identical and writes.identical.status == "deferred"):
        recovered = await recover_unfinished_writes(writes, call, session, may_repeat=mode == "run")
        writes = await earlier_writes(call, session)
    uses = await uses_of(key, call, session) if key else None
    if key and uses and any(use.status == "started" for use in uses.same):
        uses = await wait_for_key(key, call, session)
    undone = await undone_by(call, session) if call.tool.options.frees else set()
    twins = await _twins_through_adapters(call, writes, session)
    last_answer = await _last_answer(writes, session)
    return Evidence(
        now=time.time(),
        predecessor=predecessor,
        approval=approval,
        declared=declared,
        untrusted=untrusted,
        remembered=remembered,
        origin=origin,
        twin_in_background=twin,
        writes=writes,
        key=uses,
        budgets=await budgets_of(call, session) if call.tool.options.budget else (),
        frees=tuple(sorted(undone | superseded_by(uses) if uses else undone)),
        undoes_something=bool(undone),
        recovered=recovered,
        mended=await write_to_mend(call, session) if state.site and writes.identical else None,
        is_twin_running=await _is_twin_running(call, writes, uses, session),
        can_ask=session.caller.can_ask,
        marks_in_history=_marks_in_history(call, twins, session),
        earlier_words=await _earlier_words(call, twins, last_answer, session),
        is_repeat_harmless=bool((judge := session.caller.repeats_harmlessly) and judge(call.tool)),
        last_answer=last_answer,
    )


async def _twins_through_adapters(
    call: ValidatedCall, writes: EarlierWrites, session: RunSession
) -> list[Placement]:
    earlier, options = writes.identical, call.tool.options
    if not (earlier and earlier.details.placement.mark) or options.repeatable or options.idempotent:
        return []
    return await session.journal.lookups.placements_of(earlier.identity)


def _marks_in_history(
    call: ValidatedCall, twins: list[Placement], session: RunSession
) -> Collection[str]:
    """Return none if these words have led to this write from this very history before."""
    here = placement_of(call.state) if twins else None
    is_again = here and any((each.words, each.mark) == (here.words, here.mark) for each in twins)
    return () if is_again else session.caller.marks_in_history


async def _earlier_words(
    call: ValidatedCall, twins: list[Placement], answer: LastAnswer, session: RunSession
) -> Collection[str]:
    """Return the digests of messages that a queue may be delivering again.

    They led to an identical write, or were sent before the user had been told of the latest one.
    """
    if not twins:
        return ()
    journal, own = session.journal, call.state.run.root
    words = {each.words for each in twins}
    for run_id in await journal.lookups.runs_begun_with(own.submitted.prompt, answer.position):
        if run_id != own.id and (run := await journal.find_run(run_id)):
            words.add(digest(run.submitted.prompt))
    return words


async def _last_answer(writes: EarlierWrites, session: RunSession) -> LastAnswer:
    earlier = writes.identical or writes.edited
    if earlier is None or not earlier.details.placement.mark:
        return LastAnswer()
    lookups, run = session.journal.lookups, earlier.details.placement.request
    if earlier.is_late:  # it was told in whichever run came next, and only that one can pass it on
        run = await lookups.run_at(earlier.told_at or 0)
    return await lookups.last_answer(run)


def _twin_in_background(call: ValidatedCall, session: RunSession) -> str | None:
    state = call.state
    if call.tool.options.repeatable or state.is_direct:
        return None
    for other in session.journal.state.background.values():
        if (
            other.tool == state.tool
            and other.position < state.position
            and other.status != "denied"
        ):
            asked = other.question
            if (other.checked and other.checked.arguments == call.checked.arguments) or (
                asked
                and {call.arguments.fingerprint(), call.original or None}
                & {asked.original, asked.fingerprint}
            ):
                return other.id
    return None


def _remembered(call: ValidatedCall, session: RunSession) -> list[ReasonKind]:
    guards, server, target = session.journal.state.guards, call.tool.server, call.tool.target
    return [kind for kind in REMEMBERABLE if guards.remembers(kind, call.state, server, target)]


async def _is_twin_running(
    call: ValidatedCall, writes: EarlierWrites, uses: KeyUses | None, session: RunSession
) -> bool:
    attempts = [(use.worker, use.call, use.timeout) for use in (uses.same if uses else ())]
    if not call.tool.options.repeatable:
        twins = [write for write in writes.in_doubt if write.identity == call.identity]
        attempts += [(write.worker, write.call, write.details.timeout) for write in twins]
    for attempt in attempts:
        if await session.store.worker.attempt_status(*attempt) != "over":
            return True
    return False
