"""Reasoning and calls that a Chat server left in a message's text, in the model's own markup."""

import re
from collections.abc import Callable, Container
from typing import NamedTuple

from toolbound.models.wire import decode, members

_THOUGHT_TAGS = {
    **{f"<{tag}>": f"</{tag}>" for tag in ("think", "thinking", "thought")},
    **{f"<{maker}:think>": f"</{maker}:think>" for maker in ("mm", "seed")},
    "[THINK]": "[/THINK]",
    "◁think▷": "◁/think▷",
    "<|channel>thought": "<channel|>",
    "<|START_THINKING|>": "<|END_THINKING|>",
    "<|channel|>analysis<|message|>": "<|end|>",
    # These only head the answer, so they hold no reasoning and need no ending.
    **{f"{role}<|channel|>final<|message|>": "" for role in ("", "<|start|>assistant")},
}
# How a call begins in each family of models, and how it ends. With no ending, the text's end does.
_CALL_TAGS = {
    **{f"<{tag}>": f"</{tag}>" for tag in ("tool_call", "tool_calls", "tool_use", "TOOLCALL")},
    **{f"<{tag}>": f"</{tag}>" for tag in ("function_call", "function_calls")},
    **{f"<{maker}:tool_call>": f"</{maker}:tool_call>" for maker in ("minimax", "seed")},
    "<function=": "</function>",
    "<|tool_call>": "<tool_call|>",
    **dict.fromkeys(("[TOOL_CALLS]", "<|python_tag|>", "<|tool_call|>", "<|tool_call_start|>"), ""),
    **dict.fromkeys(("<|tool_calls_section_begin|>", "<｜tool▁calls▁begin｜>", "<｜DSML｜"), ""),
    "<|channel|>commentary to=": "",
}
_TAGS = (*_THOUGHT_TAGS, *_THOUGHT_TAGS.values(), *_CALL_TAGS)
_TAG = re.compile("|".join(map(re.escape, ("<think>", "</think>", *_CALL_TAGS))))
_BEGINNINGS = frozenset(tag[:length] for tag in _TAGS for length in range(1, len(tag)))
_LONGEST = max(map(len, _TAGS))
_MAY_BEGIN = re.compile("[<[◁]")
# A tag inside one of these is shown to the reader: a code block, a code span, a quoted line.
_QUOTATION_OR_TAG = re.compile(
    rf"(?s:```.*?(?:```|\Z)|~~~.*?(?:~~~|\Z))|`[^`\n]*`|(?m:^ *>.*)|(?P<tag>{_TAG.pattern})"
)
_CALL_FOLLOWS = re.compile(r"\s*(?:[{\[<]|[\w.:-]+\s*[{\[<(>]|\Z)")
_BETWEEN_OBJECTS = re.compile(r"\}[\s;]*\{")
_CALL_KEYS = {"name", "arguments", "parameters", "type", "id"}


class Split(NamedTuple):
    answer: str
    thoughts: list[str]
    calls: list[str]


