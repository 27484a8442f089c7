"""Pausing a LangGraph step for a call, and reading what the step is resumed with."""

from contextlib import suppress
from typing import NamedTuple, NoReturn

from langgraph.errors import GraphInterrupt
from langgraph.types import interrupt

from toolbound.adapters.answers import Answer, log
from toolbound.adapters.results import Completion, complete
from toolbound.adapters.turn import Progress, Turn
from toolbound.core.errors import Code, ConfigurationError, ToolError


class Resumes(NamedTuple):
    """All that a step has been resumed with so far. Each names its question or its call."""

    answers: list[Answer]
    results: list[tuple[str, Completion]]


def read_resumes() -> Resumes:
    found = Resumes([], [])
    with suppress(GraphInterrupt):  # there are no more
        while True:
            match interrupt(None):
                case {"id": str(call), "result": result, **rest} if not rest.get("error"):
                    found.results.append((call, Completion(result)))
                case {"id": str(call), "error": str(message), **rest} if rest.get("result") is None:
                    error = ToolError(str(rest.get("code") or Code.TOOL_FAILED), message)
                    found.results.append((call, Completion(error=error)))
                case {"id": str(question), "approved": bool(approved), **rest} if isinstance(
                    edit := rest.get("arguments"), dict | None
                ):
                    reason = str(rest.get("reason") or "")
                    found.answers.append(Answer(approved, question, reason, edit))
                case {"id": named, **rest} if named is None or not rest:
                    pass  # it only asks for another look
                case _:
                    log.warning(
                        'Resume with {"id": the id in the interrupt}, and in it "approved" (a '
                        'bool), "result" or "error" (a string)'
                    )
    return found


async def take_results(resumes: Resumes, turn: Turn, index: int) -> str:
    """Complete a deferred call with the first of its results that fits, or say why none does.

    LangGraph keeps a step's resumes for good, so raising for a bad one would wedge the step.
    """
    refusal = ""
    if resumes.results and (call := await turn.find_deferred(index)):
        for call_id, given in resumes.results:
            try:
                if call_id != call.id:
                    raise ConfigurationError("it was given under the id of another call")
                await complete(given, call, turn.session)
            except ConfigurationError as error:
                refusal = (await turn.session.journal.redactor()).text(str(error))
    return refusal


async def pause(turn: Turn, progress: Progress, resumes: Resumes, refusal: str) -> NoReturn:
    # LangGraph lists a step's interrupt until another one takes its place.
    was_shown = resumes.answers or progress.call.question
    if not (progress.asked or progress.deferred or was_shown):
        raise GraphInterrupt(())  # the step runs again on resuming, and has nothing to ask
    shown = await turn.describe(progress)
    if refusal and progress.deferred:
        shown["reason"] += f", and the last one was refused: {refusal}"
    while True:
        interrupt(shown)  # it returns only what an earlier interrupt was answered with
