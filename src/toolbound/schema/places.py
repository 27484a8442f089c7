"""Reading a JSON Schema: what it admits at a place, through references and combinators."""

from functools import cached_property
from typing import Any

from toolbound.core.messages import JsonObject
from toolbound.schema.walk import JSON_TYPES, everything_in, parts, resolve

_ANY_TYPE = frozenset(JSON_TYPES.values())


def _types(schema: Any, root: JsonObject, depth: int = 0) -> frozenset[str]:
    if not isinstance(schema, dict) or depth > 8:
        return _ANY_TYPE
    admitted = _ANY_TYPE
    if declared := schema.get("type"):
        admitted = frozenset([declared] if isinstance(declared, str) else declared)
    elif values := schema.get("enum") or ([schema["const"]] if "const" in schema else None):
        admitted = frozenset(JSON_TYPES.get(type(value), "string") for value in values)
    if "number" in admitted:
        admitted |= {"integer"}
    for part in [*schema.get("allOf", ()), resolve(schema.get("$ref"), root)]:
        if part:
            admitted &= _types(part, root, depth + 1)
    for key in schema.keys() & {"anyOf", "oneOf"}:
        admitted &= frozenset().union(*(_types(part, root, depth + 1) for part in schema[key]))
    return admitted


class Place:
    """One place in a value, with every schema that might describe it. Built as it is visited."""

    def __init__(self, schemas: list[Any], root: JsonObject, known: dict[Any, "Place"]) -> None:
        self._root = root
        self._known = known
        self.parts = list(parts(schemas, root))
        # Only the schemas that are made for validating a function's arguments name these.
        self.python_types = {str(part["x-type"]) for part in self.parts if "x-type" in part}
        self.types = (
            frozenset().union(*(_types(s, root) for s in schemas)) if schemas else _ANY_TYPE
        )

    def _place(self, schemas: list[Any]) -> "Place":
        key = tuple(map(id, schemas))
        if key not in self._known:
            self._known[key] = Place(schemas, self._root, self._known)
        return self._known[key]

    @cached_property
    def properties(self) -> dict[str, "Place"]:
        found: dict[str, list[Any]] = {}
        for part in self.parts:
            for name, schema in (part.get("properties") or {}).items():
                found.setdefault(name, []).append(schema)
        return {name: self._place(schemas) for name, schemas in found.items()}

    @cached_property
    def always_required(self) -> set[str]:
        """Name the properties that are required whichever branch applies."""
        demands = [set(p.get("required", ())) for p in self.parts if "properties" in p]
        return set.intersection(*demands) if demands else set()

    @cached_property
    def other_properties(self) -> "Place":
        if any("patternProperties" in part for part in self.parts):
            return self._place([])
        return self._place(
            [p["additionalProperties"] for p in self.parts if p.get("additionalProperties")]
        )

    def item(self, index: int) -> "Place":
        if not self._prefixes:
            return self._items
        fixed = [prefix[index] for prefix in self._prefixes if index < len(prefix)]
        return self._place(fixed) if fixed else self._items

    @cached_property
    def _items(self) -> "Place":
        return self._place([p["items"] for p in self.parts if isinstance(p.get("items"), dict)])

    @cached_property
    def _prefixes(self) -> list[list[Any]]:
        return [part["prefixItems"] for part in self.parts if "prefixItems" in part]

    def holds_secret(self) -> bool:
        inside = everything_in(self.parts, self._root)
        return any(part.get("format") == "password" for part in inside)
