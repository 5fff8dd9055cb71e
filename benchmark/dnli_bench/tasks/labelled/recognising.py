"""From a file's rows to its Layout: as stated, or recognised, or refused with the flag to paste."""

from dataclasses import replace
from typing import NoReturn

from dnli_bench.errors import InputError, UsageError
from dnli_bench.records.distributions import Answer, label_column, stated_answer
from dnli_bench.records.fields import ANNOTATOR_NAMES, UID_NAMES, WRAPPERS, Field, Fields, joined_names
from dnli_bench.records.problems import Problems
from dnli_bench.records.rows import KEY, VALUE, Expected, plain
from dnli_bench.tasks.inputs import TEXT_NAMES
from dnli_bench.tasks.labelled import evidence, long, named, wide
from dnli_bench.tasks.labelled.layout import ANSWER_ROLES, Layout, Stated, find_texts

LABEL_NAMES = ("gold_label", "label", "labels", "answer", "hard_label", "majority_label")

_TEXT_FIELDS = {name for names in TEXT_NAMES.values() for name in names}
_NO_LABELS = {
    *UID_NAMES,
    *_TEXT_FIELDS,
    *(set(LABEL_NAMES) - {"answer"}),
    "old_label",
    "split",
    "example",
    "task",
    "index",
    "",
}
_KNOWN = {*_NO_LABELS, "answer", *named.KINDS, *ANNOTATOR_NAMES, *long.ITEM_NAMES, "vote", "hitid"}


def expected_of(stated: Stated) -> Expected:
    """A table has no header if an item's id or text is stated by position."""
    said = [name.strip() for names in stated.columns.values() for name in (names, *names.split("+"))]
    known = _KNOWN | {
        plain(part) for name in said for part in (name, name.split(".")[0]) if plain(part) not in WRAPPERS
    }
    by_position = all(name.replace("+", "").isdecimal() for name in said)
    return Expected(
        known.__contains__,
        f"Add one, or give positions, such as {stated.flag} label=1,premise=2,hypothesis=3.",
        headerless=by_position and bool(stated.columns.keys() - {*ANSWER_ROLES} or len(stated.columns) > 1),
        is_label=lambda name: label_column(name, stated.labels) is not None,
        any_header=True,
    )


def _stated(fields: Fields, stated: Stated, start: Layout) -> Layout | None:
    roles = [role for role in ANSWER_ROLES if role in stated.columns]
    if roles == ["vote", "counts"]:
        start, roles = replace(start, weight=stated.one("counts", fields)), ["vote"]
    if len(roles) > 1:
        raise UsageError(f"{stated.flag}: {' and '.join(roles)} each say where the votes are. Give one of them.")
    if not roles:
        return None
    found = stated.fields(roles[0], fields)
    if roles[0] in ("counts", "probs"):
        return replace(
            start, answers=(named.with_names(fields, stated_answer(roles[0], found, stated.labels), stated),)
        )
    is_listed = len(found) > 1 or any(evidence.lists_in(fields, field) for field in start.annotator)
    if roles == ["vote"] and not is_listed:
        return replace(start, answers=(Answer("vote", found),))
    kind = named.kind_of_map(fields, found[0], stated, None) if len(found) == 1 else "votes"
    return replace(start, answers=(Answer(kind, found),))


def _annotator(fields: Fields, layout: Layout) -> tuple[Field, ...]:
    return layout.annotator or tuple(fields.all_usual(ANNOTATOR_NAMES)[:1])


def _row_a_vote(fields: Fields, start: Layout, annotator: tuple[Field, ...], vote: list[Field]) -> Layout | None:
    if len(vote) != 1 or not (item := long.voted_item(fields, start.item, start.texts)):
        return None
    groups, votes = evidence.keys_of(fields, item), evidence.keys_of(fields, vote)
    weight = fields.usual(("count", "counts", "n", "votes", "n_votes", "num_votes", "freq", "frequency"))
    weight = weight if weight and weight not in vote and not annotator else None
    if evidence.is_fixed_by(votes, groups) and long.varying(fields, item, (*item, *annotator)):
        return None  # the gold label, copied onto each vote
    if not (annotator or weight) and len(set(zip(groups, votes, strict=True))) == len(groups):
        return None  # as if each row were one of the labels that apply
    return replace(start, answers=(Answer("vote", tuple(vote)),), item=item, annotator=annotator, weight=weight)


