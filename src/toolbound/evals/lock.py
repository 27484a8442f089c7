"""The earlier name of `toolbound.lock`."""

from toolbound.lock import *  # noqa: F403
