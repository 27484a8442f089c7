"""The JSON Schema that a model is shown for a Python type."""

from typing import Any

from pydantic.json_schema import GenerateJsonSchema

from toolbound.core.messages import JsonObject
from toolbound.core.results import to_json


class PlainSchema(GenerateJsonSchema):
    """Schemas with no generated titles, whose objects refuse fields that would be dropped."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def model_schema(self, schema: Any) -> JsonObject:
        return _closed(super().model_schema(schema))

    def dataclass_schema(self, schema: Any) -> JsonObject:
        return _closed(super().dataclass_schema(schema))

    def dataclass_args_schema(self, schema: Any) -> JsonObject:
        # A field that the class fills in itself is refused if given, so it cannot be required.
        fields = [
            field
            for field in schema["fields"]
            if field.get("init", True) or field["schema"]["type"] == "default"
        ]
        return super().dataclass_args_schema(schema | {"fields": fields})

    def dict_schema(self, schema: Any) -> JsonObject:
        described = super().dict_schema(schema)
        if keys := self.listed_keys(schema):
            described["propertyNames"] = {"enum": list(keys)}
        return described

    def listed_keys(self, schema: Any) -> dict[str, Any]:
        """Return the choices of a dict's keys by their text, if any of them is not text itself."""
        kind = schema.get("keys_schema", {})
        if kind.get("type") not in ("literal", "enum", "definition-ref"):
            return {}
        try:
            keys = self.resolve_ref_schema(self.generate_inner(kind))
        except RuntimeError:  # a definition that is not finished, and so is no list of choices
            return {}
        choices = keys.get("enum", [keys["const"]] if "const" in keys else [])
        if all(isinstance(choice, str) for choice in choices):
            return {}
        return {c if isinstance(c, str) else to_json(c): c for c in choices}

    def typed_dict_schema(self, schema: Any) -> JsonObject:
        return _closed(super().typed_dict_schema(schema))

    def decimal_schema(self, schema: Any) -> JsonObject:
        # pydantic's own pattern has look-aheads, which providers refuse; it checks the text anyway.
        described = super().decimal_schema(schema)
        for branch in described.get("anyOf", ()):
            branch.pop("pattern", None)
        return described


def _closed(schema: JsonObject) -> JsonObject:
    schema.pop("title", None)
    if "properties" in schema:
        schema.setdefault("additionalProperties", False)
    return schema
