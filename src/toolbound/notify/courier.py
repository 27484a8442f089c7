"""Delivering the outbox to a receiver, beside the runs and never in their way."""

import asyncio
import atexit
import contextvars
import logging
import threading
import time
import weakref
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from toolbound.core.background import shared_loop, start_task
from toolbound.core.backoff import backoff
from toolbound.core.errors import DamagedRecord, NotFound, StoreError
from toolbound.notify.notification import Notification, NotYet, notification_of
from toolbound.store import outbox
from toolbound.store.outbox import Entry
from toolbound.store.store import Store
from toolbound.tools import callables

Receiver = Callable[[Notification], object]

AT_ONCE = 8
TIMEOUT_SECONDS = 15.0
CLAIM_SECONDS = 20.0  # after this another process sends it, in case this one has died
FIRST_PAUSE, LONGEST_PAUSE = 0.5, 300.0
POLL_SECONDS = 0.5
REST_SECONDS = 5.0  # a process that is in use looks this often for what others have left
EXIT_SECONDS = 3.0

log = logging.getLogger("toolbound")

_all: "weakref.WeakSet[Courier]" = weakref.WeakSet()


class NotDelivered(Exception):
    """A receiver has failed in a way that needs no traceback."""


class Courier:
    """Works on the shared loop while its sender has undelivered entries, and then rests."""

    def __init__(self, store: Store, sender: str, receiver: Receiver) -> None:
        self._store, self._sender, self._receiver = store, sender, receiver
        self._lock = threading.Lock()
        self._is_running = self._has_news = False
        self._is_sending = False
        self._woken_at = 0.0
        self._stirred: asyncio.Event | None = None
        self._loop: asyncio.AbstractEventLoop | None = None  # the application's
        _all.add(self)

    def attend(self) -> None:
        """Become this process's courier for the sender, and now and then look for a backlog."""
        self._loop, couriers = asyncio.get_running_loop(), self._store.worker.couriers
        if couriers.get(self._sender) != self.wake:
            if self._sender not in couriers:  # also after a fork, which leaves no task running
                self._lock, self._is_running = threading.Lock(), False
            couriers[self._sender] = self.wake
            self.wake()
        elif time.monotonic() - self._woken_at > REST_SECONDS:
            self.wake()

    async def keep_looking(self) -> None:
        """Deliver what other processes enter too, until cancelled."""
        self.attend()
        while True:
            await asyncio.sleep(POLL_SECONDS)
            self.wake()

    def wake(self) -> None:
        self._woken_at = time.monotonic()
        with self._lock:
            self._has_news, was_running, self._is_running = True, self._is_running, True
        if not was_running:
            contextvars.Context().run(start_task, self._work())
        elif self._stirred:
            shared_loop().call_soon_threadsafe(self._stirred.set)

    @property
    def is_busy(self) -> bool:
        return self._is_running and (self._has_news or self._is_sending)

    async def _work(self) -> None:
        stirred = self._stirred = asyncio.Event()
        failures = 0
        while True:
            self._is_sending, self._has_news = True, False
            stirred.clear()
            try:
                pause, has_failed = await self._send_some()
            except StoreError as error:
                log.warning("Notifications are held up: %s", error)
                pause, has_failed = 0.0, True
            self._is_sending = pause == 0 and not has_failed
            with self._lock:
                is_replaced = self._store.worker.couriers.get(self._sender) != self.wake
                if is_replaced or (pause is None and not self._has_news):
                    self._is_running = False
                    return
            failures = failures + 1 if has_failed else 0
            if has_failed:  # a receiver that is down should not be sent the whole backlog at once
                await asyncio.sleep(backoff(failures, FIRST_PAUSE, 2))
            elif pause:
                with suppress(TimeoutError):
                    await asyncio.wait_for(stirred.wait(), pause)

    async def _send_some(self) -> tuple[float | None, bool]:
        """Return the time until the next entry is due, and whether all that were sent failed."""
        database = self._store.database
        if not database.is_current():
            return None, False
        wait = await outbox.seconds_until_due(database, self._sender)
        if wait is None or wait > 0:
            return wait, False
        entries = await outbox.claim(database, self._sender, AT_ONCE, CLAIM_SECONDS)
        chains: dict[int, list[Entry]] = {}
        for entry in entries:
            chains.setdefault(entry.conversation, []).append(entry)
        delivered = await asyncio.gather(*map(self._send_in_order, chains.values()))
        return 0.0, bool(entries) and not any(delivered)

    async def _send_in_order(self, entries: list[Entry]) -> bool:
        database, began = self._store.database, time.monotonic()
        for place, entry in enumerate(entries):
            news = await self._read(entry)
            if isinstance(news, NotYet):
                await outbox.put_off(database, entry._replace(attempts=0), news.seconds)
                continue
            if news and not await self._send(news):
                pause = backoff(entry.attempts, FIRST_PAUSE, LONGEST_PAUSE)
                for later in entries[place:]:
                    await outbox.put_off(database, later, pause)
                return place > 0
            await outbox.remove(database, entry)
            if time.monotonic() - began > CLAIM_SECONDS - TIMEOUT_SECONDS:
                for later in entries[place + 1 :]:
                    await outbox.put_off(database, later, 0)
                break
        return True

    async def _read(self, entry: Entry) -> Notification | NotYet | None:
        try:
            return await notification_of(self._store, entry)
        except (NotFound, DamagedRecord) as error:
            log.warning("A notification is dropped, because %s", error)
            return None

    async def _send(self, notification: Notification) -> bool:
        try:
            await asyncio.wait_for(self._hand_over(notification), TIMEOUT_SECONDS)
        except (NotDelivered, TimeoutError) as error:
            why = str(error) or "it was not taken in time"
            log.warning("Notification %s will be sent again: %s", notification.id, why)
            return False
        except (Exception, asyncio.CancelledError, SystemExit):
            log.exception("notify failed, so notification %s will be sent again", notification.id)
            return False
        return True

    async def _hand_over(self, notification: Notification) -> None:
        is_async, loop = callables.is_async(self._receiver), self._loop
        work = callables.run(partial(self._receiver, notification), is_async)
        # An async function may use what belongs to the application's own loop.
        is_own = not getattr(self._receiver, "runs_on_any_loop", False)
        if is_async and is_own and loop and loop.is_running():
            await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, loop))
        else:
            await work


@atexit.register
def _wait_for_deliveries() -> None:
    """Give a short script's last notifications one try. What is left goes with the next process."""
    deadline = time.monotonic() + EXIT_SECONDS
    with suppress(KeyboardInterrupt):
        while any(courier.is_busy for courier in list(_all)) and time.monotonic() < deadline:
            time.sleep(0.01)
