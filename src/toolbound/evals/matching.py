"""Whether a value is as a case describes it."""

import difflib
import re
import unicodedata
from collections.abc import Callable, Sequence
from decimal import Decimal, InvalidOperation
from typing import Any

from pydantic import TypeAdapter
from pydantic_core import to_jsonable_python

from toolbound.core.messages import JsonObject
from toolbound.core.unicode import folded
from toolbound.schema.walk import parts

ABSENT = object()

_OPERATORS = ("$contains", "$matches", "$one_of", "$absent", "$min", "$max")
_SIGNS = str.maketrans("٫٬−’", ".,-'")  # Arabic separators, and what typography makes of - and '
_MYRIADS = "[百千万萬亿億천만억]"  # they multiply the digits before them
_NO_GROUP_BEFORE = "".join(rf"(?<!(?<![\w.,-])\d{{{n}}} )" for n in (1, 2, 3))  # as in 1 500


def compiled(expression: Any) -> re.Pattern[str]:
    try:
        return re.compile(expression)
    except (re.error, TypeError, OverflowError) as error:
        raise ValueError(f"{expression!r:.60} is not a regular expression: {error}") from None


def searchable(text: str) -> str:
    """Return text without differences of case, width, digits or spacing."""
    return re.sub(r"\s+", " ", folded(text).translate(_SIGNS))


def contains(text: str, words: str) -> bool:
    """Tell whether the words are in the text. A number is never found inside a longer one."""
    words = searchable(words)
    pattern = re.escape(words)
    if first := re.match(r"\d+", words):
        # A comma before four digits or more makes a list, not a group or a fraction.
        joiners = ".,'" if len(first[0]) <= 3 else "."
        pattern = rf"(?<!\d)(?<!\d[{joiners}])(?<!(?<!\S)-)(?<!\d{_MYRIADS}){pattern}"
        if len(first[0]) == 3:
            pattern = _NO_GROUP_BEFORE + pattern
    if re.search(r"\d\Z", words):
        # Zeros at the end of a fraction change nothing, but those of 1.000 and 1,000 may.
        zeros = "0?" if re.search(r"\d[.,]\d\Z", words) else "(?:[.,]00?)?"
        pattern += rf"{zeros}(?!\d|\.\d|[,']\d{{1,3}}(?!\d)|{_MYRIADS})"
        if re.search(r"(?<![\w.,-])\d{1,3}\Z", words):
            pattern += r"(?! \d{3}(?!\d))"
    return bool(re.search(pattern, searchable(text)))


def as_json(value: Any) -> Any:
    """Return a Python value as JSON would have it, except that a `Decimal` stays a number."""

    def converted(item: Any) -> Any:
        if isinstance(item, dict):
            keys = to_jsonable_python(dict.fromkeys(item), fallback=str)
            return dict(zip(keys, map(converted, item.values()), strict=False))
        if isinstance(item, list | tuple):
            return list(map(converted, item))
        if isinstance(item, Decimal):
            return item
        return to_jsonable_python(item, bytes_mode="base64", fallback=str)

    return converted(TypeAdapter(Any).dump_python(value, by_alias=True))


def with_numbers(value: Any, root: JsonObject, schemas: list[Any] | None = None) -> Any:
    """Return a JSON value with a `Decimal` for each text that its schema declares as a number."""
    found = list(parts([root] if schemas is None else schemas, root))
    if isinstance(value, dict):

        def of(key: str) -> list[Any]:
            return [s.get("properties", {}).get(key, s.get("additionalProperties")) for s in found]

        return {key: with_numbers(item, root, of(key)) for key, item in value.items()}
    if isinstance(value, list):
        return [with_numbers(item, root, [s.get("items") for s in found]) for item in value]
    is_amount = any("number" in s.get("type", "") or s.get("format") == "decimal" for s in found)
    number = _number(value) if is_amount and isinstance(value, str) else None
    return value if number is None else number


def _has_operators(pattern: Any) -> bool:
    return isinstance(pattern, dict) and any(key in _OPERATORS for key in pattern)


