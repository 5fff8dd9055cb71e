"""Finding a table's layout. What the user stated is taken first, and only the other roles are recognised."""

from collections.abc import Callable
from dataclasses import replace

from dnli_bench.data.distributions import Answer, label_column, stated_answer
from dnli_bench.data.labelled import evidence, guesses, long, named, platforms, wide
from dnli_bench.data.labelled.ballots import withdrawal
from dnli_bench.data.labelled.doubts import Search
from dnli_bench.data.labelled.layout import NONE, Layout, Stated, find_texts
from dnli_bench.data.task import DEV_SPLITS, TEXT_NAMES
from dnli_bench.io.errors import UsageError
from dnli_bench.io.fields import (
    ANNOTATOR_NAMES,
    UID_NAMES,
    WRAPPERS,
    Expected,
    Field,
    are_positions,
    joined_names,
    plain,
)
from dnli_bench.io.messages import quoted, some

RECOGNISERS: tuple[Callable[[Search], Layout | None], ...] = (
    platforms.lewidi,  # "soft_label" beside "annotations"
    named.named_field,  # "counts", "votes" or "probs" holds a list or a map
    platforms.argilla,  # "QUESTION.responses" or "responses.QUESTION"
    named.keyed_lists,  # {"a": [7, 3], …}
    wide.label_named_columns,  # uid,entailment,neutral,contradiction
    wide.rater_columns,  # uid,rater1,rater2
    long.layout_of_one_vote_per_row,  # item,annotator,label
    wide.layout_of_number_columns,  # uid,cat,dog
)
"""Where the user does not say where the votes are, the first of these that finds them gives the layout."""

_KNOWN = {*wide.OTHER_ROLES, *named.KINDS, *ANNOTATOR_NAMES, *long.ITEM_NAMES, "answer", "vote", "hitid"}


def expected_of(stated: Stated) -> Expected:
    """Return what tells a file's header. A table has none if its fields are stated by position, and not only votes."""
    names_given = [name.strip() for names in stated.columns.values() for name in (names, *names.split("+"))]
    parts = {plain(part) for name in names_given for part in (name, name.split(".")[0]) if not name.startswith("@")}
    roles = [role for role, name in stated.columns.items() if name != NONE]
    return Expected(
        (_KNOWN | (parts - set(WRAPPERS))).__contains__,
        f"Add one, or give the columns' numbers in place of their names in {stated.flag}.",
        headerless=are_positions(names_given) and (len(roles) > 1 or not stated.answer_roles),
        is_label=lambda name: label_column(name, stated.labels) is not None,
        any_header=True,
    )


def _settle_known_roles(search: Search) -> Layout:
    """Return the roles that do not depend on where the votes are, and keep them as `search.known`."""
    table, stated = search.table, search.stated
    search.known = Layout(
        item=stated.fields("item", table),
        annotator=stated.fields("annotator", table),
        texts=find_texts(table, stated),
        label=stated.one("label", table),
        split=stated.one("split", table),
        tally=stated.one("tally", table),
        status=stated.one("status", table),
    )
    for role in search.known.texts.keys() - stated.columns.keys():
        search.choose(role, table.all_usual(TEXT_NAMES[role], WRAPPERS))
    return search.known


def _stated_answer(search: Search, role: str) -> Answer:
    """Return the answer in the fields that the user gave one role."""
    table, fields = search.table, search.stated.fields(role, search.table)
    if role not in ("vote", "votes"):
        return named.with_names(search, stated_answer(role, fields, search.stated.labels))
    if role == "vote" and len(fields) == 1 and not any(evidence.lists_in(table, f) for f in search.known.annotator):
        return Answer("vote", fields)
    return Answer(named.kind_of_maps(search, fields[0]) if len(fields) == 1 else "votes", fields)


def _as_stated(search: Search) -> Layout:
    """Return the layout of a file whose user said where the votes are."""
    table, stated, roles = search.table, search.stated, search.stated.answer_roles
    if roles == ["vote", "counts"]:
        return replace(search.found(_stated_answer(search, "vote")), weight=stated.one("counts", table))
    answers = [_stated_answer(search, role) for role in roles]
    if roles[1:] and ("vote" in roles or len(named.fields_in_use(table, [a.fields[0] for a in answers])) < len(roles)):
        raise UsageError(f"{stated.flag}: {' and '.join(roles)} each say where the votes are. Give one of them.")
    return search.found(*answers)


def _find_item_fields(search: Search, layout: Layout) -> tuple[Field, ...]:
    """Return the fields that name the item, where the user stated none. Raise Doubt if that cannot be told."""
    table = search.table
    if layout.kind == "vote":
        if found := long.item_of_votes(search):
            return found
        if (long.annotator_of(search) or not long.usual_item(table)) and (readings := guesses.items_of(search, layout)):
            raise search.refusal("cannot tell which column names the item", readings)
    # Label Studio numbers its tasks anew, and keeps the user's own id among their data.
    own = table.usual(f"data_{name}" for name in UID_NAMES) if layout.kind == "votes" else None
    if (usual := own or long.usual_item(table)) and not own and plain(usual.name) != "uid":
        search.choose("item", [usual, *table.all_usual((*UID_NAMES, "item"))])
    return (usual,) if usual else ()


