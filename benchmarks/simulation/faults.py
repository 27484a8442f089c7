"""The faults that a history can arm, and the count of those that landed."""

from collections import Counter
from collections.abc import Callable

# These meet the next requests to the outside service.
AT_SERVICE = (
    "lost-request",  # nothing happens, and the caller cannot know that
    "lost-answer",  # it happens, and the caller cannot know that
    "refusal",
    "lost-refusal",
    "busy",  # a refusal that is worth a retry
    "late-effect",  # it happens after the tool's timeout
    "late-answer",  # it happens at once, and the answer comes after the timeout
    "crash-before-effect",
    "crash-after-effect",
    "cut-during-write",  # the caller loses its database while the service is slow
)

# These meet the n-th commit from now, of whichever process. Heartbeats are not counted.
AT_COMMIT = (
    "crash-before-commit",
    "crash-after-commit",
    "commit-fails",
    "ack-lost",  # it is committed, and the client is told that it failed
    "ack-lost-and-retried",  # it is committed, and the client runs the transaction again
    "cut-before-commit",  # the process loses its database for longer than a lease
    "cut-after-commit",  # the same, for longer than the client tries
)


class Faults:
    def __init__(self, note: Callable[[str], object]) -> None:
        self.landed: Counter[str] = Counter()
        self._note = note
        self._at_service: list[str] = []
        self._at_commit: dict[int, str] = {}
        self.commits = 0

    def arm(self, kind: str, number: int) -> None:
        """The number says for how many requests in a row, or at which commit from now."""
        if kind in AT_SERVICE:
            self._at_service += [kind] * number
        else:
            self._at_commit[self.commits + number] = kind

    def disarm(self) -> None:
        self._at_service.clear()
        self._at_commit.clear()

    def at_service(self) -> str | None:
        """The fault for this request. The service counts it, when and if it comes about."""
        return self._at_service.pop(0) if self._at_service else None

    def at_commit(self) -> str | None:
        self.commits += 1
        if fault := self._at_commit.pop(self.commits, None):
            self.land(fault)
        return fault

    def land(self, kind: str) -> None:
        self.landed[kind] += 1
        self._note(f"FAULT {kind}")
