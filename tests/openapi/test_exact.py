"""What is sent is what was given, and what cannot be is named."""

import json

import pytest

from tests.openapi.support import (
    HANG_UP,
    INTEGER,
    NOWHERE,
    STRING,
    body,
    document,
    fields,
    parameter,
    ref,
    reply,
)
from toolbound import openapi

NODE = fields(name=STRING, child=ref("Node"), tags={"type": "array", "items": STRING})
LATIN_XML = '<?xml version="1.0" encoding="ISO-8859-1"?><a>é</a>'
LABELS = {"type": "object", "additionalProperties": STRING}


def test_null_in_a_merge_patch_is_sent_at_every_level(api):
    schema = {"allOf": [ref("Node"), fields(size=INTEGER | {"enum": [1]}, labels=LABELS)]}
    patch = body(schema, "application/merge-patch+json")
    source = document("PATCH /n", requestBody=patch, schemas={"Node": NODE})
    source["paths"]["/n"]["put"] = {"operationId": "put", "requestBody": body(ref("Node"))}
    box = api.toolbox(source)
    given = {"name": None, "size": None, "child": {"child": {"name": None}}, "labels": {"a": None}}
    assert box.call("op", given).ok and api.last.json == given
    assert not box.call("op", {"tags": [None]}).ok
    assert box.call("put", {"child": {"name": None}}).ok and api.last.json == {"child": {}}


def test_a_null_that_a_query_cannot_hold_is_listed_as_a_repair():
    source = document("GET /", parameter("q", "query", STRING | {"nullable": True}))
    (tool,) = openapi.load(source, base_url=NOWHERE)
    assert tool.validate({"q": None}).repairs == ["q: null read as left out"]


@pytest.mark.parametrize("value", ["s%3Aabc.d/e+f", "YWJj==", '"quoted"'])
def test_a_cookie_of_the_application_goes_as_it_was_issued(api, value):
    scheme = {"securitySchemes": {"sid": {"type": "apiKey", "in": "cookie", "name": "sid"}}}
    declared = document("GET /", parameter("sid", "cookie"))
    for box in (
        api.toolbox(document("GET /", top={"components": scheme}), auth=value),
        api.toolbox(declared, auth={"sid": value}),
        api.toolbox(declared, rules={"op": {"bind": {"sid": lambda ctx: value}}}),
    ):
        assert box.call("op").ok and api.last.headers["cookie"] == f"sid={value}"


def test_no_cookie_can_add_another(api):
    box = api.toolbox(document("GET /", parameter("c", "cookie", style="cookie")))
    assert box.call("op", {"c": "a%20"}).ok and api.last.headers["cookie"] == "c=a%20"
    assert box.call("op", {"c": "a;b=1"}).ok and api.last.headers["cookie"] == "c=a%3Bb%3D1"


@pytest.mark.parametrize(
    ("written", "more"),
    [
        *[(each, {}) for each in ("+name", "name+", "*name", "name=shelves/**", "name:path")],
        ("name", {"allowReserved": True}),
        ("name", {"x-ms-skip-url-encoding": True}),
    ],
)
def test_a_value_that_spans_segments_keeps_its_slashes_and_nothing_else(api, written, more):
    box = api.toolbox(document(f"GET /v1/{{{written}}}:read", parameter("name", "path", **more)))
    assert box.call("op", {"name": "shelves/a b/?#%:x"}).ok
    assert api.last.target == "/v1/shelves/a%20b/%3F%23%25%3Ax:read"
    for escape in ("../admin", "a/../b", "/a", "a//b", ""):
        assert box.call("op", {"name": escape}).error.code == "INVALID_ARGUMENTS"


@pytest.mark.parametrize(
    ("place", "style", "item"),
    [("query", "spaceDelimited", "a b"), ("query", "pipeDelimited", "a|b"), ("header", "", "a,b")],
)
def test_an_item_that_holds_its_lists_delimiter_is_refused(api, place, style, item):
    declared = parameter("c", place, {"type": "array"}, style=style, explode=False)
    result = api.toolbox(document("GET /", declared)).call("op", {"c": [item, "d"]})
    assert "would be read as several" in result.error.message and not api.seen


def keyed(api, **rules):
    rules = {"op": {"idempotent": True} | rules}
    return api.toolbox(document("POST /pay"), idempotency_key="Idempotency-Key", rules=rules)


def test_a_write_whose_key_is_still_in_flight_is_tried_until_its_answer_comes(api):
    api.replies = [HANG_UP, *[reply({}, 409)] * 3, reply({"paid": 1})]
    assert keyed(api).call("op").value == {"paid": 1}
    assert len({each.headers["idempotency-key"] for each in api.seen}) == 1


def test_a_conflict_is_a_refusal_unless_an_attempt_is_in_doubt_or_the_server_says_to_wait(api):
    api.replies = [reply({}, 409), reply({}, 409, retry_after="0")]
    box = keyed(api)
    assert (box.call("op").error.code, len(api.seen)) == ("HTTP_409", 1)
    assert box.call("op").ok and len(api.seen) == 3


def test_a_key_that_stays_in_flight_leaves_the_outcome_unknown(api):
    api.replies, api.usual = [HANG_UP], reply({}, 409)
    assert keyed(api, timeout=0.5).call("op").error.code == "OUTCOME_UNKNOWN"


