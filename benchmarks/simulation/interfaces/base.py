"""What an application does with one of toolbound's interfaces.

An `Interface` object outlives the processes, so what it keeps stands for the application's own
database and queue. Its coroutines run inside a process, and stop where that is killed.
"""

from abc import ABC, abstractmethod
from typing import Any

from benchmarks.simulation.errands import Intent
from benchmarks.simulation.model import Model
from benchmarks.simulation.process import Process, current_process
from benchmarks.simulation.tools import Deps
from benchmarks.simulation.user import Message
from benchmarks.simulation.world import World
from toolbound import AsyncRecords, Principal

ANA = Principal("ana")


class Interface(ABC):
    sees_turns = True  # toolbound is given the calls of a turn together
    takes_deps = True  # a request can bring its own
    has_staging = False  # a second toolbox shares the store
    has_model = True
    has_programs = False
    hears_every_result = True  # the model that made a call is there to be told of it later
    has_runs = False  # toolbound runs the loop, so every run must come to an end
    can_wait = True  # for a result from elsewhere, or for someone other than the user
    overlaps_in_a_chat = True  # toolbound can tell which of a chat's messages a call serves

    def __init__(self, world: World) -> None:
        self.world, self.options = world, world.history.options
        self.model = Model(world, self.sees_turns, self.name_call)
        self.answered: set[Message] = set()
        self.notify = world.receiver.hear if world.receiver.is_listening else None
        world.requests_bring_deps = self.takes_deps and "own-deps" in self.options

    @abstractmethod
    def boot(self, process: Process) -> Any:
        """Make what a new process holds in memory."""

    @abstractmethod
    async def deliver(self, message: Message) -> None:
        """Handle a message of the user."""

    @abstractmethod
    async def resume(self, message: Message, manner: str) -> None:
        """Go on with a message that waited for a person, or whose process failed."""

    @abstractmethod
    def unfinished(self) -> list[Message]:
        """The messages that the application would `resume`."""

    async def redeliver(self, message: Message) -> None:
        await self.deliver(message)

    def can_redeliver(self, message: Message) -> bool:
        """A message that toolbound has never seen, coming after a later one, is a new message."""
        return message in self.answered or self.is_latest(message)

    async def before_message(self, chat: str) -> None:  # noqa: B027
        """Show the user whatever the application shows before they type."""

    def forget_old_messages(self) -> None:  # noqa: B027
        """The store has been pruned."""

    def name_call(self, intent: Intent, place: str) -> str:
        return place

    @property
    def app(self) -> Any:
        return current_process().app

    @property
    def records(self) -> AsyncRecords:
        return self.app

    def is_latest(self, message: Message) -> bool:
        later = self.world.user.messages[message.number + 1 :]
        return all(other.chat != message.chat for other in later)

    def default_deps(self, site: str = "prod") -> Deps:
        return Deps("house" if self.world.requests_bring_deps else self.world.account, site)

    def deps_of(self, message: Message) -> Deps | None:
        site = "staging" if message.chat == "staging" else "prod"
        return Deps(message.account, site) if message.account else None

    def conversation_of(self, message: Message) -> str | None:
        return message.chat if "named" in self.options else None

    def wire_id(self, call_id: str, place: int) -> str:
        """The id that the model's server gives a call."""
        return f"call_{place}" if "call-0" in self.options else f"call_{call_id}"

    def on_event(self, event: object) -> None:
        self.world.show(f"the event {type(event).__name__}", event)
