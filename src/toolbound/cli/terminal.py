"""Printing. Whatever goes through here shows as text, whoever wrote it."""

import json
import logging
import os
import shutil
import sys
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, redirect_stdout
from typing import Any, TextIO

import msgspec
import typer
from rich.cells import cell_len, set_cell_size

from toolbound.core.visible import visible

STYLES: dict[str, dict[str, Any]] = {
    "good": {"fg": "green"},
    "bad": {"fg": "red"},
    "warn": {"fg": "yellow"},
    "accent": {"fg": "cyan"},
    "strong": {"bold": True},
    "faint": {"dim": True},
}
NARROWEST_LAST_COLUMN = 24

Piece = str | tuple[str, str]  # text, or text and the name of its style


def one_line(text: str, limit: int | None = None) -> str:
    line = visible(" ".join(text.split()))
    if limit is None or cell_len(line) <= limit:
        return line
    return set_cell_size(line, limit - 1) + "…"


def say(*pieces: Piece, end: str = "\n", err: bool = False) -> None:
    stream = sys.stderr if err else sys.stdout
    stream.write("".join(_painted(piece, stream) for piece in pieces) + end)
    stream.flush()


def _painted(piece: Piece, stream: TextIO) -> str:
    text, style = _parts(piece)
    if style and has_colour(stream):
        return typer.style(visible(text), **STYLES[style])
    return visible(text)


def _parts(piece: Piece) -> tuple[str, str]:
    return (piece, "") if isinstance(piece, str) else piece


def has_colour(stream: TextIO) -> bool:
    return stream.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


def is_interactive() -> bool:
    """Tell whether a person can be asked."""
    return bool(sys.stdin) and sys.stdin.isatty() and sys.stdout.isatty()


def room_for_json(as_json: bool) -> AbstractContextManager[TextIO]:
    """Send all else that is printed to stderr, if JSON is to be printed."""
    return redirect_stdout(sys.stderr if as_json else sys.stdout)


class TerminalLog(logging.Handler):
    """For an application that has set up no logging. A traceback may quote a model or a tool."""

    def emit(self, record: logging.LogRecord) -> None:
        say((self.format(record), "faint"), err=True)


def print_table(headings: Sequence[str], rows: Iterable[Sequence[Piece]]) -> None:
    """Print aligned columns, one line a row. At a terminal, the last column is cut to fit."""
    table = [[(heading.upper(), "faint") for heading in headings]]
    table += [[(one_line(text), style) for text, style in map(_parts, row)] for row in rows]
    widths = [max(cell_len(text) for text, _ in column) + 2 for column in zip(*table, strict=True)]
    room = max(shutil.get_terminal_size().columns - sum(widths[:-1]), NARROWEST_LAST_COLUMN)
    for *cells, (last, last_style) in table:
        padded = [
            (set_cell_size(text, width), style)
            for (text, style), width in zip(cells, widths, strict=False)
        ]
        say(*padded, (one_line(last, room if sys.stdout.isatty() else None), last_style))


def print_json(value: Any) -> None:
    """Print a value, dataclasses, structs and sets too, in ASCII, which is safe at a terminal."""
    print(json.dumps(plain(value), indent=2))


def plain(value: Any) -> Any:
    if fields := getattr(value, "__dataclass_fields__", None):
        return {name: plain(getattr(value, name)) for name in fields if not name.startswith("_")}
    if isinstance(value, Mapping):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return msgspec.to_builtins(value, order="deterministic")
