"""A call that has passed validation, and the kind of tool that toolbound performs itself."""

from typing import Any

from msgspec import Struct

from toolbound.calls.session import RunSession
from toolbound.core.call import CallState
from toolbound.core.fact_parts import Checked, Outcome
from toolbound.core.messages import JsonObject
from toolbound.tools.context import Context
from toolbound.tools.tool import AnyTool, Arguments, Tool


class ValidatedCall(Struct, frozen=True):
    """A call whose user may use its tool, with valid arguments and its bound values filled in."""

    state: CallState
    tool: AnyTool
    arguments: Arguments
    context: Context
    checked: Checked  # what the journal is told of all this
    is_write: bool = False  # it has an effect of its own to guard
    original: str = ""  # the fingerprint of what the model proposed, if that has been changed
    proposed: JsonObject | None = None  # and those arguments, if middleware has changed them
    told_edit: JsonObject | None = None  # what the model may know of a person's edit
    bound_to_key: tuple[str, ...] = ()  # the arguments that are bound to the idempotency key

    @property
    def identity(self) -> str:
        """Return the digest that it shares with identical calls."""
        return self.state.identity(self.arguments.fingerprint())

    @property
    def proposed_identity(self) -> str:
        """Return its identity before middleware, which may change it in another way each time."""
        return self.identity if self.proposed is None else self.state.identity(self.original)


class RuntimeTool(Tool[..., Any]):
    """A tool that works on the run itself. Its function only gives it a signature.

    An agent that may write is ordered as a write, but it has no effect of its own to guard.
    """

    async def perform(self, call: ValidatedCall, session: RunSession) -> Outcome | None:
        """Return the outcome, or None while it waits for a person."""
        raise NotImplementedError
