"""Matching predictions to a task: each row to its item by uid, and each value to its label, or refusing to guess."""

import functools
import re
import shlex
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from dnli_bench.data import Bools, Floats, Indices
from dnli_bench.data.built_in import CUSTOM, SPECS, known_name
from dnli_bench.data.labels import LOGARITHMS, LabelIndex, label_number
from dnli_bench.data.task import DEV_PREFIX, DEV_SPLITS, Task, Votes
from dnli_bench.io.errors import InputError, NoAnswerError, Problems, RowError, UsageError
from dnli_bench.io.fields import ROW, plain
from dnli_bench.io.messages import counted, quoted, some
from dnli_bench.predictions.by_annotator import MatchedVotes, are_by_annotator, match_votes
from dnli_bench.predictions.reading import SEVERAL_RUNS, Predictions
from dnli_bench.predictions.rows import INVALID_REMEDY, Distribution, Prediction, ReadOptions

# Wide enough for probabilities rounded to two decimals beside their exact logits.
_AGREEMENT = 0.011
_GAP_REMEDY = "To count it as no answer, pass --invalid uniform."
_UNUSABLE = ("refused", "refusal", "refusals", "invalid", "unparsed", "unparseable", "unusable", "no_answer", "error")


class LabelMatcher:
    """A matcher of predictions' values to one task's labels, by name or by position.

    `order` is the label at each position of a plain list, and `by_position` says whether any row relied on it.
    `is_stated` says whether --label-order gave it.

    As rows pass, `unusable` counts sampled answers that name no label, of `sampled` in all, and `uniform` the items
    that had no other. `has_zero_counts` says that some label was left with a count of 0.
    """

    def __init__(self, task: Task, options: ReadOptions) -> None:
        self._task, self.options, self._index = task, options, LabelIndex(task.labels)
        entries = [entry.rpartition("=") for entry in options.order or ()]  # each is LABEL or NAME=LABEL
        stated = self._index.columns([label for _, _, label in entries]) if entries else None
        self.is_stated = stated is not None and len(stated) == len(task.labels)
        self.order = stated if stated and self.is_stated else list(range(len(task.labels)))
        own = [name.strip() for name, _, _ in entries] if self.is_stated else []
        self._own_index = LabelIndex(own) if all(own) else LabelIndex(())
        self.label = functools.cache(self._find_label)
        self._sources = functools.lru_cache(maxsize=256)(self._find_sources)
        self.by_position = self.has_counts = self.has_zero_counts = False
        self.unusable: Counter[str] = Counter()
        self.sampled = self.uniform = 0

    def values(self, distributions: tuple[Distribution, ...]) -> Sequence[float]:
        """Return a row's probabilities in the task's order. If it has several distributions, they must agree."""
        first = self._arranged(distributions[0])
        for other in distributions[1:]:
            values = self._arranged(other)
            gap = max(abs(a - b) for a, b in zip(first, values, strict=False))
            if len(values) == len(first) and gap > _AGREEMENT:
                raise RowError(
                    "Fields disagree",
                    f'its "{distributions[0].kind}" and "{other.kind}" disagree by up to {gap:.2f}. Remove the stale '
                    "one, or choose with --columns.",
                )
        return self._smoothed(first, distributions[0]) if distributions[0].kind == "counts" else first

    def _find_label(self, name: str) -> int | None:
        """Return the index of the label that a name spells or that --label-order says it stands for, or None.

        The latter sets `by_position`.
        """
        own = self._own_index(name)
        self.by_position |= own is not None
        return self._index(name) if own is None else self.order[own]

    def _is_unusable(self, name: str, kind: str) -> bool:
        """Return whether a name stands for answers that are no label, such as "refused"."""
        if self.label(name) is not None:
            return False
        if plain(name) in _UNUSABLE or not plain(name):
            return True
        return kind == "counts" and bool(self.options.invalid) and label_number(name) is None

    def _smoothed(self, values: Sequence[float], counts: Distribution) -> Sequence[float]:
        """Return the shares of sampled counts after any smoothing, and tally the answers that named no label."""
        usable, added = counts.total, self.options.smooth
        for name, share in zip(counts.names or (), counts.values, strict=False):
            if share and self._is_unusable(name, "counts"):
                self.unusable[name] += round(share * counts.total)
                usable -= share * counts.total
        self.sampled += round(counts.total)
        self.has_counts |= bool(counts.values)
        self.has_zero_counts |= not added and min(values) == 0
        return [(value * usable + added) / (usable + added * len(values)) for value in values] if added else values

    def _arranged(self, found: Distribution) -> Sequence[float]:
        """Return a distribution's values in the task's order, without those of unusable answers."""
        if found.kind == "yes" or self._task.full.is_multi_label:
            return self._yes(found)
        if found.kind == "score" and self._task.is_graded:
            return found.values
        if found.kind in ("score", "label"):
            return self._one_hot(found)
        sources, is_whole = self._sources(found.names, len(found.values), found.kind)
        if sources is None:
            return found.values
        values = [sum([found.values[at] for at in source]) for source in sources]
        if is_whole:
            return values
        if total := sum(values):
            return [value / total for value in values]
        if not (self.options.invalid or self.options.allows_gaps):
            raise RowError("No usable answer", f"none of its answers is a label. {INVALID_REMEDY}")
        self.uniform += 1
        return [1 / len(values)] * len(values)

    def _yes(self, found: Distribution) -> Sequence[float]:
        """Return each label's probability of yes, in the task's order."""
        if not self._task.full.is_multi_label:
            raise RowError("Wrong shape", f"it is multi-label, and {self._task.name} is not. Give one distribution.")
        if not found.values:  # no usable answer, which the user has allowed
            self.uniform += 1
            return [0.5] * len(self.order)
        if found.kind != "yes":
            remedy = 'Give "probs" with "multi_label": true in the row, or read them with multi_label=True.'
            raise RowError(
                "Wrong shape", f"it was read as one distribution, and {self._task.name} is multi-label. {remedy}"
            )
        sources, _ = self._sources(found.names, len(found.values), found.kind)
        return found.values if sources is None else [found.values[source[0]] for source in sources]

    def _one_hot(self, found: Distribution) -> Sequence[float]:
        """Return the probabilities of a hard label. One that the task lacks is an unusable answer."""
        labels = self._task.labels
        if found.names is None:
            raise RowError("Wrong labels", f'one number is enough for UNLI only. Give "probs" over {some(labels)}.')
        if (index := self.label(found.names[0])) is not None:
            return [float(column == index) for column in range(len(labels))]
        is_gap = self.options.allows_gaps and self._is_unusable(found.names[0], "label")
        if not (self.options.invalid or is_gap):
            fault = f"{quoted(found.names[0])} is not a label of {self._task.name}, which has {some(labels, 10)}."
            remedy = _GAP_REMEDY if self.options.allows_gaps else INVALID_REMEDY
            raise RowError("Wrong labels", f"{fault} Correct it, or map it with --label-order NAME=LABEL,… {remedy}")
        self.uniform += 1
        return [1 / len(labels)] * len(labels)

    def _by_number(self, names: Sequence[str]) -> list[int] | None:
        """Return the labels of names such as LABEL_0, which say where a class is and not which it is.

        Return None if the task has another number of labels.
        """
        numbers = [number for name in names if (number := label_number(name)) is not None]
        if len(set(numbers)) < len(names):
            unknown = [name for name in names if self.label(name) is None]
            fault = f"{some(unknown)} is not a label" if unknown else f"{some(names)} name a label twice"
            pairs = ",".join(f"{name}=LABEL" for name in names[:6])
            remedy = f", or say which is which: --label-order {shlex.quote(pairs)}" if len(unknown) > 1 else "."
            raise RowError("Wrong labels", f"{fault} of {self._task.name}. Use {some(self._task.labels, 10)}{remedy}")
        if len(names) != len(self.order):
            return None
        if not self.is_stated:
            message = f"{some(names)} do not say which label is which. Pass --label-order with the labels from "
            raise RowError("Ambiguous labels", message + f"the lowest number up, such as {self._example()}.")
        self.by_position = True
        rank = {number: place for place, number in enumerate(sorted(numbers))}
        return [self.order[rank[number]] for number in numbers]

    def _example(self) -> str:
        """Return an example of a value for --label-order."""
        labels = self._task.labels
        return "e,n,c" if labels[0] == "entailment" and len(labels) == 3 else shlex.quote(",".join(labels[:10]))

    def _wrong_size(self, size: int, kind: str, columns: Sequence[int] | None) -> RowError:
        """Return the error for a row with another number of values than the task has labels."""
        labels, remedy = self._task.labels, "Give one for each (a pipeline needs top_k=None)."
        if kind in LOGARITHMS:
            remedy = "Give one for each (-Infinity for a label that the model left out)."
        if self._task.name not in SPECS:
            lacking = [label for index, label in enumerate(labels) if columns and index not in columns] or ["VALUE"]
            to_add, to_drop = "list them all in --gold-labels", f"pass --drop-vote {shlex.quote(lacking[0][:60])}"
            if file := self._task.task_file:
                to_add, to_drop = f"add it to labels in {file}", f"move it from labels to drop_votes in {file}."
            if size > len(labels):
                remedy = f"Check that these predictions are for this task. If a label got no vote, {to_add}."
            else:
                remedy += f" If a label is a spoilt vote in the gold, {to_drop}"
        message = f"has {counted(size, 'value')}, but {self._task.name} has the labels {some(labels, 10)}."
        return RowError("Wrong labels", f"{message} {remedy}")

    def _find_sources(self, names: tuple[str, ...] | None, size: int, kind: str) -> tuple[list[list[int]] | None, bool]:
        """Return the positions of each label's values in a row, and whether that takes all its values.

        The positions are None if the values are in the task's order already.
        """
        width, places = len(self.order), list(range(size))
        columns: list[int] | None = None
        if names and self.options.names_may_mean_nothing and all(self.label(name) is None for name in names):
            names = None
        if names is not None:
            places = [at for at, name in enumerate(names) if not self._is_unusable(name, kind)]
            usable = [names[at] for at in places]
            columns = [label for name in usable if (label := self.label(name)) is not None]
            # Sampled answers may spell one label in two ways; probabilities may not.
            if len(columns if kind == "counts" else set(columns)) < len(usable):
                columns = self._by_number(usable)
        elif size == width:
            if not (self.is_stated or self._task.labels_are_ordered):
                remedy = (
                    f"Key the values, or pass --label-order {self._example()} with the labels in your lists' order."
                )
                raise RowError("Ambiguous labels", f"the gold gives its labels no order. {remedy}")
            columns, self.by_position = self.order, True
        if columns is None or (len(columns) < width and kind != "counts"):
            raise self._wrong_size(len(places), kind, columns)
        sources: list[list[int]] = [[] for _ in range(width)]
        for at, column in zip(places, columns, strict=True):
            sources[column].append(at)
        is_whole = len(places) == size > 0
        return None if is_whole and columns == list(range(width)) else sources, is_whole


