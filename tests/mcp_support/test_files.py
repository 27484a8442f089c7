"""The file of servers and the policy file."""

import json
from contextlib import suppress

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.mcp_support.mock import definition, entry
from toolbound import ConfigurationError, Principal, Toolbox, mcp, tool
from toolbound.files import parse_data
from toolbound.tools.options import Options

json_values = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.text(max_size=8),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=5), inner, max_size=3)
    ),
    max_leaves=6,
)


@tool.read
def look(owner: str, shelf: int = 0) -> list:
    return [owner, shelf]


def saved(tmp_path, name, text, encoding="utf-8"):
    (tmp_path / name).write_bytes(text.replace("\n", "\r\n").encode(encoding))
    return tmp_path / name


@pytest.mark.parametrize(("key", "encoding"), [("mcpServers", "utf-8-sig"), ("servers", "utf-16")])
def test_the_files_of_other_programs_are_read_as_they_are(tmp_path, monkeypatch, key, encoding):
    monkeypatch.setenv("SHED_KEY", "k")
    tools = [definition("env", read=True), definition("off")]
    shed = entry(tools, answers={"env": "environment"}) | {
        "type": "stdio",
        "env": {
            "A": "${SHED_KEY}",
            "B": "${env:SHED_KEY}",
            "C": "${UNSET_HERE:-c}",
            "D": 8,
            "E": True,
        },
        "disabledTools": ["off"],
        "autoApprove": ["env"],
        "cwd": None,
    }
    data = {
        "theme": "dark",
        key: {"My Shed": shed, "old": {"command": "${UNSET_HERE}", "disabled": True}},
    }
    with mcp.load(saved(tmp_path, "servers.json", json.dumps(data, indent=2), encoding)) as client:
        assert [t.name for t in client] == ["My_Shed__env"]
        seen = json.loads(Toolbox(client).call("My_Shed__env").value)
    assert [seen[name] for name in "ABCDE"] == ["k", "k", "c", "8", "true"]
    assert "SHED_KEY" not in seen


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{\n"mcpServers": {,}}', "line 2"),
        ("{}", "mcpServers"),
        ('{"mcpServers": {"a": {}}}', "'a'.*command"),
        ('{"mcpServers": {"a": {"command": "x", "args": "-y"}}}', "'a'.*args"),
        ('{"mcpServers": {"a": {"command": "${UNSET_HERE}"}}}', "UNSET_HERE"),
        ('{"mcpServers": {"a": {"url": "localhost:1"}}}', "http://"),
        (
            '{"mcpServers": {"a": {"url": "http://localhost", "headers": {"A": "b\\nc: d"}}}}',
            "header 'A'",
        ),
        ('{"mcpServers": {"a": {"command": "x"}, "a": {"command": "y"}}}', "twice"),
    ],
)
def test_a_faulty_file_of_servers_is_named_with_the_cause(tmp_path, text, cause):
    with pytest.raises(ConfigurationError, match=f"servers.json.*{cause}"):
        mcp.load(saved(tmp_path, "servers.json", text))


def test_comments_and_trailing_commas_are_read_as_editors_allow_them():
    text = b'// servers\n{"url": "http://a/*b*/,}", /* x */ "args": [1, // one\n],\n}'
    assert parse_data(text, "mcp.json") == {"url": "http://a/*b*/,}", "args": [1]}


def test_keywords_may_have_any_case_and_numbers_may_be_quoted():
    policy = mcp.Policy(
        {"approvals": "Pending", "rules": {"a": {"approval": "Always", "timeout": "5"}}}
    )
    assert (policy.elicits, policy.rules) == (False, {"a": {"approval": "always", "timeout": 5}})


