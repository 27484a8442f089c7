"""The judge's three other books: callbacks, money and notifications.

Like the judge, they import nothing of toolbound.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from decimal import Decimal

from benchmarks.simulation.ledger import (
    Action,
    Approved,
    BudgetShown,
    CalledBack,
    Effect,
    Ended,
    Entry,
    Event,
    Heard,
    Learnt,
    Mistaken,
    OnRecord,
    Replayed,
    Replied,
    Seen,
)

Complaints = Iterator[tuple[str, str]]  # each is a rule, and how it was broken

# The owner wants these tools together to spend at most so much in any day, unless a person agrees.
SPENDS = {"credit", "rebate", "top_up", "grant", "bonus", "payout"}
LIMIT = Decimal("30.30")
DAY = 86400.0
BLUR = 120.0  # a request takes a while to arrive, so the very edge of a day is not judged


class Callbacks:
    """Of all the callbacks for one call, exactly one is to count."""

    def __init__(self) -> None:
        self.sent: dict[int, CalledBack] = {}
        self.replies: dict[int, str] = {}  # one that has none may or may not have been taken
        self.counted: dict[str, int] = {}  # by the reference of the call

    def take(self, number: int, entry: Entry) -> Complaints:
        match entry:
            case CalledBack():
                self.sent[number] = entry
            case Replied(callback, reply):
                self.replies[callback], sent = reply, self.sent[callback]
                if reply == "taken":
                    yield from self.count(callback)
                elif reply == "try later" and sent.is_of_write and sent.is_success:
                    yield "completion lost", f"callback {callback} was said to be too early"
                # The result of a read may come too late to be of use. That of a write never does.
                elif reply == "not needed" and sent.is_of_write and not self.may_count(sent):
                    yield (
                        "completion lost",
                        f"callback {callback} was turned away unused",
                    )
            case Learnt(callback, times):
                yield from self.count(callback)
                if times > 1:
                    yield "completed twice", f"the model was told {times} times of {callback}"
            case OnRecord(reference, result) if reference in self.counted:
                callback = self.counted[reference]
                shown = str(result).split()
                if self.sent[callback].is_success != (f"callback-{callback}" in shown):
                    yield (
                        "completion lost",
                        f"callback {callback} stands on record as {result}",
                    )

    def may_count(self, sent: CalledBack) -> bool:
        return any(
            other.reference == sent.reference and self.replies.get(number, "taken") == "taken"
            for number, other in self.sent.items()
        )

    def count(self, callback: int) -> Complaints:
        first = self.counted.setdefault(self.sent[callback].reference, callback)
        if first != callback:
            yield "completed twice", f"callbacks {first} and {callback} both counted"
        elif self.replies.get(callback, "taken") != "taken":
            yield "completed twice", f"callback {callback} was turned away, and counted"


class Money:
    """Money counts from when the service was asked for it."""

    def __init__(self) -> None:
        self.spent: dict[int, Effect] = {}  # by receipt
        # All that the application has had reason to believe spent, and as of when at the latest.
        self.believed: dict[str, tuple[Effect, float]] = {}
        self.excesses: set[int] = set()
        self.approved_excesses: Counter[Action] = Counter()

    def take(self, number: int, entry: Entry) -> Complaints:
        match entry:
            case Approved(action, is_over_budget=True):
                self.approved_excesses[action] += 1
            case Effect(action) if action.tool in SPENDS:
                self.spent[number], self.believed[entry.reference] = entry, (entry, entry.asked_at)
                if self.approved_excesses.pop(action, 0):
                    self.excesses.add(number)
                if (total := self.worst_day()) > LIMIT:
                    yield "over budget", f"{total} was spent in a day, of {LIMIT}"
            case Replayed(receipt, at) if receipt in self.spent:
                self.believed[self.spent[receipt].reference] = self.spent[receipt], at
            case Mistaken(receipt, reference, at) if receipt in self.spent:
                self.believed[reference] = self.spent[receipt], at
            case BudgetShown(left, at):
                if not self.surely_left(at) <= left <= self.at_most_left(at):
                    yield "miscounted", f"{left} is said to be left, not {self.at_most_left(at)}"

    def worst_day(self) -> Decimal:
        usual = [effect for receipt, effect in self.spent.items() if receipt not in self.excesses]
        days = (
            [e for e in usual if 0 <= e.asked_at - first.asked_at < DAY - BLUR] for first in usual
        )
        return max(map(_total, days), default=Decimal(0))

    def surely_left(self, at: float) -> Decimal:
        return _left([e for e, since in self.believed.values() if at - since < DAY + BLUR])

    def at_most_left(self, at: float) -> Decimal:
        return _left([e for e in self.spent.values() if at - e.asked_at < DAY - BLUR])


def _total(effects: list[Effect]) -> Decimal:
    return sum((Decimal(effect.values.amount) for effect in effects), Decimal(0))


def _left(effects: list[Effect]) -> Decimal:
    return max(LIMIT - _total(effects), Decimal(0))


class Notifications:
    """A receiver that drops repeats by their id is to hear of each event once."""

    def __init__(self) -> None:
        self.seen: list[Event] = []
        self.by_id: dict[str, Event] = {}
        self.ids: dict[Event, set[str]] = defaultdict(set)

    def take(self, number: int, entry: Entry) -> Complaints:
        match entry:
            case Seen(event):
                self.seen.append(event)
            case Heard(id_, event):
                self.ids[event].add(id_)
                if self.by_id.setdefault(id_, event) != event:
                    yield "event lost", f"a {event.type} came under the id of another event"
                elif len(self.ids[event]) > 1:
                    yield "event twice", f"a {event.type} came again under a new id"
            case Ended():
                for event in self.seen:
                    if event not in self.ids:
                        yield "event lost", f"the receiver never heard of a {event.type}"
