"""Every short history: an errand, at most one fault in it, and whatever can come next."""

import itertools
from collections.abc import Iterator, Sequence

from benchmarks.simulation.faults import AT_COMMIT, AT_SERVICE
from benchmarks.simulation.history import History, Step
from benchmarks.simulation.interfaces import INTERFACES
from benchmarks.simulation.simulate import simulate

# One for each kind of write.
ERRANDS = ("pay", "wire", "transfer", "add", "ship", "charge", "blink", "trip")

OPTIONS = frozenset({"own-deps", "call-0"})

# A deferred write with a budget, one in the background, and a question there with a budget. They
# have more steps and more commits, so they go through one interface of each kind.
WAITING_ERRANDS = ("bonus", "print", "payout")
WAITING_INTERFACES = ("agent", "child", "workers", "respond")

# A program has about twice the commits of its calls, so these stand in for all the errands.
PROGRAM_ERRANDS = ("trip", "deal", "payroll")


def _errands(interface: str) -> tuple[str, ...]:
    if interface.startswith("programs"):
        return PROGRAM_ERRANDS
    return ERRANDS + WAITING_ERRANDS * (interface in WAITING_INTERFACES)


def _steps(text: str) -> tuple[Step, ...]:
    return tuple(map(Step.parse, text.split(";")))


def short_histories(interfaces: Sequence[str], depth: int) -> Iterator[History]:
    """Shortest first, with up to `depth` steps after the errand.

    Faults at a commit are many and the frameworks are slow, so each of those has one step less.
    """
    for length in range(depth + 1):
        for interface, errand in [
            (each, errand) for each in interfaces for errand in _errands(each)
        ]:
            spare = depth - length - INTERFACES[interface].is_slow
            openings = list(_with_service_faults(errand)) if spare >= 0 or not length else []
            openings += _with_database_faults(interface, errand) if spare >= 1 else []
            for opening, sequel in itertools.product(openings, _sequels(errand, length)):
                yield History(interface, opening + sequel, _options(errand))


def _options(errand: str) -> frozenset[str]:
    return frozenset({"notify"}) if errand in WAITING_ERRANDS else OPTIONS


def _sequels(errand: str, length: int) -> Iterator[tuple[Step, ...]]:
    """All orders of what can come next, but those that end in what every ending does anyway."""
    last = [f"ask {errand}", "again", "redeliver"]
    others = ["resolve", "resume on=1", "wait n=601"]
    if errand == "transfer":
        last, others = [*last, "fee", "worker"], [*others, "answer"]
    elif errand == "payout":
        last, others = ["again", "ask rebate", "withdraw"], ["answer", "answer edit-up", "resume"]
    elif errand in WAITING_ERRANDS:
        last = ["again", "complete twice", "complete error"]
        others = ["complete", "work", "resolve call-off", "wait n=3600", "resume on=1"]
    choices = [*[last + others] * (length - 1), last] if length else []
    for texts in itertools.product(*choices):
        yield tuple(map(Step.parse, texts))


def _with_service_faults(errand: str) -> Iterator[tuple[Step, ...]]:
    yield _steps(f"ask {errand}")
    yield _steps(f"ask {errand} habit=repeat")
    if errand in ("bonus", "print"):
        yield from (_steps(f"hurry {ending} on=2; ask {errand}") for ending in ("", "error"))
    for fault in AT_SERVICE:
        # Whatever comes next is to meet the write while it is cut off.
        overlap = "next_after=0.5" if fault == "cut-during-write" else ""
        yield _steps(f"fault {fault}; ask {errand} {overlap}")


def _with_database_faults(interface: str, errand: str) -> Iterator[tuple[Step, ...]]:
    """Each kind of fault at each commit that the errand makes when nothing goes wrong."""
    rest = {"transfer": "answer", "payout": "answer", "bonus": "complete", "print": "complete"}
    rest |= {"deal": "answer", "payroll": "answer"}
    whole = _steps(f"ask {errand}" + (f"; {rest[errand]}; resume" if errand in rest else ""))
    commits = simulate(History(interface, whole, _options(errand))).commits
    for fault, number in itertools.product(AT_COMMIT, range(1, commits + 1)):
        yield (Step("fault", fault, number), *whole)
