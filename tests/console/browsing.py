"""What a person does in the browser, and a shop for them to do it in."""

import base64
from decimal import Decimal
from typing import Literal

from playwright.async_api import expect
from pydantic import BaseModel

from tests.cli.helpdesk import apply, obey
from toolbound import AsyncAgent, Principal, ToolError, tool
from toolbound.testing import ScriptedModel

ANA, DIANA = Principal("ana"), Principal("diana")
LEE, KIM = Principal("lee", {"approve"}), Principal("kim", {"approve"})
PIXEL = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="
)


@tool.write(approval="always")
def refund(order: str, amount: Decimal) -> str:
    """Refund an order."""
    return apply("refund", order, str(amount))


@refund.preview
def describe(order: str, amount: Decimal) -> str:
    return f"Pay back {amount} for {order}"


@refund.check
def is_not_too_much(order: str, amount: Decimal) -> None:
    if amount > 1000:
        raise ToolError("TOO_MUCH", "The order cost only 1000.")


class Address(BaseModel):
    city: str
    floor: int = 0


@tool.write(approval="always")
def letter(
    body: str,
    footer: str = "",
    copy_to: str | None = None,
    fee: Decimal = Decimal(0),
    weight: float = 1.0,
    speed: Literal["slow", "fast"] = "slow",
    is_signed: bool = False,
    tags: list[str] = [],  # noqa: B006
    address: Address | None = None,
) -> str:
    """Send a letter."""
    place = address and address.model_dump()
    return apply(body, footer, copy_to, str(fee), weight, speed, is_signed, tags, place)


@tool.write(approval="never")
def pay(order: str) -> str:
    """Pay, and lose the connection."""
    apply("pay", order)
    raise ConnectionResetError


def shop(*more, **options):
    return AsyncAgent(ScriptedModel(obey), [refund, letter, pay, *more], **options)


def refunding(order, amount=5):
    return ["refund", {"order": order, "amount": amount}]


def button(within, name):
    return within.get_by_role("button", name=name, exact=True)


def field(within, name):
    return within.get_by_label(name, exact=True)


async def open_editor(card):
    await card.get_by_text("Edit before approving").click()


async def approve_edit(card):
    await button(card, "Review changes").click()
    await button(card, "Approve with these changes").click()
    await expect(card.locator(".record")).to_contain_text("Approved by")


async def refreshed(page):
    """Wait until the page has asked for itself twice, so that one answer has been taken in."""
    for _ in range(2):
        async with page.expect_request_finished(lambda request: request.resource_type == "fetch"):
            await page.evaluate("() => document.dispatchEvent(new Event('visibilitychange'))")


async def search(page, words):
    async with page.expect_navigation():
        await page.get_by_role("searchbox").fill(words)
        await page.keyboard.press("Enter")
    await expect(page.locator("#indexing")).to_have_count(0)
