"""Reading the JSON and YAML files that people write, into plain JSON values."""

import json
import math
import os
import re
import unicodedata
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from toolbound.core.errors import ConfigurationError
from toolbound.schema.loose import Numeral, Word

MAX_BYTES = 100_000_000
MAX_DEPTH = 200
MAX_ALIASED_VALUES = 5_000_000  # what YAML aliases may stand for, written out
MAX_COMMENTED_CHARACTERS = 1_000_000  # json5 takes seconds for a megabyte

_WORDS = {"": None, "~": None, "null": None, "true": True, "false": False}
_NUMBER = re.compile(r"[-+]?(?:[0-9]+\.[0-9]*|\.[0-9]+|0|[1-9][0-9]{0,99})(?:[eE][-+]?[0-9]+)?")
_LINE_END = r"\r\n?|\n"
_ODD_SPACE = r"[\xa0\u2002-\u200b\u202f\u3000\ufeff]"
_FENCE = "a Markdown fence; remove the lines that begin with ```, and any text around them"
_CURLY = 'curly quotes, which do not quote; use straight ones (")'
# What a word processor, a chat or an input method leaves in a line that then cannot be parsed.
_SLIPS = {
    r"^\s*```": _FENCE,
    r"^(?:<{7}|>{7}) |^={7}$": "the marker of a merge conflict",
    r"(?:^|[:,\[{-])\s*[“”„‘’]": _CURLY,
    r"^\s*[–—•]\s": "a dash or a bullet in place of a hyphen (-)",
    r"^[^:]*：": "a fullwidth colon in place of a plain one (:)",
}
_JSON_SLIPS = _SLIPS | {r"，\s*$|[\"\d]，": "a fullwidth comma in place of a plain one (,)"}
_YAML_SLIPS = {
    r"^[ -]*\t": "a tab in the indentation; indent with spaces",
    rf"(?:^\s*-?|:){_ODD_SPACE}": "{character} in place of a plain space",
    **_SLIPS,
}


def read_data(
    path: str | os.PathLike[str],
    *,
    max_bytes: int = MAX_BYTES,
    unique_keys: bool = True,
    keep_spelling: bool = False,
    words_under: Collection[str] = (),
) -> Any:
    """Return a file's value, or raise `ConfigurationError` with the file, the line and the cause.

    Turn `unique_keys` off for a document that somebody else publishes: a repeated key and other
    likely slips then pass. With `keep_spelling`, a number such as 1.10 comes as a `Numeral`.
    Under the keys in `words_under`, YAML's TRUE and NULL come as a `Word`.
    """
    name = os.fspath(path)
    try:
        with open(os.path.expanduser(name), "rb") as file:
            data = file.read(max_bytes + 1)
    except OSError as error:
        raise ConfigurationError(f"cannot read {name}: {error.strerror}") from None
    if len(data) > max_bytes:
        raise ConfigurationError(f"{name} is larger than {max_bytes:,} bytes")
    return parse_data(
        data, name, unique_keys=unique_keys, keep_spelling=keep_spelling, words_under=words_under
    )


def parse_data(
    data: bytes,
    name: str,
    *,
    unique_keys: bool = True,
    keep_spelling: bool = False,
    words_under: Collection[str] = (),
) -> Any:
    """Parse JSON, JSON Lines (into a list) or YAML, by the name's ending or else by the text."""
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ConfigurationError(
            f"{name}, line {line}: not UTF-8; save the file as UTF-8"
        ) from None
    # Files that were joined have a mark at each seam, and DOS tools end a file with Ctrl-Z.
    text = text.replace("\n\ufeff", "\n").lstrip("\ufeff").rstrip("\x1a\0")
    source = _Source(name, text, unique_keys, keep_spelling, words_under)
    if fence := re.match(r"\s*```", text):
        raise source.fault(fence[0].count("\n"), f"it has {_FENCE}")
    suffix = os.path.splitext(name)[1].lower()
    # An array that spans lines is plain JSON under the wrong name.
    if suffix in (".jsonl", ".ndjson") and not re.match(r"\s*\[(?!.*\]\s*$)", text, re.MULTILINE):
        lines = enumerate(re.split(_LINE_END, text))
        records = ((n, line) for n, line in lines if not re.match(r"\s*(?:#|//|$)", line))
        return [_json(source, line, before) for before, line in records]
    is_json = suffix in (".json", ".jsonc", ".json5", ".jsonl", ".ndjson") or (
        suffix not in (".yaml", ".yml") and re.match(r"\s*(?:[{\[]|/[/*])", text)
    )
    return _json(source, text) if is_json else _yaml(source)


