"""The labels of some Votes, their order, and each item's weights over them."""

import itertools
import math
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from dnli_bench.arrays import Floats
from dnli_bench.errors import InputError, UsageError
from dnli_bench.records.cells import as_name, number_in
from dnli_bench.records.labels import NLI_LABELS, LabelIndex, label_columns, usual_label
from dnli_bench.records.problems import Problems, place
from dnli_bench.tasks.labelled.layout import Stated
from dnli_bench.tasks.labelled.votes import Votes
from dnli_bench.tasks.labelled.wide import MULTI_LABEL
from dnli_bench.text import counted, quoted, some

MAX_LABELS = 1000

_MAYBE_NO_VOTE = {"na", "n/a", "?", "skip", "skipped"}
_MANY_ITEMS = 10


@dataclass(frozen=True)
class LabelSet:
    """`listed` is the label at each position of a plain list; None if nothing gives the labels an order.

    `scale` is the labels from lowest to highest, if they are a scale.
    """

    names: tuple[str, ...]
    listed: tuple[int, ...] | None
    scale: tuple[int, ...] | None = None

    @property
    def is_ordered(self) -> bool:
        return self.listed is not None

    def __str__(self) -> str:
        names = [self.names[index] for index in self.scale] if self.scale else self.names
        return f"{len(names):,} labels{' on a scale' * bool(self.scale)}: {some(names, 12)}"


def _in_order(names: Sequence[str]) -> LabelSet:
    return LabelSet(tuple(names), tuple(range(len(names))))


def _numbers(names: Sequence[str]) -> list[float] | None:
    found = [number for name in names if (number := number_in(name)) is not None and math.isfinite(number)]
    return found if len(found) == len(names) else None


def stated_labels(names: tuple[str, ...]) -> LabelSet:
    """NLI's labels always have their usual names and order, however the file lists them."""
    columns = label_columns(names, NLI_LABELS) if len(names) == len(NLI_LABELS) else None
    return LabelSet(NLI_LABELS, tuple(columns)) if columns else _in_order(names)


def _inferred(files: Sequence[Votes], problems: Problems) -> LabelSet:
    source, seen = files[0].source, [name for votes in files for name in votes.names]
    if not (names := sorted((name.strip() for name in seen if isinstance(name, str)), reverse=True)):
        size = int(np.count_nonzero(np.asarray(files[0].item) == 0))
        labels = NLI_LABELS if size == len(NLI_LABELS) else tuple(str(number + 1) for number in range(size))
        if size > 1:
            shown = ", ".join(labels[:12]) + ", …" * (size > 12)
            problems.warn(f"{source}: its lists name no labels; read as {shown}. Change that with --gold-labels.")
        return _in_order(labels)
    spellings = {(as_name(name) or name).casefold(): name for name in names}
    orders = {order for votes in files for order in votes.orders}
    is_listed_once = len(orders) == 1 and len(next(iter(orders))) == len(spellings)
    usual = {usual_label(name) for name in spellings}
    if usual <= set(NLI_LABELS) and not (len(usual) == 2 and is_listed_once):
        return _in_order(NLI_LABELS)
    odd = [name for key, name in spellings.items() if key in _MAYBE_NO_VOTE]
    if usual >= set(NLI_LABELS):
        odd = [name for name in spellings.values() if usual_label(name) not in NLI_LABELS]
    if odd and not orders:
        flags = " ".join(f"--drop-vote {shlex.quote(name)}" for name in odd[:5])
        problems.warn(f"{source}: votes for {some(odd)} count as a label. If they are spoilt, pass {flags}")
    if is_listed_once:
        return _in_order([name.strip() for name in orders.pop()])
    if (numbers := _numbers(list(spellings))) is not None:
        return _in_order([name for _, name in sorted(zip(numbers, spellings.values(), strict=True))])
    return LabelSet(tuple(spellings[key] for key in sorted(spellings)), None)


def _scale(labels: LabelSet, stated: Stated, source: str, problems: Problems) -> tuple[int, ...]:
    if stated.labels and labels.listed:
        return labels.listed
    if (numbers := _numbers(labels.names)) is None:
        raise UsageError(
            f"--ordinal needs the order of {some(labels.names, 12)}. List them in --gold-labels, lowest first. If "
            f"these are annotators' columns, say so instead: {stated.flag} votes=A+B+C"
        )
    if len({round(high - low, 9) for low, high in itertools.pairwise(sorted(numbers))}) > 1:
        problems.warn(
            f"{source}: the labels {some(labels.names, 12)} are unevenly spaced, but each is one step of the scale. If "
            "a value got no vote, list the whole scale in --gold-labels."
        )
    return tuple(sorted(range(len(numbers)), key=numbers.__getitem__))


def _refuse_ticks(votes: Votes, stated: Stated) -> None:
    """Counts that never pass 1, yet several to an item."""
    is_ticked = len(votes) >= _MANY_ITEMS and max(votes.weight, default=0) == 1 and max(votes.totals) > 1
    if is_ticked and votes.layout.kind == "counts" and "counts" not in stated.columns:
        raise InputError(
            f"{votes.source}: no label of any item has more than one vote. If they mark the labels that apply, "
            f"{MULTI_LABEL}. If they are votes, pass {stated.flag_for(counts=votes.layout.answers[0].title)}"
        )


def find_labels(files: Sequence[Votes], stated: Stated, ordinal: bool, problems: Problems) -> LabelSet:
    for votes in files:
        _refuse_ticks(votes, stated)
    labels = stated_labels(stated.labels) if stated.labels else _inferred(files, problems)
    if not 2 <= len(labels.names) <= MAX_LABELS:
        raise InputError(
            f"{files[0].source}: has {counted(len(labels.names), 'label')} in {files[0].layout}, not 2 to "
            f"{MAX_LABELS}. Name them with --gold-labels, or the right field with --gold-columns."
        )
    return replace(labels, scale=_scale(labels, stated, files[0].source, problems)) if ordinal else labels


def weights_of(votes: Votes, labels: LabelSet, problems: Problems) -> Floats:
    """(items, labels): counts or shares, as written."""

    def fault(items: Sequence[int], message: str) -> None:
        for item in items:
            uid = votes.uids[item] if votes.uids else None
            problems.add("Wrong labels", place(votes.source, votes.lines[item], uid), message)

    index_of, listed, columns = LabelIndex(labels.names), labels.listed or (), []
    for name in votes.names:
        column = index_of(name) if isinstance(name, str) else listed[name] if name < len(listed) else None
        columns.append(-1 if column is None else column)
        if column is None and isinstance(name, str):
            remedy = f"Add it to --gold-labels, or pass --drop-vote {shlex.quote(name[:60])}"
            fault(votes.items_with(name).tolist(), f"{quoted(name)} is none of {some(labels.names, 10)}. {remedy}")
    if 0 in votes.names:
        misfits = votes.misfits(len(listed)).tolist()
        fault(misfits, f"its values do not match the labels {some(labels.names, 10)}. Key them by label.")
    return votes.table(columns, len(labels.names))
