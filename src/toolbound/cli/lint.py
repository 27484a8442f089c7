"""`toolbound lint`."""

import dataclasses
from typing import Annotated

import typer

from toolbound.cli.loading import load
from toolbound.cli.options import JsonOption
from toolbound.cli.terminal import one_line, print_json, print_table, room_for_json, say
from toolbound.display.wording import NOTHING, counted
from toolbound.lint import Review, review

_DATA = (".json", ".jsonl", ".ndjson", ".yaml", ".yml")
FEW_TOOLS = 30  # up to this many, each one's cost is listed unasked


def lint(
    target: Annotated[
        str,
        typer.Argument(
            metavar="MODULE:NAME|FILE",
            help="An agent, a toolbox or a list of tools; or a file of JSON definitions.",
        ),
    ],
    provider: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Whose strict mode to try. By default, the model's."),
    ] = None,
    ignore: Annotated[
        list[str] | None,
        typer.Option(metavar="RULE[:TOOL]", help="Leave out a rule, or one tool's finding."),
    ] = None,
    costs: Annotated[
        bool, typer.Option("--costs", help="List each tool's tokens and losses, however many.")
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Find what makes a model choose tools badly, and show each tool's cost in tokens and what
    strict modes lose of its schema. Exits with 1 if there is a finding."""
    with room_for_json(as_json):
        subject = target if target.lower().endswith(_DATA) else load(target)
        reviews = review(subject, providers=provider or (), ignore=ignore or ())
    if as_json:
        print_json([_as_json(one) for one in reviews])
    else:
        _show(reviews, costs)
    if any(one.findings for one in reviews):
        raise typer.Exit(1)


def _as_json(one: Review) -> dict[str, object]:
    findings = [finding._asdict() for finding in one.findings]
    return {**dataclasses.asdict(one), "findings": findings, "tokens": one.tokens}


def _show(reviews: list[Review], costs: bool) -> None:
    tools = [tool for one in reviews for tool in one.tools]
    costs = costs or len(tools) <= FEW_TOOLS
    for one in reviews:
        if not one.findings and not costs:
            continue
        size = f"  {counted(len(one.tools), 'tool')}, about {counted(one.tokens, 'token')}"
        say((one_line(one.name), "strong"), (size, "faint"))
        for rule, tool, message in one.findings:
            say((f"  {rule}", "warn"), "  ", one_line(f"{tool}: {message}" if tool else message))
        if costs and one.tools:
            _show_costs(one)
        say()
    count = sum(len(one.findings) for one in reviews)
    say(
        (
            f"{counted(count, 'finding')} in {counted(len(tools), 'tool')}.",
            "warn" if count else "good",
        )
    )
    if not costs:
        lossy = sum(bool(tool.losses) for tool in tools)
        say(
            (
                f"--costs lists their tokens, and what strict modes lose of {lossy:,} of them.",
                "faint",
            )
        )


def _show_costs(one: Review) -> None:
    rows = []
    for tool in one.tools:
        losses = [f"{provider}: {loss}" for provider, loss in tool.losses.items()] or [NOTHING]
        rows += [(tool.name, f"{tool.tokens:,}", losses[0]), *(("", "", x) for x in losses[1:])]
    say()
    print_table(("tool", "tokens", "left to local validation"), rows)
