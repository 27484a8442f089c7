"""What only a database server can do: lose answers, restart, and run transactions side by side."""

import asyncio
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from datetime import timedelta
from functools import partial

import psycopg
import pytest

from benchmarks.cluster import round_trips
from benchmarks.cluster.harness import query, until
from benchmarks.cluster.relay import Relay
from tests.boundary.common import codes, recorder, scripted
from toolbound import AsyncAgent, Records, tool
from toolbound.core.errors import StoreError
from toolbound.store import due, postgres, postgres_setup
from toolbound.store.postgres import Postgres
from toolbound.store.postgres_transactions import STALLED_SECONDS
from toolbound.store.schema import migrate
from toolbound.testing import ScriptedModel, call

BLOCKED = (
    "SELECT pid FROM pg_stat_activity WHERE datname = current_database() "
    "AND wait_event_type = 'Lock'"
)


@pytest.mark.parametrize(
    "rest",
    [
        "ana:hunter2@127.0.0.1:1/shop",
        "ana@127.0.0.1:1/shop?password=hunter2",
        "ana:hunter2@127.0.0.1:1/shop?no_such_option=1",
        "ana:hunter2%zz@127.0.0.1:1/shop",
        "ana:x@hunter2@127.0.0.1:1/shop",
        "ana:1/hunter2@127.0.0.1:1/shop",
        "ana:hunter2@[::1/shop",
    ],
)
def test_no_error_shows_the_password(rest):
    with pytest.raises(StoreError) as raised:
        Records(f"postgresql://{rest}").runs()
    assert "hunter2" not in "".join(traceback.format_exception(raised.value))


def test_a_wrong_database_is_named(postgres_url):
    with pytest.raises(StoreError, match=r'database "\w+_typo" does not exist'):
        Records(f"{postgres_url}_typo").runs()


def test_someone_elses_table_is_left_alone(postgres_url):
    with psycopg.connect(postgres_url) as connection:
        connection.execute("CREATE TABLE runs (miles INTEGER); CREATE SCHEMA toolbound")
    with pytest.raises(StoreError, match='"runs" already exists'):
        Records(postgres_url).runs()
    assert query(postgres_url, "SELECT tablename FROM pg_tables WHERE schemaname = 'public'") == [
        "runs"
    ]
    assert Records(f"{postgres_url}?options=-csearch_path%3Dtoolbound").runs() == []


async def test_commits_are_synced_whatever_the_default(postgres_url):
    database = Postgres(f"{postgres_url}?options=-csynchronous_commit%3Doff")
    found = await database.write(lambda sql: sql.execute("SHOW synchronous_commit").fetchone())
    assert found == ("on",)
    database.close()


@pytest.mark.parametrize(
    "commit", [b"INTO runs", b"INTO write_keys", b"UPDATE write_keys", b"\0\0\0\4done"]
)
def test_a_lost_answer_repeats_nothing(server_url, commit):
    send, sent = recorder(key="once")
    with Relay(server_url) as relay:
        agent, _ = scripted([call(send)], [send], store=relay.url)
        relay.lose_answer_to = commit
        run = agent.run("go")
        assert relay.lose_answer_to is None
    assert (run.output, codes(run), len(sent)) == ("done", [None], 1)
    assert Records(server_url).get(run.id) == run


async def test_a_step_costs_few_round_trips(postgres_url):
    counts = await round_trips.count(postgres_url)
    # A heartbeat that straddles the start or the end of a count shifts it by a tenth.
    assert round(counts["each step: read"]["trips"]) <= 4
    assert round(counts["each step: write"]["trips"]) <= 6