async def test_a_policy_binds_arguments_without_code(tmp_path):
    text = "# shelves\nrules:\n  look:\n    bind: {owner: user.tenant, shelf: {value: 4}}\nusers:\n"
    server = mcp.Server([look], policy=saved(tmp_path, "policy.yml", text, "utf-8-sig"))
    assert (await server.toolbox.call("look", user=Principal("ana", tenant="north"))).value == [
        "north",
        4,
    ]
    assert (await server.toolbox.call("look", user=Principal("bo"))).error.code == "FORBIDDEN"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("rule: {}", "did you mean rules"),
        ("rules: {look: {aproval: always}}", "did you mean approval"),
        ("rules: {look: {approval: }}", "approval has no value"),
        ("rules: {look: {trusted: no}}", "True or False"),
        ("rules: {look: {scopes: [1]}}", "scopes"),
        ("rules: {look: {bind: {owner: ana}}}", "user.id"),
        ("rules:\n  look: {approval: always}\n  look: {timeout: 1}", "line 3.*twice"),
        ("rules:\n  *: {approval: always}", "line 2"),
        ("include:", "include has no value"),
        ("users: {ana: {token: }}", "token has no value"),
        ("forget_after: 5ms", "8h"),
        ("approvals: yes", "approvals"),
        ("- a", "settings"),
        ("# nothing", "empty"),
        ("a: " + "[" * 5000, "dee?p"),
        (
            "a0: &a0 [x, x]\n"
            + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40)),
            "aliases",
        ),
    ],
    ids=lambda value: value[:25],
)
def test_a_faulty_policy_is_named_with_the_cause(tmp_path, text, cause):
    with pytest.raises(ConfigurationError, match=f"policy.yaml.*{cause}"):
        mcp.Policy.read(saved(tmp_path, "policy.yaml", text))


@pytest.mark.parametrize(
    ("tokens", "cause"),
    [(["short"], "16"), (["${UNSET_HERE}"], "UNSET_HERE"), (["x" * 20] * 2, "same token")],
)
def test_a_token_that_would_not_protect_is_refused(tokens, cause):
    users = {f"user{n}": {"token": token} for n, token in enumerate(tokens)}
    with pytest.raises(ConfigurationError, match=cause):
        mcp.Server([look], policy={"users": users}).app()


def settings_among(names, values):
    return st.dictionaries(st.sampled_from(names), values, max_size=3)


words = json_values | st.sampled_from(
    ["always", "read", "user.id", "3/minute", "1/..m", "8h", "owner", "{owner}", "{"]
)
rules = settings_among(
    [*Options.__dataclass_fields__, "effect"], words | settings_among(["owner"], words)
)
policies = st.one_of(
    settings_among(
        ["include", "exclude", "rules", "users", "approvals", "forget_after", "hosts", "origins"],
        words,
    ),
    st.fixed_dictionaries({"rules": settings_among(["look", "*"], rules)}),
    st.fixed_dictionaries(
        {"users": settings_among(["ana", ""], settings_among(["token", "scopes", "tenant"], words))}
    ),
)


@settings(max_examples=300)
@given(policies)
def test_any_policy_is_applied_or_clearly_refused(policy):
    with suppress(ConfigurationError):
        server = mcp.Server([tool.write(look)], policy=policy, store=":memory:")
        server.app()
        assert len(Toolbox(server.toolbox.registry.given, store=":memory:").tools()) in (0, 2, 3)


@settings(max_examples=300)
@given(
    st.lists(
        st.sampled_from(
            [*"[]{}:,-*&!?|>#'\"\n \t\0\ufeff", "<<", "a", "1", ": ", "---\n", "rules"]
        ),
        max_size=14,
    )
)
def test_any_text_is_read_or_clearly_refused(pieces):
    with suppress(ConfigurationError):
        value = parse_data("".join(pieces).encode(), "policy.yaml")
        assert json.loads(json.dumps(value)) == value


@given(json_values)
def test_json_values_survive_yaml(value):
    assert (
        parse_data(
            yaml.safe_dump(value, default_style='"' if isinstance(value, str) else None).encode(),
            "a.yaml",
        )
        == value
    )
