"""Reading rows as predictions, with every check that needs no gold."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from dnli_bench.errors import InputError
from dnli_bench.predictions import harness
from dnli_bench.predictions.layout import FLAG, Layout, find_layout, listed_names, no_prediction
from dnli_bench.predictions.options import ReadOptions
from dnli_bench.records.cells import as_collection, as_id, as_number, number_in
from dnli_bench.records.distributions import (
    LOGARITHMS,
    Answer,
    Distribution,
    is_near,
    read_distribution,
    read_uid,
    sums_as_shares,
)
from dnli_bench.records.fields import Field
from dnli_bench.records.problems import NoAnswerError, Problems, RowError, place
from dnli_bench.records.rows import ROW, Row
from dnli_bench.text import quoted

NO_ANSWER = Distribution("counts", (), (), 0.0)
"""What stands for an unusable answer under --invalid: no vote for any label."""
INVALID_REMEDY = "To score an item with no usable answer as uniform, pass --invalid uniform."


class Prediction(NamedTuple):
    """One row of predictions.

    `distributions` has the logits first, if any. It is empty for a row whose fault is already reported.
    """

    uid: str
    task: str | None
    split: str | None
    distributions: tuple[Distribution, ...]
    predicted_label: str | None
    source: str
    line: int

    @property
    def where(self) -> str:
        return place(self.source, self.line, self.uid)


def _read_answer(row: Mapping[str, Any], answer: Answer, layout: Layout) -> Distribution:
    """Return one of a row's answers as a distribution, or as the lone score that UNLI allows."""
    value = answer.fields[0].of(row)
    if type(value) in (dict, list) or answer.names or answer.kind != "probs" or as_collection(value) is not value:
        found = read_distribution(row, answer)
        if found.kind == "probs" and not sums_as_shares(found.total):
            rename = '"logit_<label>" or "count_<label>"' if answer.names else '"logits" or "counts"'
            raise RowError(
                "Not a distribution",
                f"the probabilities sum to {found.total:.4g}, not 1. Give every label its share (a pipeline needs "
                f"top_k=None, and multi_label=False); if these are logits or votes, name them {rename}.",
            )
        return found
    if layout.label and isinstance(label := layout.label.of(row), str) and label[:1].isalpha() and value is not None:
        message = f'a lone {quoted(answer.title)} beside "label" may be the confidence in that label. Give all '
        remedy = 'probabilities (top_k=None), or drop "label" if this is P(entailment) for UNLI.'
        raise RowError("Top label only", message + remedy)
    return Distribution("score", None, [as_number(value, answer.title)], 1.0)


def _read_row(row: Mapping[str, Any], layout: Layout, stated: Mapping[str, str]) -> tuple[Distribution, ...]:
    """Return a distribution for each answer that a row has filled in."""
    if layout.is_harness:
        return (harness.read_sample(row),)
    if not (present := layout.answers):
        raise no_prediction(row, stated)
    if len(present) == 1:
        return (_read_answer(row, present[0], layout),)
    # Tables and data frames leave the unused one empty.
    filled = [each for each in present if any(field.of(row) not in (None, "") for field in each.fields)]
    return tuple([_read_answer(row, answer, layout) for answer in filled or present[:1]])


def _are_names(listed: list[str], labels: Sequence[str]) -> bool:
    """Return whether a list names the positions of a row's values.

    Votes repeat a label, and copied counts or shares are numbers other than the labels or their positions.
    """
    if len(set(listed)) < len(listed):
        return False
    positions = [set(map(str, range(first, first + len(listed)))) for first in (0, 1)]
    return any(number_in(name) is None for name in listed) or set(listed) in [set(labels), *positions]


def _with_names(found: Distribution, names: list[str]) -> Distribution:
    """Return a plain list of the right length with these names, and any other distribution as it is."""
    return found._replace(names=tuple(names)) if found.names is None and len(found.values) == len(names) else found


def _name_positions(
    found: list[Prediction], names: dict[int, list[str]], labels: Sequence[str], problems: Problems
) -> None:
    """Give the plain lists in `found` the names that their rows list, unless some row shows that those are votes.

    `names` has each row's listed names, by its index in `found`.
    """
    lists = {index: each for index in names for each in found[index].distributions[:1] if each.names is None}
    fitting = {index for index, each in lists.items() if len(each.values) == len(names[index])}
    if not fitting or not all(_are_names(listed, labels) for listed in names.values()):
        return
    positions = list(map(str, range(len(names[min(fitting)]))))
    if set(positions) != set(labels) and all(listed == positions for listed in names.values()):
        return  # 0, 1, 2 in that order says no more than the list does
    for index in lists:
        row = found[index]
        if index not in fitting:
            message = f"it names {len(names[index])} labels for {len(lists[index].values)} values. Give one for each."
            problems.add("Wrong labels", row.where, message)
        named = tuple(_with_names(each, names[index]) for each in row.distributions)
        found[index] = row._replace(distributions=named if index in fitting else ())


