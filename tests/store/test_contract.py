"""What a store promises, on each database. A rival is what another process would have."""

import asyncio
from datetime import timedelta
from pathlib import Path

import pytest

from tests.boundary.common import codes, recorder
from toolbound import AlreadyDecided, AsyncAgent, Principal, tool
from toolbound.core.errors import Conflict, NotFound, StoreError
from toolbound.core.facts import RunSubmitted
from toolbound.store import due
from toolbound.store.rates import Bucket, wait_needed
from toolbound.store.sqlite import Sqlite
from toolbound.store.store import Store
from toolbound.store.worker import LeaseLost
from toolbound.testing import ScriptedModel, call

ANA = Principal("ana")


@pytest.fixture
def rival(any_store):
    """Makes a store with its own connections, cache and worker."""
    made = []

    def make():
        if "://" in any_store:
            from toolbound.store.postgres import Postgres

            made.append(Store(Postgres(any_store)))
        else:
            made.append(Store(Sqlite(Path(any_store))))
        return made[-1]

    yield make
    for store in made:
        store.database.close()


@pytest.fixture
def agent(rival):
    def make(steps=(), tools=(), **options):
        made = AsyncAgent(ScriptedModel([*steps, "done"]), tools, **options)
        made.store = rival()
        return made

    return make


def submission(run):
    return RunSubmitted(run=run, user=ANA, prompt="go", agent="agent")


async def execute(store, statement, *parameters):
    await store.database.write(lambda sql: sql.execute(statement, parameters).rowcount)


async def column(store, query):
    return [r[0] for r in await store.database.read(lambda sql: sql.execute(query).fetchall())]


async def test_many_first_uses_at_once_make_one_schema(rival):
    stores = [rival() for _ in range(8)]
    versions = await asyncio.gather(
        *(column(s, "SELECT version FROM store_format") for s in stores)
    )
    assert all(found == versions[0] != [] for found in versions)


async def test_a_store_from_a_later_release_is_refused(rival):
    await execute(rival(), "INSERT INTO store_format VALUES (999)")
    with pytest.raises(StoreError, match="upgrade toolbound"):
        await column(rival(), "SELECT 1")


async def test_work_that_raises_leaves_nothing(rival):
    def half(sql):
        assert sql.execute("INSERT INTO settings VALUES ('a', 'b')").rowcount == 1
        raise KeyError

    store = rival()
    with pytest.raises(KeyError):
        await store.database.write(half)
    with pytest.raises(StoreError):
        await execute(store, "INSERT INTO settings VALUES ('a', NULL)")
    assert await column(store, "SELECT name FROM settings") == []


@pytest.mark.parametrize(
    "value",
    [
        *("'; DROP TABLE runs; --", "100% %s ? $1 \\ \\' epoch_now() BLOB ", "é😀\r\n", ""),
        *(bytes(range(256)), b"", 2**62, -1, 1798888943.6298466, None),
    ],
)
async def test_values_come_back_as_they_went_in(rival, value):
    name = {str: "t", bytes: "b", int: "i"}.get(type(value), "f")
    store = rival()
    await execute(store, "CREATE TABLE kinds (t TEXT, b BLOB NULL, i BIGINT, f DOUBLE PRECISION)")
    await execute(store, f"INSERT INTO kinds ({name}) VALUES (?)", value)
    assert await column(store, f"SELECT {name} FROM kinds") == [value]


