"""What a tool takes and gives, from a signature or from a JSON definition."""

import inspect
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any, NamedTuple, Never, NoReturn

from pydantic import PydanticUserError, TypeAdapter

from toolbound.core.errors import ConfigurationError
from toolbound.core.messages import JsonObject
from toolbound.core.results import to_json
from toolbound.schema.places import Place
from toolbound.schema.standalone import as_meant
from toolbound.tools.annotations import usable_by_pydantic, vocabulary
from toolbound.tools.callables import callers_names, is_context, resolved
from toolbound.tools.definition import SchemaSignature, declared_names, read_definition
from toolbound.tools.options import Options
from toolbound.tools.signature import FunctionSignature, own_parameters
from toolbound.tools.validation import Validator


class Definition(NamedTuple):
    name: str
    description: str
    schema: JsonObject
    result_schema: JsonObject | None = None

    @classmethod
    def read(cls, definition: Mapping[str, Any]) -> "Definition":
        name, description, schema = read_definition(definition)
        given = definition.get("function", definition)
        result = given.get("outputSchema") or given.get("output_schema")
        return cls(name, description, schema, dict(result) if isinstance(result, Mapping) else None)


class Contract:
    def __init__(
        self,
        function: Callable[..., Any],
        definition: Definition | None,
        options: Options,
        later: bool,
    ) -> None:
        self.definition = definition
        self._function = function
        self._options = options
        self._local_names: dict[str, Any] = {}
        if definition:
            self.names = [*declared_names(definition.schema), *options.bind]
        else:
            around = callers_names()
            parameters = own_parameters(function, around)
            self.names = [p.name for p in parameters if not is_context(p.annotation)]
            # Only the names that annotations mention are kept, so that no other local is held
            # alive.
            written = repr(inspect.signature(function))
            self._local_names = {
                name: value
                for name, value in around.items()
                if isinstance(value, type)
                or (name in written and name not in self.names and name != "self")
            }
        for option in ("bind", "secret", "destinations", "program_destinations", "titles"):
            for name in getattr(options, option):
                if name not in self.names:
                    raise ConfigurationError(f"{option} names {name!r}, which is not an argument")
        # A method may mention its own class, which does not exist yet.
        if not later and not definition:
            _ = self.signature

    @cached_property
    def signature(self) -> FunctionSignature | SchemaSignature:
        if self.definition:
            _, description, schema, _ = self.definition
            return SchemaSignature(schema, description, self._function, self._options.bind)
        return FunctionSignature(self._function, self._options.bind, self._local_names)

    @cached_property
    def validator(self) -> Validator:
        """Compile the schema on first use, since most tools of a catalogue are never called."""
        signature, hidden = self.signature, self._options.bind
        if isinstance(signature, SchemaSignature):
            return Validator(as_meant(signature.schema), for_types=False, hidden=hidden)
        return Validator(signature.converter.schema, hidden=hidden)

    @cached_property
    def secret(self) -> tuple[str, ...]:
        """Name the arguments that are secret, by the option or by a type such as `SecretStr`."""
        schema = self.signature.schema
        places = Place([schema], schema, {}).properties if '"password"' in to_json(schema) else {}
        return tuple(
            sorted(
                self._options.secret | {n for n, place in places.items() if place.holds_secret()}
            )
        )

    def types_of_bound(self, name: str) -> frozenset[str]:
        """Return the JSON types that a bound argument would take if it were not hidden."""
        if self.definition:
            schema = self.definition.schema
        else:
            others = self._options.bind.keys() - {name}
            schema = FunctionSignature(self._function, others, self._local_names).schema
        place = Place([schema], schema, {}).properties.get(name)
        return place.types if place else frozenset()

    def check_is_number(self, name: str, later: bool) -> None:
        """Refuse a budget on an argument that cannot be a number."""
        if name not in self.names:
            raise ConfigurationError(f"budget names {name!r}, which is not an argument")
        if later or name in self._options.bind:  # its type is known only once there is a value
            return
        schema = self.signature.schema
        if not Place([schema], schema, {}).properties[name].types & {"integer", "number"}:
            raise ConfigurationError(f"budget names {name!r}, which is not a number")

    @cached_property
    def result_type(self) -> TypeAdapter[Any] | None:
        """Return the declared type of the function's result, if it says anything."""
        try:
            annotation = inspect.signature(self._function).return_annotation
            declared = resolved(annotation, self._function, self._local_names)
            # A body that only defers returns nothing itself.
            if declared in (Any, type(None), NoReturn, Never) or "Media" in repr(declared):
                return None
            adapter = TypeAdapter[Any](usable_by_pydantic(declared, self._local_names))
            adapter.json_schema()
        except (NameError, AttributeError, TypeError, ValueError, PydanticUserError):
            return None
        return adapter

    @cached_property
    def result_schema(self) -> JsonObject | None:
        """Return the JSON Schema that a result given to `complete` must fit."""
        if self.definition and self.definition.result_schema:
            return self.definition.result_schema
        return self.result_type.json_schema() if self.result_type else None

    def vocabulary_of(self, function: Callable[..., Any]) -> frozenset[str] | None:
        try:
            annotation = inspect.signature(function).return_annotation
            return vocabulary(resolved(annotation, function, self._local_names))
        except (NameError, AttributeError, TypeError, ValueError):
            return None  # a type that cannot be read promises nothing
