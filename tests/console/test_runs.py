"""Answering a support question, in a browser: the list of runs, a run, and a conversation."""

import asyncio
import json
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

from playwright.async_api import expect

from tests.cli import helpdesk
from tests.cli.helpdesk import asking
from tests.console.browsing import (
    ANA,
    DIANA,
    KIM,
    LEE,
    PIXEL,
    button,
    field,
    refreshed,
    refund,
    refunding,
    search,
    shop,
)
from toolbound import AsyncAgent, AsyncToolbox, Media, ModelError, Usage, tool
from toolbound.core.messages import Citation, HostedCall
from toolbound.stats import measure_async
from toolbound.testing import ScriptedModel, Turn, call

ZONE = ZoneInfo("Asia/Kolkata")
SCRIPT = b"<svg xmlns='http://www.w3.org/2000/svg'><script>document.title = 'ran'</script></svg>"


def figure(page, label):
    return page.locator(f".figure:has(dt:text-is('{label}')) dd").first


async def test_a_search_takes_words_in_any_order_and_filters_narrow_it(page, visit):
    runs = []
    for prompt, user in [("Refund ORD-7", ANA), ("And the rest", ANA), ("Me too", DIANA)]:
        agent = AsyncAgent(ScriptedModel([call(*refunding("ORD-7")), "Done."]), [refund])
        runs.append(await agent.run(prompt, user=user))
    await agent.approve(runs[2].pending[0].id, by=LEE)
    await page.goto(f"{await visit(agent)}/runs")
    requests, both = page.locator("td.request"), ["And the rest", "Refund ORD-7"]
    for words, found in {
        "ORD-7 ana": both,
        "ana": both,
        "lee": ["Me too"],
        runs[1].calls[0].id: both[:1],
        "refund": ["Me too", *both],
    }.items():
        await search(page, words)
        await expect(requests).to_have_text(found)
    await page.get_by_text("Filters").click()
    today = datetime.fromtimestamp(runs[0].at, ZONE).date()
    for name, value, found in [
        ("User", "ana", both),
        ("Tool", "refund", both),
        ("From", today, both),
        ("To", today + timedelta(1), both),
        ("From", today + timedelta(1), []),
    ]:
        await field(page, name).fill(str(value))
        async with page.expect_navigation():
            await button(page, "Apply").click()
        await expect(requests).to_have_text(found)


async def test_each_users_conversation_is_a_page_of_its_own(page, visit, agent):
    for user in (ANA, DIANA, ANA):
        run = await agent.aio.run(f"I am {user.id}", user=user, conversation="chat")
    await agent.aio.run(asking(fetch={}), user=ANA, conversation="chat")
    await page.goto(f"{await visit(agent)}/run?id={run.id}")
    await page.get_by_role("link", name="Conversation").click()
    said = ["I am ana", "Message 1: I am ana", "I am ana", "Message 2: I am ana", "fetch"]
    await expect(page.locator(".said .prose, .entry code:not(dd *)")).to_contain_text(said)
    await expect(page.locator("main")).not_to_contain_text("diana")


async def test_a_run_shows_every_decision_with_its_clock_time(page, visit, agent):
    agent = agent.aio
    run = await agent.run(asking(["fetch", {}], mail={"to": "bo"}))
    await agent.approve(run.pending[0].id, by=KIM)
    changed = agent.replace(tools=[helpdesk.mail.with_options(version=2)])
    await agent.approve((await changed.resume(run.id)).pending[0].id, by=LEE, remember=True)
    run = await changed.resume(run.id)
    await page.goto(f"{await visit(agent)}/run?id={run.id}")
    entry = page.locator(f"#entry-{run.calls[1].id}")
    clock = f"{datetime.fromtimestamp(run.calls[1].at, ZONE):%H:%M:%S}"
    await expect(entry.locator(".clock")).to_have_text(clock)
    notes = entry.locator(".note")
    await expect(notes).to_contain_text(["Held", "Approved by kim", "Held", "by lee", "Remembered"])
    await expect(notes.locator("time")).to_have_count(5)


async def test_images_show_and_a_long_result_is_paged_and_downloaded(page, visit):
    rows = [f"row {number} hunter2" for number in range(9000)]

    @tool.read(secret={"password"})
    def export(password: str) -> list[str]:
        return rows

    @tool.read
    def photo() -> list[Media]:
        return [Media(PIXEL, "image/png"), Media(SCRIPT, "image/svg+xml")]

    looked = Turn(
        calls=(call(export, password="hunter2"), call(photo)),
        hosted=(HostedCall("web_search", '{"query": "kettles"}', "Found."),),
        reasoning="It may be dented.",
    )
    answer = Turn("It is.", citations=(Citation("javascript:alert(1)", "On dents"),))
    agent = AsyncAgent(ScriptedModel([looked, answer]), [export, photo])
    run = await agent.run(["Look", Media(PIXEL, "image/png", "dent.png")])
    base = await visit(agent)
    await page.goto(f"{base}/run?id={run.id}")
    for summary in await page.locator(".entry summary").all():
        await summary.click()
    for text in ("by the provider", "It may be dented.", "On dents"):
        await expect(page.get_by_text(text)).to_be_visible()
    for image in (page.get_by_alt_text("dent.png"), page.get_by_alt_text("file 1 of the result")):
        await image.scroll_into_view_if_needed()
        await expect(image).to_have_js_property("naturalWidth", 1)
    svg = await page.get_by_role("link", name="Download file 2").get_attribute("href")
    served = await page.request.get(base + svg)
    assert (await served.body(), served.headers["content-type"]) == (
        SCRIPT,
        "application/octet-stream",
    )
    assert served.headers["content-security-policy"].startswith("sandbox")

    await page.get_by_role("link", name="Read all").click()
    await page.get_by_role("link", name="Last").click()
    await expect(page.locator("pre")).to_contain_text("row 8999 [secret]")
    async with page.expect_download() as started:
        await page.get_by_role("link", name="Download").click()
    saved = json.loads((await (await started.value).path()).read_text())
    assert saved == [row.replace("hunter2", "[secret]") for row in rows]


