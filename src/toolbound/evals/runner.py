"""Running cases. Each trial has a store of its own, in memory."""

import asyncio
import copy
import dataclasses
import difflib
import itertools
import time
from collections.abc import Callable, Iterable, Mapping
from fnmatch import fnmatchcase
from textwrap import shorten
from typing import Any, TypedDict, Unpack

from toolbound.agent import AsyncAgent
from toolbound.blocking import Agent, wait_for
from toolbound.calls.decisions import APPROVE_SCOPE, Decision
from toolbound.calls.logs import log
from toolbound.core.background import in_thread
from toolbound.core.call import CallState, words_of
from toolbound.core.errors import ConfigurationError, refuse_unknown
from toolbound.core.principal import Principal, names
from toolbound.core.redaction import Redactor
from toolbound.core.run import RunState
from toolbound.core.views import Pending, Run
from toolbound.evals.cases import Case, Cases, load_cases, read_mocks
from toolbound.evals.comparison import masked_like, objections
from toolbound.evals.findings import Failure, SeenCall, Trial
from toolbound.evals.judge import Judge, code_of
from toolbound.evals.masking import masked_result, redactor_of, stated_secrets
from toolbound.evals.rehearsal import Script, Staging, script
from toolbound.evals.report import Report
from toolbound.lock import snapshot_async
from toolbound.runs.batch import cancel_all
from toolbound.runs.content import all_calls, proposed_arguments, shown_result
from toolbound.runs.members import members
from toolbound.runs.turn import AgentConfig
from toolbound.store.store import open_store
from toolbound.tools.tool import AnyTool

RESULT_SHOWN = 600  # characters of each result that a report keeps

AnyAgent = Agent[Any] | AsyncAgent[Any]


class EvalOptions(TypedDict, total=False):
    repeats: int
    concurrency: int
    timeout: float | None  # seconds for each run
    mocks: Mapping[Any, Any]  # for all cases; a case's own come first
    live: Iterable[str]  # names or globs of the writes that really run
    replay: bool  # each case's recording stands in for the model
    on_trial: Callable[[Case, Trial], object] | None


def evaluate(agent: AnyAgent, cases: Cases, **options: Unpack[EvalOptions]) -> Report:
    """Run and judge the cases. No write reaches its system unless it is named in `live`."""
    return wait_for(lambda: evaluate_async(agent, cases, **options))


def assert_passes(
    agent: AnyAgent,
    cases: Cases,
    *,
    minimum: float | None = None,
    baseline: Report | None = None,
    **options: Unpack[EvalOptions],
) -> Report:
    """Evaluate in a test, and raise `AssertionError` where the command would exit with 1."""
    __tracebackhide__ = True
    report = evaluate(agent, cases, **options)
    report = masked_like(baseline, report) if baseline else report
    if found := objections(report, minimum=minimum, baseline=baseline):
        faults = [f"  {case.name}: {fault}" for case in report.cases for fault in case.faults]
        raise AssertionError("\n".join(["; ".join(found), *faults]))
    return report


async def evaluate_async(agent: AnyAgent, cases: Cases, **options: Unpack[EvalOptions]) -> Report:
    inner = getattr(agent, "aio", agent)
    if not isinstance(inner, AsyncAgent):
        raise ConfigurationError(f"an eval needs an Agent, not a {type(agent).__name__}")
    _check_options(options)
    return await _Eval(inner, load_cases(cases), options).report()


def _check_options(options: Mapping[str, Any]) -> None:
    refuse_unknown(options, EvalOptions)
    for name in options.keys() & {"repeats", "concurrency"}:
        if type(options[name]) is not int or options[name] < 1:
            raise ConfigurationError(f"{name} is a whole number, 1 or more, not {options[name]!r}")
    if isinstance(options.get("live"), bool):
        raise ConfigurationError('live names the writes that really run; for all, give "*"')


