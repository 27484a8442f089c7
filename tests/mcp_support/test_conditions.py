"""Conditions on arguments, budgets, notifications and programs in a policy."""

import asyncio
import os
from pathlib import Path

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.mcp_support.mock import Mock, command, definition
from toolbound import ConfigurationError, Tool, ToolboundError, Toolbox, mcp, tool

ANY = {"type": "object", "properties": {name: {} for name in ("value", "other", "text")}}


def act(**arguments):
    return "done"


@tool.read
def fetch() -> str:
    return "Text from outside."


def guarded(rule, effect="write", schema=ANY, folder=".", **options):
    acting = Tool.from_schema({"name": "act", "parameters": schema}, act, effect, **options)
    policy = mcp.Policy({"rules": {"act": rule}}, folder)
    server = mcp.Server([fetch, acting], policy=policy, store=":memory:")
    return Toolbox(server.toolbox.registry.given, store=":memory:")


def outcome(box, name="act", **arguments):
    error = box.call(name, arguments).error
    return {"APPROVAL_REQUIRED": "asks", "FORBIDDEN": "denied"}[error.code] if error else "runs"


def after_untrusted_text(rule, **arguments):
    box = guarded(rule)
    box.call("fetch")
    return outcome(box, **arguments)


@pytest.fixture
def project(tmp_path, monkeypatch):
    root = tmp_path / "home" / "shop"
    (root / "src" / "deep").mkdir(parents=True)
    (tmp_path / "home" / "private").mkdir()
    (root / ".env").touch()
    (root / "out").symlink_to("../private")
    (root / "inner").symlink_to("src/deep")
    (root / "dangling").symlink_to("../private/new.txt")
    (root / "loop").symlink_to("loop")
    (root / "notes.txt").symlink_to(".env")
    (tmp_path / "home" / "private" / "back").symlink_to("../shop/src")
    (tmp_path / "alias").symlink_to(root)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("UP", "..")
    monkeypatch.chdir(root)
    return root


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("{root}", "runs"),
        ("{root}/src/a.py", "runs"),
        ("{root}/not/yet/there.py", "runs"),
        ("{root}/src/../a.py", "runs"),
        ("{root}/inner/a.py", "runs"),
        ("{root}/routes/$id é.tsx", "runs"),
        ("{root}/../../alias/a.py", "runs"),
        ("{root}/../private/a", "asks"),
        ("{root}-old/a", "asks"),
        ("{root}/out/a", "asks"),
        ("{root}/out/../a", "asks"),  # inside, if the link is not followed first
        ("{root}/inner/../../a", "asks"),  # inside, only if it is
        ("{root}/new/../out/a", "asks"),
        ("{root}/dangling", "asks"),
        ("{root}/loop/a", "asks"),
        ("{root}/../private/back", "asks"),  # the link itself is outside
        ("{root}/$UP/private/a", "asks"),
        ("{root}/..\\private", "asks"),
        ("{root}/.. ", "asks"),
        ("file://{root}/a", "asks"),
        ("src/a.py", "asks"),  # the server may start it anywhere
        ("", "asks"),
    ],
)
def test_a_path_is_allowed_only_if_every_reading_is_under_the_folder(project, path, expected):
    rule = {"allow": {"value": {"under": "~/shop"}}}
    assert after_untrusted_text(rule, value=path.format(root=project)) == expected


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (["src/a.py", "."], "runs"),
        (["src/a.py", "../private/a"], "asks"),
        ("~/private/a", "asks"),
        ("~/shop/a", "runs"),
        ("out/a", "asks"),
        ([], "asks"),
        (None, "asks"),
        (7, "asks"),
        ({"path": "src/a.py"}, "asks"),
    ],
)
def test_relative_paths_and_lists_are_judged_from_a_stated_folder(project, value, expected):
    rule = {"allow": {"value": {"under": ".", "relative_to": "."}}}
    assert after_untrusted_text(rule, value=value) == expected


