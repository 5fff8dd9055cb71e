"""lm-evaluation-harness's sample logs (`--log_samples`): each request's continuation names a label."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from dnli_bench.records.cells import as_number
from dnli_bench.records.distributions import Distribution, from_logarithms
from dnli_bench.records.labels import usual_label
from dnli_bench.records.problems import RowError

FIELDS = ("arguments", "filtered_resps")


def _numbered(value: Any, prefix: str) -> Any:
    """Newer logs write a list as an object: {"arg_0": …, "arg_1": …}."""
    if not isinstance(value, dict):
        return value
    return [value[key] for number in range(len(value)) if (key := f"{prefix}{number}") in value]


def _continuation(request: Any, doc: Any) -> str | None:
    """αNLI's continuations are its hypotheses, which are known by the document's field that has the same text."""
    parts = _numbered(request, "arg_")
    if not (isinstance(parts, list) and len(parts) == 2 and isinstance(parts[1], str)):
        return None
    text = parts[1].strip()
    own = [key for key, value in doc.items() if usual_label(key) and value == text] if isinstance(doc, dict) else []
    return own[0] if len(own) == 1 else text


def read_sample(row: Mapping[str, Any]) -> Distribution:
    """Log-likelihoods from a multiple-choice task, or votes from a task that generates its answers."""
    requests, replies = (row[field] for field in FIELDS)
    if isinstance(replies, list) and len(replies) == 1 and isinstance(replies[0], list):
        replies = replies[0]  # one request, repeated
    if isinstance(replies, list) and replies and all(isinstance(reply, str) for reply in replies):
        votes = Counter(reply.strip() for reply in replies)
        return Distribution("counts", tuple(votes), [count / len(replies) for count in votes.values()], len(replies))
    requests = _numbered(requests, "gen_args_")
    if isinstance(requests, list) and isinstance(replies, list) and len(requests) == len(replies) > 0:
        names = [_continuation(request, row.get("doc")) for request in requests]
        if None not in names and all(isinstance(reply, list) and reply for reply in replies):
            values = [as_number(reply[0], FIELDS[1], "log_probs") for reply in replies]
            return from_logarithms("log_probs", tuple(map(str, names)), values, FIELDS[1])
    message = '"filtered_resps" must hold a log-likelihood for each continuation in "arguments". Log the run again.'
    raise RowError("Wrong shape", message)
