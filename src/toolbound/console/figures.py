"""Metrics for a page that must not wait for them: a long count goes on in the background."""

import asyncio
import time
from concurrent.futures import Future
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, Literal

from toolbound.console.access import Viewer
from toolbound.core.background import start_task, start_thread
from toolbound.core.views import Run
from toolbound.records import AsyncRecords
from toolbound.stats import Stats, measure_async

PATIENCE_SECONDS = 0.1
REST_PER_SECOND_COUNTED = 10  # so that open pages keep a large store busy a tenth of the time
REMEMBERED = 200


@dataclass(slots=True)
class _Count:
    latest: Stats | None = None
    fresh_until: float = 0.0
    under_way: Future[None] | None = None


async def cost_if_quick(run: Run[Any]) -> float | Literal["loading"] | None:
    """Return a run's cost, None if it has no price, or "loading" while the price list is read."""
    pricing = start_thread(lambda: run.cost)
    await asyncio.wait([asyncio.wrap_future(pricing)], timeout=PATIENCE_SECONDS)
    return pricing.result() if pricing.done() else "loading"


class FigureCache:
    def __init__(self, records: AsyncRecords) -> None:
        self._records = records
        self._counts: dict[tuple[str | None, str | None, timedelta | None], _Count] = {}

    async def get(self, viewer: Viewer, since: timedelta | None) -> Stats | None:
        """Return the latest figures in the viewer's reach, or None during the first count."""
        key = (viewer.tenant, viewer.user_id, since)
        count = self._counts.pop(key, _Count())
        self._counts[key] = count  # now the most recent
        if len(self._counts) > REMEMBERED:
            del self._counts[next(iter(self._counts))]
        if count.under_way is None and time.monotonic() >= count.fresh_until:
            count.under_way = start_task(self._count(count, viewer, since))
        if counting := count.under_way:
            await asyncio.wait([asyncio.wrap_future(counting)], timeout=PATIENCE_SECONDS)
            if counting.done():
                count.under_way = None
                counting.result()
        return count.latest

    async def _count(self, count: _Count, viewer: Viewer, since: timedelta | None) -> None:
        began = time.monotonic()
        count.latest = await measure_async(
            self._records, since=since, tenant=viewer.tenant, user_id=viewer.user_id
        )
        now = time.monotonic()
        count.fresh_until = now + (now - began) * REST_PER_SECOND_COUNTED
