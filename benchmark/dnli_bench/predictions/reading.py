"""Reading one system's predictions, from files or from memory."""

import json
import os
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import orjson
from numpy.typing import ArrayLike

from dnli_bench.data.built_in import known_name
from dnli_bench.data.labels import labels_of_columns
from dnli_bench.io.errors import InputError, Problems, UsageError, place
from dnli_bench.io.fields import INDEX, VALUE, Field, Fields, pairs_for
from dnli_bench.io.formats import Row, rows_in
from dnli_bench.io.messages import counted, quoted
from dnli_bench.io.sources import PathLike, Source, name_of, read_bytes
from dnli_bench.io.tables import FRAME, is_frame, native
from dnli_bench.predictions.rows import (
    FLAG,
    ROLES,
    ColumnChoice,
    Prediction,
    ReadOptions,
    as_columns,
    expected_of,
    read_rows,
)

SCHEMA_FILE = Path(__file__).with_name("predictions-1.schema.json")
_LEWIDI_FILE = re.compile(r"(?i)(?P<run>.*)_(?P<track>soft|pe)\.tsv(?:\.gz)?")
SEVERAL_RUNS = (
    "Files given together are parts of one run. For several runs use `dnli-bench table 'NAME=run*.jsonl'` or "
    "`dnli-bench compare`, or average them with `dnli-bench baseline deep_ensemble --from`."
)


@dataclass(frozen=True, eq=False)
class Predictions:
    """One system's output, not yet matched to a task. `score`, `compare` and `table` take it.

    Make one with `read_predictions` or `Predictions.from_arrays`.

    Args:
        name: What messages and results call it.
        warnings: What was in doubt when it was read.
        meta: What a meta file would say of a run that was made in memory. It is empty for any other predictions.

    >>> run = Predictions.from_arrays(["a", "b"], probs=[[0.7, 0.3], [0.2, 0.8]], name="mine")
    >>> run.name, len(run), run.warnings
    ('mine', 2, ())
    """

    name: str
    _rows: list[Prediction]
    _options: ReadOptions = field(default_factory=ReadOptions)
    warnings: tuple[str, ...] = ()
    meta: Mapping[str, Any] = field(default_factory=dict, kw_only=True, repr=False)
    _files: tuple[PathLike, ...] = field(default=(), kw_only=True, repr=False)
    """The files that the rows were read from, beside which their meta files lie."""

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
        multi_label: bool = False,
    ) -> "Predictions":
        """Make predictions from exactly one array of shape (uids, labels).

        A data frame's column names count, if they are labels.

        Args:
            uids: The id of each row's item.
            probs: Probabilities. For UNLI they may also be of shape (uids,).
            logits: Logits, to which a softmax is applied.
            counts: Numbers of sampled votes.
            label_order: The label of each column, such as "e,c,n". The default is the task's order.
            name: What messages and results call the predictions.
            multi_label: Whether the numbers are each label's probability of yes, or its logit.

        Returns:
            The predictions, which are checked as a file's are.

        >>> import dnli_bench
        >>> task = dnli_bench.load_task("demo")
        >>> run = Predictions.from_arrays(task.test.uids, logits=[[0.0, 0.0, 0.0]] * 40)
        >>> dnli_bench.score(run, task).tasks["demo"].n
        40
        """
        arrays = {"probs": probs, "logits": logits, "counts": counts}
        given = {kind: array for kind, array in arrays.items() if array is not None}
        if len(given) != 1:
            raise UsageError("Give exactly one of probs, logits and counts.")
        ((kind, array),) = given.items()
        return from_one_array(list(uids), kind, array, ReadOptions(label_order, multi_label=multi_label), name)


def as_rows(array: Any, name: str) -> list[Any]:
    """Return an array of numbers as a list with an element for each item, or raise InputError."""
    try:
        values = np.asarray(array, dtype=float)
    except (ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"{name}: not an array of numbers with one row an item ({error}).") from error
    return list(np.atleast_1d(values).tolist())