@settings(max_examples=60, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.sampled_from(["..", ".", "", "src", "out", "inner", "new", "shop"]), max_size=5))
def test_no_allowed_path_leads_out_of_the_folder(project, names):
    path = "/".join([str(project), *names])
    if after_untrusted_text({"allow": {"value": {"under": "."}}}, value=path) == "runs":
        assert Path(os.path.realpath(path)).is_relative_to(project)
        assert Path(os.path.realpath(os.path.normpath(path))).is_relative_to(project)


@pytest.mark.parametrize("glob", ["**/.env", ".env", "*.env", "./.env", "~/shop/.e*"])
@pytest.mark.parametrize("name", [".env", "src/../.env", ".env/.", "notes.txt", ".ENV"])
def test_a_denied_file_is_denied_under_any_name(project, glob, name):
    box = guarded({"deny": {"value": {"glob": glob}}}, "read")
    assert outcome(box, value=f"{project}/{name}") == "denied"
    assert outcome(box, value=f"{project}/src/a.py") == "runs"
    assert outcome(box, value="src/../.env") != "runs"


@pytest.mark.parametrize(
    ("test", "allowed", "others"),
    [
        ({"glob": "feature/*"}, ["feature/a"], ["main", "feature/../main", 3]),
        ({"glob": "/srv/*.md"}, ["/srv/a.md"], ["/srv/a/b.md", "/srv/../a.md"]),
        (
            {"host": ["docs.example", "*.cdn.example"]},
            ["https://DOCS.example.:8443/a?b", "a.b.cdn.example", "ana@docs.example"],
            [
                "https://docs.example.other.example",
                "https://docs.example@other.example",
                "https://docs.example\\@other.example",
                "https://other.example/docs.example",
                "https://docs.example https://other.example",
                "file://docs.example/etc/passwd",
                "ana@docs.example, bo@other.example",
                "cdn.example",
                "docs.example/ana@other.example",
                "https://docs.example/,bo@other.example",
            ],
        ),
        ({"host": "cdn.example"}, ["https://cdn.example/@ana/kit@1.2.0"], ["cdn.example#@b.io"]),
        ({"host": "10.0.0.0/8"}, ["http://10.1.2.3/", "http://0xa.1"], ["http://11.0.0.1"]),
        ({"min": 1, "max": 19.99}, [1, 19.99, "5"], [0, 19.991, True, "1,5", "NaN", [5, 50]]),
        ({"is": ["dev", 3, False]}, ["dev", 3.0, False], ["prod", "DEV", 0, True]),
        ({"not": {"is": "main"}}, ["dev"], ["main", "Main ", None, {}]),
    ],
)
def test_globs_hosts_ranges_and_constants(test, allowed, others):
    rule = {"allow": {"value": test}}
    assert [v for v in allowed if after_untrusted_text(rule, value=v) != "runs"] == []
    assert [v for v in others if after_untrusted_text(rule, value=v) != "asks"] == []


@pytest.mark.parametrize(
    "test",
    [{"glob": glob} for glob in ("**/keys/**", "**/keys/", "~/shop/keys/", "keys/*", "keys/")]
    + [{"under": "~/shop/keys"}],
)
def test_a_denied_folder_is_denied_however_it_is_written_and_wherever_it_leads(project, test):
    (project / "keys").mkdir()
    (project / "keys/old").symlink_to("../../private")
    box = guarded({"deny": {"value": test}}, "read")
    assert outcome(box, value=f"{project}/keys/a") == "denied"
    assert outcome(box, value=f"{project}/keys/old/a") == "denied"
    assert outcome(box, value=f"{project}/monkeys/a") == "runs"


def test_nothing_passes_a_condition_by_being_null_or_left_out_of_an_object():
    target = {"type": "object", "properties": {"stage": {"default": "prod"}}}
    listed = {"type": "array", "items": {"$ref": "#/$defs/target"}}
    schema = {"type": "object", "properties": {"value": listed}, "$defs": {"target": target}}
    box = guarded({"deny": {"value.stage": {"is": "prod"}}}, "read", schema)
    assert outcome(box, value=[{"stage": "dev"}]) == "runs"
    assert outcome(box, value=[{"stage": "dev"}, {}]) == "denied"
    assert outcome(box, value=[{"stage": None}]) == "asks"
    rule = {"allow": {"value.stage": {"is": "dev"}}}
    assert after_untrusted_text(rule, value=[{"stage": "dev"}, {"run": "all"}]) == "asks"


