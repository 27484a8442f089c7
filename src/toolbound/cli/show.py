"""`toolbound show`."""

import asyncio
from datetime import datetime
from typing import Annotated

import typer

from toolbound.cli.describe import name_of, outcome_of, say_field, timed
from toolbound.cli.options import JsonOption, StoreOption, existing_store
from toolbound.cli.terminal import one_line, plain, print_json, say
from toolbound.core.errors import NotFound
from toolbound.display.timeline import Entry, Timeline, load_timeline
from toolbound.display.wording import RUN_TONES, counted, dollars, duration, listed
from toolbound.store.filters import Filter
from toolbound.store.listings import list_runs
from toolbound.store.store import Store, open_store

RESULT_SHOWN = 400


def show(
    run: Annotated[
        str | None,
        typer.Argument(
            metavar="RUN", help="The id of a run or a call. By default, the latest run."
        ),
    ] = None,
    full: Annotated[bool, typer.Option("--full", help="Give whole results, and the cost.")] = False,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show one run: its request, each turn and call, who decided what, and the answer."""
    timeline = asyncio.run(_find(open_store(existing_store(store)), run))
    cost = timeline.run.cost if full else None  # loading prices takes longer than all the rest
    if as_json:
        print_json(plain(timeline.run) | ({"cost": cost} if full else {}))
        return
    _say_heading(timeline)
    for entry in timeline.entries:
        _say_entry(entry, None if full else RESULT_SHOWN)
    _say_spending(timeline, cost)


async def _find(store: Store, wanted: str | None) -> Timeline:
    if wanted is None:
        latest = await list_runs(store.database, Filter(), limit=1)
        if not latest:
            raise NotFound("the store holds no runs yet")
        wanted = latest[0].id
    elif wanted.startswith("call_") and not await store.find_run(wanted):
        wanted = (await store.run_of_call(wanted)).root
    return await load_timeline(store, wanted)


def _say_heading(timeline: Timeline) -> None:
    run = timeline.run
    status = run.status + (" (dry run)" if timeline.is_dry else "")
    say((run.id, "strong"), "  ", (status, RUN_TONES[run.status]))
    still_open = [f"{call.tool} ({call.id})" for call in (*run.pending, *run.deferred)]
    fields = {
        "why": run.reason,
        "user": name_of(run.user),
        "agent": run.model and f"{run.agent} on {run.model}",
        "part of": timeline.conversation and f"conversation {timeline.conversation}",
        "started": f"{datetime.fromtimestamp(run.at).astimezone():%Y-%m-%d %H:%M:%S %Z}",
        "handed to": run.handed_to,
        "request": run.prompt,
        "attached": ", ".join(
            f"{a.name or a.mime_type} ({a.size:,} bytes)" for a in run.attachments
        ),
        "follows": run.follows and f"{run.follows}, to tell the model of its background calls",
        "still open": "" if run.status == "waiting" else ", ".join(still_open),
    }
    for label, text in fields.items():
        if text:
            say_field(label, text)
    say()


def _say_spending(timeline: Timeline, cost: float | None) -> None:
    run, calls = timeline.run, timeline.calls
    spent = [duration(timeline.seconds), counted(run.steps, "step"), counted(calls, "call")]
    spent.append(counted(run.usage.total_tokens, "token"))
    say()
    say_field("spent", ", ".join([*spent, dollars(cost)] if cost else spent))


def _say_entry(entry: Entry, shown: int | None) -> None:
    indent = 2 + 4 * entry.depth
    if entry.turn and entry.turn.text:
        say_field("model", entry.turn.text, indent)
    if not (call := entry.call):
        return
    state = timed(call.state, entry.seconds)
    where = f"  {_clock(entry.at)}  {entry.id}"
    say(" " * indent, (one_line(call.view.tool), "accent"), "  ", state, (where, "faint"))
    if call.arguments:
        say_field("arguments", listed(call.arguments), indent + 2)
    for note in call.notes:
        say_field(_clock(note.at), note.text, indent + 2)
    if outcome := outcome_of(call.view):
        label = "error" if call.view.error and call.view.status != "settled" else "result"
        say_field(label, one_line(outcome, shown) if shown else outcome, indent + 2)


def _clock(at: float) -> str:
    return f"{datetime.fromtimestamp(at):%H:%M:%S}"
