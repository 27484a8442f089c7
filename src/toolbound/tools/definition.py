"""A tool's schema from a JSON definition, in any provider's shape."""

import inspect
from collections.abc import Callable, Collection, Mapping
from typing import Any

from toolbound.core.errors import ConfigurationError
from toolbound.core.messages import JsonObject
from toolbound.core.values import copied
from toolbound.schema.standalone import readable
from toolbound.schema.walk import map_children, root_parts, without
from toolbound.tools.callables import Parameter, is_context
from toolbound.tools.identity import comparable

_SCHEMA_KEYS = ("parameters", "input_schema", "inputSchema", "parametersJsonSchema")


def read_definition(definition: Mapping[str, Any]) -> tuple[str, str, JsonObject]:
    """Return a definition's name, description and schema."""
    if not isinstance(definition, Mapping):
        raise ConfigurationError(f"a tool's definition is a dict, not {type(definition).__name__}")
    definition = definition.get("function", definition)
    name = definition.get("name")
    if not isinstance(name, str) or not name:
        raise ConfigurationError("a tool's definition needs a name")
    schema: Any = next((definition[key] for key in _SCHEMA_KEYS if definition.get(key)), {})
    if isinstance(schema, Mapping) and schema.get("type") == "OBJECT":
        schema = _from_gemini(schema)
    if not isinstance(schema, Mapping) or "object" not in schema.get("type", "object"):
        raise ConfigurationError(f'{name}: the schema of its arguments must have type "object"')
    return name, str(definition.get("description") or ""), readable(dict(schema))


def _from_gemini(schema: Mapping[str, Any], path: str = "") -> JsonObject:
    """Convert one of Gemini's older declarations, which have `nullable` and types in capitals."""
    node = map_children(dict(schema), _from_gemini, path)
    if "type" in node:
        node["type"] = node["type"].lower()
    return {"anyOf": [node, {"type": "null"}]} if node.pop("nullable", False) else node


def declared_names(schema: JsonObject) -> list[str]:
    return [name for part in root_parts(schema) for name in part.get("properties") or ()]


class SchemaSignature:
    """What a handler takes: the arguments as they came, by keyword."""

    baseline = None

    def __init__(
        self,
        schema: JsonObject,
        description: str,
        handler: Callable[..., Any],
        hidden: Collection[str],
    ) -> None:
        self.description = description
        self.schema = without({**schema, "type": "object"}, hidden, schema)
        self.schema.setdefault("properties", {})
        self.positional: list[str] = []
        self.context: str | None = None
        for parameter in _parameters(handler):
            if is_context(parameter.annotation):
                # A positional context cannot collide with an argument that has its name.
                by_position = parameter.kind is Parameter.POSITIONAL_ONLY
                self.context = " context" if by_position else parameter.name
                self.positional = [self.context] if by_position else []

    def convert(self, arguments: JsonObject) -> tuple[dict[str, Any], Callable[[], Any]]:
        return copied(arguments), lambda: {
            name: comparable(value)
            for name, value in arguments.items()
            if not self._is_default(name, value)
        }

    def with_made_defaults(self, arguments: JsonObject, values: Mapping[str, Any]) -> JsonObject:
        return arguments

    def _is_default(self, name: str, value: Any) -> bool:
        declared = self.schema["properties"].get(name)
        return (
            isinstance(declared, dict)
            and comparable(declared.get("default", ())) == comparable(value)
            and "default" in declared
        )


def _parameters(handler: Callable[..., Any]) -> Collection[Parameter]:
    try:
        return inspect.signature(handler).parameters.values()
    except ValueError:  # built-ins such as dict have no signature
        return ()
