"""An application on a provider's wire, whose runs a worker process advances."""

import os

from tests.cli.helpdesk import apply
from toolbound import Agent, Model, ToolError, tool


@tool.write(approvers={"finance"})
def add(x: int, y: int) -> str:
    """Add to an account."""
    return apply("add", x, y)


@add.check
def is_small(x: int, y: int) -> None:
    if x > 1000:
        raise ToolError("TOO_MUCH", "At most 1000.")


def build():
    model = Model("anthropic:claude-haiku-4-5", base_url=os.environ["PROVIDER_URL"], api_key="key")
    return Agent(model, [add])


if "PROVIDER_URL" in os.environ:  # in the worker's process
    agent = build()