async def test_a_running_call_is_shown_and_a_refresh_keeps_scroll_and_focus(page, visit):
    release = asyncio.Event()

    @tool.read
    def long() -> str:
        return "line\n" * 200

    @tool.read(secret={"pin"})
    async def slow(order: str, pin: str) -> None:
        await release.wait()

    agent = shop(long, slow)
    steps = asking(long={}, slow={"order": "ORD-7", "pin": "42"})
    running = asyncio.create_task(agent.run(steps, run_id="r"))
    base = await visit(agent)
    await page.get_by_role("link", name="Runs").click()
    await page.locator("td.request a").click()
    entry = page.locator(".entry:has(code:text-is('slow')) summary")
    await expect(entry).to_contain_text('order="ORD-7", pin="[secret]" under way')
    await expect(figure(page, "Working time")).to_contain_text(" s")
    await expect(button(page, "Resume")).to_have_count(0)
    await page.locator(".entry:has(code:text-is('long')) summary").click()
    result = page.locator(".entry[open] pre")
    await result.focus()
    await result.evaluate("result => result.scrollTop = 500")
    release.set()
    await running
    await expect(entry.locator(".took")).to_contain_text(" s")
    await refreshed(page)
    await expect(result).to_be_focused()
    await expect(result).to_have_js_property("scrollTop", 500)
    assert page.url == f"{base}/run?id=r"


async def test_resume_is_offered_only_where_it_does_something(page, visit):
    is_down = True

    def reply(request):
        if is_down:
            raise ModelError("it is down", retryable=True)
        return "Back."

    agent = AsyncAgent(ScriptedModel(reply))
    overtaken, latest = [await agent.run("Hi", conversation="chat") for _ in range(2)]
    is_down, base = False, await visit(agent)
    await page.goto(f"{base}/run?id={overtaken.id}")
    await expect(button(page, "Resume")).to_have_count(0)
    await page.goto(f"{base}/run?id={latest.id}")
    await button(page, "Resume").click()
    await expect(page.locator("#answer")).to_contain_text("Back.")


async def test_the_list_the_run_and_the_metrics_agree(page, visit):
    def model(name, *turns):
        made = ScriptedModel([Turn("Hi", calls, usage=Usage(1000, 10)) for calls in turns])
        made.name = name
        return made

    @tool.read
    def look() -> int:
        return 1

    child = AsyncAgent(model("openai:gpt-4o", (call(look),), ()), [look]).as_tool("child")
    parent = model("openai:gpt-4o", (call(child, prompt="Go"),), (call(*refunding("A")),), ())
    agent = AsyncAgent(parent, [child, refund])
    cancelled = await agent.cancel((await agent.run("Cancel me")).id)
    await agent.run("Try me", dry_run=True)
    await AsyncAgent(model("ours:unknown", ())).run("Unpriced")
    box = AsyncToolbox([refund])
    for _ in range(3):
        asked = (await box.call(*refunding("B"))).pending
    await box.approve(asked.id)
    assert (await box.call(*refunding("B"))).ok

    base = await visit(agent)
    await page.goto(f"{base}/runs")
    await expect(page.get_by_role("row", name="Try me")).to_contain_text("dry run")
    counts = ["1", "0", "0", "1,010", "3", "5,050", "3", "4,040"]
    await expect(page.locator("td.number.minor")).to_have_text(counts)
    await page.goto(f"{base}/run?id={cancelled.id}")
    await expect(figure(page, "Calls")).to_have_text("3")
    await expect(figure(page, "Tokens")).to_have_text("4,040")
    await expect(page.locator(".entry .pill").last).to_have_text("cancelled")

    await page.goto(f"{base}/metrics")
    await expect(figure(page, "Calls")).to_have_text("7")
    for text in ("0 failed, 1 cancelled", "0 calls denied", "1 dry run", "No price is known for 1"):
        await expect(page.locator("main")).to_contain_text(text)
    await expect(page.locator(".span span").first).to_contain_text("UTC")
    await expect(page.locator("g title").first).to_contain_text("UTC")
    stats = await measure_async(agent)
    assert (stats.calls.calls, stats.calls.held, stats.calls.dry) == (7, 0, 1)
    assert stats.runs.tokens == 1010 + 5050 + 4040
