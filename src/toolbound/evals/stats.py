"""The earlier name of `toolbound.stats`."""

from toolbound.stats import *  # noqa: F403
