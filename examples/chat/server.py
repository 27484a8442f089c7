"""A shop assistant behind a chat page. Build the page first, as examples/README.md says."""

import argparse
import hashlib
import secrets
from pathlib import Path

import uvicorn
from pydantic import PositiveInt
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import FileResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from toolbound import AsyncAgent, Context, Principal, Tool, ToolError, ask_user, tool
from toolbound.ui import Chat

HERE = Path(__file__).parent
ORDERS = Path(".toolbound/orders.txt")
PRICES = {"lamp": 40, "chair": 120, "desk": 350}


def price_of(item: str) -> int:
    if item not in PRICES:
        raise ToolError("NOT_SOLD", f"The shop sells only: {', '.join(PRICES)}.")
    return PRICES[item]


@tool.read
def get_price(item: str) -> int:
    """Get the price of a lamp, a chair or a desk, in dollars."""
    return price_of(item)


@tool.write(approval="always")
def place_order(ctx: Context, item: str, quantity: PositiveInt) -> str:
    """Order an item for the user."""
    total = price_of(item) * quantity
    ORDERS.parent.mkdir(exist_ok=True)
    with ORDERS.open("a") as orders:
        print(ctx.user.id, item, quantity, total, file=orders)
    return f"Ordered, for ${total}."


@place_order.preview
def _(item: str, quantity: int) -> str:
    return f"Order {quantity} × {item} for ${price_of(item) * quantity}?"


# The page runs this one: only the browser knows its user's clock.
local_time = Tool.external(
    {"name": "local_time", "description": "Get the user's local time.", "parameters": {}},
    effect="read",
)

agent = AsyncAgent(
    "local",
    [get_price, place_order, local_time, ask_user],
    name="shop",
    instructions="You are the assistant of a small furniture shop. Keep your answers short.",
)


def visitor(request: Request) -> Principal | None:
    """Know each browser by a random cookie. Put your own login here."""
    token = request.cookies.get("visitor")
    return Principal(hashlib.sha256(token.encode()).hexdigest()[:32]) if token else None


def page(request: Request) -> Response:
    response = FileResponse(HERE / "index.html", headers={"cache-control": "no-store"})
    if visitor(request) is None:
        response.set_cookie("visitor", secrets.token_urlsafe(), httponly=True, samesite="lax")
    return response


def build_app(agent: AsyncAgent, built: Path = HERE / "dist") -> Starlette:
    chat = Chat(agent, login=visitor, ai_sdk=7)
    return Starlette(
        routes=[
            Route("/", page),
            Mount("/api/chat", chat),
            Mount("/dist", StaticFiles(directory=built)),
        ],
        lifespan=chat.lifespan,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="local", metavar="PROVIDER:NAME")
    parser.add_argument("--port", type=int, default=8000)
    given = parser.parse_args()
    if not (HERE / "dist/page.js").exists():
        parser.error("build the page first: cd examples/chat && npm install && npm run build")
    uvicorn.run(build_app(agent.replace(model=given.model)), host="127.0.0.1", port=given.port)
