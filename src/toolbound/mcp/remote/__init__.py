"""Talking to servers: connections, their lists, and calls to their tools."""
