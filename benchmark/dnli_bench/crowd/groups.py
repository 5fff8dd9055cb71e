"""Whether groups of annotators vote differently: reading what is known about them, and the permutation test."""

import itertools
import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dnli_bench.crowd.figures import Crowd, dot, ratio, t_95
from dnli_bench.data import Bools, Floats, Indices
from dnli_bench.data.labels import is_no_vote
from dnli_bench.data.task import Task
from dnli_bench.io.errors import InputError, Problems, UsageError
from dnli_bench.io.fields import ANNOTATOR_NAMES, KEY, ROW, UNNAMED_NAMES, VALUE, Field, as_name, number_in, plain
from dnli_bench.io.formats import Expected, Row
from dnli_bench.io.messages import note, quoted, some
from dnli_bench.io.tables import Column, FileTable, native, read_table
from dnli_bench.metrics.statistics import SEED, ranks

NO_VALUE = "(no value)"

_WITHHELD = ("data_expired", "consent_revoked")  # as Prolific's exports have them
_MAYBE_THOUSANDS = re.compile(r"[1-9][0-9]{0,2},[0-9]{3}")
_MOST_CODES = 8  # a field with more different numbers is a quantity, such as an age
_MOST_GROUPS = 100
_PERMUTATIONS = 5040  # which is all of them for up to 7 annotators
_DESIGNS = 10


def read_about(about: Any, task: Task, names: Collection[str], by: Collection[str]) -> tuple[FileTable, Column]:
    """Return a table with a row for each annotator, from a file, a data frame or a mapping, and each row's id.

    The ids are in the column that holds some of `names`. Of several, one with a usual name for ids is taken.
    """
    usual = {*ANNOTATOR_NAMES, "id", plain(task.columns.get("annotator", "id"))}
    if isinstance(about, Mapping):
        rows = [{KEY: key, **(row if isinstance(row, dict) else {VALUE: row})} for key, row in native(about).items()]
        table = FileTable.of("<mapping>", (Row(line, row, "") for line, row in enumerate(rows, 1)))
    else:
        known = usual | set(map(plain, by))
        table = read_table(about, Expected(known.__contains__, "annotator,gender", any_header=True), Problems())
    asked = {field.key for name in by if (field := table.find(name))}
    columns = {key: column.map(as_name) for key, column in table.columns.items() if key not in asked}
    holding = [key for key, column in columns.items() if not set(column.values).isdisjoint(names)]
    named = [key for key in columns if plain(key) in usual]
    # Numbers in any column can look like ids, so a column that is named as ids is never passed over for them.
    unnamed = [key for key in holding if not (named and all(name.isdecimal() for name in names))]
    found = [key for key in holding if key in named] or [key for key in unnamed if key == KEY] or unnamed
    if not found:
        raise InputError(
            f"{table.source}: no column holds the annotators' ids, such as {some(list(names), 3)}. Give each "
            'annotator a row, with their id in a column "annotator".'
        )
    if len(found) > 1 and "annotator" not in found:
        raise InputError(
            f"{table.source}: the annotators' ids could be in any of {some([Field(key).name for key in found])}. "
            'Name the right column "annotator".'
        )
    return table, columns["annotator" if "annotator" in found else found[0]]


