"""A worker process. It takes jobs that others may have too, and plays the people in them."""

import asyncio
import logging
import os
import random
import tempfile
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import msgspec

from benchmarks.faults.jobs import Job
from benchmarks.faults.payments import ask
from benchmarks.faults.receiver import SECRET
from benchmarks.faults.shop import NEVER_MIND, Phase, Shop, payment_call, program_calls, prompt_of
from toolbound import (
    Agent,
    AlreadyDecided,
    Conflict,
    Pending,
    Principal,
    Run,
    Toolbox,
    ToolError,
    Webhook,
)
from toolbound.notify import courier
from toolbound.store import worker as store_worker
from toolbound.store.journal import observers
from toolbound.testing import ScriptedModel, ToolCall, call

SENDERS = ("clerk", "manager", "programmer", "toolbox")


class Worker:
    def __init__(self, shop: Shop) -> None:
        self.shop, self.settings = shop, shop.settings
        store, tenant = shop.settings.store, shop.settings.tenant
        self.approver = Principal(f"lee-{os.getpid()}", {"finance", "approve"}, tenant)
        self.loop = asyncio.new_event_loop()
        self.is_busy = False
        tools = shop.tools()
        hook = (
            None
            if "no webhook" in shop.settings.sabotage
            else Webhook(shop.settings.webhook, SECRET)
        )
        options = {"store": store, "notify": hook}
        self.clerk = Agent(ScriptedModel(shop.clerk), tools, name="clerk", **options)
        child = self.clerk.as_tool()
        self.manager = Agent(ScriptedModel(shop.manager), [child], name="manager", **options)
        model = ScriptedModel(shop.programmer)
        self.programmer = Agent(model, tools, name="programmer", programs=True, **options)
        self.toolbox = Toolbox([*tools, child], name="toolbox", programs=True, **options)
        observers.append(self._appended)

    def _appended(self, *_: object) -> None:
        self.shop.phases[Phase.ADVANCING] = self.is_busy

    def work(self) -> None:
        # A store that was never reached is refused at once, so no job is taken before that.
        self.clerk.runs(limit=1)
        while True:
            text = ask(self.settings.port, "next", pid=os.getpid())
            self._pass_on_callbacks()
            if text is None:
                self.loop.run_until_complete(self._idle())
                continue
            job = msgspec.json.decode(text, type=Job)
            try:
                (self._drive_toolbox if "toolbox" in job.route else self._drive_agent)(job)
                if random.random() < 0.2:
                    self._confirm_payments()
            except Exception:
                self.shop.note("error", job=job.id, text=traceback.format_exc())
            ask(self.settings.port, "done", job=job.id)

    async def _idle(self) -> None:
        """Go on delivering notifications, as a process does that is in use."""
        for sender in (self.clerk, self.manager, self.programmer, self.toolbox):
            sender.aio.attend()
        await asyncio.sleep(0.05)

    def _options(self, job: Job) -> dict[str, Any]:
        return {
            "user": Principal(job.customer, tenant=self.settings.tenant),
            "conversation": job.id,
        }

    def _invoke(self, job: Job, target: Any, method: str, *args: Any, **options: Any) -> Any:
        self.is_busy = True
        try:
            if job.style == "sync":
                return getattr(target, method)(*args, **options)
            return self.loop.run_until_complete(getattr(target.aio, method)(*args, **options))
        finally:
            self.is_busy = False
            self.shop.phases[Phase.ADVANCING] = 0

    def _drive_agent(self, job: Job) -> None:
        agent = {"agent": self.clerk, "child": self.manager, "program": self.programmer}[job.route]
        options = self._options(job)
        run_id = f"{self.settings.tenant}-{job.id}"

        def interrupts() -> bool:
            return bool(job.interruption and random.random() < 0.4 and agent.runs(**options))

        method, arguments = "run", {"prompt": prompt_of(job), **options}
        while not interrupts():
            run = self._invoke(job, agent, method, run_id=run_id, **arguments)
            if run.status != "waiting" or "no resume" in self.settings.sabotage:
                break
            self._serve_what_waits(job, run)
            method, arguments = "resume", {}
        if job.interruption == "cancel":
            self._invoke(job, agent, "cancel", run_id)
        if job.interruption:
            self._invoke(job, agent, "run", NEVER_MIND, run_id=f"{run_id}-more", **options)
        if "no resume" not in self.settings.sabotage:
            self._finish_background_calls(job, agent, run_id)

    def _finish_background_calls(self, job: Job, agent: Agent, run_id: str) -> None:
        has_more = any("background" in order.tool for order in job.orders)
        while has_more:
            self._serve_what_waits(job, run := agent.get(run_id))
            calls = [inner for c in run.calls for inner in (c, *(c.child.calls if c.child else ()))]
            has_more = any(each.status not in ("finished", "unknown", "settled") for each in calls)
            self._invoke(job, agent, "resume", run_id)

    def _serve_what_waits(self, job: Job, run: Run[Any]) -> None:
        for pending in run.pending:
            self._decide(job, pending)
        if run.deferred and not self._pass_on_callbacks():
            time.sleep(0.03)

    def _pass_on_callbacks(self) -> bool:
        """Complete the calls of which the service has word, and say whether there were any."""
        number = None
        while callback := ask(self.settings.port, "callback"):
            number = callback["number"]
            try:
                reply = "taken" if self._complete(**callback) else "not needed"
            except Conflict:
                reply = "try later"
            except Exception:
                reply = "failed"
                self.shop.note("error", job=callback["call"], text=traceback.format_exc())
            ask(self.settings.port, "reply", number=number, reply=reply)
        return number is not None

    def _complete(self, call: str, is_success: bool, number: int) -> bool:
        if "dropped callback" in self.settings.sabotage and random.random() < 0.3:
            return False
        error = ToolError("DECLINED", "Nothing was paid.", trusted=True)
        outcome = {"result": number} if is_success else {"error": error}
        return self._as_person(lambda: self.clerk.complete(call, **outcome))

    def _drive_toolbox(self, job: Job) -> None:
        """Whoever takes the job makes all of its calls, from the first."""
        calls = [call("read_page")] * job.reads_the_web + list(map(payment_call, job.orders))
        if job.route == "child of a toolbox":
            calls = [call("clerk", prompt=prompt_of(job))]
        elif job.route == "program in a toolbox":
            calls = [call("read_page")] * job.reads_the_web + program_calls(job)
        for position, each in enumerate(calls):
            self._call(job, each, None if job.route == "toolbox" else f"{job.id}-{position}")

    def _call(self, job: Job, each: ToolCall, request_id: str | None) -> None:
        options = self._options(job) | {"request_id": request_id}
        while True:
            result = self._invoke(job, self.toolbox, "call", each.name, each.arguments, **options)
            if result.pending:
                self._decide(job, result.pending)
            elif not (result.deferred and request_id):
                return
            elif not self._pass_on_callbacks():
                time.sleep(0.03)

    def _decide(self, job: Job, pending: Pending) -> None:
        """Toss a coin, so that racing approvers disagree. Never say yes to what may be a repeat."""
        order = pending.arguments["order"]
        is_repeat = "repeat" in pending.questions or (
            "unknown" in pending.questions and job.may_repeat(order)
        )
        approves = not is_repeat and random.random() < 0.8
        attempt = {
            "question": pending.id,
            "order": order,
            "approves": approves,
            "by": self.approver.id,
        }
        self.shop.note("intent", **attempt)
        time.sleep(random.uniform(0, 0.01))
        decide = self.clerk.approve if approves else self.clerk.deny
        has_won = self._as_person(lambda: decide(pending.id, by=self.approver))
        self.shop.note("won" if has_won else "lost", **attempt)

    def _confirm_payments(self) -> None:
        """Resolve what the service has. That it has not is known only once no worker is left."""
        for unknown in self.clerk.unresolved(tenant=self.settings.tenant)[-3:]:
            if ask(self.settings.port, "find", reference=unknown.idempotency_key):
                with suppress(Conflict):
                    self._as_person(lambda u=unknown: self.clerk.resolve(u.id, happened=True))

    def _as_person(self, decide: Callable[[], None]) -> bool:
        with suppress(AlreadyDecided), self.shop.phase(Phase.DECIDING):
            decide()
            return True
        return False


def move_to(machine: str) -> None:
    """Use this temporary folder. Workers see only the lock files of those that share theirs."""
    os.environ["TMPDIR"] = tempfile.tempdir = machine


def main(shop: Shop, machine: str, seed: int) -> None:
    move_to(machine)
    os.environ["TOOLBOUND_LEASE_SECONDS"] = str(shop.settings.lease_seconds)
    store_worker.GRACE_SECONDS = shop.settings.grace_seconds
    lease = shop.settings.lease_seconds
    courier.TIMEOUT_SECONDS, courier.CLAIM_SECONDS = 3 * lease, 4 * lease
    courier.FIRST_PAUSE, courier.LONGEST_PAUSE, courier.REST_SECONDS = lease / 10, lease, lease
    for name in ("toolbound", "psycopg"):
        logging.getLogger(name).setLevel(logging.CRITICAL)
    random.seed(seed)
    Worker(shop).work()
