"""Cutting a document into passages, each within one section."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from markdown_it import MarkdownIt

PASSAGE_CHARACTERS = 1000

_FRONT_MATTER = re.compile(r"\n*---\n[\w-]+:(?:.*\n){1,200}?---$", re.MULTILINE)
# The best place for a cut comes first: a paragraph, a line, a sentence, a word or a clause.
_BREAKS = ("\n\n", "\n", ". ", *"。！？؟।", " ", *"，、")
_TABLE_HEAD = re.compile(r"^(.*\|.*)\n[ |:]*-[ |:-]*$", re.MULTILINE)
_HEADING_CHARACTERS = 200


class Passage(NamedTuple):
    source: str
    heading: str  # with the headings above it, as in "Returns > Refunds"
    first_line: int
    last_line: int
    text: str
    columns: str = ""  # the head of the table in which it starts
    page: int | None = None


def passages(source: str, text: str, is_markdown: bool) -> list[Passage]:
    lines = [line.rstrip() for line in re.split(r"\r\n?|\n", text)]
    starts = [(0, ""), *(_headings("\n".join(lines)) if is_markdown else ())]
    found = []
    for (start, heading), (end, _) in zip(starts, [*starts[1:], (len(lines), "")], strict=True):
        line, columns = start + 1, ""
        for piece in _pieces("\n".join(lines[start:end])):
            if shown := piece.strip("\n").rstrip():
                first = line + len(piece) - len(piece.lstrip("\n"))
                last = first + shown.count("\n")
                found.append(Passage(source, heading, first, last, shown, columns))
            line += piece.count("\n")
            columns = _open_table(piece, columns) if is_markdown else ""
    return found


def _open_table(piece: str, earlier: str) -> str:
    """Return the head of the table that goes on after this piece, if one does."""
    _, gap, block = piece.rpartition("\n\n")
    head = _TABLE_HEAD.search(block)
    return head[1][:PASSAGE_CHARACTERS] if head else "" if gap else earlier


def _headings(text: str) -> Iterator[tuple[int, str]]:
    """Yield where each section starts. A heading with no text goes with the next one."""
    if front := _FRONT_MATTER.match(text):  # its closing line would read as an underline
        text = "\n" * front[0].count("\n") + text[front.end() :]
    tokens = MarkdownIt("commonmark").disable("inline").parse(text)
    path: dict[str, str] = {}
    start = None
    for at, token in enumerate(tokens):
        if token.type == "heading_open" and token.level == 0 and token.map:
            path = {tag: title for tag, title in path.items() if tag < token.tag}
            path[token.tag] = tokens[at + 1].content[:_HEADING_CHARACTERS]
            start = token.map[0] if start is None else start
            following = tokens[at + 3] if at + 3 < len(tokens) else None
            if not (following and following.type == "heading_open" and following.tag > token.tag):
                yield start, " > ".join(path.values())
                start = None


def _pieces(text: str) -> Iterator[str]:
    """Cut a text into pieces that add up to it, each short enough for a passage."""
    start = 0
    while len(text) - start > PASSAGE_CHARACTERS:
        least, most = start + PASSAGE_CHARACTERS // 3, start + PASSAGE_CHARACTERS
        cuts = (at + len(mark) for mark in _BREAKS if (at := text.rfind(mark, least, most)) >= 0)
        end = next(cuts, most)
        yield text[start:end]
        start = end
    yield text[start:]
