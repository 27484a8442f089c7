"""`toolbound delete` and `prune`."""

import asyncio
import time
from typing import Annotated

import typer

from toolbound.cli import periods
from toolbound.cli.describe import name_of
from toolbound.cli.options import StoreOption, TenantOption, existing_store, person
from toolbound.cli.terminal import is_interactive, one_line, say
from toolbound.core.errors import NotFound
from toolbound.display.wording import counted
from toolbound.records import AsyncRecords
from toolbound.store import retention

YesOption = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")]


def delete(
    conversation: Annotated[
        str | None, typer.Option(metavar="NAME", help="Erase this conversation alone.")
    ] = None,
    user: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", help="Whose it is. With no --conversation, erase all of theirs."
        ),
    ] = None,
    tenant: TenantOption = None,
    yes: YesOption = False,
    store: StoreOption = None,
) -> None:
    """Erase a conversation, or all of a user's. The keys of their writes stay taken."""
    owner, records = person(user, None, tenant), AsyncRecords(existing_store(store))
    whose = name_of(owner) if owner else "no user"
    if conversation is not None:
        _confirm(f"Erase the conversation {conversation} of {whose} for good?", yes)
        erased = asyncio.run(records.delete_conversation(conversation, user=owner))
    elif owner:
        _confirm(f"Erase every conversation of {whose} for good?", yes)
        erased = asyncio.run(records.delete_user(owner))
    else:
        raise typer.BadParameter("say what to erase, with --conversation or --user")
    if not erased:
        raise NotFound(
            "nothing matched, so nothing was erased; --user and --tenant must be the owner's, "
            "as 'toolbound show' gives them"
        )
    say(f"Erased {counted(erased, 'conversation')}.")


def prune(
    older_than: Annotated[
        str, typer.Option(metavar="AGE", help="Hours, days or weeks, as in 12h, 90d or 8w.")
    ],
    yes: YesOption = False,
    store: StoreOption = None,
) -> None:
    """Erase the runs and calls that are this old, unless something in them is open."""
    # Whoever typed 6m for six months would lose all but the last six minutes.
    age = periods.length(older_than, periods.LONG_UNITS)
    if age is None:
        raise typer.BadParameter(
            f"--older-than is an age such as 12h, 90d or 8w, not '{older_than}'"
        )
    records = AsyncRecords(existing_store(store))
    _confirm(f"Erase for good every run that ended over {older_than.strip()} ago?", yes)
    emptied, shortened = asyncio.run(
        retention.prune(records.store, time.time() - age.total_seconds())
    )
    others = f", and the old runs of {shortened} more" if shortened else ""
    say(f"Erased {counted(emptied, 'conversation')}{others}.")


def _confirm(question: str, yes: bool) -> None:
    if yes:
        return
    if not is_interactive():
        raise typer.BadParameter(
            "erasing cannot be undone, and there is no terminal to ask at; add --yes"
        )
    if not typer.confirm(one_line(question)):
        say("Nothing was erased.")
        raise typer.Exit(1)
