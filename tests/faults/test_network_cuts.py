"""A worker loses PostgreSQL in the middle of a slow write, and another process resumes its run."""

import tempfile
from dataclasses import dataclass
from multiprocessing.util import get_temp_dir
from pathlib import Path

import psycopg
import pytest

from benchmarks.cluster.relay import Relay
from benchmarks.faults.worker import move_to
from tests.boundary.common import codes, eventually
from tests.faults.till import Effects, exit_code, shorten_lease
from toolbound import Agent, Conflict, Context, Records, tool
from toolbound.store.worker import GRACE_SECONDS
from toolbound.testing import ScriptedModel, call

TIMEOUT = 600


@dataclass
class Bank:
    """Takes payments, and notes each step. A slow payment lands when the test lets it."""

    folder: Path

    @property
    def steps(self):
        return Effects(self.folder / "steps.txt")

    def payments(self):
        return [line for line in self.steps.read() if line.startswith("paid")]

    def wait_for(self, step):
        eventually(lambda: step in self.steps.read())

    def agent(self, store, is_slow=False):
        @tool.write(timeout=TIMEOUT)
        def pay(ctx: Context) -> bool:
            self.steps.add("began")
            if is_slow:
                self.wait_for("may land")
            self.steps.add(f"paid {ctx.idempotency_key}")
            return True

        @pay.reconcile
        def was_paid(ctx: Context) -> bool:
            is_found = f"paid {ctx.idempotency_key}" in self.payments()
            self.steps.add("found" if is_found else "found nothing")
            return is_found

        return Agent(ScriptedModel([call("pay"), "done"]), [pay], store=store)


def pay_slowly(bank, store, machine):
    move_to(machine)
    shorten_lease(0.3)
    agent = bank.agent(store, is_slow=True)
    assert agent.run("Pay.", run_id="job").status == "done"
    eventually(lambda: agent.get("job").calls[0].applied == "yes")


def resume(bank, store, machine):
    move_to(machine)
    assert bank.agent(store).resume("job").status == "done"


@pytest.fixture
def bank(tmp_path):
    return Bank(tmp_path)


@pytest.fixture
def relay(postgres_url):
    with Relay(postgres_url) as relay:
        yield relay


@pytest.fixture
def machines(tmp_path, monkeypatch):
    """Two temporary folders, which stand for machines. The test itself runs on the first."""
    folders = {place: tempfile.mkdtemp(dir=tmp_path) for place in ("here", "elsewhere")}
    get_temp_dir()  # chosen now, since a socket in the test's folder would have too long a path
    monkeypatch.setattr(tempfile, "tempdir", folders["here"])
    return folders


def assert_cannot_be_declared_undone(records):
    with pytest.raises(Conflict, match="still running"):
        records.resolve(records.get("job").calls[0].id, happened=False)


@pytest.mark.parametrize("cut", ["reset", "black hole"])
@pytest.mark.parametrize("place", ["here", "elsewhere"])
def test_a_write_whose_worker_is_cut_off_is_paid_once(
    bank, postgres_url, relay, machines, spawn, place, cut
):
    records = Records(postgres_url)
    first = spawn(pay_slowly, bank, relay.url, machines[place])
    bank.wait_for("began")
    relay.cut(cut)
    second = spawn(resume, bank, postgres_url, machines["here"])
    bank.wait_for("found nothing")
    assert_cannot_be_declared_undone(records)
    assert bank.payments() == []

    bank.steps.add("may land")
    eventually(bank.payments)
    assert_cannot_be_declared_undone(records)
    relay.restore()
    assert (exit_code(first), exit_code(second)) == (0, 0)
    assert (bank.steps.read().count("began"), len(bank.payments())) == (1, 1)
    assert (records.get("job").calls[0].applied, records.unresolved()) == ("yes", [])


def has_worker_session(database):
    query = "SELECT 1 FROM pg_stat_activity WHERE datname = current_database() AND application_name"
    return database.execute(f"{query} LIKE 'toolbound: worker%'").fetchone()


def test_a_write_whose_worker_dies_elsewhere_is_recovered_after_the_timeout_and_the_grace(
    bank, postgres_url, relay, machines, spawn
):
    records = Records(postgres_url)
    first = spawn(pay_slowly, bank, relay.url, machines["elsewhere"])
    bank.wait_for("began")
    relay.cut("reset")
    first.kill()
    with psycopg.connect(postgres_url, autocommit=True) as database:
        eventually(lambda: not has_worker_session(database))
        ((worker,),) = database.execute("SELECT id FROM workers").fetchall()

        def let_pass(seconds):
            update = "UPDATE workers SET alive_until = alive_until - %s WHERE id = %s"
            database.execute(update, (seconds, worker))

        second = spawn(resume, bank, postgres_url, machines["here"])
        bank.wait_for("found nothing")
        assert_cannot_be_declared_undone(records)
        let_pass(TIMEOUT)
        assert_cannot_be_declared_undone(records)
        assert bank.payments() == []
        let_pass(GRACE_SECONDS)

    assert exit_code(second) == 0
    # The first look was too early to prove anything, so it has to look again.
    assert bank.steps.read()[:4] == ["began", "found nothing", "found nothing", "began"]
    assert len(bank.payments()) == 1
    assert (codes(records.get("job")), records.unresolved()) == ([None], [])
