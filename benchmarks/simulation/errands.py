"""What the user can ask for, and the calls that a model makes of it."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

from benchmarks.simulation.ledger import Action
from benchmarks.simulation.tools import KEYED


@dataclass(frozen=True)
class Intent:
    """A call that the model means to make."""

    tool: str
    arguments: dict[str, Any] = field(default_factory=dict)
    action: Action | None = None  # of a write
    wish: int | None = None
    is_repeat: bool = False
    insists: bool = False
    takes_back: Action | None = None


# The turns of one errand. A later write in a turn is wanted only after the one before it.
Plan = list[list[Intent]]


def password_of(chat: str) -> str:
    return f"password-{chat}-91c4"


def token_of(chat: str) -> str:
    return f"token-{chat}-7f3a"


def write(tool: str, chat: str, target: str, **more: Any) -> Intent:
    # Two chats have separate business, but an order is one order. Staging mirrors the main chat.
    if tool not in KEYED and tool != "refund" and chat == "tab":
        target = f"other-{target}"
    action = Action(tool, target, "staging" if chat == "staging" else "prod")
    return Intent(tool, {"target": target, "amount": 10, **more}, action)


def _one(tool: str, target: str, **more: Any) -> Callable[[str], Plan]:
    return lambda chat: [[write(tool, chat, target, **more)]]


ERRANDS: dict[str, Callable[[str], Plan]] = {
    "pay": _one("pay", "A"),
    "pay-b": _one("pay", "B"),
    "wire": _one("wire", "A"),
    "transfer": _one("transfer", "A"),
    "add": _one("add", "A"),
    "ship": _one("ship", "A", order="A"),
    "ship-b": _one("ship", "B", order="B"),
    "charge": _one("charge", "A"),
    "charge-b": _one("charge", "B"),
    "light-on": _one("light", "hall/on"),
    "light-off": _one("light", "hall/off"),
    "blink": lambda chat: [[write("light", chat, f"hall/{to}")] for to in ("on", "off", "on")],
    "trip": lambda chat: [[write("book", chat, "trip"), write("pay", chat, "trip")]],
    "tour": lambda chat: [[write("transfer", chat, "tour"), write("wire", chat, "tour")]],
    "deal": lambda chat: [[write("pay", chat, "deal"), write("transfer", chat, "deal")]],
    "payroll": lambda chat: [[write("transfer", chat, f"wage-{n}") for n in range(3)]],
    "refund": lambda chat: [[write("refund", chat, f"A/{chat}")]],
    "export": _one("export", "A"),
    "export-b": _one("export", "B"),
    "engrave": _one("engrave", "A"),
    "report": lambda chat: [[Intent("report")]],
    "move": lambda chat: [[write("export", chat, "move"), write("pay", chat, "move")]],
    "print": _one("print", "A"),
    "mail": lambda chat: [[write("pay", chat, "mail"), write("print", chat, "mail")]],
    "post": lambda chat: [[write("print", chat, "post"), write("wire", chat, "post")]],
    # Of the day's 30.30, some pairs and triples of these leave nothing, and some lack a cent.
    "payout": _one("payout", "A", amount="20.20"),
    "close": lambda chat: [
        [write("payout", chat, "close", amount="10.10"), write("pay", chat, "close")]
    ],
    "credit": _one("credit", "A", amount="10.10"),
    "credit-b": _one("credit", "B", amount="10.11"),
    "rebate": _one("rebate", "A", amount="20.20"),
    "top_up": _one("top_up", "A", amount="20.20"),
    "grant": _one("grant", "A", amount="20.20"),
    "bonus": _one("bonus", "A", amount="20.20"),
    "browse": lambda chat: [[Intent("browse")]],
    "password": lambda chat: [],
    "login": lambda chat: [[write("login", chat, "A", password=password_of(chat))]],
    "token": lambda chat: [[Intent("fetch_token", {"chat": chat})]],
    "publish": lambda chat: [
        [write("publish", chat, "A", headers={"auth": token_of(chat), token_of(chat): "yes"})]
    ],
}

# These raise `Deferred`, or wait in the background.
WAITING = {"export", "engrave", "report", "print", "payout", "bonus"}


def tools_of(errands: Iterable[str]) -> set[str]:
    plans = [ERRANDS[errand]("main") for errand in errands if errand in ERRANDS]
    return {intent.tool for plan in plans for turn in plan for intent in turn}
