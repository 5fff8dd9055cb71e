"""The rows that a run trains, selects and fits on: read once, guarded against leaks, and drawn as the recipe says."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from dnli_baselines.settings import Training, as_tuple, paths_of
from dnli_baselines.training.corpus import Corpus, draw, drop_shared_premises, guard_corpus, joined, track_of
from dnli_baselines.training.criterion import Positions, metric_to_fit, positions_of
from dnli_baselines.training.recipe import Schedule, TaskRecipe, load_recipe
from dnli_baselines.training.sources import FileOptions, file_options, hub_corpus, is_sample, read_corpus, read_sample
from dnli_bench.data import Distributions, PerItem
from dnli_bench.data.built_in import BENCHMARK, CHAOS_TASKS, SPECS, can_be_ranked
from dnli_bench.data.labels import ABDUCTIVE_LABELS, NLI_LABELS
from dnli_bench.data.task import ABDUCTIVE, PAIR, Inputs, Task
from dnli_bench.io.errors import InputError, UsageError
from dnli_bench.io.messages import counted, note
from dnli_bench.predictions.systems import TaskLoader

HOW_TO_GIVE_TRAIN = (
    "For a train part in your own gold, give --make-splits 70,15,15 or --gold-train FILE beside --gold, here or in "
    "`tasks new` (in Python, load_gold(…, make_splits=(70, 15, 15)))."
)
_HELD_OUT = 2000
_PARTS = {"--train": "train", "--select": "dev", "--fit-on": "dev", "--shots-from": "train"}
"""The rows that each flag takes from a file whose rows have different splits."""


@dataclass(frozen=True, eq=False)
class TrainingSet:
    """The rows to train on for one kind of task, and those on which the best checkpoint is selected.

    The targets are as `joined` gives them, and `facts` go into the trained model's history. `metric` selects the
    checkpoint: the task's main metric where the rows to select on have votes, and else accuracy.
    """

    inputs: Inputs
    targets: Distributions
    select_inputs: Inputs
    select_targets: Distributions
    facts: dict[str, Any]
    track: str
    weights: PerItem
    positions: Positions
    metric: str


def is_alpha(task: Task) -> bool:
    """Say whether a task is αNLI's kind, in which two hypotheses compete."""
    return task.full.inputs.fields == ABDUCTIVE


def is_built_in_sample(file: str) -> bool:
    """Say whether a name is that of a built-in sample, and of no file."""
    return is_sample(file) and not Path(file).exists()


