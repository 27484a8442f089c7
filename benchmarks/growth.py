"""How the first call of a new process, and `pending()`, grow with what the store holds.

python -m benchmarks.growth [--calls 100000] [--runs 10000]
"""

import argparse
import asyncio
import logging
import multiprocessing
import statistics
import tempfile
import time
from collections.abc import Awaitable, Callable
from pathlib import Path

from toolbound import AsyncAgent, AsyncRecords, AsyncToolbox, Principal, tool
from toolbound.testing import ScriptedModel, call

USERS = (Principal("ana"), Principal("lee"))


@tool.read(trusted=True)
async def look(order: int) -> str:
    return f"Order {order} has shipped."


@tool.write
async def note(order: int) -> bool:
    return True


@tool.write(approval="always")
async def refund(order: int) -> bool:
    return True


async def milliseconds(work: Callable[[], Awaitable[object]]) -> float:
    began = time.perf_counter()
    await work()
    return (time.perf_counter() - began) * 1000


async def fill_conversation(store: Path, calls: int) -> None:
    box = AsyncToolbox([look, note], store=store)
    for order in range(calls):
        await box.call("look" if order % 10 else "note", {"order": order}, request_id=str(order))


def first_call(store: Path, name: str, order: int) -> float:
    async def timed() -> float:
        # The same code is run on another store first, so that imports are not counted.
        await AsyncToolbox([look, note, refund], store=":memory:").call(name, {"order": order})
        box = AsyncToolbox([look, note, refund], store=store)
        return await milliseconds(lambda: box.call(name, {"order": order}, request_id=str(order)))

    return asyncio.run(timed())


def in_new_processes(store: Path, name: str) -> float:
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        return statistics.median(pool.apply(first_call, (store, name, -n)) for n in range(1, 4))


async def fill_questions(store: Path, count: int) -> None:
    box = AsyncToolbox([refund], store=store, model_in_loop=False)
    for order in range(count):
        await box.call("refund", {"order": order}, user=USERS[order % 2])


async def fill_runs(store: Path, count: int) -> None:
    model = ScriptedModel([call(refund, order=1)])
    agent = AsyncAgent(model, [refund], store=store)
    for number in range(count):
        await agent.run("Refund it.", user=Principal(f"user-{number % 1000}"))
        model.requests.clear()


def listing(store: Path, **options: object) -> float:
    async def timed() -> float:
        records = AsyncRecords(store)
        times = [await milliseconds(lambda: records.pending(**options)) for _ in range(5)]
        return statistics.median(times)

    return asyncio.run(timed())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--calls", type=int, default=100_000)
    parser.add_argument("--runs", type=int, default=10_000)
    sizes = parser.parse_args()
    logging.disable()
    print("| ms | Size | At a tenth of it | At that size |\n|---|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as folder:

        def stores(fill: Callable[[Path, int], Awaitable[None]], size: int) -> list[Path]:
            paths = {n: Path(folder, f"{fill.__name__}-{n}.db") for n in (size // 10, size)}
            for count, path in paths.items():
                asyncio.run(fill(path, count))
            return list(paths.values())

        def row(label: str, size: int, times: list[float]) -> None:
            print(f"| {label} | {size:,} | {times[0]:.1f} | {times[1]:.1f} |", flush=True)

        paths = stores(fill_conversation, sizes.calls)
        for label, name in (("a read", "look"), ("a write", "note"), ("a question", "refund")):
            times = [in_new_processes(path, name) for path in paths]
            row(f"A new process's first call in a conversation: {label}", sizes.calls, times)
        row(
            "`pending()`, two users' questions",
            400,
            list(map(listing, stores(fill_questions, 400))),
        )
        paths = stores(fill_runs, sizes.runs)
        for label, options in (
            ("all", {}),
            ("a page of 50", {"limit": 50}),
            ("one user's", {"user": Principal("user-7")}),
        ):
            times = [listing(path, **options) for path in paths]
            row(f"`pending()` of waiting runs: {label}", sizes.runs, times)


if __name__ == "__main__":
    main()
