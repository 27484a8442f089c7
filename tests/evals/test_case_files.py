import json
from contextlib import suppress
from importlib.resources import files

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from toolbound import ConfigurationError
from toolbound.evals import Case, load_cases

CASE = {"request": "Où?", "user": "ana", "expected_tools": [{"get": {"id": "007"}}]}
YAML = "- request: Où?\n  user: ana\n  expected_tools:\n    - get: {id: 007}\n"


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("c.yaml", YAML),
        ("c.YML", "\ufeff" + YAML.replace("\n", "\r\n\r\n")),
        ("c.yaml", YAML.replace("request", "Request").replace("expected_tools", "expectedTools")),
        ("c.yaml", "defaults: {user: ana}\ncases:\n" + YAML.replace("  user: ana\n", "")),
        ("c.yaml", "name: Shop\ndescription: Orders\nversion: 1\ncases:\n" + YAML),
        ("c.json", json.dumps([CASE])),
        ("c.json", json.dumps(CASE)),
        ("c.jsonl", f"\ufeff\r\n{json.dumps(CASE)}\r\n\r\n"),
    ],
)
def test_every_form_of_a_file_gives_the_same_case(tmp_path, name, text):
    (tmp_path / name).write_bytes(text.encode())
    assert load_cases(tmp_path / name) == load_cases(CASE)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("c.yaml", "", "there are no cases"),
        ("c.yaml", "- {request: a, user: {role: b}}", "has id, scopes and tenant, and no 'role'"),
        ("c.yaml", "- just words", "case 1: a case is a mapping"),
        ("c.yaml", "- name: x", r"case 1 \(x\): it lacks the field 'request'"),
        ("c.yaml", "- {request: a, forbiden_tools: x}", "did you mean forbidden_tools"),
        ("c.yaml", "- {request: a, ordered: maybe}", "ordered: expected 'bool'"),
        ("c.yaml", "- {request: a, answer: {matches: '('}}", "not a regular expression"),
        ("c.yaml", "- {request: a, forbidden_tools: [x: {n: {$mni: 1}}]}", r"did you mean \$min"),
        ("c.yaml", "- {request: a, forbidden_tools: 'x, y'}", r"as in \[x, y\]"),
        ("c.yaml", "[{name: x, request: a}, {name: x, request: b}]", "two cases are named 'x'"),
        ("c.json", r'{"request": "\ud800"}', "half of a surrogate pair"),
        ("c.jsonl", '{"request": "a"}\n\n{"request"', "line 3"),
    ],
)
def test_a_fault_is_named_with_its_place(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(ConfigurationError, match=message):
        load_cases(tmp_path / name)


def test_an_answer_of_null_is_text_and_a_mocks_stays_null(tmp_path):
    (tmp_path / "a.yaml").write_text("{request: Hi, answer: NULL, mocks: {ask: {answer: NULL}}}")
    (case,) = load_cases(tmp_path / "a.yaml")
    assert case.answer.contains == ("NULL",)
    assert case.mocks["ask"][0].returns == {"answer": None}


def test_cases_without_names_get_distinct_ones():
    assert [str(c) for c in load_cases([{"request": "a"}] * 3)] == ["a", "a (2)", "a (3)"]


def test_the_shops_cases_name_only_its_tools():
    from toolbound.demo.shop import agent

    cases = load_cases(str(files("toolbound.demo") / "cases.yaml"))
    named = {w.tool for c in cases for w in (*(c.expected_tools or ()), *c.forbidden_effects)}
    assert len(cases) >= 20
    assert named == {tool.name for tool in agent.tools()}


FIELDS = st.sampled_from([*Case.__struct_fields__, "expected_arguments", "cases", "defaults"])
NAMES = "tool name arguments id scopes contains matches equals returns raises when code calls child"
WORDS = st.sampled_from([*NAMES.split(), "$matches", "$one_of", "$min", "(", "*"])
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | WORDS | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS | FIELDS, inner, max_size=3),
    max_leaves=6,
)


@settings(max_examples=400)
@given(st.dictionaries(FIELDS, VALUES, max_size=2))
def test_any_values_give_a_case_or_a_clear_error(fields):
    with suppress(ConfigurationError):
        (case,) = load_cases({"request": "a", **fields})
        assert case.name and case.fingerprint
