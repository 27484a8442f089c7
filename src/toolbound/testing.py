"""A scripted model, for testing your own tools and agents with no key and no network."""

import dataclasses
import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from toolbound.core.errors import ModelError
from toolbound.core.messages import HostedTool, Media, Results, ToolCall, ToolResult, Turn
from toolbound.models.base import Backend, Listener, Request
from toolbound.tools.encoding import encode_arguments
from toolbound.tools.tool import AnyTool, Tool

__all__ = ["Request", "ScriptedModel", "Step", "ToolCall", "ToolResult", "Turn", "call"]

# Text; one call; the calls of one turn; a whole turn; an error to raise; or a function of the
# request.
Step = str | ToolCall | Sequence[ToolCall] | Turn | Exception | Callable[[Request], Any]


def call(
    tool: str | AnyTool, arguments: Mapping[str, Any] | str | None = None, /, **named: Any
) -> ToolCall:
    """A call for a script. Give the arguments as a string to send them malformed."""
    text = (
        arguments
        if isinstance(arguments, str)
        else encode_arguments({**(arguments or {}), **named})
    )
    return ToolCall(tool.name if isinstance(tool, Tool) else tool, text)


class ScriptedModel(Backend):
    """Answers with the step that follows the turns in the history. So each conversation plays
    the script from its start, and a run resumed in another process goes on where it was."""

    name = "scripted:model"

    def __init__(self, steps: Iterable[Step] | Callable[[Request], Any]) -> None:
        self._steps = steps if callable(steps) else list(steps)
        self.requests: list[Request] = []

    @property
    def results(self) -> list[ToolResult]:
        """The results in the latest request, in order, as the model reads them."""
        history = self.requests[-1].history if self.requests else []
        return [
            item for message in history if isinstance(message, Results) for item in message.items
        ]

    def check_attachment(self, media: Media) -> None:
        """Take every kind."""

    def check_hosted(self, tool: HostedTool) -> None:
        """Take every one. A script stands in for it with `Turn(hosted=...)`."""

    async def complete(self, request: Request, listener: Listener) -> Turn:
        request = dataclasses.replace(request, history=list(request.history))
        self.requests.append(request)
        step = self._steps if callable(self._steps) else self._next(self._steps, request)
        if callable(step):
            step = step(request)
            step = await step if inspect.isawaitable(step) else step
        if isinstance(step, Exception):
            raise step
        turn = _as_turn(step)
        if turn.reasoning:
            listener.reasoning(turn.reasoning)
        if turn.commentary:
            listener.commentary(turn.commentary)
        if turn.text:
            listener.text(turn.text)
        return turn

    @staticmethod
    def _next(steps: list[Step], request: Request) -> Any:
        taken = sum(isinstance(message, Turn) for message in request.history)
        if taken >= len(steps):
            raise ModelError(
                f"the script has {len(steps)} steps, and the model was asked for one more"
            )
        return steps[taken]


def _as_turn(step: Any) -> Turn:
    if isinstance(step, Turn):
        return step
    if isinstance(step, str):
        return Turn(step, model=ScriptedModel.name)
    return Turn(
        calls=(step,) if isinstance(step, ToolCall) else tuple(step), model=ScriptedModel.name
    )
