"""A run at the terminal: shown as it happens, with its questions put to the person there."""

import sys
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, Self

from toolbound.agent import AsyncAgent
from toolbound.blocking import wait_for
from toolbound.calls.session import OnEvent
from toolbound.cli import advice
from toolbound.cli.asking import ask, asks_user, take_answer
from toolbound.cli.describe import GLIMPSE, call_line, outcome_of, say_question, state_of
from toolbound.cli.pending import approval_command, completion_command
from toolbound.cli.terminal import has_colour, is_interactive, one_line, say
from toolbound.core import events
from toolbound.core.principal import Principal
from toolbound.core.views import Pending, Run
from toolbound.display.waiting import second_person_scopes

STILL_WAITING = 3
PROGRESS_EVERY_SECONDS = 0.5


def exit_status(run: Run[Any]) -> int:
    return {"done": 0, "waiting": STILL_WAITING}.get(run.status, 1)


class LiveView:
    """Prints events as plain lines, so that a log of them reads as the screen did."""

    def __init__(self) -> None:
        self.has_spoken = False
        self._running: set[str] = set()
        self._in_text = False
        self._has_placeholder = False
        self._progress_at = 0.0

    def __call__(self, event: events.Event) -> None:
        self._drop_placeholder()
        if isinstance(event, events.TextDelta):
            say(event.text, end="")
            self.has_spoken, self._in_text = True, not event.text.endswith("\n")
            return
        self.end_line()
        match event:
            case events.TextDiscarded():
                say(("  (that reply broke off; asking again)", "faint"))
            case events.CallStarted():
                self._running.add(event.id)
                say(("  → ", "faint"), (call_line(event.tool, event.arguments), "accent"))
            case events.CallProgress():
                self._say_progress(event)
            case events.CallDeferred():
                self._say_deferral(event.deferred)
            case events.CallFinished():
                self._say_result(event)
        if isinstance(event, events.RunStarted | events.CallFinished) and not self._running:
            self._show_placeholder()

    def end_line(self) -> None:
        self._drop_placeholder()
        if self._in_text:
            self._in_text = False
            say()

    def _say_progress(self, event: events.CallProgress) -> None:
        if time.monotonic() - self._progress_at >= PROGRESS_EVERY_SECONDS:
            self._progress_at = time.monotonic()
            share = f" ({event.done / event.total:.0%})" if event.done and event.total else ""
            say((f"    {one_line(f'{event.tool}: {event.message}', GLIMPSE)}{share}", "faint"))

    def _say_deferral(self, call: Pending) -> None:
        what = call.tool if call.id in self._running else call_line(call.tool, call.arguments)
        self._running.discard(call.id)
        note = call.note and f"  {one_line(call.note, GLIMPSE)}"
        state = ("waits for its result", "accent")
        say(("  … ", "faint"), f"{one_line(what)} ", state, (note, "faint"))

    def _say_result(self, event: events.CallFinished) -> None:
        call = event.call
        what = (
            one_line(call.tool)
            if call.id in self._running
            else call_line(call.tool, call.arguments)
        )
        self._running.discard(call.id)
        glimpse = one_line(outcome_of(call), GLIMPSE)
        say(("  ← ", "faint"), f"{what} ", state_of(call), (glimpse and f"  {glimpse}", "faint"))

    def _show_placeholder(self) -> None:
        if has_colour(sys.stdout):
            # The cursor goes back, so that a progress bar or a log line writes over it.
            say(("  …", "faint"), end="")
            print("\r", end="", flush=True)
            self._has_placeholder = True

    def _drop_placeholder(self) -> None:
        if self._has_placeholder:
            self._has_placeholder = False
            print("\r\x1b[K", end="", flush=True)


