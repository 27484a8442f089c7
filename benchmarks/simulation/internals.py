"""All that the simulation knows of toolbound's insides. Only `sandboxes` knows any more.

It replaces the clock and the threads, and gives each process a store of its own on one database,
through a connection that can fail.
"""

import asyncio
import contextvars
import functools
import sys
import threading
import time
from collections.abc import Callable, Coroutine, Iterator
from concurrent.futures import Future
from contextlib import AbstractContextManager, ExitStack, contextmanager
from types import ModuleType, SimpleNamespace
from typing import Any
from unittest.mock import patch

from benchmarks.simulation.process import Process, current_process
from benchmarks.simulation.sandboxes import blocking_sandboxes
from benchmarks.simulation.scheduler import Scheduler
from toolbound import ConfigurationError, StoreError, tool
from toolbound.core import background, ids
from toolbound.notify import courier
from toolbound.store import worker
from toolbound.store.database import Database, Sql
from toolbound.store.sqlite import Sqlite
from toolbound.store.store import Store

OUTAGE_SECONDS = 30.0  # for how long a client tries to reach its database again
SHORT_CUT_SECONDS = 9.0  # longer than a lease
LONG_CUT_SECONDS = 45.0  # longer than a client tries


def volatile(*names: str) -> dict[str, Any]:
    """The option that leaves bound values out of an approval, in a version that has it."""
    try:
        tool.write(lambda at: None, name="probe", bind={"at": time.time}, volatile={"at"})
    except (ConfigurationError, TypeError):
        return {}
    return {"volatile": set(names)}


@functools.cache
def _database() -> Sqlite:
    """Keep one database for all histories, as making one takes a third of a short history."""
    sqlite = Sqlite(None)
    sqlite.write_blocking(lambda sql: None)
    sqlite._connection.create_function("epoch_now", 0, lambda: time.time())  # whichever it is then
    return sqlite


def _empty(sql: Sql) -> None:
    query = "SELECT name FROM sqlite_master WHERE type = 'table' AND name <> 'store_format'"
    for (table,) in sql.execute(query).fetchall():
        sql.execute(f"DELETE FROM {table}")


class Server:
    """The database that all processes share, and the workers that have made themselves known."""

    def __init__(self) -> None:
        self.sqlite = _database()
        self.sqlite.write_blocking(_empty)
        self.workers: dict[str, Process] = {}
        self.stores: list[Store] = []

    def close(self) -> None:
        for each in list(courier._all):  # the real process would wait for these at its exit too
            if each._store in self.stores:
                courier._all.discard(each)
        for store in self.stores:
            store.worker.attempts.clear()  # or the real process would wait for them at its exit
            vars(store.database).clear()  # a store's finalizer would keep its whole world alive


def connect(process: Process, *users: Any) -> None:
    """Give these agents, toolboxes, records or MCP servers one store, as in a real process."""
    store = Store(Connection(process))
    process.world.database.stores.append(store)
    for user in users:
        getattr(user, "toolbox", user).store = store


class Connection(Database):
    """One process's way to the database. The faults that are armed for a commit land here."""

    def __init__(self, process: Process) -> None:
        self._process, self._world = process, process.world
        self._sqlite = self._world.database.sqlite

    async def write(self, work: Any) -> Any:
        await self._travel()
        process, fault = self._process, self._world.faults.at_commit()
        match fault:
            case "crash-before-commit":
                await process.die()
            case "commit-fails":
                raise StoreError("the connection was lost")
            case "cut-before-commit":
                process.cut_off(SHORT_CUT_SECONDS)
                await self._travel()
        result = self._sqlite.write_blocking(work)
        match fault:
            case "crash-after-commit":
                await process.die()
            case "ack-lost":
                raise StoreError("the connection was lost")
            case "ack-lost-and-retried" | "cut-after-commit":
                # A client that has heard nothing connects again, and runs the same work again.
                process.cut_off(LONG_CUT_SECONDS if fault == "cut-after-commit" else 0)
                await self._travel()
                result = self._sqlite.write_blocking(work)
        return result

    async def read(self, work: Any) -> Any:
        # A read of a file does not give way to other work, and a read of a server does.
        if self._process.is_cut_off or self._world.chance.random() < 0.25:
            await self._travel()
        return await self._sqlite.read(work)

    scan = read

    def write_blocking(self, work: Any) -> Any:
        if self._process.is_cut_off:
            self.last_outage = time.monotonic()
            raise StoreError("the database cannot be reached")
        return self._sqlite.write_blocking(work)

    async def _travel(self) -> None:
        """Take a moment, in which others can act, or wait for the connection to come back."""
        await asyncio.sleep(self._world.chance.uniform(0.0001, 0.002))
        give_up = time.monotonic() + OUTAGE_SECONDS
        while self._process.is_cut_off:
            if time.monotonic() >= give_up:
                raise StoreError("the database cannot be reached")
            await asyncio.sleep(min(self._process.cut_off_until, give_up) - time.monotonic() + 1e-6)
            self.last_outage = time.monotonic()

    async def announce(self, worker: str) -> None:
        self._world.database.workers[worker] = self._process

    async def presence(self, worker: str) -> str:
        """A file lock tells the living from the dead. A server only sees a connection go."""
        await self.read(lambda sql: None)
        process = self._world.database.workers.get(worker)
        if process and process.is_alive:
            return "unknown" if process.is_cut_off else "alive"
        return "unknown" if "remote" in self._world.history.options else "dead"

    async def is_present(self, worker: str) -> bool:
        return await self.presence(worker) == "alive"

    async def flush(self) -> None:
        pass

    def maintain(self, *, erase: bool = False) -> None:
        pass

    def close(self) -> None:
        pass


