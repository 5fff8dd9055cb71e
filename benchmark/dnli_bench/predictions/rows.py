"""Reading rows as predictions: which field plays which role, and every check that needs no gold."""

import json
import math
import re
import shlex
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from dnli_bench.data.labels import (
    KIND_OF_FIELD,
    LOGARITHMS,
    NLI_LABELS,
    is_near,
    label_column,
    label_columns,
    labels_of_columns,
    split_labels,
    sums_as_shares,
)
from dnli_bench.data.task import TEXT_NAMES
from dnli_bench.io.errors import InputError, NoAnswerError, Problems, RowError, UsageError, place
from dnli_bench.io.fields import (
    INDEX,
    KEY,
    ROW,
    UID_NAMES,
    VALUE,
    WRAPPERS,
    Field,
    Fields,
    are_positions,
    as_collection,
    as_id,
    as_name,
    as_number,
    format_pairs,
    number_in,
    plain,
    read_uid,
)
from dnli_bench.io.formats import Expected, Row
from dnli_bench.io.messages import quoted, some
from dnli_bench.predictions.distributions import (
    HARNESS_FIELDS,
    Answer,
    Distribution,
    read_distribution,
    read_harness_sample,
    read_label,
)

FLAG = "--columns"
ANSWER_ROLES = ("logits", "log_probs", "probs", "counts", "votes", "label")
ROLES = ("uid", "item", *ANSWER_ROLES, "labels", "split", "task")
NO_ANSWER = Distribution("counts", (), (), 0.0)
"""What stands for an unusable answer under --invalid: no vote for any label."""
INVALID_REMEDY = "To score an item with no usable answer as uniform, pass --invalid uniform."

# Names that often hold something else, such as gold copied along. They are read only if no other field lacks a role.
_LAST_RESORT = {
    **dict.fromkeys(("scores", "prediction", "predictions", "distribution", "label_dist"), "probs"),
    **{"votes": "votes", "label": "label", "predicted_label": "label"},
}
_KNOWN = {*UID_NAMES, "item", *KIND_OF_FIELD, "scores", "score", "votes", "task", "label", "predicted_label", "doc_id"}
_BESIDE_A_PREDICTION = {
    "task",
    "track",
    "split",
    "human_votes",
    *(name for each in TEXT_NAMES.values() for name in each),
}
_NAME_LISTS = ("labels", "label_names", "classes", "class_names", "label_order", "id2label")
_VOTE_LISTS = {"votes", "annotator_labels", "annotations", "old_labels"}
_LIKE_AN_ID = re.compile(r"(?:.*_)?(?:[a-z]?ids?|idx|index|ind|item)")

ColumnChoice = str | Mapping[str, str] | None


@dataclass(frozen=True)
class ReadOptions:
    """The options for reading a submission, and for how much must be there. `columns` holds the values of --columns.

    `names_may_mean_nothing` is for a data frame that stands for an array: if no column is a label, position counts.
    """

    label_order: str | Sequence[str] | None = None
    system: str | None = None
    allow_partial: bool = False
    strict: bool = False
    columns: tuple[str, ...] = ()
    invalid: str | None = None
    smooth: float = 0.0
    names_may_mean_nothing: bool = False

    def __post_init__(self) -> None:
        if self.invalid not in (None, "uniform"):
            raise UsageError('--invalid takes the value "uniform".')
        if not (math.isfinite(self.smooth) and 0 <= self.smooth <= 1e9):
            raise UsageError("--smooth takes a number of votes to add, such as 0.5 or 1.")

    @property
    def order(self) -> tuple[str, ...] | None:
        """Return the entries of --label-order, or None if it was not given."""
        return split_labels(self.label_order) if self.label_order else None

    @property
    def treatment(self) -> str:
        """Return what was done to the values, as the end of a signature."""
        invalid = f"|invalid:{self.invalid}" if self.invalid else ""
        return f"{invalid}|smooth:{self.smooth:g}" if self.smooth else invalid


