"""Old dialects of JSON Schema mean the same from an MCP server, a definition or an API."""

import base64

import jsonschema
import pytest

from tests.boundary.common import plain_code
from tests.mcp_support.mock import Mock
from tests.openapi.support import NOWHERE, body, document
from toolbound import Tool, mcp, openapi
from toolbound.tools.validation import Invalid

TEXT, WHOLE = {"type": "string"}, {"type": "integer"}
DRAFT = "http://json-schema.org/draft-0{}/schema#".format

# The schema of an argument, values that fit it, and values that do not.
DATED = {
    "required flag": ({"properties": {"a": TEXT | {"required": True}}}, [{"a": ""}], [{}]),
    "optional flag": ({"properties": {"a": TEXT | {"required": False}}}, [{}], [{"a": 1}]),
    "exclusive flag": (WHOLE | {"minimum": 0, "exclusiveMinimum": True}, [1], [0]),
    "inclusive flag": (WHOLE | {"maximum": 5, "exclusiveMaximum": False}, [5], [6]),
    "nullable": (TEXT | {"nullable": True}, [None, "a"], [1]),
    "nullable enum": (TEXT | {"enum": ["a"], "nullable": True}, [None, "a"], ["b"]),
    "tuple": ({"type": "array", "items": [TEXT, WHOLE]}, [["a", 1]], [[1, "a"]]),
    "closed tuple": ({"items": [TEXT], "additionalItems": False}, [["a"]], [["a", "b"]]),
    "needed name": ({"dependencies": {"a": ["b"]}}, [{"a": 1, "b": 1}, {}], [{"a": 1}]),
    "needed schema": ({"dependencies": {"a": {"required": ["b"]}}}, [{"b": 1}], [{"a": 1}]),
    "divisible": (WHOLE | {"divisibleBy": 5}, [10], [7]),
    "union": ({"type": [WHOLE, "null"], "required": True}, [1, None], [[]]),
    "any type": ({"type": "any"}, [1, "a"], []),
    "bare extension": ({"extends": WHOLE}, [3], [[]]),
    "extension": ({"extends": WHOLE, "maximum": 3, "required": True}, [3], [4, []]),
}


def around(schema):
    return {"type": "object", "properties": {"x": schema}, "required": ["x"]}


def defined(schema):
    return Tool.from_schema({"name": "t", "inputSchema": schema}, dict, effect="read")


@pytest.fixture(scope="module")
def served():
    tools = [{"name": name, "inputSchema": around(case[0])} for name, case in DATED.items()]
    with Mock(tools).over_http() as url, mcp.connect(url) as client:
        return {each.name: each for each in client}


@pytest.mark.parametrize("name", DATED)
def test_a_dated_spelling_means_the_same_from_every_source(name, served):
    schema, fitting, unfitting = DATED[name]
    api = openapi.load(document("POST /t", requestBody=body(around(schema))), base_url=NOWHERE)
    for each in (served[name], defined(around(schema)), *api):
        jsonschema.Draft202012Validator.check_schema(each.schema)
        for value in fitting:
            assert each.validate({"x": value}).given == {"x": value}
        for value in unfitting:
            with pytest.raises(Invalid):
                each.validate({"x": value})


def test_references_are_followed_in_a_schema_that_had_to_be_converted():
    node = {"properties": {"id": WHOLE | {"required": True}, "next": {"$ref": "#/definitions/n"}}}
    schema = {"$schema": DRAFT(3), "definitions": {"n": node}} | around({"$ref": "#/definitions/n"})
    box = plain_code(defined(schema))
    assert box.call("t", {"x": {"id": 1, "next": {"id": 2}}}).ok
    assert "x.next.id: required" in box.call("t", {"x": {"id": 1, "next": {}}}).error.message


def test_a_schema_that_can_be_enforced_as_it_is_keeps_its_spelling():
    schema = {"$schema": DRAFT(4)} | around(WHOLE | {"minimum": 0, "exclusiveMinimum": True})
    assert defined(schema).spec.parameters == schema
    assert "'exclusiveMinimum': 0" in repr(plain_code(defined(schema)).schemas("openai"))


def test_a_keyword_that_cannot_be_applied_is_named(caplog):
    schema = around(TEXT | {"pattern": "((", "maxLength": "long"})
    with (
        Mock([{"name": "t", "inputSchema": schema}]).over_http() as url,
        mcp.connect(url) as client,
    ):
        assert [each.name for each in client] == ["t"]
    assert openapi.load(document("POST /t", requestBody=body(schema)), base_url=NOWHERE)
    assert caplog.text.count("checked without: pattern: '(('; maxLength: 'long'") == 2
    # Behind a definition of one's own there may be no server that checks again.
    assert not plain_code(defined(schema)).call("t", {"x": "a"}).ok


BYTES = bytes(range(220, 256))[:-1]
STANDARD = base64.b64encode(BYTES).decode()


def blob_result(data):
    content = [{"type": "resource", "resource": {"uri": "a://b", "blob": data}}]
    server = Mock(
        [{"name": "t", "annotations": {"readOnlyHint": True}}], {"t": {"content": content}}
    )
    with server.over_http() as url, mcp.connect(url) as client:
        return plain_code(*client).call("t")


@pytest.mark.parametrize(
    "data",
    [
        base64.urlsafe_b64encode(BYTES).decode(),
        STANDARD.rstrip("="),
        f"{STANDARD[:20]}\r\n{STANDARD[20:]}\n",
        f"data:application/octet-stream;base64,{STANDARD}",
    ],
)
def test_a_blob_gives_its_bytes_in_any_usual_spelling(data):
    assert [each.data for each in blob_result(data).media] == [BYTES]


@pytest.mark.parametrize("data", ["<b>no base64</b>", STANDARD + STANDARD, "AAAAA", "AAé="])
def test_a_blob_that_is_not_base64_is_reported(data):
    result = blob_result(data)
    assert result.media == () and "not valid base64" in result.value