DEV_IDS = (
    'The gold\'s dev and test files share ids, so mark the dev rows: "split": "dev", a uid that begins '
    f'"{DEV_PREFIX}", or a file with "dev" in its name'
)


@dataclass(frozen=True, eq=False)
class Aligned:
    """A run's predictions for one task, in the order of `task.full`. Rows that are not `present` mean nothing.

    `probs` is (n, labels), or (n, 1) for UNLI scores.
    `stated` is a row's own "predicted_label" where that is among the most probable, and else -1.
    `list_order` is the label order under which plain lists were read, or None if every value was named.
    `has_zero_counts` says that they came from sampled counts, unsmoothed, in which some label has none.
    `written_at` is each row's place in the submission.
    `votes` are the task's votes with their predicted labels, if the run predicts each annotator. `votes_as_given` has
    the fields that each row stated them in, and `from_votes` the rows whose `probs` are only their mean.
    """

    task: Task
    probs: Floats
    present: Bools
    list_order: list[int] | None = None
    has_zero_counts: bool = False
    written_at: Indices | None = None
    stated: Indices | None = None
    votes: Votes | None = None
    votes_as_given: Mapping[int, Mapping[str, Any]] = field(default_factory=dict)
    from_votes: frozenset[int] = frozenset()

    @property
    def is_one_score(self) -> bool:
        """Return whether each item has one number, as a graded task allows, and not one for each label."""
        return self.task.is_graded and self.probs.shape[1] < len(self.task.labels)

    def covered(self, split: str) -> Indices:
        """Return the rows of a split that have a prediction."""
        rows = self.task.rows(split)
        return rows[self.present[rows]]


