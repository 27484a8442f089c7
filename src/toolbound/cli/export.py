"""`toolbound export`."""

import asyncio
import json
import os
import sys
from collections.abc import AsyncIterator
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any, TextIO

import typer

from toolbound.cli import periods
from toolbound.cli.options import StoreOption, existing_store
from toolbound.cli.terminal import say
from toolbound.display.wording import counted
from toolbound.export import Selection, audit_trail, training_examples


class Kind(StrEnum):
    AUDIT = "audit"
    FINETUNE = "finetune"


def export(
    kind: Annotated[Kind, typer.Argument(metavar="[audit|finetune]")] = Kind.AUDIT,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE", dir_okay=False, help="Write to this file."),
    ] = None,
    since: periods.SinceOption = None,
    until: periods.UntilOption = None,
    run: Annotated[str | None, typer.Option("--run", metavar="RUN", help="This run.")] = None,
    agent: Annotated[str | None, typer.Option(metavar="NAME", help="This agent's runs.")] = None,
    user: periods.OfUserOption = None,
    tenant: periods.OfTenantOption = None,
    with_errors: Annotated[
        bool, typer.Option("--with-errors", help="finetune: also runs that recovered from errors.")
    ] = False,
    as_json: Annotated[bool, typer.Option("--json", help="It is JSON Lines in any case.")] = False,
    store: StoreOption = None,
) -> None:
    """Write JSON Lines: every recorded fact (audit), or good runs in OpenAI's chat format
    (finetune). Secrets are masked."""
    location = existing_store(store)
    if output and output.resolve() == Path(location):
        raise typer.BadParameter("--output names the store itself")
    first, last = periods.moment(since, "--since"), periods.moment(until, "--until")
    chosen = Selection(
        since=first, until=last, run_id=run, agent=agent, user_id=user, tenant=tenant
    )
    if kind is Kind.AUDIT:
        lines, noun = audit_trail(location, **chosen), "event"
    else:
        lines, noun = training_examples(location, with_errors=with_errors, **chosen), "example"
    if output is None or str(output) == "-":
        count = asyncio.run(_write(lines, sys.stdout))
    else:
        count = _save(lines, output)
        say(f"Wrote {counted(count, noun)} to {output}.", err=True)
    if not count:
        say("No run matched.", err=True)


def _save(lines: AsyncIterator[Any], output: Path) -> int:
    """Write a file as private as the store, which replaces an earlier one only once it is whole."""
    if output.exists() and not output.is_file():  # a pipe or a device
        with output.open("w", encoding="ascii") as stream:
            return asyncio.run(_write(lines, stream))
    output.parent.mkdir(parents=True, exist_ok=True)
    draft = output.with_name(f".{output.name}.{os.getpid()}")
    try:
        draft.touch(0o600)
        with draft.open("w", encoding="ascii", newline="\n") as file:
            count = asyncio.run(_write(lines, file))
        draft.replace(output)
    finally:
        draft.unlink(missing_ok=True)
    return count


async def _write(lines: AsyncIterator[Any], stream: TextIO) -> int:
    count = 0
    async for line in lines:
        stream.write(json.dumps(line, separators=(",", ":")) + "\n")
        count += 1
    return count
