"""The support agent as a FastAPI service: a chat, a worker, webhooks and the console."""

import argparse
import asyncio
import secrets
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Annotated

import standardwebhooks
import uvicorn
from fastapi import Body, Depends, FastAPI, HTTPException, Request, Response
from fastapi.responses import JSONResponse, RedirectResponse
from fastapi.sse import EventSourceResponse

from examples import support
from examples.support import SHOPS, send
from toolbound import AlreadyDecided, AsyncAgent, NotFound, Principal, Run, Webhook, events
from toolbound.console import Console
from toolbound.engines import serve

USERS = [
    Principal("ana", tenant="acme"),
    Principal("lee", scopes={"finance"}, tenant="acme"),
    Principal("gus", tenant="globex"),
    Principal("kim", scopes={"finance"}, tenant="globex"),
]
SESSIONS = {secrets.token_urlsafe(): user for user in USERS}  # stands in for your own login
WEBHOOK_SECRET = secrets.token_hex(32)  # from your settings, if the receiver is another service


def signed_in(request: Request) -> Principal | None:
    return SESSIONS.get(request.cookies.get("session"))


def demand_user(request: Request) -> Principal:
    if user := signed_in(request):
        return user
    raise HTTPException(401, "Sign in first.")


User = Annotated[Principal, Depends(demand_user)]


def build_app(agent: AsyncAgent, url: str) -> FastAPI:
    agent = agent.replace(notify=Webhook(f"{url}/notifications", WEBHOOK_SECRET))

    @asynccontextmanager
    async def with_worker(app: FastAPI) -> AsyncIterator[None]:
        """Go on with whatever is decided or completed, also while the service was down."""
        worker = asyncio.create_task(serve(agent))
        yield
        worker.cancel()
        await asyncio.wait([worker])

    app = FastAPI(openapi_url=None, lifespan=with_worker)
    app.mount("/console", Console(agent, login=signed_in))

    @app.get("/login")
    def login(session: str) -> Response:
        response = RedirectResponse("/console/")
        response.set_cookie("session", session, httponly=True, samesite="lax")
        return response

    @app.post("/runs", response_class=EventSourceResponse)
    async def start_run(
        user: User,
        prompt: Annotated[str, Body(pattern=r"\S", max_length=10_000)],
        conversation: Annotated[str | None, Body(pattern=r"^[ -~]{1,200}$")] = None,
    ) -> AsyncIterator[dict]:
        """Stream the answer to one message. A client that leaves cancels its run."""
        async for event in agent.stream(prompt, user=user, conversation=conversation):
            if told := for_client(event):
                yield told

    @app.get("/runs/{run_id}")
    async def get_run(user: User, run_id: str) -> dict:
        return summary(await agent.get(run_id, user=user))  # another's run is NotFound

    @app.post("/notifications")
    async def hear(request: Request) -> None:
        try:
            event = standardwebhooks.Webhook(WEBHOOK_SECRET).verify(
                await request.body(), dict(request.headers)
            )
        except (standardwebhooks.WebhookVerificationError, ValueError):
            raise HTTPException(401, "The signature is wrong.") from None
        pass_on(event["data"], url)

    @app.post("/exports/{tenant}/{token}")
    async def end_export(tenant: str, token: str, link: Annotated[str, Body(embed=True)]) -> None:
        query = "SELECT call_id FROM exports WHERE token = ?"
        found = tenant in SHOPS and await asyncio.to_thread(SHOPS[tenant].run, query, token)
        if not found:
            raise NotFound("there is no such export")
        await agent.complete(found[0]["call_id"], link)  # a second time, it is AlreadyDecided

    @app.exception_handler(NotFound)
    @app.exception_handler(AlreadyDecided)
    def refuse(request: Request, error: Exception) -> Response:
        return JSONResponse({"detail": str(error)}, 404 if isinstance(error, NotFound) else 409)

    return app


def pass_on(heard: dict, url: str) -> None:
    """Tell people of a notification. One may come twice, and then has the same `heard["id"]`."""
    user, call, run = heard["user"], heard.get("call"), heard.get("run")
    if call and "finance" in call["approvers"]:
        # The link names the call and grants nothing: the console asks the login who is there.
        send(f"finance of {user['tenant']}", f"please decide at {url}/console/call?id={call['id']}")
    elif run and run["follows"] and run["text"]:  # nobody was streaming this answer
        send(f"{user['id']} of {user['tenant']}", repr(run["text"]))


def for_client(event: events.Event) -> dict | None:
    """Choose what a customer sees. Tools' results stay on the server."""
    match event:
        case events.RunStarted(run_id, conversation):
            return {"type": "started", "run": run_id, "conversation": conversation}
        case events.TextDelta(text):
            return {"type": "text", "text": text}
        case events.TextDiscarded():
            return {"type": "discard"}
        case events.CallStarted(_, tool, arguments):
            return {"type": "call", "tool": tool, "arguments": arguments}
        case events.RunFinished(run):
            return {"type": "finished", **summary(run)}
    return None


def summary(run: Run) -> dict:
    """Say what became of each call, since a model's own account of that may be wrong."""
    calls = [[each.tool, each.error.code if each.error else each.status] for each in run.calls]
    return {"run": run.id, "status": run.status, "text": run.text, "calls": calls}


def main(agent: AsyncAgent, port: int) -> None:
    listener = socket.create_server(("127.0.0.1", port))
    url = f"http://127.0.0.1:{listener.getsockname()[1]}"
    for session, user in SESSIONS.items():
        send(f"{user.id} of {user.tenant}", f"sign in at {url}/login?session={session}")
    uvicorn.Server(uvicorn.Config(build_app(agent, url), log_level="warning")).run([listener])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="local", metavar="PROVIDER:NAME")
    parser.add_argument("--port", type=int, default=8000)
    given = parser.parse_args()
    main(support.agent.replace(model=given.model), given.port)
