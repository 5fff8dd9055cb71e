"""Turning a language model's answers into shares of the labels.

The functions read tokens and replies, where whatever does not plainly name an answer is no answer. `Prompted` is the
`Model` that averages those answers over the orders of the options.
"""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, NamedTuple, Protocol

import numpy as np

from dnli_baselines.llm.prompt import Chat, Examples, Prompt
from dnli_baselines.models.model import Items, Spec, logarithm
from dnli_baselines.settings import PREFIX
from dnli_bench.data import Floats
from dnli_bench.io.errors import InputError, UsageError
from dnli_bench.io.messages import counted, quoted, some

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
_LEAST_MASS = 0.01  # options that hold less of the probability together are no answer
_MUCH_UNUSABLE = 0.05  # a higher share of unusable answers gets a warning
_MUCH_OUTSIDE = 0.25  # and so does more of the first token's probability on no option
_MAX_TOKENS, _TOKENS_TO_REASON = {"logprobs": 1, "sample": 16, "stated": 200}, 1000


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


@dataclass(frozen=True)
class Prompting:
    """The options of `LanguageModel` that say how it is prompted and how its answers are read."""

    readout: str = "logprobs"
    orders: int | None = None
    samples: int = 10
    max_tokens: int | None = None
    invalid: str | None = None
    smooth: float = 0.0
    seed: int = 0
    reason: bool = False

    @property
    def reply_tokens(self) -> int:
        """The most tokens that a reply may have."""
        return self.max_tokens or (_TOKENS_TO_REASON if self.reason else _MAX_TOKENS[self.readout])


