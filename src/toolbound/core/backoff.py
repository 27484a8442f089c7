"""How long to wait before trying again."""

import random


def backoff(failures: int, first: float, longest: float) -> float:
    """Return the seconds to wait after so many failures in a row.

    The wait doubles from `first` up to `longest`. Up to a quarter is taken off at random, so that
    those who failed together do not come back together.
    """
    return min(first * 2.0 ** min(failures - 1, 30), longest) * random.uniform(0.75, 1)
