"""Talking to clients: the SDK's server, its transports, and who may call."""
