"""toolbound's own loop: in the caller's process, behind a parent agent, and in workers."""

import asyncio
import re
from collections import defaultdict
from dataclasses import replace
from typing import Any

from benchmarks.simulation.interfaces.base import ANA, Interface
from benchmarks.simulation.internals import connect
from benchmarks.simulation.process import Process, current_process
from benchmarks.simulation.tools import IN_THE_BACKGROUND, tools_for
from benchmarks.simulation.user import Message
from benchmarks.simulation.world import World
from toolbound import AsyncAgent, NotFound, Run, StoreError, ToolboundError
from toolbound.engines import serve
from toolbound.testing import Request, ScriptedModel, Turn, call

# A worker's model has only the history to go by, so each prompt says which message it is.
_TAG = re.compile(r"\[message ((\d+)[.\d]*)\]")


class InPlace(Interface):
    has_runs = True

    def __init__(self, world: World) -> None:
        super().__init__(world)
        self._open: dict[Message, None] = {}
        self._deliveries: dict[Message, list[tuple[Process, Any]]] = defaultdict(list)
        self._seen: set[Message] = set()  # by the model
        self._pruned_before = 0

    def boot(self, process: Process) -> AsyncAgent:
        agent = self._agent(process)
        connect(process, agent)
        return agent

    def _agent(self, process: Process) -> AsyncAgent:
        tools = tools_for(process)
        return AsyncAgent(
            ScriptedModel(self._turn),
            tools,
            store=":memory:",
            deps=self.default_deps(),
            notify=self.notify,
            programs=self.has_programs,
        )

    def _turn(self, request: Request) -> Any:
        message, delivery, answers = self._read(request)
        if calls := self.model.next_calls(message, delivery, answers):
            return [call(each.intent.tool, each.intent.arguments) for each in calls]
        return self._reply(request)

    def _reply(self, request: Request) -> str:
        """The user reads the answer as it streams, whatever becomes of the run afterwards."""
        reply = self.model.reply(f"{request.instructions} {request.history}")
        self.model.tell_user(reply)
        return reply

    def _read(self, request: Request) -> tuple[Message, str, list[list[str]]]:
        """The message that the model is to answer, and the results that it has had since.

        If it has answered that already, it is being told of a background call. A model that is
        given to repeats then does the message's errand once more, and any other only replies.
        """
        if self.world.backlog.jobs:
            self.model.take_in(str(request.history), is_one_history=True)
        answers: list[list[str]] = []
        replies: list[int] = []
        for place, entry in reversed(list(enumerate(request.history))):
            if hasattr(entry, "items"):
                answers[:0] = [] if replies else [[result.content for result in entry.items]]
            elif isinstance(entry, Turn):
                replies += [] if entry.calls else [place]
            elif tag := _TAG.search(str(entry)):
                self._seen.add(message := self.world.user.messages[int(tag[2])])
                if not replies:
                    return message, tag[1], answers
                plan = message.plan if message.habit == "repeat" and len(replies) == 1 else []
                return (
                    replace(message, plan=plan, habit="", account=None),
                    f"{tag[1]}+{replies[0]}",
                    answers,
                )
        raise AssertionError("the model was asked with no message of the user")

    def _start(self, message: Message) -> dict[str, Any]:
        """The queue's id for the message is the run's id, which makes a redelivery the same run."""
        self._open[message] = None
        self._deliveries[message].append((current_process(), asyncio.current_task()))
        prompt = f"{message.words} [message {message.number}]"
        return {"prompt": prompt, "user": ANA, "conversation": message.chat, "run_id": _id(message)}

    async def deliver(self, message: Message) -> None:
        options = self._start(message) | self._own_deps(message)
        self._note(message, await self.app.run(**options, on_event=self.on_event))

    async def resume(self, message: Message, manner: str) -> None:
        deps = {} if manner == "without-deps" else self._own_deps(message)
        try:
            for run_id in [_id(message), *await self._followers(message)]:
                self._note(message, await self.app.resume(run_id, on_event=self.on_event, **deps))
        except NotFound:
            self._note_missing(message)
        except ToolboundError as error:
            if isinstance(error, StoreError) or deps == self._own_deps(message):
                raise

    async def _followers(self, message: Message) -> list[str]:
        """List the runs that told of this message's background calls, and made calls themselves."""
        if not _may_go_on_in_the_background(message):
            return []
        chain = {_id(message): False}
        for line in reversed(await self.app.runs(conversation=message.chat, limit=1000)):
            if not line.prompt and (run := await self.app.get(line.id)).follows in chain:
                chain[run.id] = bool(run.calls)
        return [run_id for run_id, has_calls in chain.items() if has_calls]

    async def work_for_a_while(self) -> None:
        worker = asyncio.create_task(serve(self.app))
        await asyncio.sleep(7)  # longer than the lease of a dead process
        worker.cancel()
        await asyncio.wait([worker])

    def _own_deps(self, message: Message) -> dict[str, Any]:
        return {"deps": self.deps_of(message)} if message.account else {}

    def _note(self, message: Message, run: Run) -> None:
        self.answered.add(message)
        if run.status in ("done", "stopped", "cancelled"):
            self.world.receiver.expect("run_ended", run.id)
            # Any answer or callback may be for a background call, whose run is then resumed.
            if not _may_go_on_in_the_background(message):
                self._open.pop(message, None)

    def _note_missing(self, message: Message) -> None:
        """It was lost before it was recorded, unless it is being delivered right now."""
        if all(task.done() or not process.is_alive for process, task in self._deliveries[message]):
            self._open.pop(message, None)

    def unfinished(self) -> list[Message]:
        return list(self._open)

    def can_redeliver(self, message: Message) -> bool:
        # One that first gets through after the user has had their answer reads as a new wish.
        is_stale = message not in self._seen and self.world.user.has_had_an_answer(message)
        is_kept = message.number >= self._pruned_before
        return is_kept and not is_stale and super().can_redeliver(message)

    def forget_old_messages(self) -> None:
        """No queue keeps a message for longer than the store keeps its run."""
        self._pruned_before = len(self.world.user.messages)


