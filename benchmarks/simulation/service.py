"""The outside service behind every write. It does what it is asked as often as it is asked,
unless it is given an idempotency key to honour."""

import asyncio
from typing import TYPE_CHECKING, NamedTuple

from benchmarks.simulation.ledger import Action, Disclosed, Effect, Mistaken, Replayed
from benchmarks.simulation.process import Process, current_process
from toolbound import ToolError

if TYPE_CHECKING:
    from benchmarks.simulation.world import World

TIMEOUT = 8.0  # of every tool
SLOW = 7.0  # longer than a worker's lease
LATE = 10.0
CUT_SECONDS = 9.0


class _Working(NamedTuple):
    action: Action
    caller: Process


def receipt_text(receipt: int) -> str:
    return f"receipt-{receipt}"


class Service:
    """A request lives only as long as its caller waits for it. One that lingered after the caller
    had died would be invisible to any library, and to anyone who looked it up."""

    def __init__(self, world: "World") -> None:
        self._world = world
        self.effects: dict[int, Effect] = {}  # by receipt
        self.disclosed: set[int] = set()
        self._receipts: dict[str, int] = {}  # by idempotency key
        self._first_answers: dict[str, int | None] = {}  # None is a refusal
        self._working: list[_Working] = []

    async def request(self, effect: Effect, key: str, *, honours_key: bool, later: bool) -> str:
        """Ask for an effect, and get its receipt. One that is for later is only queued."""
        self._working.append(working := _Working(effect.action, current_process()))
        try:
            receipt = await self._serve(effect, key, honours_key, later)
        finally:
            self._working.remove(working)
        if receipt is None:
            raise ToolError("DECLINED", "The card was declined.")
        if later:
            return "queued"
        self.disclose(receipt)
        return receipt_text(receipt)

    async def _serve(self, effect: Effect, key: str, honours_key: bool, later: bool) -> int | None:
        caller, faults = current_process(), self._world.faults
        fault = faults.at_service()
        is_replay = honours_key and key in self._first_answers
        await asyncio.sleep(0.01)
        if fault and not (is_replay and fault == "refusal"):
            faults.land(fault)
        match fault:
            case "crash-before-effect":
                await caller.die()
            case "lost-request":
                raise ConnectionError("no answer")
            case "busy":
                raise ToolError("BUSY", "Try again.", retryable=True)
            case "late-effect":
                await asyncio.sleep(LATE)
            case "cut-during-write":
                caller.cut_off(CUT_SECONDS)
                await asyncio.sleep(SLOW)
        if honours_key and key in self._first_answers:
            receipt = self._first_answers[key]
            if receipt is not None:
                self._world.record(Replayed(receipt, effect.asked_at))
        elif fault in ("refusal", "lost-refusal"):
            receipt = self._first_answers[key] = None
        elif later:
            receipt = 0
            await self._world.backlog.take(effect.reference, key, effect)
        else:
            receipt = self.apply(effect, key)
        match fault:
            case "crash-after-effect":
                await caller.die()
            case "lost-answer" | "lost-refusal":
                raise ConnectionError("no answer")
            case "late-answer":
                await asyncio.sleep(LATE)
        return receipt

    def apply(self, effect: Effect, key: str) -> int:
        receipt = self._first_answers[key] = self._receipts[key] = self._world.record(effect)
        self.effects[receipt] = effect
        return receipt

    def look_up(self, key: str, reference: str) -> int | None:
        """The receipt of what has been done under this idempotency key, so far."""
        receipt = self._receipts.get(key)
        if receipt is not None:
            self.disclose(receipt)
            if self.effects[receipt].reference != reference:
                self._world.record(Mistaken(receipt, reference, self._world.scheduler.now))
        return receipt

    def disclose(self, receipt: int) -> None:
        self.disclosed.add(receipt)
        self._world.record(Disclosed(receipt))

    def under_way(self) -> list[Action]:
        return [working.action for working in self._working if working.caller.is_alive]

    def state_of(self, action: Action) -> Action | None:
        """The last thing done to this action's subject."""
        done = [e.action for e in self.effects.values() if e.action.subject == action.subject]
        return done[-1] if done else None