@dataclass(frozen=True, eq=False)
class Membership:
    """The annotators, divided by a field. `group` has each one's place in `names`, or -1 for one that is left out.

    `amount` has each one's number if the field is a quantity, whose groups are then bands. `left_out` counts the
    annotators by the value that they have instead of a group.
    """

    names: list[str]
    group: Indices
    amount: Floats | None
    left_out: dict[str, int]

    @staticmethod
    def of(annotators: Sequence[str], field: str, value_of: Mapping[str, str]) -> "Membership":
        given = [value_of.get(name, NO_VALUE) for name in annotators]
        values = {value for value in given if not (value == NO_VALUE or is_no_vote(value) or plain(value) in _WITHHELD)}
        numbers = {value: number for value in values if (number := number_in(value)) is not None}
        numbers = {value: number for value, number in numbers.items() if np.isfinite(number)}
        amount = None
        if len(numbers) > max(_MOST_CODES, len(values) / 2):
            if unclear := sorted(filter(_MAYBE_THOUSANDS.fullmatch, numbers)):
                raise InputError(f"--by {field}: {some(unclear, 3)} may be thousands or decimals. Write no commas.")
            amount = np.array([*(numbers.get(value, np.nan) for value in given), np.nan])
            names, group = _bands(amount)
        else:
            spelling = {_spelt(value): value for value in sorted(values, reverse=True)}
            names = sorted(spelling.values(), key=lambda value: (numbers.get(value, np.inf), value))
            place = {_spelt(name): at for at, name in enumerate(names)}
            group = np.array([*(place[_spelt(value)] if value in values else -1 for value in given), -1])
        if not names:
            raise InputError(
                f"--by {field}: no annotator has a value. Name a field of a file with a row for each vote, or give "
                "--about, a table with a row for each annotator."
            )
        if len(names) > _MOST_GROUPS:
            raise UsageError(f"--by: {quoted(field)} has {len(names):,} values. Join them into {_MOST_GROUPS} at most.")
        left_out = Counter(value for value, at in zip(given, group[:-1].tolist(), strict=True) if at < 0)
        return Membership(names, group, amount, dict(sorted(left_out.items())))


def groups_in(about: Any, task: Task) -> dict[str, list[str]]:
    """Return the groups that each of a task's annotators is in, by every field of a table that divides them.

    A field is passed over if it has no value, several for one annotator, or too many to make groups of.
    """
    names = task.votes.annotators if task.votes else ()
    table, ids = read_about(about, task, names, ())
    groups: dict[str, list[str]] = {name: [] for name in names}
    used, passed_over = [], []
    for field in (Field(key) for key in table.columns if key not in (KEY, ROW) and plain(key) not in UNNAMED_NAMES):
        try:
            value_of = table.values_by(ids, field, "annotator")
            if value_of and all(name == value for name, value in value_of.items()):  # these are the ids
                continue
            division = Membership.of(names, field.name, value_of)
        except (InputError, UsageError):
            passed_over.append(field.name)
            continue
        used.append(field.name)
        for name, at in zip(names, division.group[:-1].tolist(), strict=True):
            groups[name] += [f"{field.name}={division.names[at]}"] if at >= 0 else []
    if not used:
        raise InputError(f"{table.source}: none of {table} divides the annotators into groups. Give each one value.")
    unused = f" These make no groups: {some(passed_over, 10)}." if passed_over else ""
    note(f"{table.source}: annotators are grouped by {some(used, 10)}.{unused}")
    return groups


def _spelt(value: str) -> str:
    """Return what two values share if they differ only in case, spacing or a last full stop."""
    return " ".join(value.casefold().split()).rstrip(".")


