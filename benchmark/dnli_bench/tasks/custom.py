"""A task from the user's own soft labels."""

import hashlib
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from dnli_bench.errors import InputError, UsageError
from dnli_bench.records.decoding import PathLike
from dnli_bench.records.fields import Fields, parse_pairs
from dnli_bench.records.labels import LabelIndex, split_labels
from dnli_bench.records.problems import Problems, place
from dnli_bench.records.reading import read_records
from dnli_bench.tasks.catalogue import CUSTOM
from dnli_bench.tasks.inputs import Inputs
from dnli_bench.tasks.labelled.evidence import ends_in_totals
from dnli_bench.tasks.labelled.label_set import LabelSet, find_labels, weights_of
from dnli_bench.tasks.labelled.layout import ROLES, Stated
from dnli_bench.tasks.labelled.recognising import expected_of, layout_of_votes
from dnli_bench.tasks.labelled.votes import Votes, read_votes
from dnli_bench.tasks.task import DEV_PREFIX, DEV_SPLITS, Split, Task, joined
from dnli_bench.text import counted, quoted, some


@dataclass(frozen=True, eq=False)
class _File:
    votes: Votes
    sha256: str
    unused: list[str]


def _read(path: PathLike, flag: str, stated: Stated, problems: Problems) -> _File:
    records = read_records(path, expected_of(stated), problems)
    rows = list(records.rows)
    problems.raise_if_any()
    if not rows:
        raise InputError(f"{records.name}: holds no gold items. Check the path given to {flag}.")
    if records.form == "table" and ends_in_totals([row.fields for row in rows]):
        problems.warn(f"{place(records.name, rows.pop().line)}: left out the last row, which sums up the others.")
    fields = Fields(records.name, [row.fields for row in rows])
    layout = layout_of_votes(fields, stated, problems)
    if not layout.item:
        example = "+".join(field.name for found in layout.texts.values() for field in found) or "FIELD"
        raise InputError(
            f'{records.name}: has no "uid" among {fields}, so predictions cannot be matched to it. Add one, or name '
            f"the field that tells its items apart, as in {stated.flag_for(item=example)} (with vote=FIELD if each "
            "row is a vote)"
        )
    return _File(read_votes(records.name, rows, layout, stated, problems), records.sha256, layout.unused(fields))


def _distinct_uids(votes: Votes, stated: Stated, problems: Problems) -> list[str]:
    """Corpora such as LingNLI give one id to several pairs. None may keep it, lest a prediction meet the wrong one."""
    uids, counts = list(votes.uids), Counter(votes.uids)
    if len(counts) == len(uids):
        return uids
    if all(votes.texts):
        repeated = [uid for uid, count in counts.items() if count > 1]
        problems.warn(
            f"{votes.source}: {counted(len(repeated), 'id')} each name several items ({some(repeated, 3)}), which "
            'become "<id>#1", "<id>#2" and so on, in file order. `tasks export --gold` lists the uids to predict under.'
        )
        seen: Counter[str] = Counter()
        for index, uid in enumerate(votes.uids):
            if counts[uid] > 1:
                seen[uid] += 1
                uids[index] = f"{uid}#{seen[uid]}"
    first: dict[str, int] = {}
    for index, uid in enumerate(uids):
        if first.setdefault(uid, index) != index:
            message = (
                f"also on line {votes.lines[first[uid]]}. Give each item its own uid; if each row is one vote, pass "
                f"{stated.flag} item=FIELD,vote=FIELD."
            )
            problems.add("Repeated uid", place(votes.source, votes.lines[index], uid), message)
    return uids


def _as_split(votes: Votes, labels: LabelSet, stated: Stated, problems: Problems) -> Split:
    """Every item, in file order. One that has no vote is all zero."""
    uids, weights = _distinct_uids(votes, stated, problems), weights_of(votes, labels, problems)
    sums, majority, index_of = weights.sum(axis=1, keepdims=True), weights.argmax(axis=1), LabelIndex(labels.names)
    for row, name in enumerate(votes.majority):
        if (index := None if name is None else index_of(name)) is not None:
            majority[row] = index
        elif name is not None and not stated.drops(name):
            message = f"its majority label is {quoted(name)}. Use one of {some(labels.names, 10)}, or leave it out."
            problems.add("Wrong labels", place(votes.source, votes.lines[row], uids[row]), message)
    texts, roles = [text for text in votes.texts if text is not None], tuple(votes.layout.texts)
    if len(texts) < len(votes):
        where = place(votes.source, votes.lines[votes.texts.index(None)])
        problems.warn(f"{where}: the item lacks its {' or '.join(roles)}, so no texts were taken. Baselines need them.")
        texts, roles = [()] * len(votes), ()
    totals = np.array(votes.totals)
    return Split(
        tuple(uids),
        Inputs(labels.names, roles, tuple(texts)),
        weights / np.where(sums > 0, sums, 1),
        majority,
        vote_totals=None if np.isnan(totals).any() else totals,
        kind="ordinal" if labels.scale else "categorical",
        scale=labels.scale,
    )


def _parts(votes: Votes, problems: Problems) -> list[str]:
    """For each item "dev", "test", or "train", which is left out."""
    marks = set(votes.splits)
    if len(marks) < 2:  # a file that is all "dev" is simply the set to score
        return ["test"] * len(votes)
    part = dict.fromkeys(DEV_SPLITS, "dev") | {"train": "train"} if "test" in marks else {"dev": "dev"}
    if len(scored := sorted(mark for mark in marks if mark not in part)) > 1 or "train" in scored:
        problems.warn(f'{votes.source}: rows whose split is {some(scored)} are all scored as test. Only "dev" is not.')
    if "train" in marks and "train" in part:
        problems.warn(f'{votes.source}: left out {counted(votes.splits.count("train"), "item")} of the split "train".')
    return [part.get(mark, "test") for mark in votes.splits]


