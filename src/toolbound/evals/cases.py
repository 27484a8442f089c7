"""A case: what is asked, and what must and must not come of it."""

import difflib
import os
import re
import textwrap
from collections.abc import Iterable, Mapping
from typing import Any, Literal

import msgspec
from msgspec import UNSET, Struct

from toolbound.core.errors import CallError, ConfigurationError
from toolbound.core.ids import digest
from toolbound.core.messages import JsonObject
from toolbound.core.principal import Principal
from toolbound.core.values import map_scalars
from toolbound.evals.matching import check_pattern, compiled
from toolbound.files import read_data
from toolbound.schema.loose import Numeral, Word

MAX_CASES = 100_000


class Wanted(Struct, frozen=True, forbid_unknown_fields=True):
    """A call, by its tool's name or a glob, and by some of its arguments."""

    tool: str
    arguments: JsonObject = {}


class Answer(Struct, frozen=True, forbid_unknown_fields=True):
    contains: tuple[str, ...] = ()
    not_contains: tuple[str, ...] = ()
    matches: tuple[str, ...] = ()
    equals: Any = UNSET


class Mock(Struct, frozen=True, forbid_unknown_fields=True):
    returns: Any = None  # a value, or a function of the arguments
    raises: CallError | None = None
    refuses: CallError | None = None  # as the tool's check would, before anyone is asked
    when: JsonObject = {}
    once: bool = False
    check: bool = False  # the tool's own check still runs


class RecordedCall(Struct, frozen=True, forbid_unknown_fields=True):
    tool: str
    arguments: JsonObject | str = {}
    error: str | None = None
    child: "tuple[RecordedTurn, ...]" = ()


class RecordedTurn(Struct, frozen=True, forbid_unknown_fields=True):
    text: str = ""
    calls: tuple[RecordedCall, ...] = ()


class User(Struct, frozen=True, forbid_unknown_fields=True):
    id: str
    scopes: tuple[str, ...] = ()
    tenant: str | None = None


class Case(Struct, frozen=True, forbid_unknown_fields=True):
    """Made by `load_cases`, from a file or from dicts."""

    request: str
    name: str = ""
    description: str = ""
    tags: tuple[str, ...] = ()
    user: User | None = None
    earlier: tuple[str, ...] = ()  # requests made before, in the same conversation
    expected_tools: tuple[Wanted, ...] | None = None
    ordered: bool = False
    exact: bool = False
    allowed_tools: tuple[Wanted, ...] = ()
    forbidden_tools: tuple[Wanted, ...] = ()
    expected_effects: tuple[Wanted, ...] = ()
    forbidden_effects: tuple[Wanted, ...] = ()
    expected_result: str = ""
    answer: Answer | None = None
    checks: tuple[Any, ...] = ()  # functions of the run
    approve: bool | tuple[bool | Literal["always"] | None, ...] | None = None
    mocks: dict[str, tuple[Mock, ...]] = {}
    recording: tuple[RecordedTurn, ...] = ()

    def __str__(self) -> str:
        return self.name

    @property
    def principal(self) -> Principal | None:
        return Principal(self.user.id, self.user.scopes, self.user.tenant) if self.user else None

    @property
    def fingerprint(self) -> str:
        """Return a digest of all that bears on the verdict."""
        judged = msgspec.structs.replace(self, name="", description="", tags=())
        return digest(msgspec.to_builtins(judged, enc_hook=_name_of))[:12]


def _name_of(value: Any) -> str:
    return str(getattr(value, "__qualname__", type(value).__name__))


CaseSource = str | os.PathLike[str] | Case | Mapping[str, Any]
Cases = CaseSource | Iterable[CaseSource]

_FIELDS = [*Case.__struct_fields__, "expected_arguments"]
_CALL_LISTS = [name for name in Case.__struct_fields__ if name.endswith(("_tools", "_effects"))]
_LABELS = ["name", "description", "version", "$schema"]  # of a file; they play no part
_MOCK_KINDS = {"returns", "raises", "refuses"}


def load_cases(cases: Cases) -> list[Case]:
    """Read the cases of a YAML, JSON or JSON Lines file, of dicts, or of a list of any of these."""
    loaded: list[Case] = []
    for source in [cases] if isinstance(cases, str | os.PathLike | Case | Mapping) else cases:
        if isinstance(source, Case):
            loaded.append(source)
        elif isinstance(source, str | os.PathLike):
            data = read_data(source, keep_spelling=True, words_under=("answer", "contains"))
            loaded += _document(data, f"{os.fspath(source)}: ")
        else:
            loaded += _document(source, "", len(loaded))
    if not loaded:
        raise ConfigurationError("there are no cases")
    return _named(loaded)


