"""Models from outside: a Python function, whose output is checked as a file's would be, and saved predictions."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from dnli_baselines.models.model import LOG_OF_ZERO, Items, Spec, log_softmax, logarithm
from dnli_bench.data import Floats
from dnli_bench.data.labels import label_columns, split_labels
from dnli_bench.io.errors import InputError, Problems, UsageError
from dnli_bench.io.files import sha256_of
from dnli_bench.io.messages import counted, progress, quoted, some
from dnli_bench.predictions.reading import Predictions
from dnli_bench.predictions.rows import ReadOptions
from dnli_bench.predictions.systems import TaskLoader, check_submission, find_systems, read_runs
from dnli_bench.predictions.writing import NO_SOFT_LABELS, TRACKS, widest
from dnli_bench.scoring.cautions import attributed, warnings_about

_ROUNDING = 0.02  # how far from 1 a row of probabilities may sum


@dataclass(frozen=True, eq=False)
class Function:
    """The model that `from_function` makes of a user's function. Its fields are the arguments of that call."""

    function: Callable[[list[Any]], Any] = field(repr=False)
    labels: tuple[str, ...]
    returns: str
    stated_track: str | None
    name: str
    batch_size: int
    _task_answers: dict[Items, Floats] = field(default_factory=dict, init=False, repr=False)

    members = ()

    @property
    def track(self) -> str:
        return self.stated_track or NO_SOFT_LABELS

    def check_labels(self, labels: Sequence[str], what: str) -> list[int]:
        """Return the function's column for each of a task's labels, or refuse labels that are not the task's."""
        found = label_columns(self.labels, labels)
        if not found or len(found) != len(labels):
            raise InputError(
                f"{self.name}: its labels are {some(self.labels, 10)}, but {what} has {some(labels, 10)}. Give "
                "from_function the task's labels, in the order of your function's columns."
            )
        return [found.index(label) for label in range(len(labels))]

    def _error_at(self, items: Items, row: int, fault: str) -> InputError:
        return InputError(f"{self.name}: for item {row} of {items.what}, {some(items.texts[row])}, {fault}.")

    def _call_on_batch(self, items: Items, start: int) -> Floats:
        """Call the function on the batch that begins at `start`, and return its values, (items, its own labels)."""
        texts = list(items.texts[start : start + self.batch_size])
        output, wanted = self.function(list(texts)), (len(texts), len(self.labels))
        remedy = f"Return one row an item and one column a label, which is {wanted} here"
        if hasattr(output, "detach"):  # a torch tensor
            output = output.detach().cpu().double()
        columns = list(getattr(output, "columns", ()))
        if columns != list(range(len(columns))):  # a data frame whose columns have names
            names, order = [str(name).removeprefix("prob_") for name in columns], list(range(len(self.labels)))
            if label_columns(names, self.labels) != order:
                fault = f"it returns the columns {some(columns, 10)}, and its labels are {some(self.labels, 10)}"
                raise self._error_at(items, start, f"{fault}. Name them alike and in that order, or return an array")
        try:
            values = np.asarray(output, dtype=float).copy()  # the function may write its next batch over this one
        except (TypeError, ValueError, RuntimeError) as error:
            raise self._error_at(items, start, f"it returns {quoted(output)}, no array of numbers. {remedy}") from error
        if values.shape != wanted:
            fault = f"the first of {counted(len(texts), 'item')} in one call, it returns the shape {values.shape}"
            raise self._error_at(items, start, f"{fault}. {remedy}")
        return values

    def _as_log_probs(self, values: Floats, items: Items) -> Floats:
        """Check that the values are the probabilities or logits that they are said to be, and convert them."""
        is_broken = ~(values < np.inf).all(axis=1) | ~(values > -np.inf).any(axis=1)
        if is_broken.any():
            row = int(is_broken.argmax())
            raise self._error_at(items, row, f"it returns {values[row].tolist()}. Mend what gives NaN or infinity")
        is_distribution = (values >= 0).all(axis=1) & (np.abs(values.sum(axis=1) - 1) <= _ROUNDING)
        if self.returns == "logits":
            if is_distribution.all() and (len(values) >= 10 or np.allclose(values.sum(axis=1), 1)):
                raise self._error_at(items, 0, 'as for all others, its "logits" sum to 1. Pass returns="probs"')
            return np.where(np.isneginf(values), LOG_OF_ZERO, log_softmax(values))
        if not is_distribution.all():
            row = int(is_distribution.argmin())
            fault = f"it returns {values[row].round(4).tolist()}, which are no probabilities that sum to 1"
            raise self._error_at(items, row, f'{fault}. If these are logits or logarithms, pass returns="logits"')
        return logarithm(values / values.sum(axis=1, keepdims=True))

    def log_probs(self, items: Items) -> Floats:
        if items in self._task_answers:
            return self._task_answers[items]
        columns, batches = self.check_labels(items.labels, items.what), []
        with progress(f"{self.name} on {items.what}", len(items)) as advance:
            for start in range(0, len(items), self.batch_size):
                batches.append(self._call_on_batch(items, start))
                advance(len(batches[-1]))
        logs = self._as_log_probs(np.concatenate(batches), items)[:, columns]
        if items.keys:  # a task is asked for twice: to fit, and to predict
            self._task_answers[items] = logs
        return logs

    def spec(self) -> Spec:
        return {"kind": "function", "name": self.name}

    def facts(self) -> dict[str, Any]:
        unknown = [] if self.stated_track else [self.name]
        return {"function": self.name, "labels": list(self.labels), "returns": self.returns, "unknown_tracks": unknown}

    def parameters_per_item(self, items: Items) -> int | None:
        return None


