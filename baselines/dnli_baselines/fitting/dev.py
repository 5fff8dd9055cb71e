"""The one place where votes are handed to a method: to fit on, or as a language model's examples.

Test votes get out only under --oracle.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from dnli_baselines.llm.prompt import BUILT_IN, Example, Examples, Prompt
from dnli_baselines.models.loading import EXAMPLE_CONTENT
from dnli_baselines.models.model import Ensemble, Items, Model, specs_within
from dnli_baselines.predictor import HOW_TO_GIVE_DEV, items_of, predicted_rows
from dnli_baselines.settings import Fitting
from dnli_baselines.training.corpus import Corpus, guard_prompt, joined, shuffled_rows, track_of
from dnli_baselines.training.criterion import Positions, positions_of
from dnli_baselines.training.data import HOW_TO_GIVE_TRAIN, TrainingData, is_built_in_sample
from dnli_bench.data import Bools, Distributions, Floats
from dnli_bench.data.built_in import SPECS
from dnli_bench.data.task import Inputs, Split, Task, Votes, item_key
from dnli_bench.io.errors import InputError, UsageError
from dnli_bench.io.messages import counted, note, some
from dnli_bench.metrics.catalogue import FLOOR
from dnli_bench.predictions.systems import TaskLoader
from dnli_bench.predictions.writing import DEV_SOFT_LABELS, EXTRA_SOFT_LABELS, OPEN, widest

OBJECTIVES = ("kl", "jsd")


@dataclass(frozen=True, eq=False)
class LogitsAndVotes:
    """The members' log-probabilities, (members, n, labels), and the votes on the same items."""

    logits: Floats
    human: Distributions

    @staticmethod
    def joined(parts: Sequence["LogitsAndVotes"]) -> "LogitsAndVotes":
        """Return the items of all the parts, in their order."""
        logits = np.concatenate([part.logits for part in parts], axis=1)
        return LogitsAndVotes(logits, np.concatenate([part.human for part in parts]))

    def floor_warnings(self, task: str) -> list[str]:
        """Return a warning if some member gives probability 0 to a label that people chose."""
        at_floor = ((self.logits <= np.log(FLOOR)) & (self.human > 0)).any(axis=(0, 2))
        if not at_floor.any():
            return []
        return [
            f"{task}: on {counted(int(at_floor.sum()), 'item')} of the {len(at_floor):,} fitted on, a label that "
            "people chose has probability 0. The fit then follows the floor under that zero, and can make scores "
            "worse. If these are sampled counts or stated percentages, add --smooth 1."
        ]


@dataclass(frozen=True, eq=False)
class VotedItems:
    """The items of one task that are fitted on, and their votes.

    `predicted` holds these items and all else that the run predicts of that task.
    """

    items: Items
    human: Distributions
    predicted: Items


@dataclass(frozen=True, eq=False)
class CastVotes:
    """Some items, and who cast which vote on them."""

    items: Items
    votes: Votes


