"""A run's answer as a validated value of the type that the application asked for."""

import re
from typing import Any

from pydantic import TypeAdapter, ValidationError

from toolbound.core.messages import JsonObject
from toolbound.tools.annotations import usable_by_pydantic
from toolbound.tools.conversion import Converter
from toolbound.tools.generation import PlainSchema
from toolbound.tools.validation import Invalid, Validator, conversion_faults, parse

_FENCED = re.compile(r"```(?:json)?\s*\n(.*?)\n?```", re.DOTALL | re.IGNORECASE)


class OutputType:
    def __init__(self, kind: Any, schema: JsonObject | None = None) -> None:
        adapter: TypeAdapter[Any] = TypeAdapter(usable_by_pydantic(kind, {}))
        schema = dict(schema or adapter.json_schema(schema_generator=PlainSchema))
        # Providers want an object with named fields at the root.
        self._is_wrapped = "properties" not in schema
        if self._is_wrapped:
            definitions = {"$defs": schema.pop("$defs")} if "$defs" in schema else {}
            schema = {"type": "object", "properties": {"value": schema}, "required": ["value"]}
            schema |= {"additionalProperties": False, **definitions}
        self.schema: JsonObject = schema
        self._validator, self._converter = Validator(schema), Converter(adapter)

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
