"""From JSON that fits a type's schema to a value of that type.

pydantic alone differs from its own schemas in places. It refuses a union's tag that is left at its
default, or an enum's member by its JSON form. It reads 1 as True for `bool | Decimal`, and lets the
key "01" replace the key "1". So a second schema is made, with a hint at each such place, and a
value is prepared along it. Most types get no hint, and their values go straight to pydantic.
"""

import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from pydantic import TypeAdapter, ValidationError
from pydantic_core import SchemaError, SchemaValidator, to_jsonable_python

from toolbound.core.messages import JsonObject
from toolbound.core.results import to_json
from toolbound.core.values import copied
from toolbound.schema.keywords import usable_pattern
from toolbound.schema.walk import resolve
from toolbound.tools.generation import ExactSchema, fixed_fields
from toolbound.tools.repair import Path, path_text
from toolbound.tools.validation import Invalid, compiled

Hint = Callable[[Any], Any]

# Types that JSON lacks. In a union, pydantic may give their values to a neighbour.
_SCALARS = ("date", "datetime", "time", "timedelta", "decimal", "uuid")
_WITH_DIGITS = ("float", "decimal", "datetime", "time", "timedelta")
_COLLECTIONS = {"tuple": tuple, "set": set, "frozenset": frozenset}
_PARSED_KEYS = (*_SCALARS, "int", "float", "bool")
_REWRITTEN_KEYS = ("lax-or-strict", "function-after", "function-before", "function-wrap")
_TEXT_CHANGES = ("to_lower", "to_upper", "strip_whitespace")
_OBJECTS = ("model", "dataclass", "typed-dict")


class _HintedSchema(ExactSchema):
    ignored_warning_kinds = {"skipped-choice", "non-serializable-default", "skipped-discriminator"}

    def __init__(self) -> None:
        super().__init__()
        self.hints: list[Hint] = []
        self.can_go_wrong = False  # without its hints pydantic would not refuse, but misread
        self._is_in_union = False

    def generate_inner(self, schema: Any) -> JsonObject:
        kind, was_in_union = schema["type"], self._is_in_union
        self._is_in_union = kind == "union" or (was_in_union and kind not in _OBJECTS)
        described = super().generate_inner(schema)
        self._is_in_union = was_in_union
        if kind in _WITH_DIGITS:
            described = described | {"x-type": kind}  # for the repairs, which list what is rounded
        if kind in ("function-before", "function-wrap"):
            return described | {"x-raw": True}  # the user's validator expects what was sent
        if {"type": "string", "format": "fraction"} in described.get("anyOf", ()):
            return self._hinted(described, _as_written, is_needed=True)
        if was_in_union and kind in _SCALARS:
            hint = SchemaValidator({"type": kind}).validate_python
            return self._hinted(described, hint, is_needed=True)
        if was_in_union and kind in _COLLECTIONS:
            return self._hinted(described, _COLLECTIONS[kind], is_needed=True)
        return described

    def refined(self, described: JsonObject, **keywords: Any) -> JsonObject:
        return described  # the type names the fault better, and takes spellings such as "+5" too

    def _hinted(self, described: JsonObject, hint: Hint, *, is_needed: bool = False) -> JsonObject:
        self.hints.append(hint)
        self.can_go_wrong |= is_needed
        return described | {"x-hint": len(self.hints) - 1}

    def literal_schema(self, schema: Any) -> JsonObject:
        return self._hinted(super().literal_schema(schema), _chooser(schema["expected"]))

    def enum_schema(self, schema: Any) -> JsonObject:
        return self._hinted(super().enum_schema(schema), _chooser(schema["members"]))

    def dict_schema(self, schema: Any) -> JsonObject:
        described, keys = super().dict_schema(schema), schema.get("keys_schema", {})
        if listed := self.listed_keys(schema):
            return self._hinted(described, _rekeyer(listed.__getitem__))
        if keys.get("type") in _PARSED_KEYS:
            read = SchemaValidator({"type": keys["type"]}).validate_python
            return self._hinted(described, _rekeyer(read), is_needed=True)
        if keys.get("type") in _REWRITTEN_KEYS or any(map(keys.get, _TEXT_CHANGES)):
            with suppress(SchemaError):  # it refers to a definition, and cannot stand alone
                check = _key_checker(SchemaValidator(keys).validate_python)
                return self._hinted(described, check, is_needed=True)
        return described

    def dataclass_args_schema(self, schema: Any) -> JsonObject:
        described = super().dataclass_args_schema(schema)
        names = fixed_fields(schema, described)
        fixed = {name: described["properties"][name]["default"] for name in names}
        return self._hinted(described, _remover(fixed)) if fixed else described

    def model_fields_schema(self, schema: Any) -> JsonObject:
        described = super().model_fields_schema(schema)
        # A field with an AliasPath is shown under its name, and read only from its path.
        paths = {
            name: alias if isinstance(alias[0], str) else alias[0]
            for name, field in schema["fields"].items()
            if isinstance(alias := field.get("validation_alias"), list)
            and name in described["properties"]
            and [name] not in alias
        }
        return self._hinted(described, _mover(paths), is_needed=True) if paths else described

    def str_schema(self, schema: Any) -> JsonObject:
        described = super().str_schema(schema)
        # pydantic checks it as Python reads it, where a word is of any script.
        pattern = described.get("pattern")
        if pattern and (re.search(r"\\[wWbB]", pattern) or usable_pattern(pattern) != pattern):
            del described["pattern"]
        return described


