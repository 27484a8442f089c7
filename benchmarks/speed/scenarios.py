"""What every contender is asked to do, and the tools that it does it with."""

import asyncio
import threading
from typing import Literal, NamedTuple


class Scenario(NamedTuple):
    steps: int = 5  # model turns; the last is the answer
    tools: int = 10
    calls: int = 1  # in each turn but the last
    result: int = 40  # characters
    chunks: int = 5  # of the answer
    latency: float = 0.0
    gap: float = 0.0  # between the streamed calls of a turn
    first_call: float = 0.0  # how long the first call of a turn takes
    at_once: int = 1
    is_sync: bool = False  # the tools are plain functions, which frameworks run in threads
    runs: int = 20  # in each timed round


SCENARIOS = {
    "start": Scenario(steps=2),
    "short": Scenario(),
    "long": Scenario(steps=200, result=1000, runs=1),
    "wide": Scenario(tools=100, runs=10),
    "chunks": Scenario(steps=1, chunks=2000, runs=2),
    "fan": Scenario(steps=2, calls=50, runs=8),
    "sync-fan": Scenario(steps=2, calls=50, runs=8, is_sync=True),
    "crowd": Scenario(steps=3, latency=0.1, at_once=500, runs=1),
    "overlap": Scenario(steps=2, calls=4, gap=0.25, first_call=1.0, runs=1),
}
PROMPT = "Look the stock up."
executed = [0]
counting = threading.Lock()


def make_tools(scenario):
    def make(number):
        async def look_up(
            sku: str, count: int, price: float, urgent: bool, lane: Literal["air", "sea"]
        ) -> str:
            """Look up the stock of an article in one warehouse.

            Args:
                sku: The article.
                count: How many are wanted.
                price: The highest price for one.
                urgent: Whether it is needed this week.
                lane: How it would travel.
            """
            executed[0] += 1
            if scenario.first_call and count == 0:
                await asyncio.sleep(scenario.first_call)
            return (f"{sku} is in stock. " * scenario.result)[: scenario.result]

        def plain(
            sku: str, count: int, price: float, urgent: bool, lane: Literal["air", "sea"]
        ) -> str:
            with counting:
                executed[0] += 1
            return (f"{sku} is in stock. " * scenario.result)[: scenario.result]

        chosen = plain if scenario.is_sync else look_up
        chosen.__name__ = chosen.__qualname__ = f"look_up_{number}"
        chosen.__doc__ = look_up.__doc__
        return chosen

    return [make(number) for number in range(scenario.tools)]


def plain_definitions(functions):
    """The tools as JSON, for the contenders that derive nothing from a signature."""
    properties = {
        "sku": {"type": "string", "description": "The article."},
        "count": {"type": "integer", "description": "How many are wanted."},
        "price": {"type": "number", "description": "The highest price for one."},
        "urgent": {"type": "boolean", "description": "Whether it is needed this week."},
        "lane": {"type": "string", "enum": ["air", "sea"], "description": "How it would travel."},
    }
    parameters = {"type": "object", "properties": properties, "required": list(properties)}
    return [
        {
            "type": "function",
            "function": {
                "name": f.__name__,
                "description": f.__doc__.splitlines()[0],
                "parameters": parameters,
            },
        }
        for f in functions
    ]
