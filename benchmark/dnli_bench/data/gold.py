"""Making a task from a user's own votes."""

import hashlib
import itertools
import json
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from dnli_bench.data import Bools, Floats, Indices
from dnli_bench.data.built_in import CUSTOM
from dnli_bench.data.labels import LabelIndex, scale_of, split_labels
from dnli_bench.data.layouts import NONE, ROLES, Stated, find_layout, open_table
from dnli_bench.data.task import (
    ANONYMOUS,
    DEV_PREFIX,
    FEW_VOTES,
    GoldRows,
    Inputs,
    Split,
    Task,
    Votes,
    item_key,
)
from dnli_bench.data.votes import (
    Entries,
    VoteFile,
    check_are_votes,
    drop_flags,
    find_labels,
    is_no_vote,
    parts_of,
    read_votes,
)
from dnli_bench.io.errors import InputError, Problems, RowError, UsageError
from dnli_bench.io.fields import as_name, format_pairs, parse_pairs
from dnli_bench.io.messages import counted, quoted, some
from dnli_bench.io.sources import PathLike
from dnli_bench.io.tables import Column, is_frame

_SHOWN_VOTES = 8


@dataclass(frozen=True)
class Reading:
    """All that the user says about how gold is read. The fields are those of `load_gold`, checked."""

    stated: Stated
    ordinal: bool = False
    make_splits: tuple[float, ...] = ()
    split_seed: int = 0

    @staticmethod
    def of(
        labels: str | Sequence[str] | None = None,
        columns: str | Mapping[str, str] | None = None,
        drop_votes: str | Sequence[str] = (),
        ordinal: bool = False,
        keep: str | Sequence[str] | Mapping[str, Any] = (),
        drop_annotators: str | Sequence[str] = (),
        make_splits: str | Sequence[float] | None = None,
        split_seed: int = 0,
    ) -> "Reading":
        text = format_pairs(columns) if isinstance(columns, Mapping) else columns
        roles = parse_pairs("--gold-columns", text, ROLES) if text else {}
        names = split_labels(labels or ())
        if names and (len(set(names)) < max(len(names), 2) or not all(names)):
            raise UsageError("--gold-labels needs two or more different names, such as yes,no,unsure.")
        if make_splits and roles.setdefault("split", NONE) != NONE:
            raise UsageError("--make-splits takes the place of the role split. Give one of them.")
        kept, people = _kept_values(keep), _texts(drop_annotators)
        stated = Stated(roles, names, _texts(drop_votes), keep=kept, dropped_annotators=people)
        return Reading(stated, ordinal, _sizes_of_parts(make_splits), split_seed)

    def fingerprint(self, hashes: Sequence[str], labels: Sequence[str]) -> str:
        """Return a short hash of some files and of how they are read, since the same bytes can be other gold."""

        def hashed(text: str) -> str:
            return hashlib.sha256(text.encode("utf-8", "replace")).hexdigest()

        stated = self.stated
        digest = hashed("".join(hashes)) if len(hashes) > 1 else hashes[0]
        if stated.columns or stated.dropped:
            digest = hashed(f"{digest}{sorted(stated.columns.items()), sorted(stated.dropped)}")
        if stated.keep or stated.dropped_annotators or self.make_splits:
            choices = sorted(stated.keep.items()), sorted(stated.dropped_annotators), self.make_splits, self.split_seed
            digest = hashed(f"{digest}{choices}")
        if stated.labels or self.ordinal:
            digest = hashed(json.dumps([digest[:8], stated.labels or labels, self.ordinal]))
        return digest[:8]


def _texts(values: Any) -> tuple[str, ...]:
    """Return one value, or several, as a tuple of texts."""
    return tuple(map(str, values)) if isinstance(values, list | tuple | set) else (str(values),)


