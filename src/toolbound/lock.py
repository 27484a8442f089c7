"""Versions: fingerprints of all that a model is told, and what changed between two sets of them."""

import difflib
import inspect
import json
import os
from collections.abc import Iterator
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct

from toolbound.blocking import wait_for
from toolbound.core.errors import ConfigurationError
from toolbound.core.ids import digest
from toolbound.core.messages import JsonObject, ToolSpec
from toolbound.core.principal import Principal
from toolbound.core.redaction import Redactor
from toolbound.core.run import RunState
from toolbound.files import read_data, write_file
from toolbound.runs.members import Member, members
from toolbound.store.source import Source, store_of
from toolbound.store.store import Store
from toolbound.tools.callables import underlying
from toolbound.tools.tool import AnyTool

_RULES = (
    "scopes",
    "approval",
    "approvers",
    "trusted",
    "key",
    "idempotent",
    "repeatable",
    "destinations",
    "program_destinations",
    "references",
    "titles",
    "secret",
    "secret_result",
    "bind",
)


def fingerprint(value: Any) -> str:
    return digest(value)[:12]


class ToolVersion(Struct, frozen=True):
    effect: str
    version: str
    description_fingerprint: str
    schema_fingerprint: str
    description: str
    schema: JsonObject
    rules: JsonObject | None = None  # who may run it, and who is asked; a run does not record them

    @classmethod
    def of(cls, spec: ToolSpec, rules: JsonObject | None = None) -> "ToolVersion":
        spec = spec.as_locked()
        marks = fingerprint(spec.description), fingerprint(spec.parameters)
        return cls(spec.effect, spec.version, *marks, spec.description, spec.parameters, rules)


class AgentVersion(Struct, frozen=True):
    model: str
    instructions_fingerprint: str
    instructions: str
    tools: dict[str, ToolVersion]
    output: JsonObject | None = None


class Lock(Struct, frozen=True):
    agents: dict[str, AgentVersion]

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write as ASCII, so that a diff hides nothing, and with the tools in order of name."""
        write_file(path, (json.dumps(msgspec.to_builtins(self), indent=2) + "\n").encode())

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Lock":
        try:
            return msgspec.convert(read_data(path), cls)
        except msgspec.ValidationError as error:
            raise ConfigurationError(f"{os.fspath(path)} is not a lock file: {error}") from None


def snapshot(*subjects: Any) -> Lock:
    """Return the versions of agents, toolboxes or lists of tools, as they are now."""
    return wait_for(lambda: snapshot_async(*subjects))


async def snapshot_async(*subjects: Any) -> Lock:
    agents: dict[str, AgentVersion] = {}
    for subject in subjects:
        for member in await members(subject):
            name = member.name
            while name in agents:
                name += "'"
            agents[name] = _version(member)
    return Lock(agents)


def _version(member: Member) -> AgentVersion:
    ordered = sorted(member.tools, key=lambda tool: tool.name)
    tools = {tool.name: ToolVersion.of(tool.spec, _rules(tool)) for tool in ordered}
    if (config := member.config) is None:
        return AgentVersion("", fingerprint(""), "", tools)
    given = config.instructions or ""
    text = given if isinstance(given, str) else _source(given)
    output = config.output.baseline if config.output else None
    return AgentVersion(config.model.name, fingerprint(text), text, tools, output)


def _source(function: Any) -> str:
    try:
        return inspect.getsource(underlying(function)).strip()
    except (OSError, TypeError):
        return "(a function)"


def _rules(tool: AnyTool) -> JsonObject:
    rules: JsonObject = {}
    for name in _RULES:
        value = getattr(tool.options, name)
        if callable(value):
            rules[name] = "(a function)"
        elif (value and value != "untrusted") or (name, value) == ("trusted", False):
            rules[name] = value if isinstance(value, str | bool) else sorted(value)
    return rules | ({"check": True} if "check" in tool.hooks else {})


def run_versions(store: Source, run_id: str, *, user: Principal | None = None) -> Lock:
    """Return the model, the instructions and the tools that a recorded run was given."""

    async def find() -> Lock:
        opened = store_of(store)
        run, state = await opened.load_run(run_id, user)
        return Lock({run.submitted.agent: await recorded_version(opened, run, state.redactor)})

    return wait_for(find)


async def recorded_version(store: Store, run: RunState, redactor: Redactor) -> AgentVersion:
    specs = await store.load_toolset(run.history.toolset or await store.toolset_of(run.id))
    tools = {spec.name: ToolVersion.of(spec) for spec in specs if not spec.builtin}
    text = run.submitted.instructions
    shown = redactor.text(text)
    return AgentVersion(run.model, fingerprint(text), shown, dict(sorted(tools.items())))


class Change(NamedTuple):
    subject: str  # an agent, or "agent: tool"
    what: str
    lines: tuple[str, ...] = ()  # each begins with "- " or "+ "

    def __str__(self) -> str:
        return f"{self.subject}: {self.what}"


def changes(old: Lock, new: Lock) -> list[Change]:
    found = [Change(name, "removed") for name in old.agents if name not in new.agents]
    for name, agent in new.agents.items():
        if name in old.agents:
            found += _agent_changes(name, old.agents[name], agent)
        else:
            found.append(Change(name, "added"))
    return found


def _agent_changes(name: str, old: AgentVersion, new: AgentVersion) -> Iterator[Change]:
    for part in ("model", "instructions", "output"):
        if lines := _difference(getattr(old, part), getattr(new, part)):
            yield Change(name, f"{part} changed", lines)
    for tool in sorted(old.tools.keys() | new.tools.keys()):
        before, after, subject = old.tools.get(tool), new.tools.get(tool), f"{name}: {tool}"
        if before is None or after is None:
            shown = _difference("", after.description) if after else ()
            yield Change(subject, f"added, as a {after.effect}" if after else "removed", shown)
            continue
        parts = ["effect", "version", "description", "schema"]
        for part in parts if None in (before.rules, after.rules) else [*parts, "rules"]:
            if lines := _difference(getattr(before, part), getattr(after, part)):
                yield Change(subject, f"{part} changed", lines)


def _difference(old: Any, new: Any) -> tuple[str, ...]:
    if old == new and isinstance(old, str):
        return ()
    before, after = (v.split("\n") if isinstance(v, str) else sorted(_paths(v)) for v in (old, new))
    edits = difflib.SequenceMatcher(None, before, after).get_opcodes()
    return tuple(
        f"{sign} {line}"
        for kind, a, b, c, d in edits
        if kind != "equal"
        for sign, lines in (("-", before[a:b] if old else []), ("+", after[c:d] if new else []))
        for line in lines
    )


def _paths(value: Any, path: str = "") -> Iterator[str]:
    """Yield a line for each value in a JSON object, so that the order of keys does not matter."""
    if isinstance(value, list) and any(isinstance(item, dict) for item in value):
        value = dict(enumerate(value))
    if isinstance(value, dict) and value:
        for key, item in value.items():
            yield from _paths(item, f"{path}.{key}" if path else str(key))
    elif path:
        yield f"{path}: {json.dumps(value, ensure_ascii=False)}"