def _chosen(split: Split, parts: Sequence[str], part: str) -> Split:
    """Sorted, so that the order of the file's rows cannot move an interval."""
    has_votes = (split.human.sum(axis=1) > 0).tolist()
    rows = [row for row, each in enumerate(parts) if each == part and has_votes[row]]
    return split.take(np.array(sorted(rows, key=split.uids.__getitem__), dtype=np.intp))


def _sentence(files: list[_File], splits: list[Split], full: Split, dev_size: int, labels: LabelSet) -> str:
    votes = files[0].votes
    items = counted(len(full), "item") + (f" ({dev_size:,} dev, {len(full) - dev_size:,} test)" if dev_size else "")
    cast = "shares, with no count of votes"
    if full.vote_totals is not None:
        people = {name for file in files for name in file.votes.annotators}
        cast = counted(round(full.vote_totals.sum()), "vote") + f" by {counted(len(people), 'annotator')}" * bool(
            people
        )
    layouts = " and ".join(dict.fromkeys(str(file.votes.layout) for file in files))
    unvoted = sum(int((~split.human.any(axis=1)).sum()) for split in splits)
    others = sum(map(len, splits)) - len(full) - unvoted
    unused = list(dict.fromkeys(key for file in files for key in file.unused))
    left_out = [
        *(f"{counted(n, 'vote')} {why}" for why, n in sum((file.votes.left_out for file in files), Counter()).items()),
        *[f"{counted(unvoted, 'item')} with no vote"] * bool(unvoted),
        *[f"{counted(others, 'item')} of other splits"] * bool(others),
        *[f"the field{'s' * (len(unused) > 1)} {some(unused)}"] * bool(unused),
    ]
    source = " and ".join([votes.source, *(f"{file.votes.source} (dev)" for file in files[1:])])
    return f"{source}: {items}, {cast}; {layouts}; {labels}; left out: {', '.join(left_out) or 'nothing'}."


def _with_dev(test: Split, dev: Split, names: list[str], problems: Problems) -> tuple[Split, Split]:
    if dev.inputs.fields != test.inputs.fields:
        have = [", ".join(split.inputs.fields) or "none" for split in (test, dev)]
        problems.warn(f"{' and '.join(names)} have different texts ({' against '.join(have)}), so none were taken.")
        test, dev = (replace(s, inputs=Inputs(s.inputs.labels, (), ((),) * len(s))) for s in (test, dev))
    elif test.inputs.fields and (shared := set(test.texts) & set(dev.texts)):
        problems.warn(f"{names[1]}: {counted(len(shared), 'text')} of the dev split can also be found in {names[0]}.")
    if not set(test.uids).isdisjoint(dev.uids):
        dev = replace(dev, uids=tuple(DEV_PREFIX + uid for uid in dev.uids))
    return test, dev


def load_gold(
    path: PathLike,
    *,
    labels: str | Sequence[str] | None = None,
    columns: str | Mapping[str, str] | None = None,
    dev: PathLike | None = None,
    drop_votes: str | Sequence[str] = (),
    ordinal: bool = False,
) -> Task:
    """Your own soft labels as the task "custom". `Task.read` says how they were taken.

    The arguments are the flags --gold-labels, --gold-columns, --gold-dev, --drop-vote and --ordinal.
    """
    if isinstance(columns, Mapping):
        columns = ",".join(f"{role}={name}" for role, name in columns.items())
    stated = Stated(
        parse_pairs("--gold-columns", columns, ROLES) if columns else {},
        split_labels(labels or ()),
        (drop_votes,) if isinstance(drop_votes, str) else tuple(map(str, drop_votes)),
    )
    if stated.labels and (len(set(stated.labels)) < max(len(stated.labels), 2) or not all(stated.labels)):
        raise UsageError("--gold-labels needs two or more different names, such as yes,no,unsure.")
    problems = Problems()
    files = [_read(path, "--gold", stated, problems)]
    if dev is not None:
        files.append(_read(dev, "--gold-dev", stated, problems))
        if files[0].sha256 == files[1].sha256:
            raise UsageError("--gold-dev is the same file as --gold. Fitting on it would be fitting on test.")
    found = find_labels([file.votes for file in files], stated, ordinal, problems)
    splits = [_as_split(file.votes, found, stated, problems) for file in files]
    problems.raise_if_any()
    parts, digest = _parts(files[0].votes, problems), files[0].sha256
    test, dev_items = _chosen(splits[0], parts, "test"), _chosen(splits[0], parts, "dev")
    if dev is not None:
        if len(dev_items):
            raise UsageError(f'{files[0].votes.source} marks items as "dev" itself. Remove them, or drop --gold-dev.')
        own = _parts(files[1].votes, Problems())
        dev_items = _chosen(splits[1], own, "dev" if "dev" in own else "test")
        test, dev_items = _with_dev(test, dev_items, [file.votes.source for file in files], problems)
        digest = hashlib.sha256((digest + files[1].sha256).encode()).hexdigest()
    if not len(test):
        raise InputError(f"{files[0].votes.source}: no item to score has a vote. Check --gold-columns and --drop-vote.")
    if stated.columns or stated.dropped:  # the same bytes, read another way, are other gold
        said = sorted(stated.columns.items()), sorted(stated.dropped)
        digest = hashlib.sha256(f"{digest}{said}".encode()).hexdigest()
    full = joined(dev_items, test)
    read = _sentence(files, splits, full, len(dev_items), found)
    return Task(CUSTOM, full, len(dev_items), digest[:8], None, found.is_ordered, tuple(problems.warnings), read)