def _kept_values(keep: str | Sequence[str] | Mapping[str, Any]) -> dict[str, tuple[str, ...]]:
    """Return the values that a row may have in each field, from a mapping or from texts such as FIELD=VALUE."""
    if isinstance(keep, Mapping):
        return {name: _texts(values) for name, values in keep.items()}
    found: dict[str, tuple[str, ...]] = {}
    for name, is_pair, value in (pair.partition("=") for pair in _texts(keep)):
        if not (name and is_pair):
            raise UsageError(f"--keep {name}: write it as FIELD=VALUE.")
        found[name] = (*found.get(name, ()), value)
    return found


def _sizes_of_parts(sizes: str | Sequence[float] | None) -> tuple[float, ...]:
    """Return the percentages of train, dev and test that --make-splits gives, or () without it."""
    try:
        found = tuple(map(float, sizes.split(",") if isinstance(sizes, str) else sizes)) if sizes else ()
    except ValueError:
        found = (np.nan,)
    if found and not (len(found) == 3 and min(found) >= 0 < found[2] and np.isclose(sum(found), 100)):
        raise UsageError("--make-splits takes the percentages of train, dev and test, which sum to 100: 70,15,15.")
    return found


@dataclass(eq=False)
class _Items:
    """The items of all the files, in file order, before they are divided into parts.

    `item`, `label` and `weight` have an entry for each count, share or vote. `votes` has the single votes, for the
    items that `has_votes` marks. `totals` is NaN where the number of votes is not known, and `majority` is -1 where
    none is stored.
    """

    inputs: Inputs
    uids: list[str]
    parts: list[str]
    item: Indices
    label: Indices
    weight: Floats
    totals: Floats
    majority: Indices
    votes: Votes
    has_votes: Bools
    left_out: Counter[tuple[str, str]] = field(default_factory=Counter)

    def split(self, items: Sequence[int], scale: tuple[tuple[int, ...], tuple[float, ...]] | None) -> Split:
        """Return the split of these items, in this order."""
        rows, labels = np.array(items, dtype=np.intp), self.inputs.labels
        position = np.full(len(self.uids), len(rows))
        position[rows] = np.arange(len(rows))
        cells = position[self.item] * len(labels) + self.label
        sums = np.bincount(cells, self.weight, (len(rows) + 1) * len(labels))
        human = sums.astype(float, copy=False).reshape(-1, len(labels))[:-1]
        human /= human.sum(axis=1, keepdims=True)
        right, stored = human >= human.max(axis=1, keepdims=True) - 1e-9, self.majority[rows]
        right[stored >= 0] = np.arange(len(labels)) == stored[stored >= 0, None]
        by_name = np.argsort(labels)  # so that the order of columns decides no tie
        return Split(
            tuple([self.uids[item] for item in items]),
            replace(self.inputs, texts=tuple([self.inputs.texts[item] for item in items])),
            human,
            by_name[right[:, by_name].argmax(axis=1)],
            vote_totals=None if np.isnan(self.totals[rows]).any() else self.totals[rows],
            kind="ordinal" if scale else "categorical",
            scale=scale[0] if scale else None,
            positions=scale[1] if scale else None,
            right=right,
            votes=self.votes.take(rows) if self.has_votes[rows].all() else None,
        )


def _label_columns(votes: VoteFile, labels: Sequence[str], stated: Stated, problems: Problems) -> Indices:
    """Return the label of each entry, or -1 for one that is left out, which `votes.left_out` then counts."""
    known = LabelIndex(labels)

    def index_of(name: str | int) -> int:
        if isinstance(name, int):
            return name if name < len(labels) else -1
        if stated.drops(name) or (known(name) is None and is_no_vote(name)):
            weights = votes.entries.weight[votes.entries.label.where(name.__eq__)]
            is_share = votes.layout.answers == ["probs"]
            votes.left_out["share" if is_share else "vote", f"for {quoted(name)}"] += round(np.ceil(weights).sum())
            return -1
        if (index := known(name)) is None:
            remedy = f"Add it to --gold-labels, or pass {drop_flags([name[:60]])}"
            raise RowError("Wrong labels", f"{quoted(name)} is none of {some(labels, 10)}. {remedy}")
        return index

    return votes.columns(index_of, len(labels), problems)


