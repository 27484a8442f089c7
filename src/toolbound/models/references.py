"""A converted schema without references, for models that do not follow them."""

from toolbound.core.messages import JsonObject
from toolbound.models.schema import DEFINITIONS, MAX_FOLDED, map_children


def written_out(schema: JsonObject) -> JsonObject:
    """Return the schema with each definition where it is used.

    One that is recursive, or that would grow too large, is returned as it is.
    """
    root = dict(schema)
    definitions, followed = root.pop("$defs", {}), 0

    def expand(node: JsonObject, path: str) -> JsonObject:
        nonlocal followed
        if "$ref" not in node:
            return map_children(node, expand, path)
        followed += 1
        if followed > MAX_FOLDED:
            raise RecursionError
        beside = {key: value for key, value in node.items() if key != "$ref"}
        return expand(definitions[node["$ref"].removeprefix(DEFINITIONS)] | beside, path)

    try:
        return expand(root, "") if definitions else schema
    except RecursionError:
        return schema
