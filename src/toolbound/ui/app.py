"""The ASGI application: its routes, and how its errors reach a client."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import asynccontextmanager
from functools import partial
from typing import Annotated, Any, Literal
from urllib.parse import quote

import msgspec
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, PlainTextResponse, Response
from starlette.routing import Route, Router
from starlette.types import Receive, Scope, Send

from toolbound.agent import AsyncAgent
from toolbound.blocking import Agent
from toolbound.core.errors import ConfigurationError, NotFound
from toolbound.core.messages import JsonObject
from toolbound.core.principal import Principal
from toolbound.ui.access import demand_own_origin, is_origin, read_body, signed_in
from toolbound.ui.agui import AgUiEncoder
from toolbound.ui.agui import posts as agui_posts
from toolbound.ui.encoder import FAILED, Encoder
from toolbound.ui.posts import Post, checked_id
from toolbound.ui.reply import Reply, pick_up, play, take_post
from toolbound.ui.runner import Runner
from toolbound.ui.streaming import EventStream, Write, to_json
from toolbound.ui.thread import PAGE, UNFINISHED, Thread
from toolbound.ui.vercel import VercelEncoder
from toolbound.ui.vercel import posts as vercel_posts
from toolbound.web import Login

LONGEST_PAGE = 200
# Any other type is only downloaded, since it could be a page or a script of the uploader's.
_SHOWN_INLINE = ("image/png", "image/jpeg", "image/gif", "image/webp")

Handler = Callable[[Request, Principal], Awaitable[Response]]

log = logging.getLogger("toolbound")


class _Page(msgspec.Struct):
    format: Literal["vercel", "ag-ui"] = "vercel"
    limit: int = PAGE
    before: Annotated[float, msgspec.Meta(gt=-1e15, lt=1e15)] | None = None


class Chat:
    """Serve an agent to chat pages, over AG-UI and the Vercel AI SDK's stream.

    Args:
        login: Returns the `Principal` of a request, or None to refuse it. It may be async.
        origins: Other sites whose pages may post here, such as "https://app.example.com".
        ai_sdk: The oldest major version of the Vercel AI SDK among the clients.
        advance: False only records messages and answers, and leaves the runs to workers.
        max_body: The most bytes in a request.
        keep_alive: Seconds between the comments that keep a stream's connection open.
    """

    def __init__(
        self,
        agent: Agent[Any] | AsyncAgent[Any],
        *,
        login: Login,
        origins: Iterable[str] = (),
        ai_sdk: Literal[6, 7] = 6,
        advance: bool = True,
        max_body: int = 100_000_000,
        keep_alive: float = 15.0,
    ) -> None:
        self._origins = frozenset([origins] if isinstance(origins, str) else origins)
        if not isinstance(agent, Agent | AsyncAgent):
            raise ConfigurationError(f"Chat serves an agent, not {type(agent).__name__}")
        if not callable(login):
            raise ConfigurationError("login is a function from a request to a Principal or None")
        if not all(map(is_origin, self._origins)):
            raise ConfigurationError('an origin is exact and has no path: "https://example.com"')
        if ai_sdk not in (6, 7):
            raise ConfigurationError(f"ai_sdk is 6 or 7, not {ai_sdk!r}")
        if not all(isinstance(n, int | float) and n > 0 for n in (max_body, keep_alive)):
            raise ConfigurationError("max_body and keep_alive are positive numbers")
        self._runner, self._login = Runner(agent, advance), login
        self._ai_sdk, self._max_body, self._keep_alive = ai_sdk, max_body, keep_alive
        routes = [
            self._route("POST", "/", self._post),
            self._route("GET", "/{chat:path}/stream", self._stream),
            self._route("GET", "/{chat:path}/messages", self._messages),
            self._route("GET", "/{chat:path}/attachment", self._attachment),
            self._route("POST", "/{chat:path}/stop", self._stop),
        ]
        self._router = Router(routes, redirect_slashes=False, lifespan=self.lifespan)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._router(scope, receive, send)

    @asynccontextmanager
    async def lifespan(self, app: object = None) -> AsyncIterator[None]:
        """Hold up a server's shutdown until the runs that it advances have ended or wait."""
        yield
        await self._runner.on_own_loop(self._runner.drain())

    def _route(self, method: str, path: str, handler: Handler) -> Route:
        async def endpoint(request: Request) -> Response:
            try:
                if method == "POST":
                    demand_own_origin(request, self._origins)
                response = await handler(request, await signed_in(self._login, request))
            except HTTPException as refusal:
                response = _refused(refusal)
            except NotFound:
                response = PlainTextResponse("Not found.", 404)
            except ClientDisconnect:
                response = PlainTextResponse("The request was cut off.", 400)
            except Exception:
                log.exception("A chat's request failed")
                response = PlainTextResponse(FAILED, 500)
            response.headers.setdefault("cache-control", "no-store")
            response.headers["x-content-type-options"] = "nosniff"
            return response

        return Route(path, endpoint, methods=[method])

    async def _thread(self, request: Request, user: Principal, name: str = "") -> Thread:
        name = name or checked_id("A chat's id", request.path_params["chat"])
        thread = Thread(self._runner.agent, user, name, quote(request.scope.get("root_path", "")))
        await self._runner.on_own_loop(thread.demand_own())
        return thread

    async def _post(self, request: Request, user: Principal) -> Response:
        post, encoder = await self._read(request)
        thread, runner = await self._thread(request, user, post.chat), self._runner

        async def take() -> Reply:
            # A request that is cancelled midway would leave a message that nothing advances.
            taking = runner.spawn(take_post(runner, thread, post, encoder.can_reset))
            return await asyncio.shield(taking)

        return self._events(thread, await runner.on_own_loop(take()), encoder)

    async def _read(self, request: Request) -> tuple[Post, Encoder]:
        body = await read_body(request, self._max_body)
        try:
            given = msgspec.json.decode(body, type=JsonObject)
            if "threadId" in given:
                external = await self._runner.on_own_loop(self._runner.external_tools())
                return agui_posts.read_post(given, external)
            return vercel_posts.read_post(given, self._ai_sdk)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as fault:
            raise HTTPException(400, f"The request cannot be read: {fault}") from None

    def _events(self, thread: Thread, reply: Reply, encoder: Encoder) -> Response:
        async def produce(write: Write) -> None:
            await self._runner.on_own_loop(play(thread, reply, encoder, write))

        return EventStream(produce, encoder.headers, self._keep_alive)

    async def _stream(self, request: Request, user: Principal) -> Response:
        thread, replays = await self._thread(request, user), "replay" in request.query_params
        reply = await self._runner.on_own_loop(pick_up(self._runner, thread, replays))
        if reply is None:
            return Response(status_code=204)
        return self._events(thread, reply, VercelEncoder(self._ai_sdk))

    async def _messages(self, request: Request, user: Principal) -> Response:
        try:
            page = msgspec.convert(dict(request.query_params), _Page, strict=False)
        except msgspec.ValidationError as fault:
            raise HTTPException(400, str(fault)) from None
        if not 0 < page.limit <= LONGEST_PAGE:
            raise HTTPException(400, f"limit is between 1 and {LONGEST_PAGE}.")
        new = AgUiEncoder if page.format == "ag-ui" else partial(VercelEncoder, self._ai_sdk)
        thread = await self._thread(request, user)
        history = await self._runner.on_own_loop(thread.history(new, page.limit, page.before))
        is_unfinished = any(run.status in UNFINISHED for run in history.runs)
        body = {"messages": history.messages, "before": history.before, "unfinished": is_unfinished}
        return Response(to_json(body), media_type="application/json")

    async def _attachment(self, request: Request, user: Principal) -> Response:
        query, thread = request.query_params, await self._thread(request, user)
        reading = thread.attachment(query.get("run"), query.get("id", ""))
        media = await self._runner.on_own_loop(reading)
        is_inline = media.mime_type in _SHOWN_INLINE
        name = quote(media.name or "attachment", safe="")
        how = "inline" if is_inline else "attachment"
        headers = {
            "content-disposition": f"{how}; filename*=UTF-8''{name}",
            "content-security-policy": "sandbox; default-src 'none'",
        }
        kind = media.mime_type if is_inline else "application/octet-stream"
        return Response(media.data, headers=headers, media_type=kind)

    async def _stop(self, request: Request, user: Principal) -> Response:
        thread = await self._thread(request, user)
        await self._runner.on_own_loop(thread.stop())
        return Response(status_code=204)


def _refused(refusal: HTTPException) -> Response:
    # A login may raise FastAPI's subclass, whose detail can be any JSON.
    detail: object = refusal.detail
    if isinstance(detail, str):
        return PlainTextResponse(detail, refusal.status_code, refusal.headers)
    return JSONResponse({"detail": detail}, refusal.status_code, refusal.headers)
