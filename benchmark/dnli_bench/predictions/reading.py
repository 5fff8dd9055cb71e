"""Rows to predictions: every check that needs no gold."""

import functools
import os
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from dnli_bench.errors import InputError, UsageError
from dnli_bench.predictions.schema import hold_to_schema
from dnli_bench.records import distributions as spreads
from dnli_bench.records.cells import as_collection, as_id, as_number
from dnli_bench.records.decoding import PathLike
from dnli_bench.records.distributions import Field, Spread
from dnli_bench.records.labels import split_labels
from dnli_bench.records.problems import Problems, RowError, place
from dnli_bench.records.reading import read_records
from dnli_bench.records.rows import VALUE, Expected, Row, plain
from dnli_bench.text import quoted, some

# Names that often hold something else, such as gold copied along. They are read only where nothing better is there.
_LAST_RESORT = {
    **dict.fromkeys(("scores", "prediction", "predictions", "distribution", "label_dist"), "probs"),
    "votes": "votes",
}
_KNOWN = {*spreads.UID_FIELDS, *spreads.KIND_OF_FIELD, "scores", "score", "votes", "task", "predicted_label"}

SEVERAL_RUNS = (
    "Files given together are parts of one run. For several runs use `dnli-bench compare`, or average them with "
    "`dnli-bench baseline deep_ensemble --from`."
)


class Prediction(NamedTuple):
    """`spreads` has the logits first, if any. It is empty for a row whose fault is already reported."""

    uid: str
    task: str | None
    spreads: tuple[Spread, ...]
    predicted_label: str | None
    source: str
    line: int

    @property
    def where(self) -> str:
        return place(self.source, self.line, self.uid)


@dataclass(frozen=True, eq=False)
class Predictions:
    """One system's output, not yet matched to a task. Make one with `read_predictions` or `from_arrays`."""

    name: str
    _rows: list[Prediction]
    _label_order: tuple[str, ...] | None = None
    warnings: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(self._rows)

    @staticmethod
    def from_arrays(
        uids: Sequence[str],
        *,
        probs: ArrayLike | None = None,
        logits: ArrayLike | None = None,
        counts: ArrayLike | None = None,
        label_order: str | Sequence[str] | None = None,
        name: str = "<array>",
    ) -> "Predictions":
        """Give one array of shape (uids, labels). For UNLI, `probs` may also be (uids,)."""
        given = {kind: a for kind, a in (("probs", probs), ("logits", logits), ("counts", counts)) if a is not None}
        if len(given) != 1:
            raise UsageError("Give exactly one of probs, logits and counts.")
        ((kind, array),) = given.items()
        values = as_rows(array, name)
        if len(values) != len(uids):
            raise InputError(f"{name}: has {len(values):,} rows for {len(uids):,} uids. Give one row an item.")
        return from_items(((uid, kind, row) for uid, row in zip(uids, values, strict=True)), label_order, name)


def as_rows(array: Any, name: str) -> list[Any]:
    try:
        values = np.asarray(array, dtype=float)
    except (ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"{name}: not an array of numbers with one row an item ({error}).") from error
    return list(np.atleast_1d(values).tolist())


