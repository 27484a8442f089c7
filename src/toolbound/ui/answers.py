"""Recording a client's decisions and results, for those calls that the journal says wait."""

from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import msgspec
from starlette.exceptions import HTTPException

from toolbound.core.errors import AlreadyDecided, Code, ConfigurationError, ToolError
from toolbound.core.messages import JsonObject
from toolbound.core.views import Pending, Run
from toolbound.display.waiting import second_person_scopes
from toolbound.ui.posts import AGAIN, BrowserResult, Post, Verdict
from toolbound.ui.thread import Thread


@dataclass(slots=True)
class Answered:
    runs: dict[str, Run[Any]] = field(default_factory=dict)  # each as it stood before
    run_again: set[str] = field(default_factory=set)  # writes that the user lets this browser run
    refusal: HTTPException | None = None  # of the first answer that could not be taken


async def record_answers(thread: Thread, post: Post) -> Answered:
    answered, agent, user = Answered(), thread.agent, thread.user
    waiting = await agent.pending(user=user, user_id=user.id) if post.verdicts else []
    if post.verdicts or post.results:
        waiting += [c for c in await agent.deferred(user=user, user_id=user.id) if c.is_external]
    for call in waiting:
        result = post.results.get(call.id) if call.is_external else None
        verdict = post.verdicts.get(call.id + AGAIN if call.is_external else call.id)
        if not (result or verdict):
            continue
        run = answered.runs.get(call.run_id) or await thread.find(call.run_id)
        # To send a message, an AG-UI client must dismiss every question, background ones too.
        if run is None or (not result and verdict and verdict.is_dismissed and _is_aside(run)):
            continue
        try:
            if result:
                await _complete(thread, call, result)
            elif verdict and not call.is_external:
                await _decide(thread, call, verdict)
            elif verdict and verdict.approved:
                answered.run_again.add(call.id)
            else:  # nobody can say whether it ran, so it ends as an unknown outcome
                await agent.cancel(run.id, user=user)
        except AlreadyDecided:
            continue
        except ConfigurationError as fault:
            answered.refusal = answered.refusal or HTTPException(422, str(fault))
        except HTTPException as refusal:
            answered.refusal = answered.refusal or refusal
        else:
            answered.runs[run.id] = run
    return answered


def _is_aside(run: Run[Any]) -> bool:
    """Tell whether the calls that wait in a run are all in the background."""
    return run.status != "waiting"


async def _decide(thread: Thread, call: Pending, verdict: Verdict) -> None:
    if second_person_scopes(call):
        raise HTTPException(403, f"Someone else must decide on this call of {call.tool}.")
    if verdict.approved:
        await thread.agent.approve(call.id, user=thread.user, arguments=_edits(call, verdict))
    else:
        await thread.agent.deny(call.id, user=thread.user, reason=verdict.reason)


def _edits(call: Pending, verdict: Verdict) -> JsonObject | None:
    """Return the changed arguments alone, since a masked secret comes back as its mask."""
    edited, shown = verdict.arguments, call.arguments
    if edited is None:
        return None
    # The call would run with a value that the user may have meant to remove.
    if missing := shown.keys() - edited.keys():
        raise HTTPException(422, f"editedArgs must hold every argument, and lacks {min(missing)}.")
    return {name: value for name, value in edited.items() if shown.get(name, ...) != value}


async def _complete(thread: Thread, call: Pending, result: BrowserResult) -> None:
    agent, user = thread.agent, thread.user
    if result.error is not None:
        error = ToolError(Code.TOOL_FAILED, result.error, trusted=False)
        return await agent.complete(call.id, error=error, user=user)
    if result.may_be_json and not call.asks_user:
        # Text that is no JSON, or whose value the tool does not declare, is taken as text.
        with suppress(msgspec.DecodeError, RecursionError, ConfigurationError):
            return await agent.complete(call.id, msgspec.json.decode(result.value), user=user)
    return await agent.complete(call.id, result.value, user=user)
