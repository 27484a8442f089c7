"""One model behind HTTP: retries, and concessions to a server that refuses a request."""

import asyncio
import logging
from collections.abc import Mapping
from typing import TYPE_CHECKING

import msgspec
from msgspec.structs import replace

from toolbound.core.background import in_thread
from toolbound.core.errors import ContextOverflow, ModelError
from toolbound.core.messages import HostedTool, Media, Turn, Usage
from toolbound.models.base import Listener, Request
from toolbound.models.credentials import NO_CREDENTIALS, redacted
from toolbound.models.dialect import Options, Prepared
from toolbound.models.dialects import make_dialect
from toolbound.models.endpoint import Endpoint
from toolbound.models.failures import retry_delay
from toolbound.models.pricing import context_window_of, price_of
from toolbound.models.reader import Reader
from toolbound.models.wire import encode

if TYPE_CHECKING:
    from toolbound.models.transport import Route

MAX_CONTINUATIONS = 16
# These depend on what one conversation holds, so they are not carried over to others.
_OF_CONVERSATION = frozenset({"state", "media", "output", "found"})
# With these settings, Anthropic's and OpenRouter's, the server may have another model answer.
_ROUTING = frozenset({"fallbacks", "models"})
_NONE: frozenset[str] = frozenset()

log = logging.getLogger("toolbound")


class Remote:
    def __init__(self, options: Options, endpoint: Endpoint, timeout: float | None) -> None:
        self.name = f"{options.provider.name}:{options.model}"
        self._dialect = make_dialect(endpoint.adapted(options))
        self._endpoint = endpoint
        self._timeout = timeout or float("inf")
        self._concessions = self._dialect.quirks
        self._routes: dict[tuple[str, str, str] | None, Route] = {}
        self._served = self.name  # the model behind a deployment, once a reply has named it
        self._known: dict[str, bool] = {}  # whether the bundled data has a model of this name

    def context_window(self, given: int | None) -> int | None:
        return given or context_window_of(self.name) or context_window_of(self._served)

    def check_attachment(self, media: Media) -> None:
        self._dialect.check_attachment(media)

    def check_hosted(self, tool: HostedTool) -> None:
        self._dialect.hosted_entry(tool)

    async def complete(self, request: Request, listener: Listener, retries: int) -> Turn:
        known = self._concessions | request.cache.get(self, _NONE)
        known |= request.tools.cache.get((Remote, self.name), _NONE)
        concessions, attempt, refusal = known, 0, None
        prepared = self._dialect.prepare(request, concessions)
        while True:
            try:
                reuse = not attempt and "reuse" not in concessions
                turn = await self._attempt(prepared, listener, reuse)
            except ModelError as error:
                if refusal and error.code == NO_CREDENTIALS and not error.retryable:
                    raise self._explained(refusal) from None  # it cannot be renewed
                if not refusal and self._endpoint.renew(error):
                    refusal = error
                elif conceded := self._concede(error, request, concessions, prepared):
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
        if (route := self._routes.get(prepared.address)) is None:
            from toolbound.models.transport import Route

            url = await self._endpoint.url(*prepared.address or dialect.address())
            route = self._routes[prepared.address] = Route(url, self._timeout)
        reader = dialect.reader(prepared.tools, listener)
        body = prepared.pieces
        for _ in range(1 + MAX_CONTINUATIONS):
            signed = b"".join(body) if self._endpoint.signs_body else b""
            headers = await self._endpoint.sign("POST", route.url, signed, dialect.headers)
            try:
                await route.post(headers, body, reader, reuse)
            except ModelError as error:
                shown = self._without_secrets(error, headers)
                if error.code not in ("tool_use_failed", "output_parse_failed"):
                    raise shown from None
                reader.reject(str(shown))
                break
            if not (fields := reader.continuation()):
                break
            body = [encode(fields)[:-1] + b"," + prepared.body[1:]]
        left_out = prepared.state.left_out
        turn = reader.turn(self.name, dialect.origin, prepared.prefix, prepared.nudge, left_out)
        if self._endpoint.hides_model or not _ROUTING.isdisjoint(prepared.state.settings):
            turn = await self._credited(turn, reader)
        return replace(turn, server=route.server)

    async def _credited(self, turn: Turn, reader: Reader) -> Turn:
        """Return the turn under the name and price of the model that the server chose."""
        if not (isinstance(reader.served_model, str) and reader.served_model):
            return turn
        name = f"{self._endpoint.provider.name}:{reader.served_model[:200]}"
        if name not in self._known:  # the first look-up loads a table, which takes a while
            self._known[name] = await in_thread(lambda: price_of(name, Usage())) is not None
        if self._endpoint.hides_model:
            if not self._known[name]:  # some replies repeat the deployment's name
                return turn
            self._served = name
        cost = price_of(name, turn.usage) if self._known[name] else turn.usage.cost
        return replace(turn, model=name, usage=replace(turn.usage, cost=cost))

    def _concede(
        self, error: ModelError, request: Request, concessions: frozenset[str], refused: Prepared
    ) -> tuple[frozenset[str], Prepared] | None:
        if isinstance(error, ContextOverflow):
            return None
        for wanted in self._dialect.alternatives(error, concessions, refused):
            request.cache.pop(self._dialect, None)
            prepared = self._dialect.prepare(request, wanted)
            if (prepared.body, prepared.address) != (refused.body, refused.address):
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

    def _without_secrets(self, error: ModelError, sent: Mapping[str, str]) -> ModelError:
        """Return a server's error with no key in it, and with advice where there is some."""
        secrets = self._endpoint.secrets(sent)
        try:
            body = msgspec.json.decode(redacted(encode(error.body).decode(), secrets))
        except (ValueError, RecursionError):
            body = None
        advice = self._endpoint.advice(error.status, sent)
        shown = _reworded(error, redacted(str(error), secrets) + advice)
        shown.code, shown.body = error.code and redacted(error.code, secrets), body
        return shown

    def _explained(self, error: ModelError) -> ModelError:
        where = "" if self._endpoint.is_default else f" at {self._endpoint.origin}"
        status = f" answered {error.status}" if error.status else ""
        return _reworded(error, f"{self.name}{where}{status}: {error}")


def _reworded(error: ModelError, message: str) -> ModelError:
    return type(error)(
        message,
        status=error.status,
        code=error.code,
        retryable=error.retryable,
        retry_after=error.retry_after,
        body=error.body,
    )
