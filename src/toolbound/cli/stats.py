"""`toolbound stats`."""

import asyncio
from datetime import UTC, datetime
from typing import Annotated

import typer

from toolbound.cli import periods
from toolbound.cli.options import JsonOption, StoreOption, existing_store
from toolbound.cli.terminal import Piece, print_json, print_table, say
from toolbound.display.wording import NOTHING, counted, dollars, duration, percent
from toolbound.stats import Stats, measure_async
from toolbound.stats.figures import CallFigures, RunFigures

_OF_CALLS = ("calls", "valid", "forbidden", "failed", "retries", "duplicate", "p50", "p95", "p99")


def stats(
    since: periods.SinceOption = None,
    until: periods.UntilOption = None,
    by: Annotated[
        str | None,
        typer.Option(metavar="PERIOD", help="Add a row for each hour, day or week, or as in 15m."),
    ] = None,
    tool: periods.OfToolOption = None,
    user: periods.OfUserOption = None,
    tenant: periods.OfTenantOption = None,
    as_json: JsonOption = False,
    store: StoreOption = None,
) -> None:
    """Show how calls and runs went: per tool and version, and with --by per period."""
    step = None if by is None else periods.length(by)
    if by is not None and not step:
        raise typer.BadParameter(f"--by is hour, day, week or a length such as 15m, not '{by}'")
    first, last = periods.moment(since, "--since"), periods.moment(until, "--until")
    found = asyncio.run(
        measure_async(
            existing_store(store),
            since=first,
            until=last,
            step=step,
            tool=tool,
            user_id=user,
            tenant=tenant,
        )
    )
    if as_json:
        print_json(found.as_dict())
    elif not found.runs.runs and not found.calls.calls:
        say("There are no runs or calls to count.")
    else:
        _show(found, by is not None)


def _show(found: Stats, by_period: bool) -> None:
    say((f"{_time(found.since)} to {_time(found.until)} UTC", "faint"))
    if found.runs.runs:
        _say_runs(found.runs)
    if found.tools:
        say()
        rows = [[row.tool, row.version or NOTHING, *_cells(row.calls)] for row in found.tools]
        total: list[Piece] = [("all", "strong"), "", *_cells(found.calls)]
        print_table(("tool", "version", *_OF_CALLS), [*rows, total])
    if errors := sorted(found.calls.errors.items(), key=lambda item: -item[1]):
        say()
        say(("Errors  ", "faint"), ", ".join(f"{count:,} {code}" for code, count in errors[:12]))
    if by_period:
        say()
        print_table(
            ("from", "runs", "done", *_OF_CALLS, "tokens", "cost"),
            (
                [
                    *(_time(period.start), f"{period.runs.runs:,}", f"{period.runs.done:,}"),
                    *_cells(period.calls),
                    *(f"{period.runs.tokens:,}", dollars(period.runs.cost)),
                ]
                for period in found.series
                if period.runs.runs or period.calls.calls
            ),
        )


def _say_runs(runs: RunFigures) -> None:
    statuses = sorted(runs.statuses.items(), key=lambda item: -item[1])
    told = ", ".join(f"{count:,} {status}" for status, count in statuses)
    told += f"; {runs.dry:,} dry" if runs.dry else ""
    each = "" if runs.calls_per_task is None else f"; {runs.calls_per_task:.1f} calls per task"
    say(("Runs    ", "faint"), f"{runs.runs:,} ({told}){each}")
    tokens = f"{runs.input_tokens:,} in ({runs.cached_tokens:,} cached), {runs.output_tokens:,} out"
    say(("Tokens  ", "faint"), tokens)
    if runs.unpriced:
        known = "" if runs.cost is None else f"at least {dollars(runs.cost)}; "
        say(("Cost    ", "faint"), f"{known}no price is known for {counted(runs.unpriced, 'run')}")
    elif runs.cost is not None:
        each = f"; {dollars(runs.cost_per_success)} per successful task" * bool(runs.done)
        say(("Cost    ", "faint"), f"{dollars(runs.cost)}{each}")


def _cells(calls: CallFigures) -> list[Piece]:
    return [
        f"{calls.calls:,}",
        (percent(calls.argument_validity), "warn" if calls.invalid else ""),
        f"{calls.forbidden:,}",
        (f"{calls.failed:,} ({percent(calls.failure_rate)})", "bad") if calls.failed else "0",
        f"{calls.retries:,}",
        f"{calls.duplicates:,}",
        *map(duration, (calls.p50, calls.p95, calls.p99)),
    ]


def _time(at: float) -> str:
    return f"{datetime.fromtimestamp(at, UTC):%Y-%m-%d %H:%M}"
