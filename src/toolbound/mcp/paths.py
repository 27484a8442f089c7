"""Which file a path in an argument means. Servers differ on that, so it has several readings."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import PurePath

LONGEST_PATH = 4096

# A server may trim these, take them for a URL, or turn them into separators.
_UNCLEAR = re.compile(
    r"""^[\s"']|[\s"']$|[\x00-\x1f]|^[a-zA-Z][\w+.-]+:|%2[eEfF]"""
    + (r"|\\" if os.sep == "/" else "")
)


def readings(path: str, base: str | None = None) -> set[PurePath | None]:
    """Return each file that a server may take `path` for. None stands for one that is unknown."""
    if not path or len(path) > LONGEST_PATH:
        return {None}
    found: set[PurePath | None] = set()
    if _UNCLEAR.search(path) or os.path.expandvars(path) != path:
        found.add(None)
    try:
        for spelling in {path, os.path.expanduser(path)}:
            whole = os.path.join(base or "", spelling)
            found.update(map(PurePath, _resolved(whole)) if os.path.isabs(whole) else [None])
    except (OSError, ValueError):
        found.add(None)
    return found


def as_written(path: str, base: str | None = None) -> str:
    """Return the whole path with no link followed. A denial of it holds wherever it leads."""
    with suppress(ValueError):
        path = os.path.expanduser(path[-LONGEST_PATH:])
    return PurePath(os.path.normpath(os.path.join(base or "", path))).as_posix()


def _resolved(path: str) -> Iterator[str]:
    # The system follows a link before the `..` after it, and Node's path.resolve does not.
    for spelling in {path, os.path.normpath(path)}:
        yield os.path.realpath(spelling)
        folder, name = os.path.split(spelling)
        if name not in ("", ".", ".."):  # moving or deleting acts on a link itself
            yield os.path.join(os.path.realpath(folder), name)
        try:
            os.stat(spelling)  # realpath passes over a loop, and a folder that it may not enter
        except FileNotFoundError:
            continue


def glob_pattern(glob: str) -> re.Pattern[str]:
    """Compile a glob in which `*` and `?` stay within one name, and `**` crosses folders."""
    signs = {"**/": "(?:.*/)?", "/**": "(?:/.*)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}
    parts = re.split(r"(\*\*/|/\*\*$|\*\*|\*|\?)", glob)
    return re.compile("".join(signs.get(part) or re.escape(part) for part in parts), re.DOTALL)