def candidate_tasks(predictions: Predictions) -> list[str]:
    """Return the built-in tasks that may be in the submission, judged without their gold."""
    named = {known_name(task) for task in {row.task for row in predictions._rows} if task}
    uids = "\n".join(row.uid for row in predictions._rows if not row.task)
    return [name for name, spec in SPECS.items() if name in named or re.search(f"(?m)^{spec.uid_pattern}$", uids)]


def _report_repeats(repeats: list[tuple[Prediction, Prediction, bool]], problems: Problems) -> None:
    """Add a problem for each repeated uid, or one for each pair of files that share uids.

    Each of `repeats` is a row, the first row with its uid, and whether a dev item has that id too.
    """
    shared = Counter((row.source, first.source) for row, first, _ in repeats)
    for row, first, has_dev_twin in repeats:
        if row.source == first.source:
            where = f"lines {first.line} and {row.line}" if first.line != row.line else f"line {row.line} twice"
            remedy = DEV_IDS if has_dev_twin else "Keep one prediction an item"
            problems.add("Repeated uid", row.where, f"appears on {where}. {remedy}.")
        elif count := shared.pop((row.source, first.source), 0):
            where = f"{first.source}:{first.line}" + (f", with {counted(count - 1, 'more uid')}" if count > 1 else "")
            remedy = f"{DEV_IDS}." if has_dev_twin else SEVERAL_RUNS
            problems.add("Same uid in two files", row.where, f"also in {where}. {remedy}")