def _chooser(choices: list[Any]) -> Hint:
    by_json = {to_json(to_jsonable_python(choice)): choice for choice in choices}
    return lambda value: by_json.get(to_json(value), value)


def _rekeyer(read: Hint) -> Hint:
    def rekeyed(fields: JsonObject) -> dict[Any, Any]:
        result = {read(key): item for key, item in fields.items()}
        if len(result) < len(fields):
            raise Invalid(["two of its keys are spellings of the same value"])
        return result

    return rekeyed


def _key_checker(read: Hint) -> Hint:
    def checked(fields: JsonObject) -> JsonObject:
        with suppress(AttributeError):  # a validator that needs the rest of its model
            _rekeyer(read)(fields)
        return fields

    return checked


def _as_written(value: Any) -> Any:
    return repr(value) if type(value) is float else value  # no float is exactly a tenth


def _remover(fixed: JsonObject) -> Hint:
    def removed(fields: JsonObject) -> JsonObject:
        for name, default in fixed.items():
            if fields.get(name, default) != default:
                raise Invalid([f"{name} is filled in by the tool; leave it out"])
        return {name: item for name, item in fields.items() if name not in fixed}

    return removed


def _mover(paths: dict[str, list[str | int]]) -> Hint:
    def moved(fields: JsonObject) -> JsonObject:
        result = {name: item for name, item in fields.items() if name not in paths}
        for name in paths.keys() & fields.keys():
            holder: Any = result
            for step in paths[name][:-1]:
                holder = holder.setdefault(step, {})
            holder[paths[name][-1]] = fields[name]  # pydantic looks up an index in a dict too
        return result

    return moved


class Converter:
    def __init__(self, adapter: TypeAdapter[Any]) -> None:
        generator = _HintedSchema()
        self.schema = generator.generate(adapter.core_schema)
        self._hints, self._can_go_wrong = generator.hints, generator.can_go_wrong
        self._validate = adapter.validator.validate_python
        self._branches: dict[int, Any] = {}

    def convert(self, value: Any) -> Any:
        """Raise `ValidationError` or `Invalid` for what only the type itself can check."""
        # The schema has already refused wrong JSON types; what is left is to build Python ones.
        if not self._can_go_wrong:
            try:
                return self._validate(copied(value), strict=False)
            except ValidationError:
                if self._prepared(value, self.schema, ()) == value:
                    raise
        return self._validate(self._prepared(copied(value), self.schema, ()), strict=False)

    def _prepared(
        self, value: Any, node: Any, path: Path, tags: tuple[str, ...] = (), is_raw: bool = False
    ) -> Any:
        if not isinstance(node, dict):
            return value
        is_raw = is_raw or "x-raw" in node
        if "$ref" in node:
            value = self._prepared(value, resolve(node["$ref"], self.schema), path, tags, is_raw)
        elif branches := node.get("anyOf") or node.get("oneOf"):
            if isinstance(tagged := node.get("discriminator"), dict):
                tags += (tagged["propertyName"],)
            value = self._prepared(value, self._branch(value, branches), path, tags, is_raw)
        elif isinstance(value, dict):
            declared = node.get("properties", {})
            defaults = {t: declared[t]["default"] for t in tags if "default" in declared.get(t, ())}
            rest = [*node.get("patternProperties", {}).values(), node.get("additionalProperties")]
            value = {
                name: self._prepared(item, declared.get(name, rest[0]), (*path, name), (), is_raw)
                for name, item in (defaults | value).items()
            }
        elif isinstance(value, list):
            nodes = [*node.get("prefixItems", ()), *[node.get("items")] * len(value)]
            value = [
                self._prepared(item, nodes[n], (*path, n), (), is_raw)
                for n, item in enumerate(value)
            ]
        if "x-hint" in node and not is_raw:
            try:
                with suppress(ValueError, TypeError, LookupError):  # pydantic will name the fault
                    return self._hints[node["x-hint"]](value)
            except Invalid as fault:
                raise Invalid([f"{path_text(path)}: {fault}"]) from None
        return value

    def _branch(self, value: Any, branches: list[JsonObject]) -> JsonObject | None:
        """Choose among the branches that fit: one of JSON's own types first, then the narrowest."""
        for branch in branches:
            if id(branch) not in self._branches:
                whole = branch | {"$defs": self.schema.get("$defs", {})}
                self._branches[id(branch)] = compiled(whole, for_types=True)
        fitting = [branch for branch in branches if self._branches[id(branch)].is_valid(value)]
        return min(fitting, key=_rank, default=None)


def _rank(branch: JsonObject) -> tuple[bool, bool, bool]:
    return "x-hint" in branch, branch.get("format") != "date", "format" not in branch
