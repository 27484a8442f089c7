"""The arguments of an operation: one for each parameter and each top-level field of its body."""

import dataclasses
from collections.abc import Callable, Collection
from typing import Any

from toolbound.core.messages import JsonObject
from toolbound.openapi.operation import Body, Field, Operation
from toolbound.schema.combine import or_null
from toolbound.schema.dialects import Schemas
from toolbound.schema.keywords import MAX_DESCRIPTION
from toolbound.schema.loose import shortened, strings
from toolbound.schema.walk import without

MAX_DEPENDENCIES = 1000
FILE_HINT = "The file's text, or a data: URL such as data:image/png;name=a.png;base64,..."

# Set by the client, or able to change where a request goes, what it does or who sends it.
_NEVER_ARGUMENTS = {
    *("accept", "accept-encoding", "authorization", "connection", "content-length", "cookie"),
    *("content-type", "expect", "forwarded", "host", "proxy-authorization", "te", "upgrade"),
    *("transfer-encoding", "x-forwarded-host", "x-http-method", "x-http-method-override"),
    *("x-method-override", "x-original-url", "x-rewrite-url"),
}
_FLAT = {
    *("$ref", "allOf", "type", "properties", "required", "additionalProperties"),
    *("description", "default", "deprecated", "format", "unevaluatedProperties"),
}
_ALL_PARTS = ("allOf", "anyOf")