def _stored_majority(votes: VoteFile, labels: Sequence[str], stated: Stated, problems: Problems) -> Indices:
    """Return the majority label that the file stores for each item, or -1."""
    majority, known = np.full(len(votes.uids), -1), LabelIndex(labels)
    if column := votes.layout.one("label"):
        keys = Column([f"{uid} (item {item + 1})" for item, uid in enumerate(votes.uids)], votes.items.codes)
        stored = votes.table.values_by(keys, column, "item")
        for item, name in enumerate(map(stored.get, keys.values)):
            if name is not None and (index := known(name)) is not None:
                majority[item] = index
            elif name is not None and not (stated.drops(name) or is_no_vote(name)):
                fault = f"its majority label {quoted(name)} is none of {some(labels, 10)}."
                problems.add(
                    "Wrong labels", votes.place(item), f"{fault} Correct it, or pass {stated.flag} label=@none"
                )
    return majority


def _distinct_uids(votes: VoteFile, stated: Stated, problems: Problems) -> list[str]:
    """Return the uids. One that names items with different texts, as in LingNLI, becomes "id#1", "id#2" and so on."""
    uids, taken = list(votes.uids), set(votes.uids)
    items_of = defaultdict(list)
    for item, uid in enumerate(uids if len(taken) < len(uids) else ()):
        items_of[uid].append(item)
    for uid, items in ((uid, items) for uid, items in items_of.items() if len(items) > 1):
        texts = [votes.texts[item] for item in items]
        numbered = [f"{uid}#{number}" for number in range(1, len(items) + 1)]
        if not all(texts) or not (stated.is_unpinned or len(set(texts)) == len(texts)) or taken & set(numbered):
            problems.add(
                "Repeated uid",
                votes.place(items[1]),
                f"also on line {votes.table.lines[votes.items.first[items[0]]]}. If each row is one vote, pass "
                f"{stated.flag} item=FIELD,vote=FIELD. If each is an item of its own, pass item=@row. If the file has "
                "several questions, choose one with --keep FIELD=VALUE.",
            )
        problems.warn(
            f'{votes.table.source}: an id that names several items becomes "<id>#1", "<id>#2" and so on, in file '
            "order. `tasks export` lists the uids to predict under."
        )
        for item, name in zip(items, numbered, strict=True):
            uids[item] = name
    return uids


def _tally(votes: VoteFile, label: Indices, labels: Sequence[str], stated: Stated) -> tuple[Floats, Indices | None]:
    """Return each item's number of votes behind its stored shares, and their labels if they give those shares."""
    assert votes.tally
    known, size, width = LabelIndex(labels), len(votes.uids), len(labels)
    is_cast = votes.tally.label.where(lambda name: not stated.drops(name) and not is_no_vote(name))
    totals = np.bincount(votes.tally.row, is_cast, size)
    index = np.array([-1 if (at := known(name)) is None else at for name in votes.tally.label.values], dtype=np.intp)
    cast = np.where(is_cast, index[votes.tally.label.codes], -1)
    counts, shares = votes.weights(cast, width, votes.tally), votes.weights(label, width)
    agree = np.allclose(counts, shares * totals[:, None], atol=0.02 * totals.max())
    return np.where(totals > 0, totals, np.nan), cast if agree else None


