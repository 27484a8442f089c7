"""Keeping standard input and output for the protocol alone."""

import functools
import os
import sys


@functools.cache
def take_stdio() -> tuple[int, int]:
    """Return private copies of both. Whatever is printed afterwards goes to standard error."""
    ours = os.dup(0), os.dup(1)
    os.dup2(2, 1)
    with open(os.devnull) as nothing:
        os.dup2(nothing.fileno(), 0)
    sys.stdout.flush()
    sys.stdout = sys.stderr
    return ours
