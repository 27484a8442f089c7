"""For a loop that someone else runs: tool definitions out, a reply in, its results out."""

from collections.abc import Mapping, Sequence
from typing import Any

import msgspec
from pydantic.alias_generators import to_camel, to_snake

from toolbound.core.errors import ConfigurationError, ModelError
from toolbound.core.messages import JsonObject, ToolResult, Turn
from toolbound.models.base import Request, Toolset
from toolbound.models.dialect import Dialect, Options, Transcript
from toolbound.models.dialects import make_dialect
from toolbound.models.offer import Offer, WireTool, offer_for, strict_budget
from toolbound.models.providers import find_provider
from toolbound.models.reader import Deaf
from toolbound.models.wire import WireCall, encode, from_sdk

# Below these keys of Gemini's messages, names are the user's own.
_OPAQUE = {"args", "response"}
_RESPONSES_ITEMS = {"function_call", "message", "reasoning"}
_RESPONSES_SUFFIXES = ("_call", "_output", "_list_tools", "_approval_request")
_ANTHROPIC_SUFFIXES = ("tool_use", "_tool_result")


class Reply:
    """A model's reply as read from an official SDK."""

    def __init__(
        self, turn: Turn, reply_id: str, dialect: Dialect, offer: Offer, snake: bool
    ) -> None:
        self.turn = turn
        self.id = reply_id
        self._dialect = dialect
        self._offer = offer
        self._snake = snake

    def result_messages(self, results: Sequence[ToolResult]) -> list[JsonObject]:
        """Return what to append to the SDK's history, given one result for each call, in order."""
        if not self.turn.calls:
            return []
        known = self._offer.by_declared_name
        calls = [
            WireCall(c.provider_id, known[c.name].name if c.name in known else c.name, "")
            for c in self.turn.calls
        ]
        # The caller owns the list of tools, so found ones are not added to it.
        state = Transcript(Request([]), self._offer, self._dialect.quirks | {"found"})
        messages = self._dialect.results(calls, results, state)
        return [_recased(message, to_snake) for message in messages] if self._snake else messages


def convert_tools(provider: str, tools: Toolset, *, strict: bool = True) -> list[WireTool]:
    """Return each tool as the provider is told of it, with what was renamed, dropped or loose."""
    found = find_provider(_prefix(provider))
    budget = strict_budget(found.name, provider.partition(":")[2])
    return list(offer_for(tools, found.schemas, strict, budget=budget).tools)


def tool_definitions(provider: str, tools: Toolset, *, strict: bool = True) -> list[JsonObject]:
    """Return what goes in `tools=` of the provider's official SDK, as the caller's own copy."""
    dialect = make_dialect(Options(find_provider(_prefix(provider))))
    definitions = dialect.definitions(convert_tools(provider, tools, strict=strict))
    copy: list[JsonObject] = msgspec.json.decode(encode(definitions))
    return copy


def read_reply(reply: object, tools: Toolset) -> Reply:
    """Read an SDK's reply, its dict, or just the assistant's message, in any dialect."""
    provider, body = _recognize(from_sdk(reply, _not_a_reply))
    snake = provider == "gemini" and not (isinstance(reply, Mapping) and _is_camel(reply))
    dialect = make_dialect(Options(find_provider(provider), _model_name(body)))
    offer = offer_for(tools, dialect.options.provider.schemas, strict=True)
    reader = dialect.reader(offer.by_wire_name, Deaf())
    try:
        reader.feed_whole(encode(body))
        turn = reader.turn(f"{provider}:{dialect.options.model}")
    except ModelError as error:
        error.args = (f"the reply is not a finished turn of {provider}: {error}",)
        raise
    return Reply(turn, reader.id, dialect, offer, snake)


def _prefix(provider: str) -> str:
    return provider.partition(":")[0]


def _model_name(body: JsonObject) -> str:
    return str(body.get("model") or body.get("modelVersion") or "")


def _not_a_reply(item: Any) -> Exception:
    return ConfigurationError(
        f"a {type(item).__name__} is not a model's reply; of a stream, pass the final message"
    )


def _recognize(body: Any) -> tuple[str, JsonObject]:
    """Return the provider whose dialect this is, and the reply in its full form."""
    if isinstance(body, list):
        body = _holder_of(body)
    if not isinstance(body, dict) or str(body.get("object")).endswith("chunk"):
        body = {}
    if "parts" in body:
        body = {"candidates": [{"content": body, "finishReason": "STOP"}]}
    elif _kind(body).endswith(_RESPONSES_SUFFIXES) or "output_text" in map(_kind, _blocks(body)):
        body = {"output": [body]}
    if body.keys() & {"candidates", "promptFeedback", "prompt_feedback"}:
        return "gemini", _recased(body, to_camel)
    if "output" in body:
        return "openai", body
    if "stop_reason" in body or any(map(_is_anthropic_block, _blocks(body))):
        return "anthropic", body
    if body.get("role") == "assistant" or "tool_calls" in body:
        body = {"choices": [{"message": body, "finish_reason": "stop"}]}
    if "choices" in body:
        return "mistral" if "tral" in _model_name(body) else "openai-chat", body
    raise ConfigurationError(
        "this is not a reply of OpenAI, Anthropic, Gemini or Mistral: pass what the SDK returned, "
        "its dict, or the assistant's message; of a stream, pass the final message"
    )


def _holder_of(items: list[Any]) -> JsonObject:
    """Wrap a bare list of items, parts or blocks in the message that would hold it."""
    kinds = list(map(_kind, items))
    is_output = any(k in _RESPONSES_ITEMS or k.endswith(_RESPONSES_SUFFIXES) for k in kinds)
    if not items or (is_output and "tool_use" not in kinds):
        return {"output": items}
    if all(isinstance(item, dict) and _is_gemini_part(item) for item in items):
        return {"parts": items}
    return {"role": "assistant", "content": items}


def _is_gemini_part(item: JsonObject) -> bool:
    return not item.keys() & {"type", "role", "function", "content", "parts", "choices"}


def _is_anthropic_block(block: Any) -> bool:
    kind = _kind(block)
    return kind.endswith(_ANTHROPIC_SUFFIXES) or (kind == "text" and bool(block.get("citations")))


def _kind(item: Any) -> str:
    return str(item.get("type")) if isinstance(item, dict) else ""


def _blocks(body: JsonObject) -> list[Any]:
    content = body.get("content")
    return content if isinstance(content, list) else []


def _is_camel(value: Any) -> bool:
    if isinstance(value, Mapping):
        return "functionCall" in value or any(
            _is_camel(item) for key, item in value.items() if key not in _OPAQUE
        )
    return isinstance(value, list) and any(map(_is_camel, value))


def _recased(value: Any, case: Any) -> Any:
    if isinstance(value, dict):
        return {
            case(key): item if key in _OPAQUE else _recased(item, case)
            for key, item in value.items()
            if item is not None
        }
    return [_recased(item, case) for item in value] if isinstance(value, list) else value
