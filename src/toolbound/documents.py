"""A search tool over a folder of documents."""

import logging
import os
import stat
import threading
import unicodedata
from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import Field

from toolbound.core.errors import ConfigurationError, ToolError
from toolbound.core.visible import visible
from toolbound.search.mode import Mode, chosen_mode
from toolbound.search.passages import Passage
from toolbound.search.readers import KINDS, Reading, Unreadable, read
from toolbound.tools.declare import configure_local, tool
from toolbound.tools.tool import AnyTool

if TYPE_CHECKING:
    from toolbound.search.index import Index

__all__ = ["load"]

MAX_FILE_BYTES = 50_000_000
MOST_PASSAGES = 15
MOST_FAULTS = 10  # named in a result; the log has them all
SEARCH_SECONDS = 300.0  # the first search reads every file

_ENDINGS = tuple(f".{kind}" for kind in KINDS)

_Globs = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]
_Version = tuple[int, int, int]

log = logging.getLogger("toolbound")


def load(
    folder: str | os.PathLike[str],
    *,
    name: str = "search_documents",
    description: str = "Search the documents. Gives the best passages, with their sources.",
    include: _Globs | None = None,
    exclude: _Globs = (),
    search: Mode | None = None,
    rules: Mapping[str, Mapping[str, Any]] | None = None,
) -> list[AnyTool]:
    """Return a tool that searches the files in a folder and below, as they are at each search.

    `include` and `exclude` are globs over paths inside the folder, in which `*` also matches `/`.
    """
    root = Path(folder).expanduser().resolve()
    if not root.is_dir():
        raise ConfigurationError(f"{os.fspath(folder)} is not a folder")
    wanted = None if include is None else _globs(include, root)
    library = _Library(root, wanted, _globs(exclude, root), chosen_mode(search))
    if not library.scan()[0]:
        log.warning("%s holds no file that matches %s", root, ", ".join(wanted or _ENDINGS))
    for glob in sorted(library.idle_excludes):
        log.warning("exclude has %r, which matches nothing inside %s", glob, root)

    def search_documents(
        query: Annotated[str, Field(description="A question, or the words to look for.")],
        limit: Annotated[int, Field(ge=1, le=MOST_PASSAGES, description="How many passages.")] = 5,
    ) -> dict[str, Any]:
        found, faults = library.search(query, limit)
        result: dict[str, Any] = {"passages": [_shown(passage) for passage in found]}
        if not found:
            result["note"] = "Try other words."
        if faults:
            result["unread"] = {_printable(s): faults[s] for s in islice(faults, MOST_FAULTS)}
        if len(faults) > MOST_FAULTS:
            result["more_unread"] = len(faults) - MOST_FAULTS
        return result

    made = tool.read(search_documents, name=name, description=description, timeout=SEARCH_SECONDS)
    return configure_local([made], rules)


def _globs(given: _Globs, root: Path) -> list[str]:
    """Make globs relative to the folder, from "/drafts", "./drafts" or a whole path into it."""
    globs = []
    for glob in map(Path, [given] if isinstance(given, str | os.PathLike) else given):
        whole = glob.parent.resolve() / glob.name if glob.is_absolute() else glob
        inside = whole.relative_to(root) if whole.is_relative_to(root) else glob
        globs.append(_comparable(inside.as_posix()).replace("**/", "*").lstrip("/"))
    return globs


def _shown(passage: Passage) -> dict[str, Any]:
    fields = {
        "source": passage.source,
        "page": passage.page,
        "lines": passage.first_line and f"{passage.first_line}-{passage.last_line}",
        "heading": passage.heading,
        "columns": passage.columns,
        "text": passage.text,
    }
    return {name: value for name, value in fields.items() if value}