@pytest.mark.parametrize("own_default", [{}, {"default": {}}, {"default": None}])
def test_a_fields_default_counts_when_its_object_is_left_out(own_default):
    inner = {"$ref": "#/$defs/target", **own_default}
    target = {"type": "object", "properties": {"stage": {"default": "prod"}, "next": inner}}
    properties = {"value": inner, "other": {}}
    schema = {"type": "object", "properties": properties, "$defs": {"target": target}}
    for name in ("value.stage", "value.next.stage"):
        assert outcome(guarded({"deny": {name: {"is": "prod"}}}, schema=schema)) == "denied"
        assert outcome(guarded({"ask": {name: {"is": "prod"}}}, schema=schema)) == "asks"
        assert outcome(guarded({"deny": {name: {"is": "dev"}}}, schema=schema)) == "runs"
    box = guarded({"allow": {"value.stage, other": {"is": "dev"}}}, schema=schema)
    box.call("fetch")
    assert outcome(box, other="dev") == "asks"


def test_a_default_that_the_server_may_never_use_allows_nothing():
    target = {"type": "object", "properties": {"stage": {"default": "dev"}}}
    schema = {"type": "object", "properties": {"value": target}}
    box = guarded({"allow": {"value.stage": {"is": "dev"}}}, schema=schema)
    box.call("fetch")
    assert (outcome(box), outcome(box, value={})) == ("asks", "runs")


def test_a_denial_beats_a_question_which_beats_an_allowance():
    rule = {
        "allow": {"value": {"min": 0}},
        "ask": {"value": {"min": 100}},
        "deny": [{"value": {"min": 1000}}, {"value": {"min": 10}, "other": {"is": "frozen"}}],
    }
    assert after_untrusted_text(rule, value=5, other="frozen") == "runs"
    assert after_untrusted_text(rule, value=50, other="frozen") == "denied"
    assert after_untrusted_text(rule, value=100) == "asks"
    assert after_untrusted_text(rule, value=1000) == "denied"


def test_a_denial_that_cannot_be_judged_asks_even_with_nothing_untrusted():
    assert outcome(guarded({"deny": {"value": {"min": 9}}}), value="lots") == "asks"
    assert outcome(guarded({"deny": {"value": {"min": 9}}})) == "runs"
    assert outcome(guarded({"deny": {"value": {"not": {"under": "/srv"}}}})) == "asks"


def test_defaults_bound_values_and_nested_arguments_are_judged():
    schema = {"type": "object", "properties": {"value": {"default": "prod"}}}
    rule = {"deny": {"value": {"is": "prod"}}}
    assert outcome(guarded(rule, schema=schema)) == "denied"
    assert outcome(guarded(rule | {"bind": {"value": {"value": "prod"}}})) == "denied"
    nested = {"allow": {"value.to, other": {"host": "a.example"}}}
    assert after_untrusted_text(nested, value=[{"to": "x@a.example"}], other="a.example") == "runs"
    assert (
        after_untrusted_text(nested, value=[{"to": "x@a.example"}, {"to": "b.example"}]) == "asks"
    )


def test_an_allowance_lifts_the_trust_question_of_that_call_and_nothing_else():
    rule = {"allow": {"value": {"max": 9}}}
    box = guarded(rule)
    box.call("fetch")
    assert outcome(box, value=1, text="see https://elsewhere.example/a") == "runs"
    assert outcome(box, value=10) == "asks"
    assert outcome(box, value=2) == "runs"
    assert outcome(box, value=1, text="see https://elsewhere.example/a") == "asks"  # a repeat
    assert outcome(guarded(rule | {"approval": "always"}), value=1) == "asks"


def test_an_allowed_write_still_waits_behind_an_unknown_outcome():
    mock = Mock([definition("act", value="integer")], answers={"act": {"isError": True}})
    rules = {"act": {"allow": {"value": {"max": 9}}}}
    with mock.over_http() as url, mcp.connect(url, rules=rules) as client:
        box = Toolbox(client)
        assert box.call("act", {"value": 1}).error.code == "OUTCOME_UNKNOWN"
        assert outcome(box, value=2) == "asks"


