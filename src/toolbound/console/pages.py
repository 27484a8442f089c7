"""The pages of runs and figures. Each is limited to the viewer's reach."""

from datetime import timedelta
from functools import partial

from starlette.exceptions import HTTPException
from starlette.responses import Response

from toolbound.console import charts
from toolbound.console.figures import cost_if_quick
from toolbound.console.inbox import FILTERS, MOST_TOGETHER, still_on_screen
from toolbound.console.timescale import TimeScale
from toolbound.console.visit import Visit
from toolbound.display.timeline import load_timeline
from toolbound.store.listings import list_runs, roots_before

RUNS = 50
RUNS_OF_A_CONVERSATION = 20
ENTRIES = 200
PERIODS = {
    "hour": timedelta(hours=1),
    "day": timedelta(days=1),
    "week": timedelta(weeks=1),
    "month": timedelta(days=30),
    "all": None,
}


async def runs(visit: Visit) -> Response:
    given, viewer, wanted = (
        visit.given(*FILTERS, "status", "conversation"),
        visit.viewer,
        visit.filter(),
    )
    is_indexing = bool(given["q"]) and not await visit.desk.index_is_current()
    is_within_reach = viewer.user_id is None or wanted.user_id in (None, viewer.user_id)
    found = await list_runs(
        visit.desk.store.database,
        wanted._replace(tenant=viewer.tenant, user_id=viewer.user_id or wanted.user_id),
        status=given["status"] or None,
        conversation=given["conversation"] or None,
        search=given["q"],
        before=visit.number("before", 0, 1e12),
        limit=RUNS + 1 if is_within_reach else 0,
        catches_up=False,
    )
    return await visit.page(
        "runs",
        runs=found[:RUNS],
        given=given,
        older=found[-2].at if len(found) > RUNS else None,
        is_first=not visit.text("before"),
        is_indexing=is_indexing,
    )


async def run(visit: Visit) -> Response:
    row = await visit.desk.readable_run(visit.viewer, visit.text("id"))
    timeline = await load_timeline(visit.desk.store, row.root)
    start, found = int(visit.number("start", 0, 1e9) or 0), timeline.run
    entries = timeline.entries[start : start + ENTRIES]
    waiting = [call.id for call in (*found.pending, *found.deferred)]
    in_doubt = [
        entry.id
        for entry in timeline.entries
        if entry.call and entry.call.view.status in ("started", "unknown")
    ]
    kept = still_on_screen(visit)
    cards = await visit.desk.cards(visit.viewer, [*kept, *(waiting + in_doubt)[:MOST_TOGETHER]])
    may_steer = visit.viewer.may_steer(row.owner)
    is_under_way = row.kind == "agent" and found.status in ("queued", "running", "waiting")
    return await visit.page(
        "run",
        timeline=timeline,
        run=found,
        cost=await cost_if_quick(found),
        entries=entries,
        cards=[card for card in cards if card.question or card.id in kept],
        scale=TimeScale(entries),
        earlier=max(start - ENTRIES, 0) if start else None,
        later=start + ENTRIES if start + ENTRIES < len(timeline.entries) else None,
        is_open=is_under_way or bool(waiting),
        may_cancel=may_steer and (is_under_way or bool(waiting)),
        may_resume=may_steer and timeline.can_resume and found.agent in visit.desk.agents,
    )


async def conversation(visit: Visit) -> Response:
    """Show a conversation, named by one of its runs: its own name may be many users'."""
    store, row = visit.desk.store, await visit.desk.readable_run(visit.viewer, visit.text("run"))
    before = visit.number("before", 1, 2**53)
    look = partial(
        roots_before,
        conversation=row.conversation,
        before=int(before or 2**53),
        limit=RUNS_OF_A_CONVERSATION + 1,
    )
    found = await store.database.read(look)
    shown = found[:RUNS_OF_A_CONVERSATION]
    return await visit.page(
        "conversation",
        row=row,
        timelines=[await load_timeline(store, root) for root, _ in reversed(shown)],
        earlier=shown[-1][1] if len(found) > len(shown) else None,
        is_latest=before is None,
    )


async def metrics(visit: Visit) -> Response:
    period = visit.text("period") or "week"
    if period not in PERIODS:
        raise HTTPException(400, f"The period is one of {', '.join(PERIODS)}.")
    badge = await visit.count_inbox()  # first, as a count of figures would slow it
    stats = await visit.desk.figures.get(visit.viewer, PERIODS[period])
    drawn = charts.charts_of(stats) if stats else []
    return await visit.page(
        "metrics", badge=badge, stats=stats, charts=drawn, period=period, periods=PERIODS
    )


async def missing(visit: Visit) -> Response:
    raise HTTPException(404, "There is no such page.")