def with_dev_uids(predictions: Predictions, task: Task) -> Predictions:
    """Return the predictions under the gold's uids: a digest for an id that is a text, and any prefix of dev rows.

    Dev uids have a prefix where the gold's dev and test files share ids. A row's `split`, or else its file's name,
    then says which item it means.
    """
    if digests := task.uid_of_text:
        hidden = [row._replace(uid=digests.get(row.uid, row.uid)) for row in predictions._rows]
        predictions = replace(predictions, _rows=hidden)
    if not (task.dev_size and task.full.uids[0].startswith(DEV_PREFIX)):
        return predictions
    dev, rows, by_name = set(task.full.uids[: task.dev_size]), [], {}
    for source in {row.source for row in predictions._rows}:
        words = set(re.findall("[a-z]+", plain(Path(source).name)))
        by_name[source] = "test" not in words and not words.isdisjoint(DEV_SPLITS)
    marked = {row.source for row in predictions._rows if row.uid in dev}
    warnings = dict.fromkeys(predictions.warnings)
    for row in predictions._rows:
        is_dev_file = by_name[row.source] and row.source not in marked
        is_dev = row.split.casefold() in DEV_SPLITS if row.split else is_dev_file
        if is_dev and DEV_PREFIX + row.uid in dev and (task.name == CUSTOM or row.task in (None, CUSTOM, task.name)):
            row = row._replace(uid=DEV_PREFIX + row.uid)
            if not row.split:
                warnings[f"{row.source}: read as the dev split because of its name, as dev and test share ids."] = None
        rows.append(row)
    return replace(predictions, _rows=rows, warnings=tuple(warnings))


