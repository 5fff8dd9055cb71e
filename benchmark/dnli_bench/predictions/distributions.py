"""Reading one row's prediction as a distribution: from numbers, from sampled votes, or from a harness's log."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from dnli_bench.data.labels import LOGARITHMS, usual_label, values_by_label
from dnli_bench.io.errors import NoAnswerError, RowError
from dnli_bench.io.fields import Field, as_id, as_name, as_number, as_vote, joined_names
from dnli_bench.io.messages import quoted

HARNESS_FIELDS = ("arguments", "filtered_resps")
"""The fields that mark a sample log of lm-evaluation-harness (`--log_samples`)."""
_LOG_ROUNDING = 1e-3  # how far above 0 half precision can put the logarithm of 1


class Distribution(NamedTuple):
    """One row's numbers for each label. `names` are the labels as the row spells them, or None for a plain list.

    `values` sum to 1, except for the kind "score". The kind "label" is one hard label, with all the weight.
    `total` is their sum as written, or for logarithms the logarithm
    of the sum of their exponentials.
    """

    kind: str
    names: tuple[str, ...] | None
    values: Sequence[float]
    total: float

    def as_written(self) -> list[float]:
        """Return the values as the row had them, before they were normalised."""
        if self.kind in LOGARITHMS:
            return [math.log(value) + self.total if value else -math.inf for value in self.values]
        return [value * self.total for value in self.values]


class Answer(NamedTuple):
    """The place of a row's prediction: a single field, or a column for each of `names`.

    `kind` says what is there, such as "probs" or "counts".
    """

    kind: str
    fields: tuple[Field, ...]
    names: tuple[str, ...] | None = None

    @property
    def title(self) -> str:
        """Return what messages and flags call this answer's fields."""
        return joined_names(self.fields)


def read_label(value: Any, title: str) -> Distribution:
    """Return a hard label as a distribution that gives it all the weight."""
    if (name := as_vote(value)) is None:
        error = RowError if isinstance(value, list | dict) else NoAnswerError
        raise error("No label", f"{quoted(title)} holds no label. Give one.")
    return Distribution("label", (name,), [1.0], 1.0)


def _counted(votes: list[Any], title: str) -> tuple[tuple[str, ...], list[int]]:
    """Return the labels in a list of sampled votes, and how often each is there."""
    if any(as_id(vote) is None and as_name(vote) not in (None, "true", "false") for vote in votes):
        raise RowError("Wrong shape", f'{quoted(title)} must list labels. For probabilities, use "probs".')
    counts = Counter(name for vote in votes if (name := as_name(vote)) not in (None, "-"))
    return tuple(map(str, counts)), list(counts.values())


def _from_logarithms(kind: str, names: tuple[str, ...] | None, values: Sequence[float], title: str) -> Distribution:
    """Return the softmax of logits or log-probabilities. `title` names their field in messages."""
    top = max(values)
    if top == -math.inf:
        raise NoAnswerError("Not a distribution", f"{quoted(title)} is minus infinity for every label. Give one more.")
    if kind == "log_probs" and top > _LOG_ROUNDING:
        raise RowError(
            "Positive log-probabilities",
            f"{quoted(title)} has the positive value {top:.4g}, which no log-probability is. If these are losses, "
            'negate them; if they are logits or probabilities, name them "logits" or "probs".',
        )
    weights = [math.exp(value - top) for value in values]
    mass = sum(weights)
    return Distribution(kind, names, [weight / mass for weight in weights], top + math.log(mass))


def read_distribution(row: Mapping[str, Any], answer: Answer) -> Distribution:
    """Return a row's answer as a distribution, or raise RowError if its numbers cannot be one."""
    kind = "counts" if answer.kind == "votes" else answer.kind
    names, values = values_by_label(row, answer.fields, answer.names)
    if answer.kind == "votes" and names is None:
        names, values = _counted(values, answer.title)
    types = set(map(type, values))
    if types == {int} and max(map(abs, values)) < 1e15:
        values = list(map(float, values))
    elif types != {float} or not math.isfinite(sum(values)):
        titles = [field.name for field in answer.fields] if answer.names else [answer.title] * len(values)
        values = [
            0.0 if value is None and kind == "counts" else as_number(value, title, kind)
            for value, title in zip(values, titles, strict=True)
        ]
    if not values:
        raise NoAnswerError("Wrong shape", f"{quoted(answer.title)} is empty. Give one number for each label.")
    if kind in LOGARITHMS:
        return _from_logarithms(kind, names, values, answer.fields[0].key)
    total = sum(values)
    if min(values) < 0:
        rename = 'name the columns "logit_<label>"' if answer.names else 'name the field "logits"'
        message = f"{quoted(answer.title)} sums to {total:.4g} and has negative values. If these are logits, {rename}."
        raise RowError("Negative values", message)
    if not 0 < total < math.inf:
        message = f"{quoted(answer.title)} sums to {total:g}. Give at least one label some weight."
        raise NoAnswerError("Not a distribution", message)
    return Distribution(kind, names, [value / total for value in values], total)


