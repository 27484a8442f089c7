"""A call's arguments as the fields of a form, made from its tool's schema, and read back exactly.

A field whose text comes back as it was sent keeps its value, so that nothing is changed by a trip
through a browser. One that may be null or left out has a mode beside it, which says so.
"""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any, Literal

from toolbound.core.errors import ConfigurationError
from toolbound.core.fact_parts import Checked
from toolbound.core.ids import digest
from toolbound.core.messages import JsonObject
from toolbound.core.redaction import MASK
from toolbound.core.visible import visible
from toolbound.display.wording import as_json
from toolbound.schema.keywords import usable_pattern
from toolbound.schema.places import Place
from toolbound.schema.walk import JSON_TYPES
from toolbound.tools.repair import decode
from toolbound.tools.validation import compiled

LONGEST_EDITABLE = 100_000
# A list or an object beyond these is edited as JSON.
MOST_ITEMS, MOST_CHARACTERS, DEEPEST = 50, 5000, 3

ABSENT: Any = ...
Kind = Literal["text", "number", "choice", "secret", "json", "array", "object", "fixed"]
Form = Mapping[str, str]

_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][+-]?[0-9]+)?")
_SPELT = re.compile(r"⟨U\+([0-9A-F]{4,5})⟩")


@dataclass(slots=True)
class Field:
    key: str  # its name in the form
    label: str
    name: str  # in the call, where the label is masked
    place: Place
    value: Any
    kind: Kind = "json"
    text: str = ""
    modes: dict[str, str] = field(default_factory=dict)  # with their labels
    choices: list[Any] = field(default_factory=list)
    children: list["Field"] = field(default_factory=list)
    item: Callable[[int | None], "Field"] | None = None  # makes a list's new field

    @property
    def mode(self) -> str:
        mode = "absent" if self.value is ABSENT else "null" if self.value is None else "value"
        return mode if mode in self.modes else "value"

    @property
    def hint(self) -> str:
        parts = self.place.parts
        said = next((str(part["description"]) for part in parts if "description" in part), "")
        default = next((as_json(part["default"]) for part in parts if "default" in part), "")
        spelt = _SPELT.search(self.text) and "⟨U+…⟩ stands for a character that has no shape."
        return " ".join(filter(None, [said[:300], default and f"Default: {default[:100]}", spelt]))


class Editor:
    """With no schema, each field is made from its value."""

    def __init__(self, checked: Checked, schema: JsonObject, mask: Callable[[Any], Any]) -> None:
        self.schema, self._mask = schema, mask
        root = Place([schema], schema, {})
        # Named for the values, so that a draft is not applied again to the call that it has made.
        shown = [mask(v) for name, v in checked.arguments.items() if name not in checked.secret]
        self.fields = self._properties(digest(as_json(shown))[:6], root, checked.arguments, 0)
        for each in self.fields:
            if each.name in checked.secret:
                each.kind, each.text, each.children = "secret", "", []

    def read(self, form: Form) -> JsonObject:
        """Return all the arguments. Raises `ConfigurationError`, naming a faulty field."""
        return _read_properties(self.fields, form, "")

    def _properties(self, key: str, place: Place, value: JsonObject, depth: int) -> list[Field]:
        found: list[Field] = []
        for name in value | place.properties:
            inner = place.properties.get(name, place.other_properties)
            label = self._mask(name)
            own_key = f"{key}.{digest(name)[:10] if label == name else f'masked{len(found)}'}"
            made = Field(own_key, label, name, inner, value.get(name, ABSENT))
            is_optional = bool(place.properties) and name not in place.always_required
            found.append(self._filled(made, "Leave out" if is_optional else "", depth + 1))
        return found

    def _item(self, of: Field, index: int | None, value: Any, depth: int) -> Field:
        """Make a list item's field, or with no index the pattern for the page's new items."""
        place = of.place.item(len(of.children) if index is None else index)
        number = "new" if index is None else index
        made = Field(f"{of.key}.{number}", f"{of.label}, item", "", place, value)
        made = self._filled(made, "", depth + 1)
        made.modes["removed"] = "Remove"
        return made

    def _filled(self, made: Field, leaving_out: str, depth: int) -> Field:
        value, is_given = made.value, made.value is not None and made.value is not ABSENT
        made.modes = {"value": "Set to"}
        made.modes |= {"null": "null"} if "null" in made.place.types or value is None else {}
        made.modes |= {"absent": leaving_out} if leaving_out else {}
        shown = self._mask(value) if is_given else None
        made.choices = _choices(made.place, value) if not is_given or shown == value else []
        made.kind = "choice" if made.choices else _kind(made.place, value, depth)
        if made.kind == "choice":
            made.text = str(made.choices.index(value)) if value in made.choices else ""
        elif made.kind == "object":
            made.children = self._properties(made.key, made.place, value if is_given else {}, depth)
        elif made.kind == "array":
            items = enumerate(value if is_given else ())
            made.children = [self._item(made, index, item, depth) for index, item in items]
            made.item = lambda index: self._item(made, index, ABSENT, depth)
        elif is_given:
            is_plain = made.kind != "json" and isinstance(shown, str)
            made.text = _spelt(str(shown) if is_plain else as_json(shown, 2))
            if len(made.text) > LONGEST_EDITABLE:
                made.kind, made.text = "fixed", ""
        return made


