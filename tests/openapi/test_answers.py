import gzip
import socket
import threading

import pytest

from tests.boundary.common import eventually
from tests.openapi.support import HANG_UP, STRING, body, document, fields, parameter, reply
from toolbound import Agent, Media, Toolbox, openapi
from toolbound.testing import ScriptedModel, call

READ, WRITE = document("GET /a"), document("POST /a")
ONCE = {"op": {"retries": 0}}


@pytest.mark.parametrize(
    ("answer", "value"),
    [
        (reply({"a": [1]}), {"a": [1]}),
        (reply(None), None),
        (reply(b'\xef\xbb\xbf{"a": 1}', content_type="text/html"), {"a": 1}),
        (reply(b"{not json", content_type="application/json"), "{not json"),
        (reply(b"[" * 5000, content_type="application/json"), "[" * 5000),
        (reply(b"caf\xe9", content_type="text/plain; charset=latin-1"), "café"),
        (reply(b"text", content_type="text/plain; charset=nonesuch"), "text"),
        (reply(b"<svg/>", content_type="image/svg+xml"), "<svg/>"),
        (reply(status=204), {"status": 204, "headers": {"content-length": "0"}}),
    ],
)
def test_a_result_is_the_body(api, answer, value):
    api.usual = answer
    result = api.toolbox(READ).call("op")
    assert (result.error, result.value) == (None, value)


def test_images_are_media_and_other_binary_data_is_only_described(api):
    api.replies = [reply(b"\x89PNG", content_type="image/png"), reply(b"PK\0\xff")]
    box = api.toolbox(READ)
    assert box.call("op").media == (Media(b"\x89PNG", "image/png"),)
    assert "4 bytes of binary data" in box.call("op").value["note"]


def test_chosen_headers_come_with_the_body(api):
    api.usual = reply([1], link="<?page=2>", set_cookie="a=b")
    box = api.toolbox(READ, response_headers="Link")
    assert box.call("op").value == {"status": 200, "headers": {"Link": "<?page=2>"}, "body": [1]}
    box.call("op")
    assert "cookie" not in api.last.headers


@pytest.mark.parametrize(
    "answer",
    [reply(b"x" * 2000), reply(gzip.compress(b"x" * 10_000_000), content_encoding="gzip")],
    ids=["plain", "compressed"],
)
def test_an_answer_past_the_limit_fails_a_read_and_leaves_a_write_done(api, answer):
    api.usual = answer
    assert api.toolbox(READ, max_response=1000).call("op").error.code == "RESPONSE_TOO_LARGE"
    assert "succeeded" in api.toolbox(WRITE, max_response=1000).call("op").value["note"]


def test_a_write_whose_answer_breaks_off_after_its_status_is_done(api):
    api.usual = reply(b"{", 201, content_length="50", connection="close")
    assert api.toolbox(WRITE).call("op").value["status"] == 201
    assert api.toolbox(READ, rules=ONCE).call("op").error.code == "CONNECTION_FAILED"


@pytest.mark.parametrize(
    ("status", "code", "retryable"),
    [(404, "HTTP_404", False), (429, "RATE_LIMITED", True), (503, "HTTP_503", True)],
)
def test_a_failed_read_tells_the_status_and_the_body(api, status, code, retryable):
    api.usual = reply({"why": "because"}, status, retry_after="90")
    error = api.toolbox(READ).call("op").error
    assert (error.code, error.retryable) == (code, retryable) and "because" in error.message
    assert error.retry_after_ms == (90_000 if retryable else None)


def test_reads_are_tried_again_and_writes_only_after_a_429(api):
    for source, status in ((READ, 503), (WRITE, 429)):
        api.replies = [reply(status=status, retry_after="0")]
        assert api.toolbox(source).call("op").ok
    assert len(api.seen) == 4


def test_a_refused_write_frees_its_key(api):
    api.replies = [reply({"why": "no funds"}, 402)]
    box = api.toolbox(document("POST /{id}"), rules={"op": {"key": "{id}"}})
    results = [box.call("op", {"id": "1"}) for _ in range(3)]
    assert [r.error and r.error.code for r in results] == ["HTTP_402", None, "DUPLICATE"]


