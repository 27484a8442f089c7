"""What was said in a run, fit to leave the store: each secret is masked, wherever it stands."""

from collections.abc import Iterable
from typing import Any

from toolbound.core.call import CallState
from toolbound.core.errors import Code
from toolbound.core.fact_parts import Checked, Outcome
from toolbound.core.facts import CallFinished, CallHeld, TurnTaken
from toolbound.core.history import result_for_model
from toolbound.core.messages import JsonObject, UserMessage
from toolbound.core.redaction import MASK, Redactor
from toolbound.core.results import error_content, to_json
from toolbound.core.run import RunState
from toolbound.models.base import Toolset

NO_SUCH_TOOL = "(no such tool)"  # stands for all the names that models made up


def all_calls(run: RunState) -> Iterable[CallState]:
    """A run's calls, each followed by those of its child run, without a provider's own."""
    for call in run.calls.values():
        if not call.is_hosted:
            yield call
        if call.child:
            yield from all_calls(call.child)


def proposed_arguments(call: CallState, redactor: Redactor) -> JsonObject | str:
    """As the model gave them. What was not a JSON object may hide a secret, and is left out."""
    checked = call.question.checked if call.question else call.checked
    error = call.finished and call.finished.outcome.error
    if error and checked and not checked.arguments and call.raw_arguments.strip() not in ("", "{}"):
        if error.code == Code.CUT_OFF:
            return "{"
        if error.code == Code.INVALID_ARGUMENTS:
            return "(not a JSON object)"
    return redactor.arguments(checked)


def shown_result(outcome: Outcome, checked: Checked | None, redactor: Redactor) -> str:
    """What the model read."""
    if outcome.is_secret or (checked and checked.secret_result):
        # Beside a DUPLICATE stands the first result, which may be from another conversation.
        return str(redactor.value(error_content(outcome.error))) if outcome.error else MASK
    return str(redactor.value(result_for_model(outcome).content))


def call_content(fact: CallFinished | CallHeld, redactor: Redactor) -> dict[str, Any]:
    """A call's content, as the attributes of its span."""
    checked = fact.checked
    content = {"gen_ai.tool.call.arguments": to_json(redactor.arguments(checked))}
    if isinstance(fact, CallFinished):
        content["gen_ai.tool.call.result"] = shown_result(fact.outcome, checked, redactor)
    return content


def turn_content(
    run: RunState, taken: TurnTaken, position: int, tools: Toolset, redactor: Redactor
) -> dict[str, Any]:
    """A turn's content, as the attributes of its span. The input is what was new to the model."""

    def words(text: str) -> list[JsonObject]:
        return [{"type": "text", "content": redactor.value(text)}] if text else []

    calls = [run.calls[proposal.id] for proposal in taken.calls]
    proposed = [
        {
            "type": "tool_call",
            "id": call.id,
            "name": redactor.value(call.tool),
            "arguments": proposed_arguments(call, redactor),
        }
        for call in calls
    ]
    latest = run.history.messages[position - 1]
    if isinstance(latest, UserMessage):
        told = {"role": "user", "parts": words(latest.text)}
    else:
        told = {"role": "tool", "parts": _results_before(run, taken, redactor)}
    answer = {"role": "assistant", "parts": [*words(taken.turn.text), *proposed]}
    content: dict[str, Any] = {"gen_ai.input.messages": [told], "gen_ai.output.messages": [answer]}
    if not taken.step:
        content["gen_ai.system_instructions"] = words(run.instructions)
        content["gen_ai.tool.definitions"] = [
            {"type": "function", "name": s.name, "description": s.description} for s in tools.specs
        ]
    return {name: to_json(value) for name, value in content.items()}


def _results_before(run: RunState, taken: TurnTaken, redactor: Redactor) -> list[JsonObject]:
    """The results of the turn before this one. A call bears the time of its turn."""
    earlier = [call for call in run.calls.values() if call.at < taken.at and not call.is_hosted]
    return [
        {
            "type": "tool_call_response",
            "id": call.id,
            "response": shown_result(call.finished.outcome, call.checked, redactor),
        }
        for call in earlier
        if call.finished and call.at == earlier[-1].at
    ]