@pytest.mark.parametrize(
    ("data", "media_type", "value"),
    [
        (b"[12345678901234567.891, 1e400]", "application/json", ["12345678901234567.891", "1e400"]),
        (b"[0.10000000000000001, 1.50, 0.0]", "application/json", [0.1, 1.5, 0.0]),
        ("東京①".encode("cp932"), "text/plain; charset=Shift_JIS", "東京①"),
        ("朱镕基".encode("gbk"), "text/plain; charset=gb2312", "朱镕基"),
        ("5 €".encode("cp1252"), "text/plain; charset=ISO-8859-1", "5 €"),
        (LATIN_XML.encode("latin-1"), "application/xml", LATIN_XML),
        (b"caf\xe9", "text/plain", "caf\\xe9"),
        ('{"a": "é"}'.encode("utf-16"), "application/json", {"a": "é"}),
    ],
)
def test_an_answer_loses_no_digit_and_no_byte(api, data, media_type, value):
    api.usual = reply(data, content_type=media_type)
    assert api.toolbox(document("GET /")).call("op").value == value


def test_a_header_that_comes_twice_gives_both_values(api):
    api.usual = (200, {"Link": "<?page=1>", "link": "<?page=3>"}, b"[]")
    box = api.toolbox(document("GET /"), response_headers="Link")
    assert box.call("op").value["headers"] == {"Link": "<?page=1>, <?page=3>"}


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(content if isinstance(content, str) else json.dumps(content))
    return folder / next(iter(files))


def to(reference):
    return {"$ref": reference}


def test_a_document_in_several_files(api, tmp_path):
    components = {"schemas": to("schemas/all.yaml"), "securitySchemes": to("auth.json")}
    post = {
        "operationId": "add",
        "parameters": [to("#/x-dry")],
        "requestBody": body(to("../a b.yml")),
    }
    pet = fields(["tag"], tag=to("api.json#/components/schemas/Tag"), mate=to("#"))
    path = write(
        tmp_path,
        {
            "api.json": {
                "openapi": "3.0.3",
                "paths": {"/pets": to("./paths/pets.json")},
                "components": components,
            },
            "paths/pets.json": {"post": post, "x-dry": parameter("dry", "query")},
            "a b.yml": pet,
            "schemas/all.yaml": "Tag:\n  $ref: ./tag.yaml#/",
            "schemas/tag.yaml": "type: integer\nminimum: 1",
            "auth.json": {"key": {"type": "apiKey", "in": "header", "name": "K"}},
        },
    )
    box = api.toolbox(path, auth="tok-1")
    assert box.call("add", {"dry": "y", "tag": 1, "mate": {"tag": 2}}).ok
    assert (api.last.target, api.last.headers["k"]) == ("/pets?dry=y", "tok-1")
    assert "mate.tag" in box.call("add", {"tag": 1, "mate": {"tag": 0}}).error.message


def test_no_file_outside_the_folder_and_no_url_is_opened(api, tmp_path):
    outside = write(tmp_path, {"outside.json": {"get": {}}})
    reasons = {
        "../outside.json": "out of the document's folder",
        "%2e%2e/outside.json": "out of the document's folder",
        str(outside): "out of the document's folder",
        "link.json": "out of the document's folder",
        "in/next.json": "out of the document's folder",
        outside.as_uri(): "no URL",
        f"{api.url}/a.json": "no URL",
        ".env": "no such JSON or YAML file",
        "gone.yaml": "no such JSON or YAML file",
        "broken.yaml": "broken.yaml, line",
        "circle.json": "circle",
        "circle.json#/a": "leads nowhere",
    }
    paths = {f"/{n}": to(reference) for n, reference in enumerate(reasons)}
    files = {"api.json": {"openapi": "3.1.0", "paths": paths}, ".env": "get: {}"}
    files |= {"in/next.json": to("../../outside.json"), "circle.json": to("circle.json")}
    path = write(tmp_path / "api", files | {"broken.yaml": "a: ["})
    (tmp_path / "api" / "link.json").symlink_to(outside)
    tools = openapi.load(path, base_url=NOWHERE)
    assert tools == [] and not api.seen
    for skipped, reason in zip(tools.skipped, reasons.values(), strict=True):
        assert reason in skipped.reason


def test_what_is_left_out_of_a_document_is_logged(tmp_path, caplog):
    text = """
        openapi: 3.2.0
        paths:
          /a: {get: {}}
          /a:
            additionalOperations:
              COPY: {parameters: [{name: a b, in: header}, {name: c, in: query, style: odd}]}
    """
    tools = openapi.load(write(tmp_path, {"api.yaml": text}), base_url=NOWHERE)
    assert [(each.method, each.effect) for each in tools] == [("COPY", "write")]
    for told in ("'/a'", "Left out the parameter 'a b'", "unknown style 'odd'"):
        assert told in caplog.text


def test_an_unquoted_number_keeps_its_spelling_where_text_is_meant(tmp_path):
    (tmp_path / "api.yaml").write_text("""
        openapi: 3.10
        paths:
          /t:
            get:
              parameters:
                - {name: v, in: query, schema: {type: string, enum: [1.10,1.1,+49], default: 1.10}}
                - {name: n, in: query, schema: {type: number, enum: [1.50], minimum: +1}}
                - {name: u, in: query, schema: {default: [.5], const: 1e3}}
    """)
    (tool,) = openapi.load(tmp_path / "api.yaml", base_url=NOWHERE)
    assert tool.schema["properties"] == {
        "v": {"type": "string", "enum": ["1.10", "1.1", "+49"], "default": "1.10"},
        "n": {"type": "number", "enum": [1.5], "minimum": 1},
        "u": {"default": [0.5], "const": 1000.0},
    }