def _items_of(votes: VoteFile, part: str | None, labels: tuple[str, ...], stated: Stated, problems: Problems) -> _Items:
    """Return the items of one file. `part` is "dev" or "train" if the user gave the file as that."""
    entries, size = votes.entries, len(votes.uids)
    label = _label_columns(votes, labels, stated, problems)
    single: Entries | None = entries if votes.has_single_votes else None
    single_label, totals = label, np.full(size, np.nan)
    if votes.tally:
        totals, tally_label = _tally(votes, label, labels, stated)
        single, single_label = (None, label) if tally_label is None else (votes.tally, tally_label)
    if stated.dropped_annotators:
        if single is None or not any(single.annotator.values):
            raise UsageError(f"--drop-annotator needs to know who voted, and {votes.table.source} does not say.")
        is_dropped = single.annotator.where({*map(as_name, stated.dropped_annotators)}.__contains__)
        votes.left_out["vote", "of dropped annotators"] += int((is_dropped & (single_label >= 0)).sum())
        entries, label = single, (single_label := np.where(is_dropped, -1, single_label))
    item, weight = votes.items.codes[entries.row][label >= 0], entries.weight[label >= 0]
    if entries is single or ({*votes.layout.answers} <= {"vote", "votes", "counts"} and not (weight % 1).any()):
        totals = np.bincount(item, weight, size)
    cast = Votes(item[:0], item[:0], item[:0])
    if single:
        is_cast, people = single_label >= 0, tuple(name or "" for name in single.annotator.values)
        cast_item = votes.items.codes[single.row]
        cast = Votes(cast_item[is_cast], single.annotator.codes[is_cast], single_label[is_cast], people)
    texts, fields = [each for each in votes.texts if each is not None], tuple(votes.layout.texts)
    if len(texts) < size:
        where = votes.place(votes.texts.index(None))
        problems.warn(f"{where}: the item lacks its {' or '.join(fields)}, so no texts were taken. A model needs them.")
        texts, fields = [()] * size, ()
    parts = [each if part in (None, each) else "" for each in parts_of(votes, stated, part)]
    votes.left_out["item", "of other splits"] += parts.count("")
    unvoted = np.flatnonzero(np.bincount(item, weight, size) == 0).tolist()
    votes.left_out["item", "with no vote"] += len(unvoted)
    for each in unvoted:
        parts[each] = ""
    uids, majority = _distinct_uids(votes, stated, problems), _stored_majority(votes, labels, stated, problems)
    inputs, has_votes = Inputs(labels, fields, tuple(texts)), np.full(size, single is not None)
    return _Items(
        inputs, uids, parts, item, label[label >= 0], weight, totals, majority, cast, has_votes, votes.left_out
    )


def _pooled(files: Sequence[_Items], problems: Problems) -> _Items:
    """Return the items of several files as one list. Annotators are numbered in the order of their ids."""
    starts = list(itertools.accumulate((len(each.uids) for each in files[:-1]), initial=0))
    inputs = replace(files[0].inputs, texts=tuple(itertools.chain(*(each.inputs.texts for each in files))))
    if len(kinds := {", ".join(each.inputs.fields) or "none" for each in files}) > 1:
        problems.warn(f"The gold's files have different texts ({' against '.join(sorted(kinds))}), so none were taken.")
        inputs = Inputs(inputs.labels, (), ((),) * len(inputs))
    voted = [[each.votes.annotators[at] for at in np.flatnonzero(np.bincount(each.votes.annotator))] for each in files]
    people = tuple(sorted({name for names in voted for name in names if name}))
    number = dict(zip(people, itertools.count()))
    numbers = [np.array([number.get(name, ANONYMOUS) for name in each.votes.annotators], np.intp) for each in files]
    item = np.concatenate([each.votes.item + start for each, start in zip(files, starts, strict=True)])
    annotator = np.concatenate([own[each.votes.annotator] for each, own in zip(files, numbers, strict=True)])
    order = np.argsort(item, kind="stable")
    return _Items(
        inputs,
        [uid for each in files for uid in each.uids],
        [part for each in files for part in each.parts],
        np.concatenate([each.item + start for each, start in zip(files, starts, strict=True)]),
        np.concatenate([each.label for each in files]),
        np.concatenate([each.weight for each in files]),
        np.concatenate([each.totals for each in files]),
        np.concatenate([each.majority for each in files]),
        Votes(item[order], annotator[order], np.concatenate([each.votes.label for each in files])[order], people),
        np.concatenate([each.has_votes for each in files]),
        sum((each.left_out for each in files), Counter()),
    )


