"""What a language model is asked, and what answers it: a local network or a server.

Reading a model's tokens and replies. What does not plainly name an answer is no answer.
"""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from dnli_bench.data import Floats
from dnli_bench.io.errors import UsageError
from dnli_bench.io.messages import some


@dataclass(frozen=True)
class Chat:
    """One prompt: a system text, which may be empty, and the user's text.

    With `reasons`, the reply is to end with its answer, and not to open with it. A chat `is_cued` if it ends in
    "Answer:" already, as it does after examples.
    """

    system: str
    user: str
    reasons: bool = False
    is_cued: bool = False

    @property
    def messages(self) -> list[dict[str, str]]:
        turns = (("system", self.system), ("user", self.user))
        return [{"role": role, "content": content} for role, content in turns if content]


class Reply(NamedTuple):
    """The text that a model generated. It `is_cut` if the limit on its tokens ended it."""

    text: str
    is_cut: bool = False


def usage_of(requests: Collection[tuple[int, int]]) -> dict[str, Any]:
    """Return the totals that a meta file records of some requests, each given as (prompt tokens, reply tokens)."""
    return {
        "requests": len(requests),
        "prompt_tokens": sum(asked for asked, _ in requests),
        "completion_tokens": sum(answered for _, answered in requests),
    }


class Backend(Protocol):
    """Whatever answers chats: a local network or a server. In each call, `what` names the chats in messages."""

    def first_token(self, chats: Sequence[Chat], answers: Sequence[str], max_tokens: int, what: str) -> Floats:
        """Return the probability that the answer's first token is each answer's, (chats, answers).

        Rows sum to at most 1, and to 0 where a reply has no answer. `max_tokens` is the room for a thought or for
        reasoning before it.
        """

    def replies(self, chats: Sequence[Chat], samples: int | None, max_tokens: int, what: str) -> list[list[Reply]]:
        """Return for each chat `samples` replies drawn at temperature 1 or, with None, the likeliest one."""

    def has_kept(self, chat: Chat, samples: int | None, max_tokens: int, *, logprobs: bool) -> bool:
        """Say whether the reply to this chat is known to be in the cache."""

    def tokens_in(self, chat: Chat) -> int:
        """Return the number of tokens in a chat, which for a server is an estimate."""

    def spec(self) -> dict[str, Any]:
        """Return the keys by which a predictor names this model."""

    def facts(self) -> dict[str, Any]:
        """Return the keys by which a meta file names this model."""

    def usage(self) -> dict[str, Any]:
        """Return the number of requests and tokens behind the answers so far, each counted once."""

    def warnings(self) -> list[str]:
        """Return what the user should know about the replies so far."""


CONTROL_TOKEN = r"<\|[^<>|]*\|>"

# What may stand around an answer: spaces, tokenizers' marks for them, quotes and punctuation.
_PADDING = " \t\r\nĠ▁Ċ*_`\"'“”()[].:,"
_THOUGHT_OPENS = re.compile(r"\s*(?:<(?:think|thinking|reasoning)>|\[THINK\]|<\|(?:channel|start)\|>)")
_THOUGHT = re.compile(r"(?s).*(?:</(?:think|thinking|reasoning)>|\[/THINK\]|<\|channel\|>\s*final\s*<\|message\|>)")
_CONCLUSIONS = (re.compile(r"(?is).*\banswer[*_\"']*[ \t]*:"), re.compile(r"(?is).*\banswer is\b"))
_LEAD = re.compile(r"(?i)(?:(?:the|my)\s+)?(?:(?:correct|best|final)\s+)?(?:answer|option|label)\b(?:\s+is\b)?")
_MARKUP = re.compile(rf"\\(?:boxed|text)|```(?:json)?|[#${{}}]|{CONTROL_TOKEN}")
_BLANKS = re.compile(rf"(?:{CONTROL_TOKEN}|[{re.escape(_PADDING)}])*")
_DECORATION = re.compile(rf"(?:{_MARKUP.pattern}|- |[{re.escape(_PADDING)}])*")
_TOLERANCE = 0.05  # of the sum of stated shares, which models round


def _is_letter(answer: str) -> bool:
    return len(answer) == 1 and answer.isupper()


def is_blank(token: str) -> bool:
    """Say whether a token holds only spaces and punctuation."""
    return not token.strip(_PADDING)


def answer_begun_by(token: str, answers: Sequence[str]) -> int | None:
    """Return the index of the one answer that a token begins, or None if it begins none or several.

    "A", " A" and "▁A" are alike, but "a" is an article.
    """
    text = token.strip(_PADDING)
    if all(map(_is_letter, answers)):
        return answers.index(text) if text in answers else None
    words, text = [answer.split()[0].strip(_PADDING).casefold() for answer in answers], text.casefold()
    # One letter is too little to begin a word: "I" does not begin "it".
    begun = [index for index, word in enumerate(words) if word == text or (len(text) > 1 and word.startswith(text))]
    return begun[0] if len(begun) == 1 else None


