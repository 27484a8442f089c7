"""`toolbound eval`."""

import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated

import typer
from msgspec.structs import replace as replace_fields

from toolbound import evals
from toolbound.cli.loading import load_agent
from toolbound.cli.lock import say_changes
from toolbound.cli.options import AgentArgument, JsonOption, ModelOption
from toolbound.cli.terminal import one_line, print_json, print_table, room_for_json, say
from toolbound.core.errors import ConfigurationError
from toolbound.evals.cases import Case
from toolbound.evals.comparison import FEWEST_FOR_SIGN_TEST, Comparison, masked_like, objections
from toolbound.evals.findings import LABELS, Trial
from toolbound.evals.page import facts_of
from toolbound.evals.report import Report

LOG_SECONDS = 15  # between lines of progress, where there is no terminal for a bar


def evaluate(
    target: AgentArgument,
    files: Annotated[list[Path], typer.Argument(metavar="CASES...", help="YAML, JSON or JSONL.")],
    repeats: Annotated[int, typer.Option(min=1, metavar="N", help="Trials of each case.")] = 1,
    concurrency: Annotated[int, typer.Option(min=1, metavar="N", help="Trials at once.")] = 4,
    only: Annotated[
        list[str] | None, typer.Option(metavar="GLOB", help="Cases with this name or tag.")
    ] = None,
    reports: Annotated[
        list[Path] | None,
        typer.Option("--report", metavar="FILE", help="Save as .json or .html. Repeatable."),
    ] = None,
    baseline: Annotated[
        Path | None, typer.Option(metavar="FILE", help="An earlier JSON report to compare with.")
    ] = None,
    minimum: Annotated[
        float | None,
        typer.Option("--min", min=0, max=1, metavar="SHARE", help="The least task completion."),
    ] = None,
    replay: Annotated[
        bool, typer.Option("--replay", help="Play each case's recording, and ask no model.")
    ] = False,
    live: Annotated[
        list[str] | None, typer.Option(metavar="TOOL", help="A write that REALLY runs, or a glob.")
    ] = None,
    timeout: Annotated[
        float | None, typer.Option(min=0.001, metavar="SECONDS", help="For each run.")
    ] = None,
    model: ModelOption = None,
    as_json: JsonOption = False,
) -> None:
    """Run cases against an agent and judge its calls. Reads run; writes do not, unless --live.

    Exits with 1 if a trial fails; with --min or --baseline, only if completion is too low, a case
    regresses or a forbidden effect takes place."""
    cases = _chosen(evals.load_cases(files), only)
    earlier = Report.load(baseline) if baseline else None
    if earlier and only:  # the cases that were left out are not gone
        chosen = {mark for case in cases for mark in (case.name, case.fingerprint)}
        kept = tuple(c for c in earlier.cases if c.name in chosen or c.fingerprint in chosen)
        earlier = replace_fields(earlier, cases=kept)
    for path in reports or ():
        _demand_writable(path, files)
    with room_for_json(as_json):
        agent = load_agent(target, model=model)
        with _progress(len(cases) * repeats) as advance:
            report = evals.evaluate(
                agent,
                cases,
                repeats=repeats,
                concurrency=concurrency,
                timeout=timeout,
                live=live or (),
                replay=replay,
                on_trial=advance,
            )
    report = masked_like(earlier, report) if earlier else report
    for path in reports or ():
        report.save(path, earlier)
    found = objections(report, minimum=minimum, baseline=earlier)
    if as_json:
        print_json({**report.as_dict(), "objections": found})
    else:
        _show(report)
        if earlier:
            _show_comparison(evals.compare(earlier, report))
        say()
        say((one_line("Failed: " + "; ".join(found), 400), "bad") if found else ("Passed.", "good"))
    raise typer.Exit(1 if found else 0)


def _chosen(cases: list[Case], globs: list[str] | None) -> list[Case]:
    for glob in globs or ():
        if not any(_is_named(case, glob) for case in cases):
            raise ConfigurationError(f"no case has a name or tag that matches '{glob}'")
    return [c for c in cases if not globs or any(_is_named(c, glob) for glob in globs)]


def _is_named(case: Case, glob: str) -> bool:
    return any(name == glob or fnmatchcase(name, glob) for name in (case.name, *case.tags))


def _demand_writable(path: Path, cases: list[Path]) -> None:
    """Refuse a report that cannot be saved, before the tokens have been spent."""
    if path.suffix.lower() not in (".json", ".html", ".htm"):
        raise typer.BadParameter(f"--report takes a name that ends in .json or .html, not {path}")
    if path.resolve() in [file.resolve() for file in cases]:
        raise typer.BadParameter(f"--report would overwrite the cases in {path}")
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.is_dir() or not os.access(path if path.exists() else path.parent, os.W_OK):
        raise ConfigurationError(f"{path} cannot be written")


@contextmanager
def _progress(total: int) -> Iterator[Callable[[Case, Trial], None]]:
    from rich import progress
    from rich.console import Console

    bar = progress.Progress(
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TextColumn("{task.description}"),
        progress.TimeElapsedColumn(),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
        disable=not sys.stderr.isatty(),
    )
    task, failed, last_told = bar.add_task("", total=total), 0, time.monotonic()

    def advance(case: Case, trial: Trial) -> None:
        nonlocal failed, last_told
        failed += not trial.passed
        bar.update(task, advance=1, description=f"{failed} failed" if failed else "")
        if bar.disable and time.monotonic() - last_told > LOG_SECONDS:
            last_told = time.monotonic()
            say(f"{bar.tasks[0].completed:.0f} of {total} trials, {failed} failed", err=True)

    with bar:
        yield advance


def _show(report: Report) -> None:
    for case in report.cases:
        mark = ("pass", "good") if case.passed else ("FAIL", "bad")
        say(mark, f" {case.score}" * (len(case.trials) > 1), f"  {one_line(case.name)}")
        for fault in case.faults[:10]:
            say((f"        {one_line(fault, 600)}", "faint"))
    say()
    print_table(
        ("metric", "value", "count", "95% interval"),
        (
            (LABELS[name], str(rate), f"{rate.count}/{rate.total}", rate.interval)
            for name, rate in report.metrics.items()
        ),
    )
    say((one_line(", ".join(facts_of(report))), "faint"))


def _show_comparison(comparison: Comparison) -> None:
    say()
    say(("Against the baseline", "strong"))
    for label, tone, items in comparison.moves():
        for item in items:
            say((f"{label.lower():10}", tone), one_line(str(item)))
    if len(comparison.shifts) >= FEWEST_FOR_SIGN_TEST:
        say((f"sign test: p = {comparison.p_value:.3f}", "faint"))
    elif not comparison.moves():
        say("Every case did as it did before.")
    say_changes(comparison.changes)
