"""The example's page, built from its source, in headless Chromium."""

import base64
import os
import shutil
import subprocess
import threading

import pytest
from playwright.async_api import async_playwright, expect

from examples.chat import server
from tests.console.conftest import OFFLINE
from tests.ui.shop import StreamingModel, Think
from toolbound import ModelError
from toolbound.testing import call

DOT = base64.b64decode("R0lGODlhAQABAIAAAOCgMAAAACwAAAAAAQABAAACAkQBADs=")
MARKUP = "<img src=x onerror=alert(1)>"


@pytest.fixture(scope="module")
def built(packages, tmp_path_factory):
    """Runs the example's own build command, on the packages that are installed for the tests."""
    folder = tmp_path_factory.mktemp("page")
    for name in ("package.json", "page.jsx"):
        shutil.copy(server.HERE / name, folder)
    (folder / "node_modules").symlink_to(packages / "node_modules")
    command = ["npm", "run", "--offline", "--no-update-notifier", "build"]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    return folder / "dist"


@pytest.fixture
async def visit(built, serve, own_store, tmp_path, monkeypatch):
    chromium = os.environ.get("TOOLBOUND_TEST_CHROMIUM") or shutil.which("chromium")
    if not chromium:
        pytest.skip("there is no chromium on the PATH, nor in TOOLBOUND_TEST_CHROMIUM")
    monkeypatch.chdir(tmp_path)

    async def start(scripts):
        agent = server.agent.replace(model=StreamingModel(scripts), store=own_store)
        await page.goto(serve(server.build_app(agent, built)))
        return page

    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=chromium, args=OFFLINE)
        page, faults = await browser.new_page(timezone_id="Asia/Tokyo"), []
        page.on("pageerror", lambda error: faults.append(error))
        page.on("dialog", lambda dialog: faults.append(dialog.message))
        yield start
        await browser.close()
    assert faults == []


async def say(page, text):
    await page.get_by_label("Message").fill(text)
    await page.get_by_role("button", name="Send").click()


async def test_a_person_orders_and_reloads_on_the_way(visit):
    go_on = threading.Event()
    turns = [
        [Think("The photo shows a lamp."), call("ask_user", question="How many lamps?")],
        call("get_price", item="lamp"),
        ["A lamp costs $40.", call("place_order", item="lamp", quantity=2)],
        call("local_time"),
        ["They will arrive ", go_on, f"tomorrow. {MARKUP}"],
    ]
    page = await visit({"I want this.": turns})
    photo = {"name": "lamp.gif", "mimeType": "image/gif", "buffer": DOT}
    await page.get_by_label("Attachments").set_input_files(photo)
    await say(page, "I want this.")
    await page.get_by_label("How many lamps?").fill("two")
    await page.get_by_role("button", name="Answer").click()
    await expect(page.get_by_text("Order 2 × lamp for $80?")).to_be_visible()

    await page.reload()
    await page.get_by_role("button", name="Approve").dblclick()
    await expect(page.get_by_text("They will arrive")).to_be_visible()
    await expect(page.get_by_text("GMT+0900")).to_be_visible()

    await page.reload()
    await expect(page.get_by_text("They will arrive")).to_be_visible()
    go_on.set()
    await expect(page.get_by_text(f"They will arrive tomorrow. {MARKUP}")).to_be_visible()
    await expect(page.get_by_role("button", name="Send")).to_be_visible()
    streamed = await page.locator("main").inner_text()

    await page.reload()
    await expect(page.get_by_alt_text("lamp.gif")).to_have_js_property("naturalWidth", 1)
    assert await page.locator("main").inner_text() == streamed
    (order,) = server.ORDERS.read_text().splitlines()
    assert order.split()[1:] == ["lamp", "2", "80"]


async def test_a_person_stops_one_answer_and_retries_another(visit):
    page = await visit(
        {"Talk.": [["Once upon", threading.Event()]], "Hello.": [[ModelError("down"), "Welcome."]]}
    )
    await say(page, "Talk.")
    await expect(page.get_by_text("Once upon")).to_be_visible()
    await page.get_by_role("button", name="Stop").click()
    await expect(page.get_by_text("Stopped.")).to_be_visible()
    await say(page, "Hello.")
    await page.get_by_role("button", name="Try again").click()
    await expect(page.get_by_text("Welcome.")).to_be_visible()
