"""Recording a Toolbox's calls, and knowing one again when it is delivered a second time."""

from collections.abc import Sequence
from typing import NamedTuple

from toolbound.calls.session import RunSession
from toolbound.calls.validated import RuntimeTool
from toolbound.core.call import CallState
from toolbound.core.errors import CallError, Code
from toolbound.core.fact_parts import Proposal
from toolbound.core.facts import CallDelivered, CallProposed, Fact
from toolbound.core.ids import digest
from toolbound.core.messages import ToolCall
from toolbound.core.values import clean, comparable_json
from toolbound.runs.batch import is_ordered
from toolbound.runs.proposals import proposal_of, with_users_secrets
from toolbound.store.journal import Journal
from toolbound.store.lookups import Delivery
from toolbound.tools.validation import Invalid, parse

# A call that got one of these was not run, and is judged afresh when it is delivered again.
_NOT_FINAL = (Code.APPROVAL_REQUIRED, Code.DEFERRED, Code.RATE_LIMITED)

_MADE_AGAIN = CallError(
    Code.DUPLICATE, "This call was made again, and that one was run in its place."
)
_DONE_AND_PRUNED = CallError(
    Code.DUPLICATE, "This very request was already done, and its result has since been erased."
)
_ANSWERED_AND_PRUNED = CallError(
    Code.DENIED,
    "This very request was answered before, and the answer has since been erased. It was not run.",
)


class IncomingCall(NamedTuple):
    call: ToolCall
    # How it is known again. The first is recorded, and any other is what format 1 would have.
    receipts: tuple[str, ...] = ()
    cut_off: bool = False
    request: str = ""  # a digest of the request id of an application with no model
    mark: str = ""  # how its result can be recognised in a framework's history
    position: int = 0  # of an earlier call of its turn, if the turn's calls come one by one


def canonical(arguments: str) -> str:
    """Return a digest of JSON arguments that ignores their spelling and the order of keys."""
    try:
        return digest(comparable_json(parse(arguments)))
    except (Invalid, ValueError, TypeError, OverflowError, RecursionError):
        return digest(clean(arguments))


async def propose(
    incoming: Sequence[IncomingCall], session: RunSession, is_placed: bool
) -> list[CallState]:
    """Record calls in the session's run, or find them if they have been delivered before."""
    journal = session.journal
    receipts = [receipt for each in incoming for receipt in each.receipts]
    while True:
        position = journal.seq
        known = await journal.lookups.deliveries(receipts) if receipts else {}
        found = [await _place(each, known, session, is_placed) for each in incoming]
        new = [fact for _, fact in found if fact]

        def unless_raced(new: list[Fact] = new, position: int = position) -> list[Fact]:
            seen = journal.state.receipts
            return [] if any(seen.get(receipt, 0) > position for receipt in receipts) else new

        if not new or await journal.commit(unless_raced):
            return [journal.state.calls[call_id] for call_id, _ in found]


async def delivered(incoming: IncomingCall, journal: Journal) -> CallState | None:
    """Return the call that an earlier delivery of this one led to."""
    known = await journal.lookups.deliveries(incoming.receipts)
    delivery = next((known[receipt] for receipt in incoming.receipts if receipt in known), None)
    return await _follow(delivery, journal) if delivery else None


async def _follow(delivery: Delivery, journal: Journal) -> CallState | None:
    """Load a delivered call. If the model's next identical call took its place, load that one."""
    call = await journal.find_call(delivery.call, delivery.root)
    while call and call.question and call.outcome and call.outcome.waits_for:
        if call.outcome.error and call.outcome.error.code == Code.DEFERRED:
            break  # its twin's result is not its own
        if call.proposed and call.proposed.request:
            break  # two requests of an application are two, and each needs its own approval
        call = await journal.find_call(call.outcome.waits_for)
    return call


async def _place(
    incoming: IncomingCall, known: dict[str, Delivery], session: RunSession, is_placed: bool
) -> tuple[str, Fact | None]:
    """Return the id of the call that answers this delivery, and any fact that it still needs."""
    journal, receipt = session.journal, incoming.receipts[0] if incoming.receipts else ""
    delivery = next((known[each] for each in incoming.receipts if each in known), None)
    earlier = await _follow(delivery, journal) if delivery else None
    refusal = None
    if earlier and delivery and earlier.id != delivery.call and _each_call_counts(earlier, session):
        # Its successor's effect is not its own, and must not be reported twice.
        refusal = _MADE_AGAIN if earlier.finished else None
        earlier = await journal.find_call(delivery.call, delivery.root)
    if earlier and _is_final(earlier):
        return earlier.id, None
    proposal = proposal_of(incoming.call, session.tools)
    if proposal.secrets:
        proposal = await with_users_secrets(proposal, journal)
    tool = clean(proposal.tool or incoming.call.name)
    arguments = clean(incoming.call.arguments if proposal.arguments is None else proposal.arguments)
    if paused := await _paused_call(tool, arguments, session):
        again = CallDelivered(run=paused.run.id, call=paused.id, receipt=receipt)
        return paused.id, again if receipt else None
    first = earlier.proposed if earlier else None
    return proposal.id, CallProposed(
        run=earlier.run.id if earlier else session.run.id,
        call=proposal.id,
        tool=tool,
        arguments=arguments,
        receipt=receipt,
        cut_off=bool(incoming.cut_off),
        refusal=refusal or await _refusal(proposal, tool, None if earlier else delivery, session),
        secrets=proposal.secrets,
        is_placed=first.is_placed if first else is_placed,
        request=incoming.request,
        mark=incoming.mark,
        knows_id=proposal.knows_id,
        notifies=session.caller.notifies,
        first_delivery=earlier.position if earlier else incoming.position,
    )


def _each_call_counts(call: CallState, session: RunSession) -> bool:
    tool = session.tools.by_name.get(call.tool)
    return (
        tool is not None
        and tool.options.repeatable
        and (not call.finished or call.applied == "yes")
    )


def _is_final(call: CallState) -> bool:
    """Tell whether a further delivery gets this call's own answer, now or once it has one."""
    error = call.finished and not call.finished.attempts and call.finished.outcome.error
    # A key whose use is in doubt may yet be freed.
    return not error or not (
        error.code in _NOT_FINAL or (error.code == Code.DUPLICATE and error.retryable)
    )


async def _refusal(
    proposal: Proposal, tool: str, pruned: Delivery | None, session: RunSession
) -> CallError | None:
    if pruned is None or not is_ordered(tool, session.tools):
        return proposal.refusal
    write = (await session.journal.lookups.writes([pruned.call])).get(pruned.call)
    return _DONE_AND_PRUNED if write and write.status == "yes" else _ANSWERED_AND_PRUNED


async def _paused_call(tool: str, arguments: str, session: RunSession) -> CallState | None:
    """Find the identical call of an agent that has paused for a person, to go on where it was."""
    journal, found = session.journal, session.tools.by_name.get(tool)
    if not isinstance(found, RuntimeTool) or (found.is_builtin and not found.runs_programs):
        return None
    for root, call_id in await journal.lookups.paused_calls():
        call = await journal.find_call(call_id, root)
        is_ours = call and not call.finished and call.run.scope == session.run.scope
        if (
            call
            and is_ours
            and (call.tool, canonical(call.raw_arguments)) == (tool, canonical(arguments))
        ):
            return call
    return None
