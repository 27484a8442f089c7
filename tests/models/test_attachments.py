"""Files in a prompt reach the model in order, or someone is told why not."""

import base64
import json
import logging
import random

import pytest

from tests.models.loopback import PROVIDERS, Answer, Heard, ask, request, spec, sse
from tests.models.replies import Say, calls, stream, whole
from tests.models.rules import history_of
from toolbound import AsyncAgent, Model
from toolbound.core.errors import ConfigurationError, ModelError
from toolbound.core.messages import Media, Results, ToolCall, ToolResult, Turn, UserMessage
from toolbound.models import wire

PDF = Media(b"%PDF-1.7 lease", "application/pdf", "lease")
SOUND = Media(b"RIFF....WAVE hum", "audio/x-wav")
each_provider = pytest.mark.parametrize("provider", PROVIDERS)


def image(label):
    return Media(b"\x89PNG " + label.encode(), "image/png", f"{label}.png")


def prompt(*parts):
    return UserMessage(" ".join(part for part in parts if isinstance(part, str)), parts)


def encoded(media):
    return base64.b64encode(media.data).decode()


def shown(seen, *files):
    return [media for media in files if f'{encoded(media)}"'.encode() in seen.raw]


@each_provider
async def test_texts_and_files_go_out_in_their_order(service, provider):
    server, model = await service(provider, Say("Seen."))
    files = [image("roof"), PDF] + [SOUND] * (provider not in ("openai", "anthropic"))
    await ask(model, prompt("First", files[0], " ", "second", *files[1:]))
    (message,) = history_of(server.accepted[0])
    parts = [json.dumps(part) for part in message.get("content") or message["parts"]]
    expected = ["First", encoded(files[0]), "second", *map(encoded, files[1:])]
    assert [text in part for text, part in zip(expected, parts, strict=True)] == [True] * len(parts)


@each_provider
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
async def test_a_text_file_is_sent_as_untrusted_text(service, provider, encoding):
    server, model = await service(provider, Say("Read."))
    table = Media('größe\n"}'.encode(encoding), "Text/CSV; header=present", "sizes.csv")
    await ask(model, prompt("Sum this", table))
    (message,) = history_of(server.accepted[0])
    parts = message.get("content") or message["parts"]
    text = parts if isinstance(parts, str) else parts[1]["text"]
    assert "sizes.csv" in text
    assert list(json.loads(text.rpartition("\n")[2]).values()) == ['größe\n"}']


@pytest.mark.parametrize(
    ("provider", "media", "words"),
    [
        ("anthropic", SOUND, "audio/wav.*it takes application/pdf"),
        ("openai", SOUND, "cannot take"),
        ("ollama", PDF, '"lease", application/pdf'),
        ("gemini", Media(b"PK", "application/zip"), "application/zip"),
        ("mistral", Media(b"", "image/png"), "is empty"),
        ("openai", Media(b"\xff\x00\xfe", "text/plain"), "not valid UTF-8"),
    ],
)
async def test_a_file_that_cannot_be_sent_fails_before_any_request(serve, provider, media, words):
    server = await serve({})
    model = server.model(provider)
    with pytest.raises(ConfigurationError, match=words):
        model.check_attachment(media)
    with pytest.raises(ConfigurationError, match=words):
        await ask(model, prompt("Look", media))
    assert server.seen == []


async def test_the_embedded_model_refuses_files_before_it_loads():
    model = Model("local:/no/such/folder")
    with pytest.raises(ConfigurationError, match="takes no attachments"):
        await ask(model, prompt("Look", image("roof")))


async def test_a_fallback_that_cannot_take_the_file_fails(serve):
    down, spare = await serve(Answer({"error": "down"}, 503)), await serve({})
    model = down.model("gemini", retries=0, fallback=spare.model("anthropic"))
    model.check_attachment(SOUND)
    with pytest.raises(ConfigurationError, match=r"anthropic:.* cannot take"):
        await ask(model, prompt("Listen", SOUND))
    assert spare.seen == []


@each_provider
async def test_a_file_is_encoded_once(serve, monkeypatch, provider):
    sizes, encode = [], base64.b64encode
    monkeypatch.setattr(wire.base64, "b64encode", lambda d: sizes.append(len(d)) or encode(d))
    model = (await serve(stream(provider, calls(("oil", {}))))).model(provider)
    roof = image("roof" * 100)
    asked = request(prompt("Look", roof), tools=[spec("oil")], settings={"top_p": 1})
    for _ in range(4):
        asked.history += [await model.complete(asked, Heard()), Results((ToolResult("ok"),))]
    assert sizes.count(len(roof.data)) == 1


