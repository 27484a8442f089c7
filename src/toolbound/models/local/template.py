"""A model's chat template, and the way of writing calls that it teaches."""

import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import Any, NoReturn

from jinja2 import TemplateError
from jinja2.sandbox import ImmutableSandboxedEnvironment

from toolbound.core.errors import ModelError
from toolbound.core.messages import JsonObject

# Put inside a special token's spelling, it keeps that text from being read as the token.
BREAK = "\u2060"


@dataclass(frozen=True)
class CallFormat:
    """A turn of calls reads: opening, name, middle, arguments, then separator or closing."""

    opening: str
    middle: str
    separator: str | None  # None if a turn holds only one call
    closing: str

    def write(self, calls: Iterable[tuple[str, str]]) -> str:
        """Return the text of a turn, from each call's name and the JSON of its arguments."""
        bodies = [f"{name}{self.middle}{arguments}" for name, arguments in calls]
        return f"{self.opening}{(self.separator or '').join(bodies)}{self.closing}"


class Verbatim(str):
    """Text of our own making, whose special tokens are meant."""


class ChatTemplate:
    def __init__(self, source: str, bos: str, eos: str, special: Iterable[str]) -> None:
        environment = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        environment.filters["tojson"] = _to_json
        self.eos = eos
        self._template = environment.from_string(
            re.sub(r"{%-?\s*(end)?generation\s*-?%}", "", source),  # marks for training only
            globals={
                "bos_token": bos,
                "eos_token": eos,
                "enable_thinking": False,
                "raise_exception": _refuse,
                "strftime_now": lambda pattern: datetime.now().strftime(pattern),
            },
        )
        tokens = [re.escape(token) for token in special if len(token.strip()) > 1]
        self._special = re.compile(f"(?=(?:{'|'.join(tokens) or '(?!)'})).", re.DOTALL)

    def defuse(self, value: Any) -> Any:
        """The same text or JSON value, in which nothing can be read as a special token."""
        if isinstance(value, str) and not isinstance(value, Verbatim):
            return self._special.sub(rf"\g<0>{BREAK}", value)
        if isinstance(value, dict):
            return {self.defuse(key): self.defuse(item) for key, item in value.items()}
        return [self.defuse(item) for item in value] if isinstance(value, list) else value

    def render(self, messages: Sequence[JsonObject], tools: Sequence[JsonObject] = ()) -> str:
        """The prompt for the assistant's next turn."""
        if messages[0]["role"] == "system" and not self._takes_system:
            system, first, *rest = messages
            messages = [{**first, "content": f"{system['content']}\n\n{first['content']}"}, *rest]
        try:
            return self._render(self.defuse(list(messages)), self.defuse(list(tools)))
        except (TemplateError, TypeError) as error:
            raise ModelError(f"the model's chat template refused the messages: {error}") from error

    def _render(self, messages: list[JsonObject], tools: list[JsonObject], ask: bool = True) -> str:
        return self._template.render(
            messages=messages, tools=tools or None, add_generation_prompt=ask
        )

    @cached_property
    def _takes_system(self) -> bool:
        try:
            return "SYSTEM" in self._render([say("system", "SYSTEM"), say("user", "Hi")], [])
        except TemplateError:
            return False

    @cached_property
    def takes_user_after_result(self) -> bool:
        """Whether the user may speak right after a tool, which Mistral's templates forbid."""
        turn = {**say("assistant", ""), "tool_calls": [propose(0, "NAME", {})]}
        result = {**say("tool", "RESULT"), "name": "NAME", "tool_call_id": call_id(0)}
        try:
            return bool(self._render([say("user", "Hi"), turn, result, say("user", "Hi")], []))
        except (TemplateError, TypeError):
            return False

    @cached_property
    def lists_tools(self) -> bool:
        """Whether it tells the model of tools, and of a way to call them that we can follow."""
        try:
            prompt = self._render([say("user", "Hi")], [declare("NAME", "DESCRIPTION", {})])
        except (TemplateError, TypeError):
            return bool(self.call_format)
        return bool(self.call_format) or ("DESCRIPTION" in prompt and "<tool_call>" in prompt)

    @cached_property
    def call_format(self) -> CallFormat | None:
        """Learnt by rendering sample calls; None unless the template has tools and JSON calls."""
        return self._probe(["FIRST", "SECOND"]) or self._probe(["FIRST"])

    def _probe(self, names: list[str]) -> CallFormat | None:
        schema = {"type": "object", "properties": {"x": {"type": "integer", "description": "x"}}}
        tools = [declare(name, "DESCRIPTION", schema) for name in names]
        question = [say("user", "QUESTION")]
        calls = [propose(index, name, {"x": 1}) for index, name in enumerate(names)]
        try:
            prompt = self._render(question, tools)
            turn = {**say("assistant", ""), "tool_calls": calls}
            whole = self._render([*question, turn], tools, ask=False)
        except (TemplateError, TypeError):
            return None
        if "DESCRIPTION" not in prompt or not whole.startswith(prompt):
            return None
        parts = re.split(r'FIRST|SECOND|\{"x": ?1\}', whole.removeprefix(prompt))
        if len(parts) != 2 * len(names) + 1 or not parts[0]:
            return None
        return CallFormat(parts[0], parts[1], parts[2] if names[1:] else None, parts[-1])


def say(role: str, content: str) -> JsonObject:
    return {"role": role, "content": content}


def declare(name: str, description: str, parameters: JsonObject) -> JsonObject:
    function = {"name": name, "description": description, "parameters": parameters}
    return {"type": "function", "function": function}


def propose(index: int, name: str, arguments: Any) -> JsonObject:
    function = {"name": name, "arguments": arguments}
    return {"id": call_id(index), "type": "function", "function": function}


def call_id(index: int) -> str:
    return f"call{index:05}"  # some templates insist on nine characters


def _to_json(value: Any, **options: Any) -> str:
    # Jinja's own filter sorts keys and escapes HTML, which is not what models were trained on.
    return json.dumps(value, **{"ensure_ascii": False, **options})


def _refuse(message: str) -> NoReturn:
    raise TemplateError(message)
