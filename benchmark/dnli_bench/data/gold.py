"""Making a task from a user's own votes."""

import hashlib
import itertools
import json
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from dnli_bench.data import Floats, Indices
from dnli_bench.data import votes as reader
from dnli_bench.data.built_in import CUSTOM
from dnli_bench.data.labels import LabelIndex, is_no_vote, scale_of, split_labels
from dnli_bench.data.layouts import NONE, ROLES, Stated, find_layout, open_table
from dnli_bench.data.task import (
    ANONYMOUS,
    DEV_PREFIX,
    GoldRows,
    Inputs,
    Split,
    Task,
    Votes,
    has_few_votes,
    item_key,
    joined_splits,
)
from dnli_bench.data.votes import MAX_LABELS, Entries, VoteFile
from dnli_bench.io.errors import InputError, Problems, RowError, UsageError
from dnli_bench.io.fields import JOINED, as_name, format_pairs, parse_pairs
from dnli_bench.io.messages import counted, quoted, some
from dnli_bench.io.sources import PathLike
from dnli_bench.io.tables import Column, is_frame

_SHOWN_VOTES = 8
_SENTENCE = re.compile(r" .* .* |[\u0e00-\u0e7f\u3040-\u9fff]{8}")  # four words, or as much of a script without spaces


def stated_by(
    labels: str | Sequence[str] | None = None,
    columns: str | Mapping[str, str] | None = None,
    drop_votes: str | Sequence[str] = (),
    ordinal: bool = False,
    keep: str | Sequence[str] | Mapping[str, Any] = (),
    drop_annotators: str | Sequence[str] = (),
    make_splits: str | Sequence[float] | None = None,
    split_seed: int = 0,
    multi_label: bool = False,
) -> Stated:
    """Return what the arguments of `load_gold` state, checked."""
    text = format_pairs(columns) if isinstance(columns, Mapping) else columns
    roles = parse_pairs("--gold-columns", text, ROLES) if text else {}
    names = split_labels(labels or ())
    if names and not (2 <= len(names) <= MAX_LABELS and len(set(names)) == len(names) and all(names)):
        raise UsageError(f"--gold-labels needs 2 to {MAX_LABELS:,} different names, such as yes,no,unsure.")
    if make_splits and roles.setdefault("split", NONE) != NONE:
        raise UsageError("--make-splits takes the place of the role split. Give one of them.")
    if multi_label and ordinal:
        raise UsageError(
            "A vote on a scale is for one step, so --ordinal cannot go with --multi-label. Give one of them."
        )
    return Stated(
        roles,
        names,
        _texts(drop_votes),
        keep=_kept_values(keep),
        dropped_annotators=_texts(drop_annotators),
        ordinal=ordinal,
        make_splits=_sizes_of_parts(make_splits),
        split_seed=split_seed,
        multi_label=multi_label,
    )


def _hashed(text: str) -> str:
    return hashlib.sha256(text.encode("utf-8", "replace")).hexdigest()


def _fingerprint(hashes: Sequence[str], labels: Sequence[str], stated: Stated) -> str:
    """Return a short hash of some files and of how they are read, since the same bytes can be other gold."""
    digest = _hashed("".join(hashes)) if len(hashes) > 1 else hashes[0]
    if stated.columns or stated.dropped:
        digest = _hashed(f"{digest}{sorted(stated.columns.items()), sorted(stated.dropped)}")
    if stated.keep or stated.dropped_annotators or stated.make_splits:
        choices = sorted(stated.keep.items()), sorted(stated.dropped_annotators), stated.make_splits, stated.split_seed
        digest = _hashed(f"{digest}{choices}")
    if stated.labels or stated.ordinal:
        digest = _hashed(json.dumps([digest[:8], stated.labels or labels, stated.ordinal]))
    return (_hashed(f"{digest}multi-label") if stated.multi_label else digest)[:8]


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


