"""A file's layout says which field plays which role. The user states it, or it is one of a closed table of layouts."""

import functools
import itertools
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from dnli_bench.data import Floats
from dnli_bench.data import labels as labelling
from dnli_bench.data.labels import LOGARITHMS, NLI_LABELS, is_near, is_no_vote, label_column, label_index
from dnli_bench.data.task import ABDUCTIVE, PAIR, PARTS, SINGLE, TEXT_NAMES
from dnli_bench.io.errors import InputError, Problems, UsageError
from dnli_bench.io.fields import (
    ANNOTATOR_NAMES,
    JOINED,
    KEY,
    UID_NAMES,
    UNNAMED_NAMES,
    WRAPPERS,
    Field,
    Fields,
    are_positions,
    as_collection,
    as_list,
    as_name,
    as_vote,
    joined_names,
    number_in,
    plain,
)
from dnli_bench.io.formats import Expected, Row, twin_of
from dnli_bench.io.messages import quoted, some
from dnli_bench.io.tables import FileTable, read_table

ANSWER_ROLES = ("vote", "counts", "votes", "probs", *LOGARITHMS)
"""The roles that say where the votes are."""
_OPTIONAL_ROLES = ("annotator", "labels", "label", "split", "status", "tally")
ROLES = ("item", "uid", "items", *ANSWER_ROLES, *_OPTIONAL_ROLES, *TEXT_NAMES)
NONE = "@none"
"""What the user gives for a role to say that no field plays it."""

USUAL_NAMES = {
    "item": (
        *(*UID_NAMES, "item", "itemid", "post_id", "tweet_id", "sentence_id", "instance_id", "sample_id", "text_id"),
        *("comment_id", "question_id", "unit_id", "idx", "row_labels"),
    ),
    "annotator": ANNOTATOR_NAMES,
    "vote": ("label", "vote", "answer", "response", "rating", "annotation", "judgment", "judgement", "choice"),
    "votes": ("votes", "annotator_labels", "annotations", "labels"),
    "counts": ("counts", "count", "label_counter", "label_count", "label_counts", "vote_counts"),
    "probs": (
        *("probs", "probabilities", "label_dist", "label_distribution", "label_probs", "distribution"),
        *("soft_label", "soft_labels"),
    ),
    "labels": ("labels", "label_names", "classes", "class_names"),
    "label": ("majority_label",),
    "split": ("split",),
    **TEXT_NAMES,
}
"""The names by which a role that is not stated may be filled."""

WITHDRAWN = {"rejected", "discarded", "draft", "cancelled", "returned", "timed_out", "screened_out"}
"""The statuses under which a platform does not count a vote."""

_ANSWERS = "label|vote|answer|response|rating|annotation|judge?ment"
_PEOPLE = "rater|annotator|ann|worker|turker|coder|judge|labell?er|reviewer|expert|participant"
NUMBERED_ANSWER = re.compile(rf"({_ANSWERS})_?[0-9]+")
"""The name of a column such as SNLI's `label1`, which holds one vote on each item, but not one person's."""
_NUMBERED_PERSON = re.compile(rf"({_PEOPLE})(?:_?[0-9]+|_[a-z])(_(?:{_ANSWERS}))?")
_ANNOTATOR_LISTS = ("annotators", "annotator_ids", "workers", "worker_ids", "raters", "rater_ids")
_KNOWN_SETS = (
    NLI_LABELS,
    ("yes", "no"),
    ("true", "false"),
    ("positive", "negative"),
    ("positive", "negative", "neutral"),
)
_NO_ANSWERS = {*UNNAMED_NAMES}.union(*(USUAL_NAMES[role] for role in ("item", "annotator", "label", "split")))
_NO_ANNOTATORS = _NO_ANSWERS.union(*TEXT_NAMES.values())
_ITEM, _VOTE = Field("<item>"), Field("<vote>")
_SHAPES = {
    "one row a vote": "item=FIELD,annotator=FIELD,vote=FIELD",
    "one row a vote, which may name several labels": "item=FIELD,annotator=FIELD,vote=FIELD+FIELD --multi-label",
    "one row a label": "item=FIELD,vote=FIELD,counts=FIELD",
    "one row an item, with a list of votes or a column for each annotator": "item=FIELD,votes=FIELD+FIELD",
    "one row an item, with a count for each label": "item=FIELD,counts=FIELD+FIELD",
    "one row an item, with a share for each label": "item=FIELD,probs=FIELD+FIELD",
    "one row an annotator, with a field for each item": "annotator=FIELD,items=PREFIX*",
}

Roles = dict[str, tuple[Field, ...]]


def _fields_in(roles: Roles) -> set[Field]:
    return {each for fields in roles.values() for each in fields}


