"""Reading a model's tokens and replies. What does not plainly name an answer is no answer."""

import re
from collections.abc import Sequence

import numpy as np

from dnli_baselines.language.backend import Reply
from dnli_bench.arrays import Floats
from dnli_bench.errors import UsageError
from dnli_bench.text import some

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
