"""For published MCP tools and APIs, validation agrees with an independent judge of the schema."""

import json
import random

import jsonschema
import pytest

from tests.mcp_support.mock import Mock
from tests.openapi.support import NOWHERE
from tests.shared import shared_data
from tests.values.drawing import TEXTS, assert_agrees, draw
from toolbound import mcp, openapi

DRAWS = 8

# The judge's own checks of formats depend on which packages are installed.
FORMATS = jsonschema.FormatChecker(())
for _name, _text in TEXTS.items():
    FORMATS.checks(_name)(lambda value, fit=_text: not isinstance(value, str) or value == fit)


def share_taken(tools):
    chance, taken = random.Random(19), 0
    for each in tools:
        kind = jsonschema.validators.validator_for(each.schema, jsonschema.Draft202012Validator)
        judge = kind(each.schema, format_checker=FORMATS)
        for _ in range(DRAWS):
            taken += assert_agrees(each, judge, draw(each.schema, each.schema, chance))
    return taken / DRAWS / len(tools)


def test_mcp_tools():
    lines = shared_data("mcp_tools.jsonl").read_text().splitlines()
    listed = [json.loads(line)["tool"] | {"name": f"t{n}"} for n, line in enumerate(lines)]
    with Mock(listed).over_http() as url, mcp.connect(url) as client:
        tools = list(client)
    assert len(tools) == len(listed)
    assert 0.5 < share_taken(tools) < 1


@pytest.mark.parametrize(
    "name", ["petstore.yaml", "netlify.yaml", "qdrant.json", "discord.json", "stripe.yaml"]
)
def test_operations(name):
    assert 0.5 < share_taken(openapi.load(shared_data(f"openapi/{name}"), base_url=NOWHERE)) < 1
