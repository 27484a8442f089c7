"""What the console and the chat server both ask of a request: who sent it, and from where."""

import inspect
from collections.abc import Awaitable, Callable

from starlette.concurrency import run_in_threadpool
from starlette.requests import Request

from toolbound.core.principal import Principal

Login = Callable[[Request], Principal | Awaitable[Principal | None] | None]


async def ask_login(login: Login, request: Request) -> Principal | None:
    """Return what the application's function says of a request. A plain one runs in a thread."""
    is_async = inspect.iscoroutinefunction(login)
    found = login(request) if is_async else await run_in_threadpool(login, request)
    return await found if inspect.isawaitable(found) else found


def is_from_own_page(request: Request) -> bool | None:
    """Tell whether a page of this origin sent a request, or return None if no page did.

    No page can forge or drop these headers. Another port of this host is another origin.
    """
    if site := request.headers.get("sec-fetch-site"):
        return site == "same-origin"
    origin = request.headers.get("origin")
    return None if origin is None else origin.partition("://")[2] == request.url.netloc