def _made_parts(items: _Items, reading: Reading) -> list[str]:
    """Deal the items into train, dev and test, in the order of a seeded hash of their texts or, without, their ids.

    Items with the same texts go together, so neither the order of rows nor a repeated text can cross a boundary.
    """
    groups, parts = defaultdict(list), list(items.parts)
    for item in (item for item, part in enumerate(parts) if part):
        key = item_key(items.inputs.texts[item])
        groups[json.dumps([reading.split_seed, key if any(key) else items.uids[item]])].append(item)
    size, dealt = sum(map(len, groups.values())), 0
    train_end, dev_end = (round(size * share / 100) for share in itertools.accumulate(reading.make_splits[:2]))
    for group in sorted(groups, key=lambda group: hashlib.sha256(group.encode()).digest()):
        for item in groups[group]:
            parts[item] = "train" if dealt < train_end else "dev" if dealt < dev_end else "test"
        dealt += len(groups[group])
    return parts


def _repeats(items: _Items, others: list[int], scored: list[int]) -> set[int]:
    """Return those of `others` that are scored items again.

    Such an item has a scored item's texts. Without texts, ids tell only if all that are shared have the same votes.
    """
    if not others:
        return set()
    if items.inputs.fields:
        keys = {key for item in scored if any(key := item_key(items.inputs.texts[item]))}
        return {item for item in others if item_key(items.inputs.texts[item]) in keys}
    item_of = {items.uids[item]: item for item in scored}
    shared = [item for item in others if items.uids[item] in item_of]
    twins = [item_of[items.uids[item]] for item in shared]
    return set(shared) if np.array_equal(items.split(shared, None).human, items.split(twins, None).human) else set()


def _divided(items: _Items) -> tuple[list[int], list[int], list[int], bool]:
    """Return the train, dev and test items, and whether the test items are dev items for want of others.

    Each part is sorted by uid, so that the order of the file's rows cannot move an interval.
    """
    parts = defaultdict[str, list[int]](list)
    for item, part in enumerate(items.parts):
        parts[part].append(item)
    is_all_dev = bool(parts["dev"]) and not parts["test"]
    if is_all_dev:
        parts["test"], parts["dev"] = parts["dev"], []
    for part in ("dev", "train"):
        repeats = _repeats(items, parts[part], parts["test"])
        items.left_out[f"{part} item", "that the test split has too"] += len(repeats)
        parts[part] = [item for item in parts[part] if item not in repeats]
    train, dev, test = (sorted(parts[part], key=items.uids.__getitem__) for part in ("train", "dev", "test"))
    return train, dev, test, is_all_dev


def _hide_texts(items: _Items, votes: VoteFile) -> dict[str, str]:
    """Where ids are texts, replace them by digests, and return the digest of each. An id of four words is a text."""
    text_fields = set(votes.layout.text_fields)
    has_spaces = " " in "".join(items.uids)
    if text_fields.isdisjoint(votes.layout.roles["item"]) and not (
        has_spaces and any(uid.count(" ") >= 3 for uid in items.uids)
    ):
        return {}
    digests = {uid: hashlib.sha256(uid.encode("utf-8", "replace")).hexdigest()[:16] for uid in items.uids}
    items.uids = [digests[uid] for uid in items.uids]
    return digests


def _summary(files: Sequence[VoteFile], items: _Items, task: Task) -> str:
    """Return the sentence that says how the files were taken, and what was left out. It quotes no item."""
    splits = [split for split in (task.train, task.full) if len(split)]
    sizes = {"train": len(task.train), "dev": task.dev_size, "test": len(task.full) - task.dev_size}
    size = counted(sum(sizes.values()), "item")
    if sizes["train"] or sizes["dev"]:
        size += f" ({', '.join(f'{number:,} {part}' for part, number in sizes.items() if number)})"
    totals = [split.vote_totals for split in splits if split.vote_totals is not None]
    cast = "shares, with no count of votes"
    if len(totals) == len(splits):
        cast = counted(round(sum(each.sum() for each in totals)), "vote")
    if items.votes.annotators:
        cast += f" by {counted(len(items.votes.annotators), 'annotator')}"
    left_out = [f"{counted(number, noun)} {why}" for (noun, why), number in (+items.left_out).items()]
    used = {each.key for votes in files for fields in votes.layout.roles.values() for each in fields}
    if unused := list(dict.fromkeys(key for votes in files for key in votes.table.keys if key and key not in used)):
        left_out.append(f"the {'fields' if len(unused) > 1 else 'field'} {some(unused)}")
    labels = [task.labels[index] for index in task.full.scale or range(len(task.labels))]
    kind = "labels on a scale" if task.full.scale else "labels"
    return (
        f"{' and '.join(votes.table.source for votes in files)}: {size}, {cast}; "
        f"{' and '.join(dict.fromkeys(str(votes.layout) for votes in files))}; "
        f"{len(labels):,} {kind}: {some(labels, 12)}; left out: {', '.join(left_out) or 'nothing'}."
    )


