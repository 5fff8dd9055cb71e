"""Reading rows as predictions: which field plays which role, its numbers, and every check that needs no gold."""

import json
import math
import re
import shlex
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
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
    usual_label,
    values_by_label,
)
from dnli_bench.data.task import TEXT_NAMES
from dnli_bench.io.errors import InputError, NoAnswerError, Problems, RowError, UsageError, place
from dnli_bench.io.fields import (
    KEY,
    ROW,
    UID_NAMES,
    UNNAMED_NAMES,
    VALUE,
    WRAPPERS,
    Field,
    Fields,
    are_positions,
    as_collection,
    as_id,
    as_name,
    as_number,
    as_vote,
    format_pairs,
    joined_names,
    number_in,
    plain,
    read_uid,
)
from dnli_bench.io.formats import Expected, Row
from dnli_bench.io.messages import quoted, some

FLAG = "--columns"
ANNOTATOR_VOTES = "annotator_votes"
"""The field, and the role, that can only be each annotator's vote: by their ids, or listed in the item's order."""
TRAINED_ON, NUMBERED = "trained_on", "numbered"
"""The fields by which `predict` marks an item whose votes its model has learned, and a uid that it has made up."""
ANSWER_ROLES = ("logits", "log_probs", "probs", "counts", "votes", "label")
ROLES = ("uid", "item", *ANSWER_ROLES, ANNOTATOR_VOTES, "labels", "split", "task")
INVALID_REMEDY = "To score an item with no usable answer as uniform, pass --invalid uniform."

# Names that often hold something else, such as gold copied along. They are read only if no other field lacks a role.
_LAST_RESORT = {
    **dict.fromkeys(("scores", "prediction", "predictions", "distribution", "label_dist"), "probs"),
    **{"votes": "votes", "label": "label", "predicted_label": "label"},
}
_KNOWN = {*UID_NAMES, "item", *KIND_OF_FIELD, "scores", "score", "votes", "task", "label", "predicted_label", "doc_id"}
_BESIDE_A_PREDICTION = {"task", "track", "split", "human_votes", "annotators", "multi_label", *UNNAMED_NAMES}
_BESIDE_A_PREDICTION.update([TRAINED_ON, NUMBERED], *TEXT_NAMES.values())
_NAME_LISTS = ("labels", "label_names", "classes", "class_names", "label_order", "id2label")
_VOTE_LISTS = {"votes", "annotator_labels", "annotations", "old_labels", "annotators", ANNOTATOR_VOTES}
_LIKE_AN_ID = re.compile(r"(?:.*_)?(?:[a-z]?ids?|idx|index|ind|item)")
_HARNESS_FIELDS = {"arguments", "filtered_resps"}  # which mark a sample log of lm-evaluation-harness
_LOG_ROUNDING = 1e-3  # how far above 0 half precision can put the logarithm of 1

ColumnChoice = str | Mapping[str, str] | None


@dataclass(frozen=True)
class ReadOptions:
    """The options for reading a submission, and for how much must be there. `columns` holds the values of --columns.

    `names_may_mean_nothing` is for a data frame that stands for an array: if no column is a label, position counts.
    `allows_gaps` is for a caller that counts gaps itself: a missing row, an empty answer or a refusal then passes
    without a word, as a uniform row. With `multi_label`, every row gives each label's probability of yes.
    """

    label_order: str | Sequence[str] | None = None
    system: str | None = None
    allow_partial: bool = False
    strict: bool = False
    columns: tuple[str, ...] = ()
    invalid: str | None = None
    smooth: float = 0.0
    names_may_mean_nothing: bool = False
    allows_gaps: bool = False
    multi_label: bool = False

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


class Distribution(NamedTuple):
    """One row's numbers for each label. `names` are the labels as the row spells them, or None for a plain list.

    `values` sum to 1, except for the kinds "score" and "yes", which is each label's probability of yes. The kind
    "label" is one hard label, with all the weight.
    `total` is their sum as written, or for logarithms the logarithm of the sum of their exponentials.
    """

    kind: str
    names: tuple[str, ...] | None
    values: Sequence[float]
    total: float

    def as_written(self) -> list[float]:
        """Return the values as the row had them, before they were normalised."""
        if self.kind in LOGARITHMS:
            return [math.log(value) + self.total if value else -math.inf for value in self.values]
        return [value * self.total for value in self.values]


class _Answer(NamedTuple):
    """The place of a row's prediction: a single field, or a column for each of `names`.

    `kind` says what is there, such as "probs" or "counts".
    """

    kind: str
    fields: tuple[Field, ...]
    names: tuple[str, ...] | None = None

    @property
    def title(self) -> str:
        """Return what messages and flags call this answer's fields."""
        return joined_names(self.fields)