class Content:
    """A message's text as it arrives. What may be markup is held back from the listener."""

    def __init__(self, say: Callable[[str], None], think: Callable[[str], None]) -> None:
        self.pieces: list[str] = []  # as the server wrote them
        self._say, self._think = say, think
        self._rest: list[str] = []  # all that follows the opening reasoning
        self._pending = ""
        self._closing = ""  # the tag that ends the opening reasoning, while that lasts
        self._is_opening = True
        self._has_thought = self._is_held = False

    @property
    def is_thinking(self) -> bool:
        return bool(self._closing)

    def add(self, piece: str) -> None:
        self.pieces.append(piece)
        if self._is_opening:
            piece = self._after_opening(piece)
        self._rest.append(piece)
        if self._is_held:
            return
        if self._pending or _MAY_BEGIN.search(piece):
            if self._is_opening:
                return
            piece = self._pending + piece
            tag = _TAG.search(piece)
            self._is_held = tag is not None
            cut = tag.start() if tag else _start_of_tag(piece)
            piece, self._pending = piece[:cut], "" if tag else piece[cut:]
        self._say(piece)

    def _after_opening(self, piece: str) -> str:
        """Pass on the reasoning that opens the text, and return whatever follows it."""
        text, self._pending = self._pending + piece, ""
        while True:
            if self._closing:
                thought, closed, text = text.partition(self._closing)
                if not closed:
                    cut = _start_of_tag(thought)
                    self._pending = thought[cut:]
                    self._think(thought[:cut])
                    return ""
                self._think(thought)
                self._closing, self._has_thought = "", True
            start = text.lstrip()
            if opening := next((tag for tag in _THOUGHT_TAGS if start.startswith(tag)), None):
                self._closing, text = _THOUGHT_TAGS[opening], start[len(opening) :]
            elif (not start and len(text) < 100) or start in _BEGINNINGS:
                self._pending = text
                return ""
            else:
                self._is_opening = False
                return start if self._has_thought else text

    def split(self, tools: Container[str]) -> Split:
        """Return the whole answer, the reasoning not yet passed on, and the calls in the text."""
        if self._closing:
            self._think(self._pending)
            return Split("", [], [])
        if self._is_opening:
            return Split(self._pending.lstrip() if self._has_thought else self._pending, [], [])
        text = "".join(self._rest)
        if _is_only_calls(text, tools):
            return Split("", [], [text])
        is_plain = not self._is_held or members(text)
        return Split(text, [], []) if is_plain else _split(text, with_calls=bool(tools))


def _start_of_tag(text: str) -> int:
    """Return where a tag may be beginning at the end of the text, or else the text's length."""
    starts = (found.start() for found in _MAY_BEGIN.finditer(text, max(0, len(text) - _LONGEST)))
    return next((start for start in starts if text[start:] in _BEGINNINGS), len(text))


def _split(text: str, *, with_calls: bool) -> Split:
    answer: list[str] = []
    thoughts: list[str] = []
    calls: list[str] = []
    kept, position, has_opened = 0, 0, False
    while found := _QUOTATION_OR_TAG.search(text, position):
        tag, start, position = found["tag"], found.start(), found.end()
        before = text[max(0, start - 1) : start]
        if not tag or (before and before in "\"'“«"):
            continue
        if tag in _CALL_TAGS:
            if with_calls and (not tag.endswith(">") or _CALL_FOLLOWS.match(text, position)):
                position = _end_of(_CALL_TAGS[tag], text, position)
                answer.append(text[kept:start])
                calls.append(text[start:position])
                kept = position
        elif tag == "<think>":
            has_opened = True
            if before == "\n":
                end = _end_of("</think>", text, position)
                answer.append(text[kept:start])
                thoughts.append(text[position:end].removesuffix("</think>"))
                kept = position = end
        elif tag == "</think>" and not (kept or has_opened) and before != " ":
            # Some templates write the opening tag into the prompt, so only the closing one shows.
            thoughts.append(text[:start])
            kept = position = len(text) - len(text[position:].lstrip())
    return Split("".join(answer) + text[kept:], thoughts, calls)


def _end_of(closing: str, text: str, start: int) -> int:
    found = text.find(closing, start) if closing else -1
    return len(text) if found < 0 else found + len(closing)


def _is_only_calls(text: str, tools: Container[str]) -> bool:
    """Tell whether a text is calls in bare JSON: one, a list, or several in a row."""
    text = text.strip()
    if not (text.startswith(("{", "[")) and ('"arguments"' in text or '"parameters"' in text)):
        return False
    listed = text if text[0] == "[" else f"[{_BETWEEN_OBJECTS.sub('},{', text)}]"
    try:
        return all(_is_call(each, tools) for each in decode(listed.encode()))
    except (ValueError, RecursionError):
        return False


def _is_call(fields: object, tools: Container[str]) -> bool:
    if isinstance(fields, dict) and fields.keys() <= {"function", "type", "id"}:
        fields = fields.get("function")
    if not isinstance(fields, dict) or fields.keys() - _CALL_KEYS:
        return False
    return bool(fields.keys() & {"arguments", "parameters"}) and str(fields.get("name")) in tools
