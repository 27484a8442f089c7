"""The text that a model reads for a result or an error: marked, and within a bound."""

from typing import Any

import msgspec

from toolbound.core.errors import CallError, Code
from toolbound.core.fact_parts import Outcome

UNTRUSTED = "untrusted_data"
LONGEST_CODE = 100

_encode = msgspec.json.encode


def to_json(value: Any) -> str:
    return _encode(value).decode()


def marked(json_text: str) -> str:
    return f'{{"{UNTRUSTED}":{json_text}}}'


def unmarked(content: str) -> str:
    return content[len(UNTRUSTED) + 4 : -1]


def error_content(error: CallError, result: str | None = None, untrusted: bool = False) -> str:
    """Write an error, and with `DUPLICATE` the first call's result, which is JSON text."""
    fields = {
        name: value for name, value in msgspec.structs.asdict(error).items() if value is not None
    }
    if untrusted:
        fields[UNTRUSTED] = True
    first = "" if result is None else f',"first_result":{result}'
    return f'{{"error":{to_json(fields)}{first}}}'


def bounded_error(error: CallError, limit: int, untrusted: bool = False) -> CallError:
    def size(message: str) -> int:
        return len(error_content(msgspec.structs.replace(error, message=message), None, untrusted))

    error = msgspec.structs.replace(error, code=error.code[:LONGEST_CODE])
    if size(error.message) <= limit:
        return error
    notice = f" [cut from {len(error.message)} characters]"
    kept = fitting_text(error.message, limit - size(notice))
    return msgspec.structs.replace(error, message=kept + notice)


def content_as_json(outcome: Outcome) -> str:
    """Return what the model reads as JSON text, so that it can stand inside a larger object."""
    is_prose = outcome.is_text and outcome.trust != "untrusted" and not outcome.size
    return to_json(outcome.content) if is_prose else outcome.content


def value_of(outcome: Outcome) -> Any:
    """Return the value in a result, as far as the model was shown it."""
    if outcome.error:
        return None
    if outcome.size:
        return msgspec.json.decode(outcome.content)
    if outcome.trust == "untrusted":
        return msgspec.json.decode(unmarked(outcome.content))
    return outcome.content if outcome.is_text else msgspec.json.decode(outcome.content)


def whole_value_of(outcome: Outcome) -> Any:
    """Return all of the value, if the outcome still has it, and otherwise what was shown."""
    if outcome.whole is None:
        return value_of(outcome)
    return outcome.whole if outcome.is_text else msgspec.json.decode(outcome.whole)


def first_result_of(outcome: Outcome) -> Any:
    """Return the earlier value that stands beside a `DUPLICATE`, as far as it was shown."""
    if not outcome.error or outcome.error.code != Code.DUPLICATE:
        return None
    first = msgspec.json.decode(outcome.content).get("first_result")
    is_marked = outcome.trust == "untrusted" and first is not None and list(first) == [UNTRUSTED]
    return first[UNTRUSTED] if is_marked else first


def reference(reader: str, call_id: str, size: int, offset: int = 0) -> str:
    return f"{size} characters in all; call {reader} with id {call_id}, offset {offset} for more"


def cut_content(
    reader: str, call_id: str, whole: str, is_text: bool, untrusted: bool, limit: int
) -> str:
    """As much of a long result as fits, ending at a structural boundary, under a notice."""
    key = UNTRUSTED if untrusted else "data"
    room = limit - len(
        to_json({"truncated": reference(reader, call_id, len(whole), len(whole)), key: ""})
    )
    kept = _shrunk(whole if is_text else msgspec.json.decode(whole), room)
    shown = kept if is_text else to_json(kept)
    offset = next(
        (i for i, (a, b) in enumerate(zip(shown, whole, strict=False)) if a != b), len(shown)
    )
    return to_json({"truncated": reference(reader, call_id, len(whole), offset), key: kept})


def fitting_text(text: str, room: int) -> str:
    """The start of a text that takes at most `room` characters as a JSON string."""
    kept = text[: max(room, 0)]
    while kept and (size := len(to_json(kept))) > room:
        kept = kept[: max(0, len(kept) * room // size - 1)]
    return kept


def _shrunk(value: Any, room: int) -> Any:
    if isinstance(value, str):
        kept = fitting_text(value, room)
        if len(kept) < len(value):
            for boundary in "\n ":
                if (end := kept.rfind(boundary)) > len(kept) * 0.8:
                    return kept[: end + 1]
        return kept
    if isinstance(value, list):
        return _shrunk_list(value, room - 2)
    if isinstance(value, dict):
        return _shrunk_object(value, room - 2)
    return value if len(to_json(value)) <= room else None


def _shrunk_list(items: list[Any], room: int) -> list[Any]:
    kept: list[Any] = []
    for item in items:
        size = len(to_json(item)) + 1
        if size > room:
            return kept if kept or room < 8 else [_shrunk(item, room)]
        kept.append(item)
        room -= size
    return kept


def _shrunk_object(fields: dict[str, Any], room: int) -> dict[str, Any]:
    # Small fields first: a total or a cursor beside a long list is worth more than one more row.
    sizes = {key: len(to_json({key: value})) - 1 for key, value in fields.items()}
    kept = {}
    for key in sorted(fields, key=lambda key: max(sizes[key], room // 10)):
        if sizes[key] > room:
            left = room - len(to_json(key)) - 2
            if left >= 40:
                kept[key] = _shrunk(fields[key], left)
            break
        kept[key] = fields[key]
        room -= sizes[key]
    return {key: kept[key] for key in fields if key in kept}