def from_one_array(uids: Sequence[Any], kind: str, array: Any, options: ReadOptions, name: str) -> Predictions:
    """Return the predictions in an array whose numbers are of this `kind`.

    A data frame that is indexed by these uids is matched by its index, not by position.
    """
    values = as_rows(array, name)
    if len(values) != len(uids):
        raise InputError(f"{name}: has {len(values):,} rows for {len(uids):,} uids. Give one row an item.")
    if is_frame(array):
        if all(isinstance(uid, str) for uid in array.index) and set(array.index) == set(uids):
            uids = list(array.index)
        if array.ndim == 2 and array.shape[1] > 1 and all(isinstance(column, str) for column in array.columns):
            names = labels_of_columns(tuple(map(Field, array.columns)))
            values = [
                [{"label": label, "score": number} for label, number in zip(names, row, strict=True)] for row in values
            ]
            options = replace(options, names_may_mean_nothing=True)
    return from_fields(({"uid": uid, kind: row} for uid, row in zip(uids, values, strict=True)), (), options, name)


def frame_rows(frame: Any) -> list[dict[str, Any]]:
    """Return the rows of a data frame. An index that has a name is the uid, unless a column is."""
    if frame.ndim == 1 or list(frame.columns) == list(range(frame.shape[1])):  # an array with an index
        return [{INDEX: uid, VALUE: value} for uid, value in zip(frame.index, frame.to_numpy(), strict=True)]
    if frame.columns.has_duplicates:
        raise InputError(f"{FRAME}: two columns have the same name. Rename one.")
    has_uids = Fields(FRAME, [dict.fromkeys(map(str, frame.columns))]).uid() is not None
    index = INDEX if frame.index.name is None or has_uids else "uid"
    return [{index: uid} | row for uid, row in zip(frame.index, frame.to_dict("records"), strict=True)]


def _pop_task(stated: dict[str, str]) -> str | None:
    """Take the role `task` out of what --columns says of a file. It names no field, but the task of all its rows."""
    if (task := stated.pop("task", None)) is not None and not task.startswith("@"):
        raise UsageError(f"{FLAG} task={task}: to say which task a file is for, write task=@NAME.")
    return task[1:] if task else None


def _of_task(rows: list[Prediction], task: str | None, problems: Problems) -> list[Prediction]:
    """Return the rows as rows of the task that the user stated, with a warning if some of them name another."""
    if not task:
        return rows
    meant = (known_name(task) or task).casefold()
    if others := [row for row in rows if row.task and (known_name(row.task) or row.task).casefold() != meant]:
        problems.warn(
            f'{others[0].where}: its "task" is {quoted(others[0].task)}, but {FLAG} says {quoted(task)}, which was '
            f"obeyed for {counted(len(others), 'such row')}. If the rows are right, leave out task=@{task}."
        )
    return [row._replace(task=task) for row in rows]


def from_fields(
    items: Iterable[Mapping[str, Any]], labels: Sequence[str], options: ReadOptions, name: str
) -> Predictions:
    """Return the predictions in rows in memory, checked as a file's are. A row's position stands for its line."""
    problems, rows = Problems(), (Row(number, native(item), "") for number, item in enumerate(items, 1))
    stated = pairs_for(name, FLAG, options.columns, ROLES)
    task = _pop_task(stated)
    found = _of_task(read_rows(rows, name, stated, labels, options, problems), task, problems)
    problems.raise_if_any()
    return Predictions(name, found, options, tuple(problems.warnings))


def _check_format_1(name: str, content: bytes, problems: Problems) -> None:
    """Add a problem for each line that is not format 1 to the letter."""
    import jsonschema

    validator = jsonschema.Draft202012Validator(json.loads(SCHEMA_FILE.read_text(encoding="utf-8")))
    for number, line in enumerate(content.removesuffix(b"\n").split(b"\n") if content else (), 1):
        try:
            error = next(validator.iter_errors(orjson.loads(line)), None)
        except orjson.JSONDecodeError:
            fault = "format 1 is JSON Lines: one JSON object on every line, in UTF-8 with no byte-order mark"
        else:
            if error is None:
                continue
            if not line.lstrip().startswith(b"{"):
                fault = "format 1 is JSON Lines, one item a line"
            elif error.validator == "anyOf":
                fault = 'it has no "probs", "logits" or "counts", and no "votes" by annotator'
            else:
                fault = quoted(error.message, 160)
        problems.add("Not format 1", place(name, number), f"{fault}. See `dnli-bench schema`.")