def _sum_in_base(found: Distribution, base: float) -> float:
    """Return the sum of a row's probabilities if its values were logarithms in this base."""
    return sum(math.pow(base, min(value, 9)) for value in found.as_written())


def _check_logarithms(rows: list[Prediction], name: str, problems: Problems) -> None:
    """Refuse logits that are all probabilities already, and warn of logarithms in base 2 or 10."""
    firsts = [row.distributions[0] for row in rows]
    for total in (1, 100):
        written = (each.as_written() for each in firsts)
        if firsts[0].kind == "logits" and all(
            min(values) > -1e-9 and is_near(sum(values), total) for values in written
        ):
            fault = f'every row of "logits" is a distribution already (none negative, sum {total}).'
            problems.add("Probabilities as logits", rows[0].where, f'{fault} Name them "probs".')
    for base in (2, 10):
        fits = all(is_near(_sum_in_base(each, base), 1) for each in firsts)
        if fits and any(abs(each.total) > 0.03 for each in firsts):
            problems.warn(
                f"{name}: its values sum to 1 as logarithms in base {base}, but were read as natural logarithms. If "
                f"the base is {base}, multiply them by {math.log(base):.6f}."
            )


def _check_whole_file(found: list[Prediction], name: str, problems: Problems) -> None:
    """Look for the mistakes that a single row cannot show."""
    if logarithms := [row for row in found if row.distributions and row.distributions[0].kind in LOGARITHMS]:
        _check_logarithms(logarithms, name, problems)
    probs = [(row, each.total > 2) for row in found for each in row.distributions if each.kind == "probs"]
    percent = [row for row, is_percent in probs if is_percent]
    if percent and len(percent) == len(probs):
        problems.warn(f"{name}: the probabilities sum to 100, so they were read as percentages.")
    else:
        for row in percent:
            problems.add("Mixed scales", row.where, "it sums to 100 where other rows sum to 1. Use one scale.")


def _id_in(row: Mapping[str, Any], field: Field | None) -> str | None:
    return as_id(field.of(row)) if field else None


def read_rows(
    rows: Iterable[Row],
    name: str,
    stated: Mapping[str, str],
    labels: Sequence[str],
    options: ReadOptions,
    problems: Problems,
) -> list[Prediction]:
    """Return the predictions in a file's rows, and add their faults to `problems`.

    `stated` is this file's part of --columns. `labels` are those of the user's own gold, if there is any.
    """
    found: list[Prediction] = []
    layouts: dict[tuple[str, ...], Layout] = {}
    names, before = {}, len(problems)
    filters: dict[str, None] = {}
    is_numbered = ROW in stated.values()
    for number, (line, row, _) in enumerate(rows, 1):
        if is_numbered:
            row = row | {ROW: number}
        uid, layout = None, layouts.get(tuple(row))
        values: tuple[Distribution, ...] = ()
        try:
            if layout is None:
                layout = layouts[tuple(row)] = find_layout(name, row, stated, labels)
                if layout.is_unsure:
                    title, kind = layout.answers[0].title, layout.answers[0].kind
                    problems.warn(
                        f'{name}: has no "probs", so {quoted(title)} was read as the prediction. To confirm that, pass '
                        f"{FLAG} {kind}={title}"
                    )
            uid = read_uid(row, layout.uid[0], FLAG)
            for field in layout.uid[1:]:
                uid += "+" + read_uid(row, field, FLAG)
            if layout.names_in and (listed := listed_names(layout.names_in.of(row))):
                names[len(found)] = listed
            if layout.is_harness:
                filters[str(row.get("filter", "none"))] = None
            values = _read_row(row, layout, stated)
        except NoAnswerError as error:
            if options.invalid:
                values = (NO_ANSWER,)
            else:
                problems.add(error.kind, place(name, line, uid), f"{error} {INVALID_REMEDY}")
        except RowError as error:
            problems.add(error.kind, place(name, line, uid), error)
        except InputError:
            if not found:
                raise
            problems.add("No prediction", place(name, line), f"the row lacks a field that {FLAG} names. Add it.")
        if uid is not None and layout is not None:
            task, split = _id_in(row, layout.task), _id_in(row, layout.split)
            found.append(Prediction(uid, task, split, values, _id_in(row, layout.predicted_label), name, line))
    harness.check_one_filter(filters, name)
    _name_positions(found, names, labels, problems)
    _check_whole_file(found, name, problems)
    if not found and len(problems) == before:
        problems.add("Empty file", name, "holds no predictions. Check that your script finished writing it.")
    return found