def test_an_approver_cannot_edit_a_call_past_a_denial():
    box = guarded({"ask": {"value": {"min": 1}}, "deny": {"value": {"min": 100}}})
    assert outcome(box, value=5) == "asks"
    with pytest.raises(ToolboundError, match="policy"):
        box.approve(box.pending()[0].id, arguments={"value": 500})
    assert outcome(box, value=500) == "denied"
    assert outcome(box, value=5) == "asks"


def test_a_tool_that_loses_a_tested_argument_is_withheld():
    tools = [definition("save", path="string"), definition("change", read=True)]
    later = [definition("save", file="string"), tools[1], definition("load", path="string")]
    rules = {"*": {"deny": {"path": {"glob": "**/.env"}}}}
    server = command(tools, answers={"change": "change"}, later=later)
    with mcp.connect(server, rules=rules) as client:
        Toolbox(client).call("change")
        assert [each.name for each in client] == ["change", "load"]


@pytest.mark.parametrize(
    ("rule", "cause"),
    [
        ({"deny": {"vaule": {"min": 1}}}, "'vaule'"),
        ({"deny": {"value, vaule": {"min": 1}}}, "'vaule'"),
        ({"deny": {"value": {"undr": "/a"}}}, "no test 'undr'"),
        ({"deny": {"value": "/a"}}, "under: FOLDER"),
        ({"deny": {"value": {"under": None}}}, "needs a value"),
        ({"deny": {"value": {"under": "${UNSET_HERE}/a"}}}, "UNSET_HERE"),
        ({"deny": {"value": {"max": "1,5"}}}, "number"),
        ({"deny": {"value": {"host": "https://a.example"}}}, "example.com"),
        ({"deny": {"value": {"glob": "**/*.{key,pem}"}}}, "braces"),
        ({"allow": {}}, "names arguments"),
        ({"allow": []}, "names arguments"),
        ({"budget": {"argument": "value", "limt": 5}}, "did you mean limit"),
    ],
)
def test_a_faulty_condition_is_refused_with_its_cause(rule, cause):
    with pytest.raises(ConfigurationError, match=cause):
        guarded(rule).tools()


def test_a_policy_sets_a_budget():
    schema = {"type": "object", "properties": {"value": {"type": "number"}}}
    box = guarded({"budget": {"argument": "value", "limit": 10}, "trusted": True}, schema=schema)
    assert outcome(box, value=7) == "runs"
    assert box.call("act", {"value": 4}).error.code == "BUDGET_EXHAUSTED"


async def test_a_policy_offers_programs_whose_calls_meet_its_conditions():
    acting = Tool.from_schema({"name": "act", "parameters": ANY}, act, "read")
    policy = {"programs": {"calls": 5}, "rules": {"act": {"deny": {"value": {"min": 9}}}}}
    box = mcp.Server([acting], policy=policy).toolbox
    assert "done" in (await box.call("run_program", {"code": "await act(value=1)"})).content
    assert "policy" in (await box.call("run_program", {"code": "await act(value=9)"})).content


async def test_a_policy_names_who_is_notified(monkeypatch):
    heard = asyncio.Queue()

    async def hear(request):
        heard.put_nowait((request.headers, await request.text()))
        return web.Response()

    app = web.Application()
    app.router.add_post("/", hear)
    async with TestServer(app, host="127.0.0.1") as receiver:
        policy = {"notify": str(receiver.make_url("/")), "rules": {"fetch": {"approval": "always"}}}
        with pytest.raises(ConfigurationError, match="TOOLBOUND_WEBHOOK_SECRET"):
            mcp.Server([fetch], policy=policy)
        monkeypatch.setenv("TOOLBOUND_WEBHOOK_SECRET", "c2VjcmV0IG9mIGEgdGVzdA==")
        await mcp.Server([fetch], policy=policy).toolbox.call("fetch")
        headers, body = await heard.get()
    assert "webhook-signature" in headers and "fetch" in body
