"""Putting a prediction's values in the task's label order, or refusing to guess."""

from collections.abc import Sequence

from dnli_bench.records.distributions import Spread
from dnli_bench.records.labels import label_columns, label_index, label_number
from dnli_bench.records.problems import RowError
from dnli_bench.tasks.task import Task
from dnli_bench.text import counted, some

# Wide enough for probabilities rounded to two decimals beside their exact logits.
_AGREEMENT = 0.011


class Columns:
    """`order` is the label at each position of a plain list; `by_position` says whether any row relied on it."""

    def __init__(self, task: Task, label_order: Sequence[str] | None) -> None:
        self._task = task
        stated = label_columns(label_order, task.labels) if label_order else None
        self.is_stated = stated is not None and len(stated) == len(task.labels)
        self.order = stated if stated and self.is_stated else list(range(len(task.labels)))
        self.by_position = False
        self._sources: dict[tuple[object, bool], list[int] | None] = {}

    def values(self, spreads: tuple[Spread, ...]) -> Sequence[float]:
        first = self._arranged(spreads[0])
        for other in spreads[1:]:
            values = self._arranged(other)
            if (
                len(values) == len(first)
                and (gap := max(abs(a - b) for a, b in zip(first, values, strict=True))) > _AGREEMENT
            ):
                raise RowError(
                    "Fields disagree",
                    f'its "{spreads[0].kind}" and "{other.kind}" disagree by up to {gap:.2f}. Remove the stale one.',
                )
        return first

    def _arranged(self, spread: Spread) -> Sequence[float]:
        if spread.kind == "score":
            if not self._task.is_graded:
                message = f'one number is enough for UNLI only. Give "probs" over {some(self._task.labels)}.'
                raise RowError("Wrong labels", message)
            return spread.values
        shape = (spread.names or len(spread.values), spread.kind == "counts")
        if shape not in self._sources:
            sources = self._find_sources(spread)
            self._sources[shape] = None if sources == list(range(len(spread.values))) else sources
        if (found := self._sources[shape]) is None:
            return spread.values
        return [0.0 if source < 0 else spread.values[source] for source in found]

    def _find_sources(self, spread: Spread) -> list[int]:
        """For each of the task's labels, where its value is in the spread; -1 for a label that got no votes."""
        labels, names, size = self._task.labels, spread.names, len(spread.values)
        example = "e,n,c" if labels[0] == "entailment" else ",".join(labels[:10])
        columns = label_columns(names, labels) if names else None
        if names and columns is None:
            numbers = [number for name in names if (number := label_number(name)) is not None]
            if len(set(numbers)) < size:
                unknown = [name for name in names if label_index(name, labels) is None]
                fault = f"{some(unknown)} is not a label" if unknown else f"{some(names)} name a label twice"
                raise RowError("Wrong labels", f"{fault} of {self._task.name}. Use {some(labels, 10)}.")
            if not self.is_stated:
                message = f"{some(names)} do not say which label is which. Pass --label-order with the labels from "
                raise RowError("Ambiguous labels", message + f"the lowest number up, such as {example}.")
            if size == len(labels):
                columns = [self.order[sorted(numbers).index(number)] for number in numbers]
                self.by_position = True
        elif names is None and size == len(labels):
            if not (self.is_stated or self._task.labels_are_ordered):
                message = f"the gold gives its labels no order. Key the values, or pass --label-order {example}."
                raise RowError("Ambiguous labels", message)
            columns, self.by_position = self.order, True
        if columns is None or (size < len(labels) and spread.kind != "counts"):
            message = f"has {counted(size, 'value')}, but {self._task.name} has the labels {some(labels, 10)}."
            raise RowError("Wrong labels", f"{message} Give one for each (a pipeline needs top_k=None).")
        return [columns.index(label) if label in columns else -1 for label in range(len(labels))]
