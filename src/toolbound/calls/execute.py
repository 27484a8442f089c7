"""Running a tool's own code, so that nothing it does can take the run down with it."""

import asyncio
import inspect
import time
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import Future
from contextlib import suppress
from typing import Any

from msgspec import Struct

from toolbound.calls.hooks import run_hook
from toolbound.calls.logs import log_failure
from toolbound.calls.results import (
    Refused,
    failure,
    refusal,
    success,
    trust_in_error,
    trust_in_value,
)
from toolbound.calls.session import RunSession
from toolbound.calls.validated import ValidatedCall
from toolbound.core.background import in_thread, start_thread
from toolbound.core.backoff import backoff
from toolbound.core.errors import CallError, Code, Deferred, OutcomeUnknown, ToolError
from toolbound.core.exit import WriteTask
from toolbound.core.fact_parts import Applied, Outcome
from toolbound.tools.encoding import is_large
from toolbound.tools.iterators import ResultTooLarge, listed
from toolbound.tools.slots import Slot

LONGEST_RETRY_WAIT = 30.0
WIND_UP_SECONDS = 0.25

_UNUSABLE = CallError(
    Code.TOOL_FAILED,
    "The tool ran, but its output was unusable. Do not call it again for the same purpose.",
)

# An event loop holds its tasks weakly, and a body that nobody awaits must still reach its end.
_left_running: set[object] = set()


class Returned(Struct, frozen=True):
    """How an attempt ended: with a value, or with what it raised."""

    value: Any = None
    error: BaseException | None = None


class Attempt:
    """One run of a tool's body: a task or a thread, with a copy of the caller's context."""

    def __init__(self, call: ValidatedCall) -> None:
        tool, self._loop = call.tool, asyncio.get_running_loop()
        now = time.time()
        self.timeout = tool.options.timeout
        # Cutting a write short would only leave its outcome unknown.
        if tool.effect == "read" and call.state.run.limits.seconds is not None:
            self.timeout = max(0.0, min(self.timeout, call.state.run.seconds_left(now)))
        call.context.deadline = now + self.timeout
        self._context, self._deadline = call.context, call.context.deadline
        function = tool.body(call.arguments, call.context)
        self._waiter: asyncio.Future[None] | None = None
        self._future: asyncio.Task[Returned] | Future[Returned]
        if not tool.is_async:
            self._future = start_thread(lambda: self._blocking(function))
            self._future.add_done_callback(self._wake_from_thread)
        elif tool.effect == "read":
            self._future = self._loop.create_task(self._awaited(function))
        else:
            self._future = WriteTask(self._awaited(function), loop=self._loop)

    async def _awaited(self, function: Callable[[], Awaitable[Any]]) -> Returned:
        try:
            return Returned(await function())
        except BaseException as error:
            return Returned(error=error)
        finally:
            self._wake()

    def _blocking(self, function: Callable[[], Any]) -> Returned:
        try:
            value = function()
            if inspect.isawaitable(value):  # an async function behind a plain decorator
                return asyncio.run_coroutine_threadsafe(
                    self._awaited(lambda: value), self._loop
                ).result()
            # A lazy result does its work as it is read, and that belongs under the timeout.
            return Returned(_listed(value))
        except BaseException as error:
            return Returned(error=error)

    def _wake(self) -> None:
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)

    def _wake_from_thread(self, _: object) -> None:
        with suppress(RuntimeError):  # the loop has closed
            self._loop.call_soon_threadsafe(self._wake)

    @property
    def returned(self) -> Returned | None:
        """Return how it ended, or None while it runs."""
        if not self._future.done():
            return None
        if self._future.cancelled():
            return Returned(error=asyncio.CancelledError())
        return self._future.result()

    async def wait(self) -> Returned | None:
        """Wait for its end, and return None if its timeout comes first."""
        deadline = self._loop.time() + self.timeout
        if isinstance(self._future, asyncio.Task):
            await asyncio.sleep(0)  # a body that has its answer at hand then needs no timer
        # A body puts its deadline off while its user answers a question.
        while not self._future.done() and self._loop.time() < (
            until := deadline + self._context.deadline - self._deadline
        ):
            self._waiter = self._loop.create_future()
            timer = self._loop.call_at(min(until, self._loop.time() + self.timeout), self._wake)
            try:
                await self._waiter
            finally:
                timer.cancel()
        if self._waiter is None and isinstance(self._future, Future) and self._context.on_progress:
            await asyncio.sleep(0)  # a thread that ended at once has its reports still in the queue
        return self.returned

    async def interrupt(self) -> Returned | None:
        """Cancel a task, and let it wind up for a moment. A thread cannot be stopped."""
        if isinstance(self._future, asyncio.Task) and self._future.cancel():
            await asyncio.wait([self._future], timeout=WIND_UP_SECONDS)
        return self.returned

    def when_ended(self, callback: Callable[[], object]) -> None:
        if self._future.done():
            callback()
        else:
            _left_running.add(self._future)
            self._future.add_done_callback(_left_running.discard)
            self._future.add_done_callback(lambda _: callback())