def _with_tracks_joined(rows: list[Prediction]) -> list[Prediction]:
    """Return the rows with those of LeWiDi's X_pe.tsv joined to the same items' rows of X_soft.tsv."""
    names = {source: found for source in {row.source for row in rows} if (found := _LEWIDI_FILE.fullmatch(source))}
    if len(names) < 2:
        return rows
    joined: list[Prediction] = []
    waiting: dict[tuple[str, str], int] = {}
    for row in sorted(rows, key=lambda row: row.votes is None):
        key = (names[row.source]["run"] if row.source in names else row.source, row.uid)
        if row.votes is None and (at := waiting.pop(key, None)) is not None:
            joined[at] = joined[at]._replace(distributions=row.distributions)
            continue
        if row.votes is not None and not row.distributions:
            waiting[key] = len(joined)
        joined.append(row)
    return joined


def read_parts(
    paths: Sequence[PathLike], options: ReadOptions, labels: tuple[str, ...], problems: Problems
) -> Predictions:
    """Read the parts of one submission, adding to `problems` rather than raising."""
    rows: list[Prediction] = []
    for path, times in Counter(paths).items():
        if times > 1:
            problems.add("Same uid in two files", os.fspath(path), f"is given {times} times. {SEVERAL_RUNS}")
        stated = pairs_for(path, FLAG, options.columns, ROLES)
        task = _pop_task(stated)
        try:
            name, content = name_of(path), read_bytes(path)[0]
            if options.strict:
                _check_format_1(name, content, problems)
            is_by_annotator = bool((lewidi := _LEWIDI_FILE.fullmatch(name)) and lewidi["track"].casefold() == "pe")
            expected = expected_of(stated, labels, options.system, is_by_annotator)
            found = rows_in(Source.of(name, content), expected, problems)
            rows += _of_task(read_rows(found, name, stated, labels, options, problems), task, problems)
        except InputError as error:
            problems.add("Unreadable file", None, error)
    return Predictions(" + ".join(map(name_of, paths)), _with_tracks_joined(rows), options, _files=tuple(paths))


def read_predictions(
    path: PathLike | Sequence[PathLike],
    *,
    label_order: str | Sequence[str] | None = None,
    system: str | None = None,
    columns: ColumnChoice = None,
    invalid: str | None = None,
    smooth: float = 0.0,
    multi_label: bool = False,
) -> Predictions:
    """Read one system's predictions from a file, in any supported layout.

    Args:
        path: The file, or a list of files that are parts of one run.
        label_order: The label at each position of a plain list, as in --label-order.
        system: The system to take from a file that holds several.
        columns: The field of each role, as in --columns, or a mapping from role to field.
        invalid: "uniform" gives an item with no usable answer the uniform distribution.
        smooth: A number of votes to add to each label's count.
        multi_label: Whether the numbers are each label's probability of yes, or its logit.

    Returns:
        The predictions. A faulty file raises InputError, with every problem.

    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     file = pathlib.Path(folder, "run.csv")
    ...     _ = file.write_text("key,yes,no\\na,0.7,0.3\\nb,0.2,0.8\\n")
    ...     run = read_predictions(file, columns="uid=key,probs=yes+no")
    >>> len(run)
    2
    """
    options = ReadOptions(
        label_order, system, columns=as_columns(columns), invalid=invalid, smooth=smooth, multi_label=multi_label
    )
    problems = Problems()
    found = read_parts([path] if isinstance(path, str | os.PathLike) else path, options, (), problems)
    problems.raise_if_any()
    return replace(found, warnings=tuple(problems.warnings))
