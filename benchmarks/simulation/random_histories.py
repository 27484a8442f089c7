"""Long histories, each made from a seed."""

import random
from collections.abc import Iterator, Sequence
from dataclasses import replace

from benchmarks.simulation.errands import ERRANDS, WAITING, tools_of
from benchmarks.simulation.faults import AT_COMMIT, AT_SERVICE
from benchmarks.simulation.history import OPTIONS, History, Step
from benchmarks.simulation.interfaces import INTERFACES
from benchmarks.simulation.model import HABITS
from benchmarks.simulation.receiver import TROUBLES
from benchmarks.simulation.staff import EDITS

# A history keeps to one or two of these, so that its steps have to do with each other.
THEMES = (
    ("pay",),
    ("pay", "pay-b"),
    ("wire",),
    ("transfer",),
    ("add",),
    ("ship", "ship-b"),
    ("charge", "charge-b"),
    ("light-on", "light-off", "blink"),
    ("trip", "tour"),
    ("deal", "payroll"),
    ("refund",),
    ("browse", "pay"),
    ("password", "login"),
    ("token", "publish"),
    ("export", "export-b"),
    ("export", "move", "report"),
    ("engrave", "report"),
    ("print", "post", "mail"),
    ("payout", "close"),
    ("payout", "credit", "print"),
    ("credit", "credit-b", "rebate"),
    ("credit", "top_up", "grant"),
    ("bonus", "credit", "credit-b"),
)
assert {errand for theme in THEMES for errand in theme} == ERRANDS.keys()

WEIGHTS = {
    "ask": 10,
    "again": 6,
    "chat": 2,
    "redeliver": 3,
    "answer": 6,
    "resolve": 4,
    "resume": 5,
    "worker": 0.5,
    "wait": 4,
    "restart": 1,
    "deploy": 0.5,
    "fee": 1.5,
    "account": 0.7,
    "prune": 0.5,
    "look": 0.3,
}
# These are added where they have something to act on.
WAITING_WEIGHTS = {"complete": 7, "work": 1.5, "hurry": 2, "withdraw": 2}
NOTIFY_WEIGHTS = {"receiver": 3}
SECONDS = (1, 3, 6, 20, 61, 601, 601, 3600, 50_000, 2 * 86400, 8 * 86400)


def random_history(seed: int, interfaces: Sequence[str] = tuple(INTERFACES)) -> History:
    chance = random.Random(seed)
    (interface,) = chance.choices(interfaces, [INTERFACES[name].share for name in interfaces])
    options = frozenset(option for option in OPTIONS if chance.random() < 0.5)
    return History(interface, tuple(_Author(chance, options).steps()), options, seed)


class _Author:
    """Each history has a character of its own: calm or stormy, with some kinds of step left out.
    A mix of everything in every history would rarely repeat one thing often enough."""

    def __init__(self, chance: random.Random, options: frozenset[str]) -> None:
        self._chance = chance
        themes = chance.sample(THEMES, chance.choice((1, 1, 2)))
        self._errands = [errand for theme in themes for errand in theme]
        weights = WEIGHTS | (NOTIFY_WEIGHTS if "notify" in options else {})
        weights |= WAITING_WEIGHTS if tools_of(self._errands) & WAITING else {}
        self._weights = {k: w for k, w in weights.items() if k == "ask" or chance.random() < 0.8}
        self._chats = chance.choice((["main"], ["main"], ["main", "tab"], ["main", "staging"]))
        self._faultiness = chance.choice((0.2, 0.6, 0.9, 0.9))
        self._haste = chance.choice((0, 0.15, 0.5))

    def steps(self) -> Iterator[Step]:
        chance = self._chance
        kinds = chance.choices(*zip(*self._weights.items(), strict=True), k=chance.randint(5, 30))
        for kind in ["ask", *kinds]:
            step = self._step(kind)
            yield from self._faults_for(step)
            yield step
            if kind in ("answer", "resolve", "complete") and chance.random() < 0.5:
                yield from self._faults_for(resume := self._step("resume"))
                yield resume

    def _faults_for(self, step: Step) -> Iterator[Step]:
        chance = self._chance
        if step.kind in ("ask", "again", "resume", "redeliver"):
            if step.kind != "redeliver" and chance.random() < self._faultiness * 0.7:
                yield Step("fault", chance.choice(AT_SERVICE), chance.choice((1, 1, 1, 1, 3)))
            if chance.random() < self._faultiness * 0.7:
                yield Step("fault", chance.choice(AT_COMMIT), chance.randint(1, 9))
        elif step.kind in ("answer", "resolve") and chance.random() < self._faultiness / 3:
            yield Step("fault", chance.choice(AT_COMMIT), chance.randint(1, 2))
        elif step.kind in ("complete", "withdraw") and chance.random() < self._faultiness * 0.7:
            yield Step("fault", chance.choice(AT_COMMIT), chance.randint(1, 4))

    def _step(self, kind: str) -> Step:
        pick = self._chance.choice
        step = Step(kind, on=pick((0, 0, 1)))
        match kind:
            case "ask" | "again" | "chat" | "withdraw":
                errand = pick(self._errands) if kind == "ask" else ""
                habit = pick(("", "", "", "repeat", *HABITS))
                step = replace(step, what=errand, chat=pick(self._chats), habit=habit)
            case "redeliver":
                step = replace(step, n=pick((1, 1, 1, 2, 4)))
            case "answer":
                manner = pick(("", "", "", "remember", "remember", "deny", "edit", *EDITS))
                step = replace(step, what=manner, on=pick((0, 1, 2)))
            case "resolve":
                step = replace(step, what=pick(("", "call-off")), on=pick((0, 1, 2)))
            case "complete":
                step = replace(step, what=pick(("", "", "error", "twice")), on=pick((0, 1, 2)))
            case "work" | "hurry":
                return Step(kind, pick(("", "", "error")), on=pick((0, 1, 2)))
            case "receiver":
                return Step(kind, pick([*TROUBLES]), pick((1, 20, 100, 86400)))
            case "resume":
                step = replace(step, what=pick(("", "", "", "without-deps")))
            case "wait":
                return Step(kind, n=pick(SECONDS))
            case "fee" | "account" | "deploy":
                return Step(kind)
        if self._chance.random() < self._haste:
            step = replace(step, next_after=pick((0.0, 0.004, 0.012, 0.5, 6.0)))
        return step