def _first_item(items: _Items, uid: str, item: int) -> str:
    """Return a line that shows one item with its votes, by which the user can check the reading."""
    split, labels = items.split([item], None), items.inputs.labels
    if split.votes and split.votes.annotators and (split.votes.annotator != ANONYMOUS).all():
        pairs = zip(split.votes.annotator, split.votes.label, strict=True)
        shown = [f"{quoted(split.votes.annotators[who], 20)} says {quoted(labels[label], 20)}" for who, label in pairs]
    else:
        amounts = split.human[0] * (1 if split.vote_totals is None else split.vote_totals[0])
        shown = [f"{amounts[label]:.3g} for {quoted(labels[label], 20)}" for label in np.flatnonzero(amounts)]
    more = f" and {len(shown) - _SHOWN_VOTES:,} more" if len(shown) > _SHOWN_VOTES else ""
    texts = f" ({', '.join(quoted(text, 40) for text in split.texts[0])})" if split.texts[0] else ""
    return f"First item: {quoted(uid, 40)}{texts}: {', '.join(shown[:_SHOWN_VOTES])}{more}."


def _read_files(given: Mapping[str, Any], reading: Reading, problems: Problems) -> list[VoteFile]:
    """Return the votes in the gold file, and in any dev and train file."""
    if reading.make_splits and len(given) > 1:
        raise UsageError("--make-splits divides the one file of --gold. Leave out --gold-dev and --gold-train.")
    files: list[VoteFile] = []
    for part, file in given.items():
        table = open_table(file, reading.stated, problems)
        if any(table.sha256 == votes.table.sha256 for votes in files):
            raise UsageError(f"--gold-{part} is the same file as another part of the gold. Give each part its own.")
        files.append(read_votes(table, find_layout(table, reading.stated), reading.stated))
        check_are_votes(files[-1], reading.stated)
    people = {name for votes in files for name in (votes.tally or votes.entries).annotator.values}
    if unknown := [name for name in reading.stated.dropped_annotators if any(people) and as_name(name) not in people]:
        known = some(sorted(filter(None, people)))
        raise UsageError(f"--drop-annotator: {some(unknown)} cast no vote. The annotators are {known}.")
    return files


