"""Faults in tool definitions that make a model choose badly, or put trust in the wrong place."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import combinations
from typing import Any, NamedTuple

from toolbound.blocking import wait_for
from toolbound.core.errors import ConfigurationError
from toolbound.core.messages import JsonObject, ToolSpec
from toolbound.core.results import to_json
from toolbound.core.stems import stem
from toolbound.files import read_data
from toolbound.models.base import Toolset
from toolbound.models.exchange import convert_tools
from toolbound.models.providers import PROVIDERS
from toolbound.runs.members import Member, members
from toolbound.schema.walk import parts, root_parts
from toolbound.tools.definition import read_definition

MAX_TOOLS = 50
MAX_DEPTH = 5
MAX_ARGUMENTS = 25
MAX_TOKENS = 2000
ALIKE = 0.8  # the share of two descriptions' words that both have
BYTES_PER_TOKEN = 4
USUAL_PROVIDERS = ("openai", "anthropic", "gemini")
RULES = (
    *("vague-name", "no-description", "vague-argument", "near-duplicate", "deep-schema"),
    *("many-arguments", "costly", "too-many-tools", "identity", "credential", "write-as-read"),
    "unreadable",
)


def _set(words: str) -> frozenset[str]:
    return frozenset(words.split())


_VAGUE = _set(
    "action api call command data do exec execute fn foo bar func function get go handle handler "
    "helper info invoke it item main manage manager misc my new object op operation perform "
    "process request run set something stuff task temp test thing tool update util utils work"
)
_VAGUE_ARGUMENTS = _set("arg args data input obj opts options param params payload val kwargs")
_FILLER = _set("a an and by for from in is it of on or that the this to with tool")
_SYNONYMS = {"fetch": "get", "retrieve": "get", "lookup": "get", "remove": "delete"}
_SYNONYMS |= {"find": "search", "modify": "update", "edit": "update"}
_WRITING = _set(
    "approve cancel charge create delete drop insert pay publish refund remove send transfer update"
)
_READING = _set("status history policy details preview estimate quote info rate log logs draft")
_IDENTITY = re.compile(
    r"(current|caller|acting|requesting|my)_user(_id|_name)?|(user|customer|tenant|account)_id"
    r"|tenant|is_admin|user_role|on_behalf_of"
)
_CREDENTIAL = re.compile(r"(\w+_)?(api_?key|(access|auth|api|bearer|session)_token|client_secret)")


class Finding(NamedTuple):
    rule: str
    tool: str  # empty if it is about the whole list
    message: str


@dataclass(slots=True)
class ToolCost:
    name: str
    tokens: int  # an estimate
    # By provider: why its strict mode is not used, or which constraints it is not sent.
    losses: dict[str, str] = field(default_factory=dict)


@dataclass(slots=True)
class Review:
    """Of one list of tools: an agent's, a child agent's or a server's."""

    name: str
    findings: list[Finding]
    tools: list[ToolCost]

    @property
    def tokens(self) -> int:
        return sum(tool.tokens for tool in self.tools)


def review(
    subject: Any, *, providers: Iterable[str] = (), ignore: Iterable[str] = ()
) -> list[Review]:
    """Look over an agent, a toolbox, a list of tools or a file of JSON definitions.

    `ignore` holds rules, each alone or as "rule:tool".
    """
    ignored = {ignore} if isinstance(ignore, str) else set(ignore)
    if unknown := {entry.partition(":")[0] for entry in ignored} - set(RULES):
        raise ConfigurationError(
            f"there is no rule {min(unknown)!r}; there are: {', '.join(RULES)}"
        )
    chosen = [providers] if isinstance(providers, str) else list(providers)
    if isinstance(subject, str | os.PathLike):
        reviews = list(_of_file(subject, chosen or USUAL_PROVIDERS))
    else:
        reviews = [_of_member(member, chosen) for member in wait_for(lambda: members(subject))]
    for one in reviews:
        one.findings = [f for f in one.findings if not ignored & {f.rule, f"{f.rule}:{f.tool}"}]
    return reviews


