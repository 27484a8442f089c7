"""`toolbound console` as a process, in headless Chromium."""

import re
import signal
import subprocess
import sys

import pytest
from playwright.async_api import expect

from tests.cli import backoffice
from tests.cli.helpdesk import HOSTILE, SHOWN, asking, effects
from tests.console.browsing import approve_edit
from tests.shared import ROOT
from toolbound import Budget, Principal

REFUND = asking(refund={"order": "A", "amount": 5})


@pytest.fixture
def address(agent, request):
    served = f"tests.cli.{getattr(request, 'param', 'helpdesk')}:agent"
    command = [sys.executable, "-m", "toolbound", "console", served, "--port", "0"]
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, text=True) as server:
        yield re.search(r"http://127\.0\.0\.1:\S+", server.stdout.readline())[0]
        server.send_signal(signal.SIGINT)
    assert server.returncode == 130


async def test_a_refund_arrives_live_and_is_applied_once(agent, page, address):
    await page.goto(address)
    await expect(page.get_by_text("Nothing waits for you")).to_be_visible()
    assert "token" not in page.url
    run = await agent.aio.run(REFUND)
    await expect(page.get_by_text("Pay back 5 for A")).to_be_visible()
    await page.get_by_role("button", name="Approve").dblclick()
    await expect(page.locator(".record")).to_contain_text("Approved by (application)")
    await expect(page.locator(".record .verdict")).to_contain_text("Applied")
    await page.get_by_role("link", name="View run").first.click()
    await expect(page.get_by_role("heading", name="Answer")).to_be_visible()
    await expect(page.locator(".entry .pill")).to_have_text("applied")
    assert (await agent.aio.get(run.id)).status == "done"
    assert effects() == [["refund", "A", 5]]


async def test_cards_stay_in_place_and_keep_what_was_typed(agent, page, address):
    elsewhere, changed, denied = [await agent.aio.run(REFUND) for _ in range(3)]
    await agent.aio.run(asking(ship={"order": "1"}))
    await page.goto(address)
    gone, edited, refused, unknown = await page.locator("article").all()
    await edited.get_by_text("Edit before approving").click()
    await edited.get_by_label("amount").fill("lots")
    await edited.hover()
    place = await edited.bounding_box()
    await agent.aio.deny(elsewhere.pending[0].id)
    await expect(gone).to_contain_text("Denied by")
    assert await edited.bounding_box() == place

    await edited.get_by_role("button", name="Review changes").click()
    await expect(edited).to_contain_text("amount: a number is written")
    await edited.get_by_label("amount").fill("2")
    await approve_edit(edited)
    await refused.get_by_label("Reason").fill("too late")
    await refused.get_by_label("Reason").press("Enter")
    await unknown.get_by_role("button", name="It took effect").click()
    await expect(page.locator("article.closed")).to_have_count(4)
    assert "too late" in (await agent.aio.wait(denied.id)).output
    assert await agent.aio.unresolved() == []
    await agent.aio.wait(changed.id)
    assert effects() == [["refund", "A", 2]]


async def test_hostile_text_shows_as_text_and_fits_a_phone(agent, page, address):
    await agent.aio.run(HOSTILE)
    steps = [["fetch", {}], [HOSTILE, {}], ["refund", {"order": HOSTILE + "w" * 500, "amount": 1}]]
    run = await agent.aio.run(asking(*steps), user=Principal(HOSTILE))
    await page.set_viewport_size({"width": 360, "height": 740})
    await page.goto(address)
    for path in ("/", "/?view=list", "/runs", f"/run?id={run.id}", "/metrics"):
        await page.goto(address.partition("/?")[0] + path)
        await expect(page.locator(".card").first).to_be_visible()
        text = await page.locator("main").text_content()
        assert (SHOWN + r"\x1b[2J" in text) or path == "/metrics"
        assert not re.search("[\x1b\x07\u202e]", text)
        assert await page.locator("main img").count() == 0
        assert await page.evaluate("() => document.documentElement.scrollWidth") <= 360, path


@pytest.mark.parametrize("address", ["backoffice"], indirect=True)
async def test_deferred_calls_are_completed_on_their_cards(page, address):
    agent = backoffice.build().aio
    export = await agent.run(asking(export={"table": "orders"}))
    question = await agent.run(asking(ask_user={"question": "How many?"}))
    await page.goto(address)
    job, asked = await page.locator("article").all()
    await expect(job).to_contain_text("should come by itself")
    await job.get_by_label("The result").fill("many")
    await job.get_by_role("button", name="Complete").click()
    await expect(job).to_contain_text("not what export declares")
    await job.get_by_label("The result").fill('{"rows": 3}')
    await job.get_by_role("button", name="Complete").click()
    await asked.get_by_label("answer").fill("42")
    await asked.get_by_role("button", name="Answer").click()
    await expect(page.get_by_text("Completed by")).to_have_count(2)
    ended = [await agent.wait(run.id) for run in (export, question)]
    assert [run.calls[0].result for run in ended] == [{"rows": 3}, "42"]


@pytest.mark.parametrize("address", ["backoffice"], indirect=True)
async def test_an_open_card_shows_later_messages_and_what_is_left_of_a_budget(page, address):
    agent = backoffice.build().aio
    spend = backoffice.spend.with_options(approval="always", budget=Budget("amount", 100))
    await agent.run(asking(credit={"amount": 5}), conversation="chat")
    await agent.replace(tools=[spend]).run(asking(spend={"amount": 70}))
    await page.goto(address)
    background, budgeted = await page.locator("article").all()
    await expect(budgeted).to_contain_text("100 of 100 per day is left, and this takes 70.")
    await background.get_by_text("Edit before approving").click()
    await background.get_by_label("amount").fill("2")

    await agent.run("Two is enough.", conversation="chat")
    await agent.run(asking(spend={"amount": 40}))
    await expect(background).to_contain_text("Two is enough.")
    await expect(budgeted).to_contain_text("which is 10 over. Approving will not let it go over")
    await expect(budgeted.get_by_role("button", name="Approve")).to_have_count(0)
    await approve_edit(background)
    await page.get_by_role("link", name="Runs").click()
    await expect(page.get_by_text("Follow-up on background calls")).to_be_visible()
    assert effects() == [["spend", 40], ["credit", 2]]
