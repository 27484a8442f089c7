"""From a model's raw arguments to values that a tool can trust, or to a list of faults."""

import itertools
import re
from collections.abc import Collection, Iterable, Iterator
from typing import Any

import jsonschema_rs
import pydantic_core

from toolbound.core.errors import ConfigurationError
from toolbound.core.messages import JsonObject
from toolbound.core.results import to_json
from toolbound.schema.places import Place
from toolbound.schema.walk import JSON_TYPES
from toolbound.tools.repair import MAX_DEPTH, TooDeep, decode, path_text, repaired

MAX_ARGUMENT_CHARACTERS = 16_000_000
MAX_FAULTS_TOLD = 50

_MONTHS = re.compile(r"[-+]?P[^T]*[1-9][\d.,]*[YM]")  # P1M is also a common slip for minutes
_NO_MONTHS = "months and years vary; write days (P30D) or minutes (PT1M)"

# Formats as Python's types take them: a time needs no zone, and a duration may have a fraction.
# Left alone, pydantic would read "2027" as a timestamp, and skip what is not base64.
_FORMATS_OF_TYPES = {
    "date-time": r"\d{4}-\d\d-\d\d.*",
    "time": r"\d\d:\d\d.*",
    "duration": rf"(?!{_MONTHS.pattern})[-+]?P.+",
    "base64": r"[A-Za-z0-9+/\s]*[=\s]*",
    "base64url": r"[A-Za-z0-9+/_\s-]*[=\s]*",
    "regex": r"(?s).*",
}
_FORMAT_CHECKS: dict[str, Any] = {
    name: lambda text, fits=re.compile(pattern).fullmatch: bool(fits(text))
    for name, pattern in _FORMATS_OF_TYPES.items()
}
# pydantic's URLs and addresses take letters of any script.
_FORMAT_CHECKS |= {
    name: lambda text, wider=wider: jsonschema_rs.is_valid(
        {"format": wider}, text, validate_formats=True
    )
    for name, wider in {"uri": "iri", "email": "idn-email"}.items()
}


class Invalid(Exception):
    """Faulty arguments. The text names each by path and never repeats a value."""

    def __init__(self, faults: Iterable[str], *, is_unfinished: bool = False) -> None:
        told = list(dict.fromkeys(itertools.islice(faults, MAX_FAULTS_TOLD + 1)))
        more = ["and more"] if len(told) > MAX_FAULTS_TOLD else []
        super().__init__("; ".join(told[:MAX_FAULTS_TOLD] + more))
        self.is_unfinished = is_unfinished


def parse(text: str) -> Any:
    if len(text) > MAX_ARGUMENT_CHARACTERS:
        raise Invalid([f"the arguments are longer than {MAX_ARGUMENT_CHARACTERS} characters"])
    try:
        return decode(text) if text.strip() else {}
    except RecursionError:
        raise Invalid([f"the arguments are nested deeper than {MAX_DEPTH} levels"]) from None
    except (ValueError, ArithmeticError) as error:
        raise Invalid(
            [f"not valid JSON: {error}"], is_unfinished="truncated" in str(error)
        ) from None


def compiled(schema: JsonObject, *, for_types: bool) -> Any:
    try:
        return jsonschema_rs.validator_for(
            schema,
            validate_formats=True,
            formats=_FORMAT_CHECKS if for_types else None,
            mask="the value",
            offline=True,
        )
    except (ValueError, jsonschema_rs.ReferencingError) as error:
        where = path_text(getattr(error, "instance_path", None) or ["schema"])
        raise ConfigurationError(
            f"invalid JSON Schema at {where}: {str(error).splitlines()[0]}"
        ) from error


