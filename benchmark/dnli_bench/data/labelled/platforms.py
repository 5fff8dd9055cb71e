"""The rules of annotation platforms and shared tasks. Each applies only to a file with that one's own fields."""

from dataclasses import replace

from dnli_bench.data.distributions import Answer
from dnli_bench.data.labelled import evidence, named
from dnli_bench.data.labelled.doubts import Search
from dnli_bench.data.labelled.layout import Layout
from dnli_bench.io.fields import Field
from dnli_bench.io.messages import quoted
from dnli_bench.io.tables import Table

_PLATFORM_COLUMNS = (  # the last of each is the status
    ("hitid", "workerid", "assignmentstatus"),  # MTurk
    ("submission_id", "participant_id", "status"),  # Prolific
    ("session_id", "participant_id", "status"),  # Prolific's older exports
)


def is_lewidi(table: Table) -> bool:
    """Return whether a table has the fields of LeWiDi, the shared task on learning with disagreements."""
    return {"soft_label", "annotations"} <= set(table.keys) and not evidence.lists_in(table, Field("annotations"))


def lewidi(search: Search) -> Layout | None:
    """Recognise LeWiDi. Its stored shares are the gold, since in one of its sets the votes are on another scale."""
    table, shares = search.table, Field("soft_label")
    has_no_other_votes = table.usual(named.KINDS) == Field("annotations")
    if is_lewidi(table) and has_no_other_votes and evidence.holds_collections(table, shares):
        return search.found(named.with_names(search, Answer("probs", (shares,))))
    return None


def argilla(search: Search) -> Layout | None:
    """Recognise Argilla's records, flat or nested, with one question."""
    table = search.table
    questions = [Field(key) for key in table.keys if key.endswith(".responses")]
    if "responses" in table.keys:
        questions += [field for field in table.nested(Field("responses")) if evidence.lists_in(table, field)]
    return search.found(Answer("votes", (questions[0],))) if len(questions) == 1 else None


def with_platform_roles(search: Search, layout: Layout) -> Layout:
    """Return the layout with the roles that the file's platform gives its fields, where the user stated none."""
    table, voted, stated = search.table, layout.answers[0].fields[0], search.stated.columns
    for names in _PLATFORM_COLUMNS:
        if layout.kind == "vote" and "status" not in stated and len(found := table.all_usual(names)) == len(names):
            layout = replace(layout, status=None if found[-1] == voted else found[-1])
    if layout.kind == "votes" and voted.key.endswith(".responses"):
        if "status" not in stated:
            layout = replace(layout, status=table.find(f"{voted.key}.status"))
        if "annotator" not in stated and (users := table.find(f"{voted.key}.users")):
            layout = replace(layout, annotator=(users,))
    is_nested = voted.key == "responses" and voted.inner and {"fields", "_server_id"} <= set(table.keys)
    if is_nested and not table.find(f"responses.{voted.inner[0]}.status"):
        search.problems.warn(
            f"{table.source}: Argilla's nested records do not say which responses were drafts or discarded, so all "
            f"in {quoted(voted.name)} were counted. Its flat records do: export them with to_list(flatten=True)."
        )
    if is_lewidi(table) and "label" not in stated and (label := table.usual(["hard_label"])) != voted:
        layout = replace(layout, label=label)
    if is_lewidi(table) and "tally" not in stated and layout.kind == "probs":
        layout = replace(layout, tally=Field("annotations"))
    return layout
