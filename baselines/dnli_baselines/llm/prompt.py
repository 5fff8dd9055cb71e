"""Prompts: reading a prompt file, and filling it with an item, an order of the options and answered examples."""

import itertools
import math
import string
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from dnli_baselines.cache import key_of
from dnli_bench.data.labels import NLI_LABELS, label_columns
from dnli_bench.data.task import ABDUCTIVE, PAIR, SINGLE, Inputs, item_key
from dnli_bench.io.errors import InputError, UsageError
from dnli_bench.io.messages import quoted, some
from dnli_bench.io.sources import fault_in, read_text
from dnli_bench.predictions.writing import NO_SOFT_LABELS

BUILT_IN = {path.stem: path for path in sorted(Path(__file__).with_name("prompts").glob("*.toml"))}
MOST_ORDERS = 6

_TEXTS = {*PAIR, *ABDUCTIVE, *SINGLE}
_ONE_ANSWER = {"letters": "one letter", "words": "one of the options"}
_HOW_MANY = "If 100 people answered, how many would choose each option?"
_INSTRUCTIONS = {
    "choose": "Answer with {one} only.",
    "state": _HOW_MANY + " Reply only in the form {form}.",
    "reason": 'Reason briefly first. Then end with the line "Answer: X", where X is {one}.',
    "reason_state": _HOW_MANY + ' Reason briefly first. Then end with the line "Answer: {form}".',
}
_SCHEMA = Path(__file__).with_name("prompt.schema.json")

Order = tuple[int, ...]
"""An order of the options, as the index of the label at each position."""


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


@dataclass(frozen=True)
class Example:
    """One answered example: an item's texts, its majority label and its shares of the votes.

    `origin` says where the example is found, and holds no text. `by_reference` names the fields that can be read again
    from there, and that a predictor therefore leaves out.
    """

    texts: tuple[str, ...]
    label: int
    shares: tuple[float, ...]
    origin: Mapping[str, Any] = field(hash=False)
    by_reference: tuple[str, ...] = ()

    @cached_property
    def key(self) -> tuple[str, ...]:
        """The key by which the example counts as the same as an item."""
        return item_key(self.texts)

    def spec(self) -> dict[str, Any]:
        """Return what a predictor stores of the example."""
        own = {"texts": list(self.texts), "label": self.label, "shares": list(self.shares)}
        return {**self.origin, **{name: value for name, value in own.items() if name not in self.by_reference}}


@dataclass(frozen=True)
class Examples:
    """The examples for one task's prompts. Each prompt shows `shots` of those `drawn`.

    One spare is drawn, which stands in where an item would meet itself. `pasted` holds the uids of the dev items that
    the prompt's own text quotes, and `track` allows for those too. `file` describes the file that they were drawn from,
    if any.
    """

    shots: int = 0
    drawn: tuple[Example, ...] = ()
    track: str = NO_SOFT_LABELS
    pasted: tuple[str, ...] = ()
    file: Mapping[str, Any] | None = field(default=None, hash=False)

    def shown_with(self, texts: tuple[str, ...]) -> list[Example]:
        """Return the examples for the item with these texts, which is never among them."""
        key = item_key(texts)
        return [example for example in self.drawn if example.key != key][: self.shots]

    @property
    def digest(self) -> str:
        """A hash of all that the examples show, by which a predictor knows that it has found them again."""
        shown = [(each.texts, each.label, [f"{share:.0%}" for share in each.shares]) for each in self.drawn]
        return key_of(shown)

    def spec(self) -> dict[str, Any]:
        """Return what a predictor stores of the examples."""
        if not self.shots:
            return {}
        return {"examples": {"shots": self.shots, "sha256": self.digest, "drawn": [e.spec() for e in self.drawn]}}

    def facts(self) -> dict[str, Any]:
        """Return what a meta file records of the examples, which is none of their text."""
        facts: dict[str, Any] = {}
        if self.shots:
            facts["examples"] = {"shots": self.shots, "drawn": [dict(example.origin) for example in self.drawn]}
        if self.file:
            facts["examples"]["file"] = dict(self.file)
        if self.pasted:
            facts["dev_items_in_prompt"] = list(self.pasted)
        return facts


def _placeholders(template: str) -> set[str]:
    """Return what stands between each pair of braces in a template, with any conversion or format."""
    found = set()
    for _, name, spec, conversion in string.Formatter().parse(template):
        if name is None:
            continue
        if conversion:
            name += f"!{conversion}"
        if spec:
            name += f":{spec}"
        found.add(name)
    return found


