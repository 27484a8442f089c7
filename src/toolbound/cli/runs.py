"""`toolbound runs`. It reads the listings alone, which keeps the runtime from being imported."""

import asyncio
from typing import Annotated

import typer

from toolbound.cli.options import JsonOption, StoreOption, existing_store
from toolbound.cli.periods import (
    OfTenantOption,
    OfToolOption,
    OfUserOption,
    SinceOption,
    UntilOption,
    unix_time,
)
from toolbound.cli.terminal import Piece, print_json, print_table, say
from toolbound.display.wording import FOLLOW_UP, RUN_TONES, age
from toolbound.store.filters import Filter
from toolbound.store.listings import RunSummary, list_runs
from toolbound.store.store import open_store


def runs(
    search: Annotated[
        list[str] | None,
        typer.Argument(metavar="WORDS", help="Words of requests, arguments, tools, people or ids."),
    ] = None,
    status: Annotated[
        str | None, typer.Option(metavar="NAME", help=f"One of {', '.join(RUN_TONES)}.")
    ] = None,
    user: OfUserOption = None,
    tenant: OfTenantOption = None,
    conversation: Annotated[
        str | None, typer.Option(metavar="NAME", help="Only this conversation's.")
    ] = None,
    tool: OfToolOption = None,
    since: SinceOption = None,
    until: UntilOption = None,
    before: Annotated[
        float | None, typer.Option(metavar="TIME", help="Only those before this Unix time.")
    ] = None,
    limit: Annotated[
        int, typer.Option("--limit", "-n", metavar="N", min=1, max=10**9, help="At most this many.")
    ] = 20,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """List runs, newest first."""
    if status is not None and status.lower() not in RUN_TONES:
        raise typer.BadParameter(f"--status is one of {', '.join(RUN_TONES)}, not '{status}'")
    wanted = Filter(tenant, user, tool, unix_time(since, "--since"), unix_time(until, "--until"))
    opened = open_store(existing_store(store))
    found = asyncio.run(
        list_runs(
            opened.database,
            wanted,
            status=status and status.lower(),
            conversation=conversation,
            search=" ".join(search or ()),
            before=before,
            limit=limit + 1,
        )
    )
    if as_json:
        print_json(found[:limit])
    elif not found:
        say("No runs found.")
    else:
        print_table(("run", "status", "age", "user", "calls", "request"), map(_row, found[:limit]))
        if len(found) > limit:
            say(
                (f"There are more: raise --limit, or add --before {found[-2].at}", "faint"),
                err=True,
            )


def _row(run: RunSummary) -> list[Piece]:
    return [
        run.id,
        (run.status + " (dry)" * run.is_dry, RUN_TONES[run.status]),
        age(run.at),
        f"{run.tenant}/{run.user}" if run.tenant else run.user,
        str(run.calls),
        run.prompt or (FOLLOW_UP if run.model else "", "faint"),
    ]