def _recognised(fields: Fields, stated: Stated, start: Layout, problems: Problems) -> Layout | None:
    annotator = _annotator(fields, start)
    if answers := named.named_answers(fields, stated, problems):
        by_one = annotator and answers[0].kind == "votes" and not evidence.holds_collections(fields, annotator[0])
        found = _row_a_vote(fields, start, annotator, list(answers[0].fields)) if by_one else None
        return found or replace(start, answers=tuple(answers))
    spare = _spare(fields, start)
    if answer := wide.label_named_columns(fields, stated, spare, problems):
        return replace(start, answers=(answer,))
    if raters := wide.rater_columns(fields, spare):
        return replace(start, answers=(raters[0],), annotator=start.annotator or raters[1])
    vote = fields.all_usual(long.VOTE_NAMES) or fields.all_usual(("labels", "votes", "annotations"))
    if found := _row_a_vote(fields, start, annotator, vote):
        return found
    if not wide.is_even(fields, wide.number_columns(fields, spare)) and (
        long.is_gathered(fields, long.voted_item(fields, start.item, start.texts))
        or (annotator and long.proposal(fields, start.item, annotator))
    ):
        return None  # rows are votes, it seems, and their numbers no counts
    answer = wide.bare_columns(fields, stated, spare, problems)
    return replace(start, answers=(answer,)) if answer else None


def _spare(fields: Fields, start: Layout) -> list[Field]:
    """The columns that may be labels or raters."""
    taken = {*start.item, *start.annotator, start.split, *(field for found in start.texts.values() for field in found)}
    taken.add(usual_item(fields))
    keys = [key for key in fields.keys if key not in (KEY, VALUE) and plain(key) not in _NO_LABELS]
    return [Field(key) for key in keys if Field(key) not in taken and not key.startswith("Unnamed: ")]


def _refuse(fields: Fields, stated: Stated, start: Layout) -> NoReturn:
    annotator = _annotator(fields, start)
    item, ways = start.item or long.voted_item(fields, (), start.texts), []
    is_long = annotator or item or usual_item(fields) is None
    if is_long and (roles := long.proposal(fields, item, annotator)):
        each_row = "says how many chose a label" if "counts" in roles else "is one vote"
        ways.append(f"If each row {each_row}, pass {stated.flag_for(**roles)}")
        columns = wide.number_columns(fields, _spare(fields, start))
        if sum(evidence.vocabulary(evidence.samples(fields, field)) == {"0", "1"} for field in columns) > 1:
            ways.append(
                f"If several columns of 0 and 1 mark the labels that apply, score one at a time: {wide.MULTI_LABEL}."
            )
    nested = [Field(k, (inner,)) for k, value in fields.rows[0].items() if isinstance(value, dict) for inner in value]
    for field in (*map(Field, fields.keys), *nested[:50]):
        maps = [list(value.values()) for value in evidence.samples(fields, field) if isinstance(value, dict)]
        maps = [] if any(isinstance(value, list | dict) for each in maps for value in each) else maps
        if (lists := evidence.lists_in(fields, field) or maps) and plain(field.name) not in (*WRAPPERS, "text"):
            role = named.list_kind(lists)
            ways.append(f"If {field.name} holds the {role}, pass {stated.flag_for(**{role: field.name})}")
    if not ways and (alike := wide.alike_columns(fields, _spare(fields, start))):
        ways.append(f"If each column is an annotator's vote, pass {stated.flag_for(votes=joined_names(alike))}")
    if not ways and (label := fields.usual(LABEL_NAMES)):
        ways.append(f"If each item has a single vote, pass {stated.flag_for(vote=label.name)}")
    raise InputError(
        f"{fields.source}: cannot tell where the votes are among {fields}. Say it with {stated.flag}: vote=FIELD for a "
        "row a vote, votes=FIELD or votes=A+B+C, counts=… or probs=…." + "".join(f"\n  {way}" for way in ways[:4])
    )


