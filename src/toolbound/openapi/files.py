"""The files of one document: its own, and those in its folder that its references name."""

import functools
import logging
import os
import posixpath
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

from toolbound.core.errors import ConfigurationError
from toolbound.core.values import nodes
from toolbound.files import read_data
from toolbound.schema.keywords import VALUE_KEYWORDS
from toolbound.schema.loose import Unusable

MAX_FILES = 20_000

log = logging.getLogger("toolbound")


def leniently(read: Callable[..., Any]) -> Any:
    """Read a document that may have slips. A repeated path hides the first, so each is told."""
    read = functools.partial(read, keep_spelling=True, words_under=VALUE_KEYWORDS)
    try:
        return read(unique_keys=True)
    except ConfigurationError as slip:
        content = read(unique_keys=False)
        log.warning("Reading on, though a part may be lost: %s", slip)
        return content


class Folder:
    """Reads each file once, and makes its references relative to the document's own folder."""

    def __init__(self, document: str | os.PathLike[str]) -> None:
        path = Path(document).expanduser()
        self._folder = path.parent.resolve()
        self.root = leniently(functools.partial(read_data, document))
        self._by_path: dict[Path, Any] = {path.resolve(): self.root}
        self._by_address: dict[str, Any] = {}

    def content(self, address: str) -> Any:
        """Return what is in the file that a reference names before its `#`."""
        if address not in self._by_address:
            try:
                self._by_address[address] = self._read(address)
            except (ConfigurationError, OSError, ValueError, RuntimeError) as error:
                self._by_address[address] = Unusable(str(error))
        if isinstance(found := self._by_address[address], Unusable):
            raise Unusable(f"the reference {address[:200]!r} cannot be followed: {found}")
        return found

    def _read(self, address: str) -> Any:
        if _is_url(address):
            raise ValueError("no URL is opened; bundle the document into one file")
        name = unquote(address).replace("\\", "/")
        path = (self._folder / name).resolve()  # past any link
        if path not in self._by_path:
            if not path.is_relative_to(self._folder):
                raise ValueError("it leads out of the document's folder")
            if path.suffix.lower() not in (".json", ".yaml", ".yml") or not path.is_file():
                raise ValueError("there is no such JSON or YAML file")
            if len(self._by_path) >= MAX_FILES:
                raise ValueError(f"the document has more than {MAX_FILES:,} files")
            self._by_path[path] = leniently(functools.partial(read_data, path))
            _rebase(self._by_path[path], quote(posixpath.normpath(name)))
        return self._by_path[path]


def _is_url(address: str) -> bool:
    return bool(re.match(r"[A-Za-z][A-Za-z0-9+.-]*:|//", address))


def _rebase(content: Any, own: str) -> None:
    """Make each reference in a file relative to the document's folder."""
    # YAML's aliases share nodes, and each must be changed only once.
    holders = {id(node): node for _, node in nodes(content) if isinstance(node, dict)}
    for node in holders.values():
        if isinstance(reference := node.get("$ref"), str) and not _is_url(reference):
            beside = posixpath.join(posixpath.dirname(own), reference)
            node["$ref"] = own + reference if reference.startswith("#") else beside