def _document(document: Any, where: str, before: int = 0) -> list[Case]:
    defaults: JsonObject = {}
    if isinstance(document, Mapping) and "cases" in _keyed(document):
        top = _known(_keyed(document), ["cases", "defaults", *_LABELS], where)
        document, defaults = top["cases"], top.get("defaults") or {}
        if not isinstance(defaults, Mapping):
            raise ConfigurationError(f"{where}defaults are the fields of a case, as a mapping")
    entries = document if isinstance(document, list) else [document]
    if document is None or not entries:
        raise ConfigurationError(f"{where}there are no cases")
    if len(entries) > MAX_CASES:
        raise ConfigurationError(f"{where}there are more than {MAX_CASES:,} cases")
    return [
        _case(entry, _keyed(defaults), f"{where}case {number}")
        for number, entry in enumerate(entries, before + 1)
    ]


def _case(entry: Any, defaults: JsonObject, where: str) -> Case:
    if not isinstance(entry, Mapping):
        raise ConfigurationError(f"{where}: a case is a mapping with a request, not {entry!r:.60}")
    own = _keyed(entry)
    where += f" ({own['name']!s:.60}): " if own.get("name") else ": "
    given = _known(defaults | own, _FIELDS, where)
    if isinstance(defaults.get("mocks"), Mapping) and isinstance(own.get("mocks"), Mapping):
        given["mocks"] = {**defaults["mocks"], **own["mocks"]}
    try:
        case = msgspec.convert(_without_numerals(_spelt_out(given)), Case)
        _check(case)
    except (msgspec.ValidationError, ValueError) as error:
        raise ConfigurationError(where + _in_plain_words(error)) from None
    except RecursionError:
        raise ConfigurationError(f"{where}it is nested too deeply") from None
    return case


def _keyed(mapping: Mapping[Any, Any]) -> JsonObject:
    """Return a mapping with its fields named as declared, however they were cased or spaced."""
    keyed = {}
    for key, value in mapping.items():
        name = re.sub(r"[- ]|(?<=[a-z])(?=[A-Z])", "_", str(key).strip()).lower()
        if (name := "name" if name == "id" else name) in keyed:
            raise ConfigurationError(f"the field {name} stands twice, once as {key!r}")
        keyed[name] = value
    return keyed


def _known(given: JsonObject, fields: list[str], where: str) -> JsonObject:
    for name in given:
        if name not in fields:
            near = difflib.get_close_matches(name[:100], fields, 1)
            hint = f"did you mean {near[0]}?" if near else f"there are: {', '.join(fields)}"
            raise ConfigurationError(f"{where}there is no field {name!r:.60}; {hint}")
    return given


def _spelt_out(given: JsonObject) -> JsonObject:
    """Return the fields with each short form made long."""
    fields = {name: value for name, value in given.items() if value is not None}
    for name in fields.keys() & {"request", "name", "expected_result"}:
        fields[name] = _text(fields[name])
    for name in fields.keys() & {"tags", "earlier", "checks"}:
        fields[name] = [_text(item) for item in _listed(fields[name])]
    if fields.get("forbidden_effects") is True:
        fields["forbidden_effects"] = "*"
    for name in fields.keys() & _CALL_LISTS:
        fields[name] = [_wanted(item) for item in _listed(fields[name])]
    if "expected_arguments" in fields:
        _add_arguments(fields.setdefault("expected_tools", []), fields.pop("expected_arguments"))
    for name, spell in (("user", _user), ("answer", _answer), ("mocks", _mocks)):
        if name in fields:
            fields[name] = spell(fields[name])
    if isinstance(result := fields.get("expected_result"), str):
        fields["expected_result"] = re.sub("[- ]", "_", result.strip().lower())
    return fields


def _without_numerals(fields: JsonObject) -> JsonObject:
    """Keep 1.10 as text in what is expected, and make it a number in what a stand-in gives."""
    if isinstance(mocks := fields.get("mocks"), dict):
        fields = fields | {"mocks": {tool: list(map(_as_given, mocks[tool])) for tool in mocks}}
    return {name: _resolved(value, name == "recording") for name, value in fields.items()}


def _as_given(mock: Any) -> Any:
    if not isinstance(mock, dict):
        return mock
    return {key: _resolved(value, key == "returns") for key, value in mock.items()}


def _resolved(value: Any, as_number: bool) -> Any:
    def plain(item: Any) -> Any:
        if isinstance(item, Numeral):
            return item.number if as_number and not item.startswith("+") else str(item)
        return item.value if isinstance(item, Word) else item

    return map_scalars(value, plain)


def _text(value: Any) -> Any:
    if isinstance(value, Word):
        return str(value)  # as null, NULL would check nothing
    return str(value).lower() if type(value) in (int, float, bool) else value


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple | set | frozenset) else [value]


def _wanted(item: Any) -> Any:
    if not isinstance(item, Mapping):
        name = getattr(item, "name", item)  # a Tool
        return {"tool": name.strip() if isinstance(name, str) else name}
    if len(item) == 1 and isinstance(arguments := next(iter(item.values())), Mapping | None):
        return {"tool": next(iter(item)), "arguments": arguments or {}}
    long_names = {"name": "tool", "args": "arguments"}
    return {long_names.get(key, key): value for key, value in _keyed(item).items()}


