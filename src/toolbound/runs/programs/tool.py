"""The built-in tool that runs a program, as a child run whose calls are the program's own."""

import dataclasses
import importlib.util
import socket
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress

from toolbound.calls.closing import close_run
from toolbound.calls.results import failure, refusal
from toolbound.calls.session import RunSession
from toolbound.calls.validate import unvalidated
from toolbound.calls.validated import RuntimeTool, ValidatedCall
from toolbound.core.errors import CallError, Code, ConfigurationError, MissingExtra
from toolbound.core.fact_parts import Ending, Outcome
from toolbound.core.facts import Fact, RunEnded, RunResumed, RunSubmitted
from toolbound.core.ids import digest
from toolbound.core.limits import Limits
from toolbound.core.principal import Principal
from toolbound.core.programs import Programs
from toolbound.core.redaction import texts_in
from toolbound.runs.loop import can_go_on
from toolbound.runs.programs.driver import Driver, Halted, not_reached
from toolbound.runs.programs.outcome import halted, outcome_of
from toolbound.runs.programs.source import Source, Unusable, read_source
from toolbound.runs.programs.stubs import parameter_names, python_names, stubs_of
from toolbound.runs.registry import ToolRegistry
from toolbound.tools.contract import Definition
from toolbound.tools.tool import AnyTool, Only

_DESCRIPTION = """Run a Python program that calls the other tools. Use it to loop, join, filter or \
sum, so that the data need not pass through you. For one or two calls, call the tools directly.
Each tool is an async function that takes keywords, as below. Do not define or import it. Await at \
the top level. You are shown only the last expression and what is printed.
Results are whole JSON values. A call that fails raises RuntimeError. asyncio.gather runs reads \
together. Import what you use of asyncio, json, re, math, datetime, decimal, collections, \
itertools and statistics. There are no files, no network, no yield and no del."""
_OF_SEARCH = "A tool that a search has found can be called too, as the search shows."
_OF_READER = (
    "{} has a model answer a question about some text. Its type is str, int, float, bool, a list "
    "of one of those, or a JSON Schema."
)
_SCHEMA = {
    "type": "object",
    "properties": {"code": {"type": "string", "description": "The program."}},
    "required": ["code"],
    "additionalProperties": False,
}


class ProgramRunner(RuntimeTool):
    runs_programs = True

    def __init__(self, limits: Programs, registry: ToolRegistry) -> None:
        if importlib.util.find_spec("pydantic_monty") is None:
            raise MissingExtra("Running programs", "programs")
        if not hasattr(socket, "send_fds"):
            raise ConfigurationError("programs need Linux or macOS")
        options = {"approval": "never", "max_result": limits.output}
        # As a write, it takes its place in the order of its turn.
        super().__init__(dict, "write", options, Definition("run_program", _DESCRIPTION, _SCHEMA))
        self.limits, self._registry = limits, registry

    def _by_python_name(self) -> dict[str, AnyTool]:
        registry = self._registry
        own = [tool for tool in registry.tools if not tool.hands_off]
        builtins = filter(None, (registry.by_name[registry.reader], registry.program_reader))
        return registry.cached("python", lambda: python_names([*own, *builtins]))

    def callable_by(self, user: Principal, only: Only) -> dict[str, AnyTool]:
        """Return the tools that this user's programs may call, by their names in Python."""
        return self._registry.cached(
            ("python", self._registry.audience(user, only)),
            lambda: {n: t for n, t in self._by_python_name().items() if t.is_offered(user, only)},
        )

    def stubs(self, names: Iterable[str]) -> str:
        wanted = set(names)
        return stubs_of({n: t for n, t in self._by_python_name().items() if t.name in wanted})

    def description_with(self, declared: Iterable[str], has_search: bool) -> str:
        """Describe it to a model that has been sent the definitions of these tools."""
        registry, reader = self._registry, self._registry.program_reader
        notes = [f"{registry.reader}(id=...) gives all of an earlier result that was truncated."]
        notes += [_OF_SEARCH] * has_search + ([_OF_READER.format(reader.name)] if reader else [])
        stubs = self.stubs([*declared, *([reader.name] if reader else [])])
        return "\n".join([_DESCRIPTION, " ".join(notes), "", stubs])

    def secret_texts(self, arguments: str) -> list[str]:
        """List the secrets that a program's code gives to tools, before it has run."""
        tools, code = self._by_python_name(), unvalidated(arguments, []).arguments.get("code")
        found: list[str] = []
        with suppress(Unusable):
            for site in read_source(code, tools).sites if isinstance(code, str) else ():
                tool, written = tools[site.name], site.constants | site.literals
                names = parameter_names(tool)
                secret = [v for k, v in written.items() if names.get(k) in tool.contract.secret]
                found += texts_in(secret)
        return found

    async def perform(self, call: ValidatedCall, session: RunSession) -> Outcome | None:
        state = call.state
        if session.run.program:
            return refusal(Code.FORBIDDEN, "A program cannot run another.")
        tools = self.callable_by(call.context.user, state.run.submitted.only)
        if state.child:  # a tool that its user has lost since is still replayed
            called = {each.tool for each in state.child.calls.values()}
            tools = tools | {n: t for n, t in self._by_python_name().items() if t.name in called}
        try:
            source = read_source(call.arguments.given["code"], tools)
        except Unusable as error:
            return failure(CallError(Code.INVALID_ARGUMENTS, f"The code was not run. {error}"))
        await self._start(call, session)
        assert state.child
        own = dataclasses.replace(session, run=state.child, user=call.context.user)
        while state.child.ended or can_go_on(own):
            if outcome := await self._drive(source, tools, own):
                await self._end(own, outcome)
                return outcome
            if state.child.ended:
                return halted(Code.TOOL_FAILED, state.child.ended.reason, own, self.limits.output)
            if state.run.root.cancelling:
                break
        return None

    async def _start(self, call: ValidatedCall, session: RunSession) -> None:
        state, parent = call.state, call.state.run
        submitted = RunSubmitted(
            run=f"run_{digest(state.id)[:23]}",
            user=call.context.user,
            prompt=call.arguments.given["code"],
            agent="(program)",
            limits=parent.share(Limits(None, None, seconds=self.limits.timeout), 1, time.time()),
            only=parent.submitted.only,
            dry_run=parent.submitted.dry_run,
            parent=state.id,
            is_program=True,
        )
        await session.journal.commit(lambda: [] if state.child else [submitted], session.lease)
        if state.child and state.child.status in ("queued", "waiting"):
            await session.journal.append([RunResumed(run=submitted.run)], session.lease)

    async def _drive(
        self, source: Source, tools: Mapping[str, AnyTool], own: RunSession
    ) -> Outcome | None:
        try:
            report = await Driver(source, tools, self.limits, own).drive()
        except Halted as halt:
            return halted(halt.code, str(halt), own, self.limits.output)
        return await outcome_of(report, source, own, self.limits.output) if report else None

    async def _end(self, own: RunSession, outcome: Outcome) -> None:
        run = own.run
        if run.turn_calls:  # it has failed in a replay, before the calls that wait
            await close_run(own.store, own.journal, run, own.lease, "its program failed", "failed")

        def ending() -> list[Fact]:
            reason = f"it ended with {outcome.error.code}" if outcome.error else ""
            status: Ending = "failed" if outcome.error else "done"
            ended = RunEnded(run=run.id, status=status, reason=reason, totals=run.totals)
            return [] if run.ended else [*not_reached(run.calls_outside_the_turn()), ended]

        await own.journal.commit(ending, own.lease)
