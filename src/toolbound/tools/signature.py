"""A tool's schema, and the conversion of its arguments, from a function's signature."""

import functools
import inspect
import logging
import re
import typing
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Annotated, Any

import docstring_parser
from pydantic import BaseModel, ConfigDict, Field, PydanticUserError, TypeAdapter, create_model
from pydantic_core import MISSING

from toolbound.core.errors import ConfigurationError
from toolbound.core.messages import JsonObject
from toolbound.tools.annotations import unpacked_fields, usable_by_pydantic
from toolbound.tools.callables import Parameter, is_context, resolved, takes_self, underlying
from toolbound.tools.conversion import Converter
from toolbound.tools.defaults import with_made_defaults
from toolbound.tools.generation import schemas_of
from toolbound.tools.identity import as_given

_VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)

log = logging.getLogger("toolbound")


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
        for parameter in own_parameters(function, local_names):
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
        self._model, self.schema, self.baseline = self._build(fields)
        self._optional = [
            self._names[f] for f, (_, default) in fields.items() if default is MISSING
        ]
        _warn_of_variadics(function)

    @functools.cached_property
    def converter(self) -> Converter:
        return Converter(TypeAdapter(self._model))

    def _build(
        self, fields: dict[str, Any]
    ) -> tuple[type[BaseModel], JsonObject, JsonObject | None]:
        config = ConfigDict(
            alias_generator=lambda field: self._names.get(field, field),
            extra="forbid",
            regex_engine="python-re",
        )
        try:
            model = create_model("Arguments", __config__=config, **fields)
            return model, *schemas_of(TypeAdapter(model))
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
        fields = {field: values.get(name) for field, name in self._names.items()}
        filled: JsonObject = with_made_defaults(arguments, self._model.model_construct(**fields))
        return filled

    def convert(self, arguments: JsonObject) -> tuple[dict[str, Any], Callable[[], Any]]:
        """Return typed values with their defaults, and a function that compares calls by them."""
        model = self.converter.convert(arguments)
        values = {self._names[field]: value for field, value in model.__dict__.items()}
        for name in self._lazy:
            values[name] = (
                list(values[name]) if isinstance(values[name], Iterator) else values[name]
            )
        for name in self._optional:
            if values[name] is MISSING:
                del values[name]
        return values, functools.partial(_own_fields, arguments, model)


def _own_fields(arguments: JsonObject, model: BaseModel) -> Any:
    """Return what identifies a call, in a form that a parameter's new default does not change."""
    compared = as_given(arguments, model)
    return compared[1] if isinstance(compared, list) else compared


def own_parameters(function: Callable[..., Any], local_names: Mapping[str, Any]) -> list[Parameter]:
    """List the parameters that a call must fill: not the instance, nor what a partial has fixed."""
    fixed = function.keywords if isinstance(function, functools.partial) else {}
    parameters = list(inspect.signature(function).parameters.values())[takes_self(function) :]
    if parameters and _is_unpacked(parameters[-1]):
        parameters += _unpacked(parameters[-1], function, local_names)
    return [p for p in parameters if p.name not in fixed and p.kind not in _VARIADIC]


def _is_unpacked(parameter: Parameter) -> bool:
    written = str(parameter.annotation)  # Python 3.11 prints `Unpack[Jar]` as `*Jar`
    return parameter.kind is Parameter.VAR_KEYWORD and bool(re.search(r"^\*|Unpack\[", written))


class _Keyword(Parameter):
    """A key of a TypedDict, which need not be an identifier."""

    def __init__(self, key: str, annotation: Any, is_required: bool) -> None:
        default = Parameter.empty if is_required else MISSING
        super().__init__("key", Parameter.KEYWORD_ONLY, default=default, annotation=annotation)
        self._key = key

    @property
    def name(self) -> str:
        return self._key


def _unpacked(
    parameter: Parameter, function: Any, local_names: Mapping[str, Any]
) -> list[Parameter]:
    try:
        (kind,) = typing.get_args(resolved(parameter.annotation, function, local_names))
        return [_Keyword(*field) for field in unpacked_fields(kind, local_names)]
    except (NameError, AttributeError, SyntaxError, TypeError) as error:
        raise ConfigurationError(
            f"the type of parameter {parameter.name!r} cannot be resolved: {error}"
        ) from error


def _warn_of_variadics(function: Any) -> None:
    """Tell of a `*names: str` or a `**tags: str`, whose author expects it to be filled."""
    for parameter in inspect.signature(function).parameters.values():
        if parameter.kind in _VARIADIC and not _is_unpacked(parameter):
            written = str(parameter)
            if not re.search(r"^[^:]*$|(Any|object|args)'?$", written):
                log.warning(
                    "A model cannot fill %s of %s. Take a list, a dict or Unpack[TypedDict].",
                    written,
                    underlying(function).__qualname__,
                )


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