def read_gold(given: Mapping[str, Any], reading: Reading) -> Task:
    """Return the task in the files under the keys "gold", and perhaps "dev" and "train"."""
    stated, problems = reading.stated, Problems()
    files = _read_files(given, reading, problems)
    train_file = files[-1] if "train" in given else None
    labels, is_ordered = find_labels([votes for votes in files if votes is not train_file], stated, train_file)
    scale = scale_of(labels, bool(stated.labels)) if reading.ordinal else None
    parts = [None if key == "gold" else key for key in given]
    each_file = [_items_of(votes, part, labels, stated, problems) for votes, part in zip(files, parts, strict=True)]
    problems.raise_if_any()
    if len(given) > 1 and {*each_file[0].parts} <= {"dev", ""}:  # it is the file to score, whatever its rows say
        each_file[0].parts = ["test" if part else "" for part in each_file[0].parts]
    if twice := sorted({*each_file[0].parts} & {*given}):
        source = files[0].table.source
        raise UsageError(f'{source} marks items as "{twice[0]}" itself. Remove them, or drop --gold-{twice[0]}.')
    items = _pooled(each_file, problems)
    if reading.make_splits:
        items.parts = _made_parts(items, reading)
    train, dev, test, is_all_dev = _divided(items)
    if not (test or train):
        raise InputError(f"{files[0].table.source}: no item has a vote. Check --gold-columns and --drop-vote.")
    if is_all_dev:
        problems.warn(f"{files[0].table.source}: has no test rows, so its dev rows are scored, and never fitted on.")
    first = min(train + test)
    first_item, uid_of_text = _first_item(items, items.uids[first], first), _hide_texts(items, files[0])
    if dev and not {items.uids[item] for item in test}.isdisjoint(items.uids[item] for item in dev):
        for item in dev:
            items.uids[item] = DEV_PREFIX + items.uids[item]
    full, scored_uids = items.split(dev + test, scale), np.array(items.uids, dtype=object)
    scored_uids[np.setdiff1d(np.arange(len(items.uids)), dev + test, assume_unique=True)] = None
    rows, start = [], 0
    for votes in files:
        uids = Column(scored_uids[start : (start := start + len(votes.uids))].tolist(), votes.items.codes)
        rows.append(GoldRows(votes.table, uids, votes.annotator_of_rows()))
    has_few_votes = bool(test) and full.vote_totals is not None and np.median(full.vote_totals) < FEW_VOTES
    task = Task(
        CUSTOM,
        full,
        len(dev),
        reading.fingerprint([votes.table.sha256 for votes in files], labels),
        labels_are_ordered=is_ordered,
        warnings=tuple(problems.warnings),
        main_metric="kl" if has_few_votes else "jsd",
        train_part=items.split(train, scale) if train else None,
        is_all_dev=is_all_dev,
        uid_of_text=uid_of_text,
        files=tuple(Path(file) for file in given.values() if not is_frame(file)),
        first_item=first_item,
        columns=files[0].layout.columns,
        gold_rows=tuple(rows),
    )
    return replace(task, read=_summary(files, items, task))


def load_gold(
    path: PathLike | Any,
    *,
    labels: str | Sequence[str] | None = None,
    columns: str | Mapping[str, str] | None = None,
    dev: PathLike | Any = None,
    train: PathLike | Any = None,
    drop_votes: str | Sequence[str] = (),
    ordinal: bool = False,
    keep: str | Sequence[str] | Mapping[str, Any] = (),
    drop_annotators: str | Sequence[str] = (),
    make_splits: str | Sequence[float] | None = None,
    split_seed: int = 0,
) -> Task:
    """Read your own votes as the task "custom".

    Args:
        path: The file of votes, or a pandas DataFrame.
        labels: The labels, in the order of plain lists, as in --gold-labels.
        columns: The field of each role, as in --gold-columns, or a mapping from role to field.
        dev: A file or a DataFrame that holds the dev split.
        train: A file or a DataFrame that holds the train part.
        drop_votes: Spoilt votes, which are dropped and counted.
        ordinal: Whether the labels are a scale.
        keep: The rows to read, as texts such as "question=tone", or as a mapping from field to one or more values.
        drop_annotators: The annotators whose votes are left out.
        make_splits: The percentages of train, dev and test into which the items are dealt, such as (70, 15, 15).
        split_seed: The seed of that deal.

    Returns:
        The task. Its `read` says how the file was taken. A file that leaves something in doubt raises InputError.

    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     file = pathlib.Path(folder, "votes.csv")
    ...     _ = file.write_text("word,kim,lee\\nodd,yes,no\\neven,no,no\\n")
    ...     task = load_gold(file, columns="item=word,votes=kim+lee")
    >>> task.labels, task.test.uids, task.test.human.tolist(), task.votes.annotators
    (('no', 'yes'), ('even', 'odd'), [[1.0, 0.0], [0.5, 0.5]], ('kim', 'lee'))
    """
    given = {part: file for part, file in (("gold", path), ("dev", dev), ("train", train)) if file is not None}
    reading = Reading.of(labels, columns, drop_votes, ordinal, keep, drop_annotators, make_splits, split_seed)
    return read_gold(given, reading)