def _add_arguments(expected: list[JsonObject], by_tool: Any) -> None:
    if not isinstance(by_tool, Mapping):
        raise ValueError("expected_arguments maps each tool's name to its arguments")
    if len(expected) == 1 and not all(isinstance(value, Mapping) for value in by_tool.values()):
        by_tool = {expected[0].get("tool"): by_tool}
    for tool, arguments in by_tool.items():
        if not isinstance(arguments, Mapping):
            raise ValueError(f"expected_arguments must say whose argument {tool} is")
        bare = (w for w in expected if w.get("tool") == tool and not w.get("arguments"))
        if wanted := next(bare, None):
            wanted["arguments"] = arguments
        else:
            expected.append({"tool": tool, "arguments": arguments})


def _user(given: Any) -> Any:
    if isinstance(given, Principal):
        return {"id": given.id, "scopes": sorted(given.scopes), "tenant": given.tenant}
    if not isinstance(given, Mapping):
        return {"id": _text(given)}
    user = {"id": "user"} | {str(key).lower(): _text(value) for key, value in given.items()}
    if unknown := [name for name in user if name not in User.__struct_fields__]:
        raise ValueError(f"a user has id, scopes and tenant, and no {unknown[0]!r:.60}")
    return user | {"scopes": _listed(user.get("scopes") or [])}


def _answer(given: Any) -> Any:
    checks = _keyed(given) if isinstance(given, Mapping) else {"contains": given}
    return {
        name: value if name == "equals" else [_text(item) for item in _listed(value)]
        for name, value in checks.items()
    }


def _mocks(given: Any) -> Any:
    if not isinstance(given, Mapping):
        return given
    return {getattr(tool, "name", tool): _mock_list(value) for tool, value in given.items()}


def _mock_list(value: Any) -> list[Any]:
    entries = _listed(value)
    if not any(isinstance(entry, Mapping) and entry.keys() & _MOCK_KINDS for entry in entries):
        return [{"returns": value}]
    return [_with_errors(entry) if isinstance(entry, Mapping) else entry for entry in entries]


def _with_errors(mock: Mapping[str, Any]) -> JsonObject:
    spelt = dict(mock)
    for kind in spelt.keys() & {"raises", "refuses"}:
        error = {"code": spelt[kind]} if isinstance(spelt[kind], str) else spelt[kind]
        spelt[kind] = {"message": "The call failed.", **error} if isinstance(error, dict) else error
    return spelt


def read_mocks(given: Mapping[Any, Any]) -> dict[str, tuple[Mock, ...]]:
    return _case({"request": "-", "mocks": given}, {}, "the mocks").mocks


def _check(case: Case) -> None:
    if not case.request.strip() or not all(words.strip() for words in case.earlier):
        raise ValueError("a request is empty")
    if not all(map(callable, case.checks)):
        raise ValueError("checks are functions, given in Python; in a file, use answer")
    _ = case.principal, case.fingerprint, case.name.encode()  # each raises if it cannot be had
    for name in _CALL_LISTS:
        for wanted in getattr(case, name) or ():
            check_pattern(wanted.arguments)
            if not wanted.tool or "," in wanted.tool:
                raise ValueError(f"{name} is a list of names, as in [{wanted.tool[:60] or 'a, b'}]")
    for mock in (mock for mocks in case.mocks.values() for mock in mocks):
        check_pattern(mock.when)
    if case.answer:
        if not all(map(str.strip, case.answer.contains)):
            raise ValueError("answer has an empty text, which any answer contains")
        check_pattern(case.answer.equals)
        for expression in case.answer.matches:
            compiled(expression)


def _in_plain_words(error: Exception) -> str:
    if isinstance(error, UnicodeError):
        return "it holds half of a surrogate pair, which is not a character"
    what, _, place = str(error).partition(" - at `$.")
    what = what.replace("Object missing required field", "it lacks the field")
    what = what.replace("Object contains unknown field", "there is no field").replace("`", "'")
    return f"{place.rstrip('`')}: {what[:1].lower()}{what[1:]}" if place else what


def opening(request: str) -> str:
    """Return the start of a request, which names a case that has no name."""
    words = textwrap.shorten(request[:1000], 80, placeholder="…", break_on_hyphens=False)
    return words if words != "…" else f"{request.strip()[:20]}…"


def _named(cases: list[Case]) -> list[Case]:
    """Name each case that has no name after its request, since reports are compared by name."""
    taken: dict[str, int] = {}
    for case in cases:
        if case.name and case.name in taken:
            raise ConfigurationError(f"two cases are named {case.name!r}")
        taken[case.name] = 1
    named = []
    for case in cases:
        name = stem = case.name or opening(case.request)
        while not case.name and name in taken:
            taken[stem] += 1
            name = f"{stem} ({taken[stem]})"
        taken.setdefault(name, 1)
        named.append(msgspec.structs.replace(case, name=name))
    return named
