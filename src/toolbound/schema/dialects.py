"""Schemas of any dialect as JSON Schema 2020-12: drafts 3 to 7, Swagger's and OpenAPI's.

Each referenced schema is converted once, and shared by the tools that reach it.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from toolbound.core.messages import JsonObject
from toolbound.core.values import clean
from toolbound.schema.combine import NESTING, SAME_VALUE, all_of, any_of, or_null
from toolbound.schema.keywords import lost_keyword, plain_keywords, types_of, usable_pattern
from toolbound.schema.loose import Unusable, is_true, items, mapping, strings, text
from toolbound.schema.walk import DEFINITIONS, outline, references, visit

MAX_DEPTH = 60
MAX_NODES = 50_000  # in one schema, its references aside
MAX_DEFINITIONS = 500  # for one tool; those further away are held to their type only

_ALTERNATIVES = ("anyOf", "oneOf")
_CONDITIONS = ("not", "if", "then", "else")
_OF_MEMBERS = (
    *("additionalProperties", "unevaluatedProperties", "propertyNames"),
    *("contains", "unevaluatedItems"),
)
_STRUCTURE = NESTING | {"required", "dependentRequired", "dependencies", "extends"}
_NOT_CONVERTED = frozenset({"$dynamicRef", "$recursiveRef", "disallow"})
_BESIDE_REFERENCE = ("$ref", "description", "default", "deprecated", "nullable", "x-nullable")


@dataclass(slots=True)
class _Position:
    depth: int = 0
    owner: Any = None  # the definition whose own value is being described
    is_alternative: bool = True  # only anyOf and oneOf lie between the owner and here
    read_only: frozenset[str] = frozenset()
    nodes: list[int] = field(default_factory=lambda: [0])

    def member(self) -> "_Position":
        return _Position(self.depth + 1, nodes=self.nodes)

    def part(self, key: str, read_only: frozenset[str]) -> "_Position":
        is_alternative = self.is_alternative and key in _ALTERNATIVES
        return _Position(self.depth + 1, self.owner, is_alternative, read_only, self.nodes)


class Schemas:
    """Converts the schemas of one document. `target` gives what a reference points at."""

    def __init__(
        self, target: Callable[[Any], Any], *, ignores_siblings: bool, for_request: bool
    ) -> None:
        self.lost: list[str] = []  # the keywords that could not be applied
        self._target, self._ignores_siblings = target, ignores_siblings
        self._for_request = for_request  # of an HTTP API, which has no read-only properties
        self._names: dict[int, str] = {}
        self._sources: JsonObject = {}
        self._defined: dict[str, tuple[JsonObject, list[str]]] = {}
        self._changes: dict[str, tuple[str, Callable[[JsonObject], JsonObject]]] = {}
        self._converted: dict[int, tuple[Any, JsonObject]] = {}
        self._reach: dict[tuple[int, bool], set[int]] = {}

    def convert(self, source: Any) -> JsonObject:
        """Return a schema in 2020-12. The result is shared, so copy it to change it."""
        if id(source) not in self._converted:
            self._converted[id(source)] = source, self._schema(source, _Position())
        return self._converted[id(source)][1]

    def definitions(self, schema: JsonObject) -> JsonObject:
        """Return every definition that a converted schema reaches, the nearest first."""
        found: JsonObject = {}
        waiting = sorted(set(references(schema)))
        for name in waiting:
            if name not in found:
                found[name], further = self._definition(name)
                if len(found) <= MAX_DEFINITIONS:
                    waiting += further
                elif further:
                    found[name] = outline(found[name])
                    self.lost.append(f"all but the type of {name}, which lies too far away")
        return found

    def derived(
        self, reference: str, label: str, change: Callable[[JsonObject], JsonObject]
    ) -> str:
        """Return the reference to a changed copy of a definition, which is made when reached."""
        name = reference.removeprefix(DEFINITIONS)
        self._changes[f"{name}--{label}"] = name, change
        return f"{reference}--{label}"

    def parts(self, schema: JsonObject, keys: tuple[str, ...] = ("allOf",)) -> list[JsonObject]:
        """List a converted schema and those that it takes in, by reference or under these keys."""

        def follow(reference: str) -> JsonObject:
            return self._definition(reference.removeprefix(DEFINITIONS))[0]

        return list(visit([schema], keys, follow))

    def read_only(self, source: Any) -> frozenset[str]:
        """Name the properties that only a response has, in whichever part they are declared."""
        return frozenset(
            name
            for part in self._same_value(source, ("allOf",))
            for name, declared in mapping(part.get("properties")).items()
            if any(is_true(p.get("readOnly")) for p in self._same_value(declared, ("allOf",)))
        )

    def _definition(self, name: str) -> tuple[JsonObject, list[str]]:
        if name not in self._defined:
            if name in self._changes:
                original, change = self._changes[name]
                schema = change(self._definition(original)[0])
            else:
                schema = self._schema(self._sources[name], _Position(owner=self._sources[name]))
            self._defined[name] = schema, sorted(set(references(schema)))
        return self._defined[name]

    def _schema(self, source: Any, at: _Position) -> JsonObject:
        at.nodes[0] += 1
        if at.depth > MAX_DEPTH:
            raise Unusable(f"a schema is nested deeper than {MAX_DEPTH} levels")
        if at.nodes[0] > MAX_NODES:
            raise Unusable(f"a schema has more than {MAX_NODES:,} parts")
        if isinstance(source, str):
            source = {"type": source}
        if not isinstance(source, dict):
            return {"not": {}} if source is False else {}
        if "$ref" in source and self._ignores_siblings:
            source = {key: source[key] for key in _BESIDE_REFERENCE if key in source}
        if any(isinstance(kind, dict) for kind in items(source.get("type"))):  # draft 3's union
            source = source | {"type": "any", "anyOf": source["type"]}
        schema = plain_keywords(source, self.lost)
        if not self._for_request:
            schema |= {
                key: source[key] for key in ("title", "description") if text(source.get(key))
            }
            schema |= {"examples": source["examples"]} if items(source.get("examples")) else {}
        self.lost += [lost_keyword(key, source[key]) for key in _NOT_CONVERTED & source.keys()]
        if not _STRUCTURE.isdisjoint(source):
            read_only = at.read_only | (self.read_only(source) if self._for_request else set())
            schema |= self._members(source, at, read_only) | self._items(source, at)
            schema |= self._dependencies(source, at)
            schema = self._combined(schema, source, at, read_only)
        if is_true(source.get("nullable")) or is_true(source.get("x-nullable")):
            return or_null(schema)
        return schema

    def _members(self, source: JsonObject, at: _Position, read_only: frozenset[str]) -> JsonObject:
        found: JsonObject = {}
        declared = mapping(source.get("properties"))
        if declared:
            found["properties"] = {
                clean(name): self._schema(inner, at.member())
                for name, inner in declared.items()
                if name not in read_only
            }
        required = strings(source.get("required"))
        if isinstance(source.get("required"), str):  # one name, unless it is "true" or "false"
            required = [name for name in required if name in declared]
        required += [n for n, inner in declared.items() if is_true(mapping(inner).get("required"))]
        if required := [clean(name) for name in dict.fromkeys(required) if name not in read_only]:
            found["required"] = required
        for key in _OF_MEMBERS:
            if isinstance(inner := source.get(key), dict | bool):
                found[key] = inner if isinstance(inner, bool) else self._schema(inner, at.member())
        for pattern, inner in mapping(source.get("patternProperties")).items():
            if usable := usable_pattern(clean(pattern)):
                found.setdefault("patternProperties", {})[usable] = self._schema(inner, at.member())
            else:
                found.pop("additionalProperties", None)
                self.lost.append(lost_keyword("patternProperties", pattern))
        return found

    def _dependencies(self, source: JsonObject, at: _Position) -> JsonObject:
        found: JsonObject = {}
        for key in ("dependencies", "dependentRequired", "dependentSchemas"):
            for name, needed in mapping(source.get(key)).items():
                if isinstance(needed, dict | bool):
                    schema = self._schema(needed, at.part(key, frozenset()))
                    found.setdefault("dependentSchemas", {})[clean(name)] = schema
                else:
                    names = list(dict.fromkeys(strings(needed)))
                    found.setdefault("dependentRequired", {})[clean(name)] = names
        return found

    def _items(self, source: JsonObject, at: _Position) -> JsonObject:
        found: JsonObject = {}
        each, fixed = source.get("items"), items(source.get("prefixItems"))
        if isinstance(each, list):
            # One schema in a list is a common slip for that schema alone.
            is_slip = len(each) == 1 and "additionalItems" not in source
            fixed, each = ([], each[0]) if is_slip else (each, source.get("additionalItems"))
        if fixed:
            found["prefixItems"] = [self._schema(inner, at.member()) for inner in fixed]
        if each is not None:
            if types_of(source) == ["array"] and isinstance(each, dict):
                options = items(source.get("enum"))
                if options and not isinstance(options[0], list):
                    each = {"enum": options} | each
            found["items"] = self._schema(each, at.member())
        return found

    def _combined(
        self, schema: JsonObject, source: JsonObject, at: _Position, read_only: frozenset[str]
    ) -> JsonObject:
        for key in _CONDITIONS:
            if isinstance(source.get(key), dict):
                schema[key] = self._schema(source[key], at.part(key, frozenset()))
        bases = source.get("allOf", source.get("extends"))
        listed = [bases] if isinstance(bases, dict) else items(bases)
        parts = [self._schema(base, at.part("allOf", read_only)) for base in listed]
        for key in _ALTERNATIVES:
            if branches := items(source.get(key)):
                position = at.part(key, read_only)
                converted = [self._schema(branch, position) for branch in branches]
                # In APIs the branches of a oneOf often overlap, which would refuse every value.
                is_loose = key == "anyOf" or self._for_request
                parts.append(any_of(converted, branches) if is_loose else {key: converted})
        if "$ref" in source:
            parts.append(self._reference(source["$ref"], at))
        return all_of(schema, [part for part in parts if part])

    def _reference(self, reference: Any, at: _Position) -> JsonObject:
        target = self._target(reference)
        if not isinstance(target, dict) or (
            NESTING.isdisjoint(target) and len(items(target.get("enum"))) <= 10
        ):
            return self.convert(target)
        if at.owner is not None and id(at.owner) in self._reached(target, at.is_alternative):
            # A child that extends the parent which lists it: a validator would never come back.
            target = {key: value for key, value in target.items() if key not in SAME_VALUE}
            return self._schema(target, at.member())
        if id(target) not in self._names:
            name = re.sub(r"[^A-Za-z0-9_.-]", "_", reference.rpartition("/")[2])[:100] or "_"
            while name in self._sources:
                name += f"_{len(self._sources)}"
            self._names[id(target)], self._sources[name] = name, target
        return {"$ref": DEFINITIONS + self._names[id(target)]}

    def _reached(self, source: JsonObject, by_alternatives: bool) -> set[int]:
        """Find what a schema leads to, so that a circle is cut at its allOf if it has one."""
        if (key := (id(source), by_alternatives)) not in self._reach:
            keys = _ALTERNATIVES if by_alternatives else tuple(SAME_VALUE - {"$ref"})
            self._reach[key] = set(map(id, self._same_value(source, keys)))
        return self._reach[key]

    def _same_value(self, source: Any, keys: tuple[str, ...]) -> Iterator[JsonObject]:
        for count, part in enumerate(visit([source], keys, self._target)):
            if count >= MAX_NODES // 10:
                raise Unusable(f"a schema combines more than {MAX_NODES // 10:,} others")
            yield part