def _bands(amount: Floats) -> tuple[list[str], Indices]:
    """Return the names of up to four bands that hold about as many annotators each, and each one's band or -1."""
    known = np.sort(amount[np.isfinite(amount)])
    tops = np.unique(known[np.arange(1, 5) * len(known) // 4 - 1])
    band = np.where(np.isfinite(amount), np.searchsorted(tops, amount), -1)
    ends = [dict.fromkeys((amount[band == at].min(), top)) for at, top in enumerate(tops)]
    return [" to ".join(f"{end:.10g}" for end in pair) for pair in ends], band


class Leanings:
    """How far each annotator's votes lie from the others' on the same items, which allows for who saw which items.

    `mean` is (dimensions, annotators). Its variance has a part that is the person's own and a part that falls with
    their votes, and `weight` is its inverse, so that no one prolific person speaks for a group.
    """

    def __init__(self, crowd: Crowd) -> None:
        self._crowd, above, items = crowd, crowd.above_others(crowd.vectors()), crowd.shared
        self.mean, voted = ratio(crowd.by_annotator(above), items), items > 0
        between = dot(self.mean, self.mean)
        self._noise = max((np.square(above).sum() - items @ between) / max(items.sum() - voted.sum(), 1), 1e-9)
        self._own = max((items @ between - self._noise * voted.sum()) / max(items.sum(), 1), 0)
        self.weight = items / (self._own * items + self._noise)

    def _contrasts(self, columns: Floats, chosen: Bools) -> Floats:
        """Return the weights that compare the chosen annotators along each of `columns`, which is (columns, chosen)."""
        weight = self.weight[chosen]
        centred = columns - (columns @ weight / weight.sum())[..., None]
        return ratio(centred * weight, np.sqrt(centred**2 @ weight)[..., None])

    def _variance(self, columns: Floats, chosen: Bools) -> float:
        """Return the statistic's mean if groups do not matter. It grows with how often they meet on an item."""
        crowd, total, of_annotator = self._crowd, 0.0, np.zeros(self._crowd.size)
        for contrast in self._contrasts(columns, chosen):
            of_annotator[chosen] = contrast / crowd.shared[chosen]
            of_vote = crowd.above_others(of_annotator.take(crowd.annotator))
            total += self._noise * (of_vote @ of_vote) + self._own * np.square(crowd.by_annotator(of_vote)).sum()
        return total

    def test(self, grouping: Membership) -> tuple[float, float] | None:
        """Return the p-value that groups do not matter, and the least it could be. It is None if they share no item.

        A quantity is tested for a trend over its ranks.
        """
        crowd, chosen = self._crowd, (grouping.group >= 0) & (self.weight > 0)
        group = grouping.group[crowd.annotator]
        item, group = crowd.item[group >= 0], group[group >= 0]
        if not ((np.diff(item) == 0) & (np.diff(group) != 0)).any():
            return None
        if grouping.amount is None:
            columns = (grouping.group[chosen] == np.unique(grouping.group[chosen])[:, None]).astype(float)
        else:
            columns = ranks(grouping.amount[chosen])[None]
        mean = self.mean[:, chosen].T

        def statistic(order: Indices) -> float:
            return float(np.square(self._contrasts(columns[:, order], chosen) @ mean).sum())

        permuted = np.array([statistic(order) for order in _permutations(len(mean))])
        # Items may have been dealt by group, as a shuffle would not deal them, which changes the statistic's spread.
        shuffles = itertools.islice(_shuffles(len(mean)), _DESIGNS)
        usual = np.mean([self._variance(columns[:, order], chosen) for order in shuffles])
        own = self._variance(columns, chosen)
        observed = permuted[0] * usual / own if own > 1e-12 else 0.0
        least = float(np.mean(permuted >= permuted.max() * (1 - 1e-9)))
        return max(float(np.mean(permuted >= observed * (1 - 1e-9))), least), least


def _shuffles(size: int) -> Iterator[Indices]:
    bits = np.random.PCG64(SEED)
    while True:
        yield np.argsort(bits.random_raw(size))


def _permutations(size: int) -> Iterator[Indices]:
    """Yield the order as it is, and then all others or, where those are too many, a sample."""
    if size <= 7:
        yield from map(np.array, itertools.permutations(range(size)))
    else:
        yield np.arange(size)
        yield from itertools.islice(_shuffles(size), _PERMUTATIONS - 1)


def mean_over_annotators(values: Floats, weight: Floats) -> Floats:
    """Return the weighted mean of `values`, which is (..., annotators), as (value, low, high).

    The interval is for other annotators of this kind. It is NaN for fewer than three, or if they do not differ at all.
    """
    if not weight.sum():
        return np.full((3, *values.shape[:-1]), np.nan)
    weight = weight / weight.sum()
    mean, margin = values @ weight, np.array(np.nan)
    if np.count_nonzero(weight) >= 3:
        error = np.sqrt((values - mean[..., None]) ** 2 @ (weight**2 / (1 - weight)))
        margin = np.where(error > 1e-12, t_95(max(1 / (weight @ weight) - 1, 2)) * error, np.nan)
    return np.array([mean, mean - margin, mean + margin])
