"""The openai-agents adapter, under a model of that framework's own interface."""

import json
from typing import Any

from agents import Agent, Model, ModelResponse, RunConfig, Runner, RunState, Usage
from openai.types.responses import (
    ResponseFunctionToolCall,
    ResponseOutputMessage,
    ResponseOutputText,
)

from benchmarks.simulation.interfaces.base import ANA
from benchmarks.simulation.interfaces.framework import Delivery, Framework, Question
from benchmarks.simulation.ledger import Action
from toolbound import AsyncToolbox
from toolbound.adapters.openai_agents import toolbox_tools


class OpenAiAgents(Framework):
    sees_turns = False  # the framework tells a tool nothing of the other calls in its turn

    def make_agent(self, box: AsyncToolbox) -> Agent[Any]:
        tools = toolbox_tools(box, user=ANA, conversation=self.conversation)
        return Agent(name="shop", model=_FakeModel(self), tools=tools)

    async def run(self, delivery: Delivery) -> list[Any] | None:
        agent, deps = self.app.agent, self.deps(delivery)
        options = {"run_config": RunConfig(tracing_disabled=True), "max_turns": 50}
        if delivery.paused is None:
            items = [*delivery.history, {"role": "user", "content": delivery.message.words}]
            result = await Runner.run(agent, items, context=deps, **options)
        else:
            state = await RunState.from_json(agent, delivery.paused, context_override=deps)
            for asked in state.get_interruptions():
                (state.approve if delivery.answers[asked.call_id] else state.reject)(asked)
            result = await Runner.run(agent, state, **options)
        if not result.interruptions:
            return result.to_input_list()
        waiting = {
            (pending.tool, pending.arguments["target"]): (pending.id, pending.preview)
            for pending in await self.records.pending()
        }
        questions = []
        for asked in result.interruptions:
            about = (asked.name, json.loads(asked.arguments)["target"])
            questions.append(
                Question(asked.call_id, Action(*about), *waiting.get(about, (None, None)))
            )
        saved = result.to_state().to_json(context_serializer=lambda deps: deps._asdict())
        return self.pause(delivery, saved, questions)


class _FakeModel(Model):
    def __init__(self, interface: OpenAiAgents) -> None:
        self._interface = interface

    async def get_response(
        self, system_instructions: str | None, input: Any, *more: Any, **options: Any
    ) -> ModelResponse:
        answers: list[list[str]] = []
        for item in input:
            if item.get("role") == "assistant":  # the history holds only runs that ended
                answers.clear()
            elif item.get("type") == "function_call_output":
                answers.append([str(item["output"])])
        turn = self._interface.next_turn(answers, input)
        if isinstance(turn, str):
            text = ResponseOutputText(type="output_text", text=turn, annotations=[])
            output: Any = ResponseOutputMessage(
                id=f"message-{len(input)}",
                type="message",
                role="assistant",
                status="completed",
                content=[text],
            )
        else:
            (call,) = turn
            # The framework itself refuses an id that comes twice in a run.
            output = ResponseFunctionToolCall(
                type="function_call",
                call_id=self._interface.wire_id(call.id, len(answers)),
                name=call.intent.tool,
                arguments=json.dumps(call.intent.arguments),
            )
        return ModelResponse([output], Usage(requests=1), None)

    def stream_response(self, *arguments: Any, **options: Any) -> Any:
        raise NotImplementedError
