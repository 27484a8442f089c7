"""What a person can do with a call. The runtime judges who may decide, as it does elsewhere.

An action claims nothing. It is answered with the card, read anew from the journal, and with the
reason if it was refused.
"""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from starlette.background import BackgroundTask
from starlette.responses import Response

from toolbound.calls import decisions
from toolbound.calls.decisions import Decision
from toolbound.console.cards import Card
from toolbound.console.inbox import MOST_TOGETHER
from toolbound.console.rendering import REFUSALS, sentence, status_of
from toolbound.console.visit import Visit
from toolbound.core.errors import AlreadyDecided, ConfigurationError, Conflict, ToolError
from toolbound.core.ids import digest
from toolbound.core.messages import JsonObject
from toolbound.display.edits import json_or_text, typed_result
from toolbound.display.history import changed_names
from toolbound.tools.encoding import encode_arguments
from toolbound.tools.validation import Invalid, Validator, parse

Form = dict[str, str]


@dataclass(frozen=True, slots=True)
class Review:
    """An edit that has passed its checks, for a last look."""

    mark: str  # names what was typed, so that the yes counts for nothing else
    before: JsonObject
    after: JsonObject
    changed: list[str]
    preview: str | None
    is_checked: bool  # by the tool itself, which this process may not have


# An action returns the runs that can go on, or an edit to look at.
Action = Callable[[Visit, Card, Form], Awaitable[list[str] | Review]]


def on_one_card(action: Action) -> Callable[[Visit], Awaitable[Response]]:
    async def handle(visit: Visit) -> Response:
        form, status, refusals = await visit.form(), 200, {}
        card = await visit.desk.card(visit.viewer, form.get("call", ""))
        try:
            outcome = await action(visit, card, form)
        except REFUSALS as error:
            outcome, status, refusals = [], status_of(error), {card.id: sentence(error)}
        response = await visit.page(
            "call",
            status,
            cards=await visit.desk.cards(visit.viewer, [card.id]),
            typed=form,
            refusals=refusals,
            review=outcome if isinstance(outcome, Review) else None,
        )
        if isinstance(outcome, list):
            response.background = BackgroundTask(visit.desk.resume, *outcome)
        return response

    return handle


async def decide_together(visit: Visit) -> Response:
    """Approve or deny each ticked call by itself. One that is refused holds up no other."""
    form = await visit.form()
    ticked = {name[5:]: marks for name, marks in form.items() if name.startswith("tick:")}
    action = {"approve": approve, "deny": deny}.get(form.get("verdict", ""))
    if not action or not 0 < len(ticked) <= MOST_TOGETHER:
        raise ConfigurationError(f"tick from 1 to {MOST_TOGETHER} calls, and approve or deny them")
    cards = await visit.desk.cards(visit.viewer, ticked, editable=False)
    if len({card.call.tool for card in cards}) != 1:
        raise ConfigurationError("only the calls of one tool can be decided together")
    roots, refusals = [], {}
    for card in cards:
        seen, _, heard = ticked.get(card.id, "").partition(" ")
        answer = {"seen": seen, "heard": heard, "reason": form.get("reason", "")}
        try:
            await action(visit, card, answer | {"call": card.call.question_id})
            roots.append(card.root)
        except REFUSALS as error:
            refusals[card.id] = sentence(error)
    response = await visit.page(
        "together",
        cards=await visit.desk.cards(visit.viewer, ticked, editable=False),
        refusals=refusals,
        summary=f"{'Approved' if action is approve else 'Denied'} {len(roots)} of {len(ticked)}.",
    )
    response.background = BackgroundTask(visit.desk.resume, *roots)
    return response


def _demand_as_seen(card: Card, form: Form) -> None:
    if not card.question:
        raise AlreadyDecided("this call no longer waits, so your answer was not recorded")
    if form.get("seen") != card.mark:
        raise AlreadyDecided("the call has changed since this page was shown; look at it again")