def _why_no_uid_is_known(rows: list[Prediction], tasks: Sequence[Task], other_tasks: list[str]) -> str:
    """Return the message for rows of which none is in `tasks`. `other_tasks` are the unknown tasks that they name."""
    names = ", ".join(task.name for task in tasks)
    if other_tasks and all(row.task for row in rows):
        asked = f", and not for {names}" if tasks else ""
        return (
            f"its rows are for {some(other_tasks)}{asked}. Give that task's file to --task, or correct the name, in "
            'the field "task" or in --columns task=@NAME.'
        )
    example = f", such as {quoted(tasks[0].full.uids[0])}" if tasks else ""
    return (
        f"none of its uids ({some([row.uid for row in rows], 3)}) is in {names or 'any task'}. "
        f"Use those of `dnli-bench tasks export`{example}, or score your own data with --gold."
    )


def _rows_by_task(
    predictions: Predictions, tasks: Sequence[Task], problems: Problems
) -> dict[str, dict[int, Prediction]]:
    """Return for each task the prediction at each row of its gold. A row is known by its task and its uid."""
    places = {task.name: dict(zip(task.full.uids, range(len(task.full)), strict=True)) for task in tasks}
    found: dict[str, dict[int, Prediction]] = {task.name: {} for task in tasks}
    written = {row.task for row in predictions._rows if row.task}
    any_case = {name.casefold(): name for name in places if name not in written}
    stated = {text: known_name(text) or any_case.get(text.casefold(), text) for text in written}
    # Users' tasks share uids by chance, so a row that names another task is never taken for a task file's.
    named, unknown, repeats = places.keys() - {*SPECS, CUSTOM}, [], []
    for row in predictions._rows:
        name = stated[row.task] if row.task else ""
        if row.uid not in places.get(name, ()):
            barred = named if name not in ("", CUSTOM) else ()
            if not (holders := [task for task, uids in places.items() if row.uid in uids and task not in barred]):
                unknown.append(row)
                continue
            name = holders[0]
            if len(holders) > 1:
                flag = f"--columns {shlex.quote(f'{Path(row.source).name}:task=@{name}')}"
                message = f'is in both {" and ".join(holders)}. Say which in "task" or, for a whole file, as in {flag}'
                problems.add("Wrong task", row.where, message)
            elif row.task and name in SPECS:
                message = f'"task" is {quoted(row.task)}, but this uid is in {name}. Correct the field or leave it out.'
                problems.add("Wrong task", row.where, message)
        if (first := found[name].setdefault(places[name][row.uid], row)) is not row:
            repeats.append((row, first, DEV_PREFIX + row.uid in places[name]))
    _report_repeats(repeats, problems)
    other_tasks = sorted({*stated.values()} - {*places, *SPECS, CUSTOM}) if CUSTOM not in places else []
    if len(unknown) == len(predictions) > 0:
        problems.add("No known uid", predictions.name, _why_no_uid_is_known(unknown, tasks, other_tasks))
        return {}
    # Rows of a task that --task left out are not strays, and neither are train items.
    others = [spec for name, spec in SPECS.items() if name not in found and CUSTOM not in found]
    left_out = re.compile("|".join(spec.uid_pattern for spec in others) or "(?!)")
    in_train = {uid for task in tasks if unknown and task.train_part for uid in task.train_part.uids}
    unknown = [row for row in unknown if row.uid not in in_train]
    if strays := [row.uid for row in unknown if not left_out.fullmatch(row.uid) and row.task not in other_tasks]:
        problems.warn(f"{predictions.name}: ignored {counted(len(strays), 'uid')} of no task: {some(strays, 3)}.")
    return found


