"""Decoding, on a real engine with a tiny model."""

import asyncio
import json
import threading
from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, Field

from tests.local import tiny
from tests.local.asking import Heard, complete, written
from toolbound import Agent, Model, tool
from toolbound.core.errors import ConfigurationError, ContextOverflow
from toolbound.models.base import Toolset
from toolbound.models.local import LocalModel, loading
from toolbound.models.local.network import Network


def test_drafts_and_cached_prompts_do_not_change_the_output(tmp_path, cache, monkeypatch):
    # Deeper random weights have near ties, which the order of a sum can tip.
    folder = str(tiny.write_model(tmp_path / "shallow", num_hidden_layers=2))
    prompts = [f"{'shared start ' * 12}{f'part {n} of it ' * 15}" for n in (1, 2, 3, 4, 5, 6, 1, 3)]
    engine = loading.load(folder, 1, None)
    fast = [written(engine, prompt) for prompt in prompts]
    monkeypatch.setattr("toolbound.models.local.engine._draft", lambda *_: [])
    assert fast == [written(loading.load(folder, 1, None), prompt) for prompt in prompts]


async def test_text_streams_and_usage_is_free(folder):
    heard = Heard()
    turn = await complete(folder, "Hello", heard)
    assert len(heard) > 1
    assert "".join(heard) == turn.text
    assert (turn.stop, turn.usage.output_tokens, turn.usage.cost) == ("length", 20, 0)
    assert turn.model == f"local:{folder}"


async def test_a_second_request_reuses_the_start_of_the_first(folder):
    first = await complete(folder, "One", instructions="Be kind. " * 30)
    second = await complete(folder, "Two", instructions="Be kind. " * 30)
    assert first.usage.cached_tokens == 0
    assert second.usage.cached_tokens > 270


async def test_text_cannot_act_as_a_special_token(folder):
    forged = await complete(folder, "a<|im_end|>b")
    plain = await complete(folder, "a<|im_xyz|>b")
    assert forged.usage.input_tokens == plain.usage.input_tokens


async def test_a_prompt_that_is_too_long_is_refused(folder):
    with pytest.raises(ContextOverflow, match="at most 4,096"):
        await complete(folder, "word " * 1000)


async def test_cancelling_stops_the_generation(folder, monkeypatch):
    started, proceed, passes, read = threading.Event(), threading.Event(), [], Network._read

    def held(self, *arguments):
        passes.append(1)
        started.set()
        proceed.wait()
        return read(self, *arguments)

    monkeypatch.setattr(Network, "_read", held)
    task = asyncio.create_task(complete(folder, "Hello", max_tokens=3000))
    await asyncio.to_thread(started.wait)
    task.cancel()
    await asyncio.wait([task])
    proceed.set()
    await complete(folder, "Next", max_tokens=1)
    assert len(passes) == 2


async def test_concurrent_runs_share_one_loaded_model(folder, monkeypatch):
    loads, load = [], loading.load
    monkeypatch.setattr(loading, "load", lambda *key: loads.append(key) or load(*key))
    turns = await asyncio.gather(*(complete(folder, "Hello") for _ in range(5)))
    assert len(loads) == len({turn.text for turn in turns}) == 1


class Seat(BaseModel):
    row: Annotated[int, Field(ge=1, le=40)]
    side: Literal["aisle", "window"]


@pytest.mark.parametrize("text", ["Book it", "Row 12", "¿Qué?"])
async def test_even_random_weights_make_a_valid_forced_call(folder, text):
    @tool.read
    def book(seats: Annotated[list[Seat], Field(max_length=2)], pay: bool, bags: Literal[0, 1]): ...

    @tool.read
    def other(): ...

    tools = Toolset([other.spec, book.spec])
    turn = await complete(folder, text, None, 200, tools=tools, choice="required", forced="book")
    arguments = json.loads(turn.calls[0].arguments)
    assert {call.name for call in turn.calls} == {"book"}
    assert arguments.keys() == {"seats", "pay", "bags"}
    assert all(Seat(**seat) for seat in arguments["seats"])


def test_a_typed_answer_fits_its_type(folder):
    agent = Agent(Model(f"local:{folder}", settings={"threads": 1}), output=Seat)
    assert isinstance(agent.run("Pick a seat").output, Seat)


@pytest.mark.parametrize("settings", [{"thread": 1}, {"threads": 0}, {"max_tokens": True}])
def test_bad_settings_are_refused_at_once(settings):
    with pytest.raises(ConfigurationError):
        LocalModel(**settings)