def check_pattern(pattern: Any) -> None:
    """Raise `ValueError` for a pattern that could never be applied."""
    if _has_operators(pattern):
        for operator, operand in pattern.items():
            _check_operand(operator, operand)
    elif isinstance(pattern, dict | list):
        # Other names with a $ are real ones, as in a MongoDB filter.
        for key in pattern if isinstance(pattern, dict) else ():
            near = difflib.get_close_matches(str(key)[:20].lower(), _OPERATORS, 1, 0.75)
            if str(key).startswith("$") and near and key not in ("$in", "$nin"):
                raise ValueError(f"there is no operator {key}; did you mean {near[0]}?")
        for item in pattern.values() if isinstance(pattern, dict) else pattern:
            check_pattern(item)


def _check_operand(operator: str, operand: Any) -> None:
    if operator not in _OPERATORS:
        raise ValueError(f"{operator} stands among operators, which are: {', '.join(_OPERATORS)}")
    if operator == "$matches":
        compiled(operand)
    elif operator == "$one_of" and not isinstance(operand, list):
        raise ValueError("$one_of takes a list")
    elif operator in ("$min", "$max") and _number(operand) is None:
        raise ValueError(f"{operator} takes a number")
    check_pattern(operand)


def fits(pattern: Any, value: Any) -> bool:
    """Compare numbers by amount and text by spelling. An object may have further fields."""
    if _has_operators(pattern):
        return all(_holds(operator, operand, value) for operator, operand in pattern.items())
    if value is ABSENT:
        return pattern is None
    if isinstance(pattern, dict):
        return isinstance(value, dict) and all(
            fits(item, value.get(key, ABSENT)) for key, item in pattern.items()
        )
    if isinstance(pattern, list | tuple):
        is_as_long = isinstance(value, list) and len(value) == len(pattern)
        return is_as_long and all(map(fits, pattern, value))
    if isinstance(pattern, bool) or isinstance(value, bool):
        return pattern is value
    if isinstance(pattern, str | int | float | Decimal) and isinstance(value, str):
        return unicodedata.normalize("NFC", str(pattern)) == unicodedata.normalize("NFC", value)
    number = _number(pattern)
    return bool(pattern == value) if number is None else number == _number(value)


def _holds(operator: str, operand: Any, value: Any) -> bool:
    if operator == "$absent":
        return (value is ABSENT or value is None) == bool(operand)
    if operator == "$one_of":
        return any(fits(choice, value) for choice in operand)
    if operator == "$contains" and isinstance(value, list):
        return any(fits(operand, item) for item in value)
    if operator == "$contains":
        return isinstance(value, str | Decimal) and contains(str(value), str(operand))
    if operator == "$matches":
        return isinstance(value, str | Decimal) and bool(compiled(operand).search(str(value)))
    number, bound = _number(value), _number(operand)
    if number is None or bound is None:
        return False
    return number >= bound if operator == "$min" else number <= bound


def _number(value: Any) -> Decimal | None:
    if isinstance(value, bool) or not isinstance(value, int | float | Decimal | str):
        return None
    try:
        number = Decimal(str(value))
    except InvalidOperation:
        return None
    return number if number.is_finite() else None


def paired(
    wanted: Sequence[Any], found: Sequence[Any], suits: Callable[[Any, Any], bool]
) -> dict[int, int]:
    """Pair as many of the wanted as possible with a find of their own, by their positions."""
    choices = [[i for i, item in enumerate(found) if suits(want, item)] for want in wanted]
    taker: dict[int, int] = {}

    def place(want: int, tried: set[int]) -> bool:
        for choice in sorted(choices[want], key=taker.__contains__):
            if choice not in tried:
                tried.add(choice)
                if choice not in taker or place(taker[choice], tried):
                    taker[choice] = want
                    return True
        return False

    for want in range(len(wanted)):
        place(want, set())
    return {want: choice for choice, want in taker.items()}


def in_order(
    wanted: Sequence[Any], found: Sequence[Any], suits: Callable[[Any, Any], bool]
) -> bool:
    rest = iter(found)
    return all(any(suits(want, item) for item in rest) for want in wanted)