@dataclass(eq=False)
class Prompted:
    """The model that puts one prompt to a language model, and reads its answers as `settings` say."""

    backend: Backend
    prompt: Prompt
    settings: Prompting
    examples: Examples
    _tallies: dict[str, Counter[str]] = field(default_factory=dict)
    _task_answers: dict[Items, Floats] = field(default_factory=dict)
    _outside: dict[str, float] = field(default_factory=dict)

    members = ()

    @property
    def track(self) -> str:
        return self.examples.track

    @property
    def name(self) -> str:
        return f"{PREFIX}{self.backend.facts()['checkpoint']}"

    def _answering_part(self, reply: Reply, answers: Sequence[str]) -> str:
        """Return the part of a reply that holds its answer, which after reasoning is its conclusion."""
        if not self.settings.reason:
            return reply.text
        start = conclusion_start(reply, answers)
        return "" if start is None else reply.text[start:]

    def _weights(self, chats: Sequence[Chat], answers: Sequence[str], what: str) -> tuple[Floats, list[list[Reply]]]:
        """Return the weight of each answer, (chats, answers), and each chat's replies if any were generated.

        A weight is a probability, a count of samples or a stated percentage, as the readout says.
        """
        settings = self.settings
        if settings.readout == "logprobs":
            check_first_words(answers)
            probs = self.backend.first_token(chats, answers, settings.reply_tokens, what)
            return probs * (probs.sum(axis=1, keepdims=True) >= _LEAST_MASS), []
        sampled = settings.readout == "sample"
        replies = self.backend.replies(chats, settings.samples if sampled else None, settings.reply_tokens, what)
        weights = np.zeros((len(chats), len(answers)))
        for row, drawn in zip(weights, replies, strict=True):
            for text in (self._answering_part(reply, answers) for reply in drawn):
                if sampled and (answer := chosen_answer(text, answers)) is not None:
                    row[answer] += 1
                elif not sampled and (shares := stated_shares(text, answers)) is not None:
                    row += 100 * shares
        return weights, replies

    def _tally(self, what: str, weights: Floats) -> None:
        """Count the usable and unusable answers among `weights`, (items, orders, labels), for the meta file."""
        totals, readout = weights.sum(axis=-1), self.settings.readout
        answers = totals.size * (self.settings.samples if readout == "sample" else 1)
        usable = int(totals.sum()) if readout == "sample" else int((totals > 0).sum())
        lacking = int(((weights == 0).any(axis=-1) & (totals > 0)).sum())
        self._tallies.setdefault(what, Counter()).update(
            items=len(weights),
            answers=answers,
            unusable_answers=answers - usable,
            items_without_an_answer=int((totals.sum(axis=1) == 0).sum()),
            answers_lacking_an_option=lacking if readout == "logprobs" else 0,
        )
        if readout == "logprobs":
            self._outside[what] = self._outside.get(what, 0.0) + float(np.maximum(1 - totals, 0).sum())

    def log_probs(self, items: Items) -> Floats:
        if not items.keys:
            return self._ask(items)
        if items not in self._task_answers:  # a task is asked for twice: to fit, and to predict
            self._task_answers[items] = self._ask(items)
        return self._task_answers[items]

    def _ask(self, items: Items) -> Floats:
        """Ask about each item in each order, and return the logarithm of the mean answer, (n, labels)."""
        settings, labels = self.settings, len(items.labels)
        orders = self.prompt.orders(labels, settings.orders)
        is_stated = settings.readout == "stated"
        chats = self.prompt.chats(items, orders, self.examples, stated=is_stated, reason=settings.reason)
        weights, replies = self._weights(chats, self.prompt.answers_for(items.labels), f"{self.name} on {items.what}")
        weights = weights.reshape(len(items), len(orders), labels)
        if self.prompt.answers == "letters":  # a letter names a position
            weights = np.take_along_axis(weights, np.argsort(orders, axis=1)[None], axis=-1)
        self._tally(items.what, weights)
        totals = weights.sum(axis=-1, keepdims=True)
        answered = (totals > 0).sum(axis=1)
        unanswered = np.flatnonzero(answered == 0)
        if unanswered.size and settings.invalid is None:
            reply = f" The options must hold {_LEAST_MASS:.0%} of the probability."
            if replies:
                reply = f" It replied {quoted(replies[unanswered[0] * len(orders)][0].text)}."
            causes = "".join(f"\n{warning}" for warning in self._backend_warnings())
            raise InputError(
                f"{self.name}: no usable answer for {len(unanswered):,} of {counted(len(items), 'item')} of "
                f"{items.what}, the first being {quoted(items.texts[unanswered[0]][0])}.{reply} Change --prompt or "
                "--readout, or give such items the uniform distribution with --invalid uniform. The replies are "
                f"kept.{causes}"
            )
        probs = (weights / np.where(totals > 0, totals, 1)).sum(axis=1) / np.maximum(answered, 1)
        probs[unanswered] = 1 / labels
        if settings.smooth:
            votes = totals.sum(axis=1) if settings.readout == "sample" else 100.0
            probs = (probs * votes + settings.smooth) / (votes + settings.smooth * labels)
        return logarithm(probs)

    def _description(self) -> Spec:
        return {**self.backend.spec(), "asking": asdict(self.settings), "prompt": asdict(self.prompt)}

    def spec(self) -> Spec:
        return {"kind": "language", **self._description(), **self.examples.spec()}

    def _backend_warnings(self) -> list[str]:
        return [f"{self.name}: {warning}" for warning in self.backend.warnings()]

    def _warnings(self, what: str, account: dict[str, Any]) -> list[str]:
        """Return a warning if the account of the answers on `what` shows that many were of little use."""
        faults = []
        if account["unusable"] > _MUCH_UNUSABLE:
            faults.append(f"only {1 - account['unusable']:.0%} of its answers are usable")
        if account.get("outside", 0) > _MUCH_OUTSIDE:
            faults.append(f"only {1 - account['outside']:.0%} of its first token's probability is on the options")
        if unanswered := account["items_without_an_answer"]:
            faults.append(f"{counted(unanswered, 'item')} with no usable answer got the uniform distribution")
        if lacking := account["answers_lacking_an_option"]:
            faults.append(
                f"in {counted(lacking, 'answer')} an option was not among the top log-probabilities, and got 0"
            )
        if not faults:
            return []
        return [f"{self.name} on {what}: {'; '.join(faults)}. Another --prompt or --readout may suit it better."]

    def facts(self) -> dict[str, Any]:
        accounts: dict[str, dict[str, Any]] = {}
        for what, tally in self._tallies.items():
            accounts[what] = {**tally, "unusable": tally["unusable_answers"] / tally["answers"]}
            if what in self._outside:
                accounts[what]["outside"] = self._outside[what] / tally["answers"]
        warnings = [warning for what, account in accounts.items() for warning in self._warnings(what, account)]
        warnings += self._backend_warnings()
        if pasted := self.examples.pasted:
            warnings.append(
                f"{self.prompt.name} quotes {counted(len(pasted), 'dev item')} ({some(pasted)}), so dev scores and "
                "fits on dev flatter it. With --shots, no item is shown its own answer."
            )
        settings = {key: value for key, value in self._description().items() if key != "adapter"}
        results = {"answers": accounts, "usage": self.backend.usage(), "warnings": warnings}
        return settings | self.examples.facts() | self.backend.facts() | results

    def parameters_per_item(self, items: Items) -> int | None:
        count: int | None = self.backend.facts().get("parameters")
        return None if count is None else count * len(self.prompt.orders(len(items.labels), self.settings.orders))