def _placeholder_texts(inputs: Inputs, texts: Sequence[str]) -> dict[str, str]:
    """Return each placeholder's text on one line, where it cannot pose as an option or an instruction."""
    return {name: " ".join(text.split()) for name, text in zip(inputs.fields, texts, strict=True)}


def _all_orders(labels: int) -> Iterator[Order]:
    """Yield every order of so many labels, in sets of rotations, each of which puts every label in every place once."""
    for rest in itertools.permutations(range(1, labels)):
        order = (0, *rest)
        for start in range(labels):
            yield order[start:] + order[:start]


@dataclass(frozen=True)
class Prompt:
    """A prompt file: the templates of the question, of the system text and of each label's option.

    `answers` says whether the model replies with "letters" or with the options' "words". `instructions` replace the
    built-in sentences that tell it how to reply.
    """

    name: str
    question: str
    system: str = ""
    answers: str = "letters"
    options: Mapping[str, str] = field(default_factory=dict)
    instructions: Mapping[str, str] = field(default_factory=dict)

    @property
    def fields(self) -> set[str]:
        """The names of the item's texts that the prompt shows."""
        return set().union(*map(_placeholders, (self.system, self.question, *self.options.values()))) & _TEXTS

    @property
    def takes_examples(self) -> bool:
        """Whether the question alone shows a whole item, as it must to show an example."""
        return not _placeholders(self.system)

    def suits(self, inputs: Inputs) -> bool:
        """Say whether the prompt can ask about items with these texts and labels."""
        named = label_columns(list(self.options), inputs.labels)
        covered = not self.options or (named is not None and len(named) == len(inputs.labels))
        return covered and self.fields <= set(inputs.fields)

    def _option_templates(self, labels: Sequence[str]) -> list[str]:
        """Return the template of each label's option, which by default is the label itself."""
        if not self.options:
            return [label.replace("{", "{{").replace("}", "}}") for label in labels]
        named = dict(zip(label_columns(list(self.options), labels) or (), self.options.values(), strict=True))
        return [named[label] for label in range(len(labels))]

    def answers_for(self, labels: Sequence[str]) -> list[str]:
        """Return the replies that count as answers: a letter for each position, or a text for each label."""
        if self.answers == "words":
            return [template.format() for template in self._option_templates(labels)]
        if len(labels) > len(string.ascii_uppercase):
            raise UsageError(f'{len(labels)} labels are too many to letter. Give a --prompt with answers = "words".')
        return list(string.ascii_uppercase[: len(labels)])

    def orders(self, labels: int, wanted: int | None) -> list[Order]:
        """Return `wanted` orders of the options: by default all of them, or as many rotations as MOST_ORDERS allows."""
        if "options" not in _placeholders(self.question):
            return [tuple(range(labels))]
        if wanted is None and labels > MOST_ORDERS:
            rotations = list(itertools.islice(_all_orders(labels), labels))
            return [rotations[step * labels // MOST_ORDERS] for step in range(MOST_ORDERS)]
        count = wanted or (math.factorial(labels) if math.factorial(labels) <= MOST_ORDERS else labels)
        return list(itertools.islice(_all_orders(labels), count))

    def _question(self, inputs: Inputs, texts: Sequence[str], order: Order) -> str:
        """Return the question about one item, with its options in this order."""
        values, templates = _placeholder_texts(inputs, texts), self._option_templates(inputs.labels)
        marks = ["-"] * len(order)
        if self.answers == "letters":
            marks = [f"{name}." for name in self._names(inputs, order)]
        options = [" ".join(templates[label].format(**values).split()) for label in order]
        lines = [f"{mark} {option}" for mark, option in zip(marks, options, strict=True)]
        return self.question.format(options="\n".join(lines), **values).strip()

    def _names(self, inputs: Inputs, order: Order) -> list[str]:
        """Return what a reply calls the option at each position."""
        answers = self.answers_for(inputs.labels)
        return answers if self.answers == "letters" else [" ".join(answers[label].split()) for label in order]

    def _instruction(self, names: Sequence[str], *, stated: bool, reason: bool) -> str:
        """Return the sentence that tells the model in which form to reply."""
        at_once, after_reasoning = ("state", "reason_state") if stated else ("choose", "reason")
        key = after_reasoning if reason else at_once
        form = ", ".join(f"{name}: N%" for name in names)
        return self.instructions.get(key, _INSTRUCTIONS[key]).format(one=_ONE_ANSWER[self.answers], form=form)

    def _answered_example(self, inputs: Inputs, example: Example, order: Order, *, stated: bool) -> str:
        """Return an example's question and its answer.

        Its options are in the same order as the item's, so its answer follows its label from letter to letter.
        """
        names = dict(zip(order, self._names(inputs, order), strict=True))
        if stated:
            answer = ", ".join(f"{name}: {example.shares[label]:.0%}" for label, name in names.items())
        else:
            answer = names[example.label]
        return f"{self._question(inputs, example.texts, order)}\nAnswer: {answer}"

    def chats(
        self, inputs: Inputs, orders: Sequence[Order], examples: Examples, *, stated: bool, reason: bool
    ) -> list[Chat]:
        """Return, item by item, one chat for each order.

        Examples share the item's message, because Ollama drops earlier messages that do not fit and leaves no sign.
        """
        chats, endings, answered = [], {}, {}
        for order in orders:
            endings[order] = self._instruction(self._names(inputs, order), stated=stated, reason=reason)
            for example in examples.drawn:
                answered[example, order] = self._answered_example(inputs, example, order, stated=stated)
        for texts in inputs.texts:
            system, shown = self.system.format(**_placeholder_texts(inputs, texts)), examples.shown_with(texts)
            is_cued = bool(shown) and not reason
            for order in orders:
                asked = f"{self._question(inputs, texts, order)}\n{endings[order]}".strip()
                if is_cued:
                    asked += "\nAnswer:"
                user = "\n\n".join([*(answered[example, order] for example in shown), asked])
                chats.append(Chat(system, user, reason, is_cued))
        return chats


def checked_prompt(name: str, table: Mapping[str, Any], where: str) -> Prompt:
    """Return the prompt that a table of keys describes, or raise an error that names the file `where`."""

    def refuse(fault: str) -> InputError:
        return InputError(f"{where}: {fault} `dnli-bench prompt nli` prints a prompt to start from.")

    if fault := fault_in(table, _SCHEMA):
        raise refuse(fault)
    prompt = Prompt(name, **{"question": "", **table})
    allowed = [
        (prompt.question, {*_TEXTS, "options"}),
        (prompt.system, _TEXTS),
        *((option, _TEXTS if prompt.answers == "letters" else set()) for option in prompt.options.values()),
        *((line, {"form"} if key.endswith("state") else set()) for key, line in prompt.instructions.items()),
    ]
    for template, names in allowed:
        try:
            unknown = sorted(_placeholders(template) - names)
        except ValueError as error:
            raise refuse(f"{quoted(template)} has a stray brace. Write {{{{ or }}}} for one.") from error
        if unknown:
            known = ", ".join(f"{{{each}}}" for each in sorted(names)) or "none"
            raise refuse(f"{quoted('{' + unknown[0] + '}')} is no placeholder here ({known}). Write {{{{ for a brace.")
    if not prompt.fields:
        raise refuse("the question shows none of the item's texts. Add {premise} and {hypothesis}, or {text}.")
    if prompt.answers == "letters" and "options" not in _placeholders(prompt.question):
        raise refuse('the question has no {options}, so no letter has a meaning. Add it, or set answers = "words".')
    return prompt


def load_prompt(name: str) -> Prompt:
    """Read a built-in prompt, a TOML file, or any other file, which then holds the question alone."""
    path = BUILT_IN.get(name, Path(name))
    if not path.exists():
        raise InputError(f"--prompt {name}: no such file. Choose {', '.join(BUILT_IN)}, or a file.")
    text = read_text(path)
    try:
        is_toml = path.suffix.casefold() == ".toml" or any(line.startswith("question =") for line in text.splitlines())
        table = tomllib.loads(text) if is_toml else {"question": text}
    except (ValueError, RecursionError) as error:
        raise InputError(f"{name}: not valid TOML: {error}. Start from `dnli-bench prompt nli`.") from error
    return checked_prompt(name if name in BUILT_IN else path.name, table, name)


def choose_prompt(given: Sequence[Prompt], inputs: Inputs) -> Prompt:
    """Return the user's prompt for this kind of task, or else the built-in one."""
    suited = [prompt for prompt in given if prompt.suits(inputs)]
    if len(suited) > 1:
        raise UsageError(f"--prompt: {some([prompt.name for prompt in suited])} suit the same task. Give one of them.")
    is_nli = len(inputs.labels) == len(NLI_LABELS) and label_columns(inputs.labels, NLI_LABELS) is not None
    usual = {PAIR: "nli" if is_nli else "pair", ABDUCTIVE: "alpha", SINGLE: "text"}[inputs.fields]
    if not suited and not load_prompt(usual).suits(inputs):
        raise UsageError(f"No built-in prompt has the labels {some(inputs.labels, 10)}. Write one for --prompt.")
    return suited[0] if suited else load_prompt(usual)