async def test_parameters_need_no_declared_type(rival):
    def ask(sql):
        def one(query, *parameters):
            return sql.execute(query, parameters).fetchone()

        for value in (True, False, 7, -(2**63), 0.1, float("inf"), "7", b"\0", None):
            assert one("SELECT ?, ? IS NULL", value, value) == (value, value is None)
        assert one("SELECT ?, '?', substr(?, ?)", float("nan"), "abc", 2) == (None, "?", "bc")
        count = "SELECT COUNT(*) FROM kinds WHERE "
        for name, value in [("t", "a"), ("b", b"a"), ("i", True), ("i", 1.0), ("f", 2)]:
            assert one(f"{count} {name} = ?", value) == (1,)
            assert one(f"{count} {name} IN (?, ?)", None, value) == (1,)
            assert one(f"{count} (? IS NULL OR {name} = ?)", None, None) == (1,)
            assert one(f"{count} {name} = ?", None) == (0,)

    store = rival()
    await execute(store, "CREATE TABLE kinds (t TEXT, b BLOB, i INTEGER, f DOUBLE PRECISION)")
    await execute(store, "INSERT INTO kinds SELECT ?, ?, ?, ?", "a", b"a", True, 2)
    await store.database.read(ask)
    for wrong in [(), (1, 2), (object(),)]:
        with pytest.raises(StoreError):
            await execute(store, "SELECT ?", *wrong)


async def test_a_batch_may_be_larger_than_the_networks_buffers(rival):
    def echo(sql):
        results = [sql.execute("SELECT ?", (bytes([n]) * 500_000,)) for n in range(40)]
        return [result.fetchone()[0][-1] for result in results]

    assert await rival().database.write(echo) == list(range(40))


async def test_a_run_reads_the_same_from_another_process(agent):
    text = "it's 100% \\ ? \0 😀 " * 5000

    @tool.read
    def fetch() -> str:
        return text

    run = await agent([call(fetch)], [fetch]).run("50% of 'it'?\0", user=ANA)
    other = agent()
    assert await other.get(run.id) == run
    assert await other.result(run.calls[0].id) == text
    assert [found.id for found in await other.runs(search="50% OF")] == [run.id]
    assert await other.runs(search="5_%") == []


async def test_rival_appends_make_one_gapless_journal(rival):
    async def append(store, number):
        journal = await store.open_conversation(ANA, "shared")
        for turn in range(10):
            await journal.append([submission(f"run-{number}-{turn}")])

    await asyncio.gather(*(append(rival(), number) for number in range(4)))
    assert await column(rival(), "SELECT seq FROM facts ORDER BY seq") == list(range(1, 41))
    assert len((await rival().open_conversation(ANA, "shared")).state.runs) == 40


async def test_a_lease_has_one_holder_at_a_time(rival):
    holders = []

    async def hold(store):
        journal = await store.open_conversation(ANA, "shared")
        for _ in range(3):
            async with journal.leased():
                holders.append("in")
                await asyncio.sleep(0.005)
                holders.append("out")

    await asyncio.gather(*(hold(rival()) for _ in range(4)))
    assert holders == ["in", "out"] * 12


async def test_a_worker_that_was_taken_over_cannot_append(rival, monkeypatch):
    slow, quick = rival(), rival()
    monkeypatch.setattr(slow.worker, "_tick", lambda: None)
    mine, theirs = [await store.open_conversation(ANA, "shared") for store in (slow, quick)]
    async with mine.leased() as lease:
        await execute(quick, "UPDATE workers SET alive_until = 0")
        async with theirs.leased():
            with pytest.raises(LeaseLost):
                await mine.append([submission("late")], lease)
    assert await column(quick, "SELECT id FROM runs") == []


async def test_a_worker_is_alive_until_it_closes_the_store(rival):
    one, other = rival(), rival()
    assert await other.database.presence(one.worker.id) != "alive"
    await one.database.announce(one.worker.id)
    assert await other.database.presence(one.worker.id) == "alive"
    one.database.close()
    while await other.database.presence(one.worker.id) == "alive":
        await asyncio.sleep(0.01)


async def test_a_key_is_used_once_among_rivals(agent):
    send, sent = recorder(key="once")
    runs = await asyncio.gather(*(agent([call(send, to="x")], [send]).run("go") for _ in range(6)))
    assert sent == ["x"]
    assert sorted(str(codes(run)[0]) for run in runs) == ["DUPLICATE"] * 5 + ["None"]