def _label_columns(votes: VoteFile, labels: Sequence[str], stated: Stated, problems: Problems) -> Indices:
    """Return the label of each entry, or -1 for one that is left out, which `votes.left_out` then counts."""
    known = LabelIndex(labels)

    def index_of(name: str | int) -> int:
        if isinstance(name, int):
            return name if name < len(labels) and not stated.drops(labels[name]) else -1
        if stated.drops(name) or (known(name) is None and is_no_vote(name)):
            weights = votes.entries.weight[votes.entries.label.where(name.__eq__)]
            is_share = votes.layout.answers == ["probs"]
            votes.left_out["share" if is_share else "vote", f"for {quoted(name)}"] += round(np.ceil(weights).sum())
            return -1
        if (index := known(name)) is None:
            remedy = f"Add it to --gold-labels, or pass {reader.drop_flags([name[:60]])}"
            if JOINED.search(name) and not stated.multi_label:
                remedy = f"If it is several labels, pass --multi-label. {remedy}"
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
    if len(taken) == len(uids):
        return uids
    for item, uid in enumerate(uids):
        items_of[uid].append(item)
    for uid, items in items_of.items():
        if len(items) == 1:
            continue
        texts = [votes.texts[item] for item in items]
        numbered = [f"{uid}#{number}" for number in range(1, len(items) + 1)]
        if not all(texts) or not (stated.is_unpinned or len(set(texts)) == len(texts)) or taken & set(numbered):
            problems.add(
                "Repeated uid",
                votes.place(items[1]),
                f"also on line {votes.table.lines[votes.items.first[items[0]]]}. If each row is one vote, pass "
                f"{stated.flag} item=FIELD,vote=FIELD, with --multi-label if it may name several labels. If "
                "each is an item of its own, pass item=@row. If the file has several questions, "
                "choose one with --keep FIELD=VALUE.",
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
    totals = np.bincount(votes.tally.row, is_cast, size).astype(float)
    index = np.array([-1 if (at := known(name)) is None else at for name in votes.tally.label.values], dtype=np.intp)
    cast = np.where(is_cast, index[votes.tally.label.codes], -1)
    if is_cast.any() and cast.max() < 0:
        fault = f"its tally lists no vote for {some(labels, 10)}."
        raise InputError(f"{votes.table.source}: {fault} Name a field of votes, or pass {stated.flag} tally=@none")
    counts, shares = votes.weights(cast, width, votes.tally), votes.weights(label, width)
    agree = np.allclose(counts, shares * totals[:, None], atol=0.02 * totals.max())
    return totals, cast if agree else None


def _without_dropped(votes: VoteFile, entries: Entries, label: Indices | None, stated: Stated) -> Indices:
    """Return the labels of single votes, with -1 for those of dropped annotators."""
    if label is None or not any(entries.annotator.values):
        raise UsageError(f"--drop-annotator needs to know who voted, and {votes.table.source} does not say.")
    is_dropped = entries.annotator.where({*map(as_name, stated.dropped_annotators)}.__contains__)
    votes.left_out["vote", "of dropped annotators"] += int((is_dropped & (label >= 0)).sum())
    return np.where(is_dropped, -1, label)


def _single_votes(votes: VoteFile, entries: Entries, label: Indices) -> Votes:
    """Return the entries that have a label as votes. An annotator who is not named is ""."""
    item, kept = votes.items.codes[entries.row], np.flatnonzero(label >= 0)
    kept = kept[np.argsort(item[kept], kind="stable")]
    people = tuple(name or "" for name in entries.annotator.values)
    return Votes(item[kept], entries.annotator.codes[kept], label[kept], people)


def _count(
    votes: VoteFile, labels: Sequence[str], stated: Stated, problems: Problems
) -> tuple[Floats, Floats | None, Votes | None]:
    """Return the weights as (items, labels), and each item's number of votes and the single votes, if known."""
    label = _label_columns(votes, labels, stated, problems)
    single, single_label, totals = votes.entries, label if votes.has_single_votes else None, None
    if votes.tally:
        single = votes.tally
        totals, single_label = _tally(votes, label, labels, stated)
    if stated.dropped_annotators:  # whose votes are in any stored shares, so the others' are counted afresh
        single_label = _without_dropped(votes, single, single_label, stated)
        weights = votes.weights(single_label, len(labels), single)
        totals = weights.sum(axis=1)
    else:
        weights = votes.weights(label, len(labels))
        if {*votes.layout.answers} <= {"vote", "votes", "counts"} and not (votes.entries.weight[label >= 0] % 1).any():
            totals = weights.sum(axis=1)
    if totals is not None and not totals[weights.any(axis=1)].all():
        totals = None
    return weights, totals, None if single_label is None else _single_votes(votes, single, single_label)


def _multi_label_split(votes: VoteFile, labels: tuple[str, ...], stated: Stated, problems: Problems) -> Split:
    """Return what `_split_of` does, for votes of any number of labels. One with only spoilt labels is no vote."""
    assert votes.label_sets
    sizes = np.array(votes.label_sets.label.map(len).at(), dtype=np.intp)
    vote, label = np.repeat(np.arange(len(sizes)), sizes), _label_columns(votes, labels, stated, problems)
    says_yes = np.zeros((len(sizes), len(labels)), dtype=np.intp)
    says_yes[vote[label >= 0], label[label >= 0]] = 1
    number = np.where(says_yes.any(axis=1) | (sizes == 0), np.arange(len(sizes)), -1)
    if stated.dropped_annotators:
        number = _without_dropped(votes, votes.label_sets, number, stated)
    cast = _single_votes(votes, votes.label_sets, number)
    cast = replace(cast, label=says_yes[cast.label])
    human = cast.shares(len(votes.uids), len(labels))
    return Split(
        tuple(_distinct_uids(votes, stated, problems)),
        Inputs(labels, tuple(votes.layout.texts), tuple([texts or () for texts in votes.texts])),
        human,
        human.argmax(axis=1),
        vote_totals=np.bincount(cast.item, minlength=len(human)).astype(float),
        kind="multi_label",
        right=human >= 0.5,
        votes=cast,
    )


def _split_of(votes: VoteFile, labels: tuple[str, ...], stated: Stated, problems: Problems) -> Split:
    """Return all the items of a file, in its order. An item with no vote has a share of 0 for every label."""
    if stated.multi_label:
        return _multi_label_split(votes, labels, stated, problems)
    human, totals, cast = _count(votes, labels, stated, problems)
    sums = human.sum(axis=1, keepdims=True)
    human /= np.where(sums > 0, sums, 1)
    right = human >= human.max(axis=1, keepdims=True) - 1e-9
    stored = _stored_majority(votes, labels, stated, problems)
    right[stored >= 0] = np.arange(len(labels)) == stored[stored >= 0, None]
    by_name = np.argsort(labels)  # so that the order of columns decides no tie
    scale, positions = scale_of(labels, bool(stated.labels)) if stated.ordinal else (None, None)
    return Split(
        tuple(_distinct_uids(votes, stated, problems)),
        Inputs(labels, tuple(votes.layout.texts), tuple([texts or () for texts in votes.texts])),
        human,
        by_name[right[:, by_name].argmax(axis=1)],
        vote_totals=totals,
        kind="ordinal" if scale else "categorical",
        scale=scale,
        positions=positions,
        right=right,
        votes=cast,
    )


@dataclass(eq=False)
class _Items:
    """The items of one file, in its order. `parts` has "train", "dev" or "test" for each, or "" to leave it out."""

    votes: VoteFile
    split: Split
    parts: list[str]

    def of(self, part: str) -> list[int]:
        """Return the items of a part, sorted by uid, so that the order of the file's rows cannot move an interval."""
        if part not in self.parts:
            return []
        return sorted([item for item, each in enumerate(self.parts) if each == part], key=self.split.uids.__getitem__)

    def move(self, items: Sequence[int], part: str) -> None:
        for item in items:
            self.parts[item] = part

    def leave_out(self, items: Sequence[int], noun: str, why: str) -> None:
        self.votes.left_out[noun, why] += len(items)
        self.move(items, "")

    def key(self, item: int) -> tuple[str, ...] | None:
        """Return what an item shares with any other that has its texts, or None if it has no text."""
        key = item_key(self.votes.texts[item] or ())
        return key if any(key) else None


def _items_of(votes: VoteFile, part: str, split: Split, stated: Stated) -> _Items:
    """Return the items of a file that the user gave as the `part` "gold", "dev" or "train"."""
    items = _Items(votes, split, reader.parts_of(votes, stated, None if part == "gold" else part))
    if part != "gold":
        items.leave_out([item for item, each in enumerate(items.parts) if each != part], "item", "of other splits")
    has_vote = split.human.any(axis=1)
    if split.is_multi_label and split.vote_totals is not None:  # an item's votes may all be for no label
        has_vote = split.vote_totals > 0
    items.leave_out(np.flatnonzero(~has_vote).tolist(), "item", "with no vote")
    return items


def _holder(files: Sequence[_Items], part: str) -> _Items:
    """Return the one file that holds a part, or the first file if none does."""
    return next((items for items in files if part in items.parts), files[0])


def _deal(items: _Items, stated: Stated) -> None:
    """Deal the items into train, dev and test, in the order of a seeded hash of their texts or, without, their ids.

    Items with the same texts go together, so neither the order of rows nor a repeated text can cross a boundary.
    """
    groups, everything, dealt = defaultdict(list), items.of("test"), 0
    for item in everything:
        groups[json.dumps([stated.split_seed, items.key(item) or items.split.uids[item]])].append(item)
    train_end, dev_end = (round(len(everything) * size / 100) for size in itertools.accumulate(stated.make_splits[:2]))
    for group in sorted(groups, key=_hashed):
        items.move(groups[group], "train" if dealt < train_end else "dev" if dealt < dev_end else "test")
        dealt += len(groups[group])
    if everything and "test" not in items.parts:
        raise UsageError("--make-splits leaves no item to test on. Give the test part more, or collect more texts.")


def _repeats(items: _Items, part: str, scored: _Items) -> list[int]:
    """Return the items of a part that are test items of `scored` again.

    Such an item has a test item's texts. Without texts, ids tell only if all that are shared have the same votes.
    """
    if not (others := items.of(part)):
        return []
    test = {item: scored.key(item) for item in scored.of("test")}
    keys, item_of = set(test.values()) - {None}, {scored.split.uids[item]: item for item in test}
    repeats, twins = [], {}
    for item in others:
        key, twin = items.key(item), item_of.get(items.split.uids[item])
        if key in keys:
            repeats.append(item)
        elif twin is not None and None in (key, test[twin]):
            twins[item] = twin
    have_same_votes = np.array_equal(items.split.human[list(twins)], scored.split.human[list(twins.values())])
    return [*repeats, *twins] if have_same_votes else repeats


def _divide(files: Sequence[_Items], given: Collection[str], stated: Stated) -> bool:
    """Give each item its final part. Return whether the test items are dev items, for want of others."""
    gold = files[0]
    if len(files) > 1 and {*gold.parts} <= {"dev", ""}:  # it is the file to score, whatever its rows say
        gold.move(gold.of("dev"), "test")
    if twice := sorted({*gold.parts} & {*given}):
        source = gold.votes.table.source
        raise UsageError(f'{source} marks items as "{twice[0]}" itself. Remove them, or drop --gold-{twice[0]}.')
    if stated.make_splits:
        _deal(gold, stated)
    dev = _holder(files, "dev")
    is_all_dev = "dev" in dev.parts and "test" not in gold.parts
    if is_all_dev:
        dev.move(dev.of("dev"), "test")
    for part in ("dev", "train"):
        items = _holder(files, part)
        items.leave_out(_repeats(items, part, _holder(files, "test")), f"{part} item", "that the test split has too")
    return is_all_dev


def _share_texts(files: Sequence[_Items], problems: Problems) -> None:
    """Take the texts away from all the files unless all their items have texts, and of one kind."""
    kinds = set()
    for items in files:
        fields = items.split.inputs.fields
        if None in items.votes.texts:
            where, lack = items.votes.place(items.votes.texts.index(None)), " or ".join(fields)
            problems.warn(f"{where}: the item lacks its {lack}, so no texts were taken. A model needs them.")
            fields = ()
        kinds.add(", ".join(fields) or "none")
    if len(kinds) > 1:
        problems.warn(f"The gold's files have different texts ({' against '.join(sorted(kinds))}), so none were taken.")
    if len(kinds) > 1 or "none" in kinds:
        for items in files:
            items.split = replace(items.split, inputs=Inputs(items.split.inputs.labels, (), ((),) * len(items.split)))


def _share_annotators(files: Sequence[_Items]) -> tuple[str, ...]:
    """Number the annotators of all the files alike, in the order of their ids, and return those."""
    cast = {items: items.split.votes for items in files if items.split.votes is not None}
    names = {votes.annotators[who] for votes in cast.values() for who in np.flatnonzero(np.bincount(votes.annotator))}
    people = tuple(sorted(names - {""}))
    number_of = dict(zip(people, itertools.count()))
    for items, votes in cast.items():
        numbers = np.array([number_of.get(name, ANONYMOUS) for name in votes.annotators], np.intp)
        items.split = replace(items.split, votes=replace(votes, annotator=numbers[votes.annotator], annotators=people))
    return people


def _digests(files: Sequence[_Items]) -> dict[str, str]:
    """Return the digest that stands for each id, if the ids are texts."""
    layout, uids = files[0].votes.layout, [uid for items in files for uid in items.split.uids]
    lines = "\n".join(uids)
    has_sentence = (" " in lines or not lines.isascii()) and _SENTENCE.search(lines)  # the first tests are far quicker
    if set(layout.text_fields).isdisjoint(layout.roles["item"]) and not has_sentence:
        return {}
    return {uid: _hashed(uid)[:16] for uid in uids}


def _take_parts(files: Sequence[_Items], digests: Mapping[str, str]) -> tuple[dict[str, Split], list[GoldRows]]:
    """Return the train, dev and test parts under their final uids, and each file's rows with those that are scored."""
    splits: dict[str, Split] = {}
    scored = {items: np.full(len(items.split), None) for items in files}
    for part in ("test", "dev", "train"):
        items = _holder(files, part)
        rows = np.array(items.of(part), dtype=np.intp)
        split = items.split.take(rows)
        uids = tuple(digests[uid] for uid in split.uids) if digests else split.uids
        if part == "dev" and uids and not set(uids).isdisjoint(splits["test"].uids):
            uids = tuple(DEV_PREFIX + uid for uid in uids)
        if part != "train":
            scored[items][rows] = np.array(uids, dtype=object)
        splits[part] = replace(split, uids=uids)
    return splits, [items.votes.rows_by(scored[items].tolist()) for items in files]


def _summary(files: Sequence[VoteFile], annotators: Sequence[str], task: Task) -> str:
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
    if annotators:
        cast += f" by {counted(len(annotators), 'annotator')}"
    spare = sum((votes.left_out for votes in files), Counter[tuple[str, str]]())
    left_out = [f"{counted(number, noun)} {why}" for (noun, why), number in spare.items()]
    used = {each.key for votes in files for fields in votes.layout.roles.values() for each in fields}
    if unused := list(dict.fromkeys(key for votes in files for key in votes.table.keys if key and key not in used)):
        left_out.append(f"the {'fields' if len(unused) > 1 else 'field'} {some(unused)}")
    labels = [task.labels[index] for index in task.full.scale or range(len(task.labels))]
    kind = "labels on a scale" if task.full.scale else "labels"
    if task.full.is_multi_label:
        kind = "labels, each a yes-or-no question"
    return (
        f"{' and '.join(votes.table.source for votes in files)}: {size}, {cast}; "
        f"{' and '.join(dict.fromkeys(str(votes.layout) for votes in files))}; "
        f"{len(labels):,} {kind}: {some(labels, 12)}; left out: {', '.join(left_out) or 'nothing'}."
    )


def _said(vote: Any, labels: Sequence[str]) -> str:
    """Return the label or the labels of one vote, as a message shows them."""
    named = np.flatnonzero(vote).tolist() if np.ndim(vote) else [vote]
    return " + ".join(quoted(labels[label], 20) for label in named) or "no label"


def _first_item(files: Sequence[_Items]) -> str:
    """Return a line that shows the first train or test item with its votes, by which the user can check the reading."""
    kept = ((items, item) for items in files for item, part in enumerate(items.parts) if part in ("train", "test"))
    if (first := next(kept, None)) is None:
        raise InputError(f"{files[0].votes.table.source}: no item has a vote. Check --gold-columns and --drop-vote.")
    items, item = first
    split, labels = items.split.take(np.array([item])), items.split.inputs.labels
    if split.votes and split.votes.annotators and (split.votes.annotator != ANONYMOUS).all():
        pairs = zip(split.votes.annotator, split.votes.label, strict=True)
        shown = [f"{quoted(split.votes.annotators[who], 20)} says {_said(vote, labels)}" for who, vote in pairs]
    else:
        amounts = split.human[0] * (1 if split.vote_totals is None else split.vote_totals[0])
        shown = [f"{amounts[label]:.3g} for {quoted(labels[label], 20)}" for label in np.flatnonzero(amounts)]
    more = f" and {len(shown) - _SHOWN_VOTES:,} more" if len(shown) > _SHOWN_VOTES else ""
    texts = f" ({', '.join(quoted(text, 40) for text in split.texts[0])})" if split.texts[0] else ""
    return f"First item: {quoted(split.uids[0], 40)}{texts}: {', '.join(shown[:_SHOWN_VOTES]) or 'no label'}{more}."


def _read_files(given: Mapping[str, Any], stated: Stated, problems: Problems) -> dict[str, VoteFile]:
    """Return the votes in the gold file, and in any dev and train file."""
    if stated.make_splits and len(given) > 1:
        raise UsageError("--make-splits divides the one file of --gold. Leave out --gold-dev and --gold-train.")
    files: dict[str, VoteFile] = {}
    for part, file in given.items():
        table = open_table(file, stated, problems)
        if any(table.sha256 == votes.table.sha256 for votes in files.values()):
            raise UsageError(f"--gold-{part} is the same file as another part of the gold. Give each part its own.")
        files[part] = reader.read_votes(table, find_layout(table, stated), stated)
        reader.check_are_items(files[part], stated)
        reader.check_are_votes(files[part], stated)
    people = {name for votes in files.values() for name in (votes.tally or votes.entries).annotator.values}
    if unknown := [name for name in stated.dropped_annotators if any(people) and as_name(name) not in people]:
        known = some(sorted(filter(None, people)))
        raise UsageError(f"--drop-annotator: {some(unknown)} cast no vote. The annotators are {known}.")
    return files


def read_gold(given: Mapping[str, Any], stated: Stated) -> Task:
    """Return the task in the files under the keys "gold", and perhaps "dev" and "train"."""
    problems = Problems()
    read = _read_files(given, stated, problems)
    labels, is_ordered = reader.find_labels(list(read.values()), stated, read.get("train"))
    files = [_items_of(votes, part, _split_of(votes, labels, stated, problems), stated) for part, votes in read.items()]
    problems.raise_if_any()

    _share_texts(files, problems)
    annotators = _share_annotators(files)
    if is_all_dev := _divide(files, given, stated):
        source = read["gold"].table.source
        problems.warn(f"{source}: has no test rows, so its dev rows are scored, and never fitted on.")
    first_item, digests = _first_item(files), _digests(files)
    splits, rows = _take_parts(files, digests)

    full = joined_splits(splits["dev"], splits["test"])
    task = Task(
        CUSTOM,
        full,
        len(splits["dev"]),
        _fingerprint([votes.table.sha256 for votes in read.values()], labels, stated),
        labels_are_ordered=bool(stated.labels) if stated.multi_label else is_ordered,
        warnings=tuple(problems.warnings),
        main_metric="kl" if has_few_votes(full) else "jsd",
        train_part=splits["train"] or None,
        is_all_dev=is_all_dev,
        uid_of_text=digests,
        files=tuple(Path(file) for file in given.values() if not is_frame(file)),
        first_item=first_item,
        columns=read["gold"].layout.columns,
        gold_rows=tuple(rows),
    )
    return replace(task, read=_summary(list(read.values()), annotators, task))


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
    multi_label: bool = False,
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
        multi_label: Whether a vote may name several labels, or none.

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
    stated = stated_by(
        labels, columns, drop_votes, ordinal, keep, drop_annotators, make_splits, split_seed, multi_label
    )
    return read_gold(given, stated)
