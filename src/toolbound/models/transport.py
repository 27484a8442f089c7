"""HTTP for every dialect: one request, and its reply read as it arrives."""

import asyncio
import contextlib
from collections.abc import Mapping, Sequence

import aiohttp
from aiohttp.abc import AbstractStreamWriter
from yarl import URL

from toolbound import connections
from toolbound.core.errors import ConfigurationError, ModelError
from toolbound.models.failures import http_failure
from toolbound.models.reader import Reader

LINGER_SECONDS = 0.25
# Once a turn has ended, only its usage can still follow.
TRAILER_SECONDS = 5.0
MAX_REPLY_BYTES = 256 << 20
MAX_ERROR_BYTES = 1 << 20
_LARGE_BODY_BYTES = 1 << 20
_SLICE_BYTES = 4 << 20  # encrypting this much holds up the event loop for a few milliseconds
# No keep-alive is this long, so such an event counts as progress while it is still arriving.
_LARGE_EVENT_BYTES = 4096


class Route:
    """One URL, and the proxy that the environment names for it."""

    def __init__(self, url: str, timeout: float) -> None:
        # What is escaped already goes out as it is, since a signature may cover it.
        self._url = URL(url, encoded="%" in url and url.isascii() and " " not in url)
        self.url = str(self._url)
        self.server = f"{self._url.host_subcomponent}:{self._url.port}"
        self._timeout = timeout
        self._proxy = connections.proxy_for(self._url)

    async def post(
        self, headers: Mapping[str, str], body: Sequence[bytes], reader: Reader, reuse: bool
    ) -> None:
        """Send a request, once, and feed the reply to the reader, or raise `ModelError`."""
        try:
            async with asyncio.timeout(None) as scope:
                silence = _Silence(scope, self._timeout)
                try:
                    async with await self._send(headers, body, reuse) as response:
                        await _read(response, reader, silence)
                finally:
                    silence.timer.cancel()
        except (aiohttp.ClientError, OSError) as error:
            if not reader.finished:
                raise self._failure(error, reuse) from None

    async def _send(
        self, headers: Mapping[str, str], body: Sequence[bytes], reuse: bool
    ) -> aiohttp.ClientResponse:
        is_large = sum(map(len, body)) > _LARGE_BODY_BYTES
        data = _LargeBody(body) if is_large else aiohttp.BytesPayload(b"".join(body))
        try:
            return await connections.request(
                "POST", self._url, data=data, headers=headers, proxy=self._proxy, reuse=reuse
            )
        except aiohttp.ClientError:
            raise  # some are also a ValueError
        except ValueError as error:
            raise ConfigurationError(f"the request cannot be made: {error}") from None

    def _failure(self, error: Exception, reuse: bool) -> ModelError:
        if isinstance(error, connections.NotConnected):
            return ModelError(str(error), code="connection", retryable=error.retryable)
        if isinstance(error, aiohttp.ClientConnectorCertificateError):
            advice = "to trust its issuer, add that to the system's store or to SSL_CERT_FILE"
            return ModelError(f"the connection failed: {error} ({advice})", code="connection")
        if isinstance(error, aiohttp.ConnectionTimeoutError):
            return ModelError("could not connect in time", code="timeout", retryable=True)
        if isinstance(error, TimeoutError):
            message = f"timed out: no answer for {self._timeout:g} s"
            return ModelError(message, code="timeout", retryable=True)
        # The text of a response error holds the URL, and so perhaps a proxy's password.
        reason = error.message if isinstance(error, aiohttp.ClientResponseError) else str(error)
        # Servers close kept connections unannounced, which is no reason to wait.
        lost = isinstance(error, aiohttp.ClientConnectionError)
        stale = reuse and lost and not isinstance(error, aiohttp.ClientConnectorError)
        return ModelError(
            f"the connection failed: {reason or type(error).__name__}",
            code="connection",
            retryable=True,
            retry_after=0.0 if stale else None,
        )


class _LargeBody(aiohttp.Payload):
    """Writes a body in slices of itself. Through a `BytesIO` it would be copied twice."""

    def __init__(self, body: Sequence[bytes]) -> None:
        super().__init__(body)
        self._body = body

    @property
    def size(self) -> int:
        return sum(map(len, self._body))

    def decode(self, encoding: str = "utf-8", errors: str = "strict") -> str:
        return b"".join(self._body).decode(encoding, errors)

    async def write(self, writer: AbstractStreamWriter) -> None:
        for piece in self._body:
            for start in range(0, len(piece), _SLICE_BYTES):
                await writer.write(memoryview(piece)[start : start + _SLICE_BYTES])


class _Silence:
    """Ends a scope once the reply has stopped growing, without a timer for each chunk."""

    def __init__(self, scope: asyncio.Timeout, seconds: float) -> None:
        self._loop = asyncio.get_running_loop()
        self._scope = scope
        self._seconds = seconds
        self.clock = self._loop.time
        self.heard = self.clock()
        self.timer = self._loop.call_at(self.heard + seconds, self._check)

    def shorten(self, seconds: float) -> None:
        if seconds < self._seconds:
            self._seconds = seconds
            self.timer.cancel()
            self._check()

    def _check(self) -> None:
        deadline = self.heard + self._seconds
        if deadline <= self.clock():
            self._scope.reschedule(deadline)
        else:
            self.timer = self._loop.call_at(deadline, self._check)


async def _read(response: aiohttp.ClientResponse, reader: Reader, silence: _Silence) -> None:
    if response.status >= 300:
        raise http_failure(response.status, response.headers, await _read_error(response.content))
    await _read_reply(response.content, reader, silence)


async def _read_error(content: aiohttp.StreamReader) -> bytes:
    body = bytearray()
    with contextlib.suppress(aiohttp.ClientError):
        while len(body) < MAX_ERROR_BYTES and (chunk := await content.readany()):
            body += chunk
    return bytes(body)


async def _read_reply(content: aiohttp.StreamReader, reader: Reader, silence: _Silence) -> None:
    parser = reader.framing()
    whole = bytearray()
    streamed = None  # servers mislabel replies, and some ignore the request to stream
    size = 0
    while not reader.closed and (chunk := await content.readany()):
        size += len(chunk)
        if size > MAX_REPLY_BYTES:
            raise ModelError(f"the reply is larger than {MAX_REPLY_BYTES:,} bytes")
        if streamed is None and (start := chunk.lstrip()):
            streamed = start[0] not in b"{[<"
        if streamed:
            advanced = reader.feed(parser.feed(chunk))
            if advanced or (parser.unfinished_bytes > _LARGE_EVENT_BYTES and not chunk.isspace()):
                silence.heard = silence.clock()
            if reader.finished and not reader.closed:
                silence.shorten(TRAILER_SECONDS)
        else:
            whole += chunk
            if not chunk.isspace():
                silence.heard = silence.clock()
    if not streamed:
        reader.feed_whole(bytes(whole))
    elif not reader.closed:
        reader.feed(parser.close())
    elif not content.is_eof():
        # The connection can be used again only once the reply has been read to its end.
        async with asyncio.timeout(LINGER_SECONDS):
            await content.wait_eof()
