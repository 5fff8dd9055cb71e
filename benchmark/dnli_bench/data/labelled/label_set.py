"""Finding the labels of a file's votes, their order, and each item's weights over them."""

import itertools
import math
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from dnli_bench.data import Floats
from dnli_bench.data.labelled.layout import Stated
from dnli_bench.data.labelled.votes import Votes
from dnli_bench.data.labels import NLI_LABELS, LabelIndex, label_columns, usual_label
from dnli_bench.io.errors import InputError, Problems, UsageError
from dnli_bench.io.fields import as_name, number_in
from dnli_bench.io.messages import counted, quoted, some

MAX_LABELS = 1000

_MAYBE_NO_VOTE = re.compile(r"(?i:na|n/a|null|skip|skipped)|None|\?|#[A-Z/0]+[!?]")  # the last: a spreadsheet's errors


@dataclass(frozen=True)
class LabelSet:
    """A task's labels, and the orders that they have.

    `listed` is the label at each position of a plain list, or None if nothing gives the labels an order. `scale` is the
    labels from lowest to highest, if they are a scale.
    """

    names: tuple[str, ...]
    listed: tuple[int, ...] | None
    scale: tuple[int, ...] | None = None

    @property
    def is_ordered(self) -> bool:
        return self.listed is not None

    def __str__(self) -> str:
        names = [self.names[index] for index in self.scale] if self.scale else self.names
        return f"{len(names):,} {'labels on a scale' if self.scale else 'labels'}: {some(names, 12)}"


def _in_order(names: Sequence[str]) -> LabelSet:
    """Return labels whose plain lists follow the order of these names."""
    return LabelSet(tuple(names), tuple(range(len(names))))


def _numbers(names: Sequence[str]) -> list[float] | None:
    """Return the numbers that names spell, or None unless each spells a finite one."""
    found = [number for name in names if (number := number_in(name)) is not None and math.isfinite(number)]
    return found if len(found) == len(names) else None


def stated_labels(names: tuple[str, ...]) -> LabelSet:
    """Return the labels that the user listed. NLI's get their usual names and order, however they were listed."""
    columns = label_columns(names, NLI_LABELS) if len(names) == len(NLI_LABELS) else None
    return LabelSet(NLI_LABELS, tuple(columns)) if columns else _in_order(names)


def drop_flags(votes: Sequence[str]) -> str:
    """Return the flags that drop these votes, ready to paste."""
    return " ".join(f"--drop-vote{'=' if vote.startswith('-') else ' '}{shlex.quote(vote)}" for vote in votes)


def _warn_of_odd_votes(votes: Votes, names: list[str], problems: Problems) -> None:
    """Warn of votes that are unlike the others, and of marks for no vote that could be labels."""
    odd = [name for name in names if _MAYBE_NO_VOTE.fullmatch(name)]
    words = [name for name in names if _numbers([name]) is None]
    is_nli = set(map(usual_label, names)) >= set(NLI_LABELS)
    if is_nli:
        odd = [name for name in names if usual_label(name) not in NLI_LABELS]
    elif 2 * len(words) < len(names):
        odd = words
    if odd:
        problems.warn(
            f"{votes.source}: votes for {some(odd)} count as a label. If they are spoilt, pass {drop_flags(odd[:5])}"
        )
    if not is_nli and (marks := [mark for mark in ("-", "null") if f"for {quoted(mark)}" in votes.left_out]):
        problems.warn(f"{votes.source}: {some(marks)} was read as no vote. If it is a label, list it in --gold-labels.")