def _voted(roles: Roles) -> tuple[Field, ...]:
    """Return the fields that hold the votes, or none if no role says so yet."""
    return next((roles[role] for role in ANSWER_ROLES if roles.get(role)), ())


@dataclass(frozen=True)
class Stated:
    """What the user says of a file: the fields of some roles (through `flag`), its labels, and what to leave out.

    `keep` has the values that a row may have in each of some fields. `is_unpinned` marks a task file that does not pin
    its reading. Such a file keeps the copied rows, totals and splits that it was scored with. The other fields are
    arguments of `load_gold`.
    """

    columns: Mapping[str, str] = field(default_factory=dict)
    labels: tuple[str, ...] = ()
    dropped: tuple[str, ...] = ()
    flag: str = "--gold-columns"
    keep: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    dropped_annotators: tuple[str, ...] = ()
    ordinal: bool = False
    make_splits: tuple[float, ...] = ()
    split_seed: int = 0
    is_unpinned: bool = False
    multi_label: bool = False

    @property
    def says_where_votes_are(self) -> bool:
        return any(self.columns.get(role, NONE) != NONE for role in (*ANSWER_ROLES, "items"))

    def drops(self, vote: str) -> bool:
        """Return whether the user called a vote spoilt, in any case or spelling of its number."""
        return any((as_name(vote) or vote).casefold() == (as_name(each) or each).casefold() for each in self.dropped)

    def roles(self, fields: Fields) -> Roles:
        """Return the fields of each stated role but `items`.

        A name with `*` takes no field of another role, nor does `votes=*` take one with a usual name for another role.
        """
        names = {"item" if role == "uid" else role: name for role, name in self.columns.items() if role != "items"}
        found = {role: () if name == NONE else fields.named(name, self.flag) for role, name in names.items()}
        taken = {each for role, name in names.items() if "*" not in name for each in found[role]}
        if names.get("votes") == "*":
            taken.update(fields.all_usual(_NO_ANNOTATORS))
        for role, name in names.items():
            if "*" in name and name not in fields.keys:
                found[role] = tuple(each for each in found[role] if each not in taken)
        return found

    def expected(self, other_names: Iterable[str] = ()) -> Expected:
        """Return what tells the file's header. It has none if fields are stated by position, and not only votes."""
        given = [name.strip() for names in self.columns.values() for name in (names, *names.split("+"))]
        parts = {plain(part) for name in given for part in (name, name.split(".")[0]) if not name.startswith("@")}
        known = {name for names in USUAL_NAMES.values() for name in names} | (parts - set(WRAPPERS)) | {*other_names}
        roles = [role for role, name in self.columns.items() if name != NONE]
        return Expected(
            known.__contains__,
            f"Add one, or give the columns' numbers in place of their names in {self.flag}.",
            headerless=are_positions(given) and (len(roles) > 1 or not self.says_where_votes_are),
            is_label=lambda name: label_column(name, self.labels) is not None,
            any_header=True,
            is_keyed="@key" in given,
        )


@dataclass(frozen=True)
class Layout:
    """The fields of each role that is played. `names` are the labels of columns that hold one label each.

    `columns` states the whole layout as --gold-columns would, so that nothing needs to be recognised again.
    """

    roles: Roles
    names: tuple[str, ...] | None = None
    columns: Mapping[str, str] = field(default_factory=dict)
    multi_label: bool = False

    @property
    def answers(self) -> list[str]:
        """Return the roles that say where the votes are. A row is read by the first that it has filled in."""
        return ["vote"] if "vote" in self.roles else [role for role in ANSWER_ROLES if role in self.roles]

    @property
    def texts(self) -> Roles:
        return {role: self.roles[role] for role in TEXT_NAMES if role in self.roles}

    @property
    def text_fields(self) -> tuple[Field, ...]:
        return tuple(each for fields in self.texts.values() for each in fields)

    def one(self, role: str) -> Field | None:
        return self.roles[role][0] if role in self.roles else None

    def __str__(self) -> str:
        played = {role: name for role, name in self.columns.items() if name != NONE}
        return ", ".join(f"{role}={name if len(name) < 100 else name[:99] + '…'}" for role, name in played.items())


