"""The limits of programs, and the state of one while it runs."""

from dataclasses import dataclass, fields
from typing import TYPE_CHECKING

from msgspec import Struct

from toolbound.core.errors import ConfigurationError

if TYPE_CHECKING:
    from toolbound.core.call import CallState

LONGEST_COMPUTATION = 300


@dataclass(frozen=True, slots=True)
class Programs:
    """What one program may use. Give it as `programs=`, in place of True."""

    seconds: float = 10.0  # of its own computing
    timeout: float = 600.0  # with its calls, but not with any wait for a person or a result
    memory: int = 256_000_000  # bytes
    calls: int = 10_000
    output: int = 20_000  # characters that the model is shown

    def __post_init__(self) -> None:
        for each in fields(self):
            value, kinds = getattr(self, each.name), {int, each.type}
            if type(value) not in kinds or not 0 < value < float("inf"):
                raise ConfigurationError(f"{each.name} must be a number above 0, not {value!r}")
        if self.seconds > LONGEST_COMPUTATION:
            raise ConfigurationError(f"seconds may be {LONGEST_COMPUTATION} at most")


class ProgramState(Struct, eq=False):
    """A program is resumed by running it again, and answering it from its `steps`."""

    steps: list[list["CallState"]] = []  # the calls awaited together
    # The calls that a loop is expected to make, so that a person can decide them all at once.
    foreseen: dict[str, "CallState"] = {}
    # The first untrusted text that it has received, which no model has seen, and its position.
    untrusted_source: str = ""
    untrusted_at: int = 0
    reader_at: int = 0  # the position at which it first asked the reader

    def tainted_by(self, position: int) -> str | None:
        return self.untrusted_source if 0 < self.untrusted_at < position else None
