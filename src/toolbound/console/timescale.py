"""Where a moment falls on a timeline. Idle time is shrunk, or one approval would hide all else."""

import bisect
import itertools
import math
from collections import Counter
from collections.abc import Sequence

from toolbound.display.timeline import Entry, Span

LONGEST_PAUSE = 0.3  # as a share of all the time spent working
THINNEST = 0.6  # per cent of the width


class TimeScale:
    def __init__(self, entries: Sequence[Entry]) -> None:
        spans = [span for entry in entries for span in (entry.work, entry.wait) if span]
        self._moments = sorted({moment for span in spans for moment in span})
        changes = Counter[float]()
        for entry in entries:
            if entry.work and not (entry.call and entry.call.view.child):  # a child may be waiting
                changes[entry.work[0]] += 1
                changes[entry.work[1]] -= 1
        at_work = itertools.accumulate(changes[moment] for moment in self._moments)
        gaps = [
            (end - start, bool(workers))
            for (start, end), workers in zip(
                itertools.pairwise(self._moments), at_work, strict=False
            )
        ]
        longest = LONGEST_PAUSE * math.fsum(gap for gap, is_busy in gaps if is_busy) or 1.0
        widths = [gap if is_busy else min(gap, longest) for gap, is_busy in gaps]
        self._places = list(itertools.accumulate(widths, initial=0.0))

    def place(self, span: Span) -> tuple[float, float]:
        """Return a span's left edge and its width, in per cent."""
        left, right = (
            100 * self._places[bisect.bisect_left(self._moments, moment)] / (self._places[-1] or 1)
            for moment in span
        )
        return round(min(left, 100 - THINNEST), 2), round(max(right - left, THINNEST), 2)