class Validator:
    """Enforces a whole schema, whatever part of it a provider was sent."""

    def __init__(
        self, schema: JsonObject, *, for_types: bool = True, hidden: Collection[str] = ()
    ) -> None:
        self._compiled = compiled(schema, for_types=for_types)
        self.root = Place([schema], schema, {})
        self._hidden, self._for_types = hidden, for_types
        self._patterns = [p for part in self.root.parts for p in part.get("patternProperties", ())]
        self._is_open = any(
            part.get(key, False) is not False
            for part in self.root.parts
            for key in ("additionalProperties", "unevaluatedProperties")
        )

    def validate(self, value: Any, notes: list[str]) -> JsonObject:
        try:
            arguments = repaired({} if value is None else value, self.root, (), notes)
        except (TooDeep, RecursionError):
            raise Invalid([f"the arguments are nested deeper than {MAX_DEPTH} levels"]) from None
        if not isinstance(arguments, dict):
            raise Invalid(["the arguments must be a JSON object"])
        is_declared = arguments.keys() <= self.root.properties.keys()
        unknown = () if is_declared else [name for name in arguments if not self._admits(name)]
        if unknown or not self._compiled.is_valid(arguments):
            expected = ", ".join(self.root.properties) or "none"
            known = {name: item for name, item in arguments.items() if name not in unknown}
            raise Invalid(
                itertools.chain(
                    (
                        f"{path_text([name])}: unknown argument (expected: {expected})"
                        for name in unknown[:5]
                    ),
                    (f"{path_text([name])}: unknown argument" for name in unknown[5:]),
                    self._faults(self._compiled.iter_errors(known)),
                )
            )
        return arguments

    def faults_of(self, value: Any) -> Invalid | None:
        """Check any JSON value as it is, with no repairs."""
        is_valid = self._compiled.is_valid(value)
        return None if is_valid else Invalid(self._faults(self._compiled.iter_errors(value)))

    def _admits(self, name: str) -> bool:
        if name in self.root.properties:
            return True
        if name in self._hidden:
            return False
        if self._is_open or any(name in part.get("required", ()) for part in self.root.parts):
            return True
        return any(re.search(pattern, name) for pattern in self._patterns)

    def _faults(self, errors: Iterable[Any]) -> Iterator[str]:
        for error in errors:
            path, kind = list(error.instance_path), error.kind
            if kind.name == "required":
                place = self._place([*path, kind.property])
                yield f"{path_text([*path, kind.property])}: required, expected {_expected(place)}"
            elif kind.name == "additionalProperties":
                yield from (
                    f"{path_text([*path, name])}: unknown field" for name in kind.unexpected
                )
            elif kind.name == "enum":
                yield f"{path_text(path)}: must be one of {to_json(kind.options)[:2000]}"
            elif kind.name == "format" and kind.format == "duration" and self._has_months(error):
                yield f"{path_text(path)}: {_NO_MONTHS}"
            elif branches := _fitting_branches(error):
                yield from self._branch_faults(path, branches)
            elif kind.name in ("type", "anyOf") or (kind.name == "oneOf" and _is_wrong_type(error)):
                given = JSON_TYPES.get(type(error.instance), "number")
                yield f"{path_text(path)}: must be {_expected(self._place(path))}, not {given}"
            else:
                yield f"{path_text(path)}: {error.message[:500]}"

    def _has_months(self, error: Any) -> bool:
        return self._for_types and bool(_MONTHS.match(error.instance))

    def _branch_faults(self, path: list[str | int], branches: list[list[Any]]) -> Iterator[str]:
        if len(branches) == 1:
            yield from self._faults(branches[0])
        else:
            ways = (
                ", ".join(itertools.islice(self._faults(b), 5))
                for b in sorted(branches, key=len)[:5]
            )
            yield f"{path_text(path)}: fits none of its alternatives: ({') or ('.join(ways)})"

    def _place(self, path: list[str | int]) -> Place:
        place = self.root
        for step in path:
            place = (
                place.item(step)
                if isinstance(step, int)
                else place.properties.get(step, place.other_properties)
            )
        return place


def _fitting_branches(error: Any) -> list[list[Any]]:
    """Return the faults of each alternative that at least takes this type of value."""
    branches = getattr(error.kind, "context", None) or []
    if not all(branches):
        return []
    return [
        branch
        for branch in branches
        if not any(e.instance_path == error.instance_path and _is_wrong_type(e) for e in branch)
    ]


def _is_wrong_type(error: Any) -> bool:
    branches = getattr(error.kind, "context", None)
    return error.kind.name == "type" or bool(
        branches and all(branches) and not _fitting_branches(error)
    )


def _expected(place: Place) -> str:
    types = place.types - {"integer"} if "number" in place.types else place.types
    if len(types) >= 6:
        return "any value"
    return " or ".join(
        f"{'' if t == 'null' else 'an ' if t[0] in 'aio' else 'a '}{t}" for t in sorted(types)
    )


def conversion_faults(error: pydantic_core.ValidationError) -> Invalid:
    faults = error.errors(include_url=False, include_input=False)
    return Invalid(f"{path_text(fault['loc'])}: {fault['msg']}" for fault in faults)
