"""Recognising tables with a column for each label, or for each annotator. The two can look alike."""

import re
from collections.abc import Sequence
from typing import NoReturn

import numpy as np

from dnli_bench.errors import InputError
from dnli_bench.records.distributions import Answer, column_answers
from dnli_bench.records.fields import Field, Fields, joined_names
from dnli_bench.records.labels import NLI_LABELS, label_columns, label_index, label_number, usual_label
from dnli_bench.records.problems import Problems
from dnli_bench.records.rows import plain
from dnli_bench.tasks.labelled import evidence
from dnli_bench.tasks.labelled.layout import Stated
from dnli_bench.text import quoted, some

_PEOPLE = "rater|annotator|ann|anno|worker|turker|coder|judge|labell?er|reviewer|expert|participant"
_ANSWERS = "label|vote|answer|response|rating|annotation|judge?ment"
_NUMBERED = re.compile(r"(?P<stem>[a-z_]*?[a-z])(?:_?(?P<number>[0-9]+)|_(?P<letter>[a-z]))(?:_(?P<end>[a-z_]+))?")
_NOT_A_LABEL = re.compile(
    r"(?:^|_)(?:total|sum|n|num|number|count|votes|annotators|raters|annotations|entropy|agreement|variance|std|mean|"
    r"confidence|difficulty|majority|gold|id|idx|index|row|fold|batch|round|year|date|timestamp|time|seconds|duration|"
    r"age|len|length|word|words|char|chars|token|tokens|weight|version)(?:_|$)"
)
_A_FURTHER_LABEL = re.compile(
    r"(?:^|_)(?:un(?:sure|clear|known|certain|decided|decidable|related|determined|answerable|labell?ed)|others?|none|"
    r"neither|both|maybe|mixed|ambiguous|complicated|invalid|abstain\w*|skip\w*|refus\w+|irrelevant|nonsense|broken|"
    r"discard\w*|idk|dk|na|n_a|x|can_?(?:no)?t|do_?n_?o?t|not|no)(?:_|$)"
)
_PLAINLY_LABELS = {"yes", "no", "true", "false", "positive", "negative", "pos", "neg", "agree", "disagree"}
MULTI_LABEL = "multi-label gold cannot be scored, since a distribution needs each vote to be for one label"


def _refuse(fields: Fields, stated: Stated, why: str, *readings: tuple[str, str, Sequence[Field]]) -> NoReturn:
    """Each reading is (a condition, the role, its fields)."""
    ways = [f"{when}, pass {stated.flag_for(**{role: joined_names(found)})}" for when, role, found in readings]
    raise InputError(f"{fields.source}: {why}. " + " ; ".join(ways))


def _counted(fields: Fields, columns: Sequence[Field], names: Sequence[str], kind: str = "probs") -> Answer:
    """Numbers under a label's bare name are shares if they sum so, and else counts."""
    table = evidence.table_of(fields, columns)
    is_counted = kind == "probs" and evidence.are_whole(table) and not evidence.are_shares(table)
    return Answer("counts" if is_counted else kind, tuple(columns), tuple(names))


def is_even(fields: Fields, columns: Sequence[Field]) -> bool:
    """Whether these columns have the same sum in every row, which other numbers than votes would not."""
    table = evidence.table_of(fields, columns)
    return len(columns) > 1 and (evidence.have_one_total(table) or evidence.are_shares(table))


def _warn_of_raters(fields: Fields, stated: Stated, answer: Answer, problems: Problems) -> None:
    problems.warn(
        f"{fields.source}: the columns {some([field.name for field in answer.fields])} were read as labels, each with "
        f"its number of votes. If each is an annotator's vote, pass {stated.flag_for(votes=answer.title)} ; to "
        f"confirm this reading, {stated.flag_for(counts=answer.title)}"
    )


def _without_total(fields: Fields, stated: Stated, columns: dict[Field, str]) -> dict[Field, str]:
    """A column that is the sum of the others in every row is no label."""
    if label_columns(list(columns.values()), NLI_LABELS):  # here "n" is neutral
        return columns
    table = evidence.table_of(fields, list(columns))
    for (column, name), values in zip(columns.items(), table.T, strict=True):
        if len(columns) > 2 and values.all() and np.allclose(2 * values, table.sum(axis=1), rtol=1e-2, atol=0):
            rest = {other: label for other, label in columns.items() if other != column}
            if _NOT_A_LABEL.search(plain(name)) or plain(name) == "all":
                return rest
            if len(np.unique(table, axis=0)) > 2:
                role = _counted(fields, list(rest), ()).kind
                why = f"{quoted(column.name)} is the sum of the other number columns"
                _refuse(
                    fields, stated, why, ("If it is a total", role, list(rest)), ("if a label", role, list(columns))
                )
    return columns


