"""The rules: from a call and its evidence to a verdict. Nothing here does any I/O.

Where a repeat cannot be told from a new request, or what was approved from what will run, the
verdict is to ask a person. Running a write twice and dropping a wanted one are both faults.
"""

import math
from typing import Literal

from msgspec import Struct

from toolbound.calls.approvals import Approval, denial
from toolbound.calls.binding import changed_bindings
from toolbound.calls.budgets import in_words, is_over
from toolbound.calls.evidence import Evidence
from toolbound.calls.origin import is_other_target
from toolbound.calls.validated import ValidatedCall
from toolbound.core.call import CallState, reasons_of
from toolbound.core.errors import CallError, Code
from toolbound.core.fact_parts import Origin
from toolbound.core.ids import digest
from toolbound.core.precedents import WINDOW_SECONDS, EarlierWrite, bindings_of, placement_of
from toolbound.core.principal import owner_digest
from toolbound.core.reasons import Reason
from toolbound.core.run import budget_error

SKIPPED = CallError(
    Code.SKIPPED, "This was not run, because an earlier write of the same turn did not take effect."
)
STILL_RUNNING = CallError(
    Code.OUTCOME_UNKNOWN,
    "An earlier attempt of this very call may still be running, so it was not run again.",
)
_KEY_WAS = {"yes": "was already done", "deferred": "is already under way"}


class Allow(Struct, frozen=True, gc=False):
    idempotency_key: str = ""  # of a write
    retry_of: str | None = None  # the idempotent write in doubt whose key that is
    may_be_replayed: bool = False  # another write has come between the two


class Ask(Struct, frozen=True):
    reasons: tuple[Reason, ...]


class Wait(Struct, frozen=True):
    """A person has been asked already, about this call or an identical one."""

    asked: CallState


class UnderWay(Struct, frozen=True):
    """An identical call goes on elsewhere, or in the background."""

    twin: str


class Reject(Struct, frozen=True):
    error: CallError


class Replay(Struct, frozen=True):
    """Answer with an earlier write's result, as a `DUPLICATE` unless `as_own`."""

    earlier: str
    as_own: bool = False
    is_identical: bool = True  # bound values included
    next_time: Literal["asks", "runs"] | None = None  # what to tell the model of a further repeat


class Preview(Struct, frozen=True):
    """The run is a dry run, in which a write only says what it would do."""

    reasons: tuple[Reason, ...]


Verdict = Allow | Ask | Wait | UnderWay | Reject | Replay | Preview


def decide(call: ValidatedCall, evidence: Evidence) -> Verdict:
    state, approval = call.state, evidence.approval
    if approval and (error := denial(approval, evidence.now)):
        return Reject(error)
    if evidence.predecessor == "failed":
        return Reject(SKIPPED)
    if approval and not approval.decision:
        return Wait(approval.call)
    if evidence.twin_in_background:
        return UnderWay(evidence.twin_in_background)
    if not (state.child or state.detached) and (limit := state.run.exhausted_limit(evidence.now)):
        return Reject(budget_error(limit))

    reasons = list(filter(None, (evidence.declared, evidence.untrusted)))
    if call.is_write:
        found = _compare_with_earlier_writes(call, evidence)
        if not isinstance(found, list):
            return found
        over = _compare_with_budgets(call, found, evidence) if evidence.budgets else []
        if isinstance(over, Reject):
            return over
        reasons += [*found, *over]
    if evidence.remembered:
        reasons = [reason for reason in reasons if reason.kind not in evidence.remembered]

    if call.is_write and state.run.submitted.dry_run:
        return Preview(tuple(reasons))
    if (reasons or approval) and not state.started and (ask := _question(reasons, call, evidence)):
        return ask
    if evidence.is_twin_running:  # not even a person's yes starts it again
        return Reject(STILL_RUNNING)
    return _allow_write(call, evidence) if call.is_write else Allow()


def _allow_write(call: ValidatedCall, evidence: Evidence) -> Allow:
    key, earlier = _idempotency_key(call, evidence), evidence.writes.identical
    is_retry = earlier and earlier.status == "unknown" and earlier.details.idempotency_key == key
    if not (earlier and is_retry and call.tool.options.idempotent and not evidence.key):
        return Allow(key)
    is_stale = evidence.writes.written_since or earlier.details.may_be_replayed
    return Allow(key, earlier.call, may_be_replayed=is_stale)


