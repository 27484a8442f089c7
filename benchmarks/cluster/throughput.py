"""Runs a second for one and two workers, on Linux, printed as the table in docs/speed.md.

    python -m benchmarks.cluster.throughput

Each run has four steps: a read, a write, a keyed write and an answer, with a model and tools that
take no time. The workers are paused while the queue is filled, and timed until it is empty.
"""

import asyncio
import signal
import time
from pathlib import Path

from benchmarks.cluster import shop
from benchmarks.cluster.harness import Workers, cpu_seconds, private_servers, query, until
from tests.services import fresh_database

RUNS = {"the store": 400, "Temporal": 200}
WARM_UP = 30
WAL_BYTES = "SELECT pg_current_wal_lsn() - '0/0'"


def submit(folder: Path, url: str, orders: range) -> None:
    async def all_of_them() -> None:
        agent = shop.build(folder, url)
        await asyncio.gather(*(agent.submit(f"order-{number}") for number in orders))

    asyncio.run(all_of_them())


def measure(folder: Path, url: str, temporal: str | None, count: int, servers: Path) -> str:
    import psycopg

    engine = "Temporal" if temporal else "the store"
    runs = RUNS[engine]
    data = Path((servers / "postgres.data").read_text().strip())
    postgres = int((data / "postmaster.pid").read_text().split()[0])
    with Workers(folder, url, temporal) as workers, psycopg.connect(url, autocommit=True) as watch:

        def finish() -> None:
            unended = "SELECT 1 FROM runs WHERE wake_at IS NOT NULL LIMIT 1"
            until(lambda: not watch.execute(unended).fetchone(), every=0.05)

        def meters() -> list[float]:
            worked = sum(cpu_seconds(worker.pid) for worker in running)
            written = float(watch.execute(WAL_BYTES).fetchone()[0])
            return [time.monotonic(), worked, cpu_seconds(postgres, with_children=True), written]

        running = [workers.start(CLUSTER_NEVER_ASK="1") for _ in range(count)]
        submit(folder, url, range(-WARM_UP, 0))
        finish()
        for worker in running:
            worker.send_signal(signal.SIGSTOP)
        submit(folder, url, range(runs))
        before = meters()
        for worker in running:
            worker.send_signal(signal.SIGCONT)
        finish()
        seconds, worked, served, written = (b - a for a, b in zip(before, meters(), strict=True))
    assert query(url, "SELECT DISTINCT status FROM runs") == ["done"]
    assert sorted(shop.effects(folder).values()) == [1] * 2 * (runs + WARM_UP)
    return (
        f"| {engine} | {count} | {runs / seconds:.0f} | {1000 * worked / runs:.1f} ms "
        f"| {1000 * served / runs:.1f} ms | {written / runs / 1000:.0f} kB |"
    )


def main() -> None:
    print(
        "| Engine | Workers | Runs a second | Worker CPU a run | PostgreSQL CPU a run | WAL a run |"
    )
    print("|---|---|---|---|---|---|")
    with private_servers() as (root, servers):
        server = servers.start("postgres")
        for with_temporal in (False, True):
            temporal = servers.start("temporal") if with_temporal else None
            for count in (1, 2):
                (folder := root / f"{with_temporal}-{count}").mkdir()
                with fresh_database(server) as url:
                    print(measure(folder, url, temporal, count, root / "services"), flush=True)


if __name__ == "__main__":
    main()
