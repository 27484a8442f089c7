"""The state of one run, and what its budget says should happen next."""

import math
import time
from collections.abc import Iterator
from typing import Literal

from msgspec import Struct

from toolbound.core.call import CallState
from toolbound.core.errors import CallError, Code
from toolbound.core.fact_parts import Ending, Totals
from toolbound.core.facts import RunEnded, RunSubmitted, TurnTaken
from toolbound.core.history import History
from toolbound.core.limits import Limits
from toolbound.core.messages import Citation, Usage
from toolbound.core.programs import ProgramState

RunStatus = Literal["queued", "running", "waiting"] | Ending

DEFAULT_TOOLBOX = "toolbox"
MAX_FAILING_TURNS = 5
NO_LIMITS = Limits(steps=None, calls=None)
CUT_OFF = CallError(
    Code.CUT_OFF, "The reply was cut off, so this call was not run. Send it again, complete.", True
)


def scope_of(toolbox_name: str) -> str:
    """Return the scope within which a toolbox's repeats and approvals count.

    Agents and toolboxes that were given no name share one.
    """
    return "" if toolbox_name == DEFAULT_TOOLBOX else toolbox_name


class RunState(Struct, eq=False):
    id: str
    submitted: RunSubmitted
    history: History
    limits: Limits
    served: CallState | None = None  # for a child run, its parent's call
    program: ProgramState | None = None
    status: RunStatus = "queued"
    agent: str = ""  # these three change if it is handed off
    instructions: str = ""
    model: str = ""
    ended: RunEnded | None = None
    cancelling: bool = False
    has_news: bool = False  # a decision has come in since it paused
    calls: dict[str, CallState] = {}
    turn_calls: list[CallState] = []  # until each has its result
    unanswered: int = 0
    # Of a root: the detached calls of it and its children that have no result yet, in order.
    background: list[CallState] = []
    has_untold_ending: bool = False  # one of those has ended, and the model has not heard
    last_turn: TurnTaken | None = None  # None once the model has been told something new
    stop_reason: str = ""
    text: str = ""
    citations: tuple[Citation, ...] = ()
    failing_turns: int = 0
    own_steps: int = 0
    own_calls: int = 0
    own_usage: Usage = Usage()
    has_unpriced_turns: bool = False
    steps: int = 0  # these four include child runs
    spending: list[tuple[str, Usage]] = []  # each turn's model and usage
    call_count: int = 0
    usage: Usage = Usage()
    spent_before_children: Totals = Totals()
    seconds: float = 0.0
    updated: float = 0.0
    # Positions in the journal, which place an earlier write relative to this run's message.
    message_at: int = 0  # the user's message itself
    answered_until: int = 0  # before it, a finished run had told the user of results up to here
    spending_question: CallState | None = None  # asked when its model's budget was spent
    may_overspend: bool = False  # of a root: a person has said yes to that
    notifies: bool = False
    is_seen: bool = False  # an adapter has matched it to a message in its framework

    @property
    def parent(self) -> "RunState | None":
        return self.served.run if self.served else None

    @property
    def root(self) -> "RunState":
        return self.served.run.root if self.served else self

    @property
    def scope(self) -> str:
        return "" if self.submitted.kind == "agent" else scope_of(self.submitted.agent)

    @property
    def totals(self) -> Totals:
        return Totals(self.own_steps, self.own_calls, self.own_usage)

    def lineage(self) -> Iterator["RunState"]:
        run: RunState | None = self
        while run:
            yield run
            run = run.parent

    def open_calls(self) -> Iterator[CallState]:
        """Yield the calls that hold it up, each after those of its child run."""
        for call in self.turn_calls if self.submitted.kind == "agent" else self.calls.values():
            if not call.is_answered:
                yield from call.with_inner_calls()
        yield from self.calls_outside_the_turn()

    def calls_outside_the_turn(self) -> list[CallState]:
        """List the open calls that stand only for a question."""
        calls = self.program.foreseen.values() if self.program else (self.spending_question,)
        return [call for call in calls if call and not call.finished]

    def is_at_rest(self) -> bool:
        """Tell whether it has ended, or waits with nothing new to act on."""
        if self.status != "waiting":
            return self.ended is not None
        now = time.time()
        is_due = any(now >= (call.waits_until or math.inf) for call in self.open_calls())
        return not (self.cancelling or self.has_news or is_due)

    def background_calls(self) -> Iterator[CallState]:
        for call in self.background:
            yield from call.with_inner_calls()

    def background_due(self, now: float) -> float | None:
        """Return when one of its background calls can next move by itself, if ever."""
        times = []
        for call in self.background:
            ahead = call.run.calls.get(call.detached.behind or "") if call.detached else None
            waits = [until for each in call.with_inner_calls() if (until := each.waits_until)]
            if ahead and not ahead.finished:
                continue
            can_move = not waits or _has_moved_inside(call) or (ahead and not ahead.took_effect)
            times.append(now if can_move else min(waits))
        return min(times, default=None)

    def writes(self) -> Iterator[CallState]:
        """Yield the writes that it and its children have started."""
        for call in self.calls.values():
            if call.child:
                yield from call.child.writes()
            elif call.is_started_write:
                yield call

    def seconds_left(self, now: float) -> float:
        if self.limits.seconds is None or self.ended:  # a background call outlasts its run
            return float("inf")
        return self.limits.seconds - self.seconds - max(0.0, now - self.updated)

    def exhausted_limit(self, now: float) -> str:
        """Name the limit that allows nothing more, not even a last turn. Empty if none does."""
        limits = self.limits
        if limits.tokens is not None and self.usage.total_tokens >= limits.tokens:
            return f"the limit of {limits.tokens} tokens was reached"
        if limits.cost is not None and (self.usage.cost or 0.0) >= limits.cost:
            return f"the limit of ${limits.cost:g} in cost was reached"
        if limits.seconds is not None and self.seconds_left(now) <= 0:
            return f"the limit of {limits.seconds:g} seconds was reached"
        return ""

    def reason_to_stop(self, now: float) -> str:
        if self.failing_turns >= MAX_FAILING_TURNS and not self.stop_reason:
            return f"{MAX_FAILING_TURNS} turns in a row failed"
        if self.limits.steps is not None and self.steps >= self.limits.steps:
            return self.stop_reason or self._step_limit
        return self.stop_reason or self.exhausted_limit(now)

    def reason_for_last_turn(self) -> str:
        """Why the next turn must be call-free and the last; empty if it need not be."""
        if self.limits.calls is not None and self.call_count > self.limits.calls:
            return self._call_limit
        if self.limits.steps is not None and self.steps + 1 >= self.limits.steps:
            return self._step_limit
        return ""

    def refusal_of(self, index: int, last: str) -> CallError | None:
        """Say why the call at this index of the coming turn may not run, whatever it is."""
        over = self.limits.calls is not None and self.call_count + index >= self.limits.calls
        if last or over:
            return budget_error(last or self._call_limit)
        if self.submitted.choice == "none":
            return CallError(Code.FORBIDDEN, "No tool may be called in this run. Answer in text.")
        return None

    def share(self, wanted: Limits, children: int, now: float) -> Limits:
        """A child's limits: its own, within an even share of what this run's last turn left."""

        def within(
            own: float | None, limit: float | None, spent: float, ways: int = children
        ) -> float | None:
            if limit is None:
                return own
            left = max(0, limit - spent) / ways
            return left if own is None else min(own, left)

        limits, spent = self.limits, self.spent_before_children
        # One step is kept back for this run's own answer.
        steps = within(wanted.steps, limits.steps, spent.steps + 1)
        calls = within(wanted.calls, limits.calls, spent.calls)
        tokens = within(wanted.tokens, limits.tokens, spent.usage.total_tokens)
        return Limits(
            None if steps is None else max(1, int(steps)),
            None if calls is None else int(calls),
            None if tokens is None else int(tokens),
            within(wanted.cost, limits.cost, spent.usage.cost or 0.0),
            within(wanted.seconds, limits.seconds and self.seconds_left(now), 0, ways=1),
        )

    def limits_left(self) -> Limits:
        """Return the limits for a run that goes on from this one, with a step to answer in."""
        limits, usage = self.limits, self.usage
        return Limits(
            limits.steps and max(1, limits.steps - self.steps),
            limits.calls and max(0, limits.calls - self.call_count),
            limits.tokens and max(0, limits.tokens - usage.total_tokens),
            limits.cost and max(0.0, limits.cost - (usage.cost or 0.0)),
            limits.seconds,
        )

    @property
    def first_run(self) -> str:
        """Name the run whose message this one serves. Its id alone may be used again."""
        root = self.root.submitted
        return root.first_run or f"{root.run} {root.at}"

    @property
    def _step_limit(self) -> str:
        return f"the limit of {self.limits.steps} steps was reached"

    @property
    def _call_limit(self) -> str:
        return f"the limit of {self.limits.calls} calls was reached"


def _has_moved_inside(call: CallState) -> bool:
    return call.child is not None and (call.child.has_news or call.child.status == "running")


def budget_error(reason: str) -> CallError:
    return CallError(Code.BUDGET_EXHAUSTED, f"Not run: {reason}. Answer with what you have.")
