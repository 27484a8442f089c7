"""Trouble at every step of a run, one step at a time, each followed by recovery."""

import itertools
import logging
import resource
import signal
import sqlite3
import threading

import pytest

from tests.boundary.common import eventually
from tests.faults.till import KINDS, ROUTES, Till, die, exit_code, shorten_lease
from toolbound import Records, StoreError
from toolbound.store import sqlite

FEWEST_STEPS = 20


def pay_until_killed(till, step):
    shorten_lease()
    till.on_step(step, die)
    till.pay()


@pytest.mark.parametrize("route", ROUTES)
def test_a_kill_at_any_step_repeats_nothing_and_hides_nothing(route, tmp_path, spawn):
    killed = []
    for step in itertools.count(1):
        till = Till(tmp_path, route, f"order-{step}")
        if (code := exit_code(spawn(pay_until_killed, till, step))) == 0:
            break
        assert code == -signal.SIGKILL
        killed.append(till)
    assert len(killed) >= FEWEST_STEPS

    in_doubt = []
    for till in killed:
        calls, paid = till.pay(), till.paid()
        unresolved = {each.id for each in Records(till.store).unresolved()}
        assert calls
        for kind, each in calls.items():
            if each.applied == "yes":
                assert paid.count(kind) == 1
            elif each.error.code == "SKIPPED":  # after the unknown one of its turn
                assert (kind, paid.count(kind), calls["plain"].applied) == ("keyed", 0, "unknown")
            else:
                assert (each.error.code, each.id in unresolved) == ("OUTCOME_UNKNOWN", True)
                in_doubt.append((kind, paid.count(kind)))
    # Killed after the claim, just before the effect, and just after it.
    assert sorted(in_doubt) == [(kind, n) for kind in ("keyed", "plain") for n in (0, 0, 1)]


def outlast(folder, route, trouble, relief):
    """Each run meets the trouble at another step, and is taken up by the same process after it."""
    logging.disable()
    failures = 0
    for step in itertools.count(1):
        till = Till(folder, route, f"order-{step}")
        has_struck = till.on_step(step, trouble)
        try:
            till.pay()
        except StoreError:
            failures += 1
        if not has_struck():
            break
        relief()
        calls = till.pay()
        # Only a claim that was never acted on may end as "did not happen".
        assert sorted(till.paid()) == sorted(k for k in KINDS if calls[k].applied == "yes")
        assert all(each.applied in ("yes", "no") for each in calls.values())
        assert len(till.paid()) >= len(KINDS) - 1
    assert failures >= FEWEST_STEPS - 3
    with sqlite3.connect(till.store) as connection:
        assert connection.execute("PRAGMA integrity_check").fetchall() == [("ok",)]


def outlast_a_full_disk(folder, route):
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)

    def fill():
        # Room for the few lines of the effects, and for no page of the store.
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, usual[1]))

    outlast(folder, route, fill, lambda: resource.setrlimit(resource.RLIMIT_FSIZE, usual))


def outlast_a_lock(folder, route):
    other = sqlite3.connect(folder / "store.db", isolation_level=None, check_same_thread=False)

    def lock():
        sqlite.LOCKED_SECONDS = 0.01
        other.execute("BEGIN IMMEDIATE")

    def unlock():
        sqlite.LOCKED_SECONDS = 30
        other.rollback()

    unlock()
    outlast(folder, route, lock, unlock)


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("trouble", [outlast_a_full_disk, outlast_a_lock])
def test_a_store_that_fails_at_any_step_loses_no_result(trouble, route, tmp_path, spawn):
    assert exit_code(spawn(trouble, tmp_path, route)) == 0


def test_a_short_lock_is_waited_out_and_no_write_runs_before_its_claim_is_stored(tmp_path):
    till = Till(tmp_path, "agent", "order")
    assert Records(till.store).runs() == []
    other = sqlite3.connect(till.store, isolation_level=None)
    other.execute("BEGIN IMMEDIATE")
    paying = threading.Thread(target=till.pay)
    paying.start()
    paying.join(0.3)
    assert (paying.is_alive(), till.paid()) == (True, [])
    other.close()
    eventually(lambda: not paying.is_alive())
    assert till.paid() == list(KINDS)
