"""Working through the inbox, in a browser."""

import asyncio

from playwright.async_api import expect

from tests.cli.helpdesk import asking, effects
from tests.console.browsing import (
    ANA,
    DIANA,
    KIM,
    LEE,
    button,
    field,
    open_editor,
    refreshed,
    refund,
    refunding,
    search,
    shop,
)
from toolbound import AsyncAgent, AsyncToolbox, Budget, Usage
from toolbound.testing import ScriptedModel, Turn, call


async def test_a_typed_result_stays_with_its_own_call_through_back(page, visit):
    agent = shop()
    first, second = [await agent.run(asking(pay={"order": order})) for order in "AB"]
    await visit(agent)
    one, other = (page.locator(f"#{run.calls[0].id}") for run in (first, second))
    await one.get_by_text("Add a note or a result").click()
    await one.get_by_label("The result").fill("receipt for A")
    await one.get_by_role("link", name="View run").click()
    await expect(one.get_by_label("The result")).to_have_value("receipt for A")
    await button(one, "It took effect").click()
    await expect(one).to_contain_text("Resolved by")
    await page.go_back()
    await expect(other.get_by_label("The result")).to_have_value("")
    await button(other, "It took effect").click()
    await expect(other).to_contain_text("Resolved by")
    results = [(await agent.get(run.id)).calls[0].result for run in (first, second)]
    assert results[0] == "receipt for A" and "receipt" not in str(results[1])


async def test_a_repeat_goes_on_by_itself_once_its_twin_is_settled(page, visit):
    agent = shop()
    await agent.run(asking(pay={"order": "A"}), conversation="chat")
    repeat = await agent.run(asking(pay={"order": "A"}), conversation="chat")
    await visit(agent)
    unknown, waiting = await page.locator("article").all()
    await expect(waiting).to_contain_text("may or may not have taken effect")
    await button(unknown, "It took effect").click()
    await expect(waiting.locator(".record")).to_contain_text("the reason to ask went away")
    await expect(waiting.locator(".record .verdict")).to_contain_text("Duplicate")
    await expect(waiting.get_by_role("button")).to_have_count(0)
    assert (await agent.wait(repeat.id)).status == "done"
    assert effects() == [["pay", "A"]]


async def test_the_keyboard_decides_only_the_card_that_it_is_on(page, visit):
    agent = shop()
    await agent.run(asking(refunding("A" + "\nlong" * 60)), user=ANA)
    await agent.run(asking(refunding("B")), user=DIANA)
    await visit(agent)
    first, second = await page.locator("article").all()
    keys = page.keyboard

    async def tab_to(target):
        for _ in range(30):
            await keys.press("Tab")
            if await target.evaluate("target => target === document.activeElement"):
                return
        raise AssertionError("the keyboard does not reach it")

    await tab_to(button(first, "Approve"))
    for part in (button(first, "Approve"), first.get_by_text("ana", exact=True)):
        await expect(part).to_be_in_viewport(ratio=1)
    await tab_to(first.get_by_text("Edit before approving"))
    await keys.press("Enter")
    await tab_to(field(first, "amount"))
    await keys.type("3")
    await keys.press("Tab")
    await expect(button(first, "Review changes")).to_be_focused()
    await keys.press("Enter")
    await expect(first.locator(".review")).to_be_focused()
    await refreshed(page)
    await keys.press("Tab")
    await expect(button(first, "Approve with these changes")).to_be_in_viewport(ratio=1)
    await keys.press("Enter")
    await expect(first.locator(".record .verdict")).to_contain_text("Applied")
    await expect(first).to_be_focused()
    await keys.press("Enter")
    await refreshed(page)
    await expect(button(second, "Approve")).to_be_visible()
    assert [effect[2] for effect in effects()] == ["3"]


async def test_a_denial_that_comes_too_late_shows_who_approved_and_it_stays(page, visit):
    agent = shop()
    run = await agent.run(asking(refunding("A")))
    await visit(agent, by=LEE)

    async def approve_first(route):
        await agent.approve(run.pending[0].id, by=KIM)
        await route.continue_()

    await page.route("**/deny", approve_first)
    await button(page, "Deny").click()
    await expect(page.get_by_role("alert")).to_contain_text("Not recorded")
    await agent.resume(run.id)
    await expect(page.locator(".record .verdict")).to_contain_text("Applied")
    await expect(page.locator(".record")).to_contain_text("Approved by kim")
    await expect(page.get_by_role("alert")).to_contain_text("Not recorded")


async def test_sixty_calls_are_counted_searched_filtered_and_paged(page, visit):
    agent = shop()
    runs = [
        await agent.run(asking(refunding(f"ORD-{n}")), user=ANA if n % 2 else DIANA)
        for n in range(59)
    ]
    await agent.run(asking(pay={"order": "ORD-7"}), user=ANA)
    await visit(agent)
    cards, tabs = page.locator("article"), page.get_by_role("navigation", name="Kind")
    await expect(page.locator("#badge")).to_have_text("60")
    await expect(tabs).to_have_text("All 60 Approvals 59 Unknown outcomes 1 Deferred 0")
    await field(cards.nth(24), "Reason for denying, which the model is told").fill("too old")
    await page.get_by_role("link", name="Next page").click()
    await expect(cards.first).to_contain_text("ORD-25")
    await expect(cards.nth(24).get_by_label("Reason")).to_have_value("")
    await page.get_by_role("link", name="First page").click()
    await expect(cards.nth(24).get_by_label("Reason")).to_have_value("too old")

    # A call that comes back to the head of the list pushes the last card off the server's page.
    await agent.approve(runs[0].pending[0].id, arguments={"order": "ORD-0b"})
    await expect(cards).to_have_count(26)
    await agent.replace(tools=[refund.with_options(version=2)]).resume(runs[0].id)
    await expect(cards.first).to_contain_text("the tool has changed")
    await expect(page.locator("article.closed")).to_have_count(0)
    await expect(button(cards.last, "Approve")).to_be_visible()

    await search(page, "ana ORD-7")
    await expect(cards).to_have_count(2)
    await expect(page.locator("#badge")).to_have_text("60")
    await page.get_by_text("Filters").click()
    await field(page, "Tool").fill("pay")
    await button(page, "Apply").click()
    await expect(tabs).to_contain_text("All 1 Approvals 0")


