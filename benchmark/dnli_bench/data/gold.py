"""Making a task from the user's own votes."""

import hashlib
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from dnli_bench.data.built_in import CUSTOM
from dnli_bench.data.custom_task import CustomTask
from dnli_bench.data.labelled.asking import Reader
from dnli_bench.data.labelled.doubts import Doubt, Search
from dnli_bench.data.labelled.guesses import guesses, own_id
from dnli_bench.data.labelled.label_set import LabelSet, find_labels, weights_of
from dnli_bench.data.labelled.layout import NONE, ROLES, Layout, Stated
from dnli_bench.data.labelled.recognising import expected_of, layout_of_votes
from dnli_bench.data.labelled.spare_rows import without_copies, without_totals
from dnli_bench.data.labelled.votes import Votes
from dnli_bench.data.labels import LabelIndex, label_columns, split_labels
from dnli_bench.data.task import DEV_PREFIX, DEV_SPLITS, Inputs, Split, Task, joined
from dnli_bench.io.errors import InputError, Problems, UsageError
from dnli_bench.io.fields import KEY, VALUE, format_pairs, joined_names, parse_pairs, plain
from dnli_bench.io.messages import counted, quoted, some
from dnli_bench.io.sources import PathLike
from dnli_bench.io.tables import read_table


@dataclass(frozen=True, eq=False)
class _File:
    """A gold file that has been read. `keys` are all its fields."""

    votes: Votes
    sha256: str
    keys: list[str]

    @property
    def unused(self) -> list[str]:
        """Return the fields that play no role."""
        used = {"", KEY, VALUE, *(field.key for field in self.votes.layout.fields)}
        return [key for key in self.keys if key not in used]


def _layout(search: Search) -> Layout:
    """Return the layout of a gold file, which must name its items. Spare copies of rows leave `search.table`."""
    layout = layout_of_votes(search)
    if not layout.item:
        readings = {condition: roles for doubt in search.doubts for condition, roles in doubt.readings.items()}
        readings = readings or {"To name its items": {}}
        if layout.texts and not search.doubts:
            readings["To name them by their texts"] = {"item": joined_names(layout.text_fields)}
        raise search.refusal('has no "uid", so predictions cannot be matched to it', readings)
    if not (layout.label or "label" in search.stated.columns):
        majority = search.table.usual(["majority_label"])
        layout = replace(layout, label=None if majority in layout.answers[0].fields else majority)
    search.table = without_copies(search.table, layout, search.problems)
    return layout


def _check_uids(search: Search, votes: Votes) -> None:
    """Refuse a repeated uid, unless each item has texts that tell it from the others."""
    problems, items, first = Problems(), votes.items, dict[str, int]()
    if all(items.texts) or len(set(items.uids)) == len(votes):
        return
    for index, uid in enumerate(items.uids):
        if first.setdefault(uid, index) != index:
            message = f"also on line {items.lines[first[uid]]}. Give each item its own uid."
            problems.add("Repeated uid", votes.place(index), message)
    readings = dict(guesses(search)) | {"If each row is an item of its own": {"item": own_id(search)}}
    raise Doubt(problems.report(), readings)


def _try_as_gold(search: Search, votes: Votes) -> None:
    """Make a test split of a sample's votes, so that a flag that cannot give one is not offered."""
    labels = find_labels([votes], search.stated, False, search.problems)
    votes = _with_usable_majority(votes, labels, search.stated, search.problems)
    _test_items(_as_split(votes, labels, search.stated, search.problems), votes, search.problems)


def _read(path: PathLike, flag: str, stated: Stated, problems: Problems) -> _File:
    """Read the gold file that the user gave to `flag`."""
    table, sha256 = read_table(path, expected_of(stated), problems)
    if not (len(table) and table.keys):
        raise InputError(f"{table.source}: holds no gold items. Check the path given to {flag}.")
    votes = Reader(_layout, _try_as_gold, _check_uids).read(without_totals(table, stated, problems), stated, problems)
    return _File(votes, sha256, table.keys)