def refusal(table: FileTable, why: str, stated: Stated) -> InputError:
    """Return the error for a file whose layout is in doubt, with a profile of its fields and the shapes of votes."""
    lines = [f"{table.source}: {why}.", f"  {'Field':<32} {'Kind':<7} {'Distinct':>8}  Example"]
    for each in table.all[:40]:
        values = list(_filled(table, each))
        kind = "number" if _holds_numbers(table, each) else "text"
        if values and isinstance(first := as_collection(values[0]), list | dict):
            kind = "list" if isinstance(first, list) else "object"
        distinct, example = len(set(map(str, values))), quoted(values[0] if values else "", 50)
        lines.append(f"  {quoted(each.name, 30):<32} {kind:<7} {distinct:>8,}  {example}")
    lines.append("State the shape of its votes:")
    lines += [f"  {shape}: {stated.flag} {columns}" for shape, columns in _SHAPES.items()]
    lines.append(
        "a.b is a nested field, a* all fields that begin with a, @key a JSON object's keys, and @row a row's number. "
        "Number the columns of a table that has no header."
    )
    return InputError("\n".join(lines))


def _filled(table: FileTable, each: Field) -> Iterator[Any]:
    """Yield the values of a field that are not empty, each at least once."""
    cells = (each.of({each.key: value}) for value in table.held(each.key))
    return (cell for cell in cells if cell not in (None, ""))


def _holds(table: FileTable, each: Field, kinds: type | tuple[type, ...] = (list, dict)) -> bool:
    """Return whether a field's first value is a list or a map."""
    return isinstance(as_collection(next(_filled(table, each), None)), kinds)


def _holds_numbers(table: FileTable, each: Field) -> bool:
    """Return whether at least half of a field's filled cells are numbers, so that a typing error hides no column."""
    column = table.column(each).take(np.arange(min(len(table), 1000)))
    cells = [cell for cell in column.at() if cell not in (None, "") and not is_no_vote(str(cell))]
    return 2 * sum(number_in(cell) is not None for cell in cells) >= len(cells) > 0


def numbers_in(table: FileTable, fields: Sequence[Field]) -> Floats:
    """Return some columns as (rows, fields). An empty cell is 0, and one that holds no number is NaN."""
    columns = [table.column(each).map(lambda cell: number_in(cell or 0)) for each in fields]
    numbers = np.column_stack([np.array(column.values, dtype=float)[column.codes] for column in columns])
    return np.where(np.abs(numbers) < 1e15, numbers, np.nan)


def ends_in_total(numbers: Floats) -> bool:
    """Return whether the last row is the sum of three or more rows above it."""
    return len(numbers) > 3 and np.allclose(numbers[-1], numbers[:-1].sum(axis=0))


def _item_numbers(table: FileTable, fields: Sequence[Field]) -> Floats:
    """Return what `numbers_in` does, without a row of totals."""
    numbers = numbers_in(table, fields)
    return numbers[:-1] if ends_in_total(numbers) else numbers


def _without_total(table: FileTable, fields: Sequence[Field]) -> tuple[Field, ...]:
    """Return the columns without the one, if there is just one, that is the sum of two or more others."""
    numbers = numbers_in(table, fields)
    is_total = np.isclose(2 * numbers, numbers.sum(axis=1, keepdims=True)).all(axis=0)
    has_total = len(fields) > 2 and is_total.sum() == 1
    return tuple(itertools.compress(fields, ~is_total)) if has_total else tuple(fields)


class _Unplaced(NamedTuple):
    """A table's fields that have no role yet."""

    table: FileTable
    fields: list[Field]
    stated: Stated

    def usual(self, role: str) -> list[Field]:
        return [each for each in self.fields if plain(each.name) in USUAL_NAMES[role]]


def _one_field(free: _Unplaced, role: str) -> list[tuple[Field, ...]]:
    """Find each field of a usual name that holds a list, a map, or votes that are joined as in "0,1,1"."""

    def is_joined(each: Field) -> bool:
        return role == "votes" and any(JOINED.search(str(value)) for value in _filled(free.table, each))

    return [(each,) for each in free.usual(role) if _holds(free.table, each) or is_joined(each)]


def _one_value(free: _Unplaced, role: str) -> list[tuple[Field, ...]]:
    """Find each field of a usual name that holds one value a row."""
    return [(each,) for each in free.usual(role) if not _holds(free.table, each, list)]


def _prefixed_columns(free: _Unplaced, role: str) -> list[tuple[Field, ...]]:
    """Find each set of two or more columns that share a prefix such as `count_`, less any named as their total."""
    groups = defaultdict(list)
    for each in free.fields:
        affix, kind, label = label_column(each.key) or ("", "", "")
        if kind == role and affix not in ("", "score") and plain(each.key).startswith(affix) and label != "total":
            groups[affix].append(each)
    votes = groups["votes"]
    if votes and all(each.key[-1].isdigit() for each in votes) and not _have_one_sum(free.table, votes):
        del groups["votes"]  # votes1 may be the first annotator's
    return [tuple(group) for group in groups.values() if len(group) > 1]