async def test_like_calls_are_decided_together_after_each_is_shown(page, visit):
    agent = shop()
    runs = [await agent.run(asking(refunding(order))) for order in "ABCD"]
    await agent.run(asking(letter={"body": "Hello"}))
    await visit(agent, by=LEE)
    await page.get_by_role("link", name="List").click()
    await button(page, "Choose all of the same tool").click()
    await refreshed(page)
    await button(page, "See the chosen calls").click()
    await expect(page.locator(".preview")).to_have_text([f"Pay back 5 for {n}" for n in "ABCD"])
    cards = await page.locator("article").all()
    await cards[1].get_by_role("checkbox").uncheck()
    await agent.approve(runs[2].pending[0].id)
    await agent.replace(tools=[refund.with_options(version=2)]).resume(runs[2].id)
    await expect(cards[2]).to_contain_text("the tool has changed")
    await expect(cards[2].get_by_role("checkbox")).not_to_be_checked()
    await button(page, "Approve the ticked calls").click()
    await expect(page.locator("#notice")).to_contain_text("Approved 2 of 2.")
    await expect(page.locator(".record .verdict")).to_contain_text(["Applied"] * 2)
    assert sorted(effect[1] for effect in effects()) == ["A", "D"]
    assert len(await agent.pending()) == 3


async def test_enter_only_unticks_a_call_and_back_does_not_tick_it_again(page, visit):
    agent = shop()
    ids = [(await agent.run(asking(refunding(order)))).pending[0].id for order in "AB"]
    base = await visit(agent)
    await page.goto(f"{base}/together?id={ids[0]}&id={ids[1]}")
    await page.get_by_role("checkbox").first.press("Enter")
    async with page.expect_navigation():
        await page.get_by_role("link", name="View run").first.click()
    await page.go_back()
    await button(page, "Approve the ticked calls").click()
    await expect(page.locator(".record .verdict")).to_contain_text(["Applied"])
    assert effects() == [["refund", "B", "5"]]
    await page.goto(f"{base}/?q={ids[0][-9:]}")
    await expect(page.locator(".preview")).to_have_text(["Pay back 5 for A"])


async def test_the_calls_of_a_programs_loop_are_decided_together(page, visit):
    code = 'for order in ["A", "B", "C"]:\n    await refund(order=order, amount=5)\n'
    model = ScriptedModel([call("run_program", code=code), "Done."])
    agent = AsyncAgent(model, [refund], programs=True)
    run = await agent.run("Refund all three.")
    base = await visit(agent)
    await page.get_by_role("link", name="See all 3").first.click()
    await expect(page.locator(".program li")).to_have_text(code.splitlines())
    await expect(page.get_by_text("line 2 of a program")).to_have_count(3)
    await button(page, "Approve the ticked calls").click()
    await expect(page.locator(".record .verdict")).to_contain_text(["Applied"] * 3)
    assert [effect[1] for effect in effects()] == ["A", "B", "C"]
    await page.goto(f"{base}/run?id={run.id}")
    await expect(page.locator(".depth-1 .pill")).to_have_text(["applied"] * 3)
    await expect(page.locator(".entry .program li")).to_have_count(2)


async def test_a_toolboxs_card_follows_its_call_to_the_one_that_runs(page, visit):
    box, arguments = AsyncToolbox([refund]), {"order": "A", "amount": 5}
    await box.call("refund", arguments)
    await visit(box)
    await open_editor(page)
    await field(page, "amount").fill("4")
    await button(page, "Review changes").click()
    await expect(page.locator(".review")).to_contain_text("Pay back 4")
    await button(page, "Approve with these changes").click()
    await expect(page.locator(".record")).to_contain_text("Approved, not yet run")
    assert (await box.call("refund", arguments)).ok
    await expect(page.locator(".record .verdict")).to_contain_text("Applied")


async def test_more_spending_on_the_model_is_approved_like_a_call(page, visit):
    turns = [Turn(calls=(call("none"),), usage=Usage(1, 1, cost=2.0)), "Done."]
    model = ScriptedModel(turns)
    model.cost = lambda usage: usage.cost or 0.0
    agent = AsyncAgent(model, budget=Budget("cost", 1, per="run", over="ask"))
    run = await agent.run("Go.", user=ANA)
    await visit(agent, by=LEE)
    await expect(page.locator("article")).to_contain_text("The budget for the model is spent")
    await expect(page.get_by_text("Edit before approving")).to_have_count(0)
    await button(page, "Approve").click()
    await expect(page.locator(".record .verdict")).to_contain_text("Ok")
    assert (await asyncio.wait_for(agent.wait(run.id), 30)).status == "done"
