"""As it is deployed: on PostgreSQL with a worker, mounted under a path behind an HTTPS proxy."""

import asyncio
import json
import re
import ssl
import subprocess
import sys

import aiohttp
import pytest_asyncio
import trustme
from aiohttp import web
from playwright.async_api import expect
from starlette.applications import Starlette
from starlette.routing import Mount

from tests.cli.helpdesk import effects
from tests.console import deployed
from tests.console.browsing import approve_edit, button, field, open_editor, search
from tests.models.loopback import Loopback
from tests.shared import ROOT, shared_data
from toolbound import Principal
from toolbound.console import Console

PEOPLE = {name: Principal(name, {"finance", "audit"}, "acme") for name in ("ana", "lee", "kim")}


def recorded_replies():
    """Return two recorded streams of one model: a call of `add`, and a plain answer."""
    lines = shared_data("recorded/anthropic.jsonl").read_bytes().splitlines()
    streams = [
        record["response"]
        for record in map(json.loads, lines)
        if isinstance(record["response"], str) and "claude-haiku-4-5" in record["request"]["model"]
    ]
    return [
        next(text for text in streams if wanted in text and "server_tool" not in text)
        for wanted in ('"name":"add"', '"stop_reason":"end_turn"')
    ]


@pytest_asyncio.fixture(loop_scope="session")
async def application(agent, postgres_url, monkeypatch):
    asks, answers = recorded_replies()
    provider = await Loopback(
        [lambda seen: answers if b"tool_result" in seen.raw else asks]
    ).start()
    monkeypatch.setenv("PROVIDER_URL", f"{provider.url}/v1")
    monkeypatch.setenv("TOOLBOUND_STORE", postgres_url)
    command = [sys.executable, "-m", "toolbound", "worker", "tests.console.deployed:agent"]
    with subprocess.Popen(command, cwd=ROOT) as worker:
        yield deployed.build().aio
        worker.terminate()
    await provider.stop()


@pytest_asyncio.fixture(loop_scope="session")
async def address(application, serve):
    """The console has no tool, and the proxy sends it another host than the browser's."""
    console = Console(
        login=lambda request: PEOPLE.get(request.cookies.get("who")), auditors={"audit"}
    )
    port = await serve(Starlette(routes=[Mount("/ops/console", console)]))
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    trustme.CA().issue_cert("127.0.0.1").configure_cert(tls)
    async with aiohttp.ClientSession(f"http://127.0.0.1:{port}") as upstream:

        async def forward(request):
            headers = {name: text for name, text in request.headers.items() if name != "Host"}
            async with upstream.request(
                request.method,
                request.rel_url,
                headers=headers | {"X-Forwarded-Proto": "https"},
                data=await request.read() or None,
                allow_redirects=False,
            ) as answer:
                body = await answer.read()
                return web.Response(body=body, status=answer.status, headers=answer.headers)

        proxy = web.ServerRunner(web.Server(forward, access_log=None), shutdown_timeout=0.1)
        await proxy.setup()
        await web.TCPSite(proxy, "127.0.0.1", 0, ssl_context=tls).start()
        yield f"https://127.0.0.1:{proxy.addresses[0][1]}/ops/console"
        await proxy.cleanup()


async def test_an_approver_edits_loses_a_race_searches_and_sees_the_cost(
    application, address, page
):
    await page.context.add_cookies([{"name": "who", "value": "lee", "url": address}])
    await page.goto(f"{address}/")
    runs = []
    for order in ("ORD-7", "ORD-8"):
        submitted = await application.submit(f"Credit {order}", user=PEOPLE["ana"])
        runs.append(await application.wait(submitted))
    edited, raced = (page.locator(f"#{run.pending[0].id}") for run in runs)

    await open_editor(edited)
    await field(edited, "x").fill("1.5")
    await button(edited, "Review changes").click()
    await expect(edited.get_by_role("alert")).to_contain_text("x: must be an integer")
    await field(edited, "x").fill("5000")
    await approve_edit(edited)
    await expect(edited).to_contain_text("change was refused (At most 1000.)")
    await field(edited, "x").fill("77")
    await approve_edit(edited)
    await expect(edited.locator(".record .verdict")).to_contain_text("Applied")

    async def approve_first(route):
        await application.approve(runs[1].pending[0].id, by=PEOPLE["kim"])
        await route.continue_()

    await page.route("**/deny", approve_first)
    await button(raced, "Deny").click()
    await expect(raced.locator(".record")).to_contain_text(re.compile("by kim.*Applied", re.S))
    assert [effect[1] for effect in effects()] == [77, runs[1].calls[0].arguments["x"]]

    done = await asyncio.gather(*(application.wait(run.id) for run in runs))
    usage = done[0].usage
    cost = f"${(usage.input_tokens * 1 + usage.output_tokens * 5) / 1e6:.4f}"  # the list price
    await page.get_by_role("link", name="Runs").click()
    await search(page, "77 lee ana")
    await page.get_by_role("link", name="Credit").click()
    await expect(page.locator("h1")).to_have_text("Credit ORD-7")
    await expect(page.locator(".figure").last).to_have_text(f"Cost{cost}")
    await page.get_by_role("link", name="Metrics").click()
    await expect(page.locator(".figure").last).to_contain_text(f"successful task{cost}")
