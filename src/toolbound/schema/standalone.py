"""A schema that stands alone, as an MCP tool's does, in the dialect that toolbound enforces."""

import re
from typing import Any

import jsonschema_rs

from toolbound.core.messages import JsonObject
from toolbound.core.results import to_json
from toolbound.schema.dialects import Schemas
from toolbound.schema.loose import Unusable, text
from toolbound.schema.walk import lookup

# Spellings that a validator may accept, and that 2020-12 ignores or reads otherwise.
_DATED = re.compile(
    r'nullable":true|"required":[tf]|"exclusiveM(?:in|ax)imum":[tf]|"items":\[|"dependencies":'
    r'|"divisibleBy":|"extends":|"type":"any"|/draft-0[34]/'
)


def modern(schema: JsonObject) -> tuple[JsonObject, list[str]]:
    """Return the schema in JSON Schema 2020-12, and the keywords that could not be kept.

    Raises `Unusable` if a reference leads nowhere.
    """

    def target(reference: Any) -> Any:
        if not isinstance(found := lookup(reference, schema), dict | bool):
            raise Unusable(f"the reference {str(reference)[:200]!r} leads nowhere in the schema")
        return found

    is_old = "/draft-0" in text(schema.get("$schema"))
    schemas = Schemas(target, ignores_siblings=is_old, for_request=False)
    converted = schemas.convert(schema)
    definitions = schemas.definitions(converted)
    return converted | ({"$defs": definitions} if definitions else {}), schemas.lost


def as_meant(schema: JsonObject) -> JsonObject:
    """Return the schema converted if it has a dated spelling, such as `nullable`, or else as is."""
    try:
        if not _DATED.search(to_json(schema)):
            return schema
        converted, lost = modern(schema)
    except (Unusable, RecursionError, TypeError, ValueError):
        return schema  # compiling it will tell what is wrong
    return schema if lost else converted


def readable(schema: JsonObject) -> JsonObject:
    """Return the schema converted if a dated spelling keeps it from being enforced, or else as is.

    One that can be enforced is left alone, because approvals and lock files hold its digest.
    """
    converted = as_meant(schema)
    return schema if converted is schema or compiles(schema) else converted


def compiles(schema: JsonObject) -> bool:
    try:
        jsonschema_rs.validator_for(schema, offline=True)
    except (ValueError, jsonschema_rs.ReferencingError):
        return False
    return True
