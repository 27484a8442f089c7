"""How long `stats` takes on a large store: python benchmarks/stats.py [RUNS] [STORE]

Only the two tables that `stats` reads are filled: RUNS runs of three calls, spread over 90 days.
"""

import random
import sys
import tempfile
import time
from datetime import timedelta

from toolbound import Records
from toolbound.stats import measure

CODES = [None] * 16 + ["INVALID_ARGUMENTS", "TIMEOUT", "FORBIDDEN", "DUPLICATE"]


def fill(sql, count):
    dice, now = random.Random(0), time.time()
    runs, calls = [], []
    for n in range(count):
        at, run = now - (count - n) / count * 90 * 86400, f"run_{n:023x}"
        runs.append((run, n, run, f"user-{n % 500}", "Where is my order? " * 4, at, at + 3))
        for k in range(3):
            code, tool = dice.choice(CODES), f"tool_{dice.randrange(12)}"
            attempts = int(code in (None, "TIMEOUT"))
            seconds = attempts * dice.expovariate(10)
            calls.append((f"call_{n:022x}{k}", run, n, tool, code, attempts, seconds, at))
    sql.executemany(
        "INSERT INTO runs (id, conversation, root, user_id, prompt, created, ended, tenant, kind, "
        "agent, model, status, steps, calls, input_tokens, output_tokens) "
        "VALUES (?, ?, ?, ?, ?, ?, ?, '', 'agent', 'agent', "
        "'openai:gpt-5', 'done', 3, 3, 4000, 300)",
        runs,
    )
    sql.executemany(
        "INSERT INTO calls (id, run, conversation, tool, code, attempts, seconds, created, seq, "
        "version, status) VALUES (?, ?, ?, ?, ?, ?, ?, ?, 1, '1', 'finished')",
        calls,
    )


def main():
    count = int(sys.argv[1]) if len(sys.argv) > 1 else 100_000
    with tempfile.TemporaryDirectory() as folder:
        records = Records(sys.argv[2] if len(sys.argv) > 2 else f"{folder}/store.db")
        records.aio.store.database.write_blocking(lambda sql: fill(sql, count))
        for label, since in [
            ("everything, prices loaded on the way", None),
            ("everything", None),
            ("last 7 days", timedelta(days=7)),
            ("last 24 hours", timedelta(days=1)),
        ]:
            began, cpu = time.perf_counter(), time.process_time()
            stats = measure(records, since=since)
            seconds, cpu = time.perf_counter() - began, time.process_time() - cpu
            print(f"{label:38} {stats.calls.calls:9,} calls {seconds:6.3f} s ({cpu:.3f} s of CPU)")


if __name__ == "__main__":
    main()