def _check_further_labels(fields: Fields, stated: Stated, answer: Answer, spare: list[Field], said: Problems) -> None:
    """Beside the counts of NLI's three labels, another number column may be a fourth."""
    table = evidence.table_of(fields, answer.fields)
    if evidence.are_shares(table) and not evidence.are_whole(table):
        return
    for column in spare:
        if column in answer.fields or not evidence.holds_numbers(fields, column):
            continue
        wider, name = evidence.table_of(fields, (*answer.fields, column)), plain(column.name)
        completes = any(test(wider) and not test(table) for test in (evidence.have_one_total, evidence.are_shares))
        could_count = evidence.are_whole(wider) and wider.min() >= 0 and (wider[:, -1] != table.sum(axis=1)).any()
        if not completes and (not could_count or _NOT_A_LABEL.search(name.replace("n_a", "na"))):
            continue
        role, with_it = "counts" if evidence.are_whole(wider) else "probs", (*answer.fields, column)
        if completes or _A_FURTHER_LABEL.search(name):
            why = f"the number column {quoted(column.name)} looks like a further label"
            _refuse(fields, stated, why, ("If it is one", role, with_it), ("to leave it out", role, answer.fields))
        said.warn(
            f"{fields.source}: the number column {quoted(column.name)} was left out. If it is a label, pass "
            f"{stated.flag_for(counts=joined_names(with_it))}"
        )


def label_named_columns(fields: Fields, stated: Stated, spare: list[Field], problems: Problems) -> Answer | None:
    """Columns whose names show that they are labels: those stated, NLI's three, or names such as `count_yes`."""
    keys = [field.key for field in spare]
    for labels in (stated.labels, NLI_LABELS):
        named = [field for field in spare if label_index(field.key, labels) is not None]
        names = [field.key for field in named]
        if len(named) < (2 if labels == stated.labels else 3) or label_columns(names, labels) is None:
            continue
        if any(evidence.holds_numbers(fields, field) for field in named):
            answer = _counted(fields, named, names)
            if not stated.labels:
                _check_further_labels(fields, stated, answer, spare, problems)
            return answer
    for answer in sorted(column_answers(keys, stated.labels), key=lambda answer: answer.kind != "counts"):
        if answer.names == tuple(field.key for field in answer.fields):
            continue
        if not any(evidence.holds_numbers(fields, field) for field in answer.fields):
            continue
        kept = _without_total(fields, stated, dict(zip(answer.fields, answer.names or (), strict=True)))
        found = _counted(fields, list(kept), list(kept.values()), answer.kind)
        odd = [name for name in kept.values() if _NOT_A_LABEL.search(name) and not usual_label(name)]
        if odd and not is_even(fields, list(kept)):  # such as "word_count"
            continue
        if found.kind != answer.kind and all(name.isdecimal() for name in kept.values()):  # such as "score1"
            _warn_of_raters(fields, stated, found, problems)
        return found
    return None


def rater_columns(fields: Fields, spare: list[Field]) -> tuple[Answer, tuple[Field, ...]] | None:
    """`rater1`, `rater2`, …, or `label1`, `label2`, … that cannot be counts; and the raters' IDs beside them."""
    groups: dict[tuple[str, str], list[Field]] = {}
    for field in spare:
        if found := _NUMBERED.fullmatch(plain(field.key)):
            groups.setdefault((found["stem"], found["end"] or ""), []).append(field)
    groups = {names: columns for names, columns in groups.items() if len(columns) > 1}
    people = [g for (stem, end), g in groups.items() if re.fullmatch(rf"(?:{_PEOPLE})(?:_?id)?", stem + end)]
    answers = [
        columns
        for (stem, end), columns in groups.items()
        if re.fullmatch(rf"(?:(?:{_PEOPLE})_?)?(?:{_ANSWERS})|(?:{_ANSWERS})_?(?:{_PEOPLE})", stem + end)
        and (people or re.search(_PEOPLE, stem + end) or not any(evidence.holds_numbers(fields, c) for c in columns))
    ]
    if len(answers) == 1:
        named = people[0] if len(people) == 1 and len(people[0]) == len(answers[0]) else []
        return Answer("votes", tuple(answers[0])), tuple(named)
    others = [names for names, columns in groups.items() if people and len(columns) == len(people[0])]
    are_ids = sum(not re.search("conf|time|comment|note|reason|expl", "".join(names)) for names in others) > 1
    if not answers and len(people) == 1 and not (are_ids or re.search(r"id_?[0-9]|_id$", plain(people[0][0].key))):
        return Answer("votes", tuple(people[0])), ()
    return None