@dataclass
class Session:
    agent: AsyncAgent[Any]
    resume_words: list[str]  # the command that goes on with a run, up to the run's id
    model: str | None = None
    approver: str | None = None  # who is at the terminal, when a second person is needed

    @classmethod
    def of_target(
        cls, agent: AsyncAgent[Any], target: str, model: str | None, approver: str | None = None
    ) -> Self:
        return cls(agent, ["resume", target], model, approver)

    def send(
        self, prompt: str, user: Principal | None, conversation: str | None, dry_run: bool = False
    ) -> Run[Any]:
        return self._see_through(
            lambda view: self.agent.run(
                prompt, user=user, conversation=conversation, dry_run=dry_run, on_event=view
            )
        )

    def resume(self, run_id: str) -> Run[Any]:
        return self._see_through(self._resumption(run_id))

    def _resumption(self, run_id: str) -> Callable[[OnEvent], Awaitable[Run[Any]]]:
        return lambda view: self.agent.resume(run_id, on_event=view)

    def _see_through(self, work: Callable[[OnEvent], Awaitable[Run[Any]]]) -> Run[Any]:
        run = _watch(work)
        while self._ask_about(asked := self._still_open(run)):
            run = _watch(self._resumption(asked.id))
        if asked.status == "waiting" or asked.pending or asked.deferred:
            self._say_how_to_finish(asked)
        if run.status not in ("done", "waiting"):
            verb = "is still" if run.status in ("queued", "running") else "ended as"
            reason = run.reason and f": {one_line(run.reason)}"
            say(f"toolbound: run {run.id} {verb} {run.status}{reason}", err=True)
        if any(call.status == "unknown" for call in run.calls):
            listing = advice.command("pending", store=self.agent.location)
            say((f"A write may or may not have taken effect. To settle it, see: {listing}", "warn"))
        return run

    def _still_open(self, run: Run[Any]) -> Run[Any]:
        """Return the run to ask about. A follow-up may leave background calls of the one before."""
        if (earlier := run.follows) and not (run.pending or run.deferred):
            return wait_for(lambda: self.agent.get(earlier))
        return run

    def _ask_about(self, run: Run[Any]) -> bool:
        """Put the questions in turn until one is answered, and tell whether one was."""
        for call in run.deferred:
            if asks_user(self.agent, call):
                say()
                say(("Question: ", "warn"), one_line(str(call.arguments.get("question", ""))))
                if is_interactive() and take_answer(self.agent, call):
                    return True
        for call in run.pending:
            say()
            say_question(call, "Approval needed")
            if is_interactive() and (self.approver or not second_person_scopes(call)):
                by = self.approver and Principal(
                    self.approver, call.approvers or "approve", call.user.tenant
                )
                if ask(self.agent, call, by or None):
                    return True
        return False

    def _say_how_to_finish(self, run: Run[Any]) -> None:
        store = self.agent.location
        who = "The run" if run.status == "waiting" else "A call in the background"
        if store == ":memory:":
            say(f"\n{who} waits, but its store is in memory: give --store to finish it later.")
            return
        if run.pending or not run.deferred:
            say(f"\n{who} waits for a person. To approve and go on:\n")
        else:
            say(f"\n{who} waits for a result. To give it and go on:\n")
        for call in run.pending:
            say("  ", (approval_command(call, store, self.approver), "accent"))
        for call in run.deferred:
            say("  ", (completion_command(call, store), "accent"))
        model = ["--model", self.model] if self.model else []
        say("  ", (advice.command(*self.resume_words, run.id, *model, store=store), "accent"))
        if run.pending:
            say(("\nTo refuse, put deny in place of approve.", "faint"))


def _watch(work: Callable[[OnEvent], Awaitable[Run[Any]]]) -> Run[Any]:
    view = LiveView()

    async def watched() -> Run[Any]:
        return await work(view)

    try:
        run = wait_for(watched)
    finally:
        view.end_line()
    if run.status == "done" and not view.has_spoken:  # it had ended already, or ended elsewhere
        say(run.text)
    return run
