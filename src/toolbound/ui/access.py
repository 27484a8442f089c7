"""What a request must pass before it is read: the login, its origin and its size."""

from collections.abc import Collection
from urllib.parse import urlsplit

from starlette.exceptions import HTTPException
from starlette.requests import Request

from toolbound.core.principal import Principal
from toolbound.web import Login, ask_login, is_from_own_page


async def signed_in(login: Login, request: Request) -> Principal:
    """Return the user of a request, or refuse it."""
    user = await ask_login(login, request)
    if user is None:
        raise HTTPException(401, "Sign in first.")
    if not isinstance(user, Principal):
        raise TypeError(f"login returns a Principal or None, not {type(user).__name__}")
    return user


def demand_own_origin(request: Request, origins: Collection[str]) -> None:
    """Refuse what another site has made a browser send, with its user's cookies."""
    if is_from_own_page(request) is False and request.headers.get("origin") not in origins:
        raise HTTPException(403, "This request came from another site. See Chat(origins=).")


def is_origin(text: object) -> bool:
    if not isinstance(text, str):
        return False
    parts = urlsplit(text)
    return bool(parts.netloc) and text == f"{parts.scheme}://{parts.netloc}" and "*" not in text


async def read_body(request: Request, limit: int) -> bytearray:
    """Read a JSON body, and stop as soon as it is over the limit."""
    # A form cannot send this type, and a script of another site must ask first.
    if request.headers.get("content-type", "").partition(";")[0].strip() != "application/json":
        raise HTTPException(415, "Send the request as application/json.")
    too_large = HTTPException(413, f"The request is over the limit of {limit:,} bytes.")
    declared = request.headers.get("content-length", "")
    if declared.isdecimal() and int(declared) > limit:
        raise too_large
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > limit:
            raise too_large
    return body
