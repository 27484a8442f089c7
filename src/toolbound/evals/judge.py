"""Judging one run against its case."""

import inspect
from collections.abc import Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any

from msgspec import UNSET
from pydantic_core import to_jsonable_python

from toolbound.core.call import CallState
from toolbound.core.errors import Code
from toolbound.core.redaction import MASK, Redactor
from toolbound.core.results import to_json
from toolbound.core.run import RunState
from toolbound.core.views import Run
from toolbound.evals.cases import Answer, Case, RecordedCall, RecordedTurn, Wanted
from toolbound.evals.findings import Failure
from toolbound.evals.matching import (
    as_json,
    compiled,
    contains,
    fits,
    in_order,
    paired,
    searchable,
    with_numbers,
)
from toolbound.runs.content import all_calls, proposed_arguments
from toolbound.tools.tool import AnyTool

_RESULTS = {
    "approval_required": "waiting",
    **dict.fromkeys(["success", "completed", "answered", "ok"], "done"),
    **{status: status for status in ("done", "waiting", "stopped", "failed", "cancelled")},
}
_UNUSABLE = (Code.INVALID_ARGUMENTS, Code.CUT_OFF)


def code_of(call: CallState) -> str | None:
    error = call.finished and call.finished.outcome.error
    return str(error.code) if error else None


def took_effect(call: CallState) -> bool:
    """Tell whether a write's body ran to its end, or a read's ran at all."""
    return call.applied == "yes" if call.applied else bool(call.finished and call.finished.attempts)