class Delegating(InPlace):
    """The parent hands each message to a child. If it is given to repeats, it does so twice."""

    hears_every_result = False  # a child that is overtaken is gone

    def _agent(self, process: Process) -> AsyncAgent:
        tools = tools_for(process)
        child = AsyncAgent(ScriptedModel(self._child_turn), tools, name="clerk", store=":memory:")
        clerk = child.as_tool("clerk", "Does errands.")
        return AsyncAgent(
            ScriptedModel(self._turn),
            [clerk],
            store=":memory:",
            deps=self.default_deps(),
            notify=self.notify,
        )

    def _turn(self, request: Request) -> Any:
        message, delivery, answers = self._read(request)
        if "+" in delivery or len(answers) >= (2 if message.habit == "repeat" else 1):
            return self._reply(request)
        return call("clerk", prompt=f"See to it. [message {message.number}.{len(answers)}]")

    def _child_turn(self, request: Request) -> Any:
        if calls := self.model.next_calls(*self._read(request)):
            return [call(each.intent.tool, each.intent.arguments) for each in calls]
        return self.model.reply(f"{request.instructions} {request.history}")


class Workers(InPlace):
    """Both processes serve all the time. A request only submits its run, and waits for it."""

    takes_deps = False

    def boot(self, process: Process) -> AsyncAgent:
        agent = super().boot(process)
        process.start(serve(agent))
        return agent

    async def deliver(self, message: Message) -> None:
        await self.app.submit(**self._start(message))
        await self.resume(message, "")

    async def resume(self, message: Message, manner: str) -> None:
        if manner:  # the application races its own workers
            return await super().resume(message, manner)
        try:
            self._note(message, await self.app.wait(_id(message), on_event=self.on_event))
        except NotFound:
            self._note_missing(message)


def _may_go_on_in_the_background(message: Message) -> bool:
    return any(intent.tool in IN_THE_BACKGROUND for turn in message.plan for intent in turn)


def _id(message: Message) -> str:
    return f"message-{message.number}"
