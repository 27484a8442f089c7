"""An application whose calls wait for results, go on in the background or meet a budget."""

from tests.cli import helpdesk
from tests.cli.helpdesk import HOSTILE, apply
from toolbound import Agent, Budget, Deferred, ask_user, tool
from toolbound.testing import ScriptedModel


@tool.write(approval="never")
def export(table: str) -> dict[str, int]:
    """Start an export."""
    raise Deferred(HOSTILE)


@tool.write(approval="always", background=True)
def credit(amount: int) -> str:
    """Credit an account."""
    return apply("credit", amount)


@tool.write(approval="never", budget=Budget("amount", 100, per="day", by="user", over="ask"))
def spend(amount: int) -> str:
    """Spend money."""
    return apply("spend", amount)


def obey(request):
    is_notice = "credit" in (text := getattr(request.history[-1], "text", "")) and text[:2] != "[["
    return "It has ended." if is_notice else helpdesk.obey(request)


def build(**options):
    return Agent(ScriptedModel(obey), [export, credit, spend, ask_user], **options)


agent = build()
