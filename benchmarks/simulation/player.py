"""Plays the steps of a history. Each kind of step is a method of `Player`."""

from collections.abc import Awaitable, Callable
from datetime import timedelta
from functools import partial

from benchmarks.simulation.backlog import Job
from benchmarks.simulation.errands import WAITING, tools_of
from benchmarks.simulation.history import Step
from benchmarks.simulation.interfaces.agents import InPlace, Workers
from benchmarks.simulation.interfaces.base import Interface
from benchmarks.simulation.ledger import Note
from benchmarks.simulation.machines import CONSOLE, PATIENCE, Machines
from benchmarks.simulation.process import current_process
from benchmarks.simulation.user import Message
from benchmarks.simulation.world import World
from toolbound import AsyncRecords

LONGEST_REAL_WAIT = 30  # any longer, and the clock jumps


class Player:
    def __init__(self, world: World, interface: Interface) -> None:
        self.world, self.interface = world, interface
        self.machines = Machines(world, interface)
        if isinstance(interface, Workers):
            self.machines.process(0)
            self.machines.process(1)

    def play(self, step: Step) -> None:
        self.world.record(Note(f"STEP {step}"))
        getattr(self, step.kind)(step)
        if step.next_after >= 0:
            self.machines.run(step.next_after)
        elif step.kind not in ("fault", "wait", "hurry", "receiver"):
            self.machines.finish_requests()

    # What the user and the queue do

    def ask(self, step: Step) -> None:
        """The user asks for an errand, which may be one that they have asked for before."""
        lacks_a_model = step.what == "browse" and not self.interface.has_model
        cannot_wait = not self.interface.can_wait and tools_of([step.what]) & (WAITING | {"grant"})
        errand = "pay" if lacks_a_model or cannot_wait else step.what
        self.say(step, partial(self.world.user.ask, errand))

    def again(self, step: Step) -> None:
        self.say(step, self.world.user.try_again)

    def chat(self, step: Step) -> None:
        self.say(step, self.world.user.small_talk)

    def withdraw(self, step: Step) -> None:
        """The user changes their mind about the calls that go on in the background."""
        if under_way := self.interface.model.under_way.get(step.chat):
            self.say(step, partial(self.world.user.take_back, dict(under_way)))

    def redeliver(self, step: Step) -> None:
        """The queue delivers the n-th latest message again."""
        for message in self.world.user.messages[-step.n :][:1]:
            self._wait_for_its_turn(message.chat)
            if self.interface.can_redeliver(message):
                self.world.faults.land("redelivery")
                self._serve(step, message, partial(self.interface.redeliver, message))

    # What the service does with its jobs

    def work(self, step: Step) -> None:
        """The queued jobs end, with "error" as failures. No callback goes out yet."""
        for job in self.world.backlog.jobs:
            self.world.backlog.end(job, fails=step.what == "error")

    def complete(self, step: Step) -> None:
        """The jobs end, and the callbacks go out. With "twice", all go to two processes at once."""
        self.work(step)
        backlog, is_twice = self.world.backlog, step.what == "twice"
        for job in backlog.jobs[-3:] if is_twice else backlog.unreported():
            for place in (step.on, (step.on + 1) % 3)[: 1 + is_twice]:
                self.with_records(place, partial(backlog.call_back, job))

    def hurry(self, step: Step) -> None:
        """The next job ends at once, and its callback overtakes the answer to its request."""

        def end_at_once(job: Job) -> None:
            self.world.backlog.end(job, fails=step.what == "error")
            self.with_records(step.on, partial(self.world.backlog.call_back, job))

        self.world.backlog.hurry = end_at_once

    # What staff and the application do

    def answer(self, step: Step) -> None:
        """Staff go through the questions: plainly, or with deny, remember or one of the edits."""
        self.with_records(
            step.on, lambda store: self.world.staff.answer_questions(store, step.what)
        )

    def resolve(self, step: Step) -> None:
        self.with_records(
            step.on, lambda store: self.world.staff.resolve_unknowns(store, step.what)
        )

    def look(self, step: Step) -> None:
        self.with_records(step.on, self.world.staff.look_around)

    def resume(self, step: Step) -> None:
        """The application goes on with all that it has not finished."""
        # toolbound's own runs can be resumed from anywhere. The application's loops cannot.
        busy = [] if self.interface.has_runs else [r.about for r in self.machines.under_way()]
        for message in self.interface.unfinished():
            if message not in busy:
                resume = partial(self.interface.resume, message, step.what)
                self.machines.start(step.on % 2, resume, message)

    def worker(self, step: Step) -> None:
        """A worker runs for a while beside an application that otherwise has none."""
        if isinstance(self.interface, InPlace) and not isinstance(self.interface, Workers):
            self.machines.start(step.on % 2, self.interface.work_for_a_while)

    def prune(self, step: Step) -> None:
        """Forty days pass, and whatever is older than thirty is pruned."""
        self.wait(Step("wait", n=40 * 86400))
        for chat in ("main", "tab", "staging"):
            self._before_message(step, chat)
        self.interface.forget_old_messages()
        self.with_records(step.on, lambda store: store.prune(timedelta(days=30)))
        self.machines.last_loss = self.world.last_prune = len(self.world.ledger)

    # What happens to them

    def fault(self, step: Step) -> None:
        self.world.faults.arm(step.what, step.n)

    def receiver(self, step: Step) -> None:
        """The receiver of notifications is in trouble for n seconds."""
        self.world.receiver.be(step.what, step.n)

    def wait(self, step: Step) -> None:
        if step.n <= LONGEST_REAL_WAIT:
            self.machines.run(step.n)
            return
        # A request that took days to reach the service would be beyond any timeout and grace.
        self.come_to_rest()
        self.world.scheduler.now += step.n
        if self.world.user.messages:
            self.world.faults.land("clock-jump")

    def restart(self, step: Step) -> None:
        if self.machines.kill(step.on):
            self.world.faults.land("restart")

    def deploy(self, step: Step) -> None:
        """Both processes start again, with a release that spells a key in another way."""
        self.world.release += 1
        for place in (0, 1):
            self.restart(Step("restart", on=place))

    def fee(self, step: Step) -> None:
        """A value that is bound into every write changes."""
        self.world.fee += 5000
        if self.interface.unfinished():
            self.world.faults.land("bound-value-changed")

    def account(self, step: Step) -> None:
        """The deps change: those of later requests, or else those that processes start with."""
        self.world.account += "+"
        if self.interface.unfinished():
            self.world.faults.land("deps-changed")
        if not self.world.requests_bring_deps:
            for place in (0, 1):
                self.restart(Step("restart", on=place))

    # What the steps share

    def say(self, step: Step, compose: Callable[[str, str], Message]) -> None:
        chat = "tab" if step.chat == "staging" and not self.interface.has_staging else step.chat
        habit = step.habit if self.interface.has_model or step.habit != "sloppy" else ""
        self._wait_for_its_turn(chat)
        if self._before_message(step, chat):
            message = compose(chat, habit)
            self._serve(step, message, partial(self.interface.deliver, message))

    def with_records(self, place: int, work: Callable[[AsyncRecords], Awaitable[object]]) -> None:
        def records() -> AsyncRecords:
            return current_process().app if place == CONSOLE else self.interface.records

        self.machines.start(place, lambda: work(records()))

    def come_to_rest(self) -> None:
        machines, service = self.machines, self.world.service
        machines.run(PATIENCE, until=lambda: not machines.under_way() and not service.under_way())

    def _serve(self, step: Step, message: Message, work: Callable[[], Awaitable[None]]) -> None:
        if any(request.about for request in self.machines.under_way()):
            self.world.faults.land("overlap")
        self.machines.start(step.on % 2, work, message)

    def _wait_for_its_turn(self, chat: str) -> None:
        def is_free() -> bool:
            return all(getattr(r.about, "chat", "") != chat for r in self.machines.under_way())

        if not self.interface.overlaps_in_a_chat:
            self.machines.run(PATIENCE, until=is_free)

    def _before_message(self, step: Step, chat: str) -> bool:
        """Let the application show the user where things stand. False if it could not."""
        shown: list[None] = []

        async def show() -> None:
            shown.append(await self.interface.before_message(chat))

        self.machines.start(step.on % 2, show)
        request = self.machines.under_way()[-1]
        self.machines.run(PATIENCE, until=lambda: not request.is_under_way)
        return bool(shown)
