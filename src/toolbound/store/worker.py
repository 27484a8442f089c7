"""This process as the store knows it: its heartbeat, its leases and the writes it has in hand."""

import asyncio
import logging
import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Literal

from msgspec import Struct

from toolbound.core.errors import ConfigurationError, StoreError
from toolbound.core.ids import new_id
from toolbound.store.database import Database, Sql

log = logging.getLogger("toolbound")

AttemptStatus = Literal["reporting", "paused", "uncertain", "over"]

TICK_SECONDS = 0.5
GRACE_SECONDS = 20.0  # past a tool's timeout, for a worker that may only be cut off
KEPT_SECONDS = 30 * 24 * 3600  # how long a silent worker's last heartbeat is remembered
IS_ALIVE = "EXISTS (SELECT 1 FROM workers WHERE workers.id = {} AND alive_until > epoch_now())"


class LeaseLost(Exception):
    """Another worker has taken the conversation over."""


class Lease(Struct, eq=False):
    """The right to advance one conversation. Every append under it checks the token."""

    conversation: int
    token: str
    loop: asyncio.AbstractEventLoop
    run: str = ""  # the one being advanced
    on_cancel_request: Callable[[], None] | None = None
    on_followed: Callable[[], None] | None = None  # called once, when someone elsewhere follows
    is_released: bool = False


def _lease_seconds() -> float:
    text = os.environ.get("TOOLBOUND_LEASE_SECONDS") or "5"
    with suppress(ValueError):
        if 0 < float(text) < 86400:
            return float(text)
    raise ConfigurationError(f"TOOLBOUND_LEASE_SECONDS is a positive number, not {text!r}")


class Worker:
    """One heartbeat covers all leases. It has a thread, so a blocked event loop loses none."""

    def __init__(self, database: Database) -> None:
        self.id = new_id("worker")
        self.lease_seconds = _lease_seconds()
        self.leases: set[Lease] = set()
        self.attempts: set[str] = set()  # calls claimed here whose outcome is not yet recorded
        self.couriers: dict[str, Callable[[], None]] = {}  # what wakes each, by its sender's name
        self._database = database
        self.is_draining = False  # runs are let go at their next step, for another worker to take
        self._renewed = float("-inf")
        self._used = 0.0
        self._beating = False
        self._lock = threading.Lock()

    def is_fresh(self) -> bool:
        """Whether no other worker can have found this one expired since its last heartbeat."""
        return time.monotonic() - self._renewed < self.lease_seconds / 2

    async def wake(self) -> None:
        """Be known as alive before taking a lease or claiming a call."""
        with self._lock:
            self._used = time.monotonic()
            if not self._beating:
                self._beating = True
                threading.Thread(target=self._beat, name="toolbound-heartbeat", daemon=True).start()
        if not self.is_fresh():
            began = time.monotonic()
            await self._database.write(self._renew)
            self._renewed = began

    def _renew(self, sql: Sql) -> None:
        sql.execute(
            "INSERT INTO workers (id, alive_until) VALUES (?, epoch_now() + ?) "
            "ON CONFLICT (id) DO UPDATE SET alive_until = excluded.alive_until",
            (self.id, self.lease_seconds),
        )
        if self._renewed < 0:
            sql.execute("DELETE FROM workers WHERE alive_until < epoch_now() - ?", (KEPT_SECONDS,))

    def _beat(self) -> None:
        while True:
            time.sleep(min(TICK_SECONDS, self.lease_seconds / 5))
            with self._lock:
                if not self.leases and not self.attempts and time.monotonic() - self._used > 1:
                    self._beating = False
                    return
            if not self._database.is_current():
                continue
            try:
                self._tick()
            except StoreError as error:
                log.warning("The heartbeat failed and will be tried again: %s", error)

    def _tick(self) -> None:
        def renew_and_look(sql: Sql) -> tuple[set[str], set[int]]:
            self._renew(sql)
            cancelling = sql.execute("SELECT id FROM runs WHERE cancelling = 1")
            followed = sql.execute(
                "SELECT conversation FROM journal_followers WHERE expires > epoch_now()"
            )
            return {row[0] for row in cancelling.fetchall()}, {
                row[0] for row in followed.fetchall()
            }

        began = time.monotonic()
        if self.leases or self.attempts:
            cancelling, followed = self._database.write_blocking(renew_and_look)
            self._renewed = began
            for lease in self.leases.copy():
                if lease.loop.is_closed():
                    self._database.write_blocking(lambda sql, lease=lease: release(sql, lease))  # type: ignore[misc]
                    self.leases.discard(lease)
                elif lease.run in cancelling:
                    self.tell_of_cancel_request(lease)
                elif lease.conversation in followed:
                    callback, lease.on_followed = lease.on_followed, None
                    _call_on_its_loop(lease, callback)
        self._database.maintain()

    def tell_of_cancel_request(self, lease: Lease) -> None:
        _call_on_its_loop(lease, lease.on_cancel_request)

    async def attempt_status(self, worker: str | None, call: str, timeout: float) -> AttemptStatus:
        """Return whether a worker's attempt at a call, with this timeout, may still take effect.

        - "reporting": the worker is at work, and will record the outcome.
        - "paused": its process is alive but silent, and may wake at any time to go on.
        - "uncertain": it may be dead, or only cut off from the store and still running the call.
        - "over": it is dead for certain, or has been silent for the timeout and a grace.
        """
        if worker is None:
            return "over"
        if worker == self.id:
            return "reporting" if call in self.attempts else "over"
        presence = await self._database.presence(worker)
        if presence == "dead":
            return "over"
        query = "SELECT epoch_now() - alive_until FROM workers WHERE id = ?"
        row = await self._database.read(lambda sql: sql.execute(query, (worker,)).fetchone())
        if row and row[0] < 0:
            return "reporting"
        if presence == "alive":
            return "paused"
        return "uncertain" if row and row[0] < timeout + GRACE_SECONDS else "over"


def _call_on_its_loop(lease: Lease, callback: Callable[[], None] | None) -> None:
    if callback:
        with suppress(RuntimeError):  # its loop has closed
            lease.loop.call_soon_threadsafe(callback)


def take(sql: Sql, lease: Lease, worker: str) -> int | None:
    """Take a conversation that is free or whose worker has expired. Gives its length."""
    row = sql.execute(
        "UPDATE conversations SET worker = ?, token = ? WHERE id = ? AND "
        f"(token IS NULL OR token = ? OR NOT {IS_ALIVE.format('conversations.worker')}) "
        "RETURNING seq",
        (worker, lease.token, lease.conversation, lease.token),
    ).fetchall()
    return row[0][0] if row else None


def release(sql: Sql, lease: Lease) -> None:
    sql.execute(
        "UPDATE conversations SET worker = NULL, token = NULL WHERE id = ? AND token = ?",
        (lease.conversation, lease.token),
    )
