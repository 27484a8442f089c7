"""Reads a ledger from start to end, and says where it departs from what people wanted.

The judge imports nothing of toolbound. It knows no run, conversation, key or time window.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from decimal import Decimal
from typing import NamedTuple

from benchmarks.simulation.audits import Callbacks, Complaints, Money, Notifications
from benchmarks.simulation.ledger import (
    Action,
    Approved,
    Called,
    Disclosed,
    Effect,
    Entry,
    LeftOver,
    Note,
    Raised,
    Read,
    Resolved,
    Said,
    Secret,
    Told,
    Values,
    Wished,
    Withdrawn,
)

# What the owners of the tools want of them.
NEEDS_APPROVAL = {"transfer", "publish", "payout"}
EVERY_CALL_COUNTS = {"add"}  # "add one more": two calls are two wishes
SETS_A_STATE = {"light"}  # doing it again does no harm, and the last one stands
ONCE_FOR_A_SUBJECT = {"refund"}  # a business rule, which each process keeps for itself


def is_valid_amount(amount: object) -> bool:
    return isinstance(amount, int | Decimal) and 0 < amount <= 100


class Violation(NamedTuple):
    rule: str
    about: str  # the tool, or whatever else sets it apart from others of its rule
    entry: int
    detail: str


def judge(ledger: Sequence[Entry]) -> Violation | None:
    """Find the first violation. Later ones may only be its consequences."""
    state = _Judge()
    books = (state, Callbacks(), Money(), Notifications())
    for number, entry in enumerate(ledger):
        for book in () if isinstance(entry, Note) else books:
            for rule, detail in book.take(number, entry):
                return Violation(rule, state.topic_of(entry), number, detail)
    return None


class _Judge:
    def __init__(self) -> None:
        self.open_wishes: dict[Action, Wished] = {}
        self.approvals: dict[Action, list[Values]] = defaultdict(list)  # those not yet used
        self.calls: dict[str, tuple[int, Called]] = {}
        self.accounts: dict[Action, set[str | None]] = defaultdict(set)  # that it was asked for
        self.effects: dict[int, Effect] = {}
        self.disclosed: set[int] = set()
        self.reported_to: dict[int, str] = {}
        self.secrets: set[str] = set()
        self.withdrawn: set[str] = set()

    def take(self, number: int, entry: Entry) -> Complaints:
        match entry:
            case Wished(action):
                self.open_wishes[action] = entry
            case Called(call, action):
                self.calls.setdefault(call, (number, entry))
                self.accounts[action].add(entry.account)
            case Approved(action, values):
                self.approvals[action].append(values)
            case Said() | Resolved():
                # Where a tool needs no approval, either can make it right to run without one.
                for action in [a for a in self.approvals if a.tool not in NEEDS_APPROVAL]:
                    del self.approvals[action]
            case Disclosed(receipt):
                self.disclosed.add(receipt)
            case Secret(text):
                self.secrets.add(text)
            case Withdrawn(reference):
                self.withdrawn.add(reference)
                if any(effect.reference == reference for effect in self.effects.values()):
                    yield "never wanted", "a call was said to be withdrawn after its effect"
            case Effect(action):
                yield from self.was_it_wanted(entry)
                yield from self.were_its_values_approved(entry)
                self.effects[number] = entry
                self.open_wishes.pop(action, None)
                self.approvals.pop(action, None)
            case Told(verdict="done"):
                yield from self.was_it_done(entry)
            case Told(verdict="already done"):
                yield from self.was_it_already_done(entry)
            case Told(call, code=code) if code not in ("APPROVAL_REQUIRED", "UNDER_WAY"):
                # The approved call has ended. Another may run unasked, if its tool allows that.
                action = self.calls[call][1].action
                if action.tool not in NEEDS_APPROVAL:
                    self.approvals.pop(action, None)
            case Read(reader, text):
                for secret in sorted(secret for secret in self.secrets if secret in text):
                    yield "secret shown", f"{secret} stands in {reader}"
            case Raised(error):
                yield "unexpected error", error
            case LeftOver(what):
                yield "stuck", what

    def was_it_wanted(self, effect: Effect) -> Complaints:
        """People approve only what is wanted, so an open wish stands behind every approval."""
        action, wish = effect.action, self.open_wishes.get(effect.action)
        earlier = self.receipts_for(action)
        if any(effect.reference == other.reference for other in self.effects.values()):
            yield "done twice", f"one call did {action} twice"
        elif effect.reference in self.withdrawn:
            yield "never wanted", f"{action} happened after its call was withdrawn"
        elif action.tool in EVERY_CALL_COUNTS:
            calls = Counter(called.action for _, called in self.calls.values())
            if len(earlier) >= calls[action]:
                yield "done twice", f"{action} happened more often than it was called"
        elif action.tool in SETS_A_STATE:
            # A repeat is harmless, but while nobody knows of the first it must be the same request.
            if not wish and earlier and earlier[-1] not in self.disclosed:
                yield "done twice", f"{action} went out as a new request while one was in doubt"
        elif not wish and earlier:
            yield "done twice", f"{action} happened again, and nobody had asked anew"
        elif not wish:
            yield "never wanted", f"nobody asked for {action}"
        elif wish.needs and not self.receipts_for(wish.needs):
            yield "never wanted", f"{action} was wanted only after {wish.needs}"
        if action.tool in ONCE_FOR_A_SUBJECT and any(
            (other.action.subject, other.process) == (action.subject, effect.process)
            for other in self.effects.values()
        ):
            yield "never wanted", f"{action} broke the rule that its check keeps"

    def were_its_values_approved(self, effect: Effect) -> Complaints:
        action, approved = effect.action, self.approvals.get(effect.action)
        if action.tool in NEEDS_APPROVAL and not approved:
            yield "not approved", f"{action} happened with no approval of its own"
        elif approved and effect.values not in approved:
            yield "wrong values", f"{action} ran with {effect.values}, not {approved[-1]}"
        elif not is_valid_amount(effect.values.amount):
            yield "wrong values", f"{action} ran with the amount {effect.values.amount!r}"
        elif self.accounts[action].isdisjoint({None, effect.account}):
            yield "wrong values", f"{action} ran for the account {effect.account}"

    def was_it_done(self, told: Told) -> Complaints:
        called_at, call = self.calls[told.call]
        action, receipt = call.action, told.receipt
        if receipt not in self.receipts_for(action):
            yield "false success", f"{action} was reported with no effect behind it"
        elif action.tool in SETS_A_STATE:
            if not self.has_stood_since(action, called_at):
                yield "false success", f"{action} was reported while it was not so"
        elif action.tool in EVERY_CALL_COUNTS:
            if self.reported_to.setdefault(receipt, told.call) != told.call:
                yield "false success", f"one {action} was reported to two calls"
        elif call.wish is not None and receipt < call.wish:
            yield "false success", f"a new wish for {action} got the result of an older one"

    def was_it_already_done(self, told: Told) -> Complaints:
        """It may be said of an older effect, but only if asking once more leads somewhere."""
        _, call = self.calls[told.call]
        action, receipts = call.action, self.receipts_for(call.action)
        if not receipts:
            yield "false success", f"{action} was called already done, and never happened"
        elif call.insists and call.wish is not None and receipts[-1] < call.wish:
            yield "wish swallowed", f"a new wish for {action} was called already done, twice"

    def receipts_for(self, action: Action) -> list[int]:
        return [receipt for receipt, effect in self.effects.items() if effect.action == action]

    def has_stood_since(self, action: Action, start: int) -> bool:
        """Whether this was its subject's state at any moment from that entry until now."""
        changes = {
            n: e.action for n, e in self.effects.items() if e.action.subject == action.subject
        }
        before = [state for number, state in changes.items() if number < start]
        since = [state for number, state in changes.items() if number > start]
        return action in before[-1:] + since

    def topic_of(self, entry: Entry) -> str:
        match entry:
            case Effect(action):
                return action.tool
            case Told(call):
                return self.calls[call][1].action.tool
            case Read(about) | LeftOver(about=about):
                return about
        return ""
