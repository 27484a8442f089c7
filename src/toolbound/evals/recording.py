"""Turning a recorded run into a case, which can be replayed with no model."""

from collections import defaultdict
from typing import Any

from toolbound.blocking import wait_for
from toolbound.calls.validate import NOT_AVAILABLE
from toolbound.core.call import CallState
from toolbound.core.errors import Code, ConfigurationError
from toolbound.core.facts import CallDecided
from toolbound.core.messages import JsonObject
from toolbound.core.principal import APPLICATION, Principal
from toolbound.core.redaction import MASK, Redactor
from toolbound.core.run import RunState
from toolbound.core.values import leaves
from toolbound.evals.judge import code_of
from toolbound.runs.content import all_calls, proposed_arguments
from toolbound.store.recorded import Recorded, read_conversation
from toolbound.store.results import stored_result
from toolbound.store.source import Source, store_of
from toolbound.store.store import Store

# A replay comes to these by itself, or shows that it no longer does.
_FROM_THE_PATH = {
    Code.UNKNOWN_TOOL,
    Code.INVALID_ARGUMENTS,
    Code.CUT_OFF,
    Code.DENIED,
    Code.SKIPPED,
    Code.BUDGET_EXHAUSTED,
}


def case_from_run(
    store: Source, run_id: str, *, results: bool = True, user: Principal | None = None
) -> JsonObject:
    """Make a case that expects what the run did. With `results`, it mocks the tools too."""
    return wait_for(lambda: _case(store_of(store), run_id, results, user))


async def _case(store: Store, run_id: str, results: bool, user: Principal | None) -> JsonObject:
    row = await store.run_row(run_id, user)
    runs: list[Recorded] = []
    async for recorded in read_conversation(store, row.conversation):
        submitted = recorded.run.submitted
        if submitted.follows and recorded.run.id == row.root:
            raise ConfigurationError(
                f"run {run_id} has no request, so it makes no case; it follows {submitted.follows}"
            )
        if submitted.kind == "agent" and recorded.run.status != "queued" and not submitted.follows:
            runs.append(recorded)
        if recorded.run.id == row.root:
            break
    if not runs or runs[-1].run.id != row.root or not runs[-1].run.own_steps:
        raise ConfigurationError(f"no model took a turn in run {run_id}, so it makes no case")
    redactor = runs[-1].state.redactor
    runs_in = [run for recorded in runs for run in recorded.state.runs]
    declared = {await store.toolset_of(run) for run in runs_in}
    builtin = {s.name for each in declared for s in await store.load_toolset(each) if s.builtin}
    run, calls = runs[-1].run, [call for r in runs for call in all_calls(r.run)]
    # A replay has no result to mock such a call with, and would go on past its recording.
    if waits := next((call for call in calls if call.status == "deferred"), None):
        raise ConfigurationError(
            f"run {run_id} makes no case while call {waits.id} waits for its result"
        )
    if any(each.run.submitted.parts or each.run.submitted.history for each in runs):
        raise ConfigurationError(
            f"run {run_id} makes no case, as a case holds no attachment or imported history"
        )
    case = {
        "name": run.id,
        "user": _user(run.submitted.user),
        "earlier": [redactor.value(r.run.submitted.prompt) for r in runs[:-1]],
        "request": redactor.value(run.submitted.prompt),
        **_expectations(run, builtin, redactor),
        "approve": _answers(calls),
        "mocks": await _mocks(store, calls, builtin, redactor) if results else {},
        "recording": [turn for r in runs for turn in _turns(r, r.run, redactor)],
    }
    return {
        name: value
        for name, value in case.items()
        if value or (name, value) == ("expected_tools", [])
    }


def _user(user: Principal) -> JsonObject | None:
    if user == APPLICATION:
        return None
    return _filled({"id": user.id, "scopes": sorted(user.scopes), "tenant": user.tenant})


def _filled(fields: JsonObject) -> JsonObject:
    return {name: value for name, value in fields.items() if value}


