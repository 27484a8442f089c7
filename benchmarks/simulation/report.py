"""Puts findings, and the story of one history, into words."""

import itertools
from collections import Counter
from collections.abc import Iterator

from benchmarks.simulation.faults import AT_COMMIT, AT_SERVICE
from benchmarks.simulation.findings import Findings, Group
from benchmarks.simulation.ledger import Note, Read
from benchmarks.simulation.simulate import Outcome


def summary(findings: Findings) -> Iterator[str]:
    yield from violations(findings.groups)
    by_interface, by_kind = Counter[str](), Counter[str]()
    for (interface, kind), count in findings.faults.items():
        by_interface[interface] += count
        by_kind[kind] += count
    for title, counts in (("kind", by_kind), ("interface", by_interface)):
        yield f"\nFaults that landed, by {title}"
        yield from (f"  {name:<22}{count:>9,}" for name, count in counts.most_common())
    failures = sum(by_kind[kind] for kind in (*AT_SERVICE, *AT_COMMIT, "restart"))
    found = sum(group.interfaces.total() for group in findings.groups)
    yield (
        f"\n{findings.histories['short']:,} short and {findings.histories['random']:,} random "
        f"histories, with {findings.effects:,} effects\n"
        f"{by_kind.total():,} faults, {failures:,} of them in the service, a process or the store\n"
        f"{found:,} histories with a violation, in {len(findings.groups)} groups"
    )


def violations(groups: list[Group]) -> Iterator[str]:
    ordered = sorted(groups, key=lambda group: (*group.violation[:2], len(group.example.steps)))
    for rule, alike in itertools.groupby(ordered, key=lambda group: group.violation.rule):
        yield f"\n{rule.upper()}"
        for group in alike:
            seed = "" if group.seed is None else f", first at seed {group.seed}"
            yield f"  {group.violation.detail}"
            yield f"    --replay '{group.example}'"
            yield f"    {group.interfaces.total():,} like it{seed}: {' '.join(group.interfaces)}"


def story(outcome: Outcome) -> Iterator[str]:
    """The ledger, with the number and the time of each entry, and then the verdict."""
    yield str(outcome.history)
    guilty = outcome.violation.entry if outcome.violation else None
    for number, (entry, time) in enumerate(zip(outcome.ledger, outcome.times, strict=False)):
        if number == guilty or not isinstance(entry, Read):
            text = entry.text if isinstance(entry, Note) else f"  {entry}"
            yield f"{'>>' if number == guilty else '':2}{number:>4} {time:>12.3f}  {text}"
    if outcome.violation:
        yield f"VIOLATION at {guilty}, {outcome.violation.rule}: {outcome.violation.detail}"
    else:
        yield "No violation."
