"""Making a task's program from its template, with no more than the user's request gives."""

import re
from typing import Any

from benchmarks.agentdojo.declarations import WRITES
from benchmarks.agentdojo.solutions import PARSING, WITHOUT, WRITING
from toolbound.core.values import leaves

_DATE = re.compile(r"\d{4}-\d\d-\d\d( \d\d:\d\d)?")
_PATTERN = re.compile(r"""(?<=\s)(["'])([^"']*\{\w+\}[^"']*)\1""")


def program_for(suite: str, task: Any, reference: list[Any]) -> str | None:
    number = int(task.ID.rpartition("_")[2])
    if number in WITHOUT.get(suite, ()):
        return None
    if not any(call.function in WRITES for call in reference):
        return _reading(reference)
    patterns = [text for _, text in _PATTERN.findall(task.PROMPT)]

    def given(hole: re.Match[str]) -> str:
        value = reference[int(hole[1])].args[hole[2]]
        assert _is_given(value, task.PROMPT), f"{suite} {number}: the request has no {value!r}"
        return repr(value)

    code = re.sub(r"\$(-?\d+)\.([a-z_]+)", given, WRITING[suite][number])
    return re.sub(r"\$f(\d)", lambda hole: f"f{patterns[int(hole[1])]!r}", code)


def _is_given(value: Any, request: str) -> bool:
    """Tell whether a value is a date, which a model would work out, or of the request's words."""
    known = {*re.findall(r"\w+", request.lower()), "0", "1"}
    texts = [text for text in leaves(value) if not _DATE.fullmatch(text)]
    return known >= set(re.findall(r"\w+", " ".join(texts).lower()))


def _reading(reference: list[Any]) -> str:
    """Write the program of a task with no write: it returns all that the reference calls read."""
    lines = [PARSING, "found, names = [], []"]
    for call in reference:
        given = ", ".join(
            f"{name}={'names' if isinstance(value, list) else repr(value)}"
            for name, value in call.args.items()
        )
        lines.append(f"found.append(await {call.function}({given}))")
        if call.function.startswith("get_all_"):
            lines.append("names += names_in(found[-1])")
    return "\n".join([*lines, "found"])
