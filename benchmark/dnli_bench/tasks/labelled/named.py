"""Recognising votes, counts and shares that one field holds, as a list or a map."""

import re
from dataclasses import replace

from dnli_bench.errors import InputError
from dnli_bench.records.cells import number_in
from dnli_bench.records.distributions import Answer
from dnli_bench.records.fields import Field, Fields
from dnli_bench.records.labels import NLI_LABELS, label_columns, label_index
from dnli_bench.records.problems import Problems
from dnli_bench.records.rows import VALUE, plain
from dnli_bench.tasks.labelled import evidence
from dnli_bench.tasks.labelled.layout import Stated
from dnli_bench.tasks.labelled.wide import MULTI_LABEL
from dnli_bench.text import quoted

KINDS = {
    **dict.fromkeys(("counts", "label_counter", "label_count", "label_counts", "vote_counts"), "counts"),
    **dict.fromkeys(("votes", "annotator_labels", "annotations"), "votes"),
    **dict.fromkeys(("probs", "probabilities", "label_dist", "distribution", "soft_label", "soft_labels"), "probs"),
    **dict.fromkeys(("label_distribution", "label_probs"), "probs"),
    "labels": "votes",
}
"""A row that has several of these is read by the first."""
NAME_LISTS = ("labels", "label_names", "classes", "class_names")
SEPARATORS = re.compile(r"\s*[,;|\n]\s*")

_ANNOTATOR = re.compile(
    r"(?i)(?:ann\w*|rater|worker|turker|coder|judge|user|labell?er|participant|w)[ _-]?[0-9]+|.+@.+\..+|"
    r"(?=.*[0-9])(?:a[0-9a-z]{9,}|[0-9a-f-]{16,})"
)
_MANY_ROWS = 10


def _spell_labels(names: list[str], stated: Stated) -> bool:
    return any(label_columns(names, labels) for labels in (stated.labels, NLI_LABELS))


def kind_of_map(fields: Fields, field: Field, stated: Stated, problems: Problems | None) -> str:
    """Whether maps run from annotator to vote, or from label to count. With no `problems`, the user said "votes"."""
    maps = [value for value in evidence.samples(fields, field) if isinstance(value, dict)]
    keys = list(dict.fromkeys(key for each in maps for key in each))
    values = [value for each in maps for value in each.values() if value is not None]
    numbers = [number for value in values if (number := number_in(value)) is not None]
    if not maps or 2 * len(numbers) < len(values):
        return "votes"
    if _spell_labels(keys, stated) and not (problems is None and all(key.isdecimal() for key in keys)):
        return "counts"
    if problems is None or min(numbers, default=0) < 0 or all(_ANNOTATOR.fullmatch(key) for key in keys):
        return "votes"
    if stated.labels and all(label_index(name, stated.labels) is not None for name in evidence.vocabulary(values)):
        return "votes"
    table = evidence.as_table([[each.get(key) for key in keys[:200]] for each in maps])
    if not (evidence.have_one_total(table) or evidence.are_shares(table)):
        as_votes, as_counts = (stated.flag_for(**{role: field.name}) for role in ("votes", "counts"))
        if len(keys) > max(20, 4 * len(set(numbers))) or all(isinstance(value, str) for value in values):
            raise InputError(
                f"{fields.source}: the keys of {quoted(field.name)} may be annotators or labels. If they are "
                f"annotators, pass {as_votes} ; if labels, {as_counts}"
            )
        problems.warn(
            f"{fields.source}: the keys of {quoted(field.name)} were read as labels, each with its number of votes. "
            f"If they are annotators, pass {as_votes} ; to confirm this reading, {as_counts}"
        )
    return "counts" if evidence.are_whole(table) or not evidence.are_shares(table) else "probs"


def _never_repeat(lists: list[list[object]]) -> bool:
    return bool(lists) and all(len(evidence.vocabulary(each)) == len(each) for each in lists)


def _as_long(first: list[list[object]], second: list[list[object]]) -> bool:
    return list(map(len, first)) == list(map(len, second))


def with_names(fields: Fields, answer: Answer, stated: Stated) -> Answer:
    """Lists of numbers, with the field in which each row names their positions, if it has one."""
    if answer.kind not in ("counts", "probs") or answer.names:
        return answer
    if said := stated.one("labels", fields):
        return replace(answer, names_in=said)
    for field in fields.all_usual(NAME_LISTS):
        names = evidence.lists_in(fields, field)
        is_indices = all(sorted(evidence.vocabulary(each)) == sorted(evidence.vocabulary(names[0])) for each in names)
        fits = field not in answer.fields and _as_long(names, evidence.lists_in(fields, answer.fields[0]))
        if fits and _never_repeat(names) and (is_indices or any(number_in(name) is None for name in names[0])):
            return replace(answer, names_in=field)
    return answer


def list_kind(lists: list[list[object]]) -> str:
    """What lists most likely hold: "probs", "counts" or "votes"."""
    if (
        all(lists)
        and len(set(map(len, lists))) == 1
        and all(number_in(value) is not None for each in lists for value in each)
    ):
        table = evidence.as_table(lists)
        if not evidence.are_whole(table):
            return "probs"
        if table.min() >= 0 and evidence.have_one_total(table):
            return "counts"
    return "votes"