@dataclass(frozen=True, slots=True)
class _Source:
    """A file's text and how to read it. Its lines are counted from 0."""

    name: str
    text: str
    is_strict: bool
    keeps_spelling: bool
    words_under: Collection[str]

    def number(self, spelling: str) -> Any:
        value = int(spelling) if spelling.lstrip("+-").isdigit() else float(spelling)
        if isinstance(value, float) and not math.isfinite(value):
            return spelling  # a hash such as 12e45678
        return Numeral(spelling) if self.keeps_spelling and str(value) != spelling else value

    def fault(self, line: int, problem: str) -> ConfigurationError:
        return ConfigurationError(f"{self.name}, line {line + 1}: {problem}")

    def syntax_fault(self, kind: str, line: int, problem: str) -> ConfigurationError:
        """Name the likely cause. A YAML parser may stumble only on the line after it."""
        slips, reach = (_YAML_SLIPS, 1) if kind == "YAML" else (_JSON_SLIPS, 0)
        lines = re.split(_LINE_END, self.text, maxsplit=line + 1)[: line + 1]
        for place in reversed(range(max(0, line - reach), len(lines))):
            for pattern, cause in slips.items():
                if found := re.search(pattern, lines[place][:1000]):
                    cause = cause.format(character=_named(found[0][-1]))
                    return self.fault(place, f"not valid {kind}: it has {cause}")
        return self.fault(line, f"not valid {kind}: {problem}")


def _named(character: str) -> str:
    return f"U+{ord(character):04X} ({unicodedata.name(character, 'control character').lower()})"


def _json(source: _Source, text: str, lines_before: int = 0) -> Any:
    hooks: dict[str, Any] = {"object_pairs_hook": _unique if source.is_strict else None}
    if source.keeps_spelling:
        hooks["parse_float"] = source.number
    try:
        try:
            return json.loads(text, **hooks)
        except json.JSONDecodeError as error:
            if len(source.text) <= MAX_COMMENTED_CHARACTERS:
                return _commented_json(source, text, lines_before, hooks)
            problem = f"{error.msg} (comments and trailing commas pass only in files up to 1 MB)"
            raise source.syntax_fault("JSON", lines_before + error.lineno - 1, problem) from None
    except RecursionError:
        raise ConfigurationError(f"{source.name} is nested too deeply") from None
    except ConfigurationError:
        raise
    except ValueError as error:
        raise ConfigurationError(f"{source.name}: {error}") from None


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found:
            raise ValueError(f"the key {key!r} stands twice in one object")
        found[key] = value
    return found


def _commented_json(source: _Source, text: str, lines_before: int, hooks: dict[str, Any]) -> Any:
    """Read JSON as editors allow it in their settings, with comments and trailing commas."""
    import json5

    def line_of(place: int) -> int:
        return lines_before + len(re.findall(_LINE_END, text[:place]))

    if not text.strip():
        raise ConfigurationError(f"{source.name} is empty")
    # JSON5 drops a backslash that it does not know, and would read C:\Users as C:Users.
    tokens = r"""//[^\r\n]*|/\*.*?(?:\*/|\Z)|(["'])(?:\\.|(?!\1)[^\\\r\n])*+\1?"""
    for token in re.finditer(tokens, text, re.DOTALL):
        if token[1] and "\\" in re.sub(r"""\\(?:["'\\/bfnrt]|u[\da-fA-F]{4})""", "", token[0]):
            problem = r"not valid JSON: a backslash must be doubled, as in C:\\Users"
            raise source.fault(line_of(token.start()), problem)
    value, error, place = json5.parse(text, **hooks)
    if error is None:
        return value
    if not (syntax := re.match(r"<string>:\d+ (.*)", error, re.DOTALL)):
        raise ValueError(error)  # from a hook
    raise source.syntax_fault("JSON", line_of(place), syntax[1])


def _yaml(source: _Source) -> Any:
    import yaml

    events = yaml.parse(source.text, getattr(yaml, "CSafeLoader", yaml.SafeLoader))
    try:
        return _Builder(events, source).document()
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line if error.problem_mark else 0
        problem = str(error.problem)
        if error.context_mark and error.context_mark.line != line:
            problem += f", {error.context} from line {error.context_mark.line + 1}"
        elif "mapping values" in problem:
            problem += '; check the indentation, and quote text that has ": " in it'
        raise source.syntax_fault("YAML", line, problem) from None
    except yaml.reader.ReaderError as error:
        character = chr(error.character)
        line = source.text.count("\n", 0, source.text.find(character))
        raise source.fault(line, f"not valid YAML: it has {_named(character)}") from None
    except UnicodeError:
        raise ConfigurationError(f"{source.name}: it has half of a surrogate pair") from None


