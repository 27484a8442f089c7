"""Decoding on ONNX Runtime.

Reading eight tokens costs about twice as much as reading one. So each pass also checks a draft:
what the grammar forces, and what followed the same words earlier. The output is unchanged by it.
"""

import codecs
import math
from collections import deque
from collections.abc import Generator, Sequence
from typing import NamedTuple

import numpy as np
from llguidance import LLMatcher, LLTokenizer

from toolbound.core.errors import ContextOverflow, ModelError
from toolbound.models.local.job import Job
from toolbound.models.local.network import Logits, Network, shared_length
from toolbound.models.local.template import BREAK, ChatTemplate

_HOPELESS = 5.0  # an option this far behind the best, in log-probability, is not read to its end
_LONGEST_DRAFT = 15
_GUESSES = {3: 7, 2: 3, 1: 1}  # the longer the match with earlier text, the more is guessed


class Piece(NamedTuple):
    text: str
    is_forced: bool = False  # the grammar ruled out the token that the model liked best


class OutOfTokens(Exception):
    """The reply reached its limit, or the end of the context, before it was complete."""


class Engine:
    """A loaded model. It serves one job at a time, and always takes the likeliest token."""

    def __init__(
        self, network: Network, tokenizer: LLTokenizer, template: ChatTemplate, context: int
    ) -> None:
        self._network = network
        self._tokenizer = tokenizer
        self.template = template
        self.context = context
        # The next question often starts where a recent answer ended.
        self._passes: deque[tuple[list[int], Logits]] = deque(maxlen=12)

    def write(
        self, job: Job, prompt: str, limit: int, grammar: str | None = None
    ) -> Generator[Piece, None, None]:
        """Continue the prompt, within a Lark grammar if given, or raise `OutOfTokens`."""
        tokens = self._encode(prompt)
        end = len(tokens) + min(limit, self._admit(job, tokens))
        matcher = self._matcher(grammar) if grammar else None
        decoder = codecs.getincrementaldecoder("utf-8")("replace")
        while not (matcher and matcher.is_stopped()):
            if len(tokens) >= end:
                raise OutOfTokens
            logits = self._recall(tokens)
            if logits is None:
                draft = _draft(tokens, matcher)[: end - len(tokens) - 1]
                logits = self._pass(job, tokens + draft, len(draft) + 1)[0]
            token = _likeliest(logits, matcher)
            if token in self._tokenizer.eos_tokens:
                break
            if matcher:
                matcher.consume_token(token)
            tokens.append(token)
            job.written += 1
            text = decoder.decode(self._tokenizer.decode_bytes([token]))
            yield Piece(text, token != logits.argmax())
        if matcher and matcher.is_error():
            raise ModelError(f"the schema is too complex to follow: {_problem(matcher)}")

    def odds(self, job: Job, prompt: str, options: Sequence[str]) -> list[float]:
        """Return the log-probability that the prompt goes on with each of the options."""
        paths = [self._encode(prompt + option) for option in options]
        self._admit(job, max(paths, key=len))
        given = self._encode(prompt)
        reached = [min(shared_length(given, path) for path in paths)] * len(paths)
        totals = [0.0] * len(paths)
        best = -math.inf
        # Best first, so that a hopeless option costs no pass of its own.
        while unfinished := [i for i, path in enumerate(paths) if reached[i] < len(path)]:
            index = max(unfinished, key=totals.__getitem__)
            path, position = paths[index], reached[index]
            logits = self._recall(path[:position])
            if logits is None and totals[index] < best - _HOPELESS:
                reached[index] = len(path)
                totals[index] -= _HOPELESS
                continue
            if logits is None:
                logits = self._pass(job, path, len(path) - position + 1)[0]
            totals[index] += float(logits[path[position]])
            reached[index] += 1
            if reached[index] == len(path):
                best = max(best, totals[index])
        return totals

    def _encode(self, text: str) -> list[int]:
        parts = text.encode(errors="replace").split(BREAK.encode())
        return [token for part in parts for token in self._tokenizer.tokenize_bytes(part)]

    def _admit(self, job: Job, tokens: list[int]) -> int:
        """Count a prompt, and return how many tokens still fit after it."""
        if len(tokens) >= self.context:
            raise ContextOverflow(
                f"the prompt has {len(tokens):,} tokens, but this model reads at most "
                f"{self.context:,}: shorten the message, lower the tools' max_result or start a "
                "new conversation"
            )
        job.note_prompt(len(tokens), self._network.known(tokens))
        return self.context - len(tokens)

    def _matcher(self, grammar: str) -> LLMatcher:
        matcher = LLMatcher(self._tokenizer, grammar, log_level=0)
        if matcher.is_error():
            raise ModelError(f"the schema cannot be followed: {_problem(matcher)}")
        return matcher

    def _pass(self, job: Job, tokens: list[int], rows: int) -> Logits:
        logits = self._network.logits(tokens, rows, job.check)
        logits -= logits.max(axis=1, keepdims=True)
        logits -= np.log(np.exp(logits).sum(axis=1, keepdims=True))
        self._passes.appendleft((list(tokens), logits))
        return logits

    def _recall(self, tokens: list[int]) -> Logits | None:
        for read, logits in self._passes:
            row = len(logits) - 1 - (len(read) - len(tokens))
            if 0 <= row < len(logits) and read[: len(tokens)] == tokens:
                return np.asarray(logits[row])
        return None


def _problem(matcher: LLMatcher) -> str:
    return matcher.get_error().partition("\n")[0]


def _likeliest(logits: Logits, matcher: LLMatcher | None) -> int:
    if matcher is None:
        return int(logits.argmax())
    allowed = np.frombuffer(matcher.compute_logit_bias(), np.uint8)[: len(logits)]
    return int(np.where(allowed, logits[: len(allowed)], -np.inf).argmax())


def _draft(tokens: list[int], matcher: LLMatcher | None) -> list[int]:
    ahead = matcher.deep_copy() if matcher else None
    draft: list[int] = []
    guessed = 0
    while len(draft) < _LONGEST_DRAFT and not (ahead and ahead.is_stopped()):
        more = ahead.compute_ff_tokens() if ahead else []
        if not more:
            more = _seen_before(tokens + draft, guessed)
            guessed += 1
        if not more or (ahead and ahead.try_consume_tokens(more) < len(more)):
            break
        draft += more
    return draft[:_LONGEST_DRAFT]


def _seen_before(tokens: list[int], guessed: int) -> list[int]:
    """The token that last followed the text's ending, if that is still worth a guess."""
    text = np.array(tokens)
    for length, guesses in _GUESSES.items():
        if guessed < guesses and len(text) > length:
            windows = np.lib.stride_tricks.sliding_window_view(text[:-1], length)
            found = np.flatnonzero((windows == text[-length:]).all(axis=1))
            if found.size:
                return [tokens[found[-1] + length]]
    return []
