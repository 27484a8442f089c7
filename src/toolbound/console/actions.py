"""What a person can do in the console. The runtime judges who may decide, as it does elsewhere."""

from starlette.background import BackgroundTask
from starlette.exceptions import HTTPException
from starlette.responses import Response

from toolbound.calls.decisions import find_call, shown_question
from toolbound.console.rendering import (
    Visit,
    editable_arguments,
    message_page,
    messages_mark,
    question_mark,
)
from toolbound.core.errors import AlreadyDecided, Conflict, NotAllowed, NotFound, ToolError
from toolbound.core.views import Pending, pending_view
from toolbound.display.edits import json_or_text, typed_changes, typed_result
from toolbound.display.timeline import has_background_calls
from toolbound.store.store import RunRow

LARGEST_FORM = 10_000_000
_CHANGED = "the call has changed since this page was shown; look at it again"


async def approve(visit: Visit) -> Response:
    form, call = await _answer(visit)
    current = await visit.desk.waiting_call(visit.viewer, call.id)
    if current and form.get("heard", "") != messages_mark(current):
        raise Conflict(
            "the user has written since this page was shown; read that, and decide again"
        )
    typed = {
        name: text
        for position, (name, shown) in enumerate(editable_arguments(call))
        if (text := form.get(f"argument-{position}", shown)) != shown
    }
    # The agent has the tool at hand, and so refuses a faulty change before it is recorded.
    records = await visit.desk.agent_of(call.run_id) or visit.desk.records
    await records.approve(
        call.id,
        visit.viewer.person,
        remember="remember" in form,
        arguments=typed_changes(call.arguments, typed),
        user=visit.viewer.user,
    )
    return await _go_on(visit, call, "Approved with your changes." if typed else "Approved.")


async def deny(visit: Visit) -> Response:
    form, call = await _answer(visit)
    await visit.desk.records.deny(
        call.id, visit.viewer.person, reason=form.get("reason", ""), user=visit.viewer.user
    )
    return await _go_on(visit, call, "Denied.")


async def resolve(visit: Visit) -> Response:
    form, call = await _answer(visit)
    if form.get("happened") not in ("yes", "no"):
        raise HTTPException(400, "Say whether it took effect.")
    happened, result = form["happened"] == "yes", form.get("result", "").strip()
    await visit.desk.records.resolve(
        call.id,
        happened=happened,
        by=visit.viewer.person,
        result=json_or_text(result) if result else None,
        note=form.get("note", ""),
        user=visit.viewer.user,
    )
    verdict = f"Recorded that it {'took' if happened else 'did not take'} effect."
    if (await visit.desk.store.run_row(call.run_id)).status == "running":  # as after a crash
        return await _go_on(visit, call, verdict)
    return message_page(visit.request, verdict, run_id=_run_to_link(visit, call))


async def complete(visit: Visit) -> Response:
    form = await _form(visit)
    journal, state = await find_call(
        visit.desk.store, form.get("call", ""), None, visit.viewer.user
    )
    if not state.deferral:
        raise Conflict(f"call {state.id} does not wait for a result")
    call = pending_view(state, await journal.redactor())
    if state.can_be_completed and form.get("seen") != question_mark(call):
        raise AlreadyDecided(_CHANGED)
    text, error = _result_or_error(form)
    records = await visit.desk.agent_of(call.run_id) or visit.desk.records
    # The viewer's reach is checked above. As `user=`, it would leave out those who may decide.
    await records.complete(
        state.id, None if error else typed_result(state, text), error=error, by=visit.viewer.person
    )
    return await _go_on(visit, call, f"The {'error' if error else 'result'} is recorded.")


def _result_or_error(form: dict[str, str]) -> tuple[str, ToolError | None]:
    result, code, message = (form.get(name, "").strip() for name in ("result", "code", "message"))
    if result and not (code or message):
        return result, None
    if code and message and not result:
        return "", ToolError(code, message)
    raise HTTPException(
        400, "Give either a result (null for none), or an error's code and message."
    )


async def resume(visit: Visit) -> Response:
    row = await _own_run(visit)
    agent = await visit.desk.agent_of(row.root)
    if agent is None:
        raise Conflict("this console was not given the agent of that run")
    if needs := await visit.desk.store.needs_of(row.root):
        raise Conflict(f"the console leaves this run, because {needs}")
    response = message_page(visit.request, "The run goes on.", run_id=row.root)
    response.background = BackgroundTask(visit.desk.resume, agent, row.root)
    return response


async def cancel(visit: Visit) -> Response:
    row = await _own_run(visit)
    was_open = await has_background_calls(visit.desk.store, row.root)
    run = await visit.desk.records.cancel(row.root)
    if run.status != "cancelled" and not was_open:
        raise Conflict(f"the run had already ended as {run.status}")
    what = "The run is" if run.status == "cancelled" else "Its background calls are"
    return message_page(visit.request, f"{what} cancelled.", run_id=row.root)


async def _form(visit: Visit) -> dict[str, str]:
    size = visit.request.headers.get("content-length", "")
    if not size.isdecimal() or int(size) > LARGEST_FORM:
        raise HTTPException(413, f"A form states its length, of at most {LARGEST_FORM:,} bytes.")
    async with visit.request.form(max_files=0) as form:
        return {name: str(value).replace("\r\n", "\n") for name, value in form.items()}


async def _answer(visit: Visit) -> tuple[dict[str, str], Pending]:
    """A submitted form, and the question that it answers."""
    form = await _form(visit)
    call_id = form.get("call", "")
    journal, call = await find_call(visit.desk.store, call_id, None, visit.viewer.user)
    if (question := await shown_question(journal, call)) is None:
        raise NotFound(f"there is no call {call_id}")
    if call.status == "waiting" and form.get("seen") != question_mark(question):
        raise AlreadyDecided(_CHANGED)
    return form, question


async def _own_run(visit: Visit) -> RunRow:
    row = await visit.desk.readable_run(visit.viewer, (await _form(visit)).get("run", ""))
    if not visit.viewer.may_steer(row.owner):
        raise NotAllowed("only the user who asked may resume or cancel a run")
    return row


async def _go_on(visit: Visit, call: Pending, verdict: str) -> Response:
    agent = await visit.desk.agent_of(call.run_id)
    sequel = "The run goes on." if agent else "The application or a worker takes it from here."
    if needs := await visit.desk.store.needs_of(call.run_id):
        agent, sequel = None, f"The run is left to the application, because {needs}."
    response = message_page(visit.request, f"{verdict} {sequel}", run_id=_run_to_link(visit, call))
    if agent:
        response.background = BackgroundTask(visit.desk.resume, agent, call.run_id)
    return response


def _run_to_link(visit: Visit, call: Pending) -> str | None:
    return call.run_id if visit.viewer.may_read(call.user) else None
