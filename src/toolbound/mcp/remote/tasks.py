"""Following a server's task to its end. One that outlasts its call's timeout is deferred."""

import asyncio
import logging
import time
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from toolbound.calls.completion import find_completable
from toolbound.calls.decisions import find_call
from toolbound.calls.deferral import give_up
from toolbound.core.background import start_task
from toolbound.core.errors import (
    DamagedRecord,
    Deferred,
    NotFound,
    OutcomeUnknown,
    ToolboundError,
    ToolError,
)
from toolbound.core.messages import JsonObject
from toolbound.records import AsyncRecords

if TYPE_CHECKING:
    from toolbound.mcp.remote.tool import RemoteCall

LAST_SECOND = 1.0  # of a call's time, kept for handing it on
MAX_FAILED_POLLS = 5
MAX_ORPHANS = 1_000  # deferred calls that are looked at, the oldest first
LONGEST_WAIT = 7 * 24 * 3600

log = logging.getLogger("toolbound.mcp")
_under_way: set[object] = set()


def _keep(work: Any) -> None:
    """Hold on to a task until it ends, since its loop holds it only weakly."""
    _under_way.add(work)
    work.add_done_callback(_under_way.discard)


def task_in(result: JsonObject) -> JsonObject | None:
    """Return the task that a result announces, in either revision's shape."""
    task = result if result.get("resultType") == "task" else result.get("task")
    return task if isinstance(task, dict) and isinstance(task.get("taskId"), str) else None


async def result_of(task: JsonObject, call: "RemoteCall") -> JsonObject:
    """Return a task's result if it comes in time, and else raise `Deferred`."""
    _keep(following := asyncio.create_task(_follow(task, call)))
    if call.relay:
        call.relay.following = following
    margin = min(LAST_SECOND, (call.ctx.deadline - time.time()) / 2)
    try:
        while not (following.done() or (call.relay and call.relay.takes_tasks)):
            if (left := call.ctx.deadline - margin - time.time()) <= 0:
                break
            await asyncio.wait([following], timeout=min(left, LAST_SECOND))
    except asyncio.CancelledError:
        following.cancel()
        raise
    if following.done():
        return following.result()
    raise _DeferredTask(task, following, call)


async def _follow(task: JsonObject, call: "RemoteCall") -> JsonObject:
    named, is_modern = {"taskId": task["taskId"]}, task.get("resultType") == "task"
    answered, failures, pause = set[str](), 0, 0.0
    try:
        while True:
            await asyncio.sleep(pause)
            pause = min(max(_seconds(task, "pollInterval") or 1.0, 0.05), 60.0)
            try:
                task = await call.request("tasks/get", named)
                if call.relay:
                    call.relay.task = task
                if task.get("status") != "working" and not is_modern:
                    # This also brings the task's questions, and answers only at its end.
                    return await call.request("tasks/result", named)
                asked = {
                    k: v for k, v in task.get("inputRequests", {}).items() if k not in answered
                }
                if asked:
                    given = await call.answers_to(asked)
                    answered.update(given)
                    await call.request("tasks/update", named | {"inputResponses": given})
                failures = 0
            except OutcomeUnknown:
                raise
            except Exception as error:
                if (failures := failures + 1) == MAX_FAILED_POLLS:
                    raise OutcomeUnknown(f"The server's task gave no result: {error}") from None
            match task:
                case {"status": "completed", "result": dict(result)}:
                    return result
                case {"status": "completed" | "failed" | "cancelled" as status}:
                    why = task.get("error") or task.get("statusMessage") or "it gave no reason"
                    raise OutcomeUnknown(f"The server's task has ended as {status}: {why}")
    except asyncio.CancelledError:
        with suppress(Exception):
            await asyncio.wait_for(call.request("tasks/cancel", named), LAST_SECOND)
        raise


async def give_up_orphans(records: AsyncRecords) -> None:
    """End the writes whose tasks a dead process was following, as unknown outcomes.

    They are not followed anew, because a restarted server may use the same ids for other tasks.
    """
    worker = records.store.worker
    for waiting in await records.deferred(limit=MAX_ORPHANS):
        with suppress(NotFound, DamagedRecord):
            journal, call = await find_call(records.store, waiting.id, None, None)
            claim = call.started
            if not (claim and claim.origin and claim.origin.target) or claim.worker == worker.id:
                continue
            if await worker.attempt_status(claim.worker, call.id, claim.timeout) == "over":
                await give_up(journal, call, "The process that followed its task has ended.")


def _seconds(task: JsonObject, name: str) -> float | None:
    milliseconds = task.get(f"{name}Ms", task.get(name))
    return milliseconds / 1000 if type(milliseconds) is int and milliseconds > 0 else None


class _DeferredTask(Deferred):
    def __init__(
        self, task: JsonObject, following: asyncio.Task[JsonObject], call: "RemoteCall"
    ) -> None:
        seconds = min(_seconds(task, "ttl") or LONGEST_WAIT, LONGEST_WAIT)
        super().__init__(f"the task {task['taskId']:.200} of {call.server.label}", seconds)
        self._following, self._call = following, call

    def handed_on(self, store: Any) -> None:
        _keep(start_task(self._complete(store)))

    async def _complete(self, store: Any) -> None:
        records, call_id = AsyncRecords(), self._call.ctx.call_id
        records.store = store
        try:
            try:
                result = await asyncio.wait_for(self._following, self.timeout)
                await records.complete(call_id, self._call.value_of(result))
            except ToolError as error:
                await records.complete(call_id, error=error)
            except OutcomeUnknown as unknown:
                journal, state = await find_completable(store, call_id, None, None)
                async with asyncio.timeout(self.timeout):
                    while not (state.deferral or state.finished):  # it is being recorded
                        await asyncio.sleep(0.01)
                await give_up(journal, state, str(unknown))
        except (ToolboundError, TimeoutError) as error:
            log.warning("Call %s did not get the result of %s: %s", call_id, self.note, error)
