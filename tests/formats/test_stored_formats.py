import shutil
import sqlite3
import time
from contextlib import closing
from pathlib import Path

import pytest
from starlette.testclient import TestClient

from tests.boundary.common import skip_ahead
from tests.formats import shop, typed
from tests.formats.write import ANA, LEE, build
from toolbound import Toolbox
from toolbound.console import Console
from toolbound.lock import Lock, changes, run_versions, snapshot
from toolbound.mcp.lockfile import LockFile
from toolbound.store.schema import FORMAT, MIGRATIONS


@pytest.fixture
def stored(any_store, monkeypatch):
    """Puts a kept store, in its own format, into each database, and sets the clock to its time."""

    def load(name):
        kept = Path(__file__).with_name(name)
        with closing(sqlite3.connect(f"{kept.as_uri()}?immutable=1", uri=True)) as source:
            (written,) = source.execute("SELECT MAX(updated) FROM conversations").fetchone()
            if "://" in any_store:
                copy_as_it_is(source, any_store)
            else:
                shutil.copy(kept, any_store)
        skip_ahead(monkeypatch, written + 3600 - time.time())  # before its questions expire
        return any_store

    return load


def copy_as_it_is(source, url):
    import psycopg

    (version,) = source.execute("SELECT MAX(version) FROM store_format").fetchone()
    with psycopg.connect(url) as target:
        target.execute("CREATE TABLE store_format (version INTEGER PRIMARY KEY)")
        for migration in MIGRATIONS[:version]:
            target.execute(migration.replace(" BLOB ", " BYTEA ").replace(" WITHOUT ROWID", ""))
        for (table,) in source.execute("SELECT name FROM sqlite_master WHERE type = 'table'"):
            for row in source.execute(f"SELECT * FROM {table}"):
                target.execute(f"INSERT INTO {table} VALUES ({', '.join(['%s'] * len(row))})", row)


@pytest.mark.parametrize("number", range(1, FORMAT + 1))
def test_a_store_of_each_format_opens_whole_and_its_work_goes_on(number, stored):
    paid = []
    agent, box = build(stored(f"format-{number}.db"), paid)
    finished = agent.get("finished", user=ANA)

    assert (finished.output, finished.calls[1].decided_by) == ("A is refunded.", "lee")
    assert finished.calls[1].arguments == {"order_id": "A", "amount": "9.50", "card": "[secret]"}
    assert agent.result(finished.calls[0].id).startswith("Order A ✓. " * 100)

    again = box.call("refund", {"order_id": "A", "amount": 9.5, "card": "4111-1111"}, user=ANA)
    assert (again.error.code, "first_result" in again.content) == ("DUPLICATE", True)
    assert [(each.tool, each.arguments) for each in box.unresolved()] == [("mail", {"to": "bob"})]

    assert "finished" in [run.id for run in agent.runs(search="lee refund 9.50")]
    assert agent.runs(search="4111-1111") == []
    inbox = TestClient(Console(agent, login=lambda _: LEE)).get("/").text
    assert inbox.count("Needs approval") == 1
    (question,) = agent.pending(user=LEE)
    agent.approve(question.id, by=LEE)
    assert (agent.resume("waiting").output, paid) == ("All done.", ["B"])
    assert agent.run("Thanks.", user=ANA, conversation="chat").output == "Goodbye."


@pytest.mark.parametrize(
    ("key", "kind"), [("{order}", int), ("{order}", str), (lambda order: order, str)]
)
def test_a_key_of_format_1_stays_taken_however_it_is_declared_now(stored, key, kind):
    box, _ = shop.build(stored("format-1-shop.db"), [], key, kind)
    results = [box.call("pay", {"order": kind(n)}, conversation="new") for n in (1, 2)]
    assert [result.error and result.error.code for result in results] == ["DUPLICATE", None]


def test_a_named_toolbox_keeps_all_that_it_had_in_the_default_conversation_of_format_1(stored):
    done = []
    box, _ = shop.build(stored("format-1-shop.db"), done)

    def call(name, **options):
        return box.call(name, {"order": 1}, user=shop.ANA, **options)

    on_lost, on_wire, _ = box.pending()
    assert call("mail", request_id="first").ok
    assert call("mail").pending.questions == ("repeat",)
    assert call("risky").pending.questions == ("untrusted",)
    assert call("lose").pending == on_lost
    box.resolve(box.unresolved()[0].id, happened=True)
    assert (on_lost in box.pending(), call("lose").error.code) == (False, "DUPLICATE")
    box.approve(on_wire.id)
    assert (call("wire").ok, done) == (True, [("wire", 1)])


@pytest.mark.parametrize(("account", "status"), [("main", "done"), ("other", "waiting")])
def test_a_question_of_format_1_is_asked_again_only_if_a_bound_value_has_changed(
    stored, account, status
):
    _, agent = shop.build(stored("format-1-shop.db"), [], account=account)
    agent.approve(agent.get("waiting").pending[0].id)
    assert agent.resume("waiting").status == status
    runs = agent.runs()
    assert shop.PASSWORD not in repr([runs, [agent.get(run.id) for run in runs]])


def test_a_damaged_run_does_not_keep_a_store_of_format_1_from_opening(tmp_path, caplog):
    path = shutil.copy(Path(__file__).with_name("format-1-shop.db"), tmp_path)
    with closing(sqlite3.connect(path, isolation_level=None)) as database:
        database.execute("UPDATE facts SET body = x'7b' WHERE root = 'waiting' AND seq % 2")
    box, _ = shop.build(path, [])
    assert (len(box.unresolved()), "run waiting is damaged" in caplog.text) == (1, True)
    assert box.cancel("waiting").status == "cancelled"


def test_every_toolbox_is_guarded_by_what_any_of_them_wrote_in_format_1(stored):
    done = []
    box, _ = shop.build(stored("format-1-shop.db"), done)
    other = Toolbox(box.aio.registry.tools, store=box.aio.location, name="billing")

    def call(name, **options):
        return other.call(name, {"order": 1}, user=shop.ANA, **options)

    assert call("mail", request_id="first").ok
    assert call("mail").pending.questions == ("repeat",)
    assert (call("lose").pending.questions, done) == (("unknown",), [])


def test_a_key_of_format_1_stays_taken_when_its_template_gets_other_words(stored):
    box, _ = shop.build(stored("format-1-shop.db"), [], "pay-{order}")
    assert not box.call("pay", {"order": 1}, user=shop.ANA, conversation="new").ok


def test_a_tool_that_is_only_described_more_exactly_has_not_changed(stored):
    done, path = [], Path(__file__).with_name("format-1-typed.lock")
    agent = typed.build(stored("format-1-typed.db"), done)
    assert changes(Lock.load(path), snapshot(agent)) == []
    assert len(LockFile(path).accepted([typed.renting(done)], set())) == 1
    agent.approve(agent.get("waiting").pending[0].id)
    assert [agent.resume(run).status for run in ("waiting", "approved")] == ["done", "done"]
    assert done == [12.5, 12.5]
    new = agent.run("Rent it.")
    assert changes(run_versions(agent, "waiting"), run_versions(agent, new.id)) == []
