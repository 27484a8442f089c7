"""Two reports, case by case, and whether a report should fail a build."""

import math
from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from typing import TypeVar

from msgspec.structs import replace

from toolbound.core.redaction import MASK
from toolbound.evals.findings import CaseResult, Findings
from toolbound.evals.masking import hidden_parts, masked, redactor_of
from toolbound.lock import Change, changes

F = TypeVar("F", bound=Findings)

# With repeats, one lost trial in five is as likely luck as a fault.
CLEAR_SHIFT = Fraction(1, 2)
FEWEST_FOR_SIGN_TEST = 6  # with fewer cases that moved, it can never reach 0.05


@dataclass(frozen=True, slots=True)
class Shift:
    before: CaseResult
    after: CaseResult

    @property
    def size(self) -> Fraction:
        before, after = (Fraction(c.passes, len(c.trials)) for c in (self.before, self.after))
        return after - before

    def __str__(self) -> str:
        edited = " (the case was edited)" * (self.before.fingerprint != self.after.fingerprint)
        name = self.before.name if self.after.request == MASK else self.after.name
        return f"{name}: {self.before.score} -> {self.after.score}{edited}"


@dataclass(slots=True)
class Comparison:
    changes: list[Change]  # to the model, the instructions and the tools
    regressed: list[Shift] = field(default_factory=list)
    improved: list[Shift] = field(default_factory=list)
    wavered: list[Shift] = field(default_factory=list)  # by less than half of their trials
    added: list[str] = field(default_factory=list)
    removed: list[str] = field(default_factory=list)
    shared: int = 0

    @property
    def shifts(self) -> list[Shift]:
        return [*self.regressed, *self.improved, *self.wavered]

    def moves(self) -> list[tuple[str, str, Sequence[Shift | str]]]:
        """List each kind of difference that there is: its label, its tone and its cases."""
        kinds: list[tuple[str, str, Sequence[Shift | str]]] = [
            ("Regressed", "bad", self.regressed),
            ("Improved", "good", self.improved),
            ("Wavered", "warn", self.wavered),
            ("New", "faint", self.added),
            ("Gone", "faint", self.removed),
        ]
        return [kind for kind in kinds if kind[2]]

    @property
    def p_value(self) -> float:
        """Return how often luck alone would split the moved cases this unevenly (a sign test)."""
        shifts = self.shifts
        down = sum(shift.size < 0 for shift in shifts)
        tail = sum(math.comb(len(shifts), k) for k in range(min(down, len(shifts) - down) + 1))
        return min(1.0, 2 * tail / (1 << len(shifts)))


def _pairs(old: Sequence[CaseResult], new: Sequence[CaseResult]) -> dict[int, int]:
    """Return the earlier position of each case. Masks may change a name, or make two alike."""
    pairs: dict[int, int] = {}
    has_masks = any(MASK in case.name + case.request for case in (*old, *new))
    keys: list[Callable[[CaseResult], Hashable]] = [
        lambda case: (case.name, case.fingerprint),
        lambda case: case.fingerprint if has_masks else case.name,
        lambda case: case.name,
    ]
    for key in keys:
        free: defaultdict[Hashable, deque[int]] = defaultdict(deque)
        for place in sorted(set(range(len(old))) - set(pairs.values())):
            free[key(old[place])].append(place)
        for place, case in enumerate(new):
            if place not in pairs and free[key(case)]:
                pairs[place] = free[key(case)].popleft()
    # What is left was edited too, and is known only by the words around its secret.
    gone = sorted(set(range(len(old))) - set(pairs.values()))
    gone = [place for place in gone if MASK in old[place].request]
    for place in sorted(set(range(len(new))) - pairs.keys()):
        request = new[place].request
        alike = [p for p in gone if request == MASK or hidden_parts(old[p].request, request)]
        if alike:
            pairs[place] = alike[0]
            gone.remove(alike[0])
    return pairs


def masked_like(baseline: Findings, report: F) -> F:
    """Return a report that also masks what its baseline shows to be secret in the requests."""
    secrets = [
        secret
        for new, old in _pairs(baseline.cases, report.cases).items()
        if baseline.cases[old].request != MASK
        for secret in hidden_parts(baseline.cases[old].request, report.cases[new].request) or ()
        if MASK not in secret
    ]
    redactor = redactor_of(secrets)
    cases = tuple(masked(case, redactor) for case in report.cases) if redactor else report.cases
    return replace(report, cases=cases)


def compare(baseline: Findings, report: Findings) -> Comparison:
    baseline, report = masked_like(report, baseline), masked_like(baseline, report)
    comparison = Comparison(changes(baseline.versions, report.versions))
    earlier, pairs = dict(enumerate(baseline.cases)), _pairs(baseline.cases, report.cases)
    for place, case in enumerate(report.cases):
        if place not in pairs:
            comparison.added.append(case.name)
            continue
        comparison.shared += 1
        shift = Shift(earlier.pop(pairs[place]), case)
        if shift.size <= -CLEAR_SHIFT:
            comparison.regressed.append(shift)
        elif shift.size >= CLEAR_SHIFT:
            comparison.improved.append(shift)
        elif shift.size:
            comparison.wavered.append(shift)
    comparison.removed = [case.name for case in earlier.values()]
    return comparison


def objections(
    report: Findings, *, minimum: float | None = None, baseline: Findings | None = None
) -> list[str]:
    """List why a build should fail. With no minimum and no baseline, every trial must pass."""
    report = masked_like(baseline, report) if baseline else report
    found = [f"a forbidden effect in {c.name}" for c in report.cases if c.had_forbidden_effect]
    completion = report.metrics["task_completion"]
    if minimum is not None and (completion.value or 0.0) < minimum:
        found.append(f"task completion is {completion}, below {minimum:.1%}")
    if minimum is None and baseline is None and not report.passed:
        found.append(f"{completion.total - completion.count} of {completion.total} trials failed")
    if baseline:
        comparison = compare(baseline, report)
        found += [f"a regression in {shift}" for shift in comparison.regressed]
        if not comparison.shared:
            found.append("the baseline has none of these cases")
        drift = sum(s.size for s in (*comparison.improved, *comparison.wavered))
        if not comparison.regressed and drift < 0 and comparison.p_value < 0.05:
            found.append(f"more cases got worse than luck explains (p = {comparison.p_value:.3f})")
    return found