class GivenVotes(NamedTuple):
    """A row's votes by annotator, as it has them. Unless that `is_certain`, they may be counts by label instead."""

    value: dict[str, Any] | list[Any]
    is_certain: bool

    @property
    def may_be_counts(self) -> bool:
        values = self.value.values() if isinstance(self.value, dict) else [""]
        return all(value is None or number_in(value) is not None for value in values)

    def as_counts(self) -> Distribution:
        """Return them as counts by label, or raise RowError."""
        return _read_distribution({"votes": self.value}, _Answer("votes", (Field("votes"),)))


class Prediction(NamedTuple):
    """One row of predictions.

    `distributions` has the logits first, if any. It is empty for a row whose fault is already reported, or that has
    only `votes`.
    """

    uid: str
    task: str | None
    split: str | None
    track: str | None
    predicted_label: str | None
    distributions: tuple[Distribution, ...]
    source: str
    line: int
    votes: GivenVotes | None = None
    is_trained_on: bool = False
    is_numbered: bool = False

    @property
    def where(self) -> str:
        return place(self.source, self.line, self.uid)


@dataclass(frozen=True)
class _RowLayout:
    """The roles of the fields in a row of predictions.

    `answers` has logarithms first, and is empty for a log of lm-evaluation-harness. `names_in` may name the positions
    of each row's lists. `marks` are the fields of the task, the split, the track and the predicted label.
    `votes` may hold each annotator's vote, and surely does if its kind is ANNOTATOR_VOTES.
    """

    uid: tuple[Field, ...]
    answers: tuple[_Answer, ...]
    names_in: Field | None
    marks: tuple[Field | None, ...]
    label: Field | None
    votes: _Answer | None = None


def expected_of(
    stated: Mapping[str, str], labels: Sequence[str], system: str | None, is_by_annotator: bool = False
) -> Expected:
    """Return what tells the header and the rows of a file of predictions. `stated` is its part of --columns.

    `is_by_annotator` says that a bare list beside a uid holds votes.
    """
    names = [name for each in stated.values() for name in (each, *each.split("+"))]
    known = {*_KNOWN, ANNOTATOR_VOTES} | {plain(name) for name in names if not name.isdecimal()}
    return Expected(
        known.__contains__,
        f"Add one such as uid,entailment,neutral,contradiction, or give positions: {FLAG} uid=1,probs=2+3+4",
        system,
        headerless=bool(stated.keys() & {"uid", "item"}) and are_positions(names),
        is_label=lambda name: not name.isdigit() and label_column(name, labels) is not None,
        bare_pair=("uid", ANNOTATOR_VOTES if is_by_annotator else "probs"),
    )


def _listed_names(value: Any) -> list[str] | None:
    """Return the names in a list, or in a map from position to name such as transformers' `id2label`, or None."""
    value = as_collection(value)
    if isinstance(value, dict) and value.keys() == set(map(str, range(len(value)))):
        value = [value[str(position)] for position in range(len(value))]
    return [str(as_name(name)) for name in value] if isinstance(value, list) else None


def _names_field(fields: Fields, answers: Sequence[_Answer], labels: Sequence[str]) -> Field | None:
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


def _column_answers(keys: Sequence[str], labels: Sequence[str]) -> list[_Answer]:
    """Return an answer for each group of two or more columns that share an affix and hold one label apiece."""
    groups: dict[tuple[str, str], dict[str, str]] = {}
    is_story = any(plain(key).startswith("obs") for key in keys)  # "hyp1" beside "obs1" is a sentence
    for key in keys:
        if not (is_story and plain(key).startswith("hyp")) and (column := label_column(key, labels)):
            groups.setdefault(column[:2], {})[key] = column[2]
    return [
        _Answer(kind, tuple(map(Field, label_of)), tuple(label_of.values()))
        for (_, kind), label_of in groups.items()
        if len(label_of) > 1
    ]


def _answers(fields: Fields, stated: Mapping[str, str], labels: Sequence[str]) -> list[_Answer]:
    """Return the stated answers or else, by usual names, whole distributions, a column for each label, or one value."""
    if given := {role: fields.named(stated[role], FLAG) for role in ANSWER_ROLES if role in stated}:
        return [
            _Answer(role, each, labels_of_columns(each, labels) if each[1:] else None) for role, each in given.items()
        ]
    named = [_Answer(kind, (field,)) for name, kind in KIND_OF_FIELD.items() if (field := fields.usual([name]))]
    answers = named or _column_answers([key for key in fields.keys if key not in (KEY, VALUE)], labels)
    lone = fields.usual(["score"]) or (Field(VALUE) if VALUE in fields.keys else None)
    return [_Answer("probs", (lone,))] if lone and not answers else answers


