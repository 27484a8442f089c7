"""What an expectation in a file holds for, and how a case with a secret is compared."""

import json
import unicodedata
from decimal import Decimal

import pytest
from pydantic import BaseModel

from toolbound import Agent, tool
from toolbound.cli.case import case
from toolbound.evals import Report, assert_passes, compare, evaluate
from toolbound.testing import ScriptedModel, call


class Line(BaseModel):
    price: Decimal
    code: str = ""


@tool.read
def order(code: str = "", amount: float = 0, lines: list[Line] | None = None) -> str:
    """Look up an order."""
    return "found"


@tool.read(secret={"password"})
def login(password: str) -> bool:
    """Sign in."""
    return True


def report_of(tmp_path, fields, *script, **options):
    (tmp_path / "c.yaml").write_text(f"request: Go\n{fields}\n", "utf-8")
    return evaluate(Agent(ScriptedModel(script), [order], **options), tmp_path / "c.yaml")


@pytest.mark.parametrize(
    ("written", "right", "wrong"),
    [
        ("89.50", "It is $89.50.", "It is $89.55"),
        ("89.5", "$89.50", "$189.5 or $89.55"),
        ("42", "42.00, or so", "420, 142, 4.42, 42.5, 42,000, -42"),
        ("4821", "4820,4821,4822", "0.4821"),
        ("ORD-1", "ord-1.", "ORD-12"),
        ("007", "agent 007", "agent 7"),
        ("1e3", "1E3", "1000.0"),
        ("+4930123", "Call +4930123", "4930123"),
        ("no", "No.", "False"),
        ("true", "True", "yes"),
        ("2024-05-01", "on 2024-05-01", "2024-05-011"),
        ("Straße", "STRASSE", "Strase"),
        ("Café", unicodedata.normalize("NFD", "café"), "cafe"),
        ("89.50", "السعر ٨٩٫٥٠", "السعر ٨٩٫٥٥"),
        ("4821", "注文４８２１です", "注文４８２１０です"),
        ("環境ガイド", "環境ｶﾞｲﾄﾞです", "環境カイト"),
        ("환불", unicodedata.normalize("NFD", "환불됩니다"), "환부"),
        ("500", "In 2027 500 were sold", "1 500 or 12\u202f500 or 3万500"),
        ("12", "12 in 2027", "12\xa0500 or 12万 or 12만"),
        ("1 500", "1\u202f500 €", "1 500 000 €"),
        ("5 €", "5\u202f€", "15 €"),
    ],
)
def test_an_answer_must_hold_what_was_written(tmp_path, written, right, wrong):
    assert report_of(tmp_path, f"answer: {written}", right).passed
    assert not report_of(tmp_path, f"answer: {written}", wrong).passed


def test_a_number_in_json_keeps_its_spelling(tmp_path):
    (tmp_path / "c.json").write_text('{"request": "Go", "answer": {"equals": 1.10}}')
    for said, passes in (("1.10", True), ("1.1", False)):
        assert evaluate(Agent(ScriptedModel([said])), tmp_path / "c.json").passed is passes


@pytest.mark.parametrize(
    ("written", "right", "wrong"),
    [
        ("code: 1.10", {"code": "1.10"}, {"code": "1.1"}),
        ("code: 7", {"code": "7"}, {"code": "007"}),
        ("code: {$contains: 89.50}", {"code": "$89.50"}, {"code": "$89.55"}),
        ("amount: 89.50", {"amount": 89.5}, {"amount": 89.55}),
        ("amount: {$max: 1e3}", {"amount": 1000}, {"amount": 1001}),
        ("lines: [price: 9.50]", {"lines": [{"price": "9.5"}]}, {"lines": [{"price": "9.55"}]}),
    ],
)
def test_text_is_compared_by_spelling_and_a_number_by_amount(tmp_path, written, right, wrong):
    expected = f"expected_tools: [order: {{{written}}}]"
    mocked = f"mocks: {{order: {{when: {{{written}}}, returns: 2.50}}}}"
    for arguments, passes in ((right, True), (wrong, False)):
        report = report_of(tmp_path, f"{expected}\n{mocked}", call(order, **arguments), "Done")
        assert report.passed is passes
        assert (":2.5}" in report.trials[0].calls[0].result) is passes


@pytest.mark.parametrize("text", ["“Go”", "Note:\xa0go", "\u3000Go", "Order #13", "1.10"])
def test_a_recorded_case_reads_back_whatever_its_text(tmp_path, text):
    agent = Agent(ScriptedModel([call(order, code=text, amount=1e-7), text]), [order])
    case(agent.run(text).id, tmp_path / "c.yaml")
    assert evaluate(agent, tmp_path / "c.yaml", replay=True).passed


def test_a_typed_answer_is_compared_by_amount(tmp_path):
    said = '{"price": "9.5", "code": "1.10"}'
    for code, passes in (("1.10", True), ("1.1", False)):
        expected = f"answer: {{equals: {{price: 9.50, code: {code}}}}}"
        assert report_of(tmp_path, expected, said, output=Line).passed is passes


@pytest.mark.parametrize(
    "request_", ["Sign in with {} now", "请" * 16 + "{}" + "谢" * 80], ids=["spaced", "unspaced"]
)
@pytest.mark.parametrize("is_edited", [False, True])
@pytest.mark.parametrize(
    "expects",
    [
        {"expected_tools": "login"},
        {"expected_tools": {"login": {"password": "swordfish"}}},
        {"answer": "Welcome"},
    ],
)
def test_an_unnamed_case_with_a_secret_regresses_masked(tmp_path, request_, expects, is_edited):
    case = {"request": request_.format("swordfish"), **expects}
    good = Agent(ScriptedModel([call(login, password="swordfish"), "Welcome"]), [login])
    evaluate(good, case).save(tmp_path / "before.json")
    baseline = Report.load(tmp_path / "before.json")

    bad = Agent(ScriptedModel(["I will not use swordfish."]), [login])
    case |= {"ordered": is_edited}
    report = evaluate(bad, case)
    comparison = compare(baseline, report)
    assert (len(comparison.regressed), comparison.added, comparison.removed) == (1, [], [])
    with pytest.raises(AssertionError, match="a regression") as failure:
        assert_passes(bad, case, baseline=baseline)
    shown = [str(failure.value), repr(comparison.regressed)]
    for name in ("after.json", "after.html"):
        report.save(tmp_path / name, baseline)
        shown.append((tmp_path / name).read_text("utf-8"))
    if "expected_tools" in expects:
        shown.append(json.dumps(report.as_dict()))
    assert not any("swo" in text.replace("password", "") for text in shown)


def test_cases_that_differ_only_in_their_secrets_stay_apart():
    def report(*passwords):
        agent = Agent(ScriptedModel([call(login, password="first-word"), "Welcome"]), [login])
        cases = [
            {"request": f"Use {word}", "expected_tools": {"login": {"password": word}}}
            for word in passwords
        ]
        return evaluate(agent, cases)

    comparison = compare(report("first-word", "other-word"), report("other-word", "first-word"))
    assert (comparison.shared, comparison.moves()) == (2, [])
