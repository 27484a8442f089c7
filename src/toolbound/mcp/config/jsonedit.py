"""Changing members of a JSON file in place, so that its comments, order and layout stay."""

import json
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

_TOKEN = re.compile(
    r"""(//[^\r\n]*|/\*.*?\*/)|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|[{}\[\]:,]|[^\s{}\[\]:,/]+""",
    re.DOTALL,
)


class _Member(NamedTuple):
    key: str
    start: int
    value: int
    end: int
    comma: int | None  # the one after it


def _members(text: str, opening: int) -> list[_Member]:
    """Find the members of the object that is the first thing from `opening` on."""
    found, depth = [], 0
    own: list[re.Match[str]] = []
    for token in _TOKEN.finditer(text, opening):
        if token[1] or token[0] == "\ufeff":
            continue
        before, depth = depth, depth + (token[0] in ("{", "[")) - (token[0] in ("}", "]"))
        if before == 1 and token[0] in (",", "}"):
            if own:
                key = json.loads(own[0][0]) if own[0][0][0] == '"' else own[0][0].strip("'")
                comma = token.start() if token[0] == "," else None
                found.append(_Member(key, own[0].start(), own[2].start(), own[-1].end(), comma))
            own = []
        elif before:
            own.append(token)
        if not depth:
            break
    return found


def _members_at(text: str, keys: Sequence[str]) -> dict[str, _Member]:
    found = {member.key: member for member in _members(text, 0)}
    for key in keys:
        found = {member.key: member for member in _members(text, found[key].value)}
    return found


def replaced(text: str, keys: Sequence[str], old: str, new: str, value: Any) -> str:
    """Put `new` with its value in the place of the member `old` of the object at `keys`."""
    member = _members_at(text, keys)[old]
    line = text[text.rfind("\n", 0, member.start) + 1 : member.start]
    if line.strip():
        written = json.dumps(value, ensure_ascii=False)
    else:
        step = line[: len(line) // (len(keys) + 1)] or "  "
        written = json.dumps(value, ensure_ascii=False, indent=step)
        written = written.replace("\n", ("\r\n" if "\r\n" in text else "\n") + line)
    return f"{text[: member.start]}{json.dumps(new)}: {written}{text[member.end :]}"


def removed(text: str, keys: Sequence[str], old: str) -> str:
    """Take the member `old` out of the object at `keys`, which has others."""
    members = _members_at(text, keys)
    member = members[old]
    before, after = text[: member.start], text[member.end :]
    if member.comma is not None:
        after = text[member.end : member.comma] + text[member.comma + 1 :]
    elif (comma := list(members.values())[-2].comma) is not None:
        before = before[:comma] + before[comma + 1 :]
    start = before.rstrip(" \t")
    if start.endswith("\n") and (rest := re.match(r"[ \t]*\r?\n", after)):  # it had its own lines
        return start + after[rest.end() :]
    return before + after