def _predicted_labels(task: Task, probs: Floats, rows: dict[int, Prediction], problems: Problems) -> Indices:
    """Return each row's own "predicted_label", which only breaks ties, or -1 if it is not among the most probable."""
    stated = np.full(len(probs), -1)
    ignored, index_of = [], LabelIndex(task.labels)
    for position, row in rows.items():
        if row.predicted_label is not None and probs.shape[1] > 1 and not task.full.is_multi_label:
            label = index_of(row.predicted_label)
            if label is not None and probs[position, label] == probs[position].max():
                stated[position] = label
            else:
                ignored.append(row)
    if ignored:
        problems.warn(
            f'{task.name}: "predicted_label" does not name the most probable label on {counted(len(ignored), "item")} '
            f"(first at {ignored[0].where}). Accuracy follows the probabilities; check their order."
        )
    return stated


def _with_counts(row: Prediction, options: ReadOptions, problems: Problems) -> Prediction:
    """Return a row whose "votes" are not by annotator. They are counts by label, unless it has another answer."""
    if row.votes is None or row.votes.is_certain:
        return row
    counts = row.distributions
    try:
        counts = counts or (row.votes.as_counts(),)
    except RowError as error:
        if isinstance(error, NoAnswerError) and (options.invalid or options.allows_gaps):
            counts = (Distribution("counts", (), (), 0.0),)
        else:
            problems.add(error.kind, row.where, error)
    return row._replace(distributions=counts, votes=None)


def _predicted_votes(
    task: Task, rows: dict[int, Prediction], matcher: LabelMatcher, problems: Problems
) -> MatchedVotes | None:
    """Return the rows' predictions by annotator, if any. "votes" that prove to be counts become those in `rows`."""
    in_doubt = [row for row in rows.values() if row.votes and not row.votes.is_certain]
    if in_doubt and not are_by_annotator(task, in_doubt, matcher.label, problems):
        rows |= {position: _with_counts(row, matcher.options, problems) for position, row in rows.items()}
    return match_votes(task, rows, matcher.label, problems) if any(row.votes for row in rows.values()) else None


def trained_on_test(uids: Sequence[str], task: Task) -> str:
    """Return the message for a model that has learned the votes of these test items."""
    return (
        f"its model was trained or chosen on {counted(len(uids), 'test item')} of {task.name}, such as "
        f"{some(uids, 3)}. Score it on the split that `train` had: give the same --make-splits and --split-seed, or "
        "the same task file."
    )


def _check_marks(task: Task, rows: Mapping[int, Prediction], problems: Problems) -> None:
    """Add a problem for rows that `predict` has marked, if the mark means that they cannot be scored on this task."""
    numbered = next((row for row in rows.values() if row.is_numbered), None)
    seen = [row for position, row in rows.items() if row.is_trained_on and position >= task.dev_size]
    if numbered and task.columns.get("item") != ROW:
        message = (
            f"its uids only number the rows that `predict` was given, and {task.name} has ids of its own. Predict "
            f"again with --columns uid=FIELD or, if those numbers are the ids, uid={ROW}"
        )
        problems.add("Numbered rows", numbered.source, message)
    elif seen and not task.is_all_dev:
        problems.add("Trained on test", seen[0].source, trained_on_test([row.uid for row in seen], task))


