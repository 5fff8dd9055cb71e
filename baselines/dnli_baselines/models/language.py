"""A language model as a Model: the mean, over orders of the options, of its renormalised answers."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from dnli_baselines.llm.answers import (
    Backend,
    Chat,
    Reply,
    check_first_words,
    chosen_answer,
    conclusion_start,
    stated_shares,
)
from dnli_baselines.llm.prompt import Examples, Prompt
from dnli_baselines.models.model import Items, Spec, logarithm
from dnli_baselines.settings import PREFIX, Asking
from dnli_bench.data import Floats
from dnli_bench.io.errors import InputError
from dnli_bench.io.messages import counted, quoted, some

_MUCH_UNUSABLE = 0.05  # a higher share of unusable answers gets a warning
_MUCH_OUTSIDE = 0.25  # and so does more of the first token's probability on no option


@dataclass(eq=False)
class Prompted:
    """The model that puts one prompt to a language model, and reads its answers as `asking` says."""

    backend: Backend
    prompt: Prompt
    asking: Asking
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
        if not self.asking.reason:
            return reply.text
        start = conclusion_start(reply, answers)
        return "" if start is None else reply.text[start:]

    def _weights(self, chats: Sequence[Chat], answers: Sequence[str], what: str) -> tuple[Floats, list[list[Reply]]]:
        """Return the weight of each answer, (chats, answers), and each chat's replies if any were generated.

        A weight is a probability, a count of samples or a stated percentage, as the readout says.
        """
        asking = self.asking
        if asking.readout == "logprobs":
            check_first_words(answers)
            return self.backend.first_token(chats, answers, asking.reply_tokens, what), []
        sampled = asking.readout == "sample"
        replies = self.backend.replies(chats, asking.samples if sampled else None, asking.reply_tokens, what)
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
        totals, readout = weights.sum(axis=-1), self.asking.readout
        answers = totals.size * (self.asking.samples if readout == "sample" else 1)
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
        asking, labels = self.asking, len(items.labels)
        orders = self.prompt.orders(labels, asking.orders)
        chats = self.prompt.chats(
            items, orders, stated=asking.readout == "stated", reason=asking.reason, examples=self.examples
        )
        weights, replies = self._weights(chats, self.prompt.answers_for(items.labels), f"{self.name} on {items.what}")
        weights = weights.reshape(len(items), len(orders), labels)
        if self.prompt.answers == "letters":  # a letter names a position
            weights = np.take_along_axis(weights, np.argsort(orders, axis=1)[None], axis=-1)
        self._tally(items.what, weights)
        totals = weights.sum(axis=-1, keepdims=True)
        answered = (totals > 0).sum(axis=1)
        unanswered = np.flatnonzero(answered == 0)
        if unanswered.size and asking.invalid is None:
            reply = f" It replied {quoted(replies[unanswered[0] * len(orders)][0].text)}." if replies else ""
            causes = "".join(f"\n{warning}" for warning in self._backend_warnings())
            raise InputError(
                f"{self.name}: no usable answer for {len(unanswered):,} of {counted(len(items), 'item')} of "
                f"{items.what}, the first being {quoted(items.texts[unanswered[0]][0])}.{reply} Change --prompt or "
                "--readout, or give such items the uniform distribution with --invalid uniform. The replies are "
                f"kept.{causes}"
            )
        probs = (weights / np.where(totals > 0, totals, 1)).sum(axis=1) / np.maximum(answered, 1)
        probs[unanswered] = 1 / labels
        if asking.smooth:
            votes = totals.sum(axis=1) if asking.readout == "sample" else 100.0
            probs = (probs * votes + asking.smooth) / (votes + asking.smooth * labels)
        return logarithm(probs)

    def _settings(self) -> Spec:
        return {**self.backend.spec(), "asking": asdict(self.asking), "prompt": self.prompt.spec()}

    def spec(self) -> Spec:
        return {"kind": "language", **self._settings(), **self.examples.spec()}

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
        settings = {key: value for key, value in self._settings().items() if key != "adapter"}
        results = {"answers": accounts, "usage": self.backend.usage(), "warnings": warnings}
        return settings | self.examples.facts() | self.backend.facts() | results

    def parameters_per_item(self, items: Items) -> int | None:
        count: int | None = self.backend.facts().get("parameters")
        return None if count is None else count * len(self.prompt.orders(len(items.labels), self.asking.orders))
