"""Changing a call before approving it, in a browser."""

from decimal import Decimal
from typing import Literal

import pytest
from hypothesis import given
from hypothesis import strategies as st
from playwright.async_api import expect
from pydantic import SecretStr

from tests.cli.helpdesk import apply, asking, effects
from tests.console.browsing import (
    LEE,
    approve_edit,
    button,
    field,
    letter,
    open_editor,
    refreshed,
    refunding,
    shop,
)
from toolbound import AsyncAgent, tool
from toolbound.console.editor import Editor
from toolbound.core.fact_parts import Checked
from toolbound.core.visible import visible
from toolbound.testing import ScriptedModel, call


async def test_a_wrong_edit_is_refused_and_a_right_one_is_previewed_and_then_shown(page, visit):
    script = [call("clerk", prompt=asking(refunding("ORD-7", 40))), "Done."]
    agent = AsyncAgent(ScriptedModel(script), [shop().as_tool("clerk", "Helps.")])
    await agent.run("Refund it.")
    await visit(agent, by=LEE)
    card, amount = page.locator("article"), field(page, "amount")
    await open_editor(card)
    for typed, why in [("12,50", "with no comma"), ("1250", "cost only 1000")]:
        await amount.fill(typed)
        await button(card, "Review changes").click()
        await expect(card.get_by_role("alert")).to_contain_text(why)
        await refreshed(page)
        await expect(card.get_by_role("alert")).to_contain_text(why)
        await expect(amount).to_have_value(typed)
        await expect(button(card, "Approve")).to_be_hidden()
        assert len(await agent.pending()) == 1

    await button(card, "Discard changes").click()
    await expect(card.get_by_role("alert", include_hidden=True)).to_be_empty()
    await expect(card.locator(".review")).to_be_hidden()
    await amount.fill("13")
    await amount.press("Enter")
    await expect(card.locator(".review")).to_contain_text("Pay back 13 for ORD-7")
    await amount.fill("12.50")  # the yes was for other values
    await expect(button(card, "Approve with these changes")).to_have_count(0)
    await approve_edit(card)
    await expect(card.locator(".record .verdict")).to_contain_text("Applied")
    await expect(card.locator(".arguments")).to_contain_text("12.50")
    await expect(card.locator(".record")).to_contain_text("Approved by lee")
    await expect(card.locator(".record")).to_contain_text("(was amount=40)")
    await expect(card).not_to_contain_text("Pay back 40")
    assert effects() == [["refund", "ORD-7", "12.50"]]


@pytest.mark.parametrize("has_tool", [True, False])
async def test_each_value_arrives_as_it_was_meant(page, visit, has_tool):
    body, footer = "\nDear Zu\xadsam\xadmen \u200fשלום\r\nsee \\xad and ⟨U+0041⟩\nbye", "a\r\nb\r\n"
    given = {"body": body, "footer": footer, "copy_to": "bo", "fee": "1", "weight": 0.1}
    agent = shop()
    run = await agent.run(asking(letter={**given, "speed": "fast", "tags": ["a", "b\xad"]}))
    await visit(agent if has_tool else None)
    card = page.locator("article")
    await open_editor(card)
    await expect(card).to_contain_text("Default: false")
    for name, old, new in [("body", "Dear", "Hello"), ("footer", "b", "b\nc")]:
        await field(card, name).fill((await field(card, name).input_value()).replace(old, new))
    await field(card, "How to give copy_to").select_option("null")
    await field(card, "fee").fill("123456789012345678.901")
    await field(card, "How to give speed").select_option("Leave out")
    await field(card, "is_signed").select_option("true")
    await field(card, "How to give tags, item").first.select_option("Remove")
    await button(card, "Add an item to tags").click()
    await page.keyboard.type("null")
    await field(card, "city").fill("Köln")
    await page.reload()
    await approve_edit(card)
    await agent.resume(run.id)
    assert effects() == [
        [
            *(body.replace("Dear", "Hello"), "a\r\nb\r\nc\r\n", None, "123456789012345678.901"),
            *(0.1, "slow", True, ["b\xad", "null"], {"city": "Köln", "floor": 0}),
        ]
    ]


