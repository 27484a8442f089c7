"""`complete`: taking in the result of a call whose work went on elsewhere. It counts once."""

import asyncio
import time
from typing import Any

import msgspec

from toolbound.calls.decisions import demand_attempt_over, demand_right, find_call
from toolbound.calls.deferral import end_if_due, take_completion
from toolbound.calls.session import RunSession
from toolbound.core.call import CallState
from toolbound.core.errors import (
    AlreadyDecided,
    CallError,
    Code,
    ConfigurationError,
    Conflict,
    NotAllowed,
    NotFound,
    ToolError,
)
from toolbound.core.facts import CallCompleted, Fact
from toolbound.core.ids import age_of
from toolbound.core.principal import APPLICATION, Principal
from toolbound.core.values import clean
from toolbound.store.journal import Journal, pauses
from toolbound.store.store import Store
from toolbound.tools.encoding import encode_result
from toolbound.tools.validation import Validator

LONGEST_ERROR = 100_000
# A read may start while its turn still streams, and is recorded only when that turn ends.
LONGEST_TURN = 120.0
WAIT_FOR_TURN = 20.0


async def find_completable(
    store: Store, call_id: str, by: Principal | None, user: Principal | None
) -> tuple[Journal, CallState]:
    """Find a call, and check that this person may complete it. Raises if not."""
    deadline = time.monotonic() + WAIT_FOR_TURN
    for pause in pauses():
        try:
            await store.run_of_call(call_id)
            break
        except NotFound:
            is_new = age_of(call_id) < LONGEST_TURN and time.monotonic() < deadline
            if not (is_new and await store.has_running_runs()):
                break
            await asyncio.sleep(pause)
    journal, call = await find_call(store, call_id, by, user)
    if user and not user.is_same_user(call.run.submitted.user):
        raise NotFound(f"there is no call {call_id}")
    for person in filter(None, (user, by)):
        if not person.is_same_user(call.run.submitted.user):
            demand_right(call, person)
        elif not (call.deferral and call.deferral.is_external):
            raise NotAllowed(
                f"{person.id} may not complete call {call.id}: a user completes only their own "
                "calls of external tools"
            )
    return journal, call


async def complete(
    store: Store,
    journal: Journal,
    call: CallState,
    result: Any,
    error: ToolError | None,
    by: Principal | None,
    session: RunSession | None,
) -> None:
    """Record a call's result, and end the call with it unless its body has yet to hand over."""
    await end_if_due(store, journal, call, session)
    _demand_open(call)
    if error and call.finished:
        await demand_attempt_over(store, call)
    fact = _failure(call, error, by) if error else _success(call, result, by, session)

    def propose() -> list[Fact]:
        _demand_open(call)
        return [fact]

    await journal.commit(propose, durable=True)
    if call.status == "started" and call.started:
        status = await store.worker.attempt_status(call.worker, call.id, call.started.timeout)
        if status == "reporting" or (error and status != "over"):
            return  # its own worker will find the result
    if call.status not in ("proposed", "finished") and (call.started or call.deferral):
        await take_completion(store, journal, call, session)


def _demand_open(call: CallState) -> None:
    if call.can_be_completed:
        return
    if not (call.finished or call.completion):
        raise Conflict(f"call {call.id} has not started, so it cannot be completed")
    error = call.finished and call.finished.outcome.error
    if call.completion:
        fate = "was already completed"
    elif error and error.code == Code.TIMEOUT:
        fate = "has timed out"
    else:
        fate = "has ended, and waits for no result"
    raise AlreadyDecided(f"call {call.id} {fate}")


def _failure(call: CallState, error: ToolError, by: Principal | None) -> CallCompleted:
    code, message = clean(error.code[:LONGEST_ERROR]), clean(error.message[:LONGEST_ERROR])
    return CallCompleted(
        run=call.run.id,
        call=call.id,
        by=(by or APPLICATION).id,
        error=CallError(code, message, error.retryable, error.retry_after_ms),
        is_error_trusted=error.trusted,
    )


def _success(
    call: CallState, result: Any, by: Principal | None, session: RunSession | None
) -> CallCompleted:
    try:
        text, is_text, media = encode_result(result)
    except (ValueError, TypeError, RecursionError) as fault:
        raise ConfigurationError(f"this result cannot be recorded: {fault}") from fault
    tool = session.tools.by_name.get(call.tool) if session else None
    schema = call.deferral.rules.schema if call.deferral else tool and tool.contract.result_schema
    value = text if is_text else msgspec.json.decode(text)
    if schema and (faults := Validator(schema).faults_of(value)):
        told = str(faults).replace("(arguments)", "it")
        raise ConfigurationError(f"the result is not what {call.tool} declares: {told}")
    who = (by or APPLICATION).id
    return CallCompleted(
        run=call.run.id, call=call.id, by=who, is_text=is_text, media=media, whole=text
    )
