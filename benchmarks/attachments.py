"""CPU for 200 steps with a 2 MB image in the history: python -m benchmarks.attachments

The baseline is a bare aiohttp session that posts the image's base64, encoded beforehand, as often.
It does so in two ways: from a `BytesIO`, as aiohttp advises for a large body, and as plain bytes,
which is cheaper. Each ratio is given to both. The store's size is that after one such run.
"""

import asyncio
import base64
import contextlib
import io
import multiprocessing
import random
import socket
import sqlite3
import tempfile
import time
from functools import partial

import aiohttp

from benchmarks.dialects import PROVIDERS, serve
from benchmarks.speed.scenarios import PROMPT, Scenario, make_tools
from toolbound import AsyncAgent, Limits, Media, Model, tool
from toolbound.core.messages import Results, ToolResult, UserMessage
from toolbound.models.base import Request
from toolbound.models.reader import Deaf

STEPS = 200
ROUNDS = 3
IMAGE = Media(b"\x89PNG" + random.Random(0).randbytes(2_000_000), "image/png")


async def bare(wrap, url, name):
    body = base64.b64encode(IMAGE.data)
    async with aiohttp.ClientSession() as session:
        for _ in range(STEPS):
            async with session.post(url, data=wrap(body)) as response:
                await response.read()


async def model_alone(url, name):
    model = Model(name, base_url=url)
    request = Request([UserMessage(PROMPT, (PROMPT, IMAGE))])
    for _ in range(STEPS):
        request.history += [await model.complete(request, Deaf()), Results((ToolResult("ok"),))]


async def whole_run(url, name, store="runs.db"):
    tools = [tool.read(f) for f in make_tools(Scenario())]
    agent = AsyncAgent(Model(name, base_url=url), tools, limits=Limits(None, None), store=store)
    assert (await agent.run([PROMPT, IMAGE])).steps == STEPS


def cpu_ms(work, url, provider):
    before = time.process_time()
    asyncio.run(work(f"{url}/{provider}/streamed/{STEPS}/v1", f"{provider}:m"))
    return (time.process_time() - before) * 1e3


def store_megabytes(url, provider):
    cpu_ms(partial(whole_run, store=f"{provider}.db"), url, provider)
    query = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
    with contextlib.closing(sqlite3.connect(f"{provider}.db")) as database:
        return database.execute(query).fetchone()[0] / 1e6


def main():
    listener = socket.create_server(("127.0.0.1", 0))
    multiprocessing.get_context("fork").Process(target=serve, args=[listener], daemon=True).start()
    url = f"http://127.0.0.1:{listener.getsockname()[1]}"
    works = partial(bare, io.BytesIO), partial(bare, bytes), model_alone, whole_run
    print("| ms of CPU | `BytesIO` | bytes | `Model` alone | a whole run | store |")
    print("|---|--:|--:|--:|--:|--:|")
    for provider in PROVIDERS:
        size = store_megabytes(url, provider)
        rounds = [[cpu_ms(work, url, provider) for work in works] for _ in range(ROUNDS)]
        advised, plain, *others = map(min, zip(*rounds, strict=True))
        cells = " | ".join(f"{ms:.0f} ({ms / advised:.2f}, {ms / plain:.2f})" for ms in others)
        print(f"| `{provider}` | {advised:.0f} | {plain:.0f} | {cells} | {size:.1f} MB |")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        main()