def from_items(
    items: Iterable[tuple[Any, str, Any]], label_order: str | Sequence[str] | None, name: str
) -> Predictions:
    """(uid, kind, values) in memory go through the checks of a file; their position stands for the line."""

    def native(value: Any) -> Any:
        if isinstance(value, Mapping):
            return {str(key): native(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [native(item) for item in value]
        return value.tolist() if hasattr(value, "tolist") else value

    problems = Problems()
    rows = (Row(n, {"uid": native(uid), kind: native(v)}, "") for n, (uid, kind, v) in enumerate(items, 1))
    found = _read_rows(rows, name, (), problems)
    problems.raise_if_any()
    return Predictions(name, found, split_labels(label_order) if label_order else None, tuple(problems.warnings))


@dataclass(frozen=True)
class _Layout:
    uid: str | None
    fields: tuple[Field, ...]
    guessed: bool
    task: str | None
    predicted_label: str | None
    label: str | None


@functools.lru_cache(maxsize=256)
def _layout(keys: tuple[str, ...], labels: tuple[str, ...]) -> _Layout:
    by_name = {plain(key): key for key in keys}
    fields = spreads.named_fields(keys, spreads.KIND_OF_FIELD) or spreads.column_fields(keys, labels)
    if not fields and (lone := by_name.get("score") or (VALUE in keys and VALUE)):
        fields = [Field("probs", (lone,))]
    guessed = [] if fields else spreads.named_fields(keys, _LAST_RESORT)[:1]
    return _Layout(
        spreads.uid_key(keys),
        tuple(sorted(fields or guessed, key=lambda field: field.kind != "logits")),
        bool(guessed),
        by_name.get("task"),
        by_name.get("predicted_label"),
        by_name.get("label"),
    )


def _read_spread(fields: Mapping[str, Any], field: Field, layout: _Layout) -> Spread:
    key = field.keys[0]
    if field.names or field.kind != "probs" or isinstance(as_collection(fields[key]), (dict, list)):
        spread = spreads.read_spread(fields, field)
        if spread.kind == "probs" and not (spreads.sums_to(spread, 1) or spreads.sums_to(spread, 100)):
            rename = '"logit_<label>" or "count_<label>"' if field.names else '"logits" or "counts"'
            raise RowError(
                "Not a distribution",
                f"the probabilities sum to {spread.total:.4g}, not 1. Give every label its share (a pipeline needs "
                f"top_k=None); if these are logits or votes, name them {rename}.",
            )
        return spread
    if layout.label and isinstance(label := fields[layout.label], str) and label[:1].isalpha():
        message = f'a lone {quoted(key)} beside "label" may be the confidence in that label. Give all probabilities '
        raise RowError("Top label only", message + '(top_k=None), or drop "label" if this is P(entailment) for UNLI.')
    return Spread("score", None, [as_number(fields[key], key)], 1.0)


def _read_row(fields: Mapping[str, Any], layout: _Layout) -> tuple[Spread, ...]:
    present = layout.fields
    if len(present) > 1:  # tables and data frames leave the unused one empty
        present = tuple(field for field in present if any(fields[key] not in (None, "") for key in field.keys))
    if not present:
        raise RowError("No prediction", f'no "probs", "logits" or "counts" among {some(list(fields), 8)}. Add one.')
    return tuple([_read_spread(fields, field, layout) for field in present])


def _check_whole_file(found: list[Prediction], name: str, problems: Problems) -> None:
    """Mistakes that a single row cannot show."""
    logits = [row for row in found if row.spreads and row.spreads[0].kind == "logits"]
    for total in (1, 100):
        if logits and all(spreads.sums_to(row.spreads[0], total) for row in logits):
            message = (
                f'every row of "logits" is a distribution already (none negative, sum {total}). Name them "probs".'
            )
            problems.add("Probabilities as logits", logits[0].where, message)
    probs = [(row, spread.total > 2) for row in found for spread in row.spreads if spread.kind == "probs"]
    percent = [row for row, is_percent in probs if is_percent]
    if percent and len(percent) == len(probs):
        problems.warn(f"{name}: the probabilities sum to 100, so they were read as percentages.")
    else:
        for row in percent:
            problems.add("Mixed scales", row.where, "it sums to 100 where other rows sum to 1. Use one scale.")


def _read_rows(rows: Iterable[Row], name: str, labels: tuple[str, ...], problems: Problems) -> list[Prediction]:
    found, before = [], len(problems)
    for line, fields, _ in rows:
        layout, uid = _layout(tuple(fields), labels), None
        values: tuple[Spread, ...] = ()
        try:
            uid = spreads.read_uid(fields, layout.uid)
            values = _read_row(fields, layout)
        except RowError as error:
            problems.add(error.kind, place(name, line, uid), error)
        if layout.guessed:
            problems.warn(f'{name}: has no "probs", so {quoted(layout.fields[0].keys[0])} was read as the prediction.')
        if uid is not None:
            task = as_id(fields[layout.task]) if layout.task else None
            label = as_id(fields[layout.predicted_label]) if layout.predicted_label else None
            found.append(Prediction(uid, task, values, label, name, line))
    _check_whole_file(found, name, problems)
    if not found and len(problems) == before:
        problems.add("Empty file", name, "holds no predictions. Check that your script finished writing it.")
    return found


@dataclass(frozen=True)
class ReadOptions:
    """How to read a submission, and how much of it must be there."""

    label_order: str | Sequence[str] | None = None
    system: str | None = None
    allow_partial: bool = False
    strict: bool = False


Reading = ReadOptions


def scan(paths: Sequence[PathLike], reading: ReadOptions, labels: tuple[str, ...], problems: Problems) -> Predictions:
    """Read the parts of one submission, adding to `problems` rather than raising."""
    expected = Expected(
        lambda name: name in _KNOWN or (not name.isdigit() and spreads.label_column(name, labels) is not None),
        "Add one such as: uid,entailment,neutral,contradiction",
        reading.system,
    )
    rows: list[Prediction] = []
    for path, times in Counter(paths).items():
        if times > 1:
            problems.add("Same uid in two files", os.fspath(path), f"is given {times} times. {SEVERAL_RUNS}")
        try:
            records = read_records(path, expected, problems)
            checked = hold_to_schema(records, problems) if reading.strict else records.rows
            rows += _read_rows(checked, records.name, labels, problems)
        except InputError as error:
            where, _, message = str(error).partition(": ")
            problems.add("Unreadable file", where, message)
    name = " + ".join("<stdin>" if path == "-" else os.fspath(path) for path in paths)
    return Predictions(name, rows, split_labels(reading.label_order) if reading.label_order else None)


def read_predictions(
    path: PathLike | Sequence[PathLike], *, label_order: str | Sequence[str] | None = None, system: str | None = None
) -> Predictions:
    """Read a file, or the parts of one submission, in any supported layout. Raises InputError with every problem."""
    problems = Problems()
    found = scan(
        [path] if isinstance(path, str | os.PathLike) else path, ReadOptions(label_order, system), (), problems
    )
    problems.raise_if_any()
    return Predictions(found.name, found._rows, found._label_order, tuple(problems.warnings))
