"""Sending one request, and knowing whether the server can have acted on it."""

import asyncio
import io
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import aiohttp
from yarl import URL

from toolbound import connections
from toolbound.openapi.request import Request

MAX_REDIRECTS = 5

_BEFORE_SENDING = (
    aiohttp.ClientConnectorError,
    aiohttp.ConnectionTimeoutError,
    aiohttp.ClientHttpProxyError,
    aiohttp.InvalidURL,
)


class NoAnswer(Exception):
    """Its text is ours alone: aiohttp's own quotes the URL and the headers."""

    def __init__(self, reason: str, *, was_sent: bool = True, retryable: bool = True) -> None:
        super().__init__(reason)
        self.was_sent, self.retryable = was_sent, retryable


@dataclass(slots=True, repr=False)
class Answer:
    url: URL
    status: int
    headers: Mapping[str, str]
    media_type: str
    charset: str | None
    data: bytes = b""
    is_too_large: bool = False
    is_cut_off: bool = False


async def send(url: URL, request: Request, *, once: bool, seconds: float, limit: int) -> Answer:
    """Send a request. With `once` it leaves at most one time, whatever its connection does."""
    deadline = asyncio.get_running_loop().time() + seconds
    try:
        async with asyncio.timeout_at(deadline):
            response = await connections.request(
                request.method,
                url,
                headers=request.headers,
                data=io.BytesIO(request.body) if request.body else request.body,
                reuse=not once,
                proxy=connections.proxy_for(url),
                skip_auto_headers=("Content-Type",),
                middlewares=(_without_resending,) if once else (),
            )
    except (aiohttp.ClientError, OSError, ValueError) as error:
        raise _no_answer(error) from None
    async with response:
        headers = response.headers.copy()
        for name in response.headers:  # one that comes several times, as Link does, is one list
            if len(values := dict.fromkeys(response.headers.getall(name))) > 1:
                headers[name] = ", ".join(values)
        answer = Answer(url, response.status, headers, response.content_type, response.charset)
        await _read(response, answer, deadline, limit)
        return answer


async def _without_resending(request: aiohttp.ClientRequest, handler: Any) -> Any:
    # aiohttp sends a PUT or a DELETE again when it sees one of these.
    try:
        return await handler(request)
    except (aiohttp.ClientOSError, aiohttp.ServerDisconnectedError) as error:
        raise _no_answer(error) from None


def _no_answer(error: Exception) -> NoAnswer:
    if isinstance(error, connections.NotConnected):
        return NoAnswer(str(error), was_sent=False, retryable=error.retryable)
    if isinstance(error, aiohttp.ClientSSLError):
        return NoAnswer("no secure connection could be made", was_sent=False, retryable=False)
    if isinstance(error, _BEFORE_SENDING):
        return NoAnswer("the server could not be reached", was_sent=False)
    if isinstance(error, TimeoutError):
        return NoAnswer("the server did not answer in time")
    return NoAnswer("the connection was lost before a valid answer came")


async def _read(
    response: aiohttp.ClientResponse, answer: Answer, deadline: float, limit: int
) -> None:
    data = bytearray()
    try:
        async with asyncio.timeout_at(deadline):
            while len(data) <= limit and (chunk := await response.content.readany()):
                data += chunk
    except Exception:  # the status stands, whatever a decoder or the connection does next
        answer.is_cut_off = True
    answer.is_too_large = len(data) > limit
    if not (answer.is_cut_off or answer.is_too_large):
        answer.data = bytes(data)


async def fetch(
    url: URL, request: Request, *, seconds: float, limit: int, may_go: Callable[[URL], bool]
) -> Answer:
    """Send a read. Follow redirects on its own origin, and without headers to where it `may_go`."""
    deadline = asyncio.get_running_loop().time() + seconds
    for _ in range(MAX_REDIRECTS + 1):
        left = deadline - asyncio.get_running_loop().time()
        answer = await send(url, request, once=False, seconds=left, limit=limit)
        if (further := _redirect(answer)) is None:
            return answer
        method, headers, body = request.method, request.headers, request.body
        if answer.status not in (307, 308) and method != "HEAD":
            method, body = "GET", None
            headers = {name: value for name, value in headers.items() if name != "content-type"}
        if not is_same_origin(url, further):
            if body or not may_go(further):
                return answer
            headers = {"accept": headers.get("accept", "*/*")}
        url, request = further, Request(method, "", headers, body)
    raise NoAnswer(f"it was redirected more than {MAX_REDIRECTS} times", retryable=False)


def is_same_origin(one: URL, other: URL) -> bool:
    return (one.scheme, one.host, one.port) == (other.scheme, other.host, other.port)


def _redirect(answer: Answer) -> URL | None:
    if answer.status not in (301, 302, 303, 307, 308) or "location" not in answer.headers:
        return None
    try:
        further = answer.url.join(URL(answer.headers["location"], encoded=True))
        is_web = further.scheme in ("https", answer.url.scheme) and further.host and further.port
        return further.with_user(None) if is_web else None
    except ValueError:
        return None
