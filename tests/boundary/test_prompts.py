"""Attachments, imported histories, transcripts, and the options of one run."""

import json
import sqlite3
from contextlib import closing
from datetime import timedelta

import pytest

from tests.boundary.common import ANA, LEE, assert_valid, recorder, scripted, skip_ahead
from toolbound import (
    Agent,
    ConfigurationError,
    Conflict,
    ContextOverflow,
    Media,
    Middleware,
    NotFound,
    Records,
    Toolbox,
    tool,
)
from toolbound.backends import Backend, Results, Turn, UserMessage
from toolbound.core.messages import HostedTool
from toolbound.testing import ScriptedModel, call

PHOTO = Media(b"\x89PNG" + bytes(range(256)) * 400, "image/png", "receipt.png")
OLD_CHAT = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": "Mail bob@example.com."},
    {
        "role": "assistant",
        "tool_calls": [
            {"id": "c1", "type": "function", "function": {"name": "send", "arguments": "{}"}}
        ],
    },
    {"role": "tool", "tool_call_id": "c1", "content": "sent"},
    {"role": "assistant", "content": "Sent."},
]


def chatty(tools=(), **options):
    model = ScriptedModel(lambda request: "ok")
    return Agent(model, tools, **options), model


def kept_attachments(path):
    with closing(sqlite3.connect(path)) as database:
        return database.execute("SELECT COUNT(*) FROM journal_attachments").fetchone()[0]


def test_attachments_reach_the_model_in_order_also_from_another_process(any_store):
    agent, model = chatty(store=any_store)
    run_id = agent.submit(["What is", PHOTO, "this?"], user=ANA, conversation="chat")
    agent.aio.store.forget_journals()
    run = agent.resume(run_id)
    agent.run("And now?", user=ANA, conversation="chat")

    assert model.requests[1].history[0] == UserMessage(
        "What is\nthis?", ("What is", PHOTO, "this?")
    )
    (attached,) = run.attachments
    assert (run.prompt, attached.name, attached.size) == ("What is\nthis?", "receipt.png", 102404)
    assert agent.attachment(run.id, attached.digest, user=ANA) == PHOTO
    with pytest.raises(NotFound):
        agent.attachment(run.id, attached.digest, user=LEE)


def test_an_attachment_is_stored_once_and_goes_with_its_last_run(own_store, monkeypatch):
    agent, _ = chatty()
    other = Media(b"%PDF-1", "application/pdf")
    agent.run([PHOTO, other, PHOTO], conversation="chat")
    skip_ahead(monkeypatch, 100 * 86400)
    agent.run([PHOTO], conversation="chat")
    assert kept_attachments(own_store) == 2

    agent.prune(timedelta(days=90))
    assert kept_attachments(own_store) == 1
    assert agent.messages("chat")[0].parts == (PHOTO,)
    agent.delete_conversation("chat")
    assert kept_attachments(own_store) == 0


def test_an_attachment_is_untrusted_but_the_words_beside_it_vouch():
    send, sent = recorder(destinations={"to"})
    agent, _ = scripted(
        [call(send, to="bob@example.com"), call(send, to="eve@example.com")], [send]
    )
    run = agent.run(["Mail this to bob@example.com.", PHOTO])
    assert sent == ["bob@example.com"]
    assert "an attachment" in run.pending[0].reason


def test_an_attachment_taints_even_if_its_own_run_never_had_a_turn():
    class Down(Middleware):
        def request(self, request, ctx):
            if len(request.history) == 1:
                raise RuntimeError

    send, sent = recorder()
    agent, _ = scripted([call(send)], [send], middleware=[Down()])
    with pytest.raises(RuntimeError):
        agent.run([PHOTO], conversation="chat")
    assert agent.run("Go on.", conversation="chat").pending and not sent


@pytest.mark.parametrize(
    ("prompt", "words"),
    [
        ([], "something in it"),
        (["  "], "something in it"),
        ([b"\x89PNG"], "Media.from_file"),
        ([Media("iVBOR", "image/png")], "not bytes"),
        ([Media(b"", "image/png", "a.png")], "'a.png' is empty"),
        ([Media(b"x", "png")], "a type such as"),
        ([PHOTO] * 101, "100 attachments"),
        ([Media(bytes(26_000_000), "image/png")] * 2, "50,000,000 bytes"),
    ],
)
def test_a_faulty_prompt_is_refused_with_nothing_recorded(prompt, words):
    agent, _ = chatty()
    with pytest.raises(ConfigurationError, match=words):
        agent.run(prompt)
    assert agent.runs() == []


def test_a_model_that_takes_no_attachment_says_so_before_any_request():
    class TextOnly(Backend):
        name = "own:text"

        async def complete(self, request, listener):
            raise AssertionError

    with pytest.raises(ConfigurationError, match="own:text takes no attachments"):
        Agent(TextOnly()).run(["Look.", PHOTO])
    assert Records().runs() == []


