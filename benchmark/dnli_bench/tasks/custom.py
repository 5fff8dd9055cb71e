"""A task from the user's own soft labels."""

import functools
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from dnli_bench.errors import InputError, UsageError
from dnli_bench.records import distributions as spreads
from dnli_bench.records.cells import as_id
from dnli_bench.records.decoding import PathLike
from dnli_bench.records.distributions import Field, Spread
from dnli_bench.records.labels import NLI_LABELS, label_columns, label_index, split_labels, usual_label
from dnli_bench.records.problems import Problems, RowError, place
from dnli_bench.records.reading import read_records
from dnli_bench.records.rows import KEY, VALUE, Expected, plain
from dnli_bench.tasks.catalogue import CUSTOM
from dnli_bench.tasks.inputs import ABDUCTIVE, PAIR, SINGLE, TEXT_NAMES, Inputs
from dnli_bench.tasks.task import Split, Task
from dnli_bench.text import counted, quoted, some

MAX_LABELS = 1000

_KINDS = {
    **dict.fromkeys(("counts", "label_counter", "label_count", "label_counts"), "counts"),
    **dict.fromkeys(("votes", "annotator_labels", "annotations"), "votes"),
    **dict.fromkeys(("probs", "probabilities", "label_dist", "distribution", "soft_label", "soft_labels"), "probs"),
    "labels": "votes",
}
_OTHER_FIELDS = {"majority_label", "old_label", "split", "example", "label", "gold_label", "task", "index", ""}
_KNOWN = {*spreads.UID_FIELDS, *_KINDS, *_OTHER_FIELDS, *(name for names in TEXT_NAMES.values() for name in names)}


class _Item(NamedTuple):
    uid: str
    line: int
    spread: Spread
    texts: dict[str, str]
    is_dev: bool
    majority: str | None


@functools.lru_cache(maxsize=256)
def _layout(keys: tuple[str, ...], labels: tuple[str, ...]) -> tuple[str | None, Field | None, dict[str, str]]:
    """The uid's key, the spread's field, and every key by its plain name."""
    rest = tuple(key for key in keys if plain(key) not in _KNOWN and key != KEY)
    fields = spreads.named_fields(keys, _KINDS) or spreads.column_fields(keys, labels)
    are_bare_columns = bool(fields) and fields[0].names == fields[0].keys
    # Columns "a" to "e": that two of them could spell NLI labels must not leave the others out.
    if are_bare_columns and not labels and len(label_columns(fields[0].keys, NLI_LABELS) or ()) < len(NLI_LABELS):
        fields = []
    if not fields and VALUE in keys:
        fields = [Field("probs", (VALUE,))]
    if not fields and len(rest) > 1:
        fields = [Field("probs", rest, rest)]
    return spreads.uid_key(keys), fields[0] if fields else None, {plain(key): key for key in keys}


def _texts(fields: Mapping[str, Any], keys: Mapping[str, str]) -> dict[str, str]:
    if isinstance(example := fields.get("example"), dict):
        fields, keys = example, {plain(key): key for key in example}
    found = ((role, fields[keys[name]]) for role, names in TEXT_NAMES.items() for name in names[::-1] if name in keys)
    return {role: text for role, text in found if isinstance(text, str)}


def _read_item(fields: Mapping[str, Any], line: int, labels: tuple[str, ...]) -> _Item:
    uid_key, field, keys = _layout(tuple(fields), labels)
    uid = spreads.read_uid(fields, uid_key)
    if field is None:
        raise RowError("No votes", f'uid {quoted(uid)} has no "counts", "probs" or "votes". Add one of them.')
    if field.kind == "votes" and isinstance(fields[field.keys[0]], dict):
        field = Field("counts", field.keys)
    spread = spreads.read_spread(fields, field)
    if spread.kind == "probs" and not (spreads.sums_to(spread, 1) or spreads.sums_to(spread, 100)):
        counts = np.array(spread.values) * spread.total
        if not (field.names or field.keys == (VALUE,)) or not np.allclose(counts, counts.round()):
            raise RowError("Not a distribution", f'uid {quoted(uid)} sums to {spread.total:.4g}. Name votes "counts".')
        spread = spread._replace(kind="counts")
    is_dev = "split" in keys and str(fields[keys["split"]]).strip().casefold() == "dev"
    majority = as_id(fields[keys["majority_label"]]) if "majority_label" in keys else None
    return _Item(uid, line, spread, _texts(fields, keys), is_dev, majority)


def _infer_labels(items: list[_Item], name: str, problems: Problems) -> tuple[tuple[str, ...], bool]:
    """The label set, and whether the file gives it an order that predictions in plain lists can rely on."""
    orders = {item.spread.names for item in items if item.spread.names is not None}
    if not orders:
        size = len(items[0].spread.values)
        labels = NLI_LABELS if size == len(NLI_LABELS) else tuple(str(number + 1) for number in range(size))
        problems.warn(f"{name}: its lists name no labels; read as {', '.join(labels)}. Change that with --gold-labels.")
        return labels, True
    spellings = {label.strip().casefold(): label.strip() for order in sorted(orders, reverse=True) for label in order}
    usual = {usual_label(label) for label in spellings}
    if usual <= set(NLI_LABELS) and (len(usual) == len(NLI_LABELS) or len(usual) < 2 or len(orders) > 1):
        return NLI_LABELS, True
    if len(orders) == 1 and len(only := orders.pop()) == len(spellings):
        return only, True
    if all(label.removeprefix("-").isdecimal() and len(label) < 10 for label in spellings):
        return tuple(sorted(spellings, key=int)), True
    return tuple(spellings[label] for label in sorted(spellings)), False


