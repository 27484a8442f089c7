"""An agent as a tool. Its run is a child, kept in the journal of its root's conversation."""

import copy
import dataclasses
import time
from contextlib import AsyncExitStack
from typing import Any

from msgspec.structs import replace

from toolbound.calls.hooks import guarded, run_hook
from toolbound.calls.order import standing_after
from toolbound.calls.results import Refused, refusal, success
from toolbound.calls.session import RunSession
from toolbound.calls.validated import RuntimeTool, ValidatedCall
from toolbound.core.call import CallState
from toolbound.core.errors import Code
from toolbound.core.fact_parts import Outcome, Trust
from toolbound.core.facts import RunSubmitted
from toolbound.core.ids import digest
from toolbound.core.run import RunState
from toolbound.runs.handoffs import session_of_agent
from toolbound.runs.loop import advance
from toolbound.runs.preparation import prepare
from toolbound.runs.provision import with_deps, with_model
from toolbound.runs.turn import AgentConfig
from toolbound.tools.contract import Definition
from toolbound.tools.options import Effect

MAX_DEPTH = 8
DEFAULT_TIMEOUT = 600.0

_SCHEMA = {
    "type": "object",
    "properties": {
        "prompt": {"type": "string", "description": "The task, with all that is needed to do it."}
    },
    "required": ["prompt"],
    "additionalProperties": False,
}


class AgentTool(RuntimeTool):
    def __init__(self, agent: Any, options: dict[str, Any]) -> None:
        config: AgentConfig = agent.config
        # A child that can write takes its place in the order of writes.
        may_write = config.tools.sources or any(t.effect == "write" for t in config.tools.tools)
        effect: Effect = "write" if may_write else "read"
        definition = Definition(config.name, f"Hand a task to the agent {config.name}.", _SCHEMA)
        super().__init__(dict, effect, {"timeout": DEFAULT_TIMEOUT, **options}, definition)
        self.agent, self.config = agent, config
        self.slots = self.slots if self.options.concurrency else None  # it takes no thread

    def with_agent(self, agent: Any) -> "AgentTool":
        changed = copy.copy(self)
        changed.agent, changed.config = agent, agent.config
        return changed

    def prompt_of(self, call: ValidatedCall) -> str:
        return str(call.arguments.values["prompt"])

    def config_for(self, call: ValidatedCall, session: RunSession) -> AgentConfig:
        return self.config

    async def perform(self, call: ValidatedCall, session: RunSession) -> Outcome | None:
        config = self.config_for(call, session)
        if not call.state.child:
            await self._submit(config, call, session)
        child = call.state.child
        assert child
        if not child.ended:
            parent = dataclasses.replace(session, user=call.context.user)
            async with AsyncExitStack() as stack:
                own = await _child_session(config, child, parent, stack)
                await advance(await with_model(config, parent.user), own)
        return await self._outcome(config, child, call, session) if child.ended else None

    async def _submit(self, config: AgentConfig, call: ValidatedCall, session: RunSession) -> None:
        state, parent = call.state, call.state.run
        if len(list(parent.lineage())) >= MAX_DEPTH:
            message = f"Agents may be nested at most {MAX_DEPTH} deep."
            raise Refused(refusal(Code.BUDGET_EXHAUSTED, message))
        tools = session.tools.by_name
        siblings = [c for c in parent.turn_calls if isinstance(tools.get(c.tool), AgentTool)]
        wanted = config.limits
        wanted = dataclasses.replace(
            wanted, seconds=min(wanted.seconds or self.options.timeout, self.options.timeout)
        )
        steps = parent.limits.steps
        if steps is not None and steps - parent.spent_before_children.steps <= len(siblings):
            message = "Too few steps are left to hand this on. Answer with what you have."
            raise Refused(refusal(Code.BUDGET_EXHAUSTED, message))
        submitted = RunSubmitted(
            run=f"run_{digest(state.id)[:23]}",
            user=call.context.user,
            prompt=self.prompt_of(call),
            agent=config.name,
            limits=parent.share(wanted, max(1, len(siblings)), time.time()),
            dry_run=parent.submitted.dry_run,
            parent=state.id,
        )
        preparing = prepare(config, session.caller.delegating(config.caller), submitted)
        submitted = await guarded("set-up", preparing, call, session)
        await session.journal.commit(lambda: [] if state.child else [submitted], session.lease)

    async def _outcome(
        self, config: AgentConfig, child: RunState, call: ValidatedCall, session: RunSession
    ) -> Outcome:
        assert child.ended
        if child.status != "done":
            code = Code.BUDGET_EXHAUSTED if child.status == "stopped" else Code.TOOL_FAILED
            words = child.text and f" Its last words: {child.text[:2000]}"
            why = child.ended.reason[:300]
            return refusal(
                code, f"The agent did not finish ({why}); some of its work may be done.{words}"
            )
        value = config.output.read(child.text) if config.output else child.text
        if "result" in self.hooks:
            value = await run_hook("result", call, session, value, consequence="The agent did run.")
        # Whatever the child read has reached the shared ledger already, and its own words vouch for
        # nothing.
        trust: Trust = "untrusted" if self.options.trusted is False else "neutral"
        outcome = success(
            value, trust, self.options.max_result, session.tools.reader, call.state.id
        )
        return replace(outcome, is_partial=_has_failed_write(child, config))


def _has_failed_write(child: RunState, config: AgentConfig) -> bool:
    """Tell whether a write was denied or is in doubt, or a tool's last one did not work."""
    tools = config.tools.by_name
    writes = [
        call
        for call in child.calls.values()
        if (call.checked and call.checked.effect == "write")
        or (call.tool in tools and tools[call.tool].effect == "write")
    ]
    last = {call.tool: call for call in writes}
    return any(
        standing_after(call, "done") != "done"
        for call in writes
        if last[call.tool] is call or call.decision or call.status == "unknown"
    )


async def _child_session(
    config: AgentConfig, child: RunState, parent: RunSession, stack: AsyncExitStack
) -> RunSession:
    tools = await config.tools.refresh()
    caller = await with_deps(parent.caller.delegating(config.caller), parent.user, stack)
    return dataclasses.replace(parent, run=child, tools=tools, caller=caller)


async def session_of(call: CallState, root: RunSession, stack: AsyncExitStack) -> RunSession | None:
    """Return the session that a call is made in, or None if its agent is no longer a tool."""
    session = root
    if served := call.run.served:
        parent = await session_of(served, root, stack)
        tool = parent.tools.by_name.get(served.tool) if parent else None
        if parent and tool and tool.runs_programs:
            return dataclasses.replace(parent, run=call.run)
        if not (parent and isinstance(tool, AgentTool)) or tool.is_builtin:
            return None
        session = await _child_session(tool.config, call.run, parent, stack)
    return await session_of_agent(call.agent, session, stack)
