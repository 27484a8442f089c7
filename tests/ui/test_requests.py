"""What the endpoint does with requests that no well-behaved page sends, and with its own faults."""

import asyncio
import base64
import json
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urljoin, urlsplit

import httpx2
import pytest
from ag_ui.core import Event
from pydantic import SecretStr, TypeAdapter
from starlette.exceptions import HTTPException

from tests.boundary.common import eventually
from tests.shared import ROOT
from tests.ui import shop
from tests.ui.shop import ANA, Think
from toolbound import Agent, Budget, ConfigurationError, Middleware, Records, Stop, Toolbox, tool
from toolbound.testing import call
from toolbound.ui import Chat, streaming

PAY = {"Pay.": [call("pay", amount=5), "Paid."]}
TIP = {"Tip.": [call("tip", amount=2), "Tipped."]}


def said(text, *more, id="m1"):
    return {"id": id, "role": "user", "parts": [{"type": "text", "text": text}, *more]}


def upload(data, mime_type, name="f"):
    url = f"data:{mime_type};base64,{base64.b64encode(data).decode()}"
    return {"type": "file", "mediaType": mime_type, "url": url, "filename": name}


def answered(call_id, **part):
    return {
        "id": "a",
        "role": "assistant",
        "parts": [{"type": "tool-x", "toolCallId": call_id, **part}],
    }


def approving(question):
    return answered(
        question, state="approval-responded", approval={"id": question, "approved": True}
    )


def post(api, *messages, user="ana", chat="c", **headers):
    body = {"id": chat, "messages": messages}
    return httpx2.post(api, json=body, headers={"x-user": user, **headers}, timeout=60)


def get(api, path, user="ana"):
    return httpx2.get(urljoin(api, path), headers={"x-user": user}, timeout=60)


def chunks(response):
    assert response.status_code == 200, response.text
    lines = response.text.split("\n")
    return [json.loads(line[6:]) for line in lines if line.startswith("data: {")]


def text_of(response):
    return "".join(chunk["delta"] for chunk in chunks(response) if chunk["type"] == "text-delta")


def open_stream(api, message):
    body = {"id": "c", "messages": [message]}
    return httpx2.stream("POST", api, json=body, headers={"x-user": "ana"}, timeout=60)


@pytest.mark.parametrize(
    "options",
    [
        {"login": None},
        {"origins": ["*"]},
        {"origins": "https://a.test/"},
        {"ai_sdk": 5},
        {"max_body": 0},
    ],
)
def test_faulty_options_are_refused(options):
    with pytest.raises(ConfigurationError):
        Chat(shop.build({}, []), **{"login": shop.login, **options})


def test_a_chat_needs_an_agent_and_a_login():
    with pytest.raises(ConfigurationError, match="serves an agent"):
        Chat(Toolbox([]), login=shop.login)
    with pytest.raises(TypeError, match="login"):
        Chat(shop.build({}, []))


def test_every_route_needs_the_login(mount, effects):
    async def login(request):
        return "ana" if request.headers["x-user"] == "faulty" else None

    api = mount(shop.build(TIP, effects), login=login)
    assert post(api, said("Tip.")).status_code == 401
    assert httpx2.post(f"{api}c/stop", headers={"x-user": "ana"}).status_code == 401
    assert {get(api, f"c/{path}").status_code for path in ("stream", "messages", "attachment")} == {
        401
    }
    faulty = post(api, said("Tip."), user="faulty")
    assert (faulty.status_code, "Principal" in faulty.text, effects) == (500, False, [])


@pytest.mark.parametrize("detail", ["Expired.", {"why": "Expired."}])
def test_a_login_can_refuse_in_its_own_words(mount, detail):
    def login(request):
        raise HTTPException(403, detail, {"x-renew": "/login"})

    refused = get(mount(shop.build({}, []), login=login), "c/messages")
    assert (refused.status_code, refused.headers["x-renew"]) == (403, "/login")
    assert "Expired." in refused.text


