"""One connection to a server.

A task on the shared loop owns it from start to end, so that any task or thread may use it and
close it.
"""

import asyncio
import contextvars
import itertools
import logging
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

from mcp import types
from mcp.client.session import ClientSession
from mcp.shared.dispatcher import CallOptions
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError
from mcp.shared.inbound import MCP_NAME_HEADER, encode_header_value

from toolbound.core.backoff import backoff
from toolbound.core.messages import JsonObject
from toolbound.mcp.remote import faults
from toolbound.mcp.remote.address import Address, Program
from toolbound.mcp.remote.faults import HttpReply, ServerUnavailable, http_reply
from toolbound.mcp.remote.relay import DISMISSED, TASKS, current_relay
from toolbound.mcp.remote.transports import dispatcher_for

if TYPE_CHECKING:
    from toolbound.mcp.remote.pool import ServerState
    from toolbound.mcp.remote.tool import RemoteCall

CLOSING_SECONDS = 10.0

_LISTS = ("resources", "prompts")
_EXITED = "it exited before it answered; any reason that it gave is on standard error"
_CLIENT = {"name": "toolbound", "version": version("toolbound")}

log = logging.getLogger("toolbound.mcp")


class Connection:
    def __init__(
        self,
        address: Address,
        timeout: float,
        state: "ServerState | None",
        modes: JsonObject | None,
    ) -> None:
        """Begin to connect. Only a server's main connection is given its state to keep."""
        self.modes = modes  # of elicitation, as offered in the handshake
        self.loop = asyncio.get_running_loop()
        self.requests = 0  # under way
        self.is_modern = False
        self._is_retired = False  # it takes no new request, and ends after those under way
        self._address, self._timeout, self._state = address, timeout, state
        self._calls: list[RemoteCall] = []  # those that wait for an answer
        self._subscribed: set[str] = set()
        self._listening: asyncio.Task[None] | None = None
        self._ready: asyncio.Future[BaseException | None] = self.loop.create_future()
        self._closing = asyncio.Event()
        self._opening = HttpReply()
        # In a context of its own: it outlives the call that happened to need it first.
        self._owner = self.loop.create_task(self._run(), context=contextvars.Context())

    @property
    def is_usable(self) -> bool:
        return not (self._closing.is_set() or self._is_retired)

    async def opened(self) -> None:
        if fault := await asyncio.shield(self._ready):
            why = faults.explanation(fault, self._opening)
            raise ServerUnavailable(why, self._opening.status) from fault

    async def request(
        self,
        method: str,
        params: JsonObject,
        headers: Mapping[str, str] | None = None,
        call: "RemoteCall | None" = None,
    ) -> JsonObject:
        """Return the result as it came. The SDK's models would refuse a list for one odd tool."""
        http_reply.set(http := http_reply.get() or HttpReply())
        self.requests += 1
        self._calls += [call] if call else []
        try:
            await self.opened()
            return await self._send(method, params, headers or {}, call)
        except MCPError as error:
            # The reference server answers so, and not with 404, once it has been restarted.
            may_be_lost = http.status == 400 and http.had_session
            if faults.has_lost_session(error) or (may_be_lost and await self._is_forgotten()):
                self._is_retired = True
                raise SessionNotFoundError.from_error_data(error.error) from None
            raise
        finally:
            self.requests -= 1
            if call:
                self._calls.remove(call)
            if self._is_retired:
                self.retire()

    async def _send(
        self, method: str, params: JsonObject, headers: Mapping[str, str], call: "RemoteCall | None"
    ) -> JsonObject:
        options: CallOptions = {"headers": {"mcp-protocol-version": self._version}}
        if self.is_modern:
            modes = call.relay.modes if call and call.relay else None
            offered: JsonObject = {"elicitation": modes} if modes else {}
            params = {name: value for name, value in params.items() if name != "task"}
            params["_meta"] = {
                types.PROTOCOL_VERSION_META_KEY: self._version,
                types.CLIENT_INFO_META_KEY: _CLIENT,
                types.CLIENT_CAPABILITIES_META_KEY: offered | {"extensions": {TASKS: {}}},
            }
            options["headers"] |= {"mcp-method": method, **headers}
            if name := params.get("name") or params.get("uri") or params.get("taskId"):
                options["headers"][MCP_NAME_HEADER] = encode_header_value(name)
        if call and call.ctx.on_progress and not method.startswith("tasks/"):
            options["on_progress"] = call.report_progress
        return await self._dispatcher.send_raw_request(method, params, options)

    async def _is_forgotten(self) -> bool:
        """Tell whether a refusal with HTTP 400 was of the session, and so not of one request."""
        before = http_reply.set(http := HttpReply())
        try:
            async with asyncio.timeout(self._timeout):
                await self._send("ping", {}, {}, None)
        except Exception as error:
            return http.status in (400, 404) and faults.code_of(error) != types.METHOD_NOT_FOUND
        finally:
            http_reply.reset(before)
        return False

    async def subscribe(self) -> None:
        """Bring what the server reports on in line with the resources that have subscribers."""
        assert self._state
        before, self._subscribed = self._subscribed, set(self._state.subscribers)
        if not self.is_modern:
            for uri in before ^ self._subscribed:
                method = "resources/unsubscribe" if uri in before else "resources/subscribe"
                with suppress(Exception):  # a server without subscriptions reports no change
                    await asyncio.wait_for(
                        self._send(method, {"uri": uri}, {}, None), self._timeout
                    )
        elif before != self._subscribed or not self._listening:
            self._stop_listening()
            self._listening = asyncio.create_task(self._listen(self._state.capabilities))

    async def _listen(self, offered: JsonObject) -> None:
        kinds = [kind for kind in ("tools", *_LISTS) if offered.get(kind, {}).get("list_changed")]
        wanted: JsonObject = {f"{kind}ListChanged": True for kind in kinds}
        wanted |= {"resourceSubscriptions": sorted(self._subscribed)} if self._subscribed else {}
        for failures in itertools.count(1) if wanted else ():
            with suppress(Exception):
                await self._send("subscriptions/listen", {"notifications": wanted}, {}, None)
            await asyncio.sleep(backoff(failures, 1.0, 60.0))

    def _stop_listening(self) -> None:
        if self._listening:
            self._listening.cancel()

    def retire(self) -> None:
        """Take no new request, and close after those under way."""
        self._is_retired = True
        if not self.requests:
            self.close_soon()

    def close_soon(self) -> None:
        if not self._ready.done():
            self._ready.set_result(ConnectionError("the client was closed"))
            self._owner.cancel()
        self._closing.set()

    async def close(self) -> None:
        self.close_soon()
        await asyncio.wait([self._owner], timeout=CLOSING_SECONDS)

    async def _run(self) -> None:
        fault: BaseException = ConnectionError("the connection ended")
        http_reply.set(self._opening)
        try:
            try:
                await self._stay_open(may_be_modern=True)
            except Exception as error:
                if self._ready.done():
                    raise
                if self._has_exited(error):  # some do at any first request but the handshake
                    await self._stay_open(may_be_modern=False)
                elif not await self._stay_open_over_sse():
                    raise
        except Exception as error:
            fault = ConnectionError(_EXITED) if self._has_exited(error) else error
            log.debug("The connection to %s failed", self._address.label, exc_info=True)
        finally:
            self._closing.set()
            if not self._ready.done():
                self._ready.set_result(fault)

    def _has_exited(self, error: Exception) -> bool:
        is_closed = isinstance(faults.innermost(error), ConnectionClosedError)
        return is_closed and isinstance(self._address, Program)

    async def _stay_open_over_sse(self) -> bool:
        """Try the older transport where a URL takes no POST. Return whether that opened."""
        at, refusal = self._address, self._opening.status
        if isinstance(at, Program) or at.is_sse or refusal not in (400, 404, 405):
            return False
        self._address = replace(at, is_sse=True)
        with suppress(Exception):
            await self._stay_open(may_be_modern=False)
        return self._ready.done()

    async def _stay_open(self, *, may_be_modern: bool) -> None:
        async with dispatcher_for(self._address, self._timeout) as self._dispatcher:
            self._dispatcher.on_end = self._on_hang_up
            self._dispatcher.notify_filter = self._on_notification
            async with ClientSession(
                dispatcher=self._dispatcher,
                client_info=types.Implementation.model_validate(_CLIENT),
                elicitation_callback=self._on_question if self.modes else None,
                elicitation_capabilities=types.ElicitationCapability(**self.modes or {}),
            ) as session:
                async with asyncio.timeout(self._timeout):
                    await (_negotiate(session) if may_be_modern else session.initialize())
                try:
                    await self._take_handshake(session)
                    self._ready.set_result(None)
                    await self._closing.wait()
                finally:
                    self._stop_listening()

    async def _take_handshake(self, session: ClientSession) -> None:
        self._version, self.is_modern = str(session.protocol_version), bool(session.discover_result)
        if state := self._state:
            offered = session.server_capabilities
            state.capabilities = offered.model_dump(exclude_none=True) if offered else {}
            state.instructions = session.instructions or ""
            state.changes.update(kind for kind in _LISTS if kind in state.capabilities)
            await self.subscribe()

    async def _on_question(self, context: Any, params: Any) -> Any:
        """Pass on a question, which after a handshake does not say which call it is about."""
        question = params.model_dump(by_alias=True, exclude_none=True, exclude={"meta", "task"})
        users = {(call.ctx.user.tenant, call.ctx.user.id) for call in self._calls}
        # Over HTTP it comes in the context of its own request.
        own = [call for call in self._calls if call.relay and call.relay is current_relay.get()]
        calls = own or (self._calls if len(users) == 1 else [])
        answer = await calls[-1].ask(question) if calls else DISMISSED
        return types.ElicitResult.model_validate(answer)

    def _on_notification(self, notification: Any) -> Any:
        """Note a change as it arrives, and so before any result that follows it."""
        uri = str((notification.params or {}).get("uri"))
        if state := self._state:
            match notification.method.split("/")[1:]:
                # A change may have slipped in before a subscription began.
                case ["tools", "list_changed"] | ["subscriptions", "acknowledged"]:
                    state.tools_changed = True
                case [kind, "list_changed"] if kind in _LISTS:
                    state.changes[kind] += 1
                case ["resources", "updated"] if uri in self._subscribed:
                    state.changes[uri] += 1
        return notification

    def _on_hang_up(self) -> None:
        if self._ready.done():
            self._closing.set()


async def _negotiate(session: ClientSession) -> None:
    """Use the current revision if the server has it, and else the handshake."""
    try:
        await session.discover()
    except (MCPError, RuntimeError, ValueError) as error:
        if isinstance(error, ConnectionClosedError) and error.__cause__:
            raise
        try:
            await session.initialize()
        except MCPError as refusal:
            if refusal.code != types.UNSUPPORTED_PROTOCOL_VERSION:
                raise
            await session.discover()  # it was only slow to start
