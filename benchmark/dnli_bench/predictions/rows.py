"""The options with which a user says how predictions are read.

Reading lm-evaluation-harness's sample logs (`--log_samples`), in which each continuation names a label.

Finding which field of a row of predictions plays which role.

Reading rows as predictions, with every check that needs no gold.
"""

import json
import math
import shlex
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from dnli_bench.data.distributions import (
    KIND_OF_FIELD,
    LOGARITHMS,
    Answer,
    Distribution,
    column_answers,
    from_logarithms,
    is_near,
    label_column,
    read_distribution,
    read_uid,
    stated_answer,
    sums_as_shares,
)
from dnli_bench.data.labels import NLI_LABELS, label_columns, split_labels, usual_label
from dnli_bench.io.errors import InputError, NoAnswerError, Problems, RowError, UsageError, place
from dnli_bench.io.fields import (
    KEY,
    ROW,
    UID_NAMES,
    VALUE,
    WRAPPERS,
    Expected,
    Field,
    Fields,
    Row,
    are_positions,
    as_collection,
    as_id,
    as_name,
    as_number,
    format_pairs,
    number_in,
    plain,
)
from dnli_bench.io.messages import one_line, quoted, some

ANSWER_ROLES = ("logits", "log_probs", "probs", "counts", "votes")
ROLES = ("uid", "item", *ANSWER_ROLES, "labels", "split", "task")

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


FIELDS = ("arguments", "filtered_resps")


def _numbered(value: Any, prefix: str) -> Any:
    """Return a list that newer logs write as an object, such as {"arg_0": …, "arg_1": …}."""
    if not isinstance(value, dict):
        return value
    return [value[key] for number in range(len(value)) if (key := f"{prefix}{number}") in value]


def _continuation(request: Any, doc: Any) -> str | None:
    """Return the label that a request's continuation names, or None if the request has none.

    αNLI's continuations are its hypotheses, which are known by the document's field that has the same text.
    """
    parts = _numbered(request, "arg_")
    if not (isinstance(parts, list) and len(parts) == 2 and isinstance(parts[1], str)):
        return None
    text = parts[1].strip()
    own = [key for key, value in doc.items() if usual_label(key) and value == text] if isinstance(doc, dict) else []
    return own[0] if len(own) == 1 else text


def _without_unconditional(requests: list[Any]) -> list[Any]:
    """Return the requests without those that `acc_mutual_info` adds.

    It asks for each continuation a second time with no prompt, which predicts nothing.
    """
    parts, half = [_numbered(request, "arg_") for request in requests], len(requests) // 2
    if all(isinstance(each, list) for each in parts) and parts[half:] == [["", *each[1:]] for each in parts[:half]]:
        return requests[:half]
    return requests


def _are_texts(replies: Any) -> bool:
    return isinstance(replies, list) and bool(replies) and all(isinstance(reply, str) for reply in replies)


def _only(listed: Any) -> Any:
    """Return the element of a list of one, or None for any other value."""
    return listed[0] if isinstance(listed, list) and len(listed) == 1 else None


def _generated(row: Mapping[str, Any]) -> list[str] | None:
    """Return all the replies of a task that generates them, or None for another kind of task.

    The usual filters keep only one of its `repeats`. If a filter merged them, this raises RowError.
    """
    filtered, repeats = row["filtered_resps"], _only(row.get("resps"))
    if _are_texts(_only(filtered)):
        return list(filtered[0])
    if not _are_texts(filtered):
        return None
    if not _are_texts(repeats) or len(repeats) <= len(filtered):
        return list(filtered)
    if filtered[0].strip() not in map(str.strip, repeats):
        raise RowError(
            "Repeats reduced to one",
            f'its filter has made one answer of the {len(repeats)} replies in "resps", so their spread is lost. '
            "Log the run with a filter that ends in neither take_first nor majority_vote.",
        )
    return list(repeats)


def check_one_filter(filters: Collection[str], name: str) -> None:
    """Refuse a log with several filters, each of which gives every item a row and perhaps another answer."""
    if len(filters) > 1:
        raise InputError(
            f"{name}: holds each item once for each of the filters {some(list(filters))}. Keep the rows of one, as "
            f"with: jq -c {shlex.quote(f'select(.filter == {json.dumps(next(iter(filters)))})')} FILE"
        )


def read_sample(row: Mapping[str, Any]) -> Distribution:
    """Return the log-likelihoods of a multiple-choice task, or the votes of a task that generates its answers."""
    if answers := _generated(row):
        votes = Counter(answer.strip() for answer in answers)
        return Distribution("counts", tuple(votes), [count / len(answers) for count in votes.values()], len(answers))
    requests, replies = _numbered(row["arguments"], "gen_args_"), row["filtered_resps"]
    if isinstance(requests, list) and isinstance(replies, list) and len(requests) == len(replies) > 0:
        names = [_continuation(request, row.get("doc")) for request in _without_unconditional(requests)]
        if None not in names and all(isinstance(reply, list) and reply for reply in replies):
            values = [as_number(reply[0], FIELDS[1], "log_probs") for reply in replies[: len(names)]]
            return from_logarithms("log_probs", tuple(map(str, names)), values, FIELDS[1])
    message = '"filtered_resps" must hold a log-likelihood for each continuation in "arguments". Log the run again.'
    raise RowError("Wrong shape", message)


FLAG = "--columns"

