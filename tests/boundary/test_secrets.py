"""A secret is masked across its whole conversation, for every reader."""

import asyncio
import logging
import re
import subprocess
from datetime import timedelta

import pytest
from pydantic import SecretStr

from tests.boundary.common import ANA, page, recorder, scripted, skip_ahead
from toolbound import Agent, Context, Records, Toolbox, ToolError, tool
from toolbound.display.timeline import load_timeline
from toolbound.export import audit_trail, training_examples
from toolbound.testing import ScriptedModel, call

PASSWORD = 'hunter"2024'


@tool.read(secret={"password"})
def log_in(password: str) -> bool:
    return True


@tool.read(trusted=True)
def echo(ctx: Context, note: str | dict = "") -> str | dict:
    ctx.progress(f"Echoing {note}")
    return note


async def all_that_is_shown():
    records = Records().aio
    runs = await records.runs()
    assert runs
    shown = [runs, await records.pending(), await records.unresolved()]
    for run in runs:
        shown += [await records.get(run.id), await load_timeline(records.store, run.id)]
    shown += [each async for each in audit_trail()]
    shown += [each async for each in training_examples(with_errors=True)]
    return repr(shown)


def assert_masked(secret, *also):
    shown = asyncio.run(all_that_is_shown()) + repr(also)
    assert re.findall(f".{{0,80}}{secret}", shown) == []
    assert Records().runs(search=secret) == []


def test_a_password_that_is_typed_a_turn_before_its_call_is_masked_there_too():
    send, _ = recorder(approval="always")
    steps = ["Noted.", call(log_in, password=PASSWORD), "In.", call(send, to=PASSWORD)]
    agent = Agent(ScriptedModel(steps), [log_in, send])
    for words in (f"My password is {PASSWORD}.", "Log in.", "Pass it on."):
        run = agent.run(words, conversation="c")
    assert run.pending[0].arguments == {"to": "[secret]"}
    assert_masked("hunter")


def test_a_secret_result_is_masked_where_it_is_used_a_run_later(caplog):
    caplog.set_level(logging.DEBUG)

    @tool.read
    def broken(note: str):
        raise RuntimeError(f"cannot use {note}")

    token = page("tok-123456789", "token", secret_result=True, trusted=True)
    uses = [call(name, note="Bearer tok-123456789") for name in ("echo", "broken")]
    steps = [call(token), "Got it.", [*uses, call(echo, note={"tok-123456789": 1})], "Used."]
    tools = [token, echo, broken]
    Agent(ScriptedModel(steps), tools).run("Get a token.", conversation="c")
    events = list(Agent(ScriptedModel(steps), tools).stream("Use it.", conversation="c"))
    assert "cannot use Bearer [secret]" in caplog.text
    assert_masked("tok-123456789", events, caplog.text)


def test_a_secret_in_the_part_of_a_long_result_that_was_cut_is_masked():
    tokens = [f"tok-{number:09}" for number in range(500)]
    box = Toolbox([page(tokens, "tokens", secret_result=True, max_result=300), echo])
    box.call("tokens")
    box.call("echo", {"note": tokens[-1]})
    assert_masked(tokens[-1])


async def test_a_run_that_is_cancelled_in_the_middle_of_a_read_shows_no_secret():
    began = asyncio.Event()

    @tool.read
    async def log_in(password: SecretStr):
        began.set()
        await asyncio.Event().wait()

    agent = scripted([call(log_in, password=PASSWORD)], [log_in])[0].aio
    running = asyncio.create_task(agent.run(f"Log in with {PASSWORD}.", run_id="r"))
    await began.wait()
    assert "hunter" not in await all_that_is_shown()
    await agent.cancel("r")
    assert "hunter" not in repr(await running) + await all_that_is_shown()


def test_the_keys_of_a_secret_mapping_are_secret():
    @tool.read(secret={"pins"})
    def verify(pins: dict[str, int]) -> bool:
        return True

    agent, _ = scripted([call(verify, pins={"swordfish": 1})], [verify])
    agent.run("Verify swordfish.")
    assert_masked("swordfish")


def test_a_secret_at_the_end_of_what_a_listing_keeps_of_a_prompt_is_not_half_shown():
    for length in (1995, 2995):
        agent, _ = scripted([call(log_in, password=PASSWORD)], [log_in])
        agent.run("x" * length + PASSWORD)
    assert_masked("xhunt")


def test_a_bound_secret_is_masked_and_never_stored(caplog, own_store):
    def fetch(token: SecretStr, fail: bool = False):
        if fail:
            raise RuntimeError(f"bad token {token.get_secret_value()}")

    box = Toolbox([tool.read(fetch, bind={"token": lambda ctx: SecretStr("sk-live-123456")})])
    box.call("fetch", {"fail": True})
    assert "bad token [secret]" in caplog.text
    files = [path for path in own_store.parent.iterdir() if path.is_file()]
    assert subprocess.run(["grep", "-q", "sk-live", *files]).returncode == 1


def test_a_secret_in_an_error_code_or_a_tools_name_is_masked(caplog):
    caplog.set_level(logging.INFO)

    @tool.read
    def fail():
        raise ToolError(PASSWORD, "No.")

    steps = [call(log_in, password=PASSWORD), [call(fail), call(PASSWORD)]]
    scripted(steps, [log_in, fail])[0].run("Go.")
    assert_masked("hunter", caplog.text)


def test_pruning_erases_a_secret_and_still_masks_later_copies(monkeypatch, own_store):
    box = Toolbox([log_in, echo])
    box.call("log_in", {"password": "swordfish-7"}, user=ANA)
    skip_ahead(monkeypatch, 100 * 86400)
    assert box.prune(timedelta(days=90)) == 1
    files = [path for path in own_store.parent.iterdir() if path.is_file()]
    assert subprocess.run(["grep", "-q", "swordfish", *files]).returncode == 1
    box.call("echo", {"note": "It was swordfish-7."}, user=ANA)
    assert_masked("swordfish")


@pytest.mark.parametrize("other", [{"conversation": "other"}, {"user": ANA}])
def test_a_secret_masks_nothing_in_another_conversation(other):
    box = Toolbox([log_in, echo])
    box.call("log_in", {"password": "invoice"})
    box.call("echo", {"note": "invoice"}, **other)
    assert box.get(box.runs()[0].id).calls[0].result == "invoice"


@pytest.mark.parametrize(
    ("kind", "value"),
    [(dict[str, SecretStr], {"token": PASSWORD}), (tuple[str, SecretStr], ["ana", PASSWORD])],
)
def test_a_secret_type_counts_inside_a_mapping_or_a_tuple(kind, value):
    @tool.read
    def connect(login: kind) -> bool:
        return True

    run = scripted([call(connect, login=value)], [connect])[0].run("Connect.")
    assert run.calls[0].arguments == {"login": "[secret]"}


def test_a_secret_first_result_is_masked_in_the_conversation_that_repeats_the_call():
    issue = tool.write(lambda: "sk-live-123", name="issue", key="once", secret_result=True)
    agent, _ = scripted([call(issue), call(echo, note="sk-live-123")], [issue, echo])
    runs = [agent.run("Issue a key.") for _ in range(2)]
    assert runs[1].calls[0].error.code == "DUPLICATE"
    assert "sk-live" not in repr(runs)
