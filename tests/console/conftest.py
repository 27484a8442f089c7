import asyncio
import os
import shutil
import socket

import pytest
import pytest_asyncio
import uvicorn
from playwright.async_api import async_playwright, expect

from tests.cli import helpdesk
from toolbound.console import Console

OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]

expect.set_options(timeout=30_000)


@pytest.fixture
def agent(own_store, tmp_path, monkeypatch):
    monkeypatch.setenv("HELPDESK_LEDGER", str(tmp_path / "ledger"))
    return helpdesk.build()


@pytest_asyncio.fixture(scope="session", loop_scope="session")
async def browser():
    """One Chromium for all tests, which therefore share a loop. Each page has its own profile."""
    chromium = os.environ.get("TOOLBOUND_TEST_CHROMIUM") or shutil.which("chromium")
    if not chromium:
        pytest.skip("there is no chromium on the PATH, nor in TOOLBOUND_TEST_CHROMIUM")
    async with async_playwright() as playwright:
        yield await playwright.chromium.launch(executable_path=chromium, args=OFFLINE)


def pytest_itemcollected(item):
    if "browser" in item.fixturenames:
        item.add_marker(pytest.mark.asyncio(loop_scope="session"), append=False)


@pytest_asyncio.fixture(loop_scope="session")
async def page(browser):
    """A page on a clock 5:30 ahead of UTC. It must ask one host and raise nothing."""
    page = await browser.new_page(timezone_id="Asia/Kolkata", ignore_https_errors=True)
    faults, hosts = [], set()
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda line: "Policy" in line.text and faults.append(line.text))
    page.on("request", lambda request: hosts.add(request.url.split("/")[2]))
    yield page
    await page.close()
    assert (faults, len(hosts)) == ([], 1)


@pytest_asyncio.fixture(loop_scope="session")
async def serve():
    """Gives a function that serves an ASGI application on this test's loop, and gives its port."""
    running = []

    async def start(app):
        listener = socket.create_server(("127.0.0.1", 0))
        config = uvicorn.Config(app, log_config=None, lifespan="off", timeout_graceful_shutdown=1)
        server = uvicorn.Server(config)
        running.append((server, asyncio.create_task(server.serve([listener]))))
        return listener.getsockname()[1]

    yield start
    for server, serving in running:
        server.should_exit = True
        await serving


@pytest.fixture
def visit(agent, serve, page):
    """Gives a function that opens a console's inbox, and gives its address."""

    async def open_console(source, **options):
        console = Console(source, **options)
        base = f"http://127.0.0.1:{await serve(console)}"
        await page.goto(console.url(base))
        return base

    return open_console
