"""Warnings for predictions that are valid, but whose score is likely to mislead."""

import shlex
from collections.abc import Sequence

from dnli_bench.metrics import alarms, relation
from dnli_bench.metrics.per_item import FLOOR
from dnli_bench.predictions.alignment import Aligned
from dnli_bench.predictions.submission import Submission
from dnli_bench.predictions.systems import System, on_shared_items
from dnli_bench.records.labels import NLI_LABELS
from dnli_bench.text import counted

_DEV_ITEMS_FOR_ALARM = 50
_NOTABLE_SHARE_OF_KL = 0.01


def _label_order_warning(aligned: Aligned, split: str) -> str | None:
    """Return a warning if another order of the labels fits the items of a split far better."""
    task, rows = aligned.task, aligned.covered(split)
    human, probs, scale = task.full.human[rows], aligned.probs[rows], task.full.scale
    if scale:
        columns = relation.better_order_on_scale(human, probs, scale, task.labels)
    else:
        columns = relation.better_order(human, probs, graded=task.is_graded)
    if columns is None:
        return None
    found = f"the label order looks wrong: another fits the {split} items far better."
    if len(columns) == 2 or (scale and relation.is_opposed(human, probs)):
        found += " The predictions are opposed to the gold, as negated logits would be too."
    if aligned.list_order is None:
        moves = [f"{task.labels[old]} fits {task.labels[new]}" for new, old in enumerate(columns) if new != old]
        return f"{found} What is named {', '.join(moves[:10])}. Check how your script names its model's outputs."
    names = [label[0] for label in task.labels] if task.labels == NLI_LABELS else task.labels
    meant = dict(zip(columns, names, strict=True))
    order = shlex.quote(",".join(meant[label] for label in aligned.list_order))
    return f"{found} If that is your model's order, pass --label-order {order}. Nothing was reordered."


def _mismatch_warning(aligned: Aligned, split: str) -> str | None:
    """Return a warning if the predictions look shifted, in another label order, negated or unrelated.

    At most one cause is named, since each of these faults also looks a little like the others.
    """
    rows = aligned.covered(split)
    human, probs = aligned.task.full.human[rows], aligned.probs[rows]
    as_written = slice(None) if aligned.written_at is None else aligned.written_at[rows].argsort()
    if lag := relation.better_lag(human[as_written], probs[as_written]):
        place = f"{counted(abs(lag), 'row')} {'below' if lag > 0 else 'above'}"
        return (
            f"the predictions look unrelated to the gold, and shifted: each item fits the prediction {place} its own. "
            "Check how uids and outputs are paired."
        )
    is_opposed = relation.is_opposed(human, probs, graded=aligned.task.is_graded)
    # Dev is asked first, so that test votes choose no setting where that can be helped.
    splits_to_try = ["dev", split] if len(aligned.covered("dev")) >= _DEV_ITEMS_FOR_ALARM else [split]
    # With two labels, or on a scale, the reversed order is itself opposed to the gold.
    if not is_opposed or probs.shape[1] == 2 or aligned.task.kind == "ordinal":
        for each in dict.fromkeys(splits_to_try):
            if warning := _label_order_warning(aligned, each):
                return warning
    if is_opposed:
        cause = "a flipped score: give P(entailment)" if aligned.is_one_score else "negated logits, or losses"
        return f"the predictions are opposed to the gold: they are high where it is low. Check for {cause}."
    if relation.is_unrelated(human, probs):
        return (
            "the predictions look unrelated to the gold: they fit their own items no better than any others. Unless "
            "they are random, check that uids and outputs were not shifted, sorted or shuffled apart."
        )
    return None


def _floor_warning(aligned: Aligned, split: str) -> str | None:
    """Return a warning if a notable part of KL comes from labels that got votes and were given no probability."""
    if aligned.task.is_graded:
        return None
    rows = aligned.covered(split)
    items, share = alarms.floor_share(aligned.task.full.human[rows], aligned.probs[rows])
    if share < _NOTABLE_SHARE_OF_KL:
        return None
    if aligned.has_zero_counts:
        remedy = "Add to each count with --smooth, such as --smooth 1."
    else:
        remedy = "Save unrounded probabilities or logits. If they are unrounded, the model is far too sure."
    return (
        f"{share:.0%} of KL comes from the {FLOOR:g} floor: on {counted(items, 'item')}, a label that got votes has "
        f"probability 0. {remedy}"
    )


def warnings_about(submission: Submission) -> list[str]:
    """Return the warnings of one run: those from reading it, and those from holding it against the gold."""
    found = list(submission.warnings)
    for name, aligned in submission.tasks.items():
        if mismatch := _mismatch_warning(aligned, submission.split):
            found.append(f"{name}: {mismatch}")
        if floor := _floor_warning(aligned, submission.split):
            found.append(f"{name}: {floor}")
        rows = aligned.covered(submission.split)
        if reason := alarms.too_good(aligned.task.full.take(rows), aligned.probs[rows]):
            found.append(f"{name}: too good to be true: {reason}. Did gold labels reach the predictions?")
    return found


def attributed(name: str, warnings: Sequence[str]) -> list[str]:
    """Return the warnings, each beginning with `name`, so that among several runs it is clear whose they are."""
    return [warning if warning.startswith(name) else f"{name}: {warning}" for warning in warnings]


def warnings_about_runs(system: System) -> list[str]:
    """Return the warnings of a system's runs. Those of several runs say whose they are, and whether two are alike."""
    if len(system.runs) == 1:
        return warnings_about(system.runs[0])
    found = [line for run in system.runs for line in attributed(run.name, warnings_about(run))]
    for task in system.tasks:
        (runs,) = on_shared_items([system], task)
        rows = runs[0].covered(system.split)
        if any(len(run.tasks[task].covered(system.split)) > len(rows) for run in system.runs):
            found.append(f"{system.name}: {task} is scored on the {counted(len(rows), 'item')} that all runs cover.")
        if len({run.probs[rows].tobytes() for run in runs}) < len(runs):
            found.append(f"{system.name}: has identical runs on {task}. If a file is a copy, the sd is too small.")
    return list(dict.fromkeys(found))


def warnings_about_systems(systems: Sequence[System]) -> list[str]:
    """Return the warnings of several systems, each of which says whose it is."""
    found = []
    for system in systems:
        lines = warnings_about_runs(system)
        found += attributed(system.runs[0].name, lines) if len(system.runs) == 1 else lines
    return list(dict.fromkeys(found))
