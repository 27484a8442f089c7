"""Runs one history in a world of its own, and has it judged."""

import logging
import random
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from benchmarks.simulation import interfaces, internals
from benchmarks.simulation.ending import finish
from benchmarks.simulation.history import History
from benchmarks.simulation.judge import Violation, judge
from benchmarks.simulation.ledger import Entry, LeftOver
from benchmarks.simulation.player import Player
from benchmarks.simulation.scheduler import Spinning
from benchmarks.simulation.world import World


class Outcome(NamedTuple):
    history: History
    violation: Violation | None
    faults: Counter[str]  # those that landed, by kind
    effects: int
    commits: int  # made during the steps
    ledger: list[Entry]
    times: list[float]


def simulate(history: History) -> Outcome:
    kind, world = interfaces.load(history.interface), World(history)
    with (
        internals.no_threads(),
        internals.fake_clock(world.scheduler, history.timing),
        _seeded(history.timing),
        _logs_read_in(world, "toolbound", logging.DEBUG),
        _logs_read_in(world, "mcp", logging.WARNING),
    ):
        player = Player(world, kind(world))
        try:
            for step in history.steps:
                player.play(step)
            faults, commits = world.faults.landed.copy(), world.faults.commits
            finish(player)
        except Spinning:
            faults, commits = world.faults.landed, world.faults.commits
            world.record(LeftOver("a process spins"))
        finally:
            ledger = list(world.ledger)  # what processes do as they are unwound never happened
            player.machines.shut_down()
    effects = len(world.service.effects)
    return Outcome(history, judge(ledger), faults, effects, commits, ledger, world.times)


@contextmanager
def _seeded(seed: int) -> Iterator[None]:
    """toolbound takes the jitter of its pauses from the shared generator."""
    state = random.getstate()
    random.seed(seed)
    try:
        yield
    finally:
        random.setstate(state)


class _LogReader(logging.Handler):
    def __init__(self, world: World) -> None:
        super().__init__()
        self._world = world

    def emit(self, record: logging.LogRecord) -> None:
        if self._world.secrets:
            self._world.show("the log", (self.format(record), vars(record)))


@contextmanager
def _logs_read_in(world: World, name: str, lowest: int) -> Iterator[None]:
    logger, reader = logging.getLogger(name), _LogReader(world)
    level, propagates = logger.level, logger.propagate
    logger.setLevel(lowest)
    logger.propagate = False
    logger.addHandler(reader)
    try:
        yield
    finally:
        logger.removeHandler(reader)
        logger.setLevel(level)
        logger.propagate = propagates
