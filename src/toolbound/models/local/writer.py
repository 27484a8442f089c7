"""Asking the model for its odds and its calls, in the format that it knows."""

import json
import math
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from typing import Any

from toolbound.core.messages import JsonObject, ToolSpec
from toolbound.core.unicode import folded
from toolbound.core.values import leaves
from toolbound.models.local import schemas
from toolbound.models.local.engine import Engine, OutOfTokens
from toolbound.models.local.identifiers import holds
from toolbound.models.local.job import Job
from toolbound.models.local.prompt import Prompt
from toolbound.models.local.template import BREAK

# A model tends to stop too soon. Down to these log-odds against stopping, it may add to a read
# what the request says and no call has used.
OVERLOOKED_CALL = -9.0
OVERLOOKED_ARGUMENT = -3.0
MOST_CALLS = 32  # in one turn

_NO_TOOL = "no_function"
_WAY_OUT = (
    "(If no function is needed or fits, as for greetings, thanks or general questions, "
    f'call "{_NO_TOOL}".)'
)
_ANY_OBJECT = {"type": "object"}
_LONGEST_DETAIL = 24  # tokens


@dataclass(frozen=True)
class Draft:
    tool: ToolSpec
    arguments: JsonObject
    unaided: str = ""  # what the model wrote without the grammar, if that broke the schema
    fault: str = ""  # why it cannot be proposed
    is_repeat: bool = False  # of a read in the same turn

    def __str__(self) -> str:
        return f"{self.tool.name}({json.dumps(self.arguments, ensure_ascii=False)})"

    def notes(self) -> list[str]:
        return [f"Wrote {self}, since {self.unaided} breaks the schema."] if self.unaided else []


