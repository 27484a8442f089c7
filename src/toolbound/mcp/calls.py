"""One `tools/call`: down the call path, by way of the user where a person must be asked."""

import asyncio
from contextlib import suppress
from typing import Any

from mcp.types import INVALID_PARAMS

from toolbound.calls.session import OnEvent
from toolbound.core.errors import AlreadyDecided, Code, ConfigurationError
from toolbound.core.events import CallProgress, Event
from toolbound.core.messages import JsonObject
from toolbound.core.principal import Principal
from toolbound.core.views import Pending
from toolbound.mcp import memory, replies
from toolbound.mcp.policy import Policy
from toolbound.mcp.protocol import Fault, Request
from toolbound.records import checked_name
from toolbound.toolbox import AsyncToolbox, Result

CONVERSATION = "toolbound/conversation"  # in a call's `_meta`, from a host that knows its chats
DRAIN_SECONDS = 30.0


class Calls:
    def __init__(self, toolbox: AsyncToolbox, policy: Policy) -> None:
        self._toolbox, self._policy = toolbox, policy
        self._writes: set[asyncio.Task[Result]] = set()

    async def current(self, user: Principal) -> Principal:
        return await self._toolbox.current_user(user)

    async def drain(self) -> None:
        """Give the writes under way time to end, so that their outcomes are known."""
        if self._writes:
            await asyncio.wait(self._writes, timeout=DRAIN_SECONDS)

    async def answer(self, request: Request) -> JsonObject:
        result = await self._attempt(request)
        while (pending := result.pending) and self._may_ask(request, pending):
            message, form = replies.question(pending)
            question = {"message": message, "requestedSchema": form}
            if request.is_modern:
                # An answer counts only under the id of the question that this very call raises,
                # so there is no state for a client to hold or to alter.
                answers = request.params.get("inputResponses")
                answer = answers.get(pending.id) if isinstance(answers, dict) else None
                if answer is None:
                    asking = {
                        "method": "elicitation/create",
                        "params": {"mode": "form", **question},
                    }
                    return {"resultType": "input_required", "inputRequests": {pending.id: asking}}
            else:
                answer = await request.ask("elicitation/create", question)
            if not await self._decide(pending, answer, request.user):
                break
            result = await self._attempt(request)
        if result.error and result.error.code == Code.UNKNOWN_TOOL:
            raise Fault(INVALID_PARAMS, result.error.message)
        return replies.call_result(result, self._policy.mark_untrusted)

    def _may_ask(self, request: Request, pending: Pending) -> bool:
        """The person at the client is the one who asked, so never a second person."""
        match request.capabilities:
            case {"elicitation": dict(modes)} if "form" in modes or "url" not in modes:
                return self._policy.elicits and not pending.approvers
        return False

    async def _decide(self, pending: Pending, answer: Any, user: Principal) -> bool:
        """False if the answer is none, and the call still waits."""
        with suppress(AlreadyDecided):
            match answer:
                case {"action": "accept", "content": {"remember": True}}:
                    await self._toolbox.approve(pending.id, user=user, remember=True)
                case {"action": "accept"}:
                    await self._toolbox.approve(pending.id, user=user)
                case {"action": "decline"}:
                    await self._toolbox.deny(pending.id, user=user)
                case _:
                    return False
        return True

    async def _attempt(self, request: Request) -> Result:
        name, toolbox = request.params.get("name"), self._toolbox
        if not isinstance(name, str):
            raise Fault(INVALID_PARAMS, "A call needs the name of a tool.")
        call = toolbox.call(
            name,
            request.params.get("arguments"),
            user=request.user,
            conversation=await self._conversation(request),
            on_event=_reporter(request),
        )
        tool = toolbox.registry.by_name.get(name)
        if tool and tool.effect == "read":
            return await call
        # A write is left to finish: stopped halfway, nobody would know what became of it.
        task = asyncio.create_task(call)
        self._writes.add(task)
        task.add_done_callback(self._writes.discard)
        return await asyncio.shield(task)

    async def _conversation(self, request: Request) -> str | None:
        if (chat := request.meta.get(CONVERSATION)) is None:
            return await memory.current(self._toolbox, request.user, self._policy.forget_after)
        try:
            return checked_name(CONVERSATION, f"mcp:{chat}")
        except ConfigurationError as error:
            raise Fault(INVALID_PARAMS, str(error)) from None


def _reporter(request: Request) -> OnEvent | None:
    token, wants_logs = request.meta.get("progressToken"), request.peer.wants_logs
    last: float | None = None

    def report(event: Event) -> None:
        nonlocal last
        if not isinstance(event, CallProgress):
            return
        if wants_logs and event.message:
            record = {"level": "info", "logger": event.tool, "data": event.message}
            request.notify("notifications/message", record)
        if token is not None:
            # The protocol wants a number that rises with every notice.
            rises = event.done is not None and (last is None or event.done > last)
            last = event.done if rises else (last or 0) + (0.001 if event.total else 1)
            known = {"total": event.total, "message": event.message}
            notice = {"progressToken": token, "progress": last}
            request.notify("notifications/progress", notice | {k: v for k, v in known.items() if v})

    return report if wants_logs or token is not None else None