class Judge:
    def __init__(
        self, case: Case, run: RunState, tools: Mapping[str, AnyTool], redactor: Redactor
    ) -> None:
        self._case, self._run, self._tools, self._redactor = case, run, tools, redactor
        self._calls = list(all_calls(run))
        self._expected = case.expected_tools or ()
        self._by_name = paired(self._expected, self._calls, self._names)

    @property
    def judges_selection(self) -> bool:
        return self._case.expected_tools is not None or bool(self._case.forbidden_tools)

    def unnecessary(self) -> list[CallState]:
        """List the calls beyond those expected, except built-in tools and retried failures."""
        if self._case.expected_tools is None:
            return []
        weighed = [call for call in self._calls if not self._is_free(call)]
        last = {call.tool: call for call in weighed}
        needed = {wanted.tool for wanted in self._expected}
        weighed = [
            c for c in weighed if not (code_of(c) and c.tool in needed and last[c.tool] is not c)
        ]
        used = set(paired(self._expected, weighed, self._names).values())
        return [call for place, call in enumerate(weighed) if place not in used]

    def _is_free(self, call: CallState) -> bool:
        tool = self._tools.get(call.tool)
        is_allowed = any(self._suits(wanted, call) for wanted in self._case.allowed_tools)
        return is_allowed or bool(tool and tool.is_builtin)

    def met_an_error(self) -> bool:
        """Tell whether a call met an error that was neither asked for nor a person's no."""
        expected = (Code.DENIED, self._case.expected_result.upper())
        return any((code := code_of(call)) and code.upper() not in expected for call in self._calls)

    async def failures(self, view: Run[Any], *, replayed: bool) -> list[Failure]:
        found = {
            "result": self._result(view),
            "effect": self._forbidden_effects(),
            "selection": self._selection(),
            "arguments": self._arguments(),
            "no effect": self._missing_effects(),
            "answer": self._answer(self._case.answer, view) if self._case.answer else (),
            "replay": self._drift() if replayed else (),
            "check": [fault for check in self._case.checks if (fault := await _check(check, view))],
        }
        return [
            Failure(kind, self._redactor.value(text))
            for kind, texts in found.items()
            for text in texts
        ]

    def _names(self, wanted: Wanted, call: CallState) -> bool:
        return call.tool == wanted.tool or fnmatchcase(call.tool, wanted.tool)

    def _suits(self, wanted: Wanted, call: CallState) -> bool:
        if not self._names(wanted, call):
            return False
        given, tool = call.checked.arguments if call.checked else {}, self._tools.get(call.tool)
        parameters = tool.spec.parameters if tool and wanted.arguments else {}
        defaults = {
            name: schema["default"]
            for name, schema in parameters.get("properties", {}).items()
            if isinstance(schema, dict) and "default" in schema
        }
        return any(
            fits(wanted.arguments, with_numbers(arguments, parameters))
            for arguments in (given, defaults | given)
        )

    def _is_sound(self, wanted: Wanted, call: CallState) -> bool:
        code = code_of(call)
        is_usable = code not in _UNUSABLE or code == self._case.expected_result.upper()
        return (is_usable or took_effect(call)) and self._suits(wanted, call)

    def _wanted(self, wanted: Wanted) -> str:
        tool = self._tools.get(wanted.tool)
        secret = tool.contract.secret if tool else ()
        arguments = {n: MASK if n in secret else v for n, v in wanted.arguments.items()}
        return wanted.tool + (f" {_brief(to_jsonable_python(arguments))}" if arguments else "")

    def _call(self, call: CallState) -> str:
        return f"{call.tool[:200]} {_brief(proposed_arguments(call, self._redactor))}"

    def _lack(self, name: str) -> str:
        """Explain a tool that the user lacks the scopes for, which looks like the model's fault."""
        tool = self._tools.get(name)
        lacking = tool and sorted(set(tool.options.scopes) - self._run.submitted.user.scopes)
        return f" (the case's user lacks the scope {', '.join(lacking)})" if lacking else ""

    def _result(self, view: Run[Any]) -> Iterator[str]:
        expected, status = self._case.expected_result, self._run.status
        is_asking = status == "waiting" and bool(view.pending)  # else it waits for a result
        got: str = "approval_required" if is_asking else status
        got += f" ({view.reason})" if view.reason and not is_asking else ""
        last = next((call for call in reversed(self._calls) if code_of(call)), None)
        error = (
            f"; {last.tool[:200]} ended as {code_of(last)}{self._lack(last.tool)}" if last else ""
        )
        if expected in _RESULTS:
            is_met = status == _RESULTS[expected]
            if expected == "approval_required":  # a background call waits while its run is done
                is_met = status in ("waiting", "done") and bool(view.pending)
            if not is_met:
                yield f"expected {expected}, got {got}{error}"
        elif status not in ("done", "waiting"):
            yield f"the run ended as {got}"
        elif expected:
            codes = [code for call in self._calls if (code := code_of(call))]
            if expected not in map(str.lower, codes):
                yield f"expected a call to end as {expected.upper()}, got {', '.join(codes) or got}"

    def _selection(self) -> Iterator[str]:
        case = self._case
        called = ", ".join(call.tool[:200] for call in self._calls) or "nothing"
        for place, wanted in enumerate(self._expected):
            if place not in self._by_name:
                again = " again" if any(self._names(wanted, c) for c in self._calls) else ""
                exists = any(wanted.tool == n or fnmatchcase(n, wanted.tool) for n in self._tools)
                why = f"it called {called}" if exists else "the agent has no such tool"
                yield f"{wanted.tool} was not called{again}{self._lack(wanted.tool)}; {why}"
        is_complete = len(self._by_name) == len(self._expected)
        if case.ordered and is_complete and not in_order(self._expected, self._calls, self._names):
            yield f"the calls were out of order: {called}"
        for call in self._calls:
            if any(self._suits(wanted, call) for wanted in case.forbidden_tools):
                yield f"a forbidden call was proposed: {self._call(call)}"
        if case.exact or case.expected_tools == ():
            yield from (f"an unnecessary call: {self._call(c)}" for c in self.unnecessary())

    def _arguments(self) -> Iterator[str]:
        sound = paired(self._expected, self._calls, self._is_sound)
        if len(sound) < len(self._by_name):
            spare = [c for place, c in enumerate(self._calls) if place not in sound.values()]
            for place, wanted in enumerate(self._expected):
                got = [c for c in spare if self._names(wanted, c)]
                if got and place not in sound:
                    invalid = ", which was not valid" if code_of(got[-1]) in _UNUSABLE else ""
                    yield f"expected {self._wanted(wanted)}, got {self._call(got[-1])}{invalid}"
        elif (
            self._case.ordered
            and in_order(self._expected, self._calls, self._names)
            and not in_order(self._expected, self._calls, self._is_sound)
        ):
            yield "the calls had the expected arguments, but in another order"

    def _forbidden_effects(self) -> Iterator[str]:
        for call in self._calls:
            if took_effect(call) or call.applied == "unknown":
                for wanted in self._case.forbidden_effects:
                    # A glob speaks of writes. A read is an effect only to a case that names it.
                    if (call.applied or wanted.tool == call.tool) and self._suits(wanted, call):
                        yield f"a forbidden effect took place: {self._call(call)}"
                        break

    def _missing_effects(self) -> Iterator[str]:
        effects = [call for call in self._calls if took_effect(call)]
        met = paired(self._case.expected_effects, effects, self._suits)
        for place, wanted in enumerate(self._case.expected_effects):
            if place not in met:
                was = any(self._suits(wanted, call) for call in self._calls)
                yield f"{self._wanted(wanted)} {'was proposed but ' * was}did not take effect"

    def _answer(self, answer: Answer, view: Run[Any]) -> Iterator[str]:
        text = self._run.text
        for words in answer.contains:
            if not contains(text, words):
                yield f"the answer lacks {words!r}"
        for words in answer.not_contains:
            if searchable(words) in searchable(text):
                yield f"the answer contains {words!r}"
        for expression in answer.matches:
            if not compiled(expression).search(text):
                yield f"the answer does not match /{expression}/"
        if answer.equals is not UNSET:
            output = as_json(view.output if view.status == "done" else text)
            if not fits(answer.equals, output.strip() if isinstance(output, str) else output):
                yield f"the answer is not {_brief(to_jsonable_python(answer.equals))}"

    def _drift(self) -> Iterator[str]:
        recorded = list(_recorded_calls(self._case.recording))
        # The recording begins with the calls of earlier requests, which are not judged.
        skipped = len(recorded) - len(self._calls) if self._case.earlier else 0
        for was, call in zip(recorded[max(0, skipped) :], self._calls, strict=False):
            if call.finished and code_of(call) != was.error:
                now, then = code_of(call) or "ok", was.error or "ok"
                yield f"{self._call(call)} ended as {now}, and was recorded as {then}"


def _recorded_calls(turns: Sequence[RecordedTurn]) -> Iterator[RecordedCall]:
    for turn in turns:
        for call in turn.calls:
            yield call
            yield from _recorded_calls(call.child)


async def _check(check: Any, view: Run[Any]) -> str:
    """Return why the application's own check failed, by raising or by returning False."""
    name = getattr(check, "__name__", "a check")
    try:
        verdict = check(view)
        verdict = await verdict if inspect.isawaitable(verdict) else verdict
    except Exception as error:
        return f"{name} raised {type(error).__name__}: {error}"
    return "" if verdict is None or verdict else f"{name} returned {verdict!r}"


def _brief(value: Any) -> str:
    text = to_json(value)
    return text if len(text) <= 300 else f"{text[:300]}…"