def _compare_with_earlier_writes(
    call: ValidatedCall, evidence: Evidence
) -> Replay | UnderWay | Reject | list[Reason]:
    """Return the answer to a write that was done already, or else the reasons to ask about it."""
    options, earlier = call.tool.options, evidence.writes.identical
    doubts = _unknown_outcomes(call, evidence)
    if earlier and earlier.call == evidence.recovered and earlier.status == "yes":
        # After another write, the service may only have replayed what has been undone since.
        is_stale = options.idempotent and evidence.writes.written_since
        return Replay(earlier.call, as_own=not (is_stale or _has_another_request_id(call, earlier)))
    of_key, mended = _compare_key(call, evidence), evidence.mended
    if mended and (mended.is_certain or of_key == Replay(mended.write.call)):
        return Replay(mended.write.call, as_own=True)
    if not isinstance(of_key, list):
        return of_key
    if mended and options.repeatable:
        return [Reason("written since", mended.write.call), *doubts]
    doubts = list({reason.subject: reason for reason in (*doubts, *of_key)}.values())
    if options.repeatable:
        is_made_again = earlier and _was_made_again(call.state, earlier)
        return [Reason("repeat", earlier.call), *doubts] if earlier and is_made_again else doubts
    # On, off, on: the second "on" is not done by the first.
    is_further = options.idempotent and evidence.writes.written_since
    if earlier and earlier.status == "deferred" and not is_further:
        return UnderWay(earlier.call)
    if _undoes_an_edit(call, evidence):
        assert evidence.writes.edited
        return [Reason("edited", evidence.writes.edited.call), *doubts]
    if not earlier or earlier.status != "yes":
        return doubts
    if options.idempotent:
        # Was it "on, off, on", or a payment that relies on its key?
        is_open = earlier.details.may_be_replayed and not evidence.key
        return [Reason("written since", earlier.call), *doubts] if is_open else doubts
    is_keyed = evidence.key is not None and earlier.details.has_key
    if is_keyed or any(reason.cause == "same write" for reason in doubts):
        return doubts
    repeat = _judge_repeat(call, earlier, evidence)
    if isinstance(repeat, Replay) and _has_other_target(call, earlier, evidence):
        repeat = Reason("other origin", earlier.call)
    is_rewritten_apart = call.proposed is not None and earlier.identity != call.identity
    if isinstance(repeat, Replay) and is_rewritten_apart:
        repeat = Reason("rewritten", earlier.call)
    if isinstance(repeat, Replay):
        is_wanted = _is_approved(Reason("repeat", earlier.call), evidence)
        return [Reason("repeat", earlier.call), *doubts] if is_wanted else repeat
    return [repeat, *doubts] if repeat else doubts


def _was_made_again(state: CallState, earlier: EarlierWrite) -> bool:
    """Tell whether a call is delivered again after its model, told to, has made it anew."""
    proposed = state.proposed
    is_redelivered = proposed is not None and proposed.first_delivery and not proposed.request
    return bool(is_redelivered) and earlier.details.position > state.position


def _undoes_an_edit(call: ValidatedCall, evidence: Evidence) -> bool:
    """Tell whether the model, unasked, comes back with values that an approver took away."""
    edited, latest = evidence.writes.edited, evidence.writes.identical
    if edited is None or call.original or (latest and latest.details.at > edited.details.at):
        return False
    return not (
        _was_answered(edited, call.state, evidence) or _has_another_request_id(call, edited)
    )


def _was_answered(earlier: EarlierWrite, state: CallState, evidence: Evidence) -> bool:
    """Tell whether the user had been answered about a write before this call's message."""
    here, there, told_at = placement_of(state), earlier.details.placement, earlier.told_at
    if not (told_at and here.is_placed and told_at <= state.run.root.answered_until):
        return False
    if not (here.mark and there.mark):
        return True
    # A framework's run may have failed or paused, or been under way when the message came.
    answer = evidence.last_answer
    return told_at < answer.position and answer.at <= state.run.root.submitted.at


def _has_other_target(call: ValidatedCall, earlier: EarlierWrite, evidence: Evidence) -> bool:
    assert evidence.origin
    state, there = call.state, earlier.details
    is_same_run = not state.top.is_direct and placement_of(state).request == there.placement.request
    return is_other_target(evidence.origin, there.origin, is_same_run=is_same_run)


def _is_by_another_agent(earlier: EarlierWrite, evidence: Evidence) -> bool:
    assert evidence.origin
    return is_other_target(evidence.origin, earlier.details.origin, is_same_run=True)


