"""`toolbound demo`."""

from typing import Annotated, Any

import typer

from toolbound.cli import advice
from toolbound.cli.live import Session
from toolbound.cli.loading import load_agent
from toolbound.cli.options import ModelOption, StoreOption, existing_store
from toolbound.cli.terminal import say
from toolbound.core.errors import Code
from toolbound.core.views import Run
from toolbound.demo import database
from toolbound.demo.shop import CUSTOMER, QUESTIONS
from toolbound.display.wording import counted

SHOP = "toolbound.demo.shop:agent"


def demo(
    question: Annotated[
        str | None, typer.Argument(metavar="QUESTION", help="Ask this in place of the usual two.")
    ] = None,
    resume: Annotated[
        str | None, typer.Option(metavar="RUN", help="Go on with a run that waited for approval.")
    ] = None,
    model: ModelOption = None,
    store: StoreOption = None,
) -> None:
    """Run a coffee shop's support agent over a SQLite database of orders.

    It is asked about a late order, and then for a refund, which needs your approval. By default
    the model runs in this process, and is downloaded on first use.
    """
    if question is not None and resume:
        raise typer.BadParameter("give a question or --resume, not both")
    agent = load_agent(SHOP, store=store, model=model)
    session = Session(agent, ["demo", "--resume"], model)
    if resume:
        existing_store(agent.location)
        runs = [session.resume(resume)]
    else:
        runs = _ask(session, question)
    if runs[-1].status not in ("done", "waiting"):
        raise typer.Exit(1)
    if any(call.tool == "issue_refund" for run in runs for call in run.calls):
        _say_ledger()
    if runs[-1].status == "done" and agent.location != ":memory:":
        _suggest(runs[-1], agent.location, model)


def _ask(session: Session, question: str | None) -> list[Run[Any]]:
    say(("A coffee shop's support agent", "strong"), f" on {session.agent.config.model.name}")
    if question is None and database.refunds():
        database.reset()
        say("An earlier demo paid a refund, so this one starts over with a fresh shop.")
    runs = []
    for prompt in QUESTIONS if question is None else (question,):
        say(f"\n{CUSTOMER.id}> ", (prompt, "strong"))
        runs.append(session.send(prompt, CUSTOMER, None))
        if runs[-1].status not in ("done", "waiting"):
            break
        if any(call.error and call.error.code == Code.DUPLICATE for call in runs[-1].calls):
            say(("That order was already refunded, and its key allows no second refund.", "good"))
    return runs


def _say_ledger() -> None:
    """What the shop itself has paid out, whatever the model or the journal says."""
    refunds = database.refunds()
    paid = ", ".join(f"{refund['amount']} on {refund['order_id']}" for refund in refunds)
    held = f"{counted(len(refunds), 'refund')}: {paid}" if refunds else "no refund"
    say("\n", (f"The shop's database holds {held}.", "strong"))


def _suggest(run: Run[Any], store: str, model: str | None) -> None:
    on_model = ["--model", model] if model else []
    if any(call.applied == "yes" for call in run.calls):
        say(("\nAsk again, and see that it is not paid twice:", "faint"))
        say("  ", (advice.command("demo", run.prompt, *on_model, store=store), "accent"))
    say(("\nTo see the record, in the terminal or in a browser:", "faint"))
    say("  ", (advice.command("show", run.id, store=store), "accent"))
    say("  ", (advice.command("console", SHOP, *on_model, store=store), "accent"))
