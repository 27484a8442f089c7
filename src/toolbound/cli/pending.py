"""`toolbound pending`."""

import asyncio
from typing import Annotated

import typer

from toolbound.cli import advice
from toolbound.cli.describe import say_field, say_question
from toolbound.cli.options import JsonOption, StoreOption, existing_store
from toolbound.cli.periods import (
    OfTenantOption,
    OfToolOption,
    OfUserOption,
    SinceOption,
    UntilOption,
    unix_time,
)
from toolbound.cli.terminal import plain, print_json, say
from toolbound.core.views import Pending
from toolbound.display.waiting import Kind, second_person_scopes
from toolbound.store.database import Database
from toolbound.store.filters import Filter
from toolbound.store.store import open_store
from toolbound.store.waiting import list_unresolved, list_waiting

SCREENFUL = 20


def pending(
    user: OfUserOption = None,
    tenant: OfTenantOption = None,
    tool: OfToolOption = None,
    since: SinceOption = None,
    until: UntilOption = None,
    limit: Annotated[
        int | None,
        typer.Option(
            "--limit",
            "-n",
            metavar="N",
            min=1,
            help=f"At most this many of each kind. By default {SCREENFUL}, and all with --json.",
        ),
    ] = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """List the calls that need approval, the writes whose outcome is unknown and the calls that
    wait for a result, oldest first."""
    wanted = Filter(tenant, user, tool, unix_time(since, "--since"), unix_time(until, "--until"))
    database = open_store(existing_store(store)).database
    limit = limit or (None if as_json else SCREENFUL)
    found = asyncio.run(_find(database, wanted, limit and limit + 1))
    if as_json:
        print_json([{"kind": k, **plain(call)} for k in found for call in found[k][:limit]])
        return
    for call in found["approval"][:limit]:
        say_question(call, "Approval needed")
        say_field("approve", approval_command(call, store) + "\n")
    for call in found["unknown_outcome"][:limit]:
        say_question(call, "Outcome unknown")
        resolve = advice.command("resolve", call.id, "--happened", store=store)
        say_field("resolve", f"{resolve}  # or --not-happened\n")
    for call in found["deferred"][:limit]:
        say_question(call, "Result awaited")
        complete = completion_command(call, store)
        say_field("complete", f"{complete}  # or --error CODE --message TEXT\n")
    if not any(found.values()):
        say("Nothing waits for a person." if wanted == Filter() else "No waiting call matches.")
    elif limit and max(map(len, found.values())) > limit:
        say(("There are more: raise --limit to see them.", "faint"), err=True)


async def _find(database: Database, wanted: Filter, limit: int | None) -> dict[Kind, list[Pending]]:
    """Read the listings alone, which keeps the runtime from being imported."""
    questions, deferred = [
        await list_waiting(database, table, None, lambda _: True, wanted, None, limit)
        for table in ("journal_questions", "journal_deferred")
    ]
    unknown = await list_unresolved(database, None, lambda _: True, wanted, limit)
    return {"approval": questions, "unknown_outcome": unknown, "deferred": deferred}


def approval_command(call: Pending, store: str | None, approver: str | None = None) -> str:
    words = []
    if scopes := second_person_scopes(call):
        words = advice.person_words(approver or "YOUR_NAME", scopes, call.user.tenant)
    return advice.command("approve", call.id, *words, store=store)


def completion_command(call: Pending, store: str | None) -> str:
    return advice.command("complete", call.id, "--result", "RESULT", store=store)
