"""The interface between a run's presentation and a protocol."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from toolbound.core.errors import CallError
from toolbound.core.messages import Citation, JsonObject
from toolbound.core.views import Call, Pending, Run
from toolbound.ui.posts import ShownCall

TextKind = Literal["answer", "reasoning", "commentary"]

# The cause may name a host, a key or a line of code, so it stays in the log and the journal.
FAILED = "The assistant could not answer. Try again."


@dataclass(slots=True)
class Text:
    """One stretch of text of one kind, from one agent."""

    kind: TextKind
    parent: str | None  # the call whose child agent writes it
    id: str = ""


@dataclass(frozen=True, slots=True)
class Upload:
    """An attachment of an earlier message."""

    url: str
    mime_type: str
    name: str


class Encoder(ABC):
    """Writes the events of one response. It does no I/O."""

    headers: Mapping[str, str] = {}
    trailer = b""
    can_reset = False  # the protocol can replace the messages that a client has

    def __init__(self) -> None:
        self.events: list[JsonObject] = []
        self._taken = 0

    def take(self) -> list[JsonObject]:
        """Return the events that were written since the last call."""
        new, self._taken = self.events[self._taken :], len(self.events)
        return new

    @abstractmethod
    def start(self) -> None:
        """Open the response."""

    def reset(self, history: list[JsonObject]) -> None:
        """Replace the client's messages, if `can_reset`."""
        raise NotImplementedError

    def finish_empty(self) -> None:
        """End the response about a chat that has no messages, if `can_reset`."""
        raise NotImplementedError

    @abstractmethod
    def start_answer(self, run_id: str, message_id: str) -> None:
        """Begin the answer to the user's message of this id, or go on with it."""

    @abstractmethod
    def start_turn(self) -> None: ...

    @abstractmethod
    def discard_turn(self, calls: list[ShownCall]) -> None:
        """Take back the turn so far, with these calls. Its texts have been closed."""

    @abstractmethod
    def open_text(self, text: Text) -> None:
        """Begin a text, and give it its id."""

    @abstractmethod
    def add_text(self, text: Text, delta: str) -> None: ...

    @abstractmethod
    def close_text(self, text: Text, is_discarded: bool = False) -> None: ...

    @abstractmethod
    def open_call(self, call: ShownCall) -> None:
        """Begin a call whose arguments will come in pieces."""

    @abstractmethod
    def add_arguments(self, call: ShownCall, delta: str) -> None: ...

    @abstractmethod
    def show_call(self, call: ShownCall) -> None:
        """Give a call's whole arguments, in place of any that the client has."""

    @abstractmethod
    def ask(self, call: ShownCall, question: Pending) -> None:
        """Ask the user to approve a call."""

    @abstractmethod
    def hand_over(self, call: ShownCall, deferred: Pending) -> None:
        """Have the client give a call's result."""

    @abstractmethod
    def show_result(self, call: ShownCall, finished: Call, is_own_decision: bool) -> None: ...

    @abstractmethod
    def note(self, kind: str, key: str, data: JsonObject) -> None:
        """Show something that the protocol has no event for, in place of any with this key."""

    @abstractmethod
    def cite(self, citation: Citation) -> None: ...

    @abstractmethod
    def finish(self, run: Run[object], position: int, blocked: list[ShownCall]) -> None:
        """End the response. The `blocked` calls wait for something that the client cannot give."""

    @abstractmethod
    def fail(self, message: str) -> None:
        """End the response with an error, whatever is open."""

    @abstractmethod
    def user_message(self, message_id: str, text: str, uploads: list[Upload]) -> JsonObject: ...

    @abstractmethod
    def assistant_message(self, message_id: str, text: str) -> JsonObject: ...

    @abstractmethod
    def messages(self) -> list[JsonObject]:
        """Return the messages that a client makes of the events so far."""


def ours(**fields: object) -> JsonObject:
    """Wrap toolbound's own fields for an event's metadata."""
    return {"toolbound": fields}


def failure_of(run: Run[object]) -> str:
    """Return what to tell the user of a run that has ended with no answer, or nothing."""
    if run.status == "stopped":
        return f"The assistant stopped: {run.reason}"
    return FAILED if run.status == "failed" else ""


def error_text(error: CallError) -> str:
    return f"{error.code}: {error.message}"


def question_details(question: Pending) -> JsonObject:
    details = {
        "reason": question.reason,
        "questions": question.questions,
        "preview": question.preview,
        "sources": question.sources,
    }
    return {name: value for name, value in details.items() if value}


def link_of(citation: Citation) -> str:
    """Return a citation's address if a page can safely link to it. It is outside text."""
    return citation.url if citation.url.lower().startswith(("https://", "http://")) else ""
