"""What a person can do with a run."""

from starlette.background import BackgroundTask
from starlette.responses import Response

from toolbound.console.rendering import message_page
from toolbound.console.visit import Visit
from toolbound.core.errors import Conflict, NotAllowed
from toolbound.display.timeline import has_background_calls, load_timeline
from toolbound.store.store import RunRow


async def resume(visit: Visit) -> Response:
    row = await _own_run(visit)
    timeline = await load_timeline(visit.desk.store, row.root)
    if timeline.run.agent not in visit.desk.agents:
        raise Conflict("this console was not given the agent of that run")
    if needs := await visit.desk.store.needs_of(row.root):
        raise Conflict(f"the console leaves this run, because {needs}")
    if not timeline.can_resume:
        raise Conflict("there is nothing to resume: the run is at work, still waits, or is over")
    response = message_page(visit.request, "The run goes on.", run_id=row.root)
    response.background = BackgroundTask(visit.desk.resume, row.root)
    return response


async def cancel(visit: Visit) -> Response:
    row = await _own_run(visit)
    was_open = await has_background_calls(visit.desk.store, row.root)
    run = await visit.desk.records.cancel(row.root)
    if run.status != "cancelled" and not was_open:
        raise Conflict(f"the run had already ended as {run.status}")
    what = "The run is" if run.status == "cancelled" else "Its background calls are"
    return message_page(visit.request, f"{what} cancelled.", run_id=row.root)


async def _own_run(visit: Visit) -> RunRow:
    row = await visit.desk.readable_run(visit.viewer, (await visit.form()).get("run", ""))
    if not visit.viewer.may_steer(row.owner):
        raise NotAllowed("only the user who asked may resume or cancel a run")
    return row
