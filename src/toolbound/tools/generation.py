"""The JSON Schema that a model is shown for a Python type."""

import datetime
from typing import Any

from pydantic import TypeAdapter
from pydantic.json_schema import GenerateJsonSchema

from toolbound.core.messages import JsonObject
from toolbound.core.results import to_json
from toolbound.tools.times import plain_duration

# Providers refuse look-aheads, and `\d` means other digits to each of them.
_LOCAL_TIME = r"[0-9]{4}-[0-9]{2}-[0-9]{2}T[0-9]{2}:[0-9]{2}(:[0-9]{2}(\.[0-9]+)?)?"
_TIMES = {
    "aware": {"pattern": f"^{_LOCAL_TIME}(Z|[+-][0-9]{{2}}:[0-9]{{2}})$"},
    "naive": {"pattern": f"^{_LOCAL_TIME}$", "format": "date-time-local"},
}
_COUNT = "[0-9]{1,6}"
_DURATION = rf"^-?P({_COUNT}[WD]|({_COUNT}D)?T({_COUNT}[HM]){{0,2}}{_COUNT}(\.[0-9]+)?[HMS])$"


class BaselineSchema(GenerateJsonSchema):
    """Makes the schemas that lock files and approvals hold, so its output must never change.

    They have no generated titles, and their objects refuse fields that would be dropped.
    """

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def model_schema(self, schema: Any) -> JsonObject:
        return _closed(super().model_schema(schema))

    def dataclass_schema(self, schema: Any) -> JsonObject:
        return _closed(super().dataclass_schema(schema))

    def typed_dict_schema(self, schema: Any) -> JsonObject:
        return _closed(super().typed_dict_schema(schema))

    def decimal_schema(self, schema: Any) -> JsonObject:
        described = super().decimal_schema(schema)
        for branch in described.get("anyOf", ()):
            branch.pop("pattern", None)  # pydantic's own has look-aheads
        return described


class ExactSchema(BaselineSchema):
    """Also says what pydantic checks and leaves out of its schemas."""

    is_refined = False  # whether the result may differ from the baseline

    def refined(self, described: JsonObject, **keywords: Any) -> JsonObject:
        """Add keywords for a rule that the type enforces by itself."""
        self.is_refined |= bool(keywords)
        return described | keywords

    def decimal_schema(self, schema: Any) -> JsonObject:
        described = super().decimal_schema(schema)
        number, text = described["anyOf"]
        return described | {"anyOf": [number, self.refined(text, pattern=_decimal_pattern(schema))]}

    def datetime_schema(self, schema: Any) -> JsonObject:
        keywords = _TIMES.get(schema.get("tz_constraint"), {})
        return self.refined(super().datetime_schema(schema), **keywords)

    def timedelta_schema(self, schema: Any) -> JsonObject:
        described = super().timedelta_schema(schema)
        return self.refined(described, pattern=_DURATION) if "format" in described else described

    def encode_default(self, dft: Any) -> Any:
        in_days = plain_duration(dft) if isinstance(dft, datetime.timedelta) else dft
        self.is_refined |= in_days is not dft
        return super().encode_default(in_days)

    def dataclass_args_schema(self, schema: Any) -> JsonObject:
        # The class fills in a field with `init=False`, so it may only be given at its default.
        described = super().dataclass_args_schema(schema)
        for name in fixed_fields(schema, described):
            field = described["properties"].pop(name)
            if "default" in field:
                described["properties"][name] = self.refined(field, const=field["default"])
            elif name in described.get("required", ()):
                described["required"].remove(name)
            self.is_refined = True
        return described

    def dict_schema(self, schema: Any) -> JsonObject:
        described, keys = super().dict_schema(schema), schema.get("keys_schema", {})
        if listed := self.listed_keys(schema):
            self.is_refined = True
            return described | {"propertyNames": {"enum": list(listed)}}
        if keys.get("type") in ("int", "float", "decimal"):
            return self.refined(described, propertyNames={"pattern": _key_pattern(keys)})
        if keys.get("type") == "bool":
            return self.refined(described, propertyNames={"enum": ["true", "false"]})
        if "patternProperties" in described:
            return self.refined(described, additionalProperties=False)
        return described

    def ordered_dict_schema(self, schema: Any) -> JsonObject:
        return self.dict_schema(schema)

    counter_schema = frozendict_schema = ordered_dict_schema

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


def schemas_of(adapter: TypeAdapter[Any]) -> tuple[JsonObject, JsonObject | None]:
    """Return the schema to show for a type, and its baseline if that is another."""
    generator = ExactSchema()
    shown = generator.generate(adapter.core_schema)
    return shown, BaselineSchema().generate(adapter.core_schema) if generator.is_refined else None


def fixed_fields(schema: Any, described: JsonObject) -> list[str]:
    """Name the described fields of a dataclass that its `__init__` does not take."""
    names = (field["name"] for field in schema["fields"] if not field.get("init", True))
    return [name for name in names if name in described["properties"]]


def _sign(schema: Any) -> str:
    return "" if schema.get("ge", schema.get("gt", -1)) >= 0 else "-?"


def _key_pattern(schema: Any) -> str:
    """Return a pattern with one spelling for each number, so that no two keys mean the same."""
    fraction = "" if schema["type"] == "int" else r"|(0|[1-9][0-9]*)\.[0-9]*[1-9]"
    return f"^(0|{_sign(schema)}([1-9][0-9]*{fraction}))$"


def _decimal_pattern(schema: Any) -> str:
    sign = _sign(schema)
    if (places := schema.get("decimal_places")) is None:
        return rf"^{sign}[0-9]+(\.[0-9]+)?([eE][+-]?[0-9]{{1,2}})?$"
    return rf"^{sign}[0-9]+(\.[0-9]{{1,{places}}}0*)?$" if places else f"^{sign}[0-9]+$"


def _closed(schema: JsonObject) -> JsonObject:
    schema.pop("title", None)
    if "properties" in schema:
        schema.setdefault("additionalProperties", False)
    return schema
