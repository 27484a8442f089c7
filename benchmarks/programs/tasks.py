"""The tasks, each with a reference solution by direct calls and one as a program.

A direct solution yields the calls of a turn and is sent their results. It makes every call in the
first turn that could have it, and does its sums without a fault or a token of thought.
"""

import json
import re
from collections import Counter
from collections.abc import Callable, Generator
from typing import Any, NamedTuple

from benchmarks.programs import shop
from benchmarks.programs.shop import get_part, list_customers, list_orders, list_refunds


class Task(NamedTuple):
    prompt: str
    tools: list[Callable[..., Any]]
    direct: Callable[[], Generator[list[tuple[str, dict]], list[Any], Any]]
    code: str
    answer: list[Any]  # what a right answer names
    vouchers: tuple[str, ...] = ()

    def is_solved(self, output: str) -> bool:
        words = set(re.findall(r"[\w-]+", re.sub(r"(?<=\d),(?=\d{3}\b)", "", output).lower()))
        is_named = {str(each).lower() for each in self.answer} <= words
        return is_named and sorted(shop.vouchers) == sorted(self.vouchers)


def all_pages(*listings):
    rows = {name: [] for name, _ in listings}
    while listings:
        pages = yield list(listings)
        for (name, _), page in zip(listings, pages, strict=True):
            rows[name] += page["rows"]
        listings = [
            (name, given | {"cursor": page["next"]})
            for (name, given), page in zip(listings, pages, strict=True)
            if page["next"]
        ]
    return rows.values()


def paging(rows, tool, given=""):
    return f"""page = await {tool}({given})
{rows} = page["rows"]
while page["next"]:
    page = await {tool}({given + ", " if given else ""}cursor=page["next"])
    {rows} += page["rows"]
"""


def best_region(orders, customers):
    regions, totals = {each["id"]: each["region"] for each in customers}, Counter()
    for order in orders:
        totals[regions[order["customer"]]] += order["cents"]
    return list(totals.most_common(1)[0])


def join():
    return best_region(*(yield from all_pages(("list_orders", {}), ("list_customers", {}))))


def short_refunds(orders, refunds):
    paid = {each["order"]: each["cents"] for each in refunds}
    return [o["id"] for o in orders if o["status"] == "returned" and paid[o["id"]] < o["cents"]]


def reconcile():
    listings = ("list_orders", {"status": "returned"}), ("list_refunds", {})
    return short_refunds(*(yield from all_pages(*listings)))


def latest(orders):
    return [o["id"] for o in orders if o["status"] == "open" and o["days_late"] > 28]


def vouchers():
    (orders,) = yield from all_pages(("list_orders", {"status": "open"}))
    return len((yield [("send_voucher", {"order_id": each}) for each in latest(orders)]))


def chain():
    part = {"replaced_by": "P-0"}
    while part["replaced_by"]:
        (part,) = yield [("get_part", {"sku": part["replaced_by"]})]
    return part["sku"]


def stock(count, *, together):
    def direct():
        parts = yield [("get_part", {"sku": f"P-{n}"}) for n in range(count)]
        return sum(part["in_stock"] for part in parts)

    one_by_one = f"""total = 0
for n in range({count}):
    total += (await get_part(sku=f"P-{{n}}"))["in_stock"]
total"""
    gathered = f"""import asyncio
parts = await asyncio.gather(*[get_part(sku=f"P-{{n}}") for n in range({count})])
sum(part["in_stock"] for part in parts)"""
    return Task(
        f"How many of the parts P-0 to P-{count - 1} are in stock, all together?",
        [get_part],
        direct,
        gathered if together else one_by_one,
        [sum(shop.PARTS[f"P-{n}"]["in_stock"] for n in range(count))],
    )


def look_up():
    (part,) = yield [("get_part", {"sku": "P-7"})]
    return part["in_stock"]


TASKS = {
    "join": Task(
        "Which region's customers have ordered the most, and for how many cents?",
        [list_orders, list_customers],
        join,
        paging("orders", "list_orders")
        + paging("customers", "list_customers")
        + """regions = {customer["id"]: customer["region"] for customer in customers}
totals = {}
for order in orders:
    region = regions[order["customer"]]
    totals[region] = totals.get(region, 0) + order["cents"]
max(totals.items(), key=lambda total: total[1])""",
        best_region(shop.ORDERS, shop.CUSTOMERS),
    ),
    "reconcile": Task(
        "Which returned orders were refunded less than they cost?",
        [list_orders, list_refunds],
        reconcile,
        paging("orders", "list_orders", 'status="returned"')
        + paging("refunds", "list_refunds")
        + """paid = {refund["order"]: refund["cents"] for refund in refunds}
[order["id"] for order in orders if paid[order["id"]] < order["cents"]]""",
        short_refunds(shop.ORDERS, shop.PAYMENTS),
    ),
    "vouchers": Task(
        "Send a voucher for each open order that is over 28 days late. How many were there?",
        [list_orders, shop.send_voucher],
        vouchers,
        paging("orders", "list_orders", 'status="open"')
        + """late = [order["id"] for order in orders if order["days_late"] > 28]
for order_id in late:
    await send_voucher(order_id=order_id)
len(late)""",
        [len(latest(shop.ORDERS))],
        tuple(latest(shop.ORDERS)),
    ),
    "chain": Task(
        "Part P-0 has been replaced many times over. Which part is the newest in that line?",
        [get_part],
        chain,
        """part = await get_part(sku="P-0")
while part["replaced_by"]:
    part = await get_part(sku=part["replaced_by"])
part["sku"]
""",
        [shop.NEWEST_PART],
    ),
    "stock-100": stock(100, together=True),
    "stock-1000": stock(1000, together=False),
    "stock-1000-gathered": stock(1000, together=True),
    "look-up": Task(
        "How many of part P-7 are in stock?",
        [get_part],
        look_up,
        '(await get_part(sku="P-7"))["in_stock"]',
        [shop.PARTS["P-7"]["in_stock"]],
    ),
}


def next_step(task, request):
    """Return the calls of the scripted model's next turn, or its answer, from what it is sent."""
    turns = []
    for message in request["messages"]:
        if message["role"] == "assistant":
            turns.append([])
        elif message["role"] == "tool":
            turns[-1].append(message["content"])
    offered = {each["function"]["name"] for each in request["tools"]}
    for runner in offered & {"run_program", "run_code"}:
        return turns[0][0] if turns else [(runner, {"code": task.code})]
    solution = task.direct()
    try:
        calls = next(solution)
        for results in turns:
            calls = solution.send([json.loads(each) for each in results])
    except StopIteration as end:
        return json.dumps(end.value)
    return calls
