"""The engine that hands runs to Temporal, which queues them, spreads them and retries them.

Workers relay due runs from the store, so nobody else needs to know of Temporal. It is told run ids
and nothing more. A workflow lasts until its run ends or waits: a waiting run is only a row.

Takeover does not wait for Temporal's heartbeats, so they can be rare. The store shows within
seconds that a worker is silent, or that a relayed run has not begun, and a worker with room then
takes the run itself.
"""

import asyncio
import functools
import logging
import time
from contextlib import suppress
from datetime import timedelta

from toolbound.core.errors import ConfigurationError, MissingExtra
from toolbound.core.ids import digest
from toolbound.engines import local
from toolbound.engines.runner import Runner, log
from toolbound.store import due

try:
    from temporalio import activity, workflow
    from temporalio.client import Client
    from temporalio.common import RetryPolicy
    from temporalio.envconfig import ClientConfig
    from temporalio.exceptions import (
        ApplicationError,
        ApplicationErrorCategory,
        WorkflowAlreadyStartedError,
    )
    from temporalio.runtime import LogForwardingConfig, LoggingConfig, Runtime, TelemetryConfig
    from temporalio.service import RPCError
    from temporalio.worker import PollerBehaviorSimpleMaximum, UnsandboxedWorkflowRunner, Worker
except ImportError as error:
    raise MissingExtra("Temporal", "temporal") from error

ADVANCE = "toolbound.advance"
# Temporal Cloud bills each heartbeat and allows 500 a second. 10,000 runs under way send 83.
HEARTBEAT_SECONDS = 120.0
HEARTBEAT_TIMEOUT = timedelta(minutes=5)
REQUEST_TIMEOUT = timedelta(seconds=4)
QUIET_SECONDS = 1.0  # for a worker with room, after which the queue counts as empty
RELAYED_AT_ONCE = 32


@workflow.defn(name="toolbound.run")
class RunWorkflow:
    @workflow.run
    async def run(self, run_id: str) -> None:
        await workflow.execute_activity(
            ADVANCE,
            run_id,
            start_to_close_timeout=timedelta(days=30),
            heartbeat_timeout=HEARTBEAT_TIMEOUT,
            # If these run out, the run is still due in the store and gets a new workflow.
            retry_policy=RetryPolicy(
                timedelta(seconds=0.2), maximum_interval=timedelta(seconds=2), maximum_attempts=50
            ),
        )


@functools.cache
def _runtime() -> Runtime:
    """Make a quiet runtime. The default one prints a warning for every retry in an outage."""
    to_logging = LogForwardingConfig(logging.getLogger("temporalio"))
    return Runtime(telemetry=TelemetryConfig(logging=LoggingConfig("ERROR", to_logging)))


class Temporal:
    def __init__(self, runner: Runner, client: Client, queue: str) -> None:
        self.queue = queue
        self._runner, self._client = runner, client
        self._ahead = 0  # runs that this worker has relayed, less those that it has been given
        self._stirred = time.monotonic()
        self._worker = Worker(
            client,
            task_queue=queue,
            workflows=[RunWorkflow],
            activities=[self._advance],
            workflow_runner=UnsandboxedWorkflowRunner(),
            max_concurrent_activities=runner.concurrency,
            graceful_shutdown_timeout=timedelta(days=1),  # the runner keeps the time
            # Workflow tasks that a busy worker hoards time out, and come back as more work.
            max_concurrent_workflow_tasks=8,
            sticky_queue_schedule_to_start_timeout=timedelta(seconds=2),
            # Few polls, as each that a paused worker has open swallows a task.
            workflow_task_poller_behavior=PollerBehaviorSimpleMaximum(4),
            nonsticky_to_sticky_poll_ratio=0.5,
            activity_task_poller_behavior=PollerBehaviorSimpleMaximum(2),
        )
        self.polling = asyncio.create_task(self._worker.run())

    @classmethod
    async def connect(cls, runner: Runner, address: str, queue: str | None) -> "Temporal":
        """Connect with the namespace, API key and TLS of Temporal's own variables and profile."""
        settings = ClientConfig.load_client_connect_config()
        settings["target_host"] = address
        try:
            client = await Client.connect(**settings, runtime=_runtime())
        except (RuntimeError, ValueError) as error:
            raise ConfigurationError(f"Temporal cannot be reached at {address}: {error}") from error
        if not queue:
            # Two stores with an agent of one name must not be given each other's runs.
            identity = digest(await due.store_identity(runner.database))[:12]
            queue = f"toolbound-{runner.agent.config.name}-{identity}"
        return cls(runner, client, queue)

    @activity.defn(name=ADVANCE)
    async def _advance(self, run_id: str) -> None:
        self._note(-1)
        # If Temporal gives this activity up, the run goes on here: the retry waits for its lease.
        task = self._runner.start(run_id)
        with suppress(asyncio.CancelledError):
            while (await asyncio.wait([task], timeout=HEARTBEAT_SECONDS))[1]:
                activity.heartbeat()
        self._note(0)
        pause = task.result() if task.done() and not task.cancelled() else 0.0
        if pause is not None:
            raise ApplicationError(
                "the run is unfinished; the worker's log says why",
                non_retryable=pause > 0,  # after that pause, the store has it relayed anew
                category=ApplicationErrorCategory.BENIGN,
            )

    async def relay(self) -> None:
        """Hand due runs to Temporal, until cancelled."""
        while True:
            runs = await local.claim(self._runner, due.READY, self._room())
            errors = await asyncio.gather(*map(self._relay_one, runs))
            if error := next(filter(None, errors), None):
                log.warning("Temporal did not take a run, and will be asked again: %s", error)
                await asyncio.sleep(1)
            elif len(runs) < RELAYED_AT_ONCE:
                await asyncio.sleep(local.POLL_SECONDS)

    def _room(self) -> int:
        """Return how many runs to relay now. A long backlog stays in the store."""
        if self._runner.room and time.monotonic() - self._stirred > QUIET_SECONDS:
            self._ahead = 0  # other workers were given them
        return min(RELAYED_AT_ONCE, self._runner.concurrency + RELAYED_AT_ONCE - self._ahead)

    def _note(self, relayed: int) -> None:
        self._ahead, self._stirred = max(0, self._ahead + relayed), time.monotonic()

    async def _relay_one(self, run_id: str) -> RPCError | None:
        name = run_id if len(run_id.encode()) <= 200 else digest(run_id)
        try:
            await self._client.start_workflow(
                RunWorkflow.run,
                run_id,
                id=f"{self.queue}/{name}",
                task_queue=self.queue,
                task_timeout=REQUEST_TIMEOUT,
                rpc_timeout=REQUEST_TIMEOUT,
            )
        except WorkflowAlreadyStartedError:
            # While a worker has room, nothing stays in the queue. So this workflow is just
            # ending, or its task went to a worker that has died.
            if self._runner.room:
                self._runner.start(run_id)
        except RPCError as error:
            return error
        else:
            self._note(1)
        return None

    def stop_polling(self) -> None:
        self._stopping = asyncio.create_task(self._worker.shutdown())

    async def close(self) -> None:
        """Give Temporal a moment to hear how the last activities ended."""
        await asyncio.wait([self.polling], timeout=REQUEST_TIMEOUT.total_seconds())
        self._stopping.cancel()