class _Builder:
    """Builds values from libyaml's events.

    PyYAML's own builder has no limits, drops the first of two equal keys, and follows YAML 1.1,
    where `no` is false. ruamel.yaml is slower, and its C parser refuses `{url: http://a.example}`.
    """

    def __init__(self, events: Iterator[Any], source: _Source) -> None:
        self._events, self._source = events, source
        # As libyaml counts them.
        lines = f"{_LINE_END}|[\x85\u2028\u2029]"
        self._lines = re.split(lines, source.text) if source.is_strict else []
        self._anchors: dict[str, tuple[Any, int]] = {}
        self._written = self._aliased = 0

    def document(self) -> Any:
        found = None
        for event in self._events:
            if type(event).__name__ == "DocumentStartEvent":
                value = self._value(next(self._events), 0)
                if found is not None and value is not None:
                    raise self._fault(event, "a second document, where one is expected")
                found = value if found is None else found
        return found

    def _value(self, event: Any, depth: int, key: str = "") -> Any:
        kind, before = type(event).__name__, self._written + self._aliased
        self._written += 1
        value: Any
        if kind == "AliasEvent":
            return self._alias(event)
        if event.tag and self._source.is_strict and not event.tag.startswith("tag:yaml.org"):
            raise self._fault(event, f"the tag {event.tag} has no meaning; quote it if it is text")
        if kind == "ScalarEvent":
            is_text = event.style or str(event.tag).endswith(":str")
            value = event.value if is_text else self._plain(event, key)
        elif depth >= MAX_DEPTH:
            raise self._fault(event, f"nested deeper than {MAX_DEPTH} levels")
        elif kind == "SequenceStartEvent":
            value = [self._value(item, depth + 1, key) for item in self._until("SequenceEndEvent")]
        else:
            value = self._mapping(depth + 1, event.flow_style)
        if event.anchor:
            self._anchors[event.anchor] = (value, self._written + self._aliased - before)
        return value

    def _plain(self, event: Any, key: str) -> Any:
        text: str = event.value
        if len(text) <= 5 and (word := text.lower()) in _WORDS:
            return Word(text) if text != word and key in self._source.words_under else _WORDS[word]
        if _NUMBER.fullmatch(text):
            return self._source.number(text)
        odd = None if text.isascii() else re.match(rf"(?:-|[\w$-]+:)?{_ODD_SPACE}", text)
        if odd and (self._source.is_strict or event.start_mark.column == 0 or len(odd[0]) > 1):
            raise self._fault(event, f"it has {_named(odd[0][-1])} in place of a plain space")
        if self._source.is_strict:
            self._refuse_slips(event, text)
        return text

    def _refuse_slips(self, event: Any, text: str) -> None:
        """Refuse unquoted text that is valid YAML, but hardly says what its writer meant."""
        if re.fullmatch("[“„][^“”]*[”“]|‘[^‘]*’", text):
            raise self._fault(event, f"it has {_CURLY}")
        end = event.end_mark
        if re.match(r" #\d", self._lines[end.line][end.column : end.column + 3]):
            raise self._fault(event, 'a comment starts at " #"; quote the text to keep all of it')

    def _alias(self, event: Any) -> Any:
        if event.anchor not in self._anchors:
            raise self._fault(
                event, f"*{event.anchor} names no finished anchor; quote it if it is text"
            )
        value, size = self._anchors[event.anchor]
        self._aliased += size
        if self._aliased > MAX_ALIASED_VALUES:
            raise self._fault(event, f"aliases stand for more than {MAX_ALIASED_VALUES:,} values")
        return value

    def _mapping(self, depth: int, is_inline: bool) -> dict[str, Any]:
        own: dict[str, Any] = {}
        merged: dict[str, Any] = {}
        for event in self._until("MappingEndEvent"):
            key = self._value(event, depth)
            key = getattr(event, "value", key)  # as written: 200 and true are keys like any other
            if not isinstance(key, str):
                raise self._fault(event, "a key must be text; quote it")
            value = self._value(following := next(self._events), depth, key)
            is_bare = value is None and not getattr(following, "value", True)
            if is_bare and is_inline and key.isdigit() and self._source.is_strict:
                raise self._fault(event, f"{key} has no value; quote a number with a comma in it")
            if key == "<<" and not getattr(event, "style", None):
                for part in value if isinstance(value, list) else [value]:
                    if not isinstance(part, dict):
                        raise self._fault(event, "<< merges mappings only")
                    merged = part | merged
            elif key in own and self._source.is_strict:
                raise self._fault(event, f"the key {key!r} stands twice")
            else:
                own[key] = value
        return merged | own if merged else own

    def _until(self, end: str) -> Iterator[Any]:
        while type(event := next(self._events)).__name__ != end:
            yield event

    def _fault(self, event: Any, problem: str) -> ConfigurationError:
        return self._source.fault(event.start_mark.line, problem)


def write_file(path: str | os.PathLike[str], data: bytes) -> None:
    """Write a file, and make its folder if need be."""
    target = Path(path).expanduser()
    target.parent.mkdir(parents=True, exist_ok=True)
    target.write_bytes(data)
