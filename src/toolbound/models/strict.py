"""A converted schema in a provider's strict subset, where that changes no meaning."""

import re
from typing import Any

from msgspec import Struct

from toolbound.core.messages import JsonObject
from toolbound.models.schema import CONSTRAINTS, with_note
from toolbound.schema.walk import DEFINITIONS, first_recursive, links, map_children, visit

_SHARED = {"type", "enum", "const", "anyOf", "$ref", "pattern", "items", "minItems"}
_SHARED |= {"properties", "required", "additionalProperties"}
_NUMERIC = {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"}
_KEYWORDS = {
    "openai": _SHARED | _NUMERIC | {"maxItems"},
    "anthropic": _SHARED,
    "gemini": _SHARED | {"maxItems", "minimum", "maximum", "prefixItems"},
}
_FORMATS = {"date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid"}
_TYPES = {str: "string", int: "integer", float: "number", bool: "boolean", type(None): "null"}
_BEYOND_REGULAR = re.compile(r"\(\?<?[=!]|\\[1-9bBk]")

MAX_DEPTH = 10
MAX_PROPERTIES = 5000
MAX_ENUM_VALUES = 1000
MAX_CHARACTERS = 120_000
MAX_LONG_ENUM_CHARACTERS = 15_000
# Anthropic has refused 24 in one schema as too complex, though its stated budget allows that.
MAX_OPTIONAL_IN_ONE = 12


class Spend(Struct, frozen=True):
    """What strict schemas take from Anthropic's budget for one request."""

    tools: int = 0
    optional: int = 0
    unions: int = 0

    def __sub__(self, other: "Spend") -> "Spend":
        return Spend(
            self.tools - other.tools, self.optional - other.optional, self.unions - other.unions
        )

    def within(self, budget: "Spend") -> bool:
        return (
            self.tools <= budget.tools
            and self.optional <= budget.optional
            and self.unions <= budget.unions
        )


class _Unfit(Exception):
    pass


def make_strict(schema: JsonObject, rules: str) -> tuple[JsonObject, Spend] | str:
    """Return the strict schema and its cost, or the reason why there is none."""
    try:
        strict, spend = _Strict(schema, rules).run()
    except _Unfit as reason:
        return str(reason)
    except (RecursionError, TypeError, AttributeError, LookupError):
        return "the schema is too deep or not well formed"
    # Gemini's mode is a switch on the request; the schema only has to qualify.
    return schema if rules == "gemini" else strict, spend if rules == "anthropic" else Spend()


class _Strict:
    def __init__(self, schema: JsonObject, rules: str) -> None:
        self.root = {key: value for key, value in schema.items() if key != "$defs"}
        self.definitions: JsonObject = schema.get("$defs", {})
        self.rules = rules
        self.properties = self.enum_values = self.characters = 0
        self.measured: dict[tuple[str, bool], tuple[int, int, int]] = {}

    def run(self) -> tuple[JsonObject, Spend]:
        strict = self.node(self.root, "#")
        if self.definitions:
            strict["$defs"] = {
                name: self.node(node, DEFINITIONS + name) for name, node in self.definitions.items()
            }
        if self.rules == "anthropic" and (name := first_recursive(links(self.definitions))):
            raise _Unfit(f"{name} is recursive")
        depth, optional, unions = self.measure(self.root, False)
        if (
            depth > MAX_DEPTH
            or self.properties > MAX_PROPERTIES
            or self.enum_values > MAX_ENUM_VALUES
            or self.characters > MAX_CHARACTERS
            or (self.rules == "anthropic" and optional > MAX_OPTIONAL_IN_ONE)
        ):
            raise _Unfit("the schema is larger than strict mode allows")
        return strict, Spend(1, optional, unions)

    def node(self, node: JsonObject, path: str) -> JsonObject:
        if "oneOf" in node and "anyOf" not in node and self.disjoint(node["oneOf"]):
            node = {"anyOf" if key == "oneOf" else key: value for key, value in node.items()}
        self.check(node, path)
        strict = map_children({k: v for k, v in node.items() if self.keeps(k, v)}, self.node, path)
        said = {
            k: node[k] for k in ("default", "format", "examples") if k not in strict and k in node
        }
        strict = with_note(strict, {key: value for key, value in said.items() if value is not None})
        if "enum" in node or "const" in node:
            self.enumeration(strict, path)
        if "object" in _types(node):
            self.close(node, strict, path)
        if "$ref" in strict and len(strict) > 1:
            reference = strict.pop("$ref")
            strict["anyOf"] = [{"$ref": reference}]
        return strict

    def keeps(self, key: str, value: Any) -> bool:
        if key == "format":
            return value in _FORMATS or (value == "uri" and self.rules == "anthropic")
        if key == "default":
            return self.rules == "anthropic"
        return key in CONSTRAINTS or (key in ("description", "title") and isinstance(value, str))

    def check(self, node: JsonObject, path: str) -> None:
        constraints = CONSTRAINTS & node.keys()
        if beyond := sorted(constraints - _KEYWORDS[self.rules]):
            raise _Unfit(f"strict mode has no {beyond[0]}, used at {path}")
        if not constraints & {"type", "enum", "const", "anyOf", "$ref"}:
            raise _Unfit(f"{path} takes any value")
        if constraints & {"anyOf", "$ref"} and len(constraints) > 1:
            raise _Unfit(f"{path} has constraints beside anyOf or $ref")
        if "object" not in _types(node) and constraints & {"properties", "required"}:
            raise _Unfit(f"{path} has properties but is not an object")
        if not _types(node) <= {*_TYPES.values(), "object", "array"}:
            raise _Unfit(f"{path} has an unknown type")
        if _BEYOND_REGULAR.search(node.get("pattern", "")):
            raise _Unfit(f"the pattern at {path} is beyond strict mode")
        if self.rules == "anthropic" and node.get("minItems", 0) > 1:
            raise _Unfit(f"strict mode has no minItems above 1, used at {path}")

    def enumeration(self, strict: JsonObject, path: str) -> None:
        values = _values(strict)
        if not values or any(type(value) not in _TYPES for value in values):
            raise _Unfit(f"the values at {path} are not all scalars")
        size = sum(len(value) for value in values if isinstance(value, str))
        if len(values) > 250 and size > MAX_LONG_ENUM_CHARACTERS:
            raise _Unfit(f"the enum at {path} is longer than strict mode allows")
        self.enum_values += len(values)
        self.characters += size
        types = list(dict.fromkeys(_TYPES[type(value)] for value in values))
        strict.setdefault("type", types[0] if len(types) == 1 else types)

    def close(self, node: JsonObject, strict: JsonObject, path: str) -> None:
        properties = strict.setdefault("properties", {})
        required = node.get("required", ())
        # Unknown arguments are refused anyway, but a nested object with no properties is a map.
        if node.get("additionalProperties", not properties and path != "#") is not False:
            raise _Unfit(f"{path} takes properties that it does not list")
        if not set(required) <= properties.keys():
            raise _Unfit(f"{path} requires a property that it does not describe")
        strict["additionalProperties"] = False
        self.properties += len(properties)
        self.characters += sum(map(len, properties))
        if self.rules != "openai":
            return
        for name, source in node.get("properties", {}).items():
            if name in required:
                continue
            if not self.admits_null(source):
                properties[name] = _nullable(properties[name])
            elif source.get("default", ...) is not None:
                raise _Unfit(f"null and absence differ for {path}/properties/{name}")
        strict["required"] = list(properties)

    def target(self, node: JsonObject) -> JsonObject:
        if "$ref" in node:
            return self.target(self.definitions[node["$ref"].removeprefix(DEFINITIONS)])
        return node

    def branches(self, node: JsonObject) -> list[JsonObject]:
        found = visit([node], ("anyOf", "oneOf"), lambda to: self.target({"$ref": to}))
        return [each for each in found if not any(map(each.get, ("anyOf", "oneOf", "$ref")))]

    def admits_null(self, node: JsonObject) -> bool:
        return any(
            "null" in (_types(branch) or {"null"}) and None in (_values(branch) or [None])
            for branch in self.branches(node)
        )

    def disjoint(self, options: list[JsonObject]) -> bool:
        """Tell whether no value fits two options, so that anyOf says the same as oneOf."""
        nodes = [self.target(option) for option in options]
        types = [t.replace("integer", "number") for node in nodes for t in _types(node)]
        if all(map(_types, nodes)) and len(types) == len(set(types)):
            return True
        if any(_types(node) != {"object"} for node in nodes):
            return False
        for name in set.intersection(*(set(node.get("required", ())) for node in nodes)):
            tags = [_values(self.target(node["properties"][name])) for node in nodes]
            if all(tags) and len({tag for values in tags for tag in values}) == sum(map(len, tags)):
                return True
        return False

    def measure(self, node: JsonObject, ambiguous: bool) -> tuple[int, int, int]:
        """Count depth, optional properties and unions, with references expanded."""
        if "$ref" in node:
            key = (node["$ref"], ambiguous)
            if key not in self.measured:
                self.measured[key] = (0, 0, 0)
                self.measured[key] = self.measure(self.target(node), ambiguous)
            return self.measured[key]
        required = node.get("required", ())
        optional = [sub for name, sub in node.get("properties", {}).items() if name not in required]
        # In one of several object shapes, a null that stands for absence could pick another shape.
        if ambiguous and self.rules == "openai" and not all(map(self.admits_null, optional)):
            raise _Unfit("a union of objects has optional properties")
        options = [kind for branch in self.branches(node) for kind in _types(branch)]
        ambiguous = ambiguous or options.count("object") > 1 or options.count("array") > 1
        below: list[tuple[int, int, int]] = []
        map_children(node, lambda sub, _: below.append(self.measure(sub, ambiguous)), "")
        nests = bool(_types(node) & {"object", "array"})
        is_union = len(options) > 1 or "anyOf" in node or "oneOf" in node
        return (
            nests + max((depth for depth, _, _ in below), default=0),
            len(optional) + sum(count for _, count, _ in below),
            is_union + sum(count for _, _, count in below) + self.wrapped(node),
        )

    def wrapped(self, node: JsonObject) -> int:
        """Count references with annotations. Each becomes an anyOf, and so a union."""
        subs = node.get("properties", {}).values()
        return sum("$ref" in sub and len(sub) > 1 for sub in subs)


def _types(node: JsonObject) -> set[str]:
    types = node.get("type", ())
    return {types} if isinstance(types, str) else set(types)


def _values(node: JsonObject) -> list[Any]:
    return [node["const"]] if "const" in node else list(node.get("enum", ()))


def _nullable(node: JsonObject) -> JsonObject:
    if "anyOf" in node:
        return {**node, "anyOf": [*node["anyOf"], {"type": "null"}]}
    inner = {key: value for key, value in node.items() if key != "description"}
    described = {"description": node["description"]} if "description" in node else {}
    return {"anyOf": [inner, {"type": "null"}], **described}