def refusing(provider, *bad):
    """Return a server that refuses these files in the provider's own way."""

    def answer(seen):
        if not shown(seen, *bad):
            return stream(provider, Say("Seen."))
        if provider == "openai":
            error = {"code": "image_parse_error", "message": "It could not be parsed."}
            return sse({"type": "response.failed", "response": {"error": error}})
        if provider == "anthropic":
            paths = [
                f"messages.{m}.content.{b}" + (f".content.{n}" if "content" in block else "")
                for m, message in enumerate(seen.body["messages"])
                if isinstance(message["content"], list)
                for b, block in enumerate(message["content"])
                for n, inner in enumerate(block.get("content", [block]))
                if "source" in inner and inner["source"].get("data") in map(encoded, bad)
            ]
            details = {"error_code": "media_processing_failed", "paths": paths}
            return Answer({"error": {"message": "No.", "details": details}}, 400)
        return Answer({"error": {"message": "Unable to process input image."}}, 400)

    return answer


@each_provider
@pytest.mark.parametrize("bad", [[2], [0, 3], [0, 1, 2, 3]])
@pytest.mark.parametrize("from_tool", [False, True])
async def test_only_the_bad_images_are_left_out(serve, caplog, provider, bad, from_tool):
    files = [image(f"photo{n}") for n in range(4)]
    bad = [files[n] for n in bad]
    good = [media for media in files if media not in bad]
    history = [prompt("Look", *files)]
    if from_tool:
        result = ToolResult("Taken.", media=tuple(files))
        history = [UserMessage("Look"), Turn("", (ToolCall("snap", "{}"),)), Results((result,))]
    server = await serve(refusing(provider, *bad))
    with caplog.at_level(logging.WARNING):
        turn = await ask(server.model(provider), *history)
    assert shown(server.seen[-1], *files) == good
    assert server.seen[-1].raw.count(b"is left out") == len(bad)
    assert all(media.name in caplog.records[-1].message + caplog.text for media in bad)
    assert provider != "anthropic" or len(server.seen) == 2

    # A new process knows it from the history alone, and finds the next bad one as well.
    worse, fine = image("worse"), image("fine")
    server.answers, server.seen = [refusing(provider, *bad, worse)], []
    await ask(server.model(provider), *history, turn, UserMessage("And?"))
    assert [shown(seen, *files) for seen in server.seen] == [good]
    await ask(server.model(provider), *history, turn, prompt(fine, worse))
    assert shown(server.seen[-1], *files, fine, worse) == [*good, fine]


async def test_a_bad_file_of_one_conversation_is_not_held_against_another(serve):
    roof = image("roof")
    server = await serve(refusing("openai", roof))
    model = server.model("openai")
    await ask(model, prompt("Look", roof))
    server.answers = [refusing("openai")]
    await ask(model, prompt("Look", roof))
    assert shown(server.seen[-1], roof) == [roof]


async def test_a_model_without_vision_fails_the_prompt_but_not_the_conversation(serve, caplog):
    roof = image("roof")

    def answer(seen):
        refusal = Answer({"error": {"message": "This model does not support image input"}}, 400)
        return refusal if shown(seen, roof) else stream("vllm", Say("Hi."))

    server = await serve(answer)
    model = server.model("vllm")
    for history in [prompt("Look", roof)], [prompt("Look", roof), Turn("A roof."), prompt("And?")]:
        with pytest.raises(ModelError, match="does not support image"):
            await ask(model, *history)
    assert (await ask(model, prompt("Look", roof), UserMessage("Never mind."))).text == "Hi."
    assert b"cannot be shown" in server.seen[-1].raw and "roof.png" in caplog.text


@each_provider
async def test_a_conversation_with_a_bad_image_goes_on_in_another_process(
    serve, tmp_path, provider
):
    good, bad = image("good"), image("bad")
    server = await serve(refusing(provider, bad))
    for message in ["Compare", good, bad], "And now?":
        server.seen.clear()
        agent = AsyncAgent(server.model(provider), [], store=tmp_path / "runs.db")
        assert (await agent.run(message, conversation="chat")).output == "Seen."
    assert [shown(seen, good, bad) for seen in server.seen] == [[good]]


async def test_a_request_of_several_megabytes_arrives_whole_also_when_it_is_repeated(serve):
    large = Media(b"\x89PNG" + random.Random(0).randbytes(7_000_000), "image/png")
    busy = Answer({"error": "busy"}, 503, {"retry-after": "0"})
    server = await serve(busy, whole("anthropic", Say("Seen.")))
    await ask(server.model("anthropic"), prompt("Look", large))
    first, second = server.seen
    assert first.raw == second.raw and int(first.headers["content-length"]) == len(first.raw)
    assert first.headers["content-type"] == "application/json"
    assert base64.b64decode(first.body["messages"][0]["content"][1]["source"]["data"]) == large.data


@each_provider
async def test_a_large_history_arrives_whole_at_every_step(serve, provider):
    server = await serve(stream(provider, calls(("oil", {}))))
    model, roof = server.model(provider), image("roof" * 300_000)
    asked = request(prompt("Look", roof), tools=[spec("oil")])
    for size in 1, 300_000, 1, 1:
        asked.history += [await model.complete(asked, Heard()), Results((ToolResult("k" * size),))]
    await model.complete(request(*asked.history[:-2], tools=[spec("oil")]), Heard())
    *_, grown, fresh = server.seen
    assert grown.body == fresh.body and shown(grown, roof) == [roof]
    assert grown.headers["content-length"] == str(len(grown.raw))
