"""Reading lm-evaluation-harness's sample logs (`--log_samples`), in which each continuation names a label."""

import json
import shlex
from collections import Counter
from collections.abc import Collection, Mapping
from typing import Any

from dnli_bench.errors import InputError
from dnli_bench.records.cells import as_number
from dnli_bench.records.distributions import Distribution, from_logarithms
from dnli_bench.records.labels import usual_label
from dnli_bench.records.problems import RowError
from dnli_bench.text import some

FIELDS = ("arguments", "filtered_resps")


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


def check_one_filter(filters: Collection[str], name: str) -> None:
    """Refuse a log with several filters, each of which gives every item a row and perhaps another answer."""
    if len(filters) > 1:
        raise InputError(
            f"{name}: holds each item once for each of the filters {some(list(filters))}. Keep the rows of one, as "
            f"with: jq -c {shlex.quote(f'select(.filter == {json.dumps(next(iter(filters)))})')} FILE"
        )


def read_sample(row: Mapping[str, Any]) -> Distribution:
    """Return the log-likelihoods of a multiple-choice task, or the votes of a task that generates its answers."""
    if answers := _generated(row):
        votes = Counter(answer.strip() for answer in answers)
        return Distribution("counts", tuple(votes), [count / len(answers) for count in votes.values()], len(answers))
    requests, replies = _numbered(row["arguments"], "gen_args_"), row["filtered_resps"]
    if isinstance(requests, list) and isinstance(replies, list) and len(requests) == len(replies) > 0:
        names = [_continuation(request, row.get("doc")) for request in _without_unconditional(requests)]
        if None not in names and all(isinstance(reply, list) and reply for reply in replies):
            values = [as_number(reply[0], FIELDS[1], "log_probs") for reply in replies[: len(names)]]
            return from_logarithms("log_probs", tuple(map(str, names)), values, FIELDS[1])
    message = '"filtered_resps" must hold a log-likelihood for each continuation in "arguments". Log the run again.'
    raise RowError("Wrong shape", message)