def _listed(value: Any) -> Any:
    try:
        return listed(value) if isinstance(value, Iterator) else value
    except ResultTooLarge:
        return object()  # the tool did run, so this must fail as a result that cannot be encoded


async def outcome_of_value(
    value: Any, call: ValidatedCall, session: RunSession, applied: Applied | None = None
) -> Outcome:
    tool, call_id = call.tool, call.state.id
    try:
        if "result" in tool.hooks:
            value = await run_hook("result", call, session, value)
        trust = trust_in_value(tool, value)
        if trust == "trusted" and not tool.options.trusted and call.arguments.given:
            trust = "neutral"  # a sum is free of planted text, but it is the model's own number
        given = (value, trust, tool.options.max_result, session.tools.reader, call_id, applied)
        return await in_thread(lambda: success(*given)) if is_large(value) else success(*given)
    except Refused as refused:
        if isinstance(refused.__cause__, ToolError) and not applied:
            return outcome_of_error(refused.__cause__, call)
    except Exception as error:
        what = f"Encoding the result of {tool.name}"
        await log_failure(what, call_id, call.checked, error, session)
    return failure(_UNUSABLE, applied=applied)


def outcome_of_error(
    error: ToolError, call: ValidatedCall, applied: Applied | None = None
) -> Outcome:
    trust = trust_in_error(call.tool, error, call.arguments.given)
    return failure(error, call.tool.options.max_result, applied, trust)


async def pause_before_retry(call: ValidatedCall, attempts: int, after_ms: int | None) -> bool:
    """Back off, and return True, if there is an attempt left and the wait is worth it."""
    pause = backoff(attempts, 0.1, 5.0) if after_ms is None else after_ms / 1000
    room = min(LONGEST_RETRY_WAIT, call.state.run.seconds_left(time.time()))
    if attempts > call.tool.options.retries or pause > room:
        return False
    await asyncio.sleep(pause)
    return True


async def run_read(
    call: ValidatedCall, session: RunSession, slot: Slot
) -> tuple[Outcome | Deferred, int]:
    """Run a read, again after a retryable error. Return its outcome and how often it was tried."""
    attempts = 0
    while True:
        attempt, attempts, returned = Attempt(call), attempts + 1, None
        try:
            returned = await attempt.wait()
        finally:
            if returned is None and not await attempt.interrupt():
                attempt.when_ended(slot.hand_over())
        if returned is None:
            message = (
                f"No answer within {attempt.timeout:.3g} seconds. The work may still be running."
            )
            return refusal(Code.TIMEOUT, message, retryable=True), attempts
        if (error := returned.error) is None:
            return await outcome_of_value(returned.value, call, session), attempts
        if isinstance(error, Deferred):
            error.handed_on(session.store)
            return error, attempts
        if isinstance(error, OutcomeUnknown):  # a read has no effect to be in doubt about
            error = ToolError(Code.TOOL_FAILED, str(error))
        if not isinstance(error, ToolError):
            await log_failure(call.tool.name, call.state.id, call.checked, error, session)
            return refusal(Code.TOOL_FAILED, "The tool failed unexpectedly."), attempts
        if not (error.retryable and await pause_before_retry(call, attempts, error.retry_after_ms)):
            return outcome_of_error(error, call), attempts
        call.tool.renew(call.arguments)