def check_first_words(answers: Sequence[str]) -> None:
    """Refuse answers that cannot be told apart by their first word, as reading the first token requires."""
    unclear = []
    for index, answer in enumerate(answers):
        if not answer.split() or answer_begun_by(answer.split()[0], answers) != index:
            unclear.append(answer)
    if unclear:
        raise UsageError(
            f"A first token cannot tell {some(unclear)} from the other options. Begin each option with a word of its "
            'own, set answers = "letters" in the prompt, or use --readout sample.'
        )


def thought_length(reply: str) -> int | None:
    """Return how many characters a reply's opening thought takes: 0 if it has none, and None if it never ends."""
    if closed := _THOUGHT.match(reply):
        return closed.end()
    return None if _THOUGHT_OPENS.match(reply) else 0


def _without_thought(reply: str) -> str:
    start = thought_length(reply)
    return "" if start is None else reply[start:]


def _skip(pattern: re.Pattern[str], text: str, start: int) -> int:
    """Return the position after whatever `pattern` matches at `start`."""
    skipped = pattern.match(text, start)
    return skipped.end() if skipped else start


def opening_start(reply: str) -> int | None:
    """Return where a reply's first word begins, after any thought and blanks, or None if its thought was cut."""
    start = thought_length(reply)
    return None if start is None else _skip(_BLANKS, reply, start)


def conclusion_start(reply: Reply, answers: Sequence[str]) -> int | None:
    """Return where the X of a reasoned reply's last "Answer: X" begins, or None if the reply concludes nothing.

    Failing that form, "the answer is X" counts, and so does a reply that is one answer and no more. A reply that was
    cut has no last answer.
    """
    start = thought_length(reply.text)
    if start is None or reply.is_cut:
        return None
    for pattern in _CONCLUSIONS:
        if found := pattern.match(reply.text, start):
            return _skip(_DECORATION, reply.text, found.end())
    is_bare = reply.text[start:].strip(_PADDING).casefold() in map(str.casefold, answers)
    return _skip(_BLANKS, reply.text, start) if is_bare else None


def chosen_start(reply: Reply, answers: Sequence[str]) -> int | None:
    """Return where a reasoned reply's conclusion begins, if that plainly names one answer."""
    start = conclusion_start(reply, answers)
    if start is None or chosen_answer(reply.text[start:], answers) is None:
        return None
    return start


def chosen_answer(reply: str, answers: Sequence[str]) -> int | None:
    """Return the index of the answer that a reply opens with, as in "B", "**B.** It might" or "The answer is B"."""
    text = _MARKUP.sub(" ", _without_thought(reply)).strip().lstrip(_PADDING)
    if lead := _LEAD.match(text):
        text = text[lead.end() :].lstrip(_PADDING)
    if all(map(_is_letter, answers)):
        if len(text.rstrip(_PADDING)) == 1:
            text = text.upper()
        # A letter must stand alone, so "A dog runs", "A or B" and a list of the options choose nothing.
        letter = re.match(r"([A-Z])(?:[*_`\"'”]*(?:[ \t]*(?:$|\n)|[.:)\]](?!\w)|\s+[-–—(])|,(?!\s*[A-Z]\b))", text)
        named = set(re.findall(r"(?<!\w)([A-Z])[.)](?!\w)", text)).intersection(answers)
        return answers.index(letter[1]) if letter and letter[1] in answers and named <= {letter[1]} else None
    text = text.removeprefix("- ")
    for index in sorted(range(len(answers)), key=lambda index: -len(answers[index])):
        if re.match(rf"(?i){re.escape(answers[index])}(?![\w'’]|[.,]\d|[ \t]+\w)", text):
            return index
    return None


def stated_shares(reply: str, answers: Sequence[str]) -> Floats | None:
    """Return the shares that a reply states, scaled to sum to 1.

    The result is None unless the reply gives each answer one number, and these sum to about 100 or about 1.
    """
    names = "|".join(map(re.escape, sorted(answers, key=len, reverse=True)))
    if not all(map(_is_letter, answers)):
        names = f"(?i:{names})"
    restated = r"[^\d\n:=%,;]*[:=|]"
    pattern = rf"(?<![\w-])({names})(?!\w)(?:{restated}|[*\"').]*\s*[-–—]\s|[*\"').]*\s)[\s*\"~]*(\d+(?:\.\d+)?|\.\d+)"
    stated: dict[str, set[float]] = {answer.casefold(): set() for answer in answers}
    text = _without_thought(reply)
    pairs = re.findall(pattern, text)
    if len(pairs) < len(answers):  # "70% A, 20% B"
        pairs = [pair[::-1] for pair in re.findall(rf"(\d+(?:\.\d+)?) ?% (?:for )?({names})(?!\w)", text)]
    for answer, number in pairs:
        stated[answer.casefold()].add(float(number))
    if any(len(numbers) != 1 for numbers in stated.values()):
        return None
    shares = np.array([numbers.pop() for numbers in stated.values()])
    whole = any(abs(shares.sum() / total - 1) <= _TOLERANCE for total in (1, 100))
    return shares / shares.sum() if whole else None
