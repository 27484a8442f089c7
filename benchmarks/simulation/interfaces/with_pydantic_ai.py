"""The pydantic-ai adapter, under the framework's own `FunctionModel`."""

import time
from datetime import UTC, datetime
from typing import Any

from pydantic_ai import (
    Agent,
    DeferredToolRequests,
    DeferredToolResults,
    ModelMessage,
    ModelResponse,
    RequestUsage,
    TextPart,
    ToolCallPart,
)
from pydantic_ai.models.function import AgentInfo, FunctionModel

from benchmarks.simulation.interfaces.base import ANA
from benchmarks.simulation.interfaces.framework import Delivery, Framework, Question
from benchmarks.simulation.ledger import Action
from toolbound import AsyncToolbox
from toolbound.adapters.pydantic_ai import ToolboxToolset


class PydanticAi(Framework):
    def make_agent(self, box: AsyncToolbox) -> Agent[Any, Any]:
        return Agent(
            FunctionModel(self._turn),
            name="shop",
            toolsets=[ToolboxToolset(box, user=ANA, conversation=self.conversation)],
            output_type=[str, DeferredToolRequests],
        )

    async def _turn(self, messages: list[ModelMessage], info: AgentInfo) -> ModelResponse:
        parts = [part for message in messages for part in message.parts]
        turn = self.next_turn(_answers(messages), [getattr(part, "content", "") for part in parts])
        if isinstance(turn, str):
            reply: list[Any] = [TextPart(turn)]
        else:
            reply = [
                ToolCallPart(call.intent.tool, call.intent.arguments, self.wire_id(call.id, place))
                for place, call in enumerate(turn)
            ]
        now = datetime.fromtimestamp(time.time(), UTC)
        return ModelResponse(reply, usage=RequestUsage(input_tokens=1), timestamp=now)

    async def run(self, delivery: Delivery) -> list[Any] | None:
        if delivery.paused is None:
            start = {"user_prompt": delivery.message.words, "message_history": delivery.history}
        else:
            answers = DeferredToolResults(approvals=dict(delivery.answers))
            start = {"deferred_tool_results": answers, "message_history": delivery.paused}
        result = await self.app.agent.run(**start, deps=self.deps(delivery))
        if isinstance(result.output, str):
            return result.all_messages()
        questions = []
        for call in result.output.approvals:
            shown = result.output.metadata.get(call.tool_call_id) or {}
            action = Action(call.tool_name, call.args_as_dict()["target"])
            questions.append(
                Question(call.tool_call_id, action, shown.get("id"), shown.get("preview"))
            )
        return self.pause(delivery, result.all_messages(), questions)


def _answers(messages: list[ModelMessage]) -> list[list[str]]:
    """The results of each turn since the user's last message, in the order of the calls."""
    turns: list[dict[str, str]] = []
    for message in messages:
        if isinstance(message, ModelResponse):
            turns.append(dict.fromkeys((call.tool_call_id for call in message.tool_calls), ""))
            if not message.tool_calls:  # the history holds only runs that came to their end
                turns.clear()
            continue
        for part in message.parts:
            if part.part_kind in ("tool-return", "retry-prompt"):
                turns[-1][part.tool_call_id] = str(part.content)
    return [list(turn.values()) for turn in turns]