def _numbered_columns(free: _Unplaced, pattern: re.Pattern[str]) -> list[tuple[Field, ...]]:
    """Return each set of two or more columns whose names fit the pattern, and differ only in their number."""
    groups = defaultdict(list)
    for each in free.fields:
        if found := pattern.fullmatch(plain(each.key)):
            groups[found.groups()].append(each)
    return [tuple(group) for group in groups.values() if len(group) > 1]


def _annotator_columns(free: _Unplaced, role: str) -> list[tuple[Field, ...]]:
    """Find numbered columns: `rater1`, or `label1` if it holds words or has such a rival.

    A column such as `rater_kim`, which begins as they do and holds only their votes, makes a second such set.
    """
    people, answers = _numbered_columns(free, _NUMBERED_PERSON), _numbered_columns(free, NUMBERED_ANSWER)
    if not people:
        return [group for group in answers if not _holds_numbers(free.table, group[0])]
    group = people[0]
    start = re.split(r"[0-9_]", plain(group[0].key))[0]
    votes = {as_vote(cell) for each in group for cell in _filled(free.table, each)}
    for each in free.fields:
        is_named_alike = each not in group and plain(each.key).startswith(start)
        if is_named_alike and (cells := set(map(as_vote, _filled(free.table, each)))) and cells <= votes:
            return [group, (*group, each)]
    return people + answers


def _have_one_sum(table: FileTable, fields: Sequence[Field]) -> bool:
    """Return whether columns of numbers all vary, and yet have one sum in every row."""
    numbers = _item_numbers(table, fields)
    if np.isnan(numbers).any() or numbers.min() < 0:
        return False
    sums = numbers.sum(axis=1)
    rounding = 0.03 * sums[0] if (numbers % 1).any() else 0
    # A column that never changes keeps any sum the same, so only a step of a scale that got no vote may be one.
    is_unused_step = ~numbers.any(axis=0) & np.array([number_in(each.key) is not None for each in fields])
    varies = np.ptp(numbers, axis=0) > 0
    return np.allclose(sums, sums[0], rtol=0, atol=rounding) and bool((varies | is_unused_step).all())


def _label_columns(free: _Unplaced, role: str) -> list[tuple[Field, ...]]:
    """Find number columns with no prefix that are stated labels, make up a known set, or have one sum in every row."""
    table, labels = free.table, free.stated.labels
    affixed = {each for kind in ("counts", "probs") for group in _prefixed_columns(free, kind) for each in group}
    columns = tuple(each for each in free.fields if each not in affixed and _holds_numbers(table, each))
    if labels:
        named = tuple(each for each in free.fields if label_index(each.key, labels) is not None)
        may_be_misspelt = len(named) < len(labels) and not set(columns) <= set(named)
        return [named] if len(named) > 1 and not may_be_misspelt else []
    if len(columns) < 2:
        return []
    for fields in (columns, _without_total(table, columns)):
        keys = [each.key for each in fields]
        if any(len(keys) == len(known) and labelling.label_columns(keys, known) for known in _KNOWN_SETS):
            return [fields]
    return [fields] if _have_one_sum(table, fields) else []


class KnownLayout(NamedTuple):
    """A layout that needs no flag. `find` gives the fields of its `role`, and each of `needs` must have a field too."""

    name: str
    role: str
    find: Callable[[_Unplaced, str], list[tuple[Field, ...]]]
    needs: tuple[str, ...] = ()


LAYOUTS = (
    KnownLayout("Counts in one field", "counts", _one_field),
    KnownLayout("Shares in one field", "probs", _one_field),
    KnownLayout("Votes in one field", "votes", _one_field),
    KnownLayout("Count columns", "counts", _prefixed_columns),
    KnownLayout("Share columns", "probs", _prefixed_columns),
    KnownLayout("Label columns", "counts", _label_columns),
    KnownLayout("Annotator columns", "votes", _annotator_columns),
    KnownLayout("A row for each vote", "vote", _one_value, ("item", "annotator")),
    KnownLayout("A row for each label", "vote", _one_value, ("item", "counts")),
)


class Platform(NamedTuple):
    """The export of a platform or a shared task, which is a file with all the fields of `signature`.

    `roles` names the field of each role, and `{votes}` there stands for the name of the votes' field. With `only_for`,
    those roles do not hold if the user takes the votes from any other field. `multi_label_roles` take their place under
    --multi-label.
    """

    name: str
    signature: tuple[str, ...]
    roles: Mapping[str, str]
    only_for: tuple[str, ...] = ()
    multi_label_roles: Mapping[str, str] | None = None


