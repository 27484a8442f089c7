"""A request as our handlers see it: the SDK's context, the user, and the arguments as sent."""

from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, cast

import msgspec
from mcp import types
from mcp.server import ServerRequestContext
from mcp.shared.exceptions import MCPError
from mcp.shared.message import ServerMessageMetadata
from mcp.types.version import MODERN_PROTOCOL_VERSIONS

from toolbound.core.messages import JsonObject
from toolbound.core.principal import Principal
from toolbound.mcp.remote.relay import DISMISSED, TASKS, Relay
from toolbound.mcp.remote.upstream import Upstream

Context = ServerRequestContext[Any, Any]

# Over HTTP, for the one hook of the SDK that is not given the request.
sending_user = ContextVar[Principal]("sending_user")


def modes_in(capabilities: Any) -> JsonObject | None:
    """Return the kinds of elicitation that a client offers. Naming none means forms."""
    modes = capabilities.get("elicitation") if isinstance(capabilities, dict) else None
    if not isinstance(modes, dict):
        return None
    return {mode: {} for mode in ("form", "url") if modes.get(mode) is not None} or {"form": {}}


class _Params(msgspec.Struct, rename="camel"):
    arguments: msgspec.Raw = msgspec.Raw(b"null")
    request_id: str | int | None = None  # of a request that is cancelled


class RawMessage(msgspec.Struct):
    """The little that is read of a message before the SDK reads it.

    The SDK turns decimals into floats, so a call's arguments are taken from here, as text.
    """

    id: str | int | None = None
    method: str | None = None
    params: _Params | None = None

    @property
    def arguments(self) -> str | None:
        text = str(self.params.arguments, "utf-8") if self.params else "null"
        return None if text == "null" else text


_decode = msgspec.json.Decoder(RawMessage).decode


def raw_message(message: bytes | str) -> RawMessage | None:
    try:
        return _decode(message)
    except (ValueError, RecursionError):
        return None


@dataclass(slots=True)
class Peer:
    """What is kept about a client between requests. The current revision keeps nothing."""

    wants_logs: bool = False
    listed: object = None  # the state of the tools that it last saw
    subscribed: dict[str, Upstream] = field(default_factory=dict)  # by URI
    heard: dict[str, int] = field(default_factory=dict)  # how many changes of each it knows of


@dataclass(slots=True)
class Request:
    context: Context
    user: Principal
    peer: Peer
    arguments: str | None

    @property
    def params(self) -> JsonObject:
        return cast(JsonObject, self.context.params or {})

    @property
    def meta(self) -> JsonObject:
        return self.params.get("_meta") or {}

    @property
    def is_modern(self) -> bool:
        return self.context.protocol_version in MODERN_PROTOCOL_VERSIONS

    @property
    def elicitation(self) -> JsonObject | None:
        offered = self.context.session.client_capabilities
        if offered is None or offered.elicitation is None:
            return None
        return modes_in({"elicitation": dict(offered.elicitation)})

    @property
    def takes_tasks(self) -> bool:
        if not self.is_modern:
            return isinstance(self.params.get("task"), dict)
        offered = self.context.session.client_capabilities
        return offered is not None and TASKS in (offered.extensions or ())

    def is_repeated_by(self, other: "Request") -> bool:
        is_same = all(
            self.params.get(k) == other.params.get(k) for k in ("name", "uri", "arguments")
        )
        return is_same and self.user.is_same_user(other.user)

    async def ask(self, question: JsonObject) -> JsonObject:
        """Put a question to the user, as only the handshake revisions can. A failure dismisses."""
        related = ServerMessageMetadata(related_request_id=self.context.request_id)
        try:
            asking = types.ElicitRequest.model_validate({"params": question})
            answer = await self.context.session.send_request(
                asking, types.ElicitResult, metadata=related
            )
        except (MCPError, ValueError):
            return DISMISSED
        return answer.model_dump(by_alias=True, exclude_none=True)

    async def ask_all(self, relay: Relay, meta: JsonObject | None = None) -> None:
        """Pass on the open questions of a server behind the gateway."""
        for key, question in relay.questions.items():
            extra: JsonObject = {"elicitationId": key} if question.get("mode") == "url" else {}
            extra |= {"_meta": meta} if meta else {}
            relay.answer({key: await self.ask(extra | question)})

    async def log(self, logger: str, text: str) -> None:
        record = types.LoggingMessageNotificationParams(level="info", logger=logger, data=text)
        await self.context.session.send_notification(
            types.LoggingMessageNotification(params=record), self.context.request_id
        )