@dataclass(frozen=True, eq=False)
class Dev:
    """The votes that a method may fit on for one task. `shape` has that task's name, labels and kind of texts.

    `own` holds the votes to fit on, which come from the `split` named. `related` holds the dev items of other tasks
    with the same labels. If `own` holds rows of labelled files, `corpora` are those rows. `examples` are those that a
    language model may be shown. `own_objective` is the objective that a user's own gold calls for. For a method
    that learns each annotator, `cast` has the single votes of the parts "train" and "dev".
    """

    shape: Items
    own: Sequence[VotedItems] = ()
    related: Sequence[VotedItems] = ()
    split: str = "dev"
    allow_partial: bool = False
    corpora: Sequence[Corpus] = ()
    examples: Examples = field(default_factory=Examples)
    own_objective: str | None = None
    positions: Positions = None
    cast: Mapping[str, CastVotes] = field(default_factory=dict)

    @staticmethod
    def of(task: Task, **parts: Any) -> "Dev":
        """Return the votes for a task, of which `parts` are the fields."""
        return Dev(items_of(task, np.arange(0)), positions=positions_of(task.full), **parts)

    @property
    def task(self) -> str:
        return self.shape.task

    def objective(self, on_built_in_tasks: str) -> str:
        """Return what a fit minimises unless the user says otherwise, given the method's choice for built-in tasks."""
        return self.own_objective or on_built_in_tasks

    @property
    def track(self) -> str:
        """The track in which fitting on these votes puts a run."""
        if self.corpora:
            return track_of(self.corpora)
        return {"dev": DEV_SOFT_LABELS, "train": EXTRA_SOFT_LABELS, "test": OPEN}[self.split]

    @property
    def sources(self) -> list[str]:
        """The names of the files, or else of the tasks' splits, that the votes come from."""
        files = [corpus.facts["source"] for corpus in self.corpora]
        return files or [f"{part.items.task}:{self.split}" for part in self.own]

    def _answers_on(self, part: VotedItems, members: Sequence[Model]) -> LogitsAndVotes:
        """Return the members' answers on one task's items, less any item that saved predictions lack."""
        items, wanted = part.predicted, len(part.items)
        rows = np.searchsorted(items.keys, part.items.keys)
        logs = np.stack([member.log_probs(items)[rows] for member in members])
        kept = np.ones(wanted, dtype=bool)
        for member, values in zip(members, logs, strict=True):
            kept &= ~np.isnan(values[:, 0])
            if kept.sum() < 2 <= wanted or not (kept.all() or self.allow_partial):
                raise InputError(
                    f"{member.name}: lacks {wanted - kept.sum()} of the {wanted} items of {items.task} that this "
                    "method fits on. Predict the dev items too; if only a few are missing, pass --allow-partial."
                )
        return LogitsAndVotes(logs[:, kept], part.human[kept])

    def without_test_items(self) -> "Dev":
        """Return the same votes for models that will not predict the tasks, and so need answer the dev items only."""
        own = [replace(part, predicted=part.items) for part in self.own]
        related = [replace(part, predicted=part.items) for part in self.related]
        return replace(self, own=own, related=related)

    def answers_of(self, members: Sequence[Model], *, related: bool = False) -> LogitsAndVotes:
        """Return the members' answers beside the votes.

        Members predict the whole task, so that the fit sees the very values and dropout masks that the run does.
        """
        parts = self.related if related else self.own
        return LogitsAndVotes.joined([self._answers_on(part, members) for part in parts])

    def facts(self, answers: LogitsAndVotes, objective: str) -> dict[str, Any]:
        """Return what a meta file records of a fit on these answers."""
        facts = {"objective": objective, "fitted_on": self.sources, "items": len(answers.human)}
        if self.corpora:
            facts["files"] = [corpus.record for corpus in self.corpora]
        return facts


def mean_of_graded_heads(members: Sequence[Model], dev: Dev) -> Model | None:
    """For a graded task, return the mean of the members whose networks all have a graded head, if any.

    Such a head was trained on the task's own scale, and a fit on another head's answers would only move it off that.
    """
    specs = {member: specs_within(member.spec()) for member in members} if dev.shape.graded else {}
    graded = [member for member in specs if all(spec.get("graded_head") or "members" in spec for spec in specs[member])]
    if not graded:
        return None
    note(
        f"{dev.task}: predicted by the graded head of {some([member.name for member in graded])}, with nothing fitted."
    )
    return graded[0] if len(graded) == 1 else Ensemble(graded)


def _related_tasks(task: Task, tasks: Sequence[Task]) -> list[Task]:
    """Return the tasks that have this one's labels and kind of texts, and a dev split."""
    kind = (set(task.labels), task.full.inputs.fields)
    return [other for other in tasks if (set(other.labels), other.full.inputs.fields) == kind and other.dev_size]


def _tasks_to_fit_on(task: Task, tasks: Sequence[Task], fitting: Fitting, gold: TaskLoader) -> list[Task]:
    """Return the tasks whose votes are fitted on for `task`: itself, its related tasks, or a lender of dev items."""
    if fitting.oracle:
        if task.is_graded:
            raise UsageError(f"--oracle needs votes, and {task.name} has none. Leave it out of --task.")
        return [task]
    if fitting.shared_fit and _related_tasks(task, tasks) and (task.dev_size or not fitting.calibrate_on):
        return _related_tasks(task, tasks)
    if task.dev_size:
        return [task]
    if not fitting.calibrate_on:
        remedy = "Borrow" if task.name in SPECS else f"{HOW_TO_GIVE_DEV} Or borrow"
        raise UsageError(
            f"{task.name} has no dev split to fit on. {remedy} another task's, as in --calibrate-on chaosnli-m (in "
            'Python, fitting=Fitting(calibrate_on="chaosnli-m")).'
        )
    lenders = [gold.task(name) for name in gold.add(fitting.calibrate_on)]
    if any(set(lender.labels) != set(task.labels) or not lender.dev_size for lender in lenders):
        raise UsageError(f"--calibrate-on needs a task with a dev split and the labels of {task.name}.")
    return lenders