def test_a_stalled_transaction_loses_its_locks(server_url):
    stalled, other = Postgres(server_url), Postgres(server_url)
    has_lock, goes_on = threading.Event(), threading.Event()
    insert = "INSERT INTO settings VALUES ('winner', ?) ON CONFLICT DO NOTHING"

    def stall(sql):
        won = sql.execute(insert, ("stalled",)).rowcount
        has_lock.set()
        goes_on.wait()
        return won

    with ThreadPoolExecutor() as pool:
        first = pool.submit(stalled.write_blocking, stall)
        has_lock.wait()
        assert other.write_blocking(lambda sql: sql.execute(insert, ("other",)).rowcount) == 1
        goes_on.set()
        assert first.result() == 0
    stalled.close()
    other.close()


PAUSED_WHILE_SENDING = """
import sys
from toolbound.store.postgres import Postgres

def work(sql):
    won = sql.execute("INSERT INTO settings VALUES ('winner', '') ON CONFLICT DO NOTHING")
    if attempts.pop():
        sql.execute("SELECT pg_sleep(2)")  # the server reads no further meanwhile
        sql.execute("SELECT length(?)", (bytes(50_000_000),))
    return won.rowcount

attempts = [False, True]
print(Postgres(sys.argv[1]).write_blocking(work))
"""


def test_a_process_paused_in_the_middle_of_a_batch_loses_its_locks(server_url, postgres_url):
    waits = "SELECT wait_event FROM pg_stat_activity WHERE datname = current_database() "
    waits += "AND state = 'active'"
    insert = "INSERT INTO settings VALUES ('winner', '') ON CONFLICT DO NOTHING"
    command = [sys.executable, "-c", PAUSED_WHILE_SENDING, server_url]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as paused:
        try:
            until(lambda: "PgSleep" in query(postgres_url, waits))
            paused.send_signal(signal.SIGSTOP)
            until(lambda: "ClientRead" in query(postgres_url, waits))  # so not idle
            with closing(Postgres(server_url)) as other:
                assert other.write_blocking(lambda sql: sql.execute(insert).rowcount) == 1
            paused.send_signal(signal.SIGCONT)
            assert paused.communicate()[0] == "0\n"
        finally:
            paused.kill()


def test_a_migration_may_take_its_time_while_another_process_waits(server_url, monkeypatch):
    migrations = []

    def slow(sql):
        migrate(sql)
        sql.execute("SELECT 1").fetchone()
        migrations.append(True)
        if len(migrations) == 1:
            time.sleep(STALLED_SECONDS + 1.5)

    monkeypatch.setattr(postgres_setup, "migrate", slow)
    with ThreadPoolExecutor() as pool:
        first = pool.submit(Postgres(server_url).write_blocking, lambda sql: "first")
        until(lambda: migrations)
        assert Postgres(server_url).write_blocking(lambda sql: "second") == "second"
        assert first.result() == "first"


async def test_nothing_is_left_on_a_poolers_connections(pgbouncer_url):
    state = (
        "SELECT name || '=' || setting FROM pg_settings UNION ALL "
        "SELECT name FROM pg_prepared_statements UNION ALL SELECT 'lock' FROM pg_locks "
        "WHERE locktype = 'advisory' AND pid = pg_backend_pid() ORDER BY 1"
    )

    def seen_by_the_application():
        with ExitStack() as stack:  # an open transaction on each of the four server connections
            connect = partial(psycopg.connect, pgbouncer_url, application_name="shop")
            return [stack.enter_context(connect()).execute(state).fetchall() for _ in range(4)]

    before = seen_by_the_application()
    send, _ = recorder(key="once")
    agent = AsyncAgent(ScriptedModel([call(send), "done"]), [send], store=pgbouncer_url)
    await asyncio.gather(*(agent.run("go") for _ in range(8)))
    assert len(await agent.runs()) == 8
    with pytest.raises(StoreError):
        await agent.store.database.write(lambda sql: sql.execute("SELECT 1 / 0"))
    assert seen_by_the_application() == before


