"""What must hold after a storm. The service's own records are the truth; the journal is judged."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from itertools import pairwise
from typing import Any

from benchmarks.faults.jobs import REFUND_LIMIT, Job
from benchmarks.faults.payments import Service
from benchmarks.faults.receiver import Receiver
from benchmarks.faults.shop import REFUNDS
from benchmarks.faults.timeline import Write, read_writes
from toolbound import AlreadyDecided, Call, Principal, Records, Run


@dataclass
class Aftermath:
    service: Service
    receiver: Receiver
    jobs: dict[str, Job]
    unfinished: list[str]
    runs: list[Run[Any]]  # children included
    unresolved: set[str]
    writes: dict[str, Write]
    budgets_left: dict[str, Decimal]  # by customer
    left_behind: int

    @classmethod
    async def read(
        cls,
        service: Service,
        receiver: Receiver,
        jobs: dict[str, Job],
        unfinished: list[str],
        store: str,
        tenant: str,
    ) -> "Aftermath":
        records = Records(store)
        runs = _runs(records, tenant)
        if left_behind := _come_back_to_toolbox_calls(records, runs, service):
            runs = _runs(records, tenant)
        unresolved = {pending.id for pending in records.unresolved(tenant=tenant)}
        budgets_left = {
            name: records.budget_left(REFUNDS, user=Principal(name, tenant=tenant))
            for name in {job.customer for job in jobs.values()}
        }
        writes = await read_writes(store, runs)
        return cls(
            service, receiver, jobs, unfinished, runs, unresolved, writes, budgets_left, left_behind
        )

    @property
    def calls(self) -> dict[str, Call]:
        return {call.id: call for run in self.runs for call in run.calls}

    @property
    def withdrawn(self) -> set[str]:
        return {call for note in self.notes("withdrawn") for call in note["withdrawn"]}

    def refunds(self) -> dict[str, tuple[str, Decimal]]:
        """Return the customer and the amount of each refund that the service made, by its call."""
        orders = {
            order.id: (job.customer, Decimal(order.amount))
            for job in self.jobs.values()
            for order in job.orders
            if order.tool.startswith("refund")
        }
        return {e.call: orders[e.order] for e in self.service.effects if e.order in orders}

    def notes(self, kind: str) -> list[dict[str, Any]]:
        return [note for note in self.service.notes if note["kind"] == kind]

    def beside(self, write: Write) -> list[Write]:
        """Return the other writes of the same job."""
        return [w for w in self.writes.values() if w.job == write.job and w is not write]


def _runs(records: Records, tenant: str) -> list[Run[Any]]:
    runs = [records.get(line.id) for line in records.runs(tenant=tenant, limit=10**6)]
    return runs + [call.child for run in runs for call in run.calls if call.child]


def _come_back_to_toolbox_calls(records: Records, runs: list[Run[Any]], service: Service) -> int:
    """Send another, false, result to each toolbox call that is still open, and count those.

    No worker watches them. If one's process dies, its result waits for whoever comes next.
    """
    called_back = {callback.call for callback in service.callbacks.all}
    outer = [call for run in runs if run.agent == "toolbox" for call in run.calls]
    calls = [*outer, *(inner for call in outer if call.child for inner in call.child.calls)]
    left = [c.id for c in calls if c.id in called_back and c.status in ("started", "deferred")]
    for call_id in left:
        with suppress(AlreadyDecided):
            records.complete(call_id, -1)
    return len(left)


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
    for call in after.withdrawn & {effect.call for effect in after.service.effects}:
        yield f"call {call} was withdrawn, and paid"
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


def completed_other_than_once(after: Aftermath) -> Iterator[str]:
    """Demand that one callback counts for each call, and that the journal has what it said."""
    calls = after.calls
    for callback in after.service.callbacks.all:
        call, replies = calls[callback.call], callback.replies
        taken = [number for number, reply in replies.items() if reply == "taken"]
        counted = taken or [number for number, reply in replies.items() if reply is None]
        if len(taken) > 1:
            yield f"{len(taken)} callbacks were taken for {call.id}"
        # An error cannot count while the body's worker may be alive, and waits for a person then.
        is_listed = call.id in after.unresolved
        is_failure = call.applied == "no" or is_listed
        if not counted or not (call.result in counted if callback.is_success else is_failure):
            yield f"the callbacks were answered {replies}, and the journal has {call}"


def budgets_miscounted(after: Aftermath) -> Iterator[str]:
    """Allow no cent too much, and have left just what is neither paid nor still in doubt."""
    refunds, calls = after.refunds(), after.calls
    paid, in_doubt = defaultdict(Decimal), defaultdict(Decimal)
    for customer, amount in refunds.values():
        paid[customer] += amount
    for call in map(calls.__getitem__, after.unresolved - refunds.keys()):
        if call.tool.startswith("refund"):
            job = after.jobs[after.writes[call.id].job]
            in_doubt[job.customer] += Decimal(call.arguments["amount"])
    for customer, left in after.budgets_left.items():
        if paid[customer] + in_doubt[customer] + left != REFUND_LIMIT or left < 0:
            yield f"{customer} got {paid[customer]}, may get {in_doubt[customer]}, and has {left}"


def events_undelivered(after: Aftermath) -> Iterator[str]:
    """Demand each event of a receiver that drops repeats by their id, and demand it only once."""
    heard = Counter(after.receiver.events.values())
    children = {call.child.id for call in after.calls.values() if call.child}
    events = {("question", note["question"]) for note in after.notes("intent")}
    events |= {
        ("run_ended", run.id)
        for run in after.runs
        if run.agent != "toolbox" and run.id not in children and run.status in ("done", "cancelled")
    }
    events |= {
        ("unknown_outcome", call.id)
        for call in after.calls.values()
        if call.status in ("unknown", "settled")
    }
    for event in sorted(events):
        if heard[event] != 1:
            yield f"the {' '.join(event)} was heard of under {heard[event]} ids"


def stuck_runs(after: Aftermath) -> Iterator[str]:
    for job in after.unfinished:
        yield f"{job} did not finish"
    for run in after.runs:
        endings = ("done", "cancelled") if after.jobs[run.conversation].interruption else ("done",)
        endings += ("failed",) * (run.agent == "(program)")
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
    completed_other_than_once,
    budgets_miscounted,
    events_undelivered,
    stuck_runs,
    invalid_histories,
    unexpected_errors,
)