def _judge_repeat(
    call: ValidatedCall, earlier: EarlierWrite, evidence: Evidence
) -> Replay | Reason | None:
    """Judge a write whose identical twin took effect. None lets it run. The first that fits holds.

    A twin that waits or runs has been waited for by now, and an unknown one is a reason to ask.
    """
    state, run = call.state, call.state.run.root
    here, there = placement_of(state), earlier.details.placement
    is_latest = not evidence.writes.written_since
    has_waited = state.position < earlier.known_at  # the twin had not ended when this was proposed
    was_answered = _was_answered(earlier, state, evidence)

    # It differs only in bound values.
    if names := changed_bindings(earlier.details.bindings, call):
        return Reason("bound differs", earlier.call, ", ".join(names))
    # The twin was settled late, and no finished run has told the user.
    is_known_to_code = earlier.told_at and _has_another_request_id(call, earlier)
    if earlier.is_late and not (is_known_to_code or was_answered):
        is_first = not earlier.repeats and earlier.known_at > run.message_at
        return (
            Replay(earlier.call) if has_waited or is_first else Reason("settled late", earlier.call)
        )
    # The application has asked anew.
    if _has_another_request_id(call, earlier):
        return None
    # It is in the same run, or overlaps its twin, and nothing was written since.
    if is_latest and (here.request == there.request or has_waited):
        return Replay(earlier.call)
    # The user has asked anew, unless a queue has only delivered the same message again.
    if was_answered:
        is_same_words = here.words and here.words in evidence.earlier_words
        is_redelivered = is_same_words and there.mark not in evidence.marks_in_history
        return Reason("same words", earlier.call) if is_redelivered else None
    # Its server says that doing it again changes nothing more.
    if evidence.is_repeat_harmless:
        return None
    # It cannot be placed in a run. It is most likely a repeat, and can say so if it is not.
    is_recent = state.at - earlier.details.at < WINDOW_SECONDS
    if not here.is_placed and is_recent and is_latest and not (earlier.repeats or evidence.can_ask):
        return Replay(earlier.call, next_time="runs" if "repeat" in evidence.remembered else "asks")
    return Reason("repeat" if is_latest else "written since", earlier.call)


def _has_another_request_id(call: ValidatedCall, earlier: EarlierWrite) -> bool:
    here, there = placement_of(call.state).request_id, earlier.details.placement.request_id
    return bool(here and there and here != there)


def _unknown_outcomes(call: ValidatedCall, evidence: Evidence) -> list[Reason]:
    """Ask about the tool's unknown outcomes. One that was passed holds up only its own twins."""
    reasons = []
    for write in evidence.writes.in_doubt:
        is_twin = write.identity == call.identity
        if is_twin and (write.status == "unknown" or not call.tool.options.repeatable):
            reasons.append(Reason("same write", write.call))
        elif write.status == "unknown" and not write.is_passed:
            reasons.append(Reason("other write", write.call))
    return reasons


def _compare_key(
    call: ValidatedCall, evidence: Evidence
) -> Replay | UnderWay | Reject | list[Reason]:
    """Let a key be used once for good. Only the same user's identical call gets the result."""
    if evidence.key is None:
        return []
    done = [use for use in evidence.key.same if use.status == "yes"]
    if evidence.undoes_something and done and len(done) == len(evidence.key.same):
        return [Reason("not undone", done[-1].call)]  # the cancellation came before the booking
    for use in sorted(evidence.key.same, key=lambda use: use.status != "yes"):
        is_identical = use.fingerprint == call.arguments.fingerprint()
        is_own = use.owner == owner_digest(call.context.user)
        if use.status == "yes" and is_identical and is_own:
            return Replay(use.call, is_identical=not changed_bindings(use.bindings, call))
        if use.status == "deferred" and is_identical and is_own:
            return UnderWay(use.call)
        if use.status in ("yes", "deferred") or not is_identical:
            was = _KEY_WAS.get(use.status, "may already have been done")
            how = ", with other arguments," if is_own else ""
            message = f"This {was}{how} and can be done only once. This call was not run."
            return Reject(CallError(Code.DUPLICATE, message, retryable=use.status != "yes"))
    return [
        *(Reason("same write", use.call) for use in evidence.key.same),
        *(Reason("similar key", use.call) for use in evidence.key.similar),
    ]