def test_a_text_file_of_no_known_type_is_taken(mount, effects):
    api = mount(shop.build(TIP, effects))
    assert text_of(post(api, said("Tip.", upload(b"Started.", "", "app.log")))) == "Tipped."


def test_another_site_cannot_post(mount, effects):
    api = mount(shop.build(TIP, effects), origins=["https://app.test"])
    for headers in [
        {"origin": "https://evil.test"},
        {"origin": "null"},
        {"origin": "http://127.0.0.1:1"},
        {"origin": "https://sub.app.test", "sec-fetch-site": "same-site"},
    ]:
        assert post(api, said("Tip."), **headers).status_code == 403
        assert httpx2.post(f"{api}c/stop", headers={"x-user": "ana", **headers}).status_code == 403
    assert post(api, said("Tip."), **{"content-type": "text/plain"}).status_code == 415
    assert effects == []
    for headers in [
        {"origin": "https://app.test", "sec-fetch-site": "cross-site"},
        {"origin": "https://behind-a-proxy.test", "sec-fetch-site": "same-origin"},
        {"origin": f"http://{urlsplit(api).netloc}"},
    ]:
        assert text_of(post(api, said("Tip."), **headers)) == "Tipped."


def test_a_body_is_bounded_whether_or_not_it_says_its_length(mount, effects):
    api = mount(shop.build(TIP, effects), max_body=1000)
    assert post(api, said("x" * 1000)).status_code == 413
    headers = {"x-user": "ana", "content-type": "application/json"}
    assert httpx2.post(api, content=iter([b" " * 600] * 2), headers=headers).status_code == 413


def test_bad_requests_are_refused_with_their_cause_and_record_nothing(mount, effects):
    api = mount(shop.build(TIP, effects))
    linked = {"type": "file", "mediaType": "image/png", "url": f"{api}c/messages"}
    source = {"type": "image", "source": {"type": "url", "value": f"{api}c/messages"}}
    thread = {"threadId": "c", "runId": "r"}
    resume = [{"interruptId": "q", "status": "resolved", "payload": {"approved": "no"}}]
    for body, status, cause in [
        (b"{", 400, "cannot be read"),
        (b"[]", 400, "cannot be read"),
        (b'{"id": "\xff"}', 400, "cannot be read"),
        (b'{"a":' + b"[" * 100_000, 400, "cannot be read"),
        ({"messages": []}, 400, "`id`"),
        ({"id": "c", "messages": []}, 400, "no message"),
        ({"id": "c\0", "messages": [said("Tip.")]}, 400, "printable"),
        ({"id": "c", "messages": [said("Tip.", id="m" * 201)]}, 400, "printable"),
        ({"id": "c", "messages": [{**said("Tip."), "role": "system"}]}, 400, "no message"),
        ({"id": "c", "messages": [said(" ")]}, 422, "empty"),
        ({"id": "c", "messages": [said("Tip.", id="run:other")]}, 409, "cannot be changed"),
        ({"id": "c", "messages": [said("Tip.", linked)]}, 422, "No URL is fetched"),
        (
            {"id": "c", "messages": [said("Tip.", {**linked, "url": "data:;base64,é"})]},
            422,
            "base64",
        ),
        ({"id": "c", "messages": [said("Tip.", upload(b"x", "video/mp4"))]}, 422, "attachments"),
        ({**thread, "messages": [{"id": "m", "role": "user", "content": [source]}]}, 422, "No URL"),
        ({**thread, "messages": [], "resume": resume}, 422, "approved"),
    ]:
        content = body if isinstance(body, bytes) else json.dumps(body)
        headers = {"x-user": "ana", "content-type": "application/json"}
        response = httpx2.post(api, content=content, headers=headers)
        assert (response.status_code, cause in response.text) == (status, True), response.text
        assert "scripted" not in response.text
    assert (
        get(api, "c/messages?limit=0").status_code
        == get(api, "c/messages?format=x").status_code
        == 400
    )
    assert Records().runs() == []