def _numbered(value: Any, prefix: str) -> Any:
    """Return a list that newer logs write as an object, such as {"arg_0": …, "arg_1": …}."""
    if not isinstance(value, dict):
        return value
    return [value[key] for number in range(len(value)) if (key := f"{prefix}{number}") in value]


def _continuation(request: Any, doc: Any) -> str | None:
    """Return the label that a request's continuation names, or None if the request has none.

    αNLI's continuations are its hypotheses, which are known by the document's field that has the same text.
    """
    parts = _numbered(request, "arg_")
    if not (isinstance(parts, list) and len(parts) == 2 and isinstance(parts[1], str)):
        return None
    text = parts[1].strip()
    own = [key for key, value in doc.items() if usual_label(key) and value == text] if isinstance(doc, dict) else []
    return own[0] if len(own) == 1 else text


def _without_unconditional(requests: list[Any]) -> list[Any]:
    """Return the requests without those that `acc_mutual_info` adds.

    It asks for each continuation a second time with no prompt, which predicts nothing.
    """
    parts, half = [_numbered(request, "arg_") for request in requests], len(requests) // 2
    if all(isinstance(each, list) for each in parts) and parts[half:] == [["", *each[1:]] for each in parts[:half]]:
        return requests[:half]
    return requests


def _are_texts(replies: Any) -> bool:
    return isinstance(replies, list) and bool(replies) and all(isinstance(reply, str) for reply in replies)


def _only(listed: Any) -> Any:
    """Return the element of a list of one, or None for any other value."""
    return listed[0] if isinstance(listed, list) and len(listed) == 1 else None


def _generated(row: Mapping[str, Any]) -> list[str] | None:
    """Return all the replies of a task that generates them, or None for another kind of task.

    The usual filters keep only one of its `repeats`. If a filter merged them, this raises RowError.
    """
    filtered, repeats = row["filtered_resps"], _only(row.get("resps"))
    if _are_texts(_only(filtered)):
        return list(filtered[0])
    if not _are_texts(filtered):
        return None
    if not _are_texts(repeats) or len(repeats) <= len(filtered):
        return list(filtered)
    if filtered[0].strip() not in map(str.strip, repeats):
        raise RowError(
            "Repeats reduced to one",
            f'its filter has made one answer of the {len(repeats)} replies in "resps", so their spread is lost. '
            "Log the run with a filter that ends in neither take_first nor majority_vote.",
        )
    return list(repeats)


def read_harness_sample(row: Mapping[str, Any]) -> Distribution:
    """Return the log-likelihoods of a multiple-choice task, or the votes of a task that generates its answers."""
    if answers := _generated(row):
        votes = Counter(answer.strip() for answer in answers)
        return Distribution("counts", tuple(votes), [count / len(answers) for count in votes.values()], len(answers))
    requests, replies = _numbered(row["arguments"], "gen_args_"), row["filtered_resps"]
    if isinstance(requests, list) and isinstance(replies, list) and len(requests) == len(replies) > 0:
        names = [_continuation(request, row.get("doc")) for request in _without_unconditional(requests)]
        if None not in names and all(isinstance(reply, list) and reply for reply in replies):
            values = [as_number(reply[0], "filtered_resps", "log_probs") for reply in replies[: len(names)]]
            return _from_logarithms("log_probs", tuple(map(str, names)), values, "filtered_resps")
    message = '"filtered_resps" must hold a log-likelihood for each continuation in "arguments". Log the run again.'
    raise RowError("Wrong shape", message)
