"""The service's word on payments that it was left to finish. Workers fetch it, and pass it on."""

import random
import time
from dataclasses import dataclass, field
from typing import Any


@dataclass
class Callback:
    call: str
    is_success: bool
    due: float
    # Each delivery has a number, which is its result. One whose worker died has no reply.
    replies: dict[int, str | None] = field(default_factory=dict)


class Callbacks:
    """Sends each until it is acknowledged: most at once, some too late, and some twice."""

    def __init__(self, chance: random.Random, late_seconds: float) -> None:
        self.all: list[Callback] = []
        self.open: list[Callback] = []
        self._chance, self._late_seconds = chance, late_seconds
        self._deliveries: list[Callback] = []

    def add(self, call: str, is_success: bool) -> None:
        delay = self._chance.choices([0, 0.05, self._late_seconds], [6, 3, 1])[0]
        self.all.append(callback := Callback(call, is_success, time.monotonic() + delay))
        self.open.append(callback)

    def next(self) -> dict[str, Any] | None:
        now = time.monotonic()
        if not (callback := next((each for each in self.open if each.due <= now), None)):
            return None
        callback.due = now + self._chance.choice([0, 0.3])  # so that two workers may race
        callback.replies[number := len(self._deliveries)] = None
        self._deliveries.append(callback)
        return {"call": callback.call, "is_success": callback.is_success, "number": number}

    def hear(self, number: int, reply: str) -> None:
        callback = self._deliveries[number]
        callback.replies[number] = reply
        if reply != "try later" and callback in self.open and self._chance.random() < 0.85:
            self.open.remove(callback)