@pytest.mark.parametrize("ending", ["", "store.worker.attempts.add('keeps it open')"])
def test_a_process_exits_without_a_word(postgres_url, ending):
    script = (
        "import sys; from toolbound.store.store import open_store\n"
        f"store = open_store(sys.argv[1]); store.database.write_blocking(id); {ending}"
    )
    command, no_wait = [sys.executable, "-c", script, postgres_url], {"TOOLBOUND_EXIT_SECONDS": "0"}
    ended = subprocess.run(command, capture_output=True, env=os.environ | no_wait)
    assert (ended.returncode, ended.stderr) == (0, b"")


async def test_a_long_outage_ends_in_an_error_and_the_store_recovers(postgres_url, monkeypatch):
    monkeypatch.setattr(postgres, "OUTAGE_SECONDS", 0.3)
    with Relay(postgres_url) as relay, closing(Postgres(relay.url)) as database:
        await database.read(lambda sql: None)
        relay.cut("reset")
        with pytest.raises(StoreError, match="connection"):
            await database.read(lambda sql: sql.execute("SELECT 1").fetchone())
        relay.restore()
        assert await database.read(lambda sql: sql.execute("SELECT 1").fetchone()) == (1,)


async def test_a_cancelled_write_does_not_land_later(server_url):
    database = Postgres(server_url)
    began, goes_on = threading.Event(), threading.Event()
    insert = "INSERT INTO settings VALUES ('late', '') ON CONFLICT DO NOTHING"

    def slow(sql):
        assert sql.execute(insert).rowcount
        began.set()
        goes_on.wait()

    task = asyncio.create_task(database.write(slow))
    await asyncio.to_thread(began.wait)
    task.cancel()
    await asyncio.wait([task])
    goes_on.set()
    assert await database.write(lambda sql: sql.execute(insert).rowcount) == 1
    database.close()


async def test_nothing_is_claimed_just_after_an_outage(postgres_url, monkeypatch):
    with Relay(postgres_url) as relay:
        agent = AsyncAgent(ScriptedModel([]), store=relay.url)
        await agent.submit("go")
        relay.lose_answer_to = b"FROM runs"
        monkeypatch.setattr(due, "SETTLING_SECONDS", 600)
        assert await due.claim(agent.store.database, "agent", due.READY, 1) == []
        monkeypatch.setattr(due, "SETTLING_SECONDS", 0)
        assert await due.claim(agent.store.database, "agent", due.READY, 1)


def test_pruning_spares_a_conversation_that_is_appended_to_meanwhile(postgres_url):
    agent, _ = scripted([], [], store=postgres_url)
    run = agent.run("go")
    with ThreadPoolExecutor() as pool, psycopg.connect(postgres_url) as appending:
        appending.execute("UPDATE conversations SET seq = seq + 1")
        appending.execute("UPDATE runs SET ended = NULL")
        pruned = pool.submit(agent.prune, timedelta(0))
        until(lambda: query(postgres_url, BLOCKED))
        appending.commit()
        assert pruned.result() == 0
    assert agent.get(run.id).status == "done"


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_and_its_parent_both_go_on(postgres_url):
    send, _ = recorder()
    agent, _ = scripted([call(send)], [send], store=postgres_url)
    agent.run("before")
    children = [
        multiprocessing.get_context("fork").Process(target=agent.run, args=("child",))
        for _ in range(2)
    ]
    for child in children:
        child.start()
    agent.run("meanwhile")
    for child in children:
        child.join()
    agent.run("after")
    assert [run.status for run in agent.runs()] == ["done"] * 5


@pytest.mark.parametrize("server", ["postgres", "pgbouncer"])
async def test_a_run_outlives_a_restart(own_servers, server):
    url = own_servers.start(server)
    restarts = []

    @tool.write
    def pull_the_plug() -> bool:
        own_servers.crash(server)
        restarts.append(threading.Timer(0.5, own_servers.start, [server]))
        restarts[0].start()
        return True

    agent = AsyncAgent(ScriptedModel([call(pull_the_plug), "done"]), [pull_the_plug], store=url)
    run = await agent.run("go")
    restarts[0].join()
    assert (run.output, run.calls[0].applied, len(restarts)) == ("done", "yes", 1)
