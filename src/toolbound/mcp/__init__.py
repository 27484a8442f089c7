"""The Model Context Protocol, both ways: use the tools of servers, and serve your own."""

from importlib.util import find_spec

from toolbound.core.errors import MissingExtra

if not find_spec("mcp_types"):
    raise MissingExtra("MCP", "mcp")

from toolbound.mcp.client import Client, connect, load
from toolbound.mcp.policy import Policy
from toolbound.mcp.remote.faults import ServerUnavailable
from toolbound.mcp.server import Server

__all__ = ["Client", "Policy", "Server", "ServerUnavailable", "connect", "load"]
