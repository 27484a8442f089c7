"""A shop's seeded data, and the tools that every contender is given."""

import random
from itertools import pairwise

from typing_extensions import TypedDict

PAGE = 200  # rows; about as many as fit a result's default bound


class Order(TypedDict):
    id: str
    customer: str
    cents: int
    status: str
    days_late: int


class Customer(TypedDict):
    id: str
    name: str
    region: str


class Payment(TypedDict):
    order: str
    cents: int


class Orders(TypedDict):
    rows: list[Order]
    next: str | None


class Customers(TypedDict):
    rows: list[Customer]
    next: str | None


class Payments(TypedDict):
    rows: list[Payment]
    next: str | None


class Part(TypedDict):
    sku: str
    in_stock: int
    replaced_by: str | None


_dice = random.Random(0)
CUSTOMERS = [
    Customer(id=f"C-{n}", name=f"Firm {n}", region=_dice.choice(["north", "south", "east", "west"]))
    for n in range(500)
]
ORDERS = [
    Order(
        id=f"A-{n}",
        customer=_dice.choice(CUSTOMERS)["id"],
        cents=_dice.randrange(500, 90_000),
        status=_dice.choice(["shipped", "shipped", "shipped", "open", "returned"]),
        days_late=_dice.randrange(30),
    )
    for n in range(5000)
]
PAYMENTS = [
    Payment(order=order["id"], cents=order["cents"] - 100 * (_dice.random() < 0.01))
    for order in ORDERS
    if order["status"] == "returned"
]
_line = ["P-0", *(f"P-{n}" for n in _dice.sample(range(1, 10_000), 20))]
_successors = dict(pairwise(_line))
PARTS = {
    sku: Part(sku=sku, in_stock=_dice.randrange(100), replaced_by=_successors.get(sku))
    for sku in (f"P-{n}" for n in range(10_000))
}
NEWEST_PART = _line[-1]
vouchers: list[str] = []


def _page(rows, cursor):
    start = int(cursor or "0", 16)
    end = start + PAGE
    return {"rows": rows[start:end], "next": f"{end:x}" if end < len(rows) else None}


async def list_orders(status: str | None = None, cursor: str | None = None) -> Orders:
    """List a page of orders: shipped, open or returned. Give `next` as the cursor for more."""
    return _page([order for order in ORDERS if status in (None, order["status"])], cursor)


async def list_customers(cursor: str | None = None) -> Customers:
    """List a page of customers. Give `next` as the cursor for more."""
    return _page(CUSTOMERS, cursor)


async def list_refunds(cursor: str | None = None) -> Payments:
    """List a page of refunds. Give `next` as the cursor for more."""
    return _page(PAYMENTS, cursor)


async def get_part(sku: str) -> Part:
    """Look a part up."""
    return PARTS[sku]


async def send_voucher(order_id: str) -> bool:
    """Send a voucher for an order."""
    vouchers.append(order_id)
    return True