def _usual_split(search: Search, layout: Layout) -> Field | None:
    """Return the field "split". Where the votes are stated, its values must also show that it splits the items.

    It is then taken with a doubt, and not left out, because earlier releases took it.
    """
    table, field = search.table, search.table.usual(("split",), WRAPPERS)
    if field is None or any(field in fields for role, fields in layout.roles() if role != "item"):
        return None
    if not search.stated.answer_roles:
        return field
    marks = evidence.vocabulary(table.values(field, table.groups(field).first))
    if marks.isdisjoint((*DEV_SPLITS, "test", "train")):
        return None
    is_long = layout.kind == "vote" and layout.item
    if (
        is_long
        and not evidence.is_fixed_by(table, field, layout.item)
        and long.items_keep_their_texts(search, layout.item)
    ):
        apart = {"item": joined_names((field, *layout.item)), "split": field.name}
        readings = {"If each split has ids of its own": apart, "To confirm this reading": {"split": NONE}}
        search.doubt(f"{quoted(field.name)} was not taken as the split, as it differs within an item", readings)
        return None
    if table.count(field) > 1:
        readings = {"To confirm this reading": {"split": field.name}, "To ignore it": {"split": NONE}}
        search.doubt(f"{quoted(field.name)} was taken as the split, as it holds {some(sorted(marks))}", readings)
    return field


def _usual_status(search: Search, layout: Layout) -> Field | None:
    """Return a field that marks some of an item's votes as rejected, but only if the user did not state the votes.

    Either way, a warning says whether the marked votes were counted.
    """
    table, field = search.table, search.table.usual(("assignmentstatus", "status"))
    if field is None or layout.kind != "vote" or field in layout.fields:
        return None
    if not (marks := sorted({mark for value in table.held(field.key) if (mark := withdrawal(value))})):
        return None
    is_used = not search.stated.answer_roles and not evidence.is_fixed_by(table, field, layout.item)
    readings = {"To leave them out": {"status": field.name}, "To count them": {"status": NONE}}
    search.doubt(
        f"votes whose {quoted(field.name)} is {some(marks)} were {'left out' if is_used else 'counted'}", readings
    )
    return field if is_used else None


def layout_of_votes(search: Search) -> Layout:
    """Return the layout of a file of several votes an item. What is in doubt is raised, or noted in `search`."""
    stated = search.stated
    _settle_known_roles(search)
    recognised = (layout for recognise in RECOGNISERS if (layout := recognise(search)))
    layout = _as_stated(search) if stated.answer_roles else next(recognised, None)
    if layout is None:
        raise search.refusal("cannot tell where the votes are")
    layout = platforms.with_platform_roles(
        search, replace(layout, item=layout.item or _find_item_fields(search, layout))
    )
    voted = layout.answers[0].fields
    if set(voted) <= set(layout.item):
        raise UsageError(f"{stated.flag}: {joined_names(voted)} cannot both name the item and hold its votes.")
    if "split" not in stated.columns:
        layout = replace(layout, split=_usual_split(search, layout))
    if "status" not in stated.columns and not layout.status:
        layout = replace(layout, status=_usual_status(search, layout))
    may_lack_counts = layout.kind == "vote" and not layout.weight and "annotator" not in stated.columns
    if may_lack_counts and not long.annotator_of(search):
        _doubt_single_votes(search, layout)
    return layout


def _doubt_single_votes(search: Search, layout: Layout) -> None:
    """Note a doubt if a number column may say how many chose each row's label."""
    (vote,) = layout.answers[0].fields
    if weight := long.likely_weight(search.table, layout.item, vote):
        readings = {f"If {weight.name} says how many chose it": {"vote": vote.name, "counts": weight.name}}
        search.doubt("each row was read as one vote, yet no item has a label twice", readings)


def layout_of_labels(search: Search) -> Layout | None:
    """Return the layout of one label per item, if the file has such a field and its rows are not votes."""
    table, known = search.table, _settle_known_roles(search)
    usual = [field for field in table.all_usual(guesses.LABEL_NAMES) if not evidence.holds_collections(table, field)]
    if search.stated.answer_roles or not (known.label or usual):
        return None
    if not known.label and long.annotator_of(search):
        voted = long.layout_of_single_votes(Search(table, search.stated, known=known), usual[:1])
        if voted and long.most_rows_share_an_item(table, voted.item):
            return None
    label = known.label or search.choose("label", usual) or usual[0]
    return Layout((Answer("label", (label,)),), texts=known.texts)