def _votes_answer(fields: Fields, stated: Mapping[str, str]) -> _Answer | None:
    """Return the field that may hold each annotator's vote: a stated one or, if no answer is stated, a usual one."""
    is_stated = not stated.keys().isdisjoint((ANNOTATOR_VOTES, *ANSWER_ROLES))
    for role in (ANNOTATOR_VOTES, "votes"):
        found = fields.named(stated[role], FLAG) if role in stated else () if is_stated else fields.all_usual([role])
        if len(found) == 1:
            return _Answer(role, tuple(found))
        if found and role == ANNOTATOR_VOTES:
            raise UsageError(f"{FLAG}: {role} takes one field, which holds an object or a list.")
    return None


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


def _uid_fields(fields: Fields, stated: Mapping[str, str], is_harness: bool) -> tuple[Field, ...]:
    """Return the stated fields of the uid, or the one of a usual name, or none."""
    if name := stated.get("uid") or stated.get("item"):
        return fields.named(name, FLAG)
    usual = _uid_of_harness(fields) if is_harness else fields.uid() or fields.usual(["item"], WRAPPERS)
    return (usual,) if usual else ()


def _keys_without_role(fields: Fields, layout: _RowLayout) -> list[str]:
    """Return the keys that have no role, and are not known to be something else than a uid or a prediction."""
    played = [*layout.uid, layout.names_in, *layout.marks]
    for answer in filter(None, [*layout.answers, layout.votes]):
        played += answer.fields
    used = {KEY, ROW, *(field.key for field in played if field)}
    return [key for key in fields.keys if key not in used and plain(key) not in _BESIDE_A_PREDICTION]


def _find_layout(source: str, row: Mapping[str, Any], stated: Mapping[str, str], labels: Sequence[str]) -> _RowLayout:
    """Return the layout of all rows that have this one's keys. `stated` is the file's part of --columns."""
    fields = Fields(source, [row])
    is_harness = stated.keys().isdisjoint(ANSWER_ROLES) and row.keys() >= _HARNESS_FIELDS
    answers = [] if is_harness else _answers(fields, stated, labels)
    votes = None if is_harness else _votes_answer(fields, stated)
    is_clear = is_harness or bool(answers) or (votes is not None and votes.kind == ANNOTATOR_VOTES)
    if not is_clear and (field := fields.usual(_LAST_RESORT)):
        answers = [_Answer(_LAST_RESORT[plain(field.key)], (field,))]
    split = fields.one(stated["split"], FLAG) if "split" in stated else fields.usual(["split"], ["doc"])
    layout = _RowLayout(
        uid=_uid_fields(fields, stated, is_harness),
        answers=tuple(sorted(answers, key=lambda answer: answer.kind not in LOGARITHMS)),
        names_in=fields.one(stated["labels"], FLAG) if "labels" in stated else _names_field(fields, answers, labels),
        marks=(fields.usual(["task"]), split, fields.usual(["track"]), fields.usual(["predicted_label"])),
        label=fields.usual(["label"]),
        votes=votes,
    )
    others = _keys_without_role(fields, layout)
    if not is_clear and (others or not answers):
        roles = "probs=FIELD, logits=FIELD, counts=FIELD, annotator_votes=FIELD or, for one hard label, label=FIELD"
        raise RowError("No prediction", f"cannot tell which of {fields} is the prediction. Say so with {FLAG} {roles}")
    unnamed = [Field(key) for key in fields.keys if plain(key) in UNNAMED_NAMES]
    if layout.uid or not unnamed:
        return layout
    if others:
        raise InputError(
            f"{source}: its unnamed index may only number the rows, and it also has {some(others)}. Say which is the "
            f"gold's id: {FLAG} uid=FIELD, or uid={unnamed[-1].name}"
        )
    return replace(layout, uid=(unnamed[-1],))


def _read_label(value: Any, title: str) -> Distribution:
    """Return a hard label as a distribution that gives it all the weight."""
    if (name := as_vote(value)) is None:
        error = RowError if isinstance(value, list | dict) else NoAnswerError
        raise error("No label", f"{quoted(title)} holds no label. Give one.")
    return Distribution("label", (name,), [1.0], 1.0)


