"""A language model as a Model: the mean, over orders of the options, of its renormalised answers."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from dnli_baselines.language.answers import check_first_words, chosen_answer, conclusion_start, stated_shares
from dnli_baselines.language.backend import Backend, Chat, Reply
from dnli_baselines.language.examples import Examples
from dnli_baselines.language.prompt import Prompt
from dnli_baselines.language.settings import PREFIX, Asking
from dnli_baselines.models.model import Items, Spec, logarithm
from dnli_bench.arrays import Floats
from dnli_bench.errors import InputError
from dnli_bench.text import counted, quoted, some

_MUCH_UNUSABLE, _MUCH_OUTSIDE = 0.05, 0.25


@dataclass(eq=False)
class Prompted:
    backend: Backend
    prompt: Prompt
    asking: Asking
    examples: Examples
    _tallies: dict[str, Counter[str]] = field(default_factory=dict)
    _of_tasks: dict[Items, Floats] = field(default_factory=dict)
    _outside: dict[str, float] = field(default_factory=dict)

    members = ()

    @property
    def track(self) -> str:
        return self.examples.track

    @property
    def name(self) -> str:
        return f"{PREFIX}{self.backend.facts()['checkpoint']}"

    def _answering_part(self, reply: Reply, answers: Sequence[str]) -> str:
        if not self.asking.reason:
            return reply.text
        start = conclusion_start(reply, answers)
        return "" if start is None else reply.text[start:]

    def _weights(self, chats: Sequence[Chat], answers: Sequence[str], what: str) -> tuple[Floats, list[list[Reply]]]:
        """For each chat and answer: its probability, its count, or its stated percentage. Also the replies."""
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

    def _count(self, what: str, weights: Floats) -> None:
        """`weights` is (items, orders, labels)."""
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
        if items not in self._of_tasks:  # a task is asked for twice: to fit, and to predict
            self._of_tasks[items] = self._ask(items)
        return self._of_tasks[items]

    def _ask(self, items: Items) -> Floats:
        asking, labels = self.asking, len(items.labels)
        orders = self.prompt.orders(labels, asking.orders)
        chats = self.prompt.chats(
            items, orders, stated=asking.readout == "stated", reason=asking.reason, examples=self.examples
        )
        weights, replies = self._weights(chats, self.prompt.answers_for(items.labels), f"{self.name} on {items.what}")
        weights = weights.reshape(len(items), len(orders), labels)
        if self.prompt.answers == "letters":  # a letter names a position
            weights = np.take_along_axis(weights, np.argsort(orders, axis=1)[None], axis=-1)
        self._count(items.what, weights)
        totals = weights.sum(axis=-1, keepdims=True)
        answered = (totals > 0).sum(axis=1)
        if (silent := np.flatnonzero(answered == 0)).size and asking.invalid is None:
            reply = f" It replied {quoted(replies[silent[0] * len(orders)][0].text)}." if replies else ""
            causes = "".join(f"\n{warning}" for warning in self._backend_warnings())
            raise InputError(
                f"{self.name}: no usable answer for {len(silent):,} of {counted(len(items), 'item')} of {items.what}, "
                f"the first being {quoted(items.texts[silent[0]][0])}.{reply} Change --prompt or --readout, or give "
                f"such items the uniform distribution with --invalid uniform. The replies are kept.{causes}"
            )
        probs = (weights / np.where(totals > 0, totals, 1)).sum(axis=1) / np.maximum(answered, 1)
        probs[silent] = 1 / labels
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
        unusable, outside = account["unusable"], account.get("outside", 0)
        silent, lacking = account["items_without_an_answer"], account["answers_lacking_an_option"]
        found = {
            f"only {1 - unusable:.0%} of its answers are usable": unusable > _MUCH_UNUSABLE,
            f"only {1 - outside:.0%} of its first token's probability is on the options": outside > _MUCH_OUTSIDE,
            f"{counted(silent, 'item')} with no usable answer got the uniform distribution": silent,
            f"in {counted(lacking, 'answer')} an option was not among the top log-probabilities, and got 0": lacking,
        }
        if faults := "; ".join(fault for fault, holds in found.items() if holds):
            return [f"{self.name} on {what}: {faults}. Another --prompt or --readout may suit it better."]
        return []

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

    def weights_used(self, items: Items) -> int | None:
        count: int | None = self.backend.facts().get("parameters")
        return count and count * len(self.prompt.orders(len(items.labels), self.asking.orders))
