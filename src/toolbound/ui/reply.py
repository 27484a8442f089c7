"""What a request does to a chat, and what its client is then shown."""

import asyncio
import logging
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from starlette.exceptions import HTTPException

from toolbound import events
from toolbound.core.views import Run
from toolbound.ui.agui import AgUiEncoder
from toolbound.ui.answers import Answered, record_answers
from toolbound.ui.encoder import FAILED, Encoder
from toolbound.ui.posts import Post, ShownCall
from toolbound.ui.presenter import Presenter
from toolbound.ui.runner import Attempt, Runner
from toolbound.ui.streaming import Write, frames
from toolbound.ui.thread import UNFINISHED, Thread

# A run's last event and the end of its attempt come close together, in either order.
GRACE_SECONDS = 1.0

log = logging.getLogger("toolbound")


@dataclass(frozen=True, slots=True)
class Reply:
    """Which part of which run a client is to be shown."""

    run: Run[Any] | None  # as it stood before the request; None in a chat with no messages
    attempt: Attempt | None = None
    after: int = 0
    shown: list[ShownCall] = field(default_factory=list)
    resets: bool = False  # how much the client has is not known, so it is given everything anew
    overtaken: str | None = None  # an earlier run, whose waiting calls this one ends
    # Only the client that moves a run gets its browser writes unasked, or two tabs would run one.
    is_first_to_get: Callable[[str], bool] = lambda _: False


async def take_post(runner: Runner, thread: Thread, post: Post, can_reset: bool) -> Reply:
    """Record what is new in a POST, and set its run going."""
    asked = await thread.find(thread.run_id(post.message.id)) if post.message else None
    answered = await record_answers(thread, post)
    try:
        if post.message and post.ends_with_message:
            is_behind = any(not call.is_finished for call in post.calls)
            overtaken = await thread.latest() if is_behind and not asked else None
            run = await thread.submit(post.message, asked)
            if not asked:
                attempt = runner.advance([run.id, *answered.runs], thread.user)
                return Reply(run, attempt, 0, post.calls, False, overtaken, lambda _: True)
        if answered.refusal:
            raise answered.refusal
    except Exception:
        runner.advance([*answered.runs], thread.user)
        raise
    if answered.runs:
        return _after_answers(runner, thread, post, answered)

    # Nothing is new: the POST came twice, or from a tab that is behind, or to look for news.
    latest = await thread.latest()
    seen = await thread.find(post.run_id)
    found = seen or (asked if post.ends_with_message else await thread.find(latest))
    if found is None:
        if not can_reset:
            raise HTTPException(400, "The request has no message from the user.")
        return Reply(None, resets=True)
    is_retry = found.status == "failed" and found.id == latest and (post.message or seen)
    attempt = runner.attend(found.id, thread.user) if is_retry or _can_move(found) else None
    if can_reset and not post.ends_with_message:
        return Reply(found, attempt, resets=True)
    return Reply(found, attempt, (seen and post.position) or 0, post.calls)


def _after_answers(runner: Runner, thread: Thread, post: Post, answered: Answered) -> Reply:
    runs = answered.runs
    run = runs.get(post.run_id or "") or max(runs.values(), key=lambda each: each.at)
    attempt = runner.advance([run.id, *(runs.keys() - {run.id})], thread.user)
    after = post.position if post.position and post.run_id == run.id else run.position
    earlier = {call.id for call in run.deferred} - answered.run_again
    return Reply(run, attempt, after, post.calls, is_first_to_get=lambda call: call not in earlier)


def _can_move(run: Run[Any]) -> bool:
    return run.status in UNFINISHED


async def pick_up(runner: Runner, thread: Thread, replays_ended: bool) -> Reply | None:
    """Find the run that a client has lost the stream of, if there is one."""
    run = await thread.find(await thread.latest())
    if run and _can_move(run):
        return Reply(run, runner.attend(run.id, thread.user))
    return Reply(run) if run and replays_ended else None


async def play(thread: Thread, reply: Reply, encoder: Encoder, write: Write) -> None:
    """Write a response's events. Whatever happens, the last says that it finished or failed."""

    def flush() -> None:
        if new := encoder.take():
            write(frames(new))

    try:
        encoder.start()
        await _present(thread, reply, encoder, flush)
        flush()
    except _NotAdvanced:
        encoder.fail(FAILED)
    except Exception:
        log.exception("A chat's stream failed")
        encoder.fail(FAILED)
    write(frames(encoder.take()) + encoder.trailer)


class _NotAdvanced(Exception):
    """The attempt to advance the run has failed, and has logged why."""


async def _present(
    thread: Thread, reply: Reply, encoder: Encoder, flush: Callable[[], None]
) -> None:
    run, attempt, shown = reply.run, reply.attempt, reply.shown
    waiting = []
    if reply.resets:
        history = await thread.history(AgUiEncoder, leave_out=run.id if run else None)
        encoder.reset(history.messages)
        earlier = [each for each in history.runs if run and each.id != run.id]
        waiting = [call for each in earlier for call in (*each.pending, *each.deferred)]
        shown = [ShownCall(c.call_id, c.tool, c.arguments, c.parent) for c in waiting]
    if run is None:
        encoder.finish_empty()
        return
    presenter = Presenter(encoder, thread.user, shown, reply.is_first_to_get)
    encoder.start_answer(run.id, thread.message_id(run.id))
    for call in waiting:
        presenter.show_waiting(call)
    flush()

    def show(event: events.Event) -> None:
        presenter.show(event)
        flush()

    async def follow() -> events.RunFinished:
        next_run = run.id
        if attempt and not _can_move(run):
            # It is tried again, or its background call ends and a new run tells of that.
            await _either(attempt.task, attempt.started)
            next_run = attempt.started.result() if attempt.started.done() else run.id
        last = await thread.follow(run.id, show, reply.after)
        if next_run == run.id:
            return last
        presenter.show_state(last.run)
        return await thread.follow(next_run, show)

    last = await _unless_failed(asyncio.ensure_future(follow()), attempt)
    if reply.overtaken:
        presenter.show_state(await thread.get(reply.overtaken))
    presenter.finish(last.run, last.position)


async def _unless_failed(
    following: "asyncio.Future[events.RunFinished]", attempt: Attempt | None
) -> events.RunFinished:
    """Wait for a run to rest. Raise if what should advance it has failed."""
    try:
        if attempt:
            await _either(following, attempt.task)
            if following.done():
                await asyncio.wait([attempt.task], timeout=GRACE_SECONDS)
            elif attempt.task.cancelled() or not attempt.task.result():
                await asyncio.wait([following], timeout=GRACE_SECONDS)
                if not following.done():
                    raise _NotAdvanced
        return await following
    finally:
        following.cancel()


async def _either(*futures: "asyncio.Future[Any]") -> None:
    await asyncio.wait(futures, return_when=asyncio.FIRST_COMPLETED)