def usual_item(fields: Fields) -> Field | None:
    return fields.uid() or fields.usual((*long.ITEM_NAMES, "index", "unnamed_0"), WRAPPERS)


def _item(fields: Fields, stated: Stated, layout: Layout) -> tuple[Field, ...]:
    if layout.kind == "vote":
        if found := long.voted_item(fields, (), layout.texts):
            return found
        annotator = _annotator(fields, layout)
        if (annotator or usual_item(fields) is None) and (roles := long.proposal(fields, (), annotator)):
            flag = stated.flag_for(item=roles["item"])
            raise InputError(f"{fields.source}: cannot tell which of {fields} names the item. Say it, as in {flag}")
    # Label Studio numbers its tasks anew, and keeps the user's own id among their data.
    own = fields.usual(f"data_{name}" for name in UID_NAMES) if layout.kind == "votes" else None
    usual = own or usual_item(fields)
    return (usual,) if usual else ()


def _completed(fields: Fields, stated: Stated, layout: Layout) -> Layout:
    item, first = layout.item or _item(fields, stated, layout), layout.answers[0].fields[0]
    is_lewidi = named.is_lewidi(fields)
    label = layout.label or fields.usual(("majority_label", *["hard_label"] * is_lewidi))
    return replace(
        layout,
        item=item,
        label=None if label == first else label,
        tally=Field("annotations") if is_lewidi and layout.kind == "probs" else None,
        status=fields.usual(("assignmentstatus", "status"))
        if layout.kind == "vote"
        else fields.find(f"{first.name}.status"),
    )


def _start(fields: Fields, stated: Stated) -> Layout:
    return Layout(
        (),
        stated.fields("item", fields),
        stated.fields("annotator", fields),
        find_texts(fields, stated),
        stated.one("label", fields),
        stated.one("split", fields) or fields.usual(("split",), WRAPPERS),
    )


def layout_of_votes(fields: Fields, stated: Stated, problems: Problems) -> Layout:
    """Where a reading is in doubt but was released, it stands, and `problems` gets a warning."""
    start = _start(fields, stated)
    layout = _stated(fields, stated, start) or _recognised(fields, stated, start, problems)
    layout = _completed(fields, stated, layout or _refuse(fields, stated, start))
    voted = layout.answers[0].fields
    if set(voted) <= set(layout.item):
        raise UsageError(f"{stated.flag}: {joined_names(voted)} cannot both name the item and hold its votes.")
    is_bare = layout.kind == "vote" and not (layout.weight or _annotator(fields, layout))
    if is_bare and (weight := long.likely_weight(fields, layout.item, voted[0])):
        problems.warn(
            f"{fields.source}: each row was read as one vote, yet no item has a label twice. If {weight.name} says how "
            f"many chose it, pass {stated.flag_for(vote=voted[0].name, counts=weight.name)}"
        )
    return layout


def may_be_row_a_vote(fields: Fields, stated: Stated) -> bool:
    """Judged by names alone. Only all of a file's rows can settle it."""
    has_item = "item" in stated.columns or usual_item(fields) is not None
    return "vote" in stated.columns or (has_item and bool(_annotator(fields, _start(fields, stated))))


def layout_of_labels(fields: Fields, stated: Stated) -> Layout | None:
    """One label an item, if the file has such a field, the user named no votes, and the rows are not votes."""
    start = _start(fields, stated)
    usual = (field for field in fields.all_usual(LABEL_NAMES) if not evidence.holds_collections(fields, field))
    if stated.columns.keys() & ANSWER_ROLES or (label := start.label or next(usual, None)) is None:
        return None
    annotator = () if start.label else _annotator(fields, start)
    voted = _row_a_vote(fields, start, annotator, [label]) if annotator else None
    if voted and long.is_gathered(fields, voted.item):
        return None
    return Layout((Answer("label", (label,)),), texts=start.texts)
