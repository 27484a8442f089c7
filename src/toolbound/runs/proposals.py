"""From calls as a model wrote them to the facts that record them."""

from collections.abc import Sequence

from msgspec.structs import replace

from toolbound.calls.results import finished, success
from toolbound.calls.session import RunSession
from toolbound.calls.validate import unvalidated
from toolbound.core.errors import CallError, Code
from toolbound.core.fact_parts import Proposal, Secret
from toolbound.core.facts import CallDelivered, CallProposed
from toolbound.core.ids import new_id
from toolbound.core.messages import HostedCall, ToolCall
from toolbound.core.redaction import as_secrets, texts_in
from toolbound.core.values import clean
from toolbound.runs.registry import ToolRegistry
from toolbound.schema.walk import field_names
from toolbound.store.journal import Journal
from toolbound.tools.tool import AnyTool
from toolbound.tools.validation import MAX_ARGUMENT_CHARACTERS

LONGEST_NAME = 1000
HOSTED_RESULT_CHARACTERS = 25_000

TOO_LONG = CallError(
    Code.INVALID_ARGUMENTS, f"the arguments are longer than {MAX_ARGUMENT_CHARACTERS} characters"
)


def is_too_long(call: ToolCall) -> bool:
    return len(call.arguments) > MAX_ARGUMENT_CHARACTERS


def proposal_of(call: ToolCall, tools: ToolRegistry, call_id: str | None = None) -> Proposal:
    """Return the call that the model means, under our own id, with the secrets that it holds."""
    call_id = call_id or new_id("call")
    name, arguments = tools.declared_name(call.name[:LONGEST_NAME]), None
    if is_too_long(call):
        return Proposal(call_id, name, "{}", refusal=TOO_LONG)
    if name == tools.caller.name and (inner := tools.caller.unwrap(call.arguments)):
        name, arguments = tools.declared_name(inner[0]), inner[1]
    tool = tools.by_name.get(name)
    secrets, hidden = (
        _secrets(tool, arguments or call.arguments)
        if not tool or tool.contract.secret
        else ((), ())
    )
    if tool and tool is tools.program_runner and tools.has_secrets():
        texts = tools.program_runner.secret_texts(arguments or call.arguments)
        secrets = as_secrets(texts, lambda _: False)
    knows_id = tool is not None and tool.effect == "read" and tool.knows_call_id
    renamed = None if name == call.name else name
    return Proposal(call_id, renamed, arguments, secrets, knows_id=knows_id, secret=hidden)


def _secrets(tool: AnyTool | None, text: str) -> tuple[tuple[Secret, ...], tuple[str, ...]]:
    """Return a call's secrets, and the arguments that may hold one: with no tool, all."""
    if tool is None:
        return (), tuple(unvalidated(text, []).arguments)
    read, fields = unvalidated(text, [tool]), field_names(tool.schema)
    values = [read.arguments[name] for name in read.secret]
    return as_secrets(texts_in(values, fields.__contains__), lambda _: False), read.secret


async def with_users_secrets(proposal: Proposal, journal: Journal) -> Proposal:
    """Mark the secrets that the user typed, which are masked even for an approver."""
    words = (await journal.ledger()).users_words()
    secrets = [Secret(s.text, any(s.text in text for text in words)) for s in proposal.secrets]
    return replace(proposal, secrets=tuple(secrets))


async def record_hosted_calls(
    session: RunSession, calls: Sequence[HostedCall], receipt: str = ""
) -> None:
    """Record what a provider's own tools did. All that they brought in is untrusted.

    This comes before the turn's other calls are recorded, so that it counts for those too.
    """
    journal = session.journal
    proposed = [
        CallProposed(
            run=session.run.id,
            call=new_id("call"),
            tool=clean(call.name[:LONGEST_NAME]),
            arguments=clean(call.arguments),
            is_hosted=True,
        )
        for call in calls
    ]
    if not await journal.commit(lambda: proposed, session.lease):
        return
    results = []
    for fact, call in zip(proposed, calls, strict=True):
        limit, reader = HOSTED_RESULT_CHARACTERS, session.tools.reader
        outcome = success(call.result or None, "untrusted", limit, reader, fact.call)
        checked = unvalidated(fact.arguments, [])
        results.append(finished(journal.state.calls[fact.call], outcome, checked, attempts=1))
    # The receipt goes with the results, so that a crash between the two loses no taint.
    delivered = [CallDelivered(run=session.run.id, call=proposed[0].call, receipt=receipt)]
    await journal.append([*results, *(delivered if receipt else ())], session.lease)