def as_columns(choice: ColumnChoice) -> tuple[str, ...]:
    """Return the `columns` argument of the Python API as values of --columns."""
    if isinstance(choice, Mapping):
        choice = format_pairs(choice)
    return (choice,) if choice else ()


class Prediction(NamedTuple):
    """One row of predictions.

    `distributions` has the logits first, if any. It is empty for a row whose fault is already reported.
    """

    uid: str
    task: str | None
    split: str | None
    track: str | None
    predicted_label: str | None
    distributions: tuple[Distribution, ...]
    source: str
    line: int

    @property
    def where(self) -> str:
        return place(self.source, self.line, self.uid)


@dataclass(frozen=True)
class _RowLayout:
    """The roles of the fields in a row of predictions.

    `answers` has logarithms first, and is empty for a log of lm-evaluation-harness. `names_in` may name the positions
    of each row's lists. `marks` are the fields of the task, the split, the track and the predicted label.
    """

    uid: tuple[Field, ...]
    answers: tuple[Answer, ...]
    names_in: Field | None
    marks: tuple[Field | None, ...]
    label: Field | None


def expected_of(stated: Mapping[str, str], labels: Sequence[str], system: str | None) -> Expected:
    """Return what tells the header and the rows of a file of predictions. `stated` is its part of --columns."""
    names = [name for each in stated.values() for name in (each, *each.split("+"))]
    known = _KNOWN | {plain(name) for name in names if not name.isdecimal()}
    return Expected(
        known.__contains__,
        f"Add one such as uid,entailment,neutral,contradiction, or give positions: {FLAG} uid=1,probs=2+3+4",
        system,
        headerless=bool(stated.keys() & {"uid", "item"}) and are_positions(names),
        is_label=lambda name: not name.isdigit() and label_column(name, labels) is not None,
        bare_pair=("uid", "probs"),
    )


def _listed_names(value: Any) -> list[str] | None:
    """Return the names in a list, or in a map from position to name such as transformers' `id2label`, or None."""
    value = as_collection(value)
    if isinstance(value, dict) and value.keys() == set(map(str, range(len(value)))):
        value = [value[str(position)] for position in range(len(value))]
    return [str(as_name(name)) for name in value] if isinstance(value, list) else None


def _names_field(fields: Fields, answers: Sequence[Answer], labels: Sequence[str]) -> Field | None:
    """Return a field that lists the labels in the order of the row's values, by its name or by its content."""
    taken = {field for answer in answers for field in answer.fields}
    for field in fields.all_usual(_NAME_LISTS):
        if field not in taken and _listed_names(field.of(fields.rows[0])):
            return field
    for field in map(Field, fields.keys):
        names = None if field in taken or plain(field.key) in _VOTE_LISTS else _listed_names(field.of(fields.rows[0]))
        if names and len(names) > 1 and number_in(names[0]) is None and label_columns(names, labels or NLI_LABELS):
            return field
    return None


def _column_answers(keys: Sequence[str], labels: Sequence[str]) -> list[Answer]:
    """Return an answer for each group of two or more columns that share an affix and hold one label apiece."""
    groups: dict[tuple[str, str], dict[str, str]] = {}
    is_story = any(plain(key).startswith("obs") for key in keys)  # "hyp1" beside "obs1" is a sentence
    for key in keys:
        if not (is_story and plain(key).startswith("hyp")) and (column := label_column(key, labels)):
            groups.setdefault(column[:2], {})[key] = column[2]
    return [
        Answer(kind, tuple(map(Field, label_of)), tuple(label_of.values()))
        for (_, kind), label_of in groups.items()
        if len(label_of) > 1
    ]


