"""A tool's schema, and the conversion of its arguments, from a function's signature."""

import functools
import inspect
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Annotated, Any

import docstring_parser
from pydantic import BaseModel, ConfigDict, Field, PydanticUserError, TypeAdapter, create_model
from pydantic.json_schema import GenerateJsonSchema

from toolbound.core.errors import ConfigurationError
from toolbound.core.messages import JsonObject
from toolbound.core.values import copied
from toolbound.tools.annotations import usable_by_pydantic
from toolbound.tools.callables import Parameter, is_context, resolved, takes_self, underlying
from toolbound.tools.defaults import with_made_defaults
from toolbound.tools.identity import as_given


class PlainSchema(GenerateJsonSchema):
    """Schemas with no generated titles, whose objects refuse fields that would be dropped."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def model_schema(self, schema: Any) -> JsonObject:
        return _closed(super().model_schema(schema))

    def dataclass_schema(self, schema: Any) -> JsonObject:
        return _closed(super().dataclass_schema(schema))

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


class FunctionSignature:
    """What a function takes. It keeps no instance, so bound methods can share it."""

    def __init__(
        self, function: Callable[..., Any], hidden: Collection[str], local_names: Mapping[str, Any]
    ) -> None:
        self.description, notes = _read_docstring(function)
        self.positional: list[str] = []
        self.context: str | None = None
        self._names: dict[str, str] = {}
        self._lazy: list[str] = []  # pydantic would give these as iterators, to be used up once
        fields: dict[str, Any] = {}
        for parameter in own_parameters(function):
            name = parameter.name
            if parameter.kind is Parameter.POSITIONAL_ONLY:
                self.positional.append(name)
            if name in hidden:
                continue
            annotation = _annotation(parameter, function, local_names)
            if is_context(annotation):
                self.context = name
                continue
            if "Iterable" in repr(annotation):
                self._lazy.append(name)
            # Fields get neutral names, so that a parameter may be called `schema` or `_id`.
            self._names[f"parameter_{len(fields)}_"] = name
            described = (
                Annotated[annotation, Field(description=notes[name])]
                if name in notes
                else annotation
            )
            default = ... if parameter.default is Parameter.empty else parameter.default
            fields[f"parameter_{len(fields)}_"] = (described, default)
        self._model, self.schema = self._build(fields)

    def _build(self, fields: dict[str, Any]) -> tuple[type[BaseModel], JsonObject]:
        config = ConfigDict(
            alias_generator=lambda field: self._names.get(field, field),
            extra="forbid",
            regex_engine="python-re",
        )
        try:
            model = create_model("Arguments", __config__=config, **fields)
            return model, model.model_json_schema(schema_generator=PlainSchema)
        except (PydanticUserError, NameError) as error:
            for field, (annotation, _) in fields.items():
                try:
                    TypeAdapter(annotation).json_schema()
                except (PydanticUserError, NameError):
                    raise ConfigurationError(
                        f"parameter {self._names[field]!r} has a type that a model cannot supply "
                        f"({str(error).splitlines()[0].split('. ')[0]}); fill it with bind= or "
                        "pass it in deps"
                    ) from error
            raise

    def with_made_defaults(self, arguments: JsonObject, values: Mapping[str, Any]) -> JsonObject:
        """Add to a call's arguments the defaults that factories made for these typed values."""
        fields = {field: values[name] for field, name in self._names.items()}
        filled: JsonObject = with_made_defaults(arguments, self._model.model_construct(**fields))
        return filled

    def convert(self, arguments: JsonObject) -> tuple[dict[str, Any], Callable[[], Any]]:
        """Typed values with their defaults, and a way to compare them with another call's."""
        # The schema has already refused wrong JSON types; what is left is to build Python ones.
        model = self._model.__pydantic_validator__.validate_python(copied(arguments), strict=False)
        values = {self._names[field]: value for field, value in model.__dict__.items()}
        for name in self._lazy:
            values[name] = (
                list(values[name]) if isinstance(values[name], Iterator) else values[name]
            )
        return values, functools.partial(_own_fields, arguments, model)


def _own_fields(arguments: JsonObject, model: BaseModel) -> Any:
    """A parameter that gains a default must not make earlier calls look like other ones."""
    compared = as_given(arguments, model)
    return compared[1] if isinstance(compared, list) else compared


def own_parameters(function: Callable[..., Any]) -> list[Parameter]:
    """The parameters that a call must fill: not the instance, nor what a partial has fixed."""
    fixed = function.keywords if isinstance(function, functools.partial) else {}
    parameters = list(inspect.signature(function).parameters.values())[takes_self(function) :]
    variadic = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)
    return [p for p in parameters if p.name not in fixed and p.kind not in variadic]


def _annotation(parameter: Parameter, function: Any, local_names: Mapping[str, Any]) -> Any:
    try:
        return usable_by_pydantic(
            resolved(parameter.annotation, function, local_names), local_names
        )
    except (NameError, AttributeError, SyntaxError, TypeError) as error:
        if is_context(parameter.annotation):
            return parameter.annotation
        raise ConfigurationError(
            f"the type of parameter {parameter.name!r} cannot be resolved: {error}"
        ) from error


def _read_docstring(function: Any) -> tuple[str, dict[str, str]]:
    plain = underlying(function)
    is_object = plain.__name__ == "__call__"
    text = inspect.getdoc(plain) if plain.__doc__ or not is_object else inspect.getdoc(function)
    # The parser misses a heading that has an empty line after it, or that opens the docstring.
    text = re.sub(r"(?m)^(Args|Arguments|Parameters):[ \t]*\n\s*\n", r"\1:\n", text or "")
    try:
        parsed = docstring_parser.parse("\n" + text)
    except docstring_parser.ParseError:
        return text, {}
    joint = "\n\n" if parsed.blank_after_short_description else "\n"
    description = joint.join(filter(None, [parsed.short_description, parsed.long_description]))
    notes = {p.arg_name: " ".join(p.description.split()) for p in parsed.params if p.description}
    return description, notes
