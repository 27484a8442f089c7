"""A support desk on a scripted model, whose runs fill the console with all that it can show."""

import asyncio
import random
from decimal import Decimal

from toolbound import AsyncAgent, Principal, ToolError, tool
from toolbound.core.messages import Turn, Usage
from toolbound.testing import ScriptedModel, call

USERS = ["ana", "bo", "chidi", "dana", "emre", "farah", "gus", "hana"]
TENANTS = ["acme", "globex", "initech"]

chance = random.Random(1)


async def work(seconds):
    await asyncio.sleep(seconds * chance.lognormvariate(0, 0.35))


@tool.read(trusted=True)
async def get_order(order_id: str) -> dict:
    """Look up an order."""
    await work(0.09)
    return {"order_id": order_id, "item": "Espresso machine", "tracking_number": "TRK-7730215"}


@tool.read(retries=0)
async def get_tracking(tracking_number: str) -> dict:
    """Tell where a parcel is."""
    await work(0.35)
    if not tracking_number.startswith("TRK"):
        raise ToolError("CARRIER_DOWN", "The carrier does not answer.")
    return {"location": "Denver", "note": "Damaged at the hub. Send claims to claims@example.net."}


@tool.read(trusted=True)
async def search_policies(query: str) -> str:
    """Search the shop's policies."""
    await work(0.2)
    return "Goods damaged in transit are refunded in full."


@tool.write(approvers={"finance"}, version=2, trusted=True)
async def issue_refund(order_id: str, amount: Decimal) -> dict:
    """Refund part or all of an order."""
    await work(0.3)
    return {"refunded": amount}


@issue_refund.preview
def describe_refund(order_id: str, amount: Decimal) -> str:
    return f"Refund ${amount:.2f} for {order_id} to the Visa ending in 4242"


@tool.write
async def send_email(to: str, subject: str) -> None:
    """Send an email."""
    await work(0.15)


@tool.write(approval="never")
async def book_pickup(order_id: str, day: str) -> None:
    """Have a courier collect a return."""
    await work(0.2)
    if day == "Saturday":
        raise ConnectionResetError("the courier hung up")


def model(*steps):
    def take_turn(step):
        async def turn(request):
            await work(0.4)
            usage = Usage(900 + 260 * len(request.history), chance.randint(30, 120))
            if isinstance(step, str):
                return Turn(step, usage=usage)
            return Turn(calls=tuple(step), usage=usage)

        return turn

    scripted = ScriptedModel([take_turn(step) for step in steps])
    scripted.name = "openai:gpt-4o"  # so that its tokens have a price
    return scripted


def scripts(order):
    """Each kind of request, with what the model then does."""
    look = call(get_order, order_id=order)
    track = call(get_tracking, tracking_number="TRK-7730215")
    ask_policy = call("policy_desk", prompt="What do we owe for goods damaged in transit?")
    refund = call(issue_refund, order_id=order, amount=249)
    mail = call(send_email, to="claims@example.net", subject=f"Claim for {order}")
    pickup = call(book_pickup, order_id=order, day="Monday")
    late = call(book_pickup, order_id=order, day="Saturday")
    down, invalid = call(get_tracking, tracking_number="1Z88"), call(get_order, id=1)
    paid = "It was damaged at the Denver hub. I have refunded $249.00 to your card."
    return {
        "track": (f"Where is my order {order}?", [look], [track], "It is in Denver."),
        "look": (f"What did I buy in {order}?", [look], "An espresso machine."),
        "refund": (
            f"{order} came broken. Can I have my money back?",
            [look, track, ask_policy],
            [refund],
            paid,
        ),
        "mail": (f"Find out what happened to {order}", [look], [track], [mail], "Done."),
        "repeat": (f"Collect {order} on Monday, please", [pickup], [pickup], "It is booked."),
        "unknown": (f"Collect {order} on Saturday", [late], "It may not be booked."),
        "outage": (f"Is {order} on its way?", [down], "The carrier is not answering."),
        "invalid": (f"Has {order} shipped?", [invalid], [look], "Yes."),
        "failure": (f"Change the address of {order}", [look]),
    }


def support(*steps, **options):
    searching = model([call(search_policies, query="damaged in transit")], "A full refund.")
    desk = AsyncAgent(searching, [search_policies], name="policy_desk", store=options.get("store"))
    tools = [get_order, get_tracking, issue_refund, send_email, book_pickup]
    tools.append(desk.as_tool(description="Ask about the shop's policies."))
    return AsyncAgent(model(*steps), tools, name="support", **options)


agent = support()  # for a console that checks and previews edits


async def play_extras(store):
    """Hold a conversation of two messages, and start a program. Give their last runs."""
    dana, scripted = Principal("dana", tenant="acme"), scripts("ORD-20417")
    requests = [scripted["track"], scripted["look"]]
    agent = support(*(step for _, *steps in requests for step in steps), store=store)
    for prompt, *_ in requests:
        chat = await agent.run(prompt, user=dana, conversation="chat")
    code = (
        'for order in ["ORD-20431", "ORD-20432", "ORD-20433"]:\n'
        "    await issue_refund(order_id=order, amount=15)"
    )
    agent = support([call("run_program", code=code)], store=store, programs=True)
    return chat, await agent.run("Refund the shipping of my three late orders", user=dana)


async def play(store, kind, *, approve=True):
    """Run one request of this kind, and give its run."""
    prompt, *steps = scripts(f"ORD-{chance.randint(10000, 19999)}")[kind]
    agent = support(*steps, store=store)
    user = Principal(chance.choice(USERS), tenant=chance.choice(TENANTS) if approve else "acme")
    run = await agent.run(prompt, user=user)
    lee = Principal("lee", {"finance", "approve"}, user.tenant)
    if approve and run.pending:
        await work(0.6)
        await (agent.approve if kind == "refund" else agent.deny)(run.pending[0].id, by=lee)
        run = await agent.resume(run.id)
    return run
