"""One connection to a server. A task on the shared loop owns it from start to end, so that any
task or thread may use it and close it."""

import asyncio
import contextvars
import logging
import sys
from collections import Counter
from collections.abc import Callable, Coroutine, Mapping
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass, field, replace
from importlib import import_module
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

from toolbound.core.background import in_thread
from toolbound.core.errors import ToolboundError
from toolbound.core.messages import JsonObject
from toolbound.mcp.remote.address import Address, Program
from toolbound.mcp.remote.relay import DISMISSED, current_relay

if TYPE_CHECKING:
    from mcp.shared.dispatcher import CallOptions

    from toolbound.mcp.remote.tool import RemoteCall

MAX_EVENT_BYTES = 100_000_000
CLOSING_SECONDS = 10.0
TASKS = "io.modelcontextprotocol/tasks"

_LISTS = ("resources", "prompts")
_CAPABILITIES = "io.modelcontextprotocol/clientCapabilities"
_EXITED = "it exited before it answered; any reason that it gave is on standard error"

OnProgress = Callable[..., Coroutine[Any, Any, None]]  # given progress, total and message

log = logging.getLogger("toolbound.mcp")


class ServerUnavailable(ToolboundError):
    """An MCP server could not be started or reached, or did not list its tools."""

    def __init__(self, message: str, status: int = 0) -> None:
        super().__init__(message)
        self.status = status  # of HTTP, if it got that far


@dataclass(slots=True)
class Exchange:
    """What HTTP said to one request. The SDK's errors leave that out."""

    status: int = 0
    retry_after: str = ""
    had_session: bool = False


@dataclass(slots=True)
class News:
    """What a server's main connection has heard, and should listen for. It outlasts that."""

    tools_changed: bool = True  # lowered by whoever lists the tools again
    capabilities: JsonObject = field(default_factory=dict)
    instructions: str = ""
    changes: Counter[str] = field(default_factory=Counter)  # of "resources", "prompts", each URI
    subscribers: Counter[str] = field(default_factory=Counter)  # of each URI


exchange: contextvars.ContextVar[Exchange | None] = contextvars.ContextVar("exchange", default=None)


