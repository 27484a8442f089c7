"""The journal as an audit trail, and good runs as examples for fine-tuning."""

import re
from collections.abc import AsyncIterator, Iterator
from datetime import UTC, datetime
from typing import Any, TypedDict, Unpack

import msgspec

from toolbound.core import facts
from toolbound.core.call import CallState, words_of
from toolbound.core.errors import refuse_unknown
from toolbound.core.messages import JsonObject
from toolbound.core.redaction import Redactor
from toolbound.core.results import to_json
from toolbound.core.views import budget_view
from toolbound.lock import fingerprint
from toolbound.models.base import Toolset
from toolbound.models.exchange import tool_definitions
from toolbound.models.offer import wire_name
from toolbound.runs.content import proposed_arguments, shown_result
from toolbound.store.attachments import attachments_of
from toolbound.store.figures import roots_by_conversation
from toolbound.store.filters import Moment, timestamp
from toolbound.store.recorded import Recorded, read_conversation
from toolbound.store.source import Source, store_of
from toolbound.store.store import Store

# Digests of arguments would let a short secret be found by trying.
_INTERNAL = {"type", "run", "call", "at", "fingerprint", "key", "key_claim", "receipt", "toolset"}
_INTERNAL |= {"checked", "outcome", "arguments", "turn", "calls", "user", "instructions", "lapsed"}
_INTERNAL |= {"key_entries", "original", "request", "mark", "secrets", "reasons", "remaining"}
_INTERNAL |= {"refusal", "late_notice", "text", "rules", "notice", "told", "is_text", "media"}
_INTERNAL |= {"whole", "budgets", "charges", "progress", "parts", "history", "settings", "given"}
_DECISION = ("approved", "by", "reason", "remember", "changed_to")
_TIMES = {"expires", "wake_at"}


class Selection(TypedDict, total=False):
    since: Moment  # these two apply to when a run began
    until: Moment
    tenant: str | None
    user_id: str | None
    agent: str | None
    run_id: str | None


async def _conversations(store: Store, selection: Selection) -> AsyncIterator[tuple[int, set[str]]]:
    """Yield the id of each conversation with runs that were asked for, and those runs."""
    refuse_unknown(selection, Selection)
    run_id = selection.get("run_id")
    chosen = await roots_by_conversation(
        store.database,
        since=timestamp(selection.get("since")),
        until=timestamp(selection.get("until")),
        tenant=selection.get("tenant"),
        user_id=selection.get("user_id"),
        agent=selection.get("agent"),
        root=run_id and (await store.run_row(run_id)).root,
    )
    for conversation, runs in chosen.items():
        yield conversation, runs


class _Toolsets:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._known: dict[str, Toolset] = {}

    async def named(self, digest: str) -> Toolset:
        if digest not in self._known:
            if len(self._known) > 256:
                self._known.clear()
            self._known[digest] = Toolset(await self._store.load_toolset(digest))
        return self._known[digest]

    async def of(self, run_id: str) -> Toolset:
        return await self.named(await self._store.toolset_of(run_id))


async def audit_trail(
    store: Source = None, **selection: Unpack[Selection]
) -> AsyncIterator[JsonObject]:
    """Yield each fact of the chosen runs: by conversation, then by run, then in order."""
    opened = store_of(store)
    toolsets = _Toolsets(opened)
    async for conversation, chosen in _conversations(opened, selection):
        async for recorded in read_conversation(opened, conversation):
            redactor = recorded.state.redactor
            for fact in recorded.facts if recorded.run.id in chosen else ():
                event = _event(fact, recorded, redactor)
                if isinstance(fact, facts.ToolsDeclared):
                    event["tools"] = _fingerprints(await toolsets.named(fact.toolset))
                yield event


def _fingerprints(toolset: Toolset) -> JsonObject:
    if _fingerprints not in toolset.cache:
        toolset.cache[_fingerprints] = {
            spec.name: {
                "version": spec.version,
                "description": fingerprint(spec.description),
                "schema": fingerprint(spec.as_locked().parameters),
            }
            for spec in toolset.specs
            if not spec.builtin
        }
    return dict(toolset.cache[_fingerprints])


