"""Round trips to PostgreSQL, counted on the wire. A step is one model turn with its one call.

python -m benchmarks.cluster.round_trips
"""

import asyncio
import json
from collections.abc import Awaitable

from benchmarks.cluster.harness import private_servers
from benchmarks.cluster.relay import Relay
from toolbound import AsyncAgent, Limits, tool
from toolbound.testing import ScriptedModel, call

COMMIT = b"COMMIT\0"  # the whole statement, and not READ COMMITTED


@tool.read
async def read(number: int) -> int:
    """A read."""
    return number


@tool.write
async def write(number: int) -> int:
    """A write."""
    return number


keyed = write.with_options(name="keyed", key="{number}")
asking = write.with_options(name="asking", approval="always")


async def count(url: str) -> dict[str, dict[str, float]]:
    """For each piece of work: its round trips, and how many of them commit."""
    numbers = iter(range(10**9))

    def agent(name: str, steps: int) -> AsyncAgent:
        script = [*(call(name, number=next(numbers)) for _ in range(steps)), "Done."]
        tools = [read, write, keyed, asking]
        return AsyncAgent(ScriptedModel(script), tools, store=relay.url, limits=Limits(steps=99))

    async def cost(work: Awaitable[object]) -> dict[str, float]:
        relay.requests.clear()
        await work
        # The heartbeat and new connections go by the clock, not by the step.
        aside = (b"INTO workers", b"client_encoding")
        sent = [r for r in relay.requests if not any(mark in r for mark in aside)]
        # A heartbeat that reads something commits in a second trip.
        beats = sum(b"INTO workers" in r and COMMIT not in r for r in relay.requests)
        return {"trips": len(sent) - beats, "commits": sum(COMMIT in r for r in sent) - beats}

    with Relay(url) as relay:
        warm = agent("write", 1)
        await warm.run("Go")
        base = await cost(agent("read", 0).run("Go"))
        found = {"a run that only answers": base}
        for name in ("read", "write", "keyed"):
            total = await cost(agent(name, 10).run("Go"))
            found[f"each step: {name}"] = {key: (total[key] - base[key]) / 10 for key in total}
        found["submit"] = await cost(warm.submit("Go"))
        waiting = await (asker := agent("asking", 1)).run("Go")
        found["approve"] = await cost(asker.approve(waiting.pending[0].id))
        found["resume: the approved write, and the answer"] = await cost(asker.resume(waiting.id))
    return found


if __name__ == "__main__":
    with private_servers() as (_, servers):
        print(json.dumps(asyncio.run(count(servers.start("postgres"))), indent=2))