def _majority_labels(gold: Split) -> Distributions:
    """Return all of each item's weight on its majority label, or shared evenly among the labels that tie for that."""
    right = np.eye(len(gold.inputs.labels))[gold.majority] if gold.right is None else gold.right
    shares: Distributions = right / right.sum(axis=1, keepdims=True)
    return shares


def _own_objective(tasks: Sequence[Task], fitting: Fitting) -> str | None:
    """Return the objective that suits the main metric of all these tasks, or None if they are built in.

    JSD rewards overconfidence where an item has few votes or one label, so KL, a proper score, serves all other cases.
    """
    if all(task.name in SPECS for task in tasks):
        return None
    return "jsd" if all(task.main_metric == "jsd" for task in tasks) and not fitting.hard_labels else "kl"


def _votes_of(source: Task, labels: tuple[str, ...], tasks: Sequence[Task], fitting: Fitting, split: str) -> VotedItems:
    """Return the items of `source` that are fitted on, with their votes in the order of `labels`."""
    rows, size = source.rows("test" if fitting.oracle else "dev"), fitting.dev_size
    if size is not None and size > len(rows):
        raise UsageError(f"--dev-size {size}: {source.name} has only {len(rows)} dev items.")
    gold = source.full.take(rows[:size])
    human = _majority_labels(gold) if fitting.hard_labels else gold.human
    items = items_of(source, rows[:size], f"{source.name}, fitting")
    predicted = items_of(source, predicted_rows(source, split)) if source in tasks else items
    columns = [source.labels.index(label) for label in labels]
    return VotedItems(replace(items, labels=labels), human[:, columns], replace(predicted, labels=labels))


def dev_votes(tasks: Sequence[Task], fitting: Fitting, gold: TaskLoader, split: str, allow_partial: bool) -> list[Dev]:
    """Return, for each task, the votes that its method may fit on."""
    if fitting.oracle and split == "dev":
        raise UsageError("--oracle cannot be used with --split dev.")
    if fitting.calibrate_on and all(task.dev_size for task in tasks):
        raise UsageError("--calibrate-on is for tasks with no dev split, and every task of this run has its own.")
    found = []
    for task in tasks:
        sources = _tasks_to_fit_on(task, tasks, fitting, gold)
        own = [_votes_of(source, task.labels, tasks, fitting, split) for source in sources]
        others = [other for other in _related_tasks(task, tasks) if other not in sources]
        related = [_votes_of(other, task.labels, tasks, fitting, split) for other in others]
        dev = Dev.of(task, own=own, related=related, split="test" if fitting.oracle else "dev")
        found.append(replace(dev, allow_partial=allow_partial, own_objective=_own_objective([task, *sources], fitting)))
    return found


def train_votes(task: Task) -> Dev:
    """Return the votes of a task's train part or, if it has none, of its dev items."""
    split, gold = ("train", task.train) if task.train_part else ("dev", task.dev)
    if task.is_graded or not len(gold):
        remedy = "Leave it out of --task." if task.name in SPECS else HOW_TO_GIVE_TRAIN
        raise UsageError(f"{task.name} has no votes in a train part or a dev split. {remedy}")
    items = Items.of(gold.inputs, f"{task.name}, fitting")
    return Dev.of(task, own=[VotedItems(items, gold.human, items)], split=split)


def cast_votes(task: Task) -> dict[str, CastVotes]:
    """Return the single votes of a task's train and dev parts, and refuse gold that does not say who cast them."""
    found = {}
    for part, gold in (("train", task.train), ("dev", task.dev)):
        if not len(gold):
            continue
        if gold.votes is None or not gold.names_annotators:
            raise UsageError(
                f"--per-annotator: {task.name} does not say who cast each vote of its {part} part. Give gold that "
                "does, and name that field with --gold-columns annotator=FIELD."
            )
        found[part] = CastVotes(Items.of(gold.inputs, f"{task.name}, {part} votes"), gold.votes)
    return found


