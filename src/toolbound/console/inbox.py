"""The pages of cards: the inbox, and chosen calls."""

from starlette.exceptions import HTTPException
from starlette.responses import Response

from toolbound.console.visit import Visit
from toolbound.core.errors import NotFound
from toolbound.store.database import Sql
from toolbound.store.inbox import Group, Position, Wanted, count_groups, page_of

PAGE_SIZES = {"": 25, "list": 50}  # by view
MOST_TOGETHER = 100
KINDS = {"approval": "Approvals", "unknown_outcome": "Unknown outcomes", "deferred": "Deferred"}
FILTERS = ("q", "user", "tool", "from", "to", "from_zone", "to_zone")


async def inbox(visit: Visit) -> Response:
    given, reach, after = visit.given(*FILTERS, "kind", "view"), visit.viewer.reach, _after(visit)
    if given["view"] not in PAGE_SIZES or given["kind"] not in ("", *KINDS):
        raise HTTPException(400, f"The view is list or none, and a kind is {' or '.join(KINDS)}.")
    size, narrowed = PAGE_SIZES[given["view"]], Wanted(visit.filter(), None, given["q"])
    is_indexing = bool(given["q"]) and not await visit.desk.index_is_current()

    def look(sql: Sql) -> tuple[list[Group], list[Group], list[Position]]:
        everything = count_groups(sql, reach, Wanted())
        fitting = everything if narrowed == Wanted() else count_groups(sql, reach, narrowed)
        wanted = narrowed._replace(kind=given["kind"] or None)
        found = page_of(sql, reach, wanted, fitting, after, size + 1) if fitting else []
        return everything, fitting, found

    everything, fitting, found = await visit.desk.store.database.scan(look)
    ids = [*still_on_screen(visit), *(each.call for each in found[:size])]
    counts = {kind: sum(group.size for group in fitting if group.kind == kind) for kind in KINDS}
    return await visit.page(
        "inbox",
        groups=everything,
        cards=await visit.desk.cards(visit.viewer, ids, editable=not given["view"]),
        given=given,
        kinds=KINDS,
        counts={"": sum(counts.values()), **counts},
        tools=sorted({group.tool for group in everything}),
        following=",".join(map(str, found[size - 1])) if len(found) > size else "",
        is_first=not visit.text("after"),
        is_narrowed=narrowed != Wanted(),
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
