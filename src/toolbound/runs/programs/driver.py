"""Taking a program on: replaying what the journal has, and then making its further calls."""

import time
from collections.abc import Mapping
from functools import partial

from toolbound.calls.process import ask_in_advance
from toolbound.calls.results import finished, refusal
from toolbound.calls.session import RunSession
from toolbound.core.call import CallState
from toolbound.core.errors import Code
from toolbound.core.facts import CallFinished, CallsMade, TextAdded
from toolbound.core.messages import ToolCall
from toolbound.core.programs import Programs
from toolbound.core.results import to_json
from toolbound.runs.children import AgentTool
from toolbound.runs.loop import can_go_on, process_or_pause
from toolbound.runs.programs.calls import Translator
from toolbound.runs.programs.faults import sure_faults
from toolbound.runs.programs.sandbox import Job, Report, Sandbox, returning, sandbox
from toolbound.runs.programs.source import Source
from toolbound.runs.programs.stubs import IMPORTS, example_result, stubs_of
from toolbound.tools.tool import AnyTool

MOST_FORESEEN = 200

NOT_REACHED = refusal(Code.SKIPPED, "The program did not come to this call, so it was not run.")


class Halted(Exception):
    """The program ends here, and cannot catch that."""

    def __init__(self, code: Code, reason: str) -> None:
        super().__init__(reason)
        self.code = code


class Driver:
    """One run of a program's code, from its first line."""

    def __init__(
        self, source: Source, tools: Mapping[str, AnyTool], limits: Programs, session: RunSession
    ) -> None:
        assert session.run.program
        self._source, self._tools, self._limits, self._session = source, tools, limits, session
        self._run, self._program = session.run, session.run.program
        self._translator = Translator(source.sites, tools, session)
        self._is_spent = False  # its sandbox has been led astray, to foresee calls

    async def drive(self) -> Report | None:
        """Return how the program has ended, or None if it cannot go on now. Raises `Halted`."""
        async with sandbox() as box:
            report, step = await box.send(self._job()), 0
            if report.faults:
                faults = sure_faults(report.faults, self._source)
                report = Report(faults=faults) if faults else await box.send([])
            while report.calls:
                if (calls := await self._calls_of(step, report, box)) is None:
                    return None
                if any(
                    call.finished and call.finished.outcome.applied == "unknown" for call in calls
                ):
                    raise Halted(Code.OUTCOME_UNKNOWN, "the outcome of a write is not known")
                answers = [await self._translator.answer(call) for call in calls]
                report, step = await box.send(answers), step + 1
        if step < len(self._program.steps) and not report.error:
            raise Halted(Code.TOOL_FAILED, "it ran in another way when it was resumed")
        return report

    def _job(self) -> Job:
        source, limits, submitted = self._source, self._limits, self._run.submitted
        called = {site.name: self._tools[site.name] for site in source.sites}
        return Job(
            code=source.code,
            stubs=None if self._program.steps else IMPORTS + stubs_of(called),
            runnable=source.runnable,
            may_overlap="asyncio" in source.code,
            now=submitted.at,
            seed=submitted.run,
            seconds=limits.seconds,
            memory=limits.memory,
            calls=limits.calls,
            output=limits.output,
        )

    async def _calls_of(self, step: int, report: Report, box: Sandbox) -> list[CallState] | None:
        """Return the calls that the program awaits, once each has its result."""
        run, steps = self._run, self._program.steps
        wanted = [self._translator.wire_call(*call) for call in report.calls]
        if step == len(steps):
            await self._record(step, [site for site, _ in report.calls], wanted)
        if step == len(steps):
            return None  # it has been ended meanwhile
        calls = steps[step]
        if not all(map(_is_same, calls, wanted)) or len(calls) != len(wanted):
            raise Halted(Code.TOOL_FAILED, "it ran in another way when it was resumed")
        while not all(call.finished for call in calls):
            if self._is_spent or not can_go_on(self._session):
                return None
            await self._warn_agents(calls)
            foresee = partial(self._foresee, step, report.calls[0][0], box)
            await process_or_pause(self._session, {}, foresee if len(calls) == 1 else None)
        return None if self._is_spent or run.root.cancelling else calls

    async def _record(self, step: int, sites: list[int], wanted: list[ToolCall]) -> None:
        run, foreseen = self._run, dict(self._program.foreseen)
        if not can_go_on(self._session):
            if run.ended:
                raise Halted(Code.TOOL_FAILED, run.ended.reason)
            return
        if limit := run.exhausted_limit(time.time()):
            raise Halted(Code.BUDGET_EXHAUSTED, limit)
        if run.own_calls - len(foreseen) + len(wanted) > self._limits.calls:
            raise Halted(Code.BUDGET_EXHAUSTED, f"it may make {self._limits.calls} calls at most")
        made = []
        for site, call in zip(sites, wanted, strict=True):
            known = next((each.id for each in foreseen.values() if _is_same(each, call)), None)
            foreseen.pop(known or "", None)
            made.append(await self._translator.proposed(site, call, known))
        fact = CallsMade(run=run.id, step=step, calls=tuple(made))
        await self._session.journal.append([fact], self._session.lease)

    async def _warn_agents(self, calls: list[CallState]) -> None:
        """Taint the conversation before a model with tools is given what the program has read."""
        session, source = self._session, self._program.untrusted_source
        if source and not session.journal.state.guards.taint:
            tools = [session.tools.by_name.get(call.tool) for call in calls]
            if any(isinstance(tool, AgentTool) and not tool.is_builtin for tool in tools):
                fact = TextAdded(run=self._run.id, source=source)
                await session.journal.append([fact], session.lease)

    async def _foresee(self, step: int, site: int, box: Sandbox) -> None:
        """Put the questions of a loop's further rounds now, supposing that each call works.

        Nothing runs on that guess. An answer counts only if the program does make that very call.
        """
        session, program, now = self._session, self._program, time.time()
        expired = [c for c in program.foreseen.values() if c.question and now >= c.expires]
        await session.journal.append(not_reached(expired), session.lease)
        if program.foreseen or program.steps[step][0].status != "waiting":
            return
        self._is_spent, made = True, []
        answer = returning(to_json(example_result(self._tools[self._source.sites[site].name])))
        for _ in range(min(MOST_FORESEEN, self._limits.calls - self._run.own_calls)):
            report = await box.send([answer])
            if [each for each, _ in report.calls] != [site]:
                break
            call = self._translator.wire_call(*report.calls[0])
            made.append(await self._translator.proposed(site, call, None))
        fact = CallsMade(run=self._run.id, step=step + 1, calls=tuple(made), are_foreseen=True)
        if made and await session.journal.commit(
            lambda: [] if program.foreseen else [fact], session.lease
        ):
            for foreseen in list(program.foreseen.values()):
                await ask_in_advance(foreseen, session, "waiting")


def not_reached(calls: list[CallState]) -> list[CallFinished]:
    return [finished(call, NOT_REACHED) for call in calls]


def _is_same(call: CallState, wanted: ToolCall) -> bool:
    """Compare a recorded call with a new one. Arguments that were too long were not recorded."""
    return call.tool == wanted.name and (
        call.raw_arguments == wanted.arguments or bool(call.refusal)
    )
