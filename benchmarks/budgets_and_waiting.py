"""What a budget's check costs after many uses, and what deferred calls cost a worker, on Linux.

python -m benchmarks.budgets_and_waiting [--uses 100000] [--calls 10000]
"""

import argparse
import asyncio
import logging
import statistics
import time
from decimal import Decimal
from pathlib import Path

from benchmarks.cluster.harness import Workers, private_servers, until
from toolbound import AsyncAgent, AsyncToolbox, Budget, Deferred, Principal, Records, tool
from toolbound.calls.budgets import charge_of
from toolbound.store.budgets import spend
from toolbound.testing import ScriptedModel, call

DAILY = Budget("amount", 10**9, name="refunds")
ANA = Principal("ana")
BATCH = 500
FEW = 100


@tool.write(budget=DAILY, repeatable=True)
async def refund(amount: Decimal) -> bool:
    return True


@tool.write
async def export() -> int:
    raise Deferred("the export job")


class Forgetful(ScriptedModel):
    async def complete(self, request, listener):
        self.requests.clear()  # they would pass for memory that toolbound holds
        return await super().complete(request, listener)


agent = AsyncAgent(Forgetful([call(export), "Exported."]), [export])


async def refund_times(store: str, sizes: tuple[int, int]) -> list[float]:
    """Return the median milliseconds of a refund for a user with each number of earlier uses."""
    box = AsyncToolbox([refund], store=store, model_in_loop=False)
    users = {Principal(f"user-{size}"): size for size in sizes}
    for user, size in users.items():
        # The store's own way to count a use, without the 100,000 calls around it.
        charges = [charge_of(DAILY, "refund", user, None, Decimal("0.01"))]
        for start in range(0, size, BATCH):
            uses = [f"{user.id}-{n}" for n in range(start, min(start + BATCH, size))]
            await box.store.database.write(
                lambda sql, u=uses, c=charges: [spend(sql, c, n) for n in u]
            )
        assert await box.budget_left(refund, user=user) == DAILY.limit - Decimal(size) / 100
    times: dict[Principal, list[float]] = {user: [] for user in users}
    for _ in range(50):
        for user in users:
            began = time.perf_counter()
            assert (await box.call("refund", {"amount": "0.01"}, user=user)).ok
            times[user].append((time.perf_counter() - began) * 1000)
    return [statistics.median(each) for each in times.values()]


async def submit(store: str, count: int) -> None:
    submitter = agent.replace(store=store)
    await asyncio.gather(*(submitter.submit("Export.", user=ANA) for _ in range(count)))


def held_by(pid: int) -> str:
    status = dict(line.split(":") for line in Path(f"/proc/{pid}/status").read_text().splitlines())
    return f"{int(status['Threads'])} | {int(status['VmRSS'].split()[0]) / 1024:.0f} MB"


def resume_times(records: Records) -> list[float]:
    """Return the seconds from calling `complete` here until a worker has ended each of 20 runs."""
    times = []
    for waiting in records.deferred(limit=20):
        began = time.perf_counter()
        records.complete(waiting.id, 1)
        until(lambda w=waiting: records.get(w.run_id).status == "done", every=0.005)
        times.append(time.perf_counter() - began)
    return times


def deferred_rows(name: str, store: str, folder: Path, calls: int) -> None:
    records, submitted = Records(store), 0
    with Workers(folder, store, target="benchmarks.budgets_and_waiting:agent") as workers:
        worker = workers.start()
        for goal in (FEW, calls // 2, calls):
            for start in range(submitted, goal, BATCH):
                asyncio.run(submit(store, min(BATCH, goal - start)))
            until(
                lambda: (
                    not any(
                        records.runs(user=ANA, status=s, limit=1) for s in ("queued", "running")
                    )
                ),
                600,
                0.2,
            )
            waiting, held, submitted = len(records.deferred()), held_by(worker.pid), goal
            times = resume_times(records)
            asyncio.run(submit(store, len(times)))
            took = f"{statistics.median(times):.2f} s | {max(times):.2f} s"
            print(f"| {name} | {waiting:,} | {held} | {took} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--uses", type=int, default=100_000)
    parser.add_argument("--calls", type=int, default=10_000)
    options = parser.parse_args()
    logging.disable()
    with private_servers() as (folder, servers):
        stores = {
            "SQLite": str(folder / "store.db"),
            "PostgreSQL": servers.start("postgres"),
        }
        print(f"| A refund, after | {FEW} uses | {options.uses:,} uses |\n|---|--:|--:|")
        for name, store in stores.items():
            few, many = asyncio.run(refund_times(store, (FEW, options.uses)))
            print(f"| {name} | {few:.2f} ms | {many:.2f} ms |", flush=True)
        print("\n| Store | Deferred calls | Threads | Memory | Resumed: median | Slowest |")
        print("|---|--:|--:|--:|--:|--:|")
        for name, store in stores.items():
            deferred_rows(name, store, folder, options.calls)


if __name__ == "__main__":
    main()