_ARGILLA_NESTED = Platform("Argilla, nested", ("fields", "responses.*"), {"votes": "responses.*"})
PLATFORMS = (
    Platform(
        "LeWiDi",
        ("soft_label", "annotations", "annotators"),
        {"probs": "soft_label", "tally": "annotations", "annotator": "annotators", "label": "hard_label"},
        only_for=("soft_label", "annotations"),
        multi_label_roles={"votes": "annotations"},  # VariErr's "annotators" repeats anyone who gave two labels
    ),
    Platform("ChaosNLI", ("label_counter", "label_count", "label_dist"), {"counts": "label_counter"}),
    Platform("Label Studio", ("data.uid", "annotations.result"), {"votes": "annotations", "item": "data.uid"}),
    Platform("Label Studio", ("data.id", "annotations.result"), {"votes": "annotations", "item": "data.id"}),
    Platform("Label Studio", ("data", "annotations.result"), {"votes": "annotations", "item": "id"}),
    _ARGILLA_NESTED,
    Platform(
        "Argilla, flat",
        ("*.responses",),
        {"votes": "*.responses", "annotator": "{votes}.users", "status": "{votes}.status"},
    ),
    Platform("MTurk", ("HITId", "WorkerId", "AssignmentStatus"), {"status": "AssignmentStatus"}),
    Platform("Prolific", ("Submission id", "Participant id", "Status"), {"status": "Status"}),
    Platform("Prolific", ("session_id", "participant_id", "status"), {"status": "status"}),
)


def _only(table: Fields, role: str, candidates: Sequence[Field], stated: Stated) -> tuple[Field, ...]:
    """Return the one field that could play a role, or none. Several are refused."""
    if len(candidates) > 1:
        raise InputError(
            f"{table.source}: {some([each.name for each in candidates])} could each be the {role}. Say which, as in "
            f"{stated.flag} {role}=FIELD"
        )
    return tuple(candidates)


def find_texts(fields: Fields, stated: Stated, taken: Iterable[Field] = ()) -> Roles:
    """Return the fields of αNLI's four texts, of a pair, or of one text. It is empty if the file has none of these."""
    named = {role: each for role, each in stated.roles(fields).items() if role in TEXT_NAMES}
    if not all(named.values()):
        return {}
    taken = {*taken, *_fields_in(named)}
    usual = {
        role: [each for each in fields.all_usual(names, WRAPPERS) if each not in taken]
        for role, names in TEXT_NAMES.items()
    }
    if len(usual["text"]) == 1 and (parts := fields.nested(usual["text"][0].key)) and not usual["text"][0].inner:
        if len(parts) == len(PAIR):  # LeWiDi 2025 has its texts in parts
            usual |= {"premise": parts[:1], "hypothesis": parts[1:]}
        elif not named:
            return {"text": tuple(parts)}
    if "hypothesis" in named or usual["hypothesis"]:  # RTE and its heirs call the premise the text
        usual["premise"] = usual["premise"] or usual["text"]
    for roles in (ABDUCTIVE, PAIR, SINGLE):
        if named.keys() <= set(roles) and all(role in named or usual[role] for role in roles):
            return {role: named.get(role) or _only(fields, role, usual[role], stated) for role in roles}
    if named:
        raise InputError(
            f"{fields.source}: {stated.flag} names {' and '.join(named)}, but an item's texts are premise and "
            f"hypothesis, or text, or {', '.join(ABDUCTIVE)}. Name one whole set, from {fields}."
        )
    return {}


def texts_of(row: Mapping[str, Any], texts: Roles) -> tuple[str, ...] | None:
    """Return a row's texts, or None if one is missing. The fields of one text are joined by line ends."""
    try:
        return tuple(["\n".join([each.of(row) for each in fields]) for fields in texts.values()])
    except TypeError:
        return None


def _with_platform_roles(table: FileTable, stated: Stated, roles: Roles) -> Roles:
    """Return the stated roles, and those others that the file's platform gives to its fields."""
    platform = next((each for each in PLATFORMS if all(map(table.matching, each.signature))), None)
    if platform is None or (platform.only_for and _voted(roles) and _voted(roles)[0].name not in platform.only_for):
        return roles
    found = dict(roles)
    for role, name in ((stated.multi_label and platform.multi_label_roles) or platform.roles).items():
        if role in found or (role in ANSWER_ROLES and stated.says_where_votes_are):
            continue
        fields = table.matching(name.format(votes=joined_names(_voted(found)[:1])))
        if fields and _fields_in(found).isdisjoint(fields):
            found[role] = _only(table, role, fields, stated)
    if platform is _ARGILLA_NESTED and "status" not in found:
        questions = [each.inner[0] for each in found.get("votes", ()) if each.key == "responses" and each.inner]
        if questions and not table.find(f"responses.{questions[0]}.status"):
            raise InputError(
                f"{table.source}: Argilla's nested records do not say which responses were drafts or discarded. Export "
                f"them with to_list(flatten=True) or, to count them all, pass {stated.flag} status=@none"
            )
    return found


