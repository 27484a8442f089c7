"""A large store, made by copying real runs under new ids and times."""

import asyncio
import logging
import math
import random
import re
import sqlite3
import tempfile
import time
from contextlib import closing
from pathlib import Path

from traffic import play

from toolbound import Records
from toolbound.blocking import wait_for

MIX = {
    "track": 45,
    "look": 25,
    "refund": 14,
    "mail": 3,
    "repeat": 3,
    "outage": 4,
    "invalid": 4,
    "failure": 2,
}
OPEN = ["refund", "mail", "unknown"]
TABLES = {
    "conversations": "id",
    "runs": "conversation",
    "calls": "conversation",
    "facts": "conversation",
    "journal_writes": "conversation",
    "journal_questions": "conversation",
}
TIMES = {"updated", "created", "ended", "wake_at", "expires"}
DAY = 86400

_ID = re.compile(r"\b(run|call)_[0-9a-f]{6}([0-9a-f]+)")
_ORDER = re.compile(r"ORD-\d+")
_TIME = re.compile(r'"(at|expires|wake_at)":([\d.]+)')


def build(path, runs, *, days=30, waiting=0):
    """`runs` root runs over the last `days`, of which `waiting` recent ones need a person."""
    finished, unfinished, toolsets = _originals()
    Records(path).runs()  # makes the tables
    chance, now = random.Random(2), time.time()
    moments = sorted(now - 60 - _age(chance, days) for _ in range(runs - waiting))
    plan = [(chance.choice(finished), moment) for moment in moments]
    plan += [(unfinished[n % len(OPEN)], now - 360 - n * 200 % DAY) for n in range(waiting)]
    with closing(sqlite3.connect(path)) as db, db:
        for number, (original, moment) in enumerate(plan, 1):
            _copy(db, original, number, moment - original["runs"][0]["created"])
        db.executemany("INSERT INTO toolsets VALUES (?, ?)", toolsets)


def _age(chance, days):
    """Busier by day than by night."""
    while True:
        age = chance.uniform(0, days * DAY)
        if chance.random() < 0.6 + 0.4 * math.cos(age / DAY * math.tau):
            return age


def _originals():
    logging.getLogger("toolbound").setLevel(logging.CRITICAL)
    kinds = [kind for kind, share in MIX.items() for _ in range(share * 2)]

    async def play_all(store):
        runs = []
        for start in range(0, len(kinds), 50):
            runs += await asyncio.gather(*(play(store, kind) for kind in kinds[start:][:50]))
        return runs + await asyncio.gather(*(play(store, kind, approve=False) for kind in OPEN))

    with tempfile.TemporaryDirectory() as folder:
        store = Path(folder, "store.db")
        runs = wait_for(lambda: play_all(store))
        with closing(sqlite3.connect(store)) as db:
            db.row_factory = sqlite3.Row
            originals = [_rows_of(db, run.id) for run in runs]
            toolsets = list(map(tuple, db.execute("SELECT * FROM toolsets")))
    return originals[: len(kinds)], originals[len(kinds) :], toolsets


def _rows_of(db, run_id):
    [conversation] = db.execute("SELECT conversation FROM runs WHERE id = ?", [run_id]).fetchone()
    return {
        table: [
            dict(row)
            for row in db.execute(f"SELECT * FROM {table} WHERE {key} = ?", [conversation])
        ]
        for table, key in TABLES.items()
    }


def _copy(db, original, number, shift):
    def renamed(text):
        text = _ORDER.sub(f"ORD-{100000 + number // 2}", text)  # each order has two runs
        return _ID.sub(lambda found: f"{found[1]}_{number:06x}{found[2]}", text)

    def moved(found):
        return f'"{found[1]}":{float(found[2]) + shift}'

    def copied(table, column, value):
        if column == TABLES[table]:
            return number
        if isinstance(value, bytes):
            return _TIME.sub(moved, renamed(value.decode())).encode()
        if isinstance(value, str):
            return renamed(value)
        return value + shift if column in TIMES and value else value

    for table, rows in original.items():
        for row in rows:
            values = [copied(table, column, value) for column, value in row.items()]
            db.execute(f"INSERT INTO {table} VALUES ({', '.join('?' * len(values))})", values)