def _answers(fields: Fields, stated: Mapping[str, str], labels: Sequence[str]) -> list[Answer]:
    """Return the stated answers or else, by usual names, whole distributions, a column for each label, or one value."""
    if given := {role: fields.named(stated[role], FLAG) for role in ANSWER_ROLES if role in stated}:
        return [
            Answer(role, each, labels_of_columns(each, labels) if each[1:] else None) for role, each in given.items()
        ]
    named = [Answer(kind, (field,)) for name, kind in KIND_OF_FIELD.items() if (field := fields.usual([name]))]
    answers = named or _column_answers([key for key in fields.keys if key not in (KEY, VALUE)], labels)
    lone = fields.usual(["score"]) or (Field(VALUE) if VALUE in fields.keys else None)
    return [Answer("probs", (lone,))] if lone and not answers else answers


def _uid_of_harness(fields: Fields) -> Field | None:
    """Return the document's uid or, if it has nothing like an id, the harness's own number for it."""
    own = fields.nested("doc")
    usual = [field for field in own if plain(field.last_key) in UID_NAMES]
    if uid := next((field for field in usual if field.last_key == "uid" or len(usual) == 1), None):
        return uid
    if like_ids := [field.name for field in own if _LIKE_AN_ID.fullmatch(plain(field.last_key))]:
        raise InputError(
            f'{fields.source}: "doc_id" only counts the documents, and they have {some(like_ids)}. Say which is the '
            f"gold's id: {FLAG} uid={like_ids[0]}, or uid=doc_id"
        )
    return fields.find("doc_id")


def _find_layout(source: str, row: Mapping[str, Any], stated: Mapping[str, str], labels: Sequence[str]) -> _RowLayout:
    """Return the layout of all rows that have this one's keys. `stated` is the file's part of --columns."""
    fields = Fields(source, [row])
    is_harness = stated.keys().isdisjoint(ANSWER_ROLES) and all(key in row for key in HARNESS_FIELDS)
    answers = [] if is_harness else _answers(fields, stated, labels)
    last_resort = None if answers or is_harness else fields.usual(_LAST_RESORT)
    if last_resort:
        answers = [Answer(_LAST_RESORT[plain(last_resort.key)], (last_resort,))]
    if name := stated.get("uid") or stated.get("item"):
        uid = fields.named(name, FLAG)
    else:
        usual = _uid_of_harness(fields) if is_harness else fields.uid() or fields.usual(["item"], WRAPPERS)
        uid = (usual,) if usual else ()
    names_in = fields.one(stated["labels"], FLAG) if "labels" in stated else _names_field(fields, answers, labels)
    split = fields.one(stated["split"], FLAG) if "split" in stated else fields.usual(["split"], ["doc"])
    marks = (fields.usual(["task"]), split, fields.usual(["track"]), fields.usual(["predicted_label"]))
    used = {field.key for field in (*uid, names_in, *marks, *(f for each in answers for f in each.fields)) if field}
    unnamed = [key for key in fields.keys if plain(key) in (INDEX, "index", "unnamed_0")]
    others = [
        key for key in fields.keys if key not in {*used, *unnamed, KEY, ROW} and plain(key) not in _BESIDE_A_PREDICTION
    ]
    if not (answers or is_harness) or (last_resort and others):
        roles = "probs=FIELD, logits=FIELD, counts=FIELD or, for one hard label, label=FIELD"
        raise RowError("No prediction", f"cannot tell which of {fields} is the prediction. Say so with {FLAG} {roles}")
    if not uid and unnamed and others:
        raise InputError(
            f"{source}: its unnamed index may only number the rows, and it also has {some(others)}. Say which is the "
            f"gold's id: {FLAG} uid=FIELD, or uid={Field(unnamed[-1]).name}"
        )
    answers.sort(key=lambda answer: answer.kind not in LOGARITHMS)
    return _RowLayout(uid or tuple(map(Field, unnamed[-1:])), tuple(answers), names_in, marks, fields.usual(["label"]))


