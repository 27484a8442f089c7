"""The loop that an application, or an MCP host, runs around calls that it sends itself."""

from abc import abstractmethod
from collections import Counter
from dataclasses import dataclass, field

from benchmarks.simulation.interfaces.base import Interface
from benchmarks.simulation.model import Call
from benchmarks.simulation.user import Message
from benchmarks.simulation.world import World


@dataclass
class Transcript:
    """One delivery of a message. The application saves it after each turn."""

    id: str
    has_begun: bool = False
    turns: list[list[Call]] = field(default_factory=list)
    answers: list[list[str]] = field(default_factory=list)
    waiting: list[list[Call]] = field(default_factory=list)  # turns that need a person, or a result
    is_over: bool = False


class OwnLoop(Interface):
    sees_turns = False
    has_ids = False  # toolbound can know a call that is delivered again

    def __init__(self, world: World) -> None:
        super().__init__(world)
        self._transcripts: dict[Message, Transcript] = {}
        self._deliveries: Counter[Message] = Counter()

    async def begin(self, message: Message) -> None:
        """Tell toolbound of a new message, if this application does that."""

    @abstractmethod
    async def send(self, message: Message, calls: list[Call]) -> list[str]:
        """Pass on the calls of one turn, and give what the model is to read of each."""

    async def deliver(self, message: Message) -> None:
        self._deliveries[message] += 1
        transcript = Transcript(f"{message.number}.{self._deliveries[message]}")
        self._transcripts[message] = transcript
        await self._go_on(message, transcript)

    async def redeliver(self, message: Message) -> None:
        """With ids the queue holds the requests, and without them it holds the message."""
        if not self.has_ids:
            await self.deliver(message)
            return
        for calls in list(self._transcripts[message].turns):
            self.reply(message, await self._send(message, calls))

    def can_redeliver(self, message: Message) -> bool:
        return message in self._transcripts and super().can_redeliver(message)

    async def resume(self, message: Message, manner: str) -> None:
        transcript = self._transcripts[message]
        if not transcript.is_over:
            await self._go_on(message, transcript)
            return
        for calls in list(transcript.waiting):
            answers = await self._send(message, self._again(message, calls))
            if not self._waits(answers):
                transcript.waiting.remove(calls)
            self.reply(message, answers)

    def unfinished(self) -> list[Message]:
        return [
            message
            for message, transcript in self._transcripts.items()
            if (transcript.waiting or not transcript.is_over) and self.is_latest(message)
        ]

    async def _go_on(self, message: Message, transcript: Transcript) -> None:
        if not transcript.has_begun:
            await self.begin(message)
            transcript.has_begun = True
        while calls := self.model.next_calls(message, transcript.id, transcript.answers):
            if len(transcript.turns) > len(transcript.answers):  # it was sent before a failure
                calls = self._again(message, calls)
            else:
                transcript.turns.append(calls)
            answers = await self._send(message, calls)
            transcript.answers.append(answers)
            if self._waits(answers):
                transcript.waiting.append(calls)
        transcript.is_over = True
        self.answered.add(message)
        self.reply(message, [text for answers in transcript.answers for text in answers])

    def _again(self, message: Message, calls: list[Call]) -> list[Call]:
        """Without an id, a call that is sent again is another call for all that anyone can see."""
        if not self.has_ids:
            for call in calls:
                self.model.new_call(message, call.intent, f"{call.id}.{len(self.world.ledger)}")
        return calls

    async def _send(self, message: Message, calls: list[Call]) -> list[str]:
        answers = await self.send(message, calls)
        for call, text in zip(calls, answers, strict=True):
            self.model.read(call, text)
        return answers

    def reply(self, message: Message, answers: list[str]) -> None:
        self.model.tell_user(self.model.reply(" ".join(answers)))

    def _waits(self, answers: list[str]) -> bool:
        """Only a call that has an id can be sent again to fetch a deferred result."""
        text = " ".join(answers)
        return "APPROVAL_REQUIRED" in text or (self.has_ids and "DEFERRED" in text)