def _kind(inputs: Inputs) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Return the names of the texts and the labels. Rows can train a task only if these are the same."""
    return inputs.fields, inputs.labels


def _refuse_graded(corpora: Iterable[Corpus], flag: str) -> None:
    if graded := [corpus.name for corpus in corpora if corpus.is_graded]:
        raise UsageError(f"{graded[0]}: its labels are graded. Give {flag} a file with labels or votes.")


def _disputed_rows(corpus: Corpus) -> Corpus:
    """Return the rows on which the votes are not unanimous. A graded corpus is kept whole."""
    if corpus.is_graded:
        return corpus
    if not corpus.has_votes:
        raise UsageError(
            f"{corpus.name}: the recipe keeps only disputed items, and this file is read with one label an item. "
            "Choose its votes with --columns votes=FIELD, or set disputed_only = false."
        )
    kept = corpus.take(np.flatnonzero(corpus.targets.max(axis=1) < 1).tolist())
    note(f"{corpus.name}: kept {counted(len(kept), 'disputed row')} of {len(corpus):,}.")
    return replace(kept, facts=corpus.facts | {"disputed": len(kept)})


class TrainingData:
    """The recipe and the labelled files of one method. No file is read until it is needed.

    `all_files` are those of every method in the run, since one --columns or --label-code serves them all.
    """

    def __init__(
        self,
        training: Training,
        fit_on: Sequence[str],
        gold: TaskLoader,
        tasks: Sequence[Task],
        shots_from: Sequence[str] = (),
        all_files: Sequence[str] = (),
    ) -> None:
        self.training, self.fit_on, self.recipe = training, fit_on, load_recipe(os.fspath(training.recipe))
        self.shots_from, self._all_files = shots_from, all_files
        self._files = {
            "--train": paths_of(training.train),
            "--select": paths_of(training.select),
            "--fit-on": fit_on,
            "--shots-from": shots_from,
        }
        self._gold, self._tasks = gold, tasks
        self._sets: dict[object, TrainingSet] = {}

    def recipe_for(self, task: Task) -> TaskRecipe:
        """Return the part of the recipe that applies to a task."""
        return self.recipe.alpha if is_alpha(task) else self.recipe.nli

    def schedule_for(self, task: Task, model_limit: int) -> Schedule:
        """Return a task's schedule. The user's own texts are cut only at `model_limit`, unless the recipe says so."""
        recipe = self.recipe_for(task)
        is_public = all(map(is_sample, self._suited(task, "--train") | self._suited(task, "--select")))
        if (is_public and not self.uses_train_part(task)) or "max_length" in recipe.for_all_data:
            return recipe.schedule
        return replace(recipe.schedule, max_length=model_limit)

    @cached_property
    def _corpora(self) -> dict[tuple[str, str], Corpus]:
        """The rows of each of the method's files and parts, once they have passed the leak guard."""
        wanted = dict.fromkeys((file, _PARTS[flag]) for flag, files in self._files.items() for file in files)
        files, training = [file for file, _ in wanted], self.training
        stated = map(as_tuple, (training.columns, training.label_code, training.drop_vote))
        options = file_options(list(dict.fromkeys([*files, *self._all_files])), *stated)
        corpora = {}
        for file, part in wanted:
            if is_built_in_sample(file):
                corpus = read_sample(file, self._gold.data_dir, options[file])
            else:
                corpus = self._read(file, options[file], part)
            if all(_kind(corpus.inputs) != _kind(task.full.inputs) for task in self._tasks):
                hint = " Add --task chaosnli-alpha." if corpus.inputs.fields == ABDUCTIVE else ""
                raise UsageError(
                    f"{file}: its texts ({', '.join(corpus.inputs.fields)}) or labels fit no task of this run.{hint}"
                )
            corpora[file, part] = self._guarded(corpus)
        return corpora

    def _read(self, file: str, options: FileOptions, part: str) -> Corpus:
        """Read a file with the run's labels or, if its tasks differ in those, with the only ones that it can have."""
        kinds = [_kind(task.full.inputs) for task in self._tasks if not is_alpha(task)]
        label_sets = list(dict.fromkeys(labels for _, labels in kinds)) or [NLI_LABELS]
        if len(label_sets) == 1:
            return read_corpus(file, options, label_sets[0], part)
        read, errors = [], []
        for labels in label_sets:
            try:
                read.append(read_corpus(file, options, labels, part))
            except InputError as error:
                errors.append(error)
        if not read:
            raise errors[0]
        if len(suited := [corpus for corpus in read if _kind(corpus.inputs) in kinds]) > 1:
            raise UsageError(f"{file}: its labels fit several of these tasks. Train each task in a run of its own.")
        return (suited or read)[0]

    def guarded_tasks(self, fields: tuple[str, ...]) -> list[Task]:
        """Return the run's tasks and, since the model may later predict them, the benchmark's others of its kind."""
        names = [task.name for task in self._tasks]
        if BENCHMARK.keys() & names:
            labels = ABDUCTIVE_LABELS if fields == ABDUCTIVE else NLI_LABELS
            names += [name for name, spec in BENCHMARK.items() if spec.labels == labels]
        return [self._gold.task(name) for name in dict.fromkeys(names)]

    def _guarded(self, corpus: Corpus) -> Corpus:
        """Return a corpus once it has passed the leak guard, which may drop rows from it."""
        tasks = self.guarded_tasks(corpus.inputs.fields)
        if corpus.has_soft_labels:
            chaos = [task for task in tasks if task.name in CHAOS_TASKS]
            corpus = drop_shared_premises(corpus, chaos, self.training.allow_leak)
        return guard_corpus(corpus, tasks, self.training.allow_leak)

    def _suited(self, task: Task, flag: str) -> dict[str, Corpus]:
        """Return the rows of each of a flag's files whose texts and labels are of the task's kind."""
        corpora = {file: self._corpora[file, _PARTS[flag]] for file in self._files[flag]}
        return {file: corpus for file, corpus in corpora.items() if _kind(corpus.inputs) == _kind(task.full.inputs)}

    def has_files_for(self, task: Task) -> bool:
        """Say whether any file of --train is of the task's kind."""
        return bool(self._suited(task, "--train"))

    def to_fit_on(self, task: Task, size: int) -> list[Corpus]:
        """Return `size` rows from the files of --fit-on that suit the task, or with 0 all their rows."""
        corpora = list(self._suited(task, "--fit-on").values())
        _refuse_graded(corpora, "--fit-on")
        if not corpora:
            raise UsageError(f"There is nothing to fit on for {task.name}. Give a file of its kind to --fit-on.")
        if (rows := sum(map(len, corpora))) < max(size, 1):
            names = ", ".join(corpus.name for corpus in corpora)
            remedy = "Lower --dev-size" if rows else "Give other data"
            raise InputError(f"{names}: there are only {counted(rows, 'usable row')} to fit on. {remedy}.")
        return draw(corpora, size)[0]

    def file_of_examples(self, task: Task) -> tuple[str, Corpus]:
        """Return the file of --shots-from that suits the task, and its rows."""
        suited = self._suited(task, "--shots-from")
        if len(suited) != 1:
            raise UsageError(f"--shots-from: {len(suited)} of its files suit {task.name}. Give one of that kind.")
        _refuse_graded(suited.values(), "--shots-from")
        return suited.popitem()

    def uses_train_part(self, task: Task) -> bool:
        """Say whether a task is trained on its own train part, which only --train replaces."""
        return task.train_part is not None and not self._files["--train"]

    def public_sources(self, task: Task) -> tuple[str, ...]:
        """Return the names of the recipe's data, if a task is trained on those. They hold only NLI and αNLI."""
        if self._files["--train"] or self.uses_train_part(task):
            return ()
        is_served = is_alpha(task) or _kind(task.full.inputs) == (PAIR, NLI_LABELS)
        return self.recipe_for(task).train if is_served else ()

    def _named_by_recipe(self, names: Sequence[str]) -> list[Corpus]:
        """Return the rows of built-in samples and of data sets on the hub, once they have passed the leak guard."""
        return [
            self._guarded(read_sample(name, self._gold.data_dir) if is_sample(name) else hub_corpus(name))
            for name in names
        ]

    def of(self, task: Task) -> TrainingSet:
        """Return the training set for a task. Tasks of one kind share it, unless they have train parts."""
        rows = task.name if self.uses_train_part(task) else _kind(task.full.inputs)
        if (key := (rows, positions_of(task.full), metric_to_fit(task))) not in self._sets:
            self._sets[key] = self._gather(task)
        return self._sets[key]

    def _drawn(self, corpora: list[Corpus], recipe: TaskRecipe, key: str) -> list[Corpus]:
        """Return as many rows as the recipe's `key` says. Unless that is for all data, the user's files stay whole."""
        names = {corpus.name for (file, _), corpus in self._corpora.items() if not is_sample(file)}
        names |= {f"{task.name}:{part}" for task in self._tasks for part in ("train", "dev")}
        size, own = getattr(recipe, key), [corpus for corpus in corpora if corpus.name in names]
        if key not in recipe.for_all_data:
            return draw([corpus for corpus in corpora if corpus not in own], size)[0] + draw(own, 0)[0]
        if own and 0 < size < (rows := sum(map(len, corpora))):
            note(f"warning: the recipe's {key} = {size} leaves out {rows - size:,} of {rows:,} rows. 0 uses them all.")
        return draw(corpora, size)[0]

    def _gather(self, task: Task) -> TrainingSet:
        """Read and draw a task's training set. With nothing to select on, some of its rows are held out for that."""
        recipe = self.recipe_for(task)
        train, select = (list(self._suited(task, flag).values()) for flag in ("--train", "--select"))
        if self.uses_train_part(task):
            train = [self._guarded(Corpus.of_part(task, "train"))]
            if not select and task.dev_size:
                select = [self._guarded(Corpus.of_part(task, "dev"))]
        elif sources := self.public_sources(task):
            train, select = self._named_by_recipe(sources), select or self._named_by_recipe(recipe.select)
        if not train or any(corpus.inputs.labels != task.labels for corpus in train):
            remedy = "" if task.name in SPECS else f" {HOW_TO_GIVE_TRAIN}"
            raise UsageError(f"There is no training data for {task.name}. Give a file of its kind to --train.{remedy}")
        if recipe.disputed_only:
            train = list(map(_disputed_rows, train))
        held_out = not select
        if held_out:
            size = min(recipe.select_examples or _HELD_OUT, sum(map(len, train)) // 5)
            if size == 0:
                raise InputError(f"{train[0].name}: too few rows to train on and to hold some out. Give at least five.")
            select, train = draw(train, size)
        train, select = self._drawn(train, recipe, "examples"), self._drawn(select, recipe, "select_examples")
        size, select_size = sum(map(len, train)), sum(map(len, select))
        if not size or not select_size:
            raise InputError(f"{train[0].name}: no row is left to train or select on. Give other data.")
        if not any(corpus.is_graded for corpus in train):
            _refuse_graded(select, "--select")
        others = counted(select_size, "held-out row" if held_out else "other row")
        note(f"{task.name}: training on {counted(size, 'row')}, and choosing among models on {others}.")
        guarded = [each.name for each in self.guarded_tasks(task.full.inputs.fields)]
        facts = {
            "train": [corpus.record for corpus in train],
            "select": [corpus.record | {"held_out": held_out} for corpus in select],
            "guarded": sorted(filter(can_be_ranked, guarded)),
        }
        targets, track = joined(train + select)[1], track_of(train + select)
        return TrainingSet(
            joined(train)[0],
            targets[:size],
            joined(select)[0],
            targets[size:],
            facts,
            track,
            weights=np.concatenate([corpus.weights for corpus in train]),
            positions=positions_of(task.full),
            metric=metric_to_fit(task) if all(corpus.has_votes for corpus in select) else "accuracy",
        )
