"""`toolbound chat` and `resume`."""

from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from typing import Annotated, Any

import typer

from toolbound.cli.live import Session, exit_status
from toolbound.cli.loading import load_agent
from toolbound.cli.options import (
    AgentArgument,
    ModelOption,
    RunArgument,
    ScopeOption,
    StoreOption,
    TenantOption,
    existing_store,
    person,
)
from toolbound.cli.terminal import is_interactive, say
from toolbound.core.ids import new_id
from toolbound.core.views import Run

ApproverOption = Annotated[
    str | None,
    typer.Option(
        "--approver",
        metavar="NAME",
        help="Decide at the prompt as this second person, who holds the scopes that a call needs.",
    ),
]
FAREWELLS = ("/exit", "/quit", "exit", "quit")

Send = Callable[[str], Run[Any]]


def chat(
    target: AgentArgument,
    message: Annotated[
        str | None, typer.Argument(metavar="MESSAGE", help="Send this alone, and then exit.")
    ] = None,
    user: Annotated[str | None, typer.Option(metavar="NAME", help="Who is asking.")] = None,
    scope: ScopeOption = None,
    tenant: TenantOption = None,
    approver: ApproverOption = None,
    conversation: Annotated[
        str | None, typer.Option(metavar="NAME", help="Start or continue this conversation.")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Run no write.")] = False,
    model: ModelOption = None,
    store: StoreOption = None,
) -> None:
    """Talk to an agent, see its calls as they happen and approve them at the prompt.

    Each line of piped input is a message. Piped input never approves a call: the chat stops there,
    prints the commands that finish the run, and exits with 3.
    """
    if user is None and (scope or tenant):
        raise typer.BadParameter("--scope and --tenant describe a user, so give --user too")
    asker, name = person(user, scope, tenant), conversation or new_id("chat")
    agent = load_agent(target, store=store, model=model)
    session = Session.of_target(agent, target, model, approver)

    def send(prompt: str) -> Run[Any]:
        return session.send(prompt, asker, name, dry_run)

    if message is not None:
        raise typer.Exit(exit_status(send(message)))
    if not is_interactive():
        raise typer.Exit(_send_lines(send))
    say(
        (agent.config.name, "strong"),
        (f" on {agent.config.model.name}, conversation {name}", "faint"),
    )
    say(("Ctrl-C cancels a run, and Ctrl-D leaves.", "faint"))
    raise typer.Exit(_converse(send))


def resume(
    target: AgentArgument,
    run_id: RunArgument,
    approver: ApproverOption = None,
    model: ModelOption = None,
    store: StoreOption = None,
) -> None:
    """Go on with a run after a decision, a crash or a failure of the model.

    Finished calls never run again. Exits with 3 if the run still waits.
    """
    agent = load_agent(target, store=store, model=model)
    existing_store(agent.location)
    raise typer.Exit(exit_status(Session.of_target(agent, target, model, approver).resume(run_id)))


def _send_lines(send: Send) -> int:
    for line in typer.get_text_stream("stdin", encoding="utf-8-sig", errors="replace"):
        if prompt := line.strip():
            say(("> ", "faint"), (prompt, "strong"))
            # Another message would overtake a call that waits, and so deny it.
            if status := exit_status(send(prompt)):
                return status
    return 0


def _converse(send: Send) -> int:
    with suppress(ImportError):
        import_module("readline")  # gives `input` its history and editing keys
    while True:
        say()
        try:
            prompt = input("> ").strip()
        except EOFError:
            say()
            return 0
        if prompt.lower() in FAREWELLS:
            return 0
        try:
            if prompt and (run := send(prompt)).status == "waiting":
                return exit_status(run)
        except KeyboardInterrupt:
            say(("\nInterrupted.", "faint"))
