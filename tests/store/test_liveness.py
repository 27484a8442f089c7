"""What one process can tell of another's attempt, when that one is paused, killed or cut off."""

import asyncio
import os
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import closing

import psycopg
import pytest

from benchmarks.cluster.relay import Relay
from toolbound.store import lock_files
from toolbound.store.lock_files import LockFiles
from toolbound.store.postgres import Postgres
from toolbound.store.store import open_store
from toolbound.store.worker import GRACE_SECONDS

TIMEOUT = 7200
WORKER = """
import asyncio, os, sys
from toolbound.store.store import open_store

store = open_store(sys.argv[1])
store.worker.attempts.add("call")
asyncio.run(store.worker.wake())
asyncio.run(store.database.announce(store.worker.id))
if "fork" in sys.argv and os.fork() == 0:
    sys.stdin.read()  # outlives its parent
    os._exit(0)
print(store.worker.id, flush=True)
sys.stdin.read()
"""


class Other:
    """A process with an attempt in hand, as this one sees it through the store."""

    def __init__(self, process, store):
        self.process, self.store = process, store
        self.id = process.stdout.readline().strip()

    async def status(self):
        return await self.store.worker.attempt_status(self.id, "call", TIMEOUT)

    async def becomes(self, wanted):
        """Wait for a status, and fail if the attempt counts as over on the way."""
        async with asyncio.timeout(60):
            while (status := await self.status()) != wanted:
                assert status != "over"
                await asyncio.sleep(0.02)

    async def has_been_silent_for(self, seconds):
        update = "UPDATE workers SET alive_until = epoch_now() - ? WHERE id = ?"
        await self.store.database.write(lambda sql: sql.execute(update, (seconds, self.id)))

    def kill(self):
        self.process.kill()
        self.process.wait()


@pytest.fixture(autouse=True)
def this_machine(tmp_path, monkeypatch):
    folder = tmp_path / "here"
    folder.mkdir()
    monkeypatch.setenv("TMPDIR", str(folder))
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return folder


@pytest.fixture
def start(tmp_path):
    """Start a worker. A temporary folder of its own stands for another machine."""
    processes = []

    def start(store, *arguments, through=None, elsewhere=False, lease=1):
        variables = {"TOOLBOUND_LEASE_SECONDS": str(lease)}
        if elsewhere:
            variables["TMPDIR"] = tempfile.mkdtemp(dir=tmp_path)
        command = [sys.executable, "-c", WORKER, through or store, *arguments]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        processes.append(subprocess.Popen(command, env=os.environ | variables, text=True, **pipes))
        return Other(processes[-1], open_store(store))

    yield start
    for process in processes:
        process.kill()
        process.communicate()


async def test_a_worker_knows_its_own_attempts():
    worker = open_store(":memory:").worker
    worker.attempts.add("call")
    assert await worker.attempt_status(worker.id, "call", 30) == "reporting"
    assert await worker.attempt_status(worker.id, "another", 30) == "over"
    assert await worker.attempt_status(None, "call", 30) == "over"


async def test_a_death_on_this_machine_is_known_at_once(any_store, start):
    other = start(any_store, "fork", lease=600)
    assert await other.status() == "reporting"
    other.kill()
    assert await other.status() == "over"
    start(any_store)  # its replacement tidies the folder
    assert await other.status() == "over"


async def test_a_paused_worker_on_this_machine_is_waited_for(any_store, start):
    other = start(any_store, lease=600)
    while True:
        other.process.send_signal(signal.SIGSTOP)
        try:  # on SQLite it may be paused with the write lock in hand
            await asyncio.wait_for(other.has_been_silent_for(10 * TIMEOUT), 5)
            break
        except TimeoutError:
            other.process.send_signal(signal.SIGCONT)
            await asyncio.sleep(0.1)
    assert await other.status() == "paused"
    other.process.send_signal(signal.SIGCONT)
    await other.becomes("reporting")


async def test_a_paused_worker_elsewhere_is_known_by_its_session(postgres_url, start):
    other = start(postgres_url, elsewhere=True)
    other.process.send_signal(signal.SIGSTOP)
    await other.becomes("paused")
    await other.has_been_silent_for(10 * TIMEOUT)
    assert await other.status() == "paused"


async def test_a_death_elsewhere_counts_after_the_timeout_and_the_grace(server_url, start):
    other = start(server_url, "fork", elsewhere=True)
    other.kill()
    await other.becomes("uncertain")
    await other.has_been_silent_for(TIMEOUT)
    await other.store.worker.wake()  # a new worker deletes old heartbeats
    assert await other.status() == "uncertain"
    await other.has_been_silent_for(TIMEOUT + GRACE_SECONDS)
    assert await other.status() == "over"


@pytest.mark.parametrize(
    ("route", "elsewhere", "cut", "status"),
    [
        ("postgres", False, "reset", "paused"),
        ("postgres", True, "reset", "uncertain"),
        ("postgres", True, "black hole", "paused"),
        ("pgbouncer", False, "black hole", "paused"),
        ("pgbouncer", True, "reset", "uncertain"),
        ("pgbouncer", True, "black hole", "uncertain"),
    ],
)
async def test_a_worker_that_is_cut_off_is_not_dead(request, start, route, elsewhere, cut, status):
    url = request.getfixturevalue(f"{route}_url")
    with Relay(url) as relay:
        other = start(url, through=relay.url, elsewhere=elsewhere)
        relay.cut(cut)
        await other.becomes(status)
        relay.restore()
        await other.becomes("reporting")


async def test_a_lost_session_is_opened_again(postgres_url, start):
    other = start(postgres_url, elsewhere=True)
    end = "SELECT pg_terminate_backend(pid, 60000) FROM pg_stat_activity "
    with psycopg.connect(postgres_url) as connection:
        ended = connection.execute(f"{end} WHERE application_name LIKE %s", [f"%{other.id}"])
        assert ended.fetchall() == [(True,)]
    while await other.store.database.presence(other.id) != "alive":
        await asyncio.sleep(0.02)


async def test_a_folder_that_others_can_write_to_proves_nothing(pgbouncer_url, this_machine):
    with closing(Postgres(pgbouncer_url)) as database:
        await database.announce("worker_1")
        (folder,) = this_machine.iterdir()
        (folder / "worker_2").touch()
        assert await database.presence("worker_2") == "dead"
        folder.chmod(0o777)
        assert await database.presence("worker_2") == "unknown"


def test_only_old_files_of_dead_workers_are_removed(this_machine):
    files = LockFiles(this_machine, if_missing="unknown")
    files.hold("worker_alive")
    (this_machine / "worker_old").touch()
    for path in this_machine.iterdir():
        os.utime(path, (time.time() - lock_files.KEPT_SECONDS - 1,) * 2)
    (this_machine / "worker_recent").touch()
    files.hold("worker_new")
    found = [files.presence(f"worker_{name}") for name in ("alive", "old", "recent")]
    assert found == ["alive", "unknown", "dead"]
    files.release()


def test_a_file_that_was_cleaned_away_is_made_again(this_machine):
    files = LockFiles(this_machine, if_missing="unknown")
    files.hold("worker_1")
    (this_machine / "worker_1").unlink()
    files.hold("worker_1")
    assert files.presence("worker_1") == "alive"
    files.release()