async def test_an_edit_that_is_refused_elsewhere_comes_back_with_its_typing(page, visit):
    agent = shop()
    run = await agent.run(asking(refunding("ORD-7")))
    await visit(None)
    card = page.locator("article")
    await open_editor(card)
    await field(card, "amount").fill("1250")
    await approve_edit(card)
    await expect(card).to_contain_text("The application or a worker takes it from here")
    await expect(card.locator(".verdict.good")).to_have_count(0)
    await agent.resume(run.id)
    await expect(card).to_contain_text("change was refused (The order cost only 1000.)")
    await expect(field(card, "amount")).to_have_value("1250")
    await button(card, "Discard changes").click()
    await button(card, "Approve").click()
    await expect(card.get_by_text("Approved by")).to_have_count(2)
    await agent.resume(run.id)
    assert effects() == [["refund", "ORD-7", "5"]]


async def test_unions_take_each_of_their_types_and_a_new_secret_stays_text(page, visit):
    @tool.write(approval="always")
    def issue(
        uses: int | Literal["any"],
        cap: float | Literal["none"],
        mail: bool | str,
        pin: SecretStr | None = None,
    ) -> str:
        return apply(uses, cap, mail, pin and pin.get_secret_value())

    agent = shop(issue)
    await agent.run(asking(issue={"uses": 5, "cap": "none", "mail": True}))
    await visit(agent)
    await open_editor(page)
    for name, typed in {"uses": "any", "cap": "2.50", "mail": "bo@example.com"}.items():
        await field(page, f"{name}, as JSON").fill(typed)
    await field(page, "pin").fill("774211")
    await page.reload()  # which keeps no secret
    await button(page, "Review changes").click()
    await expect(page.get_by_role("alert")).to_contain_text("pin: type its value")
    await field(page, "pin").fill("774211")
    await approve_edit(page)
    await expect(page.locator(".record .verdict")).to_contain_text("Applied")
    assert effects() == [["any", 2.5, "bo@example.com", "774211"]]


async def test_an_edit_is_not_made_twice_when_its_call_is_asked_anew(page, visit):
    agent = shop()
    run = await agent.run(asking(letter={"body": "Hi", "tags": ["a", "b"]}))
    await visit(None)
    await open_editor(page)
    await field(page, "How to give tags, item").first.select_option("Remove")
    await approve_edit(page)
    await agent.replace(tools=[letter.with_options(version=2)]).resume(run.id)
    await expect(page.locator("article")).to_contain_text("the tool has changed")
    await expect(field(page, "How to give tags, item")).to_have_value("value")
    await expect(button(page, "Approve")).to_be_visible()


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(-1e300, 1e300) | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=10,
)


def as_a_browser_sends(fields):
    for each in fields:
        yield each.key, visible(each.text)
        yield f"{each.key}:mode", each.mode
        yield from as_a_browser_sends(each.children)


@pytest.mark.parametrize(
    ("kind", "typed", "expected"),
    [(float | str, "12.50", 12.5), (float | str, "auto", "auto"), (Decimal, "12.50", "12.50")],
)
def test_only_a_decimal_takes_a_typed_number_as_text(kind, typed, expected):
    @tool.read
    def scale(size: kind): ...

    editor = Editor(Checked({"size": 1}), scale.schema, lambda value: value)
    assert editor.read({editor.fields[0].key: typed}) == {"size": expected}


@given(st.dictionaries(st.text(), JSON), st.text(st.sampled_from("a\r\n\xad\0⟨⟩U+0\\")))
def test_a_form_changes_only_what_was_typed(others, text):
    arguments = {**others, "text": text}
    editor = Editor(Checked(arguments), {}, lambda value: value)
    form = dict(as_a_browser_sends(editor.fields))
    assert repr(editor.read(form)) == repr(arguments)
    form[next(each.key for each in editor.fields if each.name == "text")] += "!"
    assert repr(editor.read(form)) == repr({**arguments, "text": f"{text}!"})