def matching_layouts(table: FileTable, stated: Stated, roles: Roles) -> list[tuple[KnownLayout, Roles]]:
    """Return each row of the table of layouts that the file matches, with the roles that this gives."""
    taken = _fields_in(roles)
    everything = _Unplaced(table, [Field(key) for key in table.keys if key != KEY and Field(key) not in taken], stated)
    free = everything._replace(fields=[each for each in everything.fields if plain(each.key) not in _NO_ANSWERS])
    if any(_holds(table, each, list) for each in free.usual("counts") + free.usual("probs")):
        free = free._replace(fields=[each for each in free.fields if plain(each.key) != "labels"])  # the list's names
    found = []
    for layout in LAYOUTS:
        needed = {role: [each for each in everything.usual(role) if not _holds(table, each)] for role in layout.needs}
        if layout.role not in roles and all(roles.get(role, needed[role]) for role in needed):
            weight = {"counts": tuple(needed["counts"])} if "counts" in needed else {}
            found += [(layout, {layout.role: fields} | weight) for fields in layout.find(free, layout.role)]
    return found


def _vote_for_several(table: FileTable, stated: Stated, roles: Roles) -> tuple[Field, ...]:
    """Return the vote's fields in rows that are one annotator's each: the stated labels, or one of a usual name."""
    people = roles["annotator"] if "annotator" in roles else table.all_usual(ANNOTATOR_NAMES)
    if not people or _holds(table, people[0], list):
        return ()
    columns = tuple(Field(key) for key in table.keys if label_index(key, stated.labels) is not None)
    if len(columns) == len(stated.labels) > 0:
        return columns
    return _only(table, "vote", table.all_usual((*USUAL_NAMES["vote"], "labels")), stated)


def _recognised(table: FileTable, stated: Stated, roles: Roles) -> Roles:
    """Return the roles of the one known layout that the file matches, or refuse it."""
    if stated.multi_label and (vote := _vote_for_several(table, stated, roles)):
        return {"vote": vote}
    found = matching_layouts(table, stated, roles)
    if len(found) != 1:
        names = " and ".join(f"{layout.name.lower()} ({joined_names(own[layout.role])})" for layout, own in found)
        raise refusal(table, f"could be read as {names}" if found else "cannot tell where the votes are", stated)
    ((layout, own),) = found
    if layout.find is _label_columns:
        numbers = _item_numbers(table, own["counts"])
        if (numbers % 1 > 0).any() or all(is_near(total, 100) for total in numbers.sum(axis=1)):
            return {"probs": own["counts"]}
    if layout.role == "votes" and layout.find is _one_field:
        _check_not_counts(table, own["votes"][0], stated)
    if layout.role == "vote" and (ticks := _one_hot_columns(table)):
        raise refusal(table, f"the vote may be {quoted(own['vote'][0].name)}, or be ticked in {ticks}", stated)
    return own


def _one_hot_columns(table: FileTable) -> str:
    """Return the names of columns such as `is_cat` and `is_dog` of which no row ticks two, or "" if there are none."""
    groups = defaultdict(list)
    for each in map(Field, table.keys):
        if all(as_vote(cell) in ("0", "1") for cell in _filled(table, each)):
            groups[plain(each.key).partition("_")[0]].append(each)
    for group in groups.values():
        if len(group) > 1 and numbers_in(table, group).sum(axis=1).max() == 1:
            return joined_names(group)
    return ""


def _check_not_counts(table: FileTable, votes: Field, stated: Stated) -> None:
    """Refuse numbers that could be votes or counts: lists with one sum, ticks, and maps whose keys name no people."""
    rows, keys = [], set[str]()
    for cell in map(as_collection, _filled(table, votes)):
        if isinstance(cell, dict):
            keys.update(cell)
        numbers = [number_in(value or 0) for value in (cell.values() if isinstance(cell, dict) else as_list(cell))]
        if None in numbers:
            return
        rows.append([number or 0 for number in numbers])
    if keys:
        is_in_doubt = not all(_NUMBERED_PERSON.fullmatch(plain(key)) for key in keys)
    else:
        may_be_ticks = plain(votes.key) == "labels" and {number for row in rows for number in row} <= {0, 1}
        has_one_sum = len(rows) > 1 and len({round(sum(row), 1) for row in rows}) == 1
        is_in_doubt = len(set(map(len, rows))) == 1 and (may_be_ticks or has_one_sum)
    if is_in_doubt:
        raise InputError(
            f"{table.source}: the numbers in {quoted(votes.name)} may be votes, or one for each label. Say which with "
            f"{stated.flag} votes={votes.name}, counts={votes.name} or probs={votes.name}"
        )


