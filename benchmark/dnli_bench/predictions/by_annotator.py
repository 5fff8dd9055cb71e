"""Matching predictions of each annotator's vote to the gold's votes, and writing them as the fields of a row."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dnli_bench.data import Indices
from dnli_bench.data.labels import label_index
from dnli_bench.data.task import Task, Votes
from dnli_bench.io.errors import Problems, RowError
from dnli_bench.io.fields import as_list, as_name, as_vote
from dnli_bench.io.messages import counted, quoted, some
from dnli_bench.predictions.rows import ANNOTATOR_VOTES, FLAG, Prediction

FindLabel = Callable[[str], int | None]


@dataclass(frozen=True, eq=False)
class MatchedVotes:
    """A run's predictions by annotator on one task.

    `votes` are the task's, with the predicted labels in place of the true ones. `as_given` has, for each predicted row
    of the gold, the fields that state its predictions, and that hold nothing of the gold.
    """

    votes: Votes
    as_given: dict[int, dict[str, Any]]


def _spelt(vote: Any, labels: Sequence[str]) -> str | list[str]:
    """Return one element of `Votes.label` as a label, or as a list of them."""
    return [labels[column] for column in np.flatnonzero(vote).tolist()] if np.ndim(vote) else labels[vote]


def vote_fields(labels: Sequence[str], annotators: Sequence[str] | None, votes: Indices) -> dict[str, Any]:
    """Return the field of a row that holds these annotators' votes. Without `annotators` it lists them in order."""
    spelt = [_spelt(vote, labels) for vote in votes]
    if annotators is None:
        return {ANNOTATOR_VOTES: spelt}
    may_be_counts = any(label_index(name, labels) is not None for name in annotators)
    return {ANNOTATOR_VOTES if may_be_counts else "votes": dict(zip(annotators, spelt, strict=True))}


def fields_by_item(task: Task, votes: Votes) -> dict[int, dict[str, Any]]:
    """Return what `vote_fields` does for each row of a task's gold, given a prediction of each of its votes."""
    starts = np.searchsorted(votes.item, np.arange(1, len(task.full)))
    parts = zip(np.split(votes.annotator, starts), np.split(votes.label, starts), strict=True)
    return {
        row: vote_fields(task.labels, [votes.annotators[who] for who in people], labels)
        for row, (people, labels) in enumerate(parts)
    }


def are_by_annotator(task: Task, rows: Sequence[Prediction], find_label: FindLabel, problems: Problems) -> bool:
    """Return whether the objects in these rows' "votes" are keyed by annotator, and not counts by label.

    They are if some key is an annotator of the gold and no label. Keys that are all both are in doubt.
    """
    keys = {str(key) for row in rows if row.votes for key in row.votes.value}
    people = set(task.votes.annotators if task.votes else ())
    of_people = sorted(key for key in keys if as_name(key) in people)
    if any(find_label(key) is None for key in of_people):
        return True
    needs_counts = [row for row in rows if not row.distributions]
    remedy = f'For each annotator\'s vote, name the field "{ANNOTATOR_VOTES}" or pass {FLAG} {ANNOTATOR_VOTES}=votes'
    if of_people:
        doubt = f'the keys of "votes", {some(of_people)}, are both labels and annotators of {task.name}.'
        if needs_counts:
            problems.add("Votes in doubt", needs_counts[0].where, f"{doubt} {remedy}, and for counts, counts=votes")
        else:
            problems.warn(f"{rows[0].source}: {doubt} They were ignored. {remedy}")
        return False
    # With no label among the keys, a refusal that names an annotator says more than one about labels.
    return bool(needs_counts) and not all(row.votes and row.votes.may_be_counts for row in needs_counts)


def _read_vote(value: Any, whose: str, task: Task, find_label: FindLabel) -> Any:
    """Return one predicted vote as an element of `Votes.label`, or raise RowError."""
    columns = []
    for name in as_list(value) if task.full.is_multi_label else [value]:
        if (column := find_label(as_vote(name) or "")) is None:
            fault = f"the vote of {whose} is {quoted(value)}, which is no label of {task.name}."
            raise RowError("Wrong labels", f"{fault} Use {some(task.labels, 12)}.")
        columns.append(column)
    return [int(column in columns) for column in range(len(task.labels))] if task.full.is_multi_label else columns[0]


def _by_name(given: Any, voters: Sequence[str], task: Task) -> dict[str, Any]:
    """Return a row's votes by annotator, or raise RowError unless there is one for each of the item's `voters`."""
    if isinstance(given, list):
        if task.full.is_multi_label:
            raise RowError("Wrong shape", "a list of votes cannot hold several labels a vote. Key them by annotator.")
        if len(given) > len(voters):
            fault = f"it lists {counted(len(given), 'vote')}, and the item has {counted(len(voters), 'annotator')}."
            raise RowError("Wrong shape", f"{fault} List one for each, in the order of `dnli-bench tasks export`.")
        given = dict(zip(voters, given, strict=False))
    found = {as_name(name) or str(name): vote for name, vote in given.items() if vote not in (None, "")}
    if len({as_name(name) for name in given}) < len(given):
        raise RowError("Repeated key", f"{some(list(given))} name an annotator twice. Keep the one you mean.")
    if missing := [name for name in voters if name not in found]:
        remedy = "Predict every annotator that `dnli-bench tasks export` lists for the item."
        raise RowError("Missing votes", f"it has no vote for {some(missing)}. {remedy}")
    return found


def match_votes(
    task: Task, rows: Mapping[int, Prediction], find_label: FindLabel, problems: Problems
) -> MatchedVotes | None:
    """Return the predicted votes in `rows`, which has the prediction at each row of the gold, or add their faults."""
    gold, first = task.votes, next(row for row in rows.values() if row.votes)
    if gold is None or not task.full.names_annotators:
        fault = f"it predicts each annotator's vote, but {task.name} does not say who cast each of its votes."
        problems.add("No annotators", first.where, f'{fault} Give "probs", or gold that names its annotators.')
        return None
    starts = np.searchsorted(gold.item, np.arange(len(task.full) + 1)).tolist()
    predicted, as_given, ignored = np.zeros_like(gold.label), {}, 0
    for position, row in rows.items():
        own = slice(starts[position], starts[position + 1])
        voters, given = [gold.annotators[who] for who in gold.annotator[own]], row.votes.value if row.votes else {}
        try:
            named = _by_name(given, voters, task)
            votes = {name: _read_vote(vote, quoted(name), task, find_label) for name, vote in named.items()}
        except RowError as error:
            problems.add(error.kind, row.where, error)
            continue
        predicted[own] = [votes[name] for name in voters]
        ignored += len(votes) - len(voters)
        names = None if isinstance(given, list) else list(votes)
        as_given[position] = vote_fields(task.labels, names, np.array(list(votes.values())))
    if ignored:
        problems.warn(
            f"{task.name}: ignored {counted(ignored, 'prediction')} for annotators who did not vote on the item."
        )
    return MatchedVotes(replace(gold, label=predicted), as_given)
