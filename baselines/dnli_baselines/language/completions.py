"""A server's chat completion: checking its shape, and finding the answer's own token in it."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from dnli_baselines.language.answers import CONTROL_TOKEN, chosen_start, is_blank, opening_start, thought_length
from dnli_baselines.language.backend import Reply

_NOT_IN_TOP = -9999
_MOST_LOGPROB, _MOST_TOTAL = 1e-6, 1.05  # what rounding can add to 0, and to a sum of 1
_INVISIBLE = re.compile(rf"\s|Ġ|▁|Ċ|{CONTROL_TOKEN}|</s>|<eos>|<end_of_turn>".encode())

Alternatives = Sequence[tuple[str, float]]
"""The likeliest tokens at one step, each with its probability."""


class MalformedError(ValueError):
    """A reply is not what a chat server should send. The message completes "The server answers with …"."""


def _visible_bytes(text: str | bytes) -> bytes:
    """Return a text without the spaces and control tokens, on which a server's tokens and its content may differ."""
    return _INVISIBLE.sub(b"", text.encode(errors="replace") if isinstance(text, str) else text)


@dataclass(frozen=True)
class Step:
    """One generated token, and the likeliest tokens in its place.

    `visible` is its text without spaces and control tokens. That is held as bytes, since a token may be a part of a
    character.
    """

    visible: bytes
    alternatives: Alternatives


@dataclass(frozen=True)
class Choice:
    """One reply within a completion, with its generated tokens as `steps`.

    `has_thought` says that the server has set a thought aside. That thought's tokens may still be among the steps.
    """

    reply: Reply
    has_thought: bool
    is_filtered: bool
    steps: Sequence[Step]

    @property
    def ends_in_thought(self) -> bool:
        """Whether the reply ended before its answer began. A server withholds the token that opens a thought."""
        text = self.reply.text
        if thought_length(text) is None:
            return True
        is_withheld = not text or self.has_thought or thought_length(text) != 0
        return self.reply.is_cut and is_withheld and opening_start(text) == len(text)

    @property
    def hides_its_token(self) -> bool:
        """Whether the reply is blank and shows no rivals, as Ollama's is when it has drawn the end token at once."""
        text = self.reply.text
        if self.has_thought or thought_length(text) != 0 or opening_start(text) != len(text):
            return False
        return not self.steps or self.ends_in_thought

    @property
    def lacks_its_tokens(self) -> bool:
        """Whether the reply says something whose tokens cannot be found among the steps."""
        start = opening_start(self.reply.text)
        return start is not None and start < len(self.reply.text) and self._offset_of(start) is None

    def _offset_of(self, start: int) -> int | None:
        """Return where the text from `start` on begins in the tokens.

        The two are matched from their ends, since the tokens may begin with a thought that the text lacks.
        """
        text, tokens = self.reply.text, b"".join(step.visible for step in self.steps)
        before, rest = _visible_bytes(text[:start]), _visible_bytes(text[start:])
        if tokens.endswith(rest):
            return len(tokens) - len(rest)
        if not self.has_thought and len(tokens) > len(before) and (before + rest).startswith(tokens):
            return len(before)  # the server lists only the first tokens
        return None

    def alternatives(self, answers: Sequence[str], *, reasons: bool) -> Alternatives:
        """Return the likeliest tokens at the place where the answer begins, or none if there is no such place."""
        text = self.reply.text
        start = chosen_start(self.reply, answers) if reasons else opening_start(text)
        if start is None or self.ends_in_thought:
            return ()
        if start == len(text):  # the token that was drawn is blank, and the answers were among its rivals
            is_first = bool(self.steps) and not self.has_thought and thought_length(text) == 0
            return self.steps[0].alternatives if is_first else ()
        if (offset := self._offset_of(start)) is None:
            return ()
        for step in self.steps:
            if offset < len(step.visible):
                return step.alternatives if is_blank(step.visible[:offset].decode(errors="replace")) else ()
            offset -= len(step.visible)
        return ()


@dataclass(frozen=True)
class Completion:
    """A server's whole response to one request. `fingerprint` is its "system_fingerprint", or else empty."""

    choices: Sequence[Choice]
    prompt_tokens: int
    completion_tokens: int
    fingerprint: str


def _checked(value: Any, kind: Any, name: str) -> Any:
    """Return a value of the JSON, or raise `MalformedError` if it is not of this type."""
    if not isinstance(value, kind):
        raise MalformedError(f'no chat completion, since its "{name}" is missing or of another type')
    return value


def _optional(holder: dict[str, Any], name: str, kind: Any, default: Any) -> Any:
    """Return the value under `name`, checked for its type, or `default` if it is missing or null."""
    return default if holder.get(name) is None else _checked(holder[name], kind, name)


def _objects(holder: dict[str, Any], name: str) -> list[dict[str, Any]]:
    """Return the list of JSON objects under `name`, which is empty if there is none."""
    return [_checked(each, dict, name) for each in _optional(holder, name, list, [])]


def _probability(token: dict[str, Any]) -> float:
    """Return the probability of a token, from its "logprob"."""
    logprob = _optional(token, "logprob", int | float, _NOT_IN_TOP)
    if not logprob <= _MOST_LOGPROB:
        raise MalformedError(f'a "logprob" of {logprob}, though no log-probability is positive')
    return math.exp(logprob) if logprob > _NOT_IN_TOP else 0.0


def _read_step(step: dict[str, Any]) -> Step:
    _probability(step)  # for its check alone
    rivals = [(_checked(top.get("token"), str, "token"), _probability(top)) for top in _objects(step, "top_logprobs")]
    if (total := sum(probability for _, probability in rivals)) > _MOST_TOTAL:
        raise MalformedError(f'"top_logprobs" whose probabilities sum to {total:.3g}')
    token, codes = _checked(step.get("token"), str, "token"), _optional(step, "bytes", list, [])
    if not all(isinstance(code, int) and 0 <= code < 256 for code in codes):
        raise MalformedError('no chat completion, since its "bytes" are no bytes')
    return Step(_visible_bytes(bytes(codes) or token), rivals)


def _read_choice(choice: dict[str, Any]) -> Choice:
    message, ending = _checked(choice.get("message"), dict, "message"), choice.get("finish_reason")
    if ending == "error":
        raise MalformedError("an error")
    has_thought = bool(message.get("reasoning_content") or message.get("reasoning"))
    text = _optional(message, "content", str | list, "")
    if isinstance(text, list):  # Mistral
        parts = _objects(message, "content")
        text = "".join(_checked(part.get("text"), str, "text") for part in parts if part.get("type") == "text")
        has_thought = has_thought or any(part.get("type") == "thinking" for part in parts)
    if ending == "content_filter":
        return Choice(Reply(""), has_thought=False, is_filtered=True, steps=())
    steps = list(map(_read_step, _objects(_optional(choice, "logprobs", dict, {}), "content")))
    if message.get("refusal") or not any(step.alternatives for step in steps):
        steps = []
    return Choice(Reply(text, ending == "length"), has_thought, is_filtered=False, steps=steps)


def read_completion(body: Any) -> Completion:
    """Return the completion in a reply's JSON, or raise `MalformedError`."""
    if not isinstance(body, dict) or not (choices := _objects(body, "choices")):
        raise MalformedError("no chat completion")
    usage = _optional(body, "usage", dict, {})
    asked, answered = (_optional(usage, name, int, 0) for name in ("prompt_tokens", "completion_tokens"))
    return Completion(list(map(_read_choice, choices)), asked, answered, str(body.get("system_fingerprint") or ""))