def _of_member(member: Member, providers: Sequence[str]) -> Review:
    own = member.config.model.name.partition(":")[0] if member.config else ""
    has_one_dialect = own in PROVIDERS and not PROVIDERS[own].cloud
    # Past `max_tools`, a model is sent a few of them and a search.
    declared = sum(not tool.options.deferred for tool in member.tools)
    return _review(
        member.name,
        [tool.spec for tool in member.tools],
        providers or ([own] if has_one_dialect else USUAL_PROVIDERS),
        declared if declared < member.max_tools else 0,
    )


def _of_file(path: str | os.PathLike[str], providers: Sequence[str]) -> Iterator[Review]:
    """Review definitions, bare or under "tools". Each may be under "tool", beside a "server"."""
    entries = read_data(path)
    if isinstance(entries, Mapping):
        inner = entries.get("result", entries)
        entries = inner.get("tools", [entries]) if isinstance(inner, Mapping) else None
    if not isinstance(entries, list) or not entries:
        raise ConfigurationError(f"{os.fspath(path)} holds no list of tool definitions")
    servers: defaultdict[str, list[ToolSpec]] = defaultdict(list)
    faults: defaultdict[str, list[Finding]] = defaultdict(list)
    for number, entry in enumerate(entries, 1):
        is_wrapped = isinstance(entry, Mapping) and isinstance(entry.get("tool"), Mapping)
        name = str(entry.get("server", "tools")) if is_wrapped else "tools"
        specs = servers[name]
        try:
            specs.append(_spec(entry["tool"] if is_wrapped else entry))
        except (ConfigurationError, TypeError, AttributeError) as error:
            faults[name].append(Finding("unreadable", f"entry {number}", str(error)))
    for name, specs in servers.items():
        one = _review(name, specs, providers, len(specs))
        one.findings[:0] = faults[name]
        yield one


def _spec(definition: Any) -> ToolSpec:
    name, description, schema = read_definition(definition)
    is_read = (definition.get("annotations") or {}).get("readOnlyHint") is True
    return ToolSpec(name, description, {"type": "object", **schema}, "read" if is_read else "write")


def _review(name: str, specs: list[ToolSpec], providers: Sequence[str], declared: int) -> Review:
    findings: list[Finding] = []
    sound: dict[str, ToolSpec] = {}
    for spec in specs:
        try:
            findings += [Finding(rule, spec.name, message) for rule, message in _faults(spec)]
        except (TypeError, AttributeError) as error:
            findings.append(Finding("unreadable", spec.name, f"its schema is malformed: {error}"))
        else:
            if sound.setdefault(spec.name, spec) is not spec:
                findings.append(Finding("near-duplicate", spec.name, "two tools have this name"))
    findings += _duplicates(list(sound.values()))
    costs = {spec.name: ToolCost(spec.name, tokens(spec)) for spec in sound.values()}
    if declared > MAX_TOOLS:
        message = f"{declared} tools go with each request; defer the rarer ones, or lower max_tools"
        findings.append(Finding("too-many-tools", "", message))
    toolset = Toolset(list(sound.values()))
    for provider in providers:
        for wire in convert_tools(provider, toolset):
            dropped = sorted({item.keyword for item in wire.dropped if item.constrains})
            told = [f"not strict: {wire.loose_because}"] if wire.strict is False else []
            if losses := told + [f"drops {', '.join(dropped)}"] * bool(dropped):
                costs[wire.declared].losses[provider] = "; ".join(losses)
    return Review(name, findings, sorted(costs.values(), key=lambda cost: -cost.tokens))


def tokens(spec: ToolSpec) -> int:
    """Estimate a definition's tokens. Each provider has its own tokenizer and wrapping."""
    text = to_json({"name": spec.name, "description": spec.description, "schema": spec.parameters})
    return round(len(text.encode()) / BYTES_PER_TOKEN)


def _words(text: str) -> list[str]:
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z0-9])(?=[A-Z])", " ", text).lower())