class Layout:
    """`is_supplied` tells the fields that the application fills in, which get no argument."""

    def __init__(
        self, operation: Operation, schemas: Schemas, is_supplied: Callable[[Field], bool]
    ) -> None:
        self.fields: dict[str, Field] = {}  # by argument
        self.supplied: list[Field] = []
        self.files: set[str] = set()  # fields of the body
        self.whole: str | None = None  # the argument that is the body, if that is not flattened
        self.inner: list[str] = []  # the fields of such a body
        self.is_object = False  # they are its own, and not only its items'
        self.is_open = False  # further arguments become fields of the body
        self._schemas, self._is_supplied = schemas, is_supplied
        self._schema: JsonObject = {"type": "object", "properties": {}}
        self._required: list[str] = []
        for field in operation.parameters:
            if field.place != "header" or field.name.lower() not in _NEVER_ARGUMENTS:
                self._add(field, schemas.convert(field.source))
        if operation.body:
            self._add_body(operation.body)
        if self._required:
            self._schema["required"] = self._required

    def schema(self, bound: Collection[str] = ()) -> JsonObject:
        """Return the schema, with bound and supplied fields taken out of a whole body too."""
        schema = self._schema
        taken = {*bound, *(field.name for field in self.supplied)}.intersection(self.inner)
        if self.whole and taken:
            root = {"$defs": self._schemas.definitions(schema)}
            body = _without_fields(schema["properties"][self.whole], taken, root)
            schema = schema | {"properties": schema["properties"] | {self.whole: body}}
        definitions = self._schemas.definitions(schema)
        return schema | {"$defs": definitions} if definitions else schema

    def arguments_for(self, name: str) -> list[str]:
        """Name the arguments that carry a field of this name, wherever in the request it stands."""
        found = [argument for argument, field in self.fields.items() if field.name == name]
        return [*found, self.whole] if self.whole and name in self.inner else found

    def _add(self, field: Field, schema: JsonObject) -> str | None:
        if self._is_supplied(field):
            self.supplied.append(field)
            return None
        name, told = field.name, field.description or schema.get("description", "")
        while name in self._schema["properties"]:
            name = f"{field.place}_{name}"
        if name != field.name:
            told = f"The {field.name} in the request's {field.place}. {told}"
        self.fields[name] = field
        self._declare(name, schema, told, field.is_required)
        return name

    def _declare(self, name: str, schema: JsonObject, told: str, is_required: bool) -> None:
        if told := shortened(told.strip(), MAX_DESCRIPTION):
            schema = schema | {"description": told}
        self._schema["properties"][name] = schema
        self._required += [name] * is_required

    def _add_body(self, body: Body) -> None:
        schema = self._schemas.convert(body.source)
        branches = [b for b in schema.get("anyOf", ()) if b != {"type": "null"}]
        if len(branches) == 1 and schema.keys() <= {"anyOf", "description", "default"}:
            schema = branches[0]
        if body.is_merge_patch:
            schema = self._as_patch(schema)
        parts = self._schemas.parts(schema)
        if body.encoding == "raw":
            return self._add_raw(body, schema, parts)
        is_flat = all(
            part.keys() <= _FLAT and "object" in strings(part.get("type", "object"))
            for part in parts
        )
        is_closed = any(part.get("additionalProperties") is False for part in parts)
        if is_flat and (is_closed or any(part.get("properties") for part in parts)):
            return self._add_fields(body, parts)
        return self._add_whole(body, schema, body.description or schema.get("description", ""))

    def _as_patch(self, schema: JsonObject) -> JsonObject:
        """Let each member of an object be null, which is how a merge patch removes it."""
        patch = dict(schema)
        if "$ref" in schema:
            patch["$ref"] = self._schemas.derived(schema["$ref"], "patch", self._as_patch)
        for key in schema.keys() & _ALL_PARTS:
            patch[key] = list(map(self._as_patch, schema[key]))
        for key in schema.keys() & {"properties", "patternProperties"}:
            patch[key] = {n: or_null(self._as_patch(inner)) for n, inner in schema[key].items()}
        if isinstance(others := schema.get("additionalProperties"), dict):
            patch["additionalProperties"] = or_null(self._as_patch(others))
        return patch

    def _add_raw(self, body: Body, schema: JsonObject, parts: list[JsonObject]) -> None:
        told = f"Sent as {body.media_type}. {body.description}"
        if names := dict.fromkeys(name for part in parts for name in part.get("properties", ())):
            schema, told = {"type": "string"}, f"{told.strip()} Its fields: {', '.join(names)}."
        elif parts[-1].get("type") != "string" or self._is_file(schema):
            schema, told = {"type": "string"}, f"{FILE_HINT} {told}"
            self.files.add("")
        self._add_whole(body, schema, told)

    def _add_whole(self, body: Body, schema: JsonObject, told: str) -> None:
        self.whole = "body"
        while self.whole in self._schema["properties"]:
            self.whole = f"request_{self.whole}"
        parts = self._schemas.parts(schema, _ALL_PARTS)
        self.is_object = any("properties" in part for part in parts)
        for each in [part["items"] for part in parts if "items" in part]:
            parts += self._schemas.parts(each, _ALL_PARTS)
        for part in parts:
            for name, inner in part.get("properties", {}).items():
                if body.encoding == "multipart" and self._is_file(inner):
                    self.files.add(name)
                if name not in self.inner:
                    self.inner.append(name)
                    self.supplied += filter(self._is_supplied, [Field(name, "body")])
        if self.files - {""}:
            told = f"{told} For {', '.join(sorted(self.files))}: {FILE_HINT}"
        self._declare(self.whole, schema, told or "The request's body.", body.is_required)

    def _add_fields(self, body: Body, parts: list[JsonObject]) -> None:
        declared: dict[str, list[JsonObject]] = {}
        for part in parts:
            for name, schema in part.get("properties", {}).items():
                if schema not in declared.setdefault(name, []):
                    declared[name].append(schema)
        required = dict.fromkeys(name for part in parts for name in part.get("required", ()))
        read_only = self._schemas.read_only(body.source)
        names = {}
        for name in declared | required:
            if name in read_only:
                continue
            schemas = declared.get(name, [{}])
            schema = schemas[0] if len(schemas) == 1 else {"allOf": schemas}
            told = next((s["description"] for s in schemas if "description" in s), "")
            if body.encoding == "multipart" and self._is_file(schema):
                self.files.add(name)
                told = f"{FILE_HINT} {told}"
            if name in required and not body.is_required:
                told = f"Required if the request has a body. {told}"
            field = dataclasses.replace(
                body.fields.get(name) or Field(name, "body"),
                is_required=body.is_required and name in required,
                description=told,
            )
            if argument := self._add(field, schema):
                names[name] = argument
        if not body.is_required:
            self._require_together(list(names.values()), [names[n] for n in required if n in names])
        others = [part["additionalProperties"] for part in parts if "additionalProperties" in part]
        if others and False not in others:
            self._schema["additionalProperties"] = others[0] or True
            self.is_open = True

    def _require_together(self, fields: list[str], required: list[str]) -> None:
        """Let an optional body be left out, but require that one that is sent is complete."""
        if len(fields) * len(required) > MAX_DEPENDENCIES:
            self._required += required
        elif needs := {f: rest for f in fields if (rest := [r for r in required if r != f])}:
            self._schema["dependentRequired"] = needs

    def _is_file(self, schema: JsonObject) -> bool:
        parts = self._schemas.parts(schema, _ALL_PARTS)
        return any(
            "binary" in (part.get("format"), part.get("items", {}).get("format")) for part in parts
        )


def _without_fields(schema: JsonObject, names: Collection[str], root: JsonObject) -> Any:
    def in_items(part: JsonObject) -> JsonObject:
        nested = {
            key: [in_items(inner) for inner in part[key]] for key in _ALL_PARTS if key in part
        }
        if "items" in part:
            nested["items"] = without(part["items"], names, root)
        return part | nested

    return in_items(without(schema, names, root))