class _Eval:
    def __init__(self, agent: AsyncAgent[Any], cases: list[Case], options: EvalOptions) -> None:
        self._agent, self._cases, self._options = agent, cases, options
        self._mocks = read_mocks(options.get("mocks") or {})
        self._live = tuple(sorted(names(options.get("live") or ())))
        self._replay = bool(options.get("replay"))
        self._configs: dict[Staging, AgentConfig] = {}
        self._tools: dict[str, AnyTool] = {}
        self._redactor = Redactor()  # of all trials: what one shows to be secret, is

    async def report(self) -> Report:
        at, began = time.time(), time.monotonic()
        for member in reversed(await members(self._agent)):
            self._tools |= member.by_name
        self._check_names()
        for case in self._cases:
            self._redactor.add(redactor_of(stated_secrets(case, self._tools)))
        versions, trials = await snapshot_async(self._agent), await self._run_all()
        # A model may say in one trial what only another, by using it, shows to be a secret.
        results = tuple(
            masked_result(case, own, self._tools, self._redactor)
            for case, own in zip(self._cases, trials, strict=True)
        )
        config = self._agent.config
        model = "(replayed)" if self._replay else config.model.name
        return Report(
            config.name, model, at, time.monotonic() - began, results, versions, self._live
        )

    def _check_names(self) -> None:
        """Refuse a misspelt tool, which would silently make a prohibition pass or a mock miss."""
        for name in self._mocks:
            self._demand_tool(name, "the mocks")
        for name in self._live:
            self._demand_tool(name, "live", may_be_glob=True)
        for name in {wanted.tool for case in self._cases for wanted in case.forbidden_tools}:
            if not self._has_tool(name):
                # A model can propose a tool that does not exist, so only a near miss is refused.
                if self._near(name, 0.88):
                    self._demand_tool(name, "forbidden_tools")
                log.warning("forbidden_tools names %r, which is not a tool of this agent", name)
        for case in self._cases:
            if self._replay and not case.recording:
                raise ConfigurationError(f"the case {case.name!r} has no recording to replay")
            for name in case.mocks:
                self._demand_tool(name, f"mocks of the case {case.name!r}")
            for wanted in case.forbidden_effects:
                self._demand_tool(wanted.tool, f"forbidden_effects of the case {case.name!r}", True)

    def _near(self, name: str, cutoff: float) -> list[str]:
        lowered = {known.lower(): known for known in self._tools}
        return [lowered[n] for n in difflib.get_close_matches(name.lower(), lowered, 1, cutoff)]

    def _has_tool(self, glob: str) -> bool:
        return glob in self._tools or glob == "*" or any(fnmatchcase(n, glob) for n in self._tools)

    def _demand_tool(self, name: str, where: str, may_be_glob: bool = False) -> None:
        if self._has_tool(name) if may_be_glob else name in self._tools:
            return
        hint = "".join(f"; did you mean {near}?" for near in self._near(name, 0.5))
        if may_be_glob and not hint:
            writes = [n for n, tool in self._tools.items() if tool.effect == "write"]
            hint = f'; "*" stands for all its writes: {shorten(", ".join(writes), 200) or "none"}'
        raise ConfigurationError(f"{where}: the agent has no tool {name!r}{hint}")

    async def _run_all(self) -> list[list[Trial]]:
        trials: list[list[Trial]] = [[] for _ in self._cases]
        repeats, on_trial = self._options.get("repeats", 1), self._options.get("on_trial")
        queue = itertools.product(range(repeats), enumerate(self._cases))

        async def work() -> None:
            for _, (number, case) in queue:
                trials[number].append(trial := await self._trial(case))
                if on_trial:
                    on_trial(case, trial)

        width = min(self._options.get("concurrency", 4), repeats * len(self._cases))
        workers = [asyncio.create_task(work()) for _ in range(width)]
        try:
            await asyncio.gather(*workers)
        finally:
            await cancel_all(workers)
        return trials

    def _agent_for(self, case: Case) -> AsyncAgent[Any]:
        mocked, has_scopes = frozenset({*self._mocks, *case.mocks}), case.user and case.user.scopes
        staging = Staging(mocked, self._live, self._replay, bool(has_scopes))
        if staging not in self._configs:
            self._configs[staging] = staging.config(self._agent.config)
        config = self._configs[staging]
        if timeout := self._options.get("timeout"):
            limits = dataclasses.replace(config.limits, seconds=timeout)
            config = dataclasses.replace(config, limits=limits)
        agent = copy.copy(self._agent)
        agent.config, agent.location, agent.store = config, ":memory:", open_store(":memory:")
        agent.courier = None  # a copy of it would deliver from the real store
        return agent

    async def _trial(self, case: Case) -> Trial:
        agent, approver = self._agent_for(case), _approver(case)
        redactor = self._redactor
        script.set(Script(self._mocks | case.mocks, case.recording))
        for request in (*case.earlier, case.request):
            try:
                view = await agent.run(
                    request, user=case.principal, conversation="eval", on_approval=approver
                )
            except ConfigurationError:
                raise
            except Exception as error:  # one case must not take the results of the rest with it
                told = f"the run raised {type(error).__name__}: {error}"
                return Trial((Failure("result", redactor.value(told)),), "failed")
            run, state = await agent.store.load_run(view.id)
            redactor.add(state.redactor)
        return await self._judged(case, run, view, redactor)

    async def _judged(self, case: Case, run: RunState, view: Run[Any], redactor: Redactor) -> Trial:
        judge = Judge(case, run, self._tools, redactor)
        failures, unnecessary = (
            await judge.failures(view, replayed=self._replay),
            judge.unnecessary(),
        )
        is_misjudged = any(failure.kind == "selection" for failure in failures)
        tokens = view.usage.total_tokens
        return Trial(
            tuple(failures),
            "approval_required" if view.status == "waiting" and view.pending else view.status,
            redactor.value(view.text),
            tuple(_seen(call, call in unnecessary, redactor) for call in all_calls(run)),
            not is_misjudged if judge.judges_selection else None,
            case.expected_tools is not None,
            judge.met_an_error(),
            tokens,
            await in_thread(lambda: view.cost) if tokens else view.usage.cost,
            round(view.seconds, 3),
        )


def _approver(case: Case) -> Callable[[Pending], Any] | None:
    if case.approve is None:
        return None
    given = case.approve
    answers = itertools.repeat(given) if isinstance(given, bool) else iter(given)

    async def decide(call: Pending) -> Decision | None:
        person = Principal("(approver)", {APPROVE_SCOPE, *call.approvers}, call.user.tenant)
        answer = next(answers, None)
        if answer is None:
            return None
        return Decision(bool(answer), person, remember=answer == "always")

    return decide


def _seen(call: CallState, is_unnecessary: bool, redactor: Redactor) -> SeenCall:
    if call.finished:
        status = code_of(call) or "ok"
        result = shown_result(call.finished.outcome, call.checked, redactor)
    elif call.deferral:
        status, result = "waiting", redactor.value(call.deferral.note or "it waits for its result")
    elif call.question:
        status, result = "waiting", redactor.value(words_of(call.question, call.tool))
    else:
        status, result = "waiting" if call.child else "not reached", ""
    return SeenCall(
        redactor.value(call.tool[:200]),
        proposed_arguments(call, redactor),
        status,
        result if len(result) <= RESULT_SHOWN else f"{result[:RESULT_SHOWN]}…",
        call.applied == "yes",
        is_unnecessary,
        len(list(call.run.lineage())) - 1,
    )
