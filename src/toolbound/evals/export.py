"""The earlier name of `toolbound.export`."""

from toolbound.export import *  # noqa: F403
