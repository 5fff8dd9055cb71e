"""Matching predictions to gold items by uid."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from dnli_bench.arrays import Floats, Indices
from dnli_bench.errors import UsageError
from dnli_bench.predictions.columns import Columns
from dnli_bench.predictions.reading import SEVERAL_RUNS, Prediction, Predictions
from dnli_bench.records.labels import label_index
from dnli_bench.records.problems import Problems, RowError
from dnli_bench.tasks.catalogue import CUSTOM, SPECS, known_name
from dnli_bench.tasks.task import Task
from dnli_bench.text import counted, quoted, some


@dataclass(frozen=True, eq=False)
class Aligned:
    """Predictions in the order of `task.full`; rows that are not `present` mean nothing.

    `probs` is (n, labels), or (n, 1) for UNLI scores. `choice` is the predicted label after ties are broken.
    `list_order` is the label order under which plain lists were read, or None if every value was named.
    """

    task: Task
    probs: Floats
    present: NDArray[np.bool_]
    choice: Indices
    list_order: list[int] | None

    def covered(self, split: str) -> Indices:
        rows = self.task.rows(split)
        return rows[self.present[rows]]


def candidate_tasks(predictions: Predictions) -> list[str]:
    """The tasks that may be in the submission, judged without their gold."""
    named = {known_name(task) for task in {row.task for row in predictions._rows} if task}
    uids = "\n".join(row.uid for row in predictions._rows if not row.task)
    return [name for name, spec in SPECS.items() if name in named or re.search(f"(?m)^{spec.uid_pattern}$", uids)]


def _repeated(row: Prediction, first: Prediction, problems: Problems) -> None:
    if row.source == first.source:
        where = f"lines {first.line} and {row.line}" if first.line != row.line else f"line {row.line} twice"
        problems.add("Repeated uid", row.where, f"appears on {where}. Keep one prediction an item.")
    else:
        problems.add("Same uid in two files", row.where, f"also in {first.source}:{first.line}. {SEVERAL_RUNS}")


def _sort_rows(predictions: Predictions, tasks: Sequence[Task], problems: Problems) -> dict[str, dict[int, Prediction]]:
    """For each task, the prediction at each row of its gold."""
    index = {uid: (task.name, row) for task in tasks for row, uid in enumerate(task.full.uids)}
    found: dict[str, dict[int, Prediction]] = {task.name: {} for task in tasks}
    stated = {text: known_name(text) for text in {row.task for row in predictions._rows} if text}
    unknown = []
    for row in predictions._rows:
        if (spot := index.get(row.uid)) is None:
            unknown.append(row)
            continue
        name, position = spot
        if row.task and name != CUSTOM and stated[row.task] != name:
            message = f'"task" is {quoted(row.task)}, but this uid is in {name}. Correct the field or leave it out.'
            problems.add("Wrong task", row.where, message)
        if position in found[name]:
            _repeated(row, found[name][position], problems)
        else:
            found[name][position] = row
    if len(unknown) == len(predictions) > 0:
        expected = f", such as {quoted(tasks[0].full.uids[0])}" if tasks else ""
        problems.add(
            "No known uid",
            predictions.name,
            f"none of its uids ({some([row.uid for row in unknown], 3)}) is in "
            f"{', '.join(task.name for task in tasks) or 'any task'}. "
            f"Use those of `dnli-bench tasks export`{expected}, "
            "or score your own data with --gold.",
        )
        return {}
    # Rows of a task that --task left out are not strays.
    others = [spec for name, spec in SPECS.items() if name not in found and CUSTOM not in found]
    left_out = re.compile("|".join(spec.uid_pattern for spec in others) or "(?!)")
    if strays := [row.uid for row in unknown if not left_out.fullmatch(row.uid)]:
        problems.warn(f"{predictions.name}: ignored {counted(len(strays), 'uid')} of no task: {some(strays, 3)}.")
    return found


def _align_task(task: Task, rows: dict[int, Prediction], columns: Columns, problems: Problems) -> Aligned:
    values: dict[int, Sequence[float]] = {}
    for position, row in rows.items():
        try:
            if row.spreads:
                values[position] = columns.values(row.spreads)
        except RowError as error:
            problems.add(error.kind, row.where, error)
    width = min(map(len, values.values()), default=len(task.labels))
    probs, present = np.full((len(task.full), width), 1 / width), np.zeros(len(task.full), dtype=bool)
    present[list(rows)] = True
    if values:
        probs[list(values)] = [value[:1] for value in values.values()] if width == 1 else list(values.values())
    choice, ignored = probs.argmax(axis=1), []
    for position, row in rows.items():
        if row.predicted_label is not None and position in values and width > 1:
            label = label_index(row.predicted_label, task.labels)
            if label is not None and probs[position, label] == probs[position, choice[position]]:
                choice[position] = label
            else:
                ignored.append(row)
    if ignored:
        problems.warn(
            f'{task.name}: "predicted_label" does not name the most probable label on {counted(len(ignored), "item")} '
            f"(first at {ignored[0].where}). Accuracy follows the probabilities; check their order."
        )
    return Aligned(task, probs, present, choice, columns.order if columns.by_position else None)


def align(predictions: Predictions, tasks: Sequence[Task], problems: Problems) -> list[Aligned]:
    """One result for each task of which the predictions hold any uid."""
    found, order = _sort_rows(predictions, tasks, problems), predictions._label_order
    columns = {task.name: Columns(task, order) for task in tasks if found.get(task.name)}
    if order and columns and not any(c.is_stated for c in columns.values()):
        wanted = " or ".join(dict.fromkeys(",".join(task.labels) for task in tasks if task.name in columns))
        raise UsageError(f"--label-order {','.join(order)} must name each label once, in your order: {wanted}.")
    aligned = [_align_task(t, found[t.name], columns[t.name], problems) for t in tasks if t.name in columns]
    if order and columns and not any(c.is_stated and c.by_position for c in columns.values()):
        problems.warn(f"{predictions.name}: --label-order had no effect, because every value is named by its label.")
    return aligned


def check_complete(aligned: Aligned, split: str, name: str, allow_partial: bool, problems: Problems) -> None:
    task, rows = aligned.task, aligned.task.rows(split)
    missing = [task.full.uids[row] for row in rows[~aligned.present[rows]]]
    if not missing:
        return
    count = f"{len(missing):,} of the {len(rows):,} {split} items of {task.name} are missing: {some(missing)}."
    if allow_partial:
        problems.warn(f"{name}: PARTIAL, not comparable with published figures. {count}")
    else:
        only_dev = len(missing) == len(rows) and len(aligned.covered("dev"))
        remedy = "score its dev items with --split dev" if only_dev else "score the rest with --allow-partial"
        problems.add("Missing items", name, f"{count} Predict them, or {remedy}.")
