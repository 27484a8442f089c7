"""Pausing an openai-agents run for a call that has already been invoked.

`needs_approval` is asked only before that. Afterwards, the SDK pauses for one thing: an agent
inside the tool that has paused itself. So a stand-in agent repeats the call and stops at it. The
stand-in is never resumed. It only carries the interruption out, and the person's answer back.
"""

import dataclasses
from collections.abc import Iterable
from typing import Any

from agents import (
    Agent,
    FunctionTool,
    Model,
    ModelResponse,
    RunConfig,
    RunContextWrapper,
    Runner,
    RunState,
    ToolOrigin,
    Usage,
)
from agents.agent_tool_state import (
    drop_agent_tool_run_result,
    get_agent_tool_state_scope,
    peek_agent_tool_run_result,
    record_agent_tool_resume_state,
)
from agents.tool_context import ToolContext
from openai.types.responses import ResponseFunctionToolCall

from toolbound.adapters.answers import Answer

_NO_ANSWER = "toolbound: nobody has answered"


class StandIn:
    def __init__(self, toolbox: str, names: Iterable[str]) -> None:
        tools: list[Any] = [
            FunctionTool(name, "", {}, _never_invoked, False, needs_approval=True) for name in names
        ]
        self._agent = Agent[Any](name=f"toolbound: {toolbox}", tools=tools)
        # The real tools are copies of this one, which is how a saved state finds the stand-in.
        tool = self._agent.as_tool("stand_in", "", run_config=RunConfig())
        # Their calls are still shown as those of plain functions.
        origins: dict[str, Any] = {
            k: None for k, v in vars(tool).items() if isinstance(v, ToolOrigin)
        }
        self.template = dataclasses.replace(tool, **origins)

    async def pause(self, context: ToolContext[Any], name: str, shown_id: str) -> None:
        """Make the run stop after this turn's tools, with an interruption of this call id."""
        assert context.tool_call
        call = ResponseFunctionToolCall(
            type="function_call", call_id=shown_id, name=name, arguments=context.tool_arguments
        )
        config = RunConfig(model=_Repeating(call), tracing_disabled=True)
        paused = await Runner.run(self._agent, "", run_config=config)
        # The SDK comes back to a tool only if its interruption has an answer, so it gets one.
        state = paused.to_state()
        state.reject(paused.interruptions[0], rejection_message=_NO_ANSWER)
        scope = get_agent_tool_state_scope(context)
        record_agent_tool_resume_state(context.tool_call, state, scope_id=scope)

    async def take_answer(self, context: ToolContext[Any], question: str) -> Answer | None:
        """Return what a person has said to a call's interruption, and end that interruption."""
        call, scope = context.tool_call, get_agent_tool_state_scope(context)
        if not (call and (inner := peek_agent_tool_run_result(call, scope_id=scope))):
            return None
        state = inner.to_state()
        drop_agent_tool_run_result(call, scope_id=scope)
        (item,) = state.get_interruptions()
        # Only a context can be asked for an answer, and only loading a state fills one.
        answers = RunContextWrapper(None)
        await RunState.from_json(self._agent, state.to_json(), context_override=answers)
        which = item.name or "", item.call_id or ""
        approved, reason = answers.is_tool_approved(*which), answers.get_rejection_message(*which)
        if approved is None or reason == _NO_ANSWER:
            return None
        return Answer(approved, question, reason or "")


async def _never_invoked(context: ToolContext[Any], arguments: str) -> None:
    raise AssertionError("a stand-in is never resumed")


class _Repeating(Model):
    def __init__(self, call: ResponseFunctionToolCall) -> None:
        self._call = call

    async def get_response(self, *arguments: Any, **options: Any) -> ModelResponse:
        return ModelResponse([self._call], Usage(), None)

    def stream_response(self, *arguments: Any, **options: Any) -> Any:
        raise AssertionError("a stand-in is never streamed")