class _Asleep(BaseException):
    """Leaves the heartbeat's loop at a `time.sleep`, with the seconds to sleep."""


class _Heartbeat:
    """Stands in for the heartbeat's thread. Its loop keeps nothing from one round to the next, so
    a timer enters it anew for each round, and leaves it at the next sleep."""

    sleeps_to_skip = 0

    def __init__(self, target: Callable[[], None], **options: Any) -> None:
        self._target = target

    def start(self) -> None:
        current_process().loop.call_soon(self._round, 0)

    def _round(self, sleeps_done: int) -> None:
        _Heartbeat.sleeps_to_skip = sleeps_done
        try:
            self._target()
        except _Asleep as asleep:
            current_process().loop.call_later(asleep.args[0], self._round, 1)

    @classmethod
    def sleep(cls, seconds: float) -> None:
        if not cls.sleeps_to_skip:
            raise _Asleep(seconds)
        cls.sleeps_to_skip -= 1


class _NeverStarted(threading.Thread):
    def start(self) -> None:
        pass


def _start_task(coroutine: Coroutine[Any, Any, Any]) -> Future[Any]:
    process = current_process()
    future = asyncio.run_coroutine_threadsafe(coroutine, process.loop)
    if asyncio._get_running_loop() is None:  # blocking code, which is about to wait for it
        process.world.scheduler.run(60, until=future.done)
    return future


def _start_thread(function: Callable[[], Any]) -> Future[Any]:
    future: Future[Any] = Future()

    def job() -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(function())
            except BaseException as error:
                future.set_exception(error)

    current_process().loop.call_soon(job, context=contextvars.copy_context())
    return future


async def _in_thread(function: Callable[[], Any]) -> Any:
    await asyncio.sleep(0)
    return function()


_BACKGROUND = {
    "start_thread": _start_thread,
    "in_thread": _in_thread,
    "start_task": _start_task,
    "shared_loop": lambda: current_process().loop,
}


def _swap(old: dict[str, Any], new: dict[str, Any]) -> None:
    """These functions are imported by name, so each module has its own reference."""
    for module_name, module in list(sys.modules.items()):
        if module_name.startswith("toolbound."):
            for name, function in old.items():
                if vars(module).get(name) is function:
                    setattr(module, name, new[name])


@contextmanager
def no_threads() -> Iterator[None]:
    """Run toolbound's background work on the loop of the simulated process that starts it."""
    real = {name: getattr(background, name) for name in _BACKGROUND}
    if real == _BACKGROUND:  # swapping is slow, so a caller may do it once for many histories
        yield
        return
    _swap(real, _BACKGROUND)
    with ExitStack() as restore:
        restore.callback(_swap, _BACKGROUND, real)
        restore.enter_context(_with_threads_of(worker, _Heartbeat))
        restore.enter_context(blocking_sandboxes())
        # Simulated processes are killed and never exit, so nothing need wait for their writes.
        if exiting := sys.modules.get("toolbound.core.exit"):
            restore.enter_context(_with_threads_of(exiting, _NeverStarted))
        yield


def _with_threads_of(module: ModuleType, kind: type) -> AbstractContextManager[object]:
    return patch.object(module, "threading", SimpleNamespace(**vars(threading) | {"Thread": kind}))


def _on_this_thread(fake: Callable[..., Any], real: Callable[..., Any]) -> Callable[..., Any]:
    """Threads that were there before, such as those that other tests left, keep the real clock."""
    this_thread = threading.get_ident()
    return lambda *arguments: (fake if threading.get_ident() == this_thread else real)(*arguments)


@contextmanager
def fake_clock(scheduler: Scheduler, seed: int) -> Iterator[None]:
    """Take the time from the scheduler, and toolbound's ids from the seed."""
    fakes = {
        "time": scheduler.wall_clock,
        "time_ns": lambda: int(scheduler.wall_clock() * 1e9),
        "monotonic": lambda: scheduler.now,
        "sleep": _Heartbeat.sleep,
    }
    with ExitStack() as restore:
        for name, fake in fakes.items():
            restore.callback(setattr, time, name, getattr(time, name))
            setattr(time, name, _on_this_thread(fake, getattr(time, name)))
        restore.callback(ids._chance.seed)
        ids._chance.seed(seed)
        yield