def _distinct_uids(votes: Votes, problems: Problems) -> list[str]:
    """Return the uids, numbered where one names several pairs, as in LingNLI, lest a prediction meet the wrong one."""
    uids, counts = list(votes.items.uids), Counter(votes.items.uids)
    if not (repeated := [uid for uid, count in counts.items() if count > 1]):
        return uids
    problems.warn(
        f"{votes.source}: {counted(len(repeated), 'id')} each name several items ({some(repeated, 3)}), which "
        'become "<id>#1", "<id>#2" and so on, in file order. `tasks export --gold` lists the uids to predict under.'
    )
    seen: Counter[str] = Counter()
    for index, uid in enumerate(votes.items.uids):
        if counts[uid] > 1:
            seen[uid] += 1
            uids[index] = f"{uid}#{seen[uid]}"
            if uids[index] in counts:
                problems.add("Repeated uid", votes.place(index), f"{quoted(uids[index])} is taken. Rename one.")
    return uids


def _with_usable_majority(votes: Votes, labels: LabelSet, stated: Stated, problems: Problems) -> Votes:
    """Return the votes without a majority field that holds no labels, if the user stated the votes but not it."""
    field, index_of = votes.layout.label, LabelIndex(labels.names)
    if not field or plain(field.name) != "majority_label" or not stated.answer_roles or "label" in stated.columns:
        return votes
    names = {name for name in votes.items.majority if name and not stated.drops(name)}
    if names and all(index_of(name) is not None for name in names):
        confirmed, ignored = stated.with_roles({"label": field.name}), stated.with_roles({"label": NONE})
        problems.warn(
            f"{votes.source}: accuracy is judged by {quoted(field.name)}, as it holds labels. To confirm this reading, "
            f"pass {confirmed} ; To ignore it, pass {ignored}"
        )
        return votes
    return replace(votes, layout=replace(votes.layout, label=None))


def _as_split(votes: Votes, labels: LabelSet, stated: Stated, problems: Problems) -> Split:
    """Return every item, in file order. One that has no vote is all zero."""
    uids, weights = _distinct_uids(votes, problems), weights_of(votes, labels, problems)
    sums, majority, index_of = weights.sum(axis=1, keepdims=True), weights.argmax(axis=1), LabelIndex(labels.names)
    for row, name in enumerate(votes.items.majority if votes.layout.label else ()):
        if (index := None if name is None else index_of(name)) is not None:
            majority[row] = index
        elif name is not None and not stated.drops(name):
            message = f"its majority label is {quoted(name)}. Use one of {some(labels.names, 10)}, or leave it out."
            problems.add("Wrong labels", votes.place(row), message)
    if len(unvoted := np.flatnonzero(sums == 0)):
        problems.warn(f"{votes.place(unvoted[0])}: has no vote. Left out {counted(len(unvoted), 'such item')}.")
    texts, roles = [text for text in votes.items.texts if text is not None], tuple(votes.layout.texts)
    if len(texts) < len(votes):
        where = votes.place(votes.items.texts.index(None))
        problems.warn(f"{where}: the item lacks its {' or '.join(roles)}, so no texts were taken. Baselines need them.")
        texts, roles = [()] * len(votes), ()
    return Split(
        tuple(uids),
        Inputs(labels.names, roles, tuple(texts)),
        weights / np.where(sums > 0, sums, 1),
        majority,
        vote_totals=None if np.isnan(votes.totals).any() else votes.totals,
        kind="ordinal" if labels.scale else "categorical",
        scale=labels.scale,
    )


def _parts(votes: Votes, problems: Problems) -> list[str]:
    """Return "dev" or "test" for each item, or "train" for one that is left out."""
    splits, source = votes.items.splits, votes.source
    if len(marks := set(splits)) < 2:
        return ["test"] * len(votes)
    part = {"dev": "dev"}
    if "test" in marks:
        part = dict.fromkeys(DEV_SPLITS, "dev") | {"train": "train"}
    if len(scored := sorted(mark for mark in marks if mark not in part)) > 1 or "train" in scored:
        problems.warn(f'{source}: rows whose split is {some(scored)} are all scored as test. Only "dev" is not.')
    if "train" in marks and "train" in part:
        problems.warn(f'{source}: left out {counted(splits.count("train"), "item")} of the split "train".')
    if as_dev := sorted(mark for mark in marks - {"dev"} if part.get(mark) == "dev"):
        problems.warn(f"{source}: rows whose split is {some(as_dev)} form the dev split. --split full scores them too.")
    return [part.get(mark, "test") for mark in splits]


