"""The decision of a turn: which of the model's calls to propose, if any.

Nothing here changes a value. A call that is left out is named, with the reason, in the plan's
record, which the run keeps as the turn's reasoning.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import takewhile

from toolbound.core.messages import ToolSpec
from toolbound.core.values import leaves
from toolbound.models.base import Request
from toolbound.models.local.identifiers import Seen, identifiers_in
from toolbound.models.local.transcript import latest_notes, since_request, steps_in
from toolbound.models.local.writer import Draft, Writer

# A small model likes to answer in words, so a call is made at far less than even odds.
FIRST_CALL = math.log(1 / 16)
LATER_CALL = math.log(1 / 4)
LATER_READ = math.log(1 / 256)  # of a read that follows from the results, or of a call that waited
LOOKUPS = 2  # how many reads are tried for a value that is lacking

_BEHIND = "it follows a call that was left out"


@dataclass
class Plan:
    """With no calls, the turn is an answer."""

    calls: list[Draft] = field(default_factory=list)
    record: list[str] = field(default_factory=list)
    lacking: list[Draft] = field(default_factory=list)  # left out until an identifier is known
    undone: list[str] = field(default_factory=list)  # those notes that the user must hear of

    @property
    def lacks_a_write(self) -> bool:
        return any(_is_write(draft.tool) for draft in self.lacking)


class Planner:
    def __init__(self, writer: Writer, tools: Sequence[ToolSpec], request: Request) -> None:
        self._writer = writer
        self._tools = tools
        self._seen = Seen(request.instructions, request.history)
        self._waiting = [t for t in tools if t.name in latest_notes(request.history).waiting]
        self._steps = [s for s in steps_in(since_request(request.history)) if not s.is_search]

    def required_call(self) -> Plan:
        """Return the model's best calls. One is required, so even a doubtful read is made."""
        drafts = list(self._writer.calls(self._tools))
        plan = self._sifted(drafts)
        if plan.calls:
            return plan
        if _is_write(drafts[0].tool):
            return Plan(record=plan.record, undone=plan.record)
        return Plan(drafts[:1], [*plan.record, f"Made {drafts[0]} after all: a call is required."])

    def plan(self) -> Plan:
        return self._after_results() if self._steps else self._first_turn()

    def _first_turn(self) -> Plan:
        writer = self._writer
        if writer.odds_of_calling() < FIRST_CALL or writer.odds_of_fit(self._tools) < FIRST_CALL:
            return Plan()
        return self._with_lookup(self._sifted(writer.calls(self._tools)), writer)

    def _after_results(self) -> Plan:
        # Results make the model answer, finished or not. Asked again, it goes on if it is not.
        writer = self._writer.after(self._writer.prompt.request)
        odds = writer.odds_of_calling()
        if self._waiting:  # the last turn looked up what these lacked
            if odds < LATER_READ and (writes := [t.name for t in self._waiting if _is_write(t)]):
                note = f"Left out {' and '.join(writes)}: the results do not settle what to do."
                return Plan(record=[note], undone=[note])
            return self._with_lookup(self._sifted(writer.calls(self._waiting)), writer)
        # A read often fails because the model has skipped the step that gives its argument.
        last = self._steps[-1]
        reads = [t for t in self._tools if t.name == last.name and not _is_write(t)]
        failed = [Draft(tool, last.arguments) for tool in reads if last.result.is_error]
        lookup = self._with_lookup(Plan(lacking=failed if odds < LATER_CALL else []), writer)
        if lookup.calls:
            return lookup
        plan = self._next_step(writer, odds)
        return replace(plan, record=lookup.record + plan.record)

    def _next_step(self, writer: Writer, odds: float) -> Plan:
        # A model whose template knows no tools always calls, so its odds cannot make it sure.
        if odds > LATER_CALL and writer.engine.template.lists_tools:
            return self._with_lookup(self._sifted(writer.calls(self._tools)), writer)
        if odds < LATER_READ or _is_write(likeliest := writer.rank(self._tools)[0]):
            return Plan()
        return self._sifted(writer.calls([likeliest]), self._follows)

    def _with_lookup(self, plan: Plan, writer: Writer) -> Plan:
        """Where all calls lack a value, add the read that the model thinks of next."""
        if plan.calls or not plan.lacking:
            return plan
        tried = {draft.tool.name for draft in plan.lacking} | {step.name for step in self._steps}
        reads = [tool for tool in self._tools if not _is_write(tool) and tool.name not in tried]
        # From a list of everything, the model would write to whichever record comes first. And
        # after results, it would go through every list that there is.
        is_strict = plan.lacks_a_write or bool(self._steps)
        reads = [tool for tool in reads if tool.parameters.get("properties") or not is_strict]
        record = plan.record
        for tool in writer.rank(reads)[:LOOKUPS]:
            lookup = self._sifted(writer.calls([tool]), self._is_grounded if self._steps else None)
            record = record + lookup.record
            if lookup.calls:
                return Plan(lookup.calls, record, plan.lacking, plan.undone)
        is_needed = plan.lacks_a_write or not self._steps
        return Plan([], record, undone=plan.record if is_needed else plan.undone)

    def _sifted(
        self, drafts: Iterable[Draft], is_apt: Callable[[Draft], bool] | None = None
    ) -> Plan:
        """Sort out the calls to make. `is_apt` judges those that the model is unsure of."""
        plan = Plan()
        for draft in drafts:
            if made_up := self._seen.made_up(draft.tool, draft.arguments):
                plan.lacking.append(draft)
                reason = f"nobody has given this {' or this '.join(made_up)}"
            elif draft.is_repeat or self._is_repeat(draft):
                reason = "it has been called for this request already"
            elif is_apt and not is_apt(draft):
                reason = "the model is unsure of it, and it does not follow from what is known"
            elif _is_write(draft.tool) and plan.lacks_a_write:
                plan.lacking.append(draft)  # "cancel, then book" must not become "book"
                reason = _BEHIND
            elif reason := draft.fault or (
                _BEHIND if _is_write(draft.tool) and plan.undone else ""
            ):
                plan.undone.append(f"Left out {draft}: {reason}.")
            plan.record += [f"Left out {draft}: {reason}."] if reason else draft.notes()
            plan.calls += [] if reason else [draft]
            if reason and self._steps and not plan.calls and not any(map(_is_write, self._tools)):
                break  # it has only started over, and writing the rest would take seconds
        return plan

    def _is_repeat(self, draft: Draft) -> bool:
        """Tell whether it does again what was done, as a model that is asked again tends to."""
        if _is_write(draft.tool):
            # With other words or another amount, it would be a write that nobody asked for.
            earlier = [step.arguments for step in self._steps if step.name == draft.tool.name]
            own = identifiers_in(draft.tool, draft.arguments)
            is_same_record = any(identifiers_in(draft.tool, each) == own for each in earlier)
            return is_same_record and not self._writer.uses_more(draft.arguments, earlier)
        # A read may be made again after a write, and once more after it has failed.
        writes = {tool.name for tool in self._tools if _is_write(tool)}
        recent = takewhile(lambda step: step.name not in writes, reversed(self._steps))
        same = [s for s in recent if (s.name, s.arguments) == (draft.tool.name, draft.arguments)]
        return len(same) > 1 or any(not step.result.is_error for step in same)

    def _is_grounded(self, draft: Draft) -> bool:
        values = list(leaves(draft.arguments))
        return bool(values) and all(map(self._seen.has, values))

    def _follows(self, draft: Draft) -> bool:
        """Tell whether it answers an error, or passes on a value that only a result gave."""
        given = {value for step in self._steps for value in leaves(step.arguments)}
        news = {value for step in self._steps for value in leaves(step.data)} - given
        return self._steps[-1].result.is_error or not news.isdisjoint(leaves(draft.arguments))


def _is_write(tool: ToolSpec) -> bool:
    return tool.effect == "write"
