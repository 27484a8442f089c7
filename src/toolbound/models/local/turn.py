"""One turn, from the request to calls or text. It runs in a thread, with the engine to itself."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing

import msgspec
import regex

from toolbound.core.messages import Results, ToolCall, Turn
from toolbound.models.base import Request
from toolbound.models.local import offer, schemas
from toolbound.models.local.engine import Engine, OutOfTokens
from toolbound.models.local.job import Job
from toolbound.models.local.planning import Plan, Planner
from toolbound.models.local.prompt import Prompt
from toolbound.models.local.template import BREAK
from toolbound.models.local.transcript import Notes, latest_notes
from toolbound.models.local.writer import Writer

_WORDS_FIRST = r"start: /\s*[^\s<{\[`](.|\n)*/"
_CALL = regex.compile(r'\s*(<tool_call>|\{"name": "[^"\n]{0,128}", "(arguments|parameters)")')
_FROM_RESULTS = '(Now reply to me from these results, in the language of my request: "{}")'
_CUT = "Left out the end of the answer, in which the model began a call as text."


def take_turn(
    engine: Engine, job: Job, request: Request, limit: int, emit: Callable[[str], None]
) -> Turn:
    if request.choice != "none" and not request.forced and (search := offer.search_call(request)):
        return Turn(calls=(search,))
    tools = offer.shown_tools(request)
    writer = Writer(
        engine, job, Prompt(engine.template, request.instructions, request.history, tools), limit
    )
    plan, text, undone = Plan(), "", latest_notes(request.history).undone
    try:
        if tools and request.choice != "none":
            planner = Planner(writer, tools, request)
            plan = planner.required_call() if request.choice == "required" else planner.plan()
        undone += tuple(plan.undone)
        if undone and not plan.calls and (request.output or request.choice == "required"):
            # A typed answer may have no way to say that something was not done.
            return Turn(stop="refusal", detail=" ".join(undone), reasoning="\n".join(plan.record))
        for piece in () if plan.calls else _answer(writer, request, undone):
            if piece is None:
                plan.record.append(_CUT)
            elif piece := piece if text else piece.lstrip():
                text += piece
                emit(piece)
    except OutOfTokens:
        return Turn(text, stop="length", reasoning="\n".join(plan.record))
    calls = [ToolCall(d.tool.name, json.dumps(d.arguments, ensure_ascii=False)) for d in plan.calls]
    notes = msgspec.json.encode(Notes(tuple(draft.tool.name for draft in plan.lacking), undone))
    return Turn(text, tuple(calls), native=msgspec.Raw(notes), reasoning="\n".join(plan.record))


def _answer(writer: Writer, request: Request, undone: Sequence[str]) -> Iterator[str | None]:
    """Yield the answer's text, and then None if it had to be cut."""
    if request.output is not None:
        demand = f"Reply with JSON that fits this schema: {json.dumps(request.output)}"
        yield from _text(writer, demand, schemas.grammar(request.output))
        return
    aside = ""
    if undone:
        aside = f"({' '.join(undone)} Say that it was not done, and ask for what you need.)"
    elif isinstance(request.history[-1], Results):
        aside = _FROM_RESULTS.format(writer.prompt.request)
    pieces = _until_call(_text(writer, aside, None))
    if (first := next(pieces, "")) is None:  # its first choice is a call, against the plan
        first, pieces = "", _until_call(_text(writer, aside, _WORDS_FIRST))
    yield first
    yield from pieces


def _text(writer: Writer, aside: str, grammar: str | None) -> Iterator[str]:
    prompt = writer.prompt.for_answer(aside)
    with closing(writer.engine.write(writer.job, prompt, writer.limit, grammar)) as pieces:
        yield from (piece.text.replace(BREAK, "") for piece in pieces)


def _until_call(pieces: Iterable[str]) -> Iterator[str | None]:
    """Pass text on, holding back what may be the start of a call, and yield None if it is."""
    held = ""
    for piece in pieces:
        held += piece
        found = _CALL.search(held, partial=True)
        cut = found.start() if found else len(held)
        if cut:
            yield held[:cut]
        if found and not found.partial:
            yield None
            return
        held = held[cut:]
    yield held.rstrip()