def _faults(spec: ToolSpec) -> Iterator[tuple[str, str]]:
    words = _words(spec.name)
    if all(word.rstrip("0123456789") in _VAGUE or word.isdigit() for word in words):
        yield "vague-name", "the name does not say what it acts on; name it as in get_order"
    if not spec.description.strip():
        yield "no-description", "a model has only the name to go by; say what it does, and when"
    if spec.effect == "read" and words and words[0] in _WRITING and words[-1] not in _READING:
        yield "write-as-read", "it is named like a write, and a read is retried and never held"
    arguments = {
        name: schema
        for part in root_parts(spec.parameters)
        for name, schema in (part.get("properties") or {}).items()
    }
    for name, schema in arguments.items():
        yield from _argument_faults(name, schema, spec)
    if len(arguments) > MAX_ARGUMENTS:
        yield "many-arguments", f"it takes {len(arguments)} arguments; split it by purpose"
    if (depth := _depth(spec.parameters)) > MAX_DEPTH:
        yield "deep-schema", f"its arguments nest objects {depth} deep; flatten them"
    if (cost := tokens(spec)) > MAX_TOKENS:
        yield "costly", f"its definition takes about {cost:,} tokens of each request"


def _argument_faults(name: str, schema: Any, spec: ToolSpec) -> Iterator[tuple[str, str]]:
    plain = "_".join(_words(name))
    if _IDENTITY.fullmatch(plain):
        yield (
            "identity",
            f"the model chooses {name}; if it says who is asking, use bind or ctx.user",
        )
    if _CREDENTIAL.fullmatch(plain):
        yield "credential", f"the model would have to know {name}; supply it with bind or ctx.deps"
    telling = {"description", "enum", "const", "properties", "format", "pattern", "examples"}
    is_explained = any(part.keys() & telling for part in parts([schema], spec.parameters))
    if plain in _VAGUE_ARGUMENTS and not is_explained and plain not in _words(spec.description):
        yield "vague-argument", f"nothing says what {name} should hold"


def _depth(root: JsonObject) -> int:
    """Count how many objects lie one inside another. One that recurs counts once."""
    level, depth = [root], 0
    seen: set[int] = set()
    while level:
        found = [part for part in parts(level, root) if id(part) not in seen]
        seen.update(map(id, found))
        if items := [part["items"] for part in found if isinstance(part.get("items"), dict)]:
            seen.difference_update(id(part) for part in found if "items" not in part)
            level = [*items, *(part for part in found if "items" not in part)]
            continue
        level = [inner for part in found for inner in (part.get("properties") or {}).values()]
        depth += bool(level)
    return depth


def _meaning(text: str) -> frozenset[str]:
    return frozenset(stem(_SYNONYMS.get(w, w)) for w in _words(text) if w not in _FILLER)


def _duplicates(specs: list[ToolSpec]) -> Iterator[Finding]:
    first: dict[Any, str] = {}
    reported = set()
    for spec in specs:
        name = tuple(_SYNONYMS.get(word, word) for word in _words(spec.name))
        description = tuple(_words(spec.description))
        for key, what in (("name", name), "its name means"), (("text", description), "it says"):
            if key[1] and (other := first.setdefault(key, spec.name)) != spec.name:
                reported.add(spec.name)
                yield Finding("near-duplicate", spec.name, f"{what} the same as {other}")
                break
    for one, other in _alike([spec for spec in specs if spec.name not in reported]):
        yield Finding("near-duplicate", other, f"its description is nearly that of {one}")


def _alike(specs: list[ToolSpec]) -> Iterator[tuple[str, str]]:
    """Yield pairs with nearly the same description, unless their names hold the difference."""
    meanings = [_meaning(spec.description) for spec in specs]
    names = [_meaning(spec.name) for spec in specs]
    counts = Counter(word for words in meanings for word in words)
    # Two sets that are this alike share one of the few rarest words of each.
    holders: defaultdict[str, list[int]] = defaultdict(list)
    for place, words in enumerate(meanings):
        for word in sorted(words, key=lambda w: (counts[w], w))[
            : int(len(words) * (1 - ALIKE)) + 1
        ]:
            holders[word].append(place)
    told: set[int] = set()
    for places in holders.values():
        for a, b in combinations(places[:200], 2):
            differing = meanings[a] ^ meanings[b]
            is_alike = len(differing) <= (1 - ALIKE) * len(meanings[a] | meanings[b])
            marks = tuple(names[a] ^ names[b])  # "org" marks "organization" too
            if b not in told and is_alike and not any(w.startswith(marks) for w in differing):
                told.add(b)
                yield specs[a].name, specs[b].name