def labelled_rows(task: Task, data: TrainingData, size: int | None) -> Dev:
    """Return the rows of --fit-on, or `size` of them, in place of any vote on the task's own items."""
    corpora = data.to_fit_on(task, size or 0)
    inputs, targets = joined(corpora)
    items = Items.of(inputs, "the rows of --fit-on", keys=range(len(targets)))
    return Dev.of(task, own=[VotedItems(items, targets, items)], corpora=corpora)


def _drawn_rows(inputs: Inputs, is_tied: Bools, shots: int, seed: int, source: str) -> list[int]:
    """Return the rows of `shots` distinct items and, if there is one more, of a spare.

    An item whose votes are tied is passed over, since the order of the labels would decide its answer.
    """
    rows: dict[tuple[str, ...], int] = {}
    for row in shuffled_rows(len(inputs), seed):
        if len(rows) <= shots and not is_tied[row]:
            rows.setdefault(item_key(inputs.texts[row]), row)
    if len(rows) < shots:
        found = counted(len(rows), "distinct item")
        raise UsageError(f"--shots {shots}: {source} has only {found} with a majority label. Ask for fewer.")
    return list(rows.values())


def _examples_from_dev(task: Task, shots: int, seed: int) -> Examples:
    """Draw a prompt's examples from the task's dev items. A built-in task's are other people's, and stored by uid."""
    if task.is_graded or not task.dev_size:
        raise UsageError(
            f"--shots: {task.name} has no dev votes to draw examples from. Give a labelled file with --shots-from."
        )
    dev, drawn = task.dev, []
    by_reference = EXAMPLE_CONTENT if task.name in SPECS else ()
    is_tied = _majority_labels(dev).max(axis=1) < 1
    for row in _drawn_rows(dev.inputs, is_tied, shots, seed, f"the dev split of {task.name}"):
        origin, shares = {"task": task.name, "uid": dev.uids[row]}, tuple(dev.human[row].tolist())
        drawn.append(Example(dev.texts[row], int(dev.majority[row]), shares, origin, by_reference))
    return Examples(shots, tuple(drawn), DEV_SOFT_LABELS)


def _examples_from_file(task: Task, data: TrainingData, shots: int, seed: int) -> Examples:
    """Draw a prompt's examples from the file of --shots-from that suits the task.

    The texts of a built-in sample, or of a built-in task's items, are other people's and are stored by reference.
    """
    file, corpus = data.file_of_examples(task)
    built_in = {}
    for other in data.guarded_tasks(corpus.inputs.fields):
        if other.name in SPECS:
            for uid, texts in zip(other.full.uids, other.full.texts, strict=True):
                built_in[texts] = {"task": other.name, "uid": uid}
    drawn, targets = [], corpus.targets
    most_voted = (targets == targets.max(axis=1, keepdims=True)).sum(axis=1)
    is_tied = (most_voted > 1) & (task.name not in SPECS)  # a built-in task's labels have a fixed order
    for row in _drawn_rows(corpus.inputs, is_tied, shots, seed, file):
        texts = corpus.inputs.texts[row]
        elsewhere = {"sample": file} if is_built_in_sample(file) else built_in.get(texts, {})
        origin = {**elsewhere, "line": corpus.lines[row]}
        shares = tuple(targets[row].tolist())
        drawn.append(Example(texts, corpus.answers[row], shares, origin, ("texts",) if elsewhere else ()))
    return Examples(shots, tuple(drawn), track_of([corpus]), file=corpus.facts)


def examples_for(task: Task, data: TrainingData, prompts: Mapping[str, Prompt], shots: int, seed: int) -> Examples:
    """Return the examples that a language model is shown on a task, once its prompts have passed the leak guard."""
    examples = Examples()
    if data.shots_from:
        examples = _examples_from_file(task, data, shots, seed)
    elif shots:
        examples = _examples_from_dev(task, shots, seed)
    for file, prompt in prompts.items():
        if file in BUILT_IN or not prompt.suits(task.full.inputs):
            continue
        if pasted := guard_prompt(prompt, file, task, data.guarded_tasks(task.full.inputs.fields)):
            examples = replace(examples, pasted=tuple(pasted), track=widest([examples.track, DEV_SOFT_LABELS]))
    return examples
