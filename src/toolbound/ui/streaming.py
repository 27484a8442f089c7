"""Sending events to a client, at its pace and never at the run's cost."""

import asyncio
import json
import time
from collections import deque
from collections.abc import Callable, Coroutine, Mapping
from typing import Any

import msgspec
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from toolbound.core.messages import JsonObject

STALLED_SECONDS = 120.0  # a client that takes nothing for this long is dropped

Write = Callable[[bytes], None]

_HEADERS = {"cache-control": "no-store, no-transform", "x-accel-buffering": "no"}
_encode = msgspec.json.Encoder().encode


def to_json(value: object) -> bytes:
    try:
        return _encode(value)
    except UnicodeEncodeError:  # a delta can end between the halves of a surrogate pair
        return json.dumps(value).encode()


def frames(events: list[JsonObject]) -> bytes:
    return b"".join([b"data: %b\n\n" % to_json(event) for event in events])


class EventStream(Response):
    """Sends what `produce` writes, from any thread. What has piled up goes out in one piece."""

    media_type = "text/event-stream"

    def __init__(
        self,
        produce: Callable[[Write], Coroutine[Any, Any, None]],
        headers: Mapping[str, str],
        keep_alive: float,
    ) -> None:
        self.status_code, self.background = 200, None
        self.init_headers({**_HEADERS, **headers})
        self._produce, self._keep_alive = produce, keep_alive
        self._loop = asyncio.get_running_loop()
        self._unsent: deque[bytes] = deque()
        self._has_unsent = asyncio.Event()
        self._is_woken = self._is_complete = False
        self._last_sent = time.monotonic()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
        producing = asyncio.create_task(self._produce(self._write))
        producing.add_done_callback(self._complete)
        work = (self._send_all(send, producing), self._keep_open(), _disconnect(receive))
        tasks = [asyncio.create_task(each) for each in work]
        try:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            for task in done:
                task.result()
        finally:
            for task in (producing, *tasks):
                task.cancel()
            await asyncio.gather(producing, *tasks, return_exceptions=True)

    def _write(self, data: bytes) -> None:
        self._unsent.append(data)
        if not self._is_woken:
            self._is_woken = True
            if asyncio.get_running_loop() is self._loop:
                self._has_unsent.set()
            else:
                self._loop.call_soon_threadsafe(self._has_unsent.set)

    def _complete(self, _: object) -> None:
        self._is_complete = True
        self._has_unsent.set()

    async def _send_all(self, send: Send, producing: "asyncio.Task[None]") -> None:
        unsent, is_last = self._unsent, False
        while not is_last:
            await self._has_unsent.wait()
            self._has_unsent.clear()
            self._is_woken, is_last = False, self._is_complete
            if is_last:
                producing.result()  # a client would take a clean end for success
            body = b"".join([unsent.popleft() for _ in range(len(unsent))])
            await send({"type": "http.response.body", "body": body, "more_body": not is_last})
            self._last_sent = time.monotonic()

    async def _keep_open(self) -> None:
        """Send a comment now and then, so that no proxy takes the connection for idle."""
        while True:
            await asyncio.sleep(self._keep_alive)
            if time.monotonic() - self._last_sent > self._keep_alive + STALLED_SECONDS:
                raise TimeoutError("the client has stopped reading")
            self._write(b": keep-alive\n\n")


async def _disconnect(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass
