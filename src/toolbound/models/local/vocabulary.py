"""The vocabulary of a GGUF file, as a `tokenizer.json`."""

from typing import Any

from gguf import TokenType

from toolbound.core.messages import JsonObject
from toolbound.models.local.shape import refuse

# A file only names the rule by which text is cut into words before they are merged into tokens.
_LETTERS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+"
_REST = r" ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
_GPT2 = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
_LLAMA3 = [rf"{_LETTERS}|\p{{N}}{{1,3}}|{_REST}"]
_QWEN = [rf"{_LETTERS}|\p{{N}}|{_REST}"]
_WORD_RULES = {
    "gpt-2": [_GPT2],
    "smollm": [r"\p{N}", _GPT2],
    "llama-bpe": _LLAMA3,
    "llama3": _LLAMA3,
    "smaug-bpe": _LLAMA3,
    "qwen2": _QWEN,
    "deepseek-r1-qwen": _QWEN,
}
_SPACE = "\u2581"


def tokenizer_json(about: dict[str, Any]) -> JsonObject:
    """Build it from the file's fields under `tokenizer.ggml`."""
    tokens: list[str] = about["tokens"]
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    added = [
        {"id": number, "content": tokens[number], "special": kind == TokenType.CONTROL, **flags}
        for number, kind in enumerate(about["token_type"])
        if kind in (TokenType.CONTROL, TokenType.USER_DEFINED)
    ]
    vocabulary = {token: number for number, token in enumerate(tokens)}
    if about["model"] == "llama":
        steps, merging = _sentence_pieces(vocabulary, about["scores"])
    elif about["model"] == "gpt2" and about.get("pre") in _WORD_RULES:
        steps, merging = _byte_pairs(_WORD_RULES[about["pre"]], about.get("merges", []))
    else:
        refuse(f"its tokenizer, {about.get('pre') or about['model']}, is not a known one")
    model = {"type": "BPE", "vocab": vocabulary, **merging}
    return {"version": "1.0", "added_tokens": added, "model": model, **steps}


def _byte_pairs(rules: list[str], merges: list[str]) -> tuple[JsonObject, JsonObject]:
    split = {"type": "Split", "behavior": "Isolated", "invert": False}
    level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False}
    cuts = [{**split, "pattern": {"Regex": rule}} for rule in rules]
    words = {"type": "Sequence", "pretokenizers": [*cuts, {**level, "use_regex": False}]}
    merging = {"merges": merges, "ignore_merges": rules is _LLAMA3}
    return {"pre_tokenizer": words, "decoder": level}, merging


def _sentence_pieces(numbers: dict[str, int], scores: list[float]) -> tuple[JsonObject, JsonObject]:
    """Such a vocabulary lists no merges: any two tokens that make a third merge, by its score."""
    merges = [
        [token[:cut], token[cut:]]
        for token in sorted(numbers, key=lambda token: -scores[numbers[token]])
        for cut in range(1, len(token))
        if token[:cut] in numbers and token[cut:] in numbers
    ]
    marked = {"type": "Replace", "pattern": {"String": " "}, "content": _SPACE}
    unmarked = {"type": "Replace", "pattern": {"String": _SPACE}, "content": " "}
    decoder = {"type": "Sequence", "decoders": [unmarked, {"type": "ByteFallback"}]}
    return {"normalizer": marked, "decoder": decoder}, {"merges": merges, "byte_fallback": True}