@dataclass(frozen=True)
class Writer:
    engine: Engine
    job: Job
    prompt: Prompt
    limit: int
    aside: str = ""

    def after(self, aside: str) -> "Writer":
        """Return a writer whose prompt ends with these words, as if from the user."""
        return replace(self, aside=aside)

    def odds_of_calling(self) -> float:
        """Return the log-probability that the reply starts a call, with or without its tag."""
        opening = self.prompt.call_format.opening
        starts = dict.fromkeys([opening, opening[max(opening.find("{"), 0) :]])
        odds = self._odds(self.prompt.for_calls(self.aside), [*map(_to_token, starts)])
        return math.log(sum(map(math.exp, odds)) or math.ulp(0))

    def odds_of_fit(self, tools: Sequence[ToolSpec]) -> float:
        """Return the log-odds of the likeliest tool, once the model may also name no tool."""
        names = [*(tool.name for tool in tools), _NO_TOOL]
        *odds, none = self._odds_of_names(self._opened(_WAY_OUT), names)
        return max(odds) - none

    def rank(self, tools: Sequence[ToolSpec], before: str = "") -> list[ToolSpec]:
        """Return the tools in the order in which the model would call them next."""
        if len(tools) < 2:
            return list(tools)
        odds = self._odds_of_names(before or self._opened(), [tool.name for tool in tools])
        return [tool for _, tool in sorted(zip(odds, tools, strict=True), key=lambda p: -p[0])]

    def calls(self, tools: Sequence[ToolSpec]) -> Iterator[Draft]:
        """Write the likeliest call, and then the further ones that the model is inclined to."""
        separator, text = self.prompt.call_format.separator, self._opened()
        drafts: list[Draft] = []
        choices, is_sure = tools, True
        while choices:
            if len(drafts) == MOST_CALLS:
                raise OutOfTokens  # to run only some of them would pass for having done all
            draft = self._completed(text, self._draft(text, self.rank(choices, text)[0], tools))
            rivals = [each for each in drafts if each.tool == draft.tool] or drafts
            if not is_sure and not self.uses_more(draft.arguments, [d.arguments for d in rivals]):
                return
            if draft.tool.effect == "read" and str(draft) in map(str, drafts):
                yield replace(draft, is_repeat=True)
                # It wants a further call but repeats one, so it gets a choice of the other tools.
                unused = [t for t in choices if all(t != each.tool for each in drafts)]
                choices = unused if len(unused) < len(choices) else []
                continue
            drafts.append(draft)
            yield draft
            text += self._head(draft.tool.name) + self._spelled(draft.arguments)
            if not separator:
                return
            more, end = self._odds(text, [_to_token(separator), self._ending])
            is_sure = more > end
            reads = [t for t in tools if t.effect == "read" and more - end > OVERLOOKED_CALL]
            text, choices = text + separator, tools if is_sure else reads

    def _completed(self, text: str, draft: Draft) -> Draft:
        """Let the model give a read one more argument, if the request has a value for it."""
        declared = draft.tool.parameters.get("properties", {})
        left = [key for key in declared if key not in draft.arguments]
        if draft.tool.effect == "write" or not left or not draft.arguments:
            return draft
        text += self._head(draft.tool.name) + self._spelled(draft.arguments).removesuffix("}")
        keys = [f",{self._spelled(key)}:" for key in left]
        *odds, end = self._odds(text, [*keys, "}" + self.prompt.call_format.closing[:2]])
        if max(odds) - end < OVERLOOKED_ARGUMENT:
            return draft
        best = odds.index(max(odds))
        with suppress(OutOfTokens):
            value, _ = self._value(text + keys[best], {}, _LONGEST_DETAIL)
            whole = {**draft.arguments, left[best]: value}
            if self.uses_more(value, draft.arguments) and not schemas.problem(
                draft.tool.parameters, whole
            ):
                return replace(draft, arguments=whole)
        return draft

    def uses_more(self, value: Any, earlier: Any) -> bool:
        """Tell whether a value holds words of the request that no earlier arguments have used."""
        used = folded(" ".join(leaves(earlier)))
        asked = folded(self.prompt.request)
        return any(holds(asked, each) and not holds(used, each) for each in leaves(value))

    def _draft(self, text: str, tool: ToolSpec, tools: Sequence[ToolSpec]) -> Draft:
        """Write arguments in their grammar. Where that overrules the model, hear the model too."""
        text += self._head(tool.name)
        arguments, was_forced = self._value(text, tool.parameters, self.limit)
        own = arguments
        if was_forced:
            with suppress(OutOfTokens):
                own, _ = self._value(text, _ANY_OBJECT, self.limit)
        if not schemas.problem(tool.parameters, own):
            return Draft(tool, own)
        unaided = str(Draft(tool, own))
        for other in tools:
            # With two reads of like names, the arguments show which one the model means.
            is_read = other.effect == tool.effect == "read"
            if is_read and own and not schemas.problem(other.parameters, own):
                return Draft(other, own, unaided)
        declared = tool.parameters.get("properties", own)
        given = {key: value for key, value in own.items() if value is not None}
        # A key that the tool lacks may be a slip for one that it has, such as a refund's amount.
        if tool.effect == "read" or declared.keys() <= given.keys():
            given = {key: value for key, value in given.items() if key in declared}
        if not (problem := schemas.problem(tool.parameters, given)):
            return Draft(tool, given, unaided)
        if tool.effect == "write" and not schemas.says_the_same(given, arguments):
            return Draft(tool, own, fault=problem)  # 40 nights must not become the 4 that fit
        return Draft(tool, arguments, unaided, schemas.problem(tool.parameters, arguments))

    def _value(self, text: str, schema: JsonObject, limit: int) -> tuple[Any, bool]:
        """Write one JSON value, and tell whether the grammar had to overrule the model."""
        grammar = schemas.grammar(schema, self._gap, open_ended=True)
        written, was_forced = "", False
        with closing(self.engine.write(self.job, text, limit, grammar)) as pieces:
            for piece in pieces:
                written = (written + piece.text).replace(BREAK, "").lstrip()
                was_forced |= piece.is_forced
                if "}" in piece.text or "," in piece.text:
                    with suppress(ValueError):
                        return json.JSONDecoder().raw_decode(written)[0], was_forced
        raise OutOfTokens

    def _spelled(self, value: Any) -> str:
        return self._gap + json.dumps(self.engine.template.defuse(value), ensure_ascii=False)

    @property
    def _ending(self) -> str:
        eos = self.engine.template.eos
        return self.prompt.call_format.closing.partition(eos)[0] + eos

    @property
    def _gap(self) -> str:
        return " " if self.prompt.call_format.middle.endswith(" ") else ""

    def _opened(self, aside: str = "") -> str:
        return self.prompt.for_calls(aside or self.aside) + self.prompt.call_format.opening

    def _head(self, name: str) -> str:
        return f"{self.engine.template.defuse(name)}{self.prompt.call_format.middle.rstrip(' ')}"

    def _odds_of_names(self, text: str, names: list[str]) -> list[float]:
        start = _to_token(text)
        return self._odds(start, [text[len(start) :] + self._head(name) for name in names])

    def _odds(self, text: str, options: list[str]) -> list[float]:
        return self.engine.odds(self.job, text, options)


def _to_token(text: str) -> str:
    """Drop an opening quote and the space before it, which may be one token with what follows."""
    return text.removesuffix('"').removesuffix(" ")
