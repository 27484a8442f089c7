"""Searching runs by their words, on both databases."""

import time
from datetime import timedelta
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.cli import helpdesk
from tests.cli.helpdesk import asking
from toolbound import Agent, ConfigurationError, Principal, Records, Toolbox, tool
from toolbound.store import search, search_index
from toolbound.store.words import terms_asked, terms_in
from toolbound.testing import ScriptedModel, call


@tool.write(approval="always")
def issue_refund(order: str, amount: int) -> None:
    """Refund an order."""


def refunding(store, prompt, user, order):
    model = ScriptedModel([call(issue_refund, order=order, amount=7), "Done."])
    return Agent(model, [issue_refund], store=store).run(prompt, user=Principal(user))


def indexed(records):
    query = "SELECT term FROM journal_words"
    rows = records.aio.store.database.write_blocking(lambda sql: sql.execute(query).fetchall())
    return {term for (term,) in rows}


@pytest.mark.parametrize("rare", [0, 5000])
def test_all_words_are_found_in_any_order_and_any_script(any_store, monkeypatch, rare):
    monkeypatch.setattr(search, "RARE", rare)
    runs = [
        refunding(any_store, "Please refund ORD-7.", "ana", "ORD-7"),
        refunding(any_store, "Die zweite Rückerstattung, Hauptstraße", "ana", "ORD-7"),
        refunding(any_store, "请给订单ORD-77退款", "diana", "ORD-77"),
        refunding(any_store, "मेरा पैसा वापस", "bo", "ORD-8"),
    ]
    records = Records(any_store)
    assert records.runs(search="lee") == []
    records.approve(runs[3].pending[0].id, by=Principal("lee", {"approve"}))
    for words, found in {
        "ORD-7 ana": [1, 0],
        "ana ord-7": [1, 0],
        "ana": [1, 0],
        "ORD-7 bo": [],
        "issue_refund diana": [2],
        "lee": [3],
        runs[2].calls[0].id: [2],
        runs[1].id: [1],
        "HAUPTSTRASSE rückerstattung": [1],
        "退款 订单": [2],
        "款订": [],
        "पैसा": [3],
        "%": [],
        " ": [3, 2, 1, 0],
    }.items():
        assert [run.id for run in records.runs(search=words)] == [runs[n].id for n in found], words
    assert records.runs(search="ORD-7", user=Principal("bo")) == []
    with pytest.raises(ConfigurationError, match="at most 1,000 words"):
        records.runs(search=" ".join(map(str, range(1001))))
    message = "".join(map(chr, range(0x4E00, 0x4F00)))
    pasted = refunding(any_store, message, "bo", "ORD-9")
    assert [run.id for run in records.runs(search=message)] == [pasted.id]
    assert records.runs(search=f"{message} kettle") == []


def test_parts_of_ids_and_other_spellings_of_numbers_are_found(any_store):
    run = refunding(any_store, "Pay back 12.5 and 40.00, from 192.168.1.10", "ana", "ORD18492")
    given = Agent(ScriptedModel(["Hi."]), store=any_store).run("Hello", run_id="ticket-4821")
    records, call_id = Records(any_store), run.calls[0].id
    parts = [run.id[:-3], run.id[4:], run.id[-8:].upper(), call_id[:-3], call_id[-10:]]
    for words in (*parts, "18492", "ord-18492", "ORD18492", "12.50", "40.0"):
        assert [found.id for found in records.runs(search=words)] == [run.id], words
    assert [found.id for found in records.runs(search="4821")] == [given.id]
    assert records.runs(search="192.168.1.1") == records.runs(search="1849") == []
    assert records.runs(search=run.id[4:], user=Principal("bo")) == []


def test_a_secret_leaves_the_index_as_soon_as_it_is_known(any_store):
    agent = helpdesk.build(store=any_store)
    agent.run("My kettle's password is hunter2", conversation="chat")
    assert agent.runs(search="hunter2") and "hunter2" in indexed(agent)
    agent.run(asking(reset={"password": "hunter2"}), conversation="chat")
    assert not indexed(agent)  # the conversation is taken out, and the next search puts it back
    assert agent.runs(search="hunter2") == [] and len(agent.runs(search="kettle")) == 1
    assert indexed(agent) and not any("hunter2" in term for term in indexed(agent))


async def test_a_secret_that_comes_while_its_text_is_being_indexed_stays_out(any_store):
    agent = helpdesk.build(store=any_store).aio
    await agent.run("It is hunter2", conversation="chat")
    database = agent.store.database

    class Overtaken:
        scan, is_first = database.scan, True

        async def write(self, work):
            if self.is_first:
                self.is_first = False
                await agent.run(asking(reset={"password": "hunter2"}), conversation="chat")
            await database.write(work)

    await search_index.catch_up(Overtaken())
    assert await agent.runs(search="hunter2") == [] and await agent.runs(search="it is")


def test_pruning_and_deleting_take_their_words_along(any_store, monkeypatch):
    agent = helpdesk.build(store=any_store)
    agent.run("kettle", conversation="chat")
    cutoff = time.time()
    agent.run("toaster", conversation="chat")
    agent.run("blender", conversation="other")
    assert agent.runs(search="kettle")
    monkeypatch.setattr("toolbound.records.time", SimpleNamespace(time=lambda: cutoff))
    assert agent.prune(timedelta(0)) == 1
    agent.delete_conversation("other")
    assert not {"kettle", "blender"} & indexed(agent)
    assert [len(agent.runs(search=word)) for word in ("kettle", "toaster")] == [0, 1]


def test_a_long_conversation_is_indexed_in_parts(monkeypatch):
    monkeypatch.setattr(search_index, "BATCH_FACTS", 7)
    box = Toolbox([issue_refund], store=":memory:")
    for number in range(20):
        box.call("issue_refund", {"order": f"ORD-{number}", "amount": 1})
    assert len(box.runs(search="ORD-0 ORD-19")) == 1


@given(st.lists(st.text(), min_size=1), st.data())
def test_a_text_is_found_by_any_of_its_words_in_any_order(words, data):
    asked = data.draw(st.lists(st.sampled_from(words)))
    assert terms_asked(" ".join(asked)) <= terms_in(" ".join(words))
