"""Which field of a row of predictions is what."""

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
    is_near,
    label_column,
    read_distribution,
    stated_answer,
)
from dnli_bench.records.fields import UID_NAMES, WRAPPERS, Field, Fields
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
    """`answers` has logarithms first. `names_in` may name the positions of each row's lists.

    `is_unsure` says that the one answer is under a name that could also mean gold.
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


def expected_of(said: Mapping[str, str], labels: Sequence[str], system: str | None) -> Expected:
    names = [name for each in said.values() for name in (each, *each.split("+"))]
    known = _KNOWN | {plain(name) for name in names if not name.isdecimal()}
    return Expected(
        known.__contains__,
        f"Add one such as uid,entailment,neutral,contradiction, or give positions: {FLAG} uid=1,probs=2+3+4",
        system,
        headerless=bool(said.keys() & {"uid", "item"}) and are_positions(names),
        is_label=lambda name: not name.isdigit() and label_column(name, labels) is not None,
        bare_pair=("uid", "probs"),
    )


def listed_names(value: Any) -> list[str] | None:
    """A list of names, or a map from position to name, as transformers' `id2label` is."""
    value = as_collection(value)
    if isinstance(value, dict) and value.keys() == set(map(str, range(len(value)))):
        value = [value[str(position)] for position in range(len(value))]
    return [str(as_name(name)) for name in value] if isinstance(value, list) else None


def _names_field(fields: Fields, answers: Sequence[Answer], labels: Sequence[str]) -> Field | None:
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
    named = [Answer(kind, (field,)) for name, kind in KIND_OF_FIELD.items() if (field := fields.usual([name]))]
    keys = [key for key in fields.keys if key not in (KEY, VALUE)]
    lone = fields.usual(["score"]) or (Field(VALUE) if VALUE in fields.keys else None)
    return named or column_answers(keys, labels) or ([Answer("probs", (lone,))] if lone else [])


def find_layout(source: str, row: Mapping[str, Any], said: Mapping[str, str], labels: Sequence[str]) -> Layout:
    """The layout of all rows that have this one's keys. `said` is the file's part of --columns."""
    fields = Fields(source, [row])
    answers = [stated_answer(role, fields.named(said[role], FLAG), labels) for role in ANSWER_ROLES if role in said]
    is_harness = not answers and all(key in row for key in harness.FIELDS)
    answers = answers or _recognised(fields, labels)
    unsure = [] if answers else [Answer(_LAST_RESORT[plain(f.key)], (f,)) for f in fields.all_usual(_LAST_RESORT)[:1]]
    uid = said.get("uid") or said.get("item")
    usual_uid = fields.uid() or fields.usual(("item", "index"), WRAPPERS)
    names_in = fields.one(said["labels"], FLAG) if "labels" in said else _names_field(fields, answers or unsure, labels)
    return Layout(
        fields.named(uid, FLAG) if uid else (usual_uid,),
        tuple(sorted(answers or unsure, key=lambda answer: answer.kind not in LOGARITHMS)),
        bool(unsure) and not is_harness and not (names_in and plain(unsure[0].title) == "scores"),
        is_harness,
        names_in,
        fields.usual(["task"]),
        fields.one(said["split"], FLAG) if "split" in said else fields.usual(["split"], ["doc"]),
        fields.usual(["predicted_label"]),
        fields.usual(["label"]),
    )


def no_prediction(row: Mapping[str, Any], said: Mapping[str, str]) -> RowError:
    """Return the error for a row with no known answer, with a flag for each field that can be read as one."""
    fields, flags = Fields("", [row]), []
    for field in (each for key in fields.keys for each in (Field(key), *fields.nested(Field(key)))):
        for role in ("probs", "counts", "logits"):
            try:
                found = read_distribution(row, Answer(role, (field,)))
            except RowError:
                continue
            fits = {"probs": is_near(found.total, 1) or is_near(found.total, 100), "counts": found.total.is_integer()}
            if len(found.values) > 1 and fits.get(role, True):
                pairs = ",".join(f"{key}={name}" for key, name in {**said, role: field.name}.items())
                flags.append(f"{FLAG} {shlex.quote(one_line(pairs))}")
                break
    remedy = f": {' or '.join(flags[:3])}" if flags else f" with {FLAG}, as the role probs, logits or counts."
    return RowError("No prediction", f'no "probs", "logits" or "counts" among {fields}. Name the prediction{remedy}')