def _compare_with_budgets(
    call: ValidatedCall, doubts: list[Reason], evidence: Evidence
) -> Reject | list[Reason]:
    # Its twin in doubt is counted already. So it waits for that, or is a retry of it.
    is_passed = evidence.approval is not None and evidence.approval.is_given
    has_twin = any(reason.cause == "same write" for reason in doubts)
    if has_twin and not is_passed:
        return []
    twin = evidence.writes.identical if has_twin and _allow_write(call, evidence).retry_of else None
    reasons = []
    for budget, state in zip(call.tool.options.budget, evidence.budgets, strict=True):
        if twin and evidence.now - twin.details.at < (state.charge.seconds or math.inf):
            continue
        if is_over(state) and budget.over == "refuse":
            message = f"Not run: {budget.argument} is over its budget, as only {in_words(state)}."
            return Reject(CallError(Code.BUDGET_EXHAUSTED, message))
        if is_over(state):
            subject = f"{state.charge.name} per {budget.per}"
            reasons.append(Reason("over budget", subject, in_words(state)))
    return reasons


def _question(reasons: list[Reason], call: ValidatedCall, evidence: Evidence) -> Ask | None:
    """Ask, unless a person has said yes to these very reasons and to just what will run."""
    approval = evidence.approval
    if approval is None or not approval.is_given:
        return Ask(tuple(reasons)) if reasons else None
    changes = _changes_since(approval, call, evidence.origin)
    if evidence.refused_edit:
        changes.append(evidence.refused_edit)
    if reasons and approval.question.revision != call.tool.revision:
        changes.append(Reason("tool changed"))
    if not changes and all(_is_approved(reason, evidence) for reason in reasons):
        return None
    before = [reason for reason in reasons_of(approval.question) if reason.kind]
    return Ask((*(reasons or before), *changes))


def _changes_since(approval: Approval, call: ValidatedCall, here: Origin | None) -> list[Reason]:
    asked = approval.question
    if names := changed_bindings(bindings_of(asked.checked), call):
        return [Reason("bound changed", detail=", ".join(names))]
    if not (here and (there := asked.origin)):  # format 1 did not say whose deps a call had
        return []
    if here.target != there.target and call.state.top.is_direct:
        return [Reason("server changed")]
    # An object's fields may differ with each request, so only deps that are one value are compared.
    is_compared = "value" in (here.extent, there.extent)
    has_other_deps = is_compared and there.deps and here.deps != there.deps
    return [Reason("deps changed")] if has_other_deps else []


def _is_approved(reason: Reason, evidence: Evidence) -> bool:
    """Tell whether a person has said yes to this reason, about this very call or budget."""
    approval = evidence.approval
    if approval is None or not approval.is_given:
        return False
    asked = approval.question
    if asked.reasons:
        is_about_one = reason.kind in ("repeat", "unknown", "budget")
        return any(
            given.kind == reason.kind and (given.subject == reason.subject or not is_about_one)
            for given in asked.reasons
        )
    # Format 1 kept reasons only as words, and had fewer rules. What was so then counts as seen.
    if reason.kind == "repeat":
        earlier = evidence.writes.identical
        return earlier is not None and earlier.known_at < approval.call.asked_at
    if reason.kind == "unknown":
        return reason.subject in asked.reason
    return reason.kind == "untrusted" or reason.kind in asked.questions


def _idempotency_key(call: ValidatedCall, evidence: Evidence) -> str:
    """Give one key to all attempts at one intended effect, and another to each further effect.

    A service replays whatever it first answered under a key, be it a refusal or a stale "on".
    """
    options, writes, state = call.tool.options, evidence.writes, call.state
    if evidence.key:
        first = evidence.key.entries[0]
        in_doubt = [use.idempotency_key for use in evidence.key.same if use.status != "yes"]
        return (
            in_doubt[0]
            if in_doubt
            else digest(first.exact, call.arguments.fingerprint(), first.number)
        )
    for write in () if options.repeatable else writes.in_doubt:
        if write.identity == call.identity and not changed_bindings(write.details.bindings, call):
            return write.details.idempotency_key
    earlier = writes.identical
    if options.idempotent and earlier and not (writes.written_since or writes.refused_since):
        here = placement_of(state)
        is_recent = not here.is_placed and state.at - earlier.details.at < WINDOW_SECONDS
        is_same_request = here.request == earlier.details.placement.request or (
            is_recent and state.run.root.message_at < earlier.known_at
        )
        is_new = (
            earlier.details.may_be_replayed
            or _has_another_request_id(call, earlier)
            or changed_bindings(earlier.details.bindings, call)
            or _is_by_another_agent(earlier, evidence)
        )
        if is_same_request and not is_new:
            return earlier.details.idempotency_key
    return digest(state.id)