async def approve(visit: Visit, card: Card, form: Form) -> list[str] | Review:
    _demand_as_seen(card, form)
    if form.get("heard", "") != card.heard:
        raise Conflict(
            "the user has written since this page was shown; read that, and decide again"
        )
    store, viewer = visit.desk.store, visit.viewer
    journal, call = await decisions.find_call(store, card.id, viewer.person, viewer.user)
    decisions.demand_right(call, viewer.person)
    if "editing" not in form or not card.editor:
        plain = Decision(True, viewer.person, remember="remember" in form)
        await decisions.record_decision(store, journal, call, form["call"], plain, None)
        return [card.root]
    arguments = card.editor.read(form)
    # Secrets are left out of the mark, from which a short one could be guessed.
    mark = digest(card.mark, encode_arguments(card.redactor.arguments(call.checked, arguments)))
    async with visit.desk.session_of(call, journal) as session:
        if not (session and call.tool in session.tools.by_name):
            _check_against_schema(arguments, card.editor.schema)
        if form.get("reviewed") != mark:
            return _review(card, mark, await decisions.try_edit(call, arguments, session))
        edit = Decision(True, viewer.person, remember="remember" in form, arguments=arguments)
        await decisions.record_decision(
            store, journal, call, form["call"], edit, session, replaces=True
        )
    return [card.root]


def _check_against_schema(arguments: JsonObject, schema: JsonObject) -> None:
    try:
        if schema:
            Validator(schema).validate(parse(encode_arguments(arguments)), [])
    except Invalid as faults:
        raise ConfigurationError(f"the edited arguments are invalid: {faults}") from None


def _review(card: Card, mark: str, tried: decisions.TriedEdit) -> Review:
    checked, redactor = card.call.checked, card.redactor.for_approver()
    if tried.arguments is None or checked is None:
        raise ConfigurationError("nothing has been changed")
    changed = [redactor.text(name) for name in changed_names(checked.arguments, tried.arguments)]
    after = redactor.arguments(checked, tried.arguments)
    return Review(mark, card.arguments, after, changed, tried.preview, tried.is_checked)


async def deny(visit: Visit, card: Card, form: Form) -> list[str]:
    if not (card.call.is_undecided and card.call.decision):  # a no still stops a lapsed question
        _demand_as_seen(card, form)
    await visit.desk.records.deny(
        form["call"], visit.viewer.person, reason=form.get("reason", ""), user=visit.viewer.user
    )
    return [card.root]


async def resolve(visit: Visit, card: Card, form: Form) -> list[str]:
    _demand_as_seen(card, form)
    happened, result = form.get("happened"), form.get("result", "").strip()
    if happened not in ("yes", "no"):
        raise ConfigurationError("say whether it took effect")
    if happened == "no" and result:
        raise ConfigurationError("a call that did not take effect has no result: clear that field")
    store, call = visit.desk.store, card.call
    row = await store.run_of_call(card.id)
    lookups = (await store.journal(row.conversation)).lookups
    behind = await lookups.questions_on_tool(call.run.root.scope, call.tool, call.key_digests)
    await visit.desk.holder_of(call.run.root.submitted).resolve(
        card.id,
        happened=happened == "yes",
        by=visit.viewer.person,
        result=json_or_text(result) if result else None,
        note=form.get("note", ""),
        user=visit.viewer.user,
    )
    # The calls that waited for this answer go on, and so does its own run after a crash.
    roots = [(await store.run_of_call(waiting)).root for _, waiting in behind]
    return [*roots, *([card.root] if call.run.root.status in ("running", "waiting") else ())]


async def complete(visit: Visit, card: Card, form: Form) -> list[str]:
    _demand_as_seen(card, form)
    if card.kind != "deferred":
        raise Conflict(f"call {card.id} does not wait for a result")
    result, code, message = (form.get(name, "").strip() for name in ("result", "code", "message"))
    if not (code and message and not result) and not (result and not (code or message)):
        raise ConfigurationError(
            "give either a result (null for none), or an error's code and message"
        )
    # The viewer's reach is checked already. As `user=`, it would leave out those who may decide.
    await visit.desk.holder_of(card.call.run.root.submitted).complete(
        card.id,
        typed_result(card.call, result) if result else None,
        error=None if result else ToolError(code, message),
        by=visit.viewer.person,
    )
    return [card.root]
