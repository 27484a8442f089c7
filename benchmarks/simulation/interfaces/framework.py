"""What an application does with any of the frameworks: it keeps each chat's history, and it saves
a paused run until a person has answered."""

import contextvars
from abc import abstractmethod
from collections import Counter
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from benchmarks.simulation.interfaces.base import Interface
from benchmarks.simulation.internals import connect
from benchmarks.simulation.ledger import Action
from benchmarks.simulation.model import Call
from benchmarks.simulation.process import Process
from benchmarks.simulation.tools import read_preview, tools_for
from benchmarks.simulation.user import Message
from benchmarks.simulation.world import World
from toolbound import AsyncToolbox


class Question(NamedTuple):
    """A call on which the framework has paused, as the application shows it."""

    key: str  # what the framework wants the answer under
    action: Action
    id: str | None  # toolbound's own, if it has a question about this call
    preview: str | None


@dataclass
class Delivery:
    id: str
    message: Message
    history: list[Any]  # of the chat, before the message
    paused: Any = None  # the framework's saved state
    questions: list[Question] = field(default_factory=list)
    answers: dict[str, bool] = field(default_factory=dict)


class App(NamedTuple):
    box: AsyncToolbox
    agent: Any


_delivery: contextvars.ContextVar[Delivery] = contextvars.ContextVar("delivery")


class Framework(Interface):
    can_wait = False

    def __init__(self, world: World) -> None:
        super().__init__(world)
        self._histories: dict[str, list[Any]] = {}
        self._history_before: dict[Message, list[Any]] = {}
        self._open: dict[Message, Delivery] = {}
        self._deliveries: Counter[Message] = Counter()

    @abstractmethod
    def make_agent(self, box: AsyncToolbox) -> Any: ...

    @abstractmethod
    async def run(self, delivery: Delivery) -> list[Any] | None:
        """Start, or go on with the answers. Give the chat's new history, or call `pause`."""

    def boot(self, process: Process) -> App:
        box = AsyncToolbox(tools_for(process), store=":memory:", notify=self.notify)
        connect(process, box)
        return App(box, self.make_agent(box))

    @property
    def records(self) -> AsyncToolbox:
        return self.app.box

    def conversation(self, context: object) -> str | None:
        return self.conversation_of(_delivery.get().message)

    def deps(self, delivery: Delivery) -> Any:
        return self.deps_of(delivery.message) or self.default_deps()

    def next_turn(self, answers: list[list[str]], context: object) -> list[Call] | str:
        """For the framework's fake model: the next calls, or the last words."""
        delivery = _delivery.get()
        if calls := self.model.next_calls(delivery.message, delivery.id, answers):
            return calls
        reply = self.model.reply(str(context))
        self.model.tell_user(reply)
        return reply

    def pause(self, delivery: Delivery, state: Any, questions: list[Question]) -> None:
        self.world.show("the framework's question", questions)
        delivery.paused, delivery.questions, delivery.answers = state, questions, {}

    async def deliver(self, message: Message) -> None:
        """A redelivered message brings the history that it brought the first time."""
        history = self._history_before.setdefault(message, self._histories.get(message.chat, []))
        self._deliveries[message] += 1
        self._open[message] = Delivery(
            f"{message.number}.{self._deliveries[message]}", message, history
        )
        await self._run(self._open[message])

    async def resume(self, message: Message, manner: str) -> None:
        delivery = self._open[message]
        if delivery.paused is None:
            return await self.deliver(message)
        for question in delivery.questions:
            if question.key not in delivery.answers:
                answer = self._answer(question)
                if answer is None:
                    return None
                delivery.answers[question.key] = answer
        return await self._run(delivery)

    def _answer(self, question: Question) -> bool | None:
        """What was decided in the console, or else what a person says to what they are shown."""
        if question.id in self.world.staff.answers:
            return self.world.staff.answers[question.id]
        return self.world.staff.consider(*read_preview(question.preview) or (question.action, None))

    async def _run(self, delivery: Delivery) -> None:
        message = delivery.message
        _delivery.set(delivery)
        history = await self.run(delivery)
        if history is not None:
            self._open.pop(message, None)
            if message not in self.answered:
                self._histories[message.chat] = history
            self.answered.add(message)

    def unfinished(self) -> list[Message]:
        return [message for message in self._open if self.is_latest(message)]