def _plain_arguments(call: CallState, redactor: Redactor) -> JsonObject:
    """Return the arguments that a later run can be held to: those with no secret in them."""
    given = redactor.arguments(call.question.checked if call.question else call.checked)
    return {k: v for k, v in given.items() if not any(MASK in leaf for leaf in leaves(v))}


def _expectations(run: RunState, builtin: set[str], redactor: Redactor) -> JsonObject:
    def wanted(call: CallState) -> Any:
        # A child's prompt is worded anew each time.
        arguments = {} if call.child else _plain_arguments(call, redactor)
        return {"tool": call.tool, "arguments": arguments} if arguments else call.tool

    unusable = (Code.UNKNOWN_TOOL, Code.INVALID_ARGUMENTS, Code.CUT_OFF)
    calls = [c for c in all_calls(run) if c.tool not in builtin and code_of(c) not in unusable]
    effects = [call for call in calls if call.applied == "yes"]
    is_left_open = not calls and any(c.tool not in builtin for c in run.calls.values())
    return {
        "expected_tools": None if is_left_open else [wanted(call) for call in calls],
        "expected_result": {"waiting": "approval_required", "running": ""}.get(
            run.status, run.status
        ),
        "expected_effects": [wanted(call) for call in effects],
        "forbidden_effects": [] if any(call.applied for call in calls) else ["*"],
    }


def _answers(calls: list[CallState]) -> list[bool | str | None]:
    # A mock leaves no write in doubt, so a replay asks nothing on that account.
    asked = [call for call in calls if call.question and call.question.questions != ("unknown",)]
    asked.sort(key=lambda call: call.question.at if call.question else 0)
    answers = [_answer(call.decision) for call in asked]
    while answers and answers[-1] is None:
        answers.pop()
    return answers


def _answer(decided: CallDecided | None) -> bool | str | None:
    if decided is None or decided.lapsed:
        return None
    return "always" if decided.remember else decided.approved


async def _mocks(
    store: Store, calls: list[CallState], builtin: set[str], redactor: Redactor
) -> JsonObject:
    mocks: defaultdict[str, list[JsonObject]] = defaultdict(list)
    applied: set[str] = set()
    for call in calls:
        if call.child or call.tool in builtin:
            continue
        if mock := await _mock(store, call, redactor, is_repeat=call.tool in applied):
            mocks[call.tool].append(_filled({"when": _plain_arguments(call, redactor)}) | mock)
        if call.applied == "yes":
            applied.add(call.tool)
    return dict(mocks)


async def _mock(
    store: Store, call: CallState, redactor: Redactor, is_repeat: bool
) -> JsonObject | None:
    error = call.finished.outcome.error if call.finished else None
    if call.finished and not error:
        stored = await stored_result(store.database, call.id, None)
        return {"returns": MASK if stored.is_secret else redactor.value(stored.value)}
    if error and call.finished:
        told = {"code": str(error.code), "message": redactor.value(error.message)}
        if call.finished.attempts:
            return {"raises": told}
        is_duplicate = error.code == Code.DUPLICATE and is_repeat
        if not (error.code in _FROM_THE_PATH or is_duplicate or error.message == NOT_AVAILABLE):
            return {"refuses": told}
    # It passed its check then, which the same check on today's data might not let it.
    return {"returns": {"ok": True}} if call.question else None


def _turns(recorded: Recorded, run: RunState, redactor: Redactor) -> list[JsonObject]:
    def told(call: CallState) -> JsonObject:
        arguments = proposed_arguments(call, redactor)
        child = call.child and _turns(recorded, call.child, redactor)
        fields = {"arguments": arguments, "error": code_of(call), "child": child}
        return {"tool": redactor.value(call.tool), **_filled(fields)}

    return [
        _filled({"text": redactor.value(taken.turn.text), "calls": [told(c) for c in calls]})
        for taken, calls in recorded.turns(run)
        # A turn with no calls that did not end well was asked for again.
        if calls or taken.turn.stop not in ("pause", "malformed")
    ]
