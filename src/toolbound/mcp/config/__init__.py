"""The files in which other MCP clients keep their servers: reading them, and `init`."""