def _items_of_part(split: Split, parts: Sequence[str], part: str) -> Split:
    """Return a part's items that have votes, sorted so that the order of the file's rows cannot move an interval."""
    has_votes = (split.human.sum(axis=1) > 0).tolist()
    rows = [row for row, each in enumerate(parts) if each == part and has_votes[row]]
    return split.take(np.array(sorted(rows, key=split.uids.__getitem__), dtype=np.intp))


def _test_items(split: Split, votes: Votes, problems: Problems) -> Split:
    """Return the items to score, or raise InputError if none has a vote."""
    if not len(test := _items_of_part(split, _parts(votes, problems), "test")):
        raise InputError(f"{votes.source}: no item to score has a vote. Check --gold-columns and --drop-vote.")
    return test


def _how_it_was_read(files: list[_File], splits: list[Split], full: Split, dev_size: int, labels: LabelSet) -> str:
    """Return the sentence that says how the files were taken, and what was left out."""
    votes = files[0].votes
    items = counted(len(full), "item") + (f" ({dev_size:,} dev, {len(full) - dev_size:,} test)" if dev_size else "")
    cast = "shares, with no count of votes"
    if full.vote_totals is not None:
        cast = counted(round(full.vote_totals.sum()), "vote")
        if people := {name for file in files for name in file.votes.annotators}:
            cast += f" by {counted(len(people), 'annotator')}"
    layouts = " and ".join(dict.fromkeys(str(file.votes.layout) for file in files))
    votes_left = sum((file.votes.left_out for file in files), Counter())
    left_out = [f"{counted(number, 'vote')} {why}" for why, number in votes_left.items()]
    if unvoted := sum(int((~split.human.any(axis=1)).sum()) for split in splits):
        left_out.append(f"{counted(unvoted, 'item')} with no vote")
    if others := sum(map(len, splits)) - len(full) - unvoted:
        left_out.append(f"{counted(others, 'item')} of other splits")
    if unused := list(dict.fromkeys(key for file in files for key in file.unused)):
        left_out.append(f"the {'fields' if len(unused) > 1 else 'field'} {some(unused)}")
    source = " and ".join([votes.source, *(f"{file.votes.source} (dev)" for file in files[1:])])
    return f"{source}: {items}, {cast}; {layouts}; {labels}; left out: {', '.join(left_out) or 'nothing'}."


def _reconciled(test: Split, dev: Split, names: list[str], problems: Problems) -> tuple[Split, Split]:
    """Return the splits of a test and a dev file, made to have the same kinds of text and no uid in common."""
    if dev.inputs.fields != test.inputs.fields:
        have = [", ".join(split.inputs.fields) or "none" for split in (test, dev)]
        problems.warn(f"{' and '.join(names)} have different texts ({' against '.join(have)}), so none were taken.")
        test, dev = (replace(s, inputs=Inputs(s.inputs.labels, (), ((),) * len(s))) for s in (test, dev))
    elif test.inputs.fields and (shared := set(test.texts) & set(dev.texts)):
        problems.warn(f"{names[1]}: {counted(len(shared), 'text')} of the dev split can also be found in {names[0]}.")
    if not set(test.uids).isdisjoint(dev.uids):
        dev = replace(dev, uids=tuple(DEV_PREFIX + uid for uid in dev.uids))
    return test, dev


def _stated(
    columns: str | Mapping[str, str] | None, labels: str | Sequence[str] | None, drop_votes: str | Sequence[str]
) -> Stated:
    """Return what the arguments of `load_gold` say of the file, checked."""
    text = format_pairs(columns) if isinstance(columns, Mapping) else columns
    roles = parse_pairs("--gold-columns", text, ROLES) if text else {}
    names = split_labels(labels or ())
    if names and (len(set(names)) < max(len(names), 2) or not all(names)):
        raise UsageError("--gold-labels needs two or more different names, such as yes,no,unsure.")
    return Stated(roles, names, (drop_votes,) if isinstance(drop_votes, str) else tuple(map(str, drop_votes)))


