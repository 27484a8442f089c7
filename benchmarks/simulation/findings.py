"""Adds up outcomes: the faults that landed, and the violations grouped by their likely cause."""

from collections import Counter
from dataclasses import dataclass, field

from benchmarks.simulation.history import History
from benchmarks.simulation.judge import Violation
from benchmarks.simulation.shrink import shrink
from benchmarks.simulation.simulate import Outcome


@dataclass
class Group:
    """Violations of one rule, about one thing, whose histories need the same ingredients."""

    violation: Violation
    example: History  # shrunk
    seed: int | None  # of the random history that it was shrunk from
    interfaces: Counter[str]

    @property
    def shape(self) -> tuple[object, ...]:
        return (*self.violation[:2], ingredients(self.example))

    def explains(self, violation: Violation, history: History) -> bool:
        """Whether a history holds all that was enough to break this rule in its interface."""
        return (
            violation[:2] == self.violation[:2]
            and history.interface in self.interfaces
            and ingredients(self.example) <= ingredients(history)
        )


def ingredients(history: History) -> set[str]:
    """What a history is made of, whatever the order and the interface."""
    found = set()
    for step in history.steps:
        if step.kind == "fault":
            # The many ways to leave an outcome in doubt would each make a group of their own.
            found.add(next((k for k in ("refusal", "cut-during") if k in step.what), "fault"))
        else:
            found.add("ask" if step.kind == "again" else step.kind)
        if step.kind in ("answer", "resume", "complete", "hurry") and step.what:
            found.add(step.what)
        if step.habit:
            found.add("sloppy" if step.habit == "sloppy" else "repeat")
        if step.chat != "main":
            found.add(step.chat)
        if step.next_after >= 0:
            found.add("overlap")
    return found


@dataclass
class Findings:
    histories: Counter[str] = field(default_factory=Counter)  # "short" and "random"
    faults: Counter[tuple[str, str]] = field(default_factory=Counter)  # by interface and kind
    effects: int = 0
    groups: list[Group] = field(default_factory=list)

    def add(self, outcome: Outcome, seed: int | None = None) -> None:
        interface = outcome.history.interface
        self.histories["short" if seed is None else "random"] += 1
        self.faults.update({(interface, kind): n for kind, n in outcome.faults.items()})
        self.effects += outcome.effects
        if violation := outcome.violation:
            # Shrinking is slow, so it is kept for what no group explains yet.
            group = next((g for g in self.groups if g.explains(violation, outcome.history)), None)
            if group:
                group.interfaces[interface] += 1
            else:
                small = shrink(outcome)
                assert small.violation
                self._add_group(Group(small.violation, small.history, seed, Counter([interface])))

    def merge(self, other: "Findings") -> None:
        self.histories += other.histories
        self.faults += other.faults
        self.effects += other.effects
        for group in other.groups:
            self._add_group(group)

    def _add_group(self, new: Group) -> None:
        if known := next((group for group in self.groups if group.shape == new.shape), None):
            known.interfaces += new.interfaces
        else:
            self.groups.append(new)