def _number_repeats(items: list[_Item], name: str, problems: Problems) -> list[_Item]:
    """Corpora such as LingNLI give one id to several pairs.

    No item may keep it, lest a prediction meet the wrong one.
    """
    counts, first_line = Counter(item.uid for item in items), dict[str, int]()
    repeated = [uid for uid, count in counts.items() if count > 1]
    if repeated and all(item.texts for item in items):
        problems.warn(
            f"{name}: {counted(len(repeated), 'id')} each name several items ({some(repeated, 3)}), which become "
            '"<id>#1", "<id>#2" and so on, in file order. `tasks export --gold` lists the uids to predict under.'
        )
        seen: Counter[str] = Counter()
        for index, item in enumerate(items):
            if counts[item.uid] > 1:
                seen[item.uid] += 1
                items[index] = item._replace(uid=f"{item.uid}#{seen[item.uid]}")
    for item in items:
        if item.uid in first_line:
            message = f"also on line {first_line[item.uid]}. Give each item its own uid."
            problems.add("Repeated uid", place(name, item.line, item.uid), message)
        first_line.setdefault(item.uid, item.line)
    return items


def _build_split(items: list[_Item], labels: tuple[str, ...], ordered: bool, name: str, problems: Problems) -> Split:
    human, majority = np.zeros((len(items), len(labels))), np.zeros(len(items), dtype=np.intp)
    columns_of = functools.cache(
        lambda names: [index for label in names if (index := label_index(label, labels)) is not None]
    )
    for row, item in enumerate(items):
        names, values = item.spread.names, item.spread.values
        columns = columns_of(names) if names else range(len(values))
        if len(columns) < len(values) or (not names and (len(values) != len(labels) or not ordered)):
            message = f"its values do not match the labels {some(labels, 10)}. Key them by label."
            problems.add("Wrong labels", place(name, item.line, item.uid), message)
            continue
        shares = [0.0] * len(labels)
        for column, value in zip(columns, values, strict=True):
            shares[column] += value
        human[row] = shares
        stated = shares.index(max(shares)) if item.majority is None else label_index(item.majority, labels)
        if stated is None:
            message = f'"majority_label" is {quoted(item.majority)}. Use one of {some(labels, 10)}, or leave it out.'
            problems.add("Wrong labels", place(name, item.line, item.uid), message)
        majority[row] = stated or 0
    roles = next((r for r in (ABDUCTIVE, PAIR, SINGLE) if all(item.texts.keys() >= set(r) for item in items)), ())
    counted_votes = all(item.spread.kind == "counts" for item in items)
    return Split(
        uids=tuple(item.uid for item in items),
        inputs=Inputs(labels, roles, tuple(tuple([item.texts[role] for role in roles]) for item in items)),
        human=human,
        majority=majority,
        vote_totals=np.array([item.spread.total for item in items]) if counted_votes else None,
    )


def load_gold(path: PathLike, *, labels: str | Sequence[str] | None = None) -> Task:
    """Your own soft labels as the task "custom": counts, distributions or lists of votes, over any labels."""
    problems, stated = Problems(), split_labels(labels or ())
    if stated and (len(set(stated)) < max(len(stated), 2) or not all(stated)):
        raise UsageError("--gold-labels needs two or more different names, such as yes,no,unsure.")
    expected = Expected(
        lambda name: name in _KNOWN or spreads.label_column(name, stated) is not None,
        "Add one such as: uid,entailment,neutral,contradiction",
    )
    records = read_records(path, expected, problems)
    name, items = records.name, []
    for row in records.rows:
        try:
            items.append(_read_item(row.fields, row.line, stated))
        except RowError as error:
            problems.add(error.kind, place(name, row.line), error)
    problems.raise_if_any()
    if not items:
        raise InputError(f"{name}: holds no gold items. Check the path given to --gold.")
    if stated and len(stated) == len(NLI_LABELS) and (columns := label_columns(stated, NLI_LABELS)):
        spelled = tuple(NLI_LABELS[column] for column in columns)
        items = [i._replace(spread=i.spread._replace(names=spelled)) if _is_list_of(i, 3) else i for i in items]
        stated = NLI_LABELS
    found, ordered = (stated, True) if stated else _infer_labels(items, name, problems)
    if not 2 <= len(found) <= MAX_LABELS:
        raise InputError(
            f"{name}: has {counted(len(found), 'label')}, not 2 to {MAX_LABELS}. Name them with --gold-labels."
        )
    # Sorted, so that the order of the file's rows cannot move an interval.
    items = sorted(_number_repeats(items, name, problems), key=lambda item: (not item.is_dev, item.uid))
    full = _build_split(items, found, ordered, name, problems)
    problems.raise_if_any()
    dev_size = sum(item.is_dev for item in items) % len(items)  # a file that is all "dev" is simply the set to score
    return Task(CUSTOM, full, dev_size, records.sha256[:8], None, ordered, tuple(problems.warnings))


def _is_list_of(item: _Item, size: int) -> bool:
    return item.spread.names is None and len(item.spread.values) == size
