"""Whoever is notified. It can be down or slow, and it knows a repeat only by its id."""

import asyncio
from typing import TYPE_CHECKING

from benchmarks.simulation.ledger import Event, Heard, Seen
from toolbound import Notification

if TYPE_CHECKING:
    from benchmarks.simulation.world import World

TROUBLES = {
    "down": "raises at once",
    "slow": "takes it after ten seconds",
    "hung": "never answers",
    "mute": "takes it, and its answer is lost",
}


class Receiver:
    def __init__(self, world: "World") -> None:
        self._world = world
        self.is_listening = "notify" in world.history.options
        self._seen: set[Event] = set()
        self._heard: set[Event] = set()
        self._trouble, self._until = "", 0.0

    def be(self, trouble: str, seconds: float) -> None:
        self._trouble, self._until = trouble, self._world.scheduler.now + seconds

    async def hear(self, notification: Notification) -> None:
        world = self._world
        trouble = self._trouble if world.scheduler.now < self._until else ""
        if trouble:
            world.faults.land(f"receiver-{trouble}")
        await asyncio.sleep({"slow": 10, "hung": 86400}.get(trouble, 0.003))
        if trouble in ("down", "hung"):
            raise ConnectionError("the receiver is down")
        subject = notification.call or notification.run
        self._heard.add(event := Event(notification.type, subject.id))
        world.record(Heard(notification.id, event))
        world.show("a notification", notification.payload())
        if trouble == "mute":
            raise ConnectionError("no answer")

    def expect(self, kind: str, subject: str) -> None:
        """Someone has seen in another way what the receiver is to be told of."""
        if self.is_listening and (event := Event(kind, subject)) not in self._seen:
            self._seen.add(event)
            self._world.record(Seen(event))

    def has_heard_all(self) -> bool:
        return self._seen <= self._heard
