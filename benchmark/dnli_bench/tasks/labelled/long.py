"""Recognising files with a row for each vote, as crowd platforms export them."""

from collections.abc import Hashable

from dnli_bench.records.fields import UID_NAMES, WRAPPERS, Field, Fields, joined_names
from dnli_bench.records.rows import KEY, VALUE, plain
from dnli_bench.tasks.labelled import evidence
from dnli_bench.tasks.labelled.layout import Texts

ITEM_NAMES = (
    "item",
    "itemid",
    "post_id",
    "tweet_id",
    "sentence_id",
    "instance_id",
    "sample_id",
    "text_id",
    "comment_id",
    "question_id",
    "unit_id",
    "idx",
    "row_labels",
)
VOTE_NAMES = ("label", "vote", "answer", "response", "rating", "annotation", "judgment", "judgement", "choice")


def _repeats(keys: list[Hashable]) -> bool:
    return len(set(keys)) < len(keys)


def voted_item(fields: Fields, item: tuple[Field, ...], texts: Texts) -> tuple[Field, ...]:
    """The field, stated as `item` or usual, that gathers rows with the same texts. Empty unless there is just one."""
    usual = [(field,) for field in fields.all_usual((*UID_NAMES, *ITEM_NAMES, "task"), WRAPPERS)]
    said = evidence.keys_of(fields, [field for found in texts.values() for field in found])
    keys = {each: evidence.keys_of(fields, each) for each in ([item] if item else usual)}
    found = [
        each
        for each, groups in keys.items()
        if _repeats(groups) and (item or len(set(groups)) > 1 or len(keys) == 1) and evidence.is_fixed_by(said, groups)
    ]
    if found and all(evidence.is_fixed_by(keys[a], keys[b]) for a in found for b in found):
        return found[0]
    return ()


def is_gathered(fields: Fields, item: tuple[Field, ...]) -> bool:
    """Whether so many rows share an item that this is the layout, and not a few duplicates."""
    return bool(item) and len(set(evidence.keys_of(fields, item))) < 0.9 * len(fields.rows)


def _scalars(fields: Fields) -> dict[Field, list[Hashable]]:
    keys = [Field(key) for key in fields.keys if key not in (KEY, VALUE, "")]
    inner = [Field(f.key, (key,)) for f in keys if isinstance(first := f.of(fields.rows[0]), dict) for key in first]
    found = [field for field in (*keys, *inner[:50]) if not isinstance(field.of(fields.rows[0]), dict)]
    return {field: evidence.keys_of(fields, [field]) for field in found}


def varying(fields: Fields, item: tuple[Field, ...], taken: tuple[Field, ...]) -> list[Field]:
    """The fields that could be the vote, the likeliest first: they differ within an item, and have few values."""
    groups = evidence.keys_of(fields, item)
    sizes = {
        field: len(set(values))
        for field, values in _scalars(fields).items()
        if field not in taken and _repeats(values) and not evidence.is_fixed_by(values, groups)
    }

    def unlikeliness(field: Field) -> tuple[bool, bool, int]:
        words = plain(field.name).split("_")
        return "status" in words, not set(words) & {*VOTE_NAMES, "score"}, sizes[field]

    return sorted(sizes, key=unlikeliness)


def likely_weight(fields: Fields, item: tuple[Field, ...], vote: Field) -> Field | None:
    """Where no item has a label twice, as after a group-by, a number column beside them says how many chose it."""
    if _repeats(evidence.keys_of(fields, (*item, vote))) or not _repeats(evidence.keys_of(fields, item)):
        return None
    others = [field for field in _scalars(fields) if field not in (*item, vote)]
    return next((field for field in reversed(others) if evidence.holds_numbers(fields, field)), None)


def proposal(fields: Fields, item: tuple[Field, ...], annotator: tuple[Field, ...]) -> dict[str, str] | None:
    """The likeliest roles if each row is a vote. They go into a message; nothing is read by them."""
    if not item:
        who = evidence.keys_of(fields, annotator)
        taken = (*annotator, *fields.all_usual(VOTE_NAMES))
        scalars = {f: v for f, v in _scalars(fields).items() if f not in taken and 1 < len(set(v)) < len(v)}

        def likeliness(field: Field) -> tuple[object, ...]:
            values, words = scalars[field], plain(field.name).split("_")
            is_own = words[0] in WRAPPERS  # the requester's id, where the platform's means nothing to predictions
            once_each = len(set(zip(values, who, strict=True))) / len(values)
            return "time" not in plain(field.name), round(once_each, 1), is_own, len(set(values)), -len(str(values[0]))

        item = (max(scalars, key=likeliness),) if scalars else ()
    if not item or not _repeats(evidence.keys_of(fields, item)):
        return None
    vote = next(iter(varying(fields, item, (*item, *annotator))), fields.usual(VOTE_NAMES))
    roles = {"item": joined_names(item), "annotator": joined_names(annotator), "vote": vote.name if vote else "FIELD"}
    if vote and not annotator and (weight := likely_weight(fields, item, vote)):
        roles["counts"] = weight.name
    return {role: name for role, name in roles.items() if name}
