"""Each provider's documented rules for tool definitions, written apart from the converter."""

import re

FORMATS = {"date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid"}
BASIC = {"type", "description", "title", "enum", "anyOf", "$ref", "$defs", "format", "items"}
BASIC |= {"properties", "required", "additionalProperties", "minItems"}
OPENAI = BASIC | {"const", "pattern", "maxItems", "minimum", "maximum", "multipleOf"}
OPENAI |= {"exclusiveMinimum", "exclusiveMaximum"}
ANTHROPIC = BASIC | {"const", "pattern", "default"}
GEMINI = BASIC | {"prefixItems", "maxItems", "minimum", "maximum", "oneOf", "propertyOrdering"}


def declared(provider, tools):
    """(name, schema, strict) of each definition."""
    if provider == "gemini":
        functions = [f for tool in tools for f in tool.get("functionDeclarations", ())]
        return [(f["name"], f["parametersJsonSchema"], False) for f in functions]
    flat = [tool.get("function", tool) for tool in tools if tool.get("type") in (None, "function")]
    return [(t["name"], t.get("parameters") or t["input_schema"], t.get("strict")) for t in flat]


def nodes(schema):
    yield schema
    for key in ("properties", "$defs", "patternProperties"):
        for sub in schema.get(key, {}).values():
            yield from nodes(sub)
    for key in ("anyOf", "oneOf", "allOf", "prefixItems"):
        for sub in schema.get(key, ()):
            yield from nodes(sub)
    for key in ("items", "additionalProperties", "not"):
        if isinstance(schema.get(key), dict):
            yield from nodes(schema[key])


def check_tools(provider, body):
    tools = declared(provider, body.get("tools", ()))
    assert len({name for name, _, _ in tools}) == len(tools), "colliding names"
    for name, schema, strict in tools:
        assert re.fullmatch(r"[A-Za-z_][A-Za-z0-9_-]{0,63}", name), name
        check_schema(provider, schema, strict)
    if provider == "anthropic":
        strict = [schema for _, schema, strict in tools if strict]
        if output := body.get("output_config", {}).get("format"):
            check_schema(provider, output["schema"], True)
            strict.append(output["schema"])
        objects = [node for schema in strict for node in nodes(schema) if "properties" in node]
        optional = sum(len(o["properties"].keys() - set(o.get("required", ()))) for o in objects)
        subs = [sub for node in objects for sub in node["properties"].values()]
        unions = sum("anyOf" in sub or isinstance(sub.get("type"), list) for sub in subs)
        if body.get("model") in ("claude-opus-5-6", "claude-sonnet-5-6"):
            assert len(strict) <= 256, "over the strict budget"
        else:
            assert len(strict) <= 20 and optional <= 24 and unions <= 16, "over the strict budget"


def check_schema(provider, schema, strict):
    assert schema["type"] == "object" and isinstance(schema["properties"], dict)
    assert not schema.keys() & {"anyOf", "oneOf", "allOf", "enum", "not", "$ref"}, "root"
    if provider == "anthropic":
        assert all(re.fullmatch(r"[a-zA-Z0-9_.-]{1,64}", key) for key in schema["properties"])
    for node in nodes(schema):
        if "$ref" in node:
            assert node["$ref"].removeprefix("#/$defs/") in schema["$defs"], "dangling reference"
            assert len(node) == 1 or not (strict or provider == "gemini"), "$ref has siblings"
        assert node.get("type") != "array" or "items" in node, "array without items"
        if provider == "gemini":
            assert node.keys() <= GEMINI, node.keys() - GEMINI
        elif strict:
            _check_strict(provider, node)


def _check_strict(provider, node):
    anthropic = provider == "anthropic"
    assert node.keys() <= (ANTHROPIC if anthropic else OPENAI), node
    assert node.keys() & {"type", "anyOf", "$ref"}, "untyped"
    assert node.get("format", "date") in FORMATS | ({"uri"} if anthropic else set())
    assert not re.search(r"\(\?<?[=!]", node.get("pattern", "")), "lookaround"
    assert not ("anyOf" in node and node.keys() & {"type", "properties"})
    assert not anthropic or node.get("minItems", 0) <= 1
    if "object" in node.get("type", ()):
        assert node["additionalProperties"] is False
        assert anthropic or set(node["required"]) == node["properties"].keys()