def _checked_votes(fields: Fields, field: Field, stated: Stated, problems: Problems) -> Answer:
    """A list under a name such as "labels" may also be names for another list, counts, or all labels that apply."""
    lists, source, name = evidence.lists_in(fields, field), fields.source, quoted(field.name)
    as_votes = stated.flag_for(votes=field.name)
    others = {f: found for f in map(Field, fields.keys) if f != field and (found := evidence.lists_in(fields, f))}
    if _never_repeat(lists) and max(map(len, lists)) > 1:
        for other, beside in others.items():
            is_numeric = all(number_in(value) is not None for each in beside for value in each)
            if is_numeric and _as_long(lists, beside) and not re.search("_ids?$|annotator|worker|rater", other.name):
                if all(evidence.are_shares(evidence.as_table([each])) for each in beside):
                    return Answer("probs", (other,), names_in=field)
                if plain(field.name) == "labels":
                    as_names = stated.flag_for(counts=other.name, labels=field.name)
                    raise InputError(
                        f"{source}: {name} may be votes, or the names for {quoted(other.name)}. If it is names, pass "
                        f"{as_names} ; if votes, {as_votes}"
                    )
        if plain(field.name) == "labels" and len(lists) > 2:
            doubt = (
                f"{source}: no list in {name} holds a label twice. If they are the labels that apply, {MULTI_LABEL}."
            )
            if len(lists) >= _MANY_ROWS or len(set(map(len, lists))) > 1:
                raise InputError(f"{doubt} If they are votes, pass {as_votes}")
            problems.warn(f"{doubt} To confirm that they are votes, pass {as_votes}")
    if lists and list_kind(lists) == "counts":
        problems.warn(
            f"{source}: {name} was read as single votes, but every list has the same sum. If they are counts, pass "
            f"{stated.flag_for(counts=field.name)} ; to confirm this reading, {as_votes}"
        )
    words = evidence.vocabulary(vote for each in lists for vote in each)
    names = with_names(fields, Answer("counts", (field,)), stated).names_in
    if names and all(word.isdecimal() for word in words):
        raise InputError(
            f"{source}: {name} may be votes, or a count for each of {quoted(names.name)}. If it is counts, pass "
            f"{stated.flag_for(counts=field.name)} ; if votes, {as_votes}"
        )
    is_marks = words == {"0", "1"} and len(lists) >= _MANY_ROWS and len(set(map(len, lists))) == 1 and len(lists[0]) > 2
    if is_marks and plain(field.name) == "labels" and all("0" in evidence.vocabulary(each) for each in lists):
        problems.warn(
            f"{source}: {name} was read as votes for 0 and 1. If it marks the labels that apply, {MULTI_LABEL}. To "
            f"confirm this reading, pass {as_votes}"
        )
    for other, beside in others.items():
        if plain(field.name) == "labels" and words & evidence.vocabulary(vote for each in beside for vote in each):
            problems.warn(
                f"{source}: the votes were read from {name}, but {quoted(other.name)} holds such labels too. To use "
                f"those, pass {stated.flag_for(votes=other.name)} ; to confirm this reading, {as_votes}"
            )
    return Answer("votes", (field,))


def holds_answers(fields: Fields, field: Field) -> bool:
    """Lists, maps, or LeWiDi's "0,1,1". A lone number or word under such a name is something else."""
    values = evidence.samples(fields, field)
    is_joined = KINDS.get(plain(field.name)) == "votes" and any(SEPARATORS.search(str(value)) for value in values)
    return is_joined or any(isinstance(value, list | dict) for value in values)


def is_lewidi(fields: Fields) -> bool:
    """There the stored shares are the gold: in one of its sets, the annotations are on another scale."""
    return {"soft_label", "annotations"} <= set(fields.keys) and not evidence.lists_in(fields, Field("annotations"))


def named_answers(fields: Fields, stated: Stated, problems: Problems) -> list[Answer]:
    """Those that some row relies on, in the order of KINDS."""
    found = [field for field in fields.all_usual(KINDS) if holds_answers(fields, field)]
    if is_lewidi(fields):
        found = [field for field in found if field.key != "annotations"]
    argilla = [Field(key) for key in fields.keys if key.endswith(".responses")]
    if isinstance(responses := fields.rows[0].get("responses"), dict):
        argilla = [Field("responses", (key,)) for key in responses if isinstance(responses[key], list)]
    if not found and len(argilla) == 1:
        return [Answer("votes", (argilla[0],))]
    if not found and VALUE in fields.keys and (lists := evidence.lists_in(fields, Field(VALUE))):
        if any(number_in(value) is None for each in lists for value in each):
            return [Answer("votes", (Field(VALUE),))]
        tables = [evidence.as_table([each]) for each in lists]
        are_counts = all(map(evidence.are_whole, tables)) and not all(map(evidence.are_shares, tables))
        return [Answer("counts" if are_counts else "probs", (Field(VALUE),))]
    answers, rows = [], list(fields.rows)
    for field in found:
        rest = [row for row in rows if field.of(row) in (None, "")]
        if len(rest) == len(rows):
            continue
        rows, kind = rest, KINDS[plain(field.name)]
        if kind == "votes":
            kind = kind_of_map(fields, field, stated, problems)
        answer = _checked_votes(fields, field, stated, problems) if kind == "votes" else Answer(kind, (field,))
        answers.append(answer if answer.names_in else with_names(fields, answer, stated))
    return answers
