"""`toolbound approve`, `deny`, `resolve`, `complete` and `cancel`."""

from typing import Annotated

import typer

from toolbound.agent import AsyncAgent
from toolbound.blocking import wait_for
from toolbound.calls.completion import find_completable
from toolbound.calls.decisions import find_call, objection, shown_question
from toolbound.cli import advice
from toolbound.cli.describe import call_line
from toolbound.cli.live import Session, exit_status
from toolbound.cli.loading import load_agent
from toolbound.cli.options import (
    ByOption,
    ModelOption,
    RunArgument,
    ScopeOption,
    StoreOption,
    TenantOption,
    existing_store,
    person,
)
from toolbound.cli.terminal import print_json, room_for_json, say
from toolbound.core.call import CallState
from toolbound.core.errors import ConfigurationError, NotAllowed, ToolError
from toolbound.core.messages import JsonObject
from toolbound.core.principal import Principal
from toolbound.core.redaction import MASK
from toolbound.core.views import Pending, pending_view
from toolbound.display.edits import json_or_text, typed_changes, typed_result
from toolbound.display.timeline import has_background_calls
from toolbound.records import AsyncRecords

CallArgument = Annotated[
    str, typer.Argument(metavar="CALL", help="The id of a call, as 'toolbound pending' lists it.")
]
ResumeOption = Annotated[
    str | None,
    typer.Option("--resume", metavar="MODULE:AGENT", help="Then go on with the run, here."),
]
RunAsJsonOption = Annotated[
    bool, typer.Option("--json", help="Print the run afterwards, as 'show --json' does.")
]


def approve(
    call_id: CallArgument,
    by: ByOption = None,
    scope: ScopeOption = None,
    tenant: TenantOption = None,
    remember: Annotated[
        bool,
        typer.Option(
            "--remember",
            help="Stop asking this kind of question for this tool in this conversation.",
        ),
    ] = False,
    changes: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="NAME=VALUE", help="Change an argument. Repeatable."),
    ] = None,
    target: ResumeOption = None,
    model: ModelOption = None,
    store: StoreOption = None,
    as_json: RunAsJsonOption = False,
) -> None:
    """Let a waiting call run once. It runs when its run is resumed."""
    approver, records = person(by, scope, tenant), _records(store, target, model, as_json)
    call = _question(records, call_id, approver, must_qualify=True)
    edits = _edits(call, changes or [], can_check=target is not None)
    wait_for(lambda: records.approve(call_id, approver, remember=remember, arguments=edits))
    # An argument that the call did not have may be a secret too.
    shown = {
        name: MASK if call.arguments.get(name, MASK) == MASK else edits[name] for name in edits
    }
    say(("Approved ", "good"), call_line(call.tool, call.arguments | shown), err=as_json)
    _go_on(records, call, target, model, as_json)


def deny(
    call_id: CallArgument,
    reason: Annotated[str, typer.Option(metavar="TEXT", help="What the model is told.")] = "",
    by: ByOption = None,
    scope: ScopeOption = None,
    tenant: TenantOption = None,
    target: ResumeOption = None,
    model: ModelOption = None,
    store: StoreOption = None,
    as_json: RunAsJsonOption = False,
) -> None:
    """Refuse a waiting call."""
    denier, records = person(by, scope, tenant), _records(store, target, model, as_json)
    call = _question(records, call_id, denier)
    wait_for(lambda: records.deny(call_id, denier, reason=reason))
    say(("Denied ", "bad"), call_line(call.tool, call.arguments), err=as_json)
    _go_on(records, call, target, model, as_json)


def resolve(
    call_id: CallArgument,
    happened: Annotated[
        bool | None,
        typer.Option("--happened/--not-happened", help="What you found in the other system."),
    ] = None,
    result: Annotated[
        str | None, typer.Option(metavar="JSON", help="The result that it would have returned.")
    ] = None,
    note: Annotated[str, typer.Option(metavar="TEXT", help="For the record.")] = "",
    by: ByOption = None,
    scope: ScopeOption = None,
    tenant: TenantOption = None,
    store: StoreOption = None,
    as_json: RunAsJsonOption = False,
) -> None:
    """Say whether a write with an unknown outcome took effect. If it did not, its key is freed."""
    if happened is None:
        raise typer.BadParameter("say either --happened or --not-happened")
    if result is not None and not happened:
        raise typer.BadParameter("a write that did not happen has no --result")
    resolver, records = person(by, scope, tenant), AsyncRecords(existing_store(store))
    call = _question(records, call_id, resolver)
    value = None if result is None else json_or_text(result)
    wait_for(
        lambda: records.resolve(call_id, happened=happened, by=resolver, result=value, note=note)
    )
    verdict = "took effect" if happened else "did not take effect"
    say(f"Recorded that {call_line(call.tool, call.arguments)} {verdict}.", err=as_json)
    if as_json:
        print_json(wait_for(lambda: records.get(call.run_id)))


