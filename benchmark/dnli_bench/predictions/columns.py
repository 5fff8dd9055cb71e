"""Putting a prediction's values in the task's label order, or refusing to guess."""

import functools
import shlex
from collections import Counter
from collections.abc import Sequence

from dnli_bench.predictions.options import ReadOptions
from dnli_bench.predictions.rows import INVALID_REMEDY
from dnli_bench.records.distributions import LOGARITHMS, Distribution
from dnli_bench.records.labels import LabelIndex, label_number
from dnli_bench.records.problems import RowError
from dnli_bench.records.rows import plain
from dnli_bench.tasks.custom_task import CustomTask
from dnli_bench.tasks.task import Task
from dnli_bench.text import counted, some

# Wide enough for probabilities rounded to two decimals beside their exact logits.
_AGREEMENT = 0.011
_UNUSABLE = {
    *("refused", "refusal", "refusals", "invalid", "unparsed", "unparseable", "unusable", "no_answer", "error", ""),
}


class LabelMatcher:
    """A matcher of predictions' values to one task's labels, by name or by position.

    `order` is the label at each position of a plain list, and `by_position` says whether any row relied on it.
    `is_stated` says whether --label-order gave it. `vote_order` is an order that the gold's votes happen to have, where
    the user stated none.

    As rows pass, `unusable` counts sampled answers that name no label, of `sampled` in all, and `uniform` the items
    that had no other. `has_zero_counts` says that some label was left with a count of 0.
    """

    def __init__(self, task: Task, options: ReadOptions) -> None:
        self._task, self._options, self._index = task, options, LabelIndex(task.labels)
        entries = [entry.rpartition("=") for entry in options.order or ()]  # each is LABEL or NAME=LABEL
        stated = self._index.columns([label for _, _, label in entries]) if entries else None
        self.is_stated = stated is not None and len(stated) == len(task.labels)
        self.order = stated if stated and self.is_stated else list(range(len(task.labels)))
        self.vote_order = list(task.vote_order) if isinstance(task, CustomTask) and not self.is_stated else []
        if self.vote_order and not task.labels_are_ordered:
            self.order = self.vote_order
        own = [name.strip() for name, _, _ in entries] if self.is_stated else []
        self._own_index = LabelIndex(own) if all(own) else LabelIndex(())
        self._label = functools.cache(self._find_label)
        self._sources = functools.lru_cache(maxsize=256)(self._find_sources)
        self.by_position = self.has_counts = self.has_zero_counts = False
        self.unusable: Counter[str] = Counter()
        self.sampled = self.uniform = 0

    def values(self, distributions: tuple[Distribution, ...]) -> Sequence[float]:
        """Return a row's probabilities in the task's order. If it has several distributions, they must agree."""
        first = self._arranged(distributions[0])
        for other in distributions[1:]:
            values = self._arranged(other)
            gap = max(abs(a - b) for a, b in zip(first, values, strict=False))
            if len(values) == len(first) and gap > _AGREEMENT:
                raise RowError(
                    "Fields disagree",
                    f'its "{distributions[0].kind}" and "{other.kind}" disagree by up to {gap:.2f}. Remove the stale '
                    "one, or choose with --columns.",
                )
        return self._smoothed(first, distributions[0]) if distributions[0].kind == "counts" else first

    def _find_label(self, name: str) -> int | None:
        """Return the index of the label that a name spells or that --label-order says it stands for, or None.

        The latter sets `by_position`.
        """
        own = self._own_index(name)
        self.by_position |= own is not None
        return self._index(name) if own is None else self.order[own]

    def _is_unusable(self, name: str, kind: str) -> bool:
        """Return whether a name stands for answers that are no label, such as "refused"."""
        if self._label(name) is not None:
            return False
        if plain(name) in _UNUSABLE:
            return True
        return kind == "counts" and bool(self._options.invalid) and label_number(name) is None

    def _smoothed(self, values: Sequence[float], counts: Distribution) -> Sequence[float]:
        """Return the shares of sampled counts after any smoothing, and tally the answers that named no label."""
        usable, added = counts.total, self._options.smooth
        for name, share in zip(counts.names or (), counts.values, strict=False):
            if share and self._is_unusable(name, "counts"):
                self.unusable[name] += round(share * counts.total)
                usable -= share * counts.total
        self.sampled += round(counts.total)
        self.has_counts |= bool(counts.values)
        self.has_zero_counts |= not added and min(values) == 0
        return [(value * usable + added) / (usable + added * len(values)) for value in values] if added else values

    def _arranged(self, found: Distribution) -> Sequence[float]:
        """Return a distribution's values in the task's order, without those of unusable answers."""
        if found.kind == "score":
            if not self._task.is_graded:
                message = f'one number is enough for UNLI only. Give "probs" over {some(self._task.labels)}.'
                raise RowError("Wrong labels", message)
            return found.values
        sources, is_whole = self._sources(found.names, len(found.values), found.kind)
        if sources is None:
            return found.values
        values = [sum([found.values[at] for at in source]) for source in sources]
        if is_whole:
            return values
        if total := sum(values):
            return [value / total for value in values]
        if not self._options.invalid:
            raise RowError("No usable answer", f"none of its answers is a label. {INVALID_REMEDY}")
        self.uniform += 1
        return [1 / len(values)] * len(values)

    def _by_number(self, names: Sequence[str]) -> list[int] | None:
        """Return the labels of names such as LABEL_0, which say where a class is and not which it is.

        Return None if the task has another number of labels.
        """
        numbers = [number for name in names if (number := label_number(name)) is not None]
        if len(set(numbers)) < len(names):
            unknown = [name for name in names if self._label(name) is None]
            fault = f"{some(unknown)} is not a label" if unknown else f"{some(names)} name a label twice"
            pairs = ",".join(f"{name}=LABEL" for name in names[:6])
            remedy = f", or say which is which: --label-order {shlex.quote(pairs)}" if len(unknown) > 1 else "."
            raise RowError("Wrong labels", f"{fault} of {self._task.name}. Use {some(self._task.labels, 10)}{remedy}")
        if len(names) != len(self.order):
            return None
        if not self.is_stated:
            message = f"{some(names)} do not say which label is which. Pass --label-order with the labels from "
            raise RowError("Ambiguous labels", message + f"the lowest number up, such as {self._example()}.")
        self.by_position = True
        rank = {number: place for place, number in enumerate(sorted(numbers))}
        return [self.order[rank[number]] for number in numbers]

    def _example(self) -> str:
        """Return an example of a value for --label-order."""
        labels = self._task.labels
        return "e,n,c" if labels[0] == "entailment" and len(labels) == 3 else shlex.quote(",".join(labels[:10]))

    def no_order(self) -> str:
        """Return the message for plain lists whose order nothing settles."""
        remedy = f"Key the values, or pass --label-order {self._example()} with the labels in the order of your lists."
        return f"the gold gives its labels no order. {remedy}"

    def _wrong_size(self, size: int, kind: str, columns: Sequence[int] | None) -> RowError:
        """Return the error for a row with another number of values than the task has labels."""
        labels, remedy = self._task.labels, "Give one for each (a pipeline needs top_k=None)."
        if kind in LOGARITHMS:
            remedy = "Give one for each (-Infinity for a label that the model left out)."
        if isinstance(self._task, CustomTask):
            lacking = [label for index, label in enumerate(labels) if columns and index not in columns] or ["VALUE"]
            to_add, to_drop = "list them all in --gold-labels", f"pass --drop-vote {shlex.quote(lacking[0][:60])}"
            if file := self._task.task_file:
                to_add, to_drop = f"add it to labels in {file}", f"move it from labels to drop_votes in {file}."
            if size > len(labels):
                remedy = f"Check that these predictions are for this task. If a label got no vote, {to_add}."
            else:
                remedy += f" If a label is a spoilt vote in the gold, {to_drop}"
        message = f"has {counted(size, 'value')}, but {self._task.name} has the labels {some(labels, 10)}."
        return RowError("Wrong labels", f"{message} {remedy}")

    def _find_sources(self, names: tuple[str, ...] | None, size: int, kind: str) -> tuple[list[list[int]] | None, bool]:
        """Return the positions of each label's values in a row, and whether that takes all its values.

        The positions are None if the values are in the task's order already.
        """
        width, places = len(self.order), list(range(size))
        columns: list[int] | None = None
        if names and self._options.names_may_mean_nothing and all(self._label(name) is None for name in names):
            names = None
        if names is not None:
            places = [at for at, name in enumerate(names) if not self._is_unusable(name, kind)]
            usable = [names[at] for at in places]
            columns = [label for name in usable if (label := self._label(name)) is not None]
            # Sampled answers may spell one label in two ways; probabilities may not.
            if len(columns if kind == "counts" else set(columns)) < len(usable):
                columns = self._by_number(usable)
        elif size == width:
            if not (self.is_stated or self._task.labels_are_ordered or self.vote_order):
                raise RowError("Ambiguous labels", self.no_order())
            columns, self.by_position = self.order, True
        if columns is None or (len(columns) < width and kind != "counts"):
            raise self._wrong_size(len(places), kind, columns)
        sources: list[list[int]] = [[] for _ in range(width)]
        for at, column in zip(places, columns, strict=True):
            sources[column].append(at)
        is_whole = len(places) == size > 0
        return None if is_whole and columns == list(range(width)) else sources, is_whole