def _inferred(files: Sequence[Votes], problems: Problems) -> LabelSet:
    """Return the labels that the files' votes show, in an order only if the files or the labels give one."""
    source = files[0].source
    names = sorted((name.strip() for votes in files for name in votes.names if isinstance(name, str)), reverse=True)
    if not names:
        size = int(np.count_nonzero(files[0].item == 0))
        labels = NLI_LABELS if size == len(NLI_LABELS) else tuple(str(number + 1) for number in range(size))
        if size > 1:
            shown = ", ".join([*labels[:12], "…"] if size > 12 else labels)
            problems.warn(f"{source}: its lists name no labels; read as {shown}. Change that with --gold-labels.")
        return _in_order(labels)
    spellings = {(as_name(name) or name).casefold(): name for name in names}
    keyed = [votes for votes in files if votes.layout.kind not in ("vote", "votes")]
    orders = {tuple(votes.common_order()) for votes in keyed if any(isinstance(name, str) for name in votes.names)}
    is_listed_once = len(orders) == 1 and len(next(iter(orders))) == len(spellings)
    if not keyed:
        _warn_of_odd_votes(files[0], sorted(spellings.values()), problems)
    usual = {usual_label(name) for name in spellings}
    if usual <= set(NLI_LABELS) and not (len(usual) == 2 and is_listed_once):
        return _in_order(NLI_LABELS)
    if is_listed_once:
        return _in_order(orders.pop())
    if (numbers := _numbers(list(spellings))) is not None:
        return _in_order([name for _, name in sorted(zip(numbers, spellings.values(), strict=True))])
    return LabelSet(tuple(spellings[key] for key in sorted(spellings)), None)


def _scale(labels: LabelSet, stated: Stated, source: str, problems: Problems) -> tuple[int, ...]:
    """Return the labels' indices from lowest to highest, by the stated order or by their numbers."""
    numbers = _numbers(labels.names)
    if stated.labels and labels.listed:
        if numbers and numbers not in (sorted(numbers), sorted(numbers, reverse=True)):
            problems.warn(
                f"{source}: the scale is taken as stated, {some(labels.names, 12)}, though these numbers are out of "
                "order. If that is not meant, list the labels from lowest to highest."
            )
        return labels.listed
    if numbers is None:
        raise UsageError(
            f"--ordinal needs the order of {some(labels.names, 12)}. List them in --gold-labels, lowest first. If "
            f"these are annotators' columns, say so instead: give {stated.flag} the role votes=A+B+C."
        )
    if len({round(high - low, 9) for low, high in itertools.pairwise(sorted(numbers))}) > 1:
        problems.warn(
            f"{source}: the labels {some(labels.names, 12)} are unevenly spaced, but each is one step of the scale. If "
            "a value got no vote, list the whole scale in --gold-labels."
        )
    return tuple(sorted(range(len(numbers)), key=numbers.__getitem__))


def find_labels(files: Sequence[Votes], stated: Stated, ordinal: bool, problems: Problems) -> LabelSet:
    """Return the labels of a gold file and any dev file, as the user stated them or as their votes show."""
    labels = stated_labels(stated.labels) if stated.labels else _inferred(files, problems)
    if not 2 <= len(labels.names) <= MAX_LABELS:
        left_out = "".join(f", and left out the votes {why}" for why in files[0].left_out)
        raise InputError(
            f"{files[0].source}: has {counted(len(labels.names), 'label')} in {files[0].layout}, not 2 to "
            f"{MAX_LABELS}{left_out}. Name the labels with --gold-labels, or the right field with --gold-columns."
        )
    return replace(labels, scale=_scale(labels, stated, files[0].source, problems)) if ordinal else labels


def weights_of(votes: Votes, labels: LabelSet, problems: Problems) -> Floats:
    """Return the counts or shares as they were written, as (items, labels)."""
    index_of, listed = LabelIndex(labels.names), dict(enumerate(labels.listed or ()))
    columns = [index_of(name) if isinstance(name, str) else listed.get(name, -1) for name in votes.names]
    unknown = [str(name) for name, column in zip(votes.names, columns, strict=True) if column is None]
    remedy = f"pass {drop_flags(unknown)}" if len(unknown) <= 10 else "name the right field with --gold-columns."
    for name in unknown[:MAX_LABELS]:
        message = f"{quoted(name)} is none of {some(labels.names, 10)}. Add it to --gold-labels, or {remedy}"
        for item in votes.items_with(name):
            problems.add("Wrong labels", votes.place(item), message)
    for item in votes.items_with_wrong_length(len(listed)):
        message = f"its values do not match the labels {some(labels.names, 10)}. Key them by label."
        problems.add("Wrong labels", votes.place(item), message)
    return votes.weights([-1 if column is None else column for column in columns], len(labels.names))