# Names that often hold something else, such as gold copied along. They are read only where nothing better is there.
_LAST_RESORT = {
    **dict.fromkeys(("scores", "prediction", "predictions", "distribution", "label_dist"), "probs"),
    "votes": "votes",
}
_KNOWN = {*UID_NAMES, "item", *KIND_OF_FIELD, "scores", "score", "votes", "task", "predicted_label", "doc_id"}
_NAME_LISTS = ("labels", "label_names", "classes", "class_names", "label_order", "id2label")
_VOTE_LISTS = {"votes", "annotator_labels", "annotations", "old_labels"}


@dataclass(frozen=True)
class Layout:
    """The roles of the fields in a row of predictions.

    `answers` has logarithms first. `is_unsure` says that the one answer is under a name that could also mean gold.
    `is_harness` marks a log of lm-evaluation-harness. `names_in` may name the positions of each row's lists.
    """

    uid: tuple[Field | None, ...]
    answers: tuple[Answer, ...]
    is_unsure: bool
    is_harness: bool
    names_in: Field | None
    task: Field | None
    split: Field | None
    predicted_label: Field | None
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


def listed_names(value: Any) -> list[str] | None:
    """Return the names in a list, or in a map from position to name such as transformers' `id2label`, or None."""
    value = as_collection(value)
    if isinstance(value, dict) and value.keys() == set(map(str, range(len(value)))):
        value = [value[str(position)] for position in range(len(value))]
    return [str(as_name(name)) for name in value] if isinstance(value, list) else None


def _names_field(fields: Fields, answers: Sequence[Answer], labels: Sequence[str]) -> Field | None:
    """Return a field that lists the labels in the order of the row's values, by its name or by its content."""
    taken = {field for answer in answers for field in answer.fields}
    for field in fields.all_usual(_NAME_LISTS):
        if field not in taken and listed_names(field.of(fields.rows[0])):
            return field
    for field in map(Field, fields.keys):
        names = None if field in taken or plain(field.key) in _VOTE_LISTS else listed_names(field.of(fields.rows[0]))
        if names and len(names) > 1 and number_in(names[0]) is None and label_columns(names, labels or NLI_LABELS):
            return field
    return None


def _recognised(fields: Fields, labels: Sequence[str]) -> list[Answer]:
    """Return the answers under usual names: whole distributions, or else one column per label, or else one score."""
    named = [Answer(kind, (field,)) for name, kind in KIND_OF_FIELD.items() if (field := fields.usual([name]))]
    keys = [key for key in fields.keys if key not in (KEY, VALUE)]
    lone = fields.usual(["score"]) or (Field(VALUE) if VALUE in fields.keys else None)
    answers = named or column_answers(keys, labels)
    return [Answer("probs", (lone,))] if lone and not answers else answers


def find_layout(source: str, row: Mapping[str, Any], stated: Mapping[str, str], labels: Sequence[str]) -> Layout:
    """Return the layout of all rows that have this one's keys. `stated` is the file's part of --columns."""
    fields = Fields(source, [row])
    answers = [stated_answer(role, fields.named(stated[role], FLAG), labels) for role in ANSWER_ROLES if role in stated]
    is_harness = not answers and all(key in row for key in FIELDS)
    answers = answers or _recognised(fields, labels)
    last_resort = None if answers else fields.usual(_LAST_RESORT)
    if last_resort:
        answers = [Answer(_LAST_RESORT[plain(last_resort.key)], (last_resort,))]
    uid = stated.get("uid") or stated.get("item")
    usual_uid = fields.uid() or fields.usual(("item", "index"), WRAPPERS)
    names_in = fields.one(stated["labels"], FLAG) if "labels" in stated else _names_field(fields, answers, labels)
    is_zero_shot = names_in and last_resort and plain(last_resort.name) == "scores"  # that pipeline's own output
    return Layout(
        uid=fields.named(uid, FLAG) if uid else (usual_uid,),
        answers=tuple(sorted(answers, key=lambda answer: answer.kind not in LOGARITHMS)),
        is_unsure=bool(last_resort) and not is_harness and not is_zero_shot,
        is_harness=is_harness,
        names_in=names_in,
        task=fields.usual(["task"]),
        split=fields.one(stated["split"], FLAG) if "split" in stated else fields.usual(["split"], ["doc"]),
        predicted_label=fields.usual(["predicted_label"]),
        label=fields.usual(["label"]),
    )


def no_prediction(row: Mapping[str, Any], stated: Mapping[str, str]) -> RowError:
    """Return the error for a row with no known answer, with a flag for each field that can be read as one."""
    fields, flags = Fields("", [row]), []
    for field in (each for key in fields.keys for each in (Field(key), *fields.nested(Field(key)))):
        for role in ("probs", "counts", "logits"):
            try:
                found = read_distribution(row, Answer(role, (field,)))
            except RowError:
                continue
            fits = {"probs": sums_as_shares(found.total), "counts": found.total.is_integer()}
            if len(found.values) > 1 and fits.get(role, True):
                pairs = format_pairs({**stated, role: field.name})
                flags.append(f"{FLAG} {shlex.quote(one_line(pairs))}")
                break
    remedy = f": {' or '.join(flags[:3])}" if flags else f" with {FLAG}, as the role probs, logits or counts."
    return RowError("No prediction", f'no "probs", "logits" or "counts" among {fields}. Name the prediction{remedy}')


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
        return (read_sample(row),)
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
    check_one_filter(filters, name)
    _name_positions(found, names, labels, problems)
    _check_whole_file(found, name, problems)
    if not found and len(problems) == before:
        problems.add("Empty file", name, "holds no predictions. Check that your script finished writing it.")
    return found