async def test_a_rate_holds_among_rivals(rival):
    buckets = [Bucket("tool", 10, 3600), Bucket("user", 50, 3600)]
    stores = [rival() for _ in range(4)]
    waits = await asyncio.gather(
        *(wait_needed(s.database, buckets, spend=True) for s in stores * 8)
    )
    assert waits.count(0) == 10
    assert len(await column(stores[0], "SELECT number FROM rate_uses")) == 20


async def test_the_first_decision_wins_and_is_acted_on_once(agent):
    send, sent = recorder(approval="always")
    agents = [agent([call(send)], [send]) for _ in range(4)]
    run = await agents[0].run("go")
    decisions = [each.approve(run.pending[0].id) for each in agents]
    outcomes = await asyncio.gather(*decisions, return_exceptions=True)
    assert sorted(isinstance(outcome, AlreadyDecided) for outcome in outcomes) == [0, 1, 1, 1]
    resumed = await asyncio.gather(*(each.resume(run.id) for each in agents))
    assert [each.output for each in resumed] == ["done"] * 4
    assert len(sent) == 1


async def test_one_run_id_is_one_run(agent):
    send, sent = recorder()
    starts = [agent([call(send)], [send]).run("go", run_id="once") for _ in range(4)]
    assert {run.output for run in await asyncio.gather(*starts)} == {"done"}
    assert len(sent) == 1


async def test_deleting_spares_keys_and_runs_at_work(agent):
    send, sent = recorder(key="once")
    one, other = agent([call(send)], [send]), agent([call(send)], [send])
    run = await one.run("go", conversation="chat", user=ANA)
    async with (await one.store.open_conversation(ANA, "chat")).leased():
        with pytest.raises(Conflict):
            await other.delete_conversation("chat", user=ANA)
    assert await other.delete_user(ANA) == 1
    with pytest.raises(NotFound):
        await one.get(run.id)
    assert await column(other.store, "SELECT seq FROM facts") == []
    assert codes(await other.run("go", user=ANA)) == ["DUPLICATE"]
    assert len(sent) == 1


async def test_pruning_spares_what_is_open(agent):
    send, _ = recorder(approval="always")
    await agent().run("go")
    kept = {(await agent([call(send)], [send]).run("go")).id, await agent().submit("go")}
    assert await agent().prune(timedelta(0)) == 1
    assert {run.id for run in await agent().runs()} == kept


async def test_each_due_run_is_claimed_by_one_rival(agent, rival):
    submitter = agent()
    submitted = [await submitter.submit("go") for _ in range(20)]
    await agent(name="other").submit("go")
    claims = [due.claim(rival().database, "agent", due.READY, 5) for _ in range(24)]
    claimed = [run for found in await asyncio.gather(*claims) for run in found]
    assert sorted(claimed) == sorted(submitted)


async def test_only_the_first_in_a_conversation_is_claimed(agent):
    one = agent()
    first, *_ = [await one.submit("go", conversation="chat") for _ in range(3)]
    assert await due.claim(one.store.database, "agent", due.READY, 5) == [first]


async def test_a_claim_never_hides_a_decision(agent):
    send, _ = recorder(approval="always")
    one = agent([call(send)], [send])
    run_id, database = await one.submit("go"), one.store.database
    assert await due.claim(database, "agent", due.READY, 5) == [run_id]
    await one.approve((await one.resume(run_id)).pending[0].id)
    assert len(await due.claim(database, "agent", due.READY, 5)) == 1


async def test_a_store_that_has_lost_facts_is_an_error(rival):
    store = rival()
    journal = await store.open_conversation(ANA, "chat")
    await journal.append([submission("first")])
    await execute(store, "DELETE FROM facts")
    await execute(store, "UPDATE conversations SET seq = 0")
    with pytest.raises(StoreError, match="lost facts"):
        await journal.append([submission("second")])
