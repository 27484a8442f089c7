"""Identifiers and digests."""

import hashlib
import os
import random
import re
import time

import msgspec

_encode = msgspec.json.Encoder(order="sorted").encode
# Ids are unique, not secret. The generator is our own, so that an application's seed cannot repeat
# one.
_chance = random.Random()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_chance.seed)


def new_id(kind: str) -> str:
    """A unique id. The time comes first, so that new rows land together in an index."""
    return f"{kind}_{time.time_ns() // 1_000_000:011x}{_chance.getrandbits(48):012x}"


def age_of(made: str) -> float:
    """Return how many seconds ago an id was made. One that is not ours is infinitely old."""
    found = re.fullmatch(r"[a-z]+_([0-9a-f]{11})[0-9a-f]{12}", made)
    return abs(time.time() - int(found[1], 16) / 1000) if found else float("inf")


def digest(*parts: object) -> str:
    """A stable hash of JSON values. Stores keep these, so the method must never change."""
    return hashlib.blake2b(_encode(parts), digest_size=16).hexdigest()
