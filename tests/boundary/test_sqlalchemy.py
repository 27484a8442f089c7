"""The manual's recipe for SQLAlchemy, taken from its page and run on PostgreSQL."""

import re
import threading
from types import SimpleNamespace

import pytest
from sqlalchemy import create_engine, event, text
from sqlalchemy.orm import sessionmaker

from tests.boundary.common import ANA, codes, scripted
from tests.shared import ROOT
from toolbound import Toolbox
from toolbound.testing import call


@pytest.fixture
def recipe(postgres_url, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page, names = (ROOT / "docs" / "tenants.md").read_text(), {}
    exec(re.search(r"```python\n(from sqlalchemy.*?)```", page, re.DOTALL)[1], names)
    engine = create_engine(postgres_url.replace("postgresql:", "postgresql+psycopg:"))
    names["Base"].metadata.create_all(engine)
    sessions = sessionmaker(engine)
    tools = [names["taken_seats"], names["take_seat"]]
    yield SimpleNamespace(engine=engine, tools=tools, deps_for=lambda user: sessions)
    engine.dispose()


def test_parallel_reads_have_their_own_connections_and_see_the_write_before_them(recipe):
    together, connections = threading.Barrier(3, timeout=20), set()

    @event.listens_for(recipe.engine, "before_cursor_execute")
    def meet(connection, cursor, statement, *rest):
        if statement.startswith("SELECT"):
            connections.add(cursor.connection.info.backend_pid)
            together.wait()

    turn = [call("take_seat", number="A1"), *(call("taken_seats", row=row) for row in "ABC")]
    run = scripted([turn], recipe.tools, deps_for=recipe.deps_for)[0].run("Go.")
    assert codes(run) == [None] * 4 and len(connections) == 3
    assert [each.result for each in run.calls] == [True, ["A1"], [], []]
    assert recipe.engine.pool.checkedout() == 0


def test_a_refused_commit_did_not_happen_and_a_lost_one_is_unknown(recipe):
    box = Toolbox(recipe.tools, deps_for=recipe.deps_for)
    assert box.call("take_seat", {"number": "A1"}).ok
    assert box.call("take_seat", {"number": "A1"}, user=ANA).error.code == "TAKEN"
    assert box.unresolved() == []

    @event.listens_for(recipe.engine, "commit", once=True)
    def cut(connection):
        pid = connection.connection.dbapi_connection.info.backend_pid
        with recipe.engine.connect() as other:
            other.execute(text("SELECT pg_terminate_backend(:pid, 20000)"), {"pid": pid})

    assert box.call("take_seat", {"number": "B1"}).error.code == "OUTCOME_UNKNOWN"
    assert box.call("take_seat", {"number": "B1"}).pending
    box.resolve(box.unresolved()[0].id, happened=False)
    assert box.call("take_seat", {"number": "B1"}).ok
