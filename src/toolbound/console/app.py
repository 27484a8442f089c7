"""The console as an ASGI application."""

from collections.abc import Awaitable, Callable, Iterable
from pathlib import Path
from urllib.parse import urlencode

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Mount, Route, Router
from starlette.staticfiles import StaticFiles
from starlette.types import Receive, Scope, Send

from toolbound.console import actions, files, inbox, pages, steering
from toolbound.console.access import LoginGate, TokenGate
from toolbound.console.desk import Desk, Source, log
from toolbound.console.rendering import REFUSALS, message_page, sentence, status_of
from toolbound.console.visit import Visit
from toolbound.core import errors
from toolbound.core.principal import Principal, names
from toolbound.web import Login, is_from_own_page

Handler = Callable[[Visit], Awaitable[Response]]

_PAGES: dict[str, Handler] = {
    "/": inbox.inbox,
    "/call": inbox.call,
    "/together": inbox.together,
    "/runs": pages.runs,
    "/run": pages.run,
    "/conversation": pages.conversation,
    "/metrics": pages.metrics,
    "/result": files.result,
    "/download": files.download,
    "/media": files.media,
    "/attachment": files.attachment,
}
_ACTIONS: dict[str, Handler] = {
    "/approve": actions.on_one_card(actions.approve),
    "/deny": actions.on_one_card(actions.deny),
    "/resolve": actions.on_one_card(actions.resolve),
    "/complete": actions.on_one_card(actions.complete),
    "/decide": actions.decide_together,
    "/resume": steering.resume,
    "/cancel": steering.cancel,
}
_HEADERS = {
    "content-security-policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "img-src 'self'; connect-src 'self'; form-action 'self'; base-uri 'none'; "
    "frame-ancestors 'none'",
    "cache-control": "no-store",
    "referrer-policy": "same-origin",
    "x-content-type-options": "nosniff",
}


class Console:
    """An ASGI application, to serve by itself or to mount in another. It is never open to all.

    Args:
        source: A store's location, a toolbox, or the agents whose runs to resume once decided.
        login: Gives the `Principal` behind a request, or None. It takes the place of the token,
            and limits each page and action to what that person may see and decide.
        login_url: Where to send someone who is not signed in.
        auditors: Whoever holds all these scopes may also read others' runs in their tenant.
        token: With no `login`, the secret that opens the whole store. By default a new one.
        by: With no `login`, the person in whose name decisions are made.
    """

    def __init__(
        self,
        source: Source = None,
        *,
        login: Login | None = None,
        login_url: str | None = None,
        auditors: Iterable[str] = (),
        token: str | None = None,
        by: Principal | None = None,
    ) -> None:
        if (token or by) if login else (login_url or auditors):
            raise errors.ConfigurationError(
                "give a console either login (with login_url and auditors) or token and by"
            )
        self._gate = LoginGate(login, names(auditors), login_url) if login else TokenGate(token, by)
        self._desk = Desk(source)
        self._router = Router(
            [
                *(self._route("GET", path, page) for path, page in _PAGES.items()),
                *(self._route("POST", path, action) for path, action in _ACTIONS.items()),
                Mount("/static", StaticFiles(directory=Path(__file__).with_name("static"))),
                self._route("GET", "/{unknown:path}", pages.missing),
            ]
        )

    def url(self, base: str) -> str:
        """Return the address to open, given where the console is served. It holds any token."""
        token = {"token": self._gate.token} if isinstance(self._gate, TokenGate) else {}
        return f"{base.rstrip('/')}/{'?' if token else ''}{urlencode(token)}"

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await self._router(scope, receive, send)
        except HTTPException as refusal:  # of a static file or a method
            await Response(refusal.detail, refusal.status_code)(scope, receive, send)

    def _route(self, method: str, path: str, handler: Handler) -> Route:
        async def endpoint(request: Request) -> Response:
            response = await self._answer(request, handler)
            for name, value in _HEADERS.items():
                response.headers.setdefault(name, value)
            return response

        return Route(path, endpoint, methods=[method])

    async def _answer(self, request: Request, handler: Handler) -> Response:
        try:
            if request.method == "POST" and not is_from_own_page(request):
                raise HTTPException(403, "This request did not come from a page of the console.")
            viewer = await self._gate.admit(request)
            if isinstance(viewer, Response):
                return viewer
            return await handler(Visit(request, viewer, self._desk))
        except HTTPException as refusal:
            return message_page(request, str(refusal.detail), refusal.status_code, refusal.headers)
        except errors.StoreError as error:
            log.error("The console cannot use its store: %s", error)
            return message_page(request, "The store cannot be used. The log says why.", 503)
        except REFUSALS as error:
            return message_page(request, sentence(error), status_of(error))
