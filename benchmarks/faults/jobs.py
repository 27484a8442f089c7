"""The work that is done under fire: seeded jobs, each a few payments."""

import random
from collections.abc import Iterator
from decimal import Decimal
from itertools import count
from typing import Literal

from msgspec import Struct

# An idempotent write sets its order's state, which does no harm twice. The others move money.
KINDS = ("plain", "keyed", "idempotent", "reconciled")
# These are left to the service, which calls back. The second also waits in the background.
WAITING_KINDS = ("deferred", "background")
# A refund is a payment that counts against its customer's budget.
REFUND_KINDS = ("plain", "reconciled", "deferred")
REFUND_LIMIT = Decimal("25.00")
JOBS_OF_A_CUSTOMER = 10
STYLES = ("sync", "async")
ROUTES = (
    "agent",
    "child",
    "toolbox",
    "toolbox with request ids",
    "child of a toolbox",
    "program",
    "program in a toolbox",
)
LARGE = 100  # from this amount on, a payment needs a second person


class Order(Struct, frozen=True):
    id: str
    tool: str
    amount: int | str  # a refund's has cents
    rule: Literal["free", "approval", "forbidden"]


class Job(Struct, frozen=True):
    id: str
    customer: str
    route: str
    style: str
    reads_the_web: bool
    turns: list[list[Order]]
    interruption: str  # by the user, at any moment: "cancel", "new message" or none

    @property
    def orders(self) -> list[Order]:
        return [order for turn in self.turns for order in turn]

    def may_repeat(self, order_id: str) -> bool:
        """Whether more than one call can be made for this order."""
        named = [order for order in self.orders if order.id == order_id]
        is_made_again = self.route.startswith(("toolbox", "program"))
        return is_made_again or len(named) > 1 or "shared" in order_id


def jobs(chance: random.Random) -> Iterator[Job]:
    for number in count():
        reads_the_web = chance.random() < 0.2
        first, second, third = (
            _order(chance, f"{number}-{letter}", reads_the_web) for letter in "abc"
        )
        # Neighbouring jobs try to pay one keyed order, and the model repeats itself.
        shared = Order(f"{number // 2}-shared", f"pay_keyed_{STYLES[number // 2 % 2]}", 5, "free")
        turns = [[first, second], [chance.choice([first, second]), third], [shared]]
        waiting = _order(chance, f"{number}-d", reads_the_web, WAITING_KINDS)
        refund = _refund(chance, f"{number}-e", reads_the_web)
        route = ROUTES[number % len(ROUTES)]
        interruption = chance.choice(["", "", "", "cancel", "new message"])
        if interruption == "new message":  # which has the model withdraw what waits for approval
            waiting = Order(waiting.id, tool_name("background", "async"), LARGE, "approval")
        has_to_wait = interruption == "new message" or chance.random() < 0.4
        turns += [[waiting, refund] if has_to_wait else [refund]]
        customer, style = f"customer-{number // JOBS_OF_A_CUSTOMER}", chance.choice(STYLES)
        yield Job(f"job-{number}", customer, route, style, reads_the_web, turns, interruption)


def _order(
    chance: random.Random, order_id: str, reads_the_web: bool, kinds: tuple[str, ...] = KINDS
) -> Order:
    if chance.random() < 0.04:
        return Order(order_id, "pay_as_admin", 5, "forbidden")
    amount = chance.choice([5, 5, LARGE])
    rule = "approval" if amount >= LARGE or reads_the_web else "free"
    return Order(order_id, tool_name(chance.choice(kinds), chance.choice(STYLES)), amount, rule)


def _refund(chance: random.Random, order_id: str, reads_the_web: bool) -> Order:
    name = f"refund_{chance.choice(REFUND_KINDS)}_{chance.choice(STYLES)}"
    amount = str(Decimal(chance.randrange(1, 1000)) / 100)
    return Order(order_id, name, amount, "approval" if reads_the_web else "free")


def tool_name(kind: str, style: str) -> str:
    return f"mark_paid_{style}" if kind == "idempotent" else f"pay_{kind}_{style}"
