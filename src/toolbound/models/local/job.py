"""One turn's use of the engine: its tokens, and whether anybody still waits for it."""

import threading
from dataclasses import dataclass, field

from toolbound.core.messages import Usage


class Abandoned(Exception):
    """Nobody waits for this turn any more."""


@dataclass
class Job:
    abandoned: threading.Event = field(default_factory=threading.Event)
    read: int = 0
    reused: int = 0
    written: int = 0

    def check(self) -> None:
        if self.abandoned.is_set():
            raise Abandoned

    def note_prompt(self, tokens: int, known: int) -> None:
        # A turn counts as its longest prompt, since its other prompts mostly share that text.
        if not self.read:
            self.reused = known
        self.read = max(self.read, tokens)

    @property
    def usage(self) -> Usage:
        return Usage(self.read, self.written, cached_tokens=self.reused, cost=0.0)