def from_function(
    function: Callable[[list[Any]], Any],
    labels: str | Sequence[str],
    *,
    returns: str = "probs",
    track: str | None = None,
    name: str | None = None,
    batch_size: int = 64,
) -> Function:
    """Wrap a Python function, so that any model of yours can be a member of a method.

    Args:
        function: Your model. It gets a list of items, each a tuple of texts such as (premise, hypothesis), and never
            a uid. It returns an array or a tensor of the shape (items, labels).
        labels: The label of each column that it returns, in order, as a list or as one text with commas.
        returns: "probs" for rows that sum to 1, or "logits", which also covers log-probabilities.
        track: The leaderboard track that fits the human votes the model has seen, such as "no-soft-labels". Unless
            you state it, the track is unknown.
        name: What messages and meta files call it. The default is the function's own name.
        batch_size: The most items in one call.

    Returns:
        A member for any method but `MCDropout`, which must reach inside a network.

    >>> from dnli_baselines import Softmax
    >>> mine = from_function(lambda pairs: [[0, 0, 9]] * len(pairs), ["c", "n", "e"], returns="logits", name="sure")
    >>> Softmax(mine).fit("demo").predict([("A dog runs.", "It moves.")]).round(2)
    array([[1., 0., 0.]])
    """
    if not callable(function):
        raise UsageError(
            f"from_function takes a function, not {quoted(function)}. A checkpoint's name needs no wrapping."
        )
    if returns not in ("probs", "logits"):
        raise UsageError(f'returns is {quoted(returns)}. Make it "probs" or "logits".')
    if track is not None and track not in TRACKS:
        raise UsageError(f"track is {quoted(track)}. Make it one of {', '.join(TRACKS)}, or leave it out.")
    if not isinstance(batch_size, int) or batch_size < 1:
        raise UsageError(f"batch_size is {quoted(batch_size)}. Make it a whole number, 1 or more.")
    if not isinstance(labels, str | list | tuple | np.ndarray):  # a set has no order, and a dict gives its keys
        raise UsageError(f"labels is {quoted(labels)}. Make it a list, in the order of your function's columns.")
    names = split_labels(labels if isinstance(labels, str) else [str(label) for label in labels])
    name = name or str(getattr(function, "__name__", type(function).__name__))
    return Function(function, names, returns, track, name, batch_size)


def saved_runs(arguments: Sequence[str], gold: TaskLoader, reading: ReadOptions) -> list[Predictions]:
    """Read files and entries' folders. Files that share no uid, such as a dev and a test file, are one run."""
    runs = [",".join(parts) for system in find_systems(arguments) for parts in system.runs]
    return [run for _, run in read_runs(runs, gold, reading)]


class SavedPredictions:
    """The model that looks a task's items up in saved predictions. It cannot answer for new texts."""

    members = ()

    def __init__(self, predictions: Predictions, gold: TaskLoader, split: str, allow_partial: bool) -> None:
        self._predictions, self._gold, self._reading = predictions, gold, ReadOptions(allow_partial=allow_partial)
        submission = check_submission(predictions, gold, split, self._reading, Problems())
        self.name, self.tasks = submission.name, submission.tasks
        # What was said about the gold may quote it, and is said again when the new run is scored.
        of_gold = {warning for aligned in self.tasks.values() for warning in aligned.task.warnings}
        self._warnings = attributed(self.name, [each for each in warnings_about(submission) if each not in of_gold])
        self._metas = list(zip(map(Path, predictions._files or [self.name]), submission.metas(), strict=True))
        self._sources = [
            {"file": path.name, "sha256": sha256_of(path) if path.is_file() else None, "command": meta.get("command")}
            for path, meta in self._metas
        ]
        if not predictions._files:  # they were made in memory
            self._sources = [{"run": self.name, **predictions.meta}]
        self.track = widest(meta["track"] for _, meta in self._metas if meta.get("track") in TRACKS)

    def log_probs(self, items: Items) -> Floats:
        if not items.keys:
            raise UsageError(f"{self.name}: saved predictions cannot answer for new texts. Give the model itself.")
        if items.task not in self.tasks:  # one that only lends its dev items
            lender = replace(self._gold, asked=[items.task])
            lent = check_submission(self._predictions, lender, "dev", self._reading, Problems())
            self.tasks = self.tasks | lent.tasks
        aligned, rows = self.tasks[items.task], list(items.keys)
        if aligned.task.data != items.data:
            raise UsageError(f"{self.name}: holds predictions for other gold than this. Fit again, on this task.")
        if aligned.is_one_score:
            raise InputError(
                f"{self.name}: has one score an item for {items.task}. This method needs all three probabilities."
            )
        probs = aligned.probs[rows][:, [aligned.task.labels.index(label) for label in items.labels]]
        return np.where(aligned.present[rows, None], logarithm(probs), np.nan)

    def spec(self) -> Spec:
        return {"kind": "predictions", "name": self.name}

    def facts(self) -> dict[str, Any]:
        unknown = [
            path.name for path, meta in self._metas if meta.get("track") not in TRACKS or meta.get("unknown_tracks")
        ]
        return {"predictions": self._sources, "unknown_tracks": unknown, "warnings": list(self._warnings)}

    def parameters_per_item(self, items: Items) -> int | None:
        for _, meta in self._metas:
            match meta.get("tasks", {}):
                case {items.task: {"parameters": int(count)}}:
                    return count
        return None
