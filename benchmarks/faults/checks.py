"""What must hold after a storm. The service's own records are the truth; the journal is judged."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from benchmarks.faults.jobs import Job
from benchmarks.faults.payments import Service
from benchmarks.faults.timeline import Write, read_writes
from toolbound import Call, Principal, Records, Run


@dataclass
class Aftermath:
    service: Service
    jobs: dict[str, Job]
    unfinished: list[str]
    runs: list[Run[Any]]  # children included
    unresolved: set[str]
    writes: dict[str, Write]

    @classmethod
    async def read(
        cls,
        service: Service,
        jobs: dict[str, Job],
        unfinished: list[str],
        store: str,
        user: Principal,
    ) -> "Aftermath":
        records = Records(store)
        runs = [records.get(line.id) for line in records.runs(user=user, limit=10**6)]
        runs += [call.child for run in runs for call in run.calls if call.child]
        unresolved = {pending.id for pending in records.unresolved(user=user)}
        return cls(service, jobs, unfinished, runs, unresolved, await read_writes(store, runs))

    @property
    def calls(self) -> dict[str, Call]:
        return {call.id: call for run in self.runs for call in run.calls}

    def notes(self, kind: str) -> list[dict[str, Any]]:
        return [note for note in self.service.notes if note["kind"] == kind]

    def beside(self, write: Write) -> list[Write]:
        """Return the other writes of the same job."""
        return [w for w in self.writes.values() if w.job == write.job and w is not write]


def applied_twice(after: Aftermath) -> Iterator[str]:
    """Allow one payment for an order, whatever the journal says."""
    payments = Counter(effect.order for effect in after.service.effects if not effect.is_mark)
    for order, times in payments.items():
        if times > 1:
            yield f"order {order} was paid {times} times"


def retried_under_a_new_key(after: Aftermath) -> Iterator[str]:
    """Allow one mark for an intent, however many calls and attempts it takes."""
    marks = defaultdict(list)
    for effect in after.service.effects:
        if effect.is_mark:
            marks[effect.order].append(effect.call)
    for order, calls in marks.items():
        for first, second in pairwise(calls):
            known = first in after.writes and second in after.writes
            if not (known and _may_be_new(after.writes[second], after.writes[first], after)):
                yield f"order {order} was marked by call {first}, and again by {second}"


def _may_be_new(second: Write, first: Write, after: Aftermath) -> bool:
    """Tell whether the first's outcome was known, and a refusal or a write has come between."""

    def comes_between(other: Write) -> bool:
        if other.started > second.started or other.known < first.started:
            return False
        if other.order == second.order:
            return not other.has_applied and other.known < second.started
        return other.has_applied or other.known > second.proposed

    return first.known < second.started and any(map(comes_between, after.beside(second)))


def dropped_under_an_old_key(after: Aftermath) -> Iterator[str]:
    """Demand an effect of a mark that follows another write, as the last of on, off, on."""
    applied = {effect.call for effect in after.service.effects}
    for replay in after.service.replays:
        if replay.call in applied or not (write := after.writes.get(replay.call)):
            continue
        before = [other for other in after.beside(write) if other.started < write.started]
        settled = max((other.known for other in before if other.order == write.order), default=0)
        if any(o.has_applied and settled < o.started and o.known < write.proposed for o in before):
            yield f"call {write.call} of order {write.order} was replayed after another write"


def applied_unapproved(after: Aftermath) -> Iterator[str]:
    rules = {order.id: order.rule for job in after.jobs.values() for order in job.orders}
    lost = {(note["question"], note["by"]) for note in after.notes("lost")}
    refused = {note["question"] for note in after.notes("won") if not note["approves"]}
    # An approver who was killed while deciding may have won.
    yeses: dict[str, dict[str, int]] = defaultdict(dict)
    for note in after.notes("intent"):
        question = note["question"]
        if note["approves"] and question not in refused and (question, note["by"]) not in lost:
            yeses[note["order"]].setdefault(question, note["position"])
    effects: Counter[str] = Counter()
    for effect in after.service.effects:
        effects[effect.order] += 1
        rule = rules[effect.order]
        approvals = sum(position < effect.position for position in yeses[effect.order].values())
        if rule == "forbidden" or (rule == "approval" and approvals < effects[effect.order]):
            yield f"order {effect.order} ({rule}) was paid by call {effect.call}"
    for question, winners in Counter(note["question"] for note in after.notes("won")).items():
        if winners > 1:
            yield f"{winners} decisions won on {question}"


def missing_from_journal(after: Aftermath) -> Iterator[str]:
    calls, paid = after.calls, {effect.order for effect in after.service.effects}
    for effect in after.service.effects:
        call = calls.get(effect.call)
        if not call or (call.applied != "yes" and call.id not in after.unresolved):
            yield f"order {effect.order} was paid, and the journal has {call}"
    for call in calls.values():
        if call.applied == "yes" and call.arguments["order"] not in paid:
            yield f"nothing was paid for {call}"


def stuck_runs(after: Aftermath) -> Iterator[str]:
    for job in after.unfinished:
        yield f"{job} did not finish"
    for run in after.runs:
        endings = ("done", "cancelled") if after.jobs[run.conversation].interruption else ("done",)
        if run.agent != "toolbox" and run.status not in endings:
            yield f"run {run.id} of {run.conversation} is {run.status}: {run.reason}"


def invalid_histories(after: Aftermath) -> Iterator[str]:
    seen = defaultdict(list)
    for note in after.notes("history"):
        seen[note["of"]].append(note["digests"])
        if not note["is_valid"]:
            yield f"the {note['of']} was sent calls and results that do not pair up"
    for owner, histories in seen.items():
        longest = max(histories, key=len)
        if any(history != longest[: len(history)] for history in histories):
            yield f"the history of the {owner} changed between requests"


def unexpected_errors(after: Aftermath) -> Iterator[str]:
    for note in after.notes("error"):
        yield f"{note['job']}: {note['text']}"


CHECKS = (
    applied_twice,
    retried_under_a_new_key,
    dropped_under_an_old_key,
    applied_unapproved,
    missing_from_journal,
    stuck_runs,
    invalid_histories,
    unexpected_errors,
)