def _check_unused_fields(table: FileTable, stated: Stated, roles: Roles, is_recognised: bool) -> None:
    """Refuse a field that has no role, but seems to say which rows are for training, or which votes do not count."""
    withdrawn = {"rejected"} if "vote" in roles else set()  # an item can be "returned" or a "draft" too
    if is_recognised:
        withdrawn = WITHDRAWN
    taken = _fields_in(roles)
    for each in table.all:
        if each in taken or (each.inner and plain(each.last_key) != "split"):
            continue
        words = (plain(str(cell)) for cell in _filled(table, each))
        if plain(each.key).endswith("status") and "status" not in stated.columns and "status" not in roles:
            role, is_in_doubt = "status", not withdrawn.isdisjoint(words)
        elif "split" not in stated.columns and "split" not in roles and all(word in PARTS for word in words):
            role, is_in_doubt = "split", len({PARTS[plain(str(cell))] for cell in _filled(table, each)}) > 1
        else:
            continue
        if is_in_doubt:
            raise InputError(
                f"{table.source}: {quoted(each.name)} may say which rows count. If it is their {role}, pass "
                f"{stated.flag} {role}={each.name}, and else {role}=@none"
            )


def _usual_item(table: FileTable, stated: Stated, roles: Roles) -> tuple[Field, ...]:
    """Return the field that names the item. An unnamed column does only if every other column has a role."""
    taken = _fields_in(roles)
    named = [each for each in table.all_usual(USUAL_NAMES["item"]) if each not in taken]
    named = named or table.all_usual(UID_NAMES, WRAPPERS)
    if KEY in table.keys:
        numbers, ids = list(map(str, range(len(table)))), [table.column(each).map(as_name).at() for each in named]
        if not named or table.columns[KEY].at() not in [numbers, *ids]:  # keys that say no more are no rival
            named.append(Field(KEY))
    without_role = [Field(key) for key in table.keys if key not in {each.key for each in taken}]
    if not named and len(without_role) == 1 and plain(without_role[0].key) in UNNAMED_NAMES:
        named = without_role
    if not named:
        raise refusal(table, f"no field names the item. To number the rows, pass {stated.flag} item=@row", stated)
    return _only(table, "item", named, stated)


def _with_usual_roles(table: FileTable, stated: Stated, roles: Roles) -> Roles:
    """Return the roles with each optional one that exactly one field has a usual name for."""
    taken = {each for role, fields in roles.items() if role != "item" for each in fields}
    voted = _voted(roles)
    candidates = {"split": table.all_usual(["split"], WRAPPERS)}
    if not stated.dropped_annotators:  # a stored majority counts their votes too
        candidates["label"] = table.all_usual(USUAL_NAMES["label"])
    if roles.get("vote"):
        candidates["annotator"] = table.all_usual(ANNOTATOR_NAMES) if not roles.get("counts") else []
    elif roles.get("votes"):
        lists = table.all_usual(_ANNOTATOR_LISTS) if len(voted) == 1 else []
        candidates["annotator"] = [each for each in lists if _holds(table, each, list)]
    elif len(voted) == 1 and _holds(table, voted[0], list):
        candidates["labels"] = [each for each in table.all_usual(USUAL_NAMES["labels"]) if _holds(table, each, list)]
    taken_or_item = taken | {*roles.get("item", ())}
    for role in [role for role in candidates if role not in roles]:
        free = [each for each in candidates[role] if each not in (taken if role == "split" else taken_or_item)]
        roles = roles | {role: _only(table, role, free, stated)}
    return roles | find_texts(table, stated, taken)


def _names_of_columns(stated: Stated, role: str, fields: tuple[Field, ...]) -> tuple[str, ...] | None:
    """Return the label of each column, where a role has a column for each. The fixed part of `is_*` is in no label."""
    if role == "votes" or len(fields) == 1:
        return None
    start, star, end = stated.columns.get(role, "").partition("*")
    if star and not {"+", "*"} & set(start + end):
        return tuple(each.name.removeprefix(start).removesuffix(end) for each in fields)
    return labelling.labels_of_columns(fields, stated.labels)


