"""The engine that hands runs to Temporal, which queues them, spreads them and retries them.

Workers relay due runs from the store, so nobody else needs to know of Temporal. It is told run ids
and nothing more. A workflow lasts until its run ends or waits: a waiting run is only a row.
"""

import asyncio
import functools
import logging
import time
from contextlib import suppress
from datetime import timedelta

from toolbound.core.errors import ConfigurationError, MissingExtra, StoreError
from toolbound.core.ids import digest
from toolbound.engines import local
from toolbound.engines.runner import Runner, log
from toolbound.store import due

try:
    from temporalio import activity, workflow
    from temporalio.client import Client
    from temporalio.common import RetryPolicy
    from temporalio.envconfig import ClientConfig
    from temporalio.exceptions import ApplicationError, ApplicationErrorCategory
    from temporalio.runtime import LogForwardingConfig, LoggingConfig, Runtime, TelemetryConfig
    from temporalio.service import RPCError
    from temporalio.worker import PollerBehaviorSimpleMaximum, UnsandboxedWorkflowRunner, Worker
except ImportError as error:
    raise MissingExtra("Temporal", "temporal") from error

ADVANCE = "toolbound.advance"
BEAT_SECONDS = 1.0
SILENCE = timedelta(seconds=4)  # after this, a task in a dead worker's hands goes to another
RELAYED_AT_ONCE = 32
RELAY_AGAIN_SECONDS = 60.0  # in case Temporal has lost the run


@workflow.defn(name="toolbound.run")
class RunWorkflow:
    def __init__(self) -> None:
        self._is_due = False

    @workflow.signal
    def wake(self) -> None:
        self._is_due = True

    @workflow.run
    async def run(self, run_id: str) -> None:
        while self._is_due:
            self._is_due = False
            await workflow.execute_activity(
                ADVANCE,
                run_id,
                start_to_close_timeout=timedelta(days=30),
                heartbeat_timeout=SILENCE,
                # If these run out, the run is still due in the store and gets a new workflow.
                retry_policy=RetryPolicy(
                    timedelta(seconds=0.2),
                    maximum_interval=timedelta(seconds=2),
                    maximum_attempts=50,
                ),
            )


@functools.cache
def _runtime() -> Runtime:
    """By default, the client prints a warning for every retry of every request in an outage."""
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
            max_heartbeat_throttle_interval=timedelta(seconds=BEAT_SECONDS),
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
        """The namespace, the API key and TLS come from Temporal's own variables and profile."""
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
            while (await asyncio.wait([task], timeout=BEAT_SECONDS))[1]:
                activity.heartbeat()
        self._note(0)
        pause = task.result() if task.done() and not task.cancelled() else 0.0
        if pause is not None:
            raise ApplicationError(
                "the run is unfinished; the worker's log says why",
                next_retry_delay=timedelta(seconds=pause) if pause else None,
                category=ApplicationErrorCategory.BENIGN,
            )

    async def relay(self) -> None:
        while True:
            claims = await local.claim(self._runner, due.READY, self._room())
            errors = await asyncio.gather(*(self._wake(claim.run) for claim in claims))
            relayed = [claim for claim, error in zip(claims, errors, strict=True) if not error]
            if relayed:
                self._note(len(relayed))
            with suppress(StoreError):
                await due.extend(self._runner.database, relayed, RELAY_AGAIN_SECONDS)
            if error := next(filter(None, errors), None):
                log.warning("Temporal did not take a run, and will be asked again: %s", error)
                await asyncio.sleep(1)
            elif len(claims) < RELAYED_AT_ONCE:
                await asyncio.sleep(local.POLL_SECONDS)

    def _room(self) -> int:
        """A long backlog stays in the store. In Temporal, its runs would be taken for lost and
        relayed again, faster than they are worked off."""
        if not self._runner.is_full and time.monotonic() - self._stirred > BEAT_SECONDS:
            self._ahead = 0  # the queue is empty: other workers were given them
        return min(RELAYED_AT_ONCE, self._runner.concurrency + RELAYED_AT_ONCE - self._ahead)

    def _note(self, relayed: int) -> None:
        self._ahead, self._stirred = max(0, self._ahead + relayed), time.monotonic()

    async def _wake(self, run_id: str) -> RPCError | None:
        """A start with a signal, so that it also reaches a workflow that is just ending."""
        name = run_id if len(run_id.encode()) <= 200 else digest(run_id)
        try:
            await self._client.start_workflow(
                RunWorkflow.run,
                run_id,
                id=f"{self.queue}/{name}",
                task_queue=self.queue,
                start_signal="wake",
                task_timeout=SILENCE,
                rpc_timeout=SILENCE,
            )
        except RPCError as error:
            return error
        return None

    def stop_polling(self) -> None:
        self._stopping = asyncio.create_task(self._worker.shutdown())

    async def close(self) -> None:
        """Give Temporal a moment to hear how the last activities ended."""
        await asyncio.wait([self.polling], timeout=SILENCE.total_seconds())
        self._stopping.cancel()
