"""The pages of cards: the inbox, and chosen calls."""

from collections import Counter
from functools import partial

from starlette.exceptions import HTTPException
from starlette.responses import Response

from toolbound.console.visit import Visit
from toolbound.core.errors import NotFound
from toolbound.store.inbox import Position, Wanted, list_inbox

PAGE_SIZES = {"": 25, "list": 50}  # by view
MOST_TOGETHER = 100
KINDS = {"approval": "Approvals", "unknown_outcome": "Unknown outcomes", "deferred": "Deferred"}
FILTERS = ("q", "user", "tool", "from", "to", "from_zone", "to_zone")


async def inbox(visit: Visit) -> Response:
    given, reach, after = visit.given(*FILTERS, "kind", "view"), visit.viewer.reach, _after(visit)
    if given["view"] not in PAGE_SIZES or given["kind"] not in ("", *KINDS):
        raise HTTPException(400, f"The view is list or none, and a kind is {' or '.join(KINDS)}.")
    size, wanted = PAGE_SIZES[given["view"]], Wanted(visit.filter(), given["q"])
    is_indexing = bool(given["q"]) and not await visit.desk.index_is_current()

    fitting = await visit.desk.store.database.scan(partial(list_inbox, reach=reach, wanted=wanted))
    found = [
        each.position
        for each in fitting
        if each.position > after and given["kind"] in ("", each.kind)
    ]
    ids = [*still_on_screen(visit), *(each.call for each in found[:size])]
    counts = Counter(each.kind for each in fitting)
    return await visit.page(
        "inbox",
        badge=len(fitting) if wanted == Wanted() else None,
        cards=await visit.desk.cards(visit.viewer, ids, editable=not given["view"]),
        given=given,
        kinds=KINDS,
        counts={"": len(fitting), **{kind: counts[kind] for kind in KINDS}},
        tools=sorted({each.tool for each in fitting}),
        following=",".join(map(str, found[size - 1])) if len(found) > size else "",
        is_first=not visit.text("after"),
        is_indexing=is_indexing,
    )


async def call(visit: Visit) -> Response:
    """Show one card, for a link in a notification."""
    return await visit.page("call", cards=[await visit.desk.card(visit.viewer, visit.text("id"))])


async def together(visit: Visit) -> Response:
    """Show chosen calls in full, above the buttons that decide them all."""
    ids = visit.request.query_params.getlist("id")
    if not 0 < len(ids) <= MOST_TOGETHER:
        raise HTTPException(400, f"Choose from 1 to {MOST_TOGETHER} calls to decide together.")
    if not (cards := await visit.desk.cards(visit.viewer, ids, editable=False)):
        raise NotFound("there are no such calls")
    if len({card.call.tool for card in cards}) > 1:
        raise HTTPException(400, "Only the calls of one tool can be decided together.")
    return await visit.page("together", cards=cards)


def still_on_screen(visit: Visit) -> list[str]:
    """List the cards that a refreshing page has, so that each can say what has become of it."""
    return visit.request.query_params.getlist("also")[:MOST_TOGETHER]


def _after(visit: Visit) -> Position:
    try:
        at, seq, call_id = (visit.text("after") or "0,0,").split(",")
        if call_id.isprintable() and 0 <= int(seq) < 2**62 and 0 <= float(at) < 1e12:
            return Position(float(at), int(seq), call_id)
    except ValueError:
        pass
    raise HTTPException(400, "'after' is no place in the inbox.")
