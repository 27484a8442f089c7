"""The earlier name of `toolbound.lint`."""

from toolbound.lint import *  # noqa: F403
