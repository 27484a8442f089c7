"""Long conversations, many questions, old data and damaged records."""

import sqlite3
from datetime import timedelta
from pathlib import Path

import pytest

from tests.boundary.common import (
    ANA,
    LEE,
    assert_valid,
    codes,
    page,
    recorder,
    scripted,
    skip_ahead,
)
from toolbound import Agent, NotFound, Records, StoreError, Toolbox, tool
from toolbound.store.sqlite import Sqlite
from toolbound.store.store import Store
from toolbound.testing import ScriptedModel, call

DAY = 86400


def rows(records, query, *values):
    database = records.aio.store.database
    return database.write_blocking(lambda sql: sql.execute(query, values).fetchall())


class CountingSqlite(Sqlite):
    """Counts the steps of SQLite's own machine, which grow with the rows that are touched."""

    steps = 0

    def _connect(self, timeout=0):
        connection = super()._connect(timeout)
        connection.set_progress_handler(self._count, 10)
        return connection

    def _count(self):
        self.steps += 1


def work_of(action, records):
    """How much a new process makes the database do for this."""
    database = CountingSqlite(Path(records.aio.location))
    records.aio.store = Store(database)
    action(records)
    return database.steps


def test_a_new_process_does_no_more_for_a_long_conversation_than_for_a_short_one(tmp_path):
    tools = [recorder()[0], recorder("look", "read")[0], recorder("ask", approval="always")[0]]

    def first_calls(box):
        assert box.call("look", request_id="0", conversation="c").value is not None
        assert box.call("send", {"to": "new"}, conversation="c").ok
        assert box.call("send", {"to": "0"}, conversation="c").pending
        box.approve(box.pending(limit=1)[0].id)
        assert box.call("ask", {"to": "0"}, conversation="c").ok

    work = []
    for size in (30, 300):
        box = Toolbox(tools, store=tmp_path / f"{size}.db", model_in_loop=False)
        for number in map(str, range(size)):
            box.call("look", request_id=number, conversation="c")
            box.call("send", {"to": number}, conversation="c")
            box.call("ask", {"to": number}, conversation="c")
        work.append(work_of(first_calls, box))
    assert work[1] < 1.2 * work[0]


def test_questions_are_filtered_and_paged(any_store):
    tools = [recorder(name, approval="always")[0] for name in ("send", "pay")]
    box = Toolbox(tools, store=any_store)
    for number in range(12):
        box.call(tools[number % 3 == 0].name, {"to": str(number)}, user=(ANA, LEE)[number % 2])
    scripted([[call("send", to=to) for to in "abc"]], tools, store=any_store)[0].run(
        "Go.", user=ANA
    )

    def paged(**filters):
        found = []
        while page := box.pending(limit=2, after=found[-1] if found else None, **filters):
            found += page
        return [each.arguments["to"] for each in found]

    assert paged() == [*map(str, range(12)), *"abc"]
    assert paged(user=ANA) == [*map(str, range(0, 12, 2)), *"abc"]
    assert paged(user=ANA, tool="pay") == ["0", "6"]


def test_pruning_a_conversation_in_use_takes_old_runs_and_keeps_its_guards(any_store, monkeypatch):
    def lose():
        raise ConnectionError

    (send, sent), (add, added) = recorder(approval="never"), recorder("add", approval="never")
    tools = [page("old news"), send, add, tool.write(lose, approval="never"), recorder("risky")[0]]
    box = Toolbox(tools, store=any_store)
    old = box.call("fetch_page", user=ANA)
    box.call("send", user=ANA)
    box.call("add", user=ANA, request_id="1")
    box.call("lose", user=ANA)
    for month in range(13):
        skip_ahead(monkeypatch, 30 * DAY)
        box.call("send", {"to": str(month)}, user=ANA)
        box.prune(timedelta(days=100))

    assert [len(box.get(run.id).calls) for run in box.runs()] == [1] * 5
    with pytest.raises(NotFound):
        box.result(old.id)
    assert box.call("risky", user=ANA).pending.questions == ("untrusted",)
    assert box.call("send", user=ANA).pending.questions == ("repeat",)
    assert box.call("add", user=ANA, request_id="1").error.code == "DUPLICATE"
    box.resolve(box.unresolved()[0].id, happened=True)
    assert (len(sent), len(added)) == (14, 1)


def test_an_agent_goes_on_with_what_pruning_has_left_of_its_history(any_store, monkeypatch):
    send, sent = recorder(approval="never")
    model = ScriptedModel(
        lambda asked: call(send) if hasattr(asked.history[-1], "text") else "done"
    )
    agent = Agent(model, [send], store=any_store)
    Agent(ScriptedModel(["hi"]), [recorder("other")[0]], store=any_store).run("Hello.")
    for words in ("first", "second", "third"):
        assert codes(agent.run(words, conversation="c")) == [None]
        skip_ahead(monkeypatch, 60 * DAY)
        agent.prune(timedelta(days=90))
    assert_valid(history := model.requests[-1].history)
    assert (history[0].text, len(sent)) == ("second", 3)
    assert len(rows(agent, "SELECT digest FROM toolsets")) == 1

    skip_ahead(monkeypatch, 90 * DAY)
    agent.prune(timedelta(days=90))
    assert rows(agent, "SELECT digest FROM toolsets") == []
    assert codes(agent.run("fourth", conversation="c")) == [None]
    assert len(rows(agent, "SELECT digest FROM toolsets")) == 1


def test_deleting_a_user_leaves_only_keys(any_store):
    tools = [recorder(key="{to}", secret={"to"})[0], recorder("ask", approval="always")[0]]
    box = Toolbox(tools, store=any_store)
    box.call("send", {"to": "bob"}, user=ANA, request_id="1")
    box.call("ask", user=ANA)
    box.delete_user(ANA)
    for table in ("writes", "questions", "receipts", "secrets"):
        assert rows(box, f"SELECT 1 FROM journal_{table}") == []
    assert box.call("send", {"to": "bob"}, user=ANA).error.code == "DUPLICATE"


@pytest.mark.parametrize("position", [1, 2, 4, 5])
def test_a_damaged_run_is_named_hides_no_other_and_can_be_ended(position, own_store, caplog):
    send, _ = recorder(approval="always")
    agent, _ = scripted([call(send)], [send])
    bad, good = (agent.run("Send.", conversation=name) for name in "ab")
    with sqlite3.connect(own_store) as database:
        query = "UPDATE facts SET body = x'7b7b' WHERE root = ? AND seq = ?"
        assert database.execute(query, (bad.id, position)).rowcount
    agent.aio.store = Store(Sqlite(own_store))  # as in a new process

    assert (Records().pending(), f"run {bad.id} is damaged" in caplog.text) == (good.pending, True)
    with pytest.raises(StoreError, match=bad.id):
        agent.run("Hello?", conversation="a")
    assert agent.cancel(bad.id).status == "cancelled"
    assert agent.run("Send.", conversation="a").status == "waiting"
    assert [run.status for run in agent.runs(conversation="a")] == ["waiting", "cancelled"]