def _check_roles(table: FileTable, stated: Stated, roles: Roles) -> None:
    """Refuse roles that contradict each other, or whose field is not the only one of its name."""
    answers = [role for role in ANSWER_ROLES if role in roles]
    if "vote" in roles and answers not in (["vote"], ["vote", "counts"]):
        raise UsageError(f"{stated.flag}: {' and '.join(answers)} each say where the votes are. Give one of them.")
    if stated.multi_label and (answers not in (["vote"], ["votes"]) or "tally" in roles):
        raise refusal(table, "--multi-label needs each single vote, and not their counts or shares", stated)
    if "tally" in roles and "vote" in roles:
        raise UsageError(f"{stated.flag}: tally names the votes behind an item's shares, so it cannot go with vote.")
    if set(_voted(roles)) & set(roles.get("item", ())):
        raise UsageError(f"{stated.flag}: {joined_names(_voted(roles))} cannot both name the item and hold its votes.")
    for role, fields in roles.items():
        if len(fields) > 1 and (role in _OPTIONAL_ROLES[1:] or (role == "counts" and "vote" in roles)):
            raise UsageError(f"{stated.flag}: the role {role} takes one field, not {joined_names(fields)}.")
        _check_no_twins(table, fields)


def _check_no_twins(table: Fields, fields: Iterable[Field]) -> None:
    keys = set(table.keys)
    if twins := [each.key for each in fields if twin_of(each.key) in keys]:
        raise InputError(f"{table.source}: two columns are named {quoted(twins[0])}. Rename one.")


def _as_columns(stated: Stated, roles: Roles) -> dict[str, str]:
    """Return what --gold-columns would have to say for the whole layout, with every role that is not played."""
    columns = {role: stated.columns.get(role) or joined_names(fields) for role, fields in roles.items()}
    if "items" in stated.columns:
        del columns["item"], columns["vote"]
        columns = {"items": stated.columns["items"], **columns}
    unplayed = _OPTIONAL_ROLES if roles.keys() & TEXT_NAMES.keys() else (*_OPTIONAL_ROLES, "text")
    return columns | {role: NONE for role in unplayed if role not in columns}


def find_layout(table: FileTable, stated: Stated, needs_item: bool = True) -> Layout:
    """Return a table's layout: what the user stated, and what a known layout and the usual names add to that.

    Without `needs_item`, only rows that are single votes need a field that names their item.
    """
    roles = stated.roles(table)
    if "items" in stated.columns:
        roles |= {"item": (_ITEM,), "vote": (_VOTE,)}
    roles = _with_platform_roles(table, stated, roles)
    if is_recognised := not _voted(roles):
        roles |= _recognised(table, stated, roles | find_texts(table, stated))
    roles = _with_usual_roles(table, stated, roles)
    if not roles.get("item") and (needs_item or roles.get("vote")):
        roles["item"] = _usual_item(table, stated, roles)
    roles = {role: roles[role] for role in ROLES if roles.get(role)}
    _check_roles(table, stated, roles)
    if not stated.is_unpinned:
        _check_unused_fields(table, stated, roles, is_recognised)
    answer = next(role for role in ANSWER_ROLES if role in roles)
    names = _names_of_columns(stated, answer, roles[answer])
    return Layout(roles, names, _as_columns(stated, roles), stated.multi_label)


def _a_row_for_each_vote(stated: Stated, source: str, rows: Iterable[Row]) -> Iterator[Row]:
    """Yield a row for each vote in rows that hold an annotator's votes, with a field for each item."""
    rows = list(rows)
    fields = Fields(source, [row.fields for row in rows])
    taken = {*_fields_in(stated.roles(fields)), *map(fields.find, stated.keep)}
    items = [each for each in fields.named(stated.columns["items"], stated.flag) if each not in taken]
    _check_no_twins(fields, items)
    inside = defaultdict(list)
    for each in items:
        inside[each.key].append(each)
    for number, (line, row, _) in enumerate(rows, 1):
        own = {key: value for key, value in row.items() if key not in inside} | {"@row": number}
        for each in (each for key in row for each in inside.get(key, ())):
            yield Row(line, own | {_ITEM.key: each.last_key, _VOTE.key: each.of(row)}, "")


def open_table(file: Any, stated: Stated, problems: Problems, other_names: Iterable[str] = ()) -> FileTable:
    """Return the rows of a file of votes, or of a data frame, that the user keeps.

    `other_names` are those of further fields by which the header can be known.
    """
    reshape = functools.partial(_a_row_for_each_vote, stated) if "items" in stated.columns else None
    table = read_table(file, stated.expected(other_names), problems, reshape)
    for name, values in stated.keep.items():
        column = table.column(table.one(name, "--keep")).map(as_vote)
        if absent := [value for value in values if as_vote(value) not in column.values]:
            held = some(sorted(filter(None, column.values)), 10)
            raise InputError(
                f"{table.source}: no row has {quoted(absent[0])} in {quoted(name)}, only {held}. Correct --keep."
            )
        table = table.take(np.flatnonzero(column.where(set(map(as_vote, values)).__contains__)))
    return table