class Connection:
    def __init__(
        self, address: Address, timeout: float, news: News | None, modes: JsonObject | None
    ) -> None:
        self.modes = modes  # of elicitation, as offered in the handshake
        self.loop = asyncio.get_running_loop()
        self.requests = 0  # under way
        self.is_retired = False  # it takes no new request, and ends after those under way
        self.is_modern = False
        self._address, self._timeout, self._news = address, timeout, news
        self._envelope: JsonObject = {}
        self._calls: list[RemoteCall] = []  # those that wait for an answer
        self._subscribed: set[str] = set()
        self._listening: asyncio.Task[None] | None = None
        self._ready: asyncio.Future[BaseException | None] = self.loop.create_future()
        self._leaving = asyncio.Event()
        self._opening = Exchange()
        # In a context of its own: it outlives the call that happened to need it first.
        self._owner = self.loop.create_task(self._own(), context=contextvars.Context())

    @property
    def is_over(self) -> bool:
        return self._leaving.is_set()

    async def opened(self) -> None:
        fault = self._ready.result() if self._ready.done() else await asyncio.shield(self._ready)
        if fault:
            raise ServerUnavailable(
                explanation(fault, self._opening), self._opening.status
            ) from fault

    async def request(
        self,
        method: str,
        params: JsonObject,
        headers: Mapping[str, str] | None = None,
        on_progress: OnProgress | None = None,
        call: "RemoteCall | None" = None,
    ) -> JsonObject:
        """The result as it came. The SDK's models would refuse a whole list for one odd tool."""
        from mcp.shared.exceptions import MCPError, SessionNotFoundError
        from mcp.shared.inbound import MCP_NAME_HEADER, encode_header_value

        options = self._options()
        if self.is_modern:
            params = {name: value for name, value in params.items() if name != "task"}
            params["_meta"] = self._envelope | {_CAPABILITIES: _capabilities_for(call)}
            options["headers"] |= {"mcp-method": method, **(headers or {})}
            if name := params.get("name") or params.get("uri") or params.get("taskId"):
                options["headers"][MCP_NAME_HEADER] = encode_header_value(name)
        if on_progress:
            options["on_progress"] = on_progress
        self._calls += [call] if call else []
        try:
            result: JsonObject = await self._dispatcher.send_raw_request(method, params, options)
        except MCPError as error:
            http = exchange.get()
            # The reference server answers so, and not with 404, once it has been restarted.
            if http and http.status == 400 and http.had_session and await self._is_forgotten():
                raise SessionNotFoundError.from_error_data(error.error) from None
            raise
        finally:
            if call:
                self._calls.remove(call)
        return result

    async def _elicit(self, context: Any, params: Any) -> Any:
        """Pass on a question, which after a handshake does not say which call it is about."""
        from mcp.types import ElicitResult

        question = params.model_dump(by_alias=True, exclude_none=True, exclude={"meta", "task"})
        users = {(call.ctx.user.tenant, call.ctx.user.id) for call in self._calls}
        # Over HTTP it comes in the context of its own request.
        own = [call for call in self._calls if call.relay and call.relay is current_relay.get()]
        calls = own or (self._calls if len(users) == 1 else [])
        return ElicitResult.model_validate(await calls[-1].ask(question) if calls else DISMISSED)

    async def _is_forgotten(self) -> bool:
        """Tell whether a refusal with HTTP 400 was of the session, and so not of one request."""
        from mcp.types import METHOD_NOT_FOUND

        before = exchange.set(http := Exchange())
        try:
            async with asyncio.timeout(self._timeout):
                await self._dispatcher.send_raw_request("ping", {}, self._options())
        except Exception as error:
            return http.status in (400, 404) and getattr(error, "code", None) != METHOD_NOT_FOUND
        finally:
            exchange.reset(before)
        return False

    def _options(self) -> "CallOptions":
        return {"headers": {"mcp-protocol-version": self.version}}

    async def subscribe(self) -> None:
        """Bring what the server reports on in line with the resources that have subscribers."""
        assert self._news
        before, self._subscribed = self._subscribed, set(self._news.subscribers)
        if self.is_modern and (before != self._subscribed or not self._listening):
            self._stop_listening()
            self._listening = asyncio.create_task(self._listen())
        for uri in () if self.is_modern else before ^ self._subscribed:
            method = "resources/unsubscribe" if uri in before else "resources/subscribe"
            with suppress(Exception):  # a server without subscriptions never reports a change
                await asyncio.wait_for(self.request(method, {"uri": uri}), self._timeout)

    def _stop_listening(self) -> None:
        if self._listening:
            self._listening.cancel()

    def retire(self) -> None:
        self.is_retired = True
        if not self.requests:
            self.leave()

    def leave(self) -> None:
        if not self._ready.done():
            self._ready.set_result(ConnectionError("the client was closed"))
            self._owner.cancel()
        self._leaving.set()

    async def close(self) -> None:
        self.leave()
        await asyncio.wait([self._owner], timeout=CLOSING_SECONDS)

    async def _own(self) -> None:
        fault: BaseException = ConnectionError("the connection ended")
        exchange.set(self._opening)
        try:
            await in_thread(lambda: import_module("mcp"))  # a second in which other runs go on
            try:
                await self._hold(probe=True)
            except Exception as error:
                # Some older programs exit at any first request but the handshake.
                if self._ready.done():
                    raise
                if _has_hung_up(self._address, error):
                    await self._hold(probe=False)
                elif not await self._hold_over_sse():
                    raise
        except Exception as error:
            fault = ConnectionError(_EXITED) if _has_hung_up(self._address, error) else error
            log.debug("The connection to %s failed", self._address.label, exc_info=True)
        finally:
            self._leaving.set()
            if not self._ready.done():
                self._ready.set_result(fault)

    async def _hold_over_sse(self) -> bool:
        """Try the older transport where a URL takes no POST. Return whether that opened."""
        at, refusal = self._address, self._opening.status
        if isinstance(at, Program) or at.is_sse or refusal not in (400, 404, 405):
            return False
        self._address = replace(at, is_sse=True)
        with suppress(Exception):
            await self._hold(probe=False)
        return self._ready.done()

    async def _hold(self, *, probe: bool) -> None:
        from mcp.client.session import ClientSession
        from mcp.types import ElicitationCapability, Implementation

        ours = Implementation(name="toolbound", version=version("toolbound"))
        async with AsyncExitStack() as stack:
            self._dispatcher = _watched(await self._streams(stack), self._hear, self._ended)
            session = ClientSession(
                dispatcher=self._dispatcher,
                client_info=ours,
                elicitation_callback=self._elicit if self.modes else None,
                elicitation_capabilities=ElicitationCapability.model_validate(self.modes or {}),
            )
            await stack.enter_async_context(session)
            async with asyncio.timeout(self._timeout):
                await (_negotiate(session) if probe else session.initialize())
            self.version, self.is_modern = (
                str(session.protocol_version),
                bool(session.discover_result),
            )
            self._envelope = {
                "io.modelcontextprotocol/protocolVersion": self.version,
                "io.modelcontextprotocol/clientInfo": {"name": ours.name, "version": ours.version},
            }
            stack.callback(self._stop_listening)
            if news := self._news:
                offered = session.server_capabilities
                news.capabilities = offered.model_dump(exclude_none=True) if offered else {}
                news.instructions = session.instructions or ""
                news.changes.update(kind for kind in _LISTS if kind in news.capabilities)
                await self.subscribe()
            self._ready.set_result(None)
            await self._leaving.wait()

    async def _streams(self, stack: AsyncExitStack) -> Any:
        import httpx2
        from mcp.client.sse import sse_client
        from mcp.client.stdio import StdioServerParameters, stdio_client
        from mcp.client.streamable_http import streamable_http_client

        at = self._address
        if isinstance(at, Program):
            program = StdioServerParameters(
                command=at.command, args=list(at.args), env=dict(at.env), cwd=at.cwd
            )
            # A notebook's own stderr has no descriptor to hand to a child.
            return await stack.enter_async_context(
                stdio_client(program, sys.__stderr__ or sys.stderr)
            )
        if at.is_sse:
            old = sse_client(
                at.url,
                dict(at.headers),
                self._timeout,
                auth=at.auth,
                max_sse_event_size=MAX_EVENT_BYTES,
            )
            return await stack.enter_async_context(old)
        http = httpx2.AsyncClient(
            headers=at.headers,
            auth=at.auth,
            timeout=httpx2.Timeout(self._timeout, read=None),  # each tool has a timeout of its own
            event_hooks={"response": [_note_response]},
        )
        await stack.enter_async_context(http)
        return await stack.enter_async_context(
            streamable_http_client(
                at.url,
                http_client=http,
                max_sse_event_size=MAX_EVENT_BYTES,
                keep_open_on_network_error=True,
            )
        )

    async def _listen(self) -> None:
        offered, pause = self._news.capabilities if self._news else {}, 1.0
        wanted: JsonObject = {
            f"{kind}ListChanged": True
            for kind in ("tools", *_LISTS)
            if offered.get(kind, {}).get("list_changed")
        }
        wanted |= {"resourceSubscriptions": sorted(self._subscribed)} if self._subscribed else {}
        while wanted:
            with suppress(Exception):
                await self.request("subscriptions/listen", {"notifications": wanted})
            await asyncio.sleep(pause)
            pause = min(2 * pause, 60.0)

    def _hear(self, method: str, params: JsonObject) -> None:
        if not (news := self._news):
            return
        match method.split("/")[1:]:
            # A change may have slipped in before a subscription began.
            case ["tools", "list_changed"] | ["subscriptions", "acknowledged"]:
                news.tools_changed = True
            case [kind, "list_changed"] if kind in _LISTS:
                news.changes[kind] += 1
            case ["resources", "updated"] if str(params.get("uri")) in self._subscribed:
                news.changes[params["uri"]] += 1

    def _ended(self) -> None:
        if self._ready.done():
            self._leaving.set()