def _time(at: float) -> str:
    return datetime.fromtimestamp(at, UTC).isoformat(timespec="microseconds")


def _event(fact: facts.Fact, recorded: Recorded, redactor: Redactor) -> JsonObject:
    user = recorded.run.submitted.user
    event: JsonObject = {
        "at": _time(fact.at),
        "event": re.sub("(?<=.)(?=[A-Z])", "_", type(fact).__name__).lower(),
        "tenant": user.tenant,
        "user": user.id,
        "conversation": recorded.state.name,
        "root": recorded.run.id,
        "run": fact.run,
    }
    for name in fact.__struct_fields__:
        if name not in _INTERNAL:
            value = msgspec.json.decode(msgspec.json.encode(getattr(fact, name)))
            is_text = isinstance(value, str | dict) and name != "totals"
            event[name] = (
                _time(value) if name in _TIMES else redactor.value(value) if is_text else value
            )
    if charges := getattr(fact, "charges", ()):
        event["charges"] = [{"name": each.name, "amount": each.amount} for each in charges]
    if isinstance(fact, facts.CallBase | facts.CallProposed):
        event |= _of_call(fact, recorded.state.calls[fact.call], redactor)
    elif isinstance(fact, facts.RunSubmitted):
        event |= {
            "scopes": sorted(fact.user.scopes),
            "instructions": fingerprint(fact.instructions),
            "attachments": [
                {"digest": each.digest, "mime_type": each.mime_type, "size": each.size}
                for each in attachments_of(fact)
            ],
            "imported_messages": len(fact.history),
        }
    elif isinstance(fact, facts.CallsMade):
        made = [recorded.state.calls[site.proposal.id] for site in fact.calls]
        event["calls"] = [_proposal(call, redactor) for call in made]
    elif isinstance(fact, facts.TurnTaken):
        turn, calls = fact.turn, [recorded.state.calls[proposal.id] for proposal in fact.calls]
        event |= {"model": turn.model, "stop": turn.stop, "text": redactor.value(turn.text)}
        event["usage"] = msgspec.structs.asdict(turn.usage)
        event["calls"] = [_proposal(call, redactor) for call in calls]
    if isinstance(fact, facts.CallDecided) and fact.lapsed:
        event = {name: value for name, value in event.items() if name not in _DECISION}
        event["event"] = "question_lapsed"
    return event


def _proposal(call: CallState, redactor: Redactor) -> JsonObject:
    arguments = proposed_arguments(call, redactor)
    return {"call": call.id, "tool": redactor.value(call.tool), "arguments": arguments}


def _of_call(fact: facts.Fact, call: CallState, redactor: Redactor) -> JsonObject:
    told, checked = _proposal(call, redactor), getattr(fact, "checked", None) or call.checked
    if checked and not isinstance(fact, facts.CallProposed):
        told |= {"arguments": redactor.arguments(checked), "version": checked.version}
        told["repairs"] = redactor.value(list(checked.repairs))
    if isinstance(fact, facts.CallDecided):
        told["arguments"] = proposed_arguments(call, redactor)
        told["changed_to"] = fact.arguments and redactor.arguments(checked, fact.arguments)
    if isinstance(fact, facts.CallHeld):
        told["reason"] = redactor.text(words_of(fact, call.tool))
    if isinstance(fact, facts.CallHeld) and fact.budgets:
        told["budgets"] = msgspec.to_builtins([budget_view(each) for each in fact.budgets])
    if isinstance(fact, facts.CallResult):
        outcome = fact.outcome
        told |= {
            "status": redactor.text(str(outcome.error.code)) if outcome.error else "ok",
            "applied": outcome.applied,
            "trust": outcome.trust,
            "result": shown_result(outcome, checked, redactor),
        }
    return told