def _counted(votes: list[Any], title: str) -> tuple[tuple[str, ...], list[int]]:
    """Return the labels in a list of sampled votes, and how often each is there."""
    if any(as_id(vote) is None and as_name(vote) not in (None, "true", "false") for vote in votes):
        raise RowError("Wrong shape", f'{quoted(title)} must list labels. For probabilities, use "probs".')
    counts = Counter(name for vote in votes if (name := as_name(vote)) not in (None, "-"))
    return tuple(map(str, counts)), list(counts.values())


def _from_logarithms(kind: str, names: tuple[str, ...] | None, values: Sequence[float], title: str) -> Distribution:
    """Return the softmax of logits or log-probabilities. `title` names their field in messages."""
    top = max(values)
    if top == -math.inf:
        raise NoAnswerError("Not a distribution", f"{quoted(title)} is minus infinity for every label. Give one more.")
    if kind == "log_probs" and top > _LOG_ROUNDING:
        raise RowError(
            "Positive log-probabilities",
            f"{quoted(title)} has the positive value {top:.4g}, which no log-probability is. If these are losses, "
            'negate them; if they are logits or probabilities, name them "logits" or "probs".',
        )
    weights = [math.exp(value - top) for value in values]
    mass = sum(weights)
    return Distribution(kind, names, [weight / mass for weight in weights], top + math.log(mass))


def _read_distribution(row: Mapping[str, Any], answer: _Answer) -> Distribution:
    """Return a row's answer as a distribution, or raise RowError if its numbers cannot be one."""
    kind = "counts" if answer.kind == "votes" else answer.kind
    names, values = values_by_label(row, answer.fields, answer.names)
    if answer.kind == "votes" and names is None:
        names, values = _counted(values, answer.title)
    types = set(map(type, values))
    if types == {int} and max(map(abs, values)) < 1e15:
        values = list(map(float, values))
    elif types != {float} or not math.isfinite(sum(values)):
        titles = [field.name for field in answer.fields] if answer.names else [answer.title] * len(values)
        values = [
            0.0 if value is None and kind == "counts" else as_number(value, title, kind)
            for value, title in zip(values, titles, strict=True)
        ]
    if not values:
        raise NoAnswerError("Wrong shape", f"{quoted(answer.title)} is empty. Give one number for each label.")
    if kind in LOGARITHMS:
        return _from_logarithms(kind, names, values, answer.fields[0].key)
    total = sum(values)
    if min(values) < 0:
        rename = 'name the columns "logit_<label>"' if answer.names else 'name the field "logits"'
        message = f"{quoted(answer.title)} sums to {total:.4g} and has negative values. If these are logits, {rename}."
        raise RowError("Negative values", message)
    if not 0 < total < math.inf:
        message = f"{quoted(answer.title)} sums to {total:g}. Give at least one label some weight."
        raise NoAnswerError("Not a distribution", message)
    return Distribution(kind, names, [value / total for value in values], total)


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


def _read_harness_sample(row: Mapping[str, Any]) -> Distribution:
    """Return the log-likelihoods of a multiple-choice task, or the votes of a task that generates its answers."""
    if answers := _generated(row):
        votes = Counter(answer.strip() for answer in answers)
        return Distribution("counts", tuple(votes), [count / len(answers) for count in votes.values()], len(answers))
    requests, replies = _numbered(row["arguments"], "gen_args_"), row["filtered_resps"]
    if isinstance(requests, list) and isinstance(replies, list) and len(requests) == len(replies) > 0:
        names = [_continuation(request, row.get("doc")) for request in _without_unconditional(requests)]
        if None not in names and all(isinstance(reply, list) and reply for reply in replies):
            values = [as_number(reply[0], "filtered_resps", "log_probs") for reply in replies[: len(names)]]
            return _from_logarithms("log_probs", tuple(map(str, names)), values, "filtered_resps")
    message = '"filtered_resps" must hold a log-likelihood for each continuation in "arguments". Log the run again.'
    raise RowError("Wrong shape", message)