def _choices(place: Place, value: Any) -> list[Any]:
    listed = [part.get("enum", [part.get("const")]) for part in place.parts]
    is_open = any(
        part.get("type", "null") != "null" and not part.keys() & {"enum", "const"}
        for part in place.parts
    )
    if place.types - {"null"} == {"boolean"} or (isinstance(value, bool) and not _is_mixed(place)):
        return [True, False]
    choices = [] if is_open else [each for some in listed for each in some if each is not None]
    return choices if value in (None, ABSENT, *choices) else []


def _kind(place: Place, value: Any, depth: int) -> Kind:
    types = place.types - {"null"}
    is_given = value is not None and value is not ABSENT
    if types <= {"number", "integer"}:
        return "number"
    if _is_decimal(place) and (not is_given or _NUMBER.fullmatch(str(value))):
        return "number"
    only = JSON_TYPES.get(type(value)) if is_given else min(types) if len(types) == 1 else None
    if only in ("array", "object"):
        is_large = is_given and (len(value) > MOST_ITEMS or len(as_json(value)) > MOST_CHARACTERS)
        if is_large or depth > (DEEPEST if is_given else DEEPEST - 1):
            return "json"
        return "array" if only == "array" else "object" if place.properties else "json"
    if _is_mixed(place):
        return "json"
    return "text" if only == "string" else "number" if only in ("integer", "number") else "json"


def _is_decimal(place: Place) -> bool:
    """Tell whether it takes a number also as text, which is how a `Decimal` keeps every digit."""
    texts = [part for part in place.parts if "string" in part.get("type", ())]
    is_both = place.types - {"null"} == {"number", "integer", "string"}
    return is_both and bool(texts) and all(map(_takes_only_numbers, texts))


def _takes_only_numbers(schema: JsonObject) -> bool:
    if pattern := usable_pattern(str(schema.get("pattern", ""))):
        fits = compiled({"pattern": pattern}, for_types=False).is_valid
        return bool(fits("1") and not fits("a"))
    return schema.get("format") == "decimal"


def _is_mixed(place: Place) -> bool:
    """Tell whether it is a union such as `int | Literal["all"]`, which no one field can hold."""
    is_declared = place.types != set(JSON_TYPES.values())
    return is_declared and len(place.types & {"string", "integer", "boolean"}) > 1


def _read_properties(fields: list[Field], form: Form, path: str) -> JsonObject:
    values = {each.name: _read(each, form, path + each.label) for each in fields}
    return {name: value for name, value in values.items() if value is not ABSENT}


def _read(one: Field, form: Form, path: str) -> Any:
    if (mode := form.get(f"{one.key}:mode", one.mode)) != "value":
        return None if mode == "null" else ABSENT
    if one.kind == "object":
        return _read_properties(one.children, form, f"{path}.")
    if one.kind == "array" and one.item:
        items = list(one.children)
        while f"{one.key}.{len(items)}:mode" in form:
            items.append(one.item(len(items)))
        values = [_read(item, form, f"{path}[{index}]") for index, item in enumerate(items)]
        return [value for value in values if value is not ABSENT]
    typed = form.get(one.key, one.text)
    if one.kind == "fixed" or (typed == one.text and one.value not in (None, ABSENT)):
        return one.value
    try:
        return _parsed(one, typed)
    except (ValueError, ArithmeticError, RecursionError) as error:
        raise ConfigurationError(f"{path}: {error}") from None


def _parsed(one: Field, typed: str) -> Any:
    if MASK in typed:
        raise ValueError(f"it still has {MASK} in it; type the whole value")
    if one.kind == "choice":
        if not typed.isdecimal() or int(typed) >= len(one.choices):
            raise ValueError("choose one of its values")
        return one.choices[int(typed)]
    if one.kind == "number":
        return _number(typed.strip(), one)
    if one.kind == "secret" and not typed:  # as after a reload, which keeps only its mode
        raise ValueError("type its value")
    text = _unspelt(typed, isinstance(one.value, str) and _has_only_crlf(one.value))
    is_string = isinstance(one.value, str) or one.place.types - {"null"} == {"string"}
    if one.kind == "text" or (one.kind == "secret" and is_string):
        return text
    try:
        return decode(text)
    except ValueError as error:
        if "string" in one.place.types and not isinstance(one.value, list | dict):
            return text
        raise ValueError(f"it is not JSON ({error})") from None


def _number(text: str, one: Field) -> Any:
    if not _NUMBER.fullmatch(text):
        raise ValueError("a number is written as in 1250 or 12.50, with no comma or space")
    number = decode(text)
    is_exact = not isinstance(number, Decimal) and as_json(number) == text
    if _is_decimal(one.place) and (isinstance(one.value, str) or not is_exact):
        return text
    if isinstance(number, Decimal):
        raise ValueError("it has more digits than this tool's number can hold")
    return number


def _has_only_crlf(text: str) -> bool:
    return 0 < text.count("\r\n") == text.count("\n")


def _spelt(text: str) -> str:
    """Spell out what a person could not see or a browser would change, in a way that reads back."""
    if _has_only_crlf(text):
        text = text.replace("\r\n", "\n")
    return re.sub(
        r"⟨(?=U\+)|[^\n -~⟨]",
        lambda found: (
            f"⟨U+{ord(found[0]):04X}⟩"
            if found[0] == "⟨" or visible(found[0]) != found[0]
            else found[0]
        ),
        text,
    )


def _unspelt(text: str, has_crlf: bool) -> str:
    text = text.replace("\n", "\r\n") if has_crlf else text
    return _SPELT.sub(lambda found: chr(int(found[1], 16)), text)