def _fingerprint(files: Sequence[_File], stated: Stated) -> str:
    """Return a short hash of the files and of how they were read, since the same bytes can be other gold."""
    digest = files[0].sha256
    if len(files) > 1:
        digest = hashlib.sha256((digest + files[1].sha256).encode()).hexdigest()
    if stated.columns or stated.dropped:
        statement = sorted(stated.columns.items()), sorted(stated.dropped)
        digest = hashlib.sha256(f"{digest}{statement}".encode()).hexdigest()
    return digest[:8]


def _vote_order(votes: Votes, labels: LabelSet, stated: Stated) -> tuple[int, ...]:
    """Return the order in which every item's list of votes first names the labels, or () if there is none."""
    if stated.labels or votes.layout.kind != "votes" or len(votes.layout.answers[0].fields) > 1:
        return ()
    order = label_columns(votes.common_order(), labels.names) or ()
    return tuple(order) if len(order) == len(labels.names) else ()


def load_gold(
    path: PathLike,
    *,
    labels: str | Sequence[str] | None = None,
    columns: str | Mapping[str, str] | None = None,
    dev: PathLike | None = None,
    drop_votes: str | Sequence[str] = (),
    ordinal: bool = False,
) -> Task:
    """Read your own soft labels as the task "custom".

    Args:
        path: The gold file.
        labels: The labels, in the order of the file's plain lists, as in --gold-labels.
        columns: The field of each role, as in --gold-columns, or a mapping from role to field.
        dev: A file that holds the dev split.
        drop_votes: Spoilt votes, which are dropped and counted.
        ordinal: Whether the labels are a scale.

    Returns:
        The task. Its `read` says how the file was taken, and its `warnings` what was in doubt.

    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     file = pathlib.Path(folder, "votes.csv")
    ...     _ = file.write_text("word,kim,lee\\nodd,yes,no\\neven,no,no\\n")
    ...     task = load_gold(file, columns="item=word,votes=kim+lee")
    >>> task.labels, task.test.uids, task.test.human.tolist()
    (('no', 'yes'), ('even', 'odd'), [[1.0, 0.0], [0.5, 0.5]])
    """
    stated, problems = _stated(columns, labels, drop_votes), Problems()
    files = [_read(path, "--gold", stated, problems)]
    if dev is not None:
        files.append(_read(dev, "--gold-dev", stated, problems))
        if files[0].sha256 == files[1].sha256:
            raise UsageError("--gold-dev is the same file as --gold. Fitting on it would be fitting on test.")
    found = find_labels([file.votes for file in files], stated, ordinal, problems)
    files = [replace(file, votes=_with_usable_majority(file.votes, found, stated, problems)) for file in files]
    splits = [_as_split(file.votes, found, stated, problems) for file in files]
    problems.raise_if_any()
    votes = files[0].votes
    test, dev_items = _test_items(splits[0], votes, problems), _items_of_part(splits[0], _parts(votes, problems), "dev")
    if dev is not None:
        if len(dev_items):
            raise UsageError(f'{votes.source} marks items as "dev" itself. Remove them, or drop --gold-dev.')
        own = _parts(files[1].votes, Problems())
        dev_items = _items_of_part(splits[1], own, "dev" if "dev" in own else "test")
        test, dev_items = _reconciled(test, dev_items, [file.votes.source for file in files], problems)
    full = joined(dev_items, test)
    is_all_dev = dev is None and set(votes.items.splits) <= set(DEV_SPLITS)
    if is_all_dev:
        problems.warn(
            f"{votes.source}: has only dev rows, so every --split holds them all, and nothing is fitted on them."
        )
    return CustomTask(
        name=CUSTOM,
        full=full,
        dev_size=len(dev_items),
        data=_fingerprint(files, stated),
        labels_are_ordered=found.is_ordered,
        warnings=tuple(problems.warnings),
        read=_how_it_was_read(files, splits, full, len(dev_items), found),
        layout=votes.layout,
        is_all_dev=is_all_dev,
        files=tuple(Path(file) for file in (path, dev) if file is not None),
        vote_order=_vote_order(votes, found, stated),
    )
