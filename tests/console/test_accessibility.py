"""Each page passes axe-core, light and dark, on a desk and on a phone."""

import pytest
from playwright.async_api import expect

from tests.cli import backoffice, helpdesk
from tests.cli.helpdesk import asking
from tests.console.browsing import ANA, LEE, button, field, open_editor, refunding, shop
from tests.shared import ROOT
from toolbound import ask_user

AXE = ROOT / ".services/axe/node_modules/axe-core/axe.min.js"
FAULTS = """async () => (await axe.run({resultTypes: ["violations"]})).violations.flatMap(
    (fault) => fault.nodes.map((node) => `${fault.id}: ${node.html} ${node.failureSummary}`))"""


@pytest.mark.parametrize(("scheme", "width"), [("light", 1200), ("dark", 360)])
async def test_no_page_has_a_fault(page, visit, scheme, width):
    if not AXE.exists():
        pytest.skip("axe-core is not installed; run .ci/axe")
    agent = shop(backoffice.export, helpdesk.fetch, ask_user, programs=True)
    letter = {"body": "Hello", "tags": ["a"], "address": {"city": "Köln"}}
    program = {"code": 'await refund(order="P", amount=1)'}
    steps = [["letter", letter], refunding("A"), ["pay", {"order": "A"}], ["run_program", program]]
    steps += [["export", {"table": "a"}], ["ask_user", {"question": "Which?"}]]
    runs = [
        await agent.run(asking(["fetch", {}], step), user=ANA, conversation=step[0])
        for step in steps
    ]
    await page.emulate_media(color_scheme=scheme)
    await page.set_viewport_size({"width": width, "height": 800})
    await page.add_init_script(path=AXE)
    base = await visit(agent, by=LEE)

    async def check():
        await page.evaluate(
            "() => document.querySelectorAll('details').forEach(d => d.open = true)"
        )
        await page.evaluate("() => scrollTo(0, 0)")
        assert await page.evaluate(FAULTS) == [], page.url
        assert await page.evaluate("() => document.documentElement.scrollWidth") <= width, page.url

    edited, denied = (await page.locator("article").all())[:2]
    await open_editor(edited)
    await field(edited, "fee").fill("2")
    await button(edited, "Review changes").click()
    await button(denied, "Deny").click()
    await expect(denied).to_contain_text("Denied by lee")
    await check()
    for path in (
        "/?view=list",
        f"/together?id={runs[0].pending[0].id}",
        "/runs",
        f"/run?id={runs[3].id}",
        f"/conversation?run={runs[1].id}",
        f"/result?call={runs[0].calls[0].id}",
        "/metrics",
        "/nowhere",
    ):
        await page.goto(base + path)
        await expect(page.get_by_text("Counting…")).to_have_count(0)
        await check()