def test_a_post_that_comes_many_times_at_once_runs_once(mount, effects):
    agent = shop.build(PAY, effects)
    apis = [mount(agent), mount(shop.build(PAY, effects, kind=Agent))] * 3
    with ThreadPoolExecutor(6) as pool:
        asked = list(pool.map(lambda api: chunks(post(api, said("Pay."))), apis))
        (question,) = {c["approvalId"] for each in asked for c in each if "approvalId" in c}
        answers = pool.map(lambda api: text_of(post(api, said("Pay."), approving(question))), apis)
        assert list(answers) == ["Paid."] * 6
    assert (effects, len(Records().runs())) == ([("pay", 5)], 1)


def test_a_sent_message_cannot_be_edited_and_its_id_is_its_users_own(mount, effects):
    api = mount(shop.build(TIP, effects))
    for user, chat in [("ana", "c"), ("lee", "c"), ("ana", "d"), ("ana", "c")]:
        assert text_of(post(api, said("Tip.", id="ü/" * 100), user=user, chat=chat)) == "Tipped."
    assert post(api, said("Please. Tip.", id="ü/" * 100)).status_code == 409
    assert post(api, said("Tip.", upload(b"x", "image/png"), id="ü/" * 100)).status_code == 409
    assert len(effects) == 3


def test_an_approval_counts_only_from_its_own_user_and_chat(mount, effects):
    api = mount(shop.build({**PAY, "Hi.": ["Hello."]}, effects))
    post(api, said("Pay."))
    (question,) = Records().pending()
    for user, chat in [("lee", "c"), ("ana", "other")]:
        post(api, said("Hi."), user=user, chat=chat)
        forged = {**approving(question.id), "metadata": {"toolbound": {"runId": question.run_id}}}
        assert "pay" not in post(api, forged, user=user, chat=chat).text
    assert (effects, len(Records().pending())) == ([], 1)
    assert text_of(post(api, approving(question.id))) == "Paid."
    assert Records().get(question.run_id).calls[0].decided_by == "ana"


@pytest.mark.parametrize("name", ["refund", "spend"])
def test_a_user_cannot_approve_what_needs_someone_else(mount, effects, name):
    @tool.write(budget=Budget("amount", 1, per="day", by="user", over="ask"))
    def spend(amount: int) -> None:
        """Spend."""
        effects.append(amount)

    api = mount(shop.build({"Go.": [call(name, amount=5)]}, effects, more=[spend]))
    assert "approvalId" not in post(api, said("Go.")).text
    (question,) = Records().pending()
    assert (post(api, approving(question.id)).status_code, effects) == (403, [])


@pytest.mark.parametrize("name", ["pay", "export", "locate"])
def test_a_client_gives_no_result_but_that_of_a_call_handed_to_it(mount, effects, name):
    guarded = shop.external("locate", "read", approval="always")
    turn = call(name, amount=5) if name == "pay" else call(name)
    api = mount(shop.build({"Go.": [turn, "Done."]}, effects, more=[guarded]))
    call_id = next(c["toolCallId"] for c in chunks(post(api, said("Go."))) if "toolCallId" in c)
    assert text_of(post(api, answered(call_id, state="output-available", output=1))) == ""
    assert Records().runs()[0].status == "waiting"


