"""The worker processes, and the faults that strike them."""

import asyncio
import multiprocessing
import os
import random
import signal
import time
from collections import Counter
from collections.abc import Callable
from ctypes import c_bool
from dataclasses import replace

from benchmarks.cluster.relay import Relay
from benchmarks.faults import worker
from benchmarks.faults.shop import Phase, Settings, Shop

STALL_SECONDS = 60

# Each fault with its weight.
SIGNALS = {"kill": 6, "pause": 3, "pause, then kill": 1}
CUTS = {"reset": 5, "black hole": 3, "reset, then kill": 1, "black hole, then kill": 1}

processes = multiprocessing.get_context("forkserver")


class Slot:
    """A worker process, started again whenever it is killed.

    Its `machine` is its temporary folder, and its `relay` is its own way to PostgreSQL.
    """

    def __init__(
        self, settings: Settings, machine: str, relay: Relay | None, chance: random.Random
    ) -> None:
        self._settings = replace(settings, store=relay.url) if relay else settings
        self._machine, self._chance = machine, chance
        self.relay = relay
        self.is_hit = False
        self._is_cut_off = processes.RawValue(c_bool)
        self.start()

    def start(self) -> None:
        self._phases = processes.RawArray("i", len(Phase))
        shop = Shop(self._settings, self._phases, self._is_cut_off)
        arguments = (shop, self._machine, self._chance.getrandbits(32))
        self._process = processes.Process(target=worker.main, args=arguments, daemon=True)
        self._process.start()
        self.pid = self._process.pid

    def phase(self) -> Phase | None:
        return next((phase for phase in Phase if self._phases[phase]), None)

    def send(self, number: signal.Signals) -> None:
        os.kill(self.pid, number)

    def cut(self, fault: str) -> None:
        self._is_cut_off.value = True
        self.relay.cut("reset" if fault.startswith("reset") else "black hole")

    def restore(self) -> None:
        self._is_cut_off.value = False
        self.relay.restore()
        self.relay.requests.clear()  # nothing here counts round trips

    async def kill(self) -> None:
        self._process.kill()
        while self._process.is_alive():
            await asyncio.sleep(0.002)


class Storm:
    def __init__(
        self,
        slots: list[Slot],
        settings: Settings,
        chance: random.Random,
        share_job_of: Callable[[int], None],
    ) -> None:
        self.hits: Counter[str] = Counter()
        self.cut_lengths: Counter[str] = Counter()
        self._slots, self._settings, self._chance = slots, settings, chance
        self._lease_seconds, self._share_job_of = settings.lease_seconds, share_job_of

    async def rage(self, faults: int, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        async with asyncio.TaskGroup() as strikes:
            while self.hits.total() < faults and time.monotonic() < deadline:
                await asyncio.sleep(self._chance.expovariate(3 / self._lease_seconds))
                slot = await self._victim()
                slot.is_hit = True
                strikes.create_task(self._strike(slot))

    async def _victim(self) -> Slot:
        # Left to chance alone, the short times spent writing and deciding would hardly be hit.
        wanted, began = self._chance.choices(list(Phase), [2, 1, 2])[0], time.monotonic()
        patience = self._lease_seconds * (3 if wanted is Phase.WRITING else 0.5)
        while (waited := time.monotonic() - began) < STALL_SECONDS:
            phases = (wanted,) if waited < patience else tuple(Phase)
            if working := [s for s in self._slots if not s.is_hit and s.phase() in phases]:
                return self._chance.choice(working)
            await asyncio.sleep(0.002)
        raise TimeoutError(f"no worker has made progress for {STALL_SECONDS} seconds")

    async def _strike(self, slot: Slot) -> None:
        weights = SIGNALS | CUTS if slot.relay else SIGNALS
        fault = self._chance.choices(list(weights), list(weights.values()))[0]
        phase = await (self._cut if fault in CUTS else self._signal)(slot, fault)
        if phase is not None:
            self.hits[f"{fault} while {phase.name.lower()}"] += 1
        if fault.endswith("kill"):
            slot.start()
        slot.is_hit = False

    async def _signal(self, slot: Slot, fault: str) -> Phase | None:
        if fault != "kill":
            slot.send(signal.SIGSTOP)
            await asyncio.sleep(self._usual_length())
        if fault != "pause":
            await slot.kill()
        phase = slot.phase()  # read while the process cannot change it
        if fault == "pause":
            slot.send(signal.SIGCONT)
        return phase

    async def _cut(self, slot: Slot, fault: str) -> Phase | None:
        # Unlike a pause, a cut may outlast the grace: the write itself still ends in time.
        given_up = self._settings.seconds_until_given_up
        is_long = self._chance.random() < 0.15
        seconds = self._chance.uniform(1, 1.25) * given_up if is_long else self._usual_length()
        slot.cut(fault)
        phase = slot.phase()
        if phase is Phase.WRITING:  # such a cut tests little unless another worker comes looking
            self._share_job_of(slot.pid)
        await asyncio.sleep(seconds)
        if fault.endswith("kill"):
            await slot.kill()
        slot.restore()
        if phase is not None:
            side = "shorter" if seconds < self._lease_seconds else "longer"
            self.cut_lengths["past the grace" if is_long else f"{side} than the lease"] += 1
        return phase

    def _usual_length(self) -> float:
        return self._chance.uniform(0.2, 3) * self._lease_seconds