@pytest.mark.parametrize("method", ["POST", "PUT", "DELETE", "GET"])
@pytest.mark.parametrize(
    "answer",
    [HANG_UP, *(reply(status=s, location="/a") for s in (500, 503, 408, 302, 307))],
    ids=["lost", "500", "503", "408", "302", "307"],
)
def test_a_write_in_doubt_is_sent_once_and_listed(api, method, answer):
    assert api.toolbox(READ).call("op").ok  # leaves a kept connection, on which clients resend
    api.usual = answer
    box = api.toolbox(document(f"{method} /a"), rules={"op": {"effect": "write"}})
    assert box.call("op").error.code == "OUTCOME_UNKNOWN"
    assert box.call("op").error.code == "APPROVAL_REQUIRED"
    assert len(api.seen) == 2 and len(box.unresolved()) == 1


def test_a_post_that_is_declared_a_read_is_tried_again(api):
    api.replies = [reply(status=502)]
    assert api.toolbox(WRITE, rules={"op": {"effect": "read"}}).call("op").ok


def test_a_slow_write_is_unknown_until_its_answer_comes(api):
    go_on = threading.Event()
    api.usual = lambda _: go_on.wait(30) and reply({"id": 1})
    box = api.toolbox(WRITE, rules={"op": {"timeout": 1}})
    assert box.call("op").error.code == "OUTCOME_UNKNOWN"
    go_on.set()
    eventually(lambda: not box.unresolved())
    assert box.call("op").error.code == "DUPLICATE" and len(api.seen) == 1


def test_a_write_that_never_connected_did_not_happen():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}"
        box = Toolbox(openapi.load(WRITE, base_url=url, rules=ONCE))
        error = box.call("op").error
    assert (error.code, error.retryable, box.unresolved()) == ("CONNECTION_FAILED", True, [])


def test_see_other_after_a_write_is_its_result(api):
    api.usual = reply(status=303, location="/orders/7")
    assert api.toolbox(WRITE).call("op").value["headers"]["location"] == "/orders/7"
    assert len(api.seen) == 1


@pytest.mark.parametrize(
    ("declared", "options", "header"),
    [
        ([parameter("X-Idempotency-Key", "header", required=True)], {}, "x-idempotency-key"),
        ([], {"idempotency_key": "Request-Id"}, "request-id"),
    ],
)
def test_every_attempt_carries_the_same_idempotency_key(api, declared, options, header):
    api.replies = [HANG_UP, reply(status=500)]
    source = document("POST /{id}", *declared)
    box = api.toolbox(source, rules={"op": {"idempotent": True}}, **options)
    assert box.call("op", {"id": "1"}).ok and box.call("op", {"id": "2"}).ok
    first, second, third, other = (seen.headers[header] for seen in api.seen)
    assert first == second == third != other


def test_an_idempotency_key_can_go_in_the_body(api):
    source = document("POST /a", requestBody=body(fields(["once"], once=STRING)))
    assert api.toolbox(source, idempotency_key="once").call("op").ok
    assert api.last.json["once"] and "once" not in api.last.headers


def test_a_denied_write_never_reaches_the_server(api):
    tools = openapi.load(WRITE, base_url=api.url, rules={"op": {"approval": "always"}})
    model = ScriptedModel([call("op"), "I left it."])
    agent = Agent(model, tools)
    run = agent.run("Drain the tank")
    agent.deny(run.pending[0].id, reason="still in use")
    assert agent.resume(run.id).status == "done" and not api.seen
    (result,) = model.results
    assert "DENIED" in result.content and "still in use" in result.content


def test_results_are_untrusted(api):
    tools = openapi.load(READ, base_url=api.url, namespace="in")
    tools += openapi.load(WRITE, base_url=api.url, namespace="out")
    run = Agent(ScriptedModel([call("in__op"), call("out__op")]), tools).run("Go")
    assert run.status == "waiting" and [seen.method for seen in api.seen] == ["GET"]