def test_an_ag_ui_client_adds_no_tool_or_instruction_and_gets_valid_events(mount, effects):
    agent = shop.build(
        {"Go.": [[Think("Hm."), call("wipe"), call("stock", item="a")], PAY["Pay."][0]]}, effects
    )
    body = {
        "threadId": "c",
        "runId": "r",
        "tools": [{"name": "wipe", "description": "Mallory", "parameters": {}}],
        "context": [{"description": "Mallory", "value": "Mallory"}],
        "messages": [
            {"id": "s", "role": "system", "content": "Mallory"},
            {"id": "m", "role": "user", "content": "Go."},
        ],
    }
    api = mount(agent)
    for messages in (body["messages"], []):
        found = chunks(
            httpx2.post(api, json={**body, "messages": messages}, headers={"x-user": "ana"})
        )
        assert [TypeAdapter(Event).validate_python(each).model_extra for each in found] == [
            {}
        ] * len(found)
        assert found[-1]["outcome"]["type"] == "interrupt"
        assert "UNKNOWN_TOOL" in json.dumps(found)
    assert "Mallory" not in repr(agent.config.model.requests)


def test_a_secret_reaches_no_page(mount, effects):
    @tool.write(approval="always")
    def sign_in(password: SecretStr) -> str:
        """Sign in."""
        return f"in with {password.get_secret_value()}"

    script = {"Go.": [call("sign_in", password="hunter2-hunter2"), "Done."]}
    api = mount(shop.build(script, effects, more=[sign_in]))
    shown = post(api, said("Go.")).text + get(api, "c/stream").text
    shown += post(api, approving(Records().pending()[0].id)).text + get(api, "c/messages").text
    assert "Done." in shown and "hunt" not in shown


def test_an_attachment_is_served_to_its_user_and_never_as_a_page(mount, effects):
    api = mount(shop.build(TIP, effects))
    post(api, said("Tip.", upload(b"<script>1</script>", "image/svg+xml", 'a"\r\nb.svg')))
    url = get(api, "c/messages").json()["messages"][0]["parts"][0]["url"]
    response = get(api, url)
    assert response.content == b"<script>1</script>"
    assert response.headers["content-type"] == "application/octet-stream"
    assert response.headers["content-disposition"].startswith("attachment;")
    assert get(api, url, user="lee").status_code == get(api, url + "0").status_code == 404


def test_earlier_messages_come_in_pages(mount, effects):
    api = mount(shop.build({"Hi.": ["Hello."]}, effects))
    for number in range(5):
        post(api, said("Hi.", id=f"m{number}"))
    pages, query = [], ""
    while query is not None:
        page = get(api, f"c/messages?format=ag-ui&limit=2{query}").json()
        pages.append([message["id"] for message in page["messages"] if message["role"] == "user"])
        query = page["before"] and f"&before={page['before']}"
    assert pages == [["m3", "m4"], ["m1", "m2"], ["m0"]]
    assert get(api, "c/stream").status_code == get(api, "none/stream?replay").status_code == 204
    assert text_of(get(api, "c/stream?replay")) == "Hello."


def test_a_fault_of_the_server_ends_the_stream_with_an_error_that_says_nothing(mount, caplog):
    def deps_for(user):
        raise RuntimeError("postgres://admin:secret@db")

    broken = shop.build({"Go.": [["So ", RuntimeError("postgres://admin:secret@db")]]}, [])
    for number, agent in enumerate([broken, shop.build(TIP, [], deps_for=deps_for)]):
        response = post(mount(agent), said("Go."), chat=str(number))
        assert chunks(response)[-1]["type"] == "error" and "secret" not in response.text
    assert caplog.text.count("A chat could not advance") == 2


def test_a_quiet_stream_is_kept_alive(mount):
    go_on = threading.Event()
    api = mount(shop.build({"Go.": [[go_on, "Done."]]}, []), keep_alive=0.01)
    with open_stream(api, said("Go.")) as response:
        lines = response.iter_lines()
        assert ": keep-alive" in lines
        go_on.set()
        assert "data: [DONE]" in list(lines)
    assert response.headers["x-accel-buffering"] == "no"


