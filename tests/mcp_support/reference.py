"""The official reference servers, which .ci/mcp-tools installs, and a gateway in front of them."""

import json
import sys
from pathlib import Path

import pytest
from mcp import StdioServerParameters

import toolbound

HOME = Path(__file__).parents[2] / ".services/mcp"
NODE, PROGRAMS = str(HOME / "node/bin/node"), HOME / "node_modules/.bin"

needs_reference = pytest.mark.skipif(
    not (HOME / "installed").exists(), reason="run .ci/mcp-tools first"
)


def on_node(name, *arguments, **env):
    program = str(PROGRAMS / f"mcp-server-{name}")
    return {"command": NODE, "args": [program, *map(str, arguments)], "env": env}


def on_python(name, *arguments):
    return {"command": str(HOME / f"python/bin/mcp-server-{name}"), "args": [*map(str, arguments)]}


def gateway(folder, servers, policy=None):
    """The command of a gateway whose files and store are in this folder. A policy is YAML."""
    (folder / "servers.json").write_text(json.dumps({"mcpServers": servers}))
    arguments = ["-m", "toolbound", "mcp", "--config", "servers.json", "--store", "store.db"]
    if policy:
        (folder / "policy.yaml").write_text(policy)
        arguments += ["--policy", "policy.yaml"]
    env = {"PYTHONPATH": str(Path(toolbound.__file__).parents[1])}
    return StdioServerParameters(command=sys.executable, args=arguments, cwd=folder, env=env)
