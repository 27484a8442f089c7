"""The way back from a server behind the gateway to the client whose call it is serving."""

import asyncio
from concurrent.futures import Future
from contextlib import suppress
from contextvars import ContextVar

from toolbound.core.ids import new_id
from toolbound.core.messages import JsonObject
from toolbound.core.principal import Principal

TASKS = "io.modelcontextprotocol/tasks"  # the name of the extension
ANSWER_SECONDS = 600.0
DISMISSED: JsonObject = {"action": "cancel"}


class Relay:
    """One call's link to its client. It is made on the gateway's loop, and asked from another."""

    def __init__(self, user: Principal, modes: JsonObject | None, takes_tasks: bool) -> None:
        self.user = user
        self.modes = modes  # the kinds of elicitation that the client offers
        self.takes_tasks = takes_tasks
        self.results: dict[str, JsonObject] = {}  # by call, as the server gave them
        self.refusal: Exception | None = None  # the server's JSON-RPC error
        self.task: JsonObject = {}  # what the server last said of its task
        self.following: asyncio.Task[JsonObject] | None = None  # that task
        self._loop, self._asked = asyncio.get_running_loop(), asyncio.Event()
        self._open: dict[str, tuple[JsonObject, Future[JsonObject]]] = {}

    @property
    def questions(self) -> dict[str, JsonObject]:
        return {key: asked for key, (asked, answer) in [*self._open.items()] if not answer.done()}

    async def ask(self, question: JsonObject, key: str = "") -> JsonObject:
        """Return the user's answer to an elicitation. If none comes, it is dismissed."""
        if question.get("mode", "form") not in (self.modes or ()):
            return DISMISSED
        key = key if key and key not in self._open else new_id("question")
        answer = Future[JsonObject]()
        self._open[key] = question, answer
        try:
            self._loop.call_soon_threadsafe(self._asked.set)
            return await asyncio.wait_for(asyncio.wrap_future(answer), ANSWER_SECONDS)
        except TimeoutError:
            return DISMISSED
        finally:
            del self._open[key]

    def answer(self, answers: JsonObject) -> None:
        for key, (_, waiting) in [*self._open.items()]:
            if isinstance(answers.get(key), dict):
                with suppress(Exception):  # it has just been answered, or has timed out
                    waiting.set_result(answers[key])

    def hang_up(self) -> None:
        """Dismiss the open questions and all later ones, since nobody is there to answer."""
        self.modes = None
        self.answer(dict.fromkeys(self.questions, DISMISSED))

    async def wait(self, work: asyncio.Future[JsonObject]) -> None:
        """Wait until the work has ended, or there is a question."""
        work.add_done_callback(lambda _: self._asked.set())
        while not work.done() and not self.questions:
            await self._asked.wait()
            self._asked.clear()


current_relay: ContextVar[Relay | None] = ContextVar("relay", default=None)