def _read_answer(row: Mapping[str, Any], answer: Answer, layout: _RowLayout) -> Distribution:
    """Return one of a row's answers as a distribution, a hard label, or the lone score that UNLI allows."""
    value = answer.fields[0].of(row)
    if answer.kind == "label":
        return read_label(value, answer.title)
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
    if plain(answer.title) in ("score", *KIND_OF_FIELD):
        return Distribution("score", None, [as_number(value, answer.title)], 1.0)
    label = read_label(value, answer.title)  # the task decides whether a lone number is a label or a score
    number = number_in(value)
    return label if number is None or not math.isfinite(number) else Distribution("score", label.names, [number], 1.0)


def _read_row(row: Mapping[str, Any], layout: _RowLayout) -> tuple[Distribution, ...]:
    """Return a distribution for each answer that a row has filled in."""
    if not (present := layout.answers):
        return (read_harness_sample(row),)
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


def _check_logarithms(rows: list[Prediction], stated: Mapping[str, str], problems: Problems) -> None:
    """Refuse logits that are all probabilities already, and logarithms that seem to be in base 2 or 10."""
    firsts = [row.distributions[0] for row in rows]
    for total in (1, 100):
        written = (each.as_written() for each in firsts)
        if firsts[0].kind == "logits" and all(
            min(values) > -1e-9 and is_near(sum(values), total) for values in written
        ):
            fault = f'every row of "logits" is a distribution already (none negative, sum {total}).'
            problems.add("Probabilities as logits", rows[0].where, f'{fault} Name them "probs".')
    for base in () if "logits" in stated else (2, 10):
        fits = all(is_near(_sum_in_base(each, base), 1) for each in firsts)
        if fits and any(abs(each.total) > 0.03 for each in firsts):
            problems.add(
                "Not natural logarithms",
                rows[0].where,
                f"every row sums to 1 as logarithms in base {base}, and not in base e. Multiply the values by "
                f"{math.log(base):.6f} or, to take their softmax as they are, pass {FLAG} logits=FIELD",
            )


def _check_whole_file(found: list[Prediction], name: str, stated: Mapping[str, str], problems: Problems) -> None:
    """Look for the mistakes that a single row cannot show."""
    if logarithms := [row for row in found if row.distributions and row.distributions[0].kind in LOGARITHMS]:
        _check_logarithms(logarithms, stated, problems)
    probs = [(row, each.total > 2) for row in found for each in row.distributions if each.kind == "probs"]
    percent = [row for row, is_percent in probs if is_percent]
    if percent and len(percent) == len(probs):
        problems.warn(f"{name}: the probabilities sum to 100, so they were read as percentages.")
    else:
        for row in percent:
            problems.add("Mixed scales", row.where, "it sums to 100 where other rows sum to 1. Use one scale.")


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
    layouts: dict[tuple[str, ...], _RowLayout] = {}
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
                layout = layouts[tuple(row)] = _find_layout(name, row, stated, labels)
            uid = read_uid(row, layout.uid, FLAG)
            if layout.names_in and (listed := _listed_names(layout.names_in.of(row))):
                names[len(found)] = listed
            if not layout.answers:
                filters[str(row.get("filter", "none"))] = None
            values = _read_row(row, layout)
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
            task, split, track, label = [as_id(field.of(row)) if field else None for field in layout.marks]
            found.append(Prediction(uid, task, split, track, label, values, name, line))
    _check_one_filter(filters, name)
    _name_positions(found, names, labels, problems)
    _check_whole_file(found, name, stated, problems)
    if not found and len(problems) == before:
        problems.add("Empty file", name, "holds no predictions. Check that your script finished writing it.")
    return found


def _check_one_filter(filters: Collection[str], name: str) -> None:
    """Refuse a harness's log with several filters, each of which gives every item a row and perhaps another answer."""
    if len(filters) > 1:
        raise InputError(
            f"{name}: holds each item once for each of the filters {some(list(filters))}. Keep the rows of one, as "
            f"with: jq -c {shlex.quote(f'select(.filter == {json.dumps(next(iter(filters)))})')} FILE"
        )