class _Library:
    def __init__(
        self, root: Path, include: list[str] | None, exclude: list[str], mode: Mode
    ) -> None:
        self._root, self._include, self._exclude, self._mode = root, include, exclude, mode
        self.idle_excludes = set(exclude)  # those that have matched nothing so far
        self._lock = threading.Lock()
        self._read: dict[str, tuple[_Version, Reading]] = {}
        self._logged: dict[str, str] = {}
        self._passages: list[Passage] = []
        self._index: Index | None = None

    def search(self, query: str, k: int) -> tuple[list[Passage], dict[str, str]]:
        """Return the best passages, and the fault of each file that was not read in full."""
        if not self._root.is_dir():
            raise ToolError("UNAVAILABLE", "The folder of documents is not there.")
        with self._lock:
            files, skipped = self.scan()
            index, passages = self._current_index(files), self._passages
            faults = {s: reading.fault for s, (_, reading) in self._read.items() if reading.fault}
            self._log(faults)
        return [passages[place] for place in index.rank(query, k, hurry=True)], faults | skipped

    def scan(self) -> tuple[dict[str, _Version], dict[str, str]]:
        """Return the files to read, and why each of the others is not."""
        files: dict[str, _Version] = {}
        skipped: dict[str, str] = {}

        def skip(error: OSError) -> None:
            source = Path(error.filename).relative_to(self._root).as_posix()
            skipped[source] = f"not searched: {error.strerror}"

        for folder, inner, names in os.walk(self._root, onerror=skip):
            prefix = "".join(f"{part}/" for part in Path(folder).relative_to(self._root).parts)
            inner[:] = sorted(name for name in inner if not self._is_left_out(prefix, name))
            links = [name for name in inner if os.path.islink(os.path.join(folder, name))]
            for name in sorted(names + links):
                source = prefix + name
                is_included = self._include is None or _matching(source, self._include)
                if self._is_left_out(prefix, name) or not is_included:
                    continue
                try:
                    found = os.lstat(os.path.join(folder, name))
                except OSError as error:
                    skip(error)
                    continue
                if not stat.S_ISREG(found.st_mode):  # a link could lead anywhere
                    skipped[source] = "not searched: it is a link, or not a plain file"
                elif self._include is None and not name.lower().endswith(_ENDINGS):
                    skipped[source] = "not searched: there is no reader for this kind of file"
                else:
                    files[source] = found.st_size, found.st_mtime_ns, found.st_ctime_ns
        self._log(skipped)
        return files, skipped

    def _is_left_out(self, prefix: str, name: str) -> bool:
        globs = _matching(prefix + name, self._exclude) + _matching(name, self._exclude)
        self.idle_excludes.difference_update(globs)
        return name.startswith((".", "~$")) or bool(globs)  # Word's lock files begin with ~$

    def _current_index(self, files: dict[str, _Version]) -> "Index":
        from toolbound.search.index import Index

        current = {}
        for source, version in files.items():
            known = self._read.get(source)
            if known is None or known[0] != version:
                known = version, self._cut(source, version[0])
            current[source] = known
        if self._index is None or current != self._read:
            passages = [passage for _, reading in current.values() for passage in reading.passages]
            texts = [
                f"{os.path.splitext(p.source)[0]} {p.heading}\n{p.columns}\n{p.text}"
                for p in passages
            ]
            self._index = Index(texts, texts, self._mode)
            self._read, self._passages = current, passages
        return self._index

    def _cut(self, source: str, size: int) -> Reading:
        try:
            if size > MAX_FILE_BYTES:
                raise Unreadable(f"it is larger than {MAX_FILE_BYTES:,} bytes")
            return read(_printable(source), (self._root / source).read_bytes())
        except (OSError, Unreadable) as error:
            return Reading([], f"not searched: {getattr(error, 'strerror', None) or error}")

    def _log(self, faults: dict[str, str]) -> None:
        """Log each fault once, and not at every search."""
        for source, fault in faults.items():
            if self._logged.get(source) != fault:
                self._logged[source] = fault
                log.warning("%s: %s", visible(_printable(str(self._root / source))), fault)


def _printable(path: str) -> str:
    return os.fsencode(path).decode(errors="replace")


def _matching(path: str, globs: list[str]) -> list[str]:
    """Return the globs that match a path. A name such as "[private]" also stands for itself."""
    path = _comparable(path)
    return [glob for glob in globs if glob == path or fnmatchcase(path, glob)]


def _comparable(path: str) -> str:
    """Ignore letter case, and whether é is one character or, as macOS saves it, two."""
    return unicodedata.normalize("NFC", path.casefold())