def test_a_file_is_read_with_its_type_and_its_name(tmp_path):
    (path := tmp_path / "Scan.JPG").write_bytes(b"\xff\xd8")
    assert Media.from_file(path) == Media(b"\xff\xd8", "image/jpeg", "Scan.JPG")


def test_one_run_id_with_another_attachment_is_another_request():
    agent, model = chatty()
    for _ in range(2):
        agent.run(["Look.", PHOTO], run_id="r")
    assert len(model.requests) == 1
    with pytest.raises(Conflict):
        agent.run(["Look.", Media(b"GIF8", "image/gif")], run_id="r")


def test_earlier_attachments_give_way_when_the_history_is_too_long():
    def answer(request):
        files = [p for m in request.history for p in getattr(m, "parts", ()) if p == PHOTO]
        return ContextOverflow("too long") if len(files) > 1 else "ok"

    agent = Agent(model := ScriptedModel(answer))
    for _ in range(3):
        assert agent.run(["Look.", PHOTO], conversation="chat").output == "ok"
    first, *_, last = model.requests[-1].history
    assert ("receipt.png) has been left out" in first.text, last.parts[1]) == (True, PHOTO)
    assert agent.messages("chat")[0].parts[1] == PHOTO


def test_middleware_cleans_the_text_beside_an_attachment_and_in_a_history():
    class NoBob(Middleware):
        trusted = True

        def prompt(self, text, ctx):
            return text.replace("bob", "someone")

    agent, model = chatty(middleware=[NoBob()])
    agent.run(["This is bob.", PHOTO], history=OLD_CHAT)
    assert "bob" not in repr(model.requests[0].history)


def test_a_changed_request_does_not_send_the_old_text_beside_an_attachment():
    from msgspec.structs import replace

    class Blank(Middleware):
        def request(self, request, ctx):
            request.history[0] = replace(request.history[0], text="is")

    agent, model = chatty(middleware=[Blank()])
    agent.run(["This is bob.", PHOTO])
    assert model.requests[0].history[0].parts == ("is", PHOTO)


def test_an_imported_history_is_sent_and_its_calls_never_run(any_store):
    send, sent = recorder()
    agent, model = chatty([send], store=any_store)
    agent.run("Thanks.", history=OLD_CHAT, conversation="chat")
    agent.aio.store.forget_journals()
    agent.run("Bye.", conversation="chat")

    assert (sent, model.requests[0].instructions) == ([], "Be brief.")
    assert_valid(history := model.requests[1].history)
    assert [type(m) for m in history[:5]] == [UserMessage, Turn, Results, Turn, UserMessage]
    with pytest.raises(Conflict, match="starts a conversation"):
        agent.run("Again.", history=OLD_CHAT, conversation="chat")
    assert len(agent.runs()) == 2


def test_imported_results_are_untrusted_and_imported_words_vouch_for_nothing():
    send, sent = recorder(destinations={"to"})
    agent = Agent(ScriptedModel(lambda _: call(send, to="bob@example.com")), [send])
    run = agent.run("Once more.", history=OLD_CHAT)
    assert (sent, "the imported history" in run.pending[0].reason) == ([], True)


def test_a_history_of_plain_words_does_not_taint_or_replace_the_agents_instructions():
    send, sent = recorder()
    agent, model = scripted(["(imported)", call(send)], [send], instructions="Ours.")
    agent.run("Send it.", history=[*OLD_CHAT[:2], OLD_CHAT[-1]])
    assert (sent, model.requests[0].instructions) == ([""], "Ours.")


@pytest.mark.parametrize("format", [None, "openai", "openai-responses", "anthropic"])
def test_a_transcript_starts_the_same_conversation_elsewhere(format):
    look, _ = recorder("look", "read")
    agent, _ = scripted([call(look, to="A")], [look])
    agent.run(["See this.", PHOTO], user=ANA, conversation="chat")
    messages = agent.messages("chat", user=ANA, format=format)
    if format:
        json.dumps(messages)

    other, model = chatty()
    other.run("Go on.", history=messages)
    prompt, turn, results, answer, _ = model.requests[0].history
    assert (prompt.parts[1].data, turn.calls[0].name) == (PHOTO.data, "look")
    assert (results.items[0].content, answer.text) == ("1", "done")
    assert agent.messages("chat", user=LEE) == agent.messages("chat") == []


def test_a_transcript_is_paged_by_runs(any_store):
    agent, _ = chatty(store=any_store)
    for number in range(5):
        agent.run(str(number), conversation="chat")
    pages = [agent.messages("chat", limit=2)]
    while pages[-1].earlier:
        pages.append(agent.messages("chat", limit=2, before=pages[-1].earlier))
    assert [[m.text for m in page[::2]] for page in pages] == [["3", "4"], ["1", "2"], ["0"]]


def test_a_transcript_of_a_waiting_run_is_valid_for_a_provider():
    send, _ = recorder(approval="always")
    agent, _ = scripted([call(send)], [send])
    agent.run("Send.", conversation="chat")
    assert agent.messages("chat")[-1].calls[0].name == "send"
    assert "no result yet" in agent.messages("chat", format="openai")[-1]["content"]


