"""A Toolbox in the application's own loop, used in each of the ways that the manual allows."""

import json
from collections import Counter
from typing import Any

from benchmarks.simulation.errands import Intent
from benchmarks.simulation.interfaces.base import ANA
from benchmarks.simulation.interfaces.own_loop import OwnLoop
from benchmarks.simulation.internals import connect
from benchmarks.simulation.model import Call, receipts_in
from benchmarks.simulation.process import Process
from benchmarks.simulation.tools import tools_for
from benchmarks.simulation.user import Message
from benchmarks.simulation.world import World
from toolbound import AsyncToolbox


class NoBegin(OwnLoop):
    has_staging = True

    def boot(self, process: Process) -> dict[str, AsyncToolbox]:
        tools = tools_for(process)
        boxes = {
            site: AsyncToolbox(
                tools,
                store=":memory:",
                name=site,
                deps=self.default_deps(site),
                model_in_loop=self.has_model,
                notify=self.notify,
                programs=self.has_programs,
            )
            for site in ("prod", "staging")
        }
        connect(process, *boxes.values())
        return boxes

    @property
    def records(self) -> AsyncToolbox:
        return self.app["prod"]

    def box_for(self, message: Message) -> AsyncToolbox:
        return self.app["staging" if message.chat == "staging" else "prod"]

    def who(self, message: Message) -> dict[str, Any]:
        return {"user": ANA, "conversation": self.conversation_of(message)}

    async def send(self, message: Message, calls: list[Call]) -> list[str]:
        (call,) = calls
        result = await self.box_for(message).call(
            call.intent.tool,
            call.intent.arguments,
            request_id=call.id if self.has_ids else None,
            deps=self.deps_of(message),
            on_event=self.on_event,
            **self.who(message),
        )
        return [result.content]


class Begin(NoBegin):
    """`begin` with each message, and no conversation."""

    def __init__(self, world: World) -> None:
        super().__init__(world)
        # In a named conversation a call belongs to the latest `begin`, and nothing says which
        # message it serves. So the application takes the messages of such a chat one by one.
        self.overlaps_in_a_chat = not self.is_named
        # For each message whose reply is still owed: the receipts that may have been handed over.
        self._not_passed_on: dict[Message, set[int]] = {}

    @property
    def is_named(self) -> bool:
        return False

    def conversation_of(self, message: Message) -> str | None:
        return message.chat if self.is_named else None

    async def begin(self, message: Message) -> None:
        await self.box_for(message).begin(message.words, **self.who(message))

    async def send(self, message: Message, calls: list[Call]) -> list[str]:
        receipts = self._not_passed_on.setdefault(message, set())
        receipts |= self.world.service.disclosed
        answers = await self.send_to_toolbox(message, calls)
        receipts.update(receipts_in(" ".join(answers)))
        return answers

    async def send_to_toolbox(self, message: Message, calls: list[Call]) -> list[str]:
        return await super().send(message, calls)

    def reply(self, message: Message, answers: list[str]) -> None:
        super().reply(message, answers)
        self._not_passed_on.pop(message, None)

    async def before_message(self, chat: str) -> None:
        """A toolbox cannot know whether its caller lived to pass a result on. So after a failure,
        the application shows the user the results that it may have been handed, from the record."""
        failed = [message for message in self._not_passed_on if message.chat == chat]
        if not self.is_named or not failed:
            return
        handed = set().union(*(self._not_passed_on[message] for message in failed))
        for run in await self.records.runs(conversation=chat, limit=1000):
            for call in (await self.records.get(run.id)).calls:
                for receipt in receipts_in(str(call.result)):
                    if call.error is None or receipt in handed:
                        self.world.user.hear_of(receipt)
        for message in failed:
            self._not_passed_on.pop(message, None)

    def can_redeliver(self, message: Message) -> bool:
        """A second `begin` with the same words looks just like a user who means them again."""
        return (self.has_ids or not self.is_named) and super().can_redeliver(message)


class BeginNamed(Begin):
    @property
    def is_named(self) -> bool:
        return True


class RequestIds(Begin):
    has_ids = True

    @property
    def is_named(self) -> bool:
        return "named" in self.options


class Respond(RequestIds):
    sees_turns = True

    async def send_to_toolbox(self, message: Message, calls: list[Call]) -> list[str]:
        wire = [
            {
                "id": self.wire_id(call.id, place),
                "type": "function",
                "function": {
                    "name": call.intent.tool,
                    "arguments": json.dumps(call.intent.arguments),
                },
            }
            for place, call in enumerate(calls)
        ]
        choice = {
            "message": {"role": "assistant", "tool_calls": wire},
            "finish_reason": "tool_calls",
        }
        reply = {"id": f"reply-{calls[0].id}", "object": "chat.completion", "choices": [choice]}
        results = await self.box_for(message).respond(
            reply, deps=self.deps_of(message), **self.who(message)
        )
        return [result["content"] for result in results]


class NoModel(NoBegin):
    """Plain code, with one request id for each wish. It takes another only after a definite no."""

    has_ids = True
    has_model = False

    def __init__(self, world: World) -> None:
        super().__init__(world)
        self._refusals: Counter[int] = Counter()

    def name_call(self, intent: Intent, place: str) -> str:
        return place if intent.wish is None else f"wish-{intent.wish}-{self._refusals[intent.wish]}"

    async def send(self, message: Message, calls: list[Call]) -> list[str]:
        (call,), (text,) = calls, await super().send(message, calls)
        wish, told = call.intent.wish, self.model.read(call, text)
        if wish is not None and call.id == self.name_call(call.intent, ""):
            if told.verdict == "already done":
                self._refusals[wish] += (told.receipt or wish) < wish
            elif told.code not in ("", "OUTCOME_UNKNOWN", "APPROVAL_REQUIRED", "DEFERRED"):
                self._refusals[wish] += 1
        return [text]