def alike_columns(fields: Fields, spare: list[Field]) -> list[Field]:
    """The largest set of columns that draw on the same few words, as raters' columns do."""
    words = {
        f: evidence.vocabulary(evidence.samples(fields, f)) for f in spare if not evidence.holds_numbers(fields, f)
    }
    few = {field: found for field, found in words.items() if 0 < len(found) <= 20 and max(map(len, found)) < 30}
    pools = (set().union(*(other for other in few.values() if other & found)) for found in few.values())
    alike = max(([field for field in few if few[field] & pool] for pool in pools), key=len, default=[])
    stems = {plain(field.key).rstrip("0123456789") for field in alike}
    alike = [field for field in few if field in alike or plain(field.key).rstrip("0123456789") in stems]
    return alike if len(alike) > 1 else []


def number_columns(fields: Fields, spare: list[Field]) -> list[Field]:
    return [field for field in spare if evidence.holds_numbers(fields, field)]


def _refuse_unlikely_counts(fields: Fields, stated: Stated, columns: list[Field]) -> None:
    """Number columns whose sum varies from row to row."""
    table = evidence.table_of(fields, columns)
    suspects = [index for index, field in enumerate(columns) if _NOT_A_LABEL.search(plain(field.key))]
    for odd in [[index] for index in range(len(columns)) if 2 < len(columns) < 50] + [suspects] * bool(suspects):
        rest, kept = np.delete(table, odd, axis=1), [field for index, field in enumerate(columns) if index not in odd]
        if odd is suspects or evidence.have_one_total(rest) or evidence.are_shares(rest):
            role, why = _counted(fields, kept, ()).kind, some([columns[index].key for index in odd])
            ways = [("If the other columns are labels", role, kept), ("if each is an annotator's vote", "votes", kept)]
            as_labels = (f"{'if' if len(kept) > 1 else 'If'} all the number columns are labels", "counts", columns)
            _refuse(fields, stated, f"{why} does not look like a label", *ways * (len(kept) > 1), as_labels)
    as_raters = ("If each is an annotator's vote", "votes", columns)
    if table.min() < 0:
        _refuse(fields, stated, "its number columns are no counts, as some are negative", as_raters)
    if evidence.are_whole(table) and table.max() == 1 and len(table) > 3:
        why = f"its columns hold only 0 and 1. If they mark the labels that apply, {MULTI_LABEL}"
        _refuse(fields, stated, why, as_raters)


def bare_columns(fields: Fields, stated: Stated, spare: list[Field], problems: Problems) -> Answer | None:
    """Number columns under any names. They are labels if nothing is against it, with a warning if little is for it."""
    if len(numeric := number_columns(fields, spare)) < 2:
        return None
    columns = list(_without_total(fields, stated, {field: field.key for field in numeric}))
    answer, table = _counted(fields, columns, [field.key for field in columns]), evidence.table_of(fields, columns)
    if evidence.are_shares(table) and (not evidence.are_whole(table) or table.max() == 1):
        return answer
    holds_labels = all(label_index(f"{value:g}", stated.labels) is not None for value in np.unique(table[table != 0]))
    unnamed = all(label_index(each.key, stated.labels) is None and label_number(each.key) is None for each in columns)
    if stated.labels and holds_labels and unnamed:
        why = "its columns are not named for the labels, but hold them"
        _refuse(fields, stated, why, ("If each is an annotator's vote", "votes", columns))
    if not (is_sure := len(columns) < len(numeric) or is_even(fields, columns)):
        if alike_columns(fields, spare):
            return None
        _refuse_unlikely_counts(fields, stated, columns)
    names = [plain(field.key) for field in columns]
    is_numbered = all(_NUMBERED.fullmatch(name) and label_number(name) is None for name in names)
    if evidence.are_whole(table) and (is_numbered or not (is_sure or _PLAINLY_LABELS.intersection(names))):
        _warn_of_raters(fields, stated, answer, problems)
    return answer
