"""Finding which field of a row of predictions plays which role."""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from dnli_bench.predictions import harness
from dnli_bench.predictions.options import ANSWER_ROLES
from dnli_bench.records.cells import as_collection, as_name, number_in
from dnli_bench.records.distributions import (
    KIND_OF_FIELD,
    LOGARITHMS,
    Answer,
    column_answers,
    label_column,
    read_distribution,
    stated_answer,
    sums_as_shares,
)
from dnli_bench.records.fields import UID_NAMES, WRAPPERS, Field, Fields, format_pairs
from dnli_bench.records.labels import NLI_LABELS, label_columns
from dnli_bench.records.problems import RowError
from dnli_bench.records.rows import KEY, VALUE, Expected, are_positions, plain
from dnli_bench.text import one_line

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
    is_harness = not answers and all(key in row for key in harness.FIELDS)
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