def _align_task(task: Task, rows: dict[int, Prediction], matcher: LabelMatcher, problems: Problems) -> Aligned:
    """Return one task's predictions as arrays. `rows` has the prediction at each row of its gold."""
    values: dict[int, Sequence[float]] = {}
    _check_marks(task, rows, problems)
    matched = _predicted_votes(task, rows, matcher, problems)
    for position, row in rows.items():
        try:
            if row.distributions:
                values[position] = matcher.values(row.distributions)
        except RowError as error:
            problems.add(error.kind, row.where, error)
    width = min(map(len, values.values()), default=len(task.labels))
    probs, present = np.full((len(task.full), width), 1 / width), np.zeros(len(task.full), dtype=bool)
    present[list(rows)] = True
    if values:
        probs[list(values)] = [value[:1] for value in values.values()] if width == 1 else list(values.values())
    stated = _predicted_labels(task, probs, {position: rows[position] for position in values}, problems)
    if unusable := matcher.unusable.total():
        share = f"{unusable:,} of {counted(matcher.sampled, 'sampled answer')} ({unusable / matcher.sampled:.1%})"
        problems.warn(f"{task.name}: {share} name no label, and were left out: {some(list(matcher.unusable), 3)}.")
    if matcher.uniform and not matcher.options.allows_gaps:
        share = f"{matcher.uniform:,} of {counted(len(rows), 'item')}"
        problems.warn(f"{task.name}: {share} had no usable answer, and got the uniform distribution.")
    written_at = np.zeros(len(present), dtype=np.intp)
    written_at[list(rows)] = range(len(rows))
    list_order = matcher.order if matcher.by_position else None
    aligned = Aligned(task, probs, present, list_order, matcher.has_zero_counts, written_at, stated)
    if matched is None:
        return aligned
    from_votes = sorted(rows.keys() - values.keys())
    probs[from_votes] = matched.votes.shares(*probs.shape)[from_votes]
    return replace(aligned, votes=matched.votes, votes_as_given=matched.as_given, from_votes=frozenset(from_votes))


def check_can_be_scored(task: Task) -> None:
    """Refuse gold that has only train rows."""
    if not len(task.full):
        raise InputError(
            f"{task.files[0] if task.files else task.name}: has only train rows, which are never scored. Give it to "
            "--gold-train or, to score them all the same, pass --gold-columns split=@none"
        )


def align(predictions: Predictions, tasks: Sequence[Task], problems: Problems) -> list[Aligned]:
    """Return the aligned predictions of each task of which they hold any uid."""
    for task in tasks:
        check_can_be_scored(task)
    found, order = _rows_by_task(predictions, tasks, problems), predictions._options.order
    matchers = {task.name: LabelMatcher(task, predictions._options) for task in tasks if found.get(task.name)}
    if not matchers:
        return []
    if order and not any(each.is_stated for each in matchers.values()):
        wanted = " or ".join(dict.fromkeys(",".join(task.labels) for task in tasks if task.name in matchers))
        raise UsageError(f"--label-order {','.join(order)} must name each label once, in your order: {wanted}.")
    aligned = [
        _align_task(task, found[task.name], matchers[task.name], problems) for task in tasks if task.name in matchers
    ]
    if order and not any(each.is_stated and each.by_position for each in matchers.values()):
        problems.warn(f"{predictions.name}: --label-order had no effect, because every value is named by its label.")
    if predictions._options.smooth and not any(each.has_counts for each in matchers.values()):
        problems.warn(f"{predictions.name}: --smooth had no effect, because it holds no counts.")
    return aligned


def check_complete(aligned: Aligned, split: str, name: str, allow_partial: bool, problems: Problems) -> None:
    """Add a problem if some items of the split have no prediction, or only a warning with `allow_partial`."""
    task, rows = aligned.task, aligned.task.rows(split)
    missing = [task.full.uids[row] for row in rows[~aligned.present[rows]]]
    if not missing:
        return
    count = f"{len(missing):,} of the {len(rows):,} {split} items of {task.name} are missing: {some(missing)}."
    if allow_partial:
        problems.warn(f"{name}: PARTIAL, not comparable with published figures. {count}")
    else:
        only_dev = len(missing) == len(rows) and len(aligned.covered("dev")) > 0
        remedy = "score its dev items with --split dev" if only_dev else "score the rest with --allow-partial"
        if missing[0].startswith(DEV_PREFIX):
            remedy += f". {DEV_IDS}"
        problems.add("Missing items", name, f"{count} Predict them, or {remedy}.")
