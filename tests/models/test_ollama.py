"""Nothing that Ollama drops from a prompt goes unnoticed."""

import json
import random

import pytest

from tests.models.loopback import Answer, Heard, ask
from tests.models.replies import Say, calls, whole
from toolbound import AsyncAgent, ContextOverflow, tool
from toolbound.core.messages import Media, Results, ToolCall, ToolResult, Turn, UserMessage

WINDOW = 4096


def tokens(messages):
    return sum(4 + len(str(message["content"] or "").split()) for message in messages)


class Ollama:
    """Drops the oldest messages that do not fit, and then cuts the last one, as Ollama does."""

    def __init__(self, *turns, has_own_api=True, output=20):
        self.turns, self.has_own_api, self.output = list(turns), has_own_api, output
        self.was_whole = []

    def __call__(self, seen):
        if seen.path == "/v1/chat/completions":
            return self.chat(seen.body["messages"])
        if not self.has_own_api:
            return Answer("404 page not found", 404)
        if seen.path == "/api/ps":
            other = {"name": "qwen3:32b", "context_length": 1 << 18}
            return {"models": [other, {"name": "qwen3:latest", "context_length": WINDOW}]}
        assert seen.path == "/api/chat" and seen.body["truncate"] is False
        for message in seen.body["messages"]:
            assert isinstance(message["content"], str)
            assert all(isinstance(c["function"]["arguments"], dict) for c in message["tool_calls"])
        if tokens(seen.body["messages"]) > WINDOW:
            return Answer({"error": "the input length exceeds the context length"}, 400)
        return {"done": True}

    def chat(self, messages):
        self.was_whole.append(tokens(messages) <= WINDOW)
        while tokens(messages) > WINDOW and messages[1:]:
            messages = messages[1:]
        usage = {"prompt_tokens": min(tokens(messages), WINDOW), "completion_tokens": self.output}
        return whole("ollama", self.turns.pop(0) if self.turns else Say("Done.")) | {"usage": usage}


def exchange(question, result):
    call = Turn(calls=(ToolCall("look", '{"q":1}', "c1"),))
    return UserMessage("word " * question), call, Results((ToolResult("word " * result),))


async def test_a_prompt_overflows_exactly_when_some_of_it_was_dropped(serve):
    ollama, chance = Ollama(output=0), random.Random(1)
    model = (await serve(ollama)).model("ollama:qwen3")
    for _ in range(60):
        try:
            await ask(model, *exchange(chance.randint(1, 3500), chance.randint(1, 4500)))
        except ContextOverflow as error:
            assert not ollama.was_whole[-1]
            assert "4,096 tokens" in str(error) and "OLLAMA_CONTEXT_LENGTH" in str(error)
        else:
            assert ollama.was_whole[-1]
    assert set(ollama.was_whole) == {True, False}


async def test_the_window_is_learnt_and_wins_over_a_larger_one_that_was_given(serve):
    server = await serve(Ollama())
    model = server.model("ollama:qwen3", context_window=32_768)
    await ask(model)
    assert model.context_window == 32_768 and len(server.seen) == 1
    await ask(model, *exchange(300, 300))
    assert model.context_window == WINDOW
    assert [seen.path for seen in server.seen[1:]] == ["/v1/chat/completions", "/api/ps"]


async def test_a_reply_that_pushed_the_prompt_out_of_the_window_is_void(serve):
    heard, server = Heard(), await serve(Ollama(output=WINDOW))
    with pytest.raises(ContextOverflow):
        await ask(server.model("ollama:qwen3"), heard=heard)
    assert heard.deltas == []


async def test_a_template_that_misses_the_dropped_question_is_an_overflow(serve):
    server = await serve(Answer({"error": {"message": "no user query found in messages"}}, 500))
    with pytest.raises(ContextOverflow):
        await ask(server.model("ollama:qwen3"))
    assert len(server.seen) == 1


@pytest.mark.parametrize("has_own_api", [True, False])
async def test_an_images_bytes_are_not_taken_for_text(serve, has_own_api):
    server = await serve(Ollama(has_own_api=has_own_api))
    image = Media(b"\x89PNG\r\n\x1a\n" + bytes(100_000), "image/png")
    turn = await ask(server.model("ollama:qwen3"), UserMessage("Look", ("Look", image)))
    assert turn.text == "Done."


async def test_behind_a_gateway_with_only_the_chat_api_the_size_is_estimated(serve):
    model = (await serve(Ollama(has_own_api=False))).model("ollama:qwen3")
    await ask(model, *exchange(1000, 1000))
    with pytest.raises(ContextOverflow):
        await ask(model, *exchange(3000, 3000))


async def test_a_run_never_ends_on_an_answer_to_a_prompt_that_was_cut(serve):
    @tool.read
    def look(page: int) -> str:
        """Read a page."""
        return "a " * (1000 if page == 1 else 3200)  # more tokens than its length suggests

    ollama = Ollama(calls(("look", {"page": 1})), calls(("look", {"page": 2})), Say("A guess."))
    server = await serve(ollama)
    agent = AsyncAgent(server.model("ollama:qwen3"), [look], store=":memory:")
    run = await agent.run("Which page is longer?")
    assert (run.status, run.text) == ("done", "Done.")
    assert ollama.was_whole == [True, True, False, True]
    assert "Which page" in json.dumps([s.body for s in server.seen if "/v1/" in s.path][-1])