def _read_answer(row: Mapping[str, Any], answer: _Answer, layout: _RowLayout) -> Distribution:
    """Return one of a row's answers as a distribution, a hard label, or the lone score that UNLI allows."""
    value = answer.fields[0].of(row)
    if answer.kind == "label":
        return _read_label(value, answer.title)
    if type(value) in (dict, list) or answer.names or answer.kind != "probs" or as_collection(value) is not value:
        found = _read_distribution(row, answer)
        if found.kind == "probs" and not sums_as_shares(found.total):
            rename = '"logit_<label>" or "count_<label>"' if answer.names else '"logits" or "counts"'
            raise RowError(
                "Not a distribution",
                f"the probabilities sum to {found.total:.4g}, not 1. Give every label its share (a pipeline needs "
                f"top_k=None, and multi_label=False); if these are logits or votes, name them {rename}. For "
                'multi-label gold, add "multi_label": true to the row.',
            )
        return found
    if layout.label and isinstance(label := layout.label.of(row), str) and label[:1].isalpha() and value is not None:
        message = f'a lone {quoted(answer.title)} beside "label" may be the confidence in that label. Give all '
        remedy = 'probabilities (top_k=None), or drop "label" if this is P(entailment) for UNLI.'
        raise RowError("Top label only", message + remedy)
    if plain(answer.title) in ("score", *KIND_OF_FIELD):
        return Distribution("score", None, [as_number(value, answer.title)], 1.0)
    label = _read_label(value, answer.title)  # the task decides whether a lone number is a label or a score
    number = number_in(value)
    return label if number is None or not math.isfinite(number) else Distribution("score", label.names, [number], 1.0)


def _read_yes(row: Mapping[str, Any], answer: _Answer, layout: _RowLayout) -> Distribution:
    """Return each label's probability of yes, which is the sigmoid of its logit."""
    if answer.kind not in ("probs", "logits"):
        remedy = 'Give each label\'s probability of yes as "probs" or "logits", or "votes" by annotator.'
        raise RowError("Wrong shape", f"{quoted(answer.title)} cannot predict multi-label gold. {remedy}")
    names, written = values_by_label(row, answer.fields, answer.names)
    values = [as_number(value, answer.title, answer.kind) for value in written]
    if answer.kind == "logits":
        values = [math.exp(min(value, 0)) / (1 + math.exp(-abs(value))) for value in values]
    if not (values and 0 <= min(values) <= max(values) <= 1):
        raise RowError("Not probabilities", f"{quoted(answer.title)} is {quoted(written)}. Give each label 0 to 1.")
    return Distribution("yes", names, values, 1.0)


def _given_votes(row: Mapping[str, Any], answer: _Answer | None) -> GivenVotes | None:
    """Return what may be each annotator's vote. A list in "votes" is never that, but sampled answers."""
    if answer is None:
        return None
    value = as_collection(answer.fields[0].of(row))
    if answer.kind != ANNOTATOR_VOTES:
        return GivenVotes(value, False) if value and isinstance(value, dict) else None
    if not isinstance(value, dict | list):
        raise RowError("Wrong shape", f"{quoted(answer.title)} is {quoted(value)}. Give a vote for each annotator.")
    return GivenVotes(value, True)


def _read_row(
    row: Mapping[str, Any], layout: _RowLayout, votes: GivenVotes | None, is_multi_label: bool
) -> tuple[Distribution, ...]:
    """Return a distribution for each answer that a row has filled in, apart from its `votes`."""
    present, read = layout.answers, _read_yes if is_multi_label else _read_answer
    if votes is not None and not (present := tuple(each for each in present if each != layout.votes)):
        return ()
    if not present:
        return (_read_harness_sample(row),)
    if len(present) == 1:
        return (read(row, present[0], layout),)
    # Tables and data frames leave the unused one empty.
    filled = [each for each in present if any(field.of(row) not in (None, "") for field in each.fields)]
    return tuple([read(row, answer, layout) for answer in filled or present[:1]])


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
        are_shares = all(min(values) > -1e-9 and is_near(sum(values), total) for values in written)
        if firsts[0].kind == "logits" and are_shares:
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
        votes = None
        try:
            if layout is None:
                layout = layouts[tuple(row)] = _find_layout(name, row, stated, labels)
            uid = read_uid(row, layout.uid, FLAG)
            if layout.names_in and (listed := _listed_names(layout.names_in.of(row))):
                names[len(found)] = listed
            if not (layout.answers or layout.votes):
                filters[str(row.get("filter", "none"))] = None
            votes = _given_votes(row, layout.votes)
            is_marked = "multi_label" in row and str(row["multi_label"]).casefold() == "true"
            values = _read_row(row, layout, votes, options.multi_label or is_marked)
        except NoAnswerError as error:
            if options.invalid or options.allows_gaps:
                values = (Distribution("counts", (), (), 0.0),)  # no vote for any label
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
            flags = [key in row and str(row[key]).casefold() == "true" for key in (TRAINED_ON, NUMBERED)]
            found.append(Prediction(uid, task, split, track, label, values, name, line, votes, *flags))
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
