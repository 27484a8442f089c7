"""Waiting for a condition, with a deadline."""

import asyncio
import inspect


async def until(look):
    """Return the first true answer of a function, which may be async."""
    async with asyncio.timeout(50):
        while True:
            found = look()
            if found := await found if inspect.isawaitable(found) else found:
                return found
            await asyncio.sleep(0.02)
