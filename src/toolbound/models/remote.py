"""One model behind HTTP: retries, and concessions to a server that refuses a request."""

import asyncio
import logging
from typing import TYPE_CHECKING

import msgspec

from toolbound.core.errors import ContextOverflow, ModelError
from toolbound.core.messages import HostedTool, Media, Turn
from toolbound.models.base import Listener, Request
from toolbound.models.dialect import Options, Prepared
from toolbound.models.dialects import make_dialect
from toolbound.models.endpoint import Endpoint
from toolbound.models.failures import retry_delay
from toolbound.models.wire import encode

if TYPE_CHECKING:
    from toolbound.models.transport import Route

MAX_CONTINUATIONS = 16
# These depend on what one conversation holds, so they are not carried over to others.
_OF_CONVERSATION = frozenset({"state", "media", "output", "found"})
_NONE: frozenset[str] = frozenset()

log = logging.getLogger("toolbound")


class Remote:
    def __init__(self, options: Options, endpoint: Endpoint, timeout: float | None) -> None:
        self.name = f"{options.provider.name}:{options.model}"
        self._dialect = make_dialect(options)
        self._endpoint = endpoint
        self._timeout = timeout or float("inf")
        self._concessions = self._dialect.quirks
        self._route: Route | None = None

    def check_attachment(self, media: Media) -> None:
        self._dialect.check_attachment(media)

    def check_hosted(self, tool: HostedTool) -> None:
        self._dialect.hosted_entry(tool)

    async def complete(self, request: Request, listener: Listener, retries: int) -> Turn:
        known = self._concessions | request.cache.get(self, _NONE)
        known |= request.tools.cache.get((Remote, self.name), _NONE)
        concessions, attempt = known, 0
        prepared = self._dialect.prepare(request, concessions)
        while True:
            try:
                reuse = not attempt and "reuse" not in concessions
                turn = await self._attempt(prepared, listener, reuse)
            except ModelError as error:
                if conceded := self._concede(error, request, concessions, prepared):
                    concessions, prepared = conceded
                elif attempt < retries and (delay := retry_delay(error, attempt)) is not None:
                    attempt += 1
                    await asyncio.sleep(delay)
                else:
                    raise self._explained(error) from None
                listener.restart()
            else:
                if concessions is not known:
                    self._remember(concessions - known, request)
                return turn

    async def _attempt(self, prepared: Prepared, listener: Listener, reuse: bool) -> Turn:
        dialect = self._dialect
        headers = self._endpoint.headers(dialect.headers)
        if self._route is None:
            from toolbound.models.transport import Route

            self._route = Route(self._endpoint.url(*dialect.address()), self._timeout)
        reader = dialect.reader(prepared.tools, listener)
        try:
            await self._route.post(headers, prepared.body, reader, reuse)
            for _ in range(MAX_CONTINUATIONS):
                if not (fields := reader.continuation()):
                    break
                body = encode(fields)[:-1] + b"," + prepared.body[1:]
                await self._route.post(headers, body, reader, reuse)
        except ModelError as error:
            if error.code not in ("tool_use_failed", "output_parse_failed"):
                raise
            reader.reject(self._endpoint.redact(str(error)))
        left_out = prepared.state.left_out
        return reader.turn(self.name, dialect.origin, prepared.prefix, prepared.nudge, left_out)

    def _concede(
        self, error: ModelError, request: Request, concessions: frozenset[str], refused: Prepared
    ) -> tuple[frozenset[str], Prepared] | None:
        if isinstance(error, ContextOverflow):
            return None
        for wanted in self._dialect.alternatives(error, concessions, refused):
            request.cache.pop(self._dialect, None)
            prepared = self._dialect.prepare(request, wanted)
            if prepared.body != refused.body:
                names = ", ".join(map(repr, wanted - concessions or {"state"}))
                log.info("%s; asking again without %s", self._explained(error), names)
                return wanted, prepared
        return None

    def _remember(self, worked: frozenset[str], request: Request) -> None:
        # A name with a colon leaves out one file, which the turn itself remembers.
        worked = frozenset(name for name in worked if ":" not in name)
        self._concessions |= worked - _OF_CONVERSATION - {"strict"}
        request.cache[self] = request.cache.get(self, _NONE) | worked
        if "strict" in worked:
            request.tools.cache[Remote, self.name] = frozenset({"strict"})

    def _explained(self, error: ModelError) -> ModelError:
        redact = self._endpoint.redact
        where = "" if self._endpoint.is_default else f" at {self._endpoint.origin}"
        status = f" answered {error.status}" if error.status else ""
        advice = self._endpoint.advice(error.status)
        try:
            body = msgspec.json.decode(redact(encode(error.body).decode()))
        except (ValueError, RecursionError):
            body = None
        return type(error)(
            f"{self.name}{where}{status}: {redact(str(error))}{advice}",
            status=error.status,
            code=error.code,
            retryable=error.retryable,
            retry_after=error.retry_after,
            body=body,
        )
