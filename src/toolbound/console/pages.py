"""What the console shows. Each page is limited to the viewer's reach."""

import time
from datetime import timedelta
from typing import Any

from starlette.exceptions import HTTPException
from starlette.responses import Response

from toolbound.console import charts
from toolbound.console.figures import cost_if_quick
from toolbound.console.rendering import Visit, render
from toolbound.console.timescale import TimeScale
from toolbound.core.views import Pending
from toolbound.display.timeline import load_timeline
from toolbound.store.filters import Filter
from toolbound.store.listings import list_runs

CARDS = 25
MOST_CARDS = 1000
RUNS = 50
ENTRIES = 200
PERIODS = {
    "hour": timedelta(hours=1),
    "day": timedelta(days=1),
    "week": timedelta(weeks=1),
    "month": timedelta(days=30),
    "all": None,
}


async def inbox(visit: Visit) -> Response:
    limit = int(_number(visit, "limit", CARDS, MOST_CARDS) or CARDS)
    calls = await visit.desk.inbox(visit.viewer, limit + 1)
    more = min(limit * 2, MOST_CARDS) if limit < min(len(calls), MOST_CARDS) else None
    requests = {call.run_id: await _request_behind(visit, call) for call in calls[:limit]}
    return await _page(visit, "inbox", calls, calls=calls[:limit], more=more, requests=requests)


async def call(visit: Visit) -> Response:
    """Show one card, for a link in a notification."""
    found = await visit.desk.waiting_call(visit.viewer, visit.request.query_params.get("id", ""))
    requests = {found.run_id: await _request_behind(visit, found)} if found else {}
    return await _page(visit, "call", calls=[found] if found else [], requests=requests)


async def _request_behind(visit: Visit, call: Pending) -> str:
    if not visit.viewer.may_read(call.user):
        return ""
    return (await visit.desk.records.get(call.run_id)).prompt


async def runs(visit: Visit) -> Response:
    query = visit.request.query_params
    filters = {name: query.get(name, "").strip() for name in ("q", "status", "conversation")}
    found = await list_runs(
        visit.desk.store.database,
        Filter(visit.viewer.tenant, visit.viewer.user_id),
        status=filters["status"] or None,
        conversation=filters["conversation"] or None,
        search=filters["q"],
        before=_number(visit, "before", 0, 1e12),
        limit=RUNS + 1,
    )
    older = found[-2].at if len(found) > RUNS else None
    is_first = "before" not in query
    return await _page(
        visit, "runs", runs=found[:RUNS], filters=filters, older=older, is_first=is_first
    )


async def run(visit: Visit) -> Response:
    row = await visit.desk.readable_run(visit.viewer, visit.request.query_params.get("id", ""))
    timeline = await load_timeline(visit.desk.store, row.root)
    start = int(_number(visit, "start", 0, 1e9) or 0)
    entries = timeline.entries[start : start + ENTRIES]
    may_steer = visit.viewer.may_steer(row.owner)
    has_waits = bool(timeline.run.pending or timeline.run.deferred)
    is_open = has_waits or timeline.run.status in ("queued", "running", "waiting")
    is_idle = timeline.can_resume and not await visit.desk.is_being_advanced(row)
    return await _page(
        visit,
        "run",
        timeline=timeline,
        run=timeline.run,
        cost=await cost_if_quick(timeline.run),
        entries=entries,
        deferred=list(filter(_needs_a_card, timeline.run.deferred)),
        scale=TimeScale(entries),
        earlier=max(start - ENTRIES, 0) if start else None,
        later=start + ENTRIES if start + ENTRIES < len(timeline.entries) else None,
        may_cancel=may_steer and is_open,
        may_resume=may_steer and is_idle and timeline.run.agent in visit.desk.agents,
    )


def _needs_a_card(call: Pending) -> bool:
    """An overdue write is an unknown outcome, and an overdue read needs nobody."""
    return bool(call.idempotency_key) or (call.expires or 0) > time.time()


async def metrics(visit: Visit) -> Response:
    period = visit.request.query_params.get("period", "week")
    if period not in PERIODS:
        raise HTTPException(400, f"The period is one of {', '.join(PERIODS)}.")
    calls = await visit.desk.inbox(visit.viewer, CARDS + 1)  # first, as a count would slow it
    stats = await visit.desk.figures.get(visit.viewer, PERIODS[period])
    drawn = charts.charts_of(stats) if stats else []
    return await _page(
        visit, "metrics", calls, stats=stats, charts=drawn, period=period, periods=PERIODS
    )


async def missing(visit: Visit) -> Response:
    raise HTTPException(404, "There is no such page.")


async def _page(
    visit: Visit, name: str, inbox: list[Pending] | None = None, /, **values: Any
) -> Response:
    count = len(await visit.desk.inbox(visit.viewer, CARDS + 1) if inbox is None else inbox)
    badge = f"{CARDS}+" if count > CARDS else str(count or "")
    return render(
        visit.request, f"{name}.html", page=name, viewer=visit.viewer, badge=badge, **values
    )


def _number(visit: Visit, name: str, least: float, most: float) -> float | None:
    if not (text := visit.request.query_params.get(name)):
        return None
    try:
        if least <= float(text) <= most:
            return float(text)
    except ValueError:
        pass
    raise HTTPException(400, f"'{name}' is a number from {least:,.0f} to {most:,.0f}.")
