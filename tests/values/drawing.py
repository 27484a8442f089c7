"""Seeded values from a schema, and the check that validation agrees with an independent judge."""

from hypothesis import strategies as st

from toolbound.tools.validation import Invalid

ODD = [None, True, 0, -1, 7, 2.5, 10**12, "", "a", "5", "é" * 300, [], ["a"], [1], {}, {"a": 1}]
JSON = st.recursive(
    st.sampled_from(ODD),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text("ak1", max_size=1), inner),
    max_leaves=3,
)
TEXTS = {
    "date": "2027-03-01",
    "date-time": "2027-03-01T12:00:00Z",
    "email": "ana@example.com",
    "ipv4": "192.0.2.1",
    "ipv6": "2001:db8::1",
    "uri": "https://example.com/a",
    "uuid": "00000000-0000-4000-8000-000000000000",
}


def draw(node, root, random, depth=0):
    """Return a value that usually fits, with now and then a part that may not."""
    if not isinstance(node, dict) or depth > 8 or (depth and random.random() < 0.03):
        return random.choice(ODD)
    if "$ref" in node:
        target = root
        for step in node["$ref"].split("/")[1:]:
            target = target[int(step) if isinstance(target, list) else step]
        return draw(target, root, random, depth + 1)
    if options := node.get("enum") or ([node["const"]] if "const" in node else None):
        return random.choice(options)
    branches = node.get("anyOf") or node.get("oneOf")
    parts = [*node.get("allOf", ()), *([random.choice(branches)] if branches else ())]
    values = [draw(part, root, random, depth + 1) for part in parts]
    if "properties" in node or not values:
        values.append(_of_type(node, root, random, depth))
    if all(isinstance(value, dict) for value in values):
        return {name: item for value in values for name, item in value.items()}
    return values[0]


def _of_type(node, root, random, depth):
    kind = node.get("type", "object" if "properties" in node else None)
    match random.choice(kind) if isinstance(kind, list) else kind:
        case "object":
            return {
                name: draw(inner, root, random, depth + 1)
                for name, inner in node.get("properties", {}).items()
                if random.random() < (0.98 if name in node.get("required", ()) else 0.4)
            }
        case "array":
            count = min(node.get("minItems", 0), 5) + random.randrange(2)
            return [draw(node.get("items"), root, random, depth + 1) for _ in range(count)]
        case "string":
            digits = "1" * min(node.get("minLength", 1), 100)
            others = [digits] * (20 if "pattern" in node else 2)
            return TEXTS.get(node.get("format")) or random.choice([*others, "a b", "é/?&"])
        case "integer" | "number":
            return random.choice([node.get("minimum", 1), node.get("maximum", 2), 1])
        case "boolean":
            return random.random() < 0.5
        case "null":
            return None
    return random.choice(ODD)


# Refusals of what a schema allows, each of which the manual states.
STATED = ("unknown argument", "is part of the path", "a header cannot hold", "would be read as")


def assert_agrees(tool, judge, value, checks_formats=True):
    """Return whether the value was taken."""
    is_allowed = judge.is_valid(value)
    try:
        arguments = tool.validate(value)
    except Invalid as faults:
        is_stated = any(words in str(faults) for words in STATED)
        is_format = not checks_formats and "format" in str(tool.schema)
        assert not is_allowed or is_stated or is_format, (tool.name, value, str(faults))
        return False
    assert judge.is_valid(arguments.given), (tool.name, value)
    assert arguments.given == value or (arguments.repairs and not is_allowed), (tool.name, value)
    return True