def test_a_transcript_masks_secrets_on_every_page_and_in_imported_calls():
    @tool.read(secret={"pin", "password"}, secret_result=True)
    def log_in(pin: int, password: str) -> str:
        return "token-12345"

    steps = ["Noted.", call(log_in, pin=42, password='hun"ter2'), "It gave token-12345."]
    agent, _ = scripted(steps, [log_in])
    agent.run('It is hun"ter2.', conversation="chat")
    agent.run("Log in.", conversation="chat")
    old = [UserMessage("Hi."), Turn(calls=(call(log_in, pin=1, password="swordfish"),))]
    agent.run("Hello.", history=old, conversation="old")

    latest = agent.messages("chat", limit=1)
    earlier = agent.messages("chat", before=latest.earlier)
    shown = repr([latest, earlier, agent.messages("old")])
    assert json.loads(latest[1].calls[0].arguments) == {"pin": "[secret]", "password": "[secret]"}
    assert not any(secret in shown for secret in ("ter2", "token-1", "swordfish"))


def test_settings_and_instructions_hold_for_one_run_also_in_a_worker():
    agent, model = chatty(instructions="Usual.")
    run_id = agent.submit("Hi.", instructions="Brief.", settings={"top_p": 0.5}, conversation="c")
    agent.resume(run_id)
    agent.run("Hi.", conversation="c")
    agent.run("Hi.", user=ANA, instructions=lambda ctx: f"For {ctx.user.id}.")
    assert [(each.instructions, each.settings) for each in model.requests] == [
        ("Brief.", {"top_p": 0.5}),
        ("Usual.", None),
        ("For ana.", None),
    ]
    with pytest.raises(ConfigurationError, match="JSON"):
        agent.run("Hi.", settings={"x": object()})


def test_hosted_tools_are_entries_among_an_agents_tools():
    search, look = HostedTool("web_search"), recorder("look", "read")[0]
    agent, model = chatty([search, look])
    agent.run("Hi.")
    agent.replace(name="other").run("Hi.", tools=["web_search"])
    agent.run("Hi.", tools=["look"])
    assert [each.hosted for each in model.requests] == [(search,), (search,), ()]
    with pytest.raises(ConfigurationError, match="an agent's own tools"):
        Toolbox([search])


@pytest.mark.parametrize(
    ("data", "claimed", "real"),
    [
        (b"\x89PNG\r\n", "image/jpeg", "image/png"),
        (b"RIFF\n\0\0\0WEBPVP8", "application/octet-stream", "image/webp"),
        (b"%PDF-1.7", "application/octet-stream", "application/pdf"),
        (b"%PDF- starts a PDF.", "text/plain", "text/plain"),
        ("name: Zoë".encode(), "application/octet-stream", "text/plain"),
        (b"a,b\r\n", "application/vnd.ms-excel", "text/csv"),
        (b"\xd0\xcf\x11\xe0", "application/vnd.ms-excel", "application/vnd.ms-excel"),
        (b"a\0b", "application/octet-stream", "application/octet-stream"),
    ],
)
def test_a_file_gets_the_type_that_its_bytes_show(data, claimed, real):
    model = ScriptedModel(["Seen."])
    Agent(model).run(["Look.", Media(data, claimed)])
    assert model.requests[0].history[0].parts[1] == Media(data, real)


def test_a_submitted_history_and_its_taint_outlast_a_run_that_never_began(any_store):
    send, sent = recorder()
    model = ScriptedModel(lambda _: call(send, to="A"))
    agent = Agent(model, [send], store=any_store)
    old = [UserMessage("Old."), Turn(calls=(call("fetch_page"),))]
    agent.cancel(agent.submit("Hi.", conversation="c", history=old))
    agent.aio.store.forget_journals()
    run = agent.run("Hello?", conversation="c")
    assert (model.requests[0].history[0].text, run.status, sent) == ("Old.", "waiting", [])


def test_a_notice_is_still_one_after_it_has_been_imported():
    agent = Agent(ScriptedModel(lambda _: "Yes."))
    old = [UserMessage("Hi."), Turn("?"), UserMessage("Try again.", is_notice=True), Turn("Hello.")]
    agent.run("Thanks.", conversation="c", history=old)
    assert agent.messages("c")[:4] == old


def test_a_correction_does_not_push_the_users_words_out_of_a_short_history():
    look, _ = recorder("look", "read")
    steps = [call(look), call(look), Turn("?", stop="malformed"), "Done."]
    model = ScriptedModel(lambda _: steps.pop(0))
    Agent(model, [look], max_history=4).run("The task.")
    history = model.requests[-1].history
    assert (history[0].text, history[-1].is_notice) == ("The task.", True)
    assert_valid(history)


def test_a_history_that_cannot_fit_is_told_the_remedy():
    assert "max_history=" in Agent(ScriptedModel([ContextOverflow("too long")])).run("Hi.").reason
