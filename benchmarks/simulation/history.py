"""A history: an interface, its options and a list of steps. It reads and writes as one line:

agent own-deps: fault lost-answer; ask pay; again; resolve; resume
"""

from dataclasses import dataclass, fields

OPTIONS = {
    "named": "the application names its conversations, where the interface leaves that open",
    "own-deps": "each request brings its own deps",
    "remote": "the database is a server, which cannot tell a dead worker from a lost connection",
    "call-0": "the model's server numbers the calls of every reply from call_0",
    "notify": "a receiver is to hear of questions, unknown outcomes and ended runs",
}


@dataclass(frozen=True)
class Step:
    kind: str  # the name of a method of `Player`
    what: str = ""  # the errand, the fault or the variant
    n: int = 1  # seconds to wait, or the number of a fault
    chat: str = "main"  # or "tab", a second chat of the same user, or "staging"
    on: int = 0  # the process that is asked: 0 and 1 have the tools, and 2 is a console
    habit: str = ""  # how the model misbehaves
    next_after: float = -1.0  # if set, the next step comes this soon, and overlaps this one

    def __str__(self) -> str:
        changed = [f for f in fields(self)[2:] if getattr(self, f.name) != f.default]
        words = [self.kind, self.what, *(f"{f.name}={getattr(self, f.name)}" for f in changed)]
        return " ".join(filter(None, words))

    @classmethod
    def parse(cls, text: str) -> "Step":
        types = {field.name: type(field.default) for field in fields(cls)}
        named = [word.split("=") for word in text.split() if "=" in word]
        plain = [word for word in text.split() if "=" not in word]
        return cls(*plain, **{name: types[name](value) for name, value in named})


@dataclass(frozen=True)
class History:
    interface: str
    steps: tuple[Step, ...]
    options: frozenset[str] = frozenset()
    timing: int = 0  # seeds the small delays, which decide how overlapping work interleaves

    def __str__(self) -> str:
        timing = [f"timing={self.timing}"] if self.timing else []
        head = " ".join([self.interface, *sorted(self.options), *timing])
        return f"{head}: {'; '.join(map(str, self.steps))}"

    @classmethod
    def parse(cls, text: str) -> "History":
        head, _, steps = text.partition(":")
        interface, *words = head.split()
        timing = [int(word.removeprefix("timing=")) for word in words if "=" in word]
        options = frozenset(word for word in words if "=" not in word)
        if unknown := options - OPTIONS.keys():
            raise ValueError(f"there is no option {min(unknown)}")
        parsed = tuple(Step.parse(step) for step in steps.split(";") if step.strip())
        return cls(interface, parsed, options, *timing)
