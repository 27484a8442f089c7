"""A real application, driven through the document that it serves."""

import socket
import threading
from decimal import Decimal
from typing import Annotated, Literal

import pytest
import uvicorn
from fastapi import Cookie, Depends, FastAPI, Form, Header, HTTPException, Query, UploadFile
from fastapi.responses import Response
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from pydantic import BaseModel, Field

from tests.boundary.common import eventually
from toolbound import Agent, Media, Principal, Toolbox, openapi
from toolbound.testing import ScriptedModel, call

app = FastAPI(generate_unique_id_function=lambda route: route.name)


class Card(BaseModel):
    kind: Literal["card"]
    last4: str = Field(pattern=r"^\d{4}$")


class Cash(BaseModel):
    kind: Literal["cash"]


class Line(BaseModel):
    price: Decimal = Field(gt=0)
    extras: list["Line"] = []


class Order(BaseModel):
    customer: str
    lines: list[Line]
    payment: Card | Cash = Field(discriminator="kind")
    note: str | None = None


@app.post("/customers/{customer}/orders", status_code=201)
def place(
    customer: str,
    order: Order,
    idempotency_key: Annotated[str, Header()],
    proof: Annotated[HTTPAuthorizationCredentials, Depends(HTTPBearer())],
):
    if proof.credentials != f"token-of-{customer}":
        raise HTTPException(403, f"{proof.credentials} is not theirs")
    return {"order": order, "has_key": bool(idempotency_key)}


@app.get("/search")
def search(
    tag: Annotated[list[str] | None, Query()] = None,
    open: bool = False,
    x_region: Annotated[str | None, Header()] = None,
    theme: Annotated[str | None, Cookie()] = None,
):
    return [tag, open, x_region, theme]


@app.post("/reviews")
def review(stars: Annotated[int, Form()], words: Annotated[list[str], Form()]):
    return [stars, words]


@app.post("/photos")
async def upload(files: list[UploadFile], caption: Annotated[str, Form()]):
    return [caption, *[[f.filename, f.content_type, list(await f.read())] for f in files]]


@app.put("/prices")
def reprice(line: Line | None = None):
    return {"line": line}


@app.get("/logo")
def logo():
    return Response(b"\x89PNG", media_type="image/png")


@pytest.fixture(scope="module")
def url():
    server = uvicorn.Server(uvicorn.Config(app, log_level="error"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        eventually(lambda: server.started)
        yield f"http://127.0.0.1:{listener.getsockname()[1]}/openapi.json"
        server.should_exit = True
        thread.join()


@pytest.mark.parametrize(
    ("name", "arguments", "value"),
    [
        ("search", {"tag": None}, [None, False, None, None]),
        (
            "search",
            {"tag": ["a,b", "é &"], "open": True, "x-region": "eu", "theme": "dark"},
            [["a,b", "é &"], True, "eu", "dark"],
        ),
        ("review", {"stars": 5, "words": ["a+b", "c"]}, [5, ["a+b", "c"]]),
        (
            "upload",
            {"caption": "é", "files": ["hi", "data:image/png;name=a.png;base64,/wA="]},
            ["é", ["files.txt", "text/plain", [104, 105]], ["a.png", "image/png", [255, 0]]],
        ),
        ("reprice", {}, {"line": None}),
        ("reprice", {"price": "1.10"}, {"line": {"price": "1.10", "extras": []}}),
    ],
)
def test_the_application_receives_what_was_given(url, name, arguments, value):
    result = Toolbox(openapi.load(url)).call(name, arguments)
    assert (result.error, result.value) == (None, value)


def test_an_image_comes_back_as_media(url):
    assert Toolbox(openapi.load(url)).call("logo").media == (Media(b"\x89PNG", "image/png"),)


def test_an_agent_orders_as_its_user_after_mending_its_arguments(url):
    tools = openapi.load(
        url,
        auth=lambda ctx: f"token-of-{ctx.user.id}",
        rules={"*": {"bind": {"customer": lambda ctx: ctx.user.id}}},
    )
    lines = [{"price": 2, "extras": [{"price": "0.50"}]}]
    model = ScriptedModel(
        [
            call("place", lines=lines, payment={"kind": "card", "last4": "12"}),
            call("place", lines=lines, payment={"kind": "cash"}),
            "Ordered.",
        ]
    )
    agent = Agent(model, tools)
    run = agent.run("Order lunch", user=Principal("ana"))
    assert run.output == "Ordered." and "payment.last4" in run.calls[0].error.message
    placed = agent.result(run.calls[1].id)
    assert placed["has_key"] and placed["order"]["customer"] == "ana"
    assert placed["order"]["lines"][0]["extras"][0]["price"] == "0.50"