async def training_examples(
    store: Source = None, *, with_errors: bool = False, **selection: Unpack[Selection]
) -> AsyncIterator[JsonObject]:
    """Yield an example in OpenAI's chat format for each conversation, up to its last good run.

    The turns of its other runs stay as context, with a weight of 0.
    """
    opened = store_of(store)
    toolsets = _Toolsets(opened)
    async for conversation, chosen in _conversations(opened, selection):
        messages: list[JsonObject] = []
        last: tuple[int, str, str] | None = None
        async for recorded in read_conversation(opened, conversation):
            redactor = recorded.state.redactor
            run = recorded.run
            # A follow-up answers a notice, which an example has no message for.
            if run.submitted.kind != "agent" or run.status == "queued" or run.submitted.follows:
                continue
            # Without what its model had seen, or under other instructions, it would teach guessing.
            if run.submitted.parts or run.submitted.history or run.history.holder:
                break
            is_good = run.id in chosen and _is_good(recorded, with_errors)
            messages += _messages(recorded, redactor, is_good)
            if is_good:
                last = len(messages), run.id, redactor.value(run.submitted.instructions)
        if last:
            end, run_id, instructions = last
            system = [{"role": "system", "content": instructions}] if instructions else []
            tools = tool_definitions("openai-chat", await toolsets.of(run_id), strict=False)
            yield {"messages": [*system, *messages[:end]], **({"tools": tools} if tools else {})}


def _is_good(recorded: Recorded, with_errors: bool) -> bool:
    run = recorded.run
    if run.status != "done" or run.submitted.dry_run or not run.text:
        return False
    return with_errors or not (
        any(map(_went_wrong, run.calls.values()))
        or any(isinstance(fact, facts.ModelCorrected) for fact in recorded.facts)
    )


def _went_wrong(call: CallState) -> bool:
    """Tell whether a call ended in an error, or a person had to correct its arguments."""
    is_edited = call.decision and call.decision.arguments is not None
    return bool(is_edited or (call.finished and call.finished.outcome.error))


def _messages(recorded: Recorded, redactor: Redactor, is_good: bool) -> Iterator[JsonObject]:
    run = recorded.run
    yield {"role": "user", "content": redactor.value(run.submitted.prompt)}
    for fact in (fact for fact in recorded.facts if fact.run == run.id):
        if isinstance(fact, facts.ModelCorrected):
            yield {"role": "user", "content": redactor.value(fact.message)}
        if not isinstance(fact, facts.TurnTaken):
            continue
        calls = [run.calls[proposal.id] for proposal in fact.calls]
        turn: dict[str, Any] = {"role": "assistant", "content": redactor.value(fact.turn.text)}
        if calls:
            turn["content"] = turn["content"] or None
            turn["tool_calls"] = [
                {
                    "id": call.id,
                    "type": "function",
                    "function": _function(call, wire.name, redactor),
                }
                for call, wire in zip(calls, fact.turn.calls, strict=True)
            ]
        # A turn that went wrong shows what to recover from, and is not itself to be learnt.
        if not is_good or fact.turn.stop != "end" or any(map(_went_wrong, calls)):
            turn["weight"] = 0
        yield turn
        for call in calls:
            # Of a background call, the model had heard only that it was under way.
            if (
                told := call.detached.told
                if call.detached
                else call.finished and call.finished.outcome
            ):
                content = shown_result(told, call.checked, redactor)
                yield {"role": "tool", "tool_call_id": call.id, "content": content}


def _function(call: CallState, proposed: str, redactor: Redactor) -> JsonObject:
    arguments: Any = proposed_arguments(call, redactor)
    name, tool = wire_name(redactor.text(proposed)), redactor.text(call.tool)
    if name != wire_name(tool):  # a tool that a search found, called through the built-in one
        arguments = {"name": tool, "arguments": arguments}
    return {
        "name": name,
        "arguments": arguments if isinstance(arguments, str) else to_json(arguments),
    }
