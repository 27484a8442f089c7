"""`toolbound lock`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from toolbound.cli.loading import load
from toolbound.cli.options import JsonOption, StoreOption, existing_store
from toolbound.cli.terminal import one_line, print_json, print_table, room_for_json, say
from toolbound.core.errors import ConfigurationError
from toolbound.display.wording import NOTHING, counted
from toolbound.lock import Change, Lock, changes, run_versions, snapshot


def lock(
    targets: Annotated[
        list[str] | None,
        typer.Argument(metavar="MODULE:NAME...", help="Agents, toolboxes or lists of tools."),
    ] = None,
    check: Annotated[
        bool, typer.Option("--check", help="Write nothing; exit with 1 if anything changed.")
    ] = False,
    file: Annotated[Path, typer.Option(metavar="PATH", help="The lock file.")] = Path(
        "toolbound.lock"
    ),
    run: Annotated[
        str | None, typer.Option("--run", metavar="RUN", help="Show what this run was given.")
    ] = None,
    as_json: JsonOption = False,
    store: StoreOption = None,
) -> None:
    """Write the model, the instructions and each tool's description, schema and rules to a file,
    with their fingerprints. Tools of MCP servers and of child agents are included."""
    if run and not targets and not check:
        _show(run_versions(existing_store(store), run), as_json)
        return
    if run or not targets:
        raise typer.BadParameter("name what to lock, as in support:agent; or give --run alone")
    if check and not file.exists():
        raise ConfigurationError(f"there is no {file}; run this without --check to write it")
    # A file that is not a lock file is refused here, and so is never overwritten.
    old = Lock.load(file) if file.exists() and (check or file.stat().st_size) else None
    with room_for_json(as_json):
        new = snapshot(*map(load, targets))
    found = changes(old, new) if old else []
    if as_json:
        print_json([change._asdict() for change in found])
    else:
        say_changes(found)
    tools = counted(sum(len(agent.tools) for agent in new.agents.values()), "tool")
    if not check:
        new.save(file)
        say(f"Locked {tools} in {file}.", err=as_json)
    elif found:
        told = f"{counted(len(found), 'change')} since {file} was written."
        say((told, "bad"), " To accept, run this without --check.", err=as_json)
        raise typer.Exit(1)
    else:
        say(f"Nothing has changed in {tools}.", err=as_json)


def say_changes(found: Sequence[Change]) -> None:
    for change in found:
        say((one_line(str(change)), "strong"))
        for line in change.lines:
            say((f"  {line}", "bad" if line.startswith("-") else "good"))


def _show(versions: Lock, as_json: bool) -> None:
    if as_json:
        print_json(versions)
        return
    for name, agent in versions.agents.items():
        say(one_line(f"{name} on {agent.model}, instructions {agent.instructions_fingerprint}"))
        print_table(
            ("tool", "version", "description", "schema"),
            (
                (tool, v.version or NOTHING, v.description_fingerprint, v.schema_fingerprint)
                for tool, v in agent.tools.items()
            ),
        )
