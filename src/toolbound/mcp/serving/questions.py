"""Our own questions to a client's user: their few lines, their form, and the answer."""

from contextlib import suppress
from typing import Any

from toolbound.calls import decisions
from toolbound.calls.decisions import Decision
from toolbound.calls.session import RunSession
from toolbound.core.call import CallState
from toolbound.core.errors import AlreadyDecided, Conflict, NotAllowed
from toolbound.core.messages import JsonObject
from toolbound.core.reasons import REMEMBERABLE, describe
from toolbound.core.results import to_json
from toolbound.core.views import Pending
from toolbound.core.visible import visible

SHOWN_CHARACTERS = 300  # of each argument
QUOTED_CHARACTERS = 160  # of an earlier call, and of what it answered
MAX_SETTLED = 3  # earlier calls in one form

_NOT_KNOWN, _DID_NOT, _DID = "I do not know", "It did not happen", "It happened"
_KNOWN_MARK = "What is known: "


async def question(asked: CallState, pending: Pending, session: RunSession) -> JsonObject:
    """Make the parameters of an elicitation. Accepting it approves the call."""
    assert asked.question
    redactor, lines = await session.journal.redactor(), [f"Allow {pending.tool}?"]
    for name, value in pending.arguments.items():
        shown = _short(to_json(value), SHOWN_CHARACTERS, f": toolbound show {pending.run_id}")
        lines.append(f"{name if name.isidentifier() else to_json(name)}: {shown}")
    lines += [f"Preview: {pending.preview}"] if pending.preview else []
    doubts = await _writes_in_doubt(asked, session)
    named = {each.id for each in doubts.values()}
    reasons = [r for r in asked.question.reasons if r.kind != "unknown" or r.subject not in named]
    if why := redactor.text(describe(reasons, pending.tool)) if doubts else pending.reason:
        lines.append(f"You are asked because {why}.")
    fields: JsonObject = {}
    for number, (name, earlier) in enumerate(doubts.items(), 1):
        title = f"Earlier call {number}" if len(doubts) > 1 else "An earlier call"
        given = _short(to_json(redactor.arguments(earlier.checked)), QUOTED_CHARACTERS)
        error = earlier.outcome and earlier.outcome.error
        lines.append(f"{title} may or may not have taken effect: {given}")
        if said := redactor.text(error.message.partition(_KNOWN_MARK)[2]) if error else "":
            lines.append(f"It answered: {_short(to_json(said), QUOTED_CHARACTERS)}")
        choices = [_NOT_KNOWN, _DID_NOT, _DID]
        fields[name] = {"type": "string", "title": title, "enum": choices, "default": _NOT_KNOWN}
    kinds = set(pending.questions)
    if kinds & REMEMBERABLE and "declared" not in kinds:
        fields["remember"] = _tick("Do not ask this again for this tool")
        if server := asked.question.server:
            title = f"Do not ask this again for any tool of {server.partition('#')[0]}"
            fields["remember_server"] = _tick(visible(title))
    form = {"type": "object", "properties": fields}
    return {"mode": "form", "message": visible("\n".join(lines)), "requestedSchema": form}


def _short(text: str, limit: int, where: str = "") -> str:
    rest = len(text) - limit
    return f"{text[:limit]} [and {rest:,} more characters{where}]" if rest > 0 else text


def _tick(title: str) -> JsonObject:
    return {"type": "boolean", "title": title, "default": False}


async def _writes_in_doubt(asked: CallState, session: RunSession) -> dict[str, CallState]:
    """Return the user's own earlier calls in doubt that a question is about, by their fields."""
    reasons = asked.question.reasons if asked.question else ()
    subjects = [reason.subject for reason in reasons if reason.kind == "unknown"]
    found = {}
    for number, subject in enumerate(subjects[:MAX_SETTLED], 1):
        earlier = await session.journal.find_call(subject)
        if earlier and not decisions.objection(earlier, session.user):
            found["earlier" if number == 1 else f"earlier_{number}"] = earlier
    return found


async def record_answer(
    asked: CallState, question_id: str, answer: Any, session: RunSession
) -> bool:
    """Record the user's answer. Return False if it is none, and the call still waits."""
    if not isinstance(answer, dict) or answer.get("action") not in ("accept", "decline"):
        return False
    store, journal, user = session.store, session.journal, session.user
    form = answer.get("content") or {}
    doubts, decision = await _writes_in_doubt(asked, session), Decision(False, user)
    if answer["action"] == "accept":
        is_for_server = form.get("remember_server") is True
        remember = form.get("remember") is True
        decision = Decision(True, user, remember="server" if is_for_server else remember)
    # First, because a settlement can withdraw the question, and "do not ask again" with it.
    with suppress(AlreadyDecided):
        await decisions.record_decision(store, journal, asked, question_id, decision, None)
    for name, earlier in doubts.items():
        if form.get(name) in (_DID, _DID_NOT):
            outcome = decisions.resolved_outcome(earlier, form[name] == _DID, None, None)
            with suppress(AlreadyDecided, Conflict, NotAllowed):
                await decisions.resolve(store, journal, earlier, outcome, user, "")
    return True