def _capabilities_for(call: "RemoteCall | None") -> JsonObject:
    modes = call.relay.modes if call and call.relay else None
    return {"extensions": {TASKS: {}}} | ({"elicitation": modes} if modes else {})


async def _negotiate(session: Any) -> None:
    """Use the current revision if the server has it, and else the handshake."""
    from mcp.shared.exceptions import ConnectionClosedError, MCPError
    from mcp.types import UNSUPPORTED_PROTOCOL_VERSION

    try:
        await session.discover()
    except (MCPError, RuntimeError, ValueError) as error:
        if isinstance(error, ConnectionClosedError) and error.__cause__:
            raise
        try:
            await session.initialize()
        except MCPError as refusal:
            if refusal.code != UNSUPPORTED_PROTOCOL_VERSION:
                raise
            await session.discover()  # it was only slow to start


def _watched(streams: Any, hear: Callable[[str, Any], None], ended: Callable[[], None]) -> Any:
    from mcp.shared.jsonrpc_dispatcher import JSONRPCDispatcher

    class Watched(JSONRPCDispatcher[Any]):
        async def run(self, *handlers: Any, **options: Any) -> None:
            try:
                await super().run(*handlers, **options)
            finally:
                ended()

    def overhear(notification: Any) -> Any:
        hear(notification.method, notification.params or {})
        return notification

    dispatcher = Watched(*streams)
    dispatcher.notify_filter = overhear  # in order of arrival, so before a result that follows
    return dispatcher


async def _note_response(response: Any) -> None:
    if (current := exchange.get()) and response.request.method == "POST":
        current.status = response.status_code
        current.had_session = "mcp-session-id" in response.request.headers
        current.retry_after = response.headers.get("retry-after", "")


def _innermost(error: BaseException) -> BaseException:
    return _innermost(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error


def _has_hung_up(address: Address, error: BaseException) -> bool:
    from mcp.shared.exceptions import ConnectionClosedError

    return isinstance(address, Program) and isinstance(_innermost(error), ConnectionClosedError)


def sign_in_fault(error: BaseException | None) -> BaseException | None:
    """Return the OAuth error behind a failure. The request was then unsent, or refused."""
    from mcp.client.oauth import OAuthError

    while error and not isinstance(error := _innermost(error), OAuthError):
        error = error.__cause__
    return error


def explanation(error: BaseException, http: Exchange) -> str:
    error = _innermost(error)
    if refusal := sign_in_fault(error):
        return str(refusal)
    if isinstance(error, TimeoutError):
        return "it did not answer in time"
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    if http.status >= 400:
        return f"it answered HTTP {http.status}"
    if hasattr(error, "response"):  # its text would quote the whole URL
        return f"it answered HTTP {error.response.status_code}"
    return str(error) or type(error).__name__
