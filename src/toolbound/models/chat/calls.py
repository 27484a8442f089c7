"""A Chat call, put together from the fragments of a stream."""

import re
from typing import Any

_ESCAPE = re.compile(r"\\.", re.DOTALL)


class OpenCall:
    """A call whose arguments are arriving. Each character is scanned at most once."""

    def __init__(self, call_id: str) -> None:
        self.id = call_id
        self.name = ""
        self.parts: list[str] = []
        self.extra: dict[str, list[Any]] = {}
        self.whole = False
        self.heard = 0  # how many of the parts the listener has had
        self._scanned = self._depth = 0
        self._in_string = False

    def add(self, part: str) -> None:
        self.parts.append(part)
        if not part.rstrip().endswith("}"):
            return
        # This stretch ends on a brace, so no escape is cut in two.
        stretch = _ESCAPE.sub("", "".join(self.parts[self._scanned :])).split('"')
        outside = "".join(stretch[self._in_string :: 2])
        self._depth += outside.count("{") - outside.count("}")
        self._in_string ^= len(stretch) % 2 == 0
        self._scanned = len(self.parts)
        self.whole = self._depth == 0 and not self._in_string

    def is_repeated_by(self, call_id: str, name: str, part: str) -> bool:
        """Tell whether a fragment is this whole call again, with which some servers end."""
        return (self.id, self.name) == (call_id, name) and part == "".join(self.parts)

    def gives_way_to(self, call_id: str, name: str, part: str) -> bool:
        """Tell whether a fragment under this call's index begins another call."""
        if not (name and self.name):
            return False
        opens = part.lstrip().startswith("{")
        if call_id and self.id and call_id != self.id:
            return name != self.name or self.whole or opens or not self.parts
        return bool(self.parts) if name != self.name else self.whole and opens
