"""A run's answer as a validated value of the type that the application asked for."""

import re
from typing import Any

from pydantic import TypeAdapter, ValidationError

from toolbound.core.messages import JsonObject
from toolbound.tools.annotations import usable_by_pydantic
from toolbound.tools.conversion import Converter
from toolbound.tools.generation import schemas_of
from toolbound.tools.validation import Invalid, Validator, conversion_faults, parse

_FENCED = re.compile(r"```(?:json)?\s*\n(.*?)\n?```", re.DOTALL | re.IGNORECASE)


def _as_object(schema: JsonObject) -> JsonObject:
    """Wrap a schema if need be, since providers want an object with named fields at the root."""
    if "properties" in schema:
        return schema
    value = dict(schema)
    definitions = {"$defs": value.pop("$defs")} if "$defs" in value else {}
    wrapped = {"type": "object", "properties": {"value": value}, "required": ["value"]}
    return wrapped | {"additionalProperties": False, **definitions}


class OutputType:
    def __init__(self, kind: Any, schema: JsonObject | None = None) -> None:
        adapter: TypeAdapter[Any] = TypeAdapter(usable_by_pydantic(kind, {}))
        schema, baseline = (schema, None) if schema else schemas_of(adapter)
        self._is_wrapped = "properties" not in schema
        self.schema = _as_object(schema)
        self.baseline = _as_object(baseline or schema)  # as lock files hold it
        self._converter = Converter(adapter)
        self._validator = Validator(_as_object(self._converter.schema) if baseline else self.schema)

    def read(self, text: str) -> Any:
        """Raises `Invalid`, which tells every fault."""
        text = text.strip()
        fenced = None if text.startswith(("{", "[")) else _FENCED.search(text)
        if not text:
            raise Invalid(["the answer is empty"])
        value = parse(fenced[1] if fenced else text)
        if self._is_wrapped and not (isinstance(value, dict) and value.keys() == {"value"}):
            value = {"value": value}
        value = self._validator.validate(value, [])
        try:
            return self._converter.convert(value["value"] if self._is_wrapped else value)
        except ValidationError as error:
            raise conversion_faults(error) from None
