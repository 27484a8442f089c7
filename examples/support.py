"""One support agent for two shops, each with its own database. `web.py` serves it."""

import secrets
from decimal import Decimal
from typing import Annotated

from pydantic import Field

from examples.database import Database
from toolbound import AsyncAgent, Budget, Context, Deferred, ToolError, tool

TABLES = """
    CREATE TABLE orders (id PRIMARY KEY, customer, item, total, refunded);
    CREATE TABLE exports (token PRIMARY KEY, call_id);
    INSERT INTO orders (id, customer, item, total) VALUES
"""
ACME = "('A1', 'ana', 'kettle', 40), ('A2', 'ana', 'oven', 320), ('A3', 'ana', 'mixer', 260)"
GLOBEX = "('A2', 'gus', 'desk', 450), ('A3', 'ida', 'lamp', 30)"
SHOPS = {"acme": Database("acme", TABLES + ACME), "globex": Database("globex", TABLES + GLOBEX)}


def send(to: str, text: str) -> None:
    """Stand in for your mail, chat or job queue."""
    print(f"To {to}: {text}", flush=True)


@tool.read(trusted=True)
def list_orders(ctx: Context[Database]) -> list[dict]:
    """List the customer's orders."""
    query = "SELECT id, item, total, refunded FROM orders WHERE customer = ?"
    return ctx.deps.run(query, ctx.user.id)


@tool.write(
    key="{order}",  # once for each order of a shop
    approval=lambda amount: amount > 50,
    approvers={"finance"},
    background=True,  # the chat goes on while finance decides
    budget=Budget("amount", 500, per="day", by="tenant"),
)
def refund(
    ctx: Context[Database], order: str, amount: Annotated[Decimal, Field(gt=0, decimal_places=2)]
) -> bool:
    """Refund an order, in dollars."""
    ctx.deps.run("UPDATE orders SET refunded = ? WHERE id = ?", str(amount), order)
    return True


@refund.check
def was_paid(ctx: Context[Database], order: str, amount: Decimal) -> None:
    if not any(own["id"] == order and amount <= own["total"] for own in list_orders(ctx)):
        raise ToolError("NOT_PAID", "The customer has no such order, or paid less than that.")


@tool.write(background=True, trusted=True)
def export_orders(ctx: Context[Database]) -> str:
    """Export the customer's orders to a file, and give its link."""
    token = secrets.token_urlsafe()  # only the job gets it, so only the job can call back
    ctx.deps.run("INSERT INTO exports VALUES (?, ?)", token, ctx.call_id)
    send("the export job", f"call back for {ctx.user.id} at /exports/{ctx.user.tenant}/{token}")
    raise Deferred("the export job", timeout=3600)


agent = AsyncAgent(
    "local",
    [list_orders, refund, export_orders],
    instructions="You are a shop's support agent. Be brief.",
    deps_for=lambda user: SHOPS[user.tenant],
    name="support",
)
