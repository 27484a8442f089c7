"""Turning off the planner's mechanisms, one at a time."""

import math
from contextlib import ExitStack, contextmanager
from unittest.mock import patch

from toolbound.models.local import identifiers, planning, writer
from toolbound.models.local.engine import Engine, OutOfTokens

EVEN = math.log(1 / 2)
Planner, Writer = planning.Planner, writer.Writer


def _unchecked_draft(self, text, tool, tools):
    text += self._head(tool.name)
    arguments, was_forced = self._value(text, tool.parameters, self.limit)
    if was_forced:  # otherwise these are the model's own already
        arguments, _ = self._value(text, {"type": "object"}, self.limit)
    return writer.Draft(tool, arguments)


_OFF = {
    "grammar": [(Writer, "_draft", _unchecked_draft)],
    "low odds": [(planning, "FIRST_CALL", EVEN)],
    "overlooked details": [
        (writer, "OVERLOOKED_CALL", 0),
        (writer, "OVERLOOKED_ARGUMENT", math.inf),
    ],
    "way out": [(Writer, "odds_of_fit", lambda *_: 0)],
    "asking again": [(Writer, "after", lambda self, _: self)],
    "following results": [(planning, "LATER_READ", planning.LATER_CALL)],
    "seen identifiers": [(identifiers.Seen, "made_up", lambda *_: [])],
    "no repeats": [(Planner, "_is_repeat", lambda *_: False)],
}
NAMES = list(_OFF)


@contextmanager
def without(name):
    """Turn off one mechanism, or with "" none."""
    with ExitStack() as stack:
        for change in _OFF.get(name, ()):
            stack.enter_context(patch.object(*change))
        yield


@contextmanager
def remembering():
    """Compute each prompt once. Decoding is greedy, so only a run that differs costs time."""
    kept, write, odds = {}, Engine.write, Engine.odds

    def kept_odds(self, job, prompt, options):
        key = (prompt, *options)
        kept[key] = kept.get(key) or odds(self, job, prompt, options)
        return kept[key]

    def kept_write(self, job, prompt, limit, grammar=None):
        # A reader that stopped early leaves no end, and the next one stops at the same place.
        pieces, ending = kept.setdefault((prompt, limit, grammar), ([], []))
        if pieces:
            yield from pieces
            if ending:
                raise OutOfTokens
            return
        try:
            for piece in write(self, job, prompt, limit, grammar):
                pieces.append(piece)
                yield piece
        except OutOfTokens:
            ending.append(True)
            raise

    with patch.object(Engine, "odds", kept_odds), patch.object(Engine, "write", kept_write):
        yield
