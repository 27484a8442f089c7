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
from benchmarks.faults.shop import Phase, Shop, payment_call, prompt_of
from toolbound import Agent, AlreadyDecided, Conflict, Pending, Principal, Toolbox
from toolbound.store import worker as store_worker
from toolbound.store.journal import observers
from toolbound.testing import ScriptedModel, ToolCall, call


def customer(tenant: str) -> Principal:
    return Principal("ana", tenant=tenant)


class Worker:
    def __init__(self, shop: Shop) -> None:
        self.shop, self.settings = shop, shop.settings
        store, tenant = shop.settings.store, shop.settings.tenant
        self.user = customer(tenant)
        self.approver = Principal(f"lee-{os.getpid()}", {"finance", "approve"}, tenant)
        self.loop = asyncio.new_event_loop()
        self.is_busy = False
        tools = shop.tools()
        self.clerk = Agent(ScriptedModel(shop.clerk), tools, name="clerk", store=store)
        child = self.clerk.as_tool()
        self.manager = Agent(ScriptedModel(shop.manager), [child], name="manager", store=store)
        self.toolbox = Toolbox([*tools, child], store=store)
        observers.append(self._appended)

    def _appended(self, *_: object) -> None:
        self.shop.phases[Phase.ADVANCING] = self.is_busy

    def work(self) -> None:
        while True:
            text = ask(self.settings.port, "next", pid=os.getpid())
            if text is None:
                self._idle(0.05)
                continue
            job = msgspec.json.decode(text, type=Job)
            try:
                (self._drive_toolbox if "toolbox" in job.route else self._drive_agent)(job)
                if random.random() < 0.2:
                    self._confirm_payments()
            except Exception:
                self.shop.note("error", job=job.id, text=traceback.format_exc())
            ask(self.settings.port, "done", job=job.id)

    def _idle(self, seconds: float) -> None:
        self.loop.run_until_complete(asyncio.sleep(seconds))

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
        agent = self.clerk if job.route == "agent" else self.manager
        options = {"user": self.user, "conversation": job.id}
        run_id = f"{self.settings.tenant}-{job.id}"

        def interrupts() -> bool:
            return bool(job.interruption and random.random() < 0.4 and agent.runs(**options))

        method, arguments = "run", {"prompt": prompt_of(job), **options}
        while not interrupts():
            run = self._invoke(job, agent, method, run_id=run_id, **arguments)
            if run.status != "waiting" or "no resume" in self.settings.sabotage:
                break
            for pending in run.pending:
                self._decide(job, pending)
            method, arguments = "resume", {}
        if job.interruption == "cancel":
            self._invoke(job, agent, "cancel", run_id)
        if job.interruption:
            self._invoke(job, agent, "run", "Never mind.", run_id=f"{run_id}-more", **options)

    def _drive_toolbox(self, job: Job) -> None:
        """Whoever takes the job makes all of its calls, from the first."""
        calls = [call("read_page")] * job.reads_the_web + list(map(payment_call, job.orders))
        if job.route == "child of a toolbox":
            calls = [call("clerk", prompt=prompt_of(job))]
        for position, each in enumerate(calls):
            self._call(job, each, None if job.route == "toolbox" else f"{job.id}-{position}")

    def _call(self, job: Job, each: ToolCall, request_id: str | None) -> None:
        options = {"user": self.user, "conversation": job.id, "request_id": request_id}
        while True:
            result = self._invoke(job, self.toolbox, "call", each.name, each.arguments, **options)
            if not result.pending:
                return
            self._decide(job, result.pending)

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
        for unknown in self.clerk.unresolved(user=self.user)[-3:]:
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
    for name in ("toolbound", "psycopg"):
        logging.getLogger(name).setLevel(logging.CRITICAL)
    random.seed(seed)
    Worker(shop).work()
