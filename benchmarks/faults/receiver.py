"""A webhook's receiver on loopback, which is now and then down or slow."""

import asyncio
import random
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import standardwebhooks
from aiohttp import web

from benchmarks.faults.payments import HOST

SECRET = "whsec_c3Rvcm0tc3Rvcm0tc3Rvcm0tc3Rvcm0h"


class Receiver:
    def __init__(self, chance: random.Random, slow_seconds: float) -> None:
        self.events: dict[str, tuple[str, str]] = {}  # a type and a subject, by the first of an id
        self.answers: Counter[str] = Counter()
        self._chance, self._slow_seconds = chance, slow_seconds

    @asynccontextmanager
    async def listening(self) -> AsyncIterator[str]:
        """Serve for the length of the block, and give the URL."""
        runner = web.ServerRunner(web.Server(self._hear), shutdown_timeout=0.1)
        await runner.setup()
        await web.TCPSite(runner, HOST, 0).start()
        try:
            yield f"http://{HOST}:{runner.addresses[0][1]}"
        finally:
            await runner.cleanup()

    async def _hear(self, request: web.BaseRequest) -> web.Response:
        try:
            body = await request.read()
        except ConnectionError:  # its sender has been killed
            return web.Response(status=400)
        payload = standardwebhooks.Webhook(SECRET).verify(body, dict(request.headers))
        (answer,) = self._chance.choices(["taken", "down", "slow", "lost"], [90, 6, 1, 3])
        self.answers[answer] += 1
        if answer in ("taken", "lost"):
            subject = payload["data"].get("call") or payload["data"]["run"]
            self.events.setdefault(request.headers["webhook-id"], (payload["type"], subject["id"]))
        elif answer == "slow":
            await asyncio.sleep(self._slow_seconds)
        return web.Response(status=204 if answer == "taken" else 503)