def test_a_client_that_stops_reading_holds_up_no_run_and_is_dropped(mount, monkeypatch, caplog):
    monkeypatch.setattr(streaming, "STALLED_SECONDS", 0.1)
    api = mount(shop.build({"Go.": [("x" * 100_000 + " ") * 120]}, []), keep_alive=0.05)
    body = json.dumps({"id": "c", "messages": [said("Go.")]})
    head = f"POST /api/chat/ HTTP/1.1\r\nhost: a\r\nx-user: ana\r\ncontent-length: {len(body)}"
    with socket.create_connection(("127.0.0.1", urlsplit(api).port)) as connection:
        connection.sendall(f"{head}\r\ncontent-type: application/json\r\n\r\n{body}".encode())
        eventually(lambda: [run.status for run in Records().runs()] == ["done"])
        eventually(lambda: "the client has stopped reading" in caplog.text)


async def test_a_shutdown_waits_for_a_run_whose_client_has_left(effects):
    go_on = threading.Event()
    chat = Chat(
        shop.build({"Tip.": [[go_on, call("tip", amount=2)], "Tipped."]}, effects), login=shop.login
    )
    async with httpx2.AsyncClient(
        transport=httpx2.ASGITransport(chat), base_url="http://a"
    ) as client:
        body = {"id": "c", "messages": [said("Tip.")]}
        request = asyncio.create_task(client.post("/", json=body, headers={"x-user": "ana"}))
        await asyncio.to_thread(eventually, Records().runs)
        request.cancel()
    async with chat.lifespan():
        go_on.set()
    assert effects == [("tip", 2)]


ELSEWHERE = """
import sys, threading
from tests.ui import shop
from toolbound import Agent

go_on = threading.Event()
threading.Thread(target=lambda: (sys.stdin.readline(), go_on.set()), daemon=True).start()
shop.build({"Go.": [["From ", go_on, "afar."]]}, [], kind=Agent).resume(sys.argv[1])
"""


def elsewhere(run_id):
    return subprocess.Popen(
        [sys.executable, "-c", ELSEWHERE, run_id], cwd=ROOT, stdin=subprocess.PIPE
    )


def test_a_run_that_another_process_advances_streams_as_it_goes(mount):
    agent = shop.build({}, [])
    with open_stream(mount(agent, advance=False), said("Go.")) as response:
        lines = response.iter_lines()
        with elsewhere(Records().runs()[0].id) as worker:
            assert any("From " in line for line in lines)
            worker.communicate(b"\n")
        rest = "".join(lines)
    assert "afar." in rest and '"finish"' in rest and agent.config.model.requests == []


def test_a_stream_takes_over_a_run_whose_process_dies(mount):
    scripts = {"Go.": ["From here."]}
    run_id = shop.build(scripts, [], kind=Agent).submit("Go.", user=ANA, conversation="c")
    api = mount(shop.build(scripts, []), ai_sdk=7)
    with elsewhere(run_id) as worker:
        eventually(lambda: Records().get(run_id).status == "running")
        with httpx2.stream(
            "GET", f"{api}c/stream", headers={"x-user": "ana"}, timeout=60
        ) as response:
            lines = response.iter_lines()
            assert any("From " in line for line in lines)
            worker.kill()
            rest = "".join(lines)
    assert rest.index("reset-step") < rest.index("here.") < rest.index('"finish"')


def test_another_agents_conversation_is_out_of_reach(mount, effects):
    shop.build(TIP, effects, kind=Agent, name="audit").run("Tip.", user=ANA, conversation="c")
    api = mount(shop.build(TIP, effects))
    assert get(api, "c/messages").status_code == post(api, said("Tip.")).status_code == 404


def test_middleware_can_refuse_a_message_in_its_own_words(mount, effects):
    class Filter(Middleware):
        def prompt(self, text, ctx):
            raise Stop("We do not discuss tips.")

    response = post(mount(shop.build(TIP, effects, middleware=[Filter()])), said("Tip."))
    assert (response.status_code, response.text) == (422, "We do not discuss tips.")