def complete(
    call_id: CallArgument,
    result: Annotated[
        str | None, typer.Option(metavar="JSON|TEXT", help="Its result; null if it has none.")
    ] = None,
    error: Annotated[
        str | None, typer.Option(metavar="CODE", help="It failed, and did not take effect.")
    ] = None,
    message: Annotated[
        str | None, typer.Option(metavar="TEXT", help="With --error: what the model is told.")
    ] = None,
    by: ByOption = None,
    scope: ScopeOption = None,
    tenant: TenantOption = None,
    target: ResumeOption = None,
    model: ModelOption = None,
    store: StoreOption = None,
    as_json: RunAsJsonOption = False,
) -> None:
    """Give a deferred call its result, or the error that says it did not take effect."""
    if (result is None) == (error is None):
        raise typer.BadParameter("give either --result, or --error with --message")
    if (error is not None or message is not None) and not (error and message):
        raise typer.BadParameter("an error needs both --error CODE and --message TEXT")
    who, records = person(by, scope, tenant), _records(store, target, model, as_json)
    failure = ToolError(error, message) if error and message else None

    async def record() -> Pending:
        journal, call = await find_completable(records.store, call_id, who, None)
        if call.status == "waiting":
            raise ConfigurationError(f"call {call_id} waits for approval, and not for a result")
        # The library also takes a result ahead of its deferral, which by hand is a mistake.
        if not call.deferral:
            hint = "; if its outcome is unknown, resolve it" if call.is_started_write else ""
            raise ConfigurationError(f"call {call_id} was not deferred{hint}")
        value = None if result is None else typed_result(call, result)
        await records.complete(call.id, value, error=failure, by=who)
        return pending_view(call, await journal.redactor())

    call = wait_for(record)
    what = "the error" if failure else "the result"
    say(f"Recorded {what} of {call_line(call.tool, call.arguments)}.", err=as_json)
    _go_on(records, call, target, model, as_json)


def cancel(
    run_id: RunArgument, store: StoreOption = None, as_json: RunAsJsonOption = False
) -> None:
    """End a run and its children, wherever it is running. What has been done stays done."""
    records = AsyncRecords(existing_store(store))
    was_open = wait_for(lambda: has_background_calls(records.store, run_id))
    run = wait_for(lambda: records.cancel(run_id))
    if as_json:
        print_json(run)
    elif run.status == "cancelled":
        say(f"Run {run.id} is cancelled.")
    elif was_open:
        say(f"Run {run.id} had ended as {run.status}; its background calls are cancelled.")
    else:
        say(f"Run {run.id} had already ended as {run.status}.")


def _records(
    store: str | None, target: str | None, model: str | None, as_json: bool
) -> AsyncRecords:
    if target is None:
        if model:
            raise typer.BadParameter("--model goes with --resume")
        return AsyncRecords(existing_store(store))
    with room_for_json(as_json):
        agent = load_agent(target, store=store, model=model)
    existing_store(agent.location)
    return agent


def _question(
    records: AsyncRecords, call_id: str, by: Principal | None, must_qualify: bool = False
) -> Pending:
    """Find a call. If the person may not decide on it, name the options for one who may."""

    async def find() -> tuple[CallState, Pending | None]:
        journal, call = await find_call(records.store, call_id, None, None)
        return call, await shown_question(journal, call)

    call, question = wait_for(find)
    if question is None:
        raise ConfigurationError(f"call {call_id} does not wait for a person")
    is_open = call.status in ("waiting", "started", "unknown")
    if is_open and (by or must_qualify) and (reason := objection(call, by)):
        name = by.id if by and not by.is_same_user(question.user) else "NAME"
        words = advice.person_words(name, question.approvers or ("approve",), question.user.tenant)
        raise NotAllowed(
            f"call {call_id} was not decided: {reason.replace(' (by=)', '')} ({' '.join(words)})"
        )
    return question


def _edits(call: Pending, changes: list[str], can_check: bool) -> JsonObject:
    typed = {}
    for change in changes:
        name, is_pair, text = change.partition("=")
        typed[name] = text
        if not is_pair:
            raise typer.BadParameter(f"--set takes NAME=VALUE, not '{change}'")
        if name not in call.arguments and not can_check:
            raise ConfigurationError(
                f"the call has no argument '{name}', only: {', '.join(call.arguments) or 'none'}; "
                "to add one, give --resume too, so that it can be checked"
            )
    return typed_changes(call.arguments, typed)


def _go_on(
    records: AsyncRecords, call: Pending, target: str | None, model: str | None, as_json: bool
) -> None:
    with room_for_json(as_json):
        if target and isinstance(records, AsyncAgent):
            run = Session.of_target(records, target, model).resume(call.run_id)
        # A run that is done has still to go on if the call was in the background.
        elif (run := wait_for(lambda: records.get(call.run_id))).status in ("waiting", "done"):
            resumers = "a worker, your application or 'toolbound resume'"
            needs = wait_for(lambda: records.store.needs_of(call.run_id))
            sequel = f"goes on once it is resumed, by {resumers}"
            say((f"Run {call.run_id} {f'waits: {needs}' if needs else sequel}.", "faint"))
    if as_json:
        print_json(run)
    raise typer.Exit(exit_status(run) if target else 0)
